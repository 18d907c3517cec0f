//! Moving connections from the first shard, when that is too busy, to another.
//!
//! Only a connection with nothing in flight moves, and it does so at one point in the feed. The
//! first shard has sent it every event before that point, and the other sends every later one.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ringkeeper_protocol::Zxid;
use ringkeeper_storage::Tree;
use ringkeeper_storage::access::Identity;
use ringkeeper_storage::command::{ConnectionId, ShardId};

use super::connection::{Connection, Connections, Phase, Session};
use super::dispatcher::Dispatcher;
use super::input::{Input, Pause};
use super::intake::Reservation;
use super::watches::Modes;
use crate::messages::{Service, ToSequencer};
use crate::report::shards::Traffic;
use crate::time::{Moment, millis};

/// At one time, so that a move is a short turn for both cores.
const MAX_CONNECTIONS: usize = 256;
const MAX_WATCHES: usize = 8192;
/// Moving a connection that has been silent for longer would take no load along.
const RECENT: Duration = millis(250);
/// For the chosen to have their writes answered. Those that have not by then stay.
const DRAIN_PATIENCE: Duration = millis(10);

/// All that a shard knows of a connection that has nothing in flight.
struct Migrant {
    former_id: ConnectionId,
    address: SocketAddr,
    is_secure: bool,
    opened_at: Moment,
    identity: Identity,
    session: Session,
    /// When its lease runs out, unless it is renewed.
    cut_off_at: Moment,
    traffic: Traffic,
    input: Input,
    watches: Vec<(Arc<str>, Modes)>,
}

/// Connections on their way to another shard.
pub struct Convoy {
    /// For a shard that has not followed the feed so far.
    replica: Option<(Tree, Zxid, Service)>,
    migrants: Vec<Migrant>,
}

impl Convoy {
    /// As the first shard knew them.
    pub fn ids(&self) -> impl Iterator<Item = ConnectionId> {
        self.migrants.iter().map(|it| it.former_id)
    }
}

/// The connections that have been chosen to move, and take no requests meanwhile.
pub(super) struct Departure {
    pub to: ShardId,
    pub deadline: Moment,
    chosen: Vec<ConnectionId>,
}

fn may_move(connection: &Connection) -> bool {
    connection.session().is_some_and(|it| it.generation.is_some() && !it.is_ending)
        && !(connection.uses_grants || connection.has_hung_up || connection.is_held)
        && connection.backup.is_none()
        && connection.login.is_none()
        && connection.reservation == Reservation::None
        && !connection.output.has_backlog()
}

fn is_drained(connection: &Connection) -> bool {
    connection.pending().is_empty() && connection.output.is_empty()
}

impl Departure {
    /// Chooses one in `shares` of the busy connections.
    pub fn begin(
        (to, shares): (ShardId, usize),
        connections: &mut Connections,
        parts: &Dispatcher,
        now: Moment,
    ) -> Self {
        let busy = connections.iter().filter(|it| now - it.active_at < RECENT && may_move(it));
        let mut watches_left = MAX_WATCHES;
        let fits = |it: &&mut Connection| {
            let left = watches_left.checked_sub(parts.replica.watches.count_of(it.id));
            left.inspect(|&left| watches_left = left).is_some()
        };
        let chosen = busy.skip(1).step_by(shares).filter(fits).take(MAX_CONNECTIONS).map(|it| {
            it.is_leaving = true;
            it.id
        });
        Departure { to, deadline: now + DRAIN_PATIENCE, chosen: chosen.collect() }
    }

    pub fn is_due(&self, connections: &mut Connections, now: Moment) -> bool {
        now >= self.deadline
            || self.chosen.iter().all(|&id| connections.get(id).is_none_or(|it| is_drained(it)))
    }

    /// Takes out those that can go and that `is_free`, and lets the rest carry on.
    pub fn finish(
        self,
        is_free: impl Fn(ConnectionId) -> bool,
        needs_replica: bool,
        connections: &mut Connections,
        parts: &mut Dispatcher,
        now: Moment,
    ) -> Option<Convoy> {
        let mut migrants = Vec::new();
        for id in self.chosen {
            let Some(connection) = connections.get(id) else { continue };
            connection.is_leaving = false;
            if may_move(connection) && is_drained(connection) && is_free(id) {
                migrants.push(pack(connection, parts));
                connections.remove(id);
            } else if connection.is_paused() {
                parts.receive(connection, &[], now);
            }
        }
        migrants.first()?;
        parts.outbox.activity(migrants.iter().map(|it| it.session.id).collect());
        parts.outbox.tell(Some(ToSequencer::Moved(self.to)));
        let replica = needs_replica
            .then(|| (parts.replica.tree().clone(), parts.replica.zxid, parts.sessions.service()));
        Some(Convoy { replica, migrants })
    }
}

fn pack(connection: &mut Connection, parts: &mut Dispatcher) -> Migrant {
    let Phase::Open(session) = std::mem::replace(&mut connection.phase, Phase::Dropped) else {
        unreachable!("only an open connection may move")
    };
    let watches = parts.replica.watches.of_connection(connection.id).collect();
    parts.replica.watches.remove_connection(connection.id);
    parts.sessions.detach(session.id);
    parts.scheduler.count_output(connection);
    Migrant {
        former_id: connection.id,
        address: connection.address,
        is_secure: connection.is_secure,
        opened_at: connection.opened_at,
        identity: Identity::clone(&connection.identity),
        cut_off_at: parts.sessions.cut_off_at(&session),
        session,
        traffic: connection.traffic,
        input: std::mem::take(&mut connection.input),
        watches,
    }
}

/// Returns each connection's former id, with its new one.
pub(super) fn unpack(
    Convoy { replica, migrants }: Convoy,
    connections: &mut Connections,
    parts: &mut Dispatcher,
    now: Moment,
) -> Vec<(ConnectionId, ConnectionId)> {
    if let Some((tree, zxid, service)) = replica {
        parts.replica.replace(tree, zxid);
        parts.sessions.set_service(service);
    }
    let settle = |migrant: Migrant| {
        let id = connections.add(migrant.address, migrant.opened_at);
        let it = connections.get(id).expect("it was just added");
        parts.sessions.adopt(migrant.session.id, id);
        (it.phase, it.identity) = (Phase::Open(migrant.session), migrant.identity.into());
        (it.is_secure, it.traffic, it.active_at) = (migrant.is_secure, migrant.traffic, now);
        (it.input, it.pause) = (migrant.input, Some(Pause::new(now)));
        for (path, mode) in migrant.watches {
            parts.replica.watches.add(id, &path, mode);
        }
        // A renewed lease would not show that the session has ended in a change yet to come.
        if now >= migrant.cut_off_at {
            it.close_because(format_args!("its lease ran out on the way to another core"), now);
            parts.follow_up(it);
        }
        (migrant.former_id, id)
    };
    migrants.into_iter().map(settle).collect()
}
