//! Finding the ancestors of a path that have recursive watches, in one pass over the path.
//!
//! Looking each ancestor up by name would take time in the square of the depth.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use hashbrown::DefaultHashBuilder;
use ringkeeper_protocol::path;

/// A path's depth, and a hash that follows from its parent's hash and its own name.
type Key = (usize, u64);

/// Counts the recursive watches by the hash of their path.
#[derive(Default)]
pub(super) struct RecursiveIndex {
    counts: BTreeMap<Key, usize>,
    hasher: DefaultHashBuilder,
}

impl RecursiveIndex {
    pub fn add(&mut self, path: &str) {
        *self.counts.entry(self.key_of(path)).or_default() += 1;
    }

    pub fn remove(&mut self, path: &str) {
        let key = self.key_of(path);
        match self.counts.get_mut(&key) {
            Some(count @ 2..) => *count -= 1,
            _ => drop(self.counts.remove(&key)),
        }
    }

    /// Every watched ancestor of a valid path, and on a collision of hashes an unwatched one.
    pub fn above<'a>(&self, path: &'a str) -> impl Iterator<Item = &'a str> {
        let levels = self.counts.last_key_value().map_or(0, |((depth, _), _)| depth + 1);
        let lineage = self.lineage(path).take(levels);
        lineage
            .filter(move |(key, above)| above.len() < path.len() && self.counts.contains_key(key))
            .map(|(_, above)| above)
    }

    fn key_of(&self, path: &str) -> Key {
        let own = self.lineage(path).find(|(_, above)| above.len() == path.len());
        own.map(|(key, _)| key).unwrap_or_default()
    }

    /// The root, each node on the way down, and the path itself.
    fn lineage<'a>(&self, path: &'a str) -> impl Iterator<Item = (Key, &'a str)> {
        let (mut hash, mut length) = (0, 0);
        path.split('/').enumerate().map(move |(depth, name)| {
            hash = self.hasher.hash_one((hash, name));
            length += name.len() + usize::from(depth != 0);
            ((depth, hash), path::canonical(&path[..length]))
        })
    }
}
