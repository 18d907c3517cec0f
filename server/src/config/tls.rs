//! The `ssl.*` keys, which exist for clients, as `ssl.quorum.*` for members, and for metrics.

use std::sync::Arc;

use ringkeeper_tls::{ClientAuth, Context, Password, Revocation, Settings, Store};

use super::{ConfigError, Parsed, Properties};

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

pub(super) fn read_for_clients(
    given: &mut Properties,
    keys: &Keys,
    is_on: bool,
) -> Parsed<Option<Tls>> {
    let is_unified = given.flag_unless_blank("client.portUnification")? == Some(true);
    let renews = given.switch("client.certReload", true);
    (is_on || is_unified).then(|| keys.load(given, is_unified, renews)).transpose()
}

pub(super) fn read_for_peers(
    given: &mut Properties,
    keys: &Keys,
    has_peers: bool,
) -> Parsed<Option<PeerTls>> {
    let (dials_with_it, is_unified) = (given.is_on("sslQuorum")?, given.is_on("portUnification")?);
    let checks_hosts = given.switch("ssl.quorum.hostnameVerification", true);
    let renews = given.flag("sslQuorumReloadCertFiles")? != Some(false);
    if !has_peers || !(dials_with_it || is_unified) {
        return Ok(None);
    }
    let tls = keys.load(given, is_unified, renews)?;
    // A member also dials, and must then judge whom it has reached.
    keys.require_trust(given).map(|()| Some(PeerTls { tls, dials_with_it, checks_hosts }))
}

/// The keys under one prefix. They are taken even when TLS is off, so that none counts as unknown.
pub(super) struct Keys {
    prefix: &'static str,
    settings: Settings,
}

impl Keys {
    pub fn read(given: &mut Properties, prefix: &'static str) -> Parsed<Keys> {
        let key = |name| format!("{prefix}{name}");
        let choices =
            [("need", ClientAuth::Need), ("want", ClientAuth::Want), ("none", ClientAuth::None)];
        let lists = given.text(&key("crl.location")).map(Into::into);
        let settings = Settings {
            key_store: read_store(given, &key("keyStore")),
            trust_store: read_store(given, &key("trustStore")),
            client_auth: given.choice(&key("clientAuth"), choices)?,
            revocation: Revocation::new(given.flag_unless_blank(&key("crl"))? == Some(true), lists),
            protocols: given.list(&key("enabledProtocols")),
            cipher_suites: given.list(&key("ciphersuites")),
        };
        Ok(Keys { prefix, settings })
    }

    /// These, unless only the others name a key store.
    pub fn or(self, others: Keys) -> Keys {
        let has_key = |keys: &Keys| keys.settings.key_store.is_some();
        if has_key(&self) || !has_key(&others) { self } else { others }
    }

    pub fn with(self, client_auth: ClientAuth) -> Keys {
        Keys { settings: Settings { client_auth, ..self.settings }, ..self }
    }

    pub fn load(&self, given: &Properties, is_unified: bool, renews: bool) -> Parsed<Tls> {
        let Keys { prefix, settings } = self;
        if settings.key_store.is_none() {
            return Err(
                given.missing(&format!("{prefix}keyStore.location"), "/etc/ringkeeper/server.pem")
            );
        }
        if settings.client_auth != ClientAuth::None {
            self.require_trust(given)?;
        }
        let context = Context::load(settings.clone());
        Ok(Tls {
            context: context.map_err(|why| ConfigError::new(format!("{prefix}*: {why}")))?.into(),
            is_unified,
            needs_certificate: settings.client_auth == ClientAuth::Need,
            // A revocation list is of no use unless it is kept fresh.
            renews: renews || !matches!(settings.revocation, Revocation::Unchecked),
        })
    }

    fn require_trust(&self, given: &Properties) -> Parsed<()> {
        let key = format!("{}trustStore.location", self.prefix);
        let missing = || given.missing(&key, "/etc/ringkeeper/authority.pem");
        self.settings.trust_store.as_ref().map(drop).ok_or_else(missing)
    }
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
