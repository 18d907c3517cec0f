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
/// A ping overtakes a request that has waited this long, so that its client stays connected.
const PING_PATIENCE: Duration = millis(200);

/// A connection that has been paused for this long is read ahead.
const PAUSE_PATIENCE: Duration = millis(100);

#[derive(Default)]
pub(super) struct Timers {
    next_sweep: Moment,
    next_activity_report: Moment,
    /// What clients sent before this moment has been read.
    heard_through: Moment,
    is_heartbeat_due: bool,
    /// The sequencer has been told that there are connections, so it expects heartbeats.
    is_beating: bool,
}

impl Shard {
    /// When [`Self::handle_timeout`] or [`Self::end_reads`] next has something to do.
    pub fn deadline(&self) -> Moment {
        let Timers { next_sweep, next_activity_report, is_beating, .. } = self.timers;
        let is_dormant = self.connections.is_empty() && !is_beating;
        let sweep = if is_dormant { Moment::NEVER } else { next_sweep };
        if self.common.active.is_empty() { sweep } else { sweep.min(next_activity_report) }
    }

    pub fn handle_timeout(&mut self, now: Moment) {
        let timers = &mut self.timers;
        if now < timers.next_sweep {
            return;
        }
        (timers.next_sweep, timers.is_heartbeat_due) = (now + SWEEP_INTERVAL, true);
        let mut read_ahead_bytes = 0;
        for (_, connection) in &mut self.connections {
            self.common.sweep(connection, now);
            if connection.pause.is_some_and(|pause| now - pause.since >= PAUSE_PATIENCE) {
                self.common.sweep_paused(connection, timers.heard_through, now);
            }
            read_ahead_bytes += connection.pause.map_or(0, |_| connection.input.bytes().len());
            let cut_off = connection.session().map(|session| self.common.cut_off_at(session));
            timers.next_sweep = timers.next_sweep.min(cut_off.unwrap_or(Moment::NEVER));
        }
        self.common.read_ahead_bytes = read_ahead_bytes;
    }

    /// Takes a confirmation that has overtaken the feed, so that a backlog of changes disconnects
    /// nobody. It must follow [`Self::handle_timeout`]: a connection whose lease has never run out
    /// has a live session, whatever changes are yet to come.
    pub fn renew_lease(&mut self, confirmed_at: Moment) {
        self.common.renewed_at = self.common.renewed_at.max(confirmed_at);
    }

    /// Every socket that had input before `heard_through`, and wished to be read, has been read.
    pub fn end_reads(&mut self, heard_through: Moment, now: Moment) {
        self.timers.heard_through = heard_through;
        let is_heartbeat_due = std::mem::take(&mut self.timers.is_heartbeat_due);
        if (is_heartbeat_due || now >= self.timers.next_activity_report)
            && !self.common.active.is_empty()
        {
            self.timers.next_activity_report = now + ACTIVITY_INTERVAL;
            self.report_activity();
        }
        let has_connections = !self.connections.is_empty();
        if is_heartbeat_due && (has_connections || self.timers.is_beating) {
            self.timers.is_beating = has_connections;
            self.common.outbox.heartbeat(if has_connections {
                heard_through
            } else {
                Moment::NEVER
            });
        }
    }

    pub(super) fn schedule_first_check(&mut self, id: ConnectionId) {
        if let Some(session) = self.connections.get(slot_of(id)).and_then(Connection::session) {
            self.timers.next_sweep = self.timers.next_sweep.min(self.common.cut_off_at(session));
        }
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
    pub(super) fn cut_off_at(&self, session: &Session) -> Moment {
        let confirmed_at = self.service.confirmed_at.max(self.renewed_at);
        match session.generation {
            Some(_) => confirmed_at.max(session.asked_at) + session.timeout / 2,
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
            Phase::Closing { until } if now > *until => {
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
                if !connection.pending().is_empty()
                    || connection.queued.for_admission
                    || (self.is_behind && connection.is_paused() && connection.has_room()) =>
            {
                self.touch(connection, now);
                self.answer_overdue_pings(connection, now);
            }
            _ => {}
        }
    }

    fn sweep_paused(&mut self, connection: &mut Connection, heard_through: Moment, now: Moment) {
        let has_backlog = connection.output.has_backlog();
        let session = connection.session().filter(|session| !session.is_ending);
        let (Some(timeout), Some(pause)) = (session.map(|it| it.timeout), &mut connection.pause)
        else {
            return;
        };
        (pause.reads_ahead, pause.wants_probe) = (true, has_backlog);
        // A client with a backlog has enough to read, and a ping's reply would only join that.
        if !has_backlog && now - pause.since >= PING_PATIENCE {
            self.answer_unread_pings(connection, now);
        }
        // It may be pinging unheard, so it must be warned before its session can expire.
        if !connection.wants_input(self.read_ahead_bytes)
            && heard_through - connection.active_at > timeout / 3
        {
            tracing::warn!(
                "closing the connection from {connection}: {} bytes of its requests wait behind \
                 replies that it does not read, so its pings cannot be heard; make it read faster \
                 or send fewer requests at once",
                connection.input.bytes().len()
            );
            self.cut_off(connection, now);
        }
        self.settle(connection);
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
