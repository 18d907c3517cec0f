//! A client that speaks the wire protocol, keeps its session as the real ones do, and records
//! what it is told.

use std::borrow::Cow;

use ringkeeper_protocol::client::Incoming;
use ringkeeper_protocol::codes::xid;
use ringkeeper_protocol::wire::split_frame;
use ringkeeper_protocol::*;

use crate::history::{KEYS, ReadRecord, WriteId, WriteRecord};
use crate::lock::{Lock, LockStep, Requests};
use crate::network::{Packet, Party};
use crate::queue::{LOCK, Release};
use crate::world::{Event, FAULTY_PERIOD, MS, Outside, Time};

const MAX_IN_FLIGHT: usize = 5;

/// Why a request was sent, and so what to check in its reply.
pub enum Purpose {
    Setup,
    Write(WriteId),
    /// With the time of the sync that was sent just before it, if any.
    Read {
        key: usize,
        synced_at: Option<Time>,
    },
    Lock(LockStep),
    Reconfig,
    /// A write that passes a limit on its cost.
    TooCostly,
    Other,
}

/// A request's purpose, when it was sent, and the last write that its server had acknowledged.
type Asked = (Purpose, Time, Zxid);

/// One session at a time, with its writes, reads and lock.
pub struct Client {
    pub id: usize,
    servers: usize,
    pub server: usize,
    wire: Option<usize>,
    protocol: client::Client<Asked>,
    timeout_ms: i32,
    /// In any reply, event or ping.
    seen: Zxid,
    input: Vec<u8>,
    writes: u32,
    is_set_up: bool,
    sent_at: Time,
    heard_at: Time,
    /// An idle client sends only pings.
    idle_until: Time,
    pub lock: Lock,
    pub is_dead: bool,
    pub is_finishing: bool,
    pub wrote_at: Time,
}

pub fn create<'a>(path: impl Into<Cow<'a, str>>, data: &'a [u8], mode: CreateMode) -> Write<'a> {
    Write::create(OpCode::Create2, path, data, mode)
}

impl Client {
    pub fn new(id: usize, servers: usize, outside: &mut Outside) -> Self {
        outside.after(MS, Event::Client(id));
        Client {
            id,
            servers,
            server: outside.rng.usize(..servers),
            wire: None,
            protocol: client::Client::default(),
            timeout_ms: outside.rng.i32(2500..4000),
            seen: Zxid(0),
            input: Vec::new(),
            writes: 0,
            is_set_up: false,
            sent_at: 0,
            heard_at: 0,
            idle_until: 0,
            lock: Lock::new(id),
            is_dead: false,
            is_finishing: false,
            wrote_at: 0,
        }
    }

    pub fn is_quiet(&self) -> bool {
        self.is_dead || (self.protocol.is_connected() && self.protocol.in_flight() == 0)
    }

    pub fn act(&mut self, outside: &mut Outside) {
        if self.is_dead {
            return;
        }
        let (now, timeout) = (outside.now, self.timeout_ms as Time * MS);
        let patience = if self.protocol.is_connected() {
            timeout * 2 / 3
        } else {
            timeout / self.servers.max(3) as Time
        };
        if self.wire.is_none() {
            self.connect(outside);
        } else if now - self.heard_at > patience {
            self.disconnect(outside);
        } else if self.protocol.is_connected() {
            if now >= self.idle_until
                && !self.is_finishing
                && self.protocol.in_flight() < MAX_IN_FLIGHT
            {
                self.work(outside);
            }
            if now - self.sent_at > timeout / 3 - 90 * MS {
                self.transmit(None, &Request::Ping, outside);
            }
        }
        let pause = outside.rng.u64(MS..90 * MS);
        outside.after(pause, Event::Client(self.id));
    }

    fn connect(&mut self, outside: &mut Outside) {
        self.server = (self.server + 1) % self.servers;
        let wire = outside.connect(Party::Client(self.id), Party::Server(self.server));
        let (mut bytes, request) = (Vec::new(), self.protocol.handshake(self.timeout_ms));
        ConnectRequest { last_zxid_seen: self.seen, ..request }.encode_frame(&mut bytes);
        outside.send(wire, Packet::Open);
        outside.send(wire, Packet::Bytes(bytes));
        (self.wire, self.heard_at, self.sent_at) = (Some(wire), outside.now, outside.now);
    }

    pub fn disconnect(&mut self, outside: &mut Outside) {
        self.wire.into_iter().for_each(|wire| outside.send(wire, Packet::End));
        self.abandon_connection(outside);
    }

    /// Says nothing to the server, so requests on the old connection may still arrive.
    pub fn abandon_connection(&mut self, outside: &mut Outside) {
        self.wire = None;
        self.input.clear();
        self.protocol.disconnect().for_each(drop);
        self.lock.disconnected(&mut outside.history);
    }

    pub fn session(&self) -> SessionId {
        self.protocol.session.session
    }

    /// With no purpose, it is a ping or credentials.
    fn transmit(&mut self, purpose: Option<Purpose>, request: &Request<'_>, outside: &mut Outside) {
        let Some(wire) = self.wire.filter(|_| self.protocol.is_connected()) else { return };
        let mut bytes = Vec::new();
        let floor = outside.history.acknowledged.get(&self.server).copied().unwrap_or(Zxid(0));
        match purpose {
            Some(purpose) => self.protocol.send((purpose, outside.now, floor), request, &mut bytes),
            None => self.protocol.send_aside(request, &mut bytes),
        }
        self.sent_at = outside.now;
        outside.send(wire, Packet::Bytes(bytes));
    }

    pub fn ask(&mut self, purpose: Purpose, request: &Request<'_>, outside: &mut Outside) {
        self.transmit(Some(purpose), request, outside);
    }

    pub fn use_lock(&mut self, outside: &mut Outside) {
        let last_write = WriteId { client: self.id, number: self.writes };
        let requests = self.lock.act(Release { seen: self.seen, last_write }, outside);
        self.ask_for_lock(requests, outside);
    }

    fn ask_for_lock(&mut self, requests: Requests, outside: &mut Outside) {
        requests.into_iter().for_each(|(step, it)| self.ask(Purpose::Lock(step), &it, outside));
    }

    /// Asks for more than the server and its kernel will hold for one connection.
    pub fn ask_for_much(&mut self, outside: &mut Outside) {
        let value = create("/large", &[0; 2000], CreateMode::Persistent);
        self.ask(Purpose::Other, &Request::Write(value), outside);
        let read = Request::Read(Read::new(OpCode::GetData, "/large", false));
        (0..200).for_each(|_| self.ask(Purpose::Other, &read, outside));
    }

    fn work(&mut self, outside: &mut Outside) {
        if !self.is_set_up {
            for path in KEYS.into_iter().chain(["/writes", LOCK]) {
                self.ask(
                    Purpose::Other,
                    &Request::Write(create(path, b"", CreateMode::Persistent)),
                    outside,
                );
            }
            return self.ask(Purpose::Setup, &Request::Sync { path: None }, outside);
        }
        for _ in 0..outside.rng.u8(1..=3) {
            let key = outside.rng.usize(..KEYS.len());
            let read = Request::Read(Read::new(OpCode::GetData, KEYS[key], false));
            match outside.rng.u16(..300) {
                0 if outside.now < FAULTY_PERIOD => {
                    self.idle_until = FAULTY_PERIOD.min(outside.now + outside.rng.u64(..6000 * MS))
                }
                1 => self.ask_too_much(outside),
                2 => self.count_writes(outside),
                3..80 => self.write(key, outside),
                80..130 => self.ask(Purpose::Read { key, synced_at: None }, &read, outside),
                130..180 => {
                    self.ask(Purpose::Other, &Request::Sync { path: Some("/".into()) }, outside);
                    self.ask(Purpose::Read { key, synced_at: Some(outside.now) }, &read, outside);
                }
                _ => self.use_lock(outside),
            }
        }
    }

    /// Whichever member leads, and however new it is, all must refuse this.
    fn ask_too_much(&mut self, outside: &mut Outside) {
        let (scheme, credential) = (Some("digest".into()), Some(&[b'u'; 900][..]));
        self.transmit(None, &Request::Auth { scheme, credential }, outside);
        let acl = Some((0..1000).map(|perms| Acl::new(perms, "auth", "")).collect());
        let write = Write::SetAcl { path: Some("/".into()), acl, version: -1 };
        self.ask(Purpose::TooCostly, &Request::Write(write), outside);
    }

    /// Sets a quota anew. Each member takes its count from totals that it has kept, or has built
    /// from a snapshot.
    fn count_writes(&mut self, outside: &mut Outside) {
        let [limits, stats] =
            [quota::LIMITS, quota::STATS].map(|it| quota::node_for("/writes", it));
        let delete = Write::Delete { path: Some(stats.as_str().into()), version: -1 };
        let creates = [path::parent(&limits).unwrap(), &limits, &stats];
        let creates = creates.map(|path| create(path, b"", CreateMode::Persistent));
        for write in [delete].into_iter().chain(creates) {
            self.ask(Purpose::Other, &Request::Write(write), outside);
        }
    }

    /// Each write leaves a sequential marker, so the final tree says which were applied, in what
    /// order and how often.
    fn write(&mut self, key: usize, outside: &mut Outside) {
        self.writes += 1;
        let id = WriteId { client: self.id, number: self.writes };
        let (value, marker) = (id.to_string(), format!("/writes/{id}_"));
        let padding = vec![b'.'; if outside.rng.u16(..2000) == 0 { 300_000 } else { 10 }];
        let set = Write::SetData {
            path: Some(KEYS[key].into()),
            data: Some(value.as_bytes()),
            version: -1,
        };
        let request =
            Request::Multi(vec![set, create(marker, &padding, CreateMode::PersistentSequential)]);
        outside
            .history
            .writes
            .insert(id, WriteRecord { key, sent_at: outside.now, acknowledged: None });
        self.ask(Purpose::Write(id), &request, outside);
    }

    pub fn receive(&mut self, wire: usize, packet: Packet, outside: &mut Outside) {
        if self.wire != Some(wire ^ 1) {
            return;
        }
        let Packet::Bytes(bytes) = packet else { return self.disconnect(outside) };
        self.heard_at = outside.now;
        let input = [std::mem::take(&mut self.input), bytes].concat();
        let mut rest = input.as_slice();
        while let Some((frame, after)) = split_frame(rest, usize::MAX).unwrap() {
            rest = after;
            let (session, id) = (self.session(), self.id);
            match self.protocol.receive(frame).unwrap_or_else(|why| panic!("client {id}: {why}")) {
                Incoming::Connected => {
                    outside.history.connected(self.session(), wire);
                    let requests = self.lock.connected(self.session(), outside);
                    self.ask_for_lock(requests, outside);
                }
                Incoming::Expired => {
                    outside.history.told_of_expiry(session);
                    return self.disconnect(outside);
                }
                Incoming::Event(zxid, event) => {
                    self.see(zxid);
                    let requests = self.lock.notified(event, zxid, outside);
                    self.ask_for_lock(requests, outside);
                }
                Incoming::Aside(reply) if reply.header.xid == xid::PING => {
                    self.see(reply.header.zxid)
                }
                Incoming::Aside(_) => {}
                Incoming::Reply(tag, reply) => self.take_reply(tag, reply, outside),
            }
        }
        self.input = rest.into();
    }

    fn see(&mut self, zxid: Zxid) {
        assert!(zxid >= self.seen, "client {} saw {zxid} after {}", self.id, self.seen);
        self.seen = zxid;
    }

    fn take_reply(
        &mut self,
        (purpose, asked_at, floor): Asked,
        client::Reply { header, mut body, .. }: client::Reply<'_>,
        outside: &mut Outside,
    ) {
        self.see(header.zxid);
        let (now, zxid) = (outside.now, header.zxid);
        assert!(
            zxid >= floor,
            "a core answered at {zxid} after its server had acknowledged {floor}"
        );
        outside.history.check_delay(asked_at, now);
        match purpose {
            Purpose::Setup => self.is_set_up = true,
            Purpose::Write(id) => {
                assert_eq!(
                    (header.err, MultiHeader::decode(&mut body).unwrap().opcode),
                    (0, 5),
                    "write {id} failed"
                );
                outside
                    .history
                    .writes
                    .entry(id)
                    .and_modify(|write| write.acknowledged = Some((now, zxid)));
                let last = outside.history.acknowledged.entry(self.server).or_insert(zxid);
                (*last, self.wrote_at) = (zxid.max(*last), now);
            }
            Purpose::Read { key, synced_at } => {
                assert_eq!(header.err, 0, "a read failed");
                let value = WriteId::parse(&body.text().unwrap().unwrap());
                outside.history.reads.push(ReadRecord {
                    key,
                    value,
                    zxid,
                    synced_at,
                    answered_at: now,
                });
            }
            Purpose::Lock(step) => {
                let requests = self.lock.answered(step, header, body, outside);
                self.ask_for_lock(requests, outside);
            }
            Purpose::TooCostly => {
                assert_eq!(header.err, ErrorCode::InvalidAcl.code(), "a costly write was let in");
                outside.history.count("costly writes refused");
            }
            Purpose::Reconfig if header.err == 0 => outside.history.count("reconfigs done"),
            Purpose::Reconfig | Purpose::Other => {}
        }
    }
}
