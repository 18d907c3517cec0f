//! What is promised about order, within a connection and across them.

use std::thread;

use ringkeeper_harness::{Client, Setup, op};
use ringkeeper_protocol::{ErrorCode, EventType, OpCode, Request};

use crate::support::crowd;

with_one_and_four_shards![
    a_pipelined_read_sees_exactly_the_writes_sent_before_it,
    every_connection_reads_an_acknowledged_write,
    an_event_comes_after_its_watch_is_set_and_before_its_change_shows,
    watchers_hear_every_change_in_the_order_of_zxids,
    no_reader_sees_half_a_multi,
    a_close_waits_for_the_requests_before_it,
];

fn in_parallel(clients: &mut [Client], work: impl Fn(usize, &mut Client) + Sync) {
    thread::scope(|scope| {
        for (index, client) in clients.iter_mut().enumerate() {
            let work = &work;
            scope.spawn(move || work(index, client));
        }
    });
}

fn a_pipelined_read_sees_exactly_the_writes_sent_before_it(setup: Setup) {
    let server = setup.standalone();
    in_parallel(&mut crowd(&server), |index, client| {
        let path = format!("/{index}");
        client.ok(&op::create(&path, b""));
        let mut random = fastrand::Rng::with_seed(index as u64);
        let choose = |_| match random.u8(..10) {
            0..4 => op::set(&path, b""),
            4..8 => op::get(&path),
            8 => op::sync(),
            _ => Request::WhoAmI,
        };
        let requests: Vec<Request> = (0..1000).map(choose).collect();
        let mut writes = 0;
        for (request, reply) in requests.iter().zip(client.all_ok(&requests)) {
            writes += i32::from(request.opcode() == OpCode::SetData);
            if matches!(request, Request::Write(_) | Request::Read(_)) {
                assert_eq!(reply.stat().version, writes);
            }
        }
    });
}

fn every_connection_reads_an_acknowledged_write(setup: Setup) {
    let server = setup.standalone();
    let mut clients = crowd(&server);
    clients[0].ok(&op::create("/n", b""));
    for writer in (0..clients.len()).cycle().take(200) {
        let written = clients[writer].ok(&op::set("/n", b"")).stat();
        clients.iter_mut().for_each(|reader| reader.send(&op::get("/n")).unwrap());
        for reader in &mut clients {
            assert_eq!(reader.receive().unwrap().stat(), written);
        }
    }
}

fn an_event_comes_after_its_watch_is_set_and_before_its_change_shows(setup: Setup) {
    const WRITES: i32 = 300;
    let server = setup.standalone();
    server.client().ok(&op::create("/n", b""));
    in_parallel(&mut crowd(&server), |index, client| {
        if index == 0 {
            return (0..WRITES).for_each(|_| drop(client.ok(&op::set("/n", b""))));
        }
        loop {
            let watched = client.ok(&op::watch("/n")).stat();
            assert_eq!(client.events, [], "an event overtook the reply that set its watch");
            if watched.version == WRITES {
                return;
            }
            while client.ok(&op::exists("/n")).stat() == watched {}
            let event = client.events.pop().expect("a change showed before its event");
            assert!(event.zxid > watched.mzxid);
        }
    });
}

fn watchers_hear_every_change_in_the_order_of_zxids(setup: Setup) {
    const EACH: usize = 100;
    let server = setup.standalone();
    let (mut watchers, mut writers) = (crowd(&server), crowd(&server));
    for watcher in &mut watchers {
        watcher.ok(&Request::AddWatch { path: op::text("/"), mode: 1 });
    }
    let first = writers.last_mut().unwrap().ok(&op::sync()).header.zxid.0 + 1;
    in_parallel(&mut writers, |index, client| {
        let creates = (0..EACH).map(|number| op::create(&format!("/{index}-{number}"), b""));
        client.all_ok(&creates.collect::<Vec<_>>());
    });
    for watcher in &mut watchers {
        for zxid in (first..).take(EACH * writers.len()) {
            let event = watcher.next_event().unwrap();
            assert_eq!((event.kind, event.zxid.0), (EventType::NodeCreated, zxid));
        }
    }
}

fn no_reader_sees_half_a_multi(setup: Setup) {
    let server = setup.standalone();
    server.client().all_ok(&[op::create("/a", b""), op::create("/b", b"")]);
    let both = op::multi([op::set("/a", b""), op::set("/b", b"")]);
    in_parallel(&mut crowd(&server), |index, client| {
        for _ in 0..200 {
            if index < 2 {
                client.ok(&both);
            }
            let replies = client.all_ok(&[op::get("/a"), op::get("/b")]);
            assert!(replies[0].stat().version <= replies[1].stat().version);
        }
    });
}

fn a_close_waits_for_the_requests_before_it(setup: Setup) {
    let server = setup.standalone();
    let mut client = server.client();
    let (kept, gone) = (op::create("/kept", b""), op::ephemeral("/gone"));
    client.all_ok(&[kept, gone, op::get("/gone"), Request::CloseSession]);
    assert_eq!(client.connection.until_closed(), b"");

    let mut other = server.client();
    other.ok(&op::exists("/kept"));
    assert_eq!(other.error(&op::exists("/gone")), Some(ErrorCode::NoNode));
}
