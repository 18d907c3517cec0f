//! Results as rows of text.

use std::collections::BTreeMap;

use comfy_table::{CellAlignment, presets};

use super::description::{self, FAIRNESS, GLOSSARY};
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
/// A second table has those of these that were measured.
const PARTS: [Metric; 9] = [
    Metric::WaitP50,
    Metric::WaitP99,
    Metric::WaitMax,
    Metric::ExclusiveWaitP99,
    Metric::SharedWaitP99,
    Metric::Fairness,
    Metric::ReadP99,
    Metric::WriteP99,
    Metric::WatchP99,
];
const ABSENT: &str = "-";
const TEXT_COLUMNS: usize = 100;

/// Cells that are ready to print.
pub struct Table {
    pub header: Vec<String>,
    pub rows: Vec<Vec<String>>,
}

/// The headline of each case that is not a sweep, with a column for each target.
pub fn summary(report: &Report) -> Table {
    let cases = || report.cases.iter().filter(|case| !case.is_sweep());
    let mut names = report.names();
    names.retain(|name| cases().flat_map(|case| &case.targets).any(|it| it.name == *name));
    let row = |case: &Case, metric: Metric| {
        let cells = names.iter().map(|&name| {
            let series = case.targets.iter().find(|series| series.name == name);
            series.and_then(|series| compared(case, series, metric)).unwrap_or(ABSENT.to_owned())
        });
        std::iter::once(format!("{}: {}", case.title, metric.label())).chain(cells).collect()
    };
    let rows = cases().flat_map(|case| case.headline.iter().map(|&metric| row(case, metric)));
    let header = std::iter::once("case".to_owned()).chain(names.iter().map(|&name| name.into()));
    Table { rows: rows.collect(), header: header.collect() }
}

fn compared(case: &Case, series: &Series, metric: Metric) -> Option<String> {
    let value = metric.show(*series.median.get(&metric)?);
    let Some(&ratio) = series.advantage.get(&metric) else {
        return Some(value + if series.failure().is_some() { " (FAILED)" } else { "" });
    };
    let (times, way) = if ratio >= 1.0 { (ratio, "better") } else { (1.0 / ratio, "worse") };
    Some(match three_figures(times) {
        times if times == "1.00" => format!("{value} (the same)"),
        times if series.overlaps(&case.targets[0], metric) => {
            format!("{value} ({times}× {way}, but the rounds overlap)")
        }
        times => format!("{value} ({times}× {way})"),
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

/// The waits for locks, and each kind of operation by itself, where the load has those.
pub fn parts(case: &Case) -> Option<Table> {
    let is_measured =
        |metric: &Metric| case.targets.iter().any(|it| it.median.contains_key(metric));
    let columns = Vec::from_iter(PARTS.into_iter().filter(is_measured));
    let row = |series: &Series| {
        [series.name.clone()]
            .into_iter()
            .chain(columns.iter().map(|it| cell(&series.median, *it)))
            .collect()
    };
    let header =
        ["target"].into_iter().chain(columns.iter().map(|it| it.label())).map(String::from);
    (!columns.is_empty())
        .then(|| Table { header: header.collect(), rows: case.targets.iter().map(row).collect() })
}

/// The terms that the tables use.
pub fn glossary(report: &Report) -> String {
    let mut series = report.cases.iter().flat_map(|case| &case.targets);
    match series.any(|it| it.median.contains_key(&Metric::Fairness)) {
        true => format!("{GLOSSARY} {FAIRNESS}"),
        false => GLOSSARY.into(),
    }
}

fn cell(metrics: &Metrics, metric: Metric) -> String {
    metrics.get(&metric).map_or(ABSENT.to_owned(), |it| metric.show(*it))
}

fn row(name: String, metrics: &Metrics, rounds: &[Round]) -> Vec<String> {
    let errors: u64 = rounds.iter().flat_map(|round| round.errors.values()).sum();
    let reconnects: u64 = rounds.iter().map(|round| round.reconnects).sum();
    let counts = [errors, reconnects].map(|count| count.to_string());
    std::iter::once(name).chain(COLUMNS.map(|metric| cell(metrics, metric))).chain(counts).collect()
}

/// What the table has no room for: the spread of the rounds, kinds of error and backlog.
pub fn remarks(case: &Case) -> Vec<String> {
    let mut remarks = Vec::new();
    for series @ Series { name, rounds, .. } in &case.targets {
        remarks.extend(
            series
                .failure()
                .map(|why| format!("FAILED on {name}, so its figures are incomplete: {why}")),
        );
        for &metric in case.headline.iter().filter(|_| rounds.len() > 1) {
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

/// How a report is written as text.
#[derive(Clone, Copy, PartialEq)]
enum Style {
    Terminal,
    Markdown,
}

impl Style {
    /// Names come from users.
    fn escape(self, text: &str) -> String {
        let is_markup = |it| self == Style::Markdown && r"\|*_`<[&".contains(it);
        let text = text.replace(char::is_control, "\u{fffd}");
        text.chars().flat_map(|it| [is_markup(it).then_some('\\'), Some(it)]).flatten().collect()
    }

    fn paragraph(self, text: &str) -> String {
        let options = textwrap::Options::new(TEXT_COLUMNS)
            .break_words(false)
            .word_splitter(textwrap::WordSplitter::NoHyphenation);
        if self == Style::Markdown {
            self.escape(text)
        } else {
            textwrap::fill(&self.escape(text), options)
        }
    }

    fn draw(self, Table { header, rows }: Table) -> String {
        let (mut table, escape) = (comfy_table::Table::new(), |text: &String| self.escape(text));
        table.load_preset(if self == Style::Markdown {
            presets::ASCII_MARKDOWN
        } else {
            presets::NOTHING
        });
        table
            .set_header(header.iter().map(escape))
            .add_rows(rows.iter().map(|row| row.iter().map(escape)));
        table.column_iter_mut().skip(1).for_each(|it| it.set_cell_alignment(CellAlignment::Right));
        table.trim_fmt()
    }
}

pub fn draw_text(table: Table) -> String {
    Style::Terminal.draw(table)
}

pub fn text(report: &Report) -> String {
    sections(report, Style::Terminal)
}

pub fn markdown(report: &Report) -> String {
    sections(report, Style::Markdown) + "\n"
}

fn sections(report: &Report, style: Style) -> String {
    let (mut sections, separator) =
        (Vec::new(), if style == Style::Markdown { "\n\n" } else { "\n" });
    for case in &report.cases {
        let words = description::paragraphs(case)
            .map(|(heading, text)| style.paragraph(&format!("{heading}: {text}")));
        sections.extend([
            style.escape(&case.title),
            words.join(separator),
            style.draw(details(case)),
        ]);
        sections.extend(parts(case).map(|table| style.draw(table)));
        sections.extend(
            remarks(case)
                .iter()
                .map(|it| style.escape(it))
                .reduce(|all, one| all + separator + &one),
        );
    }
    let summary = summary(report);
    if !summary.rows.is_empty()
        && (report.cases.len() > 1 || summary.header.len() > 2 || has_more(report))
    {
        sections.push(style.draw(summary));
    }
    sections.push(style.paragraph(&glossary(report)));
    sections.extend(report.warnings.iter().map(|it| format!("Warning: {}", style.escape(it))));
    sections.join("\n\n")
}

/// Whether some headline is missing from the details.
fn has_more(report: &Report) -> bool {
    report
        .cases
        .iter()
        .flat_map(|case| &case.headline)
        .any(|it| !COLUMNS.contains(it) && !PARTS.contains(it))
}
