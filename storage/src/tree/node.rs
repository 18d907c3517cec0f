//! One node. Once shared it never changes, so any core may read it.

use arcstr::ArcStr;
use imbl::OrdSet;
use ringkeeper_protocol::{SessionId, Stat, Zxid, path};
use triomphe::Arc;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::access::AclList;

/// A node, as trees and change lists share it.
pub type NodeRef = Arc<Node>;
/// A full path, stored once and shared by its node and its parent's set of children.
pub type NodePath = ArcStr;
/// A node's data, which its versions share.
pub type Data = Arc<[u8]>;

/// What ends a node's life, besides a delete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Persistent,
    Ephemeral(SessionId),
    Container,
    Ttl { ttl_ms: i64 },
}

/// The paths of a node's children, in order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Children {
    /// Siblings share their parent's path, so this is also the order of their names.
    pub paths: OrdSet<NodePath>,
    /// The names' total length, which gives a reply's size without a walk.
    pub name_bytes: usize,
}

/// The fields that stay as a node was created with, until it gets a child or another ACL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counters {
    pub pzxid: Zxid,
    pub aversion: i32,
    /// How many children were ever created here: the next sequence number.
    pub created_children: i32,
}

/// Kept apart, because most nodes are plain leaves, which need none of it.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Extras {
    /// Never `Ephemeral`: a lock's node should cost no second allocation.
    kind: Kind,
    counters: Counters,
    children: Children,
}

/// A znode: its path, data and ACL, and all that its `Stat` is made from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    path: NodePath,
    acl: Arc<AclList>,
    czxid: Zxid,
    mzxid: Zxid,
    ctime: i64,
    mtime: i64,
    version: i32,
    data: Option<Data>,
    /// Saves hashing the data again each time a child changes.
    data_digest: u32,
    owner: SessionId,
    /// `None` whenever it would equal [`Node::plain_extras`], so that equal nodes compare equal.
    extras: Option<Box<Extras>>,
}

// With its reference count a node fills one of the allocator's size classes. The next is 112.
const _: () = assert!(size_of::<usize>() + size_of::<Node>() <= 96);

impl Node {
    /// A node with null data, as the transaction `zxid` at `time_ms` creates it.
    pub fn new(path: NodePath, acl: Arc<AclList>, kind: Kind, zxid: Zxid, time_ms: i64) -> Self {
        let mut node = Node {
            path,
            acl,
            czxid: zxid,
            mzxid: zxid,
            ctime: time_ms,
            mtime: time_ms,
            version: 0,
            data: None,
            data_digest: 0,
            owner: SessionId::NONE,
            extras: None,
        };
        match kind {
            Kind::Persistent => {}
            Kind::Ephemeral(session) => node.owner = session,
            Kind::Container | Kind::Ttl { .. } => node.edit_extras(|extras| extras.kind = kind),
        }
        node
    }

    #[inline]
    pub fn path(&self) -> &NodePath {
        &self.path
    }

    #[inline]
    pub fn acl(&self) -> &Arc<AclList> {
        &self.acl
    }

    #[inline]
    pub fn czxid(&self) -> Zxid {
        self.czxid
    }

    #[inline]
    pub fn mzxid(&self) -> Zxid {
        self.mzxid
    }

    #[inline]
    pub fn ctime(&self) -> i64 {
        self.ctime
    }

    #[inline]
    pub fn mtime(&self) -> i64 {
        self.mtime
    }

    #[inline]
    pub fn version(&self) -> i32 {
        self.version
    }

    /// Records a change of its data by the transaction `zxid`.
    pub fn set_modified(&mut self, version: i32, zxid: Zxid, time_ms: i64) {
        (self.version, self.mzxid, self.mtime) = (version, zxid, time_ms);
    }

    pub(crate) fn set_acl(&mut self, acl: Arc<AclList>) {
        self.acl = acl;
    }

    fn plain_counters(&self) -> Counters {
        Counters { pzxid: self.czxid, aversion: 0, created_children: 0 }
    }

    fn plain_extras(&self) -> Extras {
        let counters = self.plain_counters();
        Extras { kind: Kind::Persistent, counters, children: Children::default() }
    }

    fn edit_extras(&mut self, change: impl FnOnce(&mut Extras)) {
        let plain = self.plain_extras();
        if let Some(extras) = &mut self.extras {
            change(extras);
            self.extras.take_if(|extras| **extras == plain);
        } else {
            let mut extras = plain.clone();
            change(&mut extras);
            self.extras = (extras != plain).then(|| extras.into());
        }
    }

    pub fn kind(&self) -> Kind {
        let unowned = self.extras.as_ref().map_or(Kind::Persistent, |extras| extras.kind);
        self.owner().map_or(unowned, Kind::Ephemeral)
    }

    #[inline]
    pub fn counters(&self) -> Counters {
        self.extras.as_ref().map_or(self.plain_counters(), |extras| extras.counters)
    }

    pub fn edit_counters(&mut self, change: impl FnOnce(&mut Counters)) {
        self.edit_extras(|extras| change(&mut extras.counters));
    }

    pub fn data(&self) -> Option<&Data> {
        self.data.as_ref()
    }

    pub fn data_len(&self) -> usize {
        self.data.as_ref().map_or(0, |data| data.len())
    }

    /// This node with other data. Nothing else differs.
    pub fn with_data(&self, data: Option<&[u8]>) -> Node {
        let mut node = Node {
            path: self.path.clone(),
            acl: self.acl.clone(),
            extras: self.extras.clone(),
            data: None,
            ..*self
        };
        node.set_data(data);
        node
    }

    pub fn set_data(&mut self, data: Option<&[u8]>) {
        self.share_data(data.map(Data::from));
    }

    pub(crate) fn share_data(&mut self, data: Option<Data>) {
        self.data_digest = data.as_ref().map_or(0, |data| xxh3_64(data) as u32);
        self.data = data;
    }

    pub fn children(&self) -> Option<&Children> {
        self.extras.as_ref().map(|extras| &extras.children).filter(|it| !it.paths.is_empty())
    }

    pub fn child_count(&self) -> usize {
        self.children().map_or(0, |children| children.paths.len())
    }

    pub(crate) fn add_child(&mut self, child: NodePath) {
        self.edit_extras(|Extras { children, .. }| {
            children.name_bytes += path::name(&child).len();
            children.paths.insert(child);
        });
    }

    pub(crate) fn remove_child(&mut self, child: &NodePath) {
        self.edit_extras(|Extras { children, .. }| {
            children.name_bytes -= path::name(child).len();
            children.paths.remove(child);
            if children.paths.is_empty() {
                // An emptied set keeps its last leaf, which each copy of the node would copy.
                *children = Children::default();
            }
        });
    }

    /// Takes children that it has.
    pub(crate) fn remove_children(&mut self, children: &[NodePath]) {
        match children.len() == self.child_count() {
            true => self.edit_extras(|extras| extras.children = Children::default()),
            false => children.iter().for_each(|child| self.remove_child(child)),
        }
    }

    pub fn owner(&self) -> Option<SessionId> {
        (self.owner != SessionId::NONE).then_some(self.owner)
    }

    #[inline]
    pub fn stat(&self) -> Stat {
        let Counters { pzxid, aversion, created_children } = self.counters();
        let num_children = self.child_count() as i32;
        Stat {
            czxid: self.czxid,
            mzxid: self.mzxid,
            ctime: self.ctime,
            mtime: self.mtime,
            version: self.version,
            // Every create counts once, and so does every delete, of which there have been as
            // many as creates that left no child behind.
            cversion: created_children.wrapping_mul(2).wrapping_sub(num_children),
            aversion,
            ephemeral_owner: self.owner,
            data_length: self.data_len() as i32,
            num_children,
            pzxid,
        }
    }

    /// This node's term in the sum that is the tree's digest. Snapshots store that sum, so the
    /// formula is part of their format.
    pub fn digest(&self) -> u64 {
        let Counters { pzxid, aversion, created_children } = self.counters();
        let (kind, detail) = match self.kind() {
            Kind::Persistent => (0, 0),
            Kind::Ephemeral(session) => (1, session.0),
            Kind::Container => (2, 0),
            Kind::Ttl { ttl_ms } => (3, ttl_ms),
        };
        let pair = |high: i32, low: i32| i64::from(high) << 32 | i64::from(low as u32);
        let fields = [
            self.czxid.0,
            self.mzxid.0,
            pzxid.0,
            self.ctime,
            self.mtime,
            pair(self.version, aversion),
            pair(created_children, self.child_count() as i32),
            pair(kind, self.data_digest as i32),
            detail,
            self.acl.digest as i64,
        ];
        let seed = xxh3_64(fields.map(i64::to_le_bytes).as_flattened());
        xxh3_64_with_seed(self.path.as_bytes(), seed)
    }
}
