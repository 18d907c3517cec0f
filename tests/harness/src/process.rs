//! A child process that cannot outlive its test.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::{LazyLock, mpsc};
use std::{fs, thread};

use crate::{wait_for, wait_until};

/// A command to start, and where to send its child.
type Order = (Command, mpsc::Sender<io::Result<Child>>);

/// The kernel sends the parent-death signal when the spawning *thread* ends, so every child is
/// spawned by one thread that lasts as long as the process.
static SPAWNER: LazyLock<mpsc::Sender<Order>> = LazyLock::new(|| {
    let (orders, inbox) = mpsc::channel::<Order>();
    thread::spawn(move || {
        for (mut command, reply) in inbox {
            reply.send(command.spawn()).expect("the caller waits for its child");
        }
    });
    orders
});

/// A child that is killed when this is dropped, or when the test process dies.
#[derive(Debug)]
pub struct Process(Child);

impl Process {
    pub fn spawn(mut command: Command) -> Process {
        let program = command.get_program().to_owned();
        // SAFETY: the closure makes one system call, which is allowed between fork and exec.
        unsafe {
            command.pre_exec(|| match libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL) {
                0 => Ok(()),
                _ => Err(io::Error::last_os_error()),
            });
        }
        let (reply, spawned) = mpsc::channel();
        SPAWNER.send((command, reply)).expect("the spawner never ends");
        match spawned.recv().expect("the spawner answers") {
            Ok(child) => Process(child),
            Err(error) => panic!("cannot run {}: {error}", program.display()),
        }
    }

    pub fn id(&self) -> u32 {
        self.0.id()
    }

    /// How the process ended, if it has.
    pub fn status(&mut self) -> Option<ExitStatus> {
        self.0.try_wait().expect("a child can be waited for")
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for("the process to exit", || self.status())
    }

    /// Does nothing once the process has ended, as its id may then be another's.
    pub fn signal(&mut self, signal: i32) {
        if self.status().is_none() {
            // SAFETY: `kill` touches no memory, and the id is that of our own unreaped child.
            let result = unsafe { libc::kill(self.id() as libc::pid_t, signal) };
            assert_eq!(result, 0, "signal {signal}: {}", io::Error::last_os_error());
        }
    }

    /// Sends SIGSTOP and returns once the process has stopped.
    pub fn freeze(&mut self) {
        self.signal(libc::SIGSTOP);
        wait_until("the process to stop", || self.status_field("State").starts_with('T'));
    }

    /// The most memory that the process has ever had resident. Approximate: it can fall a little.
    pub fn peak_memory_bytes(&self) -> u64 {
        self.memory_bytes("VmHWM")
    }

    /// One of the sizes in `/proc/PID/status`.
    pub fn memory_bytes(&self, field: &str) -> u64 {
        let kib = self.status_field(field);
        kib.trim_end_matches(" kB").parse::<u64>().expect("a size in kB") * 1024
    }

    fn status_field(&self, name: &str) -> String {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id())).expect("a process");
        let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
        value.expect("a live process").trim().to_owned()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Either fails only if the child is already gone.
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
