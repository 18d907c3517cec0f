//! When an open loop's operations are due.

use std::time::{Duration, Instant};

const NANOS_PER_SECOND: u128 = 1_000_000_000;

/// Evenly spaced slots, dealt to the sessions in turn. A late operation keeps its slot, so a stall
/// shows in the latency of everything that was due during it.
#[derive(Clone, Copy, Debug)]
pub struct Schedule {
    pub start: Instant,
    pub rate: u64,
    pub sessions: u64,
}

impl Schedule {
    /// When the session's operation of that number is due.
    pub fn due(&self, session: u64, number: u64) -> Instant {
        let slot = u128::from(number * self.sessions + session);
        self.start + Duration::from_nanos((slot * NANOS_PER_SECOND / u128::from(self.rate)) as u64)
    }

    /// How many of the session's operations are due before `end`.
    pub fn due_before(&self, session: u64, end: Instant) -> u64 {
        let slots =
            ((end - self.start).as_nanos() * u128::from(self.rate)).div_ceil(NANOS_PER_SECOND);
        (slots as u64).saturating_sub(session).div_ceil(self.sessions)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sessions_share_the_rate_exactly() {
        let start = Instant::now();
        let end = start + Duration::from_secs(3);
        for (rate, sessions) in [(1, 7), (1000, 1), (999_983, 64)] {
            let schedule = Schedule { start, rate, sessions };
            let mut total = 0;
            for session in 0..sessions {
                let count = schedule.due_before(session, end);
                assert!(schedule.due(session, count) >= end);
                assert!(count == 0 || schedule.due(session, count - 1) < end);
                total += count;
            }
            assert_eq!(total, 3 * rate);
        }
    }
}
