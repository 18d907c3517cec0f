//! The options of `rkbench race`, and the programs they lead to.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};

use super::cases::Entry;
use super::deployment::Program;
use crate::cli::{self, Misuse, OutputOptions, between};
use crate::report::Report;

const CLASSPATH_SCRIPT: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/interop/zookeeper-classpath");

/// One of the servers that can take part.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Side {
    Zookeeper,
    Ringkeeper,
    Redis,
}

/// The options of `rkbench race`.
#[derive(Args)]
pub struct Options {
    /// Cases or groups of cases
    #[arg(value_delimiter = ',', default_value = "published")]
    pub cases: Vec<String>,
    /// Show the cases and their groups, and run nothing
    #[arg(long)]
    pub list: bool,
    /// Start only these servers [default: all, and Redis only if it is installed]
    #[arg(long, value_delimiter = ',', ignore_case = true)]
    pub only: Vec<Side>,
    #[arg(long, default_value_t = 3, value_parser = between(1, cli::MAX_ROUNDS))]
    pub rounds: usize,
    /// The measured part of a round
    #[arg(long, default_value = "5s", value_parser = cli::parse_length)]
    pub duration: Duration,
    /// The unmeasured start of a round
    #[arg(long, default_value = "1s", value_parser = cli::parse_time)]
    pub warmup: Duration,
    /// How long ZooKeeper runs each case before its first round [default: 15s, or 60s for three]
    #[arg(long, value_parser = cli::parse_time)]
    pub jvm_warmup: Option<Duration>,
    /// Replace each case's number of sessions
    #[arg(long, value_parser = between(2, cli::MAX_SESSIONS))]
    pub sessions: Option<usize>,
    /// Replace each case's number of nodes or watches
    #[arg(long, value_parser = between(1, cli::MAX_COUNT))]
    pub count: Option<usize>,
    /// The generator's threads
    #[arg(long, default_value_t = 1, value_parser = between(1, cli::MAX_THREADS))]
    pub threads: usize,
    /// Race a Ringkeeper for each of these numbers of shards [default: its own choice]
    #[arg(long, value_delimiter = ',', value_parser = between(1, cli::MAX_THREADS))]
    pub cores: Vec<usize>,
    /// Add a line to both servers' zoo.cfg
    #[arg(long = "set", value_name = "KEY=VALUE")]
    pub settings: Vec<String>,
    /// The server's binary [default: the one beside rkbench]
    #[arg(long, value_name = "FILE")]
    pub ringkeeper: Option<PathBuf>,
    /// [default: what tests/interop/zookeeper-classpath prints]
    #[arg(long, value_name = "CLASSPATH")]
    pub zookeeper_classpath: Option<String>,
    /// Pass an option such as -Xmx8g to ZooKeeper's JVM
    #[arg(long = "java-option", value_name = "OPTION", allow_hyphen_values = true)]
    pub java_options: Vec<String>,
    /// Where the servers keep their data, in directories that are removed afterwards
    #[arg(long, value_name = "DIR", default_value = ".")]
    pub data_dir: PathBuf,
    #[command(flatten)]
    pub output: OutputOptions,
}

impl Options {
    fn wants(&self, side: Side) -> bool {
        self.only.is_empty() || self.only.contains(&side)
    }

    /// Refuses an option that would change nothing.
    pub fn check(&self, entries: &[Entry]) -> Result<(), Misuse> {
        let (zookeeper, ringkeeper) = (self.wants(Side::Zookeeper), self.wants(Side::Ringkeeper));
        for (option, given, applies) in [
            ("--count", self.count.is_some(), entries.iter().any(|entry| entry.count != 0)),
            ("--cores", !self.cores.is_empty(), ringkeeper),
            ("--ringkeeper", self.ringkeeper.is_some(), ringkeeper),
            ("--java-option", !self.java_options.is_empty(), zookeeper),
            ("--zookeeper-classpath", self.zookeeper_classpath.is_some(), zookeeper),
        ] {
            Misuse::unless(
                applies || !given,
                format!("{option} does not apply to these cases and servers"),
            )?;
        }
        Ok(())
    }

    /// What a report must record besides each case's load.
    pub fn applied(&self) -> Vec<String> {
        let lines = self.settings.iter().map(|line| format!("{line} in zoo.cfg"));
        let java = self.java_options.iter().map(|option| format!("{option} for the JVM"));
        let warmup = self
            .jvm_warmup
            .map(|it| format!("servers warmed for up to {}", humantime::format_duration(it)));
        lines.chain(java).chain(warmup).chain(["new servers on loopback".into()]).collect()
    }

    /// ZooKeeper comes first, as the one that the others are compared with.
    pub fn programs(&self, needs_redis: bool, report: &mut Report) -> Result<Vec<Program>> {
        let mut programs = Vec::new();
        if self.wants(Side::Zookeeper) {
            let java_options = self.java_options.clone();
            programs.push(Program::ZooKeeper { classpath: self.classpath()?, java_options });
        }
        if self.wants(Side::Ringkeeper) {
            let binary = self.ringkeeper_binary()?;
            let shards =
                self.cores.iter().copied().map(Some).chain(self.cores.is_empty().then_some(None));
            programs
                .extend(shards.map(|cores| Program::Ringkeeper { binary: binary.clone(), cores }));
        }
        if needs_redis && self.wants(Side::Redis) {
            if self.only.is_empty()
                && Command::new("redis-server").arg("--version").output().is_err()
            {
                report.warn("redis-server is not installed, so Redis is left out");
            } else {
                programs.extend([true, false].map(|durable| Program::Redis { durable }));
            }
        }
        Ok(programs)
    }

    fn ringkeeper_binary(&self) -> Result<PathBuf> {
        let beside = std::env::current_exe()?.with_file_name("ringkeeper");
        let binary = self.ringkeeper.as_ref().unwrap_or(&beside);
        binary.canonicalize().with_context(|| {
            format!("there is no {binary:?}; run `cargo build --release --workspace`, or give --ringkeeper")
        })
    }

    fn classpath(&self) -> Result<String> {
        if let Some(classpath) = &self.zookeeper_classpath {
            // The servers run in directories of their own.
            let entries = classpath.split(':').filter(|entry| !entry.is_empty());
            let entries = entries.map(|entry| std::path::absolute(Path::new(entry)));
            let joined = std::env::join_paths(entries.collect::<Result<Vec<_>, _>>()?)?;
            return Ok(joined.to_string_lossy().into_owned());
        }
        let hint = "cannot fetch ZooKeeper; install Maven and a JDK, or give --zookeeper-classpath";
        let output =
            Command::new(CLASSPATH_SCRIPT).stderr(Stdio::inherit()).output().context(hint)?;
        ensure!(output.status.success(), hint);
        Ok(String::from_utf8(output.stdout)?.trim().to_owned())
    }
}
