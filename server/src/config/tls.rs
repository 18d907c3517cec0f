//! The `ssl.*` keys, which exist once for clients and once, as `ssl.quorum.*`, for members.

use std::sync::Arc;

use ringkeeper_tls::{ClientAuth, Context, Password, Settings, Store};

use super::{ConfigError, Properties};

/// TLS for one kind of connection.
#[derive(Clone, Debug)]
pub struct Tls {
    pub context: Arc<Context>,
    /// The port that ordinarily takes one of TLS and plain text takes both.
    pub is_unified: bool,
    /// The other side must show a certificate.
    pub needs_certificate: bool,
    /// Changed files are loaded while the server runs.
    pub renews: bool,
}

#[derive(Clone, Debug)]
pub struct PeerTls {
    pub tls: Tls,
    /// False while only port unification is on, so that TLS is accepted but not yet spoken.
    pub dials_with_it: bool,
    pub checks_hosts: bool,
}

#[derive(Clone, Debug)]
pub struct SecurePort {
    /// `None` for all interfaces.
    pub host: Option<String>,
    pub port: u16,
}

struct StoreKeys {
    location: &'static str,
    password: &'static str,
    password_path: &'static str,
    format: &'static str,
}

struct Keys {
    prefix: &'static str,
    key_store: StoreKeys,
    trust_store: StoreKeys,
    client_auth: &'static str,
    protocols: &'static str,
    cipher_suites: &'static str,
    unification: &'static str,
    reload: &'static str,
}

macro_rules! keys {
    (store $($prefix:literal)*) => {
        StoreKeys {
            location: concat!($($prefix,)* "location"),
            password: concat!($($prefix,)* "password"),
            password_path: concat!($($prefix,)* "passwordPath"),
            format: concat!($($prefix,)* "type"),
        }
    };
    ($prefix:literal, $unification:literal, $reload:literal) => {
        Keys {
            prefix: $prefix,
            key_store: keys!(store $prefix "keyStore."),
            trust_store: keys!(store $prefix "trustStore."),
            client_auth: concat!($prefix, "clientAuth"),
            protocols: concat!($prefix, "enabledProtocols"),
            cipher_suites: concat!($prefix, "ciphersuites"),
            unification: $unification,
            reload: $reload,
        }
    };
}

const FOR_CLIENTS: Keys = keys!("ssl.", "client.portUnification", "client.certReload");
const FOR_PEERS: Keys = keys!("ssl.quorum.", "portUnification", "sslQuorumReloadCertFiles");

pub(super) fn read_secure_port(given: &mut Properties) -> Result<Option<SecurePort>, ConfigError> {
    let address = given.take("secureClientPortAddress");
    match (given.number("secureClientPort", 0..=u16::MAX)?, address) {
        (None, Some(address)) => Err(address.error("add secureClientPort too, or remove this")),
        (port, address) => {
            let host = address.as_ref().map(super::host_in);
            Ok(port.map(|port| SecurePort { host, port }))
        }
    }
}

pub(super) fn read_for_clients(
    given: &mut Properties,
    has_secure_port: bool,
) -> Result<Option<Tls>, ConfigError> {
    let is_unified = given.is_on(FOR_CLIENTS.unification)?;
    read(given, &FOR_CLIENTS, has_secure_port || is_unified, is_unified)
}

pub(super) fn read_for_peers(
    given: &mut Properties,
    has_peers: bool,
) -> Result<Option<PeerTls>, ConfigError> {
    let (dials_with_it, is_unified) =
        (given.is_on("sslQuorum")?, given.is_on(FOR_PEERS.unification)?);
    let checks_hosts = given.flag("ssl.quorum.hostnameVerification")? != Some(false);
    let tls = read(given, &FOR_PEERS, has_peers && (dials_with_it || is_unified), is_unified)?;
    Ok(tls.map(|tls| PeerTls { tls, dials_with_it, checks_hosts }))
}

/// Takes its keys even when TLS is off, so that they are not reported as unknown.
fn read(
    given: &mut Properties,
    keys: &Keys,
    is_on: bool,
    is_unified: bool,
) -> Result<Option<Tls>, ConfigError> {
    let settings = Settings {
        key_store: read_store(given, &keys.key_store),
        trust_store: read_store(given, &keys.trust_store),
        client_auth: read_client_auth(given, keys.client_auth)?,
        protocols: given.list(keys.protocols),
        cipher_suites: given.list(keys.cipher_suites),
    };
    let renews = given.flag(keys.reload)?;
    if !is_on {
        return Ok(None);
    }
    if settings.key_store.is_none() {
        return Err(given.missing(keys.key_store.location, "/etc/ringkeeper/server.pem"));
    }
    // A member also dials, and must then judge whom it has reached.
    let needs_trust = settings.client_auth != ClientAuth::None || keys.prefix == FOR_PEERS.prefix;
    if settings.trust_store.is_none() && needs_trust {
        return Err(given.missing(keys.trust_store.location, "/etc/ringkeeper/authority.pem"));
    }
    let needs_certificate = settings.client_auth == ClientAuth::Need;
    let context = Context::load(settings)
        .map_err(|error| ConfigError::new(format!("{}*: {error}", keys.prefix)))?;
    Ok(Some(Tls {
        context: context.into(),
        is_unified,
        needs_certificate,
        renews: renews != Some(false),
    }))
}

fn read_store(given: &mut Properties, keys: &StoreKeys) -> Option<Store> {
    // The file's contents say what it is.
    given.take(keys.format);
    let written = Password::Given(given.secret(keys.password).unwrap_or_default());
    let password = given.text(keys.password_path).map(|path| Password::InFile(path.into()));
    let path = given.text(keys.location)?.into();
    Some(Store { path, password: password.unwrap_or(written) })
}

fn read_client_auth(given: &mut Properties, key: &'static str) -> Result<ClientAuth, ConfigError> {
    let Some(setting) = given.take(key) else { return Ok(ClientAuth::Need) };
    match setting.value.to_ascii_lowercase().as_str() {
        "none" => Ok(ClientAuth::None),
        "want" => Ok(ClientAuth::Want),
        "need" | "" => Ok(ClientAuth::Need),
        _ => Err(setting.error(format!("{:?} is not none, want or need", setting.value))),
    }
}
