//! Changing the members by editing `server.N` lines, and restarting one at a time.

use std::fs;
use std::time::Duration;

use ringkeeper_harness::{Client, Ensemble, Server, op, wait_until};

use super::{assert_identical, assert_none_serves, setup, wait_for_mode};
use crate::support::assert_refused;
use crate::support::http::{address_in_log, get};

/// Starts the newcomers of `members` with that list, and then restarts the others with it.
fn roll(ensemble: &mut Ensemble, members: &[usize]) {
    let (old, new): (Vec<_>, Vec<_>) = members.iter().partition(|&&it| ensemble[it].is_running());
    for member in new.into_iter().chain(old) {
        ensemble.list(member, members);
        let server = &mut ensemble[member];
        let was_running = server.is_running() && server.terminate().success();
        if was_running { server.start() } else { server.spawn() }
    }
    await_members(ensemble, members);
}

fn await_members(ensemble: &mut Ensemble, members: &[usize]) {
    let lines: String = members.iter().map(|&member| ensemble.server_line(member) + "\n").collect();
    for &member in members {
        ensemble[member].wait_until_serving();
        let expected = format!("membership: \n{lines}version=");
        wait_until("the new list", || {
            ensemble[member].four_letter_word("conf").contains(&expected)
        });
    }
}

/// With a session that owns `/lock`, and is away for the whole test.
fn hold_a_lock(server: &Server) -> impl Fn(&Server) + use<> {
    let mut holder = Client::with_timeout(server.address(), Duration::from_secs(120)).unwrap();
    let held = holder.ok(&op::ephemeral("/lock")).stat();
    move |server| assert_eq!(server.client().ok(&op::exists("/lock")).stat(), held)
}

/// The last of `members` that a majority can do without go down, and the rest commit.
fn assert_survives_losses(ensemble: &mut Ensemble, members: &[usize]) {
    let (rest, lost) = members.split_at(members.len() / 2 + 1);
    lost.iter().rev().for_each(|&member| ensemble[member].kill());
    ensemble[ensemble.leader_among(rest)].client().ok(&op::set("/", b"written"));
    lost.iter().for_each(|&member| ensemble[member].start());
}

#[test]
fn one_server_grows_to_three_and_five_and_shrinks_to_three() {
    let mut ensemble = setup().stopped_ensemble(5, 0);
    // A standalone server is server 1 to itself, which will now be another.
    let myid = ensemble[2].data_dir().join("myid");
    fs::remove_file(&myid).unwrap();
    ensemble.list(2, &[]);
    ensemble[2].start();
    let assert_held = hold_a_lock(&ensemble[2]);
    fs::write(myid, "3").unwrap();
    for members in [&[0, 1, 2][..], &[0, 1, 2, 3, 4], &[1, 3, 4]] {
        roll(&mut ensemble, members);
        (0..5).filter(|it| !members.contains(it)).for_each(|member| ensemble[member].kill());
        assert_survives_losses(&mut ensemble, members);
        assert_held(&ensemble[members[0]]);
        assert_identical(&ensemble, members);
    }
}

#[test]
fn a_member_that_left_lets_the_roll_that_brings_it_back_go_on() {
    let setup = setup().set("admin.enableServer", true).set("admin.serverPort", 0);
    let mut ensemble = setup.ensemble(5);
    (3..5).for_each(|member| ensemble[member].kill());
    roll(&mut ensemble, &[0, 1, 2]);
    ensemble.list(3, &[0, 1, 2, 3]);
    ensemble[3].spawn();
    let admin = address_in_log(&ensemble[3], "the admin server is at");
    wait_until("it to pass its probe", || get(admin, "/started", &[]).status == 200);
    ensemble[3].kill();
    roll(&mut ensemble, &[0, 1, 2, 3]);
}

#[test]
fn a_member_is_replaced_and_another_moves() {
    let mut ensemble = setup().ensemble(3);
    let assert_held = hold_a_lock(&ensemble[0]);
    let members = [0, 1, ensemble.add("participant")];
    roll(&mut ensemble, &members);
    wait_for_mode(&ensemble[2], None);
    assert_survives_losses(&mut ensemble, &members);

    ensemble.relocate(0);
    for member in members {
        ensemble.list(member, &members);
        ensemble[member].terminate();
        ensemble[member].spawn();
    }
    await_members(&mut ensemble, &members);
    assert_held(&ensemble[0]);
}

#[test]
fn growth_can_be_taken_back_only_until_another_member_votes() {
    let mut ensemble = setup().stopped_ensemble(3, 0);
    for members in [&[][..], &[0, 1, 2], &[]] {
        ensemble.list(0, members);
        ensemble[0].restart();
        ensemble[0].client().ok(&op::set("/", b""));
    }
    assert_eq!(ensemble[0].client().ok(&op::exists("/")).stat().version, 3);
    roll(&mut ensemble, &[0, 1, 2]);
    ensemble[0].kill();
    ensemble.list(0, &[]);
    ensemble[0].spawn();
    assert_refused(&mut ensemble[0], 3, &["server 1", "a standalone server"]);
}

#[test]
fn two_standalone_servers_that_are_listed_together_do_not_serve_two_trees() {
    let mut ensemble = setup().stopped_ensemble(2, 0);
    for member in [0, 1] {
        let myid = ensemble[member].data_dir().join("myid");
        fs::remove_file(&myid).unwrap();
        ensemble.list(member, &[]);
        ensemble[member].start();
        ensemble[member].kill();
        fs::write(myid, (member + 1).to_string()).unwrap();
        ensemble.list(member, &[0, 1]);
    }
    ensemble.iter_mut().for_each(Server::spawn);
    ensemble.iter().for_each(|server| _ = server.wait_for_log(&["another cluster"]));
    wait_until("both to stand back", || ensemble.iter().all(|server| server.mode().is_none()));
    (0..2).for_each(|_| assert_none_serves(&ensemble));
}

#[test]
fn ids_may_be_large_and_share_their_lowest_byte() {
    let mut ensemble = setup().stopped_ensemble(3, 0);
    let ids = [1001, 1257, i64::MAX];
    let lines = [0, 1, 2].map(|member| ensemble.server_line(member));
    for (member, own) in ids.into_iter().enumerate() {
        ensemble.list(member, &[]);
        for (id, line) in ids.iter().zip(&lines) {
            ensemble[member].set(&format!("server.{id}"), line.split_once('=').unwrap().1);
        }
        fs::write(ensemble[member].data_dir().join("myid"), own.to_string()).unwrap();
    }
    ensemble.start();
    assert_survives_losses(&mut ensemble, &[0, 1, 2]);
    assert!(ensemble[2].four_letter_word("conf").contains(&format!("serverId={}", i64::MAX)));
}
