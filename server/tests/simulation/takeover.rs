//! What a ZooKeeper ensemble leaves on its members' disks, when they stop at different moments.

use fastrand::Rng;
use ringkeeper_protocol::{Acl, Create, OpCode, Request, Write};
use ringkeeper_storage::access::Identity;
use ringkeeper_storage::command::*;
use ringkeeper_storage::disk::Caching;
use ringkeeper_storage::files::Files;
use ringkeeper_storage::{State, zookeeper};

use crate::server::Server;

/// Gives each server the first few of the same creates. Returns the nodes that a majority has,
/// which ZooKeeper may have acknowledged.
pub fn leave_data(voters: &[Server], rng: &mut Rng) -> Vec<String> {
    let mut counts = Vec::from_iter(voters.iter().map(|_| rng.usize(1..5)));
    for (server, &count) in voters.iter().zip(&counts) {
        let (state, dir) =
            (state_after(count), server.config.data_dir.join(zookeeper::SUBDIRECTORY));
        let files = Files { snapshot_dir: dir.clone(), ..server.files() };
        let log = dir.join(format!("log.{:x}", state.zxid().0 + 1));
        files.disk.create(&log, Caching::Buffered).unwrap().sync().unwrap();
        zookeeper::export(&state, &files).unwrap();
    }
    counts.sort_unstable();
    (0..counts[voters.len() / 2]).map(path_of).collect()
}

fn path_of(number: usize) -> String {
    format!("/from-zookeeper-{number}")
}

fn state_after(creates: usize) -> State {
    let mut state = State::unfounded();
    let origin = Origin { session_prefix: 9, process: ProcessId(1), shard: ShardId(0), number: 0 };
    let (mut batch, connection) = (Batch::new(origin, Switches::default()), ConnectionId(1));
    let apply = |state: &mut State, batch: &mut Batch| {
        let stamp = Stamp { time_ms: 1, directive: Directive::None }.encode();
        let (index, batch) = (state.applied().index + 1, batch.take());
        state.replay(&Entry { index, term: 1, changes_voters: false, stamp, batch }).unwrap();
    };
    let (session, password, timeout_ms, last_zxid_seen, nonce) = Default::default();
    batch.handshakes.push(Handshake {
        connection,
        session,
        password,
        timeout_ms,
        last_zxid_seen,
        nonce,
    });
    apply(&mut state, &mut batch);

    let (session, identity) = (state.sessions().sorted()[0].0, Identity::anonymous([0; 4].into()));
    batch.callers.push(Caller { connection, session, generation: 0, identity });
    let create = |number| {
        let (path, acl) = (Some(path_of(number).into()), Some(vec![Acl::open()]));
        let create = Create { opcode: OpCode::Create, path, data: None, acl, flags: 0, ttl_ms: -1 };
        Request::Write(Write::Create(create))
    };
    for (request, sequence) in (0..creates).map(create).chain([Request::CloseSession]).zip(0..) {
        let mut frame = Vec::new();
        request.encode_frame(1, &mut frame);
        batch.push(sequence, &frame[4..]);
    }
    apply(&mut state, &mut batch);
    state
}
