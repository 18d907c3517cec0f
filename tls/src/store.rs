//! Key stores and trust stores. The format is told by a file's contents, since Java itself reads
//! PKCS12 from files that are named and declared as JKS.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use base64::prelude::*;
use p12_keystore::Pkcs12Archive;
use pkcs8::EncryptedPrivateKeyInfoRef;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::{Error, Secret, jks};

/// Some twenty times the size of a bundle of every public authority.
pub(crate) const MAX_FILE_BYTES: u64 = 4 << 20;
const PEM_BEGIN: &str = "-----BEGIN ";
pub(crate) const WRONG_PASSWORD: &str =
    "the password is wrong, or the file is damaged; correct the store's password";

/// A store's file, and its password.
#[derive(Clone, Debug)]
pub struct Store {
    pub path: PathBuf,
    /// A second PEM file, for a key that is kept apart from its certificate.
    pub key_path: Option<PathBuf>,
    pub password: Password,
}

/// Where a store's password is.
#[derive(Clone, Debug)]
pub enum Password {
    Given(Secret),
    InFile(PathBuf),
}

/// What a store holds.
#[derive(Default)]
pub struct Contents {
    pub keys: Vec<PrivateKeyDer<'static>>,
    pub certificates: Vec<CertificateDer<'static>>,
    pub revocation_lists: Vec<Vec<u8>>,
}

pub(crate) fn read(path: &Path) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes));
    let why = match read {
        Ok(count) if count as u64 == MAX_FILE_BYTES => io::Error::other("it is over 4 MiB"),
        Ok(_) => return Ok(bytes),
        Err(error) => error,
    };
    Err(Error(format!("cannot read {}: {why}; check the path", path.display())))
}

impl Store {
    /// A store that needs no password.
    pub fn at(path: PathBuf) -> Store {
        Store { path, key_path: None, password: Password::Given(Secret::default()) }
    }

    pub(crate) fn files(&self) -> impl Iterator<Item = &PathBuf> {
        let password_file = match &self.password {
            Password::InFile(path) => Some(path),
            Password::Given(_) => None,
        };
        password_file.into_iter().chain([&self.path]).chain(&self.key_path)
    }

    pub(crate) fn error(&self, why: impl Display) -> Error {
        Error(format!("{}: {why}", self.path.display()))
    }

    pub(crate) fn open(&self) -> Result<Contents, Error> {
        let password = match &self.password {
            Password::Given(secret) => secret.expose().to_owned(),
            Password::InFile(path) => {
                let text = String::from_utf8_lossy(&read(path)?).into_owned();
                text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned()
            }
        };
        let bytes = read(&self.path)?;
        let text = String::from_utf8_lossy(&bytes);
        let contents = if bytes.starts_with(&jks::MAGIC) {
            jks::parse(&bytes, &password).map_err(String::from)
        } else if text.contains(PEM_BEGIN) {
            parse_pem(&text, &password)
        } else {
            parse_pkcs12(&bytes, &password)
        };
        let mut contents = contents.map_err(|why| self.error(why))?;
        if let Some(path) = &self.key_path {
            let keys = parse_pem(&String::from_utf8_lossy(&read(path)?), &password);
            contents.keys = keys.map_err(|why| Error(format!("{}: {why}", path.display())))?.keys;
        }
        Ok(contents)
    }
}

/// Any number as PEM, or one as DER.
pub(crate) fn revocation_lists(bytes: Vec<u8>) -> Result<Vec<Vec<u8>>, String> {
    match String::from_utf8_lossy(&bytes) {
        text if text.contains(PEM_BEGIN) => Ok(parse_pem(&text, "")?.revocation_lists),
        _ => Ok(vec![bytes]),
    }
}

fn parse_pkcs12(bytes: &[u8], password: &str) -> Result<Contents, String> {
    let archive = Pkcs12Archive::from_pkcs12(bytes, password).map_err(|error| match error {
        p12_keystore::error::Error::MacError(_) => WRONG_PASSWORD,
        _ => {
            "it cannot be read as PEM, PKCS12 or JKS; convert it with keytool -importkeystore \
             -srckeystore FILE -destkeystore NEW.p12 -deststoretype PKCS12"
        }
    })?;
    let keys =
        archive.keys.iter().map(|bag| PrivateKeyDer::Pkcs8(bag.key.as_der().to_vec().into()));
    let certificates = archive.certs.iter().map(|bag| bag.cert.as_der().to_vec().into());
    Ok(Contents {
        keys: keys.collect(),
        certificates: certificates.collect(),
        ..Contents::default()
    })
}

/// rustls's own reader skips an encrypted key, and any block that has been indented.
fn parse_pem(text: &str, password: &str) -> Result<Contents, String> {
    const REENCRYPT: &str = "convert it with openssl pkcs8 -topk8 -v2 aes256 -in KEY -out NEW";
    let mut contents = Contents::default();
    for (number, block) in text.split(PEM_BEGIN).enumerate().skip(1) {
        let damaged = || format!("PEM block {number} is cut short or damaged; copy it again");
        let (label, rest) = block.split_once("-----").ok_or_else(damaged)?;
        let (body, _) = rest.split_once("-----END ").ok_or_else(damaged)?;
        if body.contains("Proc-Type:") {
            return Err(format!("its key is encrypted in OpenSSL's old way; {REENCRYPT}"));
        }
        let der = BASE64_STANDARD.decode(body.split_whitespace().collect::<String>());
        let der = der.map_err(|_| damaged())?;
        match label {
            "CERTIFICATE" => contents.certificates.push(der.into()),
            "X509 CRL" => contents.revocation_lists.push(der),
            "PRIVATE KEY" => contents.keys.push(PrivateKeyDer::Pkcs8(der.into())),
            "RSA PRIVATE KEY" => contents.keys.push(PrivateKeyDer::Pkcs1(der.into())),
            "EC PRIVATE KEY" => contents.keys.push(PrivateKeyDer::Sec1(der.into())),
            "ENCRYPTED PRIVATE KEY" => {
                let info = EncryptedPrivateKeyInfoRef::try_from(der.as_slice()).ok();
                let info = info.filter(|info| info.encryption_algorithm.pbes2().is_some());
                let info = info.ok_or(format!("its key is not encrypted with AES; {REENCRYPT}"))?;
                let key = info.decrypt(password).map_err(|_| WRONG_PASSWORD)?;
                contents.keys.push(PrivateKeyDer::Pkcs8(key.as_bytes().to_vec().into()));
            }
            _ => {}
        }
    }
    Ok(contents)
}
