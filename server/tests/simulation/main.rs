//! A deterministic simulation: the server's own loop, logic and storage code on a virtual clock,
//! network and disk, under seeded faults.
//!
//! `SIMULATION_SEEDS=0..10000` picks the seeds, and one seed alone replays with the servers' logs.

mod checks;
mod client;
mod edits;
mod faults;
mod history;
mod kernel;
mod lock;
mod network;
mod process;
mod queue;
mod server;
mod slips;
mod storage;
mod takeover;
mod world;

use std::ops::Range;
use std::panic::catch_unwind;

use ringkeeper::allocator::Allocator;
use world::World;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

const QUICK_SEEDS: Range<u64> = 0..32;
const MAX_FAILURES: usize = 5;

fn chosen_seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SIMULATION_SEEDS") else { return QUICK_SEEDS };
    let number = |text: &str| text.parse().expect("SIMULATION_SEEDS is N or FROM..TO");
    text.split_once("..")
        .map_or_else(|| number(&text)..number(&text) + 1, |(from, to)| number(from)..number(to))
}

#[test]
fn every_guarantee_holds_under_faults() {
    let seeds = chosen_seeds();
    if seeds.clone().count() == 1 {
        tracing_subscriber::fmt()
            .with_timer(world::VirtualTime)
            .with_target(false)
            .with_test_writer()
            .init();
    }
    let (mut totals, mut failed) = (history::Tally::new(), Vec::new());
    for seed in seeds.clone() {
        let tally = catch_unwind(|| World::new(seed).run()).inspect_err(|_| {
            eprintln!("seed {seed} failed");
            failed.push(seed);
        });
        tally
            .into_iter()
            .flatten()
            .for_each(|(what, count)| *totals.entry(what).or_default() += count);
        if failed.len() == MAX_FAILURES {
            break;
        }
    }
    assert!(failed.is_empty(), "replay each of {failed:?} with SIMULATION_SEEDS=<seed>");
    println!("seeds {seeds:?}: {totals:#?}");
    if seeds == QUICK_SEEDS {
        let expected = faults::NAMES.into_iter().chain([
            "grants",
            "early grants",
            "releases lost after their grants",
            "prompt answers",
            "audit lines",
            "expiries",
            "snapshots installed",
            "reconfigs done",
            "files edited",
            "lists followed",
            "takeovers",
            "moves between cores",
        ]);
        let missing: Vec<_> = expected.filter(|what| !totals.contains_key(what)).collect();
        assert!(missing.is_empty(), "the quick seeds never reached: {missing:?}");
    }
}

/// The trace covers every byte that crossed the network, and when.
#[test]
fn a_seed_replays_exactly() {
    let traces = |seeds: Range<u64>| Vec::from_iter(seeds.map(|it| World::new(it).run()["trace"]));
    let first = traces(5..8);
    assert_eq!(first, traces(5..8));
    assert!(first[0] != first[1] && first[1] != first[2], "a trace tells runs apart");
}
