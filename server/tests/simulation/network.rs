//! Connections as TCP gives them: ordered and lossless until they end, but slow or stuck.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::world::{Event, MS, Outside, SECOND, Time, World};

/// As in the real transport.
const SILENCE_LIMIT: Time = 3 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Party {
    Server(usize),
    Client(usize),
}

pub enum Packet {
    Open,
    Bytes(Vec<u8>),
    Reset,
    /// Not sent by anyone: the receiver has given up on a silent link.
    Timeout,
}

/// One direction of a connection. The other is the wire numbered `n ^ 1`.
pub struct Wire {
    pub from: Party,
    pub to: Party,
    last_arrival: Time,
    /// What a partition has held up.
    held: VecDeque<Packet>,
    pub silent_since: Option<Time>,
}

#[derive(Default)]
pub struct Network {
    pub wires: Vec<Wire>,
    /// From one server to another.
    pub blocked: BTreeSet<(usize, usize)>,
    /// Added to every packet between servers.
    pub lag: Time,
    /// Until when the link to each client is slow.
    pub slow_until: BTreeMap<usize, Time>,
}

impl Outside {
    /// Returns the wire from `a` to `b`.
    pub fn connect(&mut self, a: Party, b: Party) -> usize {
        let wire = |from, to| Wire {
            from,
            to,
            last_arrival: 0,
            held: VecDeque::new(),
            silent_since: None,
        };
        self.network.wires.extend([wire(a, b), wire(b, a)]);
        self.network.wires.len() - 2
    }

    pub fn send(&mut self, wire: usize, packet: Packet) {
        let Wire { from, to, last_arrival, .. } = self.network.wires[wire];
        let is_peer = matches!((from, to), (Party::Server(_), Party::Server(_)));
        let lag = if is_peer { self.rng.u64(..=self.network.lag) } else { 0 };
        let arrival = last_arrival.max(self.now + lag + self.delay(200));
        self.network.wires[wire].last_arrival = arrival;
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

    /// Does what the transport does: ends links that are silent or unlisted, and opens missing ones
    /// between servers that list each other.
    pub fn redial(&mut self) {
        let count = self.servers.len();
        for (a, b) in
            (0..count).flat_map(|a| (0..count).map(move |b| (a, b))).filter(|(a, b)| a != b)
        {
            let (now, outside) = (self.outside.now, &mut self.outside);
            let is_audible =
                !outside.network.blocked.contains(&(b, a)) && self.servers[b].is_awake(now);
            match self.servers[a].link_to(b) {
                Some(wire) => {
                    let is_listed = self.servers[a].dials(b, now) || !self.servers[a].is_awake(now);
                    let is_heard =
                        is_audible && is_listed && self.servers[b].link_to(a) == Some(wire ^ 1);
                    let since = &mut outside.network.wires[wire ^ 1].silent_since;
                    *since = (!is_heard).then(|| since.unwrap_or(now));
                    if since.is_some_and(|since| now - since > SILENCE_LIMIT) {
                        self.servers[a].receive(wire ^ 1, Packet::Timeout, outside);
                    }
                }
                None if is_audible
                    && !outside.network.blocked.contains(&(a, b))
                    && self.servers[a].dials(b, now)
                    && self.servers[b].dials(a, now)
                    && outside.rng.bool() =>
                {
                    let wire = outside.connect(Party::Server(a), Party::Server(b));
                    self.servers[a].receive(wire ^ 1, Packet::Open, outside);
                    outside.send(wire, Packet::Open);
                    break;
                }
                None => {}
            }
        }
        self.outside.after(40 * MS, Event::Redial);
    }
}
