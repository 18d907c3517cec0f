//! The changes that one zxid makes to the tree. Nothing here checks whether they are allowed.

use hashbrown::HashMap;
use ringkeeper_protocol::{Stat, Zxid, path};
use triomphe::Arc;

use super::nodes::Nodes;
use super::quotas::Excess;
use super::subtrees::Usage;
use crate::access::AclList;
use crate::changes::Change;
use crate::tree::{Kind, Node, NodePath, NodeRef, WARMED};

/// From here on, the log warns that a parent's sequence numbers are running out.
const COUNTER_WARNING: i32 = 1 << 30;
const COUNTER_WARNING_STEP: i32 = 1 << 24;

/// The tree, while one request changes it.
pub(super) struct Transaction<'a> {
    pub nodes: &'a mut Nodes,
    pub zxid: Zxid,
    /// False only for entries that were logged under version 1 of the rules.
    pub has_limits: bool,
    time_ms: i64,
    changes: &'a mut Vec<Change>,
    /// Nodes changed in place. Their last versions are announced when the transaction ends.
    edited: Vec<NodePath>,
    undo: Option<Box<Undo>>,
    /// The last quota that a write passed, or would have. Boxed, so that a transaction is small
    /// enough to move without a call.
    pub excess: Option<Box<Excess>>,
}

/// What it takes to roll a failed multi back.
struct Undo {
    changes_before: usize,
    /// What each path held before the transaction. Later versions are not kept, so that they can
    /// change in place.
    originals: HashMap<NodePath, Option<NodeRef>>,
}

impl<'a> Transaction<'a> {
    pub fn begin(
        nodes: &'a mut Nodes,
        last_zxid: &mut Zxid,
        time_ms: i64,
        changes: &'a mut Vec<Change>,
    ) -> Self {
        *last_zxid = last_zxid.next();
        changes.push(Change::Begin(*last_zxid));
        let (edited, undo, excess) = Default::default();
        Transaction {
            nodes,
            zxid: *last_zxid,
            has_limits: true,
            time_ms,
            changes,
            edited,
            undo,
            excess,
        }
    }

    /// Makes [`Self::roll_back`] possible. Only a multi can fail after it has changed something.
    pub fn keep_undo(&mut self) {
        let undo = Undo { changes_before: self.changes.len(), originals: HashMap::new() };
        self.undo = Some(undo.into());
    }

    pub fn roll_back(&mut self) {
        let undo = self.undo.take().expect("keep_undo came first");
        self.changes.truncate(undo.changes_before);
        self.edited.clear();
        for (path, before) in undo.originals {
            match before {
                Some(node) => self.nodes.put(node),
                None => self.nodes.remove(&path),
            };
        }
    }

    #[inline]
    pub fn end(self) {
        let edited = self.edited.iter().filter_map(|path| self.nodes.tree.get(path));
        self.changes.extend(edited.cloned().map(Change::Updated));
    }

    pub fn create(
        &mut self,
        path: NodePath,
        data: Option<&[u8]>,
        acl: Arc<AclList>,
        kind: Kind,
    ) -> NodeRef {
        let zxid = self.zxid;
        self.edit_parent(&path, |parent| {
            parent.add_child(path.clone());
            // The counter sticks at its limit, and `pzxid` with it, as in ZooKeeper.
            if let Some(count) = parent.counters().created_children.checked_add(1) {
                parent.edit_counters(|it| (it.created_children, it.pzxid) = (count, zxid));
                warn_if_running_out(parent);
            }
        });
        let mut node = Node::new(path, acl, kind, zxid, self.time_ms);
        node.set_data(data);
        let node = NodeRef::new(node);
        self.put(node.clone());
        self.changes.push(Change::Created(node.clone()));
        let recounted = self.nodes.recounted(node.path());
        self.update(recounted);
        self.charge(node.path(), [1, node.data_len() as i64]);
        node
    }

    /// Deletes a node that exists and has no children.
    pub fn delete(&mut self, path: &str) {
        let path = self.unlinked(path);
        self.unlist(&[path]);
    }

    /// The same for many. Where siblings come together, their parent changes once.
    pub fn delete_all(&mut self, paths: &[NodePath]) {
        self.changes.reserve(paths.len());
        for siblings in paths.chunk_by(|one, next| path::parent(one) == path::parent(next)) {
            for some in siblings.chunks(WARMED) {
                (some.len() > 1).then(|| self.nodes.tree.warm(some.iter()));
                some.iter().for_each(|path| drop(self.unlinked(path)));
            }
            self.unlist(siblings);
        }
    }

    /// All of a delete but its parent's part.
    fn unlinked(&mut self, path: &str) -> NodePath {
        let node = self.nodes.remove(path).expect("the caller has found it");
        self.remember(node.path(), Some(&node));
        self.charge(path, [-1, -(node.data_len() as i64)]);
        let path = node.path().clone();
        self.changes.push(Change::Deleted(node));
        path
    }

    fn unlist(&mut self, siblings: &[NodePath]) {
        let zxid = self.zxid;
        self.edit_parent(&siblings[0], |parent| {
            parent.remove_children(siblings);
            parent.edit_counters(|counters| counters.pzxid = zxid);
        });
    }

    /// Stores `node`, a copy of an existing one with new data.
    pub fn set_data(&mut self, mut node: Node, version: i32) -> Stat {
        node.set_modified(version, self.zxid, self.time_ms);
        let (stat, node) = (node.stat(), NodeRef::new(node));
        let old_length = self.put(node.clone()).map_or(0, |old| old.data_len());
        let growth = node.data_len() as i64 - old_length as i64;
        self.charge(node.path(), [0, growth]);
        self.changes.push(Change::DataSet(node));
        stat
    }

    pub fn set_acl(&mut self, path: &str, acl: Arc<AclList>) -> Stat {
        let mut node = Node::clone(self.nodes.tree.get(path).expect("the caller has found it"));
        node.set_acl(acl);
        node.edit_counters(|counters| counters.aversion = counters.aversion.wrapping_add(1));
        let stat = node.stat();
        self.update(Some(node.into()));
        stat
    }

    #[inline]
    fn charge(&mut self, path: &str, growth: Usage) {
        self.update(self.nodes.charged(path, growth, self.has_limits));
    }

    /// Stores a version that fires no event: one with another ACL, or as in ZooKeeper a quota's
    /// usage, which has no version or zxid of its own either.
    #[inline]
    fn update(&mut self, node: Option<NodeRef>) {
        if let Some(node) = node {
            self.edited.push(node.path().clone());
            self.put(node);
        }
    }

    fn put(&mut self, node: NodeRef) -> Option<NodeRef> {
        let path = self.undo.is_some().then(|| node.path().clone());
        let before = self.nodes.put(node);
        path.iter().for_each(|path| self.remember(path, before.as_ref()));
        before
    }

    fn edit_parent(&mut self, child: &str, change: impl FnOnce(&mut Node)) {
        let path = path::parent(child).expect("a valid path has a slash");
        if let Some(parent) = self.undo.as_ref().and_then(|_| self.nodes.tree.get(path).cloned()) {
            self.remember(parent.path(), Some(&parent));
        }
        let path = self.nodes.edit(path, change);
        if self.edited.last() != Some(&path) {
            self.edited.push(path);
        }
    }

    fn remember(&mut self, path: &NodePath, before: Option<&NodeRef>) {
        if let Some(undo) = &mut self.undo {
            undo.originals.entry(path.clone()).or_insert_with(|| before.cloned());
        }
    }
}

fn warn_if_running_out(parent: &Node) {
    let count = parent.counters().created_children;
    if count == i32::MAX {
        tracing::warn!(
            "{:?} has run out of sequence numbers, so locks and queues under it no longer work; \
             delete and recreate it",
            parent.path()
        );
    } else if count >= COUNTER_WARNING && count % COUNTER_WARNING_STEP == 0 {
        tracing::warn!(
            "{:?} has used {count} of its {} sequence numbers; delete and recreate it before \
             they run out",
            parent.path(),
            i32::MAX
        );
    }
}
