//! Changing a stopped server's membership without asking anyone, so that it alone votes.

use crate::StoreError;
use crate::command::{Directive, Entry, LoneVoter, Stamp};
use crate::files::Files;
use crate::log::{LogWriter, Record, Vote};
use crate::membership::{ClusterId, Enrolment, Founding, Member, MemberId};
use crate::recovery::Recovered;
use crate::state::epochs;

/// Whether the directory holds any of a cluster's data.
pub fn can_seed(found: &Recovered) -> bool {
    found.summary.enrolment.founding.is_some() && found.summary.last.index != 0
}

/// Whether this server is its cluster's only voter, so that no other can hold a write that it lacks.
pub fn can_convert(found: &Recovered) -> bool {
    let (enrolment, membership) = (&found.summary.enrolment, found.state.membership());
    let me = enrolment.member.unwrap_or(MemberId::STANDALONE);
    // One that was admitted later may be replaying a time when its id was the only one.
    enrolment.votes_from == Some(0)
        && membership.all_voters().eq([me])
        && !found.tail.iter().any(|entry| entry.changes_voters)
}

/// A server and the lines of its file. `member` is `None` for a standalone server, which has none.
pub struct Lone {
    pub member: Option<MemberId>,
    pub members: Vec<Member>,
    pub wall_ms: i64,
}

impl Lone {
    /// Starts a new cluster, with no sessions. `log` continues `found`, which must pass [`can_seed`].
    pub fn seed(
        &self,
        cluster: ClusterId,
        found: &mut Recovered,
        log: &mut LogWriter,
        files: &Files,
    ) -> Result<(), StoreError> {
        let epoch = epochs::after_loss(found.last_epoch(), self.wall_ms);
        let enrolment = &mut found.summary.enrolment;
        let renew = |old| Founding { cluster, disks: Vec::new(), ..old };
        (enrolment.founding, enrolment.votes_from) =
            (enrolment.founding.take().map(renew), Some(0));
        found.roster = Default::default();
        self.write(Directive::SeedAt { lone: self.voter().into(), epoch }, found, log, files)
    }

    /// Goes on with the same cluster and its sessions. `found` must pass [`can_convert`].
    pub fn convert(
        &self,
        found: &mut Recovered,
        log: &mut LogWriter,
        files: &Files,
    ) -> Result<(), StoreError> {
        self.write(Directive::Convert(self.voter()), found, log, files)
    }

    fn voter(&self) -> LoneVoter {
        let voter = self.member.unwrap_or(MemberId::STANDALONE);
        LoneVoter { members: self.members.clone(), voter }
    }

    /// One group, so a crash leaves either the old membership or the new. Entries not known to be
    /// committed are kept, because any of them may have been acknowledged.
    fn write(
        &self,
        directive: Directive,
        found: &mut Recovered,
        log: &mut LogWriter,
        files: &Files,
    ) -> Result<(), StoreError> {
        let (index, term) = (found.summary.last.index + 1, found.summary.vote.term + 1);
        let stamp = Stamp { time_ms: self.wall_ms, directive }.encode();
        let entry = Entry { index, term, changes_voters: true, stamp, ..Entry::default() };
        let enrolment = Enrolment { member: self.member, ..found.summary.enrolment.clone() };
        for record in [
            Record::Vote(Vote { term, voted_for: Some(self.voter().voter) }),
            Record::Entry { entry: entry.clone(), commit: index },
            Record::Enrolment(enrolment.into()),
            Record::Roster(found.roster.clone().into()),
        ] {
            found.summary.absorb(&record);
            log.append(record);
        }
        log.flush_now(files)?;
        log.append(Record::Commit(index));
        log.flush_now(files)?;
        super::mark(files, log.reach())?;
        found.tail.push_back(entry);
        found.apply_tail(files)
    }
}
