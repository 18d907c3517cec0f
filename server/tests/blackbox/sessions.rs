//! Handshakes, and how long sessions live.

use std::collections::BTreeSet;
use std::thread;
use std::time::{Duration, Instant};

use ringkeeper_harness::{Client, Connection, Flow, Proxy, Setup, op, wait_for, wait_until};
use ringkeeper_protocol::{ConnectRequest, ConnectResponse, Put, Reader, Request, SessionId, Zxid};

use crate::support::crowd;
use crate::support::lifetime::{Lifetime, assert_renews, wait_until_deleted};

with_one_and_four_shards![
    the_reply_has_the_read_only_byte_only_if_the_request_had,
    the_timeout_is_clamped_at_every_handshake,
    a_client_that_has_seen_a_later_zxid_is_turned_away,
    a_takeover_closes_the_old_connection_and_keeps_the_nodes,
    a_wrong_password_or_id_is_told_expired_and_disturbs_nobody,
    a_write_whose_reply_was_lost_shows_after_resuming,
    pings_and_reads_renew_a_session_and_silence_ends_it,
    a_restart_gives_a_session_its_whole_timeout_again,
    time_that_the_server_spent_frozen_does_not_count,
    no_id_or_password_is_given_twice,
    connections_from_one_address_are_limited,
];

fn the_reply_has_the_read_only_byte_only_if_the_request_had(setup: Setup) {
    let server = setup.standalone();
    for (read_only, length) in [(&[][..], 36), (&[0], 37), (&[1], 37)] {
        let mut hello = Vec::new();
        hello.put_frame(|out| {
            out.put_int(77); // Any protocol version will do,
            out.put_long(0);
            out.put_int(10_000);
            out.put_long(0);
            out.put_buffer(None); // and so will a null password.
            out.extend(read_only);
        });
        let mut connection = Connection::open(server.address()).unwrap();
        connection.send(&hello).unwrap();
        let reply = connection.receive().unwrap();
        assert_eq!((reply.len(), &reply[..4]), (length, &[0; 4][..]));
        let session = ConnectResponse::decode(&mut Reader::new(&reply)).unwrap();
        assert_eq!(session.read_only, read_only.first().map(|_| false));
        assert_eq!(session.session.0 >> 56, 1, "the top byte is the server's id");
    }
}

fn the_timeout_is_clamped_at_every_handshake(setup: Setup) {
    let setup = setup.set("tickTime", 3000).unset("minSessionTimeout").set("maxSessionTimeout", -1);
    let server = setup.standalone();
    let first = server.client();
    for (asked, given) in [(1, 6000), (-5, 6000), (12_345, 12_345), (i32::MAX, 60_000)] {
        for request in [ConnectRequest::default(), first.resume_request()] {
            let request = ConnectRequest { timeout_ms: asked, ..request };
            let client = Client::handshake(server.address(), &request).unwrap();
            assert_eq!(client.session.timeout_ms, given);
        }
    }
}

fn a_client_that_has_seen_a_later_zxid_is_turned_away(setup: Setup) {
    let server = setup.standalone();
    let mut client = server.client();
    let last_zxid_seen = Zxid(client.ok(&op::ephemeral("/mine")).header.zxid.0 + 1);
    for request in [ConnectRequest::default(), client.resume_request()] {
        let request = ConnectRequest { last_zxid_seen, ..request };
        assert!(Client::handshake(server.address(), &request).is_err());
    }
    assert_eq!(client.resume(server.address()).unwrap().id(), client.id());
}

fn a_takeover_closes_the_old_connection_and_keeps_the_nodes(setup: Setup) {
    let server = setup.standalone();
    let mut old = server.client();
    old.ok(&op::ephemeral("/mine"));
    for _ in 0..12 {
        let mut new = old.resume(server.address()).unwrap();
        assert_eq!(new.session, old.session);
        assert_eq!(old.connection.until_closed(), b"");
        assert_eq!(new.ok(&op::set("/mine", b"")).stat().ephemeral_owner, old.id());
        old = new;
    }
}

fn a_wrong_password_or_id_is_told_expired_and_disturbs_nobody(setup: Setup) {
    let server = setup.standalone();
    let mut owner = server.client();
    let right = owner.resume_request();
    let mut nearly = owner.session.password;
    nearly[15] ^= 1;
    let passwords = [&nearly[..], &right.password[..15], &[]];
    let wrong = passwords.map(|password| ConnectRequest { password, ..right });
    let unknown = ConnectRequest { session: SessionId(owner.id().0 + 1000), ..right };
    for request in wrong.iter().chain([&unknown]) {
        let mut other = Client::handshake(server.address(), request).unwrap();
        assert_eq!(other.session, ConnectResponse { read_only: Some(false), ..Default::default() });
        assert_eq!(other.connection.until_closed(), b"");
    }
    owner.ok(&op::ephemeral("/still-mine"));
}

fn a_write_whose_reply_was_lost_shows_after_resuming(setup: Setup) {
    let server = setup.standalone();
    let proxy = Proxy::to(server.address());
    let (mut client, mut witness) = (Client::connect(proxy.address()), server.client());
    proxy.set(Flow::DropReplies);
    client.send(&op::ephemeral("/lock")).unwrap();
    wait_until("the create", || witness.error(&op::exists("/lock")).is_none());
    proxy.reset();
    assert!(client.receive().is_err());

    let mut client = client.resume(proxy.address()).unwrap();
    assert_eq!(client.ok(&Request::GetEphemerals { prefix: op::text("/") }).names(), ["/lock"]);
}

fn pings_and_reads_renew_a_session_and_silence_ends_it(setup: Setup) {
    let timeout = Duration::from_secs(1);
    let server = setup.standalone();
    thread::scope(|scope| {
        scope.spawn(|| assert_renews(&server, "/pings", &Request::Ping, timeout));
        scope.spawn(|| assert_renews(&server, "/reads", &op::exists("/"), timeout));
    });
}

fn a_restart_gives_a_session_its_whole_timeout_again(setup: Setup) {
    let timeout = Duration::from_secs(1);
    let mut server = setup.standalone();
    let session = wait_for("a crash within the timeout", || {
        let mut session = Lifetime::of_session(&server, "/mine", timeout);
        thread::sleep(timeout / 3);
        server.kill();
        let in_time = session.renewed.elapsed() < timeout;
        session.renewed = Instant::now();
        server.start();
        wait_until_deleted(&mut server.client(), "/mine");
        in_time.then_some(session)
    });
    session.assert_lasted(timeout);

    server.restart();
    assert!(session.client.resume(server.address()).unwrap().is_expired());
}

fn time_that_the_server_spent_frozen_does_not_count(setup: Setup) {
    let timeout = Duration::from_secs(1);
    let mut server = setup.standalone();
    let mut witness = server.client();
    let mut session = Lifetime::of_session(&server, "/mine", timeout);
    server.freeze();
    thread::sleep(timeout);
    session.renewed += timeout;
    server.thaw();
    wait_until_deleted(&mut witness, "/mine");
    session.assert_lasted(timeout);
}

fn no_id_or_password_is_given_twice(setup: Setup) {
    let mut server = setup.standalone();
    let (mut ids, mut passwords) = (BTreeSet::new(), BTreeSet::new());
    for _ in 0..2 {
        for mut client in crowd(&server) {
            assert!(ids.insert(client.id()));
            assert!(passwords.insert(client.session.password));
            client.ok(&Request::CloseSession);
        }
        server.restart();
    }
}

fn connections_from_one_address_are_limited(setup: Setup) {
    connections_are_limited_by("maxClientCnxns", setup);
}

#[test]
fn an_expired_session_gives_up_its_place_before_its_client_hangs_up() {
    let server = crate::support::setup().set("maxClientCnxns", 1).standalone();
    let connect = |timeout| Client::with_timeout(server.address(), Duration::from_millis(timeout));
    let mut silent = wait_for("a free place", || connect(300).ok());
    silent.receive().unwrap_err();
    connect(60_000).unwrap().ok(&Request::Ping);
}

#[test]
fn connections_in_all_are_limited() {
    connections_are_limited_by("maxCnxns", crate::support::setup().set("cores", 4));
}

fn connections_are_limited_by(key: &str, setup: Setup) {
    let server = setup.set(key, 5).standalone();
    let connect = || Client::with_timeout(server.address(), Duration::from_secs(120)).ok();
    let mut clients: Vec<Client> = (0..5).map(|_| wait_for("a free place", connect)).collect();
    for _ in 0..8 {
        assert!(connect().is_none());
    }
    server.wait_for_log(&[key]);
    clients.pop();
    wait_for("the freed place", connect).ok(&Request::Ping);
}
