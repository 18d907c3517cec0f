//! `zoo.cfg`, parsed once into a typed value.

mod auth;
mod ensemble;
pub mod http;
mod keys;
mod memory;
mod properties;
mod quorum_auth;
mod rewrite;
mod standalone;
mod tls;

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ringkeeper_storage::access::{SASL, X509};
use ringkeeper_storage::command::Switches;
use ringkeeper_storage::membership::{Endpoint, Member, MemberId, lines};

pub use auth::{AuthRules, KRB5_CONF_KEY, Sasl};
pub use ensemble::Ensemble;
pub use memory::Memory;
pub use properties::{ConfigError, Properties};
use properties::{Parsed, Setting};
pub use quorum_auth::PeerSasl;
pub use rewrite::Rewrite;
pub use tls::{PeerTls, SecurePort, Tls};

use crate::time::millis;

const MAX_CORES: usize = 1024;
/// Log records and peer frames must hold a request with room to spare.
const MAX_FRAME_LIMIT: usize = 64 << 20;
const MAX_COUNT: usize = i32::MAX as usize;
const MAX_MS: u64 = i32::MAX as u64;
const BACKENDS: [(&str, IoBackend); 3] =
    [("auto", IoBackend::Auto), ("io_uring", IoBackend::IoUring), ("threads", IoBackend::Threads)];

/// Every setting, checked and with its default filled in.
#[derive(Clone, Debug)]
pub struct Config {
    pub data_dir: PathBuf,
    pub log_dir: PathBuf,
    /// `None` for all interfaces.
    pub client_host: Option<String>,
    /// `None` if there is only a secure port.
    pub client_port: Option<u16>,
    pub secure_port: Option<SecurePort>,
    pub client_tls: Option<Tls>,
    /// -1 for the largest that the kernel allows.
    pub listen_backlog: i32,
    pub cores: usize,
    /// Another core is brought in when the first is busy for this percentage of its time. With
    /// `None`, all are in use from the start.
    pub busy_percent: Option<u32>,
    pub memory: Memory,
    pub tick_ms: u64,
    /// 0 is unlimited, in both.
    pub max_connections_per_address: usize,
    pub max_connections: usize,
    pub allowed_words: Vec<String>,
    pub clients: ClientRules,
    pub storage: StorageRules,
    pub reaper: ReaperRules,
    pub http: http::HttpRules,
    pub audit_log: Option<PathBuf>,
    /// `None` for a standalone server.
    pub ensemble: Option<Ensemble>,
}

/// What a shard allows its clients.
#[derive(Clone, Debug)]
pub struct ClientRules {
    pub min_timeout_ms: u32,
    pub max_timeout_ms: u32,
    pub max_frame_bytes: usize,
    /// Of writes on their way through the log, over all shards.
    pub outstanding_limit: usize,
    pub switches: Switches,
    pub super_digest: Option<String>,
    pub auth: AuthRules,
    pub local_sessions: bool,
}

/// When files are written and deleted.
#[derive(Clone, Debug)]
pub struct StorageRules {
    pub snapshot_changes: u64,
    pub snapshot_log_bytes: u64,
    pub segment_bytes: u64,
    /// `None` keeps every snapshot and log.
    pub retained_snapshots: Option<usize>,
    /// Of applied entries kept in memory for members that lag.
    pub catch_up_bytes: usize,
    /// A flush that takes longer is logged.
    pub slow_flush: Duration,
    pub backend: IoBackend,
}

/// What writes the log and the snapshots.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IoBackend {
    /// io_uring where the host allows it.
    Auto,
    IoUring,
    Threads,
}

/// How containers and TTL nodes are deleted.
#[derive(Clone, Debug)]
pub struct ReaperRules {
    pub interval: Duration,
    pub max_per_minute: usize,
    pub never_used_ms: Option<i64>,
}

impl Config {
    /// Also logs a warning for each key that has no effect.
    pub fn from_properties(mut given: Properties) -> Parsed<Config> {
        let settings = http::Settings::of(&given);
        let list = ensemble::read_list(&mut given)?;
        let lines = &list.members;
        let data_dir = given.text("dataDir").map(PathBuf::from);
        let data_dir = data_dir.ok_or_else(|| given.missing("dataDir", "/var/lib/ringkeeper"))?;
        let standalone_enabled = given.flag("standaloneEnabled")?.unwrap_or(true);
        let is_standalone = standalone::decide(lines, standalone_enabled)?;
        let me = (!is_standalone).then(|| ensemble::read_myid(&data_dir, lines)).transpose()?;
        let own_line = lines.iter().find(|line| me.is_none_or(|me| line.id == me));
        let (client_host, client_port) =
            read_client_address(&mut given, own_line.and_then(|line| line.client.as_ref()))?;
        let secure_port = tls::read_secure_port(&mut given)?;
        if client_port.is_none() && secure_port.is_none() {
            return Err(given.missing("clientPort", "2181"));
        }
        let client_keys = tls::Keys::read(&mut given, "ssl.")?;
        let peer_keys = tls::Keys::read(&mut given, "ssl.quorum.")?;
        let client_tls = tls::read_for_clients(&mut given, &client_keys, secure_port.is_some())?;
        let jaas = auth::Jaas::read(&mut given, &data_dir);
        let peer_security = (
            tls::read_for_peers(&mut given, &peer_keys, me.is_some())?,
            quorum_auth::read(&mut given, &jaas, me.is_some())?,
        );
        let tick_ms = given.number("tickTime", 1..=MAX_MS)?.unwrap_or(3000);
        let default_cores = std::thread::available_parallelism().map_or(1, NonZero::get);
        let cores = given.number("cores", 1..=MAX_CORES)?;
        let audit_log = read_audit_log(&mut given, &data_dir)?;
        let auth = auth::read(&mut given, &jaas, client_tls.is_some())?;
        let mut clients = read_client_rules(&mut given, tick_ms, auth)?;
        let memory = Memory::read(&mut given)?;
        clients.switches = clients.switches.with(Switches::AUDIT_LOG, audit_log.is_some());
        clients.switches = clients.switches.with_allowance(memory.tree_allowance());
        let mut storage = read_storage_rules(&mut given)?;
        storage.catch_up_bytes = memory.share(storage.catch_up_bytes, 16);
        let secure_host = secure_port.as_ref().and_then(|port| port.host.as_deref());
        let http_host = secure_host.filter(|_| client_port.is_none()).or(client_host.as_deref());
        let config = Config {
            log_dir: given.text("dataLogDir").map_or_else(|| data_dir.clone(), PathBuf::from),
            data_dir,
            http: http::read(&mut given, http_host, peer_keys.or(client_keys), settings)?,
            client_host,
            client_port,
            secure_port,
            listen_backlog: given.int("clientPortListenBacklog")?.unwrap_or(-1),
            cores: cores.unwrap_or(default_cores.min(MAX_CORES)),
            // Whoever asks for a number of cores expects to see them all used.
            busy_percent: given
                .number("coreBusyPercent", 0..=100)?
                .or(cores.is_none().then_some(85)),
            memory,
            tick_ms,
            max_connections_per_address: given.int("maxClientCnxns")?.unwrap_or(60).max(0) as usize,
            max_connections: given.tuning("maxCnxns", 0..=MAX_COUNT).unwrap_or(0),
            allowed_words: given.list("4lw.commands.whitelist"),
            clients,
            audit_log,
            client_tls,
            storage,
            reaper: read_reaper_rules(&mut given),
            ensemble: ensemble::read(&mut given, me, list, standalone_enabled, peer_security)?,
        };
        let has_read_only_mode = config.ensemble.as_ref().is_some_and(|it| it.read_only_mode);
        match (has_read_only_mode, config.clients.local_sessions) {
            (true, false) => tracing::warn!(
                "readonlymode.enabled gives no client a session by itself, in ZooKeeper either; \
                 set localSessionsEnabled=true too"
            ),
            (false, true) => {
                tracing::warn!("localSessionsEnabled: sessions are local only in read-only mode")
            }
            _ => {}
        }
        if is_standalone {
            standalone::check_unread(&given)?;
            standalone::check_myid(&config.data_dir, &config.log_dir)?;
        }
        keys::judge_the_rest(given).map(|()| config)
    }

    /// How many cores serve connections from the start.
    pub fn first_cores(&self) -> usize {
        self.busy_percent.map_or(self.cores, |_| 1)
    }

    /// `None` for a standalone server.
    pub fn member(&self) -> Option<MemberId> {
        self.ensemble.as_ref().map(|ensemble| ensemble.me)
    }

    /// The `server.N` lines, of which a standalone server has none.
    pub fn members(&self) -> &[Member] {
        self.ensemble.as_ref().map_or(&[], |ensemble| &ensemble.members)
    }

    /// Whether reconfig changes the members, and not their files.
    pub fn has_reconfig(&self) -> bool {
        self.clients.switches.has(Switches::RECONFIG)
    }

    pub fn me(&self) -> MemberId {
        self.member().unwrap_or(MemberId::STANDALONE)
    }
}

fn read_client_address(
    given: &mut Properties,
    in_line: Option<&Endpoint>,
) -> Parsed<(Option<String>, Option<u16>)> {
    let address = given.take("clientPortAddress");
    let host = address.as_ref().map(host_in);
    match (given.number("clientPort", 0..=u16::MAX)?, in_line) {
        (Some(port), Some(line)) if port != line.port => Err(ConfigError::new(format!(
            "clientPort is {port}, but this server's server.N line says {}; remove one of them",
            line.port
        ))),
        (_, Some(line)) if line.host != lines::ANY_HOST => {
            if let Some(address) = address.filter(|_| host.as_ref() != Some(&line.host)) {
                let why = format!("has no effect: this server's server.N line says {line}");
                tracing::warn!("{}", address.error(why));
            }
            Ok((Some(line.host.clone()), Some(line.port)))
        }
        (_, Some(&Endpoint { port, .. })) | (Some(port), None) => Ok((host, Some(port))),
        (None, None) => Ok((host, None)),
    }
}

fn host_in(address: &Setting) -> String {
    match address.value.trim_matches(['[', ']']) {
        // As in ZooKeeper, where an empty value does not open the server to the network.
        "" => "127.0.0.1".into(),
        host => host.into(),
    }
}

fn read_client_rules(given: &mut Properties, tick_ms: u64, auth: AuthRules) -> Parsed<ClientRules> {
    let mut timeout = |key, ticks: u64| {
        let ms = given.int(key)?.filter(|&ms| ms != -1);
        Ok(ms.map_or((ticks * tick_ms).min(MAX_MS) as u32, |ms| ms.max(1) as u32))
    };
    let (min_timeout_ms, max_timeout_ms) =
        (timeout("minSessionTimeout", 2)?, timeout("maxSessionTimeout", 20)?);
    if min_timeout_ms > max_timeout_ms {
        return Err(ConfigError::new(format!(
            "minSessionTimeout ({min_timeout_ms}) is above maxSessionTimeout ({max_timeout_ms}); \
             correct one of them"
        )));
    }
    let switches = Switches::default()
        .with(Switches::TTL_NODES, given.switch("extendedTypesEnabled", false))
        .with(Switches::RECONFIG, given.is_on("reconfigEnabled")?)
        .with(Switches::ENFORCE_QUOTA, given.flag_unless_blank("enforceQuota")? == Some(true))
        .with(Switches::SKIP_ACL, read_skip_acl(given))
        .with(Switches::SASL_SCHEME, auth.schemes.contains(&SASL))
        .with(Switches::X509_SCHEME, auth.schemes.contains(&X509));
    Ok(ClientRules {
        min_timeout_ms,
        max_timeout_ms,
        max_frame_bytes: given.tuning("jute.maxbuffer", 64..=MAX_FRAME_LIMIT).unwrap_or(0xf_ffff),
        outstanding_limit: given.tuning("globalOutstandingLimit", 1..=MAX_COUNT).unwrap_or(32_768),
        switches,
        super_digest: given
            .secret("DigestAuthenticationProvider.superDigest")
            .map(|digest| digest.expose().into()),
        auth,
        local_sessions: given.is_on("localSessionsEnabled")?,
    })
}

/// ZooKeeper heeds only `yes`, so a file that says `true` has always had its ACLs enforced.
fn read_skip_acl(given: &mut Properties) -> bool {
    let Some(setting) = given.take("skipACL") else { return false };
    let is_yes = setting.value.eq_ignore_ascii_case("yes");
    if !is_yes && !setting.value.is_empty() && setting.flag().unwrap_or(true) {
        tracing::warn!("{}", setting.error("ACLs are still checked; only skipACL=yes skips them"));
    }
    is_yes
}

/// The two keys are those of ZooKeeper's logback.xml.
fn read_audit_log(given: &mut Properties, data_dir: &Path) -> Parsed<Option<PathBuf>> {
    let dir = given.text("log.dir").map_or_else(|| data_dir.into(), PathBuf::from);
    let file = given.text("auditlog.file").unwrap_or("zookeeper_audit.log".into());
    Ok(given.is_on("audit.enable")?.then(|| dir.join(file)))
}

fn read_storage_rules(given: &mut Properties) -> Parsed<StorageRules> {
    let retained = given.int("autopurge.snapRetainCount")?.unwrap_or(0).max(3) as usize;
    let is_purging = given.int("autopurge.purgeInterval")?.is_none_or(|hours| hours > 0);
    let log_kib = given.tuning("snapSizeLimitInKb", i64::MIN..=1 << 50).unwrap_or(4 << 20);
    Ok(StorageRules {
        backend: given.choice("ioBackend", BACKENDS)?,
        snapshot_changes: given.tuning("snapCount", 1..=u64::from(u32::MAX)).unwrap_or(100_000),
        // ZooKeeper switches this limit off with any value below 1.
        snapshot_log_bytes: if log_kib < 1 { u64::MAX } else { (log_kib as u64) << 10 },
        segment_bytes: given.tuning("preAllocSize", 1..=1u64 << 20).unwrap_or(65_536).max(64) << 10,
        slow_flush: millis(given.tuning("fsync.warningthresholdms", 0..=MAX_MS).unwrap_or(1000)),
        retained_snapshots: is_purging.then_some(retained),
        catch_up_bytes: given.number("catchUpLogInKb", 0..=1usize << 24)?.unwrap_or(65_536) << 10,
    })
}

fn read_reaper_rules(given: &mut Properties) -> ReaperRules {
    let interval_ms = given.tuning("znode.container.checkIntervalMs", 1..=MAX_MS);
    let never_used_ms = given.tuning("znode.container.maxNeverUsedIntervalMs", 0..=i64::MAX);
    ReaperRules {
        interval: millis(interval_ms.unwrap_or(60_000)),
        max_per_minute: given
            .tuning("znode.container.maxPerMinute", 1..=MAX_COUNT)
            .unwrap_or(10_000),
        never_used_ms: never_used_ms.filter(|&ms| ms != 0),
    }
}
