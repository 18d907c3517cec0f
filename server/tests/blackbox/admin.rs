//! The admin server and `/metrics`. `tests/interop` compares them with ZooKeeper's, and drives the
//! status page in a browser.

use std::collections::BTreeMap;
use std::io::Write;
use std::net::{TcpListener, TcpStream};

use regex_lite::Regex;
use ringkeeper_harness::{Server, Setup, op, wait_until};
use ringkeeper_protocol::acl::perms;
use ringkeeper_protocol::{Acl, CreateMode, Request, Write as Change};
use ringkeeper_storage::disk::OsDisk;
use ringkeeper_storage::snapshot;
use serde_json::json;

use crate::support::http::{Answer, PROMETHEUS, address_in_log, get};
use crate::support::{assert_refused, populate};

const SUPER: &str = "Authorization: digest super:test";
const ANN: &str = "Authorization: digest ann:secret";

fn setup() -> Setup {
    crate::support::setup()
        .set("cores", 2)
        .set("admin.enableServer", true)
        .set("admin.serverPort", 0)
        .set("DigestAuthenticationProvider.superDigest", "super:D/InIHSb7yEEbrWz8b9l71RjZJU=")
}

fn ask(server: &Server, path: &str, headers: &[&str]) -> Answer {
    get(address_in_log(server, "the admin server is at"), path, headers)
}

fn restrict(path: &str) -> Request<'static> {
    let acl = Some(vec![Acl::new(perms::ALL, "auth", "")]);
    Request::Write(Change::SetAcl { path: op::text(path), acl, version: -1 })
}

fn as_ann() -> Request<'static> {
    Request::Auth { scheme: op::text("digest"), credential: Some(b"ann:secret") }
}

fn samples(text: &str) -> BTreeMap<&str, f64> {
    let lines = text.lines().filter(|line| !line.starts_with('#'));
    let pairs = lines.map(|line| line.rsplit_once(' ').expect("a name and a value"));
    pairs.map(|(name, value)| (name, value.parse().expect("a number"))).collect()
}

#[test]
fn commands_report_the_true_state() {
    let server = setup().standalone();
    let mut client = server.client();
    client.all_ok(&[op::ephemeral("/e"), op::watch("/e")]);
    let id = client.id().0;
    let command = |name: &str| ask(&server, &format!("/commands/{name}"), &[]).json();
    assert_eq!(command("ruok"), json!({ "command": "ruok", "error": null }));
    assert_eq!(command("mntr")["znode_count"], 6);
    assert_eq!(command("srvr")["server_stats"]["last_processed_zxid"], client.last_zxid.0);
    assert_eq!(command("cons")["connections"][0]["session_id"], id);
    assert_eq!(command("wchp")["path_to_session_ids"], json!({ "/e": [id] }));
    assert_eq!(command("dump")["session_id_to_ephemeral_paths"][id.to_string()], json!(["/e"]));
    assert_eq!(command("nope")["error"], "Unknown command: nope");
    assert_eq!(ask(&server, "/nope", &[]).status, 404);
}

#[test]
fn what_changes_or_exports_state_needs_authorisation() {
    let server = setup().set("ssl.keyStore.password", "hunter2").standalone();
    let mut client = server.client();
    populate(&mut client, "/data", 2000);
    client.ok(&as_ann());
    client.ok(&restrict("/"));
    let status = |name: &str, who: &[&str]| ask(&server, &format!("/commands/{name}"), who).status;
    for (name, for_ann) in [
        ("srst", 200),
        ("crst", 200),
        ("stmk?traceMask=1", 200),
        ("icfg", 200),
        ("sysp", 200),
        ("snapshot", 403),
        ("restore", 403),
    ] {
        assert_eq!(status(name, &[]), 401, "{name}");
        assert_eq!(status(name, &["Authorization: digest ann:wrong"]), 403, "{name}");
        assert_eq!(status(name, &[ANN]), for_ann, "{name}");
    }
    for name in ["icfg", "sysp", "conf", "envi"] {
        let shown = ask(&server, &format!("/commands/{name}"), &[SUPER]).text();
        assert!(!shown.contains("hunter2") && !shown.contains("D/InIHS"), "{shown}");
    }

    let answer = ask(&server, "/commands/snapshot", &[SUPER]);
    assert!(answer.head.contains(&format!("snapshot_size: {}\r", answer.body.len())));
    let file = server.dir().join("backup");
    std::fs::write(&file, answer.body).unwrap();
    let (state, _) = snapshot::load_file(&OsDisk, &file).unwrap();
    assert_eq!(state.tree().get("/data").unwrap().child_count(), 2000);
    assert!(!server.log().contains("secret") && !server.log().contains(":test"));
}

#[test]
fn nothing_shows_what_an_acl_hides() {
    let server = setup().standalone();
    let mut client = server.client();
    client.ok(&as_ann());
    client.all_ok(&[
        op::create("/vault", b"gold"),
        op::create_as(CreateMode::EphemeralSequential, "/vault/robber-lock-", b"thief"),
        op::watch("/vault/robber-lock-0000000000"),
        restrict("/vault"),
    ]);
    let routes = ["/commands/dump", "/commands/wchc", "/commands/wchp", "/status/locks"];
    for path in routes.into_iter().chain(["/status/node?path=/vault"]) {
        for stranger in [&[][..], &["Authorization: digest ann:wrong"]] {
            let shown = ask(&server, path, stranger).text();
            assert!(!["robber", "gold", "thief"].iter().any(|it| shown.contains(it)), "{shown}");
        }
        assert!(ask(&server, path, &[ANN]).text().contains("robber"), "{path}");
    }
    assert_eq!(ask(&server, "/status/node", &["Host: rebound.example"]).status, 403);

    let setup = setup().set("enforce.auth.enabled", true).set("enforce.auth.schemes", "digest");
    let server = setup.standalone();
    assert_eq!([&[][..], &[ANN]].map(|who| ask(&server, "/status/node", who).status), [401, 200]);
}

#[test]
fn only_a_member_that_can_commit_is_ready() {
    let mut ensemble = setup().ensemble(3);
    let status = |server: &Server| ask(server, "/ready", &[]).status;
    wait_until("all to be ready", || ensemble.iter().all(|server| status(server) == 200));
    let leader = ensemble.leader();
    ensemble.others(leader).into_iter().for_each(|other| ensemble[other].freeze());
    wait_until("the leader not to be ready", || status(&ensemble[leader]) == 503);
    assert_eq!(samples(&ask(&ensemble[leader], "/metrics", &[]).text())["ringkeeper_ready"], 0.0);
    assert_eq!(ask(&ensemble[leader], "/started", &[]).status, 503);
    let other = ensemble.others(leader)[0];
    ensemble[other].thaw();
    wait_until("it to be ready again", || status(&ensemble[leader]) == 200);
}

#[test]
fn a_member_that_only_the_files_list_says_what_it_awaits() {
    let mut ensemble = setup().ensemble(3);
    let added = ensemble.add("participant");
    ensemble[added].spawn();
    let gauges = |server: &Server| {
        let text = ask(server, "/metrics", &[]).text();
        ["ready", "awaits_roll", "membership_disagreement"]
            .map(|name| samples(&text)[&*format!("ringkeeper_{name}")])
    };
    let waiter = &ensemble[added];
    wait_until("it to have started", || ask(waiter, "/started", &[]).status == 200);
    let ready = ask(waiter, "/ready", &[]);
    assert!(ready.status == 503 && ready.text().contains("their files"), "{}", ready.text());
    assert_eq!((waiter.four_letter_word("ruok"), waiter.mode()), ("imok".into(), None));
    assert_eq!(ask(waiter, "/commands/ruok", &[]).json()["error"], json!(null));
    assert_eq!(gauges(waiter)[..2], [0.0, 1.0]);
    assert_eq!(ask(waiter, "/status/summary", &[]).json()["awaitsRoll"], true);
    assert_eq!(gauges(&ensemble[0])[1..], [0.0, 0.0]);

    // The roll reaches a voter.
    let address = ensemble.peer_address(added);
    ensemble.route(0, added, address);
    ensemble[0].restart();
    wait_until("it to be ready", || gauges(&ensemble[0]) == [1.0, 0.0, 1.0]);
    for route in ["/ready", "/started", "/status/summary"] {
        let answer = ask(&ensemble[0], route, &[]).json();
        assert!(answer["disagreement"].as_str().unwrap().contains("server 4"), "{answer}");
    }

    ensemble.route(1, added, address);
    ensemble[1].restart();
    wait_until("both to agree", || {
        [0, added].iter().all(|&it| gauges(&ensemble[it]) == [1.0, 0.0, 0.0])
    });
}

#[test]
fn metrics_count_what_happened_and_feed_every_alert_and_panel() {
    let setup = setup().set("metricsProvider.className", PROMETHEUS).set("memoryLimitInMb", 512);
    let ensemble = setup.set("metricsProvider.httpPort", 0).ensemble(3);
    let server = &ensemble[ensemble.leader()];
    let (address, mut client) = (address_in_log(server, "metrics are at"), server.client());
    populate(&mut client, "/n", 99);
    (0..7).for_each(|_| drop(client.ok(&op::get("/n"))));
    let text = get(address, "/metrics", &[]).text();
    let found = samples(&text);
    assert_eq!(found["znode_count"], 105.0);
    assert_eq!(found["ringkeeper_request_duration_seconds_count{kind=\"read\"}"], 7.0);
    assert_eq!(found["ringkeeper_request_duration_seconds_count{kind=\"write\"}"], 100.0);
    for name in ["flush_duration_seconds", "commit_duration_seconds", "group_entries"] {
        assert!(found[&*format!("ringkeeper_{name}_sum")] > 0.0, "{name}");
    }
    assert!(found["ringkeeper_election_duration_seconds_count"] >= 1.0);
    assert_eq!(get(address, "/commands/mntr", &[]).status, 404);

    let join = op::create_as(CreateMode::EphemeralSequential, "/lock-", b"");
    let first = client.all_ok(&[join.clone(), join.clone(), join])[0].text();
    let metric = |name: &str| {
        samples(&get(address, "/metrics", &[]).text())[&*format!("ringkeeper_lock_{name}")]
    };
    wait_until("a hold to be long", || metric("longest_hold_seconds") > 0.2);
    assert_eq!(metric("contenders{state=\"waiting\"}"), 2.0);
    client.ok(&op::delete(&first));
    for (time, count) in [("hold", 1.0), ("wait", 2.0)] {
        assert_eq!(metric(&format!("{time}_duration_seconds_count")), count);
        assert!(metric(&format!("{time}_duration_seconds_sum")) > 0.1);
    }

    let rules = include_str!("../../../deploy/prometheus/alerts.yml");
    let dashboard = include_str!("../../../deploy/grafana/ringkeeper.json");
    serde_json::from_str::<serde_json::Value>(dashboard).unwrap();
    let name = Regex::new(r"\b([a-z_]+)(?:\{job|, job\))").unwrap();
    for file in [rules, dashboard] {
        assert!(name.captures_iter(file).count() >= file.matches("expr").count());
        for used in name.captures_iter(file).map(|found| found.extract::<1>().1[0]) {
            let exists = found.keys().any(|sample| sample.split('{').next() == Some(used));
            assert!(exists || used == "up", "a query uses {used}");
        }
    }
}

#[test]
fn junk_and_idle_connections_harm_nothing() {
    let server = setup().set("admin.idleTimeout", 300).standalone();
    let address = address_in_log(&server, "the admin server is at");
    let mut crowd: Vec<_> = (0..100).map(|_| TcpStream::connect(address).unwrap()).collect();
    // The server may close it before it has all.
    let _ = crowd[0].write_all(&[0xff; 100_000]);
    server.client().ok(&op::create("/n", b""));
    for mut stream in crowd {
        let _closed_or_reset = std::io::copy(&mut stream, &mut std::io::sink());
    }
    assert_eq!(ask(&server, "/ready", &[]).status, 200);
}

#[test]
fn a_busy_admin_port_is_refused() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut server = setup().set("admin.serverPort", taken.local_addr().unwrap().port()).stopped();
    server.spawn();
    assert_refused(&mut server, 4, &["admin.serverPort", "admin.enableServer=false"]);
}
