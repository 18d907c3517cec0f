//! Pipelined writes that show if one is lost, repeated, reordered or half applied.

use std::io;
use std::ops::RangeInclusive;

use ringkeeper_harness::{Client, op};
use ringkeeper_protocol::Request;

use super::load::{Work, attempt};

const IN_FLIGHT: i32 = 4;
const CHILDREN_KEPT: i32 = 8;

/// Write number `n` puts `n` in the writer's node, which makes that its version too, and slides a
/// window of children up to the one named `n`.
pub struct Writer {
    path: String,
    acknowledged: i32,
    sent: i32,
}

impl Writer {
    pub fn new(client: &mut Client, path: &str) -> Writer {
        client.ok(&op::create(path, b"0"));
        Writer { path: path.to_owned(), acknowledged: 0, sent: 0 }
    }

    fn write<'a>(&self, number: i32, text: &'a str) -> Request<'a> {
        let child = |number| format!("{}/{number}", self.path);
        let delete = (number > CHILDREN_KEPT).then(|| op::delete(&child(number - CHILDREN_KEPT)));
        let create = op::create(&child(number), &[b'x'; 200]);
        op::multi([op::set(&self.path, text.as_bytes()), create].into_iter().chain(delete))
    }

    /// Returns the number of the last write that shows.
    fn read_back(&self, client: &mut Client, allowed: RangeInclusive<i32>) -> io::Result<i32> {
        let node = attempt(client, &op::get(&self.path))?;
        let number = node.stat().version;
        assert!(allowed.contains(&number), "{} has {number} writes, not {allowed:?}", self.path);
        assert_eq!(node.text(), number.to_string(), "each write is applied once, in order");
        let first = (number - CHILDREN_KEPT).max(0) + 1;
        let mut window: Vec<String> = (first..=number).map(|child| child.to_string()).collect();
        window.sort();
        assert_eq!(attempt(client, &op::children(&self.path))?.names(), window);
        Ok(number)
    }
}

impl Work for Writer {
    fn step(&mut self, client: &mut Client) -> io::Result<()> {
        for _ in 0..IN_FLIGHT {
            self.sent += 1;
            client.send(&self.write(self.sent, &self.sent.to_string()))?;
        }
        while self.acknowledged < self.sent {
            assert_eq!(client.receive()?.error(), None);
            self.acknowledged += 1;
        }
        self.read_back(client, self.sent..=self.sent).map(drop)
    }

    fn audit(&mut self, client: &mut Client) -> io::Result<()> {
        attempt(client, &op::sync())?;
        self.sent = self.read_back(client, self.acknowledged..=self.sent)?;
        self.acknowledged = self.sent;
        Ok(())
    }
}
