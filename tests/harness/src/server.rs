//! One server: its directory, its port and its process.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::thread;
use std::time::Duration;

use tempfile::TempDir;

use crate::{Client, PATIENCE, Port, Process, Setup, wait_for, wait_until};

/// How long a server may take to say its mode before it counts as not serving.
const MODE_TIMEOUT: Duration = Duration::from_secs(2);
const LOG_LINES_SHOWN: usize = 40;

/// Sends a four-letter word and returns the whole answer.
pub fn four_letter_word(address: SocketAddr, word: &str, timeout: Duration) -> io::Result<String> {
    let mut stream = TcpStream::connect_timeout(&address, timeout)?;
    stream.set_read_timeout(Some(timeout))?;
    stream.write_all(word.as_bytes())?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer)?;
    Ok(answer)
}

/// A server that keeps its port and data across restarts.
#[derive(Debug)]
pub struct Server {
    /// First, so that it ends before its directory is removed.
    process: Option<Process>,
    setup: Setup,
    port: Port,
    dir: TempDir,
}

/// Files and settings.
impl Server {
    pub(crate) fn new(setup: Setup) -> Server {
        let dir = TempDir::with_prefix("ringkeeper-test-").expect("a temporary directory");
        let data_dir = dir.path().join("data");
        fs::create_dir(&data_dir).expect("a data directory");
        let port = Port::reserve();
        let setup = setup
            .set("dataDir", data_dir.display())
            .set("clientPortAddress", port.address().ip())
            .set("clientPort", port.number());
        Server { process: None, setup, port, dir }
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    pub fn connect_string(&self) -> String {
        self.address().to_string()
    }

    /// A raw client with a new session, as soon as the server gives one.
    #[track_caller]
    pub fn client(&self) -> Client {
        Client::connect(self.address())
    }

    /// Holds the configuration, the log and the data directory, and whatever a test adds.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn data_dir(&self) -> PathBuf {
        self.dir().join("data")
    }

    pub fn config_file(&self) -> PathBuf {
        self.dir().join("zoo.cfg")
    }

    /// Adds or replaces a `zoo.cfg` key, from the next start.
    pub fn set(&mut self, key: &str, value: impl ToString) {
        self.setup = self.setup.clone().set(key, value);
    }

    pub fn unset(&mut self, key: &str) {
        self.setup = self.setup.clone().unset(key);
    }

    /// Kills the server and empties its data directory, but for `myid`.
    pub fn wipe(&mut self) {
        self.kill();
        for entry in fs::read_dir(self.data_dir()).expect("a data directory").flatten() {
            if entry.path().is_dir() {
                fs::remove_dir_all(entry.path()).expect("removable data");
            }
        }
    }
}

/// The process.
impl Server {
    /// Writes `zoo.cfg` and returns the command that runs the server with `options` before it.
    pub fn command(&self, options: &[&str]) -> Command {
        let lines = self.setup.settings.iter().map(|(key, value)| format!("{key}={value}\n"));
        fs::write(self.config_file(), lines.collect::<String>()).expect("a writable zoo.cfg");
        let mut command = self.setup.program.command(&self.setup.settings);
        command.args(options).arg(self.config_file());
        command
    }

    /// Runs `command` as this server, with a fresh log, and does not wait for it.
    pub fn spawn_command(&mut self, mut command: Command) {
        assert!(!self.is_running(), "the server is already running");
        let log = File::create(self.log_file()).expect("a log file");
        command.current_dir(self.dir()).stdin(Stdio::null());
        command.stdout(log.try_clone().expect("a second handle")).stderr(log);
        self.process = Some(Process::spawn(command));
    }

    /// Starts the server and does not wait for it.
    pub fn spawn(&mut self) {
        self.spawn_command(self.command(&[]));
    }

    /// Starts the server and waits until it serves.
    #[track_caller]
    pub fn start(&mut self) {
        self.spawn();
        self.wait_until_serving();
    }

    #[track_caller]
    pub fn wait_until_serving(&mut self) {
        wait_until("the server to serve", || {
            assert_eq!(self.process().status(), None, "the server exited");
            self.mode().is_some()
        });
    }

    /// Kills the server, starts it and waits until it serves.
    #[track_caller]
    pub fn restart(&mut self) {
        self.kill();
        self.start();
    }

    /// Sends SIGKILL, if the server runs, and waits until it has gone.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Sends SIGTERM and waits until the server has gone.
    #[track_caller]
    pub fn terminate(&mut self) -> ExitStatus {
        self.process().signal(libc::SIGTERM);
        self.process().wait()
    }

    /// Sends SIGSTOP and waits until the server has stopped.
    pub fn freeze(&mut self) {
        self.process().freeze();
    }

    /// Sends SIGCONT.
    pub fn thaw(&mut self) {
        self.process().signal(libc::SIGCONT);
    }

    pub fn is_running(&mut self) -> bool {
        self.process.as_mut().is_some_and(|process| process.status().is_none())
    }

    #[track_caller]
    pub fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("the server has been started")
    }
}

/// What the server says.
impl Server {
    fn log_file(&self) -> PathBuf {
        self.dir().join("output.log")
    }

    /// Everything printed since the last start.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log_file()).unwrap_or_default()).into_owned()
    }

    /// Waits for a line of the log that holds every one of `parts`, and returns it.
    #[track_caller]
    pub fn wait_for_log(&self, parts: &[&str]) -> String {
        wait_for(&format!("a line of the log with {parts:?}"), || {
            let has_all = |line: &&str| parts.iter().all(|part| line.contains(part));
            self.log().lines().find(has_all).map(str::to_owned)
        })
    }

    #[track_caller]
    pub fn four_letter_word(&self, word: &str) -> String {
        four_letter_word(self.address(), word, PATIENCE).expect("an answer to a four-letter word")
    }

    /// The `Mode:` of `srvr`, or none if the server is down, frozen or not serving.
    pub fn mode(&self) -> Option<String> {
        let answer = four_letter_word(self.address(), "srvr", MODE_TIMEOUT).ok()?;
        ringkeeper_protocol::srvr::mode(&answer).map(str::to_owned)
    }

    /// The value that `mntr` gives for `key`, such as `zk_znode_count`.
    #[track_caller]
    pub fn metric(&self, key: &str) -> Option<String> {
        let answer = self.four_letter_word("mntr");
        let value = answer.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('\t'));
        value.map(str::to_owned)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<&str> = log.lines().collect();
            let last = &lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..];
            eprintln!("--- end of the log of {} ---\n{}", self.address(), last.join("\n"));
        }
    }
}
