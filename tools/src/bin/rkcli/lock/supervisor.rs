//! The process between `rkcli lock` and its command. It knows nothing of servers: it stops the
//! command when the last deadline that it was sent has passed.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{OFlag, open};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, SigmaskHow, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::stat::Mode;
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::time::ClockId;
use nix::unistd::Pid;
use ringkeeper_tools::Deadlines;

use super::descendants;
use crate::failure::{Failure, Outcome, killed_by};

pub const NAME: &str = "supervise-locked-command";
/// `EX_TEMPFAIL` of sysexits.
pub const LOCK_LOST: u8 = 75;
/// How long the processes of a command that was cut short may outlive it.
const LEFTOVER_GRACE: Duration = Duration::from_secs(5);
/// No signal says that a process was adopted, so while stopping they are looked for this often.
const ADOPTION_CHECK: Duration = Duration::from_millis(50);

/// A clock that both processes read alike, and that runs on while the machine sleeps.
fn now() -> Duration {
    ClockId::CLOCK_BOOTTIME.now().map_or(Duration::MAX, Duration::from)
}

pub struct Order {
    stop: Duration,
    revoke: Duration,
    forward: Option<Signal>,
}

impl Order {
    pub fn new(deadlines: Deadlines, forward: Option<Signal>) -> Self {
        // In this order, a pause between the two readings makes a deadline earlier, never later.
        let (shared_now, own_now) = (now(), tokio::time::Instant::now());
        let convert = |deadline: tokio::time::Instant| {
            shared_now.saturating_add(deadline.duration_since(own_now))
        };
        Self { stop: convert(deadlines.stop), revoke: convert(deadlines.revoke), forward }
    }

    pub fn send(&self, pipe: &mut impl Write) -> io::Result<()> {
        let signal = self.forward.map_or(0, |signal| signal as u64);
        pipe.write_all(
            [self.stop.as_millis() as u64, self.revoke.as_millis() as u64, signal]
                .map(u64::to_le_bytes)
                .as_flattened(),
        )
    }

    fn receive(pipe: &mut impl Read) -> io::Result<Self> {
        let mut words = [[0; 8]; 3];
        pipe.read_exact(words.as_flattened_mut())?;
        let [stop, revoke, signal] = words.map(u64::from_le_bytes);
        let forward = Signal::try_from(signal as i32).ok();
        Ok(Self {
            stop: Duration::from_millis(stop),
            revoke: Duration::from_millis(revoke),
            forward,
        })
    }
}

/// Takes the number of the pipe that brings orders, and then the command.
pub fn main(arguments: &[OsString]) -> Outcome<u8> {
    let misuse =
        || Failure::new(format!("{NAME} is part of rkcli lock, and not for running by hand"));
    let [descriptor, program, arguments @ ..] = arguments else { return Err(misuse()) };
    let descriptor: i32 =
        descriptor.to_str().and_then(|number| number.parse().ok()).ok_or_else(misuse)?;
    // Not blocking, because opening a pipe waits for a writer, and ours may have died.
    let flags = OFlag::O_NONBLOCK | OFlag::O_CLOEXEC;
    let mut pipe =
        File::from(open(format!("/proc/self/fd/{descriptor}").as_str(), flags, Mode::empty())?);
    nix::unistd::close(descriptor)?;
    // Signals to the whole process group, Ctrl-Z included, are for the command and not its keeper.
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let exits = SignalFd::with_flags(
        &Signal::SIGCHLD.into(),
        SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC,
    )?;
    prctl::set_child_subreaper(true)?;
    let order = Order::receive(&mut pipe)?;
    if now() >= order.stop {
        return Ok(LOCK_LOST);
    }
    let command = spawn(program, arguments, mask)?;
    let warned = HashSet::new();
    Supervisor {
        command,
        pipe: Some(pipe),
        exits,
        order,
        status: None,
        lost: false,
        cut_short: false,
        ended: None,
        warned,
    }
    .run()
}

fn spawn(program: &OsString, arguments: &[OsString], mask: SigSet) -> Outcome<Pid> {
    let mut command = Command::new(program);
    let prepare = move || Ok(prctl::set_pdeathsig(Signal::SIGKILL).and(mask.thread_set_mask())?);
    // SAFETY: `prepare` makes two system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(prepare) };
    match command.args(arguments).spawn() {
        Ok(child) => Ok(Pid::from_raw(child.id() as i32)),
        Err(error) => {
            let status = if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 };
            Err(Failure::new(format!("Cannot run {}: {error}", program.display()))
                .with_status(status))
        }
    }
}

struct Supervisor {
    command: Pid,
    /// `None` once the holder has died.
    pipe: Option<File>,
    exits: SignalFd,
    order: Order,
    /// The command's, once it has ended.
    status: Option<u8>,
    ended: Option<Duration>,
    lost: bool,
    /// The command got a signal, so what it leaves behind is unfinished work and not a daemon.
    cut_short: bool,
    warned: HashSet<Pid>,
}

impl Supervisor {
    fn run(mut self) -> Outcome<u8> {
        loop {
            self.take_orders();
            self.lost |= self.pipe.is_none() || now() >= self.order.stop;
            let alone = self.reap()?;
            let kill_at = self
                .ended
                .map_or(self.order.revoke, |ended| self.order.revoke.min(ended + LEFTOVER_GRACE));
            let stopping = self.lost || (self.cut_short && self.status.is_some());
            if stopping && (alone || now() >= kill_at) {
                descendants::kill_all()?;
                return Ok(self.status.filter(|_| !self.lost).unwrap_or(LOCK_LOST));
            } else if stopping {
                self.warn_children()?;
                self.wait(kill_at.min(now() + ADOPTION_CHECK))?;
            } else if let Some(status) = self.status {
                return Ok(status);
            } else {
                self.wait(self.order.stop)?;
            }
        }
    }

    fn take_orders(&mut self) {
        while let Some(pipe) = &mut self.pipe {
            match Order::receive(pipe) {
                Ok(order) => self.order = order,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                Err(_) => self.pipe = None,
            }
            if let (Some(signal), None) = (self.order.forward.take(), self.status) {
                self.cut_short = true;
                let _ = kill(self.command, signal);
            }
        }
    }

    /// Returns whether no child is left.
    fn reap(&mut self) -> Outcome<bool> {
        while self.exits.read_signal()?.is_some() {}
        loop {
            let (pid, status) = match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
                Ok(WaitStatus::Exited(pid, code)) => (pid, code as u8),
                Ok(WaitStatus::Signaled(pid, signal, _)) => {
                    self.cut_short |= pid == self.command;
                    (pid, killed_by(signal))
                }
                other => return Ok(other == Err(Errno::ECHILD)),
            };
            self.warned.remove(&pid);
            if pid == self.command && self.status.is_none() {
                (self.status, self.ended) = (Some(status), Some(now()));
            }
        }
    }

    fn warn_children(&mut self) -> io::Result<()> {
        for child in descendants::children()?.into_iter().filter(|child| self.warned.insert(*child))
        {
            let _ = kill(child, Signal::SIGTERM);
        }
        Ok(())
    }

    /// Waits for an order, the end of a child, or the time.
    fn wait(&self, until: Duration) -> Outcome<()> {
        let sources = self.pipe.iter().map(AsFd::as_fd).chain([self.exits.as_fd()]);
        let mut sources: Vec<_> =
            sources.map(|source| PollFd::new(source, PollFlags::POLLIN)).collect();
        // `poll` does not count time that the machine slept, so it is never trusted for long.
        let millis = until.saturating_sub(now()).as_millis().clamp(1, 1000) as u16;
        match poll(&mut sources, PollTimeout::from(millis)) {
            Ok(_) | Err(Errno::EINTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}
