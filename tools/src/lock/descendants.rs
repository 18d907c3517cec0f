//! Finding everything that a command started.
//!
//! A subreaper adopts each descendant whose parent dies, even one in a session of its own. So
//! killing its children until it has none kills them all. A child's id cannot be reused before its
//! parent has waited for it, so no signal can reach a stranger.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::{fs, io};

use nix::errno::Errno;
use nix::libc;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::{Pid, getpid};

use super::cgroup::Cgroup;

const ANY_CHILD: i32 = -1;

pub fn children() -> io::Result<Vec<Pid>> {
    let own = getpid().to_string();
    let as_child = |entry: fs::DirEntry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let stat = fs::read(entry.path().join("stat")).ok()?;
        // The parent is the second field after the name, which may itself hold anything.
        let after_name = stat.rsplit(|byte| *byte == b')').next()?;
        (after_name.split(|byte| *byte == b' ').nth(2)? == own.as_bytes())
            .then(|| Pid::from_raw(pid))
    };
    Ok(fs::read_dir("/proc")?.flatten().filter_map(as_child).filter(is_child).collect())
}

/// Asks the kernel, since /proc may be that of another PID namespace, with other numbers.
fn is_child(pid: &Pid) -> bool {
    let only_look = WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT;
    waitid(Id::Pid(*pid), only_look) != Err(Errno::ECHILD)
}

/// Returns when none is left. One that may not be signalled, such as sudo's, is waited for unless
/// it is in the cgroup.
pub fn kill_all(cgroup: &Cgroup) -> io::Result<()> {
    cgroup.kill();
    loop {
        match try_wait() {
            Ok(Some(_)) => continue,
            Ok(None) => {}
            Err(_) => break,
        }
        for child in children()? {
            let _ = kill(child, Signal::SIGKILL);
        }
        let _ = reap(ANY_CHILD, 0);
    }
    cgroup.remove();
    Ok(())
}

/// A child that has ended, with its status as a shell would give it.
pub fn try_wait() -> nix::Result<Option<(Pid, u8)>> {
    reap(ANY_CHILD, libc::WNOHANG)
}

pub fn wait_for(child: Pid) -> nix::Result<u8> {
    loop {
        if let Some((_, status)) = reap(child.as_raw(), 0)? {
            return Ok(status);
        }
    }
}

pub fn wait_for_all() {
    while reap(ANY_CHILD, 0).is_ok() {}
}

/// nix's `waitpid` loses a child that a real-time signal ended.
fn reap(which: i32, flags: i32) -> nix::Result<Option<(Pid, u8)>> {
    let mut raw = 0;
    // SAFETY: it writes only to `raw`.
    let pid = Errno::result(unsafe { libc::waitpid(which, &mut raw, flags) })?;
    Ok((pid != 0).then(|| (Pid::from_raw(pid), shell_status(ExitStatus::from_raw(raw)))))
}

pub fn shell_status(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).map_or(1, |code| code as u8)
}
