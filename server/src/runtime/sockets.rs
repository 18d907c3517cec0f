//! A shard's client sockets. Readiness is edge-triggered, so it is remembered here until used.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;

use mio::event::Event;
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};
use ringkeeper_storage::command::ConnectionId;

use super::acceptor::Permit;
use crate::shard::{Shard, Wish, slot_of};
use crate::time::Moment;

/// The most that one connection gets read in a turn.
const READ_BYTES: usize = 64 << 10;

struct Socket {
    id: ConnectionId,
    stream: TcpStream,
    _permit: Permit,
    wish: Wish,
    is_readable: bool,
    is_queued: bool,
    is_blocked: bool,
    /// The kernel has seen the client's end, which a short read does not reveal.
    is_ending: bool,
    has_ended: bool,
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
}

impl Sockets {
    pub fn new() -> Self {
        let buffer = vec![0; READ_BYTES].into();
        Sockets { slots: Vec::new(), readable: VecDeque::new(), unblocked: Vec::new(), buffer }
    }

    pub fn add(
        &mut self,
        id: ConnectionId,
        mut stream: TcpStream,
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
            _permit: permit,
            wish,
            is_readable,
            is_queued,
            is_blocked,
            is_ending,
            has_ended,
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

    pub fn readable_count(&self) -> usize {
        self.readable.len()
    }

    pub fn read_next(&mut self) -> Option<Input> {
        let slot = self.readable.pop_front()?;
        let socket = self.slots[slot].as_mut().filter(|socket| socket.is_queued)?;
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
            Ok(0) => {
                socket.has_ended = true;
                shard.receive_end(socket.id, now);
                self.unblocked.push(socket.id);
            }
            // The flush that follows queues it again if there is more to read.
            Ok(count) => shard.receive(socket.id, &self.buffer[..count], now),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {}
            Err(_) => self.close(slot, shard, now),
        }
    }

    pub fn flush(&mut self, shard: &mut Shard, now: Moment) {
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
        let bytes = if socket.is_blocked { &[] } else { shard.output(id) };
        if !bytes.is_empty() {
            match socket.stream.write(bytes) {
                Ok(count) => shard.sent(id, count, now),
                Err(error) if error.kind() == ErrorKind::WouldBlock => socket.is_blocked = true,
                Err(_) => return self.close(slot, shard, now),
            }
        }
        let before = std::mem::replace(&mut socket.wish, shard.wish(id));
        match socket.wish {
            Wish::Close => return self.close(slot, shard, now),
            Wish::Finish if socket.has_ended => return self.close(slot, shard, now),
            // It fails only if the client has gone, which the next read reports.
            Wish::Finish if before != Wish::Finish => drop(socket.stream.shutdown(Shutdown::Write)),
            _ => {}
        }
        self.queue_if_readable(slot);
    }

    fn close(&mut self, slot: usize, shard: &mut Shard, now: Moment) {
        self.slots[slot].take().into_iter().for_each(|socket| shard.remove(socket.id, now));
    }
}
