//! Each workload, in calm and in trouble.

use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant};

use ringkeeper_harness::{Client, Process, Server, Setup, op, wait_until};
use ringkeeper_protocol::{ErrorCode, Put};
use rustix::process::Signal;

use crate::meddler::{ERROR, Fate, MARK, meddle};
use crate::{breaks_off, children, number, report, rkbench, run, workload_file};

#[test]
fn every_workload_measures_something_and_leaves_nothing() {
    let server = Setup::new().standalone();
    for words in [
        "read --depth 8",
        "write --depth 8 --threads 3 --value-size 3",
        "mixed --depth 4 --read-percent 50 --value-size 200000",
        "mixed --value-size 0 --rate 1k",
        "lock --threads 2",
        "handoff --threads 2 --hold 1ms",
        "handoff --rate 50",
        "quicklock",
        "grant --threads 2",
        "fanout",
        "churn",
        "list --count 3000",
    ] {
        let round = run(&format!("{words} --sessions 5 --duration 700ms"), server.address());
        assert!(number(&round["latency_samples"]) > 0.0, "{words}: {round}");
        assert_eq!(round["errors"].to_string(), "{}", "{words}");
        assert_eq!(round["reconnects"], 0, "{words}");
        assert_eq!(children(&server, "/"), ["zookeeper"], "{words}");
    }
}

#[test]
fn finite_workloads_do_exactly_their_count() {
    let server = Setup::new().standalone();
    for (words, operations) in [("fill", 1003), ("watches", 1003), ("close", 4)] {
        let words = format!("{words} --count 1003 --sessions 4 --depth 32 --threads 2");
        assert_eq!(run(&words, server.address())["operations"], operations, "{words}");
        assert_eq!(children(&server, "/"), ["zookeeper"], "{words}");
    }
}

#[test]
fn the_operations_counted_are_the_writes_that_the_server_made() {
    let server = Setup::new().standalone();
    let mut client = Client::connect(server.address());
    let mut zxid = || client.ok(&op::sync()).header.zxid.0 as f64;
    let before = zxid();
    let round = run("write --sessions 2 --depth 4 --threads 2 --duration 1s", server.address());
    let uncounted = zxid() - before - number(&round["operations"]);
    // Five sessions open and close, three nodes come and go, one delete finds the root not empty,
    // and at most eight writes are in flight at the end.
    assert!((17.0..=25.0).contains(&uncounted), "{uncounted} transactions were not counted");
}

#[test]
fn broken_connections_are_counted_and_survived() {
    let (server, files) = (Setup::new().standalone(), [false, true].map(workload_file));
    for words in [
        files[0].path().to_str().unwrap(),
        files[1].path().to_str().unwrap(),
        "mixed --depth 4 --read-percent 50",
        "lock",
        "handoff",
        "quicklock",
        "grant",
        "fanout",
        "fill --count 200 --depth 4",
        "churn",
    ] {
        let address =
            meddle(
                &server,
                |it| if it.number % 29 == 3 { Fate::Disconnect } else { Fate::Deliver },
            );
        let duration = if words.starts_with("fill") { "" } else { "--duration 1s" };
        let round = run(&format!("{words} {MARK} --sessions 4 {duration}"), address);
        let troubles = number(&round["reconnects"])
            + round["errors"]["ConnectionLoss"].as_f64().unwrap_or(0.0);
        assert!(troubles > 0.0, "{words}: {round}");
        assert_eq!(children(&server, "/"), ["zookeeper"], "{words}");
    }
}

#[test]
fn an_error_is_not_an_operation() {
    let server = Setup::new().standalone();
    let address = meddle(&server, |reply| {
        reply.frame.truncate(ERROR);
        reply.frame.put_int(ErrorCode::ThrottledOp.code());
        Fate::Deliver
    });
    let round = run(&format!("read {MARK} --sessions 1 --duration 1s"), address);
    assert_eq!((&round["operations"], &round["latency_samples"]), (&0.into(), &0.into()));
    assert!(number(&round["errors"]["ThrottledOp"]) > 0.0);
}

#[test]
fn an_open_loop_shows_a_stall_even_at_the_end_of_the_run() {
    let server = Setup::new().standalone();
    for (duration, stall_ms) in [("2s", 1200), ("1s", 2000)] {
        let address = meddle(&server, move |reply| {
            thread::sleep(Duration::from_millis(if reply.number == 10 { stall_ms } else { 0 }));
            Fate::Deliver
        });
        let round =
            run(&format!("read {MARK} --sessions 1 --rate 100 --duration {duration}"), address);
        // One request was slow, yet a tenth of those planned waited for over half a second.
        assert!(number(&round["metrics"]["p90_us"]) > 500_000.0, "{round}");
        assert!(number(&round["metrics"]["longest_gap_us"]) > 800_000.0, "{round}");
        assert_eq!(round["latency_samples"], if duration == "2s" { 200 } else { 100 });
    }
}

#[test]
fn a_waiter_that_is_never_woken_fails_the_run() {
    let server = Setup::new().standalone();
    let address = meddle(&server, |reply| reply.opcode.map_or(Fate::Discard, |_| Fate::Deliver));
    let words =
        format!("run fanout --session-timeout 3s --sessions 2 --duration 10m --server {address}");
    breaks_off(&mut rkbench(&words), "none has had an answer");
    assert_eq!(children(&server, "/"), ["zookeeper"]);
}

#[test]
fn ctrl_c_removes_its_own_nodes_and_no_others() {
    let server = Setup::new().standalone();
    let mut client = Client::connect(server.address());
    client.all_ok(&["/app", "/app/rkbench-keep"].map(|path| op::create(path, b"")));
    let mut command =
        rkbench(&format!("run fill --count 9000000 --server {}/app", server.address()));
    command.stderr(Stdio::null());
    let mut process = Process::spawn(command);
    wait_until("the fill to begin", || {
        let reply = client.call(&op::exists("/app/rkbench-0000000001/0")).unwrap();
        reply.error().is_none() && reply.stat().num_children > 3
    });
    process.signal(Signal::INT.as_raw());
    assert_eq!(process.wait().code(), Some(130));
    assert_eq!(children(&server, "/app"), ["rkbench-keep"]);
}

#[test]
fn a_workload_file_gives_waits_and_fairness_by_either_recipe() {
    let server = Setup::new().standalone();
    for file in [false, true].map(workload_file) {
        let words = format!("{} --sessions 8 --threads 2 --duration 1s", file.path().display());
        let metrics = &run(&words, server.address())["metrics"];
        for part in ["lock_wait", "shared_wait", "exclusive_wait", "read", "write", "watch"] {
            assert!(number(&metrics[format!("{part}_p99_us")]) > 0.0, "{part}");
        }
        assert!((0.125..=1.0).contains(&number(&metrics["fairness"])));
        assert_eq!(children(&server, "/"), ["zookeeper"]);
    }
}

#[test]
fn a_lock_s_node_has_the_size_that_was_asked_for() {
    let server = Setup::new().standalone();
    thread::scope(|scope| {
        scope.spawn(|| {
            run("lock --sessions 1 --value-size 5000 --hold 2s --duration 1s", server.address())
        });
        let (mut client, parent) = (Client::connect(server.address()), "/rkbench-0000000000/0");
        let node = op::exists(&format!("{parent}/0-lock-0000000000"));
        wait_until("the lock", || client.error(&node).is_none());
        assert_eq!(client.ok(&node).stat().data_length, 5000);
    });
}

#[test]
fn a_stall_in_the_warm_up_adds_nothing_to_an_open_loop() {
    let server = Setup::new().standalone();
    let address = meddle(&server, |reply| {
        thread::sleep(Duration::from_millis(if reply.number == 10 { 1100 } else { 0 }));
        Fate::Deliver
    });
    let words = format!(
        "run read {MARK} --sessions 1 --rate 300 --warmup 1s --duration 1s --server {address}"
    );
    let round = &report(&mut rkbench(&words))["cases"][0]["targets"][0]["rounds"][0];
    assert!(number(&round["operations"]) <= 300.0 && round["latency_samples"] == 300, "{round}");
}

#[test]
fn a_server_that_dies_ends_the_run_before_its_sessions_would_time_out() {
    for workload in ["lock", "read"] {
        let mut server = Setup::new().standalone();
        let (words, began) = ("--warmup 0 --duration 2s --session-timeout 10m", Instant::now());
        let mut command = rkbench(&format!("run {workload} {words} --server {}", server.address()));
        thread::scope(|scope| {
            scope.spawn(|| breaks_off(&mut command, "no server could be reached"));
            let requests =
                |it: &Server| it.metric("zk_packets_received").unwrap().parse::<u64>().unwrap();
            wait_until("the load", || requests(&server) > 1000);
            server.kill();
        });
        assert!(began.elapsed() < Duration::from_secs(120));
    }
}
