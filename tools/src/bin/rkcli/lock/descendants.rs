//! Finding everything that a command started.
//!
//! A subreaper adopts each descendant whose parent dies, even one in a session of its own. So
//! killing its children until it has none kills them all. A child's id cannot be reused before its
//! parent has waited for it, so no signal can reach a stranger.

use std::{fs, io};

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::wait;
use nix::unistd::{Pid, getpid};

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
    Ok(fs::read_dir("/proc")?.flatten().filter_map(as_child).collect())
}

/// Returns when none is left. One that may not be signalled, such as sudo's, is waited for.
pub fn kill_all() -> io::Result<()> {
    loop {
        for child in children()? {
            let _ = kill(child, Signal::SIGKILL);
        }
        if wait() == Err(Errno::ECHILD) {
            return Ok(());
        }
    }
}
