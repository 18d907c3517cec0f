//! The `ringkeeper` command.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use ringkeeper::allocator::Allocator;
use ringkeeper::config::http::HttpAddress;
use ringkeeper::config::{Config, ConfigError, KRB5_CONF_KEY, Properties, SecurePort};
use ringkeeper::io::host;
use ringkeeper::startup::StartError;
use ringkeeper::{VERSION, local_cluster, probe, serve};
use tracing_appender::non_blocking::{NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::LevelFilter;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

/// Log lines that wait for a slow terminal or pipe. Later ones are dropped, so no core ever waits.
const LOG_QUEUE_LINES: usize = 4096;
const PLACE: &str = "command line";

/// A drop-in replacement for the Apache ZooKeeper server.
///
/// With no arguments it serves on 127.0.0.1:2181 and keeps its data in ./data.
#[derive(Parser)]
#[command(name = "ringkeeper", version = VERSION)]
struct Arguments {
    /// The path of a zoo.cfg; or, as for ZooKeeper, PORT DATA_DIR [TICK_TIME [MAX_CLIENT_CNXNS]]
    #[arg(value_name = "CONFIG", num_args = 0..=4)]
    config: Vec<String>,
    /// Set any configuration key, overriding the file
    #[arg(short = 'D', value_name = "KEY=VALUE")]
    settings: Vec<String>,
    /// On an ensemble's very first start, found it once a majority of its voters is there
    #[arg(long)]
    bootstrap: bool,
    /// After a majority is lost for good, make this stopped server's data the seed of a new
    /// cluster with the members in CONFIG, then exit. All sessions end
    #[arg(long, requires = "config", conflicts_with = "bootstrap")]
    seed_new_cluster: bool,
    /// Start a throwaway cluster of this many processes on loopback, until Ctrl-C
    #[arg(long, value_name = "MEMBERS", value_parser = clap::value_parser!(u8).range(1..=9))]
    #[arg(conflicts_with_all = ["config", "bootstrap", "seed_new_cluster"])]
    local_cluster: Option<u8>,
    /// Check the configuration, print its directories and client address, then exit
    #[arg(long, conflicts_with_all = ["seed_new_cluster", "local_cluster"])]
    check_config: bool,
    /// Ask the running server that CONFIG describes, over TLS if need be, and print its answer
    #[arg(long, value_name = "QUESTION", conflicts_with_all = ["check_config", "seed_new_cluster", "local_cluster"])]
    ask: Option<probe::Question>,
    /// Write the man page and shell completions below DIR, such as ~/.local/share, then exit
    #[arg(long, value_name = "DIR", exclusive = true)]
    write_manuals: Option<PathBuf>,
    /// How much to log: error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,
    /// Stop when the process that started this one ends
    #[arg(long, hide = true)]
    stop_with_parent: bool,
}

fn main() -> ExitCode {
    // Before there are threads, whose heaps would each take some. `serve` reports a failure.
    let _ = host::allow_huge_pages(false);
    let arguments = Arguments::parse();
    let _flush_log_on_exit = start_logging(arguments.log_level);
    match run(&arguments) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            tracing::error!("{error}");
            ExitCode::from(error.exit_code())
        }
    }
}

fn start_logging(level: LevelFilter) -> WorkerGuard {
    let builder = NonBlockingBuilder::default().buffered_lines_limit(LOG_QUEUE_LINES);
    let (writer, guard) = builder.thread_name("log").finish(std::io::stderr());
    let plain = tracing_subscriber::fmt().with_ansi(false).with_target(false);
    plain.with_max_level(level).with_writer(writer).init();
    guard
}

fn run(arguments: &Arguments) -> Result<(), StartError> {
    if arguments.stop_with_parent {
        let signal = Some(rustix::process::Signal::TERM);
        rustix::process::set_parent_process_death_signal(signal).map_err(std::io::Error::from)?;
    }
    if let Some(share) = &arguments.write_manuals {
        return Ok(ringkeeper_manuals::write_manuals(Arguments::command(), share)?);
    }
    if arguments.check_config {
        return check_config(properties(arguments)?);
    }
    if let Some(members) = arguments.local_cluster {
        return local_cluster::run(members, &arguments.settings);
    }
    let mut config = Config::from_properties(properties(arguments)?)?;
    if let Some(question) = arguments.ask {
        return Ok(write!(
            std::io::stdout(),
            "{}",
            probe::ask(&config, question).map_err(StartError::NoAnswer)?
        )?);
    }
    if let Some(ensemble) = &mut config.ensemble {
        ensemble.bootstrap = arguments.bootstrap;
    } else if arguments.bootstrap {
        let why = "--bootstrap founds an ensemble, but fewer than two servers are listed; add the \
                   server.N lines, or leave it out to run standalone";
        return Err(ConfigError::new(why).into());
    }
    if arguments.seed_new_cluster { serve::seed(&config) } else { serve::serve(config) }
}

/// zkServer.sh reads this. It needs `dataDir` to stop a server, whatever else is wrong in the file.
fn check_config(properties: Properties) -> Result<(), StartError> {
    let mut out = std::io::stdout();
    writeln!(out, "dataDir={}", properties.clone().text("dataDir").unwrap_or_default())?;
    let config = Config::from_properties(properties)?;
    writeln!(out, "dataLogDir={}", config.log_dir.display())?;
    writeln!(out, "clientPortAddress={}", config.client_host.unwrap_or_default())?;
    if let Some(HttpAddress { host, port: Some(port), .. }) = config.http.probe_address() {
        writeln!(out, "probeAddress={}\nprobePort={port}", host.unwrap_or_default())?;
    }
    if let Some(SecurePort { host, port }) = config.secure_port {
        writeln!(
            out,
            "secureClientPortAddress={}\nsecureClientPort={port}",
            host.unwrap_or_default()
        )?;
    }
    let port = config.client_port.map(|port| port.to_string());
    Ok(writeln!(out, "clientPort={}", port.unwrap_or_default())?)
}

fn properties(arguments: &Arguments) -> Result<Properties, ConfigError> {
    let mut properties = Properties::default();
    match &arguments.config[..] {
        [] => {
            properties.set("clientPortAddress", "127.0.0.1", PLACE);
            properties.set("clientPort", "2181", PLACE);
            properties.set("dataDir", "data", PLACE);
        }
        [path] => properties = Properties::load(Path::new(path))?,
        values => {
            let keys = ["clientPort", "dataDir", "tickTime", "maxClientCnxns"];
            keys.iter().zip(values).for_each(|(key, value)| properties.set(key, value, PLACE));
        }
    }
    for setting in &arguments.settings {
        let lacks_value =
            || ConfigError::new(format!("-D{setting} has no value; write -Dkey=value"));
        let (key, value) = setting.split_once('=').ok_or_else(lacks_value)?;
        properties.set(key, value, PLACE);
    }
    if let Some(path) = properties.clone().text(KRB5_CONF_KEY) {
        // SAFETY: the only other thread so far is the log's, which reads no variable.
        unsafe { ringkeeper_sasl::use_krb5_conf(&path) };
    }
    Ok(properties)
}
