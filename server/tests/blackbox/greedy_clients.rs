//! Clients that ask for gigabytes and read nothing.

use std::time::Duration;

use ringkeeper_harness::{Client, Server, Setup, op};
use ringkeeper_protocol::{Acl, OpCode, Read, Reader, Request, Write};

use crate::support::{MIB, crowd};

with_one_and_four_shards![
    unread_data_is_bounded_and_delivered_later,
    unread_lists_of_children_are_bounded,
    one_huge_multi_read_is_bounded,
    unread_acls_and_identities_behind_a_write_are_bounded,
    unread_events_are_bounded_and_never_skipped,
    requests_behind_unread_replies_are_bounded,
];

const LARGE: usize = 1_000_000;
/// Generous, as this tells a starved client from a slow machine and measures no speed.
const PROMPTLY: Duration = Duration::from_secs(15);

/// Lets `count` clients do their worst, checks that others are served and that memory stays within
/// the bound, and returns the clients.
fn endure(server: &mut Server, count: usize, worst: impl Fn(&mut [Client])) -> Vec<Client> {
    let mut others = crowd(server);
    others[0].ok(&op::create("/large", &vec![7; LARGE]));
    let mut greedy: Vec<Client> = (0..count).map(|_| server.client()).collect();
    let before = server.process().peak_memory_bytes();
    worst(&mut greedy);
    for other in &mut others {
        other.connection.set_timeout(PROMPTLY);
        for _ in 0..10 {
            other.ok(&op::set("/", b""));
        }
        assert_eq!(other.ok(&op::get("/large")).bytes().len(), LARGE);
    }
    let grown_mib = server.process().peak_memory_bytes().saturating_sub(before) as usize / MIB;
    assert!(grown_mib < 256, "memory grew by {grown_mib} MiB");
    greedy
}

fn all_send(request: Request<'static>, times: usize) -> impl Fn(&mut [Client]) {
    let requests = vec![request; times];
    move |clients| clients.iter_mut().for_each(|client| client.send_all(&requests).unwrap())
}

fn unread_data_is_bounded_and_delivered_later(setup: Setup) {
    let mut server = setup.standalone();
    let mut greedy = endure(&mut server, 60, all_send(op::get("/large"), 50));
    for _ in 0..50 {
        assert_eq!(greedy[0].receive().unwrap().bytes().len(), LARGE);
    }
}

fn unread_lists_of_children_are_bounded(setup: Setup) {
    let mut server = setup.standalone();
    let child = |index| op::create(&format!("/zookeeper/{index:010000}"), b"");
    server.client().all_ok(&(0..100).map(child).collect::<Vec<_>>());
    endure(&mut server, 60, all_send(op::children("/zookeeper"), 50));
}

fn one_huge_multi_read_is_bounded(setup: Setup) {
    let reads = vec![Read::new(OpCode::GetData, "/large", false); 500];
    endure(&mut setup.standalone(), 4, all_send(Request::MultiRead(reads), 1));
}

fn unread_acls_and_identities_behind_a_write_are_bounded(setup: Setup) {
    let mut server = setup.standalone();
    let mut greedy = endure(&mut server, 1, |clients| {
        for number in 0..255 {
            let credential = format!("{number:01000}:secret").into_bytes();
            clients[0]
                .ok(&Request::Auth { scheme: op::text("digest"), credential: Some(&credential) });
        }
        let acl = Some(vec![Acl::new(1, "auth", "")]);
        let mut requests =
            vec![Request::Write(Write::SetAcl { path: op::text("/zookeeper"), acl, version: -1 })];
        let reads = [op::read(OpCode::GetAcl, "/zookeeper", false), Request::WhoAmI];
        requests.extend(reads.into_iter().cycle().take(2000));
        clients[0].send_all(&requests).unwrap();
        assert_eq!(clients[0].receive().unwrap().error(), None);
    });
    for _ in 0..3 {
        let (acl, identities) = (greedy[0].receive().unwrap(), greedy[0].receive().unwrap());
        let acl = Reader::new(&acl.body).list(Acl::decode).unwrap().unwrap();
        assert_eq!(acl[254], Acl::new(1, "digest", &format!("{:01000}:x", 254)));
        assert!(identities.body.ends_with(format!("{:01000}", 254).as_bytes()));
    }
}

fn unread_events_are_bounded_and_never_skipped(setup: Setup) {
    const CHANGES: usize = 300;
    // Watchers share their events, so only a small server runs out of room for these.
    let mut server = setup.set("memoryLimitInMb", 64).standalone();
    let path = format!("/{}", "n".repeat(60_000));
    let address = server.address();
    let mut watchers = endure(&mut server, 60, |watchers| {
        let mut writer = Client::connect(address);
        writer.ok(&op::create(&path, b""));
        for watcher in watchers {
            watcher.ok(&Request::AddWatch { path: op::text(&path), mode: 0 });
        }
        writer.all_ok(&vec![op::set(&path, b""); CHANGES]);
    });
    server.wait_for_log(&["dropped", "unread"]);
    for watcher in &mut watchers[..4] {
        let first = watcher.last_zxid.0 + 1;
        let heard =
            (first..).take(CHANGES).map_while(|zxid| Some((watcher.next_event().ok()?, zxid)));
        heard.for_each(|(event, zxid)| assert_eq!(event.zxid.0, zxid));
        assert!(!watcher.resume(address).unwrap().is_expired());
    }
}

fn requests_behind_unread_replies_are_bounded(setup: Setup) {
    endure(&mut setup.standalone(), 1, |clients| {
        let client = &mut clients[0];
        client.send_all(&vec![op::get("/large"); 50]).unwrap();
        client.connection.set_timeout(Duration::from_millis(300));
        let padded = op::exists(&"/".repeat(LARGE));
        let sent = (0..400).take_while(|_| client.send(&padded).is_ok()).count();
        assert!(sent < 400, "the server never stopped reading");
    });
}
