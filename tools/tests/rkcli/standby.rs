//! `rkcli lock` under cron, and `rkcli elect`.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use ringkeeper_harness::{Flow, Proxy, Setup, op, wait_until};

use crate::driver::{Running, rkcli, run};
use crate::lock::{HOLD, await_lock, direct};

#[test]
fn each_way_to_fail_has_its_own_status() {
    let mut server = Setup::new().standalone();
    let servers = &server.connect_string();
    let holder = direct(&server, "lock /l", HOLD);
    holder.expect("holding");
    run(servers, "lock /l --timeout 0 -E 99 -- true").fails(99, "Timed out waiting");
    run(servers, "lock /l --timeout 0 --conflict-exit-code 0 -- false").fails(0, "Timed out");
    assert_eq!(run(servers, "lock /free -E 99 -- false").status, Some(1));
    for (line, words) in [
        ("lock /l --tmeout 1 -- true", "Unrecognized"),
        ("--tmeout 1 lock /l -- true", "Unrecognized"),
        ("lock /l -E 256 -- true", "-E takes"),
        ("--timeout 2 lock /l -- true", "--session-timeout"),
        ("-timeout 2000 elect /l -- true", "--session-timeout"),
        ("elect /l --observe -- true", "elect path"),
    ] {
        run(servers, line).fails(64, words);
    }
    run(servers, "create /shut x world:anyone:r").ok();
    run(servers, "lock /shut -- true").fails(77, "Insufficient permission");
    holder.finish().ok();
    server.kill();
    run(servers, "lock /l -- true").fails(69, "Cannot connect");
}

#[test]
fn the_timeout_holds_with_a_frozen_server() {
    let mut server = Setup::new().standalone();
    let holder = direct(&server, "lock /l", HOLD);
    holder.expect("holding");
    let began = Instant::now();
    let waiter = direct(&server, "lock /l --timeout 3", "true");
    await_lock(&server, 1, 1);
    server.freeze();
    let newcomer = direct(&server, "lock /l --timeout 1", "true");
    [waiter, newcomer].into_iter().for_each(|it| it.finish().fails(69, "did not answer"));
    // Noticing the silence and closing the session would take 6 s more.
    assert!(began.elapsed() < Duration::from_secs(6));
    server.thaw();
}

#[test]
fn a_waiter_queues_again_after_an_outage() {
    let server = Setup::new().set("minSessionTimeout", 1000).standalone();
    let holder = direct(&server, "lock /l", HOLD);
    holder.expect("holding");
    let proxy = Proxy::to(server.address());
    let words = ["lock", "/l", "--session-timeout", "2", "--", "echo", "ran"];
    let waiter = Running::start(rkcli(&proxy.address().to_string(), &words));
    let first = await_lock(&server, 1, 1)["waiters"][0]["session"].clone();
    proxy.set(Flow::Cut);
    await_lock(&server, 1, 0);
    proxy.set(Flow::Open);
    assert_ne!(await_lock(&server, 1, 1)["waiters"][0]["session"], first);
    holder.finish().ok();
    assert_eq!(waiter.finish().ok(), "ran\n");
}

#[test]
fn the_nodes_get_the_acl() {
    let server = Setup::new().standalone();
    let holder = direct(&server, "-auth digest:ann:secret lock /l --acl auth::cdrwa", HOLD);
    holder.expect("holding");
    run(&server.connect_string(), "lock /l -- true").fails(77, "Insufficient permission");
    let nodes = run(&server.connect_string(), "-auth digest:ann:secret -json locks").json();
    let node = nodes["locks"][0]["holders"][0]["path"].as_str().unwrap();
    assert!(server.client().error(&op::get(node)).is_some());
    holder.finish().ok();
}

#[test]
fn a_standby_takes_over_and_the_old_leader_stands_again() {
    let server = Setup::new().standalone();
    let servers = &server.connect_string();
    assert_eq!(run(servers, "elect /e --leader").status, Some(1));
    let mut observer = Running::start(rkcli(servers, &["elect", "/e", "--observe"]));
    observer.expect("\n");
    let first = direct(&server, "elect /e --label one", HOLD);
    observer.expect("one");
    let second = direct(&server, "elect /e --label two", HOLD);
    let node = await_lock(&server, 1, 1)["holders"][0]["path"].as_str().unwrap().to_owned();
    first.expect("holding");

    server.client().ok(&op::delete(&node));
    first.expect("Standing again");
    second.expect("holding");
    observer.expect("two");
    wait_until("its new place", || await_lock(&server, 1, 1)["waiters"][0]["owner"] == "one");
    assert_eq!(run(servers, "elect /e --leader").ok(), "two\n");
    second.finish().ok();
    first.expect("holding\nholding");
    observer.expect("two\none");
    observer.process.signal(Signal::SIGTERM as i32);
    assert_eq!(observer.finish().out, "\none\ntwo\none\n");
    first.finish().ok();
}
