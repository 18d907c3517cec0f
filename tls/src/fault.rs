//! Saying in words why a handshake failed, and which certificate is at fault.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use aws_lc_sys as lc;
use rustls::{AlertDescription, CertificateError, OtherError};
use x509_parser::oid_registry::{
    OID_KEY_TYPE_DSA, OID_PKCS1_MD5WITHRSAENC, OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA,
};
use x509_parser::public_key::PublicKey;

use crate::Error;
use crate::certificate::{Peer, parse};
use crate::chain::Refusal;

const ECDSA_WITH_SHA1: &str = "1.2.840.10045.4.1";
const MIN_RSA_BITS: usize = 2048;
const MIN_CURVE_BITS: usize = 256;

pub(crate) fn blame(der: &[u8], depth: usize, why: &str) -> rustls::Error {
    let subject = parse(der).map(|certificate| Peer::of(&certificate).subject);
    let text = match (subject, depth) {
        (Ok(subject), 0) => format!("its certificate, for {subject:?}, {why}"),
        (Ok(subject), _) => format!("the certificate of {subject:?} in its chain {why}"),
        (Err(_), _) => format!("certificate {} of its chain is damaged; make it again", depth + 1),
    };
    CertificateError::Other(OtherError(Arc::new(Error(text)))).into()
}

impl From<Refusal> for rustls::Error {
    fn from(Refusal { code, words, der, depth }: Refusal) -> Self {
        let issuer = parse(&der).map(|it| it.issuer().to_string()).unwrap_or_default();
        let why = match code {
            lc::X509_V_ERR_CERT_HAS_EXPIRED => "has expired; renew it".into(),
            lc::X509_V_ERR_CERT_NOT_YET_VALID => "is not valid yet; check the clocks".into(),
            lc::X509_V_ERR_CERT_REVOKED => "has been revoked; issue a new one".into(),
            lc::X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT
            | lc::X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY
            | lc::X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT
            | lc::X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN => format!(
                "is not trusted; add its issuer, {issuer:?}, to the trust store, or if that is an \
                 intermediate to the key store at the other end"
            ),
            lc::X509_V_ERR_CERT_SIGNATURE_FAILURE => weakness(&der, false).map_or_else(
                || format!("is not trusted: it was not signed with the key of {issuer:?}"),
                Into::into,
            ),
            lc::X509_V_ERR_INVALID_CA | lc::X509_V_ERR_KEYUSAGE_NO_CERTSIGN => {
                "is not trusted to issue others; an authority needs CA:TRUE and keyCertSign".into()
            }
            lc::X509_V_ERR_INVALID_PURPOSE => "is for another purpose; issue it for both \
                 clientAuth and serverAuth, with the key usage digitalSignature"
                .into(),
            lc::X509_V_ERR_UNABLE_TO_GET_CRL => format!(
                "cannot be checked, since no revocation list of {issuer:?} has been loaded; put \
                 one in crl.location, or at the certificate's distribution point"
            ),
            lc::X509_V_ERR_CRL_HAS_EXPIRED => format!(
                "cannot be checked, since the revocation list of {issuer:?} has expired; issue a \
                 new list"
            ),
            _ => format!("is refused: {words}"),
        };
        blame(&der, depth, &why)
    }
}

/// What can be forged today. An anchor's own signature shows nothing, and so does not count.
pub(crate) fn weakness(der: &[u8], is_anchor: bool) -> Option<&'static str> {
    let certificate = parse(der).ok()?;
    let (signature, key) = (&certificate.signature_algorithm.algorithm, certificate.public_key());
    let is_forgeable = signature.to_id_string() == ECDSA_WITH_SHA1
        || [OID_PKCS1_MD5WITHRSAENC, OID_PKCS1_SHA1WITHRSA, OID_SHA1_WITH_RSA].contains(signature);
    let is_short = match key.parsed() {
        Ok(PublicKey::RSA(key)) => key.key_size() < MIN_RSA_BITS,
        Ok(PublicKey::EC(key)) => key.key_size() < MIN_CURVE_BITS,
        _ => key.algorithm.algorithm == OID_KEY_TYPE_DSA,
    };
    match () {
        _ if is_forgeable && !is_anchor => {
            Some("is signed with SHA-1 or MD5, which can be forged; issue it again with SHA-256")
        }
        _ if is_short => {
            Some("has a weak key; make one of RSA with 2048 bits or more, or of P-256")
        }
        _ => None,
    }
}

/// Puts an error of a TLS stream into words, and leaves any other as it is.
pub fn explain(error: io::Error) -> io::Error {
    error.downcast::<rustls::Error>().map_or_else(|other| other, in_words)
}

pub(crate) fn in_words(error: rustls::Error) -> io::Error {
    use rustls::Error::*;
    let why: &str = match &error {
        InvalidCertificate(CertificateError::Other(fault)) => &fault.to_string(),
        NoCertificatesPresented => "it has no certificate; give it one that the trust store trusts",
        InvalidMessage(rustls::InvalidMessage::InvalidContentType) => {
            "it does not speak TLS; turn TLS on there, or use a plain-text port"
        }
        PeerIncompatible(_)
        | AlertReceived(AlertDescription::HandshakeFailure | AlertDescription::ProtocolVersion) => {
            "the two ends share no version of TLS, cipher suite or kind of key; compare their \
             enabledProtocols and ciphersuites"
        }
        AlertReceived(AlertDescription::CertificateRequired) => {
            "it demands a certificate; give this end a key store"
        }
        AlertReceived(
            AlertDescription::BadCertificate
            | AlertDescription::CertificateExpired
            | AlertDescription::CertificateRevoked
            | AlertDescription::CertificateUnknown
            | AlertDescription::UnknownCA
            | AlertDescription::UnsupportedCertificate,
        ) => "it refused this end's certificate; its own log says why",
        AlertReceived(alert) => {
            &format!("it ended the TLS connection with alert {}; see its own log", u8::from(*alert))
        }
        InvalidMessage(_) | PeerMisbehaved(_) => "what it sent breaks the rules of TLS",
        _ => &format!("TLS failed: {error}"),
    };
    io::Error::new(ErrorKind::InvalidData, why)
}
