//! The tree. The writable state has one, and each core has a replica that shares its nodes.

mod census;
mod index;
mod node;

use std::collections::{BTreeMap, BTreeSet};

use ringkeeper_protocol::{SessionId, path};

pub use census::Census;
pub(crate) use index::Index;
pub use node::{Children, Counters, Data, Kind, Node, NodePath, NodeRef};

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

impl Tree {
    /// A tree without even a root.
    pub(crate) fn bare() -> Self {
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
            owned.paths.remove(old.path());
            if owned.paths.is_empty() {
                self.ephemerals.remove(&owner);
            }
        }
    }
}
