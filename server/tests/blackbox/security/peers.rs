//! TLS and SASL between members.

use std::time::Duration;

use ringkeeper_harness::{Authority, Connection, Ensemble, Issued, op, poll};

use crate::support::{assert_refused, populate, setup, tree};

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

const SASL_STAGES: [&str; 3] =
    ["quorum.auth.enableSasl", "quorum.auth.learnerRequireSasl", "quorum.auth.serverRequireSasl"];

/// Gives a member the password that it expects of others, and the one that it logs in with.
fn give_passwords(ensemble: &mut Ensemble, member: usize, [known, own]: [&str; 2]) {
    let module = "org.apache.zookeeper.server.auth.DigestLoginModule required";
    let jaas = format!(
        "QuorumServer {{ {module} user_member=\"{known}\"; }};\n\
         QuorumLearner {{ {module} username=\"member\" password=\"{own}\"; }};"
    );
    std::fs::write(ensemble[member].dir().join("jaas.conf"), jaas).unwrap();
    ensemble[member].set("java.security.auth.login.config", "jaas.conf");
}

#[test]
fn a_running_cluster_turns_sasl_on_one_member_at_a_time() {
    let mut ensemble = setup().ensemble(3);
    for key in SASL_STAGES {
        for member in 0..3 {
            give_passwords(&mut ensemble, member, ["hunter2"; 2]);
            ensemble[member].set(key, true);
            ensemble[member].terminate();
            ensemble[member].start();
            ensemble[member].client().ok(&op::create(&format!("/{key}-{member}"), b""));
        }
    }
    assert_eq!(ensemble[0].client().ok(&op::children("/")).names().len(), 10);
    assert!((0..3).all(|member| !ensemble[member].log().contains("hunter")));
}

#[test]
fn a_peer_without_the_password_is_kept_out_whichever_side_calls() {
    let mut ensemble =
        SASL_STAGES.iter().fold(setup(), |it, key| it.set(key, true)).stopped_ensemble(3, 0);
    (0..3).for_each(|member| give_passwords(&mut ensemble, member, ["hunter2"; 2]));
    ensemble.start();
    // The lowest id and the highest, since the order of the ids decides who calls back.
    for (outsider, stages, cause) in
        [(0, 3, "password differs"), (2, 3, "SASL login"), (2, 0, "does not log in by SASL")]
    {
        ensemble[outsider].kill();
        give_passwords(&mut ensemble, outsider, ["guess"; 2]);
        (0..3).for_each(|stage| ensemble[outsider].set(SASL_STAGES[stage], stage < stages));
        ensemble[outsider].spawn();
        ensemble[1].wait_for_log(&[cause]);
        assert_eq!(poll(Duration::from_secs(1), || ensemble[outsider].mode()), None, "{cause}");
        ensemble[1].client().ok(&op::sync());
        ensemble[outsider].kill();
        give_passwords(&mut ensemble, outsider, ["hunter2"; 2]);
        SASL_STAGES.iter().for_each(|key| ensemble[outsider].set(key, true));
        ensemble[outsider].start();
    }
}

#[test]
fn sasl_between_members_that_lacks_a_part_is_refused() {
    for (key, cause) in [
        (SASL_STAGES[0], "a JAAS file with a QuorumServer section"),
        (SASL_STAGES[2], SASL_STAGES[1]),
    ] {
        let mut ensemble = setup().set(key, true).stopped_ensemble(3, 0);
        ensemble[0].spawn();
        assert_refused(&mut ensemble[0], 2, &[key, cause]);
    }
}
