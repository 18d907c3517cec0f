//! Keeping fencing tokens rising when a cluster goes back to older data.
//!
//! That data cannot say which epochs were used after it, nor by other clusters made from it. Only
//! the clock is common to them all. So each takes the next second as its epoch, and a start waits
//! while its epoch is ahead of the clock.

use std::time::Duration;

/// How far the epoch rises where the clock is of no use.
pub(super) const LOST_EPOCHS_MARGIN: u32 = 10_000;
/// The start of 2025, which puts the clock above every epoch that format 1 could take from it.
const CLOCK_ORIGIN_MS: i64 = 1_735_689_600_000;
/// So that a clock which is far off cannot use up the epochs.
const MAX_CLOCK_EPOCH: i64 = 1 << 30;
/// An epoch that is further ahead than this does not follow this clock.
const MAX_LEAD: u32 = 10;

pub(super) fn next_by_clock(wall_ms: i64) -> u32 {
    ((wall_ms - CLOCK_ORIGIN_MS) / 1000).clamp(0, MAX_CLOCK_EPOCH) as u32 + 1
}

/// The epoch in which to go on from data whose last one is `last`, when later data may be lost.
pub fn after_loss(last: u32, wall_ms: i64) -> u32 {
    let by_clock = next_by_clock(wall_ms);
    if by_clock > LOST_EPOCHS_MARGIN && last < by_clock + MAX_LEAD {
        return by_clock.max(last + 1);
    }
    tracing::warn!(
        "this machine's clock is unset, or behind the data's epoch {last}; fencing tokens will be \
         above the data's, but perhaps not above those of an earlier restore"
    );
    last + LOST_EPOCHS_MARGIN
}

/// How long it is until the clock reaches `epoch`, if that follows the clock.
pub fn lead(epoch: u32, wall_ms: i64) -> Duration {
    let lead_ms = CLOCK_ORIGIN_MS + i64::from(epoch) * 1000 - wall_ms;
    let is_near = (0..=i64::from(MAX_LEAD + 1) * 1000).contains(&lead_ms);
    Duration::from_millis(if is_near { lead_ms as u64 } else { 0 })
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW_MS: i64 = 1_800_000_000_000;

    #[test]
    fn epochs_rise_whichever_backup_is_restored_and_however_soon() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut now_ms, mut highest, mut backups) = (NOW_MS, 3, vec![3]);
            for _restore in 0..20 {
                let mut epoch = after_loss(*rng.choice(&backups).unwrap(), now_ms);
                for _start in 0..rng.u8(1..4) {
                    now_ms += lead(epoch, now_ms).as_millis() as i64 + rng.i64(0..300);
                    epoch += 1;
                    assert!(epoch > highest, "seed {seed}");
                    highest = epoch;
                    backups.push(epoch);
                }
            }
        }
    }

    #[test]
    fn a_clock_of_no_use_gives_a_margin_and_no_wait() {
        for (last, wall_ms) in [(7, 0), (1 << 30, NOW_MS)] {
            assert_eq!(after_loss(last, wall_ms), last + LOST_EPOCHS_MARGIN);
            assert_eq!(lead(last + LOST_EPOCHS_MARGIN, wall_ms), Duration::ZERO);
        }
    }
}
