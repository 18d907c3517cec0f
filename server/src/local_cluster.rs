//! `--local-cluster`: a throwaway ensemble of real processes on loopback.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::config::http::{DEFAULT_ADMIN_PORT, DEFAULT_METRICS_PORT};
use crate::config::{Config, ConfigError, Properties};
use crate::startup::StartError;

const FIRST_CLIENT_PORT: u16 = 2181;
const START_TIMEOUT: Duration = Duration::from_secs(60);
const STOP_TIMEOUT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

struct Member {
    id: u8,
    client_port: u16,
    /// The admin port and the metrics port.
    http_ports: [Option<u16>; 2],
    config: PathBuf,
    process: Child,
    has_ended: bool,
}

/// Stops its members when dropped, whatever went wrong.
struct Cluster(Vec<Member>);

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
    let is_interrupted = Arc::new(AtomicBool::new(false));
    for signal in [SIGINT, SIGTERM, SIGHUP] {
        signal_hook::flag::register(signal, Arc::clone(&is_interrupted))?;
    }
    let dir = tempfile::Builder::new().prefix("ringkeeper-cluster-").tempdir()?;
    let mut cluster = start(count, dir.path(), settings)?;
    let (started_at, mut is_announced) = (Instant::now(), false);
    while !is_interrupted.load(Ordering::Relaxed) {
        let running = cluster.notice_ends()?;
        if !is_announced
            && cluster.0.iter().all(|member| is_serving(member.client_port).unwrap_or(false))
        {
            cluster.announce()?;
            is_announced = true;
        }
        if !is_announced && (running < cluster.0.len() || started_at.elapsed() > START_TIMEOUT) {
            return Err(StartError::Failed(
                "the cluster did not start; its members' logs above say why".into(),
            ));
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    Ok(())
}

fn start(count: u8, dir: &Path, settings: &[String]) -> Result<Cluster, StartError> {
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
    let mut cluster = Cluster(Vec::new());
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
        cluster.0.push(Member { id, client_port, http_ports, config, process, has_ended: false });
    }
    Ok(cluster)
}

fn is_serving(port: u16) -> io::Result<bool> {
    let (mut stream, mut answer) =
        (TcpStream::connect((Ipv4Addr::LOCALHOST, port))?, String::new());
    stream.set_read_timeout(Some(Duration::from_secs(1)))?;
    stream.write_all(b"srvr")?;
    stream.read_to_string(&mut answer)?;
    Ok(ringkeeper_protocol::srvr::mode(&answer).is_some())
}

impl Cluster {
    fn announce(&self) -> io::Result<()> {
        let mut out = io::stdout().lock();
        for Member { id, client_port, process, config, .. } in &self.0 {
            writeln!(
                out,
                "server {id}: pid {}, port {client_port}, {}",
                process.id(),
                config.display()
            )?;
        }
        for Member { id, http_ports, .. } in &self.0 {
            for (port, path) in http_ports.iter().zip(["", "metrics"]) {
                port.map_or(Ok(()), |port| {
                    writeln!(out, "server {id}: http://127.0.0.1:{port}/{path}")
                })?;
            }
        }
        let addresses: Vec<_> =
            self.0.iter().map(|member| format!("127.0.0.1:{}", member.client_port)).collect();
        writeln!(out, "Connect string: {}", addresses.join(","))?;
        writeln!(out, "Ctrl-C stops the cluster and deletes its data.")
    }

    /// Returns how many members still run.
    fn notice_ends(&mut self) -> io::Result<usize> {
        for member in self.0.iter_mut().filter(|member| !member.has_ended) {
            if let Some(status) = member.process.try_wait()? {
                member.has_ended = true;
                let (id, config) = (member.id, member.config.display());
                tracing::info!(
                    "server {id} has ended ({status}); start it again with: ringkeeper {config}"
                );
            }
        }
        Ok(self.0.iter().filter(|member| !member.has_ended).count())
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let mut running: Vec<_> =
            self.0.iter_mut().filter(|member| !member.has_ended).map(|m| &mut m.process).collect();
        // A signal can fail only if the process has ended already. A frozen one must be woken.
        for (process, signal) in
            running.iter().flat_map(|one| [(one, Signal::TERM), (one, Signal::CONT)])
        {
            let _ = kill_process(Pid::from_child(process), signal);
        }
        let deadline = Instant::now() + STOP_TIMEOUT;
        while !running.is_empty() && Instant::now() < deadline {
            std::thread::sleep(POLL_INTERVAL);
            running.retain_mut(|process| matches!(process.try_wait(), Ok(None)));
        }
        for process in running {
            let _ = process.kill().and_then(|()| process.wait());
        }
    }
}
