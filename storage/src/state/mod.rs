//! The one writable state, and the one function that changes it.

mod apply;
mod base;
pub mod epochs;
pub(crate) mod indexer;
mod limits;
pub(crate) mod nodes;
mod quotas;
mod requester;
mod sessions;
mod subtrees;
mod terms;
mod transaction;
mod trie;
mod writes;

use std::cmp::Ordering;
use std::ops::Bound;

use ringkeeper_protocol::Zxid;
use rkyv::{Archive, Deserialize, Serialize};

pub use apply::ApplyError;
pub use base::BASE_POSITION;
pub use limits::{Limit, OverLimit};
use nodes::Nodes;
pub use quotas::Excess;
pub use sessions::{Session, Sessions};
pub use terms::Outline;
use terms::Terms;

use crate::membership::{ClusterId, Founding, Member, Membership};
use crate::tree::{Node, Tree};

/// A place in the Raft log.
#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    pub index: u64,
    pub term: u64,
}

/// As Raft compares the ends of two logs.
impl Ord for Position {
    fn cmp(&self, other: &Self) -> Ordering {
        (self.term, self.index).cmp(&(other.term, other.index))
    }
}

impl PartialOrd for Position {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// What the state keeps of the cluster's past. No digest covers it, since a snapshot of format 1
/// has none.
#[derive(Archive, Serialize, Deserialize, Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Past {
    terms: Terms,
    /// The members that have been removed, while their votes still count.
    departing: Vec<Member>,
    /// The last version of the membership that came from `server.N` lines, and not from a reconfig.
    filed_version: i64,
}

/// The tree, the sessions and the membership, which are equal on every member.
#[derive(Clone, Debug)]
pub struct State {
    pub(crate) lineage: ClusterId,
    pub(crate) rules_version: u32,
    pub(crate) applied: Position,
    pub(crate) zxid: Zxid,
    pub(crate) membership: Membership,
    pub(crate) sessions: Sessions,
    pub(crate) nodes: Nodes,
    pub(crate) past: Past,
}

impl State {
    /// The state before a cluster's first entry.
    pub fn founded(founding: &Founding) -> Self {
        State::genesis(founding.lineage, founding.membership.clone())
    }

    /// Stands in while a member belongs to no cluster yet. No entry is ever applied to it.
    pub fn unfounded() -> Self {
        State::genesis(ClusterId::default(), Membership::of(Vec::new()))
    }

    fn genesis(lineage: ClusterId, membership: Membership) -> Self {
        State {
            lineage,
            rules_version: 1,
            applied: Position::default(),
            zxid: Zxid::start_of_epoch(if membership.is_standalone() { 0 } else { 1 }),
            nodes: Nodes::built_in(&membership.text()),
            sessions: Sessions::default(),
            past: Past::default(),
            membership,
        }
    }

    pub fn applied(&self) -> Position {
        self.applied
    }

    pub fn zxid(&self) -> Zxid {
        self.zxid
    }

    pub fn rules_version(&self) -> u32 {
        self.rules_version
    }

    pub fn membership(&self) -> &Membership {
        &self.membership
    }

    /// The voters that [`Self::membership`] has no line for.
    pub fn departing(&self) -> &[Member] {
        &self.past.departing
    }

    /// Whether a reconfig made the present membership of the cluster that began with `founding`.
    pub fn is_reconfigured(&self, founding: &Founding) -> bool {
        ![founding.membership.version, self.past.filed_version].contains(&self.membership.version)
    }

    /// Makes `next` the membership. The present voters count too until [`Self::leave_joint`].
    fn enter_joint(&mut self, mut next: Membership) {
        let current = &self.membership;
        if next.voters != current.voters {
            next.outgoing = current.voters.clone();
        }
        let lines = current.members.iter().chain(&self.past.departing);
        let departing = lines.filter(|line| next.votes(line.id) && next.member(line.id).is_none());
        self.past.departing = departing.cloned().collect();
        self.membership = next;
    }

    fn leave_joint(&mut self) {
        self.membership.outgoing.clear();
        self.past.departing.retain(|line| self.membership.votes(line.id));
    }

    /// Of the entries that have been applied.
    pub fn outline(&self) -> Outline {
        Outline { terms: self.past.terms.clone(), last: self.applied }
    }

    pub fn sessions(&self) -> &Sessions {
        &self.sessions
    }

    pub fn tree(&self) -> &Tree {
        &self.nodes.tree
    }

    /// Equal for equal trees.
    pub fn tree_digest(&self) -> u64 {
        self.nodes.digest
    }

    /// Equal on all members that have applied the same entries. Visits every session.
    pub fn digest(&self) -> u64 {
        self.nodes.digest.wrapping_add(self.sessions.digest()).wrapping_add(self.zxid.0 as u64)
    }

    /// The containers and TTL nodes without children whose paths sort after `after`.
    pub fn reapable(&self, after: &str) -> impl Iterator<Item = &Node> {
        let paths = self.nodes.reapable.range::<str, _>((Bound::Excluded(after), Bound::Unbounded));
        paths.filter_map(|path| self.nodes.tree.get(path))
    }
}
