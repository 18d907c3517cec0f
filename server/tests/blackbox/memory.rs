//! The totals for what clients can make a server hold, its limit, and memory that it gives back.

use std::thread;

use ringkeeper_harness::{Client, Server, op, wait_until};
use ringkeeper_protocol::{CreateMode, ErrorCode, OpCode, Read, Request};

use crate::support::{MIB, setup};

const LARGE: usize = 1_000_000;

fn peak_mib(server: &mut Server) -> usize {
    server.process().peak_memory_bytes() as usize / MIB
}

fn resident_mib(server: &mut Server) -> usize {
    server.process().memory_bytes("VmRSS") as usize / MIB
}

fn paths(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("/{number}")).collect()
}

#[test]
fn many_watchers_of_one_large_change_are_all_told() {
    // Copies of the events would take six times what this server allows its output.
    let server = setup().set("memoryLimitInMb", 128).standalone();
    let (mut owner, long) = (server.client(), "n".repeat(10_000));
    let nodes = Vec::from_iter(paths(400).into_iter().map(|path| path + &long));
    nodes.iter().for_each(|path| drop(owner.ok(&op::ephemeral(path))));
    let mut watchers = Vec::from_iter((0..25).map(|_| server.client()));
    let watch = Request::AddWatch { path: op::text("/"), mode: 1 };
    watchers.iter_mut().for_each(|watcher| drop(watcher.ok(&watch)));
    owner.ok(&Request::CloseSession);
    let mut expected = nodes;
    expected.sort_unstable();
    for watcher in &mut watchers {
        assert!(expected.iter().all(|path| watcher.next_event().unwrap().path == *path));
    }
}

#[test]
fn stalled_readers_keep_only_so_many_old_versions() {
    let server = setup().set("memoryLimitInMb", 400).standalone();
    let (mut writer, paths) = (server.client(), paths(24));
    paths.iter().for_each(|path| drop(writer.ok(&op::create(path, &[0; LARGE]))));
    let reads =
        Request::MultiRead(paths.iter().map(|it| Read::new(OpCode::GetData, it, false)).collect());
    let stall = || {
        let mut reader = server.client();
        reader.send(&reads).unwrap();
        reader.connection.socket().peek(&mut [0]).unwrap();
        reader
    };
    // While the tree stays as it is, they hold nothing of their own.
    let mut readers = Vec::from_iter((0..6).map(|_| stall()));
    thread::sleep(std::time::Duration::from_millis(300));
    readers.drain(..).for_each(|mut reader| drop(reader.receive().unwrap()));
    for version in 1..=6 {
        readers.push(stall());
        paths.iter().for_each(|path| drop(writer.ok(&op::set(path, &[version; LARGE]))));
    }
    wait_until("the excess to be dropped", || server.log().matches("dropped").count() >= 3);
    assert!(readers.iter_mut().filter_map(|it| it.receive().ok()).count() >= 1, "one fits");
}

#[test]
fn large_writes_of_many_clients_arrive_a_few_at_a_time() {
    let mut server = setup().set("memoryLimitInMb", 128).standalone();
    server.client().ok(&op::create("/n", b""));
    let (clients, before) =
        (Vec::from_iter((0..150).map(|_| server.client())), peak_mib(&mut server));
    let set = op::set("/n", &[1; LARGE]);
    thread::scope(|scope| {
        let set = &set;
        clients.into_iter().for_each(|mut it: Client| drop(scope.spawn(move || it.ok(set))));
    });
    let grown = peak_mib(&mut server) - before;
    assert!(grown < 90, "memory grew by {grown} MiB");
}

#[test]
fn at_its_limit_a_server_refuses_growth_and_goes_on_with_all_else() {
    let mut server = setup().set("memoryLimitInMb", 160).set("preAllocSize", 65_536).standalone();
    let (mut client, paths) = (server.client(), paths(100));
    let made =
        paths.iter().take_while(|it| client.error(&op::create(it, &[0; LARGE])).is_none()).count();
    assert!((60..=84).contains(&made), "{made} fitted in half of the limit");
    server.wait_for_log(&["WARN", "the tree takes", "of the 80 MiB"]);
    server.wait_for_log(&["refused a write", "memory is short"]);
    let check = |client: &mut Client| {
        client.error(&op::create("/empty", b""));
        assert_eq!(client.error(&op::set("/empty", &[0; LARGE])), Some(ErrorCode::BadArguments));
        client.ok(&op::set("/0", &[1; LARGE]));
        client.ok(&op::create_as(CreateMode::EphemeralSequential, "/empty/lock-", b"holder"));
    };
    check(&mut client);

    let ran_in = peak_mib(&mut server);
    server.kill();
    server.start();
    assert!(peak_mib(&mut server) <= ran_in && ran_in < 160, "it ran in {ran_in} MiB");
    let mut client = server.client();
    check(&mut client);
    paths[..made].iter().for_each(|path| drop(client.ok(&op::delete(path))));
    wait_until("memory to be given back", || resident_mib(&mut server) + 60 < ran_in);
    client.ok(&op::set("/empty", &[0; LARGE]));
}
