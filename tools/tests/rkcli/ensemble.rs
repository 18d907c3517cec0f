//! `rkcli` against several servers.

use std::fs;

use ringkeeper_harness::{Setup, wait_until};
use serde_json::Value;

use crate::driver::run;

fn column(status: &Value, key: &str) -> Vec<Value> {
    status["members"].as_array().unwrap().iter().map(|member| member[key].clone()).collect()
}

#[test]
fn status_finds_every_member_and_works_without_a_quorum() {
    let mut ensemble = Setup::new().ensemble(3);
    let (leader, all) = (ensemble.leader(), ensemble.connect_string());
    let one = ensemble[leader].connect_string();
    wait_until("the followers to catch up", || {
        column(&run(&one, "status --json").json(), "lag") == [0, 0, 0]
    });
    let table = run(&one, "status").ok();
    let lines: Vec<Vec<_>> =
        table.lines().map(|line| line.split_whitespace().take(3).collect()).collect();
    assert_eq!(lines[0], ["ID", "SERVER", "ROLE"]);
    assert_eq!(lines[leader + 1], [&(leader + 1).to_string(), &one, "leader"]);
    assert_eq!(table.matches("follower").count(), 2);

    for follower in ensemble.others(leader) {
        ensemble[follower].kill();
    }
    let done = run(&all, "status --json");
    assert_eq!(column(&done.json(), "role").iter().filter(|role| *role == "down").count(), 2);
    done.fails(1, "Connection refused");
}

#[test]
fn reconfig_changes_what_config_prints() {
    let ensemble = Setup::new().set("reconfigEnabled", true).set("skipACL", "yes").ensemble(3);
    let (leader, file) = (ensemble.leader(), ensemble[0].dir().join("members"));
    let (servers, leaving) = (&ensemble[leader].connect_string(), ensemble.others(leader)[0]);
    let line = ensemble.server_line(leaving);
    assert!(run(servers, "config").ok().contains(&line));
    let brief = run(servers, "config -c").ok();
    let (version, clients) = brief.trim().split_once(' ').unwrap();
    assert_eq!(clients, ensemble.connect_string());

    run(servers, &format!("reconfig -v abc -remove {}", leaving + 1))
        .fails(1, "version No is not valid");
    run(servers, "reconfig -remove 1 -members x").fails(1, "reconfig [-s]");
    let removed = run(servers, &format!("reconfig -v {version} -remove {}", leaving + 1)).ok();
    assert!(
        removed.starts_with("Committed new configuration:\nserver.") && !removed.contains(&line),
        "{removed}"
    );

    fs::write(&file, (0..3).map(|index| ensemble.server_line(index) + " \r\n").collect::<String>())
        .unwrap();
    wait_until("the member to be taken back", || {
        run(servers, &format!("reconfig -file {}", file.display())).out.contains(&line)
    });
}
