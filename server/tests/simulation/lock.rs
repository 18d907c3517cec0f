//! The client's side of the usual lock recipe, with a watch on the predecessor.

use ringkeeper_protocol::*;

use crate::client::{Client, Purpose, create};
use crate::world::{Outside, Time};

/// One request of the recipe.
pub enum LockStep {
    List,
    Create,
    Watch,
    Verify(String),
    Release,
}

/// Where a client is in the recipe.
#[derive(Default)]
pub struct Lock {
    is_busy: bool,
    is_watching: bool,
    holding: Option<String>,
    pub granted_at: Time,
}

impl Lock {
    pub fn notified(&mut self) {
        assert!(self.is_watching, "an event came before the reply that set its watch");
        self.is_watching = false;
    }
}

impl Client {
    fn lock_request(&mut self, step: LockStep, request: &Request<'_>, outside: &mut Outside) {
        self.lock.is_busy = true;
        self.ask(Purpose::Lock(step), request, outside);
    }

    pub fn use_lock(&mut self, outside: &mut Outside) {
        if self.lock.is_busy || self.lock.is_watching {
            return;
        }
        let Some(path) = self.lock.holding.take() else {
            return self.lock_request(
                LockStep::List,
                &Request::Read(Read::new(OpCode::GetChildren, "/lock", false)),
                outside,
            );
        };
        outside.history.let_go(self.id);
        self.lock_request(
            LockStep::Release,
            &Request::Write(Write::Delete { path: Some(path.into()), version: -1 }),
            outside,
        );
    }

    /// A disconnected client must assume that it has lost the lock. It finds its node again later.
    pub fn lose_lock(&mut self, outside: &mut Outside) {
        outside.history.let_go(self.id);
        self.lock = Lock { granted_at: self.lock.granted_at, ..Lock::default() };
    }

    pub fn advance_lock(
        &mut self,
        step: LockStep,
        header: ReplyHeader,
        mut body: Reader<'_>,
        outside: &mut Outside,
    ) {
        self.lock.is_busy = false;
        match step {
            LockStep::List => {
                let names = body.list(Reader::text).unwrap().into_iter().flatten().flatten();
                self.take_place(names.map(|name| format!("/lock/{name}")).collect(), outside);
            }
            LockStep::Watch => self.lock.is_watching = header.err == 0,
            LockStep::Verify(path) => {
                assert_eq!(header.err, 0, "a connected session lost its ephemeral {path}");
                outside.history.grant(
                    self.id,
                    Stat::decode(&mut body).unwrap().czxid,
                    header.zxid,
                    outside.now,
                );
                (self.lock.holding, self.lock.granted_at) = (Some(path), outside.now);
            }
            LockStep::Create | LockStep::Release => {
                assert_eq!(header.err, 0, "a lock's write failed")
            }
        }
    }

    fn take_place(&mut self, mut queue: Vec<String>, outside: &mut Outside) {
        queue.sort_by(|a, b| a[a.len() - 10..].cmp(&b[b.len() - 10..]));
        let prefix = format!("/lock/{}-", self.session());
        let mut own = (0..queue.len()).filter(|&place| queue[place].starts_with(&prefix));
        let (place, second) = (own.next(), own.next());
        // The list showed no node before the last create, so only a fenced write could add one.
        assert_eq!(second, None, "a write from an old connection was applied after the resume");
        match place {
            None => self.lock_request(
                LockStep::Create,
                &Request::Write(create(&prefix, b"", CreateMode::EphemeralSequential)),
                outside,
            ),
            Some(0) => {
                let exists = Request::Read(Read::new(OpCode::Exists, &queue[0], false));
                self.lock_request(LockStep::Verify(queue[0].clone()), &exists, outside);
            }
            Some(place) => self.lock_request(
                LockStep::Watch,
                &Request::Read(Read::new(OpCode::GetData, &queue[place - 1], true)),
                outside,
            ),
        }
    }
}
