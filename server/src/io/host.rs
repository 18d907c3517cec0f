//! What the operating system knows of this process.

use std::{env, fs};

use rustix::process::{Resource, getrlimit};
use rustix::time::{ClockId, clock_gettime};

use super::clock;
use crate::report::{Host, Usage};
use crate::time::Moment;

/// This machine, and what the server has taken of it.
pub struct LinuxHost;

impl Host for LinuxHost {
    fn clocks(&self) -> (Moment, i64) {
        (clock::now(), clock::wall_ms())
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

    fn usage(&self) -> Usage {
        let sizes = fs::read_to_string("/proc/self/statm").unwrap_or_default();
        let pages = sizes.split(' ').nth(1).and_then(|pages| pages.parse().ok()).unwrap_or(0);
        Usage {
            cpu: clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default(),
            resident_bytes: pages * rustix::param::page_size(),
            // Less the one that lists them.
            open_files: fs::read_dir("/proc/self/fd").map_or(0, |all| all.skip(1).count() as u64),
            max_files: getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX),
        }
    }
}

/// Huge pages make loading a tree faster. While serving, each can stall a core for a compaction,
/// and they turn sparsely used buffers into some 40 MiB of resident memory.
pub fn stop_using_huge_pages() -> std::io::Result<()> {
    Ok(rustix::thread::disable_transparent_huge_pages(true)?)
}
