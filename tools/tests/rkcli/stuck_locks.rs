//! Finding a stuck lock, and breaking it.

use nix::sys::signal::Signal;
use ringkeeper_harness::{Setup, wait_until};

use crate::driver::{Running, rkcli, run};
use crate::lock::{HOLD, await_lock, direct};

const SUPER: &str = "super:lK75jTNcA+U9vtVEw5vB51mj/w4=";

#[test]
fn a_dead_holder_is_shown_as_such() {
    let server = Setup::new().standalone();
    let mut holder = Running::start(rkcli(&server.connect_string(), &[]));
    holder.send("create /l\ncreate -es /l/ab__lock__");
    let shown = || await_lock(&server, 1, 0)["holders"][0].clone();
    assert!(shown()["isConnected"] == true && shown()["heldMs"].is_u64(), "{}", shown());
    holder.process.signal(Signal::SIGKILL as i32);
    wait_until("word of its death", || shown()["isConnected"] == false);
    let table = run(&server.connect_string(), "locks").ok();
    assert!(table.contains("  127.0.0.1:") && table.contains("  NO  "), "{table}");
}

#[test]
fn top_ranks_by_waiters_and_then_by_the_time_waited() {
    let server = Setup::new().standalone();
    let mut shell = Running::start(rkcli(&server.connect_string(), &[]));
    for (lock, contenders) in [("/a", 1), ("/c", 2), ("/b", 2), ("/d", 3)] {
        shell.send(&format!("create {lock}"));
        (0..contenders).for_each(|_| shell.send(&format!("create -es {lock}/lock-")));
        shell.expect(&format!("{lock}/lock-000000000{}", contenders - 1));
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
    let table = run(&server.connect_string(), "locks --top").ok();
    let ranks = table.lines().map(|line| Vec::from_iter(line.split_whitespace().take(2)).join(" "));
    assert_eq!(Vec::from_iter(ranks), ["LOCK WAITERS", "/d 2", "/c 1", "/b 1", "/a 0"]);
}

#[test]
fn breaking_a_lock_stops_its_job_before_the_next_starts() {
    let server = Setup::new().set("DigestAuthenticationProvider.superDigest", SUPER).standalone();
    let servers = &server.connect_string();
    let job = "exec 9>alive; flock 9; trap '' TERM; echo holding; exec sleep 100";
    let mut holder = direct(&server, "lock /jobs/l --session-timeout 4", job);
    holder.expect("holding");
    let next = direct(&server, "lock /jobs/l", "flock -n alive true");
    await_lock(&server, 1, 1);
    run(servers, "break-lock /jobs/l").fails(1, "Only the super user");
    run(servers, "-auth digest:super:secret break-lock /jobs").fails(1, "Nobody holds /jobs");

    // Frozen, it cannot hear that it is cut off, and only its deadlines stop the job.
    holder.process.freeze();
    assert!(run(servers, "-auth digest:super:secret break-lock /jobs/l").ok().contains("has gone"));
    next.finish().ok();
    holder.process.signal(Signal::SIGCONT as i32);
    holder.finish().fails(75, "Lost the lock");
}

#[test]
fn a_lock_with_several_holders_is_not_broken_at_a_guess() {
    let server = Setup::new().standalone();
    let readers = [(); 2].map(|()| direct(&server, "lock /l --shared", HOLD));
    await_lock(&server, 2, 0);
    run(&server.connect_string(), "break-lock /l").fails(1, "name the node of one");
    readers.into_iter().for_each(|reader| drop(reader.finish().ok()));
}
