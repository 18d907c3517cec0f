//! Apply against the model, with the replicas and snapshots that must agree with it.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use ringkeeper_protocol::{OpCode, Request, Write, Zxid};
use ringkeeper_storage::changes::{Change, ChangeList};
use ringkeeper_storage::command::{Directive, Entry, LoneVoter, Switches};
use ringkeeper_storage::membership::Membership;
use ringkeeper_storage::snapshot::Encoder;
use ringkeeper_storage::tree::{Content, Counters, Node};
use ringkeeper_storage::{State, Tree};

use crate::model::{self, Model, Seen};
use crate::support::*;
use crate::workload::Workload;

fn standalone() -> State {
    State::founded(&founding(Membership::standalone()))
}

fn seen_in(list: &ChangeList) -> Vec<Seen> {
    let mut replies = &list.replies[..];
    let seen = list.changes.iter().filter_map(|change| {
        Some(match *change {
            Change::Begin(zxid) => Seen::Begin(zxid.0),
            Change::Created(ref node) => Seen::Created(node.path().to_string()),
            Change::DataSet(ref node) => Seen::DataSet(node.path().to_string()),
            Change::Deleted(ref node) => Seen::Deleted(node.path().to_string()),
            Change::Updated(_) => return None,
            Change::SessionEnded(id) => Seen::Ended(id.0),
            Change::SessionMoved(id) | Change::SessionRevoked(id) => Seen::Moved(id.0),
            Change::Refused { connection, why } => Seen::Refused(connection.0, why),
            Change::Attached { connection, session, generation } => {
                Seen::Attached { connection: connection.0, session: session.0, generation }
            }
            Change::Reply { connection, length } => {
                Seen::Reply(connection.0, replies.split_off(..length as usize).unwrap().into())
            }
        })
    });
    let seen = seen.collect();
    assert!(replies.is_empty(), "no change claims the last reply");
    seen
}

/// What a shard does with a change list.
fn follow(replica: &mut Tree, list: &ChangeList) {
    for change in &list.changes {
        match change {
            Change::Created(node) => assert_eq!(replica.put(node.clone()), None),
            Change::DataSet(node) | Change::Updated(node) => {
                assert!(replica.put(node.clone()).is_some());
            }
            Change::Deleted(node) => assert!(replica.remove(node.path()).is_some()),
            _ => {}
        }
    }
}

fn as_modelled(node: &Node) -> model::Node {
    let acl = node.acl().entries.iter().map(|it| (it.perms, it.scheme.clone(), it.id.clone()));
    let (data, counter) = (node.data().map(|data| data.to_vec()), node.counters().created_children);
    model::Node { data, acl: acl.collect(), kind: node.kind(), counter, stat: node.stat() }
}

fn assert_matches_model(state: &State, model: &Model) {
    let actual = nodes(state.tree()).into_iter().map(|(path, node)| (path, as_modelled(&node)));
    let expected = model
        .nodes
        .iter()
        .map(|(path, node)| (path.clone(), model::Node { stat: model.stat(path), ..node.clone() }));
    assert_eq!(actual.collect::<BTreeMap<_, _>>(), expected.collect());

    let actual = state.sessions().sorted().into_iter();
    let actual = actual.map(|(id, it)| (id.0, it.generation, it.timeout_ms));
    let expected =
        model.sessions.iter().map(|(id, it)| (*id, it.generation, it.handshake.timeout_ms));
    assert_eq!(actual.collect::<Vec<_>>(), expected.collect::<Vec<_>>());

    let expected = model.nodes.keys().filter(|path| model.is_reapable(path));
    assert!(state.reapable("").map(|node| node.path()).eq(expected));
    let bytes = model.nodes.keys().map(|path| path.len() + model.stat(path).data_length as usize);
    assert_eq!((state.tree().totals().bytes, state.zxid().0), (bytes.sum(), model.zxid));
}

/// The twin is another member: it makes no replies, and is often rebuilt from a snapshot.
fn check(workload: &mut Workload, mut state: State, entries: u32) {
    let (mut replica, mut twin) = (state.tree().clone(), state.clone());
    for count in 1..=entries {
        let entry = workload.next_entry();
        let list = state.apply(&entry, Some(PROCESS)).unwrap();
        assert_eq!(seen_in(&list), workload.model.seen, "in entry {}", entry.index);
        assert_eq!(list.has_gap, workload.model.has_gap);
        follow(&mut replica, &list);
        let frozen = (count % 20 == 0).then(|| (Encoder::new(&twin), twin.digest()));
        match count % 2 {
            0 => assert_eq!(twin.replay(&entry).unwrap(), list.transactions()),
            _ => assert!(twin.apply(&entry, None).unwrap().replies.is_empty()),
        }
        if let Some((encoder, digest_before)) = frozen {
            twin = decode(encoder);
            assert_eq!(twin.digest(), digest_before, "a later entry shows in a snapshot");
            twin.apply(&entry, None).unwrap();
            assert_matches_model(&state, &workload.model);
            assert_same_tree(&replica, state.tree());
            assert_same_state(&twin, &state);
        }
    }
}

#[test]
fn apply_agrees_with_the_model() {
    let mut outcomes = BTreeSet::new();
    for_seeds(60, |rng| {
        let mut workload = Workload::new(rng);
        check(&mut workload, standalone(), 160);
        outcomes.extend(workload.model.outcomes);
    });
    let creates = [0, -5, -6, -8, -101, -102, -108, -110, -114];
    let expected: [(&[i32], &[i32]); 5] = [
        (&[1, 15, 19, 21], &creates),
        (&[2], &[0, -5, -8, -101, -102, -103, -111]),
        (&[5, 13], &[0, -8, -101, -102, -103]),
        (&[7], &[0, -5, -8, -101, -102, -103, -114]),
        // For a multi: how many steps were undone.
        (&[14], &[0, 1, 2]),
    ];
    for (opcodes, errors) in expected {
        for pair in opcodes.iter().flat_map(|&opcode| errors.iter().map(move |&it| (opcode, it))) {
            assert!(outcomes.contains(&pair), "the workload never led to {pair:?}");
        }
    }
}

#[test]
fn quotas_agree_with_the_model_under_both_versions_of_the_rules() {
    let mut outcomes = BTreeSet::new();
    for_seeds(20, |rng| {
        let mut workload = Workload::new(rng);
        workload.has_quotas = true;
        check(&mut workload, standalone(), 300);
        let version = workload.model.rules_version;
        outcomes.extend(workload.model.outcomes.into_iter().map(|outcome| (version, outcome)));
    });
    for expected in [0, 2].into_iter().flat_map(|it| [(it, (1, -125)), (it, (5, -125))]) {
        assert!(outcomes.contains(&expected), "the workload never led to {expected:?}");
    }
}

/// Edits a snapshot, since reaching these numbers by writing would take billions of entries.
fn near_the_limits(state: &State, path: &str, zxid: i64, count: i32) -> State {
    let old = state.tree().get(path).unwrap();
    let mut new = old.with_content(Content { version: count, ..old.content() });
    new.set_counters(Counters { aversion: count, created_children: count, ..old.counters() });
    let record = |node: &Node| {
        let times =
            [node.czxid().0, node.mzxid().0, node.counters().pzxid.0, node.ctime(), node.mtime()];
        let counts = [node.version(), node.counters().aversion, node.counters().created_children];
        [times.map(i64::to_le_bytes).as_flattened(), counts.map(i32::to_le_bytes).as_flattened()]
            .concat()
    };
    let prologue = |zxid: i64| [state.applied().term as i64, zxid].map(i64::to_le_bytes).concat();
    let digest = state.digest().wrapping_sub(old.digest()).wrapping_add(new.digest());
    let digest = digest.wrapping_add((zxid - state.zxid().0) as u64);
    let edits = [
        (prologue(state.zxid().0), prologue(zxid)),
        (record(old), record(&new)),
        (state.digest().to_le_bytes().into(), digest.to_le_bytes().into()),
    ];
    decode(Encoder::new(state).zip(0u32..).map(|(mut chunk, number)| {
        // The prologue's small numbers may occur again among the sessions.
        for (from, to) in &edits[usize::from(number > 0)..] {
            if let Some(at) = chunk.windows(from.len()).position(|window| window == from) {
                chunk[at..][..to.len()].copy_from_slice(to);
            }
        }
        let checksum = crc32c::crc32c(&[&number.to_le_bytes(), &chunk[8..]].concat());
        chunk[4..8].copy_from_slice(&checksum.to_le_bytes());
        chunk
    }))
}

#[test]
fn counters_overflow_as_in_the_model() {
    let (mut stuck, mut wrapped) = (0, 0);
    for_seeds(20, |rng| {
        let (mut workload, mut state) = (Workload::new(rng), standalone());
        while state.tree().get("/").unwrap().mzxid() == Zxid(0) {
            state.apply(&workload.next_entry(), None).unwrap();
        }
        let (zxid, count) = (state.zxid().0 | 0xffff_fffc, i32::MAX - 1);
        let root = workload.model.nodes.get_mut("/").unwrap();
        (root.stat.version, root.stat.aversion, root.counter) = (count, count, count);
        workload.model.zxid = zxid;
        check(&mut workload, near_the_limits(&state, "/", zxid, count), 100);
        let model = &workload.model;
        stuck += model.nodes.keys().filter(|path| path.ends_with("2147483647")).count();
        wrapped += usize::from(model.stat("/").version < 0);
    });
    assert!(stuck > 0 && wrapped > 0, "the workload never reached the limits");
}

/// The next entry, with requests from the first session. The first entry opens that.
fn entry_of(state: &State, directive: Directive, bodies: &[Vec<u8>], sent: &mut u64) -> Entry {
    let switches = Switches::default().with(Switches::TTL_NODES, true);
    let mut batch = batch(switches.with(Switches::RECONFIG, true).with(Switches::SKIP_ACL, true));
    batch.handshakes.extend((state.applied().index == 0).then(|| handshake(1)));
    batch.callers.push(caller(FIRST_SESSION));
    for body in bodies {
        batch.push(*sent, body);
        *sent += 1;
    }
    entry(state.applied().index + 1, 1, START_MS, directive, batch)
}

/// Keeps the header whole, as a shard passes on no request without one.
fn mangle(body: &mut Vec<u8>, rng: &mut Rng) {
    for _ in 0..rng.u8(..3) {
        let at = rng.usize(4..body.len());
        match rng.u8(..5) {
            0 => body.truncate(at.max(8)),
            1 => body[at] = rng.u8(..),
            2 => body.extend((0..20).map(|_| rng.u8(..))),
            3 => body[4..8].copy_from_slice(&rng.i32(0..23).to_be_bytes()),
            _ => {
                let claim = pick(rng, &[i32::MIN, -2, -1, 0, 1, i32::MAX]).to_be_bytes();
                body.iter_mut().skip(at).zip(claim).for_each(|(byte, new)| *byte = new);
            }
        }
    }
}

#[test]
fn any_request_bytes_get_one_reply_and_an_error_changes_nothing() {
    for_seeds(20, |rng| {
        let (mut workload, mut state, mut sent) = (Workload::new(rng), standalone(), 0);
        let mut replica = state.tree().clone();
        for _ in 0..1000 {
            let mut body = body(&workload.request(), 1);
            mangle(&mut body, &mut workload.rng);
            if body[4..8] == OpCode::CloseSession.code().to_be_bytes() {
                continue;
            }
            let digest_before = state.tree_digest();
            let entry = entry_of(&state, Directive::None, &[body], &mut sent);
            let list = state.apply(&entry, Some(PROCESS)).unwrap();
            follow(&mut replica, &list);
            let Some(Seen::Reply(_, reply)) = seen_in(&list).pop() else { panic!("no reply") };
            assert_eq!(reply, list.replies);
            if reply[16..20] != [0; 4] {
                assert_eq!((reply.len(), state.tree_digest()), (20, digest_before));
            }
        }
        assert_same_tree(&replica, state.tree());
        assert_same_state(&decode(Encoder::new(&state)), &state);
    });
}

#[test]
fn a_wide_and_deep_state_survives_a_snapshot_of_many_chunks() {
    let (mut state, data) = (standalone(), vec![7; 300_000]);
    let paths =
        (1..500).map(|depth| "/d".repeat(depth)).chain((0..4000).map(|n| format!("/d/{n}")));
    let request = |write| body(&Request::Write(write), 1);
    let creates =
        paths.map(|path| body(&Request::Write(Write::Create(create(&path, OpCode::Create, 0))), 1));
    let bodies: Vec<_> = creates.chain([request(set_data("/d/d", &data))]).collect();
    state.apply(&entry_of(&state, Directive::None, &bodies, &mut 0), None).unwrap();
    let mut crowd = batch(Switches::default());
    crowd.handshakes.extend((2..=5000).map(handshake));
    state.apply(&entry(2, 1, START_MS, Directive::None, crowd), None).unwrap();

    assert_eq!((state.tree().totals().nodes, state.sessions().count()), (4503, 5000));
    let chunks: Vec<_> = Encoder::new(&state).collect();
    assert!(chunks.len() >= 7, "sessions and nodes must each span chunks");
    assert_same_state(&decode(chunks), &state);
}

#[test]
fn a_seed_ends_every_session_and_leaps_past_zxids_that_clients_may_have_seen() {
    let (mut state, mut sent) = (standalone(), 0);
    let creates = [("/kept", 0), ("/lock", 1)].map(|(path, flags)| {
        body(&Request::Write(Write::Create(create(path, OpCode::Create, flags))), 1)
    });
    state.apply(&entry_of(&state, Directive::None, &creates, &mut sent), None).unwrap();
    let members = members(&[1, 2]);
    let seed = Directive::SeedAt {
        lone: LoneVoter { voter: members[1].id, members }.into(),
        epoch: 10_000,
    };
    let list = state.apply(&entry_of(&state, seed, &[], &mut sent), None).unwrap();

    let expected = [
        Seen::Begin(0x2710_0000_0000),
        Seen::Begin(0x2710_0000_0001),
        Seen::Deleted("/lock".into()),
        Seen::Ended(FIRST_SESSION),
        Seen::Begin(0x2710_0000_0002),
        Seen::DataSet("/zookeeper/config".into()),
    ];
    assert_eq!(seen_in(&list), expected);
    assert_eq!(state.membership().voters.iter().map(|id| id.0).collect::<Vec<_>>(), [2]);
    assert!(state.tree().get("/kept").is_some());
}
