//! The signals that would end `rkcli lock` with its lock still held.
//!
//! They are blocked and read from a descriptor, which also says who sent each. Numbers stand in
//! for nix's `Signal`, which lacks the real-time ones.

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::{io, ptr};

use nix::libc;
use nix::sys::signal::{self, SigHandler, SigSet, Signal, Signal::*};
use nix::sys::signalfd::{SfdFlags, SignalFd, siginfo};
use nix::unistd::Pid;
use tokio::net::unix::pipe::Receiver;

/// These end no process.
const HARMLESS: [Signal; 7] = [SIGCHLD, SIGCONT, SIGTSTP, SIGTTIN, SIGTTOU, SIGURG, SIGWINCH];

/// One signal, and whether the terminal sent it.
#[derive(Clone, Copy)]
pub struct Received {
    pub number: i32,
    /// A terminal sends Ctrl-C and Ctrl-\ to the whole process group, so the command has it too.
    pub is_from_keyboard: bool,
}

impl Received {
    pub fn of(info: &siginfo) -> Self {
        let number = info.ssi_signo as i32;
        let has_key = matches!(number, libc::SIGINT | libc::SIGQUIT);
        Self { number, is_from_keyboard: has_key && info.ssi_code == libc::SI_KERNEL }
    }

    /// As opposed to one that a command may well answer and go on, such as SIGUSR1.
    pub fn asks_to_end(self) -> bool {
        matches!(self.number, libc::SIGHUP | libc::SIGINT | libc::SIGQUIT | libc::SIGTERM)
    }

    /// The exit status of a process that it ended.
    pub fn status(self) -> u8 {
        128 + self.number as u8
    }

    /// A second Ctrl-C could cut the command's clean-up short, so that is not sent again.
    pub fn pass_on(self, child: Pid) {
        if !self.is_from_keyboard {
            // SAFETY: `kill` touches no memory.
            unsafe { libc::kill(child.as_raw(), self.number) };
        }
    }
}

/// Every signal that would end this process. One that it ignores, as under `nohup`, would not.
pub fn fatal() -> SigSet {
    let mut set = SigSet::all();
    let spared = Signal::iterator().filter(|it| HARMLESS.contains(it) || is_ignored(*it));
    spared.for_each(|signal| set.remove(signal));
    set
}

fn is_ignored(signal: Signal) -> bool {
    let mut action = MaybeUninit::<libc::sigaction>::zeroed();
    // SAFETY: with no new action this only fills in the present one, and zeroes are a valid one.
    unsafe {
        libc::sigaction(signal as i32, ptr::null(), action.as_mut_ptr());
        action.assume_init().sa_sigaction == libc::SIG_IGN
    }
}

pub fn open(set: &SigSet) -> nix::Result<SignalFd> {
    SignalFd::with_flags(set, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)
}

/// Those signals, blocked and read as input.
pub struct Signals {
    source: SignalFd,
    /// A copy of the descriptor, by which Tokio tells when to read.
    readiness: Receiver,
    has_asked_to_end: Cell<bool>,
}

impl Signals {
    /// Call this before any thread starts, since only later ones inherit the mask.
    pub fn catch() -> io::Result<Self> {
        // A script's `&` ignores SIGINT unasked, and an ignored SIGCHLD discards exit statuses.
        for needed in [SIGINT, SIGTERM, SIGCHLD] {
            // SAFETY: the default action runs none of our code.
            unsafe { signal::signal(needed, SigHandler::SigDfl) }?;
        }
        let fatal = fatal();
        fatal.thread_block()?;
        let source = open(&fatal)?;
        let readiness = Receiver::from_owned_fd_unchecked(source.as_fd().try_clone_to_owned()?)?;
        Ok(Self { source, readiness, has_asked_to_end: false.into() })
    }

    pub fn has_asked_to_end(&self) -> bool {
        self.has_asked_to_end.get()
    }

    pub async fn next(&self) -> io::Result<Received> {
        let read = || self.source.read_signal()?.ok_or(io::ErrorKind::WouldBlock.into());
        loop {
            self.readiness.readable().await?;
            match self.readiness.try_io(read) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                info => {
                    let signal = Received::of(&info?);
                    self.has_asked_to_end.update(|before| before || signal.asks_to_end());
                    return Ok(signal);
                }
            }
        }
    }
}
