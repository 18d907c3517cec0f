//! Results, and the forms they are written in.

mod html;
mod metric;
mod plot;
mod table;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

pub use self::metric::Metric;
use crate::host;
use crate::spec::Spec;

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
    /// The metrics that the case exists for. A sweep has none: its rounds are steps of load.
    pub headline: Vec<Metric>,
    pub targets: Vec<Series>,
}

/// One server's rounds of one case.
#[derive(Default, Serialize, Deserialize)]
pub struct Series {
    pub name: String,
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
    pub fn new(name: &str) -> Series {
        Series { name: name.to_owned(), ..Series::default() }
    }

    /// The round whose value of the metric is in the middle.
    fn typical_round(&self, metric: Metric) -> Option<&Round> {
        let mut rounds: Vec<_> =
            self.rounds.iter().filter_map(|it| Some((it.get(metric)?, it))).collect();
        rounds.sort_by(|a, b| a.0.total_cmp(&b.0));
        rounds.get(rounds.len() / 2).map(|(_, round)| *round)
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
        let mut case = Case { name, title, spec, headline, targets };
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
        for series in others {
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

    /// Adds the other's cases, which replace any of the same name.
    pub fn merge(&mut self, other: Report) {
        for case in other.cases {
            match self.cases.iter_mut().find(|known| known.name == case.name) {
                Some(known) => *known = case,
                None => self.cases.push(case),
            }
        }
        self.warnings.extend(other.warnings);
        if other.machine != self.machine {
            self.warn(&format!("some cases ran on {}", other.machine));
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
