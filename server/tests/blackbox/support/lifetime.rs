//! Timing things that end unless renewed, in ways that a slow machine cannot upset.
//!
//! A lifetime is measured from before its renewal was sent to after its end was heard, so delays
//! only lengthen it. An attempt that a stall cut short proves nothing, and is made again.

use std::thread;
use std::time::{Duration, Instant};

use ringkeeper_harness::{Client, Server, op, wait_for, wait_until};
use ringkeeper_protocol::{ConnectRequest, EventType, Request};

pub struct Lifetime {
    pub client: Client,
    pub renewed: Instant,
}

impl Lifetime {
    /// That of a session of `timeout`, which owns the ephemeral node `path`.
    pub fn of_session(server: &Server, path: &str, timeout: Duration) -> Lifetime {
        // The timeout is shortened last, so that it cannot run out before the node is there.
        let mut first = server.client();
        first.ok(&op::ephemeral(path));
        let timeout_ms = timeout.as_millis() as i32;
        let shorten = ConnectRequest { timeout_ms, ..first.resume_request() };
        let renewed = Instant::now();
        let client = wait_for("a resume", || Client::handshake(server.address(), &shorten).ok());
        Lifetime { client, renewed }
    }

    /// Repeats `request` for `duration`, and says whether it succeeded to the end.
    pub fn renew(&mut self, request: &Request, duration: Duration) -> bool {
        let started = Instant::now();
        while started.elapsed() < duration {
            let sent = Instant::now();
            if !self.client.call(request).is_ok_and(|reply| reply.error().is_none()) {
                return false;
            }
            self.renewed = sent;
            thread::sleep(Duration::from_millis(50));
        }
        true
    }

    #[track_caller]
    pub fn assert_lasted(&self, least: Duration) {
        let lasted = self.renewed.elapsed();
        assert!(lasted >= least, "it ended {lasted:?} after its renewal, not {least:?}");
    }
}

/// `request` keeps a session alive past its timeout, and silence then ends it, never early.
pub fn assert_renews(server: &Server, path: &str, request: &Request, timeout: Duration) {
    let mut witness = server.client();
    wait_until("a session to outlive its timeout", || {
        let mut session = Lifetime::of_session(server, path, timeout);
        let outlived = session.renew(request, timeout * 5 / 4);
        wait_until_deleted(&mut witness, path);
        session.assert_lasted(timeout);
        assert_eq!(session.client.connection.until_closed(), b"");
        assert!(
            wait_for("an answer", || session.client.resume(server.address()).ok()).is_expired()
        );
        outlived
    });
}

/// Returns once `path` does not exist. The client must have no other watch.
pub fn wait_until_deleted(client: &mut Client, path: &str) {
    client.ok(&op::sync());
    while client.error(&op::watch(path)).is_none() {
        if client.next_event().unwrap().kind == EventType::NodeDeleted {
            return;
        }
    }
    // The watch that is left would report the path's next creation.
    client.ok(&Request::RemoveWatches { path: op::text(path), kind: 2 });
}
