//! What a shard does because time has passed.

use std::time::Duration;

use ringkeeper_protocol::OpCode;

use super::connection::{Connection, Connections, Phase, Pins, Session};
use super::dispatcher::Dispatcher;
use super::intake::Reservation;
use crate::report::shards::Count;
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

/// One sweep looks up about so many of the nodes that unsent replies hold. A connection's are
/// looked up again after this long for each, which leaves time for the others'.
const PINS_PER_SWEEP: usize = 16 << 10;
const PAUSE_PER_PIN: Duration = Duration::from_micros(100);

/// When connections are next swept, and the sequencer is next told of them.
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

impl Timers {
    pub fn deadline(&self, connections: &Connections, parts: &Dispatcher) -> Moment {
        let is_dormant = connections.len() == 0 && !self.is_beating;
        let sweep = if is_dormant { Moment::NEVER } else { self.next_sweep };
        if parts.scheduler.has_active() { sweep.min(self.next_activity_report) } else { sweep }
    }

    /// The sequencer has been told that connections are coming here.
    pub fn begin_beating(&mut self) {
        self.is_beating = true;
    }

    pub fn sweep_by(&mut self, moment: Moment) {
        self.next_sweep = self.next_sweep.min(moment);
    }

    pub fn sweep(&mut self, connections: &mut Connections, parts: &mut Dispatcher, now: Moment) {
        if now < self.next_sweep {
            return;
        }
        (self.next_sweep, self.is_heartbeat_due) = (now + SWEEP_INTERVAL, true);
        parts.sampler.poll(&parts.board.load, parts.outbox.origin().shard.index(), now);
        let (mut read_ahead_bytes, mut pins) = (0, 0);
        for connection in connections.iter() {
            if !connection.output.has_backlog() {
                connection.pins = Pins::default();
            } else if pins < PINS_PER_SWEEP && now >= connection.pins.recount_at {
                let (bytes, count) = connection.output.pinned_bytes(parts.replica.tree());
                connection.pins = Pins { bytes, recount_at: now + PAUSE_PER_PIN * count as u32 };
                parts.scheduler.count_output(connection);
                pins += count;
            }
            sweep(connection, parts, now);
            if connection.pause.is_some_and(|pause| now - pause.since >= PAUSE_PATIENCE) {
                sweep_paused(connection, parts, self.heard_through, now);
            }
            read_ahead_bytes += connection.pause.map_or(0, |_| connection.input.bytes().len());
            connection.session().inspect(|it| self.sweep_by(parts.sessions.cut_off_at(it)));
        }
        parts.scheduler.read_ahead_bytes = read_ahead_bytes;
        parts.enforce_budget(connections, now);
    }

    /// Tells the sequencer which sessions were heard from, and how far the shard has read.
    pub fn report(
        &mut self,
        heard_through: Moment,
        connections: &mut Connections,
        parts: &mut Dispatcher,
        now: Moment,
    ) {
        let Dispatcher { scheduler, outbox, .. } = parts;
        self.heard_through = heard_through;
        let is_heartbeat_due = std::mem::take(&mut self.is_heartbeat_due);
        if (is_heartbeat_due || now >= self.next_activity_report) && scheduler.has_active() {
            self.next_activity_report = now + ACTIVITY_INTERVAL;
            outbox.activity(scheduler.take_active(connections));
        }
        let has_connections = connections.len() != 0;
        if is_heartbeat_due && (has_connections || self.is_beating) {
            self.is_beating = has_connections;
            outbox.heartbeat(if has_connections { heard_through } else { Moment::NEVER });
        }
    }
}

fn sweep(connection: &mut Connection, parts: &mut Dispatcher, now: Moment) {
    match &connection.phase {
        Phase::AwaitingHandshake | Phase::Word
            if now - connection.opened_at > HANDSHAKE_TIMEOUT =>
        {
            parts.counters.counts.add(Count::HandshakesNeverSent, 1);
            connection.close_because(format_args!("no handshake arrived in 10 s"), now);
        }
        Phase::Connecting { since, .. } if now - *since > HANDSHAKE_TIMEOUT => {
            let why = format_args!("its handshake was not committed in 10 s; is the disk stalled?");
            connection.close_because(why, now);
        }
        _ if parts.intake.is_held_up_by(connection, now) => {
            let why =
                format_args!("it has taken 30 s to send one large request, while others wait");
            connection.close_because(why, now);
        }
        Phase::Closing { until } if now > *until => connection.abandon(now),
        Phase::Open(session) if now >= parts.sessions.cut_off_at(session) => {
            let why =
                "this member has been out of touch with a leader for half the session's timeout";
            connection.close_because(format_args!("{why}"), now);
        }
        // No leader watches over a local session.
        Phase::Open(Session { generation: None, timeout, .. })
            if now - connection.active_at > *timeout =>
        {
            tracing::info!("closing the connection from {connection}: it has fallen silent");
            connection.close(now);
        }
        // A client that waits for this server is not silent.
        Phase::Open(_)
            if !connection.pending().is_empty()
                || connection.queued.for_admission
                || (connection.reservation == Reservation::Awaited && !connection.is_paused())
                || (parts.is_behind && connection.is_paused() && connection.has_room()) =>
        {
            parts.scheduler.note_active(connection, now);
            let oldest = connection.pending().front();
            let is_overdue = oldest.is_some_and(|it| now - it.received_at >= PING_PATIENCE);
            let ping = OpCode::Ping.code();
            while is_overdue
                && let Some(at) = connection.pending().iter().position(|it| it.opcode == ping)
            {
                parts.answer_pending(connection, at, now);
            }
        }
        _ => return,
    }
    parts.follow_up(connection);
}

fn sweep_paused(connection: &mut Connection, parts: &mut Dispatcher, heard: Moment, now: Moment) {
    let has_backlog = connection.output.has_backlog();
    let timeout = connection.session().filter(|it| !it.is_ending).map(|it| it.timeout);
    let (Some(timeout), Some(pause)) = (timeout, &mut connection.pause) else { return };
    (pause.reads_ahead, pause.wants_probe) = (true, has_backlog);
    // A client with a backlog has enough to read, and a ping's reply would only join that.
    if !has_backlog && now - pause.since >= PING_PATIENCE {
        parts.answer_unread_pings(connection, now);
    }
    // It may be pinging unheard, so it must be warned before its session can expire.
    if !connection.wants_input(parts.scheduler.read_ahead_bytes)
        && heard - connection.active_at > timeout / 3
    {
        tracing::warn!(
            "closing the connection from {connection}: {} bytes of its requests wait behind \
             replies that it does not read, so its pings cannot be heard; make it read faster or \
             send fewer requests at once",
            connection.input.bytes().len()
        );
        connection.cut_off(now);
    }
    parts.follow_up(connection);
}
