//! One core's share of the clients: their connections, reads and watches.
//!
//! A shard does no I/O. Its driver calls it in this order, each turn:
//! 1. [`Shard::handle_feed`] for everything published, and again after each read from a socket
//!    and before [`Shard::receive`], so that a read reflects every write acknowledged anywhere.
//!    If there is no time for it all, [`Shard::set_behind`] says so;
//! 2. [`Shard::handle_timeout`], and [`Shard::end_reads`] once every ready socket has been read;
//! 3. [`Shard::next_message`] until the sequencer has them all;
//! 4. for each of [`Shard::next_due`]: send its [`Shard::output`], then heed [`Shard::wish`].

pub(crate) mod auth;
mod backup;
mod connection;
mod digest_md5;
mod feed;
mod handshake;
mod input;
mod outbox;
mod output;
mod reads;
mod recursive;
pub mod report;
mod requests;
mod timers;
mod watches;

use std::collections::VecDeque;
use std::fmt;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use hashbrown::HashMap;
use rand::Rng;
use rand::rngs::StdRng;
use ringkeeper_protocol::{SessionId, Zxid};
use ringkeeper_storage::Tree;
use ringkeeper_storage::command::{ConnectionId, Origin, ProcessId};
use slab::Slab;

use crate::config::{ClientRules, Config};
use crate::messages::{Service, ToSequencer};
use crate::time::Moment;
use crate::words::Question;
use connection::{Connection, Phase};
use outbox::Outbox;
use output::Output;
use report::{Arrivals, Timings, Traffic};
use timers::Timers;
use watches::Watches;

/// Unsent output over all shards. Past its share, a shard drops the client that is furthest behind.
const OUTPUT_BUDGET_BYTES: usize = 128 << 20;
const MIN_OUTPUT_BUDGET_BYTES: usize = 16 << 20;
/// For a closing connection's client to read what is left.
const CLOSING_TIMEOUT: Duration = Duration::from_secs(5);
const SLOT_BITS: u32 = 24;

/// A small number that no other open connection of the shard has.
pub fn slot_of(id: ConnectionId) -> usize {
    (id.0 & ((1 << SLOT_BITS) - 1)) as usize
}

/// What a connection wants of its socket, besides having its output sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wish {
    Read,
    Wait,
    /// All has been sent. Shut down sending, and read on until the client closes, since closing
    /// with input unread would reset the connection and could lose the last reply.
    Finish,
    /// Close the socket, and call [`Shard::remove`].
    Close,
    /// The same, but abortively. A plain close would reach a slow reader only after all that the
    /// kernel still holds for it, and its lock may have passed on by then.
    Reset,
}

pub struct Shard {
    connections: Slab<Connection>,
    common: Common,
    accepted: u64,
    timers: Timers,
    cursor: Option<feed::Cursor>,
    /// Paused connections that the list being followed has answered.
    answered: Vec<ConnectionId>,
}

/// All of a shard but its connections, so that one connection can be worked on beside it.
struct Common {
    rules: ClientRules,
    tree: Tree,
    zxid: Zxid,
    service: Service,
    /// See [`Shard::renew_lease`].
    renewed_at: Moment,
    is_behind: bool,
    watches: Watches,
    outbox: Outbox,
    by_session: HashMap<SessionId, ConnectionId>,
    due_for_io: VecDeque<ConnectionId>,
    awaiting_admission: VecDeque<ConnectionId>,
    active: Vec<ConnectionId>,
    held: Vec<ConnectionId>,
    questions: Vec<(ConnectionId, Question)>,
    /// Each backup under way holds a reference.
    backups: Rc<()>,
    held_bytes: usize,
    output_budget: usize,
    /// At least the input that paused connections have read ahead. Each sweep counts it afresh.
    read_ahead_bytes: usize,
    traffic: Traffic,
    timings: Timings,
    arrivals: Arrivals,
    untimed_reads: u64,
    rng: StdRng,
    /// Derives local sessions' passwords. The same on every shard, so any can resume one.
    secret: [u8; 16],
}

/// Where a shard starts from.
#[derive(Clone)]
pub struct Seed {
    pub process: ProcessId,
    pub secret: [u8; 16],
    pub tree: Tree,
    pub zxid: Zxid,
}

impl Seed {
    pub fn new(tree: Tree, zxid: Zxid, rng: &mut StdRng) -> Self {
        Seed { process: ProcessId(rng.r#gen()), secret: rng.r#gen(), tree, zxid }
    }
}

fn find(connections: &mut Slab<Connection>, id: ConnectionId) -> Option<&mut Connection> {
    connections.get_mut(slot_of(id)).filter(|connection| connection.id == id)
}

impl Shard {
    pub fn new(config: &Config, index: u16, seed: Seed, rng: StdRng) -> Self {
        let origin = Origin { member: config.me(), process: seed.process, shard: index, number: 0 };
        let rules = config.clients.clone();
        let common = Common {
            outbox: Outbox::new(
                origin,
                rules.switches,
                rules.outstanding_limit.div_ceil(config.cores),
            ),
            rules,
            tree: seed.tree,
            zxid: seed.zxid,
            service: if config.ensemble.is_some() { Service::DOWN } else { Service::STANDALONE },
            renewed_at: Moment::START,
            is_behind: false,
            read_ahead_bytes: 0,
            watches: Watches::default(),
            by_session: HashMap::new(),
            due_for_io: VecDeque::new(),
            awaiting_admission: VecDeque::new(),
            active: Vec::new(),
            held: Vec::new(),
            questions: Vec::new(),
            backups: Rc::default(),
            held_bytes: 0,
            output_budget: (OUTPUT_BUDGET_BYTES / config.cores).max(MIN_OUTPUT_BUDGET_BYTES),
            traffic: Traffic::default(),
            timings: Timings::default(),
            arrivals: Arrivals::default(),
            untimed_reads: 0,
            rng,
            secret: seed.secret,
        };
        let (connections, timers, cursor, answered) = Default::default();
        Shard { connections, common, accepted: 0, timers, cursor, answered }
    }

    pub fn accept(&mut self, address: SocketAddr, now: Moment) -> ConnectionId {
        self.accepted += 1;
        let slot = self.connections.vacant_entry();
        let id = ConnectionId(self.accepted << SLOT_BITS | slot.key() as u64);
        slot.insert(Connection::new(id, address, now));
        id
    }

    /// TLS has proved that the client holds a trusted certificate for `subject`.
    pub fn certify(&mut self, id: ConnectionId, subject: String, now: Moment) {
        if let Some(connection) = find(&mut self.connections, id) {
            self.common.certify(connection, subject, now);
        }
    }

    /// The socket is of no further use, for a reason that the operator should know.
    pub fn abort(&mut self, id: ConnectionId, why: &dyn fmt::Display, now: Moment) {
        if let Some(connection) = find(&mut self.connections, id) {
            self.common.close_because(connection, format_args!("{why}"), now);
        }
    }

    /// Takes bytes from a connection whose wish is to read or to finish.
    pub fn receive(&mut self, id: ConnectionId, bytes: &[u8], now: Moment) {
        if let Some(connection) = find(&mut self.connections, id) {
            if connection.is_paused() {
                self.common.read_ahead_bytes += bytes.len();
            }
            self.common.take_input(connection, bytes, now);
            self.common.touch(connection, now);
            self.common.settle(connection);
            self.enforce_budget(now);
        }
    }

    /// The client will send no more. It may still read, and what it has sent is still taken.
    pub fn receive_end(&mut self, id: ConnectionId, now: Moment) {
        let Some(connection) = find(&mut self.connections, id) else { return };
        connection.has_hung_up = true;
        self.common.take_input(connection, &[], now);
        self.common.settle(connection);
    }

    /// Forgets a connection whose socket is closed. Its session lives on.
    pub fn remove(&mut self, id: ConnectionId, now: Moment) {
        if let Some(connection) = find(&mut self.connections, id) {
            connection.note_loss("it was reset, or the network failed");
            self.common.drop_connection(connection, now);
            self.connections.remove(slot_of(id));
        }
    }

    /// A connection that has new output or a new wish.
    pub fn next_due(&mut self) -> Option<ConnectionId> {
        let id = self.common.due_for_io.pop_front()?;
        find(&mut self.connections, id).into_iter().for_each(|one| one.queued.for_io = false);
        Some(id)
    }

    pub fn due_count(&self) -> usize {
        self.common.due_for_io.len()
    }

    pub fn output(&mut self, id: ConnectionId) -> &[u8] {
        let connection = find(&mut self.connections, id).filter(|connection| !connection.is_held);
        let Some(connection) = connection else { return &[] };
        connection.output.refill();
        if connection.output.ready_bytes().is_empty() && !connection.output.is_empty() {
            self.common.settle(connection);
        }
        connection.output.ready_bytes()
    }

    /// The first `count` bytes of [`Self::output`] have been sent.
    pub fn sent(&mut self, id: ConnectionId, count: usize, now: Moment) {
        let Some(connection) = find(&mut self.connections, id) else { return };
        connection.output.consume(count);
        if connection.is_paused() {
            // Its pings may not be read, but a client that takes its replies is alive.
            self.common.touch(connection, now);
            self.common.take_input(connection, &[], now);
        }
        self.common.recount(connection);
        if !connection.output.is_empty() {
            self.common.settle(connection);
        }
    }

    /// Whether to try sending although the socket was full. The kernel reports room only once a
    /// third of its buffer is free, which can take a slow reader longer than its session's timeout.
    pub fn take_probe(&mut self, id: ConnectionId) -> bool {
        let pause = find(&mut self.connections, id).and_then(|one| one.pause.as_mut());
        pause.is_some_and(|pause| std::mem::take(&mut pause.wants_probe))
    }

    pub fn wish(&mut self, id: ConnectionId) -> Wish {
        let Some(connection) = find(&mut self.connections, id) else { return Wish::Close };
        match connection.phase {
            Phase::Dropped if connection.needs_warning => Wish::Reset,
            Phase::Dropped => Wish::Close,
            Phase::Closing { .. } if connection.output.is_empty() => Wish::Finish,
            Phase::Closing { .. } | Phase::Word => Wish::Wait,
            _ if connection.wants_input(self.common.read_ahead_bytes) => Wish::Read,
            _ => Wish::Wait,
        }
    }

    pub fn has_messages(&self) -> bool {
        self.common.outbox.has_messages()
    }

    pub fn next_message(&mut self) -> Option<ToSequencer> {
        self.common.outbox.next_message()
    }

    pub fn has_questions(&self) -> bool {
        !self.common.questions.is_empty()
    }

    /// A four-letter word to answer with [`Self::answer`].
    pub fn next_question(&mut self) -> Option<(ConnectionId, Question)> {
        self.common.questions.pop()
    }

    pub fn answer(&mut self, id: ConnectionId, text: &str, now: Moment) {
        if let Some(connection) = find(&mut self.connections, id)
            && matches!(connection.phase, Phase::Word)
        {
            connection.output.put_blob(text.as_bytes().into());
            self.common.close(connection, now);
        }
    }

    /// Whether a change that answers none of this shard's writes could still concern its clients.
    pub fn has_watches(&self) -> bool {
        !self.common.watches.is_empty()
    }

    fn enforce_budget(&mut self, now: Moment) {
        while self.common.held_bytes > self.common.output_budget
            && let Some((_, worst)) =
                self.connections.iter_mut().max_by_key(|(_, c)| c.counted_bytes)
        {
            tracing::warn!(
                "dropped {worst}: it has left {} bytes of replies and events unread, and this \
                 core keeps at most {} for all its clients; make it read faster or watch less",
                worst.counted_bytes,
                self.common.output_budget
            );
            self.common.drop_connection(worst, now);
        }
    }
}

impl Common {
    fn recount(&mut self, connection: &mut Connection) {
        let held = connection.output.held_bytes();
        self.held_bytes = self.held_bytes + held - connection.counted_bytes;
        connection.counted_bytes = held;
    }

    /// Must follow whatever adds to a connection's output or changes its wish.
    #[inline]
    fn settle(&mut self, connection: &mut Connection) {
        self.recount(connection);
        if !std::mem::replace(&mut connection.queued.for_io, true) {
            self.due_for_io.push_back(connection.id);
        }
    }

    fn touch(&mut self, connection: &mut Connection, now: Moment) {
        connection.active_at = now;
        if !std::mem::replace(&mut connection.queued.as_active, true) {
            self.active.push(connection.id);
        }
    }

    /// Sends what is queued, then closes. Requests that are still waiting go unanswered.
    fn close(&mut self, connection: &mut Connection, now: Moment) {
        let mut until = now + CLOSING_TIMEOUT;
        match &connection.phase {
            Phase::Closing { .. } | Phase::Dropped => return,
            Phase::Open(session) => {
                self.by_session.remove(&session.id);
                if session.generation.is_some() && !session.is_ending {
                    // Its pings no longer count, so its client must know well within the timeout.
                    until = until.min(now + session.timeout / 6).min(self.cut_off_at(session));
                    connection.needs_warning = true;
                }
            }
            _ => {}
        }
        if let Some(session) = connection.session().filter(|_| connection.queued.as_active) {
            self.outbox.activity(vec![session.id]);
        }
        connection.phase = Phase::Closing { until };
        connection.forget_requests();
        self.watches.remove_connection(connection.id);
        self.settle(connection);
    }

    /// Closes, and gives a client that believes in its session only until the next sweep to read.
    fn cut_off(&mut self, connection: &mut Connection, now: Moment) {
        self.close(connection, now);
        if let Phase::Closing { until } = &mut connection.phase
            && connection.needs_warning
        {
            *until = now;
        }
    }

    fn close_because(&mut self, connection: &mut Connection, why: fmt::Arguments<'_>, now: Moment) {
        tracing::warn!("closing the connection from {connection}: {why}");
        self.close(connection, now);
    }

    /// Closes without sending what is queued.
    fn drop_connection(&mut self, connection: &mut Connection, now: Moment) {
        self.close(connection, now);
        (connection.phase, connection.output) = (Phase::Dropped, Output::default());
        self.settle(connection);
    }
}
