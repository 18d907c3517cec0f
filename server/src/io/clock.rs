//! The real clocks.

use std::time::Instant;

use crate::time::Moment;

/// Counts from the start of the process.
#[derive(Clone, Copy)]
pub struct Clock(Instant);

impl Clock {
    pub fn start() -> Self {
        Clock(Instant::now())
    }

    pub fn now(self) -> Moment {
        Moment::START + self.0.elapsed()
    }
}

pub fn wall_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}
