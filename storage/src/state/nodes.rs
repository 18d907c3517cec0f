//! The writable tree, with the totals that only apply keeps.

use std::collections::BTreeSet;

use ringkeeper_protocol::acl::perms;
use ringkeeper_protocol::{Zxid, path, quota};

use crate::access::{AclEntry, AclTable};
use crate::tree::{Kind, Node, NodePath, NodeRef, Tree};

#[derive(Clone, Debug)]
pub(crate) struct Nodes {
    pub tree: Tree,
    pub acls: AclTable,
    /// The wrapping sum of every node's digest.
    pub digest: u64,
    /// Containers and TTL nodes without children: all that the reaper need look at.
    pub reapable: BTreeSet<NodePath>,
    /// The paths that have a quota's limits node.
    pub limited: BTreeSet<String>,
}

fn is_reapable(node: &Node) -> bool {
    matches!(node.kind(), Kind::Container | Kind::Ttl { .. }) && node.children().is_none()
}

impl Nodes {
    pub fn bare() -> Self {
        let (digest, reapable, limited) = Default::default();
        Nodes { tree: Tree::bare(), acls: AclTable::new(), digest, reapable, limited }
    }

    /// The four built-in nodes, with `config` as the data of `/zookeeper/config`.
    pub fn built_in(config: &str) -> Self {
        let mut nodes = Nodes::bare();
        for name in path::BUILT_IN {
            let perms = if name == path::CONFIG { perms::READ } else { perms::ALL };
            let acl = nodes.acls.intern(vec![AclEntry::anyone(perms)]);
            let mut node = Node::new(name.into(), acl, Kind::Persistent, Zxid(0), 0);
            node.set_data(Some(b""));
            if name == path::CONFIG {
                node.set_data(Some(config.as_bytes()));
                node.edit_counters(|counters| counters.aversion = -1);
                node.version = if config.is_empty() { 0 } else { -1 };
            }
            if let Some(parent) = path::ancestors(name).next() {
                nodes.edit(parent, |parent| parent.add_child(node.path.clone()));
            }
            nodes.put(node.into());
        }
        nodes
    }

    pub fn put(&mut self, node: NodeRef) -> Option<NodeRef> {
        self.digest = self.digest.wrapping_add(node.digest());
        let reapable = is_reapable(&node).then(|| node.path.clone());
        let limited = quota::limited_by(&node.path, quota::LIMITS).map(String::from);
        let old = self.tree.put(node);
        old.iter().for_each(|old| self.forget(old));
        self.reapable.extend(reapable);
        self.limited.extend(limited);
        old
    }

    pub fn remove(&mut self, path: &str) -> Option<NodeRef> {
        self.tree.remove(path).inspect(|old| self.forget(old))
    }

    /// Changes anything but a node's path, data and kind. The node is copied only if it is
    /// shared, so a transaction that removes many of its children copies it once.
    pub fn edit(&mut self, path: &str, change: impl FnOnce(&mut Node)) -> NodePath {
        let node = NodeRef::make_mut(self.tree.get_mut(path).expect("the caller has found it"));
        let (old_digest, was_reapable) = (node.digest(), is_reapable(node));
        change(node);
        self.digest = self.digest.wrapping_sub(old_digest).wrapping_add(node.digest());
        match (was_reapable, is_reapable(node)) {
            (false, true) => drop(self.reapable.insert(node.path.clone())),
            (true, false) => drop(self.reapable.remove(&node.path)),
            _ => {}
        }
        node.path.clone()
    }

    fn forget(&mut self, old: &Node) {
        self.digest = self.digest.wrapping_sub(old.digest());
        if is_reapable(old) {
            self.reapable.remove(&old.path);
        }
        if let Some(limited) = quota::limited_by(&old.path, quota::LIMITS) {
            self.limited.remove(limited);
        }
    }
}
