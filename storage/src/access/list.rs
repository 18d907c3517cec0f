//! A stored ACL, indexed so that a check costs about the same however many entries it has.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::LazyLock;

use hashbrown::DefaultHashBuilder;
use ringkeeper_protocol::{Acl, Put};
use xxhash_rust::xxh3::xxh3_64;

use super::network::{Network, Networks};
use super::{AclEntry, Credential, DIGEST, IP, Identity, SASL, SUPER};

/// An ACL up to this size is copied freely. Larger ones are counted, and stored once a snapshot.
pub(crate) const SMALL_ACL_BYTES: usize = 1280;

/// What follows a digest's user for those who may not see its hash.
const MASK: &str = ":x";

static HASHER: LazyLock<DefaultHashBuilder> = LazyLock::new(DefaultHashBuilder::default);

/// A validated ACL, shared by every node that has it.
#[derive(Debug)]
pub struct AclList {
    pub entries: Vec<AclEntry>,
    /// What `world:anyone` may do, which answers most checks without a look at the entries.
    open_perms: i32,
    /// What all `sasl` entries together allow.
    sasl_perms: i32,
    networks: Networks,
    /// One for each scheme and id but those of `ip`, in the order of [`key`].
    grants: Box<[Grant]>,
    /// On the wire.
    pub(crate) size: usize,
    size_without_hashes: usize,
    pub(crate) digest: u64,
    /// Seeded, since a client could make many lists with one `digest`.
    hash: u64,
}

/// One entry's place in the index.
#[derive(Debug)]
struct Grant {
    tail: u64,
    entry: u32,
    perms: i32,
}

/// An id's last bytes. In a digest they are part of a hash, so they settle nearly every comparison
/// without a look at the name, which may be long.
fn tail(id: &str) -> u64 {
    let bytes = id.as_bytes();
    bytes.last_chunk().map_or(bytes.len() as u64, |last| u64::from_le_bytes(*last))
}

fn key<'a>(grant: &Grant, entries: &'a [AclEntry]) -> (u64, &'a str, &'a str) {
    let entry = &entries[grant.entry as usize];
    (grant.tail, &entry.id, &entry.scheme)
}

/// The user in a digest entry.
fn user_of(entry: &AclEntry) -> Option<&str> {
    entry.id.split_once(':').filter(|_| entry.scheme == DIGEST).map(|(user, _)| user)
}

impl AclList {
    pub(super) fn new(entries: Vec<AclEntry>) -> Self {
        let (mut open_perms, mut sasl_perms) = (0, 0);
        let (mut networks, mut grants) = (Vec::new(), Vec::new());
        for (entry, AclEntry { perms, scheme, id }) in (0..).zip(&entries) {
            sasl_perms |= if scheme == SASL { *perms } else { 0 };
            match scheme.as_str() {
                "world" => open_perms |= perms,
                IP => networks.extend(Network::parse(id).map(|network| (network, *perms))),
                _ => grants.push(Grant { tail: tail(id), entry, perms: *perms }),
            }
        }
        grants.sort_unstable_by_key(|grant| key(grant, &entries));
        grants.dedup_by(|grant, kept| {
            let is_repeat = key(grant, &entries) == key(kept, &entries);
            kept.perms |= if is_repeat { grant.perms } else { 0 };
            is_repeat
        });
        let mut bytes = Vec::new();
        bytes.put_list(Some(&entries), |out, entry| entry.as_wire().encode(out));
        let masked = entries.iter().filter_map(|it| Some((user_of(it)?, &it.id)));
        let size_without_hashes =
            masked.fold(bytes.len(), |size, (user, id)| size + user.len() + MASK.len() - id.len());
        AclList {
            entries,
            open_perms,
            sasl_perms,
            networks: Networks::new(networks),
            grants: grants.into(),
            size: bytes.len(),
            size_without_hashes,
            digest: xxh3_64(&bytes),
            hash: HASHER.hash_one(&bytes),
        }
    }

    /// Whether `who` has any of the permissions in `wanted`.
    #[inline]
    pub fn allows(&self, who: &Identity, wanted: i32) -> bool {
        self.open_perms & wanted != 0
            || who.credentials.iter().any(|held| self.perms_of(held) & wanted != 0)
            || self.networks.perms_of(who.address) & wanted != 0
    }

    fn perms_of(&self, held: &Credential) -> i32 {
        let (scheme, id) = (held.scheme.as_str(), held.id.as_str());
        match (scheme, id) {
            (SUPER, _) => !0,
            // The SASL user of that name stands for every SASL user.
            (SASL, SUPER) => self.sasl_perms,
            _ => {
                let sought = (tail(id), id, scheme);
                let found = self.grants.binary_search_by_key(&sought, |it| key(it, &self.entries));
                found.map_or(0, |at| self.grants[at].perms)
            }
        }
    }

    /// Appends the list as getACL gives it, which takes [`Self::encoded_size`] bytes.
    pub fn encode(&self, shows_hashes: bool, out: &mut Vec<u8>) {
        out.put_list(Some(&self.entries), |out, entry| match user_of(entry) {
            Some(user) if !shows_hashes => {
                Acl::new(entry.perms, DIGEST, &format!("{user}{MASK}")).encode(out);
            }
            _ => entry.as_wire().encode(out),
        });
    }

    pub fn encoded_size(&self, shows_hashes: bool) -> usize {
        if shows_hashes { self.size } else { self.size_without_hashes }
    }

    pub(crate) fn is_large(&self) -> bool {
        self.size > SMALL_ACL_BYTES
    }
}

impl PartialEq for AclList {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other) || (self.hash == other.hash && self.entries == other.entries)
    }
}

impl Eq for AclList {}

impl Hash for AclList {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

#[cfg(test)]
mod tests {
    use std::net::IpAddr;

    use super::*;

    fn bits_of(address: IpAddr) -> String {
        match address {
            IpAddr::V4(address) => format!("4{:032b}", address.to_bits()),
            IpAddr::V6(address) => format!("6{:0128b}", address.to_bits()),
        }
    }

    fn matches(who: &Identity, AclEntry { scheme, id, .. }: &AclEntry) -> bool {
        if let Some((host, bits)) = id.split_once('/') {
            let prefix = &bits_of(host.parse().unwrap())[..=bits.parse().unwrap()];
            return bits_of(who.address).starts_with(prefix);
        }
        who.credentials.iter().any(|held| {
            held.scheme == *scheme && (held.id == *id || (scheme == SASL && held.id == SUPER))
        })
    }

    #[test]
    fn the_index_agrees_with_a_look_at_every_entry() {
        const ADDRESSES: [&str; 6] = ["0.0.0.0", "10.0.0.1", "10.0.9.1", "::", "::1", "a00:1::"];
        const IDS: [&str; 6] = ["", "a", "b", SUPER, "ann:same-tail", "bob:same-tail"];
        let mut rng = fastrand::Rng::with_seed(1);
        let credential = |rng: &mut fastrand::Rng| Credential {
            scheme: rng.choice(["digest", SASL, "x509"]).unwrap().into(),
            id: rng.choice(IDS).unwrap().into(),
        };
        for _ in 0..5000 {
            let entries = (0..rng.u8(..20)).map(|_| {
                let (perms, host) = (1 << rng.u8(..5), rng.choice(ADDRESSES).unwrap());
                let bits = rng.choice([0, 8, 20, 21, 32, 32, 127, 128]).unwrap();
                let Credential { scheme, id } = credential(&mut rng);
                match rng.bool() && (bits <= 32 || host.contains(':')) {
                    true => AclEntry { perms, scheme: IP.into(), id: format!("{host}/{bits}") },
                    false => AclEntry { perms, scheme, id },
                }
            });
            let list = AclList::new(entries.collect());
            let who = Identity {
                address: rng.choice(ADDRESSES).unwrap().parse().unwrap(),
                credentials: (0..rng.u8(..4)).map(|_| credential(&mut rng)).collect(),
            };
            for shows_hashes in [false, true] {
                let mut bytes = Vec::new();
                list.encode(shows_hashes, &mut bytes);
                assert_eq!(bytes.len(), list.encoded_size(shows_hashes));
            }
            for wanted in 1..32 {
                let mut granting = list.entries.iter().filter(|entry| entry.perms & wanted != 0);
                let expected = granting.any(|entry| matches(&who, entry));
                assert_eq!(list.allows(&who, wanted), expected, "{wanted} {who:?} {list:?}");
            }
        }
    }
}
