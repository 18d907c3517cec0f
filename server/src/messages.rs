//! What shards and the sequencer say to each other.

use bytes::Bytes;
use ringkeeper_protocol::{SessionId, Zxid};
use ringkeeper_storage::Tree;
use ringkeeper_storage::changes::ChangeList;
use rkyv::{Archive, Deserialize, Serialize};

use crate::time::Moment;

#[derive(Debug)]
pub enum ToSequencer {
    Propose {
        shard: u16,
        number: u64,
        proposal: Proposal,
    },
    /// These sessions have been heard from just now.
    Activity(Vec<SessionId>),
    /// The shard has reported all that its clients sent before this moment. That is
    /// [`Moment::NEVER`] if it has none, and will say no more until it has.
    Heartbeat {
        shard: u16,
        heard_through: Moment,
    },
}

#[derive(Archive, Serialize, Deserialize, Clone, Debug)]
pub struct Proposal {
    /// An archived `Batch`.
    pub batch: Bytes,
    /// Its last request is a reconfig, which the leader must judge.
    pub ends_in_reconfig: bool,
}

/// Every shard gets all of these, in order.
#[derive(Debug)]
pub enum Feed {
    Changes(ChangeList),
    /// A snapshot from the leader has replaced the state.
    Replace {
        tree: Tree,
        zxid: Zxid,
    },
    Service(Service),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Service {
    pub mode: Mode,
    /// A leader with a quorum knows of all activity up to this moment.
    pub confirmed_at: Moment,
    /// The voters have changed, and a majority of the former ones is still needed.
    pub is_settling: bool,
}

impl Service {
    /// A standalone server is its own quorum, always.
    pub const STANDALONE: Service =
        Service { mode: Mode::Up, confirmed_at: Moment::NEVER, is_settling: false };
    pub const DOWN: Service =
        Service { mode: Mode::Down, confirmed_at: Moment::START, is_settling: false };
}

/// Which handshakes a server accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Down,
    ReadOnly,
    Up,
}
