//! The real clocks.

use std::sync::LazyLock;
use std::time::Instant;

use crate::time::Moment;

/// Counts from its first reading.
#[inline]
pub fn now() -> Moment {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    Moment::START + START.elapsed()
}

pub fn wall_ms() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}
