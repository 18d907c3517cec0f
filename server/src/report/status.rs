//! What the sequencer tells the four-letter words and the admin server.

use std::time::Duration;

use ringkeeper_protocol::{SessionId, Zxid};
use ringkeeper_storage::membership::{MemberId, Membership};
use ringkeeper_storage::tree::{Node, Totals};

use crate::histogram::Histogram;
use crate::time::Moment;

/// The `Mode:` of a server that serves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Standalone,
    Leader,
    Follower,
    Observer,
    ReadOnly,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Role::Standalone => "standalone",
            Role::Leader => "leader",
            Role::Follower => "follower",
            Role::Observer => "observer",
            Role::ReadOnly => "read-only",
        }
    }
}

/// The sequencer's state at one moment.
#[derive(Debug)]
pub struct Status {
    /// `None` while the server cannot serve.
    pub role: Option<Role>,
    /// Why it cannot commit a write.
    pub why_not_ready: Option<&'static str>,
    /// It takes no session, and lacks only a place in the membership.
    pub awaits_roll: bool,
    /// How its file differs from the voters that count, and what is awaited.
    pub disagreement: Option<String>,
    pub zxid: Zxid,
    pub totals: Totals,
    pub session_count: usize,
    pub tree_digest: u64,
    pub digest_history: Vec<(Zxid, u64)>,
    pub digest_mismatches: u64,
    pub snapshots_sent: u64,
    pub membership: Membership,
    pub leader: Option<MemberId>,
    pub term: u64,
    pub leading: Option<Leading>,
    /// The other members that are connected. A leader knows how many entries each one lacks.
    pub links: Vec<(MemberId, Option<u64>)>,
    pub measures: Box<Measures>,
    /// Only for a listing of sessions, and the first only on a leader.
    pub expiries: Vec<(Moment, SessionId)>,
    pub ephemerals: Vec<(SessionId, Vec<Node>)>,
}

impl Status {
    /// Whether a rolling restart may go on to the next member.
    pub fn has_started(&self) -> bool {
        self.why_not_ready.is_none() || self.awaits_roll
    }
}

/// What only the leader of an ensemble knows.
#[derive(Debug, Default)]
pub struct Leading {
    pub uptime: Duration,
    pub learners: usize,
    pub synced_followers: usize,
    pub synced_non_voting_followers: usize,
    pub synced_observers: usize,
    pub catching_up: usize,
    pub sizes: Option<ProposalSizes>,
}

/// The bytes of the batches that this leader has proposed.
#[derive(Clone, Copy, Debug)]
pub struct ProposalSizes {
    pub last: usize,
    pub min: usize,
    pub max: usize,
}

impl ProposalSizes {
    pub fn after(before: Option<Self>, last: usize) -> Self {
        let (min, max) =
            before.map_or((last, last), |before| (before.min.min(last), before.max.max(last)));
        ProposalSizes { last, min, max }
    }
}

/// What the sequencer counts: once for each batch, group or election. Times are in microseconds.
#[derive(Clone, Debug, Default)]
pub struct Measures {
    pub transactions: u64,
    /// Those of them that this server proposed.
    pub proposed: u64,
    pub expiries: u64,
    pub failed_snapshots: u64,
    pub slow_flushes: u64,
    /// Batches of this server's in which a write passed a soft quota, and a hard one.
    pub quota_excesses: [u64; 2],
    pub flush_time: Histogram,
    /// From when a shard of this server hands over a batch until it has been applied.
    pub commit_time: Histogram,
    pub propagation_time: Histogram,
    pub election_time: Histogram,
    pub unavailable_time: Histogram,
    pub snapshot_time: Histogram,
    pub group_entries: Histogram,
    pub group_bytes: Histogram,
    /// These three are sampled as each flush ends.
    pub uncommitted_batches: Histogram,
    pub unapplied_entries: Histogram,
    pub unpublished_changes: Histogram,
}
