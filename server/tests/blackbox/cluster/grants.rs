//! Handing a lock over without the disk, and what operators are told of its contenders.

use std::time::{Duration, Instant};

use ringkeeper_harness::{Client, op, wait_until};
use ringkeeper_protocol::virtual_child::{self, GRANTED, SESSION};
use ringkeeper_protocol::{CreateMode, ErrorCode, EventType, Request};
use serde_json::{Value, json};

use crate::support::setup;

fn join(client: &mut Client) -> String {
    client.ok(&op::create_as(CreateMode::EphemeralSequential, "/l/lock-", b"")).text()
}

fn granted(node: &str) -> String {
    virtual_child::path(node, GRANTED)
}

fn wait_in_line(client: &mut Client) -> String {
    let node = join(client);
    assert_eq!(client.error(&op::watch(&granted(&node))), Some(ErrorCode::NoNode));
    node
}

/// With three of five frozen nothing commits, so each grant can only have come from a release.
#[test]
fn a_lock_passes_between_cores_and_members_with_no_quorum() {
    let mut ensemble = setup().set("cores", 2).ensemble(5);
    let mut clients = [0, 0, 1, 1, 0].map(|member| ensemble[member].client());
    clients[0].ok(&op::create("/l", b""));
    let mut nodes = vec![join(&mut clients[0])];
    nodes.extend(clients[1..].iter_mut().map(wait_in_line));
    clients.iter_mut().for_each(|client| _ = client.ok(&op::sync()));
    ensemble[2..].iter_mut().for_each(|member| member.freeze());

    for place in 0..3 {
        clients[place].send(&op::delete(&granted(&nodes[place]))).unwrap();
        let event = clients[place + 1].next_event().unwrap();
        assert_eq!((event.kind, event.path), (EventType::NodeCreated, granted(&nodes[place + 1])));
    }
    assert_eq!(clients[4].ok(&op::children("/l")).names().len(), 5, "stock clients see nothing");

    // A release waits for the writes before it, which the next holder must be able to read.
    clients[3].send_all(&[op::set("/l", b"written"), op::delete(&granted(&nodes[3]))]).unwrap();
    std::thread::sleep(Duration::from_millis(200));
    assert_eq!(clients[4].error(&op::exists(&granted(&nodes[4]))), Some(ErrorCode::NoNode));
    ensemble[2..].iter_mut().for_each(|member| member.thaw());
    assert_eq!(clients[4].next_event().unwrap().kind, EventType::NodeCreated);
    assert_eq!(clients[4].ok(&op::get("/l")).bytes(), b"written");
}

#[test]
fn a_release_may_follow_its_create_in_one_write() {
    let server = setup().standalone();
    let (mut client, node) = (server.client(), "/lock-0000000001");
    client.all_ok(&[op::ephemeral(node), op::delete(&granted(node))]);
    assert_eq!(client.error(&op::exists(node)), Some(ErrorCode::NoNode));
}

#[test]
fn every_member_knows_where_a_contender_is() {
    let mut ensemble = setup().ensemble(3);
    let (mut holder, mut waiter) = (ensemble[0].client(), ensemble[1].client());
    let mut operator = ensemble[2].client();
    holder.ok(&op::create("/l", b""));
    let (held, awaited) = (join(&mut holder), wait_in_line(&mut waiter));
    operator.ok(&op::sync());
    let mut describe = |node: &str| -> Value {
        serde_json::from_slice(operator.ok(&op::get(&virtual_child::path(node, SESSION))).bytes())
            .unwrap()
    };
    wait_until("word of the holder", || describe(&held)["isConnected"] == true);
    let (address, found) = (holder.connection.socket().local_addr().unwrap(), describe(&held));
    assert_eq!((&found["address"], &found["member"]), (&json!(address.to_string()), &json!(1)));
    assert!(found["heldMs"].is_u64() && describe(&awaited)["heldMs"].is_null());

    // The hold counts from the grant, and not from the asking.
    wait_until("some time to pass", || describe(&held)["heldMs"].as_u64() > Some(300));
    let released_at = Instant::now();
    holder.ok(&op::delete(&held));
    wait_until("the next hold", || describe(&awaited)["heldMs"].is_u64());
    let held_ms = describe(&awaited)["heldMs"].as_u64().unwrap();
    assert!(u128::from(held_ms) <= released_at.elapsed().as_millis());

    drop(waiter);
    wait_until("word of its death", || describe(&awaited)["isConnected"] == false);
    assert_eq!(describe(&awaited)["member"], 2);
    ensemble[0].kill();
    wait_until("doubt", || describe(&awaited)["isConnected"].is_null());
}

#[test]
fn a_revoked_session_is_warned_and_then_expires() {
    let digest = "super:lK75jTNcA+U9vtVEw5vB51mj/w4=";
    let setup = setup().set("DigestAuthenticationProvider.superDigest", digest);
    let ensemble = setup.set("minSessionTimeout", 1000).ensemble(3);
    let timeout = Duration::from_secs(3);
    let (mut waiter, mut operator) = (ensemble[1].client(), ensemble[2].client());
    operator.ok(&Request::Auth { scheme: op::text("digest"), credential: Some(b"super:secret") });
    let mut holder = Client::with_timeout(ensemble[0].address(), timeout).unwrap();
    holder.ok(&op::create("/l", b""));
    let held = join(&mut holder);
    wait_in_line(&mut waiter);

    let revoked_at = Instant::now();
    operator.ok(&op::delete(&virtual_child::path(&held, SESSION)));
    holder.connection.until_closed();
    assert!(holder.resume(ensemble[0].address()).unwrap().is_expired());
    assert_eq!(waiter.next_event().unwrap().kind, EventType::NodeCreated);
    assert!(revoked_at.elapsed() >= timeout);
}
