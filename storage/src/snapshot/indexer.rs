//! Storing a snapshot's nodes in the tree, on a second thread if there are many.
//!
//! Making the nodes and finding their places each take about half of a load.

use std::sync::mpsc::{SyncSender, sync_channel};
use std::thread::{self, JoinHandle};

use crate::state::nodes::Nodes;
use crate::tree::NodeRef;

/// A smaller tree is loaded before a thread would pay.
const NODES_FOR_A_THREAD: usize = 16 << 10;
const CHUNKS_IN_FLIGHT: usize = 16;

/// The tree so far.
pub(super) enum Indexer {
    Here { nodes: Box<Nodes>, may_use_thread: bool },
    Apart { chunks: SyncSender<Vec<NodeRef>>, thread: JoinHandle<Box<Nodes>> },
}

impl Indexer {
    pub fn new(may_use_thread: bool) -> Self {
        Indexer::Here { nodes: Nodes::bare().into(), may_use_thread }
    }

    pub fn add(&mut self, mut chunk: Vec<NodeRef>) {
        match self {
            Indexer::Apart { chunks, .. } => chunks.send(chunk).expect("its thread takes all"),
            Indexer::Here { nodes, may_use_thread } => {
                nodes.put_all(&mut chunk);
                if *may_use_thread && nodes.tree.totals().nodes >= NODES_FOR_A_THREAD {
                    let mut nodes = std::mem::replace(nodes, Nodes::bare().into());
                    let (chunks, taken) = sync_channel(CHUNKS_IN_FLIGHT);
                    let thread = thread::spawn(move || {
                        taken.into_iter().for_each(|mut chunk| _ = nodes.put_all(&mut chunk));
                        nodes
                    });
                    *self = Indexer::Apart { chunks, thread };
                }
            }
        }
    }

    pub fn finish(self) -> Nodes {
        *match self {
            Indexer::Here { nodes, .. } => nodes,
            Indexer::Apart { chunks, thread } => {
                drop(chunks);
                thread.join().expect("storing a node does not panic")
            }
        }
    }
}
