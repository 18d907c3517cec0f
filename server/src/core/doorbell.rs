//! How a core that is about to sleep and a thread that has work for it never miss each other.
//!
//! `tests/wake_ups.rs` compiles this file against `loom`'s atomics, and tries every interleaving.

use super::atomic::{AtomicU8, Ordering, fence};

/// How readily a core wants to be woken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Sleep {
    Awake,
    /// It has watches, so any change may concern it.
    Light,
    /// It will catch up when a request arrives, so only what is addressed to it need wake it.
    Deep,
}

/// One core's state of sleep. It starts awake.
#[derive(Default)]
pub struct Doorbell(AtomicU8);

impl Doorbell {
    /// The core must look at its queues once more after this, before it sleeps.
    pub fn set_sleep(&self, sleep: Sleep) {
        self.0.store(sleep as u8, Ordering::Relaxed);
        fence(Ordering::SeqCst);
    }

    /// Calls `wake` if the core sleeps no more deeply than `depth`, and nobody else has. Says
    /// whether the core will now look at what was queued before this call.
    pub fn ring(&self, depth: Sleep, wake: impl FnOnce()) -> bool {
        // Pairs with the fence above: either the core sees what was queued, or we see it asleep.
        fence(Ordering::SeqCst);
        let (sleep, awake) = (self.0.load(Ordering::Relaxed), Sleep::Awake as u8);
        if sleep > depth as u8 {
            return false;
        }
        if sleep != awake && self.0.swap(awake, Ordering::Relaxed) != awake {
            wake();
        }
        true
    }
}
