//! When containers and TTL nodes go. The scripts cover which of them do.

use std::time::{Duration, Instant};

use ringkeeper_harness::{Setup, op, wait_until};
use ringkeeper_protocol::{Acl, Create, CreateMode, OpCode, Request, Write};

use crate::support::lifetime::{Lifetime, wait_until_deleted};

with_one_and_four_shards![
    a_ttl_runs_from_the_last_set_data,
    an_unused_container_goes_after_the_configured_time,
];

const LIFETIME: Duration = Duration::from_millis(700);
/// A node's times are whole milliseconds.
const ROUNDING: Duration = Duration::from_millis(1);

fn reaping_often(setup: Setup) -> Setup {
    setup.set("extendedTypesEnabled", true).set("znode.container.checkIntervalMs", 20)
}

fn create(opcode: OpCode, mode: CreateMode) -> Request<'static> {
    let (path, acl) = (op::text("/n"), Some(vec![Acl::open()]));
    let (flags, ttl_ms) = (mode.code(), LIFETIME.as_millis() as i64);
    Request::Write(Write::Create(Create { opcode, path, data: None, acl, flags, ttl_ms }))
}

fn a_ttl_runs_from_the_last_set_data(setup: Setup) {
    let server = reaping_often(setup).standalone();
    wait_until("a node to outlive its ttl", || {
        let mut node = Lifetime { client: server.client(), renewed: Instant::now() };
        node.client.ok(&create(OpCode::CreateTtl, CreateMode::Ttl));
        let outlived = node.renew(&op::set("/n", b""), LIFETIME * 3 / 2);
        wait_until_deleted(&mut node.client, "/n");
        node.assert_lasted(LIFETIME - ROUNDING);
        outlived
    });
}

fn an_unused_container_goes_after_the_configured_time(setup: Setup) {
    let setup = setup.set("znode.container.maxNeverUsedIntervalMs", LIFETIME.as_millis());
    let server = reaping_often(setup).standalone();
    let mut node = Lifetime { client: server.client(), renewed: Instant::now() };
    node.client.ok(&create(OpCode::CreateContainer, CreateMode::Container));
    wait_until_deleted(&mut node.client, "/n");
    node.assert_lasted(LIFETIME - ROUNDING);
}
