//! One core's loop, which the server and the simulation both run, each over its own [`Io`].
//!
//! Every core has a shard and its clients' sockets. The first also has the sequencer and the links
//! to the other members. The cores work together only through the [`Bus`].

mod backlog;
mod bus;
mod clients;
mod doorbell;
mod first;
mod link;
mod links;
mod logins;
mod stream;
mod targets;

use std::sync::{Arc, atomic};
use std::time::Duration;

use ringkeeper_storage::StoreError;
use ringkeeper_storage::command::{ConnectionId, ShardId};

pub use bus::{Bus, Waker};
pub use first::First;

use crate::io::{Event, Io, MAX_READY};
use crate::messages::ToSequencer;
use crate::report::Visitor;
use crate::report::shards::Inquiry;
use crate::sequencer::{Fatal, Sequencer};
use crate::shard::Shard;
use crate::time::{Moment, millis};
use backlog::Backlog;
use bus::Control;
use clients::Clients;
use doorbell::Sleep;
use stream::Stream;

/// Of each kind that other threads send.
const EVENTS_PER_TURN: usize = 256;
/// A crowd of new connections must not keep a slow core from those that it has.
const EVENT_SLICE: Duration = millis(20);
/// A full queue has nobody to say when it has room again, so its producer looks this often.
const RETRY_INTERVAL: Duration = millis(1);
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

/// Why a core, and with it the server, must stop.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error(transparent)]
    Fatal(#[from] Fatal),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

/// All that one thread owns.
pub struct Core<I: Io> {
    index: usize,
    io: I,
    bus: Arc<Bus>,
    shard: Shard,
    clients: Clients<I::Socket>,
    first: Option<First<I::Socket>>,
    backlog: Backlog,
    /// They wait until the shard has caught up.
    visitors: Vec<Visitor>,
    /// The streams of connections that are moving here, until the shard has come to those.
    arrivals: Vec<(ConnectionId, Stream<I::Socket>)>,
    /// How many cores were in use when the shard was last told.
    cores_in_use: usize,
    coverage: Coverage,
}

/// Up to which moment the poller has reported every ready socket. It gives only so many at a time,
/// in the order in which they became ready.
#[derive(Default)]
struct Coverage {
    through: Moment,
    /// While polls come back full: a moment, and how many events may still be from before it.
    pending: Option<(Moment, usize)>,
}

impl Coverage {
    fn polled(&mut self, is_full: bool, sockets: usize, now: Moment) {
        self.pending = match self.pending {
            _ if !is_full => {
                self.through = now;
                None
            }
            // The extra poll is for what is not a client's socket.
            None => Some((now, sockets + MAX_READY)),
            Some((moment, left @ MAX_READY..)) => Some((moment, left - MAX_READY)),
            Some((moment, _)) => {
                self.through = moment;
                None
            }
        };
    }
}

impl<I: Io> Core<I> {
    pub fn new(io: I, bus: Arc<Bus>, shard: Shard, first: Option<First<I::Socket>>) -> Self {
        let index = shard.id().index();
        assert_eq!(first.is_some(), index == 0, "the first core holds the sequencer");
        let (clients, backlog) = (Clients::new(), Backlog::new(index, Arc::clone(&bus)));
        let ((visitors, arrivals, coverage), cores_in_use) =
            (Default::default(), bus.cores_in_use());
        Core {
            index,
            io,
            bus,
            shard,
            clients,
            first,
            backlog,
            visitors,
            arrivals,
            cores_in_use,
            coverage,
        }
    }

    pub fn sequencer(&self) -> Option<&Sequencer> {
        self.first.as_ref().map(|first| &first.sequencer)
    }

    /// Turns until something fails.
    pub fn run(&mut self) -> Failure {
        let mut timeout = Ok(Duration::ZERO);
        while let Ok(next) = timeout {
            timeout = self.turn(next);
        }
        timeout.expect_err("only a failure ends the loop")
    }

    /// Sleeps for up to `timeout`, reads once from each socket that has input, and then writes once
    /// to each that has output. Returns the timeout for the next turn.
    pub fn turn(&mut self, timeout: Duration) -> Result<Duration, Failure> {
        let is_full = self.io.wait(timeout, |readiness| match &mut self.first {
            Some(First { links: Some(links), .. }) if readiness.token >= links::FIRST_LINK => {
                links.note(readiness)
            }
            _ => self.clients.note(readiness),
        })?;
        self.bus.mailboxes[self.index].doorbell.set_sleep(Sleep::Awake);
        let began_at = self.io.now();
        self.coverage.polled(is_full, self.clients.slot_count(), began_at);
        self.backlog.begin_turn();
        let has_more_events = self.take_events(began_at + EVENT_SLICE);
        self.take_controls(began_at);
        self.read_requests(began_at);
        self.pass_messages()?;
        // A grant leaves ahead of the log's write, which it does not wait for.
        if self.grant(began_at) {
            self.clients.write(&mut self.shard, &self.io, began_at);
        }
        if let Some(first) = &mut self.first {
            first.turn(&self.bus, &mut self.io)?;
        }
        let now = self.io.now();
        self.write_replies(now - began_at, now);
        if let Some(to) = self.shard.due_move(now) {
            self.move_connections(to, now)?;
        }
        let (ended_at, busy_us) = (self.io.now(), &self.bus.mailboxes[self.index].busy_us);
        busy_us.fetch_add((ended_at - began_at).as_micros() as u64, atomic::Ordering::Relaxed);
        Ok(if has_more_events { Duration::ZERO } else { self.prepare_to_sleep(ended_at) })
    }

    /// Returns whether it may have left some.
    fn take_events(&mut self, until: Moment) -> bool {
        for _ in 0..EVENTS_PER_TURN {
            match (self.io.next_event(), &mut self.first) {
                (None, _) => return false,
                (Some(Event::Client { socket, address, tls, allows_plain }), _) => {
                    let stream = Stream::accepted(socket, tls.as_ref(), allows_plain);
                    self.clients.add(stream, address, &mut self.shard, &mut self.io);
                }
                (Some(Event::Moved { former_id, socket, tunnel }), _) => {
                    self.arrivals.push((former_id, Stream::dialled(socket, tunnel.map(|it| *it))));
                }
                (Some(event), Some(first)) => first.handle_event(event, &mut self.io),
                (Some(_), None) => unreachable!("only the first core is sent anything else"),
            }
            if self.io.now() >= until {
                break;
            }
        }
        true
    }

    fn take_controls(&mut self, now: Moment) {
        for control in self.bus.mailboxes[self.index].controls().try_iter().take(EVENTS_PER_TURN) {
            match control {
                Control::Inspect { inquiry, reply } => {
                    let lists_sessions = inquiry == Inquiry::Sessions;
                    let status = self.sequencer().map(|it| it.status(lists_sessions, now));
                    self.backlog.catch_up(&mut self.shard, &self.io, now);
                    // The asker has made room, and goes away only with the process.
                    let _ = reply.try_send((self.shard.inspect(inquiry), status));
                }
                Control::ListWatches { part, reply } => {
                    let _ = reply.try_send(self.shard.list_watches(part));
                }
                Control::Shed(to) => {
                    self.shard.begin_move(to, self.bus.cores_in_use().max(to.index() + 1), now)
                }
                Control::SetAllowance(bytes) => self.shard.set_allowance(bytes),
                Control::Collect => crate::allocator::collect(),
                Control::Visit(visitor) => self.visitors.push(visitor),
                Control::Answer { connection, text } => self.shard.answer(connection, text, now),
                Control::ResumeLogin(id, taken) => {
                    // The requests that waited behind it are taken now.
                    self.backlog.catch_up(&mut self.shard, &self.io, now);
                    self.shard.resume_login(id, *taken, now);
                }
                Control::Stop => self.first.iter_mut().for_each(|it| it.sequencer.begin_stop(now)),
            }
        }
    }

    fn catch_up(&mut self, now: Moment) {
        if self.backlog.catch_up(&mut self.shard, &self.io, now) {
            let (tree, zxid) = self.shard.replica();
            self.visitors.drain(..).for_each(|visitor| visitor(tree, zxid));
        }
    }

    fn read_requests(&mut self, now: Moment) {
        self.catch_up(now);
        self.take_arrivals(now);
        self.shard.handle_timeout(now);
        self.shard.renew_lease(self.bus.lease());
        self.grant(now);
        let catch_up = |shard: &mut Shard| _ = self.backlog.catch_up(shard, &self.io, now);
        let read_through = self.clients.read(self.coverage.through, &mut self.shard, catch_up, now);
        self.shard.end_reads(read_through, now);
    }

    fn move_connections(&mut self, to: ShardId, now: Moment) -> Result<(), Failure> {
        let bus = &self.bus;
        let is_possible = self.backlog.is_empty()
            && bus.has_room()
            && bus.mailboxes[to.index()].convoy.is_empty();
        let is_free = |id| is_possible && self.clients.is_flushed(id);
        let is_new = to.index() == bus.cores_in_use();
        let Some(convoy) = self.shard.finish_move(is_free, is_new, now) else { return Ok(()) };
        let ids = Vec::from_iter(convoy.ids());
        tracing::debug!("moving {} connections to core {}", ids.len(), to.index());
        self.io.observe_feed(&bus.publish_move(to, convoy));
        for id in ids {
            let (socket, tunnel) = self.clients.take(id).into_parts();
            self.io.hand_over(to.index(), id, socket, tunnel.map(Box::new))?;
        }
        Ok(())
    }

    #[inline]
    fn take_arrivals(&mut self, now: Moment) {
        let in_use = self.bus.cores_in_use();
        if std::mem::replace(&mut self.cores_in_use, in_use) != in_use {
            self.shard.share_budgets(in_use);
        }
        for (former_id, stream) in std::mem::take(&mut self.arrivals) {
            match self.shard.claim(former_id) {
                Some(id) => {
                    self.clients.insert(id, stream, &mut self.shard, &mut self.io);
                    self.shard.receive(id, &[], now);
                }
                None => self.arrivals.push((former_id, stream)),
            }
        }
    }

    /// Passes the shard's messages on. On the first core that is a call, with no hop.
    fn pass_messages(&mut self) -> Result<(), Failure> {
        let has_messages = self.shard.has_messages();
        let mut messages = std::iter::from_fn(|| self.shard.next_message()).inspect(|message| {
            if let ToSequencer::Release(release) = message {
                self.bus.spread(release);
            }
        });
        if let Some(first) = &mut self.first {
            first.receive(messages, &self.bus, &mut self.io)?;
        } else if has_messages {
            let queue = &self.bus.mailboxes[self.index].to_sequencer;
            while !queue.is_full()
                && let Some(message) = messages.next()
            {
                queue.push(message).expect("only this core fills the queue");
            }
            self.bus.mailboxes[0].wake(Sleep::Deep);
        }
        Ok(())
    }

    /// Returns whether a lock has been passed on.
    fn grant(&mut self, now: Moment) -> bool {
        let queue = &self.bus.mailboxes[self.index].releases;
        let releases = std::iter::from_fn(|| queue.pop()).take(queue.capacity());
        releases.for_each(|release| self.shard.hear_release(release));
        self.shard.grant(now)
    }

    fn write_replies(&mut self, took: Duration, now: Moment) {
        self.catch_up(now);
        self.grant(now);
        self.shard.time_reads(took);
        self.clients.write(&mut self.shard, &self.io, now);
        while let Some((connection, question)) = self.shard.next_question() {
            if !self.bus.ask((self.index, connection, question)) {
                let text = "Too many four-letter words are waiting; ask again.\n";
                self.shard.answer(connection, text.into(), now);
            }
        }
        while let Some((connection, turn)) = self.shard.next_login() {
            // A client takes a refused login as final, and a closed connection as worth a retry.
            if !self.bus.log_in((self.index, connection, turn)) {
                self.shard.abort(connection, &"4,096 Kerberos logins are waiting already", now);
            }
        }
    }

    fn prepare_to_sleep(&mut self, now: Moment) -> Duration {
        let mailbox = &self.bus.mailboxes[self.index];
        let messages = match self.shard.has_messages() {
            true if mailbox.to_sequencer.is_full() => now + RETRY_INTERVAL,
            true => now,
            false => Moment::NEVER,
        };
        let first = self.first.as_ref().map_or(Moment::NEVER, |it| it.deadline(&self.bus, now));
        let deadline = self.shard.deadline().min(messages).min(first);
        if deadline <= now || self.clients.has_work() || !self.arrivals.is_empty() {
            return Duration::ZERO;
        }
        mailbox.doorbell.set_sleep(if self.shard.has_watches() {
            Sleep::Light
        } else {
            Sleep::Deep
        });
        // Whatever was queued before that has rung no bell.
        let has_messages =
            self.first.is_some() && self.bus.active().iter().any(|it| !it.to_sequencer.is_empty());
        let has_mail = !mailbox.controls().is_empty() || !mailbox.releases.is_empty();
        if has_messages || has_mail || !self.backlog.is_empty() {
            return Duration::ZERO;
        }
        LONGEST_SLEEP.min(deadline - now)
    }
}
