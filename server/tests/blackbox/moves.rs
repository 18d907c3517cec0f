//! Connections that move from the first core to others, which their clients must not notice.

use ringkeeper_harness::{Authority, Client, Port, op, wait_until};
use ringkeeper_protocol::Request;

use super::security::create_for;
use crate::support::http::{address_in_log, get};
use crate::support::setup;

#[test]
fn busy_connections_keep_their_order_identities_and_watches() {
    let (authority, port) = (Authority::new("authority"), Port::reserve());
    let setup =
        setup().set("cores", 3).set("coreBusyPercent", 0).set("secureClientPort", port.number());
    let setup = setup.set("admin.enableServer", true).set("admin.serverPort", 0);
    let server =
        authority.configure(setup.set("secureClientPortAddress", "127.0.0.1"), "ssl.").standalone();
    let (mut writer, tls) = (server.client(), authority.client(Some(&authority.issue("ann"))));
    writer.ok(&op::create("/watched", b""));
    let connect = |number: usize| {
        let mut client = Client::with_tls(port.address(), &tls).unwrap();
        client.ok(&create_for(&format!("/{number}"), "auth", ""));
        client.ok(&Request::AddWatch { path: op::text("/watched"), mode: 0 });
        client
    };
    let (mut clients, mut rounds) = (Vec::from_iter((0..9).map(connect)), 0);
    let mut work = || {
        rounds += 1;
        for (number, client) in clients.iter_mut().enumerate() {
            let path = format!("/{number}");
            client.send_all(&[op::set(&path, b"x"), op::get(&path)]).unwrap();
        }
        let zxid = writer.ok(&op::set("/watched", b"")).stat().mzxid;
        for client in &mut clients {
            assert_eq!(client.receive().unwrap().stat().version, rounds);
            assert_eq!(client.receive().unwrap().bytes(), b"x");
            assert_eq!(client.next_event().unwrap().zxid, zxid);
        }
    };
    let admin = address_in_log(&server, "the admin server is at");
    wait_until("every core to be in use", || {
        (0..20).for_each(|_| work());
        get(admin, "/metrics", &[]).text().contains("\nringkeeper_cores_in_use 3\n")
    });
    (0..20).for_each(|_| work());
    wait_until("each watch to count once", || {
        server.metric("zk_watch_count").as_deref() == Some("18")
    });
}
