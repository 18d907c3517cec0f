//! A client's side of the lock. Each time it draws a recipe: the stock one, with a watch on its
//! predecessor, or the one that uses `granted`; and whether to share the lock.

use std::collections::BTreeSet;

use ringkeeper_protocol::contender::{self, MUTEX_NODES, READ_NODES};
use ringkeeper_protocol::virtual_child::{self, GRANTED};
use ringkeeper_protocol::*;

use crate::client::create;
use crate::history::History;
use crate::queue::{Grant, LOCK, Release};
use crate::world::{FAULTY_PERIOD, Outside, Time};

/// One request of a recipe.
pub enum LockStep {
    Create,
    List,
    Watch(String),
    Restore,
    Release(String),
    Repeat(String),
}

/// Requests to send, in order.
pub type Requests = Vec<(LockStep, Request<'static>)>;

/// How far a client has come with its present nodes.
#[derive(Clone, Default, PartialEq)]
enum Phase {
    #[default]
    Idle,
    /// It may have nodes that it does not know of.
    Unsure,
    Asking,
    Watching(String),
    Holding,
}

/// One client's lock.
#[derive(Default)]
pub struct Lock {
    client: usize,
    session: SessionId,
    phase: Phase,
    is_direct: bool,
    nodes: Vec<String>,
    /// Released, and not known to be gone. They are never taken again.
    released: BTreeSet<String>,
    watched: BTreeSet<String>,
    asked_at: Time,
    pub granted_at: Time,
}

impl Lock {
    pub fn new(client: usize) -> Self {
        Lock { client, ..Lock::default() }
    }

    fn list(&mut self) -> (LockStep, Request<'static>) {
        self.phase = Phase::Asking;
        (LockStep::List, Request::read(OpCode::GetChildren, LOCK, false))
    }

    /// Asks for the lock, or releases it. Now and then it gives up waiting.
    pub fn act(&mut self, release: Release, outside: &mut Outside) -> Requests {
        let gives_up = outside.now < FAULTY_PERIOD && outside.rng.u8(..30) == 0;
        match self.phase {
            Phase::Idle if self.released.is_empty() => self.join(outside),
            Phase::Unsure => vec![self.list()],
            Phase::Holding => self.release(release, outside),
            Phase::Watching(_) if gives_up => self.release(release, outside),
            _ => Vec::new(),
        }
    }

    fn join(&mut self, outside: &mut Outside) -> Requests {
        self.is_direct = outside.rng.u8(..4) != 0;
        let markers = if outside.rng.u8(..4) == 0 { READ_NODES } else { MUTEX_NODES };
        let markers = &markers[..if self.is_direct { outside.rng.usize(1..=2) } else { 1 }];
        let path = |marker| format!("{LOCK}/{}-{marker}", self.session);
        let creates =
            markers.iter().map(|it| create(path(it), b"", CreateMode::EphemeralSequential));
        vec![(LockStep::Create, Request::Multi(creates.collect())), self.list()]
    }

    fn release(&mut self, release: Release, outside: &mut Outside) -> Requests {
        outside.history.queue.release(&self.nodes[0], release, outside.now);
        self.phase = Phase::Idle;
        self.released.extend(self.nodes.iter().cloned());
        let request = |node: String| {
            let path =
                if self.is_direct { virtual_child::path(&node, GRANTED) } else { node.clone() };
            (LockStep::Release(node), Request::delete(path))
        };
        self.nodes.drain(..).map(request).collect()
    }

    /// A disconnected client must assume that it has lost the lock.
    pub fn disconnected(&mut self, history: &mut History) {
        self.watched.clear();
        match self.phase {
            Phase::Holding => history.queue.warn(&self.nodes[0]),
            Phase::Asking => self.phase = Phase::Unsure,
            _ => {}
        }
    }

    pub fn connected(&mut self, session: SessionId, outside: &mut Outside) -> Requests {
        if session != self.session {
            *self = Lock { session, granted_at: self.granted_at, ..Lock::new(self.client) };
        }
        let repeat =
            |node: &String| (LockStep::Repeat(node.clone()), Request::delete(node.clone()));
        let mut requests = Vec::from_iter(self.released.iter().map(repeat));
        match &self.phase {
            Phase::Watching(path) if self.is_direct && outside.rng.bool() => {
                self.watched.insert(path.clone());
                // As a data watch, or as an exists watch.
                let mut lists = vec![Some(Vec::new()); 3];
                lists[outside.rng.usize(..2)] = Some(vec![Some(path.clone().into())]);
                let request = Request::SetWatches(SetWatches { relative_zxid: Zxid(0), lists });
                requests.push((LockStep::Restore, request));
            }
            Phase::Watching(_) => self.phase = Phase::Unsure,
            _ => {}
        }
        requests
    }

    pub fn notified(
        &mut self,
        event: WatchEvent<'_>,
        zxid: Zxid,
        outside: &mut Outside,
    ) -> Requests {
        let (path, now) = (event.path.into_owned(), outside.now);
        assert!(self.watched.remove(&path), "an event came before the reply that set its watch");
        match event.kind {
            EventType::NodeCreated => outside
                .history
                .check_delay(self.asked_at.max(outside.history.queue.released_at), now),
            _ => outside.history.notified(zxid, now),
        }
        match event.kind {
            _ if self.phase != Phase::Watching(path) => {}
            EventType::NodeCreated => self.take(zxid, true, outside),
            _ if self.is_direct => {
                panic!("a connected session lost its ephemeral {}", self.nodes[0])
            }
            _ => return vec![self.list()],
        }
        Vec::new()
    }

    fn take(&mut self, zxid: Zxid, is_direct: bool, outside: &mut Outside) {
        let grant = Grant { client: self.client, node: &self.nodes[0], zxid, is_direct };
        outside.history.grant(grant, outside.now);
        (self.phase, self.granted_at) = (Phase::Holding, outside.now);
    }

    pub fn answered(
        &mut self,
        step: LockStep,
        header: ReplyHeader,
        mut body: Reader<'_>,
        outside: &mut Outside,
    ) -> Requests {
        let is_found = header.err == 0;
        assert!(is_found || header.err == ErrorCode::NoNode.code(), "error {}", header.err);
        match step {
            LockStep::List => {
                let names = body.list(Reader::text).unwrap().into_iter().flatten().flatten();
                return self.take_place(&Vec::from_iter(names), header.zxid, outside);
            }
            LockStep::Watch(_) if !is_found && !self.is_direct => return vec![self.list()],
            LockStep::Watch(path) => {
                self.watched.insert(path.clone());
                (self.phase, self.asked_at) = (Phase::Watching(path), outside.now);
                if is_found && self.is_direct {
                    self.take(header.zxid, true, outside);
                }
            }
            LockStep::Create => {
                let opcode = MultiHeader::decode(&mut body).unwrap().opcode;
                assert_eq!(opcode, OpCode::Create2.code(), "a lock's create failed")
            }
            LockStep::Restore => assert!(is_found),
            LockStep::Release(node) => assert!(self.released.remove(&node) && is_found),
            LockStep::Repeat(node) => {
                self.released.remove(&node);
                if is_found && outside.history.queue.was_overtaken(&node) {
                    outside.history.count("releases lost after their grants");
                }
            }
        }
        Vec::new()
    }

    fn take_place(
        &mut self,
        names: &[impl AsRef<str>],
        zxid: Zxid,
        outside: &mut Outside,
    ) -> Requests {
        let (line, prefix) = (contender::line_up(names), format!("{}-", self.session));
        let mut own = (0..line.len()).filter(|&place| line[place].name.starts_with(&prefix));
        let (place, second) = (own.next(), own.next());
        // It had no node before the last create, so only a fenced write could add one.
        assert_eq!(second, None, "a write from an old connection was applied after the resume");
        let Some(place) = place else {
            assert!(
                self.nodes.is_empty(),
                "a connected session lost its ephemeral {:?}",
                self.nodes
            );
            return self.join(outside);
        };
        let mut nodes =
            Vec::from_iter(names.iter().map(AsRef::as_ref).filter(|it| it.starts_with(&prefix)));
        nodes.sort_by_key(|name| &name[name.len() - 10..]);
        self.nodes = nodes.into_iter().map(|name| format!("{LOCK}/{name}")).collect();
        let (opcode, path) = match contender::blocker(&line, place) {
            None => {
                self.take(zxid, false, outside);
                return Vec::new();
            }
            Some(_) if self.is_direct => {
                (OpCode::Exists, virtual_child::path(&self.nodes[0], GRANTED))
            }
            Some(ahead) => (OpCode::GetData, format!("{LOCK}/{}", ahead.name)),
        };
        vec![(LockStep::Watch(path.clone()), Request::read(opcode, path, true))]
    }
}
