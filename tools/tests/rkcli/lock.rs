//! `rkcli lock` and `rkcli locks`.

use std::fs::{self, File};
use std::time::Duration;

use nix::sys::signal::Signal;
use ringkeeper_harness::{Flow, Proxy, Server, Setup, wait_for, wait_until};
use ringkeeper_recipes::{Error, ExclusiveLock, Keeper};
use serde_json::Value;

use crate::driver::{Running, rkcli, run};

/// Stays until its standard input closes.
pub const HOLD: &str = "echo holding; cat";
/// Ignores SIGTERM, and has a grandchild that does too. Both end by themselves in the last resort.
/// The file `alive` stays locked for as long as any of its processes lives.
const STUBBORN: &str = "exec 9>alive; flock 9; trap 'echo warned' TERM; (trap '' TERM; echo holding; exec sleep 100) & wait; wait";

fn lock(server: &Server, servers: &str, options: &str, script: &str) -> Running {
    let arguments: Vec<_> = options.split(' ').chain(["--", "sh", "-c", script]).collect();
    let mut command = rkcli(servers, &arguments);
    command.current_dir(server.dir());
    Running::start(command)
}

pub fn direct(server: &Server, options: &str, script: &str) -> Running {
    lock(server, &server.connect_string(), options, script)
}

pub fn await_lock(server: &Server, holders: usize, waiters: usize) -> Value {
    wait_for("the contenders", || {
        let lock = run(&server.connect_string(), "locks --json").json()["locks"][0].clone();
        (lock["holders"].as_array()?.len() == holders
            && lock["waiters"].as_array()?.len() == waiters)
            .then_some(lock)
    })
}

fn grandchild_is_gone(server: &Server) -> bool {
    File::open(server.dir().join("alive")).unwrap().try_lock().is_ok()
}

#[test]
fn commands_run_one_at_a_time_with_rising_tokens() {
    let server = Setup::new().standalone();
    let script =
        "mkdir inside && echo $RKCLI_FENCING_TOKEN >> tokens && sleep 0.02 && rmdir inside";
    for contender in Vec::from_iter((0..8).map(|_| direct(&server, "lock /jobs/a", script))) {
        contender.finish().ok();
    }
    let tokens = fs::read_to_string(server.dir().join("tokens")).unwrap();
    let tokens: Vec<i64> = tokens.lines().map(|token| token.parse().unwrap()).collect();
    assert!(
        tokens.len() == 8 && tokens.is_sorted_by(|earlier, later| earlier < later),
        "{tokens:?}"
    );
    assert_eq!(run(&server.connect_string(), "locks").ok(), "No lock is held under /\n");
}

#[test]
fn the_command_gets_its_input_and_gives_its_status() {
    let server = Setup::new().standalone();
    let servers = &server.connect_string();
    let mut reader = direct(&server, "lock /l", "read line; echo got $line; exit 42");
    reader.send("this");
    let done = reader.finish();
    assert_eq!((done.status, done.out.as_str()), (Some(42), "got this\n"));
    assert_eq!(direct(&server, "lock /l", "kill -TERM $$").finish().status, Some(143));
    assert_eq!(run(servers, "lock /l -- echo --json -- -server").ok(), "--json -- -server\n");
    run(servers, "lock /l -- /no/such/program").fails(127, "Cannot run /no/such/program");
    run(servers, "lock /l true").fails(64, "lock path");
    run(servers, "lock /l --timeout soon -- true").fails(64, "--timeout takes seconds");
}

#[test]
fn readers_share_and_locks_shows_the_queue() {
    let server = Setup::new().standalone();
    let readers = [(); 2].map(|()| direct(&server, "lock /l --shared", HOLD));
    readers.iter().for_each(|reader| reader.expect("holding"));
    for options in ["--timeout 0", "--timeout=1500ms --write"] {
        let done = direct(&server, &format!("lock /l {options}"), "echo ran").finish();
        assert_eq!(done.out, "");
        done.fails(1, "Timed out");
    }
    await_lock(&server, 2, 0);

    let writer = direct(&server, "lock /l --label nightly", "echo ran");
    assert_eq!(await_lock(&server, 2, 1)["waiters"][0]["owner"], "nightly");
    let mut impatient = direct(&server, "lock /l --shared", "echo ran");
    await_lock(&server, 2, 2);
    impatient.process.signal(Signal::SIGINT as i32);
    assert_eq!(impatient.finish().status, Some(130));
    await_lock(&server, 2, 1);

    readers.into_iter().for_each(|reader| drop(reader.finish().ok()));
    assert_eq!(writer.finish().ok(), "ran\n");
}

#[test]
fn locks_knows_the_names_of_curator_and_kazoo() {
    let server = Setup::new().standalone();
    let mut shell = Running::start(rkcli(&server.connect_string(), &[]));
    shell.send(
        "create /c\ncreate -es /c/_c_ff-lock- one\ncreate -es /c/_c_00-lock- two\n\
         create /e\ncreate -es /e/_c_ff-latch- three\n\
         create /k\ncreate -es /k/ff__rlock__ four\ncreate -es /k/aa__rlock__ five\ncreate -es /k/00__lock__ six\n\
         create /x\ncreate -e /x/lock seven\ncreate /lock\ncreate -es /x/other-\n\
         create /y\ncreate -s -e /y/ eight\ncreate -s -e /y/ nine\nlocks",
    );
    let table = shell.finish().ok();
    let summary = |line: &str| {
        let cells: Vec<_> =
            line.split("  ").map(str::trim).filter(|cell| !cell.is_empty()).collect();
        [cells[0], cells[1], cells[2], cells[5]].join(", ")
    };
    let expected = [
        "LOCK, STATE, MODE, OWNER",
        "/c, holding, exclusive, one",
        "/c, waiting #1, exclusive, two",
        "/e, holding, leader, three",
        "/k, holding, shared, four",
        "/k, holding, shared, five",
        "/k, waiting #1, exclusive, six",
        "/x, holding, exclusive, seven",
        "/y, holding, exclusive, eight",
        "/y, waiting #1, exclusive, nine",
    ];
    assert_eq!(Vec::from_iter(table.lines().map(summary)), expected);
}

#[test]
fn locks_warns_of_clients_that_ignore_each_other() {
    let server = Setup::new().standalone();
    let servers = &server.connect_string();
    let mut shell = Running::start(rkcli(servers, &[]));
    shell.send("create /l\ncreate -es /l/_c_ff-lock- java\ncreate -es /l/ff__lock__ python");
    let warning = await_lock(&server, 2, 0)["warning"].as_str().unwrap().to_owned();
    assert!(warning.contains("ignore each other"), "{warning}");
    assert!(warning.contains("Curator's mutex and kazoo's lock"), "{warning}");
    assert_eq!(run(servers, "locks").err, format!("Warning: /l: {warning}\n"));
}

#[tokio::test]
async fn the_command_and_an_exclusive_lock_exclude_each_other() {
    let server = Setup::new().standalone();
    let keeper = Keeper::connect(&server.connect_string()).await.unwrap();
    let lock = ExclusiveLock::new(&keeper, "/l");
    let guard = lock.acquire().await.unwrap();
    direct(&server, "lock /l --timeout 0", "true").finish().fails(1, "Timed out");
    let holder = direct(&server, "lock /l", HOLD);
    assert_eq!(await_lock(&server, 1, 1)["warning"], Value::Null);
    guard.release().await.unwrap();
    holder.expect("holding");
    assert!(matches!(lock.acquire_within(Duration::ZERO).await, Err(Error::Timeout(_))));
    holder.finish().ok();
}

/// Whatever befalls the holder, its command has been warned and is gone when the next one starts.
fn is_stopped_before_the_next_starts(fault: impl Fn(&mut Running, &Proxy)) -> Running {
    let server = Setup::new().standalone();
    let proxy = Proxy::to(server.address());
    let mut holder =
        lock(&server, &proxy.address().to_string(), "lock /l --session-timeout 4", STUBBORN);
    holder.expect("holding");
    let next = direct(&server, "lock /l", "flock -n alive true");
    await_lock(&server, 1, 1);
    assert!(!grandchild_is_gone(&server));
    fault(&mut holder, &proxy);
    next.finish().ok();
    holder.expect("warned");
    holder
}

#[test]
fn a_holder_that_is_cut_off_stops_its_command_in_time() {
    let holder = is_stopped_before_the_next_starts(|_, proxy| proxy.set(Flow::Blackhole));
    holder.finish().fails(75, "Lost the lock /l");
}

#[test]
fn a_holder_that_is_killed_stops_its_command_in_time() {
    is_stopped_before_the_next_starts(|holder, _| holder.process.signal(Signal::SIGKILL as i32));
}

#[test]
fn a_holder_that_is_frozen_stops_its_command_in_time() {
    let mut holder = is_stopped_before_the_next_starts(|holder, _| holder.process.freeze());
    holder.process.signal(Signal::SIGCONT as i32);
    holder.finish().fails(75, "Lost the lock /l");
}

#[test]
fn deleting_the_node_kills_the_command() {
    let server = Setup::new().standalone();
    let holder = direct(&server, "lock /l", STUBBORN);
    holder.expect("holding");
    run(&server.connect_string(), "deleteall /l").ok();
    holder.finish().fails(75, "its node was deleted");
    assert!(grandchild_is_gone(&server));
}

#[test]
fn sigterm_reaches_the_command_and_what_it_started() {
    let server = Setup::new().standalone();
    let mut holder = direct(
        &server,
        "lock /l",
        "exec 9>alive; flock 9; sleep 100 & trap 'exit 9' TERM; echo holding; wait",
    );
    holder.expect("holding");
    holder.process.signal(Signal::SIGTERM as i32);
    assert_eq!(holder.finish().status, Some(9));
    assert!(grandchild_is_gone(&server));
}

#[test]
fn the_command_outlasts_a_broken_connection_and_its_first_deadline() {
    let server = Setup::new().standalone();
    let proxy = Proxy::to(server.address());
    let holder = lock(&server, &proxy.address().to_string(), "lock /l --session-timeout 4", HOLD);
    holder.expect("holding");
    proxy.reset();
    wait_until("a whole session timeout", || {
        await_lock(&server, 1, 0)["holders"][0]["ageMs"].as_i64() > Some(4000)
    });
    holder.finish().ok();
}
