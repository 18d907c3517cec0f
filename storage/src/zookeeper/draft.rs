//! A tree in the making. A fuzzy snapshot is a mixture of moments, so until the log has been
//! replayed over it a node may lack its parent or its ACL. Nodes are linked only at the end.

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::{HashMap, HashSet};
use ringkeeper_protocol::acl::perms;
use ringkeeper_protocol::{SessionId, Zxid, path};
use sha2::{Digest, Sha256};
use triomphe::Arc;

use super::log_file::{Change, Transaction};
use super::{owner_of, password_of};
use crate::access::{AclEntry, AclList, AclTable, DIGEST, IP, SASL, X509};
use crate::state::nodes::Nodes;
use crate::state::{Session, Sessions};
use crate::tree::{Counters, Kind, Node, NodePath, NodeRef};

/// The nodes and sessions that an import has read so far.
pub(super) struct Draft {
    nodes: HashMap<NodePath, NodeRef>,
    ephemerals: HashMap<SessionId, HashSet<NodePath>>,
    /// Each with its timeout.
    pub sessions: BTreeMap<SessionId, i32>,
    acls: AclTable,
    /// Has no entries, which no real ACL can.
    pub unknown_acl: Arc<AclList>,
}

impl Draft {
    pub fn bare() -> Self {
        let (mut acls, (nodes, ephemerals, sessions)) = (AclTable::new(), Default::default());
        Draft { nodes, ephemerals, sessions, unknown_acl: acls.intern(Vec::new()), acls }
    }

    /// Adds the built-in nodes that are missing: all for a log with no snapshot, or 3.4's config.
    pub fn add_built_in(&mut self) {
        let fresh = Nodes::built_in("");
        for model in path::BUILT_IN.into_iter().filter_map(|name| fresh.tree.get(name)) {
            let acl = self.acl(model.acl().entries.clone());
            let mut node = Node::new(model.path().clone(), acl, Kind::Persistent, Zxid(0), 0);
            node.set_data(Some(b""));
            node.edit_counters(|counters| *counters = model.counters());
            self.nodes.entry(node.path().clone()).or_insert(node.into());
        }
    }

    pub fn node_count(&self) -> usize {
        self.nodes.len()
    }

    pub fn config(&self) -> String {
        let data = self.nodes.get(path::CONFIG).and_then(|node| node.data());
        String::from_utf8_lossy(data.map_or(&[], |data| data)).into_owned()
    }

    /// ZooKeeper lets anyone do anything to a node whose ACL is empty.
    pub fn acl(&mut self, mut entries: Vec<AclEntry>) -> Arc<AclList> {
        if entries.is_empty() {
            entries.push(AclEntry::anyone(perms::ALL));
        }
        self.acls.intern(entries)
    }

    pub fn put(&mut self, node: Node) {
        self.remove(node.path());
        if let Some(owner) = node.owner() {
            self.ephemerals.entry(owner).or_default().insert(node.path().clone());
        }
        self.nodes.insert(node.path().clone(), node.into());
    }

    fn remove(&mut self, path: &str) {
        let owner = self.nodes.remove(path).and_then(|old| old.owner());
        if let Some(owned) = owner.and_then(|owner| self.ephemerals.get_mut(&owner)) {
            owned.remove(path);
        }
    }

    fn get_mut(&mut self, path: &str) -> Option<&mut Node> {
        self.nodes.get_mut(path::canonical(path)).map(NodeRef::make_mut)
    }

    fn parent_mut(&mut self, path: &str) -> Option<&mut Node> {
        self.get_mut(path::parent(path)?)
    }

    /// The snapshot may already hold this transaction and later ones. Every change assigns, so
    /// replaying them all in order ends in the right tree whatever it held.
    pub fn replay(&mut self, Transaction { zxid, time_ms, changes, .. }: Transaction<'_>) {
        for change in changes {
            match change {
                Change::Create { path, data, acl, kind, counter } => {
                    let mut node = Node::new(path.into(), self.acl(acl), kind, zxid, time_ms);
                    node.set_data(data);
                    self.create(node, counter);
                }
                Change::Delete(path) => self.delete(&path, zxid),
                Change::SetData { path, data, version } => {
                    if let Some(node) = self.get_mut(&path) {
                        node.set_data(data);
                        node.set_modified(version, zxid, time_ms);
                    }
                }
                Change::SetAcl { path, acl, version } => {
                    let acl = self.acl(acl);
                    if let Some(node) = self.get_mut(&path) {
                        node.set_acl(acl);
                        node.edit_counters(|counters| counters.aversion = version);
                    }
                }
                Change::OpenSession(id, timeout_ms) => drop(self.sessions.insert(id, timeout_ms)),
                Change::CloseSession(id, listed) => {
                    listed.iter().for_each(|path| self.delete(path, zxid));
                    self.close(id, zxid);
                }
            }
        }
    }

    fn create(&mut self, node: Node, counter: Option<i32>) {
        if let Some(parent) = self.parent_mut(node.path()) {
            parent.edit_counters(|Counters { pzxid, created_children, .. }| {
                let is_new = node.czxid() > *pzxid;
                let counter = counter.unwrap_or(created_children.saturating_add(is_new.into()));
                if counter > *created_children {
                    (*created_children, *pzxid) = (counter, node.czxid());
                }
            });
        }
        self.put(node);
    }

    fn delete(&mut self, path: &str, zxid: Zxid) {
        if let Some(parent) = self.parent_mut(path) {
            parent.edit_counters(|counters| counters.pzxid = counters.pzxid.max(zxid));
        }
        self.remove(path);
    }

    fn close(&mut self, session: SessionId, zxid: Zxid) {
        self.sessions.remove(&session);
        let owned = self.ephemerals.remove(&session).unwrap_or_default();
        owned.iter().for_each(|path| self.delete(path, zxid));
    }

    /// The latest change that any node shows. An ensemble writes its config outside the log.
    pub fn latest_zxid(&self) -> Zxid {
        let logged = self.nodes.values().filter(|node| node.path() != path::CONFIG);
        logged.map(|node| node.mzxid().max(node.counters().pzxid)).max().unwrap_or_default()
    }

    /// ZooKeeper's digest of the tree. It hashes paths in the JVM's default encoding, which under
    /// the C locale turns all but ASCII into question marks.
    pub fn digest(&self, is_ascii: bool) -> u64 {
        let counted = self.nodes.values().filter(|node| !node.path().starts_with("/zookeeper/"));
        counted.fold(0, |sum, node| sum.wrapping_add(digest_of(node, is_ascii).into()))
    }

    /// Deletes the ephemerals whose sessions are gone, as ZooKeeper does when it starts.
    pub fn drop_orphans(&mut self, zxid: Zxid) {
        let before = self.nodes.len();
        let owners = self.ephemerals.keys().copied();
        let gone: Vec<_> = owners.filter(|owner| !self.sessions.contains_key(owner)).collect();
        gone.into_iter().for_each(|owner| self.close(owner, zxid));
        if let count @ 1.. = before - self.nodes.len() {
            tracing::warn!("left out {count} ephemerals whose sessions had ended");
        }
    }

    /// Returns what is wrong, if the nodes do not make a tree.
    pub fn finish(mut self) -> Result<(Nodes, Sessions), String> {
        self.reset_config();
        let mut paths: Vec<_> = self.nodes.keys().cloned().collect();
        // Children go into their parents' ordered sets much faster in order.
        paths.sort_unstable();
        for path in paths.into_iter().filter(|path| path != path::ROOT) {
            let is_path = path.starts_with('/') && !path.ends_with('/') && !path.contains("//");
            let parent = self.parent_mut(&path).filter(|parent| parent.owner().is_none());
            let lost = || format!("{path:?} has no parent that can have children");
            parent.filter(|_| is_path).ok_or_else(lost)?.add_child(path);
        }
        let (mut nodes, mut foreign) = (Nodes::bare(), BTreeSet::new());
        for node in self.nodes.into_values() {
            if node.acl().entries.is_empty() {
                return Err(format!("the ACL of {:?} is missing", node.path()));
            }
            if node.kind() != Kind::Persistent && path::BUILT_IN.contains(&node.path().as_str()) {
                return Err(format!("the built-in node {:?} is not persistent", node.path()));
            }
            let schemes = node.acl().entries.iter().map(|entry| &entry.scheme);
            foreign.extend(
                schemes
                    .filter(|one| !["world", DIGEST, IP, SASL, X509].contains(&&***one))
                    .cloned(),
            );
            nodes.put(node);
        }
        if !foreign.is_empty() {
            tracing::warn!(
                "some ACLs use the schemes {foreign:?}, with which no client can authenticate \
                 here; they are kept, so grant those nodes to other identities too"
            );
        }
        nodes.acls = self.acls;
        nodes.recount_quotas();
        Ok((nodes, sessions_of(self.sessions)))
    }

    /// Members write their own config nodes, which must not make their imports differ.
    fn reset_config(&mut self) {
        let old = self.nodes.remove(path::CONFIG);
        self.add_built_in();
        if let (Some(old), Some(config)) = (old, self.get_mut(path::CONFIG)) {
            config
                .edit_counters(|new| *new = Counters { aversion: new.aversion, ..old.counters() });
        }
    }
}

fn sessions_of(timeouts: BTreeMap<SessionId, i32>) -> Sessions {
    let mut sessions = Sessions::default();
    for (id, timeout_ms) in timeouts {
        let (timeout_ms, password) = (timeout_ms.max(1) as u32, Sha256::digest(password_of(id)));
        let password = password.into();
        sessions.insert(
            id,
            Session { timeout_ms, generation: 0, next_sequence: 0, password, nonce: 0 },
        );
    }
    sessions
}

fn digest_of(node: &Node, is_ascii: bool) -> u32 {
    let mut crc = crc32fast::Hasher::new();
    match node.path().as_str() {
        path::ROOT => {}
        path if is_ascii => crc.update(path.replace(|one: char| !one.is_ascii(), "?").as_bytes()),
        path => crc.update(path.as_bytes()),
    }
    crc.update(node.data().map_or(&[], |data| data));
    let Counters { pzxid, aversion, created_children } = node.counters();
    let longs = [node.czxid().0, node.mzxid().0, pzxid.0, node.ctime(), node.mtime()];
    crc.update(longs.map(i64::to_be_bytes).as_flattened());
    let ints = [node.version(), created_children, aversion];
    crc.update(ints.map(i32::to_be_bytes).as_flattened());
    crc.update(&owner_of(node).to_be_bytes());
    crc.finalize()
}
