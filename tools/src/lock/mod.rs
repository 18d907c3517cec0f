//! `rkcli lock` and `rkcli elect`: running a command while holding a lock, or leading.
//!
//! ```text
//! rkcli lock ─▶ watchdog ─▶ supervisor ─▶ command
//! ```
//!
//! This process holds the lock and a [`supervisor`] runs the command. Each confirmation of the
//! lease gives the supervisor a later deadline, so the command is stopped in time even if this
//! process is killed or frozen. Any of the three that outlives the others stops the whole job, and
//! with a PID [`namespace`] the kernel does when none is left.

mod acquire;
mod cgroup;
mod descendants;
mod elect;
mod namespace;
mod order;
mod plan;
mod signals;
pub mod supervisor;
mod terminal;
pub mod watchdog;

use std::ffi::OsString;
use std::io::{self, PipeWriter};
use std::os::fd::AsRawFd;
use std::os::unix::process::ExitStatusExt;
use std::str::FromStr;

use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use ringkeeper_recipes::Lease;
use tokio::process::{Child, Command};
use uuid::Uuid;

use self::cgroup::Cgroup;
use self::namespace::Policy;
use self::order::Order;
use self::plan::{Goal, Plan};
use self::signals::Signals;
use self::supervisor::LOCK_LOST;
use self::terminal::Foreground;
use crate::commands::help;
use crate::failure::{Failure, Outcome};
use crate::options::Options;
use crate::output::Output;

/// These three are `EX_USAGE`, `EX_UNAVAILABLE` and `EX_NOPERM` of sysexits.
const MISUSE: u8 = 64;
const UNREACHABLE: u8 = 69;
const REFUSED: u8 = 77;

/// This name is good even if the binary was replaced while we waited for the lock.
const OWN_PROGRAM: &str = "/proc/self/exe";

/// Gives a bad option the status that it has here, if `words` go on to name one of these programs.
pub fn misuse_in(words: &[OsString], failure: Failure) -> Failure {
    let is_ours = words.iter().any(|word| word == "lock" || word == "elect");
    if is_ours { failure.with_status(MISUSE) } else { failure }
}

pub async fn main(options: &Options, words: &[OsString]) -> Outcome<u8> {
    let plan = Plan::read(options, words).map_err(|failure| failure.with_status(MISUSE))?;
    let plan = match plan {
        Ok(plan) => plan,
        Err(entry) => return Output::new(options.json).reply(help::describe(entry)).map(|()| 0),
    };
    let signals = Signals::catch()?;
    let keeper = unless_signalled(&signals, acquire::connect(&plan)).await?;
    let outcome = match plan.goal {
        Goal::Lock(mode) => {
            match unless_signalled(&signals, acquire::lock(&keeper, &plan, mode)).await {
                Ok(guard) => run(&guard, &plan, &signals).await,
                Err(failure) => Err(failure),
            }
        }
        Goal::Lead => elect::lead(&keeper, &plan, &signals).await,
        Goal::Show { follows } => {
            unless_signalled(&signals, elect::show(&keeper, &plan, follows)).await
        }
    };
    // Ending the session deletes the nodes. Servers that have not answered are not waited for.
    let is_stranded = outcome.as_ref().is_err_and(|failure| failure.status == UNREACHABLE);
    let _ = tokio::time::timeout(acquire::time_to_close(is_stranded), keeper.close()).await;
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

async fn run(lease: &Lease, plan: &Plan, signals: &Signals) -> Outcome<u8> {
    let Plan { path, command, policy, .. } = plan;
    let (mut lease, job, foreground) = (lease.clone(), Uuid::new_v4(), Foreground::note());
    let (mut watchdog, mut orders) = start_watchdog(&lease, job, *policy, command)?;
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
