//! Random entries, each played on the model as it is made so that most of it hits something.

use fastrand::Rng;
use ringkeeper_protocol::{Acl, Create, OpCode, Request, SessionId, Text, Write, Zxid};
use ringkeeper_storage::access::{Credential, Identity};
use ringkeeper_storage::command::{Batch, Caller, Directive, Entry, Handshake, Reap, Switches};

use crate::model::{Model, QUOTA_NODES, Seen};
use crate::support::{self, START_MS, body, one_in, pick};

const ODD_PATHS: &[&str] = &[
    "",
    "a",
    "a/b",
    "/",
    "//",
    "//a",
    "/a/",
    "/a//b",
    "/.",
    "/a/.",
    "/a/../b",
    "/\0",
    "/a\0/b",
    "/\u{7f}",
    "/😀",
    "/missing/",
    "/zookeeper",
    "/zookeeper/config",
    "/zookeeper/quota",
];
const NAMES: &[&str] = &["a", "b", "a-", "é", "配", "", "."];
const GOOD_IDS: &[(&str, &str)] = &[
    ("world", "anyone"),
    ("digest", "ann:1"),
    ("digest", "bob:2"),
    ("ip", "127.0.0.1"),
    ("ip", "10.0.0.0/8"),
    ("ip", "0.0.0.0/0"),
    ("ip", "::1"),
    ("auth", ""),
];
const BAD_IDS: &[(&str, &str)] =
    &[("world", "ann"), ("digest", "ann"), ("ip", "localhost"), ("super", ""), ("sasl", "ann")];

/// Paths that get quotas, nested ones and one over the quotas' own nodes among them.
const LIMITED: &[&str] = &["/a", "/a", "/a/a", "/a/a/a", "/a/b", "/a-", "/zookeeper"];
const QUOTA_TEXTS: &[&str] = &[
    "",
    "x",
    "count=1,bytes=2=;other=3",
    "countHardLimit=9;countHardLimit=2",
    "count=x,byteHardLimit=30",
];

pub struct Workload {
    pub rng: Rng,
    pub model: Model,
    /// Most writes are then about quotas, and the rules are raised at some point.
    pub has_quotas: bool,
    index: u64,
    /// Every connection ever attached, so some are fenced or closed by now.
    callers: Vec<Caller>,
    handshakes: Vec<Handshake>,
    /// Nodes as they once were, as a leader's reaper may have seen them.
    sightings: Vec<Reap>,
}

impl Workload {
    pub fn new(rng: Rng) -> Self {
        let (callers, handshakes, sightings) = Default::default();
        let model = Model::standalone();
        Workload { rng, model, has_quotas: false, index: 0, callers, handshakes, sightings }
    }

    pub fn next_entry(&mut self) -> Entry {
        self.index += 1;
        let is_new_term = self.index == 1 || one_in(&mut self.rng, 40);
        let term = self.model.term + if is_new_term { self.rng.u64(1..4) } else { 0 };
        let time_ms = START_MS + self.rng.i64(-1000..1000);
        self.model.begin_entry(term, time_ms);
        if is_new_term && self.rng.bool() {
            return Entry { index: self.index, term, ..Entry::default() };
        }
        let directive = self.directive();
        self.model.directive(&directive);
        self.model.switches = Switches::default()
            .with(Switches::SKIP_ACL, one_in(&mut self.rng, 8))
            .with(Switches::ENFORCE_QUOTA, self.has_quotas && self.rng.bool())
            .with(Switches::TTL_NODES, !one_in(&mut self.rng, 5));
        let mut batch = support::batch(self.model.switches);
        batch.origin.session_prefix = pick(&mut self.rng, &[0, 1, 255]);
        while self.model.sessions.is_empty() || one_in(&mut self.rng, 4) {
            self.shake_hands(&mut batch);
        }
        (0..self.rng.u8(..6)).for_each(|_| self.submit(&mut batch));
        support::entry(self.index, term, time_ms, directive, batch)
    }

    fn directive(&mut self) -> Directive {
        let path = self.existing_path();
        let stat = self.model.stat(&path);
        self.sightings.push(Reap { path, mzxid: stat.mzxid, pzxid: stat.pzxid });
        let rng = &mut self.rng;
        match rng.u8(..12) {
            0 if !self.callers.is_empty() => {
                let named = (0..2).map(|_| pick(rng, &self.callers));
                let sessions = named.map(|caller| (caller.session, caller.generation)).collect();
                Directive::Expire { term: self.model.term - u64::from(one_in(rng, 3)), sessions }
            }
            1 | 2 => Directive::Reap((0..4).map(|_| pick(rng, &self.sightings)).collect()),
            3 if self.has_quotas && one_in(rng, 15) => Directive::RaiseRules(2),
            _ => Directive::None,
        }
    }

    fn shake_hands(&mut self, batch: &mut Batch) {
        let rng = &mut self.rng;
        let mut handshake = support::handshake(self.handshakes.len() as u64);
        handshake.timeout_ms = rng.u32(1..40_000);
        handshake.last_zxid_seen = Zxid(self.model.zxid + pick(rng, &[0, 0, 0, -1, -1, 1]));
        match (rng.u8(..6), rng.choice(&self.callers)) {
            (0, Some(_)) => handshake = pick(rng, &self.handshakes),
            (1, Some(holder)) => handshake.session = holder.session,
            (2 | 3, Some(holder)) => {
                let password = self.handshakes[holder.connection.0 as usize].password;
                handshake = Handshake { session: holder.session, password, ..handshake };
            }
            _ => {}
        }
        let seen_before = self.model.seen.len();
        self.model.handshake(&handshake, batch.origin.session_prefix);
        if let [.., Seen::Attached { session, generation, .. }] = self.model.seen[seen_before..] {
            let (connection, identity) = (handshake.connection, identity(rng));
            self.callers.push(Caller {
                connection,
                session: SessionId(session),
                generation,
                identity,
            });
        }
        self.handshakes.push(handshake.clone());
        batch.handshakes.push(handshake);
    }

    fn submit(&mut self, batch: &mut Batch) {
        let (rng, sessions) = (&mut self.rng, &self.model.sessions);
        let is_current = |caller: &&Caller| {
            sessions.get(&caller.session.0).is_some_and(|it| it.generation == caller.generation)
        };
        let current: Vec<_> = self.callers.iter().filter(is_current).collect();
        let caller = match rng.choice(current) {
            Some(caller) if !one_in(rng, 10) => caller.clone(),
            _ => pick(rng, &self.callers),
        };
        let next = sessions.get(&caller.session.0).map_or(0, |session| session.next_sequence);
        let sequence = if one_in(rng, 8) { rng.u64(..next + 3) } else { next };
        let (request, xid) = (self.request(), self.rng.i32(..));
        self.model.request(&caller, sequence, xid, &request);
        batch.callers.push(caller);
        batch.push(sequence, &body(&request, xid));
    }

    pub fn request(&mut self) -> Request<'static> {
        match self.rng.u8(..50) {
            0 => Request::CloseSession,
            1 => Request::Sync { path: self.path(false) },
            2..15 => {
                let mut writes = Vec::new();
                (0..self.rng.u8(..5)).for_each(|_| writes.push(self.step_of_multi(&writes)));
                Request::Multi(writes)
            }
            _ => Request::Write(self.write(false)),
        }
    }

    /// Often on or below the path of an earlier step, so that steps depend on each other.
    fn step_of_multi(&mut self, earlier: &[Write<'static>]) -> Write<'static> {
        let mut write = self.write(true);
        if let Some(Some(earlier)) = self.rng.choice(earlier).map(Write::path)
            && self.rng.bool()
        {
            match &mut write {
                Write::Create(create) => {
                    create.path = Some(earlier.clone() + pick(&mut self.rng, &["", "/a"]));
                }
                Write::Delete { path, version }
                | Write::SetData { path, version, .. }
                | Write::SetAcl { path, version, .. }
                | Write::Check { path, version } => (*path, *version) = (Some(earlier.clone()), -1),
            }
        }
        write
    }

    /// Makes the first missing node on the way to a quota or its subtree, or changes what is there.
    fn quota_write(&mut self) -> Write<'static> {
        let (limited, name) = (pick(&mut self.rng, LIMITED), pick(&mut self.rng, &QUOTA_NODES));
        let goal = match self.rng.u8(..3) {
            0 => limited.into(),
            _ => format!("/zookeeper/quota{limited}/{name}"),
        };
        let data = Some(pick(&mut self.rng, QUOTA_TEXTS).as_bytes());
        let way = goal.match_indices('/').skip(1).map(|(at, _)| &goal[..at]).chain([&*goal]);
        let missing = way.into_iter().find(|path| !self.model.nodes.contains_key(*path));
        let path = Some(missing.unwrap_or(&goal).to_owned().into());
        match missing {
            Some(_) => {
                Write::Create(Create { path, data, ..support::create("", OpCode::Create, 0) })
            }
            None if self.rng.bool() => Write::Delete { path, version: -1 },
            None => Write::SetData { path, data, version: -1 },
        }
    }

    fn write(&mut self, is_in_multi: bool) -> Write<'static> {
        if self.has_quotas && !one_in(&mut self.rng, 3) {
            return self.quota_write();
        }
        let (path, acl) = (self.path(false), self.acl());
        // The last two lie on either side of what a node keeps within itself.
        let some: [&[u8]; _] = [b"", b"x", b"\xff\0data", &[b'y'; 512], &[b'z'; 513]];
        let data = some.get(self.rng.usize(..=some.len())).copied();
        let node = path.as_deref().and_then(|path| self.model.nodes.get(path));
        let stat = node.map(|node| node.stat).unwrap_or_default();
        let version = pick(&mut self.rng, &[-1, -1, stat.version, stat.version, stat.aversion, 1]);
        match self.rng.u8(..10) {
            0 | 1 => Write::Delete { path, version },
            2 | 3 => Write::SetData { path, data, version },
            4 if is_in_multi && !one_in(&mut self.rng, 20) => Write::Check { path, version },
            4 => Write::SetAcl { path, acl, version },
            _ => {
                let (path, (opcode, flags)) = (self.path(true), self.opcode_and_flags());
                let ttls = [1, 5000, 5000, (1 << 40) - 1, 1 << 40, 0];
                let ttl_ms =
                    if opcode == OpCode::CreateTtl { pick(&mut self.rng, &ttls) } else { -1 };
                Write::Create(Create { opcode, path, data, acl, flags, ttl_ms })
            }
        }
    }

    fn opcode_and_flags(&mut self) -> (OpCode, i32) {
        use OpCode::{Create, Create2, CreateContainer, CreateTtl};
        let rng = &mut self.rng;
        match rng.u8(..8) {
            0 => (pick(rng, &[Create, Create2, CreateContainer, CreateTtl]), rng.i32(-1..8)),
            1 => (CreateContainer, 4),
            2 => (CreateTtl, rng.i32(5..7)),
            _ => (pick(rng, &[Create, Create2]), rng.i32(0..4)),
        }
    }

    fn existing_path(&mut self) -> String {
        self.rng.choice(self.model.nodes.keys()).unwrap().clone()
    }

    fn path(&mut self, is_new: bool) -> Text<'static> {
        let existing = self.existing_path();
        let child = format!("{}/{}", existing.trim_end_matches('/'), pick(&mut self.rng, NAMES));
        Some(match self.rng.u8(..60) {
            0 => return None,
            1..6 => pick(&mut self.rng, ODD_PATHS).into(),
            draw if (draw < 12) == is_new => existing.into(),
            _ => child.into(),
        })
    }

    fn acl(&mut self) -> Option<Vec<Acl<'static>>> {
        let rng = &mut self.rng;
        let entry = |rng: &mut Rng| {
            let ids = if one_in(rng, 15) { BAD_IDS } else { GOOD_IDS };
            let (scheme, id) = pick(rng, ids);
            let perms = if rng.bool() { 31 } else { rng.i32(0..64) };
            let entry = Acl::new(perms, scheme, id);
            match rng.u8(..40) {
                0 => Acl { scheme: None, ..entry },
                1 => Acl { id: None, ..entry },
                _ => entry,
            }
        };
        match rng.u8(..50) {
            0 => None,
            1..4 => Some(vec![entry(rng); 2]),
            4..20 => Some((0..rng.u8(..5)).map(|_| entry(rng)).collect()),
            _ => Some(vec![Acl::open()]),
        }
    }
}

fn identity(rng: &mut Rng) -> Identity {
    let held = [("digest", "ann:1", 2), ("digest", "bob:2", 2), ("super", "", 8)];
    let held = held.into_iter().filter(|&(.., cases)| one_in(rng, cases));
    let credentials =
        held.map(|(scheme, id, _)| Credential { scheme: scheme.into(), id: id.into() });
    let credentials = credentials.collect();
    Identity { address: pick(rng, &["127.0.0.1", "10.1.2.3", "::1"]).parse().unwrap(), credentials }
}
