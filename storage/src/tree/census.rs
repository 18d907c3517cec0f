//! Counting a node's descendants a few at a time, so that a large subtree stalls no core.

use imbl::OrdSet;
use ringkeeper_protocol::path;

use super::{Index, Node, NodePath, Tree};

/// A count this small is finished on the spot, with no copy of the index.
const NODES_AT_ONCE: usize = 256;

/// The count so far, and the children that are left at each depth.
struct Walk {
    count: usize,
    /// The siblings still to visit at each level.
    levels: Vec<<OrdSet<NodePath> as IntoIterator>::IntoIter>,
}

impl Walk {
    fn enter(&mut self, node: &Node) {
        self.count += node.child_count();
        self.levels.extend(node.children().map(|children| children.paths.clone().into_iter()));
    }

    fn advance(&mut self, index: &Index, steps: usize) -> Option<usize> {
        for _ in 0..steps {
            let Some(siblings) = self.levels.last_mut() else { return Some(self.count) };
            match siblings.next() {
                Some(path) => self.enter(index.get(&path).expect("every listed child exists")),
                None => drop(self.levels.pop()),
            }
        }
        None
    }
}

/// A count under way, of the tree as it was when the count began.
pub struct Census {
    walk: Walk,
    index: Index,
}

impl Census {
    /// The memory that one takes, apart from the nodes that it keeps alive.
    pub const BYTES: usize = Index::BYTES;

    /// Visits up to `nodes` more, and returns the count once it is complete.
    pub fn advance(&mut self, nodes: usize) -> Option<usize> {
        self.walk.advance(&self.index, nodes)
    }
}

impl Tree {
    /// The count, or for a large subtree the means to finish it.
    pub fn count_descendants(&self, node: &Node) -> Result<usize, Box<Census>> {
        if node.path() == path::ROOT {
            return Ok(self.totals.nodes - 1);
        }
        let mut walk = Walk { count: 0, levels: Vec::new() };
        walk.enter(node);
        let count = walk.advance(&self.index, NODES_AT_ONCE);
        count.ok_or_else(|| Census { walk, index: self.index.clone() }.into())
    }
}
