//! Members that fell behind or lost their data, and clusters that lost their majority.

use ringkeeper_harness::{Ensemble, Server, op, poll, wait_for, wait_until};

use super::{AN_ELECTION, assert_identical, assert_none_serves, setup, writers_on};
use crate::support::{corrupt_log, files, name, populate, tree};

#[derive(PartialEq)]
enum Source {
    Log,
    Snapshot,
}

/// Harms a follower while the others take writes, and checks that it becomes a full member again.
fn recovers(
    mut ensemble: Ensemble,
    by: Source,
    harm: impl FnOnce(&mut Ensemble, usize),
) -> (Ensemble, usize) {
    let leader = ensemble.leader();
    let victim = ensemble.others(leader)[0];
    let mut owner = ensemble[victim].client();
    owner.ok(&op::create("/marked", b"the marked write"));
    owner.ok(&op::ephemeral("/mine"));
    populate(&mut owner, "/n", 200);
    let load = writers_on(&ensemble, &ensemble.others(victim), "writer");

    harm(&mut ensemble, victim);
    load.advance(10);
    ensemble.start();
    load.advance(10);
    assert_eq!(load.finish(), 0);
    assert_identical(&ensemble, &[0, 1, 2]);
    assert_eq!(ensemble[victim].log().contains("installed a snapshot"), by == Source::Snapshot);

    ensemble[leader].kill();
    let mut owner = wait_for("a resume", || owner.resume(ensemble[victim].address()).ok());
    assert_eq!(owner.ok(&op::set("/mine", b"")).stat().ephemeral_owner, owner.id());
    (ensemble, victim)
}

fn snapshotting_often() -> Ensemble {
    setup().set("snapCount", 100).set("catchUpLogInKb", 0).ensemble(3)
}

/// Waits until the others have purged every entry that `victim` could have.
fn outrun(ensemble: &Ensemble, victim: usize) {
    let newest = |member: &usize| files(&ensemble[*member].data_dir(), "log").pop().unwrap();
    let logs: Vec<_> = ensemble.others(victim).iter().map(newest).collect();
    let mut client = ensemble[ensemble.others(victim)[0]].client();
    // More than a leader keeps in memory for a member that it knows to be behind.
    (0..10).for_each(|_| _ = client.ok(&op::set("/n", &[0; 1_000_000])));
    wait_until("the logs to be purged", || {
        client.all_ok(&vec![op::set("/n", &[0; 5000]); 20]);
        !logs.iter().any(|log| log.exists())
    });
}

#[test]
fn a_lagging_member_catches_up_from_the_log() {
    recovers(setup().ensemble(3), Source::Log, |ensemble, victim| ensemble[victim].kill());
}

#[test]
fn a_member_behind_the_purged_log_gets_a_snapshot_and_restarts_from_it() {
    let (mut ensemble, victim) =
        recovers(snapshotting_often(), Source::Snapshot, |ensemble, victim| {
            ensemble[victim].kill();
            outrun(ensemble, victim);
        });
    let before = tree(&ensemble[victim]);
    ensemble[victim].restart();
    assert!(tree(&ensemble[victim]) == before);
}

#[test]
fn a_member_that_was_frozen_for_long_catches_up() {
    recovers(snapshotting_often(), Source::Snapshot, |ensemble, victim| {
        let leader = ensemble.leader();
        ensemble[victim].freeze();
        // Until then the link itself would hold the entries for it.
        ensemble[leader].wait_for_log(&["lost the link", "nothing was heard"]);
        outrun(ensemble, victim);
        ensemble[victim].thaw();
    });
}

#[test]
fn a_wiped_member_recovers_from_the_log() {
    recovers(setup().ensemble(3), Source::Log, |ensemble, victim| ensemble[victim].wipe());
}

#[test]
fn a_wiped_member_recovers_from_a_snapshot() {
    recovers(snapshotting_often(), Source::Snapshot, |ensemble, victim| {
        ensemble[victim].wipe();
        outrun(ensemble, victim);
    });
}

#[test]
fn a_corrupted_member_says_so_and_recovers() {
    recovers(setup().ensemble(3), Source::Log, |ensemble, victim| {
        ensemble[victim].kill();
        let file = corrupt_log(&ensemble[victim].data_dir(), b"the marked write");
        ensemble[victim].spawn();
        // A group that is taken for torn is logged with its offset too.
        ensemble[victim].wait_for_log(&["ERROR", name(&file), "offset", "recovering"]);
    });
}

#[test]
fn a_wiped_member_does_not_help_a_stale_one_to_forget_a_write() {
    let mut ensemble = setup().ensemble(3);
    let leader = ensemble.leader();
    let [stale, wiped] = ensemble.others(leader)[..] else { unreachable!() };
    ensemble[stale].kill();
    ensemble[leader].client().ok(&op::create("/n", b"acknowledged"));
    ensemble[leader].kill();
    ensemble[wiped].wipe();
    ensemble[wiped].spawn();
    ensemble[stale].spawn();
    assert_none_serves(&ensemble);

    ensemble.start();
    assert_eq!(ensemble[stale].client().ok(&op::get("/n")).text(), "acknowledged");
}

#[test]
fn a_survivor_seeds_a_new_cluster() {
    let mut ensemble = setup().ensemble(3);
    populate(&mut ensemble[1].client(), "/n", 50);
    let before = ensemble[1].client().ok(&op::set("/n", b"last")).stat();
    ensemble.iter_mut().for_each(Server::kill);
    ensemble[0].wipe();

    let survivor = &mut ensemble[1];
    survivor.spawn_command(survivor.command(&["--seed-new-cluster"]));
    assert_eq!(survivor.process().wait().code(), Some(0));
    survivor.spawn();
    ensemble[0].start();
    let mut client = ensemble[0].client();
    assert_eq!(client.ok(&op::get("/n")).stat(), before);
    assert!(client.ok(&op::set("/n", b"")).header.zxid.epoch() > before.mzxid.epoch());

    // A lost member that turns up after all is kept out until it is wiped.
    ensemble[2].spawn();
    ensemble[2].wait_for_log(&["another cluster"]);
    assert_eq!(poll(AN_ELECTION, || ensemble[2].mode()), None);
    ensemble[2].wipe();
    ensemble.start();
    assert_identical(&ensemble, &[0, 1, 2]);

    // Only if both have their votes can they go on without the seed.
    ensemble[1].kill();
    ensemble[ensemble.leader_among(&[0, 2])].client().ok(&op::set("/n", b""));
}
