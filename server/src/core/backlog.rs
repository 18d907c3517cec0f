//! A core's place in the feed. It follows for only a slice of each turn, so that however much a
//! change costs it, pings and timers get their turn.
//!
//! A core that runs out of time is behind, and may serve no reads. Nothing more is published until
//! it has caught up, and then only as much at a time as it proves able to take.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::bus::{Bus, FEED_CAPACITY};
use super::doorbell::Sleep;
use crate::io::Io;
use crate::messages::Feed;
use crate::shard::Shard;
use crate::time::{Moment, millis};

const SLICE: Duration = millis(20);

/// What one core has yet to follow, and how long it may go on in this turn.
pub(super) struct Backlog {
    core: usize,
    bus: Arc<Bus>,
    /// How much of the feed the shard has finished with.
    taken: u64,
    unfinished: Option<Arc<Feed>>,
    /// Of this turn's slice.
    time_left: Duration,
    /// What the core's mailbox holds as its window.
    window: usize,
}

impl Backlog {
    pub fn new(core: usize, bus: Arc<Bus>) -> Self {
        let (time_left, window) = (SLICE, FEED_CAPACITY);
        Backlog { core, bus, taken: 0, unfinished: None, time_left, window }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        let published = self.bus.published();
        let missed = self.bus.mailboxes[self.core].missed.load(Ordering::Acquire);
        published.saturating_sub(missed) == self.taken
    }

    pub fn begin_turn(&mut self) {
        self.time_left = SLICE;
    }

    /// Says whether the shard now has all that is published. If not, it knows that it is behind.
    #[inline]
    pub fn catch_up(&mut self, shard: &mut Shard, io: &impl Io, now: Moment) -> bool {
        self.is_empty() || self.follow(shard, io, now)
    }

    fn follow(&mut self, shard: &mut Shard, io: &impl Io, now: Moment) -> bool {
        let end = io.now() + self.time_left;
        let mut is_behind = true;
        while is_behind && !self.time_left.is_zero() {
            let feed = self.unfinished.take().or_else(|| self.bus.mailboxes[self.core].feed.pop());
            let feed = feed.expect("it was queued before it was counted");
            if matches!(*feed, Feed::Moved(to) if to.index() == self.core) {
                let convoy = self.bus.mailboxes[self.core].convoy.pop();
                shard.adopt(convoy.expect("it was queued before its place in the feed"), now);
            }
            match shard.handle_feed(&feed, now) {
                true => self.taken += 1,
                false => self.unfinished = Some(feed),
            }
            self.time_left = end - io.now();
            is_behind = !self.is_empty();
        }
        shard.set_behind(is_behind, now);
        self.set_window(if is_behind { 0 } else { (self.window * 2).clamp(1, FEED_CAPACITY) });
        !is_behind
    }

    fn set_window(&mut self, window: usize) {
        if std::mem::replace(&mut self.window, window) != window {
            self.bus.mailboxes[self.core].window.store(window, Ordering::Relaxed);
            self.bus.mailboxes[0].wake(Sleep::Deep);
        }
    }
}
