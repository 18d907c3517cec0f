//! The report as one page that loads nothing else.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::plot::Plot;
use super::table::{self, Table};
use super::{Case, Report, description};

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
                @if let Err(why) = report.check_complete() { p.warning { (why) } }
                @for warning in &report.warnings { p.warning { (warning) } }
                @if let [only] = &report.cases[..] { (words(only)) } @else {
                    p { "This report has " (report.cases.len()) " cases. Each has a section below, which says what ran." }
                }
                p { (table::glossary(report)) }
                @if !summary.rows.is_empty() { (grid(&summary)) }
                (figures(plots, None))
                @for (index, case) in report.cases.iter().enumerate() {
                    h2 { (case.title) }
                    @if report.cases.len() > 1 { (words(case)) }
                    (grid(&table::details(case)))
                    @if let Some(parts) = table::parts(case) { (grid(&parts)) }
                    @for remark in table::remarks(case) { p.quiet { (remark) } }
                    (figures(plots, Some(index)))
                }
            }
        }
    };
    page.into_string()
}

fn words(case: &Case) -> Markup {
    html! { @for (heading, text) in description::paragraphs(case) { p { b { (heading) ": " } (text) } } }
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
