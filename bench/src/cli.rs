//! The command line.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use clap::{Args, Parser, Subcommand, value_parser};
use ringkeeper_tls::{Context, Settings, Store};

use crate::race;
use crate::spec::{Spec, Workload};
use crate::target::Target;

pub const DEFAULT_VALUE_BYTES: usize = 100;
pub const DEFAULT_READ_PERCENT: u32 = 90;
const DEFAULT_COUNT: usize = 100_000;

pub const MAX_SESSIONS: u64 = 1_000_000;
pub const MAX_THREADS: u64 = 1024;
pub const MAX_ROUNDS: u64 = 1000;
pub const MAX_COUNT: u64 = 1_000_000_000;
const MAX_DEPTH: u64 = 100_000;
const MAX_VALUE_BYTES: u64 = 64 << 20;
const MAX_RATE: u64 = 1_000_000_000;
const MAX_BYTES_IN_FLIGHT: usize = 8 << 30;
const MIN_LENGTH: Duration = Duration::from_millis(10);
const MAX_TIME: Duration = Duration::from_secs(24 * 3600);

/// Load generator for ZooKeeper-compatible servers
#[derive(Parser)]
#[command(name = "rkbench", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

/// What `rkbench` is asked to do.
#[derive(Subcommand)]
pub enum Command {
    /// Put one workload on running servers
    Run(RunOptions),
    /// Measure latency at a series of loads
    Sweep(SweepOptions),
    /// Start ZooKeeper and Ringkeeper, and compare them
    Race(race::Options),
    /// Join saved results into one report
    Report(ReportOptions),
    /// Write the man pages and shell completions below DIR, such as ~/.local/share
    #[command(long_flag = "write-manuals")]
    WriteManuals { dir: PathBuf },
}

/// The options of `rkbench run`.
#[derive(Args)]
pub struct RunOptions {
    #[command(flatten)]
    pub load: LoadOptions,
    /// Open loop: operations a second over all sessions, timed from when each was due
    #[arg(long, value_parser = parse_rate)]
    pub rate: Option<u64>,
    /// How often to run on each server; the table shows medians
    #[arg(long, default_value_t = 1, value_parser = between(1, MAX_ROUNDS))]
    pub rounds: usize,
    /// For failover: a shell command that kills the server named by $RKBENCH_LEADER (host:port)
    #[arg(long, value_name = "COMMAND")]
    pub kill_command: Option<String>,
    #[command(flatten)]
    pub output: OutputOptions,
}

/// The options of `rkbench sweep`.
#[derive(Args)]
pub struct SweepOptions {
    #[command(flatten)]
    pub load: LoadOptions,
    /// Operations a second at each step [default: seven steps up to the closed loop's]
    #[arg(long, value_delimiter = ',', value_parser = parse_rate)]
    pub rates: Vec<u64>,
    #[command(flatten)]
    pub output: OutputOptions,
}

/// The options of `rkbench report`.
#[derive(Args)]
pub struct ReportOptions {
    /// Directories that --out wrote, or their report.json; a later case replaces its namesake
    #[arg(required = true)]
    pub results: Vec<PathBuf>,
    #[command(flatten)]
    pub output: OutputOptions,
}

/// Where results go, and in which form.
#[derive(Args)]
pub struct OutputOptions {
    /// Write JSON, Markdown, HTML, plots and HdrHistogram logs here
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Print JSON instead of tables
    #[arg(long)]
    pub json: bool,
}

/// The load that `run` and `sweep` both make.
#[derive(Args)]
pub struct LoadOptions {
    #[arg(ignore_case = true)]
    workload: Workload,
    /// [name=][tls://]host:port[,host:port…][/path]; repeat it to compare servers with the first
    #[arg(long = "server", value_name = "CONNECT", default_value = "127.0.0.1:2181")]
    servers: Vec<Target>,
    #[arg(long, default_value_t = 16, value_parser = between(1, MAX_SESSIONS))]
    sessions: usize,
    /// Operations in flight on each session
    #[arg(long, default_value_t = 1, value_parser = between(1, MAX_DEPTH))]
    depth: usize,
    /// The generator's threads
    #[arg(long, default_value_t = 1, value_parser = between(1, MAX_THREADS))]
    threads: usize,
    /// The size of a node's value
    #[arg(long, value_name = "BYTES", default_value_t = DEFAULT_VALUE_BYTES, value_parser = between(0, MAX_VALUE_BYTES))]
    value_size: usize,
    /// For mixed: the share of reads [default: 90]
    #[arg(long, value_parser = value_parser!(u32).range(0..=100))]
    read_percent: Option<u32>,
    /// For fill, list, watches and close: nodes or watches in all [default: 100000]
    #[arg(long, value_parser = between(1, MAX_COUNT))]
    count: Option<usize>,
    /// For lock and handoff: how long a holder keeps the lock [default: 0s]
    #[arg(long, value_parser = parse_time)]
    hold: Option<Duration>,
    /// Unmeasured load before the measured part
    #[arg(long, default_value = "2s", value_parser = parse_time)]
    warmup: Duration,
    #[arg(long, default_value = "10s", value_parser = parse_length)]
    duration: Duration,
    /// Also how long the server may answer nothing before the run fails
    #[arg(long, default_value = "30s", value_parser = parse_length)]
    session_timeout: Duration,
    /// The server's processes on this machine, for their CPU time and memory
    #[arg(long = "server-pid", value_name = "PID", value_delimiter = ',')]
    pids: Vec<u32>,
    /// For tls://: the authorities to trust, as PEM. Servers' host names are not checked
    #[arg(long, value_name = "FILE")]
    trust_store: Option<PathBuf>,
    /// For tls://: the client's key and certificate, as PEM
    #[arg(long, value_name = "FILE", requires = "trust_store")]
    key_store: Option<PathBuf>,
}

/// Options that cannot go together.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Misuse(pub String);

impl Misuse {
    pub const EXIT_STATUS: u8 = 2;

    pub fn unless(fine: bool, message: impl Into<String>) -> Result<(), Misuse> {
        if fine { Ok(()) } else { Err(Misuse(message.into())) }
    }
}

impl LoadOptions {
    pub fn spec(&self) -> Result<Spec, Misuse> {
        use Workload::*;
        let workload = self.workload;
        for (option, given, applies) in [
            ("--depth", self.depth > 1, workload.is_pipelined()),
            ("--read-percent", self.read_percent.is_some(), workload == Mixed),
            ("--count", self.count.is_some(), workload.is_counted()),
            ("--hold", self.hold.is_some(), workload.takes_locks()),
        ] {
            Misuse::unless(applies || !given, format!("{option} does not apply to {workload}"))?;
        }
        let enough = self.sessions > 1 || !matches!(workload, Handoff | Grant | Fanout);
        Misuse::unless(enough, format!("{workload} needs --sessions 2 or more"))?;
        Misuse::unless(
            self.sessions * self.depth * (self.value_size + 100) <= MAX_BYTES_IN_FLIGHT,
            "over 8 GiB would be in flight; lower --sessions, --depth or --value-size",
        )?;
        Ok(Spec {
            workload,
            sessions: self.sessions,
            depth: self.depth,
            threads: self.threads,
            value_bytes: self.value_size,
            read_percent: self.read_percent.unwrap_or(DEFAULT_READ_PERCENT),
            count: self.count.unwrap_or(if workload.is_counted() { DEFAULT_COUNT } else { 0 }),
            hold: self.hold.unwrap_or_default(),
            rate: None,
            warmup: self.warmup,
            duration: self.duration,
            session_timeout: self.session_timeout,
        })
    }

    pub fn targets(&self) -> Result<Vec<Target>, Misuse> {
        let (servers, pids) = (&self.servers, &self.pids);
        Misuse::unless(
            pids.is_empty() || servers.len() == 1,
            "--server-pid needs a single --server",
        )?;
        let alive = pids.is_empty() || crate::host::cpu_time(pids).is_some();
        Misuse::unless(alive, "--server-pid names a process that is not running on this machine")?;
        for (index, Target { name, .. }) in servers.iter().enumerate() {
            let unique = servers[..index].iter().all(|earlier| earlier.name != *name);
            Misuse::unless(
                unique,
                format!("two servers are called {name:?}; write name=host:port"),
            )?;
        }
        let tls = self.tls()?;
        let complete = |target: &Target| {
            let tls = tls.clone().filter(|_| target.is_secure);
            Target { pids: pids.clone(), tls, ..target.clone() }
        };
        Ok(servers.iter().map(complete).collect())
    }

    fn tls(&self) -> Result<Option<Arc<Context>>, Misuse> {
        let is_wanted = self.servers.iter().any(|target| target.is_secure);
        Misuse::unless(
            is_wanted == self.trust_store.is_some(),
            "a tls:// server and --trust-store need each other",
        )?;
        Misuse::unless(
            !is_wanted || self.workload != Workload::Failover,
            "failover finds the leader in plain text; leave out tls://",
        )?;
        let [key_store, trust_store] =
            [&self.key_store, &self.trust_store].map(|path| path.clone().map(Store::at));
        let context = is_wanted
            .then(|| Context::load(Settings { key_store, trust_store, ..Settings::default() }));
        Ok(context.transpose().map_err(|error| Misuse(error.to_string()))?.map(Arc::new))
    }
}

pub fn between(low: u64, high: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(low..=high)
}

/// Reads `500ms` or `2m`, or a bare number of seconds.
pub fn parse_time(text: &str) -> Result<Duration, String> {
    let time = match text.parse::<f64>() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => humantime::parse_duration(text).ok(),
    };
    time.filter(|&time| time <= MAX_TIME)
        .ok_or("write a time of up to 24h, such as 500ms, 10s or 2m".into())
}

pub fn parse_length(text: &str) -> Result<Duration, String> {
    Some(parse_time(text)?).filter(|&time| time >= MIN_LENGTH).ok_or("the least is 10ms".into())
}

/// Reads `2500`, `2.5k` or `1M`.
fn parse_rate(text: &str) -> Result<u64, String> {
    let number = text.trim().replace(['k', 'K'], "e3").replace('M', "e6").parse::<f64>().ok();
    let rate = number.map(|rate| rate.round() as u64).filter(|rate| (1..=MAX_RATE).contains(rate));
    rate.ok_or("write operations a second, from 1 to 1000M, such as 2500 or 2.5k".into())
}
