//! The keys of the admin server and of the metrics port.

use std::fmt;
use std::time::Duration;

use ringkeeper_tls::ClientAuth;

use super::tls::Keys;
use super::{ConfigError, MAX_MS, Parsed, Properties, Tls};
use crate::time::millis;

pub const DEFAULT_ADMIN_PORT: u16 = 8080;
pub const DEFAULT_METRICS_PORT: u16 = 7000;
const PROMETHEUS: &str = "org.apache.zookeeper.metrics.prometheus.PrometheusMetricsProvider";
const PROVIDERS_WITHOUT_A_PORT: [&str; 2] = [
    "org.apache.zookeeper.metrics.impl.DefaultMetricsProvider",
    "org.apache.zookeeper.metrics.impl.NullMetricsProvider",
];
/// A key with one of these in its name has its value hidden.
const SECRET_WORDS: [&str; 6] = ["passw", "superdigest", "secret", "token", "credential", "jaas"];

/// Which HTTP ports are open, and what they offer.
#[derive(Clone, Debug)]
pub struct HttpRules {
    pub admin: Option<HttpAddress>,
    pub metrics: Option<HttpAddress>,
    pub secure_metrics: Option<HttpAddress>,
    /// With no slash at its end.
    pub command_path: String,
    /// Names by which callers may ask for nodes, besides those in other keys.
    pub allowed_hosts: Vec<String>,
    pub idle_timeout: Duration,
    pub has_status_page: bool,
    pub allows_snapshots: bool,
    pub settings: Settings,
}

/// Where an HTTP port listens.
#[derive(Clone, Debug)]
pub struct HttpAddress {
    /// `None` for all interfaces.
    pub host: Option<String>,
    /// `None` if it was left to its default.
    pub port: Option<u16>,
    pub tls: Option<Tls>,
}

impl HttpRules {
    /// Where `/ready` and `/started` are answered, if that is known before the start.
    pub fn probe_address(&self) -> Option<HttpAddress> {
        // The metrics port first, since the server may go without a busy admin port.
        let ports = [
            (&self.metrics, DEFAULT_METRICS_PORT),
            (&self.secure_metrics, DEFAULT_METRICS_PORT),
            (&self.admin, DEFAULT_ADMIN_PORT),
        ];
        let open = ports.into_iter().filter_map(|(address, default)| {
            let HttpAddress { host, port, tls } = address.clone()?;
            Some(HttpAddress {
                host,
                port: port.or(Some(default)),
                tls: tls.filter(|it| !it.is_unified),
            })
        });
        open.filter(|it| it.port != Some(0)).min_by_key(|it| it.tls.is_some())
    }
}

/// Every key and value that the server was given, less the secrets.
#[derive(Clone)]
pub struct Settings(pub Vec<(String, String)>);

impl Settings {
    pub(super) fn of(given: &Properties) -> Self {
        let shown = given.all().map(|setting| {
            let key = setting.key.to_ascii_lowercase();
            let is_secret = SECRET_WORDS.iter().any(|word| key.contains(word));
            (setting.key.clone(), if is_secret { "(hidden)".into() } else { setting.value.clone() })
        });
        Settings(shown.collect())
    }
}

/// Two files that mean the same may still be spelt differently.
impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

/// Both ports follow `client_host` by default, so neither reaches a network that clients do not.
pub(super) fn read(
    given: &mut Properties,
    client_host: Option<&str>,
    admin_keys: Keys,
    settings: Settings,
) -> Parsed<HttpRules> {
    let mut address = |host_key, port_key| {
        let host = given.text(host_key).map(|host| host.trim_matches(['[', ']']).to_owned());
        // A port that is too high is not moved to the highest.
        let port = given.tuning(port_key, 0..=i64::MAX).map(u16::try_from).transpose();
        let port =
            port.map_err(|_| ConfigError::new(format!("{port_key} is above 65535; correct it")))?;
        Ok(HttpAddress { host: host.or(client_host.map(Into::into)), port, tls: None })
    };
    let admin = address("admin.serverAddress", "admin.serverPort")?;
    let plain = address("metricsProvider.httpHost", "metricsProvider.httpPort")?;
    let secure = address("metricsProvider.httpHost", "metricsProvider.httpsPort")?;
    let (metrics, secure_metrics) = read_metrics(given, plain, secure.port)?;
    Ok(HttpRules {
        admin: read_admin(given, admin, admin_keys)?,
        metrics,
        secure_metrics,
        command_path: read_command_path(given)?,
        allowed_hosts: read_allowed_hosts(given)?,
        idle_timeout: millis(given.tuning("admin.idleTimeout", 1..=MAX_MS).unwrap_or(30_000)),
        has_status_page: given.flag("admin.statusPage.enabled")?.unwrap_or(true),
        allows_snapshots: given.flag_unless_blank("admin.snapshot.enabled")?.unwrap_or(true),
        settings,
    })
}

fn read_admin(
    given: &mut Properties,
    address: HttpAddress,
    keys: Keys,
) -> Parsed<Option<HttpAddress>> {
    let mut is_on = |key| Ok(given.flag_unless_blank(key)? == Some(true));
    let (is_forced, is_unified) = (is_on("admin.forceHttps")?, is_on("admin.portUnification")?);
    let needs_certificate = is_on("admin.needClientAuth")?;
    if given.flag_unless_blank("admin.enableServer")? == Some(false) {
        return Ok(None);
    }
    if needs_certificate && !is_forced && !is_unified {
        return Err(ConfigError::new(
            "admin.needClientAuth keeps nobody out of a plain port; set admin.forceHttps=true",
        ));
    }
    let keys = keys.with(if needs_certificate { ClientAuth::Need } else { ClientAuth::None });
    let tls = (is_forced || is_unified).then(|| keys.load(given, !is_forced, true)).transpose()?;
    Ok(Some(HttpAddress { tls, ..address }))
}

/// The plain port and the secure one. Given one number for both, the secure one takes both.
fn read_metrics(
    given: &mut Properties,
    plain: HttpAddress,
    secure_port: Option<u16>,
) -> Parsed<(Option<HttpAddress>, Option<HttpAddress>)> {
    let keys = Keys::read(given, "metricsProvider.ssl.")?;
    // No metric depends on who asks, so a certificate that is only wanted is not asked for.
    given.take("metricsProvider.ssl.want.client.auth");
    let is_waived = given.flag_unless_blank("metricsProvider.ssl.need.client.auth")? == Some(false);
    let client_auth = if is_waived { ClientAuth::None } else { ClientAuth::Need };
    match (wants_prometheus(given), secure_port) {
        (false, _) => Ok((None, None)),
        (true, None) => Ok((Some(plain), None)),
        (true, port) => {
            let is_unified = port == plain.port && port != Some(0);
            let tls = Some(keys.with(client_auth).load(given, is_unified, true)?);
            let secure = HttpAddress { host: plain.host.clone(), port, tls };
            Ok((Some(plain).filter(|it| it.port.is_some() && !is_unified), Some(secure)))
        }
    }
}

fn wants_prometheus(given: &mut Properties) -> bool {
    let Some(setting) = given.take("metricsProvider.className") else { return false };
    let is = |class: &str| setting.value.eq_ignore_ascii_case(class);
    if !is(PROMETHEUS) && !is("") && !PROVIDERS_WITHOUT_A_PORT.into_iter().any(is) {
        let why = format!("has no effect: the only provider with a port is {PROMETHEUS}");
        tracing::warn!("{}", setting.error(why));
    }
    is(PROMETHEUS)
}

fn read_allowed_hosts(given: &mut Properties) -> Parsed<Vec<String>> {
    let Some(setting) = given.take("admin.allowedHosts") else { return Ok(Vec::new()) };
    let names = setting.value.split([',', ' ']).filter(|name| !name.is_empty());
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._".contains(&byte);
    match names.clone().find(|name| !name.bytes().all(is_plain)) {
        Some(name) => Err(setting.error(format!(
            "{name:?} is not a host name; list whole names, with no scheme, port or wildcard"
        ))),
        None => Ok(names.map(Into::into).collect()),
    }
}

fn read_command_path(given: &mut Properties) -> Parsed<String> {
    let Some(setting) = given.take("admin.commandURL").filter(|it| !it.value.is_empty()) else {
        return Ok("/commands".into());
    };
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/-._~".contains(&byte);
    if !setting.value.starts_with('/') || !setting.value.bytes().all(is_plain) {
        return Err(setting.error("write a path of letters, digits and -._~, such as /commands"));
    }
    Ok(setting.value.trim_end_matches('/').into())
}
