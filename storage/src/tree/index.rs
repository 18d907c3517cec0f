//! A hash index from path to node that is cheap to copy and never stalls to grow.

use std::hash::BuildHasher;
use std::hint::black_box;

use hashbrown::hash_table::Entry;
use hashbrown::{DefaultHashBuilder, HashTable};
use triomphe::Arc;

use super::Node;

/// Each part grows, and is copied on write, by itself: a few hundred entries at a million nodes.
const PARTS: usize = 4096;
/// How many places [`Index::warm`] fetches at once.
pub const WARMED: usize = 32;
/// A larger part gives memory back once it is nearly empty.
const KEPT_CAPACITY: usize = 64;

/// Every node, in many small tables.
#[derive(Clone, Debug)]
pub struct Index {
    hasher: DefaultHashBuilder,
    parts: Box<[Arc<HashTable<Node>>]>,
}

/// Uses the middle of the hash, because the table itself uses its two ends.
///
/// The first part gets twice the share of the last. With equal shares they would all double at
/// once, and a tree just past that size would keep every table half empty.
fn part_of(hash: u64) -> usize {
    const BITS: u32 = 20;
    let x = (hash >> 32) & ((1 << BITS) - 1);
    // (2x + x²) / 3, for x as a fraction of one.
    let fraction = ((2 << BITS) * x + x * x) / 3;
    ((fraction * PARTS as u64) >> (2 * BITS)) as usize
}

impl Index {
    /// What a copy costs until either side changes.
    pub const BYTES: usize = PARTS * size_of::<usize>();

    pub fn new() -> Self {
        let parts = vec![Arc::new(HashTable::new()); PARTS].into();
        Index { hasher: DefaultHashBuilder::default(), parts }
    }

    #[inline]
    pub fn get(&self, path: &str) -> Option<&Node> {
        let hash = self.hasher.hash_one(path);
        self.parts[part_of(hash)].find(hash, |node| node.path() == path)
    }

    /// Brings the places of the first [`WARMED`] paths into the cache. A lookup in a large tree
    /// mostly waits for memory, and in a loop this short the processor waits for many at once.
    pub fn warm<'a>(&self, paths: impl Iterator<Item = &'a str>) {
        let mut hashes = [0; WARMED];
        hashes.iter_mut().zip(paths).for_each(|(hash, path)| *hash = self.hasher.hash_one(path));
        let first_at = |hash| self.parts[part_of(hash)].iter_hash(hash).next().map(Node::address);
        black_box(hashes.map(first_at));
    }

    /// Those children of `parent` that have these `names`.
    pub fn children<'a, 'n, N: Iterator<Item = &'n str>>(
        &'a self,
        parent: &Node,
        names: N,
    ) -> impl Iterator<Item = &'a Node> + use<'a, 'n, N> {
        let mut path = [parent.path().trim_end_matches('/'), "/"].concat();
        let stem = path.len();
        names.map(move |name| {
            path.truncate(stem);
            path.push_str(name);
            self.get(&path).expect("every listed child exists")
        })
    }

    /// In no order.
    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.parts.iter().flat_map(|part| part.iter())
    }

    pub fn get_mut(&mut self, path: &str) -> Option<&mut Node> {
        let hash = self.hasher.hash_one(path);
        Arc::make_mut(&mut self.parts[part_of(hash)]).find_mut(hash, |node| node.path() == path)
    }

    /// Returns the node that it replaces.
    pub fn insert(&mut self, node: Node) -> Option<Node> {
        let hash_of = |node: &Node| self.hasher.hash_one(node.path());
        let hash = hash_of(&node);
        let part = Arc::make_mut(&mut self.parts[part_of(hash)]);
        if part.len() == part.capacity() {
            // It is about to hash them all again. See `warm`.
            black_box(part.iter().fold(0, |sum, node| sum + node.path().len()));
        }
        match part.entry(hash, |other| other.path() == node.path(), hash_of) {
            Entry::Occupied(mut slot) => Some(std::mem::replace(slot.get_mut(), node)),
            Entry::Vacant(slot) => {
                slot.insert(node);
                None
            }
        }
    }

    pub fn remove(&mut self, path: &str) -> Option<Node> {
        let hash = self.hasher.hash_one(path);
        let part = Arc::make_mut(&mut self.parts[part_of(hash)]);
        let (node, _) = part.find_entry(hash, |node| node.path() == path).ok()?.remove();
        if part.capacity() > KEPT_CAPACITY.max(16 * part.len()) {
            part.shrink_to(2 * part.len(), |node| self.hasher.hash_one(node.path()));
        }
        Some(node)
    }
}
