//! Malformed input gets an error or a close, changes nothing, and is logged with its cause.

use std::net::Shutdown;
use std::time::{Duration, Instant};

use ringkeeper_harness::{Client, Connection, Server, Setup, op};
use ringkeeper_protocol::{Acl, ErrorCode, OpCode, Put, Request};

use crate::support::{MIB, setup, tree};

with_one_and_four_shards![
    a_bad_length_closes_the_connection_but_not_the_session,
    a_frame_of_exactly_the_limit_is_served,
    a_bad_body_is_answered_with_an_error,
    half_a_frame_does_nothing_and_holds_up_nobody,
    a_bad_handshake_is_closed,
    a_claimed_length_reserves_no_memory,
    mangled_requests_never_stop_the_server,
];

const FRAME_LIMIT: usize = 1_048_575;

fn frame(request: &Request) -> Vec<u8> {
    let mut frame = Vec::new();
    request.encode_frame(1, &mut frame);
    frame
}

fn body(fields: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut body = Vec::new();
    fields(&mut body);
    body
}

/// The log must say who it was, and what was wrong.
#[track_caller]
fn assert_logged(server: &Server, connection: &Connection, cause: &str) {
    server.wait_for_log(&[&connection.socket().local_addr().unwrap().to_string(), cause]);
}

fn a_bad_length_closes_the_connection_but_not_the_session(setup: Setup) {
    let server = setup.standalone();
    let mut client = server.client();
    for (length, cause) in [
        (FRAME_LIMIT as i32 + 1, "jute.maxbuffer"),
        (i32::MAX, "jute.maxbuffer"),
        (-1, "negative"),
        (i32::MIN, "negative"),
        (0, "too short"),
    ] {
        client.connection.send(&length.to_be_bytes()).unwrap();
        assert_eq!(client.connection.until_closed(), b"");
        assert_logged(&server, &client.connection, cause);
        client = client.resume(server.address()).unwrap();
        client.ok(&Request::Ping);
    }
}

fn a_frame_of_exactly_the_limit_is_served(setup: Setup) {
    let server = setup.standalone();
    let mut client = server.client();
    let room = FRAME_LIMIT + 4 - frame(&op::create("/n", b"")).len();
    assert!(server.client().call(&op::create("/n", &vec![1; room + 1])).is_err());
    client.ok(&op::create("/n", &vec![2; room]));
    assert!(client.ok(&op::get("/n")).bytes() == vec![2; room]);
}

fn a_bad_body_is_answered_with_an_error(setup: Setup) {
    use ErrorCode::{BadArguments, MarshallingError, Unimplemented};
    let ints = |ints: &[i32]| ints.iter().flat_map(|int| int.to_be_bytes()).collect::<Vec<u8>>();
    let create = |path: &[u8], acl_count| {
        body(|out| {
            out.put_buffer(Some(path));
            out.put_buffer(None);
            out.put_int(acl_count);
            Acl::open().encode(out);
            out.put_int(0);
        })
    };
    let cases = [
        (OpCode::Create.code(), create(b"/n", i32::MAX), MarshallingError, "left"),
        (OpCode::Create.code(), create(b"/\xff\xc0", 1), BadArguments, "UTF-8"),
        (OpCode::GetData.code(), ints(&[i32::MAX]), MarshallingError, "2147483647 bytes"),
        (OpCode::SetData.code(), ints(&[-2]), MarshallingError, "negative"),
        (OpCode::SetWatches.code(), ints(&[0, 0, i32::MAX]), MarshallingError, "left"),
        (OpCode::Multi.code(), ints(&[7, 0, 0]), MarshallingError, "opcode 7"),
        (4242, Vec::new(), Unimplemented, "opcode 4242"),
        (-10, ints(&[1000]), Unimplemented, "opcode -10"),
    ];
    let server = setup.standalone();
    let before = tree(&server);
    for (opcode, body, error, cause) in cases {
        let mut client = server.client();
        client.send_raw(opcode, &body).unwrap();
        assert_eq!(client.receive().unwrap().error(), Some(error), "{cause}");
        assert_eq!(client.call(&Request::Ping).is_err(), error == Unimplemented);
        assert_logged(&server, &client.connection, cause);
    }
    assert_eq!(tree(&server), before);
}

fn half_a_frame_does_nothing_and_holds_up_nobody(setup: Setup) {
    let server = setup.standalone();
    let (mut slow, mut gone, mut other) = (server.client(), server.client(), server.client());
    let request = frame(&op::create("/n", b"data"));
    let (most, last) = request.split_at(request.len() - 1);
    gone.connection.send(most).unwrap();
    gone.connection.socket().shutdown(Shutdown::Write).unwrap();
    assert_eq!(gone.connection.until_closed(), b"");
    assert_logged(&server, &gone.connection, "frame");

    for byte in most {
        slow.connection.send(&[*byte]).unwrap();
        assert_eq!(other.error(&op::exists("/n")), Some(ErrorCode::NoNode));
    }
    slow.connection.send(last).unwrap();
    slow.connection.receive().unwrap();
    assert_eq!(other.ok(&op::get("/n")).text(), "data");
}

fn a_bad_handshake_is_closed(setup: Setup) {
    let server = setup.standalone();
    let huge_password = body(|out| {
        out.put_frame(|out| {
            out.extend([0; 24]);
            out.put_int(i32::MAX);
        });
    });
    for (bytes, cause) in [
        (&b"GET / HTTP/1.1\r\n\r\n"[..], "limit"),
        (b"\xff\xff\xff\xff", "negative"),
        (b"\0\0\0\x02\0\0", "only 2"),
        (&huge_password, "2147483647 bytes"),
    ] {
        let mut connection = Connection::open(server.address()).unwrap();
        connection.send(bytes).unwrap();
        assert_eq!(connection.until_closed(), b"");
        assert_logged(&server, &connection, cause);
    }
    assert_eq!(server.metric("zk_global_sessions").unwrap(), "0");
}

#[test]
fn a_connection_that_never_finishes_its_handshake_is_closed() {
    let server = setup().standalone();
    let opened = Instant::now();
    let mut connections = [(); 2].map(|()| Connection::open(server.address()).unwrap());
    connections[1].send(b"\0\0\0\x2d\0").unwrap();
    for connection in &mut connections {
        assert_eq!(connection.until_closed(), b"");
        assert!(opened.elapsed() >= Duration::from_secs(9));
        assert_logged(&server, connection, "handshake");
    }
}

#[test]
fn a_clients_text_cannot_forge_or_colour_the_log() {
    let server = setup().standalone();
    let text = "x\nforged \u{1b}[31m";
    let mut client = server.client();
    client.error(&op::create(&format!("/{text}"), b""));
    let auth = Request::Auth { scheme: op::text(text), credential: Some(b"password") };
    assert_eq!(client.error(&auth), Some(ErrorCode::AuthFailed));
    assert_logged(&server, &client.connection, "scheme");
    let log = server.log();
    assert!(!log.contains("\nforged") && !log.contains('\u{1b}') && !log.contains("password"));
}

fn a_claimed_length_reserves_no_memory(setup: Setup) {
    let mut server = setup.standalone();
    let mut clients: Vec<Client> = (0..128).map(|_| server.client()).collect();
    let before = server.process().peak_memory_bytes();
    for client in &mut clients {
        // In one write, so that the ping's reply shows that the claim has been read.
        let claim = (FRAME_LIMIT as i32).to_be_bytes();
        client.connection.send(&[&frame(&Request::Ping)[..], &claim, b"little"].concat()).unwrap();
        client.connection.receive().unwrap();
    }
    let grown = server.process().peak_memory_bytes().saturating_sub(before);
    assert!(grown < 32 * MIB as u64, "128 MiB were claimed, and memory grew by {grown}");
}

fn mangled_requests_never_stop_the_server(setup: Setup) {
    let mut server = setup.set("extendedTypesEnabled", true).standalone();
    let requests = [
        op::create("/n", b"data"),
        op::multi([op::ephemeral("/n/e"), op::set("/n", b"data"), op::delete("/n/e")]),
        op::delete("/n"),
        op::watch("/n"),
        Request::AddWatch { path: op::text("/n"), mode: 1 },
        Request::Auth { scheme: op::text("digest"), credential: Some(b"tom:secret") },
    ];
    let mut random = fastrand::Rng::with_seed(2181);
    let mut client = server.client();
    for _ in 0..600 {
        let request = random.choice(&requests).unwrap();
        let mut body = frame(request).split_off(12);
        let at = random.usize(..body.len());
        let mut opcode = request.opcode().code();
        match random.u8(..4) {
            0 => body.truncate(at),
            1 => body[at] = random.u8(..),
            2 => body[at..].iter_mut().take(4).for_each(|byte| *byte = 0xff),
            _ => opcode = if random.bool() { random.i32(1..23) } else { random.i32(100..108) },
        }
        let reply = client.send_raw(opcode, &body).and_then(|()| client.receive());
        if reply.is_err() {
            client = client.resume(server.address()).unwrap();
            assert!(!client.is_expired());
        }
    }
    // Whatever was logged must replay too.
    let digest = server.metric("zk_digest").unwrap();
    server.restart();
    assert_eq!(server.metric("zk_digest").unwrap(), digest);
}
