//! What the process that holds the lock tells the supervisor.

use std::io::{self, Read, Write};
use std::time::Duration;

use nix::time::ClockId;
use ringkeeper_recipes::Deadlines;

use super::signals::Received;

/// A clock that both processes read alike, and that runs on while the machine sleeps.
pub fn now() -> Duration {
    ClockId::CLOCK_BOOTTIME.now().map_or(Duration::MAX, Duration::from)
}

/// When the command must be stopped, and a signal to pass on.
pub struct Order {
    pub stop: Duration,
    pub revoke: Duration,
    pub signal: Option<Received>,
}

impl Order {
    pub fn new(deadlines: Deadlines, signal: Option<Received>) -> Self {
        // In this order, a pause between the two readings makes a deadline earlier, never later.
        let (shared_now, own_now) = (now(), tokio::time::Instant::now());
        let convert = |deadline: tokio::time::Instant| {
            shared_now.saturating_add(deadline.duration_since(own_now))
        };
        Self { stop: convert(deadlines.stop), revoke: convert(deadlines.revoke), signal }
    }

    pub fn send(&self, pipe: &mut impl Write) -> io::Result<()> {
        let words = [
            self.stop.as_millis() as u64,
            self.revoke.as_millis() as u64,
            self.signal.map_or(0, |signal| signal.number as u64),
            self.signal.is_some_and(|signal| signal.is_from_keyboard).into(),
        ];
        pipe.write_all(words.map(u64::to_le_bytes).as_flattened())
    }

    pub fn receive(pipe: &mut impl Read) -> io::Result<Self> {
        let mut words = [[0; 8]; 4];
        pipe.read_exact(words.as_flattened_mut())?;
        let [stop, revoke, number, keyboard] = words.map(u64::from_le_bytes);
        let signal = Received { number: number as i32, is_from_keyboard: keyboard != 0 };
        Ok(Self {
            stop: Duration::from_millis(stop),
            revoke: Duration::from_millis(revoke),
            signal: (number != 0).then_some(signal),
        })
    }
}
