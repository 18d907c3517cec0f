//! `rkcli lock`: runs a command while holding a lock.
//!
//! This process holds the lock and a [`supervisor`] runs the command. Each confirmation of the
//! lease gives the supervisor a later deadline, so the command is stopped in time even if this
//! process is killed or frozen.

mod descendants;
pub mod supervisor;

use std::ffi::OsString;
use std::io::{self, PipeWriter};
use std::os::fd::AsRawFd;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::sys::signal::Signal;
use ringkeeper_tools::{Error, FairLock, Guard, Keeper, Lease, ReadWriteLock};
use tokio::process::{Child, Command};
use tokio::signal::unix::{self, SignalKind};

use self::supervisor::{LOCK_LOST, Order};
use crate::commands::arguments::Arguments;
use crate::commands::{self, help};
use crate::connect::connect;
use crate::failure::{At, Failure, Outcome};
use crate::options::{self, Options};
use crate::output::Output;
use crate::shell::words::Word;

pub const USAGE: &str =
    "lock path [--shared|--write] [--timeout time] [--label text] -- command...";

pub async fn main(options: &Options, words: &[OsString]) -> Outcome<u8> {
    let mut halves = words.splitn(2, |word| word == "--");
    let (own, command) = (halves.next().unwrap_or_default(), halves.next().unwrap_or_default());
    let own = [Ok("lock".to_owned())].into_iter().chain(own.iter().map(options::text));
    let (entry, arguments) =
        commands::parse(own.map(|word| word.map(Word::bare)).collect::<Outcome<_>>()?)?;
    if arguments.has("help") {
        return Output::new(options.json).reply(help::describe(entry)).map(|()| 0);
    } else if command.is_empty()
        || arguments.operands().len() != 1
        || (arguments.has("shared") && arguments.has("write"))
    {
        return Err(arguments.misuse());
    }
    let (path, timeout) =
        (arguments.path()?, arguments.value("timeout").map_or(Ok(Duration::MAX), parse_time)?);
    let keeper = connect(options).await?;
    let mut signals = Signals::new()?;
    let acquired = tokio::select! {
        acquired = acquire(&keeper, &arguments, path, timeout, &command[0]) => acquired,
        signal = signals.next() => Err(Failure::silent(signal)),
    };
    let outcome = match acquired {
        Ok(guard) => run(&guard, path, command, &mut signals).await,
        Err(failure) => Err(failure),
    };
    // Ending the session deletes the node, and does not hang if the servers are gone.
    keeper.close().await;
    outcome
}

/// A bare number is seconds, as for flock.
fn parse_time(text: &str) -> Outcome<Duration> {
    let time = match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => text.parse::<jiff::SignedDuration>().ok().and_then(|time| time.try_into().ok()),
    };
    time.ok_or_else(|| {
        Failure::new(format!("--timeout takes seconds, or a time such as 500ms or 2m, not {text}"))
    })
}

async fn acquire(
    keeper: &Keeper,
    arguments: &Arguments,
    path: &str,
    timeout: Duration,
    program: &OsString,
) -> Outcome<Guard> {
    // Anyone may read the label, so it leaves out the command's arguments.
    let host = nix::unistd::gethostname().unwrap_or_default();
    let default_label =
        format!("{} pid {} {}", host.display(), std::process::id(), program.display());
    let label = arguments.value("label").unwrap_or(&default_label);
    let acquired = if arguments.has("shared") {
        ReadWriteLock::new(keeper, path).with_label(label).read_within(timeout).await
    } else if arguments.has("write") {
        ReadWriteLock::new(keeper, path).with_label(label).write_within(timeout).await
    } else {
        FairLock::new(keeper, path).with_label(label).acquire_within(timeout).await
    };
    match acquired {
        Err(Error::Timeout(_)) => Err(Failure::new(format!(
            "Timed out waiting for the lock {path}; rkcli locks shows who has it"
        ))),
        other => other.at(path),
    }
}

async fn run(
    lease: &Lease,
    path: &str,
    command: &[OsString],
    signals: &mut Signals,
) -> Outcome<u8> {
    let mut lease = lease.clone();
    let (mut supervisor, mut orders) = start_supervisor(&lease, command)?;
    let status = loop {
        let signal = tokio::select! {
            status = supervisor.wait() => break status?,
            () = lease.deadlines_moved() => None,
            signal = signals.next() => Some(signal).filter(|signal| *signal != Signal::SIGINT || !has_terminal()),
        };
        // A supervisor that no longer reads has ended or is frozen, and needs no further order.
        let _ = Order::new(lease.deadlines(), signal).send(&mut orders);
    };
    if status.signal().is_some() {
        descendants::kill_all()?;
    }
    match lease.loss() {
        Some(loss) if status.code() == Some(LOCK_LOST.into()) => {
            Err(Failure::new(format!("Lost the lock {path}: {loss}. The command was stopped."))
                .with_status(LOCK_LOST))
        }
        _ => Ok(exit_status(status)),
    }
}

fn start_supervisor(lease: &Lease, command: &[OsString]) -> Outcome<(Child, PipeWriter)> {
    // If the supervisor is killed, the command becomes our child, and can still be stopped.
    nix::sys::prctl::set_child_subreaper(true)?;
    let (reader, mut orders) = io::pipe()?;
    fcntl(&reader, FcntlArg::F_SETFD(FdFlag::empty()))?;
    fcntl(&orders, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    Order::new(lease.deadlines(), None).send(&mut orders)?;
    // This name is good even if the binary was replaced while we waited for the lock.
    let supervisor = Command::new("/proc/self/exe")
        .arg0("rkcli")
        .args(["--", supervisor::NAME, &reader.as_raw_fd().to_string()])
        .args(command)
        .env("RKCLI_FENCING_TOKEN", lease.token().to_string())
        .env("RKCLI_LOCK_NODE", lease.path())
        .spawn()?;
    Ok((supervisor, orders))
}

fn exit_status(status: ExitStatus) -> u8 {
    status.code().or(status.signal().map(|signal| 128 + signal)).map_or(1, |code| code as u8)
}

/// In the foreground, Ctrl-C reaches the command by itself, and a second one could cut its clean-up short.
fn has_terminal() -> bool {
    std::fs::File::open("/dev/tty")
        .is_ok_and(|terminal| nix::unistd::tcgetpgrp(terminal) == Ok(nix::unistd::getpgrp()))
}

struct Signals {
    terminate: unix::Signal,
    interrupt: unix::Signal,
}

impl Signals {
    fn new() -> io::Result<Self> {
        Ok(Self {
            terminate: unix::signal(SignalKind::terminate())?,
            interrupt: unix::signal(SignalKind::interrupt())?,
        })
    }

    async fn next(&mut self) -> Signal {
        tokio::select! {
            _ = self.terminate.recv() => Signal::SIGTERM,
            _ = self.interrupt.recv() => Signal::SIGINT,
        }
    }
}
