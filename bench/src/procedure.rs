//! Ways to run a load that `run`, `sweep` and `race` share.

use std::net::SocketAddr;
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

/// What a load is mainly run for. At a fixed rate that cannot be its throughput.
pub fn headline(spec: &Spec) -> &'static [Metric] {
    use Workload::*;
    match spec.workload {
        _ if spec.kills_leader => &[Metric::LongestGap],
        Close => &[Metric::Max],
        File if spec.model.as_ref().is_some_and(|it| it.mix.locks.0 > 0) => match spec.rate {
            Some(_) => &[Metric::WaitP50, Metric::WaitP99],
            None => &[Metric::Throughput, Metric::WaitP99],
        },
        Handoff | Grant | Fanout | List => &[Metric::P50, Metric::P99],
        _ if spec.rate.is_some() => &[Metric::P50, Metric::P99],
        _ => &[Metric::Throughput, Metric::P99],
    }
}

/// Gives each target a round in turn, so that a drift in the machine's speed falls on all alike.
/// A round that fails is the last.
pub fn alternate(
    title: &str,
    mut all: Vec<Series>,
    rounds: usize,
    headline: Metric,
    mut run: impl FnMut(usize, &str) -> Result<Round>,
) -> Result<Vec<Series>> {
    for number in 1..=rounds {
        for (target, series) in all.iter_mut().enumerate() {
            let label = format!("{title}, {}, round {number} of {rounds}", series.name);
            let round = run(target, &label).with_context(|| label.clone())?;
            note_result(&label, &round, headline);
            if series.rounds.push_mut(round).failure.is_some() {
                return Ok(all);
            }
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
    let mut series = Series::new(target);
    for rate in rates {
        if series.rounds.push_mut(run(Some(rate))?).failure.is_some() {
            break;
        }
    }
    Ok(series)
}

/// Calls `kill` with the leader, a quarter of the way through. Fails unless that brings a new
/// leader and the load resumes before the end, since the gap would otherwise mean nothing.
pub fn failover(
    label: &str,
    spec: &Spec,
    target: &Target,
    kill: impl FnOnce(SocketAddr) -> Result<()>,
) -> Result<Round> {
    let (mut kill, mut killed) = (Some(kill), None);
    let mut round = measure(label, spec, target, |load| {
        load.finish_with(|load, elapsed| {
            let is_due = match spec.workload.is_finite() {
                true => load.operations_so_far() >= spec.count as u64 / 4,
                false => elapsed >= spec.duration / 4,
            };
            if let Some(kill) = kill.take_if(|_| is_due) {
                let (started, leader) = (Instant::now(), target.leader()?);
                let epoch = target.epoch(leader)?;
                kill(leader)?;
                killed = Some((elapsed + started.elapsed(), leader, epoch));
            }
            Ok(())
        })
    })?;
    // The killed server's CPU time is gone with it.
    round.metrics.remove(&Metric::ServerCpu);
    if round.failure.is_some() {
        return Ok(round);
    }
    let (killed_at, leader, epoch) =
        killed.context("the run ended before the kill; make it longer")?;
    // A new epoch shows in the zxid only once something has been written, as cleaning up has.
    ensure!(
        target.epoch(target.leader()?)? > epoch,
        "{leader} went on leading, so there was no failover to measure; have --kill-command end \
         the server that $RKBENCH_LEADER names"
    );
    // Replies that were under way at the kill show nothing, so some must come well after it.
    ensure!(
        spec.workload.is_finite()
            || spec.duration.saturating_sub(round.final_silence) > killed_at + spec.duration / 10,
        "the load had not resumed by the end of the run; raise --duration"
    );
    Ok(round)
}
