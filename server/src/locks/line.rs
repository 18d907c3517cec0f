//! The order of one lock's contenders, and whose turn has come.

use std::collections::BTreeSet;
use std::sync::Arc;

use ringkeeper_protocol::contender::{Access, Contender, FIXED_NAME};
use ringkeeper_protocol::{SessionId, Zxid, path};
use ringkeeper_storage::tree::Node;

/// A node with more of its own ahead of it waits for them, so that no check is long.
const MAX_TOGETHER: usize = 64;

/// A node's place in its lock's line. Places are ordered by number, and then by age.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// `None` for the fixed node, which is ahead of all.
    number: Option<u64>,
    czxid: Zxid,
    pub path: Arc<str>,
    owner: Option<SessionId>,
    is_shared: bool,
}

impl Place {
    /// A node with a contender's name blocks others even if it is not ephemeral, as in every recipe.
    pub fn of(node: &Node) -> Option<Place> {
        match node.name() {
            FIXED_NAME => node.owner().map(|_| Place::new(node, None)),
            name => Contender::parse(name).map(|it| Place::new(node, Some(&it))),
        }
    }

    pub fn new(node: &Node, contender: Option<&Contender<'_>>) -> Place {
        Place {
            number: contender.map(Contender::sequence),
            czxid: node.czxid(),
            path: node.path().into(),
            owner: node.owner(),
            is_shared: contender.is_some_and(|it| it.access == Access::Shared),
        }
    }

    /// Whether one session made both in one multi, or gave both one number.
    pub fn is_with(&self, other: &Place) -> bool {
        let has_same_number =
            || self.number == other.number && path::parent(&self.path) == path::parent(&other.path);
        self.owner.is_some()
            && self.owner == other.owner
            && (self.czxid == other.czxid || has_same_number())
    }
}

/// The contenders that have not left, and those of them whose turn is awaited.
#[derive(Default)]
pub struct Line {
    writers: BTreeSet<Place>,
    readers: BTreeSet<Place>,
    awaited: BTreeSet<Place>,
}

impl Line {
    fn side(&mut self, place: &Place) -> &mut BTreeSet<Place> {
        if place.is_shared { &mut self.readers } else { &mut self.writers }
    }

    pub fn join(&mut self, place: Place) {
        self.side(&place).insert(place);
    }

    /// Returns whether it was there.
    pub fn leave(&mut self, place: &Place) -> bool {
        self.awaited.remove(place);
        self.side(place).remove(place)
    }

    pub fn is_empty(&self) -> bool {
        self.writers.is_empty() && self.readers.is_empty()
    }

    pub fn is_blocked(&self, place: &Place) -> bool {
        let blocks = |side: &BTreeSet<Place>| {
            let mut ahead = side.iter().take_while(|other| *other < place).enumerate();
            ahead.any(|(count, other)| count == MAX_TOGETHER || !other.is_with(place))
        };
        blocks(&self.writers) || (!place.is_shared && blocks(&self.readers))
    }

    /// Has [`Self::take_due`] give `place`, which is in the line, when its turn comes.
    pub fn await_turn(&mut self, place: Place) {
        self.awaited.insert(place);
    }

    pub fn is_awaited(&self, place: &Place) -> bool {
        self.awaited.contains(place)
    }

    pub fn awaited_count(&self) -> usize {
        self.awaited.len()
    }

    /// The awaited places whose turn has come. It looks no further than it must.
    pub fn take_due(&mut self) -> Vec<Place> {
        let mut due = Vec::new();
        for place in &self.awaited {
            if !self.is_blocked(place) {
                due.push(place.clone());
            } else if !self.writers.first().is_some_and(|first| first.is_with(place)) {
                // What blocks this one blocks all behind it, unless those are its own.
                break;
            }
        }
        due.iter().for_each(|place| _ = self.awaited.remove(place));
        due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn place(number: u64, czxid: u64, owner: u8, is_shared: bool) -> Place {
        let (path, owner) = (format!("/l/{number}{is_shared}").into(), SessionId(owner.into()));
        Place {
            number: Some(number),
            czxid: Zxid(czxid as i64),
            path,
            owner: Some(owner),
            is_shared,
        }
    }

    /// Contenders of one to three nodes join, leave in any order, and become readers.
    #[test]
    fn just_those_are_due_whom_the_plain_rule_lets_in() {
        for seed in 0..200 {
            let (mut rng, mut line) = (fastrand::Rng::with_seed(seed), Line::default());
            let (mut all, mut waiting, mut number) = (Vec::<Place>::new(), BTreeSet::new(), 0);
            for czxid in 0..200 {
                match rng.u8(..7) {
                    0 | 1 => {
                        let owner = rng.u8(..3);
                        for _ in 0..rng.u8(1..=3) {
                            number += 1;
                            let new = place(number, czxid, owner, rng.bool());
                            line.join(new.clone());
                            line.await_turn(new.clone());
                            waiting.insert(new.clone());
                            all.push(new);
                        }
                    }
                    2 if all.first().is_some_and(|it| !it.is_shared) => {
                        let czxid = Zxid(czxid as i64);
                        all.push(Place { czxid, is_shared: true, ..all[0].clone() });
                        line.join(all[all.len() - 1].clone());
                    }
                    _ if !all.is_empty() => {
                        let gone = all.remove(if rng.bool() { 0 } else { rng.usize(..all.len()) });
                        assert!(line.leave(&gone));
                        waiting.remove(&gone);
                    }
                    _ => {}
                }
                all.sort();
                let blocks = |a: &Place, b: &Place| {
                    let is_own = a.owner == b.owner && (a.czxid == b.czxid || a.number == b.number);
                    a < b && !(a.is_shared && b.is_shared) && !is_own
                };
                let is_free = |place: &Place| !all.iter().any(|other| blocks(other, place));
                assert!(all.iter().all(|it| line.is_blocked(it) != is_free(it)), "seed {seed}");
                let expected = Vec::from_iter(waiting.extract_if(.., is_free));
                assert_eq!(line.take_due(), expected, "seed {seed}");
            }
        }
    }
}
