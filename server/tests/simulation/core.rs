//! One simulated core: a shard, its place in the feed, and its clients' sockets with the kernel's
//! buffers.

use std::collections::{BTreeMap, VecDeque};
use std::net::Ipv4Addr;
use std::rc::Rc;

use ringkeeper::messages::Feed;
use ringkeeper::sequencer::Sequencer;
use ringkeeper::shard::{Shard, Wish};
use ringkeeper::time::Moment;
use ringkeeper_storage::command::ConnectionId;

use crate::network::Packet;
use crate::world::{MS, Outside, Time};

/// What a list of changes costs a slow core.
const SLOW_STEP: Time = 30 * MS;
/// A slow link carries this many bytes in each interval. A third of the send buffer, which must be
/// free before the kernel says so, then takes longer than any session's timeout.
const TRICKLE_BYTES: usize = 500;
const TRICKLE_INTERVAL: Time = 50 * MS;
const SEND_BUFFER_BYTES: usize = 150_000;

pub struct Core {
    shard: Shard,
    feed: VecDeque<Rc<Feed>>,
    /// By the wire to each client.
    sockets: BTreeMap<usize, Socket>,
    /// Until then it does nothing at all.
    pub stuck_until: Time,
    /// Until then it follows the feed slowly.
    pub slow_until: Time,
    next_step: Time,
}

#[derive(Default)]
struct Socket {
    /// Not before it is accepted, nor once it is closed.
    id: Option<ConnectionId>,
    is_closed: bool,
    is_waiting: bool,
    is_blocked: bool,
    unread: VecDeque<Packet>,
    unsent: VecDeque<u8>,
    next_trickle: Time,
}

impl Socket {
    fn is_readable(&self) -> bool {
        !self.unread.is_empty() && !self.is_waiting
    }

    /// Puts on the wire what the link carries, and says whether that has unblocked the socket.
    fn transmit(&mut self, wire: usize, outside: &mut Outside) -> bool {
        let count = match outside.network.is_slow(wire, outside.now) {
            true if outside.now < self.next_trickle => 0,
            true => self.unsent.len().min(TRICKLE_BYTES),
            false => self.unsent.len(),
        };
        if count != 0 {
            self.next_trickle = outside.now + TRICKLE_INTERVAL;
            outside.send(wire, Packet::Bytes(self.unsent.drain(..count).collect()));
        }
        self.unsent.len() < SEND_BUFFER_BYTES * 2 / 3 && std::mem::take(&mut self.is_blocked)
    }
}

impl Core {
    pub fn new(shard: Shard) -> Self {
        let (feed, sockets) = Default::default();
        Core { shard, feed, sockets, stuck_until: 0, slow_until: 0, next_step: 0 }
    }

    pub fn wires(&self) -> impl Iterator<Item = usize> {
        self.sockets.keys().copied()
    }

    pub fn has(&self, wire: usize) -> bool {
        self.sockets.contains_key(&wire)
    }

    pub fn hear(&mut self, wire: usize, packet: Packet) {
        let socket = self.sockets.entry(wire).or_default();
        // The kernel reports a reset to a writer too.
        socket.is_waiting &= matches!(packet, Packet::Bytes(_));
        socket.unread.push_back(packet);
    }

    pub fn has_room(&self, now: Time) -> bool {
        self.feed.len() < if now < self.slow_until { 4 } else { 256 }
    }

    pub fn publish(&mut self, feed: &Rc<Feed>) {
        self.feed.push_back(Rc::clone(feed));
    }

    /// When it next has something to do, given the time of its shard's deadline.
    pub fn deadline(&self, time_of: impl Fn(Moment) -> Time, now: Time) -> Time {
        let has_work = self.shard.has_messages()
            || self.shard.due_count() != 0
            || self.sockets.values().any(Socket::is_readable);
        let sending = self.sockets.values().filter(|socket| !socket.unsent.is_empty());
        let deadlines = sending
            .map(|socket| socket.next_trickle)
            .chain((!self.feed.is_empty()).then_some(self.next_step))
            .chain(has_work.then_some(now));
        deadlines.fold(time_of(self.shard.deadline()), Time::min).max(self.stuck_until).max(now)
    }

    pub fn turn(&mut self, sequencer: &mut Sequencer, now: Moment, outside: &mut Outside) {
        if outside.now < self.stuck_until {
            return;
        }
        self.catch_up(now, outside.now);
        self.shard.handle_timeout(now);
        self.shard.renew_lease(sequencer.lease());
        let wires: Vec<_> = self.wires().collect();
        wires.iter().for_each(|&wire| self.read(wire, now, outside));
        self.shard.end_reads(now, now);
        for wire in wires {
            if self.sockets.get_mut(&wire).is_some_and(|socket| socket.transmit(wire, outside)) {
                self.write(wire, now, outside);
            }
        }
        while let Some(id) = self.shard.next_due() {
            if let Some((&wire, _)) = self.sockets.iter().find(|(_, one)| one.id == Some(id)) {
                self.write(wire, now, outside);
            }
        }
        let ended = self.sockets.extract_if(.., |_, one| one.is_closed && one.unsent.is_empty());
        ended.for_each(|(wire, _)| outside.send(wire, Packet::Reset));
        while let Some(message) = self.shard.next_message() {
            sequencer.handle_shard(message, now);
        }
    }

    fn catch_up(&mut self, now: Moment, time: Time) {
        while time >= self.next_step
            && let Some(feed) = self.feed.pop_front()
        {
            while !self.shard.handle_feed(&feed, now) {}
            if time < self.slow_until && matches!(*feed, Feed::Changes(_)) {
                self.next_step = time + SLOW_STEP;
            }
        }
        self.shard.set_behind(!self.feed.is_empty(), now);
    }

    fn read(&mut self, wire: usize, now: Moment, outside: &mut Outside) {
        let socket = self.sockets.get_mut(&wire).unwrap();
        while socket.is_readable() {
            match (socket.unread.pop_front().unwrap(), socket.id) {
                (Packet::Open, _) => {
                    socket.id =
                        Some(self.shard.accept((Ipv4Addr::LOCALHOST, wire as u16).into(), now))
                }
                (Packet::Bytes(bytes), Some(id)) => {
                    let (first, second) = bytes.split_at(outside.rng.usize(..=bytes.len()));
                    [first, second].into_iter().for_each(|part| self.shard.receive(id, part, now));
                }
                (_, id) => {
                    id.into_iter().for_each(|id| self.shard.remove(id, now));
                    *socket = Socket { is_closed: true, ..Socket::default() };
                }
            }
        }
    }

    fn write(&mut self, wire: usize, now: Moment, outside: &mut Outside) {
        let socket = self.sockets.get_mut(&wire).unwrap();
        let Some(id) = socket.id else { return };
        if !socket.is_blocked || self.shard.take_probe(id) {
            let bytes = self.shard.output(id);
            let count = bytes.len().min(SEND_BUFFER_BYTES - socket.unsent.len());
            socket.is_blocked = count == 0 && !bytes.is_empty();
            if count != 0 {
                socket.unsent.extend(&bytes[..count]);
                self.shard.sent(id, count, now);
                socket.transmit(wire, outside);
            }
        }
        let wish = self.shard.wish(id);
        socket.is_waiting = wish == Wish::Wait;
        match wish {
            Wish::Read | Wish::Wait => return,
            Wish::Finish if !socket.unsent.is_empty() => return,
            Wish::Reset => socket.unsent.clear(),
            Wish::Finish | Wish::Close => {}
        }
        outside.history.closed_by_server(wire);
        (socket.id, socket.is_closed) = (None, true);
        self.shard.remove(id, now);
    }
}
