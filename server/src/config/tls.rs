//! The `ssl.*` keys, which exist once for clients and once, as `ssl.quorum.*`, for members.

use std::sync::Arc;

use ringkeeper_tls::{ClientAuth, Context, Password, Settings, Store};

use super::{ConfigError, Parsed, Properties};

const FOR_PEERS: &str = "ssl.quorum.";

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

/// TLS between members.
#[derive(Clone, Debug)]
pub struct PeerTls {
    pub tls: Tls,
    /// False while only port unification is on, so that TLS is accepted but not yet spoken.
    pub dials_with_it: bool,
    pub checks_hosts: bool,
}

/// The client port that takes only TLS.
#[derive(Clone, Debug)]
pub struct SecurePort {
    /// `None` for all interfaces.
    pub host: Option<String>,
    pub port: u16,
}

pub(super) fn read_secure_port(given: &mut Properties) -> Parsed<Option<SecurePort>> {
    let address = given.take("secureClientPortAddress");
    match (given.number("secureClientPort", 0..=u16::MAX)?, address) {
        (None, Some(address)) => Err(address.error("add secureClientPort too, or remove this")),
        (port, address) => {
            let host = address.as_ref().map(super::host_in);
            Ok(port.map(|port| SecurePort { host, port }))
        }
    }
}

pub(super) fn read_for_clients(given: &mut Properties, is_on: bool) -> Parsed<Option<Tls>> {
    let is_unified = given.flag_unless_blank("client.portUnification")? == Some(true);
    let renews = given.switch("client.certReload", true);
    read(given, "ssl.", is_on || is_unified, (is_unified, renews))
}

pub(super) fn read_for_peers(given: &mut Properties, has_peers: bool) -> Parsed<Option<PeerTls>> {
    let (dials_with_it, is_unified) = (given.is_on("sslQuorum")?, given.is_on("portUnification")?);
    let checks_hosts = given.switch("ssl.quorum.hostnameVerification", true);
    let renews = given.flag("sslQuorumReloadCertFiles")? != Some(false);
    let is_on = has_peers && (dials_with_it || is_unified);
    let tls = read(given, FOR_PEERS, is_on, (is_unified, renews))?;
    Ok(tls.map(|tls| PeerTls { tls, dials_with_it, checks_hosts }))
}

/// Takes its keys even when TLS is off, so that they are not reported as unknown.
fn read(
    given: &mut Properties,
    prefix: &str,
    is_on: bool,
    (is_unified, renews): (bool, bool),
) -> Parsed<Option<Tls>> {
    let key = |name| format!("{prefix}{name}");
    let choices =
        [("need", ClientAuth::Need), ("want", ClientAuth::Want), ("none", ClientAuth::None)];
    let settings = Settings {
        key_store: read_store(given, &key("keyStore")),
        trust_store: read_store(given, &key("trustStore")),
        client_auth: given.choice(&key("clientAuth"), choices)?,
        protocols: given.list(&key("enabledProtocols")),
        cipher_suites: given.list(&key("ciphersuites")),
    };
    if !is_on {
        return Ok(None);
    }
    if settings.key_store.is_none() {
        return Err(given.missing(&key("keyStore.location"), "/etc/ringkeeper/server.pem"));
    }
    // A member also dials, and must then judge whom it has reached.
    let needs_trust = settings.client_auth != ClientAuth::None || prefix == FOR_PEERS;
    if settings.trust_store.is_none() && needs_trust {
        return Err(given.missing(&key("trustStore.location"), "/etc/ringkeeper/authority.pem"));
    }
    let needs_certificate = settings.client_auth == ClientAuth::Need;
    let context =
        Context::load(settings).map_err(|why| ConfigError::new(format!("{prefix}*: {why}")));
    Ok(Some(Tls { context: context?.into(), is_unified, needs_certificate, renews }))
}

fn read_store(given: &mut Properties, store: &str) -> Option<Store> {
    let key = |name| format!("{store}.{name}");
    // The file's contents say what it is.
    given.take(&key("type"));
    let written = Password::Given(given.secret(&key("password")).unwrap_or_default());
    let password = given.text(&key("passwordPath")).map(|path| Password::InFile(path.into()));
    let key_path = given.text(&key("keyLocation")).map(Into::into);
    Some(Store {
        key_path,
        path: given.text(&key("location"))?.into(),
        password: password.unwrap_or(written),
    })
}
