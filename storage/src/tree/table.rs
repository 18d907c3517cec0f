//! One part of the index: a hash table that keeps its slots in the order of their hashes.
//!
//! Every core has an index, so its size counts many times. A general table doubles, and reads each
//! key again when it does. This one grows by about a fifth, and needs only its own slots for that.

use super::Node;

/// Enough of a path's hash to place it. The greatest marks a free slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Tag(u16);

const FREE: Tag = Tag(u16::MAX);
const LEAST_SLOTS: usize = 4;
/// A larger table gives memory back once it is nearly empty.
const KEPT_SLOTS: usize = 64;

impl Tag {
    #[inline]
    pub fn of(hash: u64) -> Tag {
        Tag((hash as u16).min(FREE.0 - 1))
    }
}

/// A node lies in its home slot, or as soon after it as the lower tags allow.
#[derive(Clone, Debug, Default)]
pub(super) struct Table {
    tags: Box<[Tag]>,
    nodes: Box<[Option<Node>]>,
    /// The last few slots are home to none, since nodes spill only towards the end.
    homes: u32,
    len: u32,
}

/// The next of the allocator's size classes, which come in four steps to each doubling.
fn more_than(slots: usize) -> usize {
    let step = 1 << (slots.max(LEAST_SLOTS).ilog2() - 2);
    (slots + 1).next_multiple_of(step).max(LEAST_SLOTS)
}

impl Table {
    #[inline]
    fn home(&self, tag: Tag) -> usize {
        (usize::from(tag.0) * self.homes as usize) >> u16::BITS
    }

    /// The slot that has `path`, or else the one where it belongs.
    #[inline]
    fn find(&self, tag: Tag, path: &str) -> Result<usize, usize> {
        let mut slot = self.home(tag);
        while let Some(&other) = self.tags.get(slot).filter(|other| **other <= tag) {
            if other == tag && self.nodes[slot].as_ref().is_some_and(|node| node.path() == path) {
                return Ok(slot);
            }
            slot += 1;
        }
        Err(slot)
    }

    #[inline]
    pub fn get(&self, tag: Tag, path: &str) -> Option<&Node> {
        self.nodes[self.find(tag, path).ok()?].as_ref()
    }

    pub fn get_mut(&mut self, tag: Tag, path: &str) -> Option<&mut Node> {
        self.nodes[self.find(tag, path).ok()?].as_mut()
    }

    /// Reads the memory that a change at `tag` will most likely need.
    #[inline]
    pub fn touch(&self, tag: Tag) -> (Option<Tag>, [Option<bool>; 2]) {
        const SLOTS_IN_A_LINE: usize = 64 / size_of::<Node>();
        let (home, is_taken) = (self.home(tag), |slot| self.nodes.get(slot).map(Option::is_some));
        (self.tags.get(home).copied(), [home, home + SLOTS_IN_A_LINE].map(is_taken))
    }

    /// The node that a lookup of `tag` will most likely find.
    #[inline]
    pub fn likely(&self, tag: Tag) -> Option<&Node> {
        let home = self.home(tag);
        self.nodes[home + self.tags[home..].iter().position(|other| *other >= tag)?].as_ref()
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.nodes.iter().flatten()
    }

    /// Returns the node that it replaces.
    pub fn insert(&mut self, tag: Tag, node: Node) -> Option<Node> {
        loop {
            let slot = match self.find(tag, node.path()) {
                Ok(slot) => return self.nodes[slot].replace(node),
                Err(slot) => slot,
            };
            // Beyond seven eighths, the runs of taken slots get long.
            let has_room = 8 * (self.len as usize) < 7 * self.tags.len();
            match self.tags[slot..].iter().position(|other| *other == FREE).filter(|_| has_room) {
                Some(distance) => {
                    (self.tags[slot + distance], self.nodes[slot + distance]) = (tag, Some(node));
                    self.tags[slot..=slot + distance].rotate_right(1);
                    self.nodes[slot..=slot + distance].rotate_right(1);
                    self.len += 1;
                    return None;
                }
                None => self.resize(more_than(self.tags.len())),
            }
        }
    }

    pub fn remove(&mut self, tag: Tag, path: &str) -> Option<Node> {
        let mut slot = self.find(tag, path).ok()?;
        let node = self.nodes[slot].take();
        while let Some(&next) =
            self.tags.get(slot + 1).filter(|it| **it != FREE && self.home(**it) <= slot)
        {
            self.tags[slot] = next;
            self.nodes.swap(slot, slot + 1);
            slot += 1;
        }
        self.tags[slot] = FREE;
        self.len -= 1;
        if self.tags.len() > KEPT_SLOTS.max(16 * self.len as usize) {
            self.resize(more_than(2 * self.len as usize));
        }
        node
    }

    /// Takes more slots than it is asked to, if the last nodes would spill past those.
    fn resize(&mut self, slots: usize) {
        let old = std::mem::take(self);
        (self.homes, self.len) = ((slots - slots / 32) as u32, old.len);
        let (mut tags, mut nodes, mut next) = (vec![FREE; slots], vec![None; slots], 0);
        for (tag, node) in old.tags.into_iter().zip(old.nodes).filter(|(tag, _)| *tag != FREE) {
            let slot = self.home(tag).max(next);
            if slot == tags.len() {
                tags.push(FREE);
                nodes.push(None);
            }
            (tags[slot], nodes[slot], next) = (tag, node, slot + 1);
        }
        (self.tags, self.nodes) = (tags.into(), nodes.into());
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use fastrand::Rng;
    use ringkeeper_protocol::Zxid;

    use super::*;
    use crate::access::AclTable;
    use crate::tree::Kind;

    fn node(path: &str, zxid: i64) -> Node {
        Node::new(path, None, AclTable::new().open(), Kind::Persistent, Zxid(zxid), 0)
    }

    #[test]
    fn it_is_a_map_however_the_hashes_collide() {
        for seed in 0..60 {
            let mut rng = Rng::with_seed(seed);
            let hashes = rng.choice([0..=0xffff, 0..=3, 0xfffc..=0xffff, 0xf000..=0xffff]).unwrap();
            let keys = Vec::from_iter(
                (0..rng.usize(1..200))
                    .map(|number| (Tag::of(rng.u64(hashes.clone())), format!("/{number}"))),
            );
            let (mut table, mut model) = (Table::default(), BTreeMap::new());
            for step in 0..3000 {
                let (tag, path) = rng.choice(&keys).unwrap();
                // It fills, empties and fills again.
                if rng.u8(..100) < [80, 2, 50][step as usize / 1000] {
                    let node = node(path, step);
                    assert_eq!(table.insert(*tag, node.clone()), model.insert(path, node));
                } else {
                    assert_eq!(table.remove(*tag, path), model.remove(path), "seed {seed}");
                }
                let (tag, path) = rng.choice(&keys).unwrap();
                assert_eq!(table.get(*tag, path), model.get(path), "seed {seed}");
                assert_eq!(table.nodes().count(), model.len(), "seed {seed}");
            }
        }
    }

    #[test]
    fn it_stays_mostly_full_as_it_grows_and_shrinks_once_emptied() {
        let (mut rng, mut table, mut slots) = (Rng::with_seed(1), Table::default(), 0);
        let keys = Vec::from_iter((0..5000).map(|it| (Tag::of(rng.u64(..)), format!("/{it}"))));
        for (tag, path) in &keys {
            table.insert(*tag, node(path, 0));
            slots += table.tags.len();
        }
        let share = (keys.len() * keys.len() / 2) as f64 / slots as f64;
        assert!(share > 0.75, "{share}");
        assert!(keys.iter().all(|(tag, path)| table.remove(*tag, path).is_some()));
        assert!(table.tags.len() <= KEPT_SLOTS);
    }
}
