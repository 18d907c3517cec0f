//! The guarantees, while leaders die, freeze and are cut off.

use std::thread;
use std::time::{Duration, Instant};

use ringkeeper_harness::{Ensemble, Flow, Server, op, wait_until};
use ringkeeper_protocol::Request;

use super::locker::Locker;
use super::{Network, addresses, assert_identical, setup, writers_on};
use crate::support::lifetime::{Lifetime, wait_until_deleted};
use crate::support::load::Load;
use crate::support::writer::Writer;

fn partitionable() -> (Ensemble, Network) {
    let mut ensemble = setup().set("cores", 2).set("snapCount", 500).stopped_ensemble(3, 0);
    let network = Network::between(&mut ensemble);
    ensemble.start();
    (ensemble, network)
}

#[test]
fn a_lock_and_every_write_survive_each_fault_in_turn() {
    let (mut ensemble, network) = partitionable();
    let mut load = Load::new(Duration::from_secs(2));
    let mut client = ensemble[0].client();
    let locker = Locker::new(&mut client);
    for member in 0..3 {
        let addresses = addresses(&ensemble, member);
        load.add(&addresses, Writer::new(&mut client, &format!("/writer-{member}")));
        load.add(&addresses, locker.clone());
        load.add(&addresses, locker.clone());
    }
    let leader = |ensemble: &mut Ensemble| {
        ensemble.start();
        load.advance(5);
        ensemble.leader()
    };

    let killed = leader(&mut ensemble);
    ensemble[killed].kill();
    load.advance(5);

    let frozen = leader(&mut ensemble);
    ensemble[frozen].freeze();
    load.advance(5);
    ensemble[frozen].thaw();

    for flow in [Flow::Blackhole, Flow::Cut] {
        let cut_off = leader(&mut ensemble);
        network.set(cut_off, flow);
        load.advance(5);
        network.set(cut_off, Flow::Open);
    }

    leader(&mut ensemble);
    // Frozen first, so that all three die at the same point of their work.
    ensemble.iter_mut().for_each(Server::freeze);
    ensemble.iter_mut().for_each(Server::kill);
    leader(&mut ensemble);
    load.finish();
    assert_identical(&ensemble, &[0, 1, 2]);
}

#[test]
fn clients_of_the_survivors_stay_connected_when_the_leader_dies() {
    let mut ensemble = setup().ensemble(3);
    for round in 0..3 {
        let leader = ensemble.leader();
        let load = writers_on(&ensemble, &ensemble.others(leader), &format!("round-{round}"));
        load.advance(10);
        ensemble[leader].kill();
        load.advance(10);
        assert_eq!(load.finish(), 0);
        ensemble[leader].start();
    }
    assert_identical(&ensemble, &[0, 1, 2]);
}

#[test]
fn a_rolling_restart_costs_clients_of_the_other_members_no_error() {
    let mut ensemble = setup().ensemble(3);
    for round in 0..4 {
        let leader = ensemble.leader();
        let stopping = if round % 2 == 0 { leader } else { ensemble.others(leader)[0] };
        let load = writers_on(&ensemble, &ensemble.others(stopping), &format!("round-{round}"));
        load.advance(10);
        assert_eq!(ensemble[stopping].terminate().code(), Some(0));
        load.advance(10);
        ensemble[stopping].start();
        load.advance(10);
        assert_eq!(load.finish(), 0);
    }
    assert_identical(&ensemble, &[0, 1, 2]);
}

#[test]
fn five_members_outlast_two_deaths_but_acknowledge_nothing_after_a_third() {
    let mut ensemble = setup().ensemble(5);
    for round in 0..2 {
        let leader = ensemble.leader();
        ensemble[leader].client().ok(&op::create(&format!("/{round}"), b""));
        ensemble[leader].kill();
    }
    let leader = ensemble.leader();
    let mut client = ensemble[leader].client();
    assert_eq!(client.ok(&op::children("/")).names(), ["0", "1", "zookeeper"]);

    let third = ensemble.others(leader).into_iter().find(|other| ensemble[*other].is_running());
    ensemble[third.unwrap()].kill();
    client.connection.set_timeout(super::AN_ELECTION);
    assert!(client.call(&op::create("/minority", b"")).is_err());
    ensemble.start();
    assert_identical(&ensemble, &[0, 1, 2, 3, 4]);
}

#[test]
fn a_sync_on_a_deposed_leader_that_wakes_is_never_stale() {
    let mut ensemble = setup().ensemble(3);
    let old = ensemble.leader();
    let mut reader = ensemble[old].client();
    reader.ok(&op::create("/n", b"stale"));
    ensemble[old].freeze();
    let new = ensemble.leader_among(&ensemble.others(old));
    ensemble[new].client().ok(&op::set("/n", b"fresh"));

    reader.send_all(&[op::sync(), op::get("/n")]).unwrap();
    ensemble[old].thaw();
    assert_eq!(reader.receive().unwrap().error(), None);
    assert_eq!(reader.receive().unwrap().text(), "fresh");
}

#[test]
fn an_election_ends_no_live_session_and_saves_no_dead_one() {
    let timeout = Duration::from_secs(2);
    let mut ensemble = setup().ensemble(3);
    wait_until("a connection to outlive an election", || {
        ensemble.start();
        let leader = ensemble.leader();
        let follower = ensemble.others(leader)[0];
        let mut witness = ensemble[follower].client();
        let dead = Lifetime::of_session(&ensemble[leader], "/dead", timeout);
        let mut live = Lifetime::of_session(&ensemble[follower], "/live", timeout);
        ensemble[leader].kill();

        let outlived = live.renew(&Request::Ping, timeout * 5 / 4);
        for (path, session) in [("/live", live), ("/dead", dead)] {
            wait_until_deleted(&mut witness, path);
            session.assert_lasted(timeout);
        }
        outlived
    });
}

#[test]
fn a_holder_on_a_cut_off_member_is_disconnected_before_its_lock_is_freed() {
    let timeout = Duration::from_secs(3);
    let (ensemble, network) = partitionable();
    let cut_off = ensemble.leader();
    let mut rival = ensemble[ensemble.others(cut_off)[0]].client();
    let mut holder = Lifetime::of_session(&ensemble[cut_off], "/lock", timeout);
    network.set(cut_off, Flow::Blackhole);

    let freed = thread::scope(|scope| {
        scope.spawn(|| assert!(!holder.renew(&Request::Ping, timeout * 4), "still connected"));
        wait_until_deleted(&mut rival, "/lock");
        Instant::now()
    });
    assert!(holder.renewed + timeout / 4 < freed, "the holder had no warning");
    assert_eq!(ensemble[cut_off].mode(), None);
}
