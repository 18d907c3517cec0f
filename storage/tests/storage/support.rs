//! Seeds, and short ways to write entries and to look at a state.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;
use ringkeeper_protocol::{Acl, Create, OpCode, Request, SessionId, Write, Zxid};
use ringkeeper_storage::access::Identity;
use ringkeeper_storage::command::{
    Batch, Caller, ConnectionId, Directive, Entry, Handshake, Origin, ProcessId, ShardId, Stamp,
    Switches,
};
use ringkeeper_storage::membership::{
    ClusterId, DiskId, Endpoint, Enrolment, Founding, Member, MemberId, Membership,
};
use ringkeeper_storage::snapshot::Decoder;
use ringkeeper_storage::tree::Node;
use ringkeeper_storage::{State, Tree};

pub const PROCESS: ProcessId = ProcessId(7);
pub const START_MS: i64 = 1_700_000_000_000;
/// The id that member 1 gives to a first session opened at [`START_MS`].
pub const FIRST_SESSION: i64 = 0x018b_cfe5_6800_0001;

/// Runs `test` once for each seed, and names the one that fails.
pub fn for_seeds(count: u64, mut test: impl FnMut(Rng)) {
    let asked = std::env::var("RINGKEEPER_SEEDS").map(|count| count.parse().unwrap());
    for seed in 0..asked.unwrap_or(count) {
        let outcome = catch_unwind(AssertUnwindSafe(|| test(Rng::with_seed(seed))));
        assert!(outcome.is_ok(), "seed {seed} failed");
    }
}

pub fn one_in(rng: &mut Rng, cases: u32) -> bool {
    rng.u32(..cases) == 0
}

pub fn pick<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    rng.choice(choices).unwrap().clone()
}

pub fn members(ids: &[u64]) -> Vec<Member> {
    let member = |&id| Member {
        id: MemberId(id),
        peer: Endpoint { host: format!("zk{id}"), port: 2888 },
        election_port: 3888,
        is_observer: false,
        client: None,
    };
    ids.iter().map(member).collect()
}

pub fn founding(membership: Membership) -> Founding {
    let disks = membership.voters.iter().map(|&id| (id, DiskId(id.0))).collect();
    Founding { cluster: ClusterId(0xc1), lineage: ClusterId(0xc1), membership, disks }
}

pub fn enrolment(founding: Founding) -> Enrolment {
    let founding = Some(founding);
    Enrolment { member: Some(MemberId(1)), disk: DiskId(1), founding, votes_from: Some(0) }
}

pub fn batch(switches: Switches) -> Batch {
    Batch::new(
        Origin { session_prefix: 1, process: PROCESS, shard: ShardId(0), number: 0 },
        switches,
    )
}

/// Asks for a new session, with a password made from `number`.
pub fn handshake(number: u64) -> Handshake {
    Handshake {
        connection: ConnectionId(number),
        session: SessionId::NONE,
        password: [number.to_le_bytes(); 4].as_flattened().try_into().unwrap(),
        timeout_ms: 30_000,
        last_zxid_seen: Zxid(0),
        nonce: number,
    }
}

pub fn caller(session: i64) -> Caller {
    let identity = Identity::anonymous(Ipv4Addr::LOCALHOST.into());
    Caller { connection: ConnectionId(1), session: SessionId(session), generation: 0, identity }
}

pub fn create<'a>(path: &'a str, opcode: OpCode, flags: i32) -> Create<'a> {
    let (path, acl) = (Some(path.into()), Some(vec![Acl::open()]));
    Create { opcode, path, data: None, acl, flags, ttl_ms: -1 }
}

pub fn set_data<'a>(path: &'a str, data: &'a [u8]) -> Write<'a> {
    Write::SetData { path: Some(path.into()), data: Some(data), version: -1 }
}

/// A request as the log holds it.
pub fn body(request: &Request<'_>, xid: i32) -> Vec<u8> {
    let mut frame = Vec::new();
    request.encode_frame(xid, &mut frame);
    frame.split_off(4)
}

pub fn entry(index: u64, term: u64, time_ms: i64, directive: Directive, mut batch: Batch) -> Entry {
    let stamp = Stamp { time_ms, directive }.encode();
    let batch = if batch.is_empty() { Default::default() } else { batch.take() };
    Entry { index, term, changes_voters: false, stamp, batch }
}

/// Every node, found by following the lists of children.
pub fn nodes(tree: &Tree) -> BTreeMap<String, Node> {
    let found = BTreeMap::from_iter(tree.subtree("/").map(|it| (it.path().into(), it.clone())));
    assert_eq!(found.len(), tree.totals().nodes, "some node is not listed by its parent");
    found
}

pub fn assert_same_tree(left: &Tree, right: &Tree) {
    let owned = |tree: &Tree| -> Vec<_> {
        let of = |owner| tree.ephemerals_of(owner).map(move |node| (owner, node.clone()));
        tree.owners().flat_map(of).collect()
    };
    assert_eq!(nodes(left), nodes(right));
    assert_eq!((left.totals(), owned(left)), (right.totals(), owned(right)));
}

pub fn assert_same_state(left: &State, right: &State) {
    let rest = |state: &State| {
        let reapable: Vec<_> = state.reapable("").cloned().collect();
        let numbers = (state.applied(), state.zxid(), state.rules_version(), state.digest());
        (numbers, state.membership().clone(), state.sessions().sorted(), reapable)
    };
    assert_same_tree(left.tree(), right.tree());
    assert_eq!(rest(left), rest(right));
}

pub fn decode(chunks: impl IntoIterator<Item = Vec<u8>>) -> State {
    let mut decoder = Decoder::default();
    chunks.into_iter().find_map(|chunk| decoder.push(&chunk).unwrap()).expect("a footer")
}
