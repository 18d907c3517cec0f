//! A core's client sockets, and moving bytes between them and its shard.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use ringkeeper_storage::command::ConnectionId;

use super::stream::{End, ReadBuffer, Stream};
use crate::io::{Io, Readiness, Socket};
use crate::report::shards::Arrival;
use crate::shard::{Interest, Lane, Shard, slot_of};
use crate::time::Moment;

/// The most that one connection gets read in a turn.
const READ_BYTES: usize = 64 << 10;
/// A turn stops reading once its requests and their replies come to this much.
const BYTES_PER_TURN: usize = 1 << 20;
/// A step of a TLS handshake can take a millisecond, and a crowd that reconnects must not keep the
/// core from its other clients, or from Raft's heartbeats.
const HANDSHAKE_STEPS_PER_TURN: usize = 8;
/// Closing a socket takes the kernel up to 100 µs, and a host's thousands of them can end at once.
const ENDS_PER_TURN: usize = 8;
/// Of the connections that have much to send, at most so many get a write in one turn.
const BULK_WRITES_PER_TURN: usize = 8;
/// And none begins after this long. A write that is the first to touch its pages is far slower
/// than the rest, above all on a virtual machine, and a request in a cluster takes several turns.
const BULK_SLICE: Duration = Duration::from_micros(200);

/// One client's stream, and what its shard wants of that.
struct Client<S> {
    id: ConnectionId,
    stream: Stream<S>,
    interest: Interest,
    is_queued: bool,
    /// Whether the client has ended its sending half, and whether we have.
    has_ended: bool,
    is_finished: bool,
}

impl<S: Socket> Client<S> {
    /// Writes once, and returns whether the socket is of further use.
    #[inline]
    fn send(&mut self, shard: &mut Shard, now: Moment) -> io::Result<bool> {
        if self.stream.is_blocked() && shard.take_probe(self.id) {
            self.stream.unblock();
        }
        if !self.stream.is_blocked() {
            let count = self.stream.write(shard.output(self.id))?;
            if count != 0 {
                shard.sent(self.id, count, now);
            }
            self.stream.flush()?;
        }
        self.interest = shard.interest(self.id);
        match self.interest {
            Interest::Reset => self.stream.socket().abort(),
            Interest::Finish if !self.is_finished => self.is_finished = self.stream.finish()?,
            _ => {}
        }
        let is_over = matches!(self.interest, Interest::Reset | Interest::Close);
        Ok(!(is_over || (self.is_finished && self.has_ended)))
    }

    fn queue_if_readable(&mut self, queue: &mut VecDeque<ConnectionId>) {
        let is_wanted = !self.has_ended && self.interest != Interest::Wait;
        if is_wanted && self.stream.is_readable() && !std::mem::replace(&mut self.is_queued, true) {
            queue.push_back(self.id);
        }
    }
}

/// The sockets, each in its connection's slot, which is also its token.
pub(super) struct Clients<S> {
    slots: Vec<Option<Client<S>>>,
    readable: VecDeque<ConnectionId>,
    /// Their clients have hung up. They join `readable` a few at a time.
    ending: VecDeque<ConnectionId>,
    unblocked: Vec<ConnectionId>,
    buffer: ReadBuffer,
    /// How many of `readable` are left from a round that did not fit in one turn.
    round_left: usize,
    /// The round has every socket that had input before this moment.
    round_covers: Moment,
    /// The same for the last round that was finished.
    read_through: Moment,
}

fn find<S>(slots: &mut [Option<Client<S>>], id: ConnectionId) -> Option<&mut Client<S>> {
    slots.get_mut(slot_of(id))?.as_mut().filter(|client| client.id == id)
}

impl<S: Socket> Clients<S> {
    pub fn new() -> Self {
        let (slots, readable, ending, unblocked, round_left, round_covers, read_through) =
            Default::default();
        let buffer = ReadBuffer::new(READ_BYTES);
        Clients {
            slots,
            readable,
            ending,
            unblocked,
            buffer,
            round_left,
            round_covers,
            read_through,
        }
    }

    pub fn add(
        &mut self,
        stream: Stream<S>,
        address: SocketAddr,
        shard: &mut Shard,
        io: &mut impl Io<Socket = S>,
    ) {
        let id = shard.accept(address, io.now());
        if stream.is_plain() {
            shard.note_arrival(id, Arrival::Plain);
        }
        self.insert(id, stream, shard, io);
    }

    /// Whether the stream holds nothing that is yet to be sent.
    pub fn is_flushed(&self, id: ConnectionId) -> bool {
        self.slots[slot_of(id)].as_ref().is_some_and(|it| it.id == id && !it.stream.is_blocked())
    }

    pub fn take(&mut self, id: ConnectionId) -> Stream<S> {
        self.slots[slot_of(id)].take().expect("the shard had the connection").stream
    }

    pub fn insert(
        &mut self,
        id: ConnectionId,
        mut stream: Stream<S>,
        shard: &mut Shard,
        io: &mut impl Io<Socket = S>,
    ) {
        self.slots.resize_with(self.slots.len().max(slot_of(id) + 1), || None);
        if let Err(error) = io.register(stream.socket(), slot_of(id)) {
            tracing::warn!("cannot serve a connection: {error}");
            return shard.remove(id, io.now());
        }
        let (interest, [is_queued, has_ended, is_finished]) = (Interest::Read, [false; 3]);
        self.slots[slot_of(id)] =
            Some(Client { id, stream, interest, is_queued, has_ended, is_finished });
    }

    pub fn note(&mut self, readiness: Readiness) {
        let Some(Some(client)) = self.slots.get_mut(readiness.token) else { return };
        if client.stream.is_blocked() && readiness.is_writable {
            self.unblocked.push(client.id);
        }
        client.stream.note(readiness);
        client.queue_if_readable(if readiness.is_ending {
            &mut self.ending
        } else {
            &mut self.readable
        });
    }

    pub fn has_work(&self) -> bool {
        !(self.readable.is_empty() && self.ending.is_empty() && self.unblocked.is_empty())
    }

    /// No fewer than there are sockets.
    pub fn slot_count(&self) -> usize {
        self.slots.len()
    }

    /// Reads once from each socket that has input, as far as a turn allows. `catch_up` runs between
    /// a read and its delivery, so that a request sees every write that was acknowledged before it
    /// was sent. Takes the moment up to which input has been reported, and returns the one up to
    /// which it has been read.
    pub fn read(
        &mut self,
        reported_through: Moment,
        shard: &mut Shard,
        mut catch_up: impl FnMut(&mut Shard),
        now: Moment,
    ) -> Moment {
        if self.round_left == 0 {
            self.readable.extend(self.ending.drain(..ENDS_PER_TURN.min(self.ending.len())));
            self.round_left = self.readable.len();
            if self.ending.is_empty() {
                self.round_covers = reported_through;
            }
        }
        let (mut handshake_steps, mut bytes_in) = (0, 0);
        let bytes_allowed = shard.unsent_bytes() + BYTES_PER_TURN;
        while self.round_left != 0 {
            if bytes_in + shard.unsent_bytes() > bytes_allowed {
                return self.read_through;
            }
            self.round_left -= 1;
            let Some(id) = self.readable.pop_front() else { break };
            let Some(client) = find(&mut self.slots, id) else { continue };
            let was_handshaking = client.stream.is_handshaking();
            handshake_steps += usize::from(was_handshaking);
            if was_handshaking && handshake_steps > HANDSHAKE_STEPS_PER_TURN {
                self.readable.push_back(id);
                continue;
            }
            client.is_queued = false;
            if client.interest == Interest::Wait {
                continue;
            }
            let input = client.stream.read(&mut self.buffer);
            catch_up(shard);
            if was_handshaking && !client.stream.is_handshaking() && input.is_ok() {
                let is_plain = client.stream.is_plain();
                shard.note_arrival(id, if is_plain { Arrival::Plain } else { Arrival::Secure });
                if let Some(certificate) = client.stream.certificate() {
                    shard.certify(id, certificate.subject, now);
                }
            }
            match input {
                // The write that this brings on queues it again, or sends a handshake's next step.
                Ok(Some(bytes)) => {
                    bytes_in += bytes.len();
                    shard.receive(id, bytes, now);
                }
                Ok(None) => {}
                Err(End::Closed) => {
                    client.has_ended = true;
                    shard.receive_end(id, now);
                }
                Err(End::Io(_)) => self.close(id, shard, now),
                Err(End::Tls(error)) => {
                    if was_handshaking {
                        shard.note_arrival(id, Arrival::FailedHandshake);
                    }
                    shard.abort(id, &error, now);
                    self.close(id, shard, now);
                }
            }
        }
        self.read_through = self.round_covers;
        self.read_through
    }

    /// Writes once to each socket that has a little output, and to some of those that have much.
    pub fn write(&mut self, shard: &mut Shard, io: &impl Io, now: Moment) {
        self.unblocked.drain(..).for_each(|id| shard.unblock(id));
        let bulk_writes = shard.due_count(Lane::Bulk).min(BULK_WRITES_PER_TURN);
        (0..shard.due_count(Lane::Short)).for_each(|_| self.send(Lane::Short, shard, now));
        let mut end = None;
        for _ in 0..bulk_writes {
            let time = io.now();
            if time >= *end.get_or_insert(time + BULK_SLICE) {
                break;
            }
            self.send(Lane::Bulk, shard, now);
        }
    }

    fn send(&mut self, lane: Lane, shard: &mut Shard, now: Moment) {
        let Some(id) = shard.next_due(lane) else { return };
        let Some(client) = find(&mut self.slots, id) else { return };
        match client.send(shard, now) {
            Ok(true) => client.queue_if_readable(&mut self.readable),
            _ => self.close(id, shard, now),
        }
    }

    fn close(&mut self, id: ConnectionId, shard: &mut Shard, now: Moment) {
        self.slots[slot_of(id)] = None;
        shard.remove(id, now);
    }
}
