//! TLS for clients.

use std::net::SocketAddr;

use ringkeeper_harness::{Authority, Client, Connection, Issued, Port, Server, Setup, op};
use ringkeeper_protocol::ErrorCode::{
    AuthFailed, InvalidAcl, NoAuth, SessionClosedRequireSaslAuth,
};
use ringkeeper_protocol::Request;

use super::create_for;
use crate::support::http::{address_in_log, get};
use crate::support::{assert_refused, setup};

with_one_and_four_shards![large_pipelines_and_last_replies_arrive_whole];

struct Secured {
    server: Server,
    authority: Authority,
    port: Port,
}

impl Secured {
    fn stopped(setup: Setup) -> Secured {
        let (authority, port) = (Authority::new("authority"), Port::reserve());
        let setup = setup.set("secureClientPort", port.number());
        let setup = authority.configure(setup.set("secureClientPortAddress", "127.0.0.1"), "ssl.");
        Secured { server: setup.stopped(), authority, port }
    }

    fn start(setup: Setup) -> Secured {
        let mut secured = Secured::stopped(setup);
        secured.server.start();
        secured
    }

    fn connect(&self, address: SocketAddr, own: Option<&Issued>) -> std::io::Result<Client> {
        Client::with_tls(address, &self.authority.client(own))
    }

    fn client(&self, name: &str) -> Client {
        self.connect(self.port.address(), Some(&self.authority.issue(name))).unwrap()
    }

    #[track_caller]
    fn assert_refuses(&self, own: Option<&Issued>, cause: &str) {
        let refusals = || self.server.log().matches(cause).count();
        let before = refusals();
        let error = self.connect(self.port.address(), own).unwrap_err().to_string();
        assert!(error.contains("alert") || error.contains("os error"), "{error}");
        ringkeeper_harness::wait_until(cause, || refusals() == before + 1);
    }
}

#[test]
fn a_certificate_is_an_identity() {
    let secured = Secured::start(setup().set("X509AuthenticationProvider.superUser", "CN=root"));
    let (mut ann, mut plain) = (secured.client("ann: a, b"), secured.server.client());
    let subject = r"CN=ann: a\, b";
    assert!(ann.ok(&Request::WhoAmI).body.ends_with(subject.as_bytes()));
    ann.ok(&create_for("/own", "auth", ""));
    plain.ok(&create_for("/given", "x509", subject));
    for path in ["/own", "/given"] {
        ann.ok(&op::set(path, b"x"));
        secured.client("root").ok(&op::get(path));
        assert_eq!(secured.client("bob").error(&op::get(path)), Some(NoAuth));
        assert_eq!(plain.error(&op::delete(&format!("{path}/child"))), Some(NoAuth));
    }
    assert_eq!(plain.error(&create_for("/bad", "x509", "ann")), Some(InvalidAcl));
    let claim = Request::Auth { scheme: op::text("x509"), credential: Some(subject.as_bytes()) };
    assert_eq!((ann.error(&claim), plain.error(&claim)), (None, Some(AuthFailed)));
}

#[test]
fn each_kind_of_bad_client_is_refused_and_the_log_says_why() {
    let secured = Secured::start(setup());
    let authority = &secured.authority;
    secured.assert_refuses(None, "it has no certificate");
    secured.assert_refuses(
        Some(&authority.issue_expired("ann")),
        r#"its certificate, for "CN=ann", has expired"#,
    );
    for stranger in ["stranger", "authority"] {
        secured.assert_refuses(Some(&Authority::new(stranger).issue("ann")), "is not trusted");
    }
    let stolen = Issued { key: authority.issue("thief").key, ..authority.issue("ann") };
    secured.assert_refuses(Some(&stolen), "is not trusted");

    Client::handshake(secured.port.address(), &Default::default()).unwrap_err();
    secured.server.wait_for_log(&["it does not speak TLS"]);
    secured.connect(secured.server.address(), None).unwrap_err();
    secured.server.wait_for_log(&["it speaks TLS", "secureClientPort"]);
    assert_eq!(secured.server.metric("zk_global_sessions").unwrap(), "0");
    secured.client("ann").ok(&Request::Ping);
}

#[test]
fn a_listed_certificate_is_trusted_but_cannot_vouch_for_others() {
    let (mut secured, ann) = (Secured::stopped(setup()), Authority::pretender("ann"));
    let expired = secured.authority.issue_expired("old");
    secured
        .authority
        .save("trusted.pem", &format!("{}{}", ann.own.certificate, expired.certificate));
    secured.server.start();
    secured.connect(secured.port.address(), Some(&ann.own)).unwrap();
    secured.assert_refuses(Some(&ann.issue("root")), "is not trusted");
    secured.assert_refuses(Some(&expired), "has expired");
}

#[test]
fn a_certificate_can_be_optional_or_left_unasked() {
    for (client_auth, has_identity) in [("want", true), ("NONE", false)] {
        let secured = Secured::start(setup().set("ssl.clientAuth", client_auth));
        secured.connect(secured.port.address(), None).unwrap().ok(&Request::Ping);
        assert_eq!(
            secured.client("ann").error(&create_for("/n", "auth", "")).is_none(),
            has_identity
        );
        if has_identity {
            secured.assert_refuses(Some(&Authority::new("other").issue("ann")), "is not trusted");
        }
    }
}

#[test]
fn a_unified_port_takes_both_and_can_still_demand_a_certificate() {
    let setup = setup().set("enforce.auth.enabled", true).set("enforce.auth.schemes", "x509");
    let secured = Secured::start(setup.set("client.portUnification", true));
    let (address, ann) = (secured.server.address(), secured.authority.issue("ann"));
    secured.connect(address, Some(&ann)).unwrap().ok(&op::get("/"));
    assert_eq!(secured.server.client().error(&op::get("/")), Some(SessionClosedRequireSaslAuth));
    Client::handshake(secured.port.address(), &Default::default()).unwrap_err();
}

#[test]
fn the_admin_server_tells_who_uses_tls() {
    let setup = setup().set("admin.enableServer", true).set("admin.serverPort", 0);
    let secured = Secured::start(setup.set("client.portUnification", true));
    let admin = address_in_log(&secured.server, "the admin server is at");
    let stats = || get(admin, "/commands/srvr", &[]).json()["server_stats"].clone();
    let plain_before = stats()["non_mtlslocal_conn_count"].as_u64().unwrap();
    let (ann, plain) = (secured.client("ann"), secured.server.client());
    secured.assert_refuses(None, "it has no certificate");

    let listed = get(admin, "/commands/cons", &[]).json();
    for (key, client) in [("secure_connections", ann), ("connections", plain)] {
        let sessions = listed[key].as_array().unwrap().iter().map(|one| &one["session_id"]);
        assert_eq!(sessions.filter(|&id| id != 0).collect::<Vec<_>>(), [client.id().0]);
    }
    assert_eq!(stats()["auth_failed_count"], 1);
    assert_eq!(stats()["non_mtlslocal_conn_count"], plain_before + 1);
    assert_eq!(stats()["non_mtlsremote_conn_count"], 0);
}

#[test]
fn a_server_can_have_only_a_secure_port() {
    let mut secured = Secured::stopped(setup());
    secured.server.unset("clientPort");
    secured.server.spawn();
    secured.server.wait_for_log(&["listening for clients", "(TLS)"]);
    Connection::open(secured.server.address()).unwrap_err();
    let config = secured.authority.client(Some(&secured.authority.issue("ann")));
    let mut connection = Connection::open_tls(secured.port.address(), &config).unwrap();
    connection.send(b"conf").unwrap();
    let ports = format!("clientPort=-1\nsecureClientPort={}\n", secured.port.number());
    assert!(connection.until_closed().starts_with(ports.as_bytes()));
}

fn large_pipelines_and_last_replies_arrive_whole(setup: Setup) {
    let secured = Secured::start(setup);
    let data: Vec<u8> = (0..1_000_000u32).map(|at| (at % 251) as u8).collect();
    let mut clients: Vec<_> = (0..3).map(|_| secured.client("ann")).collect();
    clients[0].ok(&op::create("/large", &data));
    // More than the sockets hold, so the server has to wait with encrypted bytes in hand.
    let requests: Vec<_> =
        (0..12).map(|_| op::get("/large")).chain([Request::CloseSession]).collect();
    clients.iter_mut().for_each(|client| client.send_all(&requests).unwrap());
    for mut client in clients {
        (0..12).for_each(|_| assert!(client.receive().unwrap().bytes() == data));
        assert_eq!(client.receive().unwrap().error(), None);
        assert_eq!(client.connection.until_closed(), b"");
    }
}

#[test]
fn a_crowd_that_arrives_at_once_is_served() {
    let mut secured = Secured::start(setup());
    let config = secured.authority.client(Some(&secured.authority.issue("ann")));
    let address = secured.port.address();
    secured.server.freeze();
    std::thread::scope(|scope| {
        let (ready, readiness) = std::sync::mpsc::channel();
        for _ in 0..40 {
            let (ready, config) = (ready.clone(), &config);
            scope.spawn(move || {
                ready.send(()).unwrap();
                Client::with_tls(address, config).unwrap().ok(&op::get("/"));
            });
        }
        readiness.iter().take(40).for_each(drop);
        secured.server.thaw();
    });
}

#[test]
fn renewed_files_are_loaded_and_broken_ones_are_not() {
    let secured = Secured::start(setup());
    let (old, new) = (&secured.authority, Authority::new("next"));
    let mut connected = secured.client("ann");
    let whole = new.issue("server").key_store();
    old.save("server.pem", &whole[..whole.len() - 100]);
    secured.server.wait_for_log(&["keeping the old certificates", "server.pem", "cut short"]);
    secured.client("ann");

    old.save("trusted.pem", &new.own.certificate);
    old.save("server.pem", &new.issue("server").key_store());
    secured.server.wait_for_log(&["loaded the renewed certificates"]);
    Client::with_tls(secured.port.address(), &new.client(Some(&new.issue("ann")))).unwrap();
    Client::with_tls(secured.port.address(), &new.client(Some(&old.issue("ann")))).unwrap_err();
    connected.ok(&Request::Ping);
}

#[test]
fn the_way_a_key_store_was_saved_changes_nothing() {
    let mut secured = Secured::stopped(setup());
    let (own, root) = (secured.authority.issue("server"), &secured.authority.own.certificate);
    let text = format!("\u{feff}{root}Bag Attributes\n{}{}", own.certificate, own.key);
    secured.authority.save("server.pem", text.replace('\n', " \r\n\r\n\t").trim_end());
    secured.server.start();
    secured.client("ann").ok(&Request::Ping);
}

#[test]
fn a_store_that_cannot_serve_is_refused_without_showing_a_secret() {
    let authority = Authority::new("other");
    let (own, other) = (authority.issue("a"), authority.issue("b"));
    for (name, text, cause) in [
        ("server.pem", own.certificate.clone(), "holds no private key"),
        ("server.pem", format!("{}{}", own.key, other.certificate), "no certificate for its key"),
        ("server.pem", own.key_store().replace('M', "?"), "damaged"),
        ("server.pem", String::new(), "keytool -importkeystore"),
        ("trusted.pem", own.key.clone(), "holds no certificate"),
    ] {
        let mut secured = Secured::stopped(setup().set("ssl.keyStore.password", "'hunter2' # x"));
        secured.authority.save(name, &text);
        secured.server.spawn();
        assert_refused(&mut secured.server, 2, &[name, cause]);
        let log = secured.server.log();
        assert!(!log.contains("hunter2") && !log.contains(own.key.lines().nth(2).unwrap()));
    }
}
