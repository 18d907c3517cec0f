//! One node. Once shared it never changes, so any core may read it.

use arcstr::ArcStr;
use imbl::OrdSet;
use ringkeeper_protocol::{SessionId, Stat, Zxid, path};
use triomphe::Arc;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::access::AclList;

pub type NodeRef = Arc<Node>;
/// A full path, stored once and shared by its node and its parent's set of children.
pub type NodePath = ArcStr;
pub type Data = Arc<[u8]>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Persistent,
    Ephemeral(SessionId),
    Container,
    Ttl { ttl_ms: i64 },
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Children {
    /// Siblings share their parent's path, so this is also the order of their names.
    pub paths: OrdSet<NodePath>,
    /// The names' total length, which gives a reply's size without a walk.
    pub name_bytes: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    pub path: NodePath,
    pub acl: Arc<AclList>,
    pub kind: Kind,
    pub czxid: Zxid,
    pub mzxid: Zxid,
    pub pzxid: Zxid,
    pub ctime: i64,
    pub mtime: i64,
    pub version: i32,
    pub aversion: i32,
    /// How many children were ever created here: the next sequence number.
    pub created_children: i32,
    data: Option<Data>,
    /// Saves hashing the data again each time a child changes.
    data_digest: u32,
    /// `None` for a leaf, as most nodes are.
    children: Option<Box<Children>>,
}

impl Node {
    /// A node with null data, as the transaction `zxid` at `time_ms` creates it.
    pub fn new(path: NodePath, acl: Arc<AclList>, kind: Kind, zxid: Zxid, time_ms: i64) -> Self {
        Node {
            path,
            acl,
            kind,
            czxid: zxid,
            mzxid: zxid,
            pzxid: zxid,
            ctime: time_ms,
            mtime: time_ms,
            version: 0,
            aversion: 0,
            created_children: 0,
            data: None,
            data_digest: 0,
            children: None,
        }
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
            children: self.children.clone(),
            data: None,
            ..*self
        };
        node.set_data(data);
        node
    }

    pub fn set_data(&mut self, data: Option<&[u8]>) {
        self.data_digest = data.map_or(0, |data| xxh3_64(data) as u32);
        self.data = data.map(Data::from);
    }

    pub fn children(&self) -> Option<&Children> {
        self.children.as_deref()
    }

    pub fn child_count(&self) -> usize {
        self.children().map_or(0, |children| children.paths.len())
    }

    pub(crate) fn add_child(&mut self, child: NodePath) {
        let children = self.children.get_or_insert_default();
        children.name_bytes += path::name(&child).len();
        children.paths.insert(child);
    }

    pub(crate) fn remove_child(&mut self, child: &NodePath) {
        let Some(children) = &mut self.children else { return };
        children.name_bytes -= path::name(child).len();
        children.paths.remove(child);
        if children.paths.is_empty() {
            self.children = None;
        }
    }

    pub fn owner(&self) -> Option<SessionId> {
        match self.kind {
            Kind::Ephemeral(session) => Some(session),
            _ => None,
        }
    }

    #[inline]
    pub fn stat(&self) -> Stat {
        let num_children = self.child_count() as i32;
        Stat {
            czxid: self.czxid,
            mzxid: self.mzxid,
            ctime: self.ctime,
            mtime: self.mtime,
            version: self.version,
            // Every create counts once, and so does every delete, of which there have been as
            // many as creates that left no child behind.
            cversion: self.created_children.wrapping_mul(2).wrapping_sub(num_children),
            aversion: self.aversion,
            ephemeral_owner: self.owner().unwrap_or(SessionId::NONE),
            data_length: self.data_len() as i32,
            num_children,
            pzxid: self.pzxid,
        }
    }

    /// This node's term in the sum that is the tree's digest. Snapshots store that sum, so the
    /// formula is part of their format.
    pub fn digest(&self) -> u64 {
        let (kind, detail) = match self.kind {
            Kind::Persistent => (0, 0),
            Kind::Ephemeral(session) => (1, session.0),
            Kind::Container => (2, 0),
            Kind::Ttl { ttl_ms } => (3, ttl_ms),
        };
        let pair = |high: i32, low: i32| i64::from(high) << 32 | i64::from(low as u32);
        let fields = [
            self.czxid.0,
            self.mzxid.0,
            self.pzxid.0,
            self.ctime,
            self.mtime,
            pair(self.version, self.aversion),
            pair(self.created_children, self.child_count() as i32),
            pair(kind, self.data_digest as i32),
            detail,
            self.acl.digest as i64,
        ];
        let seed = xxh3_64(fields.map(i64::to_le_bytes).as_flattened());
        xxh3_64_with_seed(self.path.as_bytes(), seed)
    }
}
