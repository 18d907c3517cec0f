//! Certificates, made afresh for each test.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use rustls::crypto::aws_lc_rs;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore};
use tempfile::TempDir;

use crate::Setup;

/// A self-signed certificate that signs others, and a directory for their files.
pub struct Authority {
    pub own: Issued,
    issuer: Issuer<'static, KeyPair>,
    dir: TempDir,
}

/// Both as PEM.
#[derive(Clone)]
pub struct Issued {
    pub certificate: String,
    pub key: String,
}

impl Issued {
    pub fn key_store(&self) -> String {
        format!("{}{}", self.key, self.certificate)
    }
}

fn params(name: &str, hosts: &[&str]) -> CertificateParams {
    let hosts: Vec<_> = hosts.iter().map(ToString::to_string).collect();
    let mut params = CertificateParams::new(hosts).expect("host names");
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

impl Authority {
    pub fn new(name: &str) -> Authority {
        Authority::signed_by_itself(name, IsCa::Ca(BasicConstraints::Unconstrained))
    }

    /// Its certificate does not entitle it to sign others.
    pub fn pretender(name: &str) -> Authority {
        Authority::signed_by_itself(name, IsCa::NoCa)
    }

    fn signed_by_itself(name: &str, is_ca: IsCa) -> Authority {
        let (mut params, key) = (params(name, &[]), KeyPair::generate().expect("a key"));
        params.is_ca = is_ca;
        let certificate = params.self_signed(&key).expect("a certificate").pem();
        Authority {
            own: Issued { certificate, key: key.serialize_pem() },
            issuer: Issuer::new(params, key),
            dir: TempDir::with_prefix("ringkeeper-tls-").expect("a temporary directory"),
        }
    }

    /// For the subject `CN=name`, on 127.0.0.1.
    pub fn issue(&self, name: &str) -> Issued {
        self.issue_for(name, &["127.0.0.1"])
    }

    pub fn issue_for(&self, name: &str, hosts: &[&str]) -> Issued {
        self.sign(&params(name, hosts))
    }

    pub fn issue_expired(&self, name: &str) -> Issued {
        let mut params = params(name, &["127.0.0.1"]);
        params.not_after = rcgen::date_time_ymd(2001, 1, 1);
        self.sign(&params)
    }

    fn sign(&self, params: &CertificateParams) -> Issued {
        let key = KeyPair::generate().expect("a key");
        let certificate = params.signed_by(&key, &self.issuer).expect("a certificate").pem();
        Issued { certificate, key: key.serialize_pem() }
    }

    /// Writes or replaces a file in one step, and returns its path.
    pub fn save(&self, name: &str, text: &str) -> String {
        let [draft, path]: [PathBuf; 2] = ["draft", name].map(|name| self.dir.path().join(name));
        fs::write(&draft, text).and_then(|()| fs::rename(&draft, &path)).expect("a writable file");
        path.display().to_string()
    }

    /// Sets the stores under `prefix`, such as `ssl.`, to `server.pem` and `trusted.pem`.
    pub fn configure(&self, setup: Setup, prefix: &str) -> Setup {
        let key_store = self.save("server.pem", &self.issue("server").key_store());
        let trust_store = self.save("trusted.pem", &self.own.certificate);
        setup
            .set(&format!("{prefix}keyStore.location"), key_store)
            .set(&format!("{prefix}trustStore.location"), trust_store)
    }

    /// A stock rustls client that trusts only this authority. Its key need not be its certificate's.
    pub fn client(&self, own: Option<&Issued>) -> Arc<ClientConfig> {
        let der = |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes()).expect("PEM");
        let mut roots = RootCertStore::empty();
        roots.add(der(&self.own.certificate)).expect("a root");
        let builder = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into());
        let builder = builder.with_safe_default_protocol_versions().expect("a usable provider");
        let builder = builder.with_root_certificates(roots);
        let Some(own) = own else { return builder.with_no_client_auth().into() };
        let key = PrivateKeyDer::from_pem_slice(own.key.as_bytes()).expect("PEM");
        let key = builder.crypto_provider().key_provider.load_private_key(key).expect("a key");
        let own = SingleCertAndKey::from(CertifiedKey::new(vec![der(&own.certificate)], key));
        builder.with_client_cert_resolver(Arc::new(own)).into()
    }
}
