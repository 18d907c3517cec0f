//! What the log holds: requests as they were made, stamped by the leader.
//!
//! An entry carries everything that its outcome depends on, so it applies alike on every member
//! and in every later replay. The layouts here are part of the disk and peer formats.

use bytes::Bytes;
use ringkeeper_protocol::{SessionId, Zxid};
use rkyv::{Archive, Deserialize, Serialize};

use crate::access::Identity;
use crate::membership::{Member, MemberId};
use crate::state::Position;
use crate::{archive, format1};

/// The newest version of the apply rules that this build knows.
pub const RULES_VERSION: u32 = 2;
/// The version that brought the limits on a request's cost. Every build that can join a cluster
/// knows it, so a leader raises the rules to it before all else, without asking the members.
pub const LIMITING_RULES_VERSION: u32 = 2;

/// The SHA-256 of a session's password, which itself is never stored.
pub type PasswordHash = [u8; 32];

/// One Raft entry.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, Default, PartialEq, Eq)]
pub struct Entry {
    pub index: u64,
    pub term: u64,
    /// Raft holds back elections and further changes until such an entry is applied.
    pub changes_voters: bool,
    /// An archived [`Stamp`], or nothing in the entry with which a leader opens its term.
    pub stamp: Bytes,
    /// An archived [`Batch`], or nothing in an entry of the leader's own.
    pub batch: Bytes,
}

impl Entry {
    pub fn position(&self) -> Position {
        Position { index: self.index, term: self.term }
    }

    /// Roughly what the entry costs in memory or on disk.
    pub fn size(&self) -> usize {
        64 + self.stamp.len() + self.batch.len()
    }
}

/// The leader's part of an entry.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// The leader's wall clock, which may go backwards.
    pub time_ms: i64,
    pub directive: Directive,
}

impl Stamp {
    pub fn encode(&self) -> Bytes {
        archive::append(self, Vec::with_capacity(64)).into()
    }
}

/// What the leader adds to an entry, from what only it can know.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub enum Directive {
    None,
    /// Ends sessions, each named with its generation, that the leader of `term` found silent.
    Expire {
        term: u64,
        sessions: Vec<(SessionId, u64)>,
    },
    Reap(Vec<Reap>),
    /// The leader's refusal of the batch's reconfig request, as an error code. Logs of format 1
    /// also hold its consent here: the new members, of whom every participant votes at once.
    Reconfig(Result<Vec<format1::Member>, i32>),
    /// Ends the period in which the outgoing voters count too.
    LeaveJoint,
    /// In logs of format 1, gives one participant its vote.
    Promote(u8),
    CompareDigests,
    RaiseRules(u32),
    /// As logs of format 1 hold [`Directive::SeedAt`], with the epoch rising by a fixed margin.
    Seed {
        members: Vec<format1::Member>,
        voter: u8,
    },
    /// The leader's consent to the batch's reconfig request. Participants that are not among the
    /// voters get their votes once they have caught up.
    Reconfigure {
        members: Vec<Member>,
        voters: Vec<MemberId>,
    },
    /// Starts a new cluster from this state in `epoch`, with one voter and no sessions.
    SeedAt {
        lone: Box<LoneVoter>,
        epoch: u32,
    },
    /// Changes the voters among the same members.
    SetVoters(Vec<MemberId>),
    /// Makes the list that the members' files agree on the membership.
    FollowFiles {
        members: Vec<Member>,
        voters: Vec<MemberId>,
    },
    /// The only voter has been started with another list: as a member if it was standalone, or
    /// the reverse.
    Convert(LoneVoter),
}

// A stamp is read from its end, so a larger variant would move the fields of those in old logs.
const _: () = assert!(size_of::<ArchivedDirective>() == 17);

/// A membership in which one server votes. It has no members if that server is standalone.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct LoneVoter {
    pub members: Vec<Member>,
    pub voter: MemberId,
}

/// A container or TTL node to delete, unless it has changed since the leader chose it.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Reap {
    pub path: String,
    pub mzxid: Zxid,
    pub pzxid: Zxid,
}

/// The configuration that changes what a request does. Bits, so that it can grow in place.
#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Switches(u32);

impl Switches {
    pub const SKIP_ACL: Switches = Switches(1);
    pub const TTL_NODES: Switches = Switches(2);
    pub const RECONFIG: Switches = Switches(4);
    /// ACLs may name these schemes.
    pub const SASL_SCHEME: Switches = Switches(8);
    pub const X509_SCHEME: Switches = Switches(16);
    pub const ENFORCE_QUOTA: Switches = Switches(32);
    /// The batch's origin keeps an audit log.
    pub const AUDIT_LOG: Switches = Switches(64);

    /// The bits from here up hold the tree's allowance of memory in MiB, or 0 for none.
    const ALLOWANCE_SHIFT: u32 = 12;

    /// In bytes, by [`Totals::footprint`](crate::tree::Totals::footprint).
    #[inline]
    pub fn allowance(self) -> Option<usize> {
        Some(((self.0 >> Self::ALLOWANCE_SHIFT) as usize) << 20).filter(|&bytes| bytes != 0)
    }

    #[must_use]
    pub fn with_allowance(self, bytes: Option<usize>) -> Switches {
        let most = (u32::MAX >> Self::ALLOWANCE_SHIFT) as usize;
        let mib = bytes.map_or(0, |bytes| (bytes >> 20).clamp(1, most)) as u32;
        Switches(self.0 & ((1 << Self::ALLOWANCE_SHIFT) - 1) | mib << Self::ALLOWANCE_SHIFT)
    }

    #[must_use]
    pub fn with(self, switch: Switches, on: bool) -> Switches {
        if on { Switches(self.0 | switch.0) } else { self }
    }

    pub fn has(self, switch: Switches) -> bool {
        self.0 & switch.0 != 0
    }
}

/// Names one run of one server, so that replies go only where somebody waits for them.
#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProcessId(pub u64);

/// Names a shard within its process, and the core that runs it.
#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub struct ShardId(pub u16);

impl ShardId {
    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// Names a connection within its shard, and is never used twice.
#[derive(
    Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash,
)]
pub struct ConnectionId(pub u64);

/// Which shard made a batch, so that the replies find their way back.
#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    /// See [`MemberId::session_prefix`].
    pub session_prefix: u8,
    pub process: ProcessId,
    pub shard: ShardId,
    /// Counts the shard's batches.
    pub number: u64,
}

/// What one shard gathered in one turn.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Batch {
    pub origin: Origin,
    pub switches: Switches,
    pub callers: Vec<Caller>,
    pub handshakes: Vec<Handshake>,
    pub requests: Vec<Submission>,
    /// The requests one after another, each as the client sent it but for the length prefix.
    pub bodies: Vec<u8>,
}

impl Batch {
    pub fn new(origin: Origin, switches: Switches) -> Self {
        let (callers, handshakes, requests, bodies) = Default::default();
        Batch { origin, switches, callers, handshakes, requests, bodies }
    }

    pub fn is_empty(&self) -> bool {
        self.handshakes.is_empty() && self.requests.is_empty()
    }

    /// Adds a request on behalf of the caller added last.
    pub fn push(&mut self, sequence: u64, body: &[u8]) {
        let caller = self.callers.len() as u32 - 1;
        self.requests.push(Submission { caller, length: body.len() as u32, sequence });
        self.bodies.extend_from_slice(body);
    }

    /// Returns the archived batch, and makes this one the shard's next.
    pub fn take(&mut self) -> Bytes {
        let fixed = 128 + 64 * self.callers.len() + 96 * self.handshakes.len();
        let capacity = fixed + 16 * self.requests.len() + self.bodies.len();
        let bytes = archive::append(self, Vec::with_capacity(capacity));
        self.origin.number += 1;
        self.callers.clear();
        self.handshakes.clear();
        self.requests.clear();
        self.bodies.clear();
        bytes.into()
    }
}

/// The connection, session and identity behind some of a batch's requests.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Caller {
    pub connection: ConnectionId,
    pub session: SessionId,
    /// Rises with each resume, which fences the connection that the session had before.
    pub generation: u64,
    pub identity: Identity,
}

/// One request of a batch, and its place in its session's order.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Submission {
    pub caller: u32,
    pub length: u32,
    /// Counts from 0 in each generation, so that apply can skip repeats and gaps.
    pub sequence: u64,
}

/// A request to open a session, or to resume one.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq)]
pub struct Handshake {
    pub connection: ConnectionId,
    /// The session to resume, or [`SessionId::NONE`] for a new one.
    pub session: SessionId,
    pub password: PasswordHash,
    /// Already clamped to the server's limits.
    pub timeout_ms: u32,
    pub last_zxid_seen: Zxid,
    /// Random, so that apply knows a handshake that was sent twice.
    pub nonce: u64,
}
