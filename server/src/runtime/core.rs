//! One core's loop.

use std::error::Error;
use std::io;
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use mio::{Events, Poll};

use super::backlog::Backlog;
use super::clock::Clock;
use super::hub::{Asked, Control, Hub, LEADER_CORE, Mailbox, Sleep, Visitor, WAKER};
use super::leader_core::LeaderCore;
use super::sockets::Sockets;
use crate::shard::Shard;
use crate::shard::report::Arrival;
use crate::time::{Moment, millis};

const EVENTS_PER_TURN: usize = 1024;
const CONTROLS_PER_TURN: usize = 256;
/// A full queue has nobody to say when it has room again, so its producer looks this often.
pub const RETRY_INTERVAL: Duration = millis(1);
const LONGEST_PARK: Duration = Duration::from_secs(3600);

pub struct Core {
    index: usize,
    shard: Shard,
    sockets: Sockets,
    leader: Option<LeaderCore>,
    poll: Poll,
    events: Events,
    hub: Arc<Hub>,
    backlog: Backlog,
    /// They wait until the shard has caught up.
    visitors: Vec<Visitor>,
    coverage: Coverage,
    clock: Clock,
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
            None => Some((now, sockets + EVENTS_PER_TURN)),
            Some((moment, left @ EVENTS_PER_TURN..)) => Some((moment, left - EVENTS_PER_TURN)),
            Some((moment, _)) => {
                self.through = moment;
                None
            }
        };
    }
}

impl Core {
    pub fn new(
        index: usize,
        shard: Shard,
        mut leader: Option<LeaderCore>,
        poll: Poll,
        hub: Arc<Hub>,
        clock: Clock,
    ) -> io::Result<Self> {
        leader.iter_mut().try_for_each(|leader| leader.register(poll.registry()))?;
        let (sockets, events) = (Sockets::new(), Events::with_capacity(EVENTS_PER_TURN));
        let backlog = Backlog::new(index, Arc::clone(&hub), clock);
        let (visitors, coverage) = Default::default();
        Ok(Core {
            index,
            shard,
            sockets,
            leader,
            poll,
            events,
            hub,
            backlog,
            visitors,
            coverage,
            clock,
        })
    }

    pub fn poller_fd(&self) -> RawFd {
        self.poll.as_raw_fd()
    }

    fn mailbox(&self) -> &Mailbox {
        &self.hub.mailboxes[self.index]
    }

    /// Reads once from each socket that has input, then writes once to each that has output.
    pub fn turn(&mut self) -> Result<(), Box<dyn Error>> {
        let now = self.clock.now();
        let is_full = self.events.iter().nth(EVENTS_PER_TURN - 1).is_some();
        self.coverage.polled(is_full, self.sockets.slot_count(), now);
        self.backlog.begin_turn();
        self.take_controls(now);
        self.catch_up(now);
        self.shard.handle_timeout(now);
        self.shard.renew_lease(self.hub.lease());
        for _ in 0..self.sockets.readable_count() {
            if let Some(input) = self.sockets.read_next() {
                self.catch_up(now);
                self.sockets.deliver(input, &mut self.shard, now);
            }
        }
        self.shard.end_reads(self.coverage.through, now);
        self.sequence(now)?;
        let (began_at, now) = (now, self.clock.now());
        self.catch_up(now);
        self.shard.time_reads(now - began_at);
        self.sockets.flush(&mut self.shard, now);
        while let Some((connection, question)) = self.shard.next_question() {
            if self
                .hub
                .questions
                .try_send(Asked { core: self.index, connection, question })
                .is_err()
            {
                self.shard.answer(
                    connection,
                    "Too many four-letter words are waiting; ask again.\n",
                    now,
                );
            }
        }
        Ok(())
    }

    /// Sleeps for up to `timeout`, and says whether anything woke it.
    pub fn wait(&mut self, timeout: Duration) -> io::Result<bool> {
        let outcome = self.poll.poll(&mut self.events, Some(timeout));
        self.mailbox().set_sleep(Sleep::Awake);
        match outcome {
            // io_uring interrupts the wait when it has work for this thread.
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(true),
            outcome => outcome?,
        }
        for event in self.events.iter().filter(|event| event.token() != WAKER) {
            if !self.leader.as_mut().is_some_and(|leader| leader.takes(event)) {
                self.sockets.note(event);
            }
        }
        Ok(!self.events.is_empty())
    }

    fn take_controls(&mut self, now: Moment) {
        for _ in 0..CONTROLS_PER_TURN {
            let Ok(control) = self.mailbox().control.try_recv() else { return };
            match (control, &mut self.leader) {
                (Control::Accept { stream, transport, address, permit }, _) => {
                    let id = self.shard.accept(address, now);
                    if transport.is_plain() {
                        self.shard.note_arrival(id, Arrival::Plain);
                    }
                    if let Err(error) =
                        self.sockets.add(id, stream, transport, permit, self.poll.registry())
                    {
                        tracing::warn!("cannot serve the connection from {address}: {error}");
                        self.shard.remove(id, now);
                    }
                }
                (Control::Inspect { inquiry, reply }, leader) => {
                    let status =
                        leader.as_ref().map(|leader| leader.sequencer.status(inquiry, now));
                    self.catch_up(now);
                    // The admin thread has made room, and goes away only with the process.
                    let _ = reply.try_send((self.shard.inspect(inquiry), status));
                }
                (Control::Visit(visitor), _) => self.visitors.push(visitor),
                (Control::Answer { connection, text }, _) => {
                    self.shard.answer(connection, &text, now)
                }
                (control, Some(leader)) => {
                    leader.handle_control(control, self.poll.registry(), now)
                }
                (_, None) => unreachable!("only the leader core is sent anything else"),
            }
        }
    }

    #[inline]
    fn catch_up(&mut self, now: Moment) {
        let is_caught_up = self.backlog.catch_up(&mut self.shard, now);
        while is_caught_up && let Some(visitor) = self.visitors.pop() {
            let (tree, zxid) = self.shard.replica();
            visitor(tree, zxid);
        }
    }

    /// Passes the shard's messages on. On the leader core that is a call, with no hop.
    fn sequence(&mut self, now: Moment) -> Result<(), Box<dyn Error>> {
        if let Some(leader) = &mut self.leader {
            while let Some(message) = self.shard.next_message() {
                leader.sequencer.handle_shard(message, now);
            }
            return leader.turn(&self.hub, self.poll.registry(), self.clock);
        }
        if self.shard.has_messages() {
            let queue = &self.hub.mailboxes[self.index].proposals;
            while !queue.is_full()
                && let Some(message) = self.shard.next_message()
            {
                queue.push(message).expect("only this core fills the queue");
            }
            self.hub.mailboxes[LEADER_CORE].wake(Sleep::Deep);
        }
        Ok(())
    }

    /// Returns for how long the core may sleep. [`Self::wait`] must follow.
    pub fn prepare_to_park(&mut self) -> Duration {
        let now = self.clock.now();
        let mut deadline = self.shard.deadline();
        if self.shard.has_messages() {
            deadline = deadline.min(if self.mailbox().proposals.is_full() {
                now + RETRY_INTERVAL
            } else {
                now
            });
        }
        deadline = self
            .leader
            .iter()
            .fold(deadline, |deadline, leader| deadline.min(leader.deadline(&self.hub, now)));
        if deadline <= now
            || self.sockets.has_work()
            || self.shard.due_count() != 0
            || self.shard.has_questions()
        {
            return Duration::ZERO;
        }
        self.mailbox().set_sleep(if self.shard.has_watches() { Sleep::Light } else { Sleep::Deep });
        let has_proposals = self.leader.is_some()
            && self.hub.mailboxes.iter().any(|from| !from.proposals.is_empty());
        if has_proposals || !self.mailbox().control.is_empty() || !self.backlog.is_empty() {
            return Duration::ZERO;
        }
        LONGEST_PARK.min(deadline - now)
    }
}
