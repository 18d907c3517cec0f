//! What the operating system knows of this process.

use std::time::Duration;
use std::{env, fs};

use rustix::process::{Resource, getrlimit};
use rustix::thread::CpuSet;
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
        Usage {
            cpu: clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default(),
            resident_bytes: resident_bytes(),
            // Less the one that lists them.
            open_files: fs::read_dir("/proc/self/fd").map_or(0, |all| all.skip(1).count() as u64),
            max_files: getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX),
        }
    }
}

/// For how long the CPUs that this process may use have been idle, added up.
pub fn idle_time() -> Duration {
    let Ok(allowed) = rustix::thread::sched_getaffinity(None) else { return Duration::ZERO };
    let idle_ticks = |line: &str| {
        let mut fields = line.strip_prefix("cpu")?.split(' ');
        fields.next()?.parse().ok().filter(|&cpu| cpu < CpuSet::MAX_CPU && allowed.is_set(cpu))?;
        // Waiting for the disk is counted apart, and is idle too.
        fields.skip(3).take(2).map(|ticks| ticks.parse::<u64>().ok()).sum::<Option<u64>>()
    };
    let ticks: u64 =
        fs::read_to_string("/proc/stat").unwrap_or_default().lines().filter_map(idle_ticks).sum();
    Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second())
}

pub fn resident_bytes() -> usize {
    let sizes = fs::read_to_string("/proc/self/statm").unwrap_or_default();
    let pages = sizes.split(' ').nth(1).and_then(|pages| pages.parse().ok()).unwrap_or(0);
    pages * rustix::param::page_size()
}

/// Huge pages make loading a tree faster. While serving, each can stall a core for a compaction,
/// and they turn sparsely used buffers into some 40 MiB of resident memory.
pub fn allow_huge_pages(is_allowed: bool) -> std::io::Result<()> {
    Ok(rustix::thread::disable_transparent_huge_pages(!is_allowed)?)
}
