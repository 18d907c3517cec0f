//! The audit log.

use std::fs;
use std::process::Command;
use std::time::Duration;

use ringkeeper_harness::{PATIENCE, Server, op};
use ringkeeper_protocol::{Acl, CreateMode, Request, Write};

use crate::support::{assert_refused, setup};

fn lines(server: &Server) -> Vec<String> {
    let text = fs::read_to_string(server.data_dir().join("zookeeper_audit.log"));
    let text = text.unwrap_or_default();
    text.lines().map(|line| line.split_once("audit: ").unwrap().1.replace('\t', " ")).collect()
}

#[test]
fn every_change_and_attempt_is_one_line_without_secrets() {
    let mut server = setup().set("audit.enable", true).standalone();
    let mut client = server.client();
    client.ok(&Request::Auth { scheme: op::text("digest"), credential: Some(b"a\tb:hunter2") });
    let acl = Some(vec![Acl::open(), Acl::new(3, "digest", "bob:aGFzaA==")]);
    let sequential = op::create_as(CreateMode::EphemeralSequential, "/a/s-", b"");
    for request in [
        op::create("/a", b"data"),
        op::get("/a"),
        op::sync(),
        op::set("/x\nresult=success", b""),
        Request::Write(Write::SetAcl { path: op::text("/a"), acl, version: -1 }),
        op::multi([op::create("/b", b""), op::set("/b", b""), sequential, op::delete("/b")]),
        op::multi([op::create("/c", b""), op::delete("/missing")]),
        Request::CloseSession,
    ] {
        client.call(&request).unwrap();
    }
    server.terminate();
    let who = format!(r"session={} user=127.0.0.1,a\tb ip=127.0.0.1 operation=", client.id());
    let found = lines(&server).join("\n").replace(&who, "").replace(&client.id().to_string(), "ID");
    let expected = r"user=ringkeeper operation=serverStart result=success
create znode=/a znode_type=persistent result=success
setData znode=/x\nresult=success result=failure
setAcl znode=/a acl=world:anyone:cdrwa,digest:bob:rw result=success
create znode=/b znode_type=persistent result=success
setData znode=/b result=success
create znode=/a/s-0000000000 znode_type=ephemeral_sequential result=success
delete znode=/b result=success
multiOperation result=failure
session=ID user=ringkeeper operation=ephemeralZNodeDeletionOnSessionCloseOrExpire znode=/a/s-0000000000 result=success
user=ringkeeper operation=serverStop result=invoked";
    assert_eq!(found, expected);

    server.start();
    server.terminate();
    assert_eq!(lines(&server).len(), expected.lines().count() + 2, "a replay records nothing");
}

#[test]
fn a_burst_is_recorded_whole_by_the_member_that_took_it() {
    let mut ensemble = setup().set("audit.enable", true).set("cores", 2).ensemble(3);
    let follower = ensemble.others(ensemble.leader())[0];
    let creates: Vec<_> =
        (0..10_000).map(|number| op::create(&format!("/{number}"), b"")).collect();
    let mut client = ensemble[follower].client();
    client.all_ok(&creates);
    let count = |server: &Server| lines(server).iter().filter(|it| it.contains("=create")).count();
    ensemble[follower].kill();
    assert_eq!(count(&ensemble[follower]), creates.len());
    ensemble[follower].start();
    let mut client = ensemble[follower].client();
    client.ok(&op::set("/0", b""));

    // As a rotation would.
    fs::remove_file(ensemble[follower].data_dir().join("zookeeper_audit.log")).unwrap();
    client.ok(&op::create("/after", b""));
    ensemble.iter_mut().for_each(|server| assert!(server.terminate().success()));
    assert_eq!(ensemble.iter().map(count).sum::<usize>(), 1);
}

#[test]
fn a_reply_waits_for_its_line() {
    let ensemble = setup().set("audit.enable", true).set("cores", 2).ensemble(3);
    let leader = ensemble.leader();
    for member in [leader, ensemble.others(leader)[0]] {
        // Opening a pipe waits for its reader, as a write waits for a slow disk.
        let file = ensemble[member].data_dir().join("zookeeper_audit.log");
        fs::remove_file(&file).unwrap();
        assert!(Command::new("mkfifo").arg(&file).status().unwrap().success());
        let (mut client, path) = (ensemble[member].client(), format!("/{member}"));
        client.connection.set_timeout(Duration::from_millis(500));
        client.call(&op::create(&path, b"")).expect_err("it was acknowledged without a line");

        assert!(fs::read_to_string(&file).unwrap().contains(&format!("znode={path}\t")));
        client.connection.set_timeout(PATIENCE);
        assert_eq!(client.receive().unwrap().text(), path);
    }
}

#[test]
fn a_line_that_a_crash_cut_short_spoils_no_other() {
    let mut server = setup().set("audit.enable", true).stopped();
    fs::create_dir_all(server.data_dir()).unwrap();
    fs::write(server.data_dir().join("zookeeper_audit.log"), "INFO audit: sess").unwrap();
    server.start();
    assert_eq!(lines(&server), ["sess", "user=ringkeeper operation=serverStart result=success"]);
}

#[test]
fn a_server_that_cannot_record_stops() {
    let mut server = setup().set("audit.enable", true).set("auditlog.file", "logs/a").stopped();
    server.spawn();
    assert_refused(&mut server, 1, &["audit log", "logs/a", "log.dir"]);

    let logs = server.data_dir().join("logs");
    fs::create_dir(&logs).unwrap();
    server.start();
    fs::remove_dir_all(logs).unwrap();
    server.client().call(&op::create("/n", b"")).unwrap_err();
    assert_refused(&mut server, 1, &["audit log", "logs/a"]);
}
