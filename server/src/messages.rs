//! What shards and the sequencer say to each other.

use std::net::SocketAddr;

use bytes::Bytes;
use ringkeeper_protocol::{SessionId, Zxid};
use ringkeeper_storage::Tree;
use ringkeeper_storage::changes::ChangeList;
use ringkeeper_storage::command::ShardId;
use rkyv::{Archive, Deserialize, Serialize};

use crate::config::Config;
use crate::time::Moment;

/// What a shard tells the sequencer.
#[derive(Debug)]
pub enum ToSequencer {
    Propose {
        shard: ShardId,
        number: u64,
        proposal: Proposal,
    },
    /// These sessions have been heard from just now.
    Activity(Vec<SessionId>),
    /// The shard has reported all that its clients sent before this moment. That is
    /// [`Moment::NEVER`] if it has none, and will say no more until it has.
    Heartbeat {
        shard: ShardId,
        heard_through: Moment,
    },
    /// Connections have left for this shard.
    Moved(ShardId),
    /// For every core of every member.
    Release(Release),
    Presence(Presence),
}

/// A contender has stopped, though the delete of its node is yet to commit. It may be lost.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release {
    /// It counts only in a replica that holds this, which is all that its session had seen.
    pub seen: Zxid,
    pub czxid: Zxid,
    pub path: String,
}

/// A session has got a connection to the member that says so, or has lost it.
#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug)]
pub struct Presence {
    pub session: SessionId,
    pub generation: u64,
    pub address: SocketAddr,
    pub is_connected: bool,
}

/// A shard's batch, on its way to the leader.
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
    /// At this point in the feed, connections have left the first shard for this one.
    Moved(ShardId),
}

/// What the shards may offer their clients.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Service {
    pub mode: Mode,
    /// A leader with a quorum knows of all activity up to this moment.
    pub confirmed_at: Moment,
    /// The voters have changed, and a majority of the former ones is still needed.
    pub is_joint: bool,
}

impl Service {
    /// A standalone server is its own quorum, always.
    pub const STANDALONE: Service =
        Service { mode: Mode::Up, confirmed_at: Moment::NEVER, is_joint: false };

    pub fn at_start(config: &Config) -> Service {
        let down = Service { mode: Mode::Down, confirmed_at: Moment::START, is_joint: false };
        if config.ensemble.is_some() { down } else { Service::STANDALONE }
    }
}

/// Which handshakes a server accepts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Down,
    ReadOnly,
    Up,
}
