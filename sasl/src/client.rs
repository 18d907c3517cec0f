//! How a client protects its connections, by the keys of ZooKeeper's Java client.

use std::collections::BTreeMap;
use std::sync::Arc;

use ringkeeper_tls::{Context, Expected, Password, Revocation, Store};

use crate::kerberos::Name;
use crate::{Credentials, Login, Outcome, jaas};

/// Protections that a client here cannot give, and must not go without.
const REFUSED: [&str; 2] = ["ssl.ocsp", "ssl.context.supplier.class"];
/// These choose among the Java client's ways of doing the same thing.
const WITHOUT_EFFECT: [&str; 6] = [
    "clientCnxnSocket",
    "ssl.keyStore.type",
    "ssl.trustStore.type",
    "ssl.protocol",
    "ssl.sslProvider",
    "fips-mode",
];

/// Keys as zkCli takes them from `-client-configuration` and `-D`. They match in any letter case,
/// and with or without `zookeeper.` before them.
#[derive(Clone, Default)]
pub struct Settings(BTreeMap<String, (String, String)>);

fn normal(key: &str) -> String {
    let key = key.trim().trim_start_matches(['\u{feff}', 'ï', '»', '¿']).to_ascii_lowercase();
    key.strip_prefix("zookeeper.").unwrap_or(&key).into()
}

impl Settings {
    /// Adds the keys of a Java properties file. The last value for a key wins.
    pub fn read(&mut self, path: &str) -> Outcome<()> {
        let properties = java_properties::read(&jaas::read_small_file(path)?[..]);
        let properties =
            properties.map_err(|why| format!("{path} is not a Java properties file: {why}"))?;
        BTreeMap::from_iter(properties).iter().for_each(|(key, value)| self.set(key, value));
        Ok(())
    }

    /// Adds one key.
    pub fn set(&mut self, key: &str, value: &str) {
        self.0.insert(normal(key), (key.into(), value.trim().into()));
    }

    /// Removes a key, and returns its value unless that is empty.
    pub fn take(&mut self, key: &str) -> Option<String> {
        self.0.remove(&normal(key)).map(|(_, value)| value).filter(|value| !value.is_empty())
    }

    /// The keys that nothing has taken, as they were written.
    pub fn unused(&self) -> impl Iterator<Item = &str> {
        self.0.values().map(|(key, _)| key.as_str())
    }

    fn flag(&mut self, key: &str) -> Outcome<Option<bool>> {
        let parse = |value: String| {
            value
                .to_ascii_lowercase()
                .parse()
                .map_err(|_| format!("zookeeper.{key} is {value:?}; write true or false"))
        };
        self.take(key).map(parse).transpose()
    }

    fn list(&mut self, key: &str) -> Vec<String> {
        self.take(key).iter().flat_map(|list| list.split(',')).map(|it| it.trim().into()).collect()
    }

    fn store(&mut self, name: &str) -> Option<Store> {
        let mut take = |key| self.take(&format!("ssl.{name}.{key}"));
        let written = Password::Given(take("password").unwrap_or_default().into());
        let password = take("passwordPath").map_or(written, |path| Password::InFile(path.into()));
        Some(Store {
            key_path: take("keyLocation").map(Into::into),
            password,
            path: take("location")?.into(),
        })
    }
}

/// A client's TLS and SASL. The default has neither.
#[derive(Clone, Debug, Default)]
pub struct Security {
    /// The stores, if connections use TLS.
    pub tls: Option<Arc<Context>>,
    /// Who to log in as.
    pub credentials: Option<Credentials>,
    checks_host: bool,
    /// For Kerberos: the server's whole principal, or else its first part and its realm.
    principal: Option<String>,
    service: Option<String>,
    realm: Option<String>,
}

impl Security {
    /// Reads a file as zkCli's `-client-configuration` does.
    pub fn load(path: &str) -> Outcome<Security> {
        let mut settings = Settings::default();
        settings.read(path).and_then(|()| Security::new(&mut settings))
    }

    /// Takes the keys that it knows, and opens the files that they name.
    pub fn new(given: &mut Settings) -> Outcome<Security> {
        WITHOUT_EFFECT.iter().for_each(|key| drop(given.take(key)));
        let mut is_asked_for =
            |key: &&str| given.take(key).is_some_and(|it| !it.eq_ignore_ascii_case("false"));
        if let Some(key) = REFUSED.into_iter().find(|key| is_asked_for(key)) {
            return Err(format!(
                "zookeeper.{key} is not supported; remove it to connect without it"
            ));
        }
        Ok(Security {
            tls: read_tls(given)?.map(Arc::new),
            credentials: read_credentials(given)?,
            checks_host: given.flag("ssl.hostnameVerification")? != Some(false),
            principal: given.take("server.principal"),
            service: given.take("sasl.client.username"),
            realm: given.take("server.realm"),
        })
    }

    /// Whether it has neither TLS nor SASL.
    pub fn is_plain(&self) -> bool {
        self.tls.is_none() && self.credentials.is_none()
    }

    /// What the certificate of the server at `host` must show.
    pub fn expected(&self, host: &str) -> Expected {
        if self.checks_host { Expected::Host(host.into()) } else { Expected::Trusted }
    }

    /// A login to the server at `host`, if there are credentials.
    pub fn login(&self, host: &str) -> Option<Login> {
        let service = self.service.as_deref().unwrap_or("zookeeper");
        let server = match (self.principal.clone(), &self.realm) {
            (Some(principal), Some(realm)) if !principal.contains('@') => {
                Name::Principal(format!("{principal}@{realm}"))
            }
            (Some(principal), _) => Name::Principal(principal),
            (None, Some(realm)) => Name::Principal(format!("{service}/{host}@{realm}")),
            (None, None) => Name::Service(format!("{service}@{host}")),
        };
        Some(Login::new(self.credentials.as_ref()?, server))
    }
}

fn read_tls(given: &mut Settings) -> Outcome<Option<Context>> {
    let lists = given.take("ssl.crl.location").map(Into::into);
    let settings = ringkeeper_tls::Settings {
        key_store: given.store("keyStore"),
        trust_store: given.store("trustStore"),
        revocation: Revocation::new(given.flag("ssl.crl")? == Some(true), lists),
        protocols: given.list("ssl.enabledProtocols"),
        cipher_suites: given.list("ssl.ciphersuites"),
        ..Default::default()
    };
    match (given.flag("client.secure")?, &settings.trust_store) {
        (Some(true), Some(_)) => Context::load(settings).map(Some).map_err(|why| why.to_string()),
        (Some(true), None) => {
            Err("zookeeper.client.secure needs zookeeper.ssl.trustStore.location".into())
        }
        _ => Ok(None),
    }
}

fn read_credentials(given: &mut Settings) -> Outcome<Option<Credentials>> {
    let (is_on, named) = (given.flag("sasl.client")?, given.take("sasl.clientconfig"));
    let (location, name) = (given.take(jaas::KEY), named.as_deref().unwrap_or("Client"));
    let location = location.filter(|_| is_on != Some(false));
    match location.map(|location| jaas::read(&location, name)).transpose()?.flatten() {
        Some(section) => Credentials::of(&section)
            .map(Some)
            .map_err(|why| format!("the JAAS file's {name} section: {why}")),
        None if is_on == Some(true) || (is_on.is_none() && named.is_some()) => {
            Err(format!("SASL needs {} to name a JAAS file with a {name} section", jaas::KEY))
        }
        None => Ok(None),
    }
}
