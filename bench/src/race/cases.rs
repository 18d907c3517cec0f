//! The cases that a race can run.

use super::neighbours::Deed;
use crate::cli::Misuse;
use crate::report::Metric::{self, *};
use crate::spec::Workload::{self, *};

/// What a case does to its servers, besides loading them.
#[derive(Clone, Copy, PartialEq)]
pub enum Procedure {
    /// Alternating rounds on warmed servers.
    Steady,
    /// The same, with Redis too.
    WithRedis,
    /// The same, killing the leader in each round.
    Failover,
    /// The same, while another session lists a parent of `count` children.
    BesideList,
    /// The same, on a tree of `count` nodes, timing only while a snapshot is written.
    DuringSnapshot,
    Sweep,
    /// A new server for each round, so that its memory is the load's alone.
    Fresh,
    /// The same, then a kill and a restart.
    Recovery,
    /// A new, warmed server for each round, on which another client does something big.
    Beside(Deed),
}

/// One case, and the figures by which it is judged.
#[derive(Clone, Copy)]
pub struct Entry {
    pub name: &'static str,
    pub groups: &'static [&'static str],
    pub workload: Workload,
    pub sessions: usize,
    pub depth: usize,
    pub count: usize,
    pub servers: usize,
    pub procedure: Procedure,
    pub headline: &'static [Metric],
}

const QUICK: &[&str] = &["quick", "standalone", "published"];
const STANDALONE: &[&str] = &["standalone", "published"];
const CLUSTER: &[&str] = &["cluster", "published"];
const LOCKS: &[&str] = &["locks"];
const SCALE: &[&str] = &["scale"];
const NEIGHBOURS: &[&str] = &["neighbours"];
const SWEEPS: &[&str] = &["sweeps"];

const fn case(
    name: &'static str,
    groups: &'static [&'static str],
    (workload, sessions, depth): (Workload, usize, usize),
    headline: &'static [Metric],
) -> Entry {
    let procedure = Procedure::Steady;
    Entry { name, groups, workload, sessions, depth, count: 0, servers: 1, procedure, headline }
}

const fn beside(name: &'static str, deed: Deed, count: usize) -> Entry {
    case(name, NEIGHBOURS, (Lock, 1, 1), &[LongestGap]).of(count).by(Procedure::Beside(deed))
}

impl Entry {
    const fn by(self, procedure: Procedure) -> Entry {
        Entry { procedure, ..self }
    }

    const fn of(self, count: usize) -> Entry {
        Entry { count, ..self }
    }

    const fn on_three(self) -> Entry {
        Entry { servers: 3, ..self }
    }
}

#[rustfmt::skip]
pub const CASES: &[Entry] = &[
    case("read", QUICK, (Read, 64, 32), &[Throughput]),
    case("write", QUICK, (Write, 64, 32), &[Throughput]),
    case("mixed", STANDALONE, (Mixed, 64, 32), &[Throughput]),
    case("read-serial", STANDALONE, (Read, 64, 1), &[Throughput]),
    case("lock", QUICK, (Lock, 64, 1), &[Throughput, P99]).by(Procedure::WithRedis),
    case("lock-alone", STANDALONE, (Lock, 1, 1), &[P50]).by(Procedure::WithRedis),
    case("quicklock", LOCKS, (Quicklock, 64, 1), &[Throughput]).by(Procedure::WithRedis),
    case("handoff", STANDALONE, (Handoff, 16, 1), &[P50, P99]),
    case("grant", LOCKS, (Grant, 16, 1), &[P50, Throughput]),
    case("fanout", STANDALONE, (Fanout, 501, 1), &[P50]),
    case("cluster-write", CLUSTER, (Write, 64, 32), &[Throughput]).on_three(),
    case("cluster-lock", CLUSTER, (Lock, 64, 1), &[Throughput]).on_three(),
    case("cluster-handoff", CLUSTER, (Handoff, 16, 1), &[P99]).on_three(),
    case("cluster-grant", LOCKS, (Grant, 16, 1), &[P50, Throughput]).on_three(),
    case("failover", CLUSTER, (Failover, 6, 1), &[LongestGap]).on_three().by(Procedure::Failover),
    case("million", &["published"], (Fill, 16, 32), &[Resident, Restart]).of(1_000_000).by(Procedure::Recovery),
    case("ten-million", SCALE, (Fill, 16, 32), &[Throughput, Resident, Restart]).of(10_000_000).by(Procedure::Recovery),
    case("sessions", SCALE, (Mixed, 10_000, 1), &[Throughput, P99, Preparation, Resident]),
    case("watches", SCALE, (Watches, 100, 32), &[Preparation, ResidentBefore, Throughput]).of(1_000_000).by(Procedure::Fresh),
    case("list", SCALE, (List, 1, 1), &[P50]).of(200_000),
    case("lock-beside-list", SCALE, (Lock, 16, 1), &[P99]).of(200_000).by(Procedure::BesideList),
    case("lock-during-snapshot", SCALE, (Lock, 16, 1), &[P99, P999]).of(1_000_000).by(Procedure::DuringSnapshot),
    case("waiters", SCALE, (Handoff, 1000, 1), &[P50, P99]),
    case("grant-waiters", SCALE, (Grant, 1000, 1), &[P50, P99]),
    case("close", SCALE, (Close, 1, 256), &[Max]).of(100_000),
    case("churn", SCALE, (Churn, 16, 1), &[Throughput, P99]),
    beside("beside-close", Deed::Close, 250_000),
    beside("beside-unwatch", Deed::Unwatch, 1_000_000),
    beside("beside-listers", Deed::List, 5000),
    beside("beside-quota", Deed::Quota, 1_000_000),
    beside("beside-wchp", Deed::Wchp, 1_000_000),
    beside("beside-depth", Deed::DeepWrite, 10_000),
    beside("cluster-beside-close", Deed::Close, 250_000).on_three(),
    beside("cluster-beside-unwatch", Deed::Unwatch, 1_000_000).on_three(),
    beside("cluster-beside-listers", Deed::List, 5000).on_three(),
    case("sweep-mixed", SWEEPS, (Mixed, 64, 32), &[]).by(Procedure::Sweep),
    case("sweep-lock", SWEEPS, (Lock, 64, 1), &[]).by(Procedure::Sweep),
];

/// The cases that the words name, singly or by group, in the order above.
pub fn select(words: &[String]) -> Result<Vec<Entry>, Misuse> {
    let is_named = |entry: &Entry, word: &String| {
        entry.groups.iter().chain([&entry.name]).any(|name| name.eq_ignore_ascii_case(word.trim()))
    };
    for word in words {
        let known = CASES.iter().any(|entry| is_named(entry, word));
        Misuse::unless(
            known,
            format!("there is no case or group {word:?}; `rkbench race --list` shows them"),
        )?;
    }
    Ok(CASES
        .iter()
        .filter(|entry| words.iter().any(|word| is_named(entry, word)))
        .copied()
        .collect())
}
