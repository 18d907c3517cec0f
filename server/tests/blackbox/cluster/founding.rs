//! The first start, and members that do not belong.

use std::fs;

use ringkeeper_harness::{Ensemble, Server, op};

use super::{assert_identical, assert_none_serves, setup};
use crate::support::assert_refused;

fn write_myid(server: &Server, text: &str) {
    fs::write(server.data_dir().join("myid"), text).unwrap();
}

fn with_a_node() -> Ensemble {
    let ensemble = setup().ensemble(3);
    ensemble[0].client().ok(&op::create("/n", b"kept"));
    assert_identical(&ensemble, &[0, 1, 2]);
    ensemble
}

#[test]
fn only_the_first_start_waits_for_every_voter() {
    let mut ensemble = setup().stopped_ensemble(3, 0);
    ensemble[2].spawn();
    ensemble[0].spawn();
    ensemble[0].wait_for_log(&["waiting", "server 2", "--bootstrap"]);
    assert_none_serves(&ensemble);
    ensemble.start();
    let created = ensemble[1].client().ok(&op::create("/n", b"")).stat();
    assert!(created.czxid.epoch() >= 1);

    for [first, second] in [[0, 1], [2, 1], [2, 0]] {
        ensemble.iter_mut().for_each(Server::kill);
        ensemble[first].spawn();
        ensemble[second].start();
        assert_eq!(ensemble[second].client().ok(&op::exists("/n")).stat(), created);
    }
}

#[test]
fn bootstrap_founds_a_cluster_with_a_majority() {
    let mut ensemble = setup().stopped_ensemble(3, 0);
    for server in &mut ensemble[1..] {
        server.spawn_command(server.command(&["--bootstrap"]));
    }
    ensemble[1].wait_until_serving();
    ensemble[1].client().ok(&op::create("/n", b""));

    // The latecomer is a full member: it makes a quorum with either founder.
    ensemble.start();
    assert_identical(&ensemble, &[0, 1, 2]);
    ensemble[1].kill();
    ensemble[ensemble.leader()].client().ok(&op::delete("/n"));
}

#[test]
fn empty_members_never_found_a_second_cluster() {
    let mut ensemble = with_a_node();
    ensemble.iter_mut().for_each(Server::kill);
    for server in &mut ensemble[..2] {
        server.wipe();
        server.spawn();
    }
    assert_none_serves(&ensemble);
    // Nor do they count as a majority for the one that has data, which may have missed writes.
    ensemble[2].spawn();
    assert_none_serves(&ensemble);
}

#[test]
fn a_missing_or_unlisted_myid_is_refused() {
    let mut ensemble = setup().stopped_ensemble(3, 0);
    let server = &mut ensemble[0];
    for text in ["7\n", "one\n", "", "257\n"] {
        write_myid(server, text);
        server.spawn();
        assert_refused(server, 2, &["myid"]);
    }
    fs::remove_file(server.data_dir().join("myid")).unwrap();
    server.spawn();
    assert_refused(server, 2, &["myid"]);
}

#[test]
fn another_members_data_is_refused() {
    let mut ensemble = with_a_node();
    ensemble.iter_mut().for_each(Server::kill);
    let theirs = ensemble[1].data_dir();
    write_myid(&ensemble[1], "1\n");
    ensemble[0].set("dataDir", theirs.display());
    ensemble[0].spawn();
    assert_refused(&mut ensemble[0], 3, &["server 2", "myid"]);

    write_myid(&ensemble[1], " 2 \r\n");
    ensemble[2].spawn();
    ensemble[1].start();
    assert_eq!(ensemble[1].client().ok(&op::get("/n")).text(), "kept");
}

#[test]
fn another_clusters_data_is_refused_and_left_alone() {
    let mut theirs = with_a_node();
    theirs.iter_mut().for_each(Server::kill);
    let mut ours = setup().ensemble(3);
    ours[0].kill();
    ours[0].set("dataDir", theirs[0].data_dir().display());
    ours[0].spawn();
    ours[0].wait_for_log(&["another cluster", "dataDir"]);
    assert_eq!(ours[0].mode(), None);
    let mut client = ours[ours.leader()].client();
    assert_eq!(client.ok(&op::children("/")).names(), ["zookeeper"]);

    ours[0].kill();
    theirs[1].spawn();
    theirs[0].start();
    assert_eq!(theirs[0].client().ok(&op::get("/n")).text(), "kept");
}

#[test]
fn members_may_be_listed_by_name_in_a_dynamic_file() {
    let mut ensemble = setup().stopped_ensemble(3, 0);
    let line = |index| ensemble.server_line(index).replace("=127.0.0.1", "=localhost") + "\r\n";
    let lines: String = (0..3).map(line).collect();
    for server in ensemble.iter_mut() {
        let file = server.dir().join("zoo.cfg.dynamic");
        fs::write(&file, &lines).unwrap();
        server.set("dynamicConfigFile", file.display());
        for key in ["server.1", "server.2", "server.3", "clientPort", "clientPortAddress"] {
            server.unset(key);
        }
    }
    ensemble.start();
    let config = ensemble[2].client().ok(&op::get("/zookeeper/config")).text();
    assert!(config.starts_with(&lines.replace('\r', "")), "{config}");
}
