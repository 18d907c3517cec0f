//! Counting and timing operations.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

/// How far ahead of the clock the end of a window is kept, while it is held open.
const OVERTIME_STEP: Duration = Duration::from_millis(20);

/// Latencies in nanoseconds, to three significant figures.
pub type Histogram = hdrhistogram::Histogram<u64>;

/// A histogram as it travels between generators.
pub mod packing {
    use hdrhistogram::serialization::{self, Serializer as _, V2Serializer};
    use serde::{Deserialize, Deserializer, Serialize, Serializer, de, ser};

    use super::Histogram;

    pub fn serialize<S: Serializer>(histogram: &Histogram, out: S) -> Result<S::Ok, S::Error> {
        let mut bytes = Vec::new();
        V2Serializer::new().serialize(histogram, &mut bytes).map_err(ser::Error::custom)?;
        bytes.serialize(out)
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(input: D) -> Result<Histogram, D::Error> {
        let bytes = Vec::<u8>::deserialize(input)?;
        serialization::Deserializer::new().deserialize(&mut &bytes[..]).map_err(de::Error::custom)
    }
}

/// A kind of latency that is also kept apart, where a load has several.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Part {
    ExclusiveWait,
    SharedWait,
    Read,
    Write,
    Watch,
}

/// One part's latencies.
#[derive(Serialize, Deserialize)]
pub struct Latencies(#[serde(with = "packing")] pub Histogram);

pub fn histogram() -> Histogram {
    Histogram::new(3).expect("three significant figures are supported")
}

/// When the load begins, and the part of it that is measured.
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub warmup_start: Instant,
    pub start: Instant,
    pub end: Instant,
    /// Only operations that fall due in the window count, so a backlog from before it adds nothing.
    pub is_open_loop: bool,
}

/// What all of a load's threads add to.
#[derive(Default)]
pub struct Totals {
    /// Includes the warm-up, as do `errors` and `reconnects`.
    pub operations: AtomicU64,
    pub errors: Mutex<BTreeMap<String, u64>>,
    pub reconnects: AtomicU64,
    /// Counted from the window's start.
    pub last_operation_ns: AtomicU64,
    pub longest_gap_ns: AtomicU64,
    /// While this is set, latencies are left out.
    pub muted: AtomicBool,
    /// While this is set, the window does not end.
    pub held_open: AtomicBool,
}

/// Keeps a window from ending until it is dropped.
pub struct Overtime(Arc<Totals>);

impl Overtime {
    pub fn begin(totals: &Arc<Totals>) -> Overtime {
        totals.held_open.store(true, Relaxed);
        Overtime(totals.clone())
    }
}

impl Drop for Overtime {
    fn drop(&mut self) {
        self.0.held_open.store(false, Relaxed);
    }
}

/// One second of one thread's measurements.
#[derive(Serialize, Deserialize)]
pub struct Interval {
    pub second: u64,
    pub operations: u64,
    #[serde(with = "packing")]
    pub latencies: Histogram,
    /// A bit for each millisecond in which an operation ended. Gaps over several machines are
    /// found from these.
    pub active: [u64; 16],
}

impl Interval {
    pub fn new(second: u64) -> Interval {
        Interval { second, operations: 0, latencies: histogram(), active: [0; 16] }
    }
}

/// One thread's view of the measurements. Time only moves when [`Meter::advance`] is called.
pub struct Meter {
    totals: Arc<Totals>,
    window: Option<Window>,
    now: Instant,
    measuring: bool,
    /// Operations that finished at `now` and are in no count yet.
    fresh: u64,
    /// Those of them that fell due before the window.
    fresh_backlog: u64,
    pub parts: BTreeMap<Part, Latencies>,
    interval: Interval,
    pub finished: Vec<Interval>,
}

impl Meter {
    pub fn new(totals: Arc<Totals>, now: Instant) -> Meter {
        let (interval, finished) = (Interval::new(0), Vec::new());
        let (window, measuring, fresh, fresh_backlog, parts) = Default::default();
        Meter { totals, window, now, measuring, fresh, fresh_backlog, parts, interval, finished }
    }

    pub fn open(&mut self, window: Window) {
        self.window = Some(window);
    }

    /// Its end is later than planned if it was held open.
    pub fn window(&self) -> Option<Window> {
        self.window
    }

    pub fn now(&self) -> Instant {
        self.now
    }

    pub fn is_over(&self) -> bool {
        self.window.is_some_and(|window| self.now >= window.end)
    }

    pub fn advance(&mut self, now: Instant) {
        self.count_fresh();
        self.now = now;
        if let Some(window) = self.window.as_mut().filter(|_| self.totals.held_open.load(Relaxed)) {
            window.end = window.end.max(now + OVERTIME_STEP);
        }
        let Some(window) = self.window.filter(|window| now >= window.start) else { return };
        self.measuring = !self.totals.muted.load(Relaxed);
        // Whatever ends after the window belongs to its last second.
        let elapsed = now.min(window.end - Duration::from_nanos(1)) - window.start;
        while self.interval.second < elapsed.as_secs() {
            self.finish_interval();
        }
    }

    pub fn finish_interval(&mut self) {
        self.count_fresh();
        let next = Interval::new(self.interval.second + 1);
        self.finished.push(std::mem::replace(&mut self.interval, next));
    }

    fn count_fresh(&mut self) {
        let (fresh, backlog) =
            (std::mem::take(&mut self.fresh), std::mem::take(&mut self.fresh_backlog));
        if fresh == 0 {
            return;
        }
        self.totals.operations.fetch_add(fresh, Relaxed);
        let Some(window) = self.window.filter(|window| self.now >= window.start) else { return };
        if self.now < window.end {
            self.interval.operations += fresh - backlog;
            let ms = (self.now - window.start).subsec_millis() as usize;
            self.interval.active[ms / 64] |= 1 << (ms % 64);
        }
        let offset_ns = (self.now - window.start).as_nanos() as u64;
        let previous_ns = self.totals.last_operation_ns.fetch_max(offset_ns, Relaxed);
        self.totals.longest_gap_ns.fetch_max(offset_ns.saturating_sub(previous_ns), Relaxed);
    }

    /// Counts an operation that began at `started` and has just succeeded.
    pub fn complete(&mut self, started: Instant) {
        self.count(started);
        self.time(started);
    }

    /// Counts an operation whose latency is taken apart, by [`Meter::time`].
    pub fn count(&mut self, started: Instant) {
        self.fresh += 1;
        self.fresh_backlog += u64::from(self.is_backlog(started));
    }

    fn is_backlog(&self, started: Instant) -> bool {
        self.window.is_some_and(|window| window.is_open_loop && started < window.start)
    }

    /// Whether an operation that began then belongs in the figures.
    pub fn measures(&self, started: Instant) -> bool {
        self.measuring && !self.is_backlog(started)
    }

    pub fn time_part(&mut self, part: Part, started: Instant) {
        if self.measures(started) {
            let latencies = self.parts.entry(part).or_insert_with(|| Latencies(histogram()));
            latencies
                .0
                .record((self.now - started).as_nanos() as u64)
                .expect("the histogram grows");
        }
    }

    pub fn time(&mut self, started: Instant) {
        self.time_many(started, 1);
    }

    pub fn time_many(&mut self, started: Instant, count: u64) {
        if self.measures(started) {
            let latency_ns = (self.now - started).as_nanos() as u64;
            self.interval.latencies.record_n(latency_ns, count).expect("the histogram grows");
        }
    }

    pub fn error(&mut self, name: &str, count: u64) {
        if count > 0 {
            *self.totals.errors.lock().unwrap().entry(name.to_owned()).or_default() += count;
        }
    }

    pub fn reconnect(&mut self) {
        self.totals.reconnects.fetch_add(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn warm_up_is_left_out_and_stragglers_add_latency_but_no_throughput() {
        let origin = Instant::now();
        let at = |ms| origin + Duration::from_millis(ms);
        let totals = Arc::new(Totals::default());
        let mut meter = Meter::new(totals.clone(), origin);
        meter.open(Window {
            warmup_start: origin,
            start: at(1000),
            end: at(4000),
            is_open_loop: false,
        });
        for (started, ended) in [(0, 900), (1000, 1100), (1100, 3500), (3900, 4200)] {
            meter.advance(at(ended));
            meter.complete(at(started));
        }
        meter.finish_interval();

        let seconds = meter.finished.iter().map(|it| (it.operations, it.latencies.len()));
        assert_eq!(seconds.collect::<Vec<_>>(), [(1, 1), (0, 0), (1, 2)]);
        assert_eq!(totals.longest_gap_ns.load(Relaxed), 2_400_000_000);
        assert_eq!(totals.operations.load(Relaxed), 4);
    }

    #[test]
    fn a_window_that_is_held_open_ends_only_after_its_release() {
        let origin = Instant::now();
        let at = |ms| origin + Duration::from_millis(ms);
        let totals = Arc::new(Totals::default());
        let mut meter = Meter::new(totals.clone(), origin);
        let (warmup_start, start) = (origin, origin);
        meter.open(Window { warmup_start, start, end: at(1000), is_open_loop: false });
        let overtime = Overtime::begin(&totals);
        meter.advance(at(2500));
        meter.complete(origin);
        assert!(!meter.is_over());
        drop(overtime);
        meter.advance(at(2500) + OVERTIME_STEP);
        assert!(meter.is_over());

        meter.finish_interval();
        assert_eq!(Vec::from_iter(meter.finished.iter().map(|it| it.operations)), [0, 0, 1]);
    }

    #[test]
    fn an_open_loop_leaves_out_what_fell_due_in_the_warm_up() {
        let origin = Instant::now();
        let at = |ms| origin + Duration::from_millis(ms);
        let mut meter = Meter::new(Arc::default(), origin);
        meter.open(Window {
            warmup_start: origin,
            start: at(1000),
            end: at(2000),
            is_open_loop: true,
        });
        meter.advance(at(1500));
        [100, 999, 1000].into_iter().for_each(|due| meter.complete(at(due)));
        meter.finish_interval();
        assert_eq!((meter.finished[0].operations, meter.finished[0].latencies.len()), (1, 1));
    }
}
