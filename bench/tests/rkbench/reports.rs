//! What `--out` writes.

use std::fs;

use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};
use ringkeeper_harness::Setup;
use serde_json::Value;

use crate::{number, report, rkbench, succeeds};

#[test]
fn a_comparison_and_a_sweep_are_saved_and_joined() {
    let (server, directory) = (Setup::new().standalone(), tempfile::tempdir().unwrap());
    let address = server.address();
    let in_directory = |words: &str| {
        let mut command = rkbench(words);
        command.current_dir(directory.path());
        command
    };
    let read = |name: &str| fs::read_to_string(directory.path().join(name)).unwrap();
    let name = "<script>|..";
    let servers =
        format!("--server old={address} --server {name}={address} --sessions 2 --warmup 0");

    let table = succeeds(&mut in_directory(&format!(
        "run read {servers} --duration 1100ms --rounds 2 --out a"
    )));
    assert!(table.contains("p99.99") && table.contains('×'), "{table}");
    let saved: Value = serde_json::from_str(&read("a/report.json")).unwrap();
    let throughput = |series: &Value| {
        let of =
            |round: usize| number(&series["rounds"][round]["metrics"]["operations_per_second"]);
        (of(0) + of(1)) / 2.0
    };
    let [old, new] = [0, 1].map(|index| &saved["cases"][0]["targets"][index]);
    let advantage = number(&new["advantage"]["operations_per_second"]);
    assert!((advantage * throughput(old) / throughput(new) - 1.0).abs() < 1e-9);

    let log = read("a/read-2x1-1-old-round2.hlog");
    let entries = IntervalLogIterator::new(log.as_bytes()).map(Result::unwrap);
    assert_eq!(entries.filter(|entry| matches!(entry, LogEntry::Interval(_))).count(), 2);

    let sweep = report(&mut in_directory(&format!(
        "sweep read {servers} --duration 500ms --rates 200,50 --out b"
    )));
    let steps = sweep["cases"][0]["targets"][1]["rounds"].as_array().unwrap();
    assert_eq!(
        steps.iter().map(|step| number(&step["latency_samples"])).collect::<Vec<_>>(),
        [25.0, 100.0]
    );

    succeeds(&mut in_directory("report a b/report.json --out both"));
    let page = read("both/report.html");
    for part in [
        "Times better than old",
        "Latency by percentile",
        "against achieved load",
        "&lt;script&gt;",
    ] {
        assert!(page.contains(part), "{part}");
    }
    for part in ["<script", "src=", "href="] {
        assert!(!page.contains(part), "{part}");
    }
    assert!(read("both/report.md").contains(r"\<script>\|"));
}
