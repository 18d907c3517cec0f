//! ZooKeeper's summaries, for those that have a counterpart here.

use serde_json::Value;

use super::Facts;
use crate::histogram::Histogram;

/// How many recorded units make one that is shown.
const MILLISECONDS: f64 = 1e3;
const ONES: f64 = 1.0;
/// Those for which ZooKeeper's `mntr` has percentiles.
const WITH_PERCENTILES: [&str; 4] =
    ["readlatency", "updatelatency", "propagation_latency", "local_write_committed_time_ms"];

/// One summary, since the start.
pub struct Distribution {
    pub name: &'static str,
    pub meaning: &'static str,
    pub histogram: Histogram,
    pub unit: f64,
}

/// Always the same ones, in the same order.
pub fn distributions(facts: &Facts<'_>) -> Vec<Distribution> {
    let (measures, server) = (&facts.status.measures, facts.server);
    let fired = |kind: usize| facts.merged(|it| &it.watches_fired[kind]);
    let times = [
        ("readlatency", facts.merged(|it| &it.reads), "The time of a read, in ms"),
        ("updatelatency", facts.merged(|it| &it.writes), "The time of a write, in ms"),
        (
            "fsynctime",
            measures.flush_time.clone(),
            "The time of a write and flush of the log, in ms",
        ),
        ("election_time", measures.election_time.clone(), "The time without a leader, in ms"),
        ("unavailable_time", measures.unavailable_time.clone(), "The time without serving, in ms"),
        ("snapshottime", measures.snapshot_time.clone(), "The time of writing a snapshot, in ms"),
        (
            "dbinittime",
            Histogram::of(server.load_time.as_micros() as u64),
            "The time of loading the data, in ms",
        ),
        (
            "propagation_latency",
            measures.propagation_time.clone(),
            "From the leader's stamp on a batch until it is applied here, by both clocks, in ms",
        ),
        (
            "local_write_committed_time_ms",
            measures.commit_time.clone(),
            "From submitting a batch until it is applied, in ms",
        ),
    ];
    let counts = [
        (
            "startup_txns_loaded",
            Histogram::of(server.replayed),
            "Transactions replayed at the start",
        ),
        ("sync_processor_batch_size", measures.group_entries.clone(), "Batches that share a flush"),
        ("node_created_watch_count", fired(0), "Watches that one create fires on one core"),
        ("node_deleted_watch_count", fired(1), "Watches that one delete fires on one core"),
        ("node_changed_watch_count", fired(2), "Watches that one change of data fires on one core"),
        (
            "node_children_watch_count",
            fired(3),
            "Watches that one change of children fires on one core",
        ),
    ];
    let with =
        |unit| move |(name, histogram, meaning)| Distribution { name, meaning, histogram, unit };
    times.into_iter().map(with(MILLISECONDS)).chain(counts.into_iter().map(with(ONES))).collect()
}

impl Distribution {
    /// Its lines of `mntr`. Only the mean has a fraction, since collectors fix each key's type.
    pub fn figures(&self) -> Vec<(String, Value)> {
        let Distribution { name, histogram, unit, .. } = self;
        let ([min, max], count) = (histogram.range().map(|it| it as f64 / unit), histogram.count());
        let sum = histogram.sum as f64 / unit;
        let mean = (sum * 1e4 / count.max(1) as f64).round() / 1e4;
        let shares = [("p50", 0.5), ("p95", 0.95), ("p99", 0.99), ("p999", 0.999)].into_iter();
        let percentiles = shares.filter(|_| WITH_PERCENTILES.contains(name));
        let percentiles = percentiles.map(|(key, share)| (key, histogram.quantile(share) / unit));
        let whole = [("min", min), ("max", max.ceil()), ("cnt", count as f64), ("sum", sum)];
        let whole = whole.into_iter().chain(percentiles).map(|(key, it)| (key, (it as u64).into()));
        [("avg", mean.into())]
            .into_iter()
            .chain(whole)
            .map(|(key, it)| (format!("{key}_{name}"), it))
            .collect()
    }
}
