//! What applying one entry did, in the order in which clients must learn of it.

use ringkeeper_protocol::{SessionId, Zxid};

use crate::command::{Caller, ConnectionId, Origin};
use crate::membership::MemberId;
use crate::state::{Excess, OverLimit};
use crate::tree::Node;

/// One thing that a shard must do to its replica, or tell a client.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// The changes that follow belong to this zxid.
    Begin(Zxid),
    Created(Node),
    DataSet(Node),
    /// The node as it was.
    Deleted(Node),
    /// A new version of a node that fires no watch of its own: its ACL or its children changed.
    Updated(Node),
    SessionEnded(SessionId),
    /// The session was resumed, so a connection that had it must close.
    SessionMoved(SessionId),
    /// The session has lost its connection for good, and will expire.
    SessionRevoked(SessionId),
    /// The next `length` bytes of [`ChangeList::replies`] answer the connection's oldest write.
    Reply {
        connection: ConnectionId,
        length: u32,
    },
    Attached {
        connection: ConnectionId,
        session: SessionId,
        generation: u64,
    },
    Refused {
        connection: ConnectionId,
        why: Refusal,
    },
}

impl Change {
    /// The node that it stores or removes.
    pub fn node(&self) -> Option<&Node> {
        use Change::{Created, DataSet, Deleted, Updated};
        if let Created(node) | DataSet(node) | Deleted(node) | Updated(node) = self {
            Some(node)
        } else {
            None
        }
    }
}

/// Why a handshake gets no session.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// The session has ended, never existed or has another password.
    NoSuchSession,
    /// The client has seen a zxid that this cluster has not reached.
    AheadOfServer,
}

/// A request that was applied, and its reply, both without their length prefix.
#[derive(Debug)]
pub struct AuditedRequest {
    pub caller: Caller,
    pub request: Vec<u8>,
    pub reply: Vec<u8>,
}

/// The outcome of one entry, which every shard follows.
#[derive(Debug, Default)]
pub struct ChangeList {
    /// The batch's origin, if it is this process. Only that shard heeds the changes that name a
    /// connection.
    pub origin: Option<Origin>,
    /// The leader's clock, if it stamped the entry.
    pub time_ms: Option<i64>,
    pub changes: Vec<Change>,
    /// Whole frames, one after another.
    pub replies: Vec<u8>,
    /// Some request was skipped because an earlier one is missing, so the origin must send again.
    pub has_gap: bool,
    /// Some session began, moved, was revoked or ended.
    pub touches_sessions: bool,
    pub compares_digests: bool,
    /// The super user has asked for this voter to lead.
    pub next_leader: Option<MemberId>,
    pub excess: Option<Excess>,
    /// The last write that was refused for what it would cost.
    pub over_limit: Option<OverLimit>,
    /// Only for an origin that keeps an audit log.
    pub audited: Vec<AuditedRequest>,
}

impl ChangeList {
    /// How many zxids the entry took.
    pub fn transactions(&self) -> u64 {
        self.changes.iter().filter(|change| matches!(change, Change::Begin(_))).count() as u64
    }
}
