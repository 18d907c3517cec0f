//! Which certificates a trust store vouches for.
//!
//! webpki judges every ordinary chain. Two kinds that it refuses are common around ZooKeeper, since
//! Java takes them: a certificate that is itself in the store, and one of version 1, which is what
//! `openssl x509 -req` makes when it is given no extensions.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{
    CertificateDer, ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime,
};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::server::{ParsedCertificate, WebPkiClientVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, Error, RootCertStore,
    SignatureScheme,
};
use x509_parser::prelude::{X509Certificate, X509Version};

use crate::certificate::parse;

/// Judges the other side's certificate.
#[derive(Debug)]
pub(crate) struct Trust {
    listed: Vec<CertificateDer<'static>>,
    subjects: Vec<DistinguishedName>,
    authorities: Arc<RootCertStore>,
    /// `None` for a store with no authority in it.
    of_clients: Option<Arc<dyn ClientCertVerifier>>,
    algorithms: WebPkiSupportedAlgorithms,
    is_mandatory: bool,
}

/// A client whose own certificate is listed must not be able to issue others in any name it likes.
fn is_authority(certificate: &X509Certificate<'_>) -> bool {
    match certificate.version() {
        X509Version::V1 => certificate.subject() == certificate.issuer(),
        _ => certificate.is_ca(),
    }
}

impl Trust {
    pub fn new(
        listed: Vec<CertificateDer<'static>>,
        provider: &Arc<CryptoProvider>,
        is_mandatory: bool,
    ) -> Result<Trust, Error> {
        let (mut authorities, mut subjects) = (RootCertStore::empty(), Vec::new());
        for der in &listed {
            let certificate = parse(der)?;
            subjects.push(certificate.subject().as_raw().to_vec().into());
            if is_authority(&certificate) {
                authorities.add(der.clone())?;
            }
        }
        // Clients choose a certificate by these, but the list must fit a handshake message.
        if subjects.iter().map(|name: &DistinguishedName| name.as_ref().len()).sum::<usize>()
            > 16 << 10
        {
            subjects.clear();
        }
        let authorities = Arc::new(authorities);
        let of_clients =
            WebPkiClientVerifier::builder_with_provider(authorities.clone(), provider.clone());
        let (of_clients, algorithms) =
            (of_clients.build().ok(), provider.signature_verification_algorithms);
        Ok(Trust { listed, subjects, authorities, of_clients, algorithms, is_mandatory })
    }

    fn verify(
        &self,
        der: &CertificateDer<'_>,
        now: UnixTime,
        verify_chain: impl FnOnce() -> Result<(), Error>,
    ) -> Result<(), Error> {
        let certificate = parse(der)?;
        if !self.listed.contains(der) {
            if certificate.version() != X509Version::V1 {
                return verify_chain();
            }
            if !self.has_issued(&certificate) {
                return Err(CertificateError::UnknownIssuer.into());
            }
        }
        match (now.as_secs() as i64, certificate.validity()) {
            (now, valid) if now < valid.not_before.timestamp() => {
                Err(CertificateError::NotValidYet.into())
            }
            (now, valid) if now > valid.not_after.timestamp() => {
                Err(CertificateError::Expired.into())
            }
            _ => Ok(()),
        }
    }

    /// Only directly, and only by an authority that has no constraints to be checked.
    fn has_issued(&self, certificate: &X509Certificate<'_>) -> bool {
        self.listed.iter().flat_map(|der| parse(der)).any(|issuer| {
            issuer.subject() == certificate.issuer()
                && is_authority(&issuer)
                && matches!(issuer.name_constraints(), Ok(None))
                && has_signed(
                    &issuer,
                    self.algorithms.all,
                    certificate.tbs_certificate.as_ref(),
                    &certificate.signature_value.data,
                )
        })
    }

    fn verify_tls12(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let offered = self.algorithms.mapping.iter().find(|(scheme, _)| *scheme == signed.scheme);
        let algorithms = offered.map_or(&[][..], |(_, algorithms)| algorithms);
        match has_signed(&parse(der)?, algorithms, message, signed.signature()) {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    fn verify_tls13(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = parse(der)?.tbs_certificate.subject_pki.raw.into();
        rustls::crypto::verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
    }
}

fn has_signed(
    signer: &X509Certificate<'_>,
    algorithms: &[&dyn SignatureVerificationAlgorithm],
    message: &[u8],
    signature: &[u8],
) -> bool {
    let key = SubjectPublicKeyInfoDer::from(signer.public_key().raw);
    webpki::RawPublicKeyEntity::try_from(&key).is_ok_and(|key| {
        algorithms.iter().any(|&with| key.verify_signature(with, message, signature).is_ok())
    })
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
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.verify(own, now, || {
            let verifier = self.of_clients.as_ref().ok_or(CertificateError::UnknownIssuer)?;
            verifier.verify_client_cert(own, intermediates, now).map(drop)
        })?;
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.verify_tls12(message, der, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.verify_tls13(message, der, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

impl ServerCertVerifier for Trust {
    /// The name is left to the caller, because checking it may take a lookup.
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.verify(own, now, || {
            rustls::client::verify_server_cert_signed_by_trust_anchor(
                &ParsedCertificate::try_from(own)?,
                &self.authorities,
                intermediates,
                now,
                self.algorithms.all,
            )
        })?;
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.verify_tls12(message, der, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        der: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.verify_tls13(message, der, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
