//! Who a caller is, and what a node's ACL lets them do.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use hashbrown::HashSet;
use ringkeeper_protocol::acl::perms;
use ringkeeper_protocol::{Acl, ErrorCode, Put};
use rkyv::{Archive, Deserialize, Serialize};
use triomphe::Arc;
use xxhash_rust::xxh3::xxh3_64;

use crate::command::Switches;

/// The largest ACL on the wire, after `auth` entries have been expanded.
const MAX_ACL_BYTES: usize = 1 << 20;

pub const DIGEST: &str = "digest";
pub const IP: &str = "ip";
pub const SASL: &str = "sasl";
pub const SUPER: &str = "super";
pub const X509: &str = "x509";

/// Something that a connection has proved about itself.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Credential {
    pub scheme: String,
    pub id: String,
}

impl Credential {
    /// Passes every check.
    pub fn of_super_user() -> Self {
        Credential { scheme: SUPER.into(), id: String::new() }
    }
}

/// The part of an id that may be shown: a digest's hash is as good as a weak password.
pub fn public_part<'a>(scheme: &str, id: &'a str) -> &'a str {
    id.split_once(':').filter(|_| scheme == DIGEST).map_or(id, |(user, _)| user)
}

#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub address: IpAddr,
    pub credentials: Vec<Credential>,
}

impl Identity {
    pub fn anonymous(address: IpAddr) -> Self {
        Identity { address, credentials: Vec::new() }
    }

    pub fn holds(&self, scheme: &str) -> bool {
        self.credentials.iter().any(|held| held.scheme == scheme)
    }

    fn matches(&self, entry: &AclEntry) -> bool {
        if entry.scheme == IP {
            return parse_network(&entry.id).is_some_and(|network| network.holds(self.address));
        }
        self.credentials.iter().any(|held| {
            // The SASL user of that name stands for every SASL user.
            held.scheme == entry.scheme
                && (held.id == entry.id || (held.scheme == SASL && held.id == SUPER))
        })
    }
}

#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct AclEntry {
    pub perms: i32,
    pub scheme: String,
    pub id: String,
}

impl AclEntry {
    pub fn anyone(perms: i32) -> Self {
        AclEntry { perms, scheme: "world".into(), id: "anyone".into() }
    }

    pub fn as_wire(&self) -> Acl<'_> {
        Acl::new(self.perms, &self.scheme, &self.id)
    }
}

/// A validated ACL, shared by every node that has it.
#[derive(Debug, PartialEq, Eq)]
pub struct AclList {
    pub entries: Vec<AclEntry>,
    /// What `world:anyone` may do, which answers most checks without a look at the entries.
    open_perms: i32,
    pub(crate) digest: u64,
}

impl std::hash::Hash for AclList {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        state.write_u64(self.digest);
    }
}

impl AclList {
    fn new(entries: Vec<AclEntry>) -> Self {
        let open = entries.iter().filter(|entry| entry.scheme == "world");
        let open_perms = open.fold(0, |perms, entry| perms | entry.perms);
        let mut bytes = Vec::new();
        bytes.put_list(Some(&entries), |out, entry| entry.as_wire().encode(out));
        AclList { entries, open_perms, digest: xxh3_64(&bytes) }
    }

    /// Whether `who` has any of the permissions in `wanted`.
    #[inline]
    pub fn allows(&self, who: &Identity, wanted: i32) -> bool {
        self.open_perms & wanted != 0
            || who.holds(SUPER)
            || self.entries.iter().any(|entry| entry.perms & wanted != 0 && who.matches(entry))
    }
}

/// Interns ACLs, since a tree has many nodes and few different ACLs.
#[derive(Clone, Debug)]
pub(crate) struct AclTable {
    open: Arc<AclList>,
    lists: HashSet<Arc<AclList>>,
    sweep_at: usize,
}

impl AclTable {
    const FIRST_SWEEP: usize = 1024;

    pub fn new() -> Self {
        let open = Arc::new(AclList::new(vec![AclEntry::anyone(perms::ALL)]));
        AclTable { lists: HashSet::from([open.clone()]), open, sweep_at: Self::FIRST_SWEEP }
    }

    pub fn intern(&mut self, entries: Vec<AclEntry>) -> Arc<AclList> {
        if self.lists.len() >= self.sweep_at {
            self.lists.retain(|list| !list.is_unique());
            self.sweep_at = Self::FIRST_SWEEP.max(2 * self.lists.len());
        }
        self.lists.get_or_insert(Arc::new(AclList::new(entries))).clone()
    }

    /// Validates an ACL from a request, drops repeats and expands `auth` entries.
    pub fn resolve(
        &mut self,
        asked: Option<&[Acl<'_>]>,
        who: &Identity,
        switches: Switches,
    ) -> Result<Arc<AclList>, ErrorCode> {
        let asked = asked.filter(|list| !list.is_empty()).ok_or(ErrorCode::InvalidAcl)?;
        if asked == [Acl::open()] {
            return Ok(self.open.clone());
        }
        let (mut seen, mut entries, mut bytes) = (HashSet::new(), Vec::new(), 0);
        for entry in asked.iter().filter(|&entry| seen.insert(entry)) {
            for (scheme, id) in expand(entry, who, switches)? {
                bytes += 12 + scheme.len() + id.len();
                if bytes > MAX_ACL_BYTES {
                    return Err(ErrorCode::InvalidAcl);
                }
                entries.push(AclEntry { perms: entry.perms, scheme: scheme.into(), id: id.into() });
            }
        }
        Ok(self.intern(entries))
    }
}

/// The schemes and ids that one requested entry stands for.
fn expand<'a>(
    entry: &'a Acl<'_>,
    who: &'a Identity,
    switches: Switches,
) -> Result<Vec<(&'a str, &'a str)>, ErrorCode> {
    let scheme = entry.scheme.as_deref().ok_or(ErrorCode::InvalidAcl)?;
    if scheme == "auth" {
        let proved = who.credentials.iter().filter(|held| held.scheme != SUPER);
        let proved: Vec<_> = proved.map(|held| (&*held.scheme, &*held.id)).collect();
        return if proved.is_empty() { Err(ErrorCode::InvalidAcl) } else { Ok(proved) };
    }
    let is_valid: fn(&str) -> bool = match scheme {
        "world" => |id| id == "anyone",
        // Java's `split` drops empty parts at the end.
        DIGEST => |id| id.trim_end_matches(':').split(':').count() == 2,
        IP => |id| parse_network(id).is_some(),
        SASL if switches.has(Switches::SASL_SCHEME) => is_principal,
        X509 if switches.has(Switches::X509_SCHEME) => is_distinguished_name,
        _ => return Err(ErrorCode::InvalidAcl),
    };
    let id = entry.id.as_deref().ok_or(ErrorCode::MarshallingError)?;
    if is_valid(id) { Ok(vec![(scheme, id)]) } else { Err(ErrorCode::InvalidAcl) }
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

struct Network {
    address: IpAddr,
    bits: u32,
}

impl Network {
    fn holds(&self, address: IpAddr) -> bool {
        let common_bits = match (self.address, address) {
            (IpAddr::V4(a), IpAddr::V4(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            (IpAddr::V6(a), IpAddr::V6(b)) => (a.to_bits() ^ b.to_bits()).leading_zeros(),
            _ => return false,
        };
        common_bits >= self.bits
    }
}

fn parse_network(id: &str) -> Option<Network> {
    let (host, bits) = id.split_once('/').map_or((id, None), |(host, bits)| (host, Some(bits)));
    let (address, width) = if host.contains('.') {
        // ZooKeeper allows leading zeros, which the standard parser refuses.
        let octets: Vec<u8> =
            host.split('.').map(|part| part.parse().ok()).collect::<Option<_>>()?;
        (Ipv4Addr::from(<[u8; 4]>::try_from(octets).ok()?).into(), 32)
    } else {
        (host.parse::<Ipv6Addr>().ok()?.into(), 128)
    };
    let bits = bits.map_or(Some(width), |bits| bits.parse().ok())?;
    (bits <= width).then_some(Network { address, bits })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ip_allows(id: &str, address: &str) -> Result<bool, ErrorCode> {
        let who = Identity::anonymous(address.parse().unwrap());
        let list = AclTable::new().resolve(
            Some(&[Acl::new(perms::READ, IP, id)]),
            &who,
            Switches::default(),
        )?;
        Ok(list.allows(&who, perms::READ))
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

    #[test]
    fn unused_lists_are_swept() {
        let mut table = AclTable::new();
        let kept = table.intern(vec![AclEntry::anyone(-1)]);
        for perms in 0..10_000 {
            table.intern(vec![AclEntry::anyone(perms)]);
        }
        assert!(table.lists.len() <= AclTable::FIRST_SWEEP);
        assert!(Arc::ptr_eq(&kept, &table.intern(vec![AclEntry::anyone(-1)])));
    }
}
