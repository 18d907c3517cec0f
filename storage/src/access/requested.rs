//! An ACL as a request names it. Its size is known before any of it is built.

use hashbrown::HashSet;
use ringkeeper_protocol::{Acl, ErrorCode};

use super::network::Network;
use super::{AclEntry, Credential, DIGEST, IP, Identity, SASL, SUPER, X509, entry_size};
use crate::command::Switches;

/// The largest ACL on the wire, after `auth` entries have been expanded.
const MAX_ACL_BYTES: usize = 1 << 20;
const AUTH: &str = "auth";

/// Valid, and without repeats.
pub(crate) struct RequestedAcl<'a> {
    /// Each with its permissions. `None` stands for all of the caller's identities.
    entries: Vec<(i32, Option<(&'a str, &'a str)>)>,
    who: &'a Identity,
    /// What the `auth` entries take once they are expanded.
    pub auth_bytes: usize,
}

impl<'a> RequestedAcl<'a> {
    pub fn validate(
        asked: &'a [Acl<'_>],
        who: &'a Identity,
        switches: Switches,
    ) -> Result<Self, ErrorCode> {
        let mut acl = RequestedAcl { entries: Vec::new(), who, auth_bytes: 0 };
        let (mut seen, mut named_bytes, mut proved_bytes) = (HashSet::new(), 0, None);
        for entry in asked.iter().filter(|&entry| seen.insert(entry)) {
            let named = validate_entry(entry, switches)?;
            let sum = || proved(who).map(|held| entry_size(&held.scheme, &held.id)).sum();
            match named {
                Some((scheme, id)) => named_bytes += entry_size(scheme, id),
                None => match *proved_bytes.get_or_insert_with(sum) {
                    0 => return Err(ErrorCode::InvalidAcl),
                    bytes => acl.auth_bytes += bytes,
                },
            }
            if named_bytes + acl.auth_bytes > MAX_ACL_BYTES {
                return Err(ErrorCode::InvalidAcl);
            }
            acl.entries.push((entry.perms, named));
        }
        if acl.entries.is_empty() { Err(ErrorCode::InvalidAcl) } else { Ok(acl) }
    }

    pub fn expand(&self) -> Vec<AclEntry> {
        let mut entries = Vec::with_capacity(self.entries.len());
        for &(perms, named) in &self.entries {
            let entry =
                |scheme: &str, id: &str| AclEntry { perms, scheme: scheme.into(), id: id.into() };
            match named {
                Some((scheme, id)) => entries.push(entry(scheme, id)),
                None => entries.extend(proved(self.who).map(|held| entry(&held.scheme, &held.id))),
            }
        }
        entries.shrink_to_fit();
        entries
    }
}

fn proved(who: &Identity) -> impl Iterator<Item = &Credential> {
    who.credentials.iter().filter(|held| held.scheme != SUPER)
}

/// The entry's scheme and id, or `None` for `auth`.
fn validate_entry<'a>(
    entry: &'a Acl<'_>,
    switches: Switches,
) -> Result<Option<(&'a str, &'a str)>, ErrorCode> {
    let scheme = entry.scheme.as_deref().ok_or(ErrorCode::InvalidAcl)?;
    let is_valid: fn(&str) -> bool = match scheme {
        AUTH => return Ok(None),
        "world" => |id| id == "anyone",
        // Java's `split` drops empty parts at the end.
        DIGEST => |id| id.trim_end_matches(':').split(':').count() == 2,
        IP => |id| Network::parse(id).is_some(),
        SASL if switches.has(Switches::SASL_SCHEME) => is_principal,
        X509 if switches.has(Switches::X509_SCHEME) => is_distinguished_name,
        _ => return Err(ErrorCode::InvalidAcl),
    };
    let id = entry.id.as_deref().ok_or(ErrorCode::MarshallingError)?;
    if is_valid(id) { Ok(Some((scheme, id))) } else { Err(ErrorCode::InvalidAcl) }
}

/// Any name without a realm, or `name[/host]@realm`.
fn is_principal(id: &str) -> bool {
    id.split_once('@')
        .is_none_or(|(name, realm)| name.matches('/').count() < 2 && !realm.contains(['/', '@']))
}

/// Checks only that each part has a known attribute. What follows that is compared as text.
fn is_distinguished_name(id: &str) -> bool {
    const KEYWORDS: &str = "CN C L ST S O OU T IP STREET DC DNQUALIFIER DNQ SURNAME GIVENNAME \
                            INITIALS GENERATION EMAIL EMAILADDRESS UID SERIALNUMBER";
    let (mut is_escaped, mut is_quoted) = (false, false);
    let mut parts = id.split_inclusive(|character| {
        let is_plain = !is_escaped;
        is_escaped = is_plain && character == '\\';
        is_quoted ^= is_plain && character == '"';
        is_plain && !is_quoted && ",;+".contains(character)
    });
    parts.all(|part| {
        part.split_once('=').is_some_and(|(attribute, _)| {
            let attribute = attribute.trim().to_ascii_uppercase();
            let mut numbers = attribute.trim_start_matches("OID.").split('.');
            KEYWORDS.split(' ').any(|keyword| keyword == attribute)
                || (attribute.contains('.') && numbers.all(|number| number.parse::<u64>().is_ok()))
        })
    })
}

#[cfg(test)]
mod tests {
    use ringkeeper_protocol::acl::perms;

    use super::*;
    use crate::access::AclList;

    fn ip_allows(id: &str, address: &str) -> Result<bool, ErrorCode> {
        let (who, asked) =
            (Identity::anonymous(address.parse().unwrap()), [Acl::new(perms::READ, IP, id)]);
        let acl = RequestedAcl::validate(&asked, &who, Switches::default())?;
        Ok(AclList::new(acl.expand()).allows(&who, perms::READ))
    }

    #[test]
    fn ip_entries_match_by_prefix_within_one_family() {
        assert_eq!(ip_allows("127.0.0.0/9", "127.127.0.1"), Ok(true));
        assert_eq!(ip_allows("127.0.0.0/9", "127.128.0.1"), Ok(false));
        assert_eq!(ip_allows("127.000.0.01", "127.0.0.1"), Ok(true));
        assert_eq!(ip_allows("0.0.0.0/0", "::1"), Ok(false));
        assert_eq!(ip_allows("::/127", "::1"), Ok(true));
        for bad in ["", "localhost", "1.2.3", "1.2.3.256", "1.2.3.4/33", "1.2.3.4/", "::1/129"] {
            assert_eq!(ip_allows(bad, "::1"), Err(ErrorCode::InvalidAcl), "{bad}");
        }
    }
}
