//! Changing the membership of a running ensemble.

use std::fs;
use std::process::Command;

use ringkeeper_harness::{
    Client, Ensemble, Reply, Server, op, poll, ringkeeper_binary, wait_for, wait_until,
};
use ringkeeper_protocol::{ErrorCode, EventType, Request};

use super::{AN_ELECTION, assert_identical, setup, wait_for_mode, writers_on};

const CONFIG: &str = "/zookeeper/config";
/// That of `super:secret`.
const SUPER_DIGEST: &str = "super:lK75jTNcA+U9vtVEw5vB51mj/w4=";

fn reconfigurable() -> Ensemble {
    let setup = setup().set("reconfigEnabled", true);
    setup.set("DigestAuthenticationProvider.superDigest", SUPER_DIGEST).ensemble(3)
}

fn administrator(server: &Server) -> Client {
    let mut client = server.client();
    client.ok(&Request::Auth { scheme: op::text("digest"), credential: Some(b"super:secret") });
    client
}

fn change(joining: &str, leaving: &str, from_config: i64) -> Request<'static> {
    let list = |text: &str| op::text(text).filter(|text| !text.is_empty());
    let (joining, leaving) = (list(joining), list(leaving));
    Request::Reconfig { joining, leaving, new_members: None, from_config }
}

/// Retries while a new member has yet to catch up or the last change to finish, as operators do.
fn reconfigure(client: &mut Client, request: &Request) -> Reply {
    wait_for("the change to be accepted", || {
        let reply = client.call(request).unwrap();
        match reply.error() {
            None => Some(reply),
            Some(ErrorCode::NewConfigNoQuorum | ErrorCode::ReconfigInProgress) => None,
            Some(error) => panic!("{request:?} failed with {error:?}"),
        }
    })
}

#[track_caller]
fn assert_lists(reply: &Reply, ensemble: &Ensemble, members: &[usize]) {
    let lines: String = members.iter().map(|member| ensemble.server_line(*member) + "\n").collect();
    assert_eq!(reply.text(), format!("{lines}version={:x}", reply.header.zxid.0));
}

#[test]
fn members_are_added_replaced_and_removed_under_load() {
    let mut ensemble = reconfigurable();
    let leader = ensemble.leader();
    let [stays, leaves] = ensemble.others(leader)[..] else { unreachable!() };
    let load = writers_on(&ensemble, &[stays], "writer");
    let mut admin = administrator(&ensemble[stays]);

    let fourth = ensemble.add("participant");
    ensemble[fourth].spawn();
    admin.ok(&op::watch(CONFIG));
    let reply = reconfigure(&mut admin, &change(&ensemble.server_line(fourth), "", -1));
    assert_lists(&reply, &ensemble, &[0, 1, 2, fourth]);
    assert_eq!(admin.next_event().unwrap().kind, EventType::NodeDataChanged);
    ensemble[fourth].wait_until_serving();
    load.advance(10);

    let fifth = ensemble.add("participant");
    ensemble[fifth].spawn();
    let (joining, leaving) = (ensemble.server_line(fifth), (leader + 1).to_string());
    let reply = reconfigure(&mut admin, &change(&joining, &leaving, reply.header.zxid.0));
    assert_lists(&reply, &ensemble, &[stays, leaves, fourth, fifth]);
    ensemble[fifth].wait_until_serving();
    load.advance(10);
    ensemble[leader].kill();

    let reply = reconfigure(&mut admin, &change("", &(leaves + 1).to_string(), -1));
    assert_lists(&reply, &ensemble, &[stays, fourth, fifth]);
    ensemble[leaves].kill();
    load.advance(10);
    assert_eq!(load.finish(), 0);
    assert_identical(&ensemble, &[stays, fourth, fifth]);

    // The membership outlasts a restart, though this member's file still has the first one.
    ensemble[fourth].kill();
    ensemble[stays].restart();
    assert_eq!(ensemble[stays].client().ok(&op::get(CONFIG)).text(), reply.text());
}

#[test]
fn an_observer_joins_is_promoted_and_is_demoted() {
    let mut ensemble = reconfigurable();
    let mut admin = administrator(&ensemble[0]);
    let fourth = ensemble.add("observer");
    ensemble[fourth].spawn();
    let line = ensemble.server_line(fourth);
    reconfigure(&mut admin, &change(&line, "", -1));
    wait_for_mode(&ensemble[fourth], Some("observer"));

    let voter = line.replace("observer", "participant");
    let new_members = op::text(&[ensemble.server_line(0), voter].join(","));
    let replace = Request::Reconfig { joining: None, leaving: None, new_members, from_config: -1 };
    reconfigure(&mut admin, &replace);
    ensemble[1].kill();
    ensemble[2].kill();
    admin.ok(&op::create("/by-two-voters", b""));

    ensemble[1].spawn();
    reconfigure(&mut admin, &change(&ensemble.server_line(1), "", -1));
    reconfigure(&mut admin, &change(&line, "", -1));
    wait_for_mode(&ensemble[fourth], Some("observer"));
    ensemble[1].wait_until_serving();
    assert_identical(&ensemble, &[0, 1, fourth]);
}

#[test]
fn a_removed_majority_may_be_killed_as_soon_as_the_change_is_answered() {
    let mut ensemble = reconfigurable();
    let leader = ensemble.leader();
    let [stays, leaves] = ensemble.others(leader)[..] else { unreachable!() };
    let fourth = ensemble.add("participant");
    let observer = ensemble.server_line(fourth).replace("participant", "observer");
    reconfigure(&mut administrator(&ensemble[leader]), &change(&observer, "", -1));
    ensemble[fourth].start();
    let leaving = format!("{},{}", leader + 1, leaves + 1);
    let request = change(&ensemble.server_line(fourth), &leaving, -1);
    reconfigure(&mut administrator(&ensemble[leader]), &request);
    ensemble[leader].kill();
    ensemble[leaves].kill();
    assert_identical(&ensemble, &[stays, fourth]);
}

#[test]
fn members_may_be_added_before_they_run_and_vote_once_they_have_caught_up() {
    let mut ensemble = reconfigurable();
    let added = [(); 3].map(|()| ensemble.add("participant"));
    let lines = added.map(|member| ensemble.server_line(member)).join(",");
    // This one is away throughout, and its file lists none of the newcomers.
    ensemble[0].kill();
    let mut admin = administrator(&ensemble[ensemble.leader()]);
    assert_lists(&admin.ok(&change(&lines, "", -1)), &ensemble, &[0, 1, 2, 3, 4, 5]);
    admin.ok(&op::create("/by-two-of-three-voters", b""));
    added.into_iter().for_each(|member| ensemble[member].start());
    // A newcomer must lead, so that the absent member can learn of it only from its peers.
    let demoted =
        [1, 2].map(|member| ensemble.server_line(member).replace("participant", "observer"));
    reconfigure(&mut admin, &change(&demoted.join(","), "", -1));
    ensemble.leader_among(&added);
    ensemble[0].start();
    assert_identical(&ensemble, &[0, 5]);
}

#[test]
fn a_removed_member_that_no_file_lists_is_cut_off() {
    let mut ensemble = reconfigurable();
    let mut admin = administrator(&ensemble[0]);
    let fourth = ensemble.add("participant");
    reconfigure(&mut admin, &change(&ensemble.server_line(fourth), "", -1));
    ensemble[fourth].start();
    reconfigure(&mut admin, &change("", "4", -1));
    ensemble[fourth].wait_for_log(&["does not list this server"]);
    wait_for_mode(&ensemble[fourth], None);
}

#[test]
fn a_member_may_be_lost_in_the_middle_of_a_replacement() {
    let mut ensemble = reconfigurable();
    let fourth = ensemble.add("participant");
    reconfigure(&mut administrator(&ensemble[0]), &change(&ensemble.server_line(fourth), "3", -1));
    ensemble[1].wipe();
    ensemble[ensemble.leader()].client().ok(&op::create("/by-the-old-voter", b""));
    ensemble[1].start();
    ensemble[fourth].start();
    ensemble[2].kill();
    ensemble[0].kill();
    assert_identical(&ensemble, &[1, fourth]);
}

/// As the readiness probe of pravega's operator reads it.
#[test]
fn the_dynamic_file_shows_each_change() {
    let mut ensemble = reconfigurable();
    let fourth = ensemble.add("observer");
    let (observer, mut admin) = (ensemble.server_line(fourth), administrator(&ensemble[0]));
    ensemble[fourth].spawn();
    for line in [observer.clone(), observer.replace("observer", "participant")] {
        let reply = reconfigure(&mut admin, &change(&line, "", -1));
        for server in ensemble.iter() {
            let name = format!("zoo.cfg.dynamic.{:x}", reply.header.zxid.0);
            let last_line = format!("dynamicConfigFile={}\n", server.dir().join(&name).display());
            let text = |name: &str| fs::read_to_string(server.dir().join(name)).unwrap();
            wait_until("the rewrite", || text("zoo.cfg").ends_with(&last_line));
            assert_eq!(text(&name) + &reply.text()[text(&name).len()..], reply.text());
            assert!(text(&name).ends_with(&format!("{line}\n")));
        }
    }
    let (server, mut command) = (&mut ensemble[0], Command::new(ringkeeper_binary()));
    command.arg(server.config_file());
    server.kill();
    server.spawn_command(command);
    server.wait_until_serving();
}

#[test]
fn files_from_before_a_reconfig_evict_nobody_until_they_are_edited() {
    let mut ensemble = reconfigurable();
    let fourth = ensemble.add("participant");
    let reply = reconfigure(
        &mut administrator(&ensemble[0]),
        &change(&ensemble.server_line(fourth), "", -1),
    );
    ensemble[fourth].start();
    for server in ensemble.iter_mut() {
        server.set("reconfigEnabled", false);
        server.restart();
    }
    let config = |ensemble: &Ensemble| ensemble[0].client().ok(&op::get(CONFIG)).text();
    assert_eq!(poll(AN_ELECTION, || (config(&ensemble) != reply.text()).then_some(())), None);

    for member in [0, 1, fourth] {
        ensemble.list(member, &[0, 1, fourth]);
        ensemble[member].restart();
    }
    wait_until("the edit to count", || !config(&ensemble).contains("server.3="));
}

#[test]
fn a_bad_change_is_refused_and_changes_nothing() {
    use ErrorCode::{BadArguments, BadVersion, NewConfigNoQuorum, NoAuth};
    let mut ensemble = reconfigurable();
    let absent = [(); 2].map(|()| ensemble.add("participant"));
    let absent = absent.map(|member| ensemble.server_line(member)).join(",");
    let mut admin = administrator(&ensemble[0]);
    let before = admin.ok(&op::get(CONFIG)).text();
    assert!(before.ends_with("\nversion=100000000"), "{before}");

    assert_eq!(ensemble[1].client().error(&change("", "9", -1)), Some(NoAuth));
    for (request, error) in [
        (change("", "3", 7), BadVersion),
        (change("", "2,3", -1), BadArguments),
        (change("", "three", -1), BadArguments),
        (change("server.4=nonsense", "", -1), BadArguments),
        (change(&absent, "2,3", -1), NewConfigNoQuorum),
    ] {
        assert_eq!(admin.error(&request), Some(error), "{request:?}");
    }
    assert_eq!(admin.ok(&op::get(CONFIG)).text(), before);

    // Removing an unknown id succeeds, and makes a new version.
    assert_lists(&reconfigure(&mut admin, &change("", "9", 1 << 32)), &ensemble, &[0, 1, 2]);
}
