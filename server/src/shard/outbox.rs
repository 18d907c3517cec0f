//! A shard's writes, from admission until their entry has been applied.

use std::collections::VecDeque;

use ringkeeper_protocol::SessionId;
use ringkeeper_storage::command::{Batch, Caller, Handshake, Origin, Switches};

use super::connection::{Connection, Phase};
use crate::messages::{Proposal, ToSequencer};
use crate::time::Moment;

/// A batch is applied in one go, so it must stay small enough not to hold up reads.
const MAX_BATCH_REQUESTS: usize = 512;
const MAX_BATCH_BYTES: usize = 256 << 10;

/// How much some writes count toward the limits.
#[derive(Clone, Copy, Default)]
struct Load {
    requests: usize,
    bytes: usize,
}

/// The batch being gathered, the load of those under way, and other word for the sequencer.
pub(super) struct Outbox {
    batch: Batch,
    /// The next request needs a new entry in the batch's callers, even from the same connection.
    caller_is_stale: bool,
    open: Load,
    unanswered: VecDeque<(u64, Load)>,
    outstanding: Load,
    limit: Load,
    messages: VecDeque<ToSequencer>,
}

impl Outbox {
    pub fn new(origin: Origin, switches: Switches) -> Self {
        Outbox {
            batch: Batch::new(origin, switches),
            caller_is_stale: false,
            open: Load::default(),
            unanswered: VecDeque::new(),
            outstanding: Load::default(),
            limit: Load::default(),
            messages: VecDeque::new(),
        }
    }

    pub fn origin(&self) -> Origin {
        self.batch.origin
    }

    pub fn admits(&self) -> bool {
        self.outstanding.requests < self.limit.requests && self.outstanding.bytes < self.limit.bytes
    }

    pub fn set_limit(&mut self, requests: usize, bytes: usize) {
        self.limit = Load { requests, bytes };
    }

    /// How much memory the tree may take, for the writes from now on.
    pub fn set_allowance(&mut self, bytes: Option<usize>) {
        self.batch.switches = self.batch.switches.with_allowance(bytes);
    }

    pub fn identity_changed(&mut self) {
        self.caller_is_stale = true;
    }

    pub fn handshake(&mut self, handshake: Handshake) {
        self.batch.handshakes.push(handshake);
        self.added(size_of::<Handshake>(), false);
    }

    /// Submits a request from a connection whose session is in the log.
    pub fn request(&mut self, connection: &mut Connection, body: &[u8], is_reconfig: bool) {
        let Phase::Open(session) = &mut connection.phase else { return };
        // A batch holds the identities once, but what each request may cost grows with them.
        let bytes = body.len() + connection.identity.size();
        let last_caller = self.batch.callers.last().map(|caller| caller.connection);
        if std::mem::take(&mut self.caller_is_stale) || last_caller != Some(connection.id) {
            let identity = (*connection.identity).clone();
            self.batch.callers.push(Caller {
                connection: connection.id,
                session: session.id,
                generation: session.generation.expect("a local session cannot write"),
                identity,
            });
        }
        self.batch.push(session.next_sequence, body);
        session.next_sequence += 1;
        self.added(bytes, is_reconfig);
    }

    /// Counts the next request as `bytes` larger, for what it makes apply do.
    pub fn add_work(&mut self, bytes: usize) {
        self.open.bytes += bytes;
        self.outstanding.bytes += bytes;
    }

    fn added(&mut self, bytes: usize, is_reconfig: bool) {
        for load in [&mut self.open, &mut self.outstanding] {
            (load.requests, load.bytes) = (load.requests + 1, load.bytes + bytes);
        }
        if is_reconfig
            || self.open.requests >= MAX_BATCH_REQUESTS
            || self.open.bytes >= MAX_BATCH_BYTES
        {
            self.seal(is_reconfig);
        }
    }

    fn seal(&mut self, ends_in_reconfig: bool) {
        let Origin { shard, number, .. } = self.batch.origin;
        self.unanswered.push_back((number, std::mem::take(&mut self.open)));
        let proposal = Proposal { batch: self.batch.take(), ends_in_reconfig };
        self.messages.push_back(ToSequencer::Propose { shard, number, proposal });
    }

    pub fn activity(&mut self, sessions: Vec<SessionId>) {
        self.tell((!sessions.is_empty()).then_some(ToSequencer::Activity(sessions)));
    }

    /// It goes ahead of the open batch.
    pub fn tell(&mut self, message: Option<ToSequencer>) {
        self.messages.extend(message);
    }

    pub fn heartbeat(&mut self, heard_through: Moment) {
        let shard = self.batch.origin.shard;
        self.messages.push_back(ToSequencer::Heartbeat { shard, heard_through });
    }

    pub fn has_messages(&self) -> bool {
        !self.messages.is_empty() || !self.batch.is_empty()
    }

    pub fn next_message(&mut self) -> Option<ToSequencer> {
        if self.messages.is_empty() && !self.batch.is_empty() {
            self.seal(false);
        }
        self.messages.pop_front()
    }

    /// The batch with this number has been applied whole.
    pub fn answered(&mut self, number: u64) {
        let position = self.unanswered.iter().position(|(sent, _)| *sent == number);
        if let Some((_, load)) = position.and_then(|position| self.unanswered.remove(position)) {
            self.outstanding.requests -= load.requests;
            self.outstanding.bytes -= load.bytes;
        }
    }

    /// Batches sent so far may have been applied inside a snapshot, where nobody sees their end.
    pub fn forget_unanswered(&mut self) {
        self.unanswered.clear();
        self.outstanding = self.open;
    }
}
