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
fn with_reconfig_on_members_that_only_the_files_add_do_not_look_healthy() {
    let mut ensemble = setup().set("reconfigEnabled", true).ensemble(3);
    let added = [(); 2].map(|()| ensemble.add("participant"));
    for member in 0..3 {
        // On the command line, where no rewrite takes the new lines out again.
        let lines = added.map(|newcomer| format!("-D{}", ensemble.server_line(newcomer)));
        let server = &mut ensemble[member];
        server.kill();
        server.spawn_command(server.command(&[&lines[0], &lines[1]]));
        server.wait_until_serving();
    }
    for newcomer in added {
        ensemble[newcomer].spawn();
        ensemble[newcomer].wait_for_log(&["admitted by server"]);
    }
    assert_eq!(poll(AN_ELECTION, || ensemble[3..].iter().find_map(Server::mode)), None);
    assert_eq!(ensemble[3].four_letter_word("ruok"), "imok");
}
