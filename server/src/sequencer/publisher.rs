//! What has been applied, on its way to the shards.
//!
//! With an audit log, no shard learns of a change until its lines are flushed, so none can
//! acknowledge it sooner.

use std::collections::VecDeque;
use std::time::Duration;

use ringkeeper_storage::State;
use ringkeeper_storage::changes::ChangeList;

use super::audit_log;
use crate::messages::{Feed, Service};
use crate::time::Moment;

/// Apply stops while this many change lists wait for a shard that lags, or for the audit log.
const MAX_UNPUBLISHED: usize = 64;
/// While this much waits for the audit log, no new entry is taken. So no line is ever dropped.
const MAX_UNWRITTEN_BYTES: usize = 64 << 20;

/// The unpublished feed, and the audit lines that hold it back.
#[derive(Default)]
pub(super) struct Publisher {
    /// Each with how many groups of lines must be flushed before it.
    feed: VecDeque<(u64, Feed)>,
    unwritten: String,
    flushed_groups: u64,
    flushing_since: Option<Moment>,
}

impl Publisher {
    pub fn len(&self) -> usize {
        self.feed.len()
    }

    pub fn has_room_for_changes(&self) -> bool {
        self.feed.len() < MAX_UNPUBLISHED
    }

    pub fn has_room_for_lines(&self) -> bool {
        self.unwritten.len() < MAX_UNWRITTEN_BYTES
    }

    /// With an audit log, `audit` has the wall clock, and whether no client asked for the entry.
    pub fn push_changes(&mut self, list: ChangeList, audit: Option<(i64, bool)>) {
        let before = self.unwritten.len();
        audit.inspect(|&(wall_ms, is_own)| {
            audit_log::add_lines(&mut self.unwritten, &list, is_own, wall_ms)
        });
        let next_group = self.flushed_groups + 1 + u64::from(self.flushing_since.is_some());
        let needed = if self.unwritten.len() == before { 0 } else { next_group };
        self.feed.push_back((needed, Feed::Changes(list)));
    }

    pub fn push_state(&mut self, state: &State) {
        self.feed.push_back((0, Feed::Replace { tree: state.tree().clone(), zxid: state.zxid() }));
    }

    pub fn push_service(&mut self, service: Service) {
        self.feed
            .pop_back_if(|(_, last)| matches!(last, Feed::Service(it) if it.mode == service.mode));
        self.feed.push_back((0, Feed::Service(service)));
    }

    pub fn has_feed(&self) -> bool {
        self.feed.front().is_some_and(|(needed, _)| *needed <= self.flushed_groups)
    }

    pub fn next_feed(&mut self) -> Option<Feed> {
        self.feed.pop_front_if(|(needed, _)| *needed <= self.flushed_groups).map(|(_, feed)| feed)
    }

    /// There is no timer: whatever arrives during one flush is the next group.
    pub fn next_lines(&mut self, now: Moment) -> Option<String> {
        (self.flushing_since.is_none() && !self.unwritten.is_empty()).then(|| {
            self.flushing_since = Some(now);
            std::mem::take(&mut self.unwritten)
        })
    }

    pub fn note_lines_flushed(&mut self) {
        assert!(self.flushing_since.take().is_some(), "one group is in flight at a time");
        self.flushed_groups += 1;
    }

    pub fn has_flushed_all_lines(&self) -> bool {
        self.flushing_since.is_none() && self.unwritten.is_empty()
    }

    pub fn flush_duration(&self, now: Moment) -> Duration {
        self.flushing_since.map_or(Duration::ZERO, |since| now - since)
    }
}
