//! The tree. The writable state has one, and each core has a replica that shares its nodes.

mod census;
mod index;
mod node;

use std::collections::{BTreeMap, BTreeSet};

use ringkeeper_protocol::{SessionId, path};

pub use census::Census;
pub(crate) use index::Index;
pub use index::WARMED;
pub use node::{Children, Counters, Data, Kind, Node, NodePath, NodeRef};

/// The index of a smaller tree stays in the processor's cache by itself.
const CACHED_NODES: usize = 16 << 10;

/// The nodes by path, and the ephemerals by session. A copy is cheap.
#[derive(Clone, Debug)]
pub struct Tree {
    index: Index,
    ephemerals: BTreeMap<SessionId, Owned>,
    totals: Totals,
}

/// One session's ephemerals.
#[derive(Clone, Debug, Default)]
struct Owned {
    paths: BTreeSet<NodePath>,
    path_bytes: usize,
}

/// The size of a tree.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    pub nodes: usize,
    pub ephemerals: usize,
    /// Of all paths and data.
    pub bytes: usize,
}

impl Totals {
    /// About what one node costs beside its path and data.
    pub const NODE_BYTES: usize = 200;

    /// About what the tree takes in memory. It decides outcomes, so it is part of the apply rules.
    pub fn footprint(&self) -> usize {
        self.nodes * Self::NODE_BYTES + self.bytes
    }
}

impl Tree {
    /// A tree without even a root.
    pub fn bare() -> Self {
        Tree { index: Index::new(), ephemerals: BTreeMap::new(), totals: Totals::default() }
    }

    #[inline]
    pub fn get(&self, path: &str) -> Option<&NodeRef> {
        self.index.get(path::canonical(path))
    }

    /// The node at `path` and all below it, each before its children.
    pub fn subtree<'a>(&'a self, path: &str) -> impl Iterator<Item = &'a Node> + use<'a> {
        let mut unvisited = Vec::from_iter(self.get(path).map(|top| top.path().as_str()));
        std::iter::from_fn(move || {
            let node = self.get(unvisited.pop()?).expect("every listed child exists");
            let children = node.children().into_iter().flat_map(|children| &children.paths);
            unvisited.extend(children.map(|path| path.as_str()));
            Some(&**node)
        })
    }

    /// Makes changes to the first [`WARMED`] of `paths` quicker, if they follow at once.
    pub fn warm<'a>(&self, paths: impl Iterator<Item = &'a NodePath>) {
        if self.totals.nodes > CACHED_NODES {
            self.index.warm(paths);
        }
    }

    pub fn totals(&self) -> Totals {
        self.totals
    }

    pub(crate) fn index(&self) -> &Index {
        &self.index
    }

    pub fn ephemerals_of(&self, session: SessionId) -> impl Iterator<Item = &NodePath> {
        self.ephemerals.get(&session).into_iter().flat_map(|owned| &owned.paths)
    }

    /// How many ephemerals `session` owns, and the total length of their paths.
    pub fn ephemeral_totals(&self, session: SessionId) -> (usize, usize) {
        self.ephemerals.get(&session).map_or((0, 0), |owned| (owned.paths.len(), owned.path_bytes))
    }

    /// The sessions that own ephemerals.
    pub fn owners(&self) -> impl Iterator<Item = SessionId> {
        self.ephemerals.keys().copied()
    }

    /// Stores `node`, and returns the version of it that was there. Its parent is left alone.
    pub fn put(&mut self, node: NodeRef) -> Option<NodeRef> {
        self.totals.nodes += 1;
        self.totals.bytes += node.path().len() + node.data_len();
        let owned = node.owner().map(|owner| (owner, node.path().clone()));
        let old = self.index.insert(node);
        old.iter().for_each(|old| self.forget(old));
        if let Some((owner, path)) = owned {
            self.totals.ephemerals += 1;
            let owned = self.ephemerals.entry(owner).or_default();
            owned.path_bytes += path.len();
            owned.paths.insert(path);
        }
        old
    }

    /// Removes one node. Its parent is left alone.
    pub fn remove(&mut self, path: &str) -> Option<NodeRef> {
        self.index.remove(path).inspect(|old| self.forget(old))
    }

    /// For changes that leave a node's path, data and kind as they are.
    pub(crate) fn get_mut(&mut self, path: &str) -> Option<&mut NodeRef> {
        self.index.get_mut(path::canonical(path))
    }

    fn forget(&mut self, old: &Node) {
        self.totals.nodes -= 1;
        self.totals.bytes -= old.path().len() + old.data_len();
        if let Some(owner) = old.owner()
            && let Some(owned) = self.ephemerals.get_mut(&owner)
        {
            self.totals.ephemerals -= 1;
            owned.path_bytes -= old.path().len();
            // A session's end goes through them in order.
            match owned.paths.first().is_some_and(|first| NodePath::ptr_eq(first, old.path())) {
                true => drop(owned.paths.pop_first()),
                false => drop(owned.paths.remove(old.path())),
            }
            if owned.paths.is_empty() {
                self.ephemerals.remove(&owner);
            }
        }
    }
}
