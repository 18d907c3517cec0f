//! Distributions, right to one part in a hundred. Each has one owner, so recording takes no lock.

use std::time::Duration;

/// The last takes all that is above 2^30: some 18 minutes in microseconds.
pub const BUCKETS: usize = 32;
const SIGNIFICANT_DIGITS: u8 = 2;
const GROWS: &str = "a histogram grows to hold any value";

/// An HDR histogram that also keeps its exact sum.
#[derive(Clone, Debug, PartialEq)]
pub struct Histogram {
    values: hdrhistogram::Histogram<u64>,
    pub sum: u64,
}

impl Default for Histogram {
    fn default() -> Self {
        let values = hdrhistogram::Histogram::new(SIGNIFICANT_DIGITS).expect("that is few enough");
        Histogram { values, sum: 0 }
    }
}

impl Histogram {
    pub fn of(value: u64) -> Self {
        let mut histogram = Histogram::default();
        histogram.record(value);
        histogram
    }

    #[inline]
    pub fn record_many(&mut self, value: u64, times: u64) {
        if times != 0 {
            self.values.record_n(value.min(1 << 48), times).expect(GROWS);
            self.sum = self.sum.wrapping_add(value.wrapping_mul(times));
        }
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
        self.values.len()
    }

    /// The least and the greatest value, or zeros.
    pub fn range(&self) -> [u64; 2] {
        [self.values.min(), self.values.max()]
    }

    pub fn plus(mut self, other: &Histogram) -> Histogram {
        self.values.add(&other.values).expect(GROWS);
        Histogram { sum: self.sum.wrapping_add(other.sum), ..self }
    }

    /// What has been recorded since `earlier` was copied.
    pub fn since(mut self, earlier: &Histogram) -> Histogram {
        self.values.subtract(&earlier.values).expect("counts never fall");
        Histogram { sum: self.sum.wrapping_sub(earlier.sum), ..self }
    }

    /// NaN if there is no value.
    pub fn quantile(&self, share: f64) -> f64 {
        if self.values.is_empty() { f64::NAN } else { self.values.value_at_quantile(share) as f64 }
    }

    /// Bucket `n` counts the values above 2^(n-1), up to 2^n. The first also counts 0.
    pub fn buckets(&self) -> [u64; BUCKETS] {
        let mut buckets = [0; BUCKETS];
        for step in self.values.iter_recorded() {
            let value = self.values.lowest_equivalent(step.value_iterated_to());
            let bucket = (u64::BITS - value.saturating_sub(1).leading_zeros()) as usize;
            buckets[bucket.min(BUCKETS - 1)] += step.count_at_value();
        }
        buckets
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bucket_ends_at_its_power_of_two() {
        for (value, bucket) in [(0, 0), (1, 0), (2, 1), (3, 2), (1024, 10), (1035, 11), (!0, 31)] {
            let mut histogram = Histogram::default();
            histogram.record_many(value, 3);
            assert_eq!((histogram.buckets()[bucket], histogram.count()), (3, 3), "{value}");
        }
    }

    #[test]
    fn quantiles_of_a_window_are_within_one_percent() {
        for seed in 0..50 {
            let (mut rng, mut histogram) = (fastrand::Rng::with_seed(seed), Histogram::default());
            histogram.record_many(1 << (seed % 30), 1000);
            let earlier = histogram.clone();
            let mut values: Vec<_> = (0..100).map(|_| rng.u64(2..1 << (2 + seed % 20))).collect();
            values.iter().for_each(|&value| histogram.record(value));
            values.sort_unstable();
            let window = histogram.clone().since(&earlier);
            assert_eq!(
                (window.sum, window.clone().plus(&earlier)),
                (values.iter().sum(), histogram)
            );
            for (share, exact) in [(0.5, values[49]), (0.75, values[74]), (1.0, values[99])] {
                let ratio = window.quantile(share) / exact as f64;
                assert!((1.0..=1.01).contains(&ratio), "seed {seed}: {ratio} at {share}");
            }
        }
        assert!(Histogram::default().quantile(0.5).is_nan());
    }
}
