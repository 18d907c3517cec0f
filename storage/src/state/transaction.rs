//! The changes that one zxid makes to the tree. Nothing here checks whether they are allowed.

use hashbrown::HashMap;
use ringkeeper_protocol::{Stat, Zxid, path};
use triomphe::Arc;

use super::nodes::Nodes;
use super::quotas::Excess;
use super::subtrees::Usage;
use crate::access::AclList;
use crate::changes::Change;
use crate::tree::{Children, Content, Counters, Kind, Node, WARMED};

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
    edited: Vec<Box<str>>,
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
    originals: HashMap<Box<str>, Option<Node>>,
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
                Some(node) => self.nodes.put(&node),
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
        path: &str,
        data: Option<&[u8]>,
        acl: Arc<AclList>,
        kind: Kind,
    ) -> Node {
        let zxid = self.zxid;
        self.edit_parent(path, |children, counters| {
            children.insert(path::name(path));
            // The counter sticks at its limit, and `pzxid` with it, as in ZooKeeper.
            if let Some(count) = counters.created_children.checked_add(1) {
                (counters.created_children, counters.pzxid) = (count, zxid);
                warn_if_running_out(path, count);
            }
        });
        let node = Node::new(path, data, acl, kind, zxid, self.time_ms);
        self.put(&node);
        self.changes.push(Change::Created(node.clone()));
        let recounted = self.nodes.recounted(path);
        self.update(recounted);
        self.charge(path, [1, node.data_len() as i64]);
        node
    }

    /// Deletes a node that exists and has no children.
    pub fn delete(&mut self, path: &str) {
        self.unlink(path);
        self.unlist(path, [path::name(path)].into_iter());
    }

    /// The same for many. Where siblings come together, their parent changes once.
    pub fn delete_all(&mut self, nodes: &[Node]) {
        self.changes.reserve(nodes.len());
        let are_siblings =
            |one: &Node, next: &Node| path::parent(one.path()) == path::parent(next.path());
        for siblings in nodes.chunk_by(are_siblings) {
            for some in siblings.chunks(WARMED) {
                (some.len() > 1).then(|| self.nodes.tree.warm(some.iter().map(Node::path)));
                some.iter().for_each(|node| self.unlink(node.path()));
            }
            self.unlist(siblings[0].path(), siblings.iter().map(Node::name));
        }
    }

    /// All of a delete but its parent's part.
    fn unlink(&mut self, path: &str) {
        let node = self.nodes.remove(path).expect("the caller has found it");
        self.remember(path, Some(&node));
        self.charge(path, [-1, -(node.data_len() as i64)]);
        self.changes.push(Change::Deleted(node));
    }

    /// Takes `names` from the parent of `child`.
    fn unlist<'n>(&mut self, child: &str, names: impl ExactSizeIterator<Item = &'n str>) {
        let zxid = self.zxid;
        self.edit_parent(child, |children, counters| {
            match names.len() == children.len() {
                true => *children = Children::default(),
                false => children.remove(names),
            }
            counters.pzxid = zxid;
        });
    }

    /// What `node` would become if this transaction set its data.
    pub fn revised(&self, node: &Node, data: Option<&[u8]>, version: i32) -> Node {
        node.with_content(Content { data, version, mzxid: self.zxid, mtime: self.time_ms })
    }

    /// Stores `node`, which is [`Self::revised`].
    pub fn set_data(&mut self, node: Node) -> Stat {
        let old_length = self.put(&node).map_or(0, |old| old.data_len());
        let stat = node.stat();
        self.charge(node.path(), [0, i64::from(stat.data_length) - old_length as i64]);
        self.changes.push(Change::DataSet(node));
        stat
    }

    pub fn set_acl(&mut self, path: &str, acl: Arc<AclList>) -> Stat {
        let mut node = self.nodes.tree.get(path).expect("the caller has found it").clone();
        node.set_acl(acl, node.counters().aversion.wrapping_add(1));
        let stat = node.stat();
        self.update(Some(node));
        stat
    }

    #[inline]
    fn charge(&mut self, path: &str, growth: Usage) {
        self.update(self.nodes.charged(path, growth, self.has_limits));
    }

    /// Stores a version that fires no event: one with another ACL, or as in ZooKeeper a quota's
    /// usage, which has no version or zxid of its own either.
    #[inline]
    fn update(&mut self, node: Option<Node>) {
        if let Some(node) = node {
            self.edited.push(node.path().into());
            self.put(&node);
        }
    }

    fn put(&mut self, node: &Node) -> Option<Node> {
        let before = self.nodes.put(node);
        self.remember(node.path(), before.as_ref());
        before
    }

    fn edit_parent(&mut self, child: &str, change: impl FnOnce(&mut Children, &mut Counters)) {
        let path = parent_of(child);
        if let Some(parent) = self.undo.as_ref().and_then(|_| self.nodes.tree.get(path).cloned()) {
            self.remember(path, Some(&parent));
        }
        self.nodes.edit(path, change);
        if self.edited.last().is_none_or(|last| **last != *path) {
            self.edited.push(path.into());
        }
    }

    #[inline]
    fn remember(&mut self, path: &str, before: Option<&Node>) {
        if let Some(undo) = &mut self.undo
            && !undo.originals.contains_key(path)
        {
            undo.originals.insert(path.into(), before.cloned());
        }
    }
}

fn parent_of(child: &str) -> &str {
    path::ancestors(child).next().expect("the root is neither created nor deleted")
}

/// Takes a new child, and how many its parent has had.
fn warn_if_running_out(child: &str, count: i32) {
    if count == i32::MAX {
        tracing::warn!(
            "{:?} has run out of sequence numbers, so locks and queues under it no longer work; \
             delete and recreate it",
            parent_of(child)
        );
    } else if count >= COUNTER_WARNING && count % COUNTER_WARNING_STEP == 0 {
        tracing::warn!(
            "{:?} has used {count} of its {} sequence numbers; delete and recreate it before \
             they run out",
            parent_of(child),
            i32::MAX
        );
    }
}
