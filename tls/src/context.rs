//! From settings and files to what a handshake needs, and again whenever the files change.

use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::{fmt, io};

use rustls::client::Resumption;
use rustls::crypto::CryptoProvider;
use rustls::server::NoServerSessionStorage;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{
    ClientConfig, ClientConnection, ServerConfig, ServerConnection, SupportedCipherSuite,
    SupportedProtocolVersion,
};

use crate::certificate::parse;
use crate::trust::Trust;
use crate::{Error, Store, Tunnel, store};

/// Whether a client must show a certificate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ClientAuth {
    None,
    Want,
    #[default]
    Need,
}

/// The `ssl.*` keys of one kind of connection.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// Needed to accept connections.
    pub key_store: Option<Store>,
    /// Needed to make connections, and to ask callers for certificates.
    pub trust_store: Option<Store>,
    pub client_auth: ClientAuth,
    /// Both hold Java's names, and allow everything when empty.
    pub protocols: Vec<String>,
    pub cipher_suites: Vec<String>,
}

/// The loaded certificates, from which connections are made.
pub struct Context {
    settings: Settings,
    current: Mutex<Sides>,
    /// The files as they were at the last attempt to load them.
    seen: Mutex<Vec<Option<Vec<u8>>>>,
}

/// What it takes to accept, and to connect.
struct Sides {
    server: Option<Arc<ServerConfig>>,
    client: Option<Arc<ClientConfig>>,
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.settings.fmt(f)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no holder panics")
}

impl Context {
    pub fn load(settings: Settings) -> Result<Context, Error> {
        let seen = settings.read_files().into();
        Ok(Context { current: settings.load()?.into(), seen, settings })
    }

    /// Loads the files again if they have changed. After a failure the old ones stay in use.
    pub fn renew(&self) -> Option<Result<(), Error>> {
        let files = self.settings.read_files();
        let has_changed = std::mem::replace(&mut *lock(&self.seen), files.clone()) != files;
        has_changed.then(|| self.settings.load().map(|sides| *lock(&self.current) = sides))
    }

    pub fn accept(&self) -> io::Result<Tunnel> {
        let config = lock(&self.current).server.clone();
        let config = config.ok_or_else(|| io::Error::other("there is no key store"))?;
        Ok(Tunnel::new(ServerConnection::new(config).map_err(io::Error::other)?.into()))
    }

    /// The handshake checks that the server is trusted, but not that it is the one that was meant.
    /// For that there is [`Tunnel::peer`].
    pub fn connect(&self, address: IpAddr) -> io::Result<Tunnel> {
        Ok(Tunnel::new(self.client(address)?.into()))
    }

    /// As [`Self::connect`], on a blocking stream.
    pub fn connect_over<S: io::Read + io::Write>(
        &self,
        address: IpAddr,
        stream: S,
    ) -> io::Result<impl io::Read + io::Write + use<S>> {
        Ok(rustls::StreamOwned::new(self.client(address)?, stream))
    }

    fn client(&self, address: IpAddr) -> io::Result<ClientConnection> {
        let config = lock(&self.current).client.clone();
        let config = config.ok_or_else(|| io::Error::other("there is no trust store"))?;
        ClientConnection::new(config, address.into()).map_err(io::Error::other)
    }
}

impl Settings {
    /// Contents and not times, since a renewal may swap a symbolic link or keep the time.
    fn read_files(&self) -> Vec<Option<Vec<u8>>> {
        let files = self.key_store.iter().chain(&self.trust_store).flat_map(Store::files);
        files.map(|path| store::read(path).ok()).collect()
    }

    /// Sessions are never resumed, so every connection's certificate is judged as of now.
    fn load(&self) -> Result<Sides, Error> {
        let (provider, versions) = self.algorithms()?;
        let own = self.key_store.as_ref().map(|store| load_own(store, &provider)).transpose()?;
        let is_mandatory = self.client_auth == ClientAuth::Need;
        let trust = self.trust_store.as_ref().map(|it| load_trust(it, &provider, is_mandatory));
        let trust = trust.transpose()?;
        const USABLE: &str = "each version has a cipher suite";
        let may_accept = trust.is_some() || self.client_auth == ClientAuth::None;
        let server = own.clone().filter(|_| may_accept).map(|own| {
            let builder = ServerConfig::builder_with_provider(provider.clone());
            let builder = builder.with_protocol_versions(&versions).expect(USABLE);
            let builder = match trust.clone().filter(|_| self.client_auth != ClientAuth::None) {
                Some(trust) => builder.with_client_cert_verifier(trust),
                None => builder.with_no_client_auth(),
            };
            let mut config = builder.with_cert_resolver(own);
            config.session_storage = Arc::new(NoServerSessionStorage {});
            config.send_tls13_tickets = 0;
            Arc::new(config)
        });
        let client = trust.map(|trust| {
            let builder = ClientConfig::builder_with_provider(provider);
            let builder = builder.with_protocol_versions(&versions).expect(USABLE);
            let builder = builder.dangerous().with_custom_certificate_verifier(trust);
            let mut config = match own {
                Some(own) => builder.with_client_cert_resolver(own),
                None => builder.with_no_client_auth(),
            };
            config.resumption = Resumption::disabled();
            Arc::new(config)
        });
        Ok(Sides { server, client })
    }

    fn algorithms(
        &self,
    ) -> Result<(Arc<CryptoProvider>, Vec<&'static SupportedProtocolVersion>), Error> {
        let allows = |list: &[String], name: &str| {
            list.is_empty() || list.iter().any(|listed| listed.eq_ignore_ascii_case(name))
        };
        #[allow(deprecated, reason = "its successor, aws-lc, is a large C build")]
        let mut provider = rustls::crypto::ring::default_provider();
        let known: Vec<_> = provider.cipher_suites.iter().map(java_name).collect();
        provider.cipher_suites.retain(|suite| allows(&self.cipher_suites, &java_name(suite)));
        let mut versions = vec![("TLSv1.3", &TLS13), ("TLSv1.2", &TLS12)];
        versions.retain(|(name, version)| {
            allows(&self.protocols, name)
                && provider.cipher_suites.iter().any(|suite| suite.version() == *version)
        });
        if versions.is_empty() {
            return Err(Error(format!(
                "enabledProtocols and ciphersuites leave nothing to use; allow TLSv1.3 or TLSv1.2, \
                 and a suite for it from {}",
                known.join(", ")
            )));
        }
        Ok((provider.into(), versions.into_iter().map(|(_, version)| version).collect()))
    }
}

fn java_name(suite: &SupportedCipherSuite) -> String {
    suite.suite().as_str().unwrap_or_default().replace("TLS13_", "TLS_")
}

fn load_trust(
    store: &Store,
    provider: &Arc<CryptoProvider>,
    is_mandatory: bool,
) -> Result<Arc<Trust>, Error> {
    let certificates = store.open()?.certificates;
    if certificates.is_empty() {
        return Err(store.error("it holds no certificate; add those of the authorities to trust"));
    }
    let trust = Trust::new(certificates, provider, is_mandatory);
    trust.map(Arc::new).map_err(|_| store.error("one of its certificates is damaged; remove it"))
}

/// The first key, its certificate, and that one's issuers, in whatever order the file has them.
fn load_own(store: &Store, provider: &CryptoProvider) -> Result<Arc<SingleCertAndKey>, Error> {
    let contents = store.open()?;
    let key = contents.keys.into_iter().next().ok_or_else(|| {
        store.error(
            "it holds no private key; add the key to it, or name a PEM key in keyStore.keyLocation",
        )
    })?;
    let key = provider.key_provider.load_private_key(key).map_err(|_| {
        store
            .error("its key is not RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519; make another")
    })?;
    let mut others: Vec<_> =
        contents.certificates.iter().filter_map(|der| Some((der, parse(der).ok()?))).collect();
    let public_key = key.public_key();
    let mut next =
        others.iter().position(|(_, it)| Some(it.public_key().raw) == public_key.as_deref());
    let mut chain = Vec::new();
    while let Some((der, certificate)) = next.map(|position| others.remove(position)) {
        if !certificate.validity().is_valid() {
            let (subject, valid) = (certificate.subject().to_string(), certificate.validity());
            let (from, to) = (valid.not_before, valid.not_after);
            let why = format!("{subject:?} is valid only from {from} to {to}; renew it");
            tracing::warn!("{}", store.error(why));
        }
        chain.push(der.clone());
        next = others.iter().position(|(_, other)| other.subject() == certificate.issuer());
    }
    if chain.is_empty() {
        return Err(store.error("it holds no certificate for its key; add the one issued for it"));
    }
    Ok(Arc::new(CertifiedKey::new(chain, key).into()))
}
