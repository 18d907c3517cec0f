//! Races and failovers. Only Ringkeeper runs, since the tests need no Java.

use ringkeeper_harness::{Setup, ringkeeper_binary};
use serde_json::Value;

use crate::{children, fails, number, report, rkbench, workload_file};

/// Returns the rounds of each case.
fn race(words: &str) -> Vec<Vec<Value>> {
    let data = tempfile::tempdir().unwrap();
    let mut command =
        rkbench(&format!("race {words} --only ringkeeper --warmup 0 --jvm-warmup 100ms"));
    command.arg("--ringkeeper").arg(ringkeeper_binary()).arg("--data-dir").arg(data.path());
    let report = report(&mut command);
    assert_eq!(data.path().read_dir().unwrap().count(), 0, "the servers' data is left");
    assert!(report["warnings"].to_string().contains("not a fair run"));
    let cases = report["cases"].as_array().unwrap();
    cases.iter().map(|case| case["targets"][0]["rounds"].as_array().unwrap().clone()).collect()
}

#[test]
fn a_race_measures_the_server_s_cpu_memory_and_restart() {
    let cases = race(
        "read,million,lock-beside-list --count 2000 --sessions 4 --rounds 1 --cores 1 --duration 2s",
    );
    assert!(number(&cases[0][0]["metrics"]["server_cpu_us"]) > 0.0);
    assert!(number(&cases[0][0]["metrics"]["generator_cpu_us"]) > 0.0);
    assert!(number(&cases[1][0]["metrics"]["resident_mib"]) > 1.0);
    assert!(number(&cases[1][0]["metrics"]["restart_us"]) > 0.0);
    assert!(number(&cases[2][0]["metrics"]["p99_us"]) > 0.0);
}

#[test]
fn each_neighbour_does_its_deed_beside_an_innocent_client() {
    let deeds =
        ["close", "unwatch", "listers", "quota", "wchp", "depth"].map(|it| format!("beside-{it}"));
    let cases =
        race(&format!("{} --count 5 --rounds 1 --cores 1 --duration 300ms", deeds.join(",")));
    assert_eq!(cases.len(), deeds.len());
    for rounds in cases {
        assert!(number(&rounds[0]["metrics"]["longest_gap_us"]) > 0.0);
        // The round is held open for the deed, and for half a second after it.
        assert!(number(&rounds[0]["seconds"]) > 0.4, "{}", rounds[0]);
    }
}

#[test]
fn a_failover_race_kills_a_leader_in_each_round() {
    let mut rounds = race("failover --rounds 2 --cores 1 --duration 6s");
    for round in rounds.remove(0) {
        // The two sessions on the leader have to move.
        assert!(number(&round["reconnects"]) >= 2.0, "{round}");
        assert!(number(&round["metrics"]["longest_gap_us"]) > 0.0, "{round}");
    }
}

#[test]
fn a_workload_file_runs_through_a_failover_only_if_the_leader_really_goes() {
    let (mut ensemble, file) = (Setup::new().ensemble(3), workload_file(true));
    let mut cases = String::new();
    for index in 0..3 {
        let (address, pid) = (ensemble[index].address(), ensemble[index].process().id());
        cases += &format!("{address}) kill -9 {pid};; ");
    }
    let leader = ensemble.leader();
    let servers = ensemble.connect_string();
    let words = format!("--sessions 6 --warmup 0 --server {servers} --duration");
    fails(
        &mut rkbench(&format!("run failover {words} 1s --kill-command true")),
        1,
        "went on leading",
    );
    let mut command = rkbench(&format!("run {} {words} 6s", file.path().display()));
    command.arg("--kill-command").arg(format!("case $RKBENCH_LEADER in {cases} esac"));
    let report = report(&mut command);
    assert!(number(&report["cases"][0]["targets"][0]["rounds"][0]["reconnects"]) >= 1.0);
    assert!(!ensemble[leader].is_running());
    assert_eq!(children(&ensemble[ensemble.others(leader)[0]], "/"), ["zookeeper"]);
}
