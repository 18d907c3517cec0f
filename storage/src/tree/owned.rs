//! One session's ephemerals.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::collections::BTreeSet;

use super::Node;

/// A node that is compared by its path alone.
#[derive(Clone, Debug)]
struct ByPath(Node);

impl Borrow<str> for ByPath {
    fn borrow(&self) -> &str {
        self.0.path()
    }
}

impl Ord for ByPath {
    fn cmp(&self, other: &Self) -> Ordering {
        self.0.path().cmp(other.0.path())
    }
}

impl PartialOrd for ByPath {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for ByPath {
    fn eq(&self, other: &Self) -> bool {
        self.0.path() == other.0.path()
    }
}

impl Eq for ByPath {}

/// The same versions that the tree holds, so that no path is stored twice.
#[derive(Clone, Debug, Default)]
pub(super) struct Owned {
    nodes: BTreeSet<ByPath>,
    path_bytes: usize,
}

impl Owned {
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty()
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().map(|node| &node.0)
    }

    /// How many there are, and the total length of their paths.
    pub fn totals(&self) -> (usize, usize) {
        (self.nodes.len(), self.path_bytes)
    }

    pub fn put(&mut self, node: Node) {
        let length = node.path().len();
        if self.nodes.replace(ByPath(node)).is_none() {
            self.path_bytes += length;
        }
    }

    /// Takes one that it has.
    pub fn remove(&mut self, node: &Node) {
        self.path_bytes -= node.path().len();
        // A session's end goes through them in order.
        match self.nodes.first().is_some_and(|first| first.0.address() == node.address()) {
            true => drop(self.nodes.pop_first()),
            false => drop(self.nodes.remove(node.path())),
        }
    }
}
