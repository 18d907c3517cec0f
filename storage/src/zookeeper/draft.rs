//! A tree in the making. A fuzzy snapshot is a mixture of moments, so until the log has been
//! replayed over it a node may lack its parent or its ACL.
//!
//! Most nodes are linked, checked and summed once, as they are read and while they are in the
//! processor's cache. The doubtful ones, and those that the log touches, wait until the end.

use std::collections::{BTreeMap, BTreeSet};

use hashbrown::HashSet;
use ringkeeper_protocol::acl::perms;
use ringkeeper_protocol::{SessionId, Zxid, path};
use sha2::{Digest, Sha256};
use triomphe::Arc;

use super::log_file::{Change, Transaction};
use super::{owner_of, password_of};
use crate::access::{AclEntry, AclList, DIGEST, IP, SASL, X509};
use crate::state::indexer::Indexer;
use crate::state::nodes::Nodes;
use crate::state::{Session, Sessions};
use crate::tree::{Content, Counters, Kind, Node};

/// The nodes and sessions that an import has read so far.
pub(super) struct Draft {
    nodes: Nodes,
    /// The nodes that are yet to be checked, and that their parents may not list.
    loose: HashSet<Box<str>>,
    /// ZooKeeper's digest of all the others.
    settled_digest: u64,
    /// The latest change that any node of the snapshot shows.
    latest_zxid: Zxid,
    /// Each with its timeout.
    pub sessions: BTreeMap<SessionId, i32>,
    /// Has no entries, which no real ACL can.
    pub unknown_acl: Arc<AclList>,
}

fn foreign_schemes(node: &Node) -> impl Iterator<Item = &String> {
    let schemes = node.acl().entries.iter().map(|entry| &entry.scheme);
    schemes.filter(|one| !["world", DIGEST, IP, SASL, X509].contains(&one.as_str()))
}

fn may_adopt(parent: &Node, child: &str) -> bool {
    let is_path = child.starts_with('/') && !child.ends_with('/') && !child.contains("//");
    is_path && parent.owner().is_none()
}

fn parent_of(path: &str) -> Option<&str> {
    path::ancestors(path).next()
}

fn lists(parent: &Node, child: &str) -> bool {
    may_adopt(parent, child)
        && parent.children().is_some_and(|children| children.contains(path::name(child)))
}

impl Draft {
    pub fn bare() -> Self {
        let (loose, settled_digest, latest_zxid, sessions) = Default::default();
        let mut nodes = Nodes::bare();
        let unknown_acl = nodes.acls.intern(Vec::new());
        Draft { nodes, loose, settled_digest, latest_zxid, sessions, unknown_acl }
    }

    /// Adds the built-in nodes that are missing: all for a log with no snapshot, or 3.4's config.
    pub fn add_built_in(&mut self) {
        let fresh = Nodes::built_in("");
        for model in path::BUILT_IN.into_iter().filter_map(|name| fresh.tree.get(name)) {
            if self.nodes.tree.get(model.path()).is_none() {
                let acl = self.acl(model.acl().entries.clone());
                let mut node =
                    Node::new(model.path(), Some(b""), acl, Kind::Persistent, Zxid(0), 0);
                node.set_counters(model.counters());
                self.put(node);
            }
        }
    }

    pub fn config(&self) -> String {
        let data = self.nodes.tree.get(path::CONFIG).and_then(|node| node.data());
        String::from_utf8_lossy(data.unwrap_or_default()).into_owned()
    }

    /// ZooKeeper lets anyone do anything to a node whose ACL is empty.
    pub fn acl(&mut self, mut entries: Vec<AclEntry>) -> Arc<AclList> {
        if entries.is_empty() {
            entries.push(AclEntry::anyone(perms::ALL));
        }
        self.nodes.acls.intern(entries)
    }

    /// Accounts for a node of the snapshot, which must then be stored.
    fn settle(&mut self, Branch { mut node, mut children, is_adopted }: Branch) -> Node {
        // Children go into their parents' ordered sets much faster in order.
        if !children.is_empty() {
            children.sort_unstable_by(|one, other| one.path().cmp(other.path()));
            node.edit(|listed, _| children.iter().for_each(|child| listed.insert(child.name())));
        }
        // An ensemble writes its config outside the log.
        if node.path() != path::CONFIG {
            self.latest_zxid = self.latest_zxid.max(node.mzxid()).max(node.counters().pzxid);
        }
        let is_plain = !node.acl().entries.is_empty()
            && foreign_schemes(&node).next().is_none()
            && !path::BUILT_IN.contains(&node.path());
        if is_adopted && is_plain {
            self.settled_digest = self.settled_digest.wrapping_add(digest_of(&node, false));
        } else {
            self.loose.insert(node.path().into());
        }
        node
    }

    /// Must precede any change to the node at `path`. Returns it, if there is one.
    fn loosen(&mut self, path: &str) -> Option<&Node> {
        let node = self.nodes.tree.get(path)?;
        if self.loose.insert(node.path().into()) {
            self.settled_digest = self.settled_digest.wrapping_sub(digest_of(node, false));
        }
        Some(node)
    }

    fn put(&mut self, node: Node) {
        self.remove(node.path());
        self.loose.insert(node.path().into());
        self.nodes.put(&node);
    }

    fn remove(&mut self, path: &str) {
        self.loosen(path);
        let Some(old) = self.nodes.remove(path) else { return };
        self.loose.remove(old.path());
        for name in old.child_names() {
            self.loosen(&format!("{}/{name}", path.trim_end_matches('/')));
        }
        let is_listed =
            |parent: &&str| self.nodes.tree.get(parent).is_some_and(|it| lists(it, path));
        if let Some(parent) = parent_of(path).filter(is_listed) {
            self.nodes.edit(parent, |children, _| children.remove([old.name()]));
        }
    }

    fn edit(&mut self, path: &str, change: impl FnOnce(&mut Node)) {
        if let Some(mut node) = self.loosen(path).cloned() {
            change(&mut node);
            self.nodes.put(&node);
        }
    }

    fn edit_counters(&mut self, path: Option<&str>, change: impl FnOnce(&mut Counters)) {
        if let Some(path) = path.filter(|path| self.loosen(path).is_some()) {
            self.nodes.edit(path, |_, counters| change(counters));
        }
    }

    /// The snapshot may already hold this transaction and later ones. Every change assigns, so
    /// replaying them all in order ends in the right tree whatever it held.
    pub fn replay(&mut self, Transaction { zxid, time_ms, changes, .. }: Transaction<'_>) {
        for change in changes {
            match change {
                Change::Create { path, data, acl, kind, counter } => {
                    let node = Node::new(&path, data, self.acl(acl), kind, zxid, time_ms);
                    self.create(node, counter);
                }
                Change::Delete(path) => self.delete(&path, zxid),
                Change::SetData { path, data, version } => self.edit(&path, |node| {
                    *node =
                        node.with_content(Content { data, version, mzxid: zxid, mtime: time_ms });
                }),
                Change::SetAcl { path, acl, version } => {
                    let acl = self.acl(acl);
                    self.edit(&path, |node| node.set_acl(acl, version));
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
        self.edit_counters(
            parent_of(node.path()),
            |Counters { pzxid, created_children, .. }| {
                let is_new = node.czxid() > *pzxid;
                let counter = counter.unwrap_or(created_children.saturating_add(is_new.into()));
                if counter > *created_children {
                    (*created_children, *pzxid) = (counter, node.czxid());
                }
            },
        );
        self.put(node);
    }

    fn delete(&mut self, path: &str, zxid: Zxid) {
        self.edit_counters(parent_of(path), |counters| counters.pzxid = counters.pzxid.max(zxid));
        self.remove(path);
    }

    fn close(&mut self, session: SessionId, zxid: Zxid) {
        self.sessions.remove(&session);
        let owned: Vec<_> = self.nodes.tree.ephemerals_of(session).cloned().collect();
        owned.iter().for_each(|node| self.delete(node.path(), zxid));
    }

    pub fn latest_zxid(&self) -> Zxid {
        self.latest_zxid
    }

    /// ZooKeeper's digest of the tree.
    pub fn digest(&self) -> u64 {
        let loose = self.loose.iter().filter_map(|path| self.nodes.tree.get(path));
        loose.fold(self.settled_digest, |sum, node| sum.wrapping_add(digest_of(node, false)))
    }

    /// The same under the C locale, where the JVM hashes all but ASCII as question marks.
    pub fn ascii_digest(&self) -> u64 {
        let nodes = self.nodes.tree.index().nodes();
        nodes.fold(0, |sum, node| sum.wrapping_add(digest_of(node, true)))
    }

    /// Deletes the ephemerals whose sessions are gone, as ZooKeeper does when it starts.
    pub fn drop_orphans(&mut self, zxid: Zxid) {
        let (before, owners) = (self.nodes.tree.totals().nodes, self.nodes.tree.owners());
        let gone: Vec<_> = owners.filter(|owner| !self.sessions.contains_key(owner)).collect();
        gone.into_iter().for_each(|owner| self.close(owner, zxid));
        if let count @ 1.. = before - self.nodes.tree.totals().nodes {
            tracing::warn!("left out {count} ephemerals whose sessions had ended");
        }
    }

    /// Returns what is wrong, if the nodes do not make a tree.
    pub fn finish(mut self) -> Result<(Nodes, Sessions), String> {
        self.reset_config();
        let (mut nodes, mut foreign) = (self.nodes, BTreeSet::new());
        let mut loose = Vec::from_iter(self.loose);
        loose.sort_unstable();
        for path in loose {
            let node = nodes.tree.get(&path).expect("a removed node is not loose");
            if node.acl().entries.is_empty() {
                return Err(format!("the ACL of {path:?} is missing"));
            }
            if node.kind() != Kind::Persistent && path::BUILT_IN.contains(&&*path) {
                return Err(format!("the built-in node {path:?} is not persistent"));
            }
            foreign.extend(foreign_schemes(node).cloned());
            match parent_of(&path).and_then(|parent| nodes.tree.get(parent)) {
                _ if &*path == path::ROOT => {}
                Some(parent) if lists(parent, &path) => {}
                Some(parent) if may_adopt(parent, &path) => {
                    let parent = parent.path().to_owned();
                    nodes.edit(&parent, |children, _| children.insert(path::name(&path)));
                }
                _ => return Err(format!("{path:?} has no parent that can have children")),
            }
        }
        if !foreign.is_empty() {
            tracing::warn!(
                "some ACLs use the schemes {foreign:?}, with which no client can authenticate \
                 here; they are kept, so grant those nodes to other identities too"
            );
        }
        nodes.recount_quotas();
        Ok((nodes, sessions_of(self.sessions)))
    }

    /// Members write their own config nodes, which must not make their imports differ.
    fn reset_config(&mut self) {
        let old = self.nodes.tree.get(path::CONFIG).map(|old| old.counters());
        self.remove(path::CONFIG);
        self.add_built_in();
        if let Some(old) = old {
            self.edit_counters(Some(path::CONFIG), |new| {
                *new = Counters { aversion: new.aversion, ..old };
            });
        }
    }
}

/// A node of the snapshot whose children may be yet to come.
struct Branch {
    node: Node,
    children: Vec<Node>,
    /// Whether it is among the children of the branch above.
    is_adopted: bool,
}

/// The nodes from the root down to the last one read. ZooKeeper writes each before its children.
/// Any other order gives the same tree, only more slowly.
pub(super) struct Descent {
    branches: Vec<Branch>,
    settled: Indexer,
}

impl Descent {
    pub fn new() -> Self {
        Descent { branches: Vec::new(), settled: Indexer::new(true) }
    }

    /// Takes the snapshot's next node.
    pub fn advance(&mut self, node: Node, draft: &mut Draft) {
        self.climb_to(parent_of(node.path()), draft);
        let parent = self.branches.last_mut().filter(|it| may_adopt(&it.node, node.path()));
        let is_adopted = parent.map(|it| it.children.push(node.clone())).is_some();
        self.branches.push(Branch { node, children: Vec::new(), is_adopted });
    }

    /// Gives `draft` its nodes. Returns false if a path has come twice.
    pub fn finish(mut self, draft: &mut Draft) -> bool {
        self.climb_to(None, draft);
        self.settled.finish(&mut draft.nodes)
    }

    fn climb_to(&mut self, parent: Option<&str>, draft: &mut Draft) {
        while let Some(complete) = self.branches.pop_if(|it| Some(it.node.path()) != parent) {
            self.settled.add(draft.settle(complete));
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

fn digest_of(node: &Node, is_ascii: bool) -> u64 {
    if node.path().starts_with("/zookeeper/") {
        return 0;
    }
    let mut crc = crc32fast::Hasher::new();
    match node.path() {
        path::ROOT => {}
        path if is_ascii => crc.update(path.replace(|one: char| !one.is_ascii(), "?").as_bytes()),
        path => crc.update(path.as_bytes()),
    }
    crc.update(node.data().unwrap_or_default());
    let Counters { pzxid, aversion, created_children } = node.counters();
    let longs = [node.czxid().0, node.mzxid().0, pzxid.0, node.ctime(), node.mtime()];
    crc.update(longs.map(i64::to_be_bytes).as_flattened());
    let ints = [node.version(), created_children, aversion];
    crc.update(ints.map(i32::to_be_bytes).as_flattened());
    crc.update(&owner_of(node).to_be_bytes());
    crc.finalize().into()
}
