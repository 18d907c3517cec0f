//! Lock holders whose pings are behind requests that the server cannot take yet.

use std::thread;
use std::time::{Duration, Instant};

use ringkeeper_harness::{Authority, Client, Connection, Port, Server, op, wait_until};
use ringkeeper_protocol::codes::xid;
use ringkeeper_protocol::{ConnectRequest, Reader, ReplyHeader, Request};

use crate::support::lifetime::wait_until_deleted;
use crate::support::setup;

const TIMEOUT: Duration = Duration::from_secs(3);
const VALUE_BYTES: usize = 100_000;
/// Far more than the kernel's buffers hold.
const VALUES: usize = 200;

/// Runs `check` on a plain and on a TLS client, each of which holds `/lock` and has asked for many
/// values, and gives it a witness.
fn with_backlog(check: impl Fn(Client, Client, &Server) + Sync) {
    let run = |is_secure: bool| {
        let (authority, port) = (Authority::new("authority"), Port::reserve());
        let setup = setup().set("secureClientPort", port.number());
        let setup = setup.set("secureClientPortAddress", "127.0.0.1");
        let server = authority.configure(setup, "ssl.").standalone();
        let mut witness = server.client();
        witness.ok(&op::create("/value", &vec![7; VALUE_BYTES]));
        let tls = authority.client(Some(&authority.issue("holder")));
        let connection = match is_secure {
            true => Connection::open_tls(port.address(), &tls),
            false => Connection::open(server.address()),
        };
        let hello = ConnectRequest { timeout_ms: TIMEOUT.as_millis() as i32, ..Default::default() };
        let mut holder = Client::handshake_on(connection.unwrap(), &hello).unwrap();
        holder.ok(&op::ephemeral("/lock"));
        holder.send_all(&vec![op::get("/value"); VALUES]).unwrap();
        check(holder, witness, &server);
    };
    thread::scope(|scope| {
        scope.spawn(|| run(true));
        run(false);
    });
}

#[test]
fn pings_behind_a_backlog_keep_the_session() {
    with_backlog(|mut holder, mut witness, _| {
        for _ in 0..20 {
            thread::sleep(TIMEOUT / 10);
            holder.send(&Request::Ping).unwrap();
        }
        witness.ok(&op::exists("/lock"));
        for _ in 0..VALUES {
            assert_eq!(holder.receive().unwrap().bytes().len(), VALUE_BYTES);
        }
    });
}

#[test]
fn a_client_that_neither_reads_nor_pings_expires_and_is_reset() {
    with_backlog(|holder, mut witness, _| {
        wait_until_deleted(&mut witness, "/lock");
        // A plain close would stay behind the backlog for ever.
        wait_until("a reset", || holder.connection.socket().take_error().unwrap().is_some());
    });
}

#[test]
fn a_client_whose_pings_cannot_be_reached_is_cut_off_while_it_still_has_its_lock() {
    with_backlog(|mut holder, mut witness, server| {
        let padded = op::exists(&"/".repeat(1_000_000));
        let sent = (0..100).take_while(|_| holder.send(&padded).is_ok()).count();
        assert!(sent < 100, "the server never stopped reading");
        witness.ok(&op::exists("/lock"));
        server.wait_for_log(&["its pings cannot be heard"]);
        assert!(!holder.resume(server.address()).unwrap().is_expired());
    });
}

#[test]
fn taking_replies_slowly_keeps_the_session_without_pings() {
    with_backlog(|mut holder, mut witness, _| {
        let started = Instant::now();
        while started.elapsed() < TIMEOUT * 2 {
            holder.receive().unwrap();
            thread::sleep(Duration::from_millis(300));
        }
        witness.ok(&op::exists("/lock"));
    });
}

#[test]
fn requests_that_were_read_ahead_are_served_although_the_client_has_hung_up() {
    let server = setup().standalone();
    let mut client = server.client();
    client.ok(&op::create("/value", &vec![7; VALUE_BYTES]));
    client.send_all(&vec![op::get("/value"); VALUES]).unwrap();
    client.send(&op::create("/last", b"")).unwrap();
    client.connection.socket().shutdown(std::net::Shutdown::Write).unwrap();
    thread::sleep(Duration::from_millis(500));
    (0..VALUES).for_each(|_| drop(client.receive().unwrap()));
    let mut witness = server.client();
    wait_until("the last request", || witness.error(&op::exists("/last")).is_none());
}

#[test]
fn a_ping_behind_more_writes_than_are_taken_is_answered() {
    let mut ensemble = setup().ensemble(3);
    let leader = ensemble.leader();
    let mut client = ensemble[leader].client();
    ensemble.others(leader).into_iter().for_each(|other| ensemble[other].freeze());
    client.send_all(&vec![op::set("/", b""); 3000]).unwrap();
    client.send(&Request::Ping).unwrap();
    let reply = client.connection.receive().unwrap();
    assert_eq!(ReplyHeader::decode(&mut Reader::new(&reply)).unwrap().xid, xid::PING);
}
