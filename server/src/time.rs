//! Time as a value, so that logic can run on a virtual clock.

use std::ops::{Add, Sub};
use std::time::Duration;

use rkyv::{Archive, Deserialize, Serialize};

/// A reading of this process's monotonic clock.
#[derive(
    Archive, Serialize, Deserialize, Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord,
)]
pub struct Moment {
    micros: u64,
}

impl Moment {
    pub const START: Moment = Moment { micros: 0 };
    pub const NEVER: Moment = Moment { micros: u64::MAX };
}

impl Add<Duration> for Moment {
    type Output = Moment;

    fn add(self, duration: Duration) -> Moment {
        Moment { micros: self.micros.saturating_add(duration.as_micros() as u64) }
    }
}

impl Sub<Duration> for Moment {
    type Output = Moment;

    fn sub(self, duration: Duration) -> Moment {
        Moment { micros: self.micros.saturating_sub(duration.as_micros() as u64) }
    }
}

/// Zero if `earlier` is in fact later.
impl Sub for Moment {
    type Output = Duration;

    fn sub(self, earlier: Moment) -> Duration {
        Duration::from_micros(self.micros.saturating_sub(earlier.micros))
    }
}

pub const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// Lets a warning through at most once a second.
#[derive(Default)]
pub struct Throttle {
    next: Moment,
}

impl Throttle {
    pub fn allows(&mut self, now: Moment) -> bool {
        let is_due = now >= self.next;
        if is_due {
            self.next = now + millis(1000);
        }
        is_due
    }
}
