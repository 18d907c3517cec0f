//! Merges the threads' intervals into one round.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use anyhow::Result;
use hdrhistogram::serialization::V2DeflateSerializer;
use hdrhistogram::serialization::interval_log::IntervalLogWriterBuilder;

use super::meter::{Histogram, Interval, Part, histogram};
use super::worker::Ending;
use crate::report::{Metric, Round, Second};

const PERCENTILES: [(Metric, f64); 6] = [
    (Metric::P50, 50.0),
    (Metric::P90, 90.0),
    (Metric::P99, 99.0),
    (Metric::P999, 99.9),
    (Metric::P9999, 99.99),
    (Metric::Max, 100.0),
];
/// The percentile curve has this many points for each further nine, up to five nines.
const CURVE_POINTS_PER_NINE: u32 = 10;
const CURVE_NINES: u32 = 5;
/// HdrHistogram logs give each interval's maximum in milliseconds.
const NANOS_PER_MILLI: f64 = 1e6;

/// The latencies of a round so far, in all and second by second.
pub struct Recording {
    threads: usize,
    /// Seconds that some threads have yet to report, with how many have.
    open: BTreeMap<u64, (usize, Interval)>,
    latencies: Histogram,
    timeline: Vec<Second>,
    log_lines: Vec<u8>,
    /// The last millisecond in which an operation ended, and the longest run of them without one.
    last_active_ms: u64,
    longest_gap_ms: u64,
}

impl Recording {
    pub fn new(threads: usize) -> Recording {
        let (timeline, log_lines) = (Vec::new(), Vec::new());
        let (open, last_active_ms, longest_gap_ms) = Default::default();
        Recording {
            threads,
            open,
            latencies: histogram(),
            timeline,
            log_lines,
            last_active_ms,
            longest_gap_ms,
        }
    }

    pub fn add(&mut self, part: Interval) -> Result<()> {
        let (reported, whole) =
            self.open.entry(part.second).or_insert_with(|| (0, Interval::new(part.second)));
        *reported += 1;
        whole.operations += part.operations;
        whole.latencies.add(&part.latencies)?;
        whole.active.iter_mut().zip(part.active).for_each(|(all, one)| *all |= one);
        if *reported == self.threads {
            self.close_first()?;
        }
        Ok(())
    }

    fn close_first(&mut self) -> Result<()> {
        let Some((second, (_, interval))) = self.open.pop_first() else { return Ok(()) };
        let Interval { operations, latencies, active, .. } = interval;
        for ms in (0..1000).filter(|ms| active[ms / 64] >> (ms % 64) & 1 == 1) {
            let at = second * 1000 + ms as u64;
            self.longest_gap_ms = self.longest_gap_ms.max(at.saturating_sub(self.last_active_ms));
            self.last_active_ms = at;
        }
        self.latencies.add(&latencies)?;
        let p99_us = (!latencies.is_empty()).then(|| micros(&latencies, 99.0));
        self.timeline.push(Second { operations, p99_us });
        let (mut text, mut serializer) = (Vec::new(), V2DeflateSerializer::new());
        IntervalLogWriterBuilder::new()
            .with_max_value_divisor(NANOS_PER_MILLI)
            .begin_log_with(&mut text, &mut serializer)?
            .write_histogram(
                &latencies,
                Duration::from_secs(second),
                Duration::from_secs(1),
                None,
            )?;
        // The writer begins with comments, which the log needs only once.
        let lines = text.split_inclusive(|&byte| byte == b'\n');
        self.log_lines.extend(lines.filter(|line| !line.starts_with(b"#")).flatten());
        Ok(())
    }

    /// When the last operation ended, and the longest gap before that, to a millisecond.
    pub fn activity(&self) -> [Duration; 2] {
        [self.last_active_ms, self.longest_gap_ms].map(Duration::from_millis)
    }

    pub fn latest_p99_us(&self) -> Option<f64> {
        self.timeline.last()?.p99_us
    }

    pub fn finish(&mut self, measured: Duration) -> Result<Round> {
        while !self.open.is_empty() {
            self.close_first()?;
        }
        let mut round = Round {
            operations: self.timeline.iter().map(|second| second.operations).sum(),
            seconds: measured.as_secs_f64(),
            latency_samples: self.latencies.len(),
            timeline: std::mem::take(&mut self.timeline),
            ..Round::default()
        };
        if round.seconds > 0.0 {
            round.metrics.insert(Metric::Throughput, round.operations as f64 / round.seconds);
        }
        if !self.latencies.is_empty() {
            round
                .metrics
                .extend(PERCENTILES.map(|(metric, at)| (metric, micros(&self.latencies, at))));
            round.percentiles = self.curve();
        }
        IntervalLogWriterBuilder::new()
            .add_comment("Latencies in nanoseconds, from rkbench")
            .with_start_time(SystemTime::now() - measured)
            .begin_log_with(&mut round.histogram_log, &mut V2DeflateSerializer::new())?;
        round.histogram_log.append(&mut self.log_lines);
        Ok(round)
    }

    /// Stops where the samples run out, so that the tail is not drawn flat.
    fn curve(&self) -> Vec<(f64, f64)> {
        let nines = (0..=CURVE_NINES * CURVE_POINTS_PER_NINE).map(f64::from);
        let one_in = nines.map(|point| 10f64.powf(point / f64::from(CURVE_POINTS_PER_NINE)));
        one_in
            .take_while(|&one_in| one_in <= self.latencies.len() as f64)
            .map(|one_in| 100.0 - 100.0 / one_in)
            .map(|percentile| (percentile, micros(&self.latencies, percentile)))
            .collect()
    }
}

/// The figures of each kind of operation, and how evenly the sessions got their locks.
pub fn add_parts(round: &mut Round, endings: &[Ending]) -> Result<()> {
    use Part::*;
    let waits = &[ExclusiveWait, SharedWait][..];
    let has_both = waits.iter().all(|part| endings.iter().any(|it| it.parts.contains_key(part)));
    let by_mode = [
        (Metric::ExclusiveWaitP99, &[ExclusiveWait][..], 99.0),
        (Metric::SharedWaitP99, &[SharedWait], 99.0),
    ];
    let figures = [
        (Metric::WaitP50, waits, 50.0),
        (Metric::WaitP99, waits, 99.0),
        (Metric::WaitMax, waits, 100.0),
        (Metric::ReadP99, &[Read], 99.0),
        (Metric::WriteP99, &[Write], 99.0),
        (Metric::WatchP99, &[Watch], 99.0),
    ];
    for (metric, parts, percentile) in
        figures.into_iter().chain(by_mode.into_iter().filter(|_| has_both))
    {
        let mut all = histogram();
        let mut found =
            endings.iter().flat_map(|it| parts.iter().filter_map(|part| it.parts.get(part)));
        found.try_for_each(|it| all.add(&it.0))?;
        round.metrics.extend((!all.is_empty()).then(|| (metric, micros(&all, percentile))));
    }
    let grants =
        Vec::from_iter(endings.iter().flat_map(|it| &it.grants).map(|&count| count as f64));
    round.metrics.extend(fairness(&grants).map(|index| (Metric::Fairness, index)));
    Ok(())
}

/// Jain's index, which is 1 when all got as many, and 1/n when one got them all.
fn fairness(grants: &[f64]) -> Option<f64> {
    let (sum, squares): (f64, f64) = (grants.iter().sum(), grants.iter().map(|it| it * it).sum());
    (sum > 0.0).then(|| sum * sum / (grants.len() as f64 * squares))
}

fn micros(latencies: &Histogram, percentile: f64) -> f64 {
    latencies.value_at_percentile(percentile) as f64 / 1e3
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn fairness_falls_as_sessions_are_starved() {
        let indexes = [[5.0; 4], [5.0, 5.0, 0.0, 0.0], [9.0, 0.0, 0.0, 0.0], [0.0; 4]]
            .map(|it| fairness(&it));
        assert_eq!(indexes, [Some(1.0), Some(0.5), Some(0.25), None]);
    }

    #[test]
    fn a_gap_is_a_time_in_which_no_generator_finished_anything() {
        let mut recording = Recording::new(2);
        for (second, ms) in [(0, 10), (0, 700), (1, 100), (1, 900)] {
            let mut interval = Interval::new(second);
            interval.active[ms / 64] = 1 << (ms % 64);
            recording.add(interval).unwrap();
        }
        assert_eq!(recording.activity(), [1900, 800].map(Duration::from_millis));
    }
}
