//! This server's throughput and latency over the last minutes, for the status page's plots.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::Duration;

use serde_json::{Value, json};

use crate::histogram::Histogram;
use crate::report::Inspector;
use crate::report::shards::Inquiry;
use crate::time::Moment;

const INTERVAL: Duration = Duration::from_secs(1);
const MAX_POINTS: usize = 300;

/// One second. The three are reads, writes and flushes.
struct Point {
    at: Moment,
    rates: [f64; 3],
    /// NaN where there were none.
    p99_us: [f64; 3],
}

/// The points, oldest first.
#[derive(Default)]
pub struct History(Mutex<VecDeque<Point>>);

impl History {
    /// Runs for ever, on a thread of its own.
    pub fn record(&self, server: &Inspector) {
        let (mut before, mut before_at) = (<[Histogram; 3]>::default(), Moment::START);
        loop {
            std::thread::sleep(INTERVAL);
            let facts = server.facts(Inquiry::Totals);
            let (reads, writes) = (facts.merged(|it| &it.reads), facts.merged(|it| &it.writes));
            let (totals, at) = ([reads, writes, facts.status.measures.flush_time], facts.now);
            let gains = [0, 1, 2].map(|series| totals[series].clone().since(&before[series]));
            let rates =
                gains.each_ref().map(|it| it.count() as f64 / (at - before_at).as_secs_f64());
            let mut points = self.0.lock().expect("no holder panics");
            if points.len() == MAX_POINTS {
                points.pop_front();
            }
            points.push_back(Point { at, rates, p99_us: gains.map(|it| it.quantile(0.99)) });
            (before, before_at) = (totals, at);
        }
    }

    pub fn show(&self, now: Moment) -> Value {
        let by_name = |[reads, writes, flushes]: [f64; 3]| json!({ "reads": reads, "writes": writes, "flushes": flushes });
        let show = |point: &Point| {
            let (rates, p99_us) =
                (by_name(point.rates.map(|it| (it * 10.0).round() / 10.0)), by_name(point.p99_us));
            json!({ "ageMs": (now - point.at).as_millis(), "rates": rates, "p99Us": p99_us })
        };
        self.0.lock().expect("no holder panics").iter().map(show).collect()
    }
}
