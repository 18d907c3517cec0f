//! Who is asking, and what the ACLs let them see.

use ringkeeper_protocol::acl::perms;
use ringkeeper_protocol::path;
use ringkeeper_storage::Tree;
use ringkeeper_storage::access::{DIGEST, Identity, SUPER};
use ringkeeper_storage::command::Switches;
use ringkeeper_storage::tree::Node;

use crate::config::ClientRules;

/// Has the rights of a client with the same identity.
#[derive(Clone)]
pub struct Viewer {
    identity: Identity,
    is_admitted: bool,
    skips_acls: bool,
}

impl Viewer {
    pub fn new(identity: Identity, rules: &ClientRules) -> Viewer {
        let skips_acls = rules.switches.has(Switches::SKIP_ACL);
        Viewer { is_admitted: rules.auth.admits(&identity), skips_acls, identity }
    }

    /// False if the client would be turned away for lack of a required identity.
    pub fn is_admitted(&self) -> bool {
        self.is_admitted
    }

    pub fn is_super(&self) -> bool {
        self.identity.holds(SUPER)
    }

    pub fn may(&self, node: &Node, permission: i32) -> bool {
        self.is_admitted && (self.skips_acls || node.acl().allows(&self.identity, permission))
    }

    pub fn may_read(&self, node: &Node) -> bool {
        self.may(node, perms::READ)
    }

    /// Whether every name in `path` is in a listing that the viewer may read.
    pub fn may_know_of(&self, tree: &Tree, path: &str) -> bool {
        self.is_admitted
            && path::ancestors(path).flat_map(|above| tree.get(above)).all(|it| self.may_read(it))
    }

    /// False for a digest identity that no ACL names, among the nodes that the viewer could find
    /// from `starts` as a client. So it tells nothing that a client could not find out.
    pub fn is_known_below<'a>(
        &self,
        tree: &'a Tree,
        starts: impl Iterator<Item = &'a str>,
    ) -> bool {
        let digest = self.identity.credentials.iter().find(|it| it.scheme == DIGEST);
        let Some(digest) = digest.filter(|_| !self.is_super()) else { return true };
        let mut unvisited = Vec::from_iter(starts);
        while let Some(path) = unvisited.pop() {
            let Some(node) = tree.get(path).filter(|node| self.may_read(node)) else { continue };
            if node.acl().entries.iter().any(|it| it.scheme == DIGEST && it.id == digest.id) {
                return true;
            }
            unvisited.extend(tree.children_of(node).map(Node::path));
        }
        false
    }

    /// ZooKeeper's test of an administrator: all five permissions on the root.
    pub fn is_administrator(&self, tree: &Tree) -> bool {
        use perms::{ADMIN, CREATE, DELETE, READ, WRITE};
        let root = tree.get(path::ROOT).expect("the root cannot be deleted");
        [READ, WRITE, CREATE, DELETE, ADMIN].into_iter().all(|one| self.may(root, one))
    }
}
