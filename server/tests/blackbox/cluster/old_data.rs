//! Members whose directories are put back to an earlier state, or moved.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use ringkeeper_harness::{Ensemble, Server, op};

use super::{assert_identical, assert_none_serves, setup};
use crate::support::assert_refused;

const FORGOT: [&str; 2] = ["remembers more of this member", "admitted"];

/// Stops `server`, and returns a copy of its directory made by `cp` with `options`.
fn copy(server: &mut Server, options: &str) -> PathBuf {
    server.terminate();
    let copy = server.dir().join("copy");
    let status = Command::new("cp").arg(options).arg(server.data_dir()).arg(&copy).status();
    assert!(status.unwrap().success());
    copy
}

/// As a snapshot of the volume, which the directory cannot tell from itself. Links serve, since a
/// later run writes only to new files.
fn volume_snapshot(server: &mut Server) -> PathBuf {
    copy(server, "-al")
}

fn put_back(server: &mut Server, old: PathBuf) {
    server.kill();
    fs::remove_dir_all(server.data_dir()).unwrap();
    fs::rename(old, server.data_dir()).unwrap();
}

/// Servers 1 and 2 acknowledge a write while server 3 is down, and then stop.
fn write_without_the_third(ensemble: &mut Ensemble) {
    ensemble[2].terminate();
    ensemble[ensemble.leader()].client().ok(&op::create("/lock", b"acknowledged"));
    assert_identical(ensemble, &[0, 1]);
    ensemble[0].terminate();
    ensemble[1].terminate();
}

/// The second and third make no quorum, and nothing is lost once the first returns.
fn assert_the_write_survives(ensemble: &mut Ensemble, logged: &[&str]) {
    ensemble[1].spawn();
    ensemble[2].spawn();
    ensemble[1].wait_for_log(logged);
    assert_none_serves(ensemble);
    ensemble.start();
    assert_identical(ensemble, &[0, 1, 2]);
    ensemble[0].kill();
    let reply = ensemble[ensemble.leader()].client().ok(&op::get("/lock"));
    assert_eq!(reply.text(), "acknowledged");
}

#[test]
fn an_older_copy_makes_no_quorum_with_a_member_that_was_down() {
    let mut ensemble = setup().ensemble(3);
    ensemble[2].terminate();
    let old = copy(&mut ensemble[1], "-a");
    ensemble[1].start();
    write_without_the_third(&mut ensemble);
    put_back(&mut ensemble[1], old);
    assert_the_write_survives(&mut ensemble, &["is a copy"]);
}

#[test]
fn nor_does_the_disk_that_a_member_had_before() {
    let mut ensemble = setup().ensemble(3);
    let old = volume_snapshot(&mut ensemble[1]);
    ensemble[1].wipe();
    ensemble[1].start();
    write_without_the_third(&mut ensemble);
    put_back(&mut ensemble[1], old);
    assert_the_write_survives(&mut ensemble, &FORGOT);
}

#[test]
fn nor_does_a_volume_that_a_peer_has_seen_further_on() {
    let mut ensemble = setup().ensemble(3);
    let old = volume_snapshot(&mut ensemble[1]);
    ensemble[ensemble.leader()].client().ok(&op::create("/seen", b""));
    ensemble[1].start();
    // Its hello says how far it has come.
    ensemble[1].terminate();
    ensemble[1].start();
    write_without_the_third(&mut ensemble);
    put_back(&mut ensemble[1], old);
    assert_the_write_survives(&mut ensemble, &FORGOT);
}

#[test]
fn a_cluster_moves_by_copying_its_directories_and_keeps_its_sessions() {
    let mut ensemble = setup().ensemble(3);
    let mut owner = ensemble[0].client();
    owner.ok(&op::ephemeral("/mine"));
    let move_member = |server: &mut Server| {
        let copy = copy(server, "-r");
        put_back(server, copy);
    };
    move_member(&mut ensemble[1]);
    ensemble.start();
    ensemble.iter_mut().for_each(move_member);
    ensemble.start();
    let mut owner = owner.resume(ensemble[2].address()).unwrap();
    assert_eq!(owner.ok(&op::set("/mine", b"")).stat().ephemeral_owner, owner.id());
    assert_identical(&ensemble, &[0, 1, 2]);
}

#[test]
fn a_member_whose_writes_the_others_forgot_stops_and_keeps_them() {
    let mut ensemble = setup().ensemble(3);
    // Nothing can tell: the third member never sees the second beyond its snapshot.
    ensemble[2].terminate();
    let old = volume_snapshot(&mut ensemble[1]);
    ensemble[1].start();
    ensemble[0].client().ok(&op::create("/lock", b"first holder"));
    ensemble[0].terminate();
    put_back(&mut ensemble[1], old);
    ensemble[2].spawn();
    ensemble[1].start();
    ensemble[1].client().ok(&op::create("/lock", b"second holder"));

    for _start in 0..2 {
        ensemble[0].spawn();
        assert_refused(&mut ensemble[0], 1, &["only copy", "keep it", "--seed-new-cluster"]);
    }
    ensemble.iter_mut().for_each(Server::kill);
    let first = &mut ensemble[0];
    first.spawn_command(first.command(&["--seed-new-cluster"]));
    assert_eq!(first.process().wait().code(), Some(0));
    first.start();
    assert_eq!(first.client().ok(&op::get("/lock")).text(), "first holder");
}
