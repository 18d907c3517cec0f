//! An outline of a log: where each recent term begins. It outlives the entries, so that a member
//! can tell whether a leader's log continues its own, however far apart the two are.

use rkyv::{Archive, Deserialize, Serialize};

use super::Position;
use crate::command::Entry;

const MAX_TERMS: usize = 1024;

/// The first entry of one term.
#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
struct TermStart {
    first: Position,
    /// The checksum of the term's second entry, since the first is always empty. Members that have
    /// forgotten their votes can elect a second leader for a term, and this tells the two apart.
    fingerprint: Option<u32>,
}

/// Oldest first. Terms that began before a snapshot of format 1 are absent.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, Default, PartialEq, Eq)]
pub struct Terms(Vec<TermStart>);

impl Terms {
    /// Takes note of `entry`, which follows the entry at `previous`.
    pub(super) fn follow(&mut self, previous: Position, entry: &Entry) {
        if entry.term != previous.term {
            if self.0.len() == MAX_TERMS {
                self.0.remove(0);
            }
            self.0.push(TermStart { first: entry.position(), fingerprint: None });
        } else if let Some(start) = self.0.last_mut().filter(|start| start.first == previous) {
            let checksum = crc32c::crc32c_append(crc32c::crc32c(&entry.stamp), &entry.batch);
            start.fingerprint = Some(checksum);
        }
    }
}

/// A log's terms, and where it ends.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Outline {
    pub(super) terms: Terms,
    pub last: Position,
}

impl Outline {
    pub fn push(&mut self, entry: &Entry) {
        self.terms.follow(self.last, entry);
        self.last = entry.position();
    }

    /// Whether `other` holds an entry that this log does not. It is false where `other` ends
    /// before the oldest term that is known here.
    pub fn lacks_part_of(&self, other: &Outline) -> bool {
        let ours = self.terms.0.iter().rfind(|start| start.first.index <= other.last.index);
        let differs = |ours: &TermStart| {
            ours.first.term != other.last.term
                || other.terms.0.last().is_some_and(|theirs| {
                    let fingerprints = ours.fingerprint.zip(theirs.fingerprint);
                    ours.first != theirs.first || fingerprints.is_some_and(|(a, b)| a != b)
                })
        };
        other.last.index > self.last.index || ours.is_some_and(differs)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Adds terms of the given lengths. Only each term's first entry does not show its `author`.
    fn extended(log: &[Entry], terms: &[(u64, usize)], author: u8) -> Vec<Entry> {
        let mut log = log.to_vec();
        for &(step, length) in terms {
            let term = log.last().map_or(0, |last| last.term) + step;
            for place in 0..length {
                let stamp = vec![author; usize::from(place != 0)].into();
                log.push(Entry { index: log.len() as u64 + 1, term, stamp, ..Entry::default() });
            }
        }
        log
    }

    fn outline(log: &[Entry]) -> Outline {
        let mut outline = Outline { terms: Terms::default(), last: Position::default() };
        log.iter().for_each(|entry| outline.push(entry));
        outline
    }

    fn terms() -> impl Strategy<Value = Vec<(u64, usize)>> {
        prop::collection::vec((1..3u64, 1..4usize), 0..3)
    }

    proptest! {
        #[test]
        fn a_fork_is_told_from_a_prefix(shared in terms(), fork in 0..7usize, after in terms()) {
            let theirs = extended(&[], &shared, 1);
            let ours = extended(&theirs[..fork.min(theirs.len())], &after, 2);
            for length in 0..=theirs.len() {
                let part = &theirs[..length];
                // Logs that forked and then opened a term at the same place look alike until that
                // term has a second entry.
                let has_last = part.last().is_none_or(|last| ours.contains(last));
                let lacks = outline(&ours).lacks_part_of(&outline(part));
                prop_assert!(lacks != ours.starts_with(part) || (has_last && !lacks));
            }
        }
    }

    #[test]
    fn only_recent_terms_are_kept() {
        let log = extended(&[], &[(1, 2); MAX_TERMS + 5], 1);
        assert_eq!(outline(&log).terms.0.len(), MAX_TERMS);
        assert!(!outline(&log).lacks_part_of(&outline(&log[..3])));
    }
}
