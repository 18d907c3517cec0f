//! Results as rows of text.

use std::collections::BTreeMap;

use comfy_table::{CellAlignment, presets};

use super::metric::three_figures;
use super::{Case, Metric, Metrics, Report, Round, Series};

const COLUMNS: [Metric; 10] = [
    Metric::Throughput,
    Metric::P50,
    Metric::P90,
    Metric::P99,
    Metric::P999,
    Metric::P9999,
    Metric::Max,
    Metric::LongestGap,
    Metric::ServerCpu,
    Metric::GeneratorCpu,
];
const ABSENT: &str = "-";

/// Cells that are ready to print.
pub struct Table {
    pub header: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

/// The headline of each case that is not a sweep, with a column for each target.
pub fn summary(report: &Report) -> Table {
    let cases = || report.cases.iter().filter(|case| !case.is_sweep());
    let mut names = Vec::new();
    for series in cases().flat_map(|case| &case.targets) {
        if !names.contains(&&series.name) {
            names.push(&series.name);
        }
    }
    let row = |case: &Case, metric: Metric| {
        let cells = names.iter().map(|&name| {
            let series = case.targets.iter().find(|series| series.name == *name);
            series.and_then(|series| compared(series, metric)).unwrap_or(ABSENT.to_owned())
        });
        std::iter::once(format!("{}: {}", case.title, metric.label())).chain(cells).collect()
    };
    let rows = cases().flat_map(|case| case.headline.iter().map(|&metric| row(case, metric)));
    let header = std::iter::once("case".to_owned()).chain(names.iter().map(|&name| name.clone()));
    Table { rows: rows.collect(), header: header.collect() }
}

fn compared(series: &Series, metric: Metric) -> Option<String> {
    let value = metric.show(*series.median.get(&metric)?);
    Some(match series.advantage.get(&metric) {
        Some(&ratio) if ratio >= 1.0 => format!("{value} ({}× better)", three_figures(ratio)),
        Some(&ratio) => format!("{value} ({}× worse)", three_figures(1.0 / ratio)),
        None => value,
    })
}

/// A row of medians for each target, or in a sweep a row for each step.
pub fn details(case: &Case) -> Table {
    let labels = COLUMNS.iter().map(|metric| metric.label());
    let header = std::iter::once("target").chain(labels).chain(["errors", "reconnects"]);
    let mut rows = Vec::new();
    for series in &case.targets {
        if case.is_sweep() {
            rows.extend(series.rounds.iter().map(|round| {
                let offered = Metric::Throughput.show(round.offered_rate.unwrap_or(0) as f64);
                let name = format!("{} at {offered}", series.name);
                row(name, &round.metrics, std::slice::from_ref(round))
            }));
        } else {
            rows.push(row(series.name.clone(), &series.median, &series.rounds));
        }
    }
    Table { header: header.map(str::to_owned).collect(), rows }
}

fn row(name: String, metrics: &Metrics, rounds: &[Round]) -> Vec<String> {
    let value =
        |metric: Metric| metrics.get(&metric).map_or(ABSENT.to_owned(), |it| metric.show(*it));
    let errors: u64 = rounds.iter().flat_map(|round| round.errors.values()).sum();
    let reconnects: u64 = rounds.iter().map(|round| round.reconnects).sum();
    let counts = [errors, reconnects].map(|count| count.to_string());
    std::iter::once(name).chain(COLUMNS.map(value)).chain(counts).collect()
}

/// What the table has no room for: the spread of the rounds, kinds of error and backlog.
pub fn remarks(case: &Case) -> Vec<String> {
    let mut remarks = Vec::new();
    for Series { name, rounds, .. } in &case.targets {
        if let Some(&metric) = case.headline.first().filter(|_| rounds.len() > 1) {
            let values = rounds.iter().filter_map(|round| round.get(metric));
            let values: Vec<_> = values.map(|value| metric.show(value)).collect();
            remarks.push(format!("{name}, {} by round: {}", metric.label(), values.join(", ")));
        }
        let mut errors = BTreeMap::<&str, u64>::new();
        for (kind, count) in rounds.iter().flat_map(|round| &round.errors) {
            *errors.entry(kind).or_default() += count;
        }
        remarks.extend(errors.iter().map(|(kind, count)| format!("{name}: {count} × {kind}")));
        // A few are always due in the run's last moments.
        for round in rounds.iter().filter(|round| round.unsent > round.operations / 100) {
            let (rate, unsent) = (round.offered_rate.unwrap_or(0), round.unsent);
            remarks
                .push(format!("{name} fell behind {rate}/s: {unsent} operations were never sent"));
        }
    }
    remarks
}

pub fn text(report: &Report) -> String {
    sections(report, presets::NOTHING, "\n", |text| text.to_owned())
}

pub fn markdown(report: &Report) -> String {
    let escape = |text: &str| {
        let escaped =
            text.chars().flat_map(|it| [r"\|*_`<[&".contains(it).then_some('\\'), Some(it)]);
        escaped.flatten().collect()
    };
    sections(report, presets::ASCII_MARKDOWN, "\n\n", escape) + "\n"
}

fn sections(report: &Report, style: &str, separator: &str, escape: fn(&str) -> String) -> String {
    let plain = |text: &String| escape(&text.replace(char::is_control, "\u{fffd}"));
    let draw = |Table { header, rows }: Table| {
        let mut table = comfy_table::Table::new();
        table.load_preset(style).set_header(header.iter().map(plain));
        table.add_rows(rows.iter().map(|row| row.iter().map(plain)));
        table.column_iter_mut().skip(1).for_each(|it| it.set_cell_alignment(CellAlignment::Right));
        table.trim_fmt()
    };
    let mut sections = Vec::new();
    for case in &report.cases {
        let mut parts = vec![plain(&case.title), draw(details(case))];
        parts.extend(remarks(case).iter().map(plain));
        sections.push(parts.join(separator));
    }
    let summary = summary(report);
    if !summary.rows.is_empty()
        && (report.cases.len() > 1 || summary.header.len() > 2 || has_more(report))
    {
        sections.push(draw(summary));
    }
    sections.extend(report.warnings.iter().map(|warning| format!("Warning: {}", plain(warning))));
    sections.join("\n\n")
}

/// Whether some headline is missing from the details.
fn has_more(report: &Report) -> bool {
    report.cases.iter().flat_map(|case| &case.headline).any(|metric| !COLUMNS.contains(metric))
}
