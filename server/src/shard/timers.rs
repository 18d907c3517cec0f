//! What a shard does because time has passed.

use std::time::Duration;

use ringkeeper_protocol::OpCode;
use ringkeeper_storage::command::ConnectionId;

use super::connection::{Connection, Phase, Session};
use super::{Common, Shard, find, slot_of};
use crate::time::{Moment, millis};

const SWEEP_INTERVAL: Duration = millis(100);
/// The sequencer hears of a session's activity at most this late.
const ACTIVITY_INTERVAL: Duration = millis(10);
/// For a handshake or a four-letter word to arrive, and again for its answer.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// For a closing connection's client to read what is left.
const CLOSING_TIMEOUT: Duration = Duration::from_secs(5);
/// A ping overtakes a write that has waited this long, so that its client stays connected.
const PING_PATIENCE: Duration = millis(200);

impl Shard {
    /// When [`Self::handle_timeout`] next has something to do.
    pub fn deadline(&self) -> Moment {
        let sweep = if self.connections.is_empty() { Moment::NEVER } else { self.next_sweep };
        if self.common.active.is_empty() { sweep } else { sweep.min(self.next_activity_report) }
    }

    pub fn handle_timeout(&mut self, now: Moment) {
        if now >= self.next_sweep {
            self.next_sweep = now + SWEEP_INTERVAL;
            for (_, connection) in &mut self.connections {
                self.common.sweep(connection, now);
                let cut_off = connection.session().map(|session| self.common.cut_off_at(session));
                self.next_sweep = self.next_sweep.min(cut_off.unwrap_or(Moment::NEVER));
            }
        }
        if now >= self.next_activity_report && !self.common.active.is_empty() {
            self.next_activity_report = now + ACTIVITY_INTERVAL;
            self.report_activity();
        }
    }

    pub(super) fn first_check_of(&self, id: ConnectionId) -> Moment {
        let session = self.connections.get(slot_of(id)).and_then(Connection::session);
        session.map_or(Moment::NEVER, |session| self.common.cut_off_at(session))
    }

    fn report_activity(&mut self) {
        let sessions = self.common.active.drain(..).filter_map(|id| {
            let connection = find(&mut self.connections, id)?;
            connection.queued.as_active = false;
            connection.session().filter(|session| session.generation.is_some()).map(|one| one.id)
        });
        let sessions: Vec<_> = sessions.collect();
        if !sessions.is_empty() {
            self.common.outbox.activity(sessions);
        }
    }
}

impl Common {
    /// The client pings every third of its timeout, so the leader cannot expire its session until
    /// two thirds after the last moment that it knows of. Closing at half warns the client first.
    fn cut_off_at(&self, session: &Session) -> Moment {
        match session.generation {
            Some(_) => self.service.confirmed_at.max(session.asked_at) + session.timeout / 2,
            None => Moment::NEVER,
        }
    }

    fn sweep(&mut self, connection: &mut Connection, now: Moment) {
        match &connection.phase {
            Phase::AwaitingHandshake | Phase::Word
                if now - connection.opened_at > HANDSHAKE_TIMEOUT =>
            {
                self.close_because(connection, format_args!("no handshake arrived in 10 s"), now);
            }
            Phase::Connecting { since, .. } if now - *since > HANDSHAKE_TIMEOUT => {
                let why =
                    format_args!("its handshake was not committed in 10 s; is the disk stalled?");
                self.close_because(connection, why, now);
            }
            Phase::Closing { since } if now - *since > CLOSING_TIMEOUT => {
                self.drop_connection(connection, now);
            }
            Phase::Open(session) if now >= self.cut_off_at(session) => {
                let why = format_args!(
                    "this member has been out of touch with a leader for half the session's timeout"
                );
                self.close_because(connection, why, now);
            }
            // No leader watches over a local session.
            Phase::Open(Session { generation: None, timeout, .. })
                if now - connection.active_at > *timeout =>
            {
                tracing::info!("closing the connection from {connection}: it has fallen silent");
                self.close(connection, now);
            }
            // A client that waits for this server is not silent.
            Phase::Open(_)
                if !connection.pending().is_empty() || connection.queued.for_admission =>
            {
                self.touch(connection, now);
                self.answer_overdue_pings(connection, now);
            }
            _ => {}
        }
    }

    fn answer_overdue_pings(&mut self, connection: &mut Connection, now: Moment) {
        if connection
            .pending()
            .front()
            .is_none_or(|oldest| now - oldest.received_at < PING_PATIENCE)
        {
            return;
        }
        while let Some(position) =
            connection.pending().iter().position(|one| one.opcode == OpCode::Ping.code())
        {
            self.answer_pending(connection, position, now);
            self.settle(connection);
        }
    }
}
