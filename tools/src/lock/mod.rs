//! `rkcli lock`: runs a command while holding a lock.
//!
//! ```text
//! rkcli lock ─▶ watchdog ─▶ supervisor ─▶ command
//! ```
//!
//! This process holds the lock and a [`supervisor`] runs the command. Each confirmation of the
//! lease gives the supervisor a later deadline, so the command is stopped in time even if this
//! process is killed or frozen. Any of the three that outlives the others stops the whole job, and
//! with a PID [`namespace`] the kernel does when none is left.

mod cgroup;
mod descendants;
mod namespace;
mod order;
mod signals;
pub mod supervisor;
mod terminal;
pub mod watchdog;

use std::ffi::OsString;
use std::io::{self, PipeWriter};
use std::os::fd::AsRawFd;
use std::os::unix::process::ExitStatusExt;
use std::str::FromStr;
use std::time::Duration;

use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use ringkeeper_recipes::{Error, FairLock, Guard, Keeper, Lease, ReadWriteLock};
use tokio::process::{Child, Command};
use uuid::Uuid;

use self::cgroup::Cgroup;
use self::namespace::Policy;
use self::order::Order;
use self::signals::Signals;
use self::supervisor::LOCK_LOST;
use self::terminal::Foreground;
use crate::commands::arguments::Arguments;
use crate::commands::{self, help};
use crate::connect::connect;
use crate::failure::{At, Failure, Outcome};
use crate::options::{self, Options};
use crate::output::Output;
use crate::shell::words::Word;

pub const USAGE: &str =
    "lock path [--shared|--write] [--timeout time] [--label text] [--namespace when] -- command...";

/// This name is good even if the binary was replaced while we waited for the lock.
const OWN_PROGRAM: &str = "/proc/self/exe";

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
    let policy = arguments.value("namespace").map_or(Ok(Policy::Auto), Policy::parse)?;
    let signals = Signals::catch()?;
    let keeper = unless_signalled(&signals, connect(options)).await?;
    let acquiring = acquire(&keeper, &arguments, path, timeout, &command[0]);
    let outcome = match unless_signalled(&signals, acquiring).await {
        Ok(guard) => run(&guard, path, command, policy, &signals).await,
        Err(failure) => Err(failure),
    };
    // Ending the session deletes the nodes, and does not hang if the servers are gone.
    keeper.close().await;
    outcome
}

async fn unless_signalled<T>(
    signals: &Signals,
    work: impl Future<Output = Outcome<T>>,
) -> Outcome<T> {
    tokio::select! {
        outcome = work => outcome,
        signal = signals.next() => Err(Failure::new("").with_status(signal?.status())),
    }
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
    policy: Policy,
    signals: &Signals,
) -> Outcome<u8> {
    let (mut lease, job, foreground) = (lease.clone(), Uuid::new_v4(), Foreground::note());
    let (mut watchdog, mut orders) = start_watchdog(&lease, job, policy, command)?;
    let status = loop {
        let signal = tokio::select! {
            status = watchdog.wait() => break status,
            () = lease.deadlines_moved() => None,
            Ok(signal) = signals.next() => Some(signal),
        };
        // A supervisor that no longer reads has ended or is frozen, and needs no further order.
        let _ = Order::new(lease.deadlines(), signal).send(&mut orders);
    };
    if !status.as_ref().is_ok_and(|status| status.signal().is_none()) {
        descendants::kill_all(&Cgroup::of_job(job))?;
    }
    // A terminal that has hung up needs no giving back.
    let _ = foreground.map(Foreground::restore);
    match (descendants::shell_status(status?), lease.loss()) {
        (LOCK_LOST, Some(loss)) => {
            Err(Failure::new(format!("Lost the lock {path}: {loss}. The command was stopped."))
                .with_status(LOCK_LOST))
        }
        (status, _) => Ok(status),
    }
}

fn start_watchdog(
    lease: &Lease,
    job: Uuid,
    policy: Policy,
    command: &[OsString],
) -> Outcome<(Child, PipeWriter)> {
    // If the other two are killed, the command becomes our child, and can still be stopped.
    nix::sys::prctl::set_child_subreaper(true)?;
    let (reader, mut orders) = io::pipe()?;
    fcntl(&reader, FcntlArg::F_SETFD(FdFlag::empty()))?;
    fcntl(&orders, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    Order::new(lease.deadlines(), None).send(&mut orders)?;
    let watchdog = Command::from(watchdog::command(reader.as_raw_fd(), job, policy, command))
        .env("RKCLI_FENCING_TOKEN", lease.token().to_string())
        .env("RKCLI_LOCK_NODE", lease.path())
        .spawn()?;
    Ok((watchdog, orders))
}

/// Parses what one of the three processes passed to the next.
fn internal_argument<T: FromStr>(argument: &OsString) -> Outcome<T> {
    argument.to_str().and_then(|text| text.parse().ok()).ok_or_else(not_by_hand)
}

fn not_by_hand() -> Failure {
    Failure::new("This is part of rkcli lock, and not for running by hand")
}
