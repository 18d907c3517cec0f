//! Who is asking, and what the ACLs let them see.

use hyper::{StatusCode, header};
use ringkeeper_protocol::acl::perms;
use ringkeeper_protocol::path;
use ringkeeper_storage::Tree;
use ringkeeper_storage::access::{Credential, DIGEST, IP, Identity, SUPER};
use ringkeeper_storage::command::Switches;
use ringkeeper_storage::tree::Node;

use super::Call;
use super::reply::Refusal;
use crate::config::ClientRules;
use crate::shard::auth::digest_identity;

/// Has the rights of a client at the same address, with the same credentials.
#[derive(Clone)]
pub struct Viewer {
    identity: Identity,
    pub has_authenticated: bool,
    /// False if `enforce.auth.enabled` would turn such a client away.
    pub is_admitted: bool,
    skips_acls: bool,
}

impl Viewer {
    /// Takes ZooKeeper's `Authorization: digest user:password`, or `Authorization: ip`.
    pub fn of(call: &Call, rules: &ClientRules) -> Result<Viewer, Refusal> {
        let mut identity = Identity::anonymous(call.peer);
        let given = call.head.headers.get(header::AUTHORIZATION);
        if let Some(given) = given.map(|value| String::from_utf8_lossy(value.as_bytes())) {
            match given.split_once(' ').unwrap_or((&given, "")) {
                (DIGEST, credential) if !credential.is_empty() => {
                    let (proved, is_super) = digest_identity(credential.as_bytes(), rules);
                    identity.credentials.extend(is_super.then(Credential::of_super_user));
                    identity.credentials.push(proved);
                }
                (IP, _) => {}
                _ => return Err(Refusal::new(StatusCode::UNAUTHORIZED, "Not authenticated")),
            }
        }

        Ok(Viewer {
            has_authenticated: given.is_some(),
            is_admitted: identity.holds(SUPER) || rules.auth.admits(&identity),
            skips_acls: rules.switches.has(Switches::SKIP_ACL),
            identity,
        })
    }

    pub fn is_super(&self) -> bool {
        self.identity.holds(SUPER)
    }

    pub fn may(&self, node: &Node, permission: i32) -> bool {
        self.is_admitted && (self.skips_acls || node.acl.allows(&self.identity, permission))
    }

    pub fn may_read(&self, node: &Node) -> bool {
        self.may(node, perms::READ)
    }

    /// Whether every name in `path` is in a listing that the viewer may read.
    pub fn may_know_of(&self, tree: &Tree, path: &str) -> bool {
        self.is_admitted
            && path::ancestors(path).flat_map(|above| tree.get(above)).all(|it| self.may_read(it))
    }

    /// ZooKeeper's test of an administrator: all five permissions on the root.
    pub fn is_administrator(&self, tree: &Tree) -> bool {
        use perms::{ADMIN, CREATE, DELETE, READ, WRITE};
        let root = tree.get(path::ROOT).expect("the root cannot be deleted");
        [READ, WRITE, CREATE, DELETE, ADMIN].into_iter().all(|one| self.may(root, one))
    }
}
