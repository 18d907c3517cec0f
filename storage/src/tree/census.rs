//! Counting a node's descendants a few at a time, so that a large subtree stalls no core.

use ringkeeper_protocol::path;

use super::{Index, Node, Tree, Walk};

/// A count this small is finished on the spot, with no copy of the index.
const NODES_AT_ONCE: usize = 256;

/// The children of the nodes that have been visited.
struct Tally {
    count: usize,
    walk: Walk,
}

impl Tally {
    fn advance(&mut self, index: &Index, steps: usize) -> Option<usize> {
        let nodes = std::iter::from_fn(|| self.walk.next(index)).take(steps);
        self.count += nodes.map(|node| node.child_count()).sum::<usize>();
        self.walk.is_finished().then_some(self.count)
    }
}

/// A count under way, of the tree as it was when the count began.
pub struct Census {
    tally: Tally,
    index: Index,
}

impl Census {
    /// The memory that one takes, apart from the nodes that it keeps alive.
    pub const BYTES: usize = Index::BYTES;

    /// Visits up to `nodes` more, and returns the count once it is complete.
    pub fn advance(&mut self, nodes: usize) -> Option<usize> {
        self.tally.advance(&self.index, nodes)
    }
}

impl Tree {
    /// The count, or for a large subtree the means to finish it.
    pub fn count_descendants(&self, node: &Node) -> Result<usize, Box<Census>> {
        if node.path() == path::ROOT {
            return Ok(self.totals.nodes - 1);
        }
        let mut tally = Tally { count: 0, walk: Walk::from(node) };
        let count = tally.advance(&self.index, NODES_AT_ONCE);
        count.ok_or_else(|| Census { tally, index: self.index.clone() }.into())
    }
}
