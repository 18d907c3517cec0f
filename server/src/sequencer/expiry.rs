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
/// Of those sessions' ephemerals. An entry is applied in one go.
const MAX_PATH_BYTES_PER_ENTRY: usize = 256 << 10;

/// When one session expires, unless it is heard from.
struct Timer {
    timeout: Duration,
    deadline: Moment,
    /// Its key in the queue, which is moved only when it comes up, so that a touch is cheap.
    queued_for: Moment,
}

/// A leader's timer for every session.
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
            if let Change::Attached { session: id, .. }
            | Change::SessionRevoked(id)
            | Change::SessionEnded(id) = change
            {
                match state.sessions().get(*id) {
                    Some(session) => self.start(*id, session.timeout_ms, now),
                    None => self.stop(*id),
                }
            }
        }
    }

    /// Their timers end here. If a resume gets into the log first, it starts a new one.
    pub fn take_expired(&mut self, state: &State, term: u64, now: Moment) -> Option<Directive> {
        let (clock, mut sessions, mut path_bytes) = (self.clock(now), Vec::new(), 0);
        while sessions.len() < MAX_SESSIONS_PER_ENTRY
            && path_bytes < MAX_PATH_BYTES_PER_ENTRY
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
                sessions.push((id, session.generation));
                path_bytes += state.tree().ephemeral_totals(id).1;
            }
        }
        (!sessions.is_empty()).then_some(Directive::Expire { term, sessions })
    }

    /// When each session will expire unless it is heard from.
    pub fn schedule(&self) -> Vec<(Moment, SessionId)> {
        self.timers.iter().map(|(id, timer)| (timer.deadline + self.lost, *id)).collect()
    }
}

#[cfg(test)]
mod tests {
    use ringkeeper_protocol::{Acl, Create, OpCode, Request, Write};
    use ringkeeper_storage::access::Identity;
    use ringkeeper_storage::command::*;

    use super::*;

    /// Opens a session with one ephemeral.
    fn add_owner(state: &mut State, number: u8, path: &str) {
        let apply = |state: &mut State, batch: &mut Batch| {
            let stamp = Stamp { time_ms: 1, directive: Directive::None }.encode();
            let (index, batch) = (state.applied().index + 1, batch.take());
            state.replay(&Entry { index, term: 1, changes_voters: false, stamp, batch }).unwrap();
        };
        let origin =
            Origin { session_prefix: 1, process: ProcessId(1), shard: ShardId(0), number: 0 };
        let (mut batch, connection) = (Batch::new(origin, Switches::default()), ConnectionId(1));
        let (password, timeout_ms) = ([number; 32], 10);
        let (session, last_zxid_seen, nonce) = Default::default();
        batch.handshakes =
            vec![Handshake { connection, session, password, timeout_ms, last_zxid_seen, nonce }];
        apply(state, &mut batch);

        let session = state.sessions().sorted().last().unwrap().0;
        let identity = Identity::anonymous([127, 0, 0, 1].into());
        batch.callers.push(Caller { connection, session, generation: 0, identity });
        let (path, acl, mut frame) = (Some(path.into()), Some(vec![Acl::open()]), Vec::new());
        let create = Create { opcode: OpCode::Create, path, data: None, acl, flags: 1, ttl_ms: -1 };
        Request::Write(Write::Create(create)).encode_frame(1, &mut frame);
        batch.push(0, &frame[4..]);
        apply(state, &mut batch);
    }

    #[test]
    fn sessions_that_own_much_expire_in_several_entries() {
        let mut state = State::unfounded();
        for number in 0..5 {
            let name = "x".repeat(MAX_PATH_BYTES_PER_ENTRY / 2);
            add_owner(&mut state, number, &format!("/{number}{name}"));
        }
        let mut expiry = Expiry::new(&state, Moment::START);
        expiry.advance(Moment::START, true);
        let entries = std::iter::from_fn(|| {
            match expiry.take_expired(&state, 1, Moment::START + HEARTBEAT)? {
                Directive::Expire { sessions, .. } => Some(sessions.len()),
                other => panic!("{other:?}"),
            }
        });
        assert_eq!(entries.collect::<Vec<_>>(), [2, 2, 1]);
    }
}
