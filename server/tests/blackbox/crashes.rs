//! Stopping a busy server, rudely and politely.

use std::thread;
use std::time::Duration;

use ringkeeper_harness::{PATIENCE, Server, Setup, op};

use crate::support::load::Load;
use crate::support::writer::Writer;
use crate::support::{files, tree};

with_both_backends![
    kill_9_under_load_loses_no_write_and_no_session,
    sigterm_under_load_exits_cleanly
];

mod four_shards {
    #[test]
    fn kill_9_under_load_loses_no_write_and_no_session() {
        super::kill_9_under_load_loses_no_write_and_no_session(
            crate::support::setup().set("cores", 4),
        );
    }

    #[test]
    fn sigterm_under_load_exits_cleanly() {
        super::sigterm_under_load_exits_cleanly(crate::support::setup().set("cores", 4));
    }
}

/// Snapshots, new segments and purges come so often that a kill lands in them.
fn under_load(setup: Setup) -> (Server, Load) {
    let server = setup.set("snapCount", 50).set("preAllocSize", 256).standalone();
    let mut load = Load::new(PATIENCE);
    for index in 0..4 {
        load.add(&[server.address()], Writer::new(&mut server.client(), &format!("/{index}")));
    }
    (server, load)
}

fn kill_9_under_load_loses_no_write_and_no_session(setup: Setup) {
    let (mut server, load) = under_load(setup);
    let mut idle = server.client();
    idle.ok(&op::ephemeral("/idle"));
    let mut random = fastrand::Rng::with_seed(9);
    for _ in 0..12 {
        load.advance(random.u64(1..20));
        thread::sleep(Duration::from_micros(random.u64(..10_000)));
        server.kill();
        if random.bool() {
            // Once more, in the middle of recovery.
            server.spawn();
            thread::sleep(Duration::from_micros(random.u64(..40_000)));
        }
        server.restart();
    }
    load.advance(1);
    assert!(load.finish() >= 12);
    assert_ne!(files(&server.data_dir(), "snapshot").len(), 0);
    let node = idle.resume(server.address()).unwrap().ok(&op::exists("/idle")).stat();
    assert_eq!(node.ephemeral_owner, idle.id());

    let before = tree(&server);
    server.restart();
    assert_eq!(tree(&server), before);
}

fn sigterm_under_load_exits_cleanly(setup: Setup) {
    let (mut server, load) = under_load(setup);
    for _ in 0..3 {
        load.advance(10);
        assert_eq!(server.terminate().code(), Some(0));
        assert!(!server.log().contains("ERROR"));
        server.start();
    }
    load.advance(1);
    load.finish();
}
