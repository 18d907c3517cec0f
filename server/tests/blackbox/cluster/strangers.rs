//! Servers that nobody lists, or that are not where their id is listed.

use std::fs;

use ringkeeper_harness::{Connection, Ensemble, Server, op, poll};

use super::{AN_ELECTION, assert_identical, setup, wait_for_mode};
use crate::support::files;

const SECRET: &[u8] = b"the secret of the cluster";

fn with_a_secret() -> Ensemble {
    let ensemble = setup().ensemble(3);
    ensemble[0].client().ok(&op::create("/secret", SECRET));
    ensemble
}

fn has_secret(server: &Server) -> bool {
    let stored = ["log", "snapshot"].into_iter().flat_map(|kind| files(&server.data_dir(), kind));
    stored
        .map(|file| fs::read(file).unwrap())
        .any(|bytes| bytes.windows(SECRET.len()).any(|it| it == SECRET))
}

#[track_caller]
fn assert_got_nothing(server: &mut Server) {
    assert_eq!(poll(AN_ELECTION, || server.mode()), None);
    server.terminate();
    assert!(!has_secret(server));
}

#[test]
fn an_unlisted_server_gets_nothing_until_a_voters_file_lists_it() {
    let mut ensemble = with_a_secret();
    let stranger = ensemble.add("observer");
    ensemble[stranger].set("skipACL", "yes");
    ensemble[stranger].spawn();
    ensemble[stranger].wait_for_log(&["does not list this server", "reconfig -add"]);
    ensemble[0].wait_for_log(&["refused a peer", "server 4"]);
    assert_got_nothing(&mut ensemble[stranger]);

    // One voter's file is enough, though the leader's lacks the line.
    let follower = ensemble.others(ensemble.leader())[0];
    let address = ensemble.peer_address(stranger);
    ensemble.route(follower, stranger, address);
    ensemble[follower].restart();
    ensemble[stranger].spawn();
    wait_for_mode(&ensemble[stranger], Some("observer"));
    assert_identical(&ensemble, &[0, stranger]);
    assert!(has_secret(&ensemble[stranger]));

    ensemble[follower].unset("server.4");
    ensemble[follower].restart();
    wait_for_mode(&ensemble[stranger], None);
}

#[test]
fn an_observers_file_lets_nobody_in() {
    let mut ensemble = setup().stopped_ensemble(3, 1);
    let stranger = ensemble.add("observer");
    let address = ensemble.peer_address(stranger);
    ensemble.route(3, stranger, address);
    ensemble[..4].iter_mut().for_each(Server::spawn);
    ensemble[3].wait_until_serving();
    ensemble[3].client().ok(&op::create("/secret", SECRET));
    ensemble[stranger].spawn();
    ensemble[stranger].wait_for_log(&["does not list this server"]);
    assert_got_nothing(&mut ensemble[stranger]);
}

#[test]
fn a_members_id_is_not_enough_whether_or_not_that_member_runs() {
    let mut ensemble = with_a_secret();
    let impostor = ensemble.add("participant");
    let line = ensemble.server_line(impostor);
    fs::write(ensemble[impostor].data_dir().join("myid"), "3\n").unwrap();
    ensemble[impostor].unset("server.4");
    ensemble[impostor].set("server.3", line.split_once('=').unwrap().1);
    for is_running in [true, false] {
        ensemble[impostor].spawn();
        ensemble[impostor].wait_for_log(&["to call back", "server.3 line"]);
        assert_got_nothing(&mut ensemble[impostor]);
        assert_eq!(ensemble[0].log().contains("lost the link to server 3"), !is_running);
        ensemble[2].kill();
    }
}

#[test]
fn a_member_of_the_first_release_is_told_to_upgrade() {
    let ensemble = setup().ensemble(3);
    let mut old = Connection::open(ensemble.peer_address(0)).unwrap();
    old.send(&[&b"RKEEPEER\x01\0\0\0\x02\x01"[..], &[0; 8]].concat()).unwrap();
    assert!(old.until_closed().starts_with(b"RKEEPEER\x02\0\0\0"));
    ensemble[0].wait_for_log(&["version 1", "stop all members"]);
}
