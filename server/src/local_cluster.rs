//! `--local-cluster`: a throwaway ensemble of real processes on loopback.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

use crate::config::http::{DEFAULT_ADMIN_PORT, DEFAULT_METRICS_PORT};
use crate::config::{Config, ConfigError, Properties};
use crate::startup::StartError;

const FIRST_CLIENT_PORT: u16 = 2181;
const START_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// One server's process. Dropping it kills that, since its data is about to be deleted.
struct Member {
    id: u8,
    client_port: u16,
    /// The admin port and the metrics port.
    http_ports: [Option<u16>; 2],
    config: PathBuf,
    process: Child,
}

impl Drop for Member {
    fn drop(&mut self) {
        let _has_ended_already = self.process.kill().and_then(|()| self.process.wait());
    }
}

/// The first member's admin port and metrics port, of those that `settings` leave open.
fn first_http_ports(settings: &[String]) -> Result<[Option<u16>; 2], ConfigError> {
    let mut given = Properties::parse(b"dataDir=unused\nclientPort=0", "the command line")?;
    for (key, value) in settings.iter().filter_map(|setting| setting.split_once('=')) {
        given.set(key, value, "command line");
    }
    // Each member gives the warnings itself.
    let quiet = tracing::subscriber::NoSubscriber::new();
    let http = tracing::subscriber::with_default(quiet, || Config::from_properties(given))?.http;
    let ports = [(http.admin, DEFAULT_ADMIN_PORT), (http.metrics, DEFAULT_METRICS_PORT)];
    Ok(ports.map(|(address, default)| address.map(|address| address.port.unwrap_or(default))))
}

pub fn run(count: u8, settings: &[String]) -> Result<(), StartError> {
    let mut signals = Signals::new([SIGINT, SIGTERM, SIGHUP])?;
    let dir = tempfile::Builder::new().prefix("ringkeeper-cluster-").tempdir()?;
    let mut members = start(count, dir.path(), settings)?;
    let (started_at, mut is_announced) = (Instant::now(), false);
    while signals.pending().next().is_none() {
        members.retain_mut(is_running);
        if !is_announced && (members.len() < count.into() || started_at.elapsed() > START_TIMEOUT) {
            let why = "the cluster did not start; its members' logs above say why";
            return Err(StartError::Failed(why.into()));
        }
        if !is_announced && members.iter().all(|it| is_serving(it.client_port).unwrap_or(false)) {
            is_announced = announce(&members).map(|()| true)?;
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    Ok(())
}

fn start(count: u8, dir: &Path, settings: &[String]) -> Result<Vec<Member>, StartError> {
    let first_http_ports = first_http_ports(settings)?;
    let bind = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    // Held until all are chosen, so that no two are the same.
    let mut reserved = Vec::new();
    let mut reserve = |preferred| {
        let listener = bind(preferred).or_else(|_| bind(0))?;
        let port = listener.local_addr()?.port();
        reserved.push(listener);
        io::Result::Ok(port)
    };
    let (mut lines, mut ports) = (String::new(), Vec::new());
    for id in 1..=count {
        let (client, quorum, election) =
            (reserve(FIRST_CLIENT_PORT + u16::from(id) - 1)?, reserve(0)?, reserve(0)?);
        lines += &format!("server.{id}=127.0.0.1:{quorum}:{election};127.0.0.1:{client}\n");
        let [admin, metrics] = first_http_ports.map(|first| {
            let own =
                |first: u16| if first == 0 { 0 } else { first.saturating_add(u16::from(id) - 1) };
            first.map(|first| reserve(own(first))).transpose()
        });
        ports.push((client, [admin?, metrics?]));
    }
    drop(reserved);
    let mut members = Vec::new();
    for (id, (client_port, http_ports)) in (1..).zip(ports) {
        let (data_dir, config) =
            (dir.join(format!("server-{id}")), dir.join(format!("server-{id}.cfg")));
        std::fs::create_dir(&data_dir)?;
        std::fs::write(data_dir.join("myid"), format!("{id}\n"))?;
        let mut file = std::fs::File::create(&config)?;
        let path = [("dataDir".into(), data_dir.display().to_string())].into();
        java_properties::write(&mut file, &path).map_err(io::Error::other)?;
        write!(file, "standaloneEnabled=false\n4lw.commands.whitelist=*\ncores=1\n{lines}")?;
        let mut command = Command::new(std::env::current_exe()?);
        command
            .arg("--stop-with-parent")
            .args(settings.iter().map(|setting| format!("-D{setting}")));
        let keys = ["admin.serverPort", "metricsProvider.httpPort"].into_iter();
        for (key, port) in keys.zip(http_ports).filter_map(|(key, port)| Some((key, port?))) {
            // In the file for a restart by hand, and last here to overrule `settings`.
            writeln!(file, "{key}={port}")?;
            command.arg(format!("-D{key}={port}"));
        }
        let process = command.arg(&config).stdin(Stdio::null()).spawn()?;
        members.push(Member { id, client_port, http_ports, config, process });
    }
    Ok(members)
}

fn is_serving(port: u16) -> io::Result<bool> {
    let (mut stream, mut answer) =
        (TcpStream::connect((Ipv4Addr::LOCALHOST, port))?, String::new());
    stream.set_read_timeout(Some(Duration::from_secs(1)))?;
    stream.write_all(b"srvr")?;
    stream.read_to_string(&mut answer)?;
    Ok(ringkeeper_protocol::srvr::mode(&answer).is_some())
}

fn announce(members: &[Member]) -> io::Result<()> {
    let mut out = io::stdout().lock();
    for Member { id, client_port, process, config, .. } in members {
        let (pid, config) = (process.id(), config.display());
        writeln!(out, "server {id}: pid {pid}, port {client_port}, {config}")?;
    }
    for Member { id, http_ports, .. } in members {
        for (port, path) in http_ports.iter().zip(["", "metrics"]) {
            port.map_or(Ok(()), |it| writeln!(out, "server {id}: http://127.0.0.1:{it}/{path}"))?;
        }
    }
    let addresses =
        Vec::from_iter(members.iter().map(|it| format!("127.0.0.1:{}", it.client_port)));
    writeln!(out, "Connect string: {}", addresses.join(","))?;
    writeln!(out, "Ctrl-C stops the cluster and deletes its data.")
}

fn is_running(Member { id, process, config, .. }: &mut Member) -> bool {
    let Ok(Some(status)) = process.try_wait() else { return true };
    let config = config.display();
    tracing::info!("server {id} has ended ({status}); start it again with: ringkeeper {config}");
    false
}
