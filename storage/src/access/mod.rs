//! Who a caller is, and what a node's ACL lets them do.

mod list;
mod network;
mod requested;
mod table;

use std::net::IpAddr;

use ringkeeper_protocol::Acl;
use rkyv::{Archive, Deserialize, Serialize};

pub use list::AclList;
pub(crate) use list::SMALL_ACL_BYTES;
pub(crate) use requested::RequestedAcl;
pub(crate) use table::{AclTable, LargeAcls};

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

/// A connection's address, and all that it has proved.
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

    /// What the credentials take as the entries of an ACL.
    pub fn size(&self) -> usize {
        self.credentials.iter().map(|held| entry_size(&held.scheme, &held.id)).sum()
    }
}

/// These permissions for this identity.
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

/// Of an ACL's entry on the wire.
fn entry_size(scheme: &str, id: &str) -> usize {
    12 + scheme.len() + id.len()
}
