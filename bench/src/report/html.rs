//! The report as one page that loads nothing else.

use humantime::format_duration;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::plot::Plot;
use super::table::{self, Table};
use super::{Case, Report};

pub fn page(report: &Report, plots: &[Plot]) -> String {
    let summary = table::summary(report);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "rkbench report" }
                style { (PreEscaped(include_str!("report.css"))) }
            }
            body {
                h1 { "rkbench report" }
                p.quiet { (report.started) " · rkbench " (report.version) " · " (report.machine) }
                @for warning in &report.warnings { p.warning { (warning) } }
                @if !summary.rows.is_empty() { (grid(&summary)) }
                (figures(plots, None))
                @for (index, case) in report.cases.iter().enumerate() {
                    h2 { (case.title) }
                    p.quiet { (method(case)) }
                    (grid(&table::details(case)))
                    @for remark in table::remarks(case) { p.quiet { (remark) } }
                    (figures(plots, Some(index)))
                }
            }
        }
    };
    page.into_string()
}

fn method(case: &Case) -> String {
    let spec = &case.spec;
    let rounds = case.targets.iter().map(|series| series.rounds.len()).max().unwrap_or(0);
    let length = match spec.workload.is_finite() {
        true => "to completion".to_owned(),
        false => format!("of {}", format_duration(spec.duration)),
    };
    let runs = match rounds {
        _ if case.is_sweep() => format!("Steps {length}"),
        1 => format!("One round {length}"),
        _ => format!("Medians of {rounds} rounds {length}; plots show the middle round"),
    };
    let open = if case.is_sweep() || spec.rate.is_some() { "Open" } else { "Closed" };
    let (bytes, threads) = (spec.value_bytes, spec.threads_used());
    format!("{runs}. {open} loop, values of {bytes} bytes, generator threads: {threads}.")
}

fn grid(table: &Table) -> Markup {
    html! {
        .scroll { table {
            tr { @for label in &table.header { th { (label) } } }
            @for row in &table.rows { tr { @for cell in row { td { (cell) } } } }
        } }
    }
}

fn figures(plots: &[Plot], case: Option<usize>) -> Markup {
    // plotters escapes the text that it draws.
    html! { div { @for plot in plots.iter().filter(|plot| plot.case == case) { (PreEscaped(&plot.svg)) } } }
}
