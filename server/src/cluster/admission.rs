//! Whether this member may vote.
//!
//! Raft is safe only while no member forgets a vote or an entry. So a member whose directory is
//! empty, a copy, or behind what its peers remember of it has no vote until it is admitted: by a
//! leader that commits an entry without it, or, for a copy, by hearing from every voter.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use ringkeeper_storage::State;
use ringkeeper_storage::command::Directive;
use ringkeeper_storage::membership::{DiskId, Enrolment, Founding, MemberId};
use ringkeeper_storage::recovery::Recovered;
use ringkeeper_storage::roster::{Ballots, Mark, Roster};
use ringkeeper_storage::state::{BASE_POSITION, Position};

use super::consensus::Consensus;
use super::message::{Hello, PeerMessage, Standing};
use crate::time::Moment;

/// How often a member tells the others how far its disk has come, and logs what they told it.
const MARK_INTERVAL: Duration = Duration::from_millis(500);
const LAST_RESORT: &str =
    "if a majority is lost for good, run ringkeeper --seed-new-cluster on a survivor";

/// Takes the vote from a member whose directory is a copy, before anything is written to it.
pub fn doubt_directory(found: &mut Recovered, rng: &mut Rng) {
    let (enrolment, is_copy) = (&mut found.summary.enrolment, found.is_copy);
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
enum Obstacle {
    #[error("server {0} has not answered")]
    Absent(MemberId),
    #[error("server {0} has lost its data")]
    Lost(MemberId),
    #[error("server {0} once held entries that no voter holds now")]
    Forgotten(MemberId),
}

/// This member's enrolment, and what it knows of every member's disk.
pub(super) struct Admission {
    me: MemberId,
    enrolment: Enrolment,
    /// The peers have yet to be told of `enrolment`.
    has_changed: bool,
    roster: Roster,
    has_unlogged_marks: bool,
    announced: Option<Mark>,
    next_exchange: Moment,
    /// The answers to this run's requests for admission.
    standings: BTreeMap<MemberId, Standing>,
    /// On a leader: each member that asks, and the entry to commit without it, once proposed.
    applicants: BTreeMap<MemberId, (DiskId, Option<u64>)>,
    rng: Rng,
}

impl Admission {
    pub fn new(me: MemberId, enrolment: Enrolment, roster: Roster, rng: Rng) -> Self {
        Admission {
            me,
            enrolment,
            has_changed: false,
            roster,
            has_unlogged_marks: false,
            announced: None,
            next_exchange: Moment::START,
            standings: BTreeMap::new(),
            applicants: BTreeMap::new(),
            rng,
        }
    }

    pub fn enrolment(&self) -> &Enrolment {
        &self.enrolment
    }

    pub fn take_change(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }

    /// Whether this member would vote for a candidate whose log ends at `last`.
    pub fn may_vote_for(&self, last: Position, consensus: &Consensus) -> bool {
        self.enrolment.votes_from.is_some_and(|index| consensus.last_index() >= index)
            && last >= self.roster.floor
    }

    pub fn ballots(&self) -> &Ballots {
        &self.roster.ballots
    }

    /// The peers hear of them only once they are on disk.
    pub fn bind(&mut self, ballots: Ballots, consensus: &mut Consensus) {
        (self.roster.ballots, self.has_unlogged_marks) = (ballots, true);
        self.enrol(None, consensus);
    }

    /// Only a founder's disk votes at once, and on a base only for a member that holds it.
    pub fn join(&mut self, founding: Founding, consensus: &mut Consensus) {
        let is_founder = founding.disks.contains(&(self.me, self.enrolment.disk));
        if is_founder && founding.lineage != founding.cluster {
            self.roster.floor = BASE_POSITION;
        }
        (self.roster.ballots, self.has_unlogged_marks) = (Ballots::default(), true);
        let cluster = self.enrolment.founding.insert(founding).cluster;
        match is_founder {
            true => tracing::info!("founded cluster {cluster}"),
            false => {
                tracing::info!("joining cluster {cluster}; this member votes once it has caught up")
            }
        }
        self.enrol(is_founder.then_some(0), consensus);
    }

    fn enrol(&mut self, votes_from: Option<u64>, consensus: &mut Consensus) {
        (self.enrolment.votes_from, self.has_changed) = (votes_from, true);
        self.log_marks(consensus);
        consensus.log_enrolment(&self.enrolment);
    }

    /// Every mark that this member has heard, and its own.
    pub fn marks(&self, consensus: &Consensus, state: &State) -> Vec<Mark> {
        let own = self.own_mark(consensus, consensus.flushed_part(state.applied()));
        self.roster.marks().iter().copied().chain(own).collect()
    }

    /// `None` while this member awaits admission. All of it is on disk before any message leaves.
    fn own_mark(&self, consensus: &Consensus, held: Position) -> Option<Mark> {
        let (member, disk, index) = (self.me, self.enrolment.disk, self.enrolment.votes_from?);
        // Founders, and disks admitted in format 1, have no mark from their admission.
        let known = self.roster.mark_of(member).filter(|mark| mark.disk == disk);
        let since = known.map_or(Position { index, term: 0 }, |mark| mark.since);
        Some(Mark { member, disk, since, term: consensus.logged_term(), held })
    }

    pub fn hear_marks(&mut self, from: MemberId, marks: &[Mark], consensus: &mut Consensus) {
        // A restart forgets how much of the log is committed, so the log's end is what counts.
        let own = self.own_mark(consensus, consensus.last());
        let mut new_disks = Vec::new();
        for &mark in marks {
            let is_known = self.is_current(mark.member, mark.disk);
            if self.roster.merge(mark) {
                self.has_unlogged_marks = true;
                new_disks.extend((!is_known).then_some(mark));
            }
        }
        if !new_disks.is_empty() {
            // Ahead of the entry that admits a disk, so that a majority knows it before it votes.
            self.log_marks(consensus);
            consensus.send_to_all(&PeerMessage::Marks(new_disks));
        }
        let known = marks.iter().find(|mark| mark.member == self.me);
        if own.zip(known).is_some_and(|(own, known)| own.is_behind(known)) {
            tracing::error!(
                "server {from} remembers more of this member than its data directory holds, so \
                 that is an older copy or an earlier disk; this member votes again once a leader \
                 has admitted it"
            );
            consensus.follow(consensus.term(), None);
            self.enrolment.disk = self.enrolment.disk.renewed(&mut self.rng);
            self.enrol(None, consensus);
        }
    }

    /// Whether `disk` is the last one that `member` is known to have been admitted with.
    pub fn is_current(&self, member: MemberId, disk: DiskId) -> bool {
        self.roster.mark_of(member).is_some_and(|mark| mark.disk == disk)
    }

    fn log_marks(&mut self, consensus: &mut Consensus) {
        if std::mem::take(&mut self.has_unlogged_marks) {
            consensus.log_roster(self.roster.clone());
        }
    }

    pub fn is_exchange_due(&self, now: Moment) -> bool {
        now >= self.next_exchange
    }

    /// Tells the others only of news, so that an idle cluster comes to write nothing.
    pub fn exchange_marks(&mut self, consensus: &mut Consensus, state: &State, now: Moment) {
        self.next_exchange = now + MARK_INTERVAL;
        let own = self.own_mark(consensus, consensus.flushed_part(state.applied()));
        if let Some(own) = own.filter(|&own| self.announced.replace(own) != Some(own)) {
            consensus.send_to_all(&PeerMessage::Marks(vec![own]));
        }
        self.log_marks(consensus);
    }

    /// Asks for admission, and returns what this member still waits for. `listed` are the other
    /// participants in its file.
    pub fn ask(
        &mut self,
        listed: &[MemberId],
        consensus: &mut Consensus,
        state: &State,
    ) -> Result<(), String> {
        consensus.send_to_all(&PeerMessage::AskAdmission);
        if !self.roster.is_copy {
            return Err(format!("waiting for a leader to admit this member; {LAST_RESORT}"));
        }
        let own = self.standing(consensus, state);
        // A copy from when this member voted alone knows of no voter that came later.
        let absent =
            listed.iter().find(|id| own.voters == [self.me] && !self.standings.contains_key(id));
        let best = match absent {
            Some(&id) => Err(Obstacle::Absent(id)),
            None => best_of_all_voters((self.me, &own), &self.standings, self.roster.marks()),
        };
        let (term, floor) = best.map_err(|obstacle| {
            format!(
                "this data directory is a copy, and waits for a leader or for every voter, but \
             {obstacle}; start the other members on their newest data, or {LAST_RESORT}"
            )
        })?;
        tracing::info!("every voter has answered, so this copy may vote again");
        consensus.follow(term, None);
        self.admit_self(Position { index: 0, term }, floor, consensus);
        Ok(())
    }

    fn standing(&self, consensus: &Consensus, state: &State) -> Standing {
        Standing {
            term: consensus.logged_term(),
            reach: consensus.last().max(self.roster.floor),
            applied: state.applied().index,
            voters: state.membership().all_voters().collect(),
            is_lost: self.enrolment.votes_from.is_none() && !self.roster.is_copy,
        }
    }

    pub fn hear_standing(&mut self, from: MemberId, standing: Standing) {
        self.standings.insert(from, standing);
    }

    /// An entry committed without the member proves that this leader is current, and that the
    /// others hold whatever the member may have promised and forgotten.
    pub fn hear_request(&mut self, from: MemberId, consensus: &mut Consensus, state: &State) {
        let Some(&Hello { disk, .. }) = consensus.peers.hello_of(from) else { return };
        if !consensus.is_leader() {
            // Only at rest, so that the log and the voters that it names are on disk and current.
            if consensus.leader().is_none()
                && consensus.persisted() == consensus.last_index()
                && state.applied().index == consensus.committed()
            {
                let standing = self.standing(consensus, state).into();
                consensus.send(from, PeerMessage::Standing { disk, standing });
            }
            return;
        }
        match self.applicants.get(&from).filter(|(known, _)| *known == disk) {
            None => {
                self.applicants.insert(from, (disk, None));
                consensus.reset_progress(from);
            }
            Some(&(_, Some(index))) if index <= consensus.committed() => {
                let at = Position { index, term: consensus.term() };
                consensus.send(from, PeerMessage::Admitted { disk, at });
            }
            Some(_) => {}
        }
    }

    /// An entry admits only in the term in which it was proposed.
    pub fn forget_applicants(&mut self) {
        self.applicants.clear();
    }

    /// As the leader, proposes the entry that admits each new applicant.
    pub fn propose(&mut self, consensus: &mut Consensus, wall_ms: i64) {
        for (&member, (disk, index)) in self.applicants.iter_mut().filter(|(_, it)| it.1.is_none())
        {
            let at = Position { index: consensus.last_index() + 1, term: consensus.term() };
            let mark = self.roster.admit(member, *disk, at);
            consensus.log_roster(self.roster.clone());
            consensus.send_to_all(&PeerMessage::Marks(vec![mark]));
            *index = Some(consensus.propose(Directive::None, Bytes::new(), wall_ms));
        }
    }

    pub fn hear_admitted(&mut self, leader: MemberId, at: Position, consensus: &mut Consensus) {
        if self.enrolment.votes_from.is_none() {
            let term = consensus.term();
            consensus.follow(term.max(at.term), (at.term >= term).then_some(leader));
            self.admit_self(at, at, consensus);
            tracing::info!("admitted by server {leader}; catching up to entry {}", at.index);
        }
    }

    fn admit_self(&mut self, since: Position, floor: Position, consensus: &mut Consensus) {
        self.roster.admit(self.me, self.enrolment.disk, since);
        (self.roster.floor, self.roster.is_copy, self.has_unlogged_marks) = (floor, false, true);
        self.standings.clear();
        self.enrol(Some(since.index), consensus);
    }
}

/// The highest term and log among all the voters. Whatever this member's original voted for or
/// acknowledged, another voter knows of it, or else it never counted.
fn best_of_all_voters(
    (me, own): (MemberId, &Standing),
    others: &BTreeMap<MemberId, Standing>,
    marks: &[Mark],
) -> Result<(u64, Position), Obstacle> {
    let newest = others.values().fold(own, |a, b| if b.applied > a.applied { b } else { a });
    let (mut term, mut reach) = (own.term, own.reach);
    for &voter in &newest.voters {
        let standing =
            if voter == me { own } else { others.get(&voter).ok_or(Obstacle::Absent(voter))? };
        if standing.is_lost {
            return Err(Obstacle::Lost(voter));
        }
        (term, reach) = (term.max(standing.term), reach.max(standing.reach));
    }
    match marks.iter().find(|mark| mark.held > reach) {
        Some(mark) => Err(Obstacle::Forgotten(mark.member)),
        None => Ok((marks.iter().map(|mark| mark.term).fold(term, u64::max), reach)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn standing(term: u64, index: u64, voters: &[u64]) -> Standing {
        let voters = voters.iter().copied().map(MemberId).collect();
        Standing { term, reach: Position { index, term }, applied: index, voters, is_lost: false }
    }

    #[test]
    fn a_copy_needs_every_voter_of_the_newest_membership_with_its_data() {
        let (own, mut others) = (standing(2, 10, &[1, 2, 3]), BTreeMap::new());
        let mut after = |id, standing, marks: &[Mark]| {
            others.insert(MemberId(id), standing);
            best_of_all_voters((MemberId(1), &own), &others, marks)
        };
        let (newer, fourth) = (standing(3, 15, &[1, 3, 4]), MemberId(4));
        assert_eq!(after(2, standing(2, 9, &[1, 2, 3]), &[]), Err(Obstacle::Absent(MemberId(3))));
        assert_eq!(after(3, standing(3, 20, &[1, 3, 4]), &[]), Err(Obstacle::Absent(fourth)));
        let lost = Standing { is_lost: true, ..standing(0, 0, &[]) };
        assert_eq!(after(4, lost, &[]), Err(Obstacle::Lost(fourth)));
        assert_eq!(after(4, newer.clone(), &[]), Ok((3, Position { index: 20, term: 3 })));

        let (since, held) = (Position::default(), Position { index: 21, term: 3 });
        let mark = Mark { member: fourth, disk: DiskId(1), since, term: 3, held };
        assert_eq!(after(4, newer, &[mark]), Err(Obstacle::Forgotten(fourth)));
    }
}
