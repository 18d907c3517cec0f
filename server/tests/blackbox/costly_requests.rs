//! Small requests that ask every member for much memory or time.

use ringkeeper_harness::{Client, Server, op};
use ringkeeper_protocol::{Acl, ErrorCode, MultiHeader, Reader, Request, Write};

use crate::support::{MIB, populate, setup};

/// A client with 255 identities of 1,000 bytes.
fn many_faced(server: &Server) -> Client {
    let mut client = server.client();
    for number in 0..255 {
        let credential = format!("{number:01000}:secret");
        client.ok(&Request::Auth {
            scheme: op::text("digest"),
            credential: Some(credential.as_bytes()),
        });
    }
    client
}

/// Creates `/<number>` with `auth`, and an entry for the user `other`.
fn create_with_auth(number: usize, other: usize) -> Request<'static> {
    let mut request = op::create(&format!("/{number}"), b"");
    if let Request::Write(Write::Create(create)) = &mut request {
        let other = Acl { id: op::text(&format!("{other}:x")), ..Acl::new(1, "digest", "") };
        create.acl = Some(vec![Acl::new(31, "auth", ""), other]);
    }
    request
}

/// The error of the operation that failed, if one did.
fn error_of_multi(client: &mut Client, multi: &Request<'_>) -> Option<ErrorCode> {
    let body = client.ok(multi).body;
    let mut reader = Reader::new(&body);
    let failures = std::iter::from_fn(|| {
        MultiHeader::decode(&mut reader).ok().filter(|header| header.opcode == -1)?;
        reader.int().ok()
    });
    failures.into_iter().find(|code| *code != 0).and_then(ErrorCode::from_code)
}

#[track_caller]
fn assert_peak_below(server: &mut Server, limit_mib: usize) {
    let peak_mib = server.process().peak_memory_bytes() as usize / MIB;
    assert!(peak_mib < limit_mib, "the server took {peak_mib} MiB");
}

#[test]
fn a_multi_of_large_acls_is_refused_at_once_after_a_start_that_lacks_a_member() {
    let mut ensemble = setup().ensemble(3);
    (0..3).for_each(|index| ensemble[index].kill());
    (0..2).for_each(|index| ensemble[index].spawn());
    let multi = op::multi((0..2000).map(|number| create_with_auth(number, number)));
    let mut client = many_faced(&ensemble[0]);
    assert_eq!(error_of_multi(&mut client, &multi), Some(ErrorCode::InvalidAcl));
    ensemble[0].wait_for_log(&["WARN", &client.id().to_string(), "auth ACLs", "split it"]);
    client.ok(&create_with_auth(0, 0));

    ensemble[2].start();
    ensemble[0].restart();
    for index in 0..3 {
        let mut reader = ensemble[index].client();
        reader.ok(&op::sync());
        assert_eq!(reader.ok(&op::children("/")).names(), ["0", "zookeeper"]);
        assert_peak_below(&mut ensemble[index], 300);
    }
}

#[test]
fn the_same_creates_pipelined_are_refused_once_the_tree_has_its_fill() {
    let mut server = setup().standalone();
    let mut client = many_faced(&server);
    let creates: Vec<_> = (0..300).map(|number| create_with_auth(number, number)).collect();
    client.send_all(&creates).unwrap();
    let errors: Vec<_> = creates.iter().map(|_| client.receive().unwrap().error()).collect();
    assert_eq!(errors, [vec![None; 251], vec![Some(ErrorCode::InvalidAcl); 49]].concat());
    server.wait_for_log(&["WARN", "64 MiB of different large ACLs"]);

    server.restart();
    let mut client = many_faced(&server);
    assert_eq!(client.error(&creates[299]), Some(ErrorCode::InvalidAcl));
    client.all_ok(&[op::delete("/0"), creates[299].clone()]);
}

#[test]
fn auditing_a_multi_does_not_repeat_every_identity_in_every_line() {
    let mut server = setup().set("audit.enable", true).standalone();
    let mut client = many_faced(&server);
    let multi = op::multi((0..2000).map(|number| create_with_auth(number, 0)));
    assert_eq!(error_of_multi(&mut client, &multi), None);
    assert_peak_below(&mut server, 300);
}

/// Walking the subtree each time would outlast the client's patience many times over.
#[test]
fn a_quota_is_set_thousands_of_times_over_a_large_subtree() {
    const STATS: &str = "/zookeeper/quota/q/zookeeper_stats";
    let mut server = setup().standalone();
    let mut client = server.client();
    populate(&mut client, "/q", 20_000);
    client.all_ok(&[op::create("/zookeeper/quota/q", b""), op::create(STATS, b"")]);
    let flips = || (0..5000).flat_map(|_| [op::delete(STATS), op::create(STATS, b"")]);
    assert_eq!(error_of_multi(&mut client, &op::multi(flips())), None);
    client.all_ok(&flips().collect::<Vec<_>>());
    server.restart();
    assert_eq!(server.client().ok(&op::get(STATS)).text(), "count=20001,bytes=2000000");
}
