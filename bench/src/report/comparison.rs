//! Judging a run against a saved one.

use anyhow::Result;

use super::table::{self, Table};
use super::{Case, Metric, Report, Series};
use crate::cli::Misuse;
use crate::failure::Regression;

/// Returns the table, and the verdict. `threshold` is in percent.
pub fn compare(
    saved: &Report,
    new: &Report,
    threshold: f64,
) -> Result<(String, Result<(), Regression>)> {
    saved.check_complete().and(new.check_complete())?;
    let (mut rows, mut worse) = (Vec::new(), 0);
    for before in saved.cases.iter().filter(|case| !case.is_sweep()) {
        let after = counterpart(before, new)?;
        for was in &before.targets {
            // A lone server may have moved to another address between the runs.
            let is_lone = before.targets.len() == 1 && after.targets.len() == 1;
            let is = after.targets.iter().find(|it| is_lone || it.name == was.name);
            let is = is.ok_or_else(|| {
                Misuse(format!(
                    "the new run of {:?} lacks {:?}; give the servers the same names",
                    before.title, was.name
                ))
            })?;
            for &metric in &before.headline {
                let (change, is_past) = judge(was, is, metric, threshold);
                worse += usize::from(is_past);
                let label = format!("{}: {}, {}", before.title, metric.label(), is.name);
                rows.push(vec![label, with_spread(was, metric), with_spread(is, metric), change]);
            }
        }
    }
    Misuse::unless(!rows.is_empty(), "the saved run has only sweeps, which cannot be compared")?;
    let header =
        ["case", "saved (lowest to highest round)", "new", "change"].map(String::from).into();
    let (why, mut text) = (
        format!("{worse} of {} figures are worse by more than {threshold}%", rows.len()),
        table::draw_text(Table { header, rows }),
    );
    if saved.machine != new.machine {
        text += &format!("\n\nWarning: the saved run was on {:?}", saved.machine);
    }
    Ok((text, if worse == 0 { Ok(()) } else { Err(Regression(why)) }))
}

fn counterpart<'a>(before: &Case, new: &'a Report) -> Result<&'a Case, Misuse> {
    let title = &before.title;
    let after = new.cases.iter().find(|case| case.name == before.name);
    let after = after.ok_or_else(|| {
        Misuse(format!("the new run lacks {title:?}; run the same command for both"))
    })?;
    let [was, is] = [before, after].map(|case| serde_json::json!(case.spec));
    let differing = was.as_object().into_iter().flatten().filter(|(key, value)| is[key] != **value);
    let keys = Vec::from_iter(differing.map(|(key, _)| key.as_str())).join(", ");
    Misuse::unless(
        keys.is_empty(),
        format!("the two runs of {title:?} differ in {keys}; run the same command for both"),
    )?;
    Ok(after)
}

fn with_spread(series: &Series, metric: Metric) -> String {
    match (series.median.get(&metric).map(|it| metric.show(*it)), series.range(metric)) {
        (Some(median), Some((low, high))) if series.rounds.len() > 1 => {
            format!("{median} ({} to {})", metric.show(low), metric.show(high))
        }
        (Some(median), _) => format!("{median} (one round)"),
        (None, _) => "not measured".into(),
    }
}

/// The change in words, and whether it is past the threshold.
fn judge(was: &Series, is: &Series, metric: Metric, threshold: f64) -> (String, bool) {
    let (before, after) = match (was.median.get(&metric), is.median.get(&metric)) {
        (Some(before), Some(after)) if before != after => (before, after),
        (Some(_), None) => return ("FAILS".into(), true),
        (None, Some(_)) => return ("new".into(), false),
        _ => return ("the same".into(), false),
    };
    let (percent, is_worse) =
        ((after / before - 1.0).abs() * 100.0, (after < before) == metric.is_better_higher());
    let is_past = is_worse && percent > threshold;
    let overlap = if was.overlaps(is, metric) { ", within the rounds' spread" } else { "" };
    let (way, verdict) =
        (if is_worse { "worse" } else { "better" }, if is_past { ": FAILS" } else { "" });
    (format!("{percent:.1}% {way}{overlap}{verdict}"), is_past)
}
