//! The writable tree, with the totals that only apply keeps.

use std::collections::BTreeSet;

use ringkeeper_protocol::acl::perms;
use ringkeeper_protocol::{Zxid, path};

use super::quotas::Limited;
use super::subtrees::Subtrees;
use crate::access::{AclEntry, AclTable, LargeAcls};
use crate::tree::{Children, Content, Counters, Kind, Node, Tree};

/// The tree, and all that must change with it.
#[derive(Clone, Debug)]
pub(crate) struct Nodes {
    pub tree: Tree,
    pub acls: AclTable,
    /// The wrapping sum of every node's digest.
    pub digest: u64,
    /// Containers and TTL nodes without children: all that the reaper need look at.
    pub reapable: BTreeSet<Box<str>>,
    pub(super) limited: Limited,
    pub(super) subtrees: Subtrees,
    pub(super) large_acls: LargeAcls,
}

fn is_reapable(node: &Node) -> bool {
    matches!(node.kind(), Kind::Container | Kind::Ttl { .. }) && node.children().is_none()
}

impl Nodes {
    pub fn bare() -> Self {
        let (digest, reapable, limited, subtrees, large_acls) = Default::default();
        let (tree, acls) = (Tree::bare(), AclTable::new());
        Nodes { tree, acls, digest, reapable, limited, subtrees, large_acls }
    }

    /// The four built-in nodes, with `config` as the data of `/zookeeper/config`.
    pub fn built_in(config: &str) -> Self {
        let mut nodes = Nodes::bare();
        for name in path::BUILT_IN {
            let perms = if name == path::CONFIG { perms::READ } else { perms::ALL };
            let acl = nodes.acls.intern(vec![AclEntry::anyone(perms)]);
            let mut node = Node::new(name, Some(b""), acl, Kind::Persistent, Zxid(0), 0);
            if name == path::CONFIG {
                let (data, version) =
                    (Some(config.as_bytes()), if config.is_empty() { 0 } else { -1 });
                node = node.with_content(Content { data, version, ..node.content() });
                node.set_counters(Counters { aversion: -1, ..node.counters() });
            }
            if let Some(parent) = path::ancestors(name).next() {
                nodes.edit(parent, |children, _| children.insert(node.name()));
            }
            nodes.put(&node);
        }
        nodes
    }

    pub fn put(&mut self, node: &Node) -> Option<Node> {
        self.digest = self.digest.wrapping_add(node.digest());
        node.shared_acl().with_arc(|acl| self.large_acls.add(acl));
        let (path, bytes) = (node.path(), node.data_len() as i64);
        let old = self.tree.put(node.clone());
        match &old {
            Some(old) => {
                self.forget(old);
                self.subtrees.add(path, [0, bytes - old.data_len() as i64]);
            }
            None => {
                self.subtrees.add(path, [1, bytes]);
                self.limited.note(path, true);
            }
        }
        if is_reapable(node) {
            self.reapable.insert(path.into());
        }
        old
    }

    pub fn remove(&mut self, path: &str) -> Option<Node> {
        let old = self.tree.remove(path)?;
        self.forget(&old);
        self.subtrees.add(path, [-1, -(old.data_len() as i64)]);
        self.limited.note(path, false);
        Some(old)
    }

    /// Changes a node's children or counters. The node is copied only if it is shared, so a
    /// transaction that adds or removes many of its children copies it once.
    pub fn edit(&mut self, path: &str, change: impl FnOnce(&mut Children, &mut Counters)) {
        self.tree.edit(path, |node| {
            let (old_digest, was_reapable) = (node.digest(), is_reapable(node));
            node.edit(change);
            self.digest = self.digest.wrapping_sub(old_digest).wrapping_add(node.digest());
            match (was_reapable, is_reapable(node)) {
                (false, true) => drop(self.reapable.insert(node.path().into())),
                (true, false) => drop(self.reapable.remove(node.path())),
                _ => {}
            }
        });
    }

    fn forget(&mut self, old: &Node) {
        self.digest = self.digest.wrapping_sub(old.digest());
        if is_reapable(old) {
            self.reapable.remove(old.path());
        }
        old.shared_acl().with_arc(|acl| self.large_acls.remove(acl));
    }
}
