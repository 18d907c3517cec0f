//! Asking the cores what they know, from plain threads, so that no core ever waits for another.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicI64;
use std::time::Duration;
use std::{env, fs, io};

use crossbeam_channel::{Receiver, bounded};
use ringkeeper_protocol::Zxid;
use ringkeeper_storage::Tree;
use ringkeeper_storage::files::Files;
use rustix::process::{Resource, getrlimit};
use rustix::time::{ClockId, clock_gettime};

use super::clock::{Clock, wall_ms};
use super::hub::{Asked, Control, Hub};
use crate::admin::ClientPorts;
use crate::config::Config;
use crate::shard::report::Inquiry;
use crate::startup::SUBDIRECTORY;
use crate::words::{DEFAULT_TRACE_MASK, Facts, Host, Viewer};

pub struct Inspector {
    pub config: Arc<Config>,
    pub files: Files,
    pub trace_mask: AtomicI64,
    pub ports: ClientPorts,
    hub: Arc<Hub>,
    clock: Clock,
}

/// Starts the thread that answers four-letter words.
pub fn spawn(server: Arc<Inspector>, questions: Receiver<Asked>) -> io::Result<()> {
    let body = move || {
        for Asked { core, connection, question } in questions {
            let text = question.answer_at_once(&server.config, &*server, &server.trace_mask);
            let text = text.unwrap_or_else(|| {
                let viewer = Viewer::new(question.asker.clone(), &server.config.clients);
                question.answer(&server.facts_for(&viewer, question.inquiry()))
            });
            server.hub.mailboxes[core].send(Control::Answer { connection, text });
        }
    };
    std::thread::Builder::new().name("admin".into()).spawn(body).map(drop)
}

impl Inspector {
    pub(super) fn new(
        config: &Arc<Config>,
        hub: &Arc<Hub>,
        files: Files,
        clock: Clock,
        ports: ClientPorts,
    ) -> Arc<Self> {
        let (config, hub) = (Arc::clone(config), Arc::clone(hub));
        let trace_mask = DEFAULT_TRACE_MASK.into();
        Arc::new(Inspector { config, files, trace_mask, ports, hub, clock })
    }

    /// With no path in them. Those come only from [`Self::facts_for`].
    pub fn facts(&self, inquiry: Inquiry) -> Facts<'_> {
        assert!(!lists_paths(inquiry), "paths are only for a viewer");
        self.gather(inquiry)
    }

    pub fn facts_for(&self, viewer: &Viewer, inquiry: Inquiry) -> Facts<'_> {
        let mut facts = self.gather(inquiry);
        if lists_paths(inquiry) {
            facts.hide_from(viewer, &self.visit(|tree, _| tree.clone()));
        }
        facts
    }

    fn gather(&self, inquiry: Inquiry) -> Facts<'_> {
        let (reply, replies) = bounded(self.config.cores);
        for mailbox in &self.hub.mailboxes {
            mailbox.send(Control::Inspect { inquiry, reply: reply.clone() });
        }
        let (shards, statuses): (Vec<_>, Vec<_>) = replies.iter().take(self.config.cores).unzip();
        let status = statuses.into_iter().flatten().next().expect("the leader core has answered");
        let (now, wall_ms) = (self.clock.now(), wall_ms());
        Facts { config: &self.config, status, shards, host: self, now, wall_ms }
    }

    /// Runs `visitor` on the last core, which has the fewest clients. They wait meanwhile.
    pub fn visit<T: Send + 'static>(
        &self,
        visitor: impl FnOnce(&Tree, Zxid) -> T + Send + 'static,
    ) -> T {
        let (reply, replies) = bounded(1);
        let visit = move |tree: &Tree, zxid| drop(reply.try_send(visitor(tree, zxid)));
        self.hub.mailboxes[self.config.cores - 1].send(Control::Visit(Box::new(visit)));
        replies.recv().expect("a core runs all that it is sent")
    }

    pub fn host_name(&self) -> String {
        rustix::system::uname().nodename().to_string_lossy().into_owned()
    }

    /// The CPU time that the process has used, and its resident bytes.
    pub fn usage(&self) -> (Duration, usize) {
        let sizes = fs::read_to_string("/proc/self/statm").unwrap_or_default();
        let pages = sizes.split(' ').nth(1).and_then(|pages| pages.parse().ok()).unwrap_or(0);
        let cpu = clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default();
        (cpu, pages * rustix::param::page_size())
    }

    /// For each directory, by its key.
    pub fn free_bytes(&self) -> impl Iterator<Item = (&'static str, u64)> {
        let dirs = [("dataDir", &self.files.snapshot_dir), ("dataLogDir", &self.files.log_dir)];
        dirs.into_iter().flat_map(|(key, dir)| {
            rustix::fs::statvfs(dir).map(|disk| (key, disk.f_bavail * disk.f_frsize))
        })
    }
}

fn lists_paths(inquiry: Inquiry) -> bool {
    matches!(inquiry, Inquiry::Watches | Inquiry::Sessions)
}

/// Files come and go while they are counted, and one that has gone takes no room.
fn size_of_files(dir: &Path) -> u64 {
    let entries = fs::read_dir(dir.join(SUBDIRECTORY)).into_iter().flatten().flatten();
    entries.flat_map(|entry| entry.metadata()).map(|metadata| metadata.len()).sum()
}

impl Host for Inspector {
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
            ("host.name", self.host_name()),
            ("os.name", text(system.sysname())),
            ("os.arch", text(system.machine())),
            ("os.version", text(system.release())),
            ("user.name", env::var("USER").unwrap_or_default()),
            ("user.home", env::home_dir().unwrap_or_default().display().to_string()),
            ("user.dir", env::current_dir().unwrap_or_default().display().to_string()),
        ]
    }

    fn client_ports(&self) -> (i32, i32) {
        let number = |port: Option<SocketAddr>| port.map_or(-1, |port| port.port().into());
        (number(self.ports.plain), number(self.ports.secure))
    }
}
