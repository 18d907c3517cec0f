//! What must be true once the faults have stopped.

use std::collections::BTreeMap;

use ringkeeper_protocol::{Zxid, path};
use ringkeeper_storage::membership::{MemberId, Membership};
use ringkeeper_storage::tree::Node;
use ringkeeper_storage::{State, store};
use todc_utils::linearizability::WGLChecker;
use todc_utils::linearizability::history::{Action, History as Operations};
use todc_utils::specifications::Specification;

use crate::history::{History, KEYS, WriteId};
use crate::world::{Time, World};

impl World {
    pub fn state_of(&self, index: usize) -> Option<&State> {
        Some(self.servers[index].process.as_ref()?.sequencer().state())
    }

    fn states(&self) -> impl Iterator<Item = &State> {
        let listed = (0..self.servers.len()).filter(|&index| !self.is_left_out(index));
        listed.filter_map(|index| self.state_of(index))
    }

    /// Whether this is the stranger, and every other server runs and has no line for it.
    pub fn is_left_out(&self, index: usize) -> bool {
        let lacks_it = |state: &State| state.membership().member(MemberId(index as u64)).is_none();
        let is_unlisted = || (0..index).all(|other| self.state_of(other).is_some_and(lacks_it));
        self.stranger == Some(index) && (!self.is_stranger_invited || is_unlisted())
    }

    /// Every client must write and get the lock again, which takes dead holders' expiry too.
    pub fn lacking_progress(&self, since: Time) -> Option<String> {
        let mut live = self.clients.iter().filter(|client| !client.is_dead);
        let stuck = live.find(|client| client.wrote_at.min(client.lock.granted_at) < since);
        stuck.map(|client| format!("client {} has not both written and held the lock", client.id))
    }

    pub fn lacking_agreement(&self) -> Option<String> {
        let now = self.outside.now;
        let is_serving = |index: &usize| {
            let process = self.servers[*index].process.as_ref();
            process.is_some_and(|one| one.has_caught_up(now) || self.is_left_out(*index))
        };
        if let Some(index) = (0..self.servers.len()).find(|index| !is_serving(index)) {
            return Some(format!("server {index} does not serve"));
        }
        if let Some(client) = self.clients.iter().find(|client| !client.is_quiet()) {
            return Some(format!("client {} still waits", client.id));
        }
        let first = self.states().next()?;
        if self.states().any(|state| state.applied() != first.applied()) {
            return Some("the servers have applied different entries".into());
        }
        let Membership { voters, outgoing, .. } = first.membership();
        if self.roll.is_some() && (voters.len(), outgoing.len()) != (self.servers.len(), 0) {
            return Some(format!("the files list every server, and the voters are {voters:?}"));
        }
        let sessions: Vec<_> = first.sessions().sorted().into_iter().map(|(id, _)| id).collect();
        let live = &self.outside.history.live_sessions;
        (!sessions.iter().eq(live))
            .then(|| format!("the sessions are {sessions:?}, and not the live {live:?}"))
    }

    pub fn check_outcome(&self) {
        let (first, history) = (self.states().next().unwrap(), &self.outside.history);
        for state in self.states() {
            assert!(all_nodes(state) == all_nodes(first), "the servers' trees differ");
            assert_eq!((state.digest(), state.membership()), (first.digest(), first.membership()));
        }
        if let Some(stranger) = self.stranger.filter(|_| !self.is_stranger_invited) {
            let found = store::read(&self.servers[stranger].files()).unwrap();
            assert_eq!(found.map_or(0, |it| it.summary.last.index), 0, "a stranger got data");
        }
        for path in &self.inherited {
            assert!(first.tree().get(path).is_some(), "ZooKeeper had committed {path}");
        }
        let applied = applied_writes(first);
        check_writes(history, &applied);
        check_reads(history, &applied);
        check_grants(history, &applied);
        for (key, path) in KEYS.iter().enumerate() {
            assert!(
                is_linearizable(history, &applied, key),
                "the history of {path} is not linearizable"
            );
        }
    }
}

fn all_nodes(state: &State) -> Vec<&Node> {
    let (mut all, mut visited) = (vec![state.tree().get("/").unwrap()], 0);
    while let Some(&node) = all.get(visited) {
        all.extend(state.tree().children_of(node));
        visited += 1;
    }
    all
}

fn applied_writes(state: &State) -> BTreeMap<WriteId, Zxid> {
    let mut applied = BTreeMap::new();
    for marker in state.tree().children_of(state.tree().get("/writes").unwrap()) {
        let id = path::name(marker.path()).split('_').next().and_then(WriteId::parse).unwrap();
        assert_eq!(applied.insert(id, marker.czxid()), None, "write {id} was applied twice");
    }
    applied
}

fn check_writes(history: &History, applied: &BTreeMap<WriteId, Zxid>) {
    for (id, write) in &history.writes {
        if let Some((answered_at, zxid)) = write.acknowledged {
            assert_eq!(applied.get(id), Some(&zxid), "acknowledged write {id} was lost or moved");
            let has_line =
                |lines: &BTreeMap<_, _>| lines.get(id).is_some_and(|at| *at <= answered_at);
            assert!(
                history.audited.as_ref().is_none_or(has_line),
                "write {id} was acknowledged before its audit line was flushed"
            );
        }
    }
    for ((a, a_zxid), (b, b_zxid)) in applied.iter().zip(applied.iter().skip(1)) {
        assert!(a.client != b.client || a_zxid < b_zxid, "write {b} was applied before {a}");
    }
}

/// Every read shows the tree exactly as of the zxid in its reply.
fn check_reads(history: &History, applied: &BTreeMap<WriteId, Zxid>) {
    let by_key: BTreeMap<_, _> =
        applied.iter().map(|(id, zxid)| ((history.writes[id].key, *zxid), *id)).collect();
    for read in &history.reads {
        let latest = by_key.range((read.key, Zxid(0))..=(read.key, read.zxid)).next_back();
        assert_eq!(
            read.value,
            latest.map(|(_, id)| *id),
            "{read:?} shows another state than its zxid's"
        );
    }
}

/// A holder sees all that earlier ones had sent before their releases, if it took effect at all.
fn check_grants(history: &History, applied: &BTreeMap<WriteId, Zxid>) {
    for (last, granted_at) in &history.queue.must_precede {
        let write = applied.range(WriteId { number: 0, ..*last }..=*last).next_back();
        write.inspect(|(id, zxid)| {
            assert!(
                *zxid <= granted_at,
                "write {id} came after the next holder's grant at {granted_at}"
            )
        });
    }
}

/// What a client did to one key.
#[derive(Clone, Copy, Debug)]
enum Operation {
    Write(WriteId),
    Read(Option<WriteId>),
}

/// The sequential behaviour that each key's history must be equal to.
struct Register;

impl Specification for Register {
    type State = Option<WriteId>;
    type Operation = Operation;

    fn init() -> Self::State {
        None
    }

    fn apply(operation: &Operation, state: &Self::State) -> (bool, Self::State) {
        match *operation {
            Operation::Write(id) => (true, Some(id)),
            Operation::Read(value) => (value == *state, *state),
        }
    }
}

/// Of writes, and of reads that follow a sync. A write that was never answered counts if some
/// read saw it, and may then have taken effect at any time after it was sent.
fn is_linearizable(history: &History, applied: &BTreeMap<WriteId, Zxid>, key: usize) -> bool {
    let reads = history.reads.iter().filter(|read| read.key == key);
    let reads: Vec<_> =
        reads.filter_map(|read| Some((read.synced_at?, read.answered_at, read.value))).collect();
    let writes =
        history.writes.iter().filter(|(id, write)| write.key == key && applied.contains_key(id));
    let writes = writes.filter_map(|(&id, write)| {
        let first_seen = || reads.iter().filter(|read| read.2 == Some(id)).map(|read| read.1).min();
        Some((
            write.sent_at,
            write.acknowledged.map(|(at, _)| at).or_else(first_seen)?,
            Operation::Write(id),
        ))
    });
    let operations =
        writes.chain(reads.iter().map(|&(from, to, value)| (from, to, Operation::Read(value))));
    let mut actions = Vec::new();
    for (process, (from, to, operation)) in operations.enumerate() {
        actions.push(((from, false), (process, Action::Call(operation))));
        actions.push(((to, true), (process, Action::Response(operation))));
    }
    actions.sort_by_key(|(when, _)| *when);
    let actions: Vec<_> = actions.into_iter().map(|(_, action)| action).collect();
    actions.is_empty() || WGLChecker::<Register>::is_linearizable(Operations::from_actions(actions))
}
