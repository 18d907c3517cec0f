//! One core's share of the clients: their connections, reads and watches.
//!
//! A shard does no I/O. Its driver calls it in this order, each turn:
//! 1. [`Shard::handle_feed`] for everything published, and again after each read from a socket
//!    and before [`Shard::receive`], so that a read reflects every write acknowledged anywhere.
//!    If there is no time for it all, [`Shard::set_behind`] says so;
//! 2. [`Shard::handle_timeout`], and [`Shard::end_reads`] once every ready socket has been read;
//! 3. [`Shard::next_message`] until the sequencer has them all;
//! 4. [`Shard::hear_release`] for the releases from any core, and [`Shard::grant`];
//! 5. for each of [`Shard::next_due`]: send its [`Shard::output`], then heed [`Shard::interest`].

mod auth;
mod backup;
mod connection;
mod dispatcher;
mod events;
mod follower;
mod grants;
mod input;
mod intake;
mod moves;
mod outbox;
mod output;
mod recursive;
mod replica;
mod scheduler;
mod sessions;
mod timers;
mod virtual_children;
mod watches;

use std::fmt;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use ringkeeper_protocol::{OpCode, Zxid};
use ringkeeper_sasl::{Taken, Turn};
use ringkeeper_storage::command::{ConnectionId, Origin, ProcessId, ShardId};
use ringkeeper_storage::{State, Tree};

pub use connection::slot_of;
pub use moves::Convoy;
pub use scheduler::Lane;

use crate::config::{Config, Memory};
use crate::load::Sampler;
use crate::locks::Board;
use crate::messages::{Feed, Release, ToSequencer};
use crate::report::shards::{Arrival, Count, Counters, Inquiry, ListedWatch, ShardReport, Traffic};
use crate::report::words::Question;
use crate::time::Moment;
use connection::{Connection, Connections, Phase};
use dispatcher::Dispatcher;

/// Over all shards: unsent output, large requests that are arriving, and writes that are under way.
const OUTPUT_BYTES: usize = 128 << 20;
const INTAKE_BYTES: usize = 32 << 20;
const OUTSTANDING_BYTES: usize = 32 << 20;
/// However many shards there are, each gets one of this many parts of those.
const MAX_PARTS: usize = 8;

/// What a connection wants of its socket, besides having its output sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interest {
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

/// What all the shards of one process start from.
#[derive(Clone)]
pub struct Start {
    pub process: ProcessId,
    pub board: Board,
    secret: [u8; 16],
    tree: Tree,
    zxid: Zxid,
}

impl Start {
    pub fn new(state: &State, rng: &mut StdRng) -> Self {
        let (tree, zxid) = (state.tree().clone(), state.zxid());
        Start {
            process: ProcessId(rng.r#gen()),
            board: Board::default(),
            secret: rng.r#gen(),
            tree,
            zxid,
        }
    }
}

/// The connections of one core, and all that serves them.
pub struct Shard {
    connections: Connections,
    dispatcher: Dispatcher,
    timers: timers::Timers,
    cursor: follower::Cursor,
    departure: Option<moves::Departure>,
    /// Connections that have moved here and await their sockets, each with its former id.
    arrivals: Vec<(ConnectionId, ConnectionId)>,
    memory: Memory,
    outstanding_limit: usize,
}

impl Shard {
    pub fn new(config: &Config, shard: ShardId, start: Start, mut rng: StdRng) -> Self {
        let rules = &config.clients;
        let session_prefix = config.me().session_prefix();
        let origin = Origin { session_prefix, process: start.process, shard, number: 0 };
        // One that is not in use gets its tree when it is, and must not keep this one alive.
        let tree = if shard.index() < config.first_cores() { start.tree } else { Tree::bare() };
        let dispatcher = Dispatcher {
            replica: replica::Replica::new(tree, start.zxid, rules.switches),
            authenticator: auth::Authenticator::new(rules, StdRng::from_seed(rng.r#gen())),
            sessions: sessions::Sessions::new(config, start.secret, rng),
            outbox: outbox::Outbox::new(origin, rules.switches),
            scheduler: scheduler::Scheduler::default(),
            intake: intake::Intake::default(),
            counters: Counters::default(),
            sampler: Sampler::default(),
            untimed_reads: 0,
            questions: Vec::new(),
            board: start.board,
            max_frame_bytes: rules.max_frame_bytes,
            is_behind: false,
        };
        let (connections, timers, cursor, departure, arrivals) = Default::default();
        let (memory, outstanding_limit) = (config.memory, rules.outstanding_limit);
        let mut shard = Shard {
            connections,
            dispatcher,
            timers,
            cursor,
            departure,
            arrivals,
            memory,
            outstanding_limit,
        };
        shard.share_budgets(config.first_cores());
        shard
    }

    /// So many shards are now in use.
    pub fn share_budgets(&mut self, shards: usize) {
        let own = |bytes, parts| self.memory.share(bytes, parts) / shards.min(MAX_PARTS);
        let Dispatcher { scheduler, intake, outbox, .. } = &mut self.dispatcher;
        (scheduler.output_budget, intake.budget) = (own(OUTPUT_BYTES, 8), own(INTAKE_BYTES, 32));
        outbox.set_limit(self.outstanding_limit.div_ceil(shards), own(OUTSTANDING_BYTES, 32));
    }

    pub fn set_allowance(&mut self, bytes: Option<usize>) {
        self.dispatcher.outbox.set_allowance(bytes);
    }

    /// Readies one in `shares` of the busy connections for the shard `to`, unless some are already.
    pub fn begin_move(&mut self, to: ShardId, shares: usize, now: Moment) {
        let Shard { connections, dispatcher, departure, .. } = self;
        departure.get_or_insert_with(|| {
            moves::Departure::begin((to, shares), connections, dispatcher, now)
        });
    }

    /// Where connections are to go, once it is time for [`Self::finish_move`].
    #[inline]
    pub fn due_move(&mut self, now: Moment) -> Option<ShardId> {
        self.departure.as_ref().filter(|it| it.is_due(&mut self.connections, now)).map(|it| it.to)
    }

    /// Gives up those of the connections that `is_free`, which is none unless this shard has all of
    /// the feed. The other must [`Self::adopt`] them at this very point in it.
    pub fn finish_move(
        &mut self,
        is_free: impl Fn(ConnectionId) -> bool,
        needs_replica: bool,
        now: Moment,
    ) -> Option<Convoy> {
        let Shard { connections, dispatcher, departure, .. } = self;
        departure.take()?.finish(is_free, needs_replica, connections, dispatcher, now)
    }

    pub fn adopt(&mut self, convoy: Convoy, now: Moment) {
        self.arrivals.extend(moves::unpack(
            convoy,
            &mut self.connections,
            &mut self.dispatcher,
            now,
        ));
        self.timers.begin_beating();
        self.timers.sweep_by(now);
    }

    /// The new id of a connection that has been adopted. Once it has its socket, it needs a
    /// [`Self::receive`] of no bytes.
    pub fn claim(&mut self, former: ConnectionId) -> Option<ConnectionId> {
        let position = self.arrivals.iter().position(|(id, _)| *id == former)?;
        Some(self.arrivals.swap_remove(position).1)
    }

    pub fn id(&self) -> ShardId {
        self.dispatcher.outbox.origin().shard
    }

    fn change(&mut self, id: ConnectionId, act: impl FnOnce(&mut Dispatcher, &mut Connection)) {
        if let Some(connection) = self.connections.get(id) {
            act(&mut self.dispatcher, connection);
            self.dispatcher.follow_up(connection);
        }
    }

    pub fn accept(&mut self, address: SocketAddr, now: Moment) -> ConnectionId {
        self.connections.add(address, now)
    }

    pub fn note_arrival(&mut self, id: ConnectionId, arrival: Arrival) {
        let Some(connection) = self.connections.get(id) else { return };
        let counts = &mut self.dispatcher.counters.counts;
        match arrival {
            Arrival::Secure => connection.is_secure = true,
            Arrival::FailedHandshake => {
                counts.add(Count::FailedTlsHandshakes, 1);
                counts.add(Count::FailedAuthentications, 1);
            }
            Arrival::Plain if connection.address.ip().is_loopback() => {
                counts.add(Count::PlainLocalConnections, 1)
            }
            Arrival::Plain => counts.add(Count::PlainRemoteConnections, 1),
        }
    }

    /// TLS has proved that the client holds a trusted certificate for `subject`.
    pub fn certify(&mut self, id: ConnectionId, subject: String, now: Moment) {
        self.change(id, |parts, connection| parts.authenticator.certify(connection, subject, now));
    }

    /// The socket is of no further use, for a reason that the operator should know.
    pub fn abort(&mut self, id: ConnectionId, why: &dyn fmt::Display, now: Moment) {
        self.change(id, |_, connection| connection.close_because(format_args!("{why}"), now));
    }

    /// Takes bytes from a connection whose interest is to read or to finish.
    pub fn receive(&mut self, id: ConnectionId, bytes: &[u8], now: Moment) {
        let Some(connection) = self.connections.get(id) else { return };
        self.dispatcher.counters.counts.add(Count::BytesReceived, bytes.len());
        self.dispatcher
            .tally(connection)
            .into_iter()
            .for_each(|it| it.bytes_in += bytes.len() as u64);
        if connection.is_paused() {
            self.dispatcher.scheduler.read_ahead_bytes += bytes.len();
        }
        self.dispatcher.receive(connection, bytes, now);
        self.dispatcher.enforce_budget(&mut self.connections, now);
    }

    /// The client will send no more. It may still read, and what it has sent is still taken.
    pub fn receive_end(&mut self, id: ConnectionId, now: Moment) {
        self.change(id, |parts, connection| {
            connection.has_hung_up = true;
            parts.take_input(connection, &[], now);
        });
    }

    /// Forgets a connection whose socket is closed. Its session lives on.
    pub fn remove(&mut self, id: ConnectionId, now: Moment) {
        self.change(id, |parts, connection| {
            parts.note_loss(connection, "it was reset, or the network failed");
            connection.abandon(now);
        });
        self.connections.remove(id);
    }

    /// Says whether it has finished with `feed`. If not, the next call must bring the same one,
    /// and any other call before that must follow [`Self::set_behind`].
    #[must_use]
    pub fn handle_feed(&mut self, feed: &Feed, now: Moment) -> bool {
        let Shard { connections, dispatcher, timers, cursor, .. } = self;
        follower::Follower { connections, dispatcher, timers, now }.follow(feed, cursor)
    }

    pub fn hear_release(&mut self, release: Release) {
        self.dispatcher.replica.grants.hear(release);
    }

    /// Queues an event for each waiter whose turn has come, and returns whether there were any.
    #[inline]
    pub fn grant(&mut self, now: Moment) -> bool {
        let Shard { connections, dispatcher, timers, .. } = self;
        dispatcher.replica.grants.has_news()
            && !dispatcher.is_behind
            && follower::Follower { connections, dispatcher, timers, now }.grant()
    }

    /// While a shard is behind the feed it takes only pings and handshakes, since a read could
    /// miss a write that another core has acknowledged.
    #[inline]
    pub fn set_behind(&mut self, is_behind: bool, now: Moment) {
        if std::mem::replace(&mut self.dispatcher.is_behind, is_behind) && !is_behind {
            let waiting = self.connections.iter().filter(|one| one.is_paused() && one.has_room());
            waiting.for_each(|connection| self.dispatcher.receive(connection, &[], now));
        }
    }

    /// When [`Self::handle_timeout`] or [`Self::end_reads`] next has something to do.
    pub fn deadline(&self) -> Moment {
        let Dispatcher { replica, intake, scheduler, .. } = &self.dispatcher;
        if scheduler.has_due() || intake.has_room_to_give() {
            return Moment::START;
        }
        let moving = self.departure.as_ref().map_or(Moment::NEVER, |it| it.deadline);
        self.timers
            .deadline(&self.connections, &self.dispatcher)
            .min(moving)
            .min(replica.watches.deadline())
    }

    pub fn handle_timeout(&mut self, now: Moment) {
        self.timers.sweep(&mut self.connections, &mut self.dispatcher, now);
        self.dispatcher.replica.watches.tidy(now);
        while let Some(id) = self.dispatcher.intake.give_room(&mut self.connections, now) {
            self.change(id, |_, _| ());
        }
    }

    /// Takes a confirmation that has overtaken the feed, so that a backlog of changes disconnects
    /// nobody. It must follow [`Self::handle_timeout`]: a connection whose lease has never run out
    /// has a live session, whatever changes are yet to come.
    pub fn renew_lease(&mut self, confirmed_at: Moment) {
        self.dispatcher.sessions.renew_lease(confirmed_at);
    }

    /// Every socket that had input before `heard_through`, and was to be read, has been read.
    pub fn end_reads(&mut self, heard_through: Moment, now: Moment) {
        self.timers.report(heard_through, &mut self.connections, &mut self.dispatcher, now);
    }

    /// Times all the reads that were answered on arrival since the last call. Their replies leave
    /// together, so one reading of the clock serves for them all.
    pub fn time_reads(&mut self, turn: Duration) {
        let count = std::mem::take(&mut self.dispatcher.untimed_reads);
        self.dispatcher.counters.reads.record_many(turn.as_micros() as u64, count);
    }

    pub fn has_messages(&self) -> bool {
        self.dispatcher.outbox.has_messages()
    }

    pub fn next_message(&mut self) -> Option<ToSequencer> {
        self.dispatcher.outbox.next_message()
    }

    pub fn unsent_bytes(&self) -> usize {
        self.dispatcher.scheduler.unsent_bytes()
    }

    /// The connection's socket has room again.
    pub fn unblock(&mut self, id: ConnectionId) {
        self.change(id, |_, _| ());
    }

    /// How many connections in `lane` have new output or a new interest.
    pub fn due_count(&self, lane: Lane) -> usize {
        self.dispatcher.scheduler.due_count(lane)
    }

    /// The first of those. It joins the end of a lane again if its write leaves some output.
    pub fn next_due(&mut self, lane: Lane) -> Option<ConnectionId> {
        self.dispatcher.scheduler.next_due(lane, &mut self.connections)
    }

    pub fn output(&mut self, id: ConnectionId) -> &[u8] {
        let Some(connection) = self.connections.get(id).filter(|one| !one.is_held) else {
            return &[];
        };
        let scheduler = &self.dispatcher.scheduler;
        connection.output.refill(scheduler.unsent_bytes() > scheduler.output_budget / 4);
        if connection.output.ready_bytes().is_empty() && !connection.output.is_empty() {
            self.dispatcher.scheduler.schedule_io(connection);
        }
        connection.output.ready_bytes()
    }

    /// The first `count` bytes of [`Self::output`] have been sent.
    pub fn sent(&mut self, id: ConnectionId, count: usize, now: Moment) {
        let Some(connection) = self.connections.get(id) else { return };
        connection.output.consume(count);
        self.dispatcher.tally(connection).into_iter().for_each(|it| it.bytes_out += count as u64);
        if connection.is_paused() {
            // Its pings may not be read, but a client that takes its replies is alive.
            self.dispatcher.receive(connection, &[], now);
        } else if connection.output.is_empty() {
            self.dispatcher.scheduler.count_output(connection);
        } else {
            self.dispatcher.scheduler.schedule_io(connection);
        }
    }

    /// Whether to try sending although the socket was full. The kernel reports room only once a
    /// third of its buffer is free, which can take a slow reader longer than its session's timeout.
    pub fn take_probe(&mut self, id: ConnectionId) -> bool {
        let pause = self.connections.get(id).and_then(|one| one.pause.as_mut());
        pause.is_some_and(|pause| std::mem::take(&mut pause.wants_probe))
    }

    pub fn interest(&mut self, id: ConnectionId) -> Interest {
        let Some(connection) = self.connections.get(id) else { return Interest::Close };
        match connection.phase {
            Phase::Dropped if connection.needs_warning => Interest::Reset,
            Phase::Dropped => Interest::Close,
            Phase::Closing { .. } if connection.output.is_empty() => Interest::Finish,
            Phase::Closing { .. } | Phase::Word => Interest::Wait,
            _ if connection.wants_input(self.dispatcher.scheduler.read_ahead_bytes) => {
                Interest::Read
            }
            _ => Interest::Wait,
        }
    }

    /// Whether a change that answers none of this shard's writes could still concern its clients.
    pub fn has_watches(&self) -> bool {
        !self.dispatcher.replica.watches.is_empty()
    }

    /// A four-letter word to answer with [`Self::answer`].
    pub fn next_question(&mut self) -> Option<(ConnectionId, Question)> {
        self.dispatcher.questions.pop()
    }

    pub fn answer(&mut self, id: ConnectionId, text: Bytes, now: Moment) {
        self.change(id, |_, connection| {
            if matches!(connection.phase, Phase::Word) {
                connection.output.put_blob(text);
                connection.close(now);
            }
        });
    }

    /// A step of a login that may wait for files, to be brought back to [`Self::resume_login`].
    pub fn next_login(&mut self) -> Option<(ConnectionId, Turn)> {
        self.dispatcher.authenticator.away.pop()
    }

    pub fn resume_login(&mut self, id: ConnectionId, taken: Taken, now: Moment) {
        self.change(id, |parts, connection| parts.resume_login(connection, taken, now));
    }

    /// The replica, and the last zxid in it.
    pub fn replica(&self) -> (&Tree, Zxid) {
        (self.dispatcher.replica.tree(), self.dispatcher.replica.zxid)
    }

    pub fn list_watches(&mut self, part: usize) -> Vec<ListedWatch> {
        let listed = self.dispatcher.replica.watches.listed(part);
        listed
            .filter_map(|(path, id)| Some((self.connections.get(id)?.session()?.id, path.clone())))
            .collect()
    }

    pub fn inspect(&mut self, inquiry: Inquiry) -> ShardReport {
        let (watches, counters) = (&self.dispatcher.replica.watches, &mut self.dispatcher.counters);
        let mut report = ShardReport {
            counters: counters.clone(),
            listed_watches: watches.listed_counts(),
            connection_count: self.connections.len(),
            watch_count: watches.total(),
            ..ShardReport::default()
        };
        for connection in self.connections.iter() {
            let is_local = connection.session().is_some_and(|it| it.generation.is_none());
            report.outstanding += connection.pending().len();
            let syncs = connection.pending().iter().filter(|it| it.opcode == OpCode::Sync.code());
            report.pending_syncs += syncs.count();
            report.local_sessions += usize::from(is_local);
            match inquiry {
                Inquiry::Connections | Inquiry::Sessions => {
                    report.connections.push(connection.report())
                }
                Inquiry::ResetConnectionCounts => connection.traffic = Traffic::default(),
                _ => {}
            }
        }
        match inquiry {
            Inquiry::ResetServerCounts => counters.traffic = Traffic::default(),
            Inquiry::WatchSummary => report.watched_path_hashes = watches.listed_path_hashes(),
            _ => {}
        }
        report
    }
}
