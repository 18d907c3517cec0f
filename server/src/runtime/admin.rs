//! The thread that answers four-letter words, so that no core ever waits for another.

use std::path::Path;
use std::sync::Arc;
use std::{env, fs, io};

use crossbeam_channel::{Receiver, bounded};
use rustix::process::{Resource, getrlimit};

use super::clock::{Clock, wall_ms};
use super::hub::{Asked, Control, Hub};
use crate::config::Config;
use crate::startup::SUBDIRECTORY;
use crate::words::{DEFAULT_TRACE_MASK, Facts, Host, Question};

struct Admin {
    config: Arc<Config>,
    hub: Arc<Hub>,
    clock: Clock,
    client_ports: (i32, i32),
}

pub fn spawn(
    config: Arc<Config>,
    hub: Arc<Hub>,
    questions: Receiver<Asked>,
    clock: Clock,
    client_ports: (i32, i32),
) -> io::Result<()> {
    let admin = Admin { config, hub, clock, client_ports };
    let body = move || {
        let mut trace_mask = DEFAULT_TRACE_MASK;
        for Asked { core, connection, question } in questions {
            let text = question.answer_at_once(&admin.config, &admin, &mut trace_mask);
            let text = text.unwrap_or_else(|| admin.ask_cores(question));
            admin.hub.mailboxes[core].send(Control::Answer { connection, text });
        }
    };
    std::thread::Builder::new().name("admin".into()).spawn(body).map(drop)
}

impl Admin {
    fn ask_cores(&self, question: Question) -> String {
        let (reply, replies) = bounded(self.config.cores);
        for mailbox in &self.hub.mailboxes {
            mailbox.send(Control::Inspect { inquiry: question.inquiry(), reply: reply.clone() });
        }
        let (shards, statuses): (Vec<_>, Vec<_>) = replies.iter().take(self.config.cores).unzip();
        let status = statuses.into_iter().flatten().next().expect("the leader core has answered");
        let (now, wall_ms) = (self.clock.now(), wall_ms());
        question.answer(&Facts { config: &self.config, status, shards, host: self, now, wall_ms })
    }
}

/// Files come and go while they are counted, and one that has gone takes no room.
fn size_of_files(dir: &Path) -> u64 {
    let entries = fs::read_dir(dir.join(SUBDIRECTORY)).into_iter().flatten().flatten();
    entries.flat_map(|entry| entry.metadata()).map(|metadata| metadata.len()).sum()
}

impl Host for Admin {
    fn directory_sizes(&self) -> (u64, u64) {
        (size_of_files(&self.config.data_dir), size_of_files(&self.config.log_dir))
    }

    fn file_descriptors(&self) -> (u64, u64) {
        // Less the one that lists them.
        let open =
            fs::read_dir("/proc/self/fd").map_or(0, |entries| entries.count().saturating_sub(1));
        (open as u64, getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX))
    }

    fn environment(&self) -> Vec<(&'static str, String)> {
        let system = rustix::system::uname();
        let text = |field: &std::ffi::CStr| field.to_string_lossy().into_owned();
        vec![
            ("host.name", text(system.nodename())),
            ("os.name", text(system.sysname())),
            ("os.arch", text(system.machine())),
            ("os.version", text(system.release())),
            ("user.name", env::var("USER").unwrap_or_default()),
            ("user.home", env::home_dir().unwrap_or_default().display().to_string()),
            ("user.dir", env::current_dir().unwrap_or_default().display().to_string()),
        ]
    }

    fn client_ports(&self) -> (i32, i32) {
        self.client_ports
    }
}
