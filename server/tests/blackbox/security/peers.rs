//! TLS between members.

use std::time::Duration;

use ringkeeper_harness::{Authority, Connection, Ensemble, Issued, op, poll};

use crate::support::{populate, setup, tree};

fn secured(authority: &Authority) -> Ensemble {
    // So small that a member which was away needs a snapshot.
    let setup = setup().set("sslQuorum", true).set("catchUpLogInKb", 0);
    authority.configure(setup, "ssl.quorum.").ensemble(3)
}

#[test]
fn members_replicate_fail_over_and_catch_up() {
    let authority = Authority::new("authority");
    let mut ensemble = secured(&authority);
    let first = ensemble.leader();
    ensemble[first].kill();
    let mut client = ensemble[ensemble.leader()].client();
    populate(&mut client, "/many", 3000);
    (0..8).for_each(|number| drop(client.ok(&op::create(&format!("/{number}"), &[7; 1_000_000]))));
    ensemble[first].start();
    ensemble[first].wait_for_log(&["installed a snapshot"]);
    assert!(tree(&ensemble[first]) == tree(&ensemble[ensemble.leader()]));
}

#[test]
fn a_peer_without_a_fitting_certificate_is_kept_out() {
    let authority = Authority::new("authority");
    let mut ensemble = secured(&authority);
    ensemble[0].kill();
    let mut bare = Connection::open_tls(ensemble.peer_address(1), &authority.client(None)).unwrap();
    bare.send(b"RKEEPEER").and_then(|()| bare.receive()).unwrap_err();
    ensemble[1].wait_for_log(&["refused a peer", "it has no certificate"]);

    let cases: [(Option<Issued>, &str); 4] = [
        (Some(Authority::new("stranger").issue("one")), "is not trusted"),
        (Some(authority.issue_expired("one")), "has expired"),
        (Some(authority.issue_for("one", &["elsewhere.example"])), "and not for 127.0.0.1"),
        (None, "does not speak TLS"),
    ];
    for (issued, cause) in cases {
        ensemble[0].set("sslQuorum", issued.is_some());
        if let Some(issued) = issued {
            let file = authority.save("own.pem", &issued.key_store());
            ensemble[0].set("ssl.quorum.keyStore.location", file);
        }
        ensemble[0].spawn();
        ensemble[1].wait_for_log(&["refused a peer", cause]);
        assert_eq!(poll(Duration::from_secs(1), || ensemble[0].mode()), None, "{cause}");
        ensemble[0].kill();
    }
    ensemble[1].client().ok(&op::create("/n", b""));
}

#[test]
fn a_running_cluster_moves_to_tls_one_member_at_a_time() {
    let authority = Authority::new("authority");
    let mut ensemble = authority.configure(setup(), "ssl.quorum.").ensemble(3);
    for (key, value) in [("portUnification", true), ("sslQuorum", true), ("portUnification", false)]
    {
        for member in 0..3 {
            ensemble[member].set(key, value);
            ensemble[member].terminate();
            ensemble[member].start();
            ensemble[member].client().ok(&op::create(&format!("/{key}-{value}-{member}"), b""));
        }
    }
    let mut plain = Connection::open(ensemble.peer_address(0)).unwrap();
    plain.send(b"RKEEPEER").unwrap();
    ensemble[0].wait_for_log(&["refused a peer", "does not speak TLS"]);
    assert_eq!(ensemble[0].client().ok(&op::children("/")).names().len(), 10);
}
