//! The leader's timer for each session.
//!
//! It only proposes the end. Ephemerals go when that commits, so a deposed leader frees no locks.

use std::collections::BTreeSet;
use std::time::Duration;

use hashbrown::HashMap;
use ringkeeper_protocol::SessionId;
use ringkeeper_storage::State;
use ringkeeper_storage::changes::{Change, ChangeList};
use ringkeeper_storage::command::Directive;

use crate::time::{Moment, millis};

/// Lets a report of activity that is on its way arrive first.
const GRACE: Duration = millis(25);
/// The clock is read at least this often, so a gap of twice as long means that we were paused.
const HEARTBEAT: Duration = millis(100);
const MAX_SESSIONS_PER_ENTRY: usize = 256;

struct Timer {
    timeout: Duration,
    deadline: Moment,
    /// Its key in the queue, which is moved only when it comes up, so that a touch is cheap.
    queued_for: Moment,
}

pub(super) struct Expiry {
    timers: HashMap<SessionId, Timer>,
    queue: BTreeSet<(Moment, SessionId)>,
    /// Time that does not count, in which a client could not have been heard.
    lost: Duration,
    read_at: Moment,
    is_running: bool,
}

impl Expiry {
    /// Gives every session a full timeout.
    pub fn new(state: &State, now: Moment) -> Self {
        let (timers, queue) = Default::default();
        let mut expiry =
            Expiry { timers, queue, lost: Duration::ZERO, read_at: now, is_running: false };
        for (id, session) in state.sessions().sorted() {
            expiry.start(id, session.timeout_ms, now);
        }
        expiry
    }

    /// Reads the sessions' own clock.
    fn clock(&mut self, now: Moment) -> Moment {
        let gap = now - std::mem::replace(&mut self.read_at, now);
        if !self.is_running || gap > HEARTBEAT * 2 {
            self.lost += gap;
        }
        now - self.lost
    }

    pub fn advance(&mut self, now: Moment, is_admitting: bool) {
        self.clock(now);
        self.is_running = is_admitting;
    }

    pub fn deadline(&self) -> Moment {
        let next_reading = self.read_at + HEARTBEAT;
        match self.queue.first() {
            None => Moment::NEVER,
            Some((due, _)) if self.is_running => {
                next_reading.min(*due + self.lost).max(self.read_at + millis(1))
            }
            Some(_) => next_reading,
        }
    }

    fn start(&mut self, id: SessionId, timeout_ms: u32, now: Moment) {
        self.stop(id);
        let timeout = millis(timeout_ms.into()) + GRACE;
        let deadline = self.clock(now) + timeout;
        self.timers.insert(id, Timer { timeout, deadline, queued_for: deadline });
        self.queue.insert((deadline, id));
    }

    fn stop(&mut self, id: SessionId) {
        if let Some(timer) = self.timers.remove(&id) {
            self.queue.remove(&(timer.queued_for, id));
        }
    }

    /// The session was heard from `age` ago.
    pub fn touch(&mut self, id: SessionId, age: Duration, now: Moment) {
        let clock = self.clock(now);
        if let Some(timer) = self.timers.get_mut(&id) {
            timer.deadline = timer.deadline.max(clock + timer.timeout - age);
        }
    }

    pub fn follow(&mut self, list: &ChangeList, state: &State, now: Moment) {
        for change in list.changes.iter().filter(|_| list.touches_sessions) {
            if let Change::Attached { session: id, .. } | Change::SessionEnded(id) = change {
                match state.sessions().get(*id) {
                    Some(session) => self.start(*id, session.timeout_ms, now),
                    None => self.stop(*id),
                }
            }
        }
    }

    /// Their timers end here. If a resume gets into the log first, it starts a new one.
    pub fn take_expired(&mut self, state: &State, term: u64, now: Moment) -> Option<Directive> {
        let (clock, mut sessions) = (self.clock(now), Vec::new());
        while sessions.len() < MAX_SESSIONS_PER_ENTRY
            && let Some(&(_, id)) = self.queue.first().filter(|(due, _)| *due <= clock)
        {
            self.queue.pop_first();
            let Some(timer) = self.timers.get_mut(&id) else { continue };
            if timer.deadline > clock {
                timer.queued_for = timer.deadline;
                self.queue.insert((timer.deadline, id));
                continue;
            }
            self.timers.remove(&id);
            if let Some(session) = state.sessions().get(id) {
                let timeout_ms = session.timeout_ms;
                tracing::info!(
                    "expiring session {id}: nothing was heard from it for {timeout_ms} ms"
                );
                sessions.push((id.0, session.generation));
            }
        }
        (!sessions.is_empty()).then_some(Directive::Expire { term, sessions })
    }

    /// When each session will expire unless it is heard from.
    pub fn schedule(&self) -> Vec<(Moment, SessionId)> {
        self.timers.iter().map(|(id, timer)| (timer.deadline + self.lost, *id)).collect()
    }
}
