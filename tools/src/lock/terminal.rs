//! Giving the terminal back to whoever ran `rkcli lock`.
//!
//! An interactive shell takes the terminal, and returns it when it exits. From inside a PID
//! namespace it cannot name the process group to return it to.

use std::fs::File;

use nix::errno::Errno;
use nix::sys::signal::{SigSet, Signal, killpg};
use nix::unistd::{getpgrp, tcgetpgrp, tcsetpgrp};

/// The terminal in whose foreground this process was.
pub struct Foreground(File);

impl Foreground {
    pub fn note() -> Option<Self> {
        let terminal = File::open("/dev/tty").ok()?;
        (tcgetpgrp(&terminal) == Ok(getpgrp())).then_some(Self(terminal))
    }

    /// Takes it only from a group that has ended: a live one has it by right, as after `bg`.
    pub fn restore(self) -> nix::Result<()> {
        let group = tcgetpgrp(&self.0)?;
        if group.as_raw() > 1 && killpg(group, None) == Err(Errno::ESRCH) {
            SigSet::from(Signal::SIGTTOU).thread_block()?;
            tcsetpgrp(&self.0, getpgrp())?;
        }
        Ok(())
    }
}
