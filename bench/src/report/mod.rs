//! Results, and the forms they are written in.

mod comparison;
mod description;
mod html;
mod metric;
mod plot;
mod table;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

pub use self::comparison::compare;
pub use self::metric::Metric;
use crate::host;
use crate::spec::Spec;
use crate::target::Target;

const JSON_FILE: &str = "report.json";

/// The figures of a round, or their medians.
pub type Metrics = BTreeMap<Metric, f64>;

/// All that one command has measured, as its JSON holds it.
#[derive(Serialize, Deserialize)]
pub struct Report {
    pub version: String,
    pub started: String,
    pub machine: String,
    /// Whatever a reader must know before trusting the figures.
    pub warnings: BTreeSet<String>,
    pub cases: Vec<Case>,
}

/// One load, on each of the targets. The first target is the one the others are compared with.
#[derive(Serialize, Deserialize)]
pub struct Case {
    pub name: String,
    pub title: String,
    pub spec: Spec,
    /// In words, whatever else was applied.
    #[serde(default)]
    pub settings: Vec<String>,
    /// When and where it ran, in a report that joins several runs.
    #[serde(default)]
    pub origin: Option<String>,
    /// The metrics that the case exists for. A sweep has none: its rounds are steps of load.
    pub headline: Vec<Metric>,
    pub targets: Vec<Series>,
}

/// One server's rounds of one case.
#[derive(Default, Serialize, Deserialize)]
pub struct Series {
    pub name: String,
    /// Its connect string, unless a race started it.
    #[serde(default)]
    pub servers: Option<String>,
    pub median: Metrics,
    /// How many times better than the first target each median is.
    pub advantage: Metrics,
    pub rounds: Vec<Round>,
}

/// One timed run against one server.
#[derive(Default, Serialize, Deserialize)]
pub struct Round {
    pub offered_rate: Option<u64>,
    pub operations: u64,
    pub seconds: f64,
    pub latency_samples: u64,
    /// A metric that could not be measured is absent.
    pub metrics: Metrics,
    pub errors: BTreeMap<String, u64>,
    pub reconnects: u64,
    pub unsent: u64,
    /// Why the figures cover only a part of the run, or a broken one.
    #[serde(default)]
    pub failure: Option<String>,
    /// Percentiles, each with its latency in microseconds.
    pub percentiles: Vec<(f64, f64)>,
    pub timeline: Vec<Second>,
    /// From the last operation to the end.
    #[serde(skip)]
    pub final_silence: Duration,
    #[serde(skip)]
    pub histogram_log: Vec<u8>,
}

/// One point of a round's timeline.
#[derive(Serialize, Deserialize)]
pub struct Second {
    pub operations: u64,
    pub p99_us: Option<f64>,
}

impl Round {
    pub fn get(&self, metric: Metric) -> Option<f64> {
        self.metrics.get(&metric).copied()
    }

    pub fn set_time(&mut self, metric: Metric, time: Duration) {
        self.metrics.insert(metric, time.as_secs_f64() * 1e6);
    }

    /// Records CPU time for each operation, if any was seen to be used.
    pub fn set_cpu(&mut self, metric: Metric, total: Duration) {
        if self.operations > 0 && !total.is_zero() {
            self.metrics.insert(metric, total.as_secs_f64() * 1e6 / self.operations as f64);
        }
    }
}

impl Series {
    pub fn new(target: &Target) -> Series {
        Series {
            name: target.name.clone(),
            servers: Some(target.connect_string()),
            ..Series::default()
        }
    }

    fn failure(&self) -> Option<&str> {
        self.rounds.iter().find_map(|round| round.failure.as_deref())
    }

    /// The lowest and the highest of the rounds.
    fn range(&self, metric: Metric) -> Option<(f64, f64)> {
        let values = || self.rounds.iter().filter_map(|round| round.get(metric));
        values().reduce(f64::min).zip(values().reduce(f64::max))
    }

    /// Whether the rounds of the two leave it open which is better.
    fn overlaps(&self, other: &Series, metric: Metric) -> bool {
        let ranges = self.range(metric).zip(other.range(metric));
        ranges.is_some_and(|(ours, theirs)| ours.0 <= theirs.1 && theirs.0 <= ours.1)
    }

    /// For each percentile that all rounds reach, their median, as the tables have it.
    fn median_curve(&self) -> Vec<(f64, f64)> {
        let curves = || self.rounds.iter().map(|it| &it.percentiles).filter(|it| !it.is_empty());
        let shortest = curves().min_by_key(|curve| curve.len()).into_iter().flatten().enumerate();
        shortest
            .map(|(at, point)| (point.0, median(curves().map(|it| it[at].1).collect())))
            .collect()
    }
}

impl Case {
    pub fn new(
        name: &str,
        title: String,
        spec: &Spec,
        headline: &[Metric],
        targets: Vec<Series>,
    ) -> Case {
        let (name, spec, headline) = (name.to_owned(), spec.clone(), headline.to_vec());
        let mut case =
            Case { name, title, spec, settings: Vec::new(), origin: None, headline, targets };
        if !case.is_sweep() {
            case.summarize();
        }
        case
    }

    fn is_sweep(&self) -> bool {
        self.headline.is_empty()
    }

    fn summarize(&mut self) {
        for series in &mut self.targets {
            let mut values = BTreeMap::<Metric, Vec<f64>>::new();
            for (metric, value) in series.rounds.iter().flat_map(|round| &round.metrics) {
                values.entry(*metric).or_default().push(*value);
            }
            series.median = values.into_iter().map(|(metric, all)| (metric, median(all))).collect();
        }
        let Some((first, others)) = self.targets.split_first_mut() else { return };
        for series in others.iter_mut().filter(|it| it.failure().or(first.failure()).is_none()) {
            let compare = |(&metric, &value): (&Metric, &f64)| {
                Some((metric, metric.advantage(value, *first.median.get(&metric)?)?))
            };
            series.advantage = series.median.iter().filter_map(compare).collect();
        }
    }
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

impl Report {
    pub fn new() -> Report {
        let debug = "rkbench is a debug build, and may be slower than the server; use --release";
        Report {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            started: humantime::format_rfc3339_seconds(SystemTime::now()).to_string(),
            machine: host::describe(),
            warnings: cfg!(debug_assertions).then(|| debug.to_owned()).into_iter().collect(),
            cases: Vec::new(),
        }
    }

    /// Reads a report's JSON file, or the directory that holds it.
    pub fn read(path: &Path) -> Result<Report> {
        let file = if path.is_dir() { path.join(JSON_FILE) } else { path.to_owned() };
        let text = fs::read(&file).with_context(|| format!("cannot read {file:?}"))?;
        serde_json::from_slice(&text)
            .with_context(|| format!("{file:?} is not a {JSON_FILE} that this rkbench wrote"))
    }

    /// Adds the other's cases. One whose name is taken gets a number, and one that is here already
    /// is not added again.
    pub fn merge(&mut self, other: Report) {
        let origin = |report: &Report| format!("{} on {}", report.started, report.machine);
        let (ours, theirs) = (origin(self), origin(&other));
        self.cases.iter_mut().for_each(|case| _ = case.origin.get_or_insert(ours.clone()));
        for mut case in other.cases {
            let figures = |case: &Case| serde_json::to_string(&case.targets).ok();
            if self
                .cases
                .iter()
                .any(|known| known.spec == case.spec && figures(known) == figures(&case))
            {
                continue;
            }
            let (name, title) = (case.name.clone(), case.title.clone());
            for run in 2.. {
                if self.cases.iter().all(|known| known.name != case.name) {
                    break;
                }
                (case.name, case.title) =
                    (format!("{name}-run{run}"), format!("{title} (run {run})"));
            }
            case.origin.get_or_insert(theirs.clone());
            self.cases.push(case);
        }
        self.warnings.extend(other.warnings);
        if other.machine != self.machine {
            self.warn(&format!("some cases ran on {}", other.machine));
        }
    }

    /// Each server's name, in the order in which they first appear.
    fn names(&self) -> Vec<&str> {
        let mut seen = BTreeSet::new();
        let names = self.cases.iter().flat_map(|case| &case.targets).map(|it| it.name.as_str());
        names.filter(|name| seen.insert(*name)).collect()
    }

    pub fn check_complete(&self) -> Result<()> {
        let mut series = self.cases.iter().flat_map(|case| &case.targets);
        match series.find_map(|it| Some((&it.name, it.failure()?))) {
            Some((name, why)) => {
                bail!("the run on {name} failed, so its figures are incomplete: {why}")
            }
            None => Ok(()),
        }
    }

    pub fn warn(&mut self, warning: &str) {
        self.warnings.insert(warning.to_owned());
    }
}

/// Where results go.
pub struct Output {
    directory: Option<PathBuf>,
    json: bool,
}

impl Output {
    /// Fails now, rather than after a long run, if the directory cannot be written.
    pub fn open(directory: Option<PathBuf>, json: bool) -> Result<Output> {
        if let Some(directory) = &directory {
            let probe =
                fs::create_dir_all(directory).and_then(|()| tempfile::tempfile_in(directory));
            probe
                .with_context(|| format!("cannot write to {directory:?}; choose another --out"))?;
        }
        Ok(Output { directory, json })
    }

    pub fn print(&self, report: &Report) -> Result<()> {
        ensure!(!report.cases.is_empty(), "there are no results");
        let text =
            if self.json { serde_json::to_string_pretty(report)? } else { table::text(report) };
        Ok(writeln!(std::io::stdout(), "{text}")?)
    }

    pub fn save(&self, report: &Report) -> Result<()> {
        let Some(directory) = &self.directory else { return Ok(()) };
        let write = |name: &str, content: &[u8]| {
            let file = directory.join(name);
            fs::write(&file, content).with_context(|| format!("cannot write {file:?}"))
        };
        write(JSON_FILE, &serde_json::to_vec_pretty(report)?)?;
        write("report.md", table::markdown(report).as_bytes())?;
        let plots = plot::draw(report)?;
        write("report.html", html::page(report, &plots).as_bytes())?;
        for plot in &plots {
            write(&format!("{}.svg", file_stem(&plot.name)), plot.svg.as_bytes())?;
        }
        for case in &report.cases {
            for (series, place) in case.targets.iter().zip(1..) {
                let logs = series.rounds.iter().map(|round| &round.histogram_log).zip(1..);
                for (log, round) in logs.filter(|(log, _)| !log.is_empty()) {
                    let stem = file_stem(&format!("{}-{place}-{}", case.name, series.name));
                    write(&format!("{stem}-round{round}.hlog"), log)?;
                }
            }
        }
        Ok(())
    }
}

/// Names come from users, and may hold slashes or be longer than a file's name can be.
fn file_stem(name: &str) -> String {
    name.chars().take(100).map(|it| if it.is_ascii_alphanumeric() { it } else { '-' }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_plotted_curve_is_the_median_of_the_rounds_as_the_table_is() {
        let round = |latencies: &[f64]| Round {
            percentiles: [50.0, 99.0, 99.9].into_iter().zip(latencies.iter().copied()).collect(),
            ..Round::default()
        };
        let series = Series {
            rounds: vec![round(&[1.0, 320.0, 900.0]), round(&[3.0, 10.0])],
            ..Series::default()
        };
        assert_eq!(series.median_curve(), [(50.0, 2.0), (99.0, 165.0)]);
    }
}
