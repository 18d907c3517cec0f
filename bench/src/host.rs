//! What Linux says about this machine and its processes.

use std::fs;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::time::{ClockId, clock_gettime};

/// The CPU time that the processes have used, or nothing if there are none or one is gone.
pub fn cpu_time(pids: &[u32]) -> Option<Duration> {
    let ticks = sum(pids, |pid| {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
        // The command name may hold spaces, so fields are counted from its closing bracket.
        let user_and_system = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
        user_and_system.map(|field| field.parse::<u64>().ok()).sum()
    })?;
    Some(Duration::from_secs_f64(ticks as f64 / rustix::param::clock_ticks_per_second() as f64))
}

pub fn resident_mib(pids: &[u32]) -> Option<f64> {
    sum(pids, |pid| kib(&format!("/proc/{pid}/status"), "VmRSS")).map(|kib| kib as f64 / 1024.0)
}

fn sum(pids: &[u32], read: impl Fn(u32) -> Option<u64>) -> Option<u64> {
    pids.first()?;
    pids.iter().copied().map(read).sum()
}

pub fn thread_cpu_time() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().expect("CPU time is not negative")
}

/// Raises the limit on open files as far as it goes, and returns it. Child processes inherit it.
pub fn raise_file_limit() -> std::io::Result<u64> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?;
    Ok(maximum.unwrap_or(u64::MAX))
}

/// One line on the processor, memory and kernel.
pub fn describe() -> String {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let cpu = field("/proc/cpuinfo", "model name").unwrap_or_else(|| "an unnamed CPU".to_owned());
    let memory_gib = kib("/proc/meminfo", "MemTotal").unwrap_or(0) as f64 / (1 << 20) as f64;
    let system = rustix::system::uname();
    let kernel = system.release().to_string_lossy();
    format!("{cores} cores of {cpu}, {memory_gib:.0} GiB, Linux {kernel}")
}

fn kib(file: &str, key: &str) -> Option<u64> {
    field(file, key)?.strip_suffix(" kB")?.parse().ok()
}

fn field(file: &str, key: &str) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    let mut fields = text.lines().filter_map(|line| line.split_once(':'));
    fields.find(|(name, _)| name.trim() == key).map(|(_, value)| value.trim().to_owned())
}
