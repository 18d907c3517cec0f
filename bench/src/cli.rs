//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use clap::{Args, Parser, Subcommand};

use crate::load_options::{LoadOptions, SecurityOptions};
use crate::race;

pub const DEFAULT_READ_PERCENT: u32 = 90;

pub const MAX_SESSIONS: u64 = 1_000_000;
pub const MAX_THREADS: u64 = 1024;
pub const MAX_ROUNDS: u64 = 1000;
pub const MAX_COUNT: u64 = 1_000_000_000;
pub const MAX_VALUE_BYTES: u64 = 64 << 20;
const MAX_RATE: u64 = 1_000_000_000;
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
    /// Compare a run with a saved one, and fail if it is worse by more than a threshold
    Compare(CompareOptions),
    /// Run a share of the load of an `rkbench run --generators` on another machine
    Join(JoinOptions),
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
    /// Run through a failover: a shell command that kills the server in $RKBENCH_LEADER (host:port)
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
    /// Directories that --out wrote, or their report.json
    #[arg(required = true)]
    pub results: Vec<PathBuf>,
    #[command(flatten)]
    pub output: OutputOptions,
}

/// The options of `rkbench compare`.
#[derive(Args)]
pub struct CompareOptions {
    /// The directory that --out wrote for the earlier run, or its report.json
    pub saved: PathBuf,
    /// The same for the run to judge
    pub new: PathBuf,
    /// By how many percent a main figure may be worse
    #[arg(long, value_name = "PERCENT", default_value = "10", value_parser = parse_percent)]
    pub threshold: f64,
}

/// The options of `rkbench join`.
#[derive(Args)]
pub struct JoinOptions {
    /// The host:port that the coordinator was given as --listen
    pub coordinator: String,
    #[command(flatten)]
    pub security: SecurityOptions,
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

fn parse_percent(text: &str) -> Result<f64, String> {
    let percent = text.trim().trim_end_matches('%').parse().ok();
    percent.filter(|it| (0.0..=1e6).contains(it)).ok_or("write a percentage, such as 10".into())
}

/// Reads `2500`, `2.5k` or `1M`.
fn parse_rate(text: &str) -> Result<u64, String> {
    let number = text.trim().replace(['k', 'K'], "e3").replace('M', "e6").parse::<f64>().ok();
    let rate = number.map(|rate| rate.round() as u64).filter(|rate| (1..=MAX_RATE).contains(rate));
    rate.ok_or("write operations a second, from 1 to 1000M, such as 2500 or 2.5k".into())
}
