//! A healthy ensemble, as its clients and operators see it.

use std::time::Duration;

use ringkeeper_harness::{Client, Connection, Server, op, wait_for, wait_until};
use ringkeeper_protocol::{EventType, Request, SetWatches};

use super::{assert_identical, setup, wait_for_mode, writers_on};
use crate::support::lifetime::{assert_renews, wait_until_deleted};

#[test]
fn any_member_takes_writes_and_serves_reads_and_watches() {
    let mut ensemble = setup().set("cores", 2).stopped_ensemble(3, 1);
    ensemble.start();
    let mut clients: Vec<Client> = ensemble.iter().map(|server| server.client()).collect();
    for (id, client) in (1..).zip(&mut clients) {
        assert_eq!(client.id().0 >> 56, id);
        client.ok(&Request::AddWatch { path: op::text("/"), mode: 1 });
    }
    for (number, writer) in (0..clients.len()).cycle().take(40).enumerate() {
        let path = format!("/{number}");
        let created = clients[writer].all_ok(&[op::create(&path, b""), op::get(&path)])[1].stat();
        for reader in &mut clients {
            assert_eq!(reader.all_ok(&[op::sync(), op::get(&path)])[1].stat(), created);
            assert_eq!(reader.events.pop().map(|event| event.zxid), Some(created.czxid));
        }
    }
    assert_identical(&ensemble, &[0, 1, 2, 3]);
}

#[test]
fn a_session_moves_with_its_ephemerals_and_watches() {
    let ensemble = setup().ensemble(3);
    let (mut old, mut writer) = (ensemble[0].client(), ensemble[0].client());
    old.ok(&op::ephemeral("/mine"));
    for member in [1, 2, 0] {
        let relative_zxid = old.ok(&op::watch("/mine")).header.zxid;
        writer.ok(&op::set("/mine", b""));
        let mut new = wait_for("the move", || old.resume(ensemble[member].address()).ok());
        assert_eq!(new.session, old.session);
        let lists = vec![Some(vec![op::text("/mine")]), Some(Vec::new()), Some(Vec::new())];
        new.ok(&Request::SetWatches(SetWatches { relative_zxid, lists }));
        assert_eq!(new.next_event().unwrap().kind, EventType::NodeDataChanged);

        assert!(old.call(&op::delete("/mine")).is_err(), "the old connection is fenced");
        assert_eq!(new.ok(&op::set("/mine", b"")).stat().ephemeral_owner, old.id());
        old = new;
    }
    old.ok(&Request::CloseSession);
    wait_until_deleted(&mut writer, "/mine");
}

#[test]
fn activity_on_any_member_renews_a_session() {
    let timeout = Duration::from_millis(1500);
    let mut ensemble = setup().stopped_ensemble(3, 1);
    ensemble.start();
    std::thread::scope(|scope| {
        for (index, server) in ensemble.iter().enumerate() {
            scope
                .spawn(move || assert_renews(server, &format!("/{index}"), &op::get("/"), timeout));
        }
    });
}

#[test]
fn roles_and_membership_are_reported() {
    // Patient, so that a stalled machine changes no role halfway through.
    let mut ensemble = setup().set("electionTimeoutMs", 2000).stopped_ensemble(3, 1);
    ensemble.start();
    let leader = ensemble.leader();
    let lines: String = (0..4).map(|index| ensemble.server_line(index) + "\n").collect();
    for (index, server) in ensemble.iter().enumerate() {
        let role = if index == 3 { "observer" } else { "follower" };
        let role = if index == leader { "leader" } else { role };
        assert_eq!(server.mode().unwrap(), role);
        assert_eq!(server.metric("zk_server_state").unwrap(), role);
        let proposals = server.four_letter_word("srvr").contains("\nProposal sizes last/min/max: ");
        assert_eq!(proposals, index == leader);
        assert_eq!(server.metric("zk_synced_followers").is_some(), index == leader);

        let config = server.client().ok(&op::get("/zookeeper/config"));
        assert!(config.text().starts_with(&format!("{lines}version=")), "{}", config.text());
        assert_eq!(config.stat().version, -1);

        let conf = server.four_letter_word("conf");
        let (port, kind) = (ensemble.peer_address(index).port(), u8::from(index == 3));
        let head = format!("\nserverId={}\ninitLimit=20\nsyncLimit=10\nelectionAlg=3\n", index + 1);
        let tail = format!("\nquorumPort={port}\npeerType={kind}\nmembership: \n{}", config.text());
        assert!(conf.contains(&head) && conf.ends_with(&tail), "{conf}");
    }

    assert_eq!(ensemble[leader].metric("zk_peer_state").unwrap(), "leading - broadcast");
    let keys = ["zk_quorum_size", "zk_learners", "zk_synced_followers", "zk_synced_observers"];
    let wait_for_counts = |leader: &Server, counts: [u8; 4]| {
        wait_until("the leader's counts", || {
            keys.map(|key| leader.metric(key)) == counts.map(|count| Some(count.to_string()))
        });
    };
    wait_for_counts(&ensemble[leader], [3, 3, 2, 1]);
    ensemble[3].kill();
    wait_for_counts(&ensemble[leader], [3, 2, 2, 0]);
    ensemble[(leader + 1) % 3].kill();
    wait_for_counts(&ensemble[leader], [3, 1, 1, 0]);
}

#[test]
fn observers_make_no_quorum_and_a_member_without_one_does_not_serve() {
    let mut ensemble = setup().stopped_ensemble(2, 2);
    ensemble.start();
    let leader = ensemble.leader();
    ensemble[1 - leader].kill();
    for member in [leader, 2, 3] {
        let server = &ensemble[member];
        wait_for_mode(server, None);
        let refusal = "This ZooKeeper instance is not currently serving requests\n";
        assert_eq!(server.four_letter_word("srvr"), refusal);
        assert_eq!(server.four_letter_word("ruok"), "imok");
        assert!(Client::with_timeout(server.address(), Duration::from_secs(1)).is_err());
    }
    ensemble.start();
    ensemble[2].kill();
    ensemble[3].kill();
    ensemble[0].client().ok(&op::create("/n", b""));
}

#[test]
fn junk_on_the_peer_port_harms_nothing() {
    let ensemble = setup().ensemble(3);
    let load = writers_on(&ensemble, &[0, 1, 2], "writer");
    let mut random = fastrand::Rng::with_seed(2888);
    let mut silent = Vec::new();
    for member in 0..3 {
        let open = || Connection::open(ensemble.peer_address(member)).unwrap();
        silent.extend([open(), open()]);
        let noise: Vec<u8> = (0..100_000).map(|_| random.u8(..)).collect();
        for junk in [&noise[..], &[0; 4096], &[0xff; 4096], &b"GET / HTTP/1.1\r\n".repeat(99)] {
            let mut connection = open();
            // The server may close before it has read it all.
            let _ = connection.send(junk);
            connection.until_closed();
        }
        load.advance(3);
    }
    assert_eq!(load.finish(), 0);
    assert_identical(&ensemble, &[0, 1, 2]);
}
