//! Whom a certificate names.

use std::net::IpAddr;
use std::sync::Arc;

use rustls::{CertificateError, OtherError};
use x509_parser::asn1_rs::{Tag, ToDer};
use x509_parser::prelude::{AttributeTypeAndValue, GeneralName, X509Certificate};

use crate::Error;

/// The attributes that RFC 2253 has a word for. Java writes any other as its number.
const KEYWORDS: [(&str, &str); 9] = [
    ("2.5.4.3", "CN"),
    ("2.5.4.6", "C"),
    ("2.5.4.7", "L"),
    ("2.5.4.8", "ST"),
    ("2.5.4.9", "STREET"),
    ("2.5.4.10", "O"),
    ("2.5.4.11", "OU"),
    ("0.9.2342.19200300.100.1.1", "UID"),
    ("0.9.2342.19200300.100.1.25", "DC"),
];

pub(crate) fn parse(der: &[u8]) -> Result<X509Certificate<'_>, rustls::Error> {
    match x509_parser::parse_x509_certificate(der) {
        Ok(([], certificate)) => Ok(certificate),
        _ => {
            let why = Error("a certificate in its chain is damaged; make it again".into());
            Err(CertificateError::Other(OtherError(Arc::new(why))).into())
        }
    }
}

/// The other end of a connection, as its certificate describes it.
#[derive(Clone, Debug)]
pub struct Peer {
    /// Exactly as Java's `X500Principal.getName` gives it, since ACLs hold that text.
    pub subject: String,
    /// Its alternative names and addresses, or for want of any its common name.
    pub hosts: Vec<String>,
}

impl Peer {
    pub(crate) fn of(certificate: &X509Certificate<'_>) -> Peer {
        let parts = certificate.subject().iter_rdn();
        let parts = parts.map(|part| part.iter().map(spell).collect::<Vec<_>>().join("+"));
        let mut parts: Vec<_> = parts.collect();
        parts.reverse();
        let names = certificate.subject_alternative_name().ok().flatten();
        let names = names.iter().flat_map(|names| &names.value.general_names);
        let mut hosts: Vec<_> = names.filter_map(host_of).collect();
        if hosts.is_empty() {
            hosts.extend(certificate.subject().iter_common_name().last().and_then(text_of));
        }
        Peer { subject: parts.join(","), hosts }
    }

    /// Whether the certificate is for `host`, or for the address of the connection to it.
    pub fn is_at(&self, host: &str, address: IpAddr) -> bool {
        self.is_host(host) || self.is_host(&address.to_canonical().to_string())
    }

    fn is_host(&self, host: &str) -> bool {
        if let Ok(address) = host.parse::<IpAddr>() {
            return self.hosts.iter().any(|name| name.parse() == Ok(address));
        }
        let host = host.trim_end_matches('.');
        let domain = host.split_once('.').map(|(_, domain)| domain);
        self.hosts.iter().any(|name| match name.strip_prefix("*.") {
            Some(wanted) => domain.is_some_and(|domain| domain.eq_ignore_ascii_case(wanted)),
            None => name.eq_ignore_ascii_case(host),
        })
    }
}

fn host_of(name: &GeneralName<'_>) -> Option<String> {
    match *name {
        GeneralName::DNSName(name) => Some(name.into()),
        GeneralName::IPAddress(bytes) => {
            let four = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            let address = four.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from));
            Some(address.ok()?.to_string())
        }
        _ => None,
    }
}

fn text_of(attribute: &AttributeTypeAndValue<'_>) -> Option<String> {
    let value = attribute.attr_value();
    match value.tag() {
        Tag::Utf8String | Tag::PrintableString | Tag::Ia5String | Tag::GeneralString => {
            String::from_utf8(value.data.to_vec()).ok()
        }
        Tag::T61String => Some(value.data.iter().copied().map(char::from).collect()),
        Tag::BmpString => {
            let (units, []) = value.data.as_chunks() else { return None };
            char::decode_utf16(units.iter().copied().map(u16::from_be_bytes))
                .map(Result::ok)
                .collect()
        }
        _ => None,
    }
}

fn spell(attribute: &AttributeTypeAndValue<'_>) -> String {
    let number = attribute.attr_type().to_id_string();
    let keyword = KEYWORDS.iter().find(|(known, _)| *known == number).map(|(_, word)| *word);
    let value = keyword.and_then(|_| text_of(attribute)).map(|text| escape(&text));
    let value = value.unwrap_or_else(|| {
        let der = attribute.attr_value().to_der_vec().unwrap_or_default();
        der.iter().fold("#".into(), |hex, byte| format!("{hex}{byte:02x}"))
    });
    format!("{}={value}", keyword.unwrap_or(&number))
}

fn escape(text: &str) -> String {
    const PADDING: [char; 2] = [' ', '\r'];
    let start = text.len() - text.trim_start_matches(PADDING).len();
    let inside = start..text.trim_end_matches(PADDING).len();
    let spelt = text.char_indices().map(|(at, character)| match character {
        '\0' => "\\00".into(),
        _ if ",=+<>#;\"\\".contains(character) || !inside.contains(&at) => format!("\\{character}"),
        _ => character.to_string(),
    });
    spelt.collect()
}
