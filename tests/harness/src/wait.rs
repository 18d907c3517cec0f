//! Waiting on conditions.

use std::thread;
use std::time::{Duration, Instant};

/// How long anything may take before a test fails. Far above the usual, for a loaded machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Calls `probe` until it gives a value or `limit` has passed.
pub fn poll<T>(limit: Duration, mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let started = Instant::now();
    loop {
        let found = probe();
        if found.is_some() || started.elapsed() > limit {
            return found;
        }
        thread::sleep(Duration::from_millis(10));
    }
}

/// Calls `probe` until it gives a value, and panics after [`PATIENCE`].
#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    match poll(PATIENCE, probe) {
        Some(found) => found,
        None => panic!("gave up waiting for {what}"),
    }
}

/// Calls `holds` until it is true, and panics after [`PATIENCE`].
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}
