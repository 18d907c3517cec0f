//! Storing loaded nodes in the tree, on a second thread if there are many.
//!
//! Making the nodes and finding their places each take about half of a load.

use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::{self, JoinHandle};

use super::nodes::Nodes;
use crate::tree::{Node, WARMED};

/// A smaller tree is loaded before a thread would pay.
const NODES_FOR_A_THREAD: usize = 16 << 10;
const BATCH: usize = 1024;
const BATCHES_IN_FLIGHT: usize = 32;

/// The nodes that have been stored.
struct Stored {
    nodes: Nodes,
    has_repeat: bool,
}

impl Stored {
    fn bare() -> Box<Self> {
        Stored { nodes: Nodes::bare(), has_repeat: false }.into()
    }

    fn put_all(&mut self, batch: Vec<Node>) {
        let mut rest = batch.into_iter();
        while rest.len() > 0 {
            self.nodes.tree.warm(rest.as_slice().iter().map(|node| node.path()));
            for node in rest.by_ref().take(WARMED) {
                self.has_repeat |= self.nodes.put(&node).is_some();
            }
        }
    }
}

/// Where the storing is done.
enum Place {
    Here(Box<Stored>),
    Apart(SyncSender<Vec<Node>>, JoinHandle<Box<Stored>>),
}

/// Takes finished nodes in any order, and makes a tree of them.
pub(crate) struct Indexer {
    batch: Vec<Node>,
    place: Place,
    may_use_thread: bool,
}

impl Indexer {
    pub fn new(may_use_thread: bool) -> Self {
        Indexer { batch: Vec::new(), place: Place::Here(Stored::bare()), may_use_thread }
    }

    pub fn add(&mut self, node: Node) {
        self.batch.push(node);
        if self.batch.len() == BATCH {
            self.pass_on();
        }
    }

    fn pass_on(&mut self) {
        let batch = std::mem::replace(&mut self.batch, Vec::with_capacity(BATCH));
        let stored = match &mut self.place {
            Place::Apart(batches, _) => return batches.send(batch).expect("its thread takes all"),
            Place::Here(stored) => stored,
        };
        stored.put_all(batch);
        if self.may_use_thread && stored.nodes.tree.totals().nodes >= NODES_FOR_A_THREAD {
            let mut stored = std::mem::replace(stored, Stored::bare());
            let (batches, taken) = sync_channel(BATCHES_IN_FLIGHT);
            let thread = thread::spawn(move || {
                taken.into_iter().for_each(|batch| stored.put_all(batch));
                stored
            });
            self.place = Place::Apart(batches, thread);
        }
    }

    /// Puts the tree in `nodes`, which so far has only its ACLs. Returns false if a path came twice.
    pub fn finish(mut self, nodes: &mut Nodes) -> bool {
        self.pass_on();
        let mut stored = match self.place {
            Place::Here(stored) => stored,
            Place::Apart(batches, thread) => {
                drop(batches);
                thread.join().expect("storing a node does not panic")
            }
        };
        std::mem::swap(&mut stored.nodes.acls, &mut nodes.acls);
        *nodes = stored.nodes;
        !stored.has_repeat
    }
}

#[cfg(test)]
mod tests {
    use ringkeeper_protocol::Zxid;

    use super::*;
    use crate::tree::Kind;

    #[test]
    fn a_second_thread_makes_the_same_tree_and_notices_a_repeat() {
        const COUNT: usize = NODES_FOR_A_THREAD + 3 * BATCH + 1;
        let load = |may_use_thread, distinct| {
            let (mut indexer, mut nodes) = (Indexer::new(may_use_thread), Nodes::bare());
            for path in (0..COUNT).map(|number| format!("/{}", number % distinct)) {
                let node = Node::new(&path, None, nodes.acls.open(), Kind::Persistent, Zxid(1), 0);
                indexer.add(node);
            }
            assert_eq!(matches!(indexer.place, Place::Apart(..)), may_use_thread);
            (indexer.finish(&mut nodes), nodes.tree.totals().nodes, nodes.digest)
        };
        assert_eq!(load(true, COUNT), (true, COUNT, load(false, COUNT).2));
        assert!(!load(true, COUNT - 1).0);
    }
}
