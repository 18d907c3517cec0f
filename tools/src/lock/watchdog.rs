//! The process between `rkcli lock` and the supervisor. It starts the supervisor, in a PID
//! namespace if it can, and kills whatever that leaves behind.
//!
//! It is meant to outlive the other two. So it has a session of its own, and its command line has
//! neither `rkcli` nor the command in it, by which people choose what to kill.

use std::env;
use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal};
use nix::unistd::{Pid, close, setsid};
use uuid::Uuid;

use super::cgroup::Cgroup;
use super::namespace::{Namespace, Policy};
use super::supervisor::{self, CANNOT_RUN};
use super::{OWN_PROGRAM, descendants, internal_argument, not_by_hand};
use crate::failure::{Failure, Outcome};

pub const NAME: &str = "lock-watchdog";
/// For the supervisor, until it calls `exec`.
const STACK_BYTES: usize = 1 << 20;
/// Each side sends this once, when it is ready. A supervisor that cannot be sends the reason.
const READY: u8 = 0;

fn word_variable(index: usize) -> String {
    format!("RKCLI_COMMAND_{index}")
}

/// What starts a watchdog. `orders` is the pipe that the supervisor will read.
pub fn command(orders: RawFd, job: Uuid, policy: Policy, words: &[OsString]) -> Command {
    let mut command = Command::new(OWN_PROGRAM);
    command.arg0(NAME).args(["--", NAME, &orders.to_string(), &job.to_string(), policy.name()]);
    command.arg(words.len().to_string());
    command.envs((0..).map(word_variable).zip(words));
    command
}

pub fn main(arguments: &[OsString]) -> Outcome<u8> {
    let [orders, job, policy, words] = arguments else { return Err(not_by_hand()) };
    let (orders, job) = (internal_argument(orders)?, internal_argument(job)?);
    let policy = Policy::parse(&internal_argument::<String>(policy)?)?;
    let variables = Vec::from_iter((0..internal_argument(words)?).map(word_variable));
    let words: Vec<_> =
        variables.iter().map(env::var_os).collect::<Option<_>>().ok_or_else(not_by_hand)?;
    SigSet::all().thread_block()?;
    prctl::set_name(c"lock-watchdog")?;
    prctl::set_child_subreaper(true)?;
    let (supervisor, mut link) = start_in_first_possible(policy, |link| {
        let mut command = supervisor::command(orders, link, job, &words);
        for variable in &variables {
            command.env_remove(variable);
        }
        command
    })?;
    // The supervisor is still in the caller's process group, where the command belongs. It waits
    // for us to leave, so that no signal to the group can take all of us and spare the command.
    setsid()?;
    let mut status = [0];
    if link.write_all(&[READY]).and_then(|()| link.read_exact(&mut status)).is_ok() {
        // The command ended normally, and what it left running may stay.
        return Ok(status[0]);
    }
    let status = descendants::wait_for(supervisor);
    descendants::kill_all(&Cgroup::of_job(job))?;
    Ok(status?)
}

fn start_in_first_possible(
    policy: Policy,
    supervisor: impl Fn(RawFd) -> Command,
) -> Outcome<(Pid, UnixStream)> {
    let mut reason = String::new();
    for namespace in policy.choices() {
        match start(namespace, &supervisor) {
            Ok(started) => return Ok(started),
            Err(error) => reason = error.to_string(),
        }
    }
    let message = match policy {
        Policy::Always => format!(
            "This host gives the command no PID namespace: {reason}. \
             Allow user namespaces, run as root, or leave out --namespace always."
        ),
        _ => format!("Cannot start the command's supervisor: {reason}"),
    };
    Err(Failure::new(message).with_status(CANNOT_RUN))
}

fn start(
    namespace: Namespace,
    supervisor: &impl Fn(RawFd) -> Command,
) -> io::Result<(Pid, UnixStream)> {
    let (mut ours, theirs) = UnixStream::pair()?;
    fcntl(&theirs, FcntlArg::F_SETFD(FdFlag::empty()))?;
    let become_supervisor = || -> io::Result<()> {
        // With this copy open, the death of the watchdog would go unseen.
        close(ours.as_raw_fd())?;
        if let Err(error) = namespace.set_up() {
            return write!(&theirs, "{error}");
        }
        (&theirs).write_all(&[READY])?;
        (&theirs).read_exact(&mut [0])?;
        Err(supervisor(theirs.as_raw_fd()).exec())
    };
    let child = Box::new(|| {
        // Whatever made it return, the exit status says that the command did not run.
        let _ = become_supervisor();
        CANNOT_RUN.into()
    });
    let (mut stack, signal) = (vec![0; STACK_BYTES], Some(Signal::SIGCHLD as i32));
    // SAFETY: this process has one thread and shares no memory with the child, which is therefore
    // as free as after a `fork`. It uses a small part of the stack.
    let pid = unsafe { nix::sched::clone(child, &mut stack, namespace.flags(), signal) }?;
    drop(theirs);
    let mut answer = vec![0];
    ours.read_exact(&mut answer)?;
    if answer == [READY] {
        return Ok((pid, ours));
    }
    ours.read_to_end(&mut answer)?;
    descendants::wait_for(pid)?;
    Err(io::Error::other(String::from_utf8_lossy(&answer)))
}
