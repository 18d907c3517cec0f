//! What every subtree holds, kept up with each write so that setting a quota walks nothing.

use ringkeeper_protocol::path;

use super::trie::Trie;

/// A count of nodes and of the bytes of their data, or a change in them.
pub(super) type Usage = [i64; 2];

pub(super) fn sum(left: Usage, right: Usage) -> Usage {
    [left[0].saturating_add(right[0]), left[1].saturating_add(right[1])]
}

/// The count and bytes below each parent.
#[derive(Clone, Debug, Default)]
pub(super) struct Subtrees {
    /// What lies below each node that has children.
    below: Trie<Usage>,
    /// Writes mostly come in runs under one parent, and a run is added to `below` when it ends.
    run_parent: String,
    run: Usage,
}

impl Subtrees {
    /// Notes that the node at `path` came, went or changed its size. Any order of nodes will do.
    #[inline]
    pub fn add(&mut self, path: &str, growth: Usage) {
        if growth == [0, 0] {
            return;
        }
        let parent = path::parent(path).unwrap_or_default();
        if parent != self.run_parent {
            self.end_run();
            parent.clone_into(&mut self.run_parent);
        }
        self.run = sum(self.run, growth);
    }

    /// The usage of all that is below `path`, which is not the root.
    pub fn below(&mut self, path: &str) -> Usage {
        self.end_run();
        let found = self.below.along(path).find(|(so_far, _)| so_far.len() == path.len());
        found.map_or([0, 0], |(_, usage)| usage)
    }

    fn end_run(&mut self) {
        let run = std::mem::take(&mut self.run);
        if run != [0, 0] {
            self.below.edit_along(&self.run_parent, |_, usage| sum(usage, run));
        }
    }
}
