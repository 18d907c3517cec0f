//! Keeping the sequencer's figures, and logging what an operator should know of them.

use std::time::Duration;

use ringkeeper_storage::changes::ChangeList;
use ringkeeper_storage::membership::MemberId;

use crate::report::status::Measures;
use crate::time::{Moment, Throttle};

/// The figures, and what it takes to keep them.
#[derive(Default)]
pub(super) struct Meter {
    pub measures: Box<Measures>,
    quota_warnings: Throttle,
    limit_warnings: Throttle,
    /// The last leader that was known, and its term.
    leader: Option<(MemberId, u64)>,
    leaderless_since: Option<Moment>,
    down_since: Option<Moment>,
}

impl Meter {
    pub fn note_flush(&mut self, bytes: usize, entries: u64, took: Duration, slow: Duration) {
        if took > slow {
            self.measures.slow_flushes += 1;
            tracing::warn!(
                "flushing {bytes} bytes of log took {:.1} ms, which is over \
                 fsync.warningthresholdms, and every write waited for it; give dataLogDir a \
                 faster disk, or one of its own",
                took.as_secs_f64() * 1e3
            );
        }
        self.measures.flush_time.record_time(took);
        // A group without entries holds only a vote or a seal.
        if entries != 0 {
            self.measures.group_entries.record(entries);
            self.measures.group_bytes.record(bytes as u64);
        }
    }

    /// Reports this server's own writes that passed a quota or a limit on their cost.
    pub fn note_own_batch(&mut self, list: &ChangeList, now: Moment) {
        if let Some(refusal) = list.over_limit
            && self.limit_warnings.allows(now)
        {
            tracing::warn!("{refusal}");
        }
        let Some(excess) = &list.excess else { return };
        self.measures.quota_excesses[usize::from(excess.is_hard)] += 1;
        if self.quota_warnings.allows(now) {
            tracing::warn!("{excess}");
        }
    }

    /// Returns how many transactions `list` has.
    pub fn note_applied(&mut self, list: &ChangeList, is_own_proposal: bool, wall_ms: i64) -> u64 {
        let transactions = list.transactions();
        self.measures.transactions += transactions;
        self.measures.proposed += if is_own_proposal { transactions } else { 0 };
        if let Some(stamped_ms) = list.time_ms.filter(|_| transactions != 0) {
            self.measures
                .propagation_time
                .record(wall_ms.saturating_sub(stamped_ms).clamp(0, 1 << 32) as u64 * 1000);
        }
        transactions
    }

    pub fn note_service(&mut self, is_serving: bool, now: Moment) {
        match self.down_since.take_if(|_| is_serving) {
            Some(since) => self.measures.unavailable_time.record_time(now - since),
            None => self.down_since = self.down_since.or((!is_serving).then_some(now)),
        }
    }

    pub fn note_leader(&mut self, leader: Option<MemberId>, term: u64, now: Moment) {
        let since = *self.leaderless_since.get_or_insert(now);
        let Some(leader) = leader else { return };
        self.leaderless_since = None;
        if self.leader.replace((leader, term)) != Some((leader, term)) {
            tracing::info!("server {leader} leads in term {term}");
            self.measures.election_time.record_time(now - since);
        }
    }
}
