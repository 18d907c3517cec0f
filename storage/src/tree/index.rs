//! A hash index from path to node that is cheap to copy and never stalls to grow.

use std::hash::BuildHasher;
use std::hint::black_box;

use hashbrown::DefaultHashBuilder;
use triomphe::Arc;

use super::table::{Table, Tag};
use super::{Name, Node};

/// Each part grows, and is copied on write, by itself: a few hundred entries at a million nodes.
const PARTS: usize = 4096;
/// How many places [`Index::warm`] fetches at once.
pub const WARMED: usize = 32;

/// Every node, in many small tables.
#[derive(Clone, Debug)]
pub struct Index {
    hasher: DefaultHashBuilder,
    parts: Box<[Arc<Table>]>,
}

/// A part, and a tag in it.
type Place = (usize, Tag);

/// Maps the path of each child of `parent` that has one of these `names`.
fn by_path<'n, T, N: Iterator<Item = Name<'n>>, F: FnMut(&str) -> T>(
    parent: &Node,
    names: N,
    mut map: F,
) -> impl Iterator<Item = T> + use<'n, T, N, F> {
    let mut path = [parent.path().trim_end_matches('/'), "/"].concat();
    let stem = path.len();
    names.map(move |Name(parts)| {
        path.truncate(stem);
        path.extend(parts);
        map(&path)
    })
}

/// The first part gets twice the share of the last. Then what one part frees as it grows is taken
/// by the next to reach that size. With equal shares they would all grow at once.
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
        let parts = vec![Arc::new(Table::default()); PARTS].into();
        Index { hasher: DefaultHashBuilder::default(), parts }
    }

    #[inline]
    fn place_of(&self, path: &[u8]) -> Place {
        let hash = self.hasher.hash_one(path);
        (part_of(hash), Tag::of(hash))
    }

    #[inline]
    pub fn get(&self, path: &str) -> Option<&Node> {
        let (part, tag) = self.place_of(path.as_bytes());
        self.parts[part].get(tag, path)
    }

    /// Brings the places of the first [`WARMED`] paths into the cache. A lookup in a large tree
    /// mostly waits for memory, and in a loop this short the processor waits for many at once.
    pub fn warm(&self, paths: impl Iterator<Item: AsRef<[u8]>>) {
        self.warm_places(paths.map(|path| self.place_of(path.as_ref())));
    }

    #[inline]
    fn warm_places(&self, all: impl Iterator<Item = Place>) -> [Option<Place>; WARMED] {
        let mut places = [None; WARMED];
        places.iter_mut().zip(all).for_each(|(it, place)| *it = Some(place));
        for &(part, tag) in places.iter().flatten() {
            black_box(self.parts[part].touch(tag));
        }
        places
    }

    /// The same for the children of `parent` that have these `names`, and for the nodes themselves.
    pub fn warm_children(&self, parent: &Node, names: &[Name<'_>]) {
        let places = by_path(parent, names.iter().copied(), |path| self.place_of(path.as_bytes()));
        for &(part, tag) in self.warm_places(places).iter().flatten() {
            let node = self.parts[part].likely(tag);
            black_box(node.and_then(|node| node.data()?.last().copied()));
        }
    }

    /// Those children of `parent` that have these `names`.
    pub fn children<'a, 'n, N: Iterator<Item = Name<'n>>>(
        &'a self,
        parent: &Node,
        names: N,
    ) -> impl Iterator<Item = &'a Node> + use<'a, 'n, N> {
        by_path(parent, names, move |path| self.get(path).expect("every listed child exists"))
    }

    /// In no order.
    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.parts.iter().flat_map(|part| part.nodes())
    }

    pub fn get_mut(&mut self, path: &str) -> Option<&mut Node> {
        let (part, tag) = self.place_of(path.as_bytes());
        Arc::make_mut(&mut self.parts[part]).get_mut(tag, path)
    }

    /// Returns the node that it replaces.
    pub fn insert(&mut self, node: Node) -> Option<Node> {
        let (part, tag) = self.place_of(node.path().as_bytes());
        Arc::make_mut(&mut self.parts[part]).insert(tag, node)
    }

    pub fn remove(&mut self, path: &str) -> Option<Node> {
        let (part, tag) = self.place_of(path.as_bytes());
        Arc::make_mut(&mut self.parts[part]).remove(tag, path)
    }
}
