//! The admin port and the four-letter words show a caller only what it could read as a client.

use std::net::SocketAddr;

use ringkeeper_harness::{Authority, Client, Connection, Port, Server, Setup, op, wait_until};
use ringkeeper_protocol::{CreateMode, Request};

use super::create_for;
use crate::support::http::{address_in_log, get};

const SUPER: &str = "Authorization: digest super:test";
/// Every route that can name a node.
const ROUTES: [&str; 5] = [
    "/commands/dump",
    "/commands/wchc",
    "/commands/wchp",
    "/status/locks",
    "/status/node?path=/vault",
];
const WORDS: [&str; 3] = ["dump", "wchc", "wchp"];
const PROBES: [&str; 8] = [
    "/ready",
    "/started",
    "/metrics",
    "/commands/ruok",
    "/commands/mntr",
    "/commands/srvr",
    "/commands/stat",
    "/commands/leader",
];

fn setup() -> Setup {
    crate::support::setup()
        .set("admin.enableServer", true)
        .set("admin.serverPort", 0)
        .set("DigestAuthenticationProvider.superDigest", "super:D/InIHSb7yEEbrWz8b9l71RjZJU=")
}

fn admin_of(server: &Server) -> SocketAddr {
    address_in_log(server, "the admin server is at")
}

/// Makes a watched ephemeral whose name has `robber` in it, below what `vault` creates.
fn furnish(client: &mut Client, vault: Request<'_>) {
    client.all_ok(&[
        vault,
        op::create_as(CreateMode::EphemeralSequential, "/vault/robber-lock-", b""),
        op::watch("/vault/robber-lock-0000000000"),
    ]);
}

#[track_caller]
fn assert_shown(admin: SocketAddr, headers: &[&str], is_shown: bool) {
    for route in ROUTES {
        let text = get(admin, route, headers).text();
        assert_eq!(text.contains("robber"), is_shown, "{route} with {headers:?}: {text}");
    }
}

#[track_caller]
fn assert_probes_work(admin: SocketAddr, headers: &[&str]) {
    for probe in PROBES {
        let answer = get(admin, probe, headers);
        assert!(answer.status == 200 && !answer.text().contains("vault"), "{probe}");
    }
}

/// A server whose only client port is a secure one, and a client of that.
fn tls_only(setup: Setup) -> (Server, Client, Authority, Port) {
    let (authority, port) = (Authority::new("authority"), Port::reserve());
    let setup = setup.set("secureClientPort", port.number());
    let setup = authority.configure(setup.set("secureClientPortAddress", "127.0.0.1"), "ssl.");
    let mut server = setup.stopped();
    server.unset("clientPort");
    // Stands for all interfaces. With no clientPort, the admin port must not follow it.
    server.set("clientPortAddress", "127.0.0.2");
    server.spawn();
    server.wait_for_log(&["listening for clients"]);
    let config = authority.client(Some(&authority.issue("ann")));
    let client = Client::with_tls(port.address(), &config).unwrap();
    (server, client, authority, port)
}

#[test]
fn where_clients_need_a_certificate_http_shows_no_node() {
    let (server, mut client, _authority, port) = tls_only(setup());
    furnish(&mut client, op::create("/vault", b""));
    let admin = admin_of(&server);
    assert_eq!(admin.ip(), port.address().ip());
    for headers in [&[][..], &["Authorization: ip"], &[SUPER]] {
        assert_shown(admin, headers, false);
    }
    for route in ["/commands/snapshot", "/commands/srst", "/status/node"] {
        let answer = get(admin, route, &[SUPER]);
        assert!(answer.status == 403 && answer.text().contains("certificate"), "{route}");
    }
    assert_probes_work(admin, &[]);
}

#[test]
fn where_clients_need_only_tls_nodes_do_not_leave_the_machine_without_it() {
    let (server, mut client, ..) = tls_only(setup().set("ssl.clientAuth", "want"));
    furnish(&mut client, op::create("/vault", b""));
    assert_shown(admin_of(&server), &[], true);
    assert_shown(admin_of(&server), &["X-Forwarded-For: 192.0.2.1"], false);
}

#[test]
fn a_proxy_does_not_open_a_loopback_server_to_the_network() {
    let server = setup().standalone();
    let (mut client, admin) = (server.client(), admin_of(&server));
    furnish(&mut client, op::create("/vault", b""));
    assert_shown(admin, &[], true);
    for header in ["Forwarded: for=192.0.2.1", "X-Forwarded-For: 127.0.0.1", "Via: 1.1 proxy"] {
        assert_shown(admin, &[header], false);
        assert_probes_work(admin, &[header]);
    }
}

#[test]
fn where_clients_need_sasl_so_does_every_other_route() {
    let setup = setup().set("java.security.auth.login.config", "jaas.conf");
    let mut server = setup.set("superUser", "root").stopped();
    let jaas = r#"Server { Module required user_ann="hunter:2" user_root="hunter3"; };"#;
    std::fs::write(server.dir().join("jaas.conf"), jaas).unwrap();
    server.start();
    let mut owner = server.client();
    furnish(&mut owner, op::create("/vault", b""));
    server.kill();
    server.set("sessionRequireClientSASLAuth", true);
    server.start();

    let admin = admin_of(&server);
    let ann = "Authorization: sasl ann:hunter:2";
    let wrong =
        ["Authorization: sasl ann:hunter", "Authorization: sasl bob:", "Authorization: sasl"];
    for header in wrong.into_iter().chain([SUPER, "Authorization: digest ann:hunter:2"]) {
        assert_shown(admin, &[header], false);
        assert_eq!(get(admin, "/commands/snapshot", &[header]).status, 401);
    }
    assert!(!server.four_letter_word("dump").contains("vault"));
    assert!(get(admin, "/commands/dump", &[ann]).text().contains("robber"));
    let snapshot = |headers: &[&str]| get(admin, "/commands/snapshot", headers).status;
    assert_eq!(snapshot(&[ann]), 403);
    assert_eq!(snapshot(&[ann, SUPER]), 200);
    wait_until("the next turn", || snapshot(&["Authorization: sasl root:hunter3"]) == 200);
    assert_probes_work(admin, &[]);
    assert!(!server.log().contains("hunter"));
}

#[test]
fn words_show_only_what_the_connection_may_read() {
    let (_server, mut client, authority, port) = tls_only(setup());
    furnish(&mut client, create_for("/vault", "x509", "CN=ann"));
    client.all_ok(&[op::ephemeral("/open"), op::watch("/open")]);
    for (name, may_read) in [("ann", true), ("bob", false)] {
        let config = authority.client(Some(&authority.issue(name)));
        for word in WORDS {
            let mut connection = Connection::open_tls(port.address(), &config).unwrap();
            connection.send(word.as_bytes()).unwrap();
            let text = String::from_utf8(connection.until_closed()).unwrap();
            assert!(text.contains("/open"), "{text}");
            assert_eq!(text.contains("robber"), may_read, "{word} for {name}: {text}");
        }
    }
}

#[test]
fn no_web_site_can_borrow_a_browser() {
    let server = setup().set("admin.allowedHosts", "zk.example, ZK.test").standalone();
    let (mut client, admin) = (server.client(), admin_of(&server));
    furnish(&mut client, op::create("/vault", b""));
    for own in [
        &["Host: localhost:1"][..],
        &["Host: [::1]:1"],
        &["Host: 192.0.2.1"],
        &["Host: zk.TEST.:8080", "Sec-Fetch-Site: none"],
        &["Host: zk.example", "Sec-Fetch-Site: same-origin"],
        &["Host: zk.example:1", "Origin: http://zk.example:1"],
        &["Host: backup.example", SUPER],
    ] {
        assert_shown(admin, own, true);
    }
    for foreign in [
        &["Host: rebound.example"][..],
        &["Host: localhost.rebound.example", "Sec-Fetch-Site: same-origin"],
        &["Host: zk.example.rebound.example"],
        &["Host: re{bound.example"],
        &["Host: localhost", "Sec-Fetch-Site: cross-site"],
        &["Host: localhost", "Sec-Fetch-Site: same-site"],
        &["Host: localhost:1", "Origin: http://localhost:2"],
        &["Host: localhost", "Origin: null"],
    ] {
        assert_shown(admin, foreign, false);
        assert_probes_work(admin, foreign);
        let headers = [foreign, &["Authorization: digest any:one"]].concat();
        for name in ["srst", "crst", "stmk?traceMask=1", "icfg", "sysp", "cons", "envi"] {
            let status = get(admin, &format!("/commands/{name}"), &headers).status;
            assert_eq!(status, 403, "{name} with {foreign:?}");
        }
    }
    assert_shown(admin, &["Sec-Fetch-Site: cross-site", SUPER], false);
    assert_eq!(get(admin, "http://rebound.example/status/node", &[]).status, 403);
    let head = get(admin, "/status/node", &[]).head;
    assert!(head.contains("cross-origin-resource-policy: same-origin"), "{head}");

    // A page may choose its request's method, and so its first four bytes.
    let mut connection = Connection::open(server.address()).unwrap();
    connection.send(b"stmk / HTTP/1.1\r\nHost: rebound.example\r\n\r\n").unwrap();
    assert_eq!(connection.until_closed(), b"");
    assert_eq!(server.four_letter_word("gtmk"), "306");
}

#[test]
fn a_member_that_takes_no_client_shows_no_node() {
    let mut ensemble = setup().ensemble(3);
    let admin = admin_of(&ensemble[0]);
    furnish(&mut ensemble[0].client(), op::create("/vault", b""));
    (1..3).for_each(|other| ensemble[other].kill());
    wait_until("it to notice", || ensemble[0].mode().is_none());
    assert_shown(admin, &[], false);
}
