//! What `--out` writes.

use std::fs;

use hdrhistogram::serialization::interval_log::{IntervalLogIterator, LogEntry};
use ringkeeper_harness::Setup;
use serde_json::{Value, json};

use crate::{fails, number, report, rkbench, succeeds};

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
    let name = format!("<script>|..{}end", "long".repeat(7));
    let servers =
        format!("--server old={address} --server {name}={address} --sessions 2 --warmup 0");

    let table = succeeds(&mut in_directory(&format!(
        "run read {servers} --duration 1100ms --rounds 2 --out a"
    )));
    assert!(table.contains("p99.99") && table.contains("Latency: From sending"), "{table}");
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
        "longend\n</text>",
    ] {
        assert!(page.contains(part), "{part}");
    }
    for part in ["<script", "src=", "href="] {
        assert!(!page.contains(part), "{part}");
    }
    assert!(read("both/report.md").contains(r"\<script>\|"));
}

/// A server's name, and a figure for each of three rounds.
type Rounds<'a> = (&'a str, [f64; 3]);

/// Saves one real run under each name, with the throughputs of its rounds replaced. Each list is
/// one server's.
fn saved_runs(runs: &[(&str, &[Rounds])]) -> tempfile::TempDir {
    let (server, directory) = (Setup::new().standalone(), tempfile::tempdir().unwrap());
    let words = format!(
        "run lock --hold 3ms --warmup 20ms --duration 300ms --rounds 3 --server {}",
        server.address()
    );
    let mut run = report(&mut rkbench(&words));
    let real = run["cases"][0]["targets"][0].clone();
    for (file, servers) in runs {
        let series = servers.iter().map(|(name, rates)| {
            let mut series = real.clone();
            (series["name"], series["median"]["operations_per_second"]) =
                (json!(name), json!(rates[1]));
            (0..3).for_each(|at| {
                series["rounds"][at]["metrics"]["operations_per_second"] = json!(rates[at])
            });
            if *name != servers[0].0 {
                series["advantage"]["operations_per_second"] = json!(rates[1] / servers[0].1[1]);
            }
            series
        });
        run["cases"][0]["targets"] = series.collect();
        fs::write(directory.path().join(file), run.to_string()).unwrap();
    }
    directory
}

#[test]
fn a_joined_report_keeps_every_run_and_each_server_s_colour() {
    let (level, higher) = ([90.0, 100.0, 110.0], [100.0, 120.0, 130.0]);
    let directory = saved_runs(&[
        ("a", &[("old", level), ("new", level)]),
        ("b", &[("new", level), ("old", higher)]),
    ]);
    let text = succeeds(rkbench("report a b a --out both").current_dir(&directory));
    let text = Vec::from_iter(text.split_whitespace()).join(" ");
    assert!(
        text.starts_with(
            "lock, 16 sessions What ran: 16 client sessions put load on old (127.0.0.1:"
        )
    );
    for part in [
        "holds it for 3ms",
        "after 20ms of warm-up",
        "(run 2)",
        "100/s (the same)",
        "1.20× better, but the rounds overlap",
    ] {
        assert!(text.contains(part), "{part}: {text}");
    }
    assert!(!text.contains("(run 3)"));
    let colour_of_new = |plot: &str| {
        let svg = fs::read_to_string(directory.path().join(format!("both/{plot}-percentiles.svg")))
            .unwrap();
        let before_name = svg.split_once("\nnew\n").unwrap().0;
        before_name.rsplit_once("stroke=").unwrap().1[..9].to_owned()
    };
    assert_eq!(colour_of_new("lock-16x1"), colour_of_new("lock-16x1-run2"));
}

#[test]
fn a_comparison_fails_past_its_threshold() {
    let directory = saved_runs(&[
        ("saved", &[("s", [95.0, 100.0, 105.0])]),
        ("new", &[("n", [80.0, 85.0, 96.0])]),
    ]);
    let compare = |words: &str| {
        let mut command = rkbench(&format!("compare {words}"));
        command.current_dir(&directory);
        command
    };
    let output = compare("saved new").output().unwrap();
    let table = String::from_utf8(output.stdout).unwrap();
    assert_eq!(output.status.code(), Some(4));
    for part in ["100/s (95.0/s to 105/s)", "15.0% worse, within the rounds' spread: FAILS"] {
        assert!(table.contains(part), "{table}");
    }
    succeeds(&mut compare("saved new --threshold 20%"));
    assert!(succeeds(&mut compare("new saved")).contains("17.6% better"));
    let other = fs::read_to_string(directory.path().join("new"))
        .unwrap()
        .replace(r#""threads":1"#, r#""threads":2"#);
    fs::write(directory.path().join("other"), other).unwrap();
    fails(&mut compare("saved other"), 2, "differ in threads");
}
