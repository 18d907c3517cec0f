//! The write-ahead log. It only grows: votes and truncations are records too.

pub(crate) mod reuse;
pub(crate) mod segment;
mod writer;

use rkyv::{Archive, Deserialize, Serialize};

pub use segment::{Segment, Spare, SpareRequest};
pub use writer::{GroupWrite, LogWriter, Reach, Ticket};

use crate::command::Entry;
use crate::membership::{Enrolment, MemberId};
use crate::roster::Roster;
use crate::state::Position;

/// Raft's current term, and whom this member has voted for in it.
#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Vote {
    pub term: u64,
    pub voted_for: Option<MemberId>,
}

/// All that the log has said so far, apart from its entries and its roster.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    pub enrolment: Enrolment,
    pub vote: Vote,
    pub last: Position,
}

/// One item of a group. `docs/disk-format.md` lists them.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub enum Record {
    /// Opens every segment, so that older ones can go. `previous_end` is the offset at which the
    /// segment before it ended.
    Start {
        summary: Box<Summary>,
        previous_end: u64,
    },
    Enrolment(Box<Enrolment>),
    Vote(Vote),
    /// Replaces the entry at its index, and drops all later ones. The commit index travels with
    /// the entry so that a member never holds a membership change while unaware that the one
    /// before it was committed.
    Entry {
        entry: Entry,
        commit: u64,
    },
    Commit(u64),
    /// The snapshot at this position replaces all entries.
    Reset(Position),
    /// Also follows every start record.
    Roster(Box<Roster>),
}

impl Summary {
    pub fn absorb(&mut self, record: &Record) {
        match record {
            Record::Start { summary, .. } => self.clone_from(summary),
            Record::Enrolment(enrolment) => self.enrolment.clone_from(enrolment),
            Record::Vote(vote) => self.vote = *vote,
            Record::Entry { entry, .. } => self.last = entry.position(),
            Record::Commit(_) | Record::Roster(_) => {}
            Record::Reset(position) => self.last = *position,
        }
    }
}
