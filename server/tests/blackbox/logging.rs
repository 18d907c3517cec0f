//! What the log tells an operator about trouble.

use std::fs;
use std::time::Duration;

use ringkeeper_harness::{Client, op, wait_until};
use ringkeeper_protocol::{Put, Request};

use crate::support::setup;

#[test]
fn a_flush_over_the_threshold_is_reported() {
    let mut server = setup().set("fsync.warningthresholdms", 600_000).standalone();
    server.client().ok(&op::create("/n", b""));
    server.terminate();
    assert!(!server.log().contains("flushing"));

    server.set("fsync.warningthresholdms", 0);
    server.start();
    server.wait_for_log(&["WARN", "flushing", "fsync.warningthresholdms", "faster disk"]);
}

#[test]
fn every_end_of_a_session_or_connection_but_a_clean_one_is_explained() {
    let mut server = setup().standalone();
    let mut tidy = server.client();
    tidy.ok(&Request::CloseSession);

    let gone = server.client().id().to_string();
    server.wait_for_log(&[&gone, "the client hung up", "expires in 120000 ms"]);

    // Closing a socket with a reply unread resets it.
    let mut hasty = server.client();
    hasty.send(&op::exists("/")).unwrap();
    hasty.connection.socket().peek(&mut [0]).unwrap();
    let reset = hasty.id().to_string();
    drop(hasty);
    server.wait_for_log(&[&reset, "it was reset"]);

    let moved = server.client();
    let _resumed = moved.resume(server.address()).unwrap();
    server.wait_for_log(&[&moved.id().to_string(), "resumed on another connection"]);

    let silent = Client::with_timeout(server.address(), Duration::from_millis(200)).unwrap();
    server.wait_for_log(&[&silent.id().to_string(), "nothing was heard from it for 200 ms"]);
    server.wait_for_log(&[&silent.id().to_string(), "closing", "its session has expired"]);

    server.terminate();
    assert!(!server.log().contains(&tidy.id().to_string()));
}

#[test]
fn a_reply_too_large_for_a_default_client_is_reported_once() {
    // With the header, the data's length and the Stat, this is the most that such a client takes.
    const FITS: usize = 0xf_ffff - 16 - 4 - 68;
    let mut server = setup().standalone();
    let mut client = server.client();
    client.ok(&op::create("/fits", &vec![0; FITS]));
    client.ok(&op::create("/large", &vec![0; FITS + 1]));
    client.all_ok(&[op::get("/fits"), op::get("/large"), op::get("/large")]);
    let id = client.id().to_string();
    server.wait_for_log(&["WARN", "GetData of \"/large\"", &id, "1048576 bytes", "jute.maxbuffer"]);
    server.terminate();
    assert_eq!(server.log().matches("jute.maxbuffer").count(), 1);
}

/// A snapshot of ZooKeeper's, whose nodes have had so many children.
fn snapshot_with_counters(nodes: &[(&str, i32)]) -> Vec<u8> {
    let mut out = b"ZKSN".to_vec();
    // The format's version, the id -1 as a long, and then no sessions and no ACLs.
    [2, -1, -1, 0, 0].into_iter().for_each(|field| out.put_int(field));
    for &(path, counter) in nodes {
        out.put_str(path);
        out.put_buffer(None);
        [-1, 0, 0, 0, 0].into_iter().for_each(|field| out.put_long(field));
        [0, counter, 0].into_iter().for_each(|field| out.put_int(field));
        [0, 0].into_iter().for_each(|field| out.put_long(field));
    }
    out.put_str("/");
    out.put_long(adler2::adler32_slice(&out).into());
    out.put_str("/");
    out
}

#[test]
fn a_sequence_counter_is_reported_when_half_used_and_when_spent() {
    let mut server = setup().stopped();
    let nodes = [("", 3), ("/young", 7), ("/half", (1 << 30) - 1), ("/spent", i32::MAX - 1)];
    let dir = server.data_dir().join("version-2");
    fs::create_dir(&dir).unwrap();
    fs::write(dir.join("snapshot.1"), snapshot_with_counters(&nodes)).unwrap();
    fs::write(dir.join("log.2"), "").unwrap();
    server.start();
    server.client().all_ok(&["/young/n", "/half/n", "/spent/n"].map(|path| op::create(path, b"")));
    server.wait_for_log(&["WARN", "\"/half\" has used 1073741824 of", "recreate"]);
    server.wait_for_log(&["WARN", "\"/spent\" has run out", "recreate"]);
    assert!(!server.log().contains("/young"));
}

#[test]
fn a_quota_that_is_passed_is_reported_and_counts_within_a_multi() {
    let server = setup().set("enforceQuota", true).standalone();
    let mut client = server.client();
    client.all_ok(&[
        op::create("/q", b""),
        op::create("/zookeeper/quota/q", b""),
        op::create("/zookeeper/quota/q/zookeeper_limits", b"count=1,bytes=x=;countHardLimit=3"),
        op::create("/zookeeper/quota/q/zookeeper_stats", b""),
        op::create("/q/a", b"data"),
    ]);
    server.wait_for_log(&["WARN", "allowed", "\"/q\" to count=2", "soft quota of 1", "setquota"]);
    wait_until("the refusal to be logged", || {
        client.ok(&op::multi([op::create("/q/b", b""), op::create("/q/c", b"")]));
        server.log().contains("refused a write that takes \"/q\" to count=4, over its hard quota")
    });
    assert_eq!(client.ok(&op::children("/q")).names(), ["a"]);
}
