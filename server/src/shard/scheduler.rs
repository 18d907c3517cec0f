//! Which connections are waiting for what, and how much memory they hold meanwhile.

use std::collections::VecDeque;

use ringkeeper_protocol::SessionId;
use ringkeeper_storage::command::ConnectionId;

use super::connection::{Connection, Connections};
use super::events::SharedEvents;
use crate::time::Moment;

/// The two lines in which connections wait for a write.
#[derive(Clone, Copy)]
pub enum Lane {
    Short,
    /// Those with a backlog take turns, so that a short reply never waits for them all.
    Bulk,
}

/// The shard's lists of connections. A connection is on each at most once.
#[derive(Default)]
pub(super) struct Scheduler {
    due_for_io: VecDeque<ConnectionId>,
    due_in_bulk: VecDeque<ConnectionId>,
    awaiting_admission: VecDeque<ConnectionId>,
    /// Heard from since the sequencer was last told.
    active: Vec<ConnectionId>,
    /// Their output waits for a reconfig to finish.
    held: Vec<ConnectionId>,
    output_bytes: usize,
    /// Past this, the shard drops the client that is furthest behind.
    pub output_budget: usize,
    pub events: SharedEvents,
    /// At least the input that paused connections have read ahead. Each sweep counts it afresh.
    pub read_ahead_bytes: usize,
}

impl Scheduler {
    #[inline]
    pub fn count_output(&mut self, connection: &mut Connection) {
        let pinned = if connection.output.has_backlog() { connection.pins.bytes } else { 0 };
        let held = connection.output.held_bytes() + pinned;
        self.output_bytes = self.output_bytes + held - connection.counted_bytes;
        connection.counted_bytes = held;
    }

    /// The budget, if the connections' output is over it.
    #[inline]
    pub fn exceeded_budget(&self) -> Option<usize> {
        (self.unsent_bytes() > self.output_budget).then_some(self.output_budget)
    }

    #[inline]
    pub fn unsent_bytes(&self) -> usize {
        self.output_bytes + self.events.bytes()
    }

    #[inline]
    pub fn schedule_io(&mut self, connection: &mut Connection) {
        self.count_output(connection);
        let (is_queued, queue) = match connection.output.has_backlog() {
            true => (&mut connection.queued.in_bulk, &mut self.due_in_bulk),
            false => (&mut connection.queued.for_io, &mut self.due_for_io),
        };
        if !std::mem::replace(is_queued, true) {
            queue.push_back(connection.id);
        }
    }

    pub fn has_due(&self) -> bool {
        !self.due_for_io.is_empty() || !self.due_in_bulk.is_empty()
    }

    pub fn due_count(&self, lane: Lane) -> usize {
        match lane {
            Lane::Short => self.due_for_io.len(),
            Lane::Bulk => self.due_in_bulk.len(),
        }
    }

    #[inline]
    pub fn next_due(&mut self, lane: Lane, connections: &mut Connections) -> Option<ConnectionId> {
        let is_bulk = matches!(lane, Lane::Bulk);
        let id = if is_bulk { &mut self.due_in_bulk } else { &mut self.due_for_io }.pop_front()?;
        if let Some(Connection { queued, .. }) = connections.get(id) {
            *if is_bulk { &mut queued.in_bulk } else { &mut queued.for_io } = false;
        }
        Some(id)
    }

    pub fn await_admission(&mut self, connection: &mut Connection) {
        if !std::mem::replace(&mut connection.queued.for_admission, true) {
            self.awaiting_admission.push_back(connection.id);
        }
    }

    pub fn next_to_admit(&mut self, connections: &mut Connections) -> Option<ConnectionId> {
        let id = self.awaiting_admission.pop_front()?;
        connections.get(id).into_iter().for_each(|one| one.queued.for_admission = false);
        Some(id)
    }

    pub fn note_active(&mut self, connection: &mut Connection, now: Moment) {
        connection.active_at = now;
        if !std::mem::replace(&mut connection.queued.as_active, true) {
            self.active.push(connection.id);
        }
    }

    pub fn has_active(&self) -> bool {
        !self.active.is_empty()
    }

    /// The active sessions that the log knows of.
    pub fn take_active(&mut self, connections: &mut Connections) -> Vec<SessionId> {
        let sessions = self.active.drain(..).filter_map(|id| {
            let connection = connections.get(id)?;
            connection.queued.as_active = false;
            connection.session().filter(|session| session.generation.is_some()).map(|one| one.id)
        });
        sessions.collect()
    }

    pub fn hold(&mut self, connection: &mut Connection) {
        if !std::mem::replace(&mut connection.is_held, true) {
            self.held.push(connection.id);
        }
    }

    pub fn release_held(&mut self, connections: &mut Connections) {
        while let Some(id) = self.held.pop() {
            let Some(connection) = connections.get(id) else { continue };
            connection.is_held = false;
            self.schedule_io(connection);
        }
    }
}
