//! Servers that a race starts, on loopback and in a temporary directory.

use std::fmt::Write;
use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::failure::stop_if_interrupted;
use crate::target::{Dialect, Target};
use crate::{host, progress};

/// Below Linux's ephemeral ports, so that no outgoing connection takes a killed server's.
const PORTS: std::ops::Range<u32> = 10_100..12_000;
const START_TIMEOUT: Duration = Duration::from_secs(600);
const START_POLL: Duration = Duration::from_millis(5);
const SETTLE_PERIOD: Duration = Duration::from_millis(200);
const MAX_SETTLE_PERIODS: usize = 25;
const LOG_TAIL_LINES: usize = 15;

/// ZooKeeper's sample configuration, but for the limit on connections, the HTTP server and `wchp`.
const COMMON_SETTINGS: &str = "tickTime=2000\ninitLimit=10\nsyncLimit=5\nmaxClientCnxns=0\n\
                               4lw.commands.whitelist=srvr,wchp\n\
                               admin.enableServer=false\nclientPortAddress=127.0.0.1\ndataDir=data\n";

/// Which server to start, and how.
#[derive(Clone)]
pub enum Program {
    ZooKeeper { classpath: String, java_options: Vec<String> },
    Ringkeeper { binary: PathBuf, cores: Option<usize> },
    Redis { durable: bool },
}

impl Program {
    pub fn name(&self) -> String {
        match self {
            Program::ZooKeeper { .. } => "ZooKeeper".to_owned(),
            Program::Ringkeeper { cores: None, .. } => "Ringkeeper".to_owned(),
            Program::Ringkeeper { cores: Some(cores), .. } => format!("Ringkeeper, cores={cores}"),
            Program::Redis { durable: true } => "Redis, fsync always".to_owned(),
            Program::Redis { durable: false } => "Redis, defaults".to_owned(),
        }
    }

    pub fn dialect(&self) -> Dialect {
        if let Program::Redis { .. } = self { Dialect::Redis } else { Dialect::ZooKeeper }
    }

    /// To be run in the member's directory.
    fn command(&self, port: u16) -> Command {
        let mut command = Command::new(match self {
            Program::ZooKeeper { .. } => Path::new("java"),
            Program::Ringkeeper { binary, .. } => binary,
            Program::Redis { .. } => Path::new("redis-server"),
        });
        match self {
            Program::ZooKeeper { classpath, java_options } => command.args(java_options).args([
                "-cp",
                classpath,
                "org.apache.zookeeper.server.quorum.QuorumPeerMain",
                "./zoo.cfg",
            ]),
            Program::Ringkeeper { cores, .. } => {
                command.args(cores.map(|cores| format!("-Dcores={cores}"))).arg("zoo.cfg")
            }
            Program::Redis { durable } => {
                let flushes = ["--appendonly", "yes", "--appendfsync", "always"];
                command.args(["--bind", "127.0.0.1", "--port", &port.to_string()]);
                command.args(flushes.iter().filter(|_| *durable))
            }
        };
        command
    }
}

/// One server's directory and process.
struct Member {
    directory: PathBuf,
    address: SocketAddr,
    process: Option<Child>,
}

impl Member {
    fn log(&self) -> PathBuf {
        self.directory.join("output.log")
    }

    fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            // Neither fails but for a process that has gone already.
            let _ = process.kill();
            let _ = process.wait();
        }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A standalone server or an ensemble, which ends when this is dropped.
pub struct Deployment {
    pub program: Program,
    /// Declared first, so that they die before their directory goes.
    members: Vec<Member>,
    _directory: TempDir,
}

impl Deployment {
    /// Returns once every member serves. `settings` are further lines for `zoo.cfg`.
    pub fn start(
        program: &Program,
        size: usize,
        settings: &[String],
        parent: &Path,
    ) -> Result<Deployment> {
        progress::status(&format!("starting {}", program.name()));
        let directory = TempDir::with_prefix_in("rkbench-data-", parent)
            .with_context(|| format!("cannot write to {parent:?}; choose another --data-dir"))?;
        let mut common = format!("{COMMON_SETTINGS}{}\n", settings.join("\n"));
        for id in (1..=size).filter(|_| size > 1) {
            writeln!(common, "server.{id}=127.0.0.1:{}:{}", free_port()?, free_port()?)?;
        }
        let mut members = Vec::new();
        for id in 1..=size {
            let (directory, port) = (directory.path().join(id.to_string()), free_port()?);
            fs::create_dir_all(directory.join("data"))?;
            fs::write(directory.join("data/myid"), id.to_string())?;
            fs::write(directory.join("zoo.cfg"), format!("{common}clientPort={port}\n"))?;
            members.push(Member {
                directory,
                address: (Ipv4Addr::LOCALHOST, port).into(),
                process: None,
            });
        }
        let mut deployment =
            Deployment { program: program.clone(), members, _directory: directory };
        deployment.revive()?;
        Ok(deployment)
    }

    pub fn target(&self) -> Target {
        Target {
            name: self.program.name(),
            dialect: self.program.dialect(),
            servers: self.members.iter().map(|member| vec![member.address]).collect(),
            chroot: String::new(),
            is_secure: false,
            security: Default::default(),
            fleet: None,
            hosts: self.members.iter().map(|member| member.address.to_string()).collect(),
            pids: self.members.iter().filter_map(|it| it.process.as_ref().map(Child::id)).collect(),
        }
    }

    pub fn data_directory(&self) -> PathBuf {
        self.members[0].directory.join("data")
    }

    /// Sends SIGKILL to the member that serves clients at `address`.
    pub fn kill(&mut self, address: SocketAddr) {
        self.members.iter_mut().filter(|member| member.address == address).for_each(Member::kill);
    }

    /// Starts the members that are down, and waits until all serve.
    pub fn revive(&mut self) -> Result<()> {
        self.spawn()?;
        let target = self.target();
        let serves = |address| match target.dialect {
            Dialect::ZooKeeper => target.mode(address).is_some(),
            Dialect::Redis => target.ask(address, "QUIT\r\n").is_ok_and(|it| it.starts_with("+OK")),
        };
        self.wait_for(|| target.addresses().all(serves).then_some(()))
    }

    /// Starts the members that are down, and does not wait.
    pub fn spawn(&mut self) -> Result<()> {
        for member in self.members.iter_mut().filter(|member| member.process.is_none()) {
            let log = File::create(member.log())?;
            let mut command = self.program.command(member.address.port());
            command.current_dir(&member.directory);
            command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
            // Ctrl-C must reach only rkbench, which still has work for the servers.
            command.process_group(0);
            let die_with_parent =
                || Ok(rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?);
            // SAFETY: the closure makes one system call, and neither allocates nor locks.
            unsafe { command.pre_exec(die_with_parent) };
            let program = command.get_program().to_owned();
            let hint =
                || format!("cannot run {program:?}; install it, or leave it out with --only");
            member.process = Some(command.spawn().with_context(hint)?);
        }
        Ok(())
    }

    /// Polls `probe`, and fails at once if a member has died.
    pub fn wait_for<T>(&mut self, mut probe: impl FnMut() -> Option<T>) -> Result<T> {
        let started = Instant::now();
        loop {
            if let Some(found) = probe() {
                return Ok(found);
            }
            stop_if_interrupted()?;
            self.check_alive()?;
            let name = self.program.name();
            ensure!(started.elapsed() < START_TIMEOUT, "{name} did not serve in {START_TIMEOUT:?}");
            thread::sleep(START_POLL);
        }
    }

    pub fn check_alive(&mut self) -> Result<()> {
        for member in &mut self.members {
            if let Some(status) =
                member.process.as_mut().map(Child::try_wait).transpose()?.flatten()
            {
                let log = fs::read(member.log())?;
                let log = String::from_utf8_lossy(&log);
                let skipped = log.lines().count().saturating_sub(LOG_TAIL_LINES);
                let tail: Vec<_> = log.lines().skip(skipped).collect();
                bail!(
                    "{} ended ({status}) after saying:\n{}",
                    self.program.name(),
                    tail.join("\n")
                );
            }
        }
        Ok(())
    }

    /// Waits a while for snapshots and garbage collection to end, so that they take no CPU from
    /// the next server's round.
    pub fn settle(&self) {
        let pids = self.target().pids;
        let used = || host::cpu_time(&pids).unwrap_or_default();
        for _ in 0..MAX_SETTLE_PERIODS {
            let before = used();
            thread::sleep(SETTLE_PERIOD);
            if used().saturating_sub(before) <= SETTLE_PERIOD / 10 {
                return;
            }
        }
    }
}

fn free_port() -> Result<u16> {
    // Races that run at once start far apart, and no port is handed out twice in a row.
    static TRIED: AtomicU32 = AtomicU32::new(0);
    let count = PORTS.len() as u32;
    let first = std::process::id().wrapping_mul(331) % count;
    PORTS
        .map(|_| (PORTS.start + (first + TRIED.fetch_add(1, Ordering::Relaxed)) % count) as u16)
        .find(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok())
        .with_context(|| format!("no loopback port in {PORTS:?} is free"))
}
