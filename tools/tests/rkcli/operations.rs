//! The commands for a cluster's second day: `top`, `du`, `end-session` and `transfer-leader`.

use std::thread;
use std::time::{Duration, Instant};

use ringkeeper_harness::{Client, Setup, op};
use ringkeeper_protocol::Request;
use serde_json::json;

use crate::driver::run;

const SUPER: &str = "-auth digest:super:test";

fn setup() -> Setup {
    Setup::new()
        .set("DigestAuthenticationProvider.superDigest", "super:D/InIHSb7yEEbrWz8b9l71RjZJU=")
}

#[test]
fn top_ranks_the_load_of_now_on_every_member() {
    let ensemble = setup().ensemble(3);
    let (mut veteran, mut puller) = (ensemble[0].client(), ensemble[2].client());
    veteran.ok(&op::create("/large\u{e9}", &[0; 200_000]));
    veteran.all_ok(&vec![op::exists("/"); 5000]);
    puller.ok(&Request::Auth { scheme: op::text("digest"), credential: Some(b"ann:secret") });
    puller.ok(&op::sync());
    let first = ensemble[0].connect_string();
    let (report, table) = thread::scope(|scope| {
        let asking = scope.spawn(|| {
            (run(&first, &format!("{SUPER} top --json")).json(), run(&first, "top").ok())
        });
        while !asking.is_finished() {
            puller.ok(&op::get("/large\u{e9}"));
            thread::sleep(Duration::from_millis(5));
        }
        asking.join().unwrap()
    });
    let busiest = &report["sessions"][0];
    assert_eq!(
        (&busiest["session"], &busiest["member"]),
        (&json!(puller.id().to_string()), &json!("3"))
    );
    assert_eq!(
        (&busiest["identities"], &busiest["paths"]),
        (&json!(["digest:ann"]), &json!(["/large\u{e9}"]))
    );
    let rate = |name: &str| busiest[name].as_f64().unwrap();
    assert!(
        (150_000.0..250_000.0).contains(&(rate("bytesOutPerSecond") / rate("requestsPerSecond")))
    );
    assert!(table.contains("/large") && !table.contains("ann"), "{table}");
    assert!(!table.contains(&veteran.id().to_string()), "{table}");
}

#[test]
fn du_adds_up_each_subtree() {
    let server = setup().standalone();
    let (mut client, address) = (server.client(), server.connect_string());
    let creates = [op::create("/a", b"1"), op::create("/a/b", b""), op::create("/a/c", &[0; 100])];
    client.all_ok(&creates);
    client.ok(&op::ephemeral("/a/b/e"));
    let row = |path, bytes, nodes, ephemerals| json!({ "path": path, "bytes": bytes, "nodes": nodes, "ephemerals": ephemerals });
    let expected = json!([row("/a", 117, 4, 1), row("/a/c", 104, 1, 0), row("/a/b", 10, 2, 1)]);
    assert_eq!(run(&address, "du /a --json").json()["subtrees"], expected);
    run(&address, "du /missing").fails(1, "/missing");
}

#[test]
fn a_session_is_cut_off_at_once_and_keeps_its_nodes_for_its_timeout() {
    let (ensemble, timeout) = (setup().ensemble(3), Duration::from_secs(3));
    let mut victim = Client::with_timeout(ensemble[1].address(), timeout).unwrap();
    victim.ok(&op::ephemeral("/held"));
    let (address, command) = (ensemble[0].connect_string(), format!("end-session {}", victim.id()));
    run(&address, &command).fails(1, "Only the super user");
    victim.ok(&op::sync());

    thread::scope(|scope| {
        let began_at = Instant::now();
        let ending = scope.spawn(|| run(&address, &format!("{SUPER} {command}")).ok());
        while victim.call(&Request::Ping).is_ok() {
            thread::sleep(Duration::from_millis(10));
        }
        assert!(!victim.resume(ensemble[2].address()).is_ok_and(|it| !it.is_expired()));
        assert!(ending.join().unwrap().contains("has ended") && began_at.elapsed() >= timeout);
    });
    run(&address, "get /held").fails(1, "does not exist");
    run(&address, &format!("{SUPER} {command}")).fails(1, "There is no session");
}

#[test]
fn leadership_goes_to_the_chosen_member() {
    let mut ensemble = setup().ensemble(3);
    let (mut client, address) = (ensemble[0].client(), ensemble[0].connect_string());
    for chosen in [2, 1, 0, 0] {
        run(&address, &format!("{SUPER} transfer-leader {}", chosen + 1)).ok();
        assert_eq!(ensemble.leader(), chosen);
        client.ok(&op::sync());
    }
    run(&address, "transfer-leader 2").fails(1, "Only the super user");
    run(&address, &format!("{SUPER} transfer-leader 9")).fails(1, "No member with the id 9");
    ensemble[2].kill();
    run(&address, &format!("{SUPER} transfer-leader 3")).fails(1, "does not answer");
    run(&address, "status").fails(1, "should be able to lose 1 of its members, and can lose 0");
}
