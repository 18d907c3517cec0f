//! The parent of the command. It knows nothing of servers: it stops the command when the last
//! deadline that it was sent has passed. In a PID namespace it is the first process.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, FromRawFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{self, Command};
use std::time::Duration;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::SignalFd;
use nix::unistd::{Pid, close, setsid};
use uuid::Uuid;

use super::cgroup::Cgroup;
use super::order::{Order, now};
use super::signals::{self, Received};
use super::{OWN_PROGRAM, descendants, internal_argument, not_by_hand};
use crate::failure::{Failure, Outcome};

pub const NAME: &str = "supervise-locked-command";
/// `EX_TEMPFAIL` of sysexits.
pub const LOCK_LOST: u8 = 75;
pub const CANNOT_RUN: u8 = 126;
/// How long the processes of a command that was cut short may outlive it.
const LEFTOVER_GRACE: Duration = Duration::from_secs(5);
/// No signal says that a process was adopted, so while stopping they are looked for this often.
const ADOPTION_CHECK: Duration = Duration::from_millis(50);

/// What starts a supervisor. It reads the pipe `orders`, and reports to the watchdog on `link`.
pub fn command(orders: RawFd, link: RawFd, job: Uuid, words: &[OsString]) -> Command {
    let mut command = Command::new(OWN_PROGRAM);
    command.arg0("rkcli").args(["--", NAME]);
    command.args([orders.to_string(), link.to_string(), job.to_string()]).args(words);
    command
}

pub fn main(arguments: &[OsString]) -> Outcome<u8> {
    let [orders, link, job, program, arguments @ ..] = arguments else { return Err(not_by_hand()) };
    let (mut pipe, link) =
        (inherit(internal_argument(orders)?)?, inherit(internal_argument(link)?)?);
    fcntl(&pipe, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    // The watchdog has blocked them all for us.
    let signals = signals::open(&(signals::fatal() | Signal::SIGCHLD))?;
    prctl::set_child_subreaper(true)?;
    let order = Order::receive(&mut pipe)?;
    if now() >= order.stop {
        return Ok(LOCK_LOST);
    }
    let cgroup = Cgroup::of_job(internal_argument(job)?);
    let command = spawn(program, arguments, if is_init() { None } else { cgroup.create() })?;
    // Signals to the caller's process group, SIGKILL included, are for the command and not its keeper.
    setsid()?;
    let supervisor = Supervisor {
        command,
        pipe: Some(pipe),
        signals,
        order,
        status: None,
        lost: false,
        cut_short: false,
        ended: None,
        warned: HashSet::new(),
    };
    match supervisor.run()? {
        End::LeaveTheRest(status) => leave_the_rest(status, link, &cgroup),
        // The kernel kills the rest, and the watchdog hears of our end only after theirs.
        End::KillTheRest(status) if is_init() => Ok(status),
        End::KillTheRest(status) => Ok(descendants::kill_all(&cgroup).map(|()| status)?),
    }
}

fn is_init() -> bool {
    process::id() == 1
}

fn inherit(descriptor: RawFd) -> Outcome<File> {
    fs::read_link(format!("/proc/self/fd/{descriptor}")).map_err(|_| not_by_hand())?;
    // SAFETY: it is open, and since we have opened nothing yet it has no other owner.
    let file = unsafe { File::from_raw_fd(descriptor) };
    fcntl(&file, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    Ok(file)
}

fn spawn(program: &OsString, arguments: &[OsString], cgroup: Option<File>) -> Outcome<Pid> {
    let mut command = Command::new(program);
    let prepare = move || {
        if let Some(mut members) = cgroup.as_ref() {
            // A host may let us make a cgroup and not move into it. The command then runs without.
            let _ = members.write(b"0");
        }
        prctl::set_pdeathsig(Signal::SIGKILL)?;
        Ok(SigSet::empty().thread_set_mask()?)
    };
    // SAFETY: `prepare` makes three system calls, and neither allocates nor takes a lock.
    unsafe { command.pre_exec(prepare) };
    match command.args(arguments).spawn() {
        Ok(child) => Ok(Pid::from_raw(child.id() as i32)),
        Err(error) => {
            let status = if error.kind() == io::ErrorKind::NotFound { 127 } else { CANNOT_RUN };
            Err(Failure::new(format!("Cannot run {}: {error}", program.display()))
                .with_status(status))
        }
    }
}

/// Lets the daemons of a command that ended normally run on.
fn leave_the_rest(status: u8, mut link: File, cgroup: &Cgroup) -> Outcome<u8> {
    cgroup.remove();
    // If the watchdog is dead, the holder kills everything anyway.
    let _ = link.write_all(&[status]);
    drop(link);
    if is_init() {
        // Their namespace lasts only as long as we do. We must not keep open what the caller
        // waits on, such as the pipe of a `$(...)`, nor keep its directory's disk busy.
        let _ = std::env::set_current_dir("/");
        let open = fs::read_dir("/proc/self/fd").into_iter().flatten().flatten();
        let open = open.filter_map(|entry| entry.file_name().to_str()?.parse::<RawFd>().ok());
        for descriptor in Vec::from_iter(open) {
            let _ = close(descriptor);
        }
        descendants::wait_for_all();
    }
    Ok(status)
}

/// Whether a command, or the one that it wrapped, ended by a signal or by `timeout`.
fn says_cut_short(status: u8) -> bool {
    matches!(status, 124 | 129..=192)
}

/// What becomes of the processes that are left, and the status to exit with.
enum End {
    KillTheRest(u8),
    LeaveTheRest(u8),
}

/// The command's process, and the last order about it.
struct Supervisor {
    command: Pid,
    /// `None` once the holder has died.
    pipe: Option<File>,
    signals: SignalFd,
    order: Order,
    /// The command's, once it has ended.
    status: Option<u8>,
    ended: Option<Duration>,
    lost: bool,
    /// The command was told to end, so what it leaves behind is unfinished work and not a daemon.
    cut_short: bool,
    warned: HashSet<Pid>,
}

impl Supervisor {
    fn run(mut self) -> Outcome<End> {
        loop {
            self.take_orders();
            self.take_signals()?;
            self.lost |= self.pipe.is_none() || now() >= self.order.stop;
            let alone = self.reap();
            let kill_at = self
                .ended
                .map_or(self.order.revoke, |ended| self.order.revoke.min(ended + LEFTOVER_GRACE));
            let stopping = self.lost || (self.cut_short && self.status.is_some());
            if alone || (stopping && now() >= kill_at) {
                let status = self.status.filter(|_| !self.lost).unwrap_or(LOCK_LOST);
                return Ok(End::KillTheRest(status));
            } else if stopping {
                self.warn_children()?;
                self.wait(kill_at.min(now() + ADOPTION_CHECK))?;
            } else if let Some(status) = self.status {
                return Ok(End::LeaveTheRest(status));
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
            if let Some(signal) = self.order.signal.take() {
                self.pass_on(signal);
            }
        }
    }

    /// Outside a PID namespace, the number that the command knows as its own is ours.
    fn take_signals(&mut self) -> Outcome<()> {
        while let Some(info) = self.signals.read_signal()? {
            if info.ssi_signo != Signal::SIGCHLD as u32 {
                self.pass_on(Received::of(&info));
            }
        }
        Ok(())
    }

    fn pass_on(&mut self, signal: Received) {
        self.cut_short |= signal.asks_to_end();
        // Once it has been waited for, its number may be a stranger's.
        if self.status.is_none() {
            signal.pass_on(self.command);
        }
    }

    /// Returns whether no child is left.
    fn reap(&mut self) -> bool {
        loop {
            let (pid, status) = match descendants::try_wait() {
                Ok(Some(ended)) => ended,
                other => return other == Err(Errno::ECHILD),
            };
            self.warned.remove(&pid);
            if pid == self.command && self.status.is_none() {
                (self.status, self.ended) = (Some(status), Some(now()));
                self.cut_short |= says_cut_short(status);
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

    /// Waits for an order, a signal, the end of a child, or the time.
    fn wait(&self, until: Duration) -> Outcome<()> {
        let sources = self.pipe.iter().map(AsFd::as_fd).chain([self.signals.as_fd()]);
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
