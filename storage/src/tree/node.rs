//! One node. Once shared it never changes, so any core may read it.

use std::fmt;

use ringkeeper_protocol::{SessionId, Stat, Zxid, path};
use triomphe::{Arc, ArcBorrow, ArcUnion, ArcUnionBorrow, ThinArc};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{Children, Name};
use crate::access::AclList;

/// Longer data is shared by a node's versions, so that a change of its children does not copy it.
const INLINE_DATA_BYTES: usize = 512;
const OWNER_BYTES: usize = size_of::<i64>();
const MODIFICATION_BYTES: usize = 2 * size_of::<i64>() + size_of::<i32>();

/// What ends a node's life, besides a delete.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Persistent,
    Ephemeral(SessionId),
    Container,
    Ttl { ttl_ms: i64 },
}

/// The fields that stay as a node was created with, until it gets a child or another ACL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Counters {
    pub pzxid: Zxid,
    pub aversion: i32,
    /// How many children were ever created here: the next sequence number.
    pub created_children: i32,
}

/// What setData replaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Content<'a> {
    pub data: Option<&'a [u8]>,
    pub version: i32,
    pub mzxid: Zxid,
    pub mtime: i64,
}

/// Data that is too long to lie in its node.
#[derive(Clone)]
struct LongData {
    bytes: Arc<[u8]>,
    /// Saves hashing it again each time a child changes.
    digest: u32,
}

/// Kept apart, because most nodes are plain leaves, which need only the ACL.
#[derive(Clone)]
struct Extras {
    acl: Arc<AclList>,
    /// Never `Ephemeral`: a lock's node should cost no second allocation.
    kind: Kind,
    counters: Counters,
    children: Children,
    data: Option<LongData>,
}

/// The fixed part of a node. The bytes that follow it are the path, the owner if `is_owned`, the
/// mzxid, mtime and version if `is_modified`, and the data if `has_inline_data`.
#[derive(Clone)]
struct Head {
    czxid: Zxid,
    ctime: i64,
    attached: ArcUnion<AclList, Extras>,
    path_len: u32,
    is_owned: bool,
    is_modified: bool,
    has_inline_data: bool,
}

const _: () = assert!(size_of::<Head>() == 32);

impl Head {
    #[inline]
    fn data_start(&self) -> usize {
        self.path_len as usize
            + OWNER_BYTES * usize::from(self.is_owned)
            + MODIFICATION_BYTES * usize::from(self.is_modified)
    }
}

/// A znode: its path, data and ACL, and all that its `Stat` is made from. This is one pointer to
/// one allocation, which its clones share until one of them is changed.
#[derive(Clone)]
pub struct Node(ThinArc<Head, u8>);

fn digest_of(data: &[u8]) -> u32 {
    xxh3_64(data) as u32
}

impl Node {
    /// A node as the transaction `zxid` at `time_ms` creates it.
    pub fn new(
        path: &str,
        data: Option<&[u8]>,
        acl: Arc<AclList>,
        kind: Kind,
        zxid: Zxid,
        time_ms: i64,
    ) -> Self {
        let content = Content { data, version: 0, mzxid: zxid, mtime: time_ms };
        Node::restored(path, content, acl, kind, zxid, time_ms)
    }

    /// The same for one whose data may have been set since.
    pub(crate) fn restored(
        path: &str,
        content: Content<'_>,
        acl: Arc<AclList>,
        kind: Kind,
        czxid: Zxid,
        ctime: i64,
    ) -> Self {
        let owner = if let Kind::Ephemeral(session) = kind { Some(session) } else { None };
        let mut node = Node::pack(path, owner, czxid, ctime, ArcUnion::from_first(acl), content);
        if let Kind::Container | Kind::Ttl { .. } = kind {
            node.edit_extras(|extras| extras.kind = kind);
        }
        node
    }

    /// This node with other content. Nothing else differs.
    pub fn with_content(&self, content: Content<'_>) -> Node {
        let Head { czxid, ctime, attached, .. } = self.head();
        Node::pack(self.path(), self.owner(), *czxid, *ctime, attached.clone(), content)
    }

    /// This node with other data, and the same version.
    pub(crate) fn with_data(&self, data: &[u8]) -> Node {
        self.with_content(Content { data: Some(data), ..self.content() })
    }

    #[inline]
    fn pack(
        path: &str,
        owner: Option<SessionId>,
        czxid: Zxid,
        ctime: i64,
        attached: ArcUnion<AclList, Extras>,
        content: Content<'_>,
    ) -> Node {
        let owner = owner.filter(|owner| *owner != SessionId::NONE);
        let inline = content.data.filter(|data| data.len() <= INLINE_DATA_BYTES);
        let head = Head {
            czxid,
            ctime,
            attached,
            path_len: path.len().try_into().expect("a frame's length has 32 bits"),
            is_owned: owner.is_some(),
            is_modified: (content.version, content.mzxid, content.mtime) != (0, czxid, ctime),
            has_inline_data: inline.is_some(),
        };
        let (is_modified, length) =
            (head.is_modified, head.data_start() + inline.map_or(0, <[u8]>::len));
        let mut node = Node(ThinArc::from_header_and_iter(head, (0..length).map(|_| 0)));
        node.0.with_arc_mut(|whole| {
            let mut rest = Arc::get_mut(whole).expect("it is new").slice_mut();
            let mut put = |bytes: &[u8]| {
                rest.split_off_mut(..bytes.len()).expect("it was counted").copy_from_slice(bytes);
            };
            put(path.as_bytes());
            owner.inspect(|owner| put(&owner.0.to_ne_bytes()));
            if is_modified {
                put(&content.mzxid.0.to_ne_bytes());
                put(&content.mtime.to_ne_bytes());
                put(&content.version.to_ne_bytes());
            }
            inline.inspect(|data| put(data));
        });
        let long = content.data.filter(|_| inline.is_none());
        if long.is_some() || node.long_data().is_some() {
            let long = long.map(|data| LongData { bytes: data.into(), digest: digest_of(data) });
            node.edit_extras(|extras| extras.data = long);
        }
        node
    }

    #[inline]
    fn head(&self) -> &Head {
        &self.0.header.header
    }

    #[inline]
    fn extras(&self) -> Option<&Extras> {
        self.head().attached.as_second().map(|extras| extras.get())
    }

    #[inline]
    fn long_data(&self) -> Option<&LongData> {
        self.extras()?.data.as_ref()
    }

    #[inline]
    fn bytes_at<const N: usize>(&self, offset: usize) -> [u8; N] {
        *self.0.slice[offset..].first_chunk().expect("the head says that they are there")
    }

    /// Copies first whatever another version shares.
    fn edit_extras(&mut self, change: impl FnOnce(&mut Extras)) {
        if !self.0.with_arc(Arc::is_unique) {
            self.0 = ThinArc::from_header_and_slice(self.head().clone(), &self.0.slice);
        }
        let (acl, counters) = (self.shared_acl().clone_arc(), self.plain_counters());
        self.0.with_arc_mut(|whole| {
            let attached =
                &mut Arc::get_mut(whole).expect("it is not shared").header_mut().attached;
            let mut extras = attached.as_second().map(|it| it.clone_arc()).unwrap_or_else(|| {
                let (kind, children) = (Kind::Persistent, Children::default());
                Arc::new(Extras { acl: acl.clone(), kind, counters, children, data: None })
            });
            // Lets go of the other pointer to them, which would force a copy.
            *attached = ArcUnion::from_first(acl);
            change(Arc::make_mut(&mut extras));
            let is_plain = (extras.kind, extras.counters) == (Kind::Persistent, counters)
                && extras.children.is_empty()
                && extras.data.is_none();
            *attached = match is_plain {
                true => ArcUnion::from_first(extras.acl.clone()),
                false => ArcUnion::from_second(extras),
            };
        });
    }

    pub(crate) fn edit(&mut self, change: impl FnOnce(&mut Children, &mut Counters)) {
        self.edit_extras(|extras| change(&mut extras.children, &mut extras.counters));
    }

    #[inline]
    pub fn set_counters(&mut self, counters: Counters) {
        if counters != self.counters() {
            self.edit_extras(|extras| extras.counters = counters);
        }
    }

    pub(crate) fn set_acl(&mut self, acl: Arc<AclList>, aversion: i32) {
        self.edit_extras(|extras| (extras.acl, extras.counters.aversion) = (acl, aversion));
    }

    #[inline]
    pub fn path(&self) -> &str {
        let bytes = &self.0.slice[..self.head().path_len as usize];
        // SAFETY: `pack` copied these bytes from a `str`, and nothing changes them.
        unsafe { str::from_utf8_unchecked(bytes) }
    }

    pub fn name(&self) -> &str {
        path::name(self.path())
    }

    #[inline]
    pub fn acl(&self) -> &AclList {
        self.shared_acl().get()
    }

    #[inline]
    pub(crate) fn shared_acl(&self) -> ArcBorrow<'_, AclList> {
        match self.head().attached.borrow() {
            ArcUnionBorrow::First(acl) => acl,
            ArcUnionBorrow::Second(extras) => extras.get().acl.borrow_arc(),
        }
    }

    #[inline]
    pub fn czxid(&self) -> Zxid {
        self.head().czxid
    }

    #[inline]
    pub fn ctime(&self) -> i64 {
        self.head().ctime
    }

    #[inline]
    pub fn content(&self) -> Content<'_> {
        let (head, data) = (self.head(), self.data());
        if !head.is_modified {
            return Content { data, version: 0, mzxid: head.czxid, mtime: head.ctime };
        }
        let at = head.data_start() - MODIFICATION_BYTES;
        Content {
            data,
            mzxid: Zxid(i64::from_ne_bytes(self.bytes_at(at))),
            mtime: i64::from_ne_bytes(self.bytes_at(at + size_of::<i64>())),
            version: i32::from_ne_bytes(self.bytes_at(at + 2 * size_of::<i64>())),
        }
    }

    #[inline]
    pub fn mzxid(&self) -> Zxid {
        self.content().mzxid
    }

    #[inline]
    pub fn mtime(&self) -> i64 {
        self.content().mtime
    }

    #[inline]
    pub fn version(&self) -> i32 {
        self.content().version
    }

    #[inline]
    pub fn data(&self) -> Option<&[u8]> {
        match self.head().has_inline_data {
            true => Some(&self.0.slice[self.head().data_start()..]),
            false => self.long_data().map(|data| &*data.bytes),
        }
    }

    #[inline]
    pub fn data_len(&self) -> usize {
        self.data().map_or(0, <[u8]>::len)
    }

    /// Tells versions apart, and does not touch the node's memory.
    #[inline]
    pub(super) fn address(&self) -> usize {
        self.0.as_ptr().addr()
    }

    /// How many clones there are of this version.
    pub fn holders(&self) -> usize {
        ThinArc::strong_count(&self.0)
    }

    /// This version's share of the data that is kept alive although the tree now has `current`.
    pub fn stale_data_len(&self, current: Option<&Node>) -> usize {
        let address = |node: &Node| node.data().map(<[u8]>::as_ptr);
        match current.is_some_and(|current| address(current) == address(self)) {
            true => 0,
            false => self.data_len() / self.long_data().map_or(1, |it| Arc::count(&it.bytes)),
        }
    }

    fn plain_counters(&self) -> Counters {
        Counters { pzxid: self.czxid(), aversion: 0, created_children: 0 }
    }

    #[inline]
    pub fn kind(&self) -> Kind {
        let unowned = self.extras().map_or(Kind::Persistent, |extras| extras.kind);
        self.owner().map_or(unowned, Kind::Ephemeral)
    }

    #[inline]
    pub fn counters(&self) -> Counters {
        self.extras().map_or(self.plain_counters(), |extras| extras.counters)
    }

    /// `None` if it has none.
    #[inline]
    pub fn children(&self) -> Option<&Children> {
        self.extras().map(|extras| &extras.children).filter(|children| !children.is_empty())
    }

    /// In order.
    pub fn child_names(&self) -> impl Iterator<Item = Name<'_>> {
        self.children().into_iter().flat_map(Children::names)
    }

    /// Those that sort after `name`, in order.
    pub fn child_names_after<'a>(&'a self, name: &str) -> impl Iterator<Item = Name<'a>> + use<'a> {
        self.children().map(|children| children.names_after(name)).into_iter().flatten()
    }

    #[inline]
    pub fn child_count(&self) -> usize {
        self.children().map_or(0, Children::len)
    }

    #[inline]
    pub fn owner(&self) -> Option<SessionId> {
        let Head { is_owned, path_len, .. } = *self.head();
        is_owned.then(|| SessionId(i64::from_ne_bytes(self.bytes_at(path_len as usize))))
    }

    #[inline]
    pub fn stat(&self) -> Stat {
        let Content { data, version, mzxid, mtime } = self.content();
        let Counters { pzxid, aversion, created_children } = self.counters();
        let num_children = self.child_count() as i32;
        Stat {
            czxid: self.czxid(),
            mzxid,
            ctime: self.ctime(),
            mtime,
            version,
            // Every create counts once, and so does every delete, of which there have been as
            // many as creates that left no child behind.
            cversion: created_children.wrapping_mul(2).wrapping_sub(num_children),
            aversion,
            ephemeral_owner: self.owner().unwrap_or(SessionId::NONE),
            data_length: data.map_or(0, <[u8]>::len) as i32,
            num_children,
            pzxid,
        }
    }

    /// This node's term in the sum that is the tree's digest. Snapshots store that sum, so the
    /// formula is part of their format.
    pub fn digest(&self) -> u64 {
        let Content { data, version, mzxid, mtime } = self.content();
        let Counters { pzxid, aversion, created_children } = self.counters();
        let data_digest =
            self.long_data().map_or_else(|| data.map_or(0, digest_of), |it| it.digest);
        let (kind, detail) = match self.kind() {
            Kind::Persistent => (0, 0),
            Kind::Ephemeral(session) => (1, session.0),
            Kind::Container => (2, 0),
            Kind::Ttl { ttl_ms } => (3, ttl_ms),
        };
        let pair = |high: i32, low: i32| i64::from(high) << 32 | i64::from(low as u32);
        let fields = [
            self.czxid().0,
            mzxid.0,
            pzxid.0,
            self.ctime(),
            mtime,
            pair(version, aversion),
            pair(created_children, self.child_count() as i32),
            pair(kind, data_digest as i32),
            detail,
            self.acl().digest as i64,
        ];
        let seed = xxh3_64(fields.map(i64::to_le_bytes).as_flattened());
        xxh3_64_with_seed(self.path().as_bytes(), seed)
    }

    /// All that can be seen of it.
    fn fields(&self) -> impl PartialEq + fmt::Debug {
        (self.path(), self.kind(), self.stat(), self.data(), self.acl(), self.children())
    }
}

impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        self.fields() == other.fields()
    }
}

impl Eq for Node {}

impl fmt::Debug for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.fields().fmt(f)
    }
}
