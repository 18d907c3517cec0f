//! What a shard counts, and tells the four-letter words and the admin server.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ringkeeper_protocol::{SessionId, Zxid};

use crate::histogram::Histogram;
use crate::time::Moment;

/// A shard keeps its watches in so many parts, and lists one in a turn.
pub const WATCH_PARTS: usize = 512;

/// A session, and a path that it watches.
pub type ListedWatch = (SessionId, Arc<str>);

/// Of one connection, or of all of a shard's.
#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    pub received: u64,
    pub sent: u64,
    pub answered: u64,
    pub total_latency: Duration,
    pub min_latency: Duration,
    pub max_latency: Duration,
    pub min_reply_bytes: usize,
    pub max_reply_bytes: usize,
    pub last: Option<LastReply>,
}

/// The latest reply, as `cons` shows it.
#[derive(Clone, Copy, Debug)]
pub struct LastReply {
    pub xid: i32,
    pub opcode: i32,
    pub zxid: Zxid,
    pub at: Moment,
    pub latency: Duration,
    pub bytes: usize,
}

/// How a new connection turned out to speak.
#[derive(Clone, Copy, Debug)]
pub enum Arrival {
    Plain,
    Secure,
    FailedHandshake,
}

/// Something that a shard counts. Unlike [`Traffic`], these are never reset.
#[derive(Clone, Copy, Debug)]
pub enum Count {
    BytesReceived,
    ReplyBytes,
    EventBytes,
    PlainLocalConnections,
    PlainRemoteConnections,
    FailedTlsHandshakes,
    FailedAuthentications,
    Handshakes,
    Resumptions,
    HandshakesWhileDown,
    HandshakesNeverSent,
    LostConnections,
    OversizedRequests,
    WaitsForTheLog,
    RepliesToNobody,
}

/// One number for each [`Count`].
#[derive(Clone, Debug, Default)]
pub struct Counts([u64; Count::RepliesToNobody as usize + 1]);

impl Counts {
    #[inline]
    pub fn add(&mut self, count: Count, amount: usize) {
        self.0[count as usize] += amount as u64;
    }

    pub fn get(&self, count: Count) -> u64 {
        self.0[count as usize]
    }
}

/// All that a shard counts as it goes.
#[derive(Clone, Debug, Default)]
pub struct Counters {
    pub traffic: Traffic,
    pub counts: Counts,
    /// Both in microseconds.
    pub reads: Histogram,
    pub writes: Histogram,
    /// How many watches each change has fired, if any: for a create, a delete, new data, and children.
    pub watches_fired: [Histogram; 4],
}

/// Of the watches that the `wch*` words list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WatchCounts {
    pub connections: usize,
    pub paths: usize,
    pub watches: usize,
}

impl Traffic {
    #[inline]
    pub fn count_reply(&mut self, reply: LastReply) {
        let latency = reply.latency;
        if self.answered == 0 {
            (self.min_latency, self.min_reply_bytes) = (latency, reply.bytes);
        }
        self.min_reply_bytes = self.min_reply_bytes.min(reply.bytes);
        self.max_reply_bytes = self.max_reply_bytes.max(reply.bytes);
        self.min_latency = self.min_latency.min(latency);
        self.max_latency = self.max_latency.max(latency);
        self.total_latency += latency;
        (self.sent, self.answered, self.last) = (self.sent + 1, self.answered + 1, Some(reply));
    }

    pub fn merge(mut self, other: Traffic) -> Traffic {
        let sides = [self, other].into_iter().filter(|side| side.answered != 0);
        self.min_latency = sides.clone().map(|side| side.min_latency).min().unwrap_or_default();
        self.min_reply_bytes = sides.clone().map(|side| side.min_reply_bytes).min().unwrap_or(0);
        self.last = sides.filter_map(|side| side.last).max_by_key(|last| last.at);
        self.max_reply_bytes = self.max_reply_bytes.max(other.max_reply_bytes);
        self.max_latency = self.max_latency.max(other.max_latency);
        self.total_latency += other.total_latency;
        self.received += other.received;
        self.sent += other.sent;
        self.answered += other.answered;
        self
    }

    /// The least and the most, in whole milliseconds that have the mean between them.
    pub fn latency_range_ms(&self) -> [u64; 2] {
        [self.min_latency.as_millis(), self.max_latency.as_nanos().div_ceil(1_000_000)]
            .map(|ms| ms as u64)
    }

    /// To four places, as ZooKeeper gives it.
    pub fn average_latency_ms(&self) -> f64 {
        (self.total_latency.as_secs_f64() * 1e7 / self.answered.max(1) as f64).round() / 1e4
    }
}

/// What to do or gather beyond the totals, which cost nothing to report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inquiry {
    Totals,
    Connections,
    WatchSummary,
    Watches,
    Sessions,
    ResetConnectionCounts,
    ResetServerCounts,
}

/// A shard's answer to an [`Inquiry`].
#[derive(Debug, Default)]
pub struct ShardReport {
    pub counters: Counters,
    pub connection_count: usize,
    pub local_sessions: usize,
    pub outstanding: usize,
    pub pending_syncs: usize,
    pub watch_count: usize,
    pub listed_watches: WatchCounts,
    /// Of some or all of the paths that `listed_watches` counts.
    pub watched_path_hashes: Vec<u64>,
    pub connections: Vec<ConnectionReport>,
}

/// One line of `cons`.
#[derive(Debug)]
pub struct ConnectionReport {
    pub address: SocketAddr,
    pub is_secure: bool,
    pub is_reading: bool,
    pub queued: usize,
    pub opened_at: Moment,
    pub session: Option<(SessionId, Duration)>,
    pub traffic: Traffic,
}
