//! Whether this member may vote.
//!
//! Raft is safe only while no member forgets a vote or an entry. So a member whose directory is
//! empty, a copy, or behind what its peers remember of it has no vote until it is admitted: by a
//! leader that commits an entry without it, or, for a copy, by hearing from every voter.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use ringkeeper_storage::membership::{DiskId, Enrolment, MemberId};
use ringkeeper_storage::recovery::Recovered;
use ringkeeper_storage::roster::{Mark, Roster};
use ringkeeper_storage::state::Position;

use super::peer_message::Standing;
use crate::time::Moment;

/// How often a member tells the others how far its disk has come, and logs what they told it.
const MARK_INTERVAL: Duration = Duration::from_millis(500);

/// Takes the vote from a member whose directory is a copy, before anything is written to it.
pub fn doubt_directory(found: &mut Recovered, rng: &mut Rng) {
    let (enrolment, is_copy) = (&mut found.summary.enrolment, found.is_copy);
    if enrolment.member.is_none() {
        return;
    }
    if is_copy && enrolment.votes_from.take().is_some() {
        tracing::warn!(
            "this data directory is a copy, so it may lack votes and entries that the original \
             had; this member votes once a leader admits it, or every voter has answered"
        );
        found.roster.is_copy = true;
    }
    // No admission that was granted to an earlier run may be taken for this one's.
    if is_copy || (enrolment.founding.is_some() && enrolment.votes_from.is_none()) {
        enrolment.disk = enrolment.disk.renewed(rng);
    }
}

/// Why a copy cannot take its vote back without a leader.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Obstacle {
    #[error("server {0} has not answered")]
    Absent(MemberId),
    #[error("server {0} has lost its data")]
    Lost(MemberId),
    #[error("server {0} once held entries that no voter holds now")]
    Forgotten(MemberId),
}

pub(super) struct Admission {
    me: MemberId,
    roster: Roster,
    has_unlogged_marks: bool,
    announced: Option<Mark>,
    next_exchange: Moment,
    /// The answers to this run's requests for admission.
    standings: BTreeMap<MemberId, Standing>,
}

impl Admission {
    pub fn new(me: MemberId, roster: Roster) -> Self {
        Admission {
            me,
            roster,
            has_unlogged_marks: false,
            announced: None,
            next_exchange: Moment::START,
            standings: BTreeMap::new(),
        }
    }

    pub fn floor(&self) -> Position {
        self.roster.floor
    }

    pub fn is_copy(&self) -> bool {
        self.roster.is_copy
    }

    pub fn marks(&self) -> &[Mark] {
        self.roster.marks()
    }

    /// `None` while this member awaits admission.
    pub fn own_mark(&self, enrolment: &Enrolment, term: u64, held: Position) -> Option<Mark> {
        let (member, disk, index) = (self.me, enrolment.disk, enrolment.votes_from?);
        // Founders, and disks admitted in format 1, have no mark from their admission.
        let known = self.roster.mark_of(member).filter(|mark| mark.disk == disk);
        let since = known.map_or(Position { index, term: 0 }, |mark| mark.since);
        Some(Mark { member, disk, since, term, held })
    }

    /// Returns the marks of disks that it had not heard of.
    pub fn hear(&mut self, marks: &[Mark]) -> Vec<Mark> {
        let mut new_disks = Vec::new();
        for &mark in marks {
            let is_known = self.is_current(mark.member, mark.disk);
            if self.roster.merge(mark) {
                self.has_unlogged_marks = true;
                new_disks.extend((!is_known).then_some(mark));
            }
        }
        new_disks
    }

    /// Whether `disk` is the last one that `member` is known to have been admitted with.
    pub fn is_current(&self, member: MemberId, disk: DiskId) -> bool {
        self.roster.mark_of(member).is_some_and(|mark| mark.disk == disk)
    }

    /// The roster, if it has changed since it was last taken.
    pub fn take_unlogged(&mut self) -> Option<Roster> {
        std::mem::take(&mut self.has_unlogged_marks).then(|| self.roster.clone())
    }

    pub fn is_exchange_due(&mut self, now: Moment) -> bool {
        let is_due = now >= self.next_exchange;
        if is_due {
            self.next_exchange = now + MARK_INTERVAL;
        }
        is_due
    }

    /// Whether `own` is news to the others. An idle cluster thus comes to write nothing.
    pub fn announce(&mut self, own: Mark) -> bool {
        self.announced.replace(own) != Some(own)
    }

    /// As the leader, which proposes the entry at `at` to admit `disk`.
    pub fn record_disk(&mut self, member: MemberId, disk: DiskId, at: Position) -> Mark {
        self.has_unlogged_marks = true;
        self.roster.admit(member, disk, at)
    }

    pub fn admitted(&mut self, disk: DiskId, since: Position, floor: Position) {
        self.record_disk(self.me, disk, since);
        (self.roster.floor, self.roster.is_copy) = (floor, false);
        self.standings.clear();
    }

    pub fn hear_standing(&mut self, from: MemberId, standing: Standing) {
        self.standings.insert(from, standing);
    }

    /// The highest term and log among all the voters. Whatever this member's original voted for or
    /// acknowledged, another voter knows of it, or else it never counted.
    pub fn best_of_all_voters(&self, own: &Standing) -> Result<(u64, Position), Obstacle> {
        let standing_of = |id| if id == self.me { Some(own) } else { self.standings.get(&id) };
        let newest =
            self.standings.values().fold(own, |a, b| if b.applied > a.applied { b } else { a });
        let (mut term, mut reach) = (own.term, own.reach);
        for &voter in &newest.voters {
            let standing = standing_of(voter).ok_or(Obstacle::Absent(voter))?;
            if standing.is_lost {
                return Err(Obstacle::Lost(voter));
            }
            (term, reach) = (term.max(standing.term), reach.max(standing.reach));
        }
        match self.marks().iter().find(|mark| mark.held > reach) {
            Some(mark) => Err(Obstacle::Forgotten(mark.member)),
            None => Ok((self.marks().iter().map(|mark| mark.term).fold(term, u64::max), reach)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn standing(term: u64, index: u64, voters: &[u8]) -> Standing {
        let voters = voters.iter().copied().map(MemberId).collect();
        Standing { term, reach: Position { index, term }, applied: index, voters, is_lost: false }
    }

    #[test]
    fn a_copy_needs_every_voter_of_the_newest_membership_with_its_data() {
        let mut admission = Admission::new(MemberId(1), Roster::default());
        let own = standing(2, 10, &[1, 2, 3]);
        admission.hear_standing(MemberId(2), standing(2, 9, &[1, 2, 3]));
        assert_eq!(admission.best_of_all_voters(&own), Err(Obstacle::Absent(MemberId(3))));
        admission.hear_standing(MemberId(3), standing(3, 20, &[1, 3, 4]));
        assert_eq!(admission.best_of_all_voters(&own), Err(Obstacle::Absent(MemberId(4))));
        admission.hear_standing(MemberId(4), Standing { is_lost: true, ..standing(0, 0, &[]) });
        assert_eq!(admission.best_of_all_voters(&own), Err(Obstacle::Lost(MemberId(4))));
        admission.hear_standing(MemberId(4), standing(3, 15, &[1, 3, 4]));
        assert_eq!(admission.best_of_all_voters(&own), Ok((3, Position { index: 20, term: 3 })));

        let (since, held) = (Position::default(), Position { index: 21, term: 3 });
        admission.hear(&[Mark { member: MemberId(4), disk: DiskId(1), since, term: 3, held }]);
        assert_eq!(admission.best_of_all_voters(&own), Err(Obstacle::Forgotten(MemberId(4))));
    }
}
