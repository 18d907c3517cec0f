//! A total for the large requests that a shard's connections are in the middle of sending.
//!
//! A connection reserves room for the whole of such a request before more of it is read. So
//! whatever has been begun can be finished, and the rest waits in its clients.

use std::collections::VecDeque;
use std::time::Duration;

use ringkeeper_storage::command::ConnectionId;

use super::connection::{Connection, Connections};
use crate::time::Moment;

/// A smaller request needs no reservation.
const LARGE_BYTES: usize = 128 << 10;
/// For how long a sender may keep its room while others wait.
const PATIENCE: Duration = Duration::from_secs(30);

/// Where a connection stands with the request at the start of its input.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Reservation {
    #[default]
    None,
    Awaited,
    Held {
        bytes: usize,
        since: Moment,
        /// How many requests the connection had sent before.
        after: u64,
    },
}

/// The room that has been given out, and the connections that wait for some.
#[derive(Default)]
pub(super) struct Intake {
    pub budget: usize,
    reserved: usize,
    waiting: VecDeque<ConnectionId>,
}

impl Intake {
    /// Must follow any change of the connection's input.
    #[inline]
    pub fn follow(&mut self, connection: &mut Connection) {
        if connection.reservation != Reservation::None
            || connection.input.next_length() > LARGE_BYTES
        {
            self.reconsider(connection);
        }
    }

    #[cold]
    fn reconsider(&mut self, connection: &mut Connection) {
        let is_needed = connection.input.next_length() > LARGE_BYTES;
        match connection.reservation {
            Reservation::Held { after, .. }
                if is_needed && after == connection.traffic.received =>
            {
                return;
            }
            Reservation::Held { bytes, .. } => self.reserved -= bytes,
            Reservation::Awaited if is_needed => return,
            _ => {}
        }
        connection.reservation = if is_needed { Reservation::Awaited } else { Reservation::None };
        self.waiting.extend(is_needed.then_some(connection.id));
    }

    /// One request may go past the budget, however large it is.
    pub fn has_room_to_give(&self) -> bool {
        !self.waiting.is_empty() && self.reserved < self.budget
    }

    /// Gives room to the connection that has waited longest, and returns that.
    pub fn give_room(
        &mut self,
        connections: &mut Connections,
        now: Moment,
    ) -> Option<ConnectionId> {
        let id = self.has_room_to_give().then(|| self.waiting.pop_front())??;
        if let Some(it) = connections.get(id).filter(|it| it.reservation == Reservation::Awaited) {
            let bytes = it.input.next_length();
            it.reservation = Reservation::Held { bytes, since: now, after: it.traffic.received };
            it.input.make_room();
            self.reserved += bytes;
        }
        Some(id)
    }

    /// Whether the client is so slow to send that it keeps others waiting.
    pub fn is_held_up_by(&self, connection: &Connection, now: Moment) -> bool {
        matches!(connection.reservation, Reservation::Held { since, .. } if now - since > PATIENCE)
            && !connection.is_paused()
            && !self.waiting.is_empty()
    }
}
