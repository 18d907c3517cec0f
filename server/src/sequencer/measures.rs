//! What the sequencer counts: once for each batch, group or election, and never for each request.

use std::time::Duration;

use ringkeeper_storage::changes::ChangeList;
use ringkeeper_storage::membership::MemberId;

use super::Sequencer;
use crate::histogram::Histogram;
use crate::time::{Moment, millis};

const QUOTA_WARNING_INTERVAL: Duration = millis(1000);

/// Times are in microseconds.
#[derive(Clone, Debug, Default)]
pub struct Measures {
    pub transactions: u64,
    pub slow_flushes: u64,
    /// Batches of this server's in which a write passed a soft quota, and a hard one.
    pub quota_excesses: [u64; 2],
    next_quota_warning: Moment,
    next_limit_warning: Moment,
    pub flush_time: Histogram,
    /// From when a shard of this server hands over a batch until it has been applied.
    pub commit_time: Histogram,
    pub election_time: Histogram,
    pub snapshot_time: Histogram,
    pub group_entries: Histogram,
    pub group_bytes: Histogram,
    /// These three are sampled as each flush ends.
    pub uncommitted_batches: Histogram,
    pub unapplied_entries: Histogram,
    pub unpublished_changes: Histogram,
    /// The last leader that was known, and its term.
    leader: Option<(MemberId, u64)>,
    leaderless_since: Option<Moment>,
}

impl Sequencer {
    pub(super) fn measure_flush(&mut self, bytes: usize, entries: u64, now: Moment) {
        let (took, measures) = (self.housekeeping.flush_duration(now), &mut self.measures);
        if took > self.config.storage.slow_flush {
            measures.slow_flushes += 1;
            tracing::warn!(
                "flushing {bytes} bytes of log took {:.1} ms, which is over \
                 fsync.warningthresholdms, and every write waited for it; give dataLogDir a \
                 faster disk, or one of its own",
                took.as_secs_f64() * 1e3
            );
        }
        measures.flush_time.record_time(took);
        // A group without entries holds only a vote or a seal.
        if entries != 0 {
            measures.group_entries.record(entries);
            measures.group_bytes.record(bytes as u64);
        }
        let unapplied = self.consensus.last_index().saturating_sub(self.state.applied().index);
        measures.uncommitted_batches.record(self.forwarding.len() as u64);
        measures.unapplied_entries.record(unapplied);
        measures.unpublished_changes.record(self.feed.len() as u64);
    }

    /// Reports this server's own writes that passed a quota or a limit on their cost.
    pub(super) fn measure_quota(&mut self, list: &ChangeList, now: Moment) {
        if list.origin.is_none() {
            return;
        }
        if let Some(refusal) = list.over_limit.filter(|_| now >= self.measures.next_limit_warning) {
            self.measures.next_limit_warning = now + QUOTA_WARNING_INTERVAL;
            tracing::warn!("{refusal}");
        }
        let Some(excess) = &list.excess else { return };
        self.measures.quota_excesses[usize::from(excess.is_hard)] += 1;
        if now >= self.measures.next_quota_warning {
            self.measures.next_quota_warning = now + QUOTA_WARNING_INTERVAL;
            tracing::warn!("{excess}");
        }
    }

    pub(super) fn measure_elections(&mut self, now: Moment) {
        let Some(leader) = self.consensus.leader() else {
            self.measures.leaderless_since.get_or_insert(now);
            return;
        };
        let (leader, measures) = (Some((leader, self.consensus.term())), &mut self.measures);
        let since = measures.leaderless_since.take().unwrap_or(now);
        if std::mem::replace(&mut measures.leader, leader) != leader
            && self.config.ensemble.is_some()
        {
            measures.election_time.record_time(now - since);
        }
    }
}
