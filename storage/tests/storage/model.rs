//! ZooKeeper's rules for writes and sessions, written as plainly as they can be.
//!
//! It shares only the wire types with the code under test: the tree is one sorted map, children
//! are found by scanning it, and a multi is undone by keeping a copy.

use std::collections::BTreeMap;

use ringkeeper_protocol::quota::Figures;
use ringkeeper_protocol::{Acl, Create, Put, Request, SessionId, Stat, Text, Write, Zxid};
use ringkeeper_storage::access::Identity;
use ringkeeper_storage::changes::Refusal;
use ringkeeper_storage::command::{Caller, Directive, Handshake, Switches};
use ringkeeper_storage::tree::Kind;

type Outcome<T> = Result<T, i32>;
pub type Grant = (i32, String, String);

const BUILT_IN: [&str; 4] = ["/", "/zookeeper", "/zookeeper/config", "/zookeeper/quota"];
pub const QUOTA_NODES: [&str; 2] = ["zookeeper_limits", "zookeeper_stats"];

/// What clients can learn from an entry, in order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Seen {
    Begin(i64),
    Created(String),
    DataSet(String),
    Deleted(String),
    Ended(i64),
    Moved(i64),
    Attached { connection: u64, session: i64, generation: u64 },
    Refused(u64, Refusal),
    Reply(u64, Vec<u8>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    pub data: Option<Vec<u8>>,
    pub acl: Vec<Grant>,
    pub kind: Kind,
    pub counter: i32,
    /// Without the fields that [`Model::stat`] derives.
    pub stat: Stat,
}

pub struct Session {
    pub generation: u64,
    pub next_sequence: u64,
    /// The one that began this generation.
    pub handshake: Handshake,
}

#[derive(Default)]
pub struct Model {
    pub nodes: BTreeMap<String, Node>,
    pub sessions: BTreeMap<i64, Session>,
    pub zxid: i64,
    pub term: u64,
    pub time_ms: i64,
    pub switches: Switches,
    pub rules_version: u32,
    pub seen: Vec<Seen>,
    pub has_gap: bool,
    /// The opcode and error of every write so far, to show what a workload has covered.
    pub outcomes: Vec<(i32, i32)>,
    last_session: Option<i64>,
}

fn ensure(holds: bool, error: i32) -> Outcome<()> {
    if holds { Ok(()) } else { Err(error) }
}

fn is_valid(path: &str) -> bool {
    let is_allowed = |unit| matches!(unit, 0x20..0x7f | 0xa0..0xd800 | 0xf900..0xfff0);
    let has_bad_segment = ["//", "/./", "/../"].iter().any(|bad| format!("{path}/").contains(bad));
    path == "/"
        || (path.starts_with('/') && !has_bad_segment && path.encode_utf16().all(is_allowed))
}

fn valid<'a>(path: &'a Text<'_>) -> Outcome<&'a str> {
    path.as_deref().filter(|path| is_valid(path)).ok_or(-8)
}

fn parent_of(path: &str) -> Outcome<&str> {
    ensure(!path.contains('\0'), -8)?;
    let (parent, _) = path.rsplit_once('/').ok_or(-8)?;
    Ok(if parent.is_empty() { "/" } else { parent })
}

/// The workload's addresses that each of its valid `ip` ids covers.
fn addresses_in(network: &str) -> &'static [&'static str] {
    match network {
        "127.0.0.1" => &["127.0.0.1"],
        "10.0.0.0/8" => &["10.1.2.3"],
        "0.0.0.0/0" => &["127.0.0.1", "10.1.2.3"],
        "::1" => &["::1"],
        _ => &[],
    }
}

fn resolve(asked: &Option<Vec<Acl<'_>>>, who: &Identity) -> Outcome<Vec<Grant>> {
    let asked = asked.as_deref().unwrap_or_default();
    ensure(!asked.is_empty(), -114)?;
    let mut grants = Vec::new();
    for (_, entry) in asked.iter().enumerate().filter(|(at, entry)| !asked[..*at].contains(entry)) {
        let (scheme, id) = (entry.scheme.as_deref().unwrap_or_default(), entry.id.as_deref());
        let ids: Vec<&str> = match (scheme, id) {
            ("auth", _) => {
                let digests = who.credentials.iter().filter(|held| held.scheme == "digest");
                digests.map(|held| &*held.id).collect()
            }
            ("world" | "digest" | "ip", None) => return Err(-5),
            ("world", Some(id @ "anyone")) => vec![id],
            ("digest", Some(id)) if id.matches(':').count() == 1 => vec![id],
            ("ip", Some(id)) if !addresses_in(id).is_empty() => vec![id],
            _ => Vec::new(),
        };
        ensure(!ids.is_empty(), -114)?;
        let scheme = if scheme == "auth" { "digest" } else { scheme };
        grants.extend(ids.into_iter().map(|id| (entry.perms, scheme.into(), id.into())));
    }
    Ok(grants)
}

fn put_multi_header(out: &mut Vec<u8>, opcode: i32, done: bool, error: i32) {
    out.put_int(opcode);
    out.put_bool(done);
    out.put_int(error);
}

impl Model {
    pub fn standalone() -> Self {
        let built_in = |path: &str| {
            let (perms, aversion) = if path == "/zookeeper/config" { (1, -1) } else { (31, 0) };
            let acl = vec![(perms, "world".into(), "anyone".into())];
            let stat = Stat { aversion, ..Stat::default() };
            let (data, kind) = (Some(Vec::new()), Kind::Persistent);
            (path.into(), Node { data, acl, kind, counter: 0, stat })
        };
        Model { nodes: BUILT_IN.map(built_in).into(), ..Model::default() }
    }

    pub fn stat(&self, path: &str) -> Stat {
        let node = &self.nodes[path];
        let is_child = |other: &&String| *other != "/" && parent_of(other) == Ok(path);
        let below = self.nodes.range(path.to_string()..).map(|(other, _)| other);
        let children = below.take_while(|other| other.starts_with(path)).filter(is_child).count();
        Stat {
            cversion: (2 * i64::from(node.counter) - children as i64) as i32,
            ephemeral_owner: if let Kind::Ephemeral(owner) = node.kind {
                owner
            } else {
                SessionId(0)
            },
            data_length: node.data.as_ref().map_or(0, Vec::len) as i32,
            num_children: children as i32,
            ..node.stat
        }
    }

    pub fn is_reapable(&self, path: &str) -> bool {
        matches!(self.nodes[path].kind, Kind::Container | Kind::Ttl { .. })
            && self.stat(path).num_children == 0
    }

    pub fn begin_entry(&mut self, term: u64, time_ms: i64) {
        (self.seen, self.has_gap) = (Vec::new(), false);
        if self.term != 0 && self.term != term {
            self.zxid = (self.zxid | 0xffff_ffff) + 1;
            self.seen.push(Seen::Begin(self.zxid));
        }
        (self.term, self.time_ms) = (term, time_ms);
    }

    fn take_zxid(&mut self) {
        self.zxid += 1;
        if self.zxid % (1 << 32) == 0 {
            self.zxid += 1;
        }
        self.seen.push(Seen::Begin(self.zxid));
    }

    pub fn directive(&mut self, directive: &Directive) {
        if let Directive::RaiseRules(version) = directive {
            self.rules_version = *version;
        }
        if let Directive::Expire { term, sessions } = directive {
            for &(SessionId(id), generation) in sessions {
                let current = self.sessions.get(&id).map(|session| session.generation);
                if (*term, Some(generation)) == (self.term, current) {
                    self.close(id);
                    self.seen.push(Seen::Ended(id));
                }
            }
        }
        if let Directive::Reap(victims) = directive {
            for victim in victims {
                let zxids = self.nodes.get(&victim.path).map(|it| (it.stat.mzxid, it.stat.pzxid));
                if zxids == Some((victim.mzxid, victim.pzxid)) && self.is_reapable(&victim.path) {
                    self.take_zxid();
                    self.remove(&victim.path);
                }
            }
        }
    }

    fn close(&mut self, id: i64) {
        self.take_zxid();
        self.sessions.remove(&id);
        let owned = self.nodes.iter().filter(|(_, it)| it.kind == Kind::Ephemeral(SessionId(id)));
        for path in owned.map(|(path, _)| path.clone()).collect::<Vec<_>>() {
            self.remove(&path);
        }
    }

    fn remove(&mut self, path: &str) {
        let bytes = self.stat(path).data_length;
        self.nodes.remove(path);
        self.charge(path, -1, -bytes);
        self.nodes.get_mut(parent_of(path).unwrap()).unwrap().stat.pzxid = Zxid(self.zxid);
        self.seen.push(Seen::Deleted(path.into()));
    }

    pub fn handshake(&mut self, handshake: &Handshake, member: u8) {
        let connection = handshake.connection.0;
        if handshake.last_zxid_seen.0 > self.zxid {
            return self.seen.push(Seen::Refused(connection, Refusal::AheadOfServer));
        }
        let holder =
            self.sessions.iter().find(|(_, it)| it.handshake.password == handshake.password);
        let (session, generation) = match (handshake.session.0, holder) {
            (0, Some(_)) => return,
            (0, None) => {
                let serial = self.last_session.unwrap_or(self.time_ms % (1 << 40) * 65_536) + 1;
                self.last_session = Some(serial);
                self.take_zxid();
                (i64::from(member) << 56 | serial, 0)
            }
            (asked, Some((&id, held))) if asked == id => {
                if held.handshake.nonce == handshake.nonce {
                    return;
                }
                self.seen.push(Seen::Moved(id));
                (id, held.generation + 1)
            }
            _ => return self.seen.push(Seen::Refused(connection, Refusal::NoSuchSession)),
        };
        let handshake = handshake.clone();
        self.sessions.insert(session, Session { generation, next_sequence: 0, handshake });
        self.seen.push(Seen::Attached { connection, session, generation });
    }

    pub fn request(&mut self, caller: &Caller, sequence: u64, xid: i32, request: &Request<'_>) {
        let session = self.sessions.get_mut(&caller.session.0);
        let Some(session) = session.filter(|it| it.generation == caller.generation) else { return };
        if sequence != session.next_sequence {
            self.has_gap |= sequence > session.next_sequence;
            return;
        }
        session.next_sequence += 1;
        let mut body = Vec::new();
        if matches!(request, Request::Write(_) | Request::Multi(_)) {
            self.take_zxid();
        }
        let mut outcome = Ok(());
        match request {
            Request::Write(write) => outcome = self.write(write, caller, &mut body),
            Request::Multi(writes) => outcome = self.multi(writes, caller, &mut body),
            Request::Sync { path } => body.put_text(path),
            Request::CloseSession => self.close(caller.session.0),
            other => unreachable!("the workload never makes {other:?}"),
        }
        let mut frame = Vec::new();
        frame.put_frame(|out| {
            out.put_int(xid);
            out.put_long(self.zxid);
            out.put_int(outcome.err().unwrap_or(0));
            out.extend(body.iter().filter(|_| outcome.is_ok()));
        });
        self.seen.push(Seen::Reply(caller.connection.0, frame));
        if *request == Request::CloseSession {
            self.seen.push(Seen::Ended(caller.session.0));
        }
    }

    fn multi(&mut self, writes: &[Write<'_>], by: &Caller, out: &mut Vec<u8>) -> Outcome<()> {
        let writes = writes.iter().map(as_in_multi).collect::<Outcome<Vec<_>>>()?;
        let (nodes_before, seen_before) = (self.nodes.clone(), self.seen.len());
        for (at, write) in writes.iter().enumerate() {
            let opcode = write.opcode().code();
            put_multi_header(out, if opcode > 15 { 15 } else { opcode }, false, 0);
            let Err(error) = self.write(write, by, out) else { continue };
            self.nodes = nodes_before;
            self.seen.truncate(seen_before);
            self.outcomes.push((14, at.min(2) as i32));
            ensure(error != -5, -5)?;
            out.clear();
            for other in 0..writes.len() {
                let code = [0, error, -2][usize::from(other >= at) + usize::from(other > at)];
                put_multi_header(out, -1, false, code);
                out.put_int(code);
            }
            break;
        }
        put_multi_header(out, -1, true, -1);
        Ok(())
    }

    fn write(&mut self, write: &Write<'_>, by: &Caller, out: &mut Vec<u8>) -> Outcome<()> {
        let outcome = self.try_write(write, by, out);
        self.outcomes.push((write.opcode().code(), outcome.err().unwrap_or(0)));
        outcome
    }

    fn try_write(&mut self, write: &Write<'_>, by: &Caller, out: &mut Vec<u8>) -> Outcome<()> {
        let expect = |asked: i32, actual: i32| ensure(asked == -1 || asked == actual, -103);
        let (zxid, time_ms) = (Zxid(self.zxid), self.time_ms);
        match write {
            Write::Create(create) => self.create(create, by, out)?,
            Write::Check { path, version } => {
                expect(*version, self.permitted(valid(path)?, 1, by)?.stat.version)?;
            }
            Write::Delete { path, version } => {
                let path = path.as_deref().ok_or(-5)?;
                ensure(!BUILT_IN.contains(&path), -8)?;
                self.permitted(parent_of(path)?, 8, by)?;
                expect(*version, self.nodes.get(path).ok_or(-101)?.stat.version)?;
                ensure(self.stat(path).num_children == 0, -111)?;
                self.remove(path);
            }
            Write::SetData { path, data, version } => {
                let path = valid(path)?;
                self.permitted(path, 2, by)?;
                self.check_quota_text(path, *data)?;
                let growth = data.map_or(0, <[u8]>::len) as i32 - self.stat(path).data_length;
                self.check_quota(path, 0, growth)?;
                let node = self.nodes.get_mut(path).unwrap();
                expect(*version, node.stat.version)?;
                let version = node.stat.version.wrapping_add(1);
                node.stat = Stat { version, mzxid: zxid, mtime: time_ms, ..node.stat };
                node.data = data.map(Vec::from);
                self.seen.push(Seen::DataSet(path.into()));
                self.stat(path).encode(out);
                self.charge(path, 0, growth);
            }
            Write::SetAcl { path, acl, version } => {
                let (path, acl) = (valid(path)?, resolve(acl, &by.identity)?);
                let node = self.permitted(path, 16, by)?;
                expect(*version, node.stat.aversion)?;
                (node.acl, node.stat.aversion) = (acl, node.stat.aversion.wrapping_add(1));
                self.stat(path).encode(out);
            }
        }
        Ok(())
    }

    fn create(&mut self, create: &Create<'_>, by: &Caller, out: &mut Vec<u8>) -> Outcome<()> {
        let (opcode, zxid, time_ms) = (create.opcode.code(), Zxid(self.zxid), self.time_ms);
        let kind = match (create.flags, opcode) {
            (..0 | 7.., _) | (0..=4, 21) => return Err(-8),
            (5 | 6, _) => {
                ensure(self.switches.has(Switches::TTL_NODES), -6)?;
                ensure(0 < create.ttl_ms && create.ttl_ms < 1 << 40, -8)?;
                Kind::Ttl { ttl_ms: create.ttl_ms }
            }
            (_, 19) => Kind::Container,
            (1 | 3, _) => Kind::Ephemeral(by.session),
            _ => Kind::Persistent,
        };
        let mut path = create.path.as_deref().ok_or(-5)?.to_string();
        let (parent_path, acl) =
            (parent_of(&path)?.to_string(), resolve(&create.acl, &by.identity)?);
        let mut parent = self.permitted(&parent_path, 4, by)?.clone();
        if [2, 3, 6].contains(&create.flags) {
            path += &format!("{:010}", parent.counter);
        }
        ensure(is_valid(&path), -8)?;
        ensure(!self.nodes.contains_key(&path), -110)?;
        ensure(!matches!(parent.kind, Kind::Ephemeral(_)), -108)?;
        self.check_quota_text(&path, create.data)?;
        let bytes = create.data.map_or(0, <[u8]>::len) as i32;
        self.check_quota(&path, 1, bytes)?;
        if parent.counter < i32::MAX {
            (parent.counter, parent.stat.pzxid) = (parent.counter + 1, zxid);
        }
        let stat = Stat { czxid: zxid, mzxid: zxid, pzxid: zxid, ..Stat::default() };
        let (data, stat) =
            (create.data.map(Vec::from), Stat { ctime: time_ms, mtime: time_ms, ..stat });
        self.nodes.insert(parent_path, parent);
        self.nodes.insert(path.clone(), Node { data, acl, kind, counter: 0, stat });
        out.put_str(&path);
        if opcode != 1 {
            self.stat(&path).encode(out);
        }
        self.recount(&path);
        self.charge(&path, 1, bytes);
        self.seen.push(Seen::Created(path));
        Ok(())
    }

    /// The limits and stats nodes of the nearest quota at or above `path`.
    fn quota_over(&self, path: &str) -> Option<[String; 2]> {
        let above = std::iter::successors(Some(path), |path| Some(path.rsplit_once('/')?.0));
        let nodes = |path| QUOTA_NODES.map(|name| format!("/zookeeper/quota{path}/{name}"));
        let mut quotas = above.filter(|path| !path.is_empty()).map(nodes);
        let nearest = quotas.find(|[limits, _]| self.nodes.contains_key(limits));
        nearest.filter(|[_, stats]| self.nodes.contains_key(stats))
    }

    fn figures(&self, path: &str) -> Figures {
        Figures::parse(self.nodes[path].data.as_deref().unwrap_or_default())
    }

    fn check_quota_text(&self, path: &str, data: Option<&[u8]>) -> Outcome<()> {
        let below = path.strip_prefix("/zookeeper/quota/").and_then(|it| it.rsplit_once('/'));
        let is_quota = below.is_some_and(|(_, name)| QUOTA_NODES.contains(&name));
        ensure(self.rules_version < 2 || !is_quota || data.is_none_or(|it| it.len() <= 256), -8)
    }

    fn check_quota(&self, path: &str, count: i32, bytes: i32) -> Outcome<()> {
        let Some([limits, stats]) = self.quota_over(path) else { return Ok(()) };
        let is_over = |usage, limit, change: i32| {
            let usage = self.figures(&stats).get(usage) + i64::from(change);
            change != 0 && (0..usage).contains(&self.figures(&limits).get(limit))
        };
        let is_over =
            is_over("count", "countHardLimit", count) || is_over("bytes", "byteHardLimit", bytes);
        ensure(!(is_over && self.switches.has(Switches::ENFORCE_QUOTA)), -125)
    }

    fn charge(&mut self, path: &str, count: i32, bytes: i32) {
        let Some([_, stats]) = self.quota_over(path).filter(|_| (count, bytes) != (0, 0)) else {
            return;
        };
        let old = self.figures(&stats);
        let mut new =
            if self.rules_version < 2 { self.figures(&stats) } else { Figures::default() };
        new.0.insert("count".into(), old.get("count") + i64::from(count));
        new.0.insert("bytes".into(), old.get("bytes") + i64::from(bytes));
        self.nodes.get_mut(&stats).unwrap().data = Some(new.to_string().into());
    }

    fn recount(&mut self, created: &str) {
        let top = created.strip_prefix("/zookeeper/quota/");
        let Some(top) = top.and_then(|rest| rest.strip_suffix("/zookeeper_stats")) else { return };
        let is_within = |path: &&String| format!("{path}/").starts_with(&format!("/{top}/"));
        let within = self.nodes.keys().filter(is_within);
        let sizes: Vec<_> = within.map(|path| self.stat(path).data_length).collect();
        let text = format!("count={},bytes={}", sizes.len(), sizes.iter().sum::<i32>());
        self.nodes.get_mut(created).unwrap().data = Some(text.into());
    }

    fn permitted(&mut self, path: &str, perm: i32, by: &Caller) -> Outcome<&mut Node> {
        let (node, who) = (self.nodes.get_mut(path).ok_or(-101)?, &by.identity);
        let is_named = |(_, scheme, id): &Grant| match &**scheme {
            "world" => true,
            "ip" => addresses_in(id).contains(&&*who.address.to_string()),
            _ => who.credentials.iter().any(|held| held.id == *id),
        };
        let is_exempt = self.switches.has(Switches::SKIP_ACL)
            || who.credentials.iter().any(|held| held.scheme == "super");
        let is_granted = node.acl.iter().any(|grant| grant.0 & perm != 0 && is_named(grant));
        ensure(is_exempt || is_granted, -102).map(|()| node)
    }
}

/// The single write that an operation of a multi amounts to.
fn as_in_multi<'a>(write: &Write<'a>) -> Outcome<Write<'a>> {
    use ringkeeper_protocol::OpCode::{Create as Plain, CreateContainer, CreateTtl};
    ensure(write.path().is_some(), -5)?;
    let create = match write {
        Write::Create(create) => create,
        Write::SetAcl { .. } => return Err(-5),
        other => return Ok(other.clone()),
    };
    let opcode = match (create.opcode, create.flags) {
        (_, 4) => CreateContainer,
        (CreateTtl, 5 | 6) => CreateTtl,
        (CreateTtl, _) => Plain,
        (opcode, 0..=3) => opcode,
        _ => return Err(-5),
    };
    Ok(Write::Create(Create { opcode, ..create.clone() }))
}
