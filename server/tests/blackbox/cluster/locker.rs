//! Contenders for one lock, and a referee outside the cluster who sees who holds it.

use std::io;
use std::sync::{Arc, Mutex};

use ringkeeper_harness::{Client, op};
use ringkeeper_protocol::{CreateMode, Request, SessionId, Zxid};

use crate::support::load::{Work, attempt};

#[derive(Default)]
struct Referee {
    holder: Option<SessionId>,
    /// The latest fencing token, and whose it was.
    latest: (Zxid, SessionId),
    /// The least and the most that the guarded counter can be.
    acknowledged: i32,
    sent: i32,
}

/// Clones contend for the same lock. No session ends, so no holder may ever be overtaken.
#[derive(Clone)]
pub struct Locker(Arc<Mutex<Referee>>);

impl Locker {
    pub fn new(client: &mut Client) -> Locker {
        client.all_ok(&[op::create("/lock", b""), op::create("/counter", b"")]);
        Locker(Arc::default())
    }

    /// This session's place in the queue, which a lost connection may have left behind.
    fn enqueue(client: &mut Client) -> io::Result<String> {
        let mine = Request::GetEphemerals { prefix: op::text("/lock/") };
        match &attempt(client, &mine)?.names()[..] {
            [] => {
                let create = op::create_as(CreateMode::EphemeralSequential, "/lock/", b"");
                Ok(attempt(client, &create)?.text())
            }
            [node] => Ok(node.clone()),
            nodes => panic!("one create made {nodes:?}"),
        }
    }

    fn wait_for_turn(client: &mut Client, node: &str) -> io::Result<()> {
        loop {
            let queue = attempt(client, &op::children("/lock"))?.names();
            let place = queue.iter().position(|name| node.ends_with(name)).expect("its own node");
            if place == 0 {
                return Ok(());
            }
            let ahead = client.call(&op::watch(&format!("/lock/{}", queue[place - 1])))?;
            if ahead.error().is_none() && client.next_event().is_err() {
                // A long queue and a lost member are equally silent. Only the first answers this.
                attempt(client, &op::sync())?;
            }
        }
    }

    fn enter(&self, token: Zxid, session: SessionId) {
        let mut referee = self.0.lock().unwrap();
        assert_eq!(referee.holder.unwrap_or(session), session, "two sessions hold the lock");
        let again = referee.latest == (token, session);
        assert!(again || token > referee.latest.0, "token {token} follows {}", referee.latest.0);
        (referee.holder, referee.latest) = (Some(session), (token, session));
    }

    fn increment(&self, client: &mut Client) -> io::Result<()> {
        let version = attempt(client, &op::get("/counter"))?.stat().version;
        {
            let mut referee = self.0.lock().unwrap();
            assert!((referee.acknowledged..=referee.sent).contains(&version), "the counter jumped");
            referee.sent = version + 1;
        }
        attempt(client, &op::set_if("/counter", b"", version))?;
        self.0.lock().unwrap().acknowledged = version + 1;
        Ok(())
    }
}

impl Work for Locker {
    fn step(&mut self, client: &mut Client) -> io::Result<()> {
        let node = Locker::enqueue(client)?;
        Locker::wait_for_turn(client, &node)?;
        self.enter(attempt(client, &op::exists(&node))?.stat().czxid, client.id());
        self.increment(client)?;
        self.0.lock().unwrap().holder = None;
        attempt(client, &op::delete(&node)).map(drop)
    }

    /// Finishes a turn that was cut short, so that nobody waits behind a client that has stopped.
    fn audit(&mut self, client: &mut Client) -> io::Result<()> {
        attempt(client, &op::sync())?;
        self.step(client)
    }
}
