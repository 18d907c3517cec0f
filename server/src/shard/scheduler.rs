//! Which connections are waiting for what, and how much memory they hold meanwhile.

use std::collections::VecDeque;

use ringkeeper_protocol::SessionId;
use ringkeeper_storage::command::ConnectionId;

use super::connection::{Connection, Connections};
use crate::time::Moment;

/// Unsent output over all shards. Past its share, a shard drops the client that is furthest behind.
const OUTPUT_BUDGET_BYTES: usize = 128 << 20;
const MIN_OUTPUT_BUDGET_BYTES: usize = 16 << 20;

/// The shard's lists of connections. A connection is on each at most once.
#[derive(Default)]
pub(super) struct Scheduler {
    due_for_io: VecDeque<ConnectionId>,
    awaiting_admission: VecDeque<ConnectionId>,
    /// Heard from since the sequencer was last told.
    active: Vec<ConnectionId>,
    /// Their output waits for a reconfig to finish.
    held: Vec<ConnectionId>,
    output_bytes: usize,
    output_budget: usize,
    /// At least the input that paused connections have read ahead. Each sweep counts it afresh.
    pub read_ahead_bytes: usize,
}

impl Scheduler {
    pub fn new(shards: usize) -> Self {
        let output_budget = (OUTPUT_BUDGET_BYTES / shards).max(MIN_OUTPUT_BUDGET_BYTES);
        Scheduler { output_budget, ..Scheduler::default() }
    }

    #[inline]
    pub fn count_output(&mut self, connection: &mut Connection) {
        let held = connection.output.held_bytes();
        self.output_bytes = self.output_bytes + held - connection.counted_bytes;
        connection.counted_bytes = held;
    }

    /// The budget, if the connections' output is over it.
    #[inline]
    pub fn exceeded_budget(&self) -> Option<usize> {
        (self.output_bytes > self.output_budget).then_some(self.output_budget)
    }

    #[inline]
    pub fn schedule_io(&mut self, connection: &mut Connection) {
        self.count_output(connection);
        if !std::mem::replace(&mut connection.queued.for_io, true) {
            self.due_for_io.push_back(connection.id);
        }
    }

    pub fn due_count(&self) -> usize {
        self.due_for_io.len()
    }

    pub fn next_due(&mut self, connections: &mut Connections) -> Option<ConnectionId> {
        let id = self.due_for_io.pop_front()?;
        connections.get(id).into_iter().for_each(|one| one.queued.for_io = false);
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
