//! `--local-cluster`.

use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;

use regex_lite::Regex;
use ringkeeper_harness::{Client, Server, op, wait_until};

use crate::support::http::{PROMETHEUS, get};
use crate::support::{binary, setup};

/// The launcher, and each member's process id and address.
fn launch() -> (Server, Vec<(i32, SocketAddr)>) {
    let mut launcher = setup().stopped();
    let mut command = Command::new(binary());
    command.args(["--local-cluster", "3", "-DpreAllocSize=256"]).env("TMPDIR", launcher.data_dir());
    // Each member must get ports of its own, though all are given the same settings.
    command.arg(format!("-Dadmin.serverPort={}", launcher.address().port()));
    command.args([
        &format!("-DmetricsProvider.className={PROMETHEUS}"),
        "-DmetricsProvider.httpPort=0",
    ]);
    launcher.spawn_command(command);
    let line = launcher.wait_for_log(&["Connect string: "]);
    let addresses = line.rsplit(' ').next().unwrap().split(',').map(|one| one.parse().unwrap());
    let (log, pid) = (launcher.log(), Regex::new(r"(?m)^server \d: pid (\d+)").unwrap());
    let members: Vec<_> =
        pid.captures_iter(&log).map(|m| m[1].parse().unwrap()).zip(addresses).collect();
    assert_eq!(members.len(), 3);
    (launcher, members)
}

/// A process that has ended has no executable, even before it is reaped.
fn is_alive(pid: i32) -> bool {
    Path::new(&format!("/proc/{pid}/exe")).exists()
}

/// One test, as two launchers at once would race for the same preferred ports.
#[test]
fn members_can_be_killed_one_by_one_and_end_with_their_launcher() {
    let (mut launcher, members) = launch();
    assert!(members.iter().all(|(pid, address)| is_alive(*pid) && address.ip().is_loopback()));
    let (log, url) = (launcher.log(), Regex::new(r"(?m)^server (\d): http://(.+?)/(.*)$").unwrap());
    assert_eq!(url.find_iter(&log).count(), 6);
    for found in url.captures_iter(&log) {
        let address = found[2].parse().unwrap();
        assert_eq!(get(address, &format!("/{}", &found[3]), &[]).status, 200);
        if found[3].is_empty() {
            assert_eq!(
                get(address, "/commands/conf", &[]).json()["server_id"].to_string(),
                found[1]
            );
        }
    }
    Client::connect(members[0].1).ok(&op::create("/n", b"shared"));
    let mut client = Client::connect(members[1].1);
    // SAFETY: `kill` touches no memory, and the id is that of our launcher's live child.
    assert_eq!(unsafe { libc::kill(members[0].0, libc::SIGKILL) }, 0);
    launcher.wait_for_log(&["server 1 has ended"]);
    assert_eq!(client.all_ok(&[op::sync(), op::get("/n")])[1].text(), "shared");

    launcher.process().signal(libc::SIGINT);
    assert_eq!(launcher.process().wait().code(), Some(0));
    assert!(!members.iter().any(|(pid, _)| is_alive(*pid)));
    assert_eq!(launcher.data_dir().read_dir().unwrap().count(), 0, "the data is deleted");

    let (mut launcher, members) = launch();
    launcher.kill();
    wait_until("the orphans to end", || !members.iter().any(|(pid, _)| is_alive(*pid)));
}
