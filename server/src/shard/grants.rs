//! A shard's view of the locks that its clients have asked about, early releases included.

use std::collections::BTreeSet;
use std::sync::Arc;

use hashbrown::{HashMap, HashSet};
use ringkeeper_protocol::{Zxid, path};
use ringkeeper_storage::Tree;
use ringkeeper_storage::tree::Node;

use crate::locks::{Line, Place};
use crate::messages::Release;

/// Past this, a release takes effect only when its delete is applied.
const MAX_UNCOUNTED: usize = 4096;

/// A line is read from the tree when it is first asked about, and followed until it is empty.
#[derive(Default)]
pub(super) struct Grants {
    lines: HashMap<String, Line>,
    /// Nodes that are still in the tree, and no longer in their lines.
    released: HashSet<Arc<str>>,
    /// Releases from sessions that had seen more than this replica holds.
    uncounted: BTreeSet<Release>,
    /// A node of each line in which a turn may have come.
    stirred: Vec<Arc<str>>,
}

fn lock_of(node: &str) -> &str {
    path::parent(node).unwrap_or_default()
}

impl Grants {
    #[inline]
    pub fn note_created(&mut self, node: &Node) {
        if !self.lines.is_empty()
            && let Some(line) = self.lines.get_mut(lock_of(node.path()))
        {
            Place::of(node).into_iter().for_each(|place| line.join(place));
        }
    }

    /// Returns whether its `granted` may have a watch.
    #[inline]
    pub fn note_deleted(&mut self, node: &Node) -> bool {
        (!self.released.is_empty() && self.released.remove(node.path()))
            || (!self.lines.is_empty() && self.leave(node))
    }

    fn leave(&mut self, node: &Node) -> bool {
        let lock = lock_of(node.path());
        let Some(line) = self.lines.get_mut(lock) else { return false };
        let has_left = Place::of(node).is_some_and(|place| line.leave(&place));
        if line.is_empty() {
            self.lines.remove(lock);
        } else if has_left && line.awaited_count() != 0 {
            self.stirred.push(node.path().into());
        }
        has_left
    }

    pub fn hear(&mut self, release: Release) {
        if self.uncounted.len() < MAX_UNCOUNTED {
            self.uncounted.insert(release);
        }
    }

    /// `None` once it has been released.
    fn line_of(&mut self, place: &Place, tree: &Tree) -> Option<&mut Line> {
        let (lock, released) = (lock_of(&place.path), &self.released);
        let read = || {
            let mut line = Line::default();
            let nodes = tree.get(lock).into_iter().flat_map(|lock| tree.children_of(lock));
            let places = nodes.filter(|node| !released.contains(node.path())).filter_map(Place::of);
            places.for_each(|place| line.join(place));
            line
        };
        (!released.contains(&place.path)).then(|| self.lines.entry_ref(lock).or_insert_with(read))
    }

    pub fn has_turn(&mut self, place: &Place, tree: &Tree) -> bool {
        self.line_of(place, tree).is_some_and(|line| !line.is_blocked(place))
    }

    /// Has [`Self::take_due`] give `place` when its turn comes, or next time if it has.
    pub fn await_turn(&mut self, place: Place, tree: &Tree) {
        let Some(line) = self.line_of(&place, tree) else { return };
        let due = (!line.is_blocked(&place)).then(|| place.path.clone());
        line.await_turn(place);
        self.stirred.extend(due);
    }

    pub fn is_awaited(&self, place: &Place) -> bool {
        self.lines.get(lock_of(&place.path)).is_some_and(|line| line.is_awaited(place))
    }

    #[inline]
    pub fn has_news(&self) -> bool {
        !self.stirred.is_empty() || !self.uncounted.is_empty()
    }

    /// The awaited contenders whose turn has come. `tree` holds all of `zxid`, and nothing later.
    pub fn take_due(&mut self, tree: &Tree, zxid: Zxid) -> Vec<Place> {
        while self.uncounted.first().is_some_and(|release| release.seen <= zxid)
            && let Some(Release { czxid, path, .. }) = self.uncounted.pop_first()
        {
            if let Some(node) = tree.get(&path).filter(|node| node.czxid() == czxid) {
                self.released.insert(node.path().into());
                self.leave(node);
            }
        }
        let due = self
            .stirred
            .drain(..)
            .filter_map(|node| Some(self.lines.get_mut(lock_of(&node))?.take_due()));
        due.flatten().collect()
    }
}
