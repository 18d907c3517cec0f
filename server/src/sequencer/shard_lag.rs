//! Keeping sessions alive while one of this server's own cores is not listening.
//!
//! Each shard says up to which moment it has read its clients. Silence after that moment proves
//! nothing, so when it lies far back, the server's sessions are counted as heard from.

use std::time::Duration;

use hashbrown::HashMap;
use ringkeeper_protocol::SessionId;
use ringkeeper_storage::changes::{Change, ChangeList};
use ringkeeper_storage::command::ShardId;

use crate::time::{Moment, millis};

/// Two of a shard's heartbeats. Up to this it is not said to lag.
const USUAL_LAG: Duration = millis(200);
/// A core that has been silent for this long is hung, and must not keep dead clients' locks.
const MAX_LAG: Duration = Duration::from_secs(60);
/// Between two looks at every session, while a shard lags and while none does.
const EXCUSE_INTERVAL: Duration = millis(50);
const PRUNE_INTERVAL: Duration = Duration::from_secs(10);

/// How far each shard has read, and when it last heard from each session.
pub(super) struct ShardLag {
    /// For each shard. [`Moment::NEVER`] while it has no connections.
    heard_through: Vec<Moment>,
    /// When each session that may be connected here was last really heard from.
    heard_at: HashMap<SessionId, Moment>,
    next_excuse: Option<Moment>,
    next_prune: Moment,
}

impl ShardLag {
    pub fn new(shards: usize) -> Self {
        ShardLag {
            heard_through: vec![Moment::NEVER; shards],
            heard_at: HashMap::new(),
            next_excuse: None,
            next_prune: Moment::START,
        }
    }

    pub fn note_heartbeat(&mut self, shard: ShardId, heard_through: Moment) {
        self.heard_through[shard.index()] = heard_through;
    }

    /// Connections are on their way to `shard`, which may have had none.
    pub fn expect_heartbeats(&mut self, shard: ShardId, now: Moment) {
        self.heard_through[shard.index()] = self.heard_through[shard.index()].min(now);
    }

    pub fn note_activity(&mut self, sessions: &[SessionId], now: Moment) {
        self.heard_at.extend(sessions.iter().map(|&id| (id, now)));
    }

    /// A shard may fall behind before it learns that a session has been given to it.
    pub fn follow(&mut self, list: &ChangeList, now: Moment) {
        for change in list.changes.iter().filter(|_| list.touches_sessions) {
            match change {
                Change::Attached { session, .. } if list.origin.is_some() => {
                    self.heard_at.insert(*session, now);
                }
                Change::Attached { session, .. } | Change::SessionEnded(session) => {
                    self.heard_at.remove(session);
                }
                _ => {}
            }
        }
    }

    fn slowest(&self) -> Moment {
        self.heard_through.iter().copied().min().unwrap_or(Moment::NEVER)
    }

    /// The moment up to which a report made now is complete.
    pub fn complete_through(&self, now: Moment) -> Moment {
        now.min(self.slowest() + USUAL_LAG)
    }

    /// The sessions to count as heard from now. A client pings every third of its timeout, so one
    /// whose pings have gone unread for a quarter is still far from expiring.
    pub fn excused(
        &mut self,
        timeout_of: impl Fn(SessionId) -> Option<Duration>,
        now: Moment,
    ) -> Vec<SessionId> {
        let heard_through = self.slowest().min(now);
        let may_be_alive = |id, heard_at: Moment| {
            timeout_of(id).filter(|&timeout| heard_at + timeout > heard_through)
        };
        if now >= self.next_prune {
            self.next_prune = now + PRUNE_INTERVAL;
            self.heard_at.retain(|&id, &mut heard_at| may_be_alive(id, heard_at).is_some());
        }
        let lag = now - heard_through;
        if !(USUAL_LAG..MAX_LAG).contains(&lag) {
            self.next_excuse = None;
            return Vec::new();
        }
        // Not at first sight: after the whole process was paused, the shards need a moment too.
        if now < *self.next_excuse.get_or_insert(now + EXCUSE_INTERVAL) {
            return Vec::new();
        }
        self.next_excuse = Some(now + EXCUSE_INTERVAL);
        let at_risk = self.heard_at.iter().filter(|&(&id, &heard_at)| {
            may_be_alive(id, heard_at).is_some_and(|timeout| lag > timeout / 4)
        });
        at_risk.map(|(&id, _)| id).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// When a session of 4 s, last heard from at 0, is excused, if its shard is that far behind.
    fn excused_at(heard_through: impl Fn(u64) -> u64) -> Vec<u64> {
        let (mut lag, at) = (ShardLag::new(2), |ms| Moment::START + millis(ms));
        lag.note_activity(&[SessionId(1)], at(0));
        let is_excused = |&ms: &u64| {
            lag.note_heartbeat(ShardId(1), at(heard_through(ms)));
            !lag.excused(|_| Some(millis(4000)), at(ms)).is_empty()
        };
        (0..100_000).step_by(100).filter(is_excused).collect()
    }

    #[test]
    fn a_short_lag_delays_no_expiry() {
        assert_eq!(excused_at(|now| now.saturating_sub(900)), [0; 0]);
    }

    #[test]
    fn a_stuck_shard_keeps_its_sessions_until_it_counts_as_hung() {
        assert_eq!(excused_at(|_| 0), Vec::from_iter((1100..60_000).step_by(100)));
    }

    #[test]
    fn a_shard_that_always_lags_lets_go_of_a_session_that_it_has_found_silent() {
        assert_eq!(excused_at(|now| now.saturating_sub(2000)).last(), Some(&5900));
    }
}
