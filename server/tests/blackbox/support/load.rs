//! Clients that work in the background, and keep their sessions through any fault.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ringkeeper_harness::{Client, Connection, PATIENCE, Reply, wait_for, wait_until};
use ringkeeper_protocol::Request;

/// A job that panics when the servers break a promise.
pub trait Work: Send + 'static {
    fn step(&mut self, client: &mut Client) -> io::Result<()>;

    /// Runs on each new connection, and once more at the end.
    fn audit(&mut self, client: &mut Client) -> io::Result<()>;
}

/// A request that may lose its connection, but must not be answered with an error.
pub fn attempt(client: &mut Client, request: &Request) -> io::Result<Reply> {
    let reply = client.call(request)?;
    assert_eq!(reply.error(), None, "{request:?} failed");
    Ok(reply)
}

pub struct Load {
    /// How long a client waits for a silent server before it tries the next.
    patience: Duration,
    stop: Arc<AtomicBool>,
    workers: Vec<(Arc<AtomicU64>, JoinHandle<u32>)>,
}

impl Load {
    pub fn new(patience: Duration) -> Load {
        Load { patience, stop: Arc::default(), workers: Vec::new() }
    }

    /// Starts `work` on the first of `addresses`. It moves on when a connection fails.
    pub fn add(&mut self, addresses: &[SocketAddr], work: impl Work) {
        let worker = Worker {
            client: Client::connect(addresses[0]),
            addresses: addresses.to_vec(),
            patience: self.patience,
            lost_connections: 0,
        };
        let steps = Arc::<AtomicU64>::default();
        let (counter, stop) = (Arc::clone(&steps), Arc::clone(&self.stop));
        self.workers.push((steps, thread::spawn(move || worker.run(work, &counter, &stop))));
    }

    /// Waits until every client has made `count` more steps.
    #[track_caller]
    pub fn advance(&self, count: u64) {
        let before: Vec<u64> = self.workers.iter().map(|(steps, _)| steps.load(Relaxed)).collect();
        wait_until("every client to make progress", || {
            assert!(
                !self.workers.iter().any(|(_, thread)| thread.is_finished()),
                "a client failed"
            );
            self.workers
                .iter()
                .zip(&before)
                .all(|((steps, _), at)| steps.load(Relaxed) >= at + count)
        });
    }

    /// Ends the work with an audit, and returns how many connections were lost on the way.
    pub fn finish(mut self) -> u32 {
        self.stop.store(true, Relaxed);
        self.workers.drain(..).map(|(_, thread)| thread.join().expect("a client failed")).sum()
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
    }
}

struct Worker {
    client: Client,
    addresses: Vec<SocketAddr>,
    patience: Duration,
    lost_connections: u32,
}

impl Worker {
    fn run(mut self, mut work: impl Work, steps: &AtomicU64, stop: &AtomicBool) -> u32 {
        self.client.connection.set_timeout(self.patience);
        while !stop.load(Relaxed) {
            if work.step(&mut self.client).is_ok() {
                steps.fetch_add(1, Relaxed);
            } else {
                self.reconnect();
                self.audit(&mut work);
            }
        }
        self.audit(&mut work);
        self.lost_connections
    }

    fn audit(&mut self, work: &mut impl Work) {
        let mut patience = self.patience;
        while work.audit(&mut self.client).is_err() {
            // Perhaps it is the machine that is slow, and not the server that is gone.
            patience = PATIENCE.min(patience * 2);
            self.reconnect();
            self.client.connection.set_timeout(patience);
        }
    }

    fn reconnect(&mut self) {
        self.lost_connections += 1;
        self.client = wait_for("a server to take the session", || {
            self.addresses.rotate_left(1);
            let connection = Connection::open(self.addresses[0]).ok()?;
            connection.set_timeout(self.patience);
            Client::handshake_on(connection, &self.client.resume_request()).ok()
        });
        assert!(!self.client.is_expired(), "a live session was lost");
    }
}
