//! Ways to run a load that `run`, `sweep` and `race` share.

use std::time::Instant;

use anyhow::{Context, Result, ensure};

use crate::engine::Load;
use crate::progress;
use crate::report::{Metric, Round, Series};
use crate::scratch::measure;
use crate::spec::{Spec, Workload};
use crate::target::Target;

/// A sweep's steps, as parts of the closed loop's throughput.
const SWEEP_STEPS: [f64; 7] = [0.05, 0.2, 0.4, 0.6, 0.75, 0.9, 1.0];

/// What a workload is mainly run for.
pub fn headline(workload: Workload) -> &'static [Metric] {
    match workload {
        Workload::Failover => &[Metric::LongestGap],
        Workload::Close => &[Metric::Max],
        Workload::Handoff | Workload::Grant | Workload::Fanout | Workload::List => {
            &[Metric::P50, Metric::P99]
        }
        _ => &[Metric::Throughput, Metric::P99],
    }
}

/// Gives each target a round in turn, so that a drift in the machine's speed falls on all alike.
pub fn alternate(
    title: &str,
    names: &[String],
    rounds: usize,
    headline: Metric,
    mut run: impl FnMut(usize, &str) -> Result<Round>,
) -> Result<Vec<Series>> {
    let mut all: Vec<_> = names.iter().map(|name| Series::new(name)).collect();
    for number in 1..=rounds {
        for (target, series) in all.iter_mut().enumerate() {
            let label = format!("{title}, {}, round {number} of {rounds}", series.name);
            let round = run(target, &label).with_context(|| label.clone())?;
            note_result(&label, &round, headline);
            series.rounds.push(round);
        }
    }
    Ok(all)
}

fn note_result(label: &str, round: &Round, metric: Metric) {
    let value = round.get(metric).map_or("not measured".to_owned(), |value| metric.show(value));
    progress::note(&format!("{label}: {} {value}", metric.label()));
}

/// Runs an open loop at each rate, or without any at rates up to what a closed loop reaches.
pub fn sweep(spec: &Spec, target: &Target, rates: &[u64]) -> Result<Series> {
    let run = |rate| {
        let spec = Spec { rate, ..spec.clone() };
        let label = format!("{spec}, {}", target.name);
        let round = measure(&label, &spec, target, Load::finish).with_context(|| label.clone())?;
        note_result(&label, &round, if rate.is_some() { Metric::P99 } else { Metric::Throughput });
        anyhow::Ok(round)
    };
    let mut rates = rates.to_vec();
    if rates.is_empty() {
        let peak = run(None)?.get(Metric::Throughput).unwrap_or(0.0);
        rates.extend(SWEEP_STEPS.map(|part| ((peak * part) as u64).max(1)));
    }
    rates.sort_unstable();
    rates.dedup();
    let rounds = rates.into_iter().map(|rate| run(Some(rate))).collect::<Result<_>>()?;
    Ok(Series { rounds, ..Series::new(&target.name) })
}

/// Calls `kill` a quarter of the way through. Fails unless writes resume before the end, since the
/// gap would otherwise be only as long as the run.
pub fn failover(
    label: &str,
    spec: &Spec,
    target: &Target,
    kill: impl FnOnce() -> Result<()>,
) -> Result<Round> {
    let (mut kill, mut killed_at) = (Some(kill), spec.duration);
    let mut round = measure(label, spec, target, |load| {
        load.finish_with(|_, elapsed| {
            if let Some(kill) = kill.take_if(|_| elapsed >= spec.duration / 4) {
                let started = Instant::now();
                kill()?;
                killed_at = elapsed + started.elapsed();
            }
            Ok(())
        })
    })?;
    // Replies that were under way at the kill show nothing, so some must come well after it.
    ensure!(
        spec.duration.saturating_sub(round.final_silence) > killed_at + spec.duration / 10,
        "writes had not resumed by the end of the run; raise --duration"
    );
    // The killed server's CPU time is gone with it.
    round.metrics.remove(&Metric::ServerCpu);
    Ok(round)
}
