//! Each counter of `mntr` moves with the event that it is named for.

use std::time::Duration;

use ringkeeper_harness::{Client, Connection, Server, op, wait_until};
use ringkeeper_protocol::Request;

use crate::support::setup;

fn figure(server: &Server, name: &str) -> f64 {
    server.metric(&format!("zk_{name}")).expect(name).parse().unwrap()
}

#[track_caller]
fn assert_rises(server: &Server, rises: &[(&str, u32)], event: impl FnOnce()) {
    let before = Vec::from_iter(rises.iter().map(|(name, _)| figure(server, name)));
    event();
    for ((name, rise), before) in rises.iter().zip(before) {
        wait_until(name, || figure(server, name) == before + f64::from(*rise));
    }
}

#[test]
fn refusals_and_expiries_are_counted() {
    let server = setup().set("jute.maxbuffer", 2000).standalone();
    assert_rises(&server, &[("large_requests_rejected", 1)], || {
        server.client().call(&op::create("/large", &[0; 3000])).unwrap_err();
    });
    assert_rises(&server, &[("auth_failed_count", 1)], || {
        server.client().error(&Request::Auth { scheme: op::text("none"), credential: Some(b"") });
    });
    assert_rises(
        &server,
        &[("stale_sessions_expired", 1), ("connection_request_count", 1)],
        || {
            Client::with_timeout(server.address(), Duration::from_millis(300)).unwrap();
        },
    );

    let server = setup().set("maxClientCnxns", 3).standalone();
    let mut crowd = Vec::from_iter((0..5).map(|_| Connection::open(server.address()).unwrap()));
    crowd[4].until_closed();
    drop(crowd);
    // Until the server has closed those, it turns away the question too.
    wait_until("room", || server.mode().is_some());
    let rejected = || server.metric("zk_connection_rejected").and_then(|it| it.parse::<u32>().ok());
    wait_until("the rejections", || rejected() >= Some(2));
}

#[test]
fn writes_watches_and_bytes_are_counted() {
    let ensemble = setup().set("cores", 2).ensemble(3);
    let (leader, follower) = (ensemble.leader(), ensemble.others(ensemble.leader())[0]);
    let (leader, mut client) = (&ensemble[leader], ensemble[follower].client());
    let mut watchers = [leader.client(), leader.client()];
    watchers.iter_mut().for_each(|it| _ = it.error(&op::watch("/n")));
    let rises = [("proposal_count", 1), ("commit_count", 1), ("sum_node_created_watch_count", 2)];
    assert_rises(leader, &rises, || drop(client.ok(&op::create("/n", &[0; 50_000]))));
    assert_eq!(figure(&ensemble[follower], "proposal_count"), 0.0);
    assert!(figure(&ensemble[follower], "bytes_received_count") > 50_000.0);
    assert!(figure(leader, "response_bytes") < 50_000.0);
    watchers[0].ok(&op::get("/n"));
    assert!(figure(leader, "response_bytes") > 50_000.0 && figure(leader, "watch_bytes") > 0.0);
    watchers[0].ok(&op::delete("/n"));
    for name in ["latency", "fsynctime", "election_time", "updatelatency"] {
        let [min, mean, max] =
            ["min", "avg", "max"].map(|it| figure(leader, &format!("{it}_{name}")));
        assert!(min <= mean && mean <= max && max > 0.0, "{name}: {min} {mean} {max}");
    }
}
