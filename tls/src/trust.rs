//! What rustls asks about the other side's certificate. [`Anchors`] judges the chain.

use std::net::IpAddr;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};
use webpki::RawPublicKeyEntity;

use crate::certificate::{Peer, parse};
use crate::chain::{Anchors, Purpose};
use crate::fault::{blame, weakness};
use crate::revocation::DistributionPoints;

/// Whom a caller expects to reach.
#[derive(Clone, Debug)]
pub enum Expected {
    /// Only for a question that tells nothing, to a port of this machine.
    Anyone,
    Trusted,
    /// A trusted certificate for this host, or for the address that was dialled.
    Host(String),
}

/// Judges the other side's certificate.
#[derive(Debug)]
pub(crate) struct Trust {
    pub anchors: Anchors,
    /// Clients choose a certificate by these.
    pub subjects: Vec<DistinguishedName>,
    pub algorithms: WebPkiSupportedAlgorithms,
    pub is_mandatory: bool,
    pub checks_revocation: bool,
    pub points: Option<Arc<DistributionPoints>>,
}

/// The same, for one call.
#[derive(Debug)]
pub(crate) struct Call(pub Arc<Trust>, pub Expected, pub IpAddr);

impl Trust {
    pub fn verify(
        &self,
        own: &CertificateDer<'_>,
        others: &[CertificateDer<'_>],
        purpose: Purpose,
    ) -> Result<(), Error> {
        let shown = Vec::from_iter([own].into_iter().chain(others).map(AsRef::as_ref));
        let chain = self.anchors.verify(&shown, purpose, false)?;
        for (depth, der) in chain.iter().enumerate() {
            weakness(der, depth + 1 == chain.len())
                .map_or(Ok(()), |it| Err(blame(der, depth, it)))?;
            self.points.iter().for_each(|points| points.note(der));
        }
        // A pass of its own, since the library looks for lists before it checks any signature.
        if self.checks_revocation {
            self.anchors.verify(&shown, purpose, true)?;
        }
        Ok(())
    }

    /// rustls's own checks take the key only from a certificate of version 3.
    fn verify_signature(
        &self,
        is_tls13: bool,
        (message, der, signed): (&[u8], &CertificateDer<'_>, &DigitallySignedStruct),
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = SubjectPublicKeyInfoDer::from(parse(der)?.tbs_certificate.subject_pki.raw);
        let holds = if is_tls13 {
            verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms).is_ok()
        } else {
            let offered = self.algorithms.mapping.iter().filter(|it| it.0 == signed.scheme);
            RawPublicKeyEntity::try_from(&key).is_ok_and(|key| {
                let mut algorithms = offered.flat_map(|it| it.1);
                algorithms.any(|&it| key.verify_signature(it, message, signed.signature()).is_ok())
            })
        };
        let why = "is not trusted, since the other end lacks its key; check its key store";
        holds.then(HandshakeSignatureValid::assertion).ok_or_else(|| blame(der, 0, why))
    }
}

/// The part that rustls's two traits share.
macro_rules! signature_checks {
    ($this:ident => $trust:expr) => {
        signature_checks!($this => $trust, verify_tls12_signature, false);
        signature_checks!($this => $trust, verify_tls13_signature, true);

        fn supported_verify_schemes(&$this) -> Vec<SignatureScheme> {
            $trust.algorithms.supported_schemes()
        }
    };
    ($this:ident => $trust:expr, $name:ident, $is_tls13:literal) => {
        fn $name(
            &$this,
            message: &[u8],
            der: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            $trust.verify_signature($is_tls13, (message, der, signed))
        }
    };
}

impl ClientCertVerifier for Trust {
    fn client_auth_mandatory(&self) -> bool {
        self.is_mandatory
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.subjects
    }

    fn verify_client_cert(
        &self,
        own: &CertificateDer<'_>,
        others: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.verify(own, others, Purpose::Client).map(|()| ClientCertVerified::assertion())
    }

    signature_checks!(self => self);
}

impl ServerCertVerifier for Call {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        others: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Call(trust, expected, address) = self;
        if !matches!(expected, Expected::Anyone) {
            trust.verify(own, others, Purpose::Server)?;
        }
        if let Expected::Host(host) = expected
            && let peer = Peer::of(&parse(own)?)
            && !peer.is_at(host, *address)
        {
            let why = format!(
                "names {:?}, and not {host}; connect by one of those names, or issue it for this one",
                peer.hosts
            );
            return Err(blame(own, 0, &why));
        }
        Ok(ServerCertVerified::assertion())
    }

    signature_checks!(self => self.0);
}
