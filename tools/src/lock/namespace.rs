//! A PID namespace for the command.
//!
//! When the first process of one dies, the kernel kills all the others. No other means works with
//! none of our processes left alive.

use std::{fs, io};

use nix::mount::{MsFlags, mount};
use nix::sched::CloneFlags;
use nix::sys::prctl;
use nix::unistd::{Gid, Uid};

use crate::failure::{Failure, Outcome};

/// The value of `--namespace`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Policy {
    Auto,
    Always,
    Never,
}

impl Policy {
    pub fn parse(text: &str) -> Outcome<Self> {
        let policy =
            [Self::Auto, Self::Always, Self::Never].into_iter().find(|it| it.name() == text);
        policy.ok_or_else(|| {
            Failure::new(format!("--namespace takes auto, always or never, not {text}"))
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Always => "always",
            Self::Never => "never",
        }
    }

    /// What to try, in order.
    pub fn choices(self) -> Vec<Namespace> {
        let unprivileged = Namespace::Unprivileged(Uid::effective(), Gid::effective());
        match self {
            Self::Never => vec![Namespace::None],
            Self::Always => vec![Namespace::Privileged, unprivileged],
            Self::Auto if has_no_privilege_to_lose() => vec![unprivileged, Namespace::None],
            Self::Auto => vec![Namespace::Privileged, Namespace::None],
        }
    }
}

/// In a user namespace `sudo` and its like do not work, and capabilities from outside are void.
fn has_no_privilege_to_lose() -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let capabilities = status.lines().find_map(|line| line.strip_prefix("CapPrm:"));
    prctl::get_no_new_privs() == Ok(true)
        && capabilities.is_some_and(|bits| u64::from_str_radix(bits.trim(), 16) == Ok(0))
}

/// Which kind this process is able to make.
#[derive(Clone, Copy)]
pub enum Namespace {
    Privileged,
    /// In a user namespace, with the ids that the command keeps.
    Unprivileged(Uid, Gid),
    None,
}

impl Namespace {
    pub fn flags(self) -> CloneFlags {
        // The mount namespace is for a /proc whose numbers are those that the command knows.
        let own = CloneFlags::CLONE_NEWPID | CloneFlags::CLONE_NEWNS;
        match self {
            Self::Privileged => own,
            Self::Unprivileged(..) => own | CloneFlags::CLONE_NEWUSER,
            Self::None => CloneFlags::empty(),
        }
    }

    /// For a process that was just cloned with [`Self::flags`].
    pub fn set_up(self) -> io::Result<()> {
        match self {
            Self::None => return Ok(()),
            Self::Privileged => {}
            Self::Unprivileged(user, group) => {
                fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
                fs::write("/proc/self/setgroups", "deny")?;
                fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?;
            }
        }
        let outer_pid = fs::read_link("/proc/self")?.to_string_lossy().parse::<u32>();
        // Only /proc is cut off from the host, so the command's other mounts spread as they would.
        let none = None::<&str>;
        mount(none, "/proc", none, MsFlags::MS_REC | MsFlags::MS_SLAVE, none)?;
        let flags = MsFlags::MS_NOSUID | MsFlags::MS_NODEV | MsFlags::MS_NOEXEC;
        mount(Some("proc"), "/proc", Some("proc"), flags, none)?;
        // Every command would be process 2, and two would share /tmp/work.$$. It gets the number
        // that its supervisor has outside, so its pid file works there too. Not every kernel can.
        if let Ok(outer_pid) = outer_pid {
            let _ = fs::write("/proc/sys/kernel/ns_last_pid", (outer_pid - 1).to_string());
        }
        Ok(())
    }
}
