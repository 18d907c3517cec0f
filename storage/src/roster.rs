//! What a member remembers of every member's disk, so that one which was put back to an earlier
//! state is found out before it votes.

use rkyv::{Archive, Deserialize, Serialize};

use crate::membership::{DiskId, Founding, MemberId, Roles};
use crate::state::Position;

/// The least that a member's disk is known to hold. None of it can go back on a sound disk.
#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    pub member: MemberId,
    pub disk: DiskId,
    /// When the disk was admitted. It orders the disks that one member has had.
    pub since: Position,
    pub term: u64,
    /// An entry that is committed, and flushed on this disk.
    pub held: Position,
}

impl Mark {
    /// Whether the disk that `self` describes lacks something that `known` shows of its member.
    pub fn is_behind(&self, known: &Mark) -> bool {
        match self.disk == known.disk {
            true => self.term < known.term || self.held < known.held,
            false => self.since <= known.since,
        }
    }
}

/// The marks that a member has heard, and what limits its own vote.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, Default, PartialEq, Eq)]
pub struct Roster {
    /// In order of member.
    marks: Vec<Mark>,
    /// This member may have acknowledged entries up to here on another disk, so it votes only for
    /// a log that reaches as far.
    pub floor: Position,
    /// It awaits admission only because its directory is a copy, which may well be whole.
    pub is_copy: bool,
    /// The list in this member's file at its last start, and the zxid that it had applied when that
    /// list was first there. That is 0 for the first list of all, whose age is unknown.
    pub filed: Option<(Roles, i64)>,
    pub ballots: Ballots,
}

/// Orders the attempts at founding a cluster on ZooKeeper's data.
#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ballot {
    pub round: u64,
    pub by: MemberId,
}

/// A founding, which stands once a majority of each of `quorums` has accepted it in one ballot.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Motion {
    pub ballot: Ballot,
    pub founding: Founding,
    pub quorums: Vec<Vec<MemberId>>,
}

/// What this member has bound itself to in those attempts.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, Default, PartialEq, Eq)]
pub struct Ballots {
    /// It accepts nothing from an earlier one.
    pub promised: Option<Ballot>,
    pub accepted: Option<Motion>,
}

impl Roster {
    pub fn marks(&self) -> &[Mark] {
        &self.marks
    }

    pub fn mark_of(&self, member: MemberId) -> Option<&Mark> {
        self.marks.iter().find(|mark| mark.member == member)
    }

    /// Keeps whatever is newer in `heard`, and returns whether anything was.
    pub fn merge(&mut self, heard: Mark) -> bool {
        let known = match self.marks.binary_search_by_key(&heard.member, |mark| mark.member) {
            Ok(place) => &mut self.marks[place],
            Err(place) => {
                self.marks.insert(place, heard);
                return true;
            }
        };
        let merged = match known.disk == heard.disk {
            true => Mark {
                since: known.since.max(heard.since),
                term: known.term.max(heard.term),
                held: known.held.max(heard.held),
                ..heard
            },
            false if heard.since > known.since => heard,
            false => *known,
        };
        std::mem::replace(known, merged) != merged
    }

    /// The mark of a disk that is admitted at `at`, which supersedes the member's earlier disks.
    pub fn admit(&mut self, member: MemberId, disk: DiskId, at: Position) -> Mark {
        let earlier = self.mark_of(member).filter(|known| known.disk != disk).map(|it| it.since);
        let since =
            earlier.map_or(at, |since| at.max(Position { index: since.index + 1, ..since }));
        let mark = Mark { member, disk, since, term: 0, held: Position::default() };
        self.merge(mark);
        mark
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Each disk has one time of admission, and no two share it.
    fn mark() -> impl Strategy<Value = Mark> {
        (0..2u64, 0..3u64, 0..4u64, 0..4u64).prop_map(|(member, disk, term, index)| Mark {
            member: MemberId(member),
            disk: DiskId(7 - disk),
            since: Position { index: disk, term: 1 },
            term,
            held: Position { index, term: 1 },
        })
    }

    fn merged<'a>(marks: impl Iterator<Item = &'a Mark>) -> Roster {
        let mut roster = Roster::default();
        marks.for_each(|&mark| _ = roster.merge(mark));
        roster
    }

    proptest! {
        #[test]
        fn marks_merge_alike_in_any_order(marks in prop::collection::vec(mark(), 1..12)) {
            let mut roster = merged(marks.iter());
            prop_assert_eq!(&roster, &merged(marks.iter().rev()));
            for mark in marks {
                prop_assert!(!roster.merge(mark));
                let known = roster.mark_of(mark.member).unwrap();
                prop_assert!(!known.is_behind(&mark));
                prop_assert_eq!(mark.is_behind(known), mark != *known);
            }
        }

        #[test]
        fn an_admitted_disk_supersedes_every_earlier_one(old in mark(), index in 0..4u64) {
            let mut roster = merged([old].iter());
            let new = roster.admit(old.member, DiskId(99), Position { index, term: 1 });
            prop_assert!(old.is_behind(&new) && !new.is_behind(&old));
            prop_assert_eq!(roster.mark_of(old.member), Some(&new));
        }
    }
}
