//! A cgroup for a command that has no PID namespace.
//!
//! Killing it reaches every process at once, also one that `sudo` has made another user's. Most
//! hosts let no ordinary user make one, so each step here may fail, and the subreapers then do alone.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use uuid::Uuid;

/// Where cgroup v2 is mounted: alone, or beside v1.
const MOUNTS: [&str; 2] = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"];
/// Processes may fork while they are being moved out.
const MAX_SWEEPS: usize = 100;

/// A child of this process's own cgroup, so the same limits hold in it. It need not exist.
pub struct Cgroup(Option<PathBuf>);

impl Cgroup {
    pub fn of_job(job: Uuid) -> Self {
        Self(own_directory().map(|own| own.join(format!("rkcli-{job}"))))
    }

    /// Returns the file to which a process writes `0` in order to join.
    pub fn create(&self) -> Option<File> {
        let path = self.0.as_ref()?;
        fs::create_dir(path).ok()?;
        open(path, "cgroup.procs")
    }

    pub fn kill(&self) {
        if let Some(mut switch) = self.0.as_ref().and_then(|path| open(path, "cgroup.kill")) {
            let _ = switch.write_all(b"1");
        }
    }

    /// Whatever still runs in it goes back to our own cgroup.
    pub fn remove(&self) -> Option<()> {
        let path = self.0.as_ref()?;
        remove_into(path, &mut open(path.parent()?, "cgroup.procs")?)
    }
}

fn remove_into(path: &Path, destination: &mut File) -> Option<()> {
    // The command may have made some, as another `rkcli lock` does.
    for child in fs::read_dir(path).ok()?.flatten().filter(|child| child.path().is_dir()) {
        remove_into(&child.path(), destination);
    }
    for _ in 0..MAX_SWEEPS {
        for process in fs::read_to_string(path.join("cgroup.procs")).ok()?.lines() {
            let _ = destination.write_all(process.as_bytes());
        }
        if fs::remove_dir(path).is_ok() {
            return Some(());
        }
    }
    None
}

fn open(directory: &Path, name: &str) -> Option<File> {
    File::options().write(true).open(directory.join(name)).ok()
}

fn own_directory() -> Option<PathBuf> {
    let memberships = fs::read_to_string("/proc/self/cgroup").ok()?;
    let own = memberships.lines().find_map(|line| line.strip_prefix("0::/"))?;
    let mut candidates = MOUNTS.into_iter().map(|mount| Path::new(mount).join(own));
    candidates.find(|directory| directory.join("cgroup.controllers").exists())
}
