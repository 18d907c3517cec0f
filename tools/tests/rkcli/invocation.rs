//! Options, exit statuses, and how data gets in and out.

use std::fs;
use std::net::TcpListener;

use ringkeeper_harness::{Port, Setup};
use serde_json::{Value, json};

use crate::driver::{Running, rkcli, run, run_with_input};

#[test]
fn the_exit_status_reports_any_failure() {
    let server = Setup::new().standalone();
    let servers = &server.connect_string();
    assert_eq!(run(servers, "ls /").ok(), "[zookeeper]\n");
    run(servers, "get /none").fails(1, "Node does not exist: /none");
    run(servers, "frobnicate").fails(127, "Command not found");
    run(servers, "-frobnicate ls /").fails(1, "Unrecognized option: -frobnicate");
    run(servers, "ls -z /").fails(1, "Unrecognized option: -z");
    let done = run_with_input(servers, &[], "get /none\nls /\nquit\n");
    assert_eq!((done.status, done.out.as_str()), (Some(1), "[zookeeper]\n"));
}

#[test]
fn a_script_may_be_saved_by_any_editor() {
    let server = Setup::new().standalone();
    let servers = &server.connect_string();
    let script = "\u{feff}create /a 你好\r\n\r\n  # a comment\r\n\tGET /a  \r\ngetacl /a";
    assert_eq!(run_with_input(servers, &[], script).ok(), "你好\n'world,'anyone\n: cdrwa\n");
    run_with_input(servers, &[], b"ls /\nset /a \xc4\xe3\xba\xc3\n")
        .fails(1, "Line 2 is not UTF-8");
    run_with_input(servers, &[], "set /a\rquit\r").fails(1, "Line 1 has a carriage return");
    assert_eq!(run(servers, "get /a").ok(), "你好\n");
}

#[test]
fn a_chroot_and_credentials_apply_to_a_single_command() {
    let server = Setup::new().standalone();
    let (servers, chrooted) =
        (&server.connect_string(), &format!("{}/app", server.connect_string()));
    run(chrooted, "create /").ok();
    assert_eq!(run(chrooted, "create -s /").err, "Created /0000000000\n");
    run(chrooted, "-auth digest:ann:secret create /p secret auth::r").ok();
    run(servers, "get /app/p").fails(1, "Insufficient permission : /app/p");
    assert_eq!(
        run(servers, &format!("get /p --server={chrooted} --auth digest:ann:secret")).ok(),
        "secret\n"
    );
    // The session is closed on the way out, and not left to expire.
    run(chrooted, "create -e /brief").ok();
    assert_eq!(run(servers, "ls /app").ok(), "[0000000000, p]\n");
}

#[test]
fn any_bytes_go_in_and_come_out_unchanged() {
    let server = Setup::new().standalone();
    let (servers, file) = (&server.connect_string(), server.dir().join("input"));
    let bytes: Vec<u8> = (0..=255).cycle().take(1_000_000).collect();
    fs::write(&file, &bytes).unwrap();
    run(servers, &format!("create -f {} /a", file.display())).ok();
    assert!(run(servers, "get --raw /a").bytes == bytes);
    run_with_input(servers, &["set", "/a", "-f", "-"], b"\xff\r\n").ok();
    assert_eq!(run(servers, "get --raw /a").bytes, b"\xff\r\n");

    run_with_input(servers, &[], "set -f - /a\n").fails(1, "Standard input holds the commands");
    run(servers, "set -f /no/such/file /a").fails(1, "Cannot read /no/such/file");
    run_with_input(servers, &["set", "/a", "-f", "-"], vec![0; 1 << 20]).fails(1, "jute.maxbuffer");
    assert_eq!(run(servers, "get --json /a").json()["dataBase64"], "/w0K");
}

#[test]
fn json_gives_one_line_for_each_command() {
    let server = Setup::new().standalone();
    let done = run_with_input(
        &server.connect_string(),
        &["--json"],
        "create /a 值\nget /a\nget /b\nls /\ndelete /a\n",
    );
    let lines: Vec<Value> =
        done.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let [create, get, missing, ls, delete] = &lines[..] else { panic!("{done:?}") };
    assert_eq!([create, delete], [&json!({ "path": "/a" }); 2]);
    assert_eq!((&get["data"], &get["stat"]["dataLength"]), (&json!("值"), &json!(3)));
    assert_eq!(missing, &json!({ "error": "Node does not exist: /b", "code": "NoNode" }));
    assert_eq!(ls["children"], json!(["a", "zookeeper"]));
}

#[test]
fn an_unreachable_server_is_named_with_the_cause() {
    let (closed, silent) = (Port::reserve(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (closed, silent) = (closed.address(), silent.local_addr().unwrap());
    // Waiting out this session timeout would outlast the test's patience.
    let done = run(&format!("{closed}, {silent}"), "-timeout 120000 ls /");
    assert!(done.err.contains(&format!("{closed}: Connection refused")), "{done:?}");
    done.fails(1, &format!("{silent}: no answer"));
    run("127.0.0.1:port", "ls /").fails(1, "invalid address");
    assert!(run(&closed.to_string(), "help create").ok().contains("Examples:"));
    assert!(run(&closed.to_string(), "--help").ok().contains("-server"));
}

#[test]
fn waitforconnection_waits_for_a_server_that_is_starting() {
    let mut server = Setup::new().stopped();
    let waiting = Running::start(rkcli(
        &server.connect_string(),
        &["-waitforconnection", "-timeout", "60000", "ls", "/"],
    ));
    server.start();
    assert_eq!(waiting.finish().ok(), "[zookeeper]\n");
}

#[test]
fn a_script_can_stop_at_its_first_error() {
    let server = Setup::new().standalone();
    let (servers, script) = (&server.connect_string(), "create /a\nget /none\ncreate /b\n");
    run_with_input(servers, &["-stop-on-error"], script).fails(1, "/none");
    assert_eq!(run(servers, "ls -1 /").ok(), "a\nzookeeper\n");
}

#[test]
fn a_missing_node_is_told_from_a_failure() {
    let (server, nobody) = (Setup::new().standalone(), Port::reserve());
    let servers = &server.connect_string();
    run(servers, "create /hidden x digest:ann:x:r").ok();
    assert_eq!(run(servers, "exists /hidden").ok(), "true\n");
    let missing = run(servers, "exists /none --json");
    assert_eq!(
        (missing.status, missing.json()),
        (Some(2), json!({ "path": "/none", "exists": false }))
    );
    run(&nobody.address().to_string(), "exists /none").fails(1, "Cannot connect");
}

#[test]
fn a_missing_chroot_is_named_and_can_be_made() {
    let server = Setup::new().standalone();
    let chrooted = &format!("{}/teams/app", server.connect_string());
    for line in ["ls /", "get /a", "create /a", "create /a/b"] {
        run(chrooted, line).fails(1, "the chroot in -server, /teams/app, that is missing");
    }
    run(chrooted, "create -p /").ok();
    assert_eq!(run(chrooted, "get /a").err, "Node does not exist: /a\n");
    let created = run(chrooted, "multi create /a ; create -s /a/n").err;
    assert_eq!(created, "Created /a\nCreated /a/n0000000000\n");
}

#[test]
fn a_transaction_comes_from_a_file_however_that_was_saved() {
    let server = Setup::new().standalone();
    let (servers, file) =
        (&server.connect_string(), "\u{feff}# two\r\n CREATE /a 'x ; y'\r\n\r\nCheck /a \r\n");
    let done = run_with_input(servers, &["--json", "multi", "-f", "-"], file);
    assert_eq!(done.json(), json!({ "changes": 2, "created": ["/a"] }));
    assert_eq!(run(servers, "get /a").ok(), "x ; y\n");
}

#[test]
fn a_timeout_has_a_code() {
    let server = Setup::new().standalone();
    let servers = &server.connect_string();
    let holder =
        Running::start(rkcli(servers, &["lock", "/l", "--", "sh", "-c", "echo held; cat"]));
    holder.expect("held");
    assert_eq!(
        run(servers, "--json lock /l --timeout 0 -- true").json()["code"],
        "OperationTimeout"
    );
}
