//! The tree. The writable state has one, and each core has a replica that shares its nodes.

mod census;
mod children;
mod index;
mod node;
mod owned;
mod run;
mod table;
mod walk;

use std::collections::BTreeMap;

use ringkeeper_protocol::{SessionId, path};

pub use census::Census;
pub use children::Children;
pub(crate) use index::Index;
pub use index::WARMED;
pub use node::{Content, Counters, Kind, Node};
use owned::Owned;
pub use run::Name;
pub(crate) use walk::Walk;

/// The index of a smaller tree stays in the processor's cache by itself.
const CACHED_NODES: usize = 16 << 10;

/// The nodes by path, and the ephemerals by session. A copy is cheap.
#[derive(Clone, Debug)]
pub struct Tree {
    index: Index,
    ephemerals: BTreeMap<SessionId, Owned>,
    totals: Totals,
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
    /// What one node is taken to cost beside its path and data. A plain leaf costs half of that.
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
    pub fn get(&self, path: &str) -> Option<&Node> {
        self.index.get(path::canonical(path))
    }

    /// In order.
    pub fn children_of<'a>(&'a self, parent: &'a Node) -> impl Iterator<Item = &'a Node> {
        parent.children().into_iter().flat_map(|it| self.index.children(parent, it.names()))
    }

    /// The node at `path` and all below it, each before its children.
    pub fn subtree<'a>(&'a self, path: &str) -> impl Iterator<Item = &'a Node> + use<'a> {
        let mut unvisited = Vec::from_iter(self.get(path));
        std::iter::from_fn(move || {
            unvisited.pop().inspect(|node| unvisited.extend(self.children_of(node)))
        })
    }

    /// Makes changes to the first [`WARMED`] of `paths` quicker, if they follow at once.
    pub fn warm(&self, paths: impl Iterator<Item: AsRef<[u8]>>) {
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

    /// Those of all sessions.
    pub fn ephemerals(&self) -> impl Iterator<Item = &Node> {
        self.ephemerals.values().flat_map(Owned::nodes)
    }

    /// In the order of their paths.
    pub fn ephemerals_of(&self, session: SessionId) -> impl Iterator<Item = &Node> {
        self.ephemerals.get(&session).into_iter().flat_map(Owned::nodes)
    }

    /// How many ephemerals `session` owns, and the total length of their paths.
    pub fn ephemeral_totals(&self, session: SessionId) -> (usize, usize) {
        self.ephemerals.get(&session).map_or((0, 0), Owned::totals)
    }

    /// The sessions that own ephemerals.
    pub fn owners(&self) -> impl Iterator<Item = SessionId> {
        self.ephemerals.keys().copied()
    }

    /// Stores `node`, and returns the version of it that was there. Its parent is left alone.
    pub fn put(&mut self, node: Node) -> Option<Node> {
        self.totals.nodes += 1;
        self.totals.bytes += node.path().len() + node.data_len();
        let owned = node.owner().map(|owner| (owner, node.clone()));
        let old = self.index.insert(node);
        old.iter().for_each(|old| self.forget(old));
        if let Some((owner, node)) = owned {
            self.totals.ephemerals += 1;
            self.ephemerals.entry(owner).or_default().put(node);
        }
        old
    }

    /// Removes one node. Its parent is left alone.
    pub fn remove(&mut self, path: &str) -> Option<Node> {
        self.index.remove(path).inspect(|old| self.forget(old))
    }

    /// For changes that leave a node's data and kind as they are.
    pub(crate) fn edit(&mut self, path: &str, change: impl FnOnce(&mut Node)) {
        let node = self.index.get_mut(path::canonical(path)).expect("the caller has found it");
        change(node);
        if let Some(owned) = node.owner().and_then(|owner| self.ephemerals.get_mut(&owner)) {
            owned.put(node.clone());
        }
    }

    fn forget(&mut self, old: &Node) {
        self.totals.nodes -= 1;
        self.totals.bytes -= old.path().len() + old.data_len();
        if let Some(owner) = old.owner()
            && let Some(owned) = self.ephemerals.get_mut(&owner)
        {
            self.totals.ephemerals -= 1;
            owned.remove(old);
            if owned.is_empty() {
                self.ephemerals.remove(&owner);
            }
        }
    }
}
