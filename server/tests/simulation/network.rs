//! Connections as TCP gives them: ordered and lossless until they end, but slow or stuck.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::world::{Event, Outside, Time, World};

/// One end of a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Party {
    Server(usize),
    Client(usize),
}

/// What travels on a wire.
pub enum Packet {
    Open,
    Bytes(Vec<u8>),
    /// A close or a reset, after all that was sent before it.
    End,
}

/// One direction of a connection. The other is the wire numbered `n ^ 1`.
pub struct Wire {
    pub from: Party,
    pub to: Party,
    last_arrival: Time,
    /// What a partition has held up.
    held: VecDeque<Packet>,
}

/// Every wire there has been, and the faults that they suffer.
#[derive(Default)]
pub struct Network {
    pub wires: Vec<Wire>,
    /// From one server to another.
    pub blocked: BTreeSet<(usize, usize)>,
    /// A checksum of all that has been sent.
    pub trace: u32,
    /// Added to every packet between servers.
    pub lag: Time,
    /// Until when the link to each client is slow.
    pub slow_until: BTreeMap<usize, Time>,
}

impl Outside {
    /// Returns the wire from `a` to `b`.
    pub fn connect(&mut self, a: Party, b: Party) -> usize {
        let wire = |from, to| Wire { from, to, last_arrival: 0, held: VecDeque::new() };
        self.network.wires.extend([wire(a, b), wire(b, a)]);
        self.network.wires.len() - 2
    }

    /// Now and then in two parts, so that frames arrive in pieces.
    pub fn send(&mut self, wire: usize, mut packet: Packet) {
        if let Packet::Bytes(bytes) = &mut packet
            && bytes.len() > 1
            && self.rng.u8(..16) == 0
        {
            let first = bytes.drain(..self.rng.usize(1..bytes.len())).collect();
            self.send(wire, Packet::Bytes(first));
        }
        let Wire { from, to, last_arrival, .. } = self.network.wires[wire];
        let is_peer = matches!((from, to), (Party::Server(_), Party::Server(_)));
        let lag = if is_peer { self.rng.u64(..=self.network.lag) } else { 0 };
        let arrival = last_arrival.max(self.now + lag + self.delay(200));
        self.network.wires[wire].last_arrival = arrival;
        let bytes = if let Packet::Bytes(bytes) = &packet { bytes.as_slice() } else { &[] };
        for part in [&arrival.to_le_bytes(), &wire.to_le_bytes(), bytes] {
            self.network.trace = crc32c::crc32c_append(self.network.trace, part);
        }
        self.at(arrival, Event::Arrive { wire, packet });
    }
}

impl Network {
    pub fn is_slow(&self, wire: usize, now: Time) -> bool {
        let Party::Client(client) = self.wires[wire].to else { return false };
        self.slow_until.get(&client).is_some_and(|until| now < *until)
    }

    fn is_blocked(&self, wire: usize) -> bool {
        match self.wires[wire] {
            Wire { from: Party::Server(from), to: Party::Server(to), .. } => {
                self.blocked.contains(&(from, to))
            }
            _ => false,
        }
    }
}

impl World {
    pub fn arrive(&mut self, wire: usize, packet: Packet) {
        self.outside.network.wires[wire].held.push_back(packet);
        self.release(wire);
    }

    pub fn release(&mut self, wire: usize) {
        while !self.outside.network.is_blocked(wire)
            && let Some(packet) = self.outside.network.wires[wire].held.pop_front()
        {
            match self.outside.network.wires[wire].to {
                Party::Server(index) => {
                    self.servers[index].receive(wire, packet, &mut self.outside)
                }
                Party::Client(id) => self.clients[id].receive(wire, packet, &mut self.outside),
            }
        }
    }
}
