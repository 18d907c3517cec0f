//! A member that has lost its quorum, with `readonlymode.enabled`.

use std::io;
use std::time::Duration;

use ringkeeper_harness::{Client, Server, op, wait_for};
use ringkeeper_protocol::{ConnectRequest, ErrorCode, Request};

use super::{setup, wait_for_mode};

fn connect_read_only(server: &Server) -> io::Result<Client> {
    let request =
        ConnectRequest { timeout_ms: 120_000, read_only: Some(true), ..Default::default() };
    Client::handshake(server.address(), &request)
}

#[test]
fn the_last_state_is_served_to_willing_clients_until_the_quorum_returns() {
    let setup = setup().set("readonlymode.enabled", true).set("localSessionsEnabled", true);
    let mut ensemble = setup.set("cores", 2).ensemble(3);
    let writable = |client: &Client| client.session.read_only == Some(false);
    let mut global = wait_for("a quorum", || connect_read_only(&ensemble[0]).ok().filter(writable));
    global.ok(&op::create("/n", b"last"));
    ensemble[1].kill();
    ensemble[2].kill();

    let server = &ensemble[0];
    wait_for_mode(server, Some("read-only"));
    assert_eq!(server.four_letter_word("isro"), "ro");
    let srvr = server.four_letter_word("srvr");
    assert_eq!(srvr.lines().nth(1), Some("READ-ONLY mode; serving only read-only clients"));
    let resume = ConnectRequest { read_only: Some(true), ..global.resume_request() };
    assert!(Client::handshake(server.address(), &resume).is_err());
    assert!(Client::with_timeout(server.address(), Duration::from_secs(10)).is_err());

    let mut local = connect_read_only(server).unwrap();
    assert_eq!(local.session.read_only, Some(true));
    assert_eq!(local.ok(&op::get("/n")).text(), "last");
    for write in
        [op::set("/n", b""), op::ephemeral("/e"), op::multi([op::delete("/n")]), op::sync()]
    {
        assert_eq!(local.error(&write), Some(ErrorCode::NotReadOnly));
    }
    local.ok(&Request::Ping);
    connect_read_only(server).unwrap().ok(&Request::CloseSession);

    ensemble[1].spawn();
    assert_eq!(local.connection.until_closed(), b"");
    let mut global = wait_for("the quorum", || global.resume(ensemble[0].address()).ok());
    assert_eq!(global.ok(&op::set("/n", b"")).stat().version, 1);
    assert_eq!(ensemble[0].four_letter_word("isro"), "rw");
}

#[test]
fn a_member_that_restarts_alone_serves_what_it_knows_was_committed() {
    let setup = setup().set("readonlymode.enabled", true).set("localSessionsEnabled", true);
    let mut ensemble = setup.ensemble(3);
    ensemble[0].client().ok(&op::create("/n", b"last"));
    ensemble[0].terminate();
    ensemble.iter_mut().for_each(Server::kill);
    ensemble[0].start();
    assert_eq!(connect_read_only(&ensemble[0]).unwrap().ok(&op::get("/n")).text(), "last");
}
