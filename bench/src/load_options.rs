//! The options that describe a load and its servers. Each is applied, or else refused.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, ValueEnum, value_parser};
use ringkeeper_sasl::{Security, Settings};

use crate::cli::{
    DEFAULT_READ_PERCENT, MAX_COUNT, MAX_SESSIONS, MAX_THREADS, MAX_VALUE_BYTES, Misuse, between,
    parse_length, parse_time,
};
use crate::engine::Fleet;
use crate::model::Model;
use crate::spec::{Spec, Workload};
use crate::target::Target;

const DEFAULT_COUNT: usize = 100_000;
const DEFAULT_WARMUP: Duration = Duration::from_secs(2);
const DEFAULT_DURATION: Duration = Duration::from_secs(10);
const MAX_DEPTH: u64 = 100_000;
const MAX_GENERATORS: u64 = 256;
const MAX_BYTES_IN_FLIGHT: usize = 8 << 30;

/// The load that `run` and `sweep` both make.
#[derive(Args)]
pub struct LoadOptions {
    #[arg(help = "A workload's name, or a .toml file that describes one", long_help = workload_help())]
    workload: String,
    /// [name=][tls://]host:port[,host:port…][/path]; repeat it to compare servers with the first
    #[arg(long = "server", value_name = "CONNECT", default_value = "127.0.0.1:2181")]
    servers: Vec<Target>,
    #[arg(long, default_value_t = 16, value_parser = between(1, MAX_SESSIONS))]
    sessions: usize,
    /// Operations in flight on each session
    #[arg(long, default_value_t = 1, value_parser = between(1, MAX_DEPTH))]
    depth: usize,
    /// Each generator's threads
    #[arg(long, default_value_t = 1, value_parser = between(1, MAX_THREADS))]
    threads: usize,
    /// The size of a node's value [default: 100, or 0 for a lock's node]
    #[arg(long, value_name = "BYTES", value_parser = between(0, MAX_VALUE_BYTES))]
    value_size: Option<usize>,
    /// For mixed: the share of reads [default: 90]
    #[arg(long, value_parser = value_parser!(u32).range(0..=100))]
    read_percent: Option<u32>,
    /// For fill, list, watches and close: nodes or watches in all [default: 100000]
    #[arg(long, value_parser = between(1, MAX_COUNT))]
    count: Option<usize>,
    /// For lock, quicklock, handoff and grant: how long a holder keeps the lock [default: 0s]
    #[arg(long, value_parser = parse_time)]
    hold: Option<Duration>,
    /// Unmeasured load before the measured part [default: 2s]
    #[arg(long, value_parser = parse_time)]
    warmup: Option<Duration>,
    /// The measured part [default: 10s]
    #[arg(long, value_parser = parse_length)]
    duration: Option<Duration>,
    /// Also how long the server may answer nothing before the run fails
    #[arg(long, default_value = "30s", value_parser = parse_length)]
    session_timeout: Duration,
    /// The server's processes on this machine, for their CPU time and memory
    #[arg(long = "server-pid", value_name = "PID", value_delimiter = ',')]
    pids: Vec<u32>,
    /// Share the sessions among this many processes: this one, and others that run `rkbench join`
    #[arg(long, requires = "listen", value_parser = between(2, MAX_GENERATORS))]
    generators: Option<usize>,
    /// Where the other generators find this one
    #[arg(long, requires = "generators", value_name = "HOST:PORT")]
    listen: Option<String>,
    #[command(flatten)]
    security: SecurityOptions,
}

/// How sessions prove themselves, and judge the servers.
#[derive(Args)]
pub struct SecurityOptions {
    /// zkCli's properties file, for TLS and SASL
    #[arg(long, value_name = "FILE", conflicts_with = "trust_store")]
    client_configuration: Option<String>,
    /// For tls://: the authorities to trust, as PEM. Servers' host names are not checked
    #[arg(long, value_name = "FILE")]
    trust_store: Option<PathBuf>,
    /// For tls://: the client's key and certificate, as PEM
    #[arg(long, value_name = "FILE", requires = "trust_store")]
    key_store: Option<PathBuf>,
}

fn workload_help() -> String {
    let values = Workload::value_variants().iter().filter_map(Workload::to_possible_value);
    let lines =
        values.map(|it| format!("\n  {:<10} {}", it.get_name(), it.get_help().unwrap_or_default()));
    format!(
        "A .toml file that describes a workload, or one of these:\n{}",
        String::from_iter(lines)
    )
}

impl SecurityOptions {
    /// Must come before any thread is started.
    pub fn load(&self) -> Result<Security, Misuse> {
        let mut settings = Settings::default();
        self.client_configuration
            .iter()
            .try_for_each(|path| settings.read(path))
            .map_err(Misuse)?;
        for (store, path) in [("trustStore", &self.trust_store), ("keyStore", &self.key_store)] {
            let Some(path) = path else { continue };
            settings.set(&format!("ssl.{store}.location"), &path.to_string_lossy());
            settings.set("client.secure", "true");
            settings.set("ssl.hostnameVerification", "false");
        }
        if let Some(path) = settings.take("java.security.krb5.conf") {
            // SAFETY: there is no other thread yet.
            unsafe { ringkeeper_sasl::use_krb5_conf(&path) };
        }
        let security = Security::new(&mut settings).map_err(Misuse)?;
        // This fetches any revocation lists.
        security
            .tls
            .as_ref()
            .and_then(|tls| tls.renew())
            .transpose()
            .map_err(|why| Misuse(why.to_string()))?;
        Ok(security)
    }
}

/// Gives a target the login, and the TLS if its connect string asks for that.
pub fn secure(mut target: Target, security: &Security) -> Result<Target, Misuse> {
    let why = "a tls:// server needs --trust-store, or a --client-configuration with zookeeper.client.secure=true";
    Misuse::unless(!target.is_secure || security.tls.is_some(), why)?;
    target.security = security.clone();
    target.security.tls.take_if(|_| !target.is_secure);
    Ok(target)
}

impl LoadOptions {
    fn workload(&self) -> Result<(Workload, Option<Model>), Misuse> {
        let path = Path::new(&self.workload);
        if let Ok(workload) = Workload::from_str(self.workload.trim(), true) {
            return Ok((workload, None));
        }
        let why = format!(
            "{path:?} is no workload and no .toml file; rkbench run --help lists the workloads"
        );
        Misuse::unless(path.extension().is_some() || path.exists(), why)?;
        Ok((Workload::File, Some(Model::read(path)?)))
    }

    pub fn spec(&self) -> Result<Spec, Misuse> {
        use Workload::*;
        let ((workload, model), generators) = (self.workload()?, self.generators.unwrap_or(1));
        let is_timed = !workload.is_finite();
        for (option, given, applies) in [
            ("--depth", self.depth > 1, workload.is_pipelined()),
            ("--threads", self.threads > 1, workload != Fanout),
            ("--generators", generators > 1, workload != Fanout),
            ("--value-size", self.value_size.is_some(), workload.has_values()),
            ("--read-percent", self.read_percent.is_some(), workload == Mixed),
            ("--count", self.count.is_some(), workload.is_counted()),
            ("--hold", self.hold.is_some(), workload.takes_locks()),
            ("--warmup", self.warmup.is_some_and(|it| !it.is_zero()), is_timed),
            ("--duration", self.duration.is_some(), is_timed),
        ] {
            Misuse::unless(
                applies || !given,
                format!("{option} does not apply to {}; leave it out", self.workload),
            )?;
        }
        let fewest = (self.threads * generators)
            .max(1 + usize::from(matches!(workload, Handoff | Grant | Fanout)));
        Misuse::unless(
            self.sessions >= fewest,
            format!("this load needs --sessions {fewest} or more"),
        )?;
        let value_bytes = self.value_size.unwrap_or(workload.default_value_bytes());
        let largest =
            model.as_ref().map_or(value_bytes, |it| it.locks.payload.0.max(it.data.payload.0));
        Misuse::unless(
            self.sessions / generators * self.depth * (largest + 100) <= MAX_BYTES_IN_FLIGHT,
            "over 8 GiB would be in flight; lower --sessions, --depth or the size of a value",
        )?;
        let if_timed = |time: Duration| if is_timed { time } else { Duration::ZERO };
        Ok(Spec {
            workload,
            sessions: self.sessions,
            depth: self.depth,
            threads: self.threads,
            value_bytes,
            read_percent: self.read_percent.unwrap_or(if workload == Mixed {
                DEFAULT_READ_PERCENT
            } else {
                0
            }),
            count: self.count.unwrap_or(if workload.is_counted() { DEFAULT_COUNT } else { 0 }),
            hold: self.hold.unwrap_or_default(),
            rate: None,
            warmup: if_timed(self.warmup.unwrap_or(DEFAULT_WARMUP)),
            duration: if_timed(self.duration.unwrap_or(DEFAULT_DURATION)),
            session_timeout: self.session_timeout,
            model,
            other_generators: generators - 1,
            kills_leader: false,
        })
    }

    /// Waits for the other generators, if there are to be any.
    pub fn targets(&self) -> Result<Vec<Target>> {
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
        let (security, is_any_marked) =
            (self.security.load()?, servers.iter().any(|it| it.is_secure));
        Misuse::unless(
            is_any_marked || self.security.trust_store.is_none(),
            "--trust-store needs a tls:// server",
        )?;
        // A file that asks for TLS means every server, unless tls:// picks some out.
        let are_all_secure = security.tls.is_some() && !is_any_marked;
        let complete = |target: &Target| {
            let is_secure = target.is_secure || are_all_secure;
            secure(Target { pids: pids.clone(), is_secure, ..target.clone() }, &security)
        };
        let targets = servers.iter().map(complete).collect::<Result<Vec<_>, _>>()?;
        let others = self.listen.as_ref().zip(self.generators);
        let fleet =
            others.map(|(address, all)| Fleet::gather(address, all - 1)).transpose()?.map(Arc::new);
        Ok(targets.into_iter().map(|target| Target { fleet: fleet.clone(), ..target }).collect())
    }
}
