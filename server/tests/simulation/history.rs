//! What clients were told and servers applied, with the checks that need not wait for the end.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use ringkeeper::messages::Feed;
use ringkeeper_protocol::{SessionId, Zxid};
use ringkeeper_storage::changes::Change;

use crate::faults::Profile;
use crate::queue::{Grant, Queue};
use crate::world::{MS, Time};

pub const KEYS: [&str; 3] = ["/a", "/b", "/c"];

/// Several times what a write takes when all is calm, and well below any timer's period.
const PROMPT: Time = 25 * MS;

/// How often each thing of note happened.
pub type Tally = BTreeMap<&'static str, u64>;

/// Also the value that the write stores.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct WriteId {
    pub client: usize,
    pub number: u32,
}

impl WriteId {
    pub fn parse(text: &str) -> Option<WriteId> {
        let (client, number) = text.split_once('.')?;
        Some(WriteId { client: client.parse().ok()?, number: number.parse().ok()? })
    }
}

impl fmt::Display for WriteId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.client, self.number)
    }
}

/// A write, and when it was acknowledged, if ever.
pub struct WriteRecord {
    pub key: usize,
    pub sent_at: Time,
    pub acknowledged: Option<(Time, Zxid)>,
}

/// A read, and what it saw.
#[derive(Debug)]
pub struct ReadRecord {
    pub key: usize,
    pub value: Option<WriteId>,
    pub zxid: Zxid,
    pub synced_at: Option<Time>,
    pub answered_at: Time,
}

/// All that the checks know of a run.
pub struct History {
    pub profile: Profile,
    pub tally: Tally,
    pub writes: BTreeMap<WriteId, WriteRecord>,
    /// When each write's audit line was flushed. `None` if the servers keep no audit log.
    pub audited: Option<BTreeMap<WriteId, Time>>,
    pub reads: Vec<ReadRecord>,
    /// For each server, the last write that a client has heard it acknowledge.
    pub acknowledged: BTreeMap<usize, Zxid>,
    pub queue: Queue,
    /// A digest of each transaction, as the first server to apply it had it, and when.
    transactions: BTreeMap<Zxid, (u64, Time)>,
    /// Of clients that have not died.
    pub live_sessions: BTreeSet<SessionId>,
    ended_sessions: BTreeSet<SessionId>,
    session_wires: BTreeSet<usize>,
    /// A frozen or unpowered server cannot warn its clients, so until then one may wrongly
    /// believe that it holds the lock.
    pub unwarned_until: Time,
}

impl History {
    pub fn new(profile: Profile, is_audited: bool) -> Self {
        let (tally, writes, reads, queue, transactions) = Default::default();
        let (live_sessions, ended_sessions, session_wires, unwarned_until) = Default::default();
        History {
            profile,
            tally,
            writes,
            audited: is_audited.then(BTreeMap::new),
            reads,
            acknowledged: BTreeMap::new(),
            queue,
            transactions,
            live_sessions,
            ended_sessions,
            session_wires,
            unwarned_until,
        }
    }

    pub fn count(&mut self, what: &'static str) {
        *self.tally.entry(what).or_default() += 1;
    }

    pub fn observe(&mut self, feed: &Feed, now: Time) {
        let list = match feed {
            Feed::Changes(list) => list,
            Feed::Replace { tree, zxid } => return self.queue.load(tree, *zxid),
            Feed::Service(_) => return,
            Feed::Moved(_) => return self.count("moves between cores"),
        };
        for transaction in list.changes.chunk_by(|_, next| !matches!(next, Change::Begin(_))) {
            let [Change::Begin(zxid), changes @ ..] = transaction else { continue };
            self.queue.follow(*zxid, changes);
            let digest =
                changes.iter().fold(0u64, |digest, change| digest.wrapping_add(self.note(change)));
            assert_eq!(
                self.transactions.entry(*zxid).or_insert((digest, now)).0,
                digest,
                "servers differ on {zxid}"
            );
        }
    }

    fn note(&mut self, change: &Change) -> u64 {
        match change {
            Change::Created(node) | Change::DataSet(node) | Change::Updated(node) => {
                return node.digest();
            }
            Change::SessionEnded(session) if self.ended_sessions.insert(*session) => {
                self.count("expiries");
                let is_excused =
                    self.profile == Profile::Chaos || !self.live_sessions.contains(session);
                assert!(
                    is_excused,
                    "live session {session} expired, under {:?} alone",
                    self.profile
                );
            }
            _ => {}
        }
        0
    }

    pub fn flushed_audit_lines(&mut self, lines: &str, now: Time) {
        for marker in lines.split("znode=/writes/").skip(1) {
            let id = marker.split('_').next().and_then(WriteId::parse).unwrap();
            let audited = self.audited.as_mut().expect("the audit log is off");
            assert_eq!(audited.insert(id, now), None, "write {id} has two audit lines");
            self.count("audit lines");
        }
    }

    /// A reply or an event has arrived, whose cause lay at `since`.
    pub fn check_delay(&mut self, since: Time, now: Time) {
        if self.profile == Profile::Calm {
            self.count("prompt answers");
            assert!(now - since <= PROMPT, "an answer took {} µs with no fault", now - since);
        }
    }

    pub fn notified(&mut self, zxid: Zxid, now: Time) {
        self.check_delay(self.transactions[&zxid].1, now);
    }

    pub fn connected(&mut self, session: SessionId, wire: usize) {
        self.live_sessions.insert(session);
        self.session_wires.insert(wire);
    }

    pub fn told_of_expiry(&mut self, session: SessionId) {
        assert_eq!(self.profile, Profile::Chaos, "live session {session} was reported as expired");
        self.live_sessions.remove(&session);
    }

    pub fn closed_by_server(&mut self, wire: usize) {
        let is_excused = self.profile > Profile::Elections || !self.session_wires.contains(&wire);
        assert!(is_excused, "an election disconnected a client of a surviving server");
    }

    pub fn grant(&mut self, grant: Grant<'_>, now: Time) {
        self.count("grants");
        if self.queue.grant(grant, now < self.unwarned_until) {
            self.count("early grants");
        }
    }
}
