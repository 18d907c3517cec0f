//! Making a stopped server's data the start of a new cluster.

use crate::StoreError;
use crate::command::{Directive, Entry, Stamp};
use crate::files::Files;
use crate::log::{LogWriter, Record, Vote};
use crate::membership::{ClusterId, Enrolment, Founding, Member, MemberId};
use crate::recovery::Recovered;
use crate::state::epochs;

/// Whether the directory holds any of a cluster's data.
pub fn can_seed(found: &Recovered) -> bool {
    found.summary.enrolment.founding.is_some() && found.summary.last.index != 0
}

/// The new cluster. `member`, which is `None` for a standalone server, is its only voter at first.
pub struct Seed {
    pub cluster: ClusterId,
    pub member: Option<MemberId>,
    pub members: Vec<Member>,
}

impl Seed {
    /// `log` continues `found`, which must pass [`can_seed`].
    pub fn write(
        &self,
        found: &Recovered,
        mut log: LogWriter,
        files: &Files,
        wall_ms: i64,
    ) -> Result<(), StoreError> {
        let (summary, voter) = (&found.summary, self.member.unwrap_or(MemberId::STANDALONE));
        let epoch = epochs::after_loss(found.last_epoch(), wall_ms);
        let directive = Directive::SeedAt { members: self.members.clone(), voter, epoch };
        let stamp = Stamp { time_ms: wall_ms, directive }.encode();
        let (index, term) = (summary.last.index + 1, summary.vote.term + 1);
        let renew = |old| Founding { cluster: self.cluster, disks: Vec::new(), ..old };
        let enrolment = Enrolment {
            member: self.member,
            disk: summary.enrolment.disk,
            founding: summary.enrolment.founding.clone().map(renew),
            votes_from: Some(0),
        };
        // One group, so a crash leaves either the old cluster or the new. Entries not known to be
        // committed are kept, because any of them may have been acknowledged.
        log.append(Record::Vote(Vote { term, voted_for: Some(voter) }));
        log.append(Record::Entry {
            entry: Entry { index, term, changes_voters: true, stamp, ..Entry::default() },
            commit: index,
        });
        log.append(Record::Enrolment(enrolment.into()));
        log.append(Record::Roster(Box::default()));
        log.flush_now(files)?;
        log.append(Record::Commit(index));
        log.flush_now(files)?;
        super::mark(files, log.reach())
    }
}
