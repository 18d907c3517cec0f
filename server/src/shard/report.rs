//! What a shard counts, and tells the four-letter words.

use std::net::SocketAddr;
use std::time::Duration;

use ringkeeper_protocol::{SessionId, Zxid};

use super::Shard;
use super::connection::Connection;
use crate::time::Moment;

#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    pub received: u64,
    pub sent: u64,
    pub answered: u64,
    pub total_latency: Duration,
    pub min_latency: Duration,
    pub max_latency: Duration,
    pub last: Option<LastReply>,
}

#[derive(Clone, Copy, Debug)]
pub struct LastReply {
    pub xid: i32,
    pub opcode: i32,
    pub zxid: Zxid,
    pub at: Moment,
    pub latency: Duration,
}

impl Traffic {
    #[inline]
    pub(super) fn count_reply(&mut self, reply: LastReply) {
        let latency = reply.latency;
        self.min_latency = if self.answered == 0 { latency } else { self.min_latency.min(latency) };
        self.max_latency = self.max_latency.max(latency);
        self.total_latency += latency;
        (self.sent, self.answered, self.last) = (self.sent + 1, self.answered + 1, Some(reply));
    }

    pub fn merge(mut self, other: Traffic) -> Traffic {
        let minima = [&self, &other].map(|side| (side.answered != 0).then_some(side.min_latency));
        self.min_latency = minima.into_iter().flatten().min().unwrap_or_default();
        self.max_latency = self.max_latency.max(other.max_latency);
        self.total_latency += other.total_latency;
        self.received += other.received;
        self.sent += other.sent;
        self.answered += other.answered;
        self
    }

    pub fn average_latency_ms(&self) -> f64 {
        self.total_latency.as_secs_f64() * 1000.0 / self.answered.max(1) as f64
    }
}

/// What to do or gather beyond the totals, which cost nothing to report.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Inquiry {
    Totals,
    Connections,
    Watches,
    Sessions,
    ResetConnectionCounts,
    ResetServerCounts,
}

#[derive(Debug, Default)]
pub struct ShardReport {
    pub traffic: Traffic,
    pub connection_count: usize,
    pub local_sessions: usize,
    pub outstanding: usize,
    pub watch_count: usize,
    pub connections: Vec<ConnectionReport>,
    pub watches: Vec<(SessionId, String)>,
}

#[derive(Debug)]
pub struct ConnectionReport {
    pub address: SocketAddr,
    pub is_reading: bool,
    pub queued: usize,
    pub opened_at: Moment,
    pub session: Option<(SessionId, Duration)>,
    pub traffic: Traffic,
}

fn describe(connection: &Connection) -> ConnectionReport {
    ConnectionReport {
        address: connection.address,
        is_reading: !connection.is_paused,
        queued: connection.pending().len(),
        opened_at: connection.opened_at,
        session: connection.session().map(|session| (session.id, session.timeout)),
        traffic: connection.traffic,
    }
}

impl Shard {
    pub fn inspect(&mut self, inquiry: Inquiry) -> ShardReport {
        let mut report = ShardReport {
            traffic: self.common.traffic,
            connection_count: self.connections.len(),
            watch_count: self.common.watches.total(),
            ..ShardReport::default()
        };
        for (_, connection) in &mut self.connections {
            report.outstanding += connection.pending().len();
            report.local_sessions +=
                usize::from(connection.session().is_some_and(|s| s.generation.is_none()));
            match inquiry {
                Inquiry::Connections | Inquiry::Sessions => {
                    report.connections.push(describe(connection))
                }
                Inquiry::ResetConnectionCounts => connection.traffic = Traffic::default(),
                _ => {}
            }
        }
        if inquiry == Inquiry::ResetServerCounts {
            self.common.traffic = Traffic::default();
        }
        if inquiry == Inquiry::Watches {
            let watches = self.common.watches.data_watches();
            report.watches.extend(watches.filter_map(|(path, id)| {
                Some((self.connections.get(super::slot_of(id))?.session()?.id, path.into()))
            }));
        }
        report
    }
}
