//! Counts by powers of two. Each has one owner, so recording takes no atomic and no lock.

use std::time::Duration;

/// The last takes all that is above 2^30: some 18 minutes in microseconds.
pub const BUCKETS: usize = 32;

/// A distribution that is cheap to record into, to copy and to subtract.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Histogram {
    /// Bucket `n` holds the values above 2^(n-1), up to 2^n. The first also holds 0.
    pub counts: [u64; BUCKETS],
    pub sum: u64,
}

impl Histogram {
    #[inline]
    pub fn record_many(&mut self, value: u64, times: u64) {
        let bucket = (u64::BITS - value.saturating_sub(1).leading_zeros()) as usize;
        self.counts[bucket.min(BUCKETS - 1)] += times;
        self.sum = self.sum.wrapping_add(value.wrapping_mul(times));
    }

    #[inline]
    pub fn record(&mut self, value: u64) {
        self.record_many(value, 1);
    }

    /// In microseconds.
    #[inline]
    pub fn record_time(&mut self, time: Duration) {
        self.record(time.as_micros() as u64);
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    pub fn plus(self, other: Histogram) -> Histogram {
        self.combine(other, u64::wrapping_add)
    }

    /// What has been recorded since `earlier` was copied.
    pub fn since(self, earlier: Histogram) -> Histogram {
        self.combine(earlier, u64::wrapping_sub)
    }

    fn combine(self, other: Histogram, by: fn(u64, u64) -> u64) -> Histogram {
        let counts = std::array::from_fn(|bucket| by(self.counts[bucket], other.counts[bucket]));
        Histogram { counts, sum: by(self.sum, other.sum) }
    }

    /// Interpolated within its bucket, so it is right to a factor of two. NaN if there is no value.
    pub fn quantile(&self, share: f64) -> f64 {
        let mut rank = share * self.count() as f64;
        for (bucket, &count) in self.counts.iter().enumerate().filter(|(_, count)| **count != 0) {
            if rank <= count as f64 {
                let (low, high) = (((1u64 << bucket) / 2) as f64, (1u64 << bucket) as f64);
                return low + (high - low) * rank / count as f64;
            }
            rank -= count as f64;
        }
        f64::NAN
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_ends_at_its_power_of_two() {
        for (value, bucket) in [(0, 0), (1, 0), (2, 1), (3, 2), (1024, 10), (1025, 11), (!0, 31)] {
            let mut histogram = Histogram::default();
            histogram.record_many(value, 3);
            assert_eq!((histogram.counts[bucket], histogram.count()), (3, 3), "{value}");
        }
    }

    #[test]
    fn quantiles_of_a_window_are_within_a_factor_of_two() {
        for seed in 0..50 {
            let (mut rng, mut histogram) = (fastrand::Rng::with_seed(seed), Histogram::default());
            histogram.record_many(1 << 29, 1000);
            let earlier = histogram;
            let mut values: Vec<_> = (0..100).map(|_| rng.u64(2..1 << (2 + seed % 20))).collect();
            values.iter().for_each(|&value| histogram.record(value));
            values.sort_unstable();
            let window = histogram.since(earlier);
            assert_eq!((window.sum, window.plus(earlier)), (values.iter().sum(), histogram));
            for (share, exact) in [(0.5, values[49]), (0.75, values[74]), (1.0, values[99])] {
                let ratio = window.quantile(share) / exact as f64;
                assert!((0.5..=2.0).contains(&ratio), "seed {seed}: {ratio} at {share}");
            }
        }
        assert!(Histogram::default().quantile(0.5).is_nan());
    }
}
