//! A shard's client sockets. Readiness is edge-triggered, so it is remembered here until used.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read};
use std::net::Shutdown;
use std::time::Duration;

use mio::event::Event;
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};
use ringkeeper_storage::command::ConnectionId;
use socket2::SockRef;

use super::acceptor::Permit;
use super::transport::Transport;
use crate::shard::report::Arrival;
use crate::shard::{Shard, Wish, slot_of};
use crate::time::Moment;

/// The most that one connection gets read in a turn.
const READ_BYTES: usize = 64 << 10;
/// A step of a TLS handshake can take a millisecond, and a crowd that reconnects must not keep the
/// core from its other clients, or from Raft's heartbeats.
const HANDSHAKE_STEPS_PER_TURN: usize = 8;

struct Socket {
    id: ConnectionId,
    stream: TcpStream,
    transport: Transport,
    _permit: Permit,
    wish: Wish,
    is_readable: bool,
    is_queued: bool,
    is_blocked: bool,
    /// The kernel has seen the client's end, which a short read does not reveal.
    is_ending: bool,
    has_ended: bool,
    is_shut_down: bool,
}

impl Socket {
    #[inline]
    fn send(&mut self, shard: &mut Shard, now: Moment) -> io::Result<()> {
        let bytes = shard.output(self.id);
        if !bytes.is_empty() {
            let count = self.transport.write(&mut self.stream, bytes)?;
            shard.sent(self.id, count, now);
        }
        self.transport.flush(&mut self.stream)
    }

    /// Ends the sending half, once TLS too has sent all that it holds.
    fn finish(&mut self) -> io::Result<()> {
        if !self.is_shut_down {
            self.transport.tunnel().into_iter().for_each(|tunnel| tunnel.finish());
            self.transport.flush(&mut self.stream)?;
            self.is_shut_down = true;
            // It fails only if the client has gone, which the next read reports.
            let _ = self.stream.shutdown(Shutdown::Write);
        }
        Ok(())
    }
}

/// What a read gave. Any bytes are in the shared buffer.
pub struct Input {
    slot: usize,
    outcome: io::Result<usize>,
}

pub struct Sockets {
    slots: Vec<Option<Socket>>,
    readable: VecDeque<usize>,
    unblocked: Vec<ConnectionId>,
    buffer: Box<[u8]>,
    decrypted: Vec<u8>,
    handshake_steps: usize,
}

impl Sockets {
    pub fn new() -> Self {
        let buffer = vec![0; READ_BYTES].into();
        let (slots, readable, unblocked, decrypted) = Default::default();
        Sockets { slots, readable, unblocked, buffer, decrypted, handshake_steps: 0 }
    }

    pub fn add(
        &mut self,
        id: ConnectionId,
        mut stream: TcpStream,
        transport: Transport,
        permit: Permit,
        registry: &Registry,
    ) -> io::Result<()> {
        let slot = slot_of(id);
        stream.set_nodelay(true)?;
        registry.register(&mut stream, Token(slot), Interest::READABLE | Interest::WRITABLE)?;
        self.slots.resize_with(self.slots.len().max(slot + 1), || None);
        let (is_readable, is_queued, is_blocked, is_ending, has_ended) = Default::default();
        let wish = Wish::Read;
        self.slots[slot] = Some(Socket {
            id,
            stream,
            transport,
            _permit: permit,
            wish,
            is_readable,
            is_queued,
            is_blocked,
            is_ending,
            has_ended,
            is_shut_down: false,
        });
        Ok(())
    }

    pub fn note(&mut self, event: &Event) {
        let slot = event.token().0;
        let Some(Some(socket)) = self.slots.get_mut(slot) else { return };
        socket.is_ending |= event.is_read_closed() || event.is_error();
        socket.is_readable |= event.is_readable() || socket.is_ending;
        if socket.is_blocked && (event.is_writable() || event.is_write_closed() || event.is_error())
        {
            socket.is_blocked = false;
            self.unblocked.push(socket.id);
        }
        self.queue_if_readable(slot);
    }

    fn queue_if_readable(&mut self, slot: usize) {
        if let Some(socket) = &mut self.slots[slot]
            && socket.is_readable
            && !socket.has_ended
            && socket.wish != Wish::Wait
            && !std::mem::replace(&mut socket.is_queued, true)
        {
            self.readable.push_back(slot);
        }
    }

    pub fn has_work(&self) -> bool {
        !self.readable.is_empty() || !self.unblocked.is_empty()
    }

    /// No fewer than there are sockets.
    pub fn slot_count(&self) -> usize {
        self.slots.len()
    }

    pub fn readable_count(&self) -> usize {
        self.readable.len()
    }

    pub fn read_next(&mut self) -> Option<Input> {
        let slot = self.readable.pop_front()?;
        let socket = self.slots[slot].as_mut().filter(|socket| socket.is_queued)?;
        if socket.transport.is_handshaking() {
            if self.handshake_steps == HANDSHAKE_STEPS_PER_TURN {
                self.readable.push_back(slot);
                return None;
            }
            self.handshake_steps += 1;
        }
        socket.is_queued = false;
        if socket.wish == Wish::Wait {
            return None;
        }
        let outcome = socket.stream.read(&mut self.buffer);
        // A short read has emptied the socket, which saves the call that would say so.
        socket.is_readable =
            matches!(outcome, Ok(count) if count == READ_BYTES || socket.is_ending);
        Some(Input { slot, outcome })
    }

    pub fn deliver(&mut self, Input { slot, outcome }: Input, shard: &mut Shard, now: Moment) {
        let Some(socket) = &mut self.slots[slot] else { return };
        match outcome {
            Ok(0) => self.end(slot, shard, now),
            // The flush that follows queues it again if there is more to read.
            Ok(count) if socket.transport.is_plain() => {
                shard.receive(socket.id, &self.buffer[..count], now);
            }
            Ok(count) => self.decrypt(slot, count, shard, now),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(_) => self.close(slot, shard, now),
        }
    }

    fn decrypt(&mut self, slot: usize, count: usize, shard: &mut Shard, now: Moment) {
        let Some(Socket { id, stream, transport, .. }) = &mut self.slots[slot] else { return };
        let was_handshaking = transport.is_handshaking();
        self.decrypted.clear();
        if let Err(error) = transport.decode(stream, &self.buffer[..count], &mut self.decrypted) {
            if was_handshaking {
                shard.note_arrival(*id, Arrival::FailedHandshake);
            }
            shard.abort(*id, &error, now);
            return self.close(slot, shard, now);
        }
        if was_handshaking && !transport.is_handshaking() {
            let arrival = if transport.is_plain() { Arrival::Plain } else { Arrival::Secure };
            shard.note_arrival(*id, arrival);
            if let Some(peer) = transport.tunnel().and_then(|tunnel| tunnel.peer()) {
                shard.certify(*id, peer.subject, now);
            }
        }
        // Even with no bytes, since the flush that this brings sends the handshake's next step.
        shard.receive(*id, &self.decrypted, now);
        if transport.tunnel().is_some_and(|tunnel| tunnel.has_ended()) {
            self.end(slot, shard, now);
        }
    }

    fn end(&mut self, slot: usize, shard: &mut Shard, now: Moment) {
        let Some(socket) = &mut self.slots[slot] else { return };
        socket.has_ended = true;
        shard.receive_end(socket.id, now);
        self.unblocked.push(socket.id);
    }

    pub fn flush(&mut self, shard: &mut Shard, now: Moment) {
        self.handshake_steps = 0;
        for id in std::mem::take(&mut self.unblocked) {
            self.serve(id, shard, now);
        }
        for _ in 0..shard.due_count() {
            shard.next_due().into_iter().for_each(|id| self.serve(id, shard, now));
        }
    }

    fn serve(&mut self, id: ConnectionId, shard: &mut Shard, now: Moment) {
        let slot = slot_of(id);
        let Some(socket) = self.slots[slot].as_mut().filter(|socket| socket.id == id) else {
            return;
        };
        socket.is_blocked = socket.is_blocked && !shard.take_probe(id);
        let mut outcome = if socket.is_blocked { Ok(()) } else { socket.send(shard, now) };
        socket.wish = shard.wish(id);
        if socket.wish == Wish::Reset {
            // It fails only if the client has gone.
            let _ = SockRef::from(&socket.stream).set_linger(Some(Duration::ZERO));
            return self.close(slot, shard, now);
        }
        if socket.wish == Wish::Finish {
            outcome = outcome.and_then(|()| socket.finish());
        }
        match outcome {
            Ok(()) => {}
            Err(error) if error.kind() == ErrorKind::WouldBlock => socket.is_blocked = true,
            Err(_) => return self.close(slot, shard, now),
        }
        if socket.wish == Wish::Close || (socket.is_shut_down && socket.has_ended) {
            return self.close(slot, shard, now);
        }
        self.queue_if_readable(slot);
    }

    fn close(&mut self, slot: usize, shard: &mut Shard, now: Moment) {
        self.slots[slot].take().into_iter().for_each(|socket| shard.remove(socket.id, now));
    }
}
