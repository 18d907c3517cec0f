//! From settings and files to what a handshake needs, and again whenever the files change.

use std::net::IpAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::{fmt, io};

use rustls::client::Resumption;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::NoServerSessionStorage;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{
    ClientConfig, ClientConnection, DistinguishedName, ServerConfig, ServerConnection,
    SupportedCipherSuite, SupportedProtocolVersion,
};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::{TlsAcceptor, TlsConnector, client, server};

use crate::certificate::parse;
use crate::chain::{self, Anchors, Purpose};
use crate::revocation::DistributionPoints;
use crate::trust::{Call, Trust};
use crate::{Error, Expected, Peer, Revocation, Store, Tunnel, explain, store};

/// The names of the authorities must fit a handshake message.
const MAX_HINT_BYTES: usize = 16 << 10;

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
    pub revocation: Revocation,
    /// Both hold Java's names, and allow everything when empty.
    pub protocols: Vec<String>,
    pub cipher_suites: Vec<String>,
}

/// The loaded certificates, from which connections are made.
pub struct Context {
    settings: Settings,
    current: Mutex<Sides>,
    points: Arc<DistributionPoints>,
    /// The files and lists as they were at the last attempt to load them.
    seen: Mutex<Vec<Option<Vec<u8>>>>,
}

/// What it takes to accept, and to connect.
struct Sides {
    server: Option<Arc<ServerConfig>>,
    client: ClientConfig,
    trust: Arc<Trust>,
}

impl fmt::Debug for Context {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.settings.fmt(f)
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no holder panics")
}

impl Context {
    pub fn load(settings: Settings) -> Result<Context, Error> {
        let points = Arc::default();
        let seen = settings.read_inputs(&points).into();
        Ok(Context { current: settings.load(&points)?.into(), points, seen, settings })
    }

    /// Fetches the revocation lists that are due, and loads everything again if anything has
    /// changed. After a failure the old files stay in use.
    pub fn renew(&self) -> Option<Result<(), Error>> {
        self.points.refresh();
        let inputs = self.settings.read_inputs(&self.points);
        let has_changed = std::mem::replace(&mut *lock(&self.seen), inputs.clone()) != inputs;
        has_changed.then(|| self.settings.load(&self.points).map(|it| *lock(&self.current) = it))
    }

    pub fn accept(&self) -> io::Result<Tunnel> {
        Ok(Tunnel::new(ServerConnection::new(self.server()?).map_err(io::Error::other)?.into()))
    }

    pub async fn accept_async<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        stream: S,
    ) -> io::Result<server::TlsStream<S>> {
        TlsAcceptor::from(self.server()?).accept(stream).await.map_err(explain)
    }

    /// Whom a chain names, if these settings would let a client in with it. The caller must know
    /// that the client holds its key.
    pub fn vouch_for(&self, chain: &[CertificateDer<'_>]) -> Option<Peer> {
        let (own, others) = chain.split_first()?;
        let trust = Arc::clone(&lock(&self.current).trust);
        let asks = self.settings.client_auth != ClientAuth::None;
        trust.verify(own, others, Purpose::Client).ok().filter(|()| asks)?;
        Some(Peer::of(&parse(own).ok()?))
    }

    pub fn connect(&self, address: IpAddr, expected: Expected) -> io::Result<Tunnel> {
        let (config, name) = self.client(address, expected);
        Ok(Tunnel::new(ClientConnection::new(config, name).map_err(io::Error::other)?.into()))
    }

    /// As [`Self::connect`], on a blocking stream. [`explain`] puts its errors into words.
    pub fn connect_over<S: io::Read + io::Write>(
        &self,
        address: IpAddr,
        expected: Expected,
        stream: S,
    ) -> io::Result<impl io::Read + io::Write + use<S>> {
        let (config, name) = self.client(address, expected);
        let connection = ClientConnection::new(config, name).map_err(io::Error::other)?;
        Ok(rustls::StreamOwned::new(connection, stream))
    }

    pub async fn connect_async<S: AsyncRead + AsyncWrite + Unpin>(
        &self,
        address: IpAddr,
        expected: Expected,
        stream: S,
    ) -> io::Result<client::TlsStream<S>> {
        let (config, name) = self.client(address, expected);
        TlsConnector::from(config).connect(name, stream).await.map_err(explain)
    }

    fn server(&self) -> io::Result<Arc<ServerConfig>> {
        lock(&self.current).server.clone().ok_or_else(|| io::Error::other("there is no key store"))
    }

    fn client(
        &self,
        address: IpAddr,
        expected: Expected,
    ) -> (Arc<ClientConfig>, ServerName<'static>) {
        // Only for a proxy that routes by it. The verifier has its own copy.
        let name = match &expected {
            Expected::Host(host) => ServerName::try_from(host.clone()).ok(),
            _ => None,
        };
        let sides = lock(&self.current);
        let (mut config, call) =
            (sides.client.clone(), Call(sides.trust.clone(), expected, address));
        config.dangerous().set_certificate_verifier(Arc::new(call));
        (config.into(), name.unwrap_or(address.into()))
    }
}

impl Settings {
    /// Contents and not times, since a renewal may swap a symbolic link or keep the time.
    fn read_inputs(&self, points: &DistributionPoints) -> Vec<Option<Vec<u8>>> {
        let lists = if let Revocation::InFile(path) = &self.revocation { Some(path) } else { None };
        let files = self.key_store.iter().chain(&self.trust_store).flat_map(Store::files);
        let files = files.chain(lists).map(|path| store::read(path).ok());
        files.chain(points.lists().into_iter().map(Some)).collect()
    }

    /// Sessions are never resumed, so every connection's certificate is judged as of now.
    fn load(&self, points: &Arc<DistributionPoints>) -> Result<Sides, Error> {
        let (provider, versions) = self.algorithms()?;
        let own = self.key_store.as_ref().map(|store| load_own(store, &provider)).transpose()?;
        let trust = Arc::new(self.load_trust(&provider, points)?);
        // The other side's certificate most likely comes from the same authority.
        if let (Some(points), Some(own)) = (&trust.points, &own) {
            own.cert.iter().for_each(|der| points.note(der));
        }
        let own = own.map(|own| Arc::new(SingleCertAndKey::from(own)));
        const USABLE: &str = "each version has a cipher suite";
        let server = own.clone().map(|own| {
            let builder = ServerConfig::builder_with_provider(provider.clone());
            let builder = builder.with_protocol_versions(&versions).expect(USABLE);
            let builder = match self.client_auth {
                ClientAuth::None => builder.with_no_client_auth(),
                _ => builder.with_client_cert_verifier(trust.clone()),
            };
            let mut config = builder.with_cert_resolver(own);
            config.session_storage = Arc::new(NoServerSessionStorage {});
            config.send_tls13_tickets = 0;
            Arc::new(config)
        });
        let builder = ClientConfig::builder_with_provider(provider);
        let builder = builder.with_protocol_versions(&versions).expect(USABLE);
        // It trusts nobody, until each call gives it a verifier.
        let builder = builder.with_root_certificates(rustls::RootCertStore::empty());
        let mut client = match own {
            Some(own) => builder.with_client_cert_resolver(own),
            None => builder.with_no_client_auth(),
        };
        client.resumption = Resumption::disabled();
        Ok(Sides { server, client, trust })
    }

    /// Without a trust store, nobody is trusted.
    fn load_trust(
        &self,
        provider: &CryptoProvider,
        points: &Arc<DistributionPoints>,
    ) -> Result<Trust, Error> {
        let trusted = self.trust_store.as_ref().map(load_trusted).transpose()?.unwrap_or_default();
        let lists = match &self.revocation {
            Revocation::InFile(path) => load_lists(path)?,
            _ => points.lists(),
        };
        let damaged = || Error("a certificate in the trust store is damaged; remove it".into());
        let subject = |der: &CertificateDer<'_>| {
            Some(DistinguishedName::from(parse(der).ok()?.subject().as_raw().to_vec()))
        };
        let subjects: Vec<_> =
            trusted.iter().map(subject).collect::<Option<_>>().ok_or_else(damaged)?;
        let fits = subjects.iter().map(|it| it.as_ref().len()).sum::<usize>() <= MAX_HINT_BYTES;
        Ok(Trust {
            anchors: Anchors::new(&trusted, &lists).ok_or_else(damaged)?,
            subjects: if fits { subjects } else { Vec::new() },
            algorithms: provider.signature_verification_algorithms,
            is_mandatory: self.client_auth == ClientAuth::Need,
            checks_revocation: !matches!(self.revocation, Revocation::Unchecked),
            points: matches!(self.revocation, Revocation::Published).then(|| Arc::clone(points)),
        })
    }

    fn algorithms(
        &self,
    ) -> Result<(Arc<CryptoProvider>, Vec<&'static SupportedProtocolVersion>), Error> {
        let allows = |list: &[String], name: &str| {
            list.is_empty() || list.iter().any(|listed| listed.eq_ignore_ascii_case(name))
        };
        let mut provider = rustls::crypto::aws_lc_rs::default_provider();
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

fn load_trusted(store: &Store) -> Result<Vec<CertificateDer<'static>>, Error> {
    let certificates = Some(store.open()?.certificates).filter(|all| !all.is_empty());
    let why = "it holds no certificate; add those of the authorities to trust";
    certificates.ok_or_else(|| store.error(why))
}

fn load_lists(path: &std::path::Path) -> Result<Vec<Vec<u8>>, Error> {
    let wrong = |why: &str| Error(format!("{}: {why}", path.display()));
    let lists = store::revocation_lists(store::read(path)?).map_err(|why| wrong(&why))?;
    let are_sound = !lists.is_empty() && lists.iter().all(|der| chain::is_revocation_list(der));
    let why = "it holds no revocation list, or a damaged one; make one with openssl ca -gencrl";
    are_sound.then_some(lists).ok_or_else(|| wrong(why))
}

/// The first key, its certificate, and that one's issuers, in whatever order the file has them.
fn load_own(store: &Store, provider: &CryptoProvider) -> Result<CertifiedKey, Error> {
    let contents = store.open()?;
    let key = contents.keys.into_iter().next().ok_or_else(|| {
        store.error(
            "it holds no private key; add the key to it, or name a PEM key in keyStore.keyLocation",
        )
    })?;
    let key = provider.key_provider.load_private_key(key).map_err(|_| {
        store.error(
            "its key is not RSA of 2048 to 8192 bits, P-256, P-384, P-521 or Ed25519; make another",
        )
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
    Ok(CertifiedKey::new(chain, key))
}
