//! The records of format 1 in which a server's id has one byte. They are read, and never written.

use rkyv::{Archive, Deserialize, Serialize};

use crate::command::Entry;
use crate::log;
use crate::membership::{self, ClusterId, DiskId, Endpoint, MemberId};
use crate::state::Position;

/// As [`membership::Member`].
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Member {
    id: u8,
    peer: Endpoint,
    election_port: u16,
    is_observer: bool,
    client: Option<Endpoint>,
}

/// As [`membership::Membership`].
#[derive(Archive, Serialize, Deserialize)]
pub(crate) struct Membership {
    members: Vec<Member>,
    version: i64,
    voters: Vec<u8>,
    outgoing: Vec<u8>,
}

/// As [`membership::Founding`].
#[derive(Archive, Deserialize)]
struct Founding {
    cluster: ClusterId,
    lineage: ClusterId,
    membership: Membership,
    disks: Vec<(u8, DiskId)>,
}

/// As [`membership::Enrolment`].
#[derive(Archive, Deserialize)]
pub(crate) struct Enrolment {
    member: Option<u8>,
    disk: DiskId,
    founding: Option<Founding>,
    votes_from: Option<u64>,
}

/// As [`log::Vote`].
#[derive(Archive, Deserialize)]
pub(crate) struct Vote {
    term: u64,
    voted_for: Option<u8>,
}

/// As [`log::Summary`].
#[derive(Archive, Deserialize)]
pub(crate) struct Summary {
    enrolment: Enrolment,
    vote: Vote,
    last: Position,
}

/// As [`log::Record`].
#[derive(Archive, Deserialize)]
pub(crate) enum Record {
    Start { summary: Box<Summary>, previous_end: u64 },
    Enrolment(Box<Enrolment>),
    Vote(Vote),
    Entry { entry: Entry, commit: u64 },
    Commit(u64),
    Reset(Position),
}

pub(crate) fn id(narrow: u8) -> MemberId {
    MemberId(narrow.into())
}

pub(crate) fn members(narrow: &[Member]) -> Vec<membership::Member> {
    let widen = |Member { id: narrow, peer, election_port, is_observer, client }| {
        membership::Member { id: id(narrow), peer, election_port, is_observer, client }
    };
    narrow.iter().cloned().map(widen).collect()
}

impl From<Membership> for membership::Membership {
    fn from(old: Membership) -> Self {
        let [voters, outgoing] =
            [old.voters, old.outgoing].map(|ids| ids.into_iter().map(id).collect());
        Self { members: members(&old.members), version: old.version, voters, outgoing }
    }
}

impl From<Enrolment> for membership::Enrolment {
    fn from(Enrolment { member, disk, founding, votes_from }: Enrolment) -> Self {
        let founding = founding.map(|old| membership::Founding {
            cluster: old.cluster,
            lineage: old.lineage,
            membership: old.membership.into(),
            disks: old.disks.into_iter().map(|(member, disk)| (id(member), disk)).collect(),
        });
        Self { member: member.map(id), disk, founding, votes_from }
    }
}

impl From<Vote> for log::Vote {
    fn from(Vote { term, voted_for }: Vote) -> Self {
        Self { term, voted_for: voted_for.map(id) }
    }
}

impl From<Record> for log::Record {
    fn from(old: Record) -> Self {
        match old {
            Record::Start { summary, previous_end } => {
                let Summary { enrolment, vote, last } = *summary;
                let summary = log::Summary { enrolment: enrolment.into(), vote: vote.into(), last };
                Self::Start { summary: summary.into(), previous_end }
            }
            Record::Enrolment(enrolment) => Self::Enrolment(Box::new((*enrolment).into())),
            Record::Vote(vote) => Self::Vote(vote.into()),
            Record::Entry { entry, commit } => Self::Entry { entry, commit },
            Record::Commit(index) => Self::Commit(index),
            Record::Reset(position) => Self::Reset(position),
        }
    }
}
