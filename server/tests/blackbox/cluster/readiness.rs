//! A member shows a mode only once it counts.

use ringkeeper_harness::{Server, op, poll};

use super::{AN_ELECTION, setup};
use crate::support::populate;

#[test]
fn a_seed_may_be_killed_as_soon_as_all_show_a_mode() {
    let mut ensemble = setup().ensemble(3);
    populate(&mut ensemble[0].client(), "/n", 50);
    for seed in [0, 1, 2] {
        ensemble.iter_mut().for_each(Server::kill);
        ensemble.others(seed).into_iter().for_each(|other| ensemble[other].wipe());
        let survivor = &mut ensemble[seed];
        survivor.spawn_command(survivor.command(&["--seed-new-cluster"]));
        assert_eq!(survivor.process().wait().code(), Some(0));
        ensemble.start();
        ensemble[seed].kill();
        ensemble[ensemble.leader()].client().ok(&op::set("/n", b""));
    }
}

#[test]
fn members_that_only_the_files_add_do_not_look_healthy() {
    let mut ensemble = setup().ensemble(3);
    let added = [(); 2].map(|()| ensemble.add("participant"));
    for member in 0..3 {
        for newcomer in added {
            let address = ensemble.peer_address(newcomer);
            ensemble.route(member, newcomer, address);
        }
        ensemble[member].restart();
    }
    for newcomer in added {
        ensemble[newcomer].spawn();
        ensemble[newcomer].wait_for_log(&["admitted by server"]);
    }
    assert_eq!(poll(AN_ELECTION, || ensemble[3..].iter().find_map(Server::mode)), None);
    assert_eq!(ensemble[3].four_letter_word("ruok"), "imok");
}
