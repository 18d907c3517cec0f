//! The messages by which a member loses its vote and gets it back. The rules are in `admission`.

use ringkeeper_storage::membership::{DiskId, MemberId};
use ringkeeper_storage::roster::Mark;
use ringkeeper_storage::state::Position;

use super::Sequencer;
use super::peer_message::{PeerMessage, Standing};
use crate::time::Moment;

const LAST_RESORT: &str = "if a majority of the members is lost for good, run ringkeeper --seed-new-cluster on a survivor";

impl Sequencer {
    /// Whether this member would vote for a candidate whose log ends at `last`.
    pub(super) fn may_vote_for(&self, last: Position) -> bool {
        self.enrolment.votes_from.is_some_and(|index| self.consensus.last_index() >= index)
            && last >= self.admission.floor()
    }

    /// Whether it is admitted, and holds all that it may have promised before.
    pub(super) fn may_vote(&self) -> bool {
        self.may_vote_for(self.consensus.last())
    }

    /// All that it says is on this member's disk before any message leaves.
    pub(super) fn own_mark(&self) -> Option<Mark> {
        self.admission.own_mark(&self.enrolment, self.consensus.logged_term(), self.state.applied())
    }

    pub(super) fn handle_marks(&mut self, from: MemberId, marks: &[Mark]) {
        // A restart forgets how much of the log is committed, so the log's end is what counts.
        let own = self.own_mark().map(|own| Mark { held: self.consensus.last(), ..own });
        let known = marks.iter().find(|mark| mark.member == self.me);
        let new_disks = self.admission.hear(marks);
        if !new_disks.is_empty() {
            // Ahead of the entry that admits a disk, so that a majority knows it before it votes.
            self.log_marks();
            self.tell_all(&PeerMessage::Marks(new_disks));
        }
        if own.zip(known).is_some_and(|(own, known)| own.is_behind(known)) {
            tracing::error!(
                "server {from} remembers more of this member than its data directory holds, so \
                 that is an older copy or an earlier disk; this member votes again once a leader \
                 has admitted it"
            );
            self.consensus.follow(self.consensus.term(), None);
            self.enrolment.votes_from = None;
            self.enrolment.disk = self.enrolment.disk.renewed(&mut self.rng);
            self.enrolment_changed();
        }
    }

    /// Whether `member` runs on a disk that has been replaced, which it has yet to learn.
    pub(super) fn is_superseded(&self, member: MemberId) -> bool {
        self.hello_of(member).is_none_or(|hello| !self.admission.is_current(member, hello.disk))
    }

    pub(super) fn log_marks(&mut self) {
        self.admission.take_unlogged().into_iter().for_each(|it| self.consensus.log_roster(it));
    }

    pub(super) fn exchange_marks(&mut self) {
        if let Some(own) = self.own_mark().filter(|&own| self.admission.announce(own)) {
            self.tell_all(&PeerMessage::Marks(vec![own]));
        }
        self.log_marks();
    }

    pub(super) fn ask_admission(&mut self, now: Moment) {
        self.tell_all(&PeerMessage::AskAdmission);
        if !self.admission.is_copy() {
            let message = format_args!("waiting for a leader to admit this member; {LAST_RESORT}");
            return self.remind(now, message);
        }
        match self.admission.best_of_all_voters(&self.standing()) {
            Ok((term, floor)) => {
                tracing::info!("every voter has answered, so this copy may vote again");
                self.consensus.follow(term, None);
                self.admit(Position { index: 0, term }, floor, 0);
            }
            Err(obstacle) => self.remind(
                now,
                format_args!(
                    "this data directory is a copy, and waits for a leader or for every voter, but \
                 {obstacle}; start the other members on their newest data, or {LAST_RESORT}"
                ),
            ),
        }
    }

    fn standing(&self) -> Standing {
        Standing {
            term: self.consensus.logged_term(),
            reach: self.consensus.last().max(self.admission.floor()),
            applied: self.state.applied().index,
            voters: self.state.membership().all_voters().collect(),
            is_lost: self.enrolment.votes_from.is_none() && !self.admission.is_copy(),
        }
    }

    /// An entry committed without the member proves that this leader is current, and that the
    /// others hold whatever the member may have promised and forgotten.
    pub(super) fn handle_admission_request(&mut self, from: MemberId) {
        let Some(disk) = self.hello_of(from).map(|hello| hello.disk) else { return };
        let Some(leadership) = &mut self.leadership else {
            return self.answer_without_leader(from, disk);
        };
        match leadership.admissions.get(&from).filter(|(known, _)| *known == disk) {
            None => {
                leadership.admissions.insert(from, (disk, None));
                self.consensus.reset_progress(from);
            }
            Some(&(_, Some(index))) if index <= self.consensus.committed() => {
                let at = Position { index, term: leadership.term };
                self.consensus.send(from, PeerMessage::Admitted { disk, at });
            }
            Some(_) => {}
        }
    }

    /// Only at rest, so that the log and the voters that it names are on disk and up to date.
    fn answer_without_leader(&mut self, to: MemberId, disk: DiskId) {
        let is_at_rest = self.consensus.leader().is_none()
            && self.consensus.persisted() == self.consensus.last_index()
            && self.state.applied().index == self.consensus.committed();
        if is_at_rest {
            let standing = self.standing().into();
            self.consensus.send(to, PeerMessage::Standing { disk, standing });
        }
    }

    pub(super) fn handle_admitted(&mut self, leader: MemberId, disk: DiskId, at: Position) {
        if disk != self.enrolment.disk || self.enrolment.votes_from.is_some() {
            return;
        }
        match at.term >= self.consensus.term() {
            true => self.consensus.follow(at.term, Some(leader)),
            false => self.consensus.follow(self.consensus.term(), None),
        }
        self.admit(at, at, at.index);
        tracing::info!("admitted by server {leader}; catching up to entry {}", at.index);
    }

    fn admit(&mut self, since: Position, floor: Position, votes_from: u64) {
        self.admission.admitted(self.enrolment.disk, since, floor);
        self.enrolment.votes_from = Some(votes_from);
        self.enrolment_changed();
    }
}
