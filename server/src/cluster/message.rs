//! What members say to each other. The layouts here are the peer protocol.

use bytes::Bytes;
use raft::eraftpb::{self, MessageType};
use ringkeeper_protocol::{SessionId, Zxid};
use ringkeeper_storage::State;
use ringkeeper_storage::command::{Entry, ProcessId};
use ringkeeper_storage::membership::{ClusterId, DiskId, Founding, Member, MemberId};
use ringkeeper_storage::roster::{Ballots, Mark};
use ringkeeper_storage::state::{Outline, Position};
use rkyv::{Archive, Deserialize, Serialize};

use super::consensus::raft_id;
use super::entries::{from_raft, to_raft};
use crate::messages::{Presence, Proposal, Release};
use crate::time::Moment;

/// What has happened on the links to the other members.
pub enum LinkEvent {
    Changed(MemberId, LinkChange),
    /// A member of a cluster will not link to this server: it does not list it, or not here.
    KeptOut {
        is_unlisted: bool,
    },
    /// The server at a listed address holds another cluster's data.
    Rival,
    Message(MemberId, PeerMessage),
}

/// How a member's link has changed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LinkChange {
    /// It replaces any link that there was.
    Up,
    /// The other end has closed it, as a dying process's kernel does.
    Reset,
    /// This end has.
    Dropped,
}

/// The payload of one frame on a link.
#[derive(Archive, Serialize, Deserialize, Clone, Debug)]
pub enum PeerMessage {
    /// Opens every link, and is sent again when the sender's enrolment or membership changes,
    /// and when it begins to lead.
    Hello(Box<Hello>),
    Raft(RaftMessage),
    /// A follower's batch, for the leader of this term only.
    Forward {
        term: u64,
        proposal: Proposal,
    },
    /// Sessions, each with how many milliseconds ago it was last heard from.
    Activity {
        report: ReportId,
        sessions: Vec<(SessionId, u32)>,
    },
    /// The leader had that report, then confirmed its quorum, with this commit index.
    Confirmed {
        report: ReportId,
        commit: u64,
    },
    Marks(Vec<Mark>),
    /// From a member that may have forgotten votes and entries.
    AskAdmission,
    /// The leader has committed the entry at `at`, in its own term, without this member.
    Admitted {
        disk: DiskId,
        at: Position,
    },
    /// The answer of a member that has no leader, to the request of `disk`.
    Standing {
        disk: DiskId,
        standing: Box<Standing>,
    },
    SnapshotChunk {
        term: u64,
        transfer: u64,
        number: u64,
        bytes: Bytes,
    },
    /// The receiver has taken this many chunks.
    SnapshotProgress {
        transfer: u64,
        chunks: u64,
    },
    SnapshotEnd {
        transfer: u64,
        succeeded: bool,
    },
    Digest {
        index: u64,
        digest: u64,
    },
    Release(Release),
    /// Changes among the sender's clients, or all of them.
    Clients {
        is_all: bool,
        clients: Vec<Presence>,
    },
}

/// Who the sender is, and what it knows of the others.
#[derive(Archive, Serialize, Deserialize, Clone, Debug)]
pub struct Hello {
    pub disk: DiskId,
    pub founding: Option<Founding>,
    pub votes_from: Option<u64>,
    /// The sender's own, and all that it has heard.
    pub marks: Vec<Mark>,
    pub listing: Listing,
    /// The sender's term and its log, while it leads.
    pub leads: Option<(u64, Outline)>,
    /// The newest apply rules that the sender's build knows.
    pub rules_version: u32,
    /// Present while the sender has never been in a cluster.
    pub offer: Option<FoundingOffer>,
}

/// The servers that a member's log and its file list.
#[derive(Archive, Serialize, Deserialize, Clone, Debug)]
pub struct Listing {
    /// Of the membership, which the next two are from.
    pub version: i64,
    pub logged: Vec<Member>,
    pub voters: Vec<MemberId>,
    pub filed: Vec<Member>,
    /// The zxid that the member had applied when its file got that list. `None` where only reconfig
    /// changes the members.
    pub edited_at: Option<i64>,
    pub client_port: Option<u16>,
}

/// How far a member has come.
#[derive(Archive, Serialize, Deserialize, Clone, Debug)]
pub struct Standing {
    pub term: u64,
    /// The end of its log, or its floor if that is higher.
    pub reach: Position,
    pub applied: u64,
    pub voters: Vec<MemberId>,
    /// It has forgotten what it promised, so its answer vouches for nothing.
    pub is_lost: bool,
}

/// The cluster that an empty member is ready to found.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct FoundingOffer {
    /// By the sender's own configuration file.
    pub voters: Vec<MemberId>,
    pub bootstrap: bool,
    pub base: Option<OfferedBase>,
    pub estate: Option<Estate>,
    pub ballots: Ballots,
}

/// What a member of a ZooKeeper ensemble has left in the sender's directories.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Estate {
    /// That of the last leader which it followed.
    pub epoch: u32,
    pub base: OfferedBase,
    pub configurations: Vec<Configuration>,
}

/// A list of members that ZooKeeper's files show. A static one has version 0.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Configuration {
    pub version: i64,
    pub is_committed: bool,
    pub members: Vec<Member>,
}

/// The imported or restored state that the sender would found the cluster on.
#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub struct OfferedBase {
    pub digest: ClusterId,
    /// Where the data came from, so that the operator can tell which is the latest.
    pub last_zxid: Zxid,
    /// The cluster's zxids must start no lower.
    pub first_zxid: i64,
}

impl OfferedBase {
    /// `None` unless `state` is a base.
    pub fn of(state: &State) -> Option<Self> {
        let (last_zxid, first_zxid) = (state.zxid(), state.membership().version);
        state.base_digest().map(|digest| OfferedBase { digest, last_zxid, first_zxid })
    }
}

/// Names a report of activity, so that its confirmation can be matched to it.
#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug)]
pub struct ReportId {
    /// Another process's clock means nothing here, so a late answer must not be taken for ours.
    pub process: ProcessId,
    pub sent_at: Moment,
}

/// One of `raft`'s messages. Its own encoding is protobuf, whose parser is never given input.
#[derive(Archive, Serialize, Deserialize, Clone, Debug)]
pub struct RaftMessage {
    kind: u8,
    term: u64,
    log_term: u64,
    index: u64,
    commit: u64,
    commit_term: u64,
    reject: bool,
    reject_hint: u64,
    context: Bytes,
    entries: Vec<Entry>,
}

/// All that may cross a link. A kind's place here is its code.
const KINDS: [MessageType; 9] = [
    MessageType::MsgAppend,
    MessageType::MsgAppendResponse,
    MessageType::MsgHeartbeat,
    MessageType::MsgHeartbeatResponse,
    MessageType::MsgRequestPreVote,
    MessageType::MsgRequestPreVoteResponse,
    MessageType::MsgRequestVote,
    MessageType::MsgRequestVoteResponse,
    MessageType::MsgTimeoutNow,
];

/// What a message vouches for, and so what must be on its sender's disk before it leaves.
#[derive(Clone, Copy, Debug)]
pub enum Claim {
    /// It asks for votes in this term, or gives its own to the receiver.
    Vote { term: u64, is_for_itself: bool },
    /// It holds the entries up to `index` that the leader of `term` sent.
    Entries { term: u64, index: u64 },
}

impl RaftMessage {
    pub fn claim(&self) -> Option<Claim> {
        let &RaftMessage { term, index, .. } = self;
        match KINDS.get(usize::from(self.kind)).filter(|_| !self.reject)? {
            MessageType::MsgRequestVote => Some(Claim::Vote { term, is_for_itself: true }),
            MessageType::MsgRequestVoteResponse => Some(Claim::Vote { term, is_for_itself: false }),
            MessageType::MsgAppendResponse => Some(Claim::Entries { term, index }),
            _ => None,
        }
    }

    pub(super) fn pack(message: eraftpb::Message) -> Option<Self> {
        Some(RaftMessage {
            kind: KINDS.iter().position(|kind| *kind == message.msg_type)? as u8,
            term: message.term,
            log_term: message.log_term,
            index: message.index,
            commit: message.commit,
            commit_term: message.commit_term,
            reject: message.reject,
            reject_hint: message.reject_hint,
            context: message.context,
            entries: message.entries.into_iter().map(from_raft).collect(),
        })
    }

    pub(super) fn unpack(self, from: MemberId, to: MemberId) -> Option<eraftpb::Message> {
        Some(eraftpb::Message {
            msg_type: *KINDS.get(usize::from(self.kind))?,
            from: raft_id(from),
            to: raft_id(to),
            term: self.term,
            log_term: self.log_term,
            index: self.index,
            commit: self.commit,
            commit_term: self.commit_term,
            reject: self.reject,
            reject_hint: self.reject_hint,
            context: self.context,
            entries: self.entries.into_iter().map(to_raft).collect(),
            ..Default::default()
        })
    }
}
