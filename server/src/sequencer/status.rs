//! What the sequencer tells the four-letter words and the admin server.

use std::time::Duration;

use ringkeeper_protocol::{SessionId, Zxid};
use ringkeeper_storage::membership::{MemberId, Membership};
use ringkeeper_storage::tree::{NodePath, Totals};

use super::Sequencer;
use super::measures::Measures;
use crate::messages::Mode;
use crate::shard::report::Inquiry;
use crate::time::Moment;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Standalone,
    Leader,
    Follower,
    Observer,
    ReadOnly,
}

impl Role {
    pub fn name(self) -> &'static str {
        match self {
            Role::Standalone => "standalone",
            Role::Leader => "leader",
            Role::Follower => "follower",
            Role::Observer => "observer",
            Role::ReadOnly => "read-only",
        }
    }
}

#[derive(Debug)]
pub struct Status {
    /// `None` while the server cannot serve.
    pub role: Option<Role>,
    /// Why it cannot commit a write.
    pub why_not_ready: Option<&'static str>,
    /// It takes no session, and lacks only a place in the membership.
    pub awaits_roll: bool,
    /// How its file differs from the voters that count, and what is awaited.
    pub disagreement: Option<String>,
    pub zxid: Zxid,
    pub totals: Totals,
    pub session_count: usize,
    pub tree_digest: u64,
    pub digest_history: Vec<(Zxid, u64)>,
    pub membership: Membership,
    pub leader: Option<MemberId>,
    pub term: u64,
    pub leading: Option<Leading>,
    /// The other members that are connected. A leader knows how many entries each one lacks.
    pub links: Vec<(MemberId, Option<u64>)>,
    pub measures: Box<Measures>,
    /// Only for [`Inquiry::Sessions`], and the first only on a leader.
    pub expiries: Vec<(Moment, SessionId)>,
    pub ephemerals: Vec<(SessionId, Vec<NodePath>)>,
}

#[derive(Debug, Default)]
pub struct Leading {
    pub uptime: Duration,
    pub learners: usize,
    pub synced_followers: usize,
    pub synced_non_voting_followers: usize,
    pub synced_observers: usize,
    pub pending_syncs: usize,
    pub sizes: Option<ProposalSizes>,
}

#[derive(Clone, Copy, Debug)]
pub struct ProposalSizes {
    pub last: usize,
    pub min: usize,
    pub max: usize,
}

impl ProposalSizes {
    pub(super) fn after(before: Option<Self>, last: usize) -> Self {
        let (min, max) =
            before.map_or((last, last), |before| (before.min.min(last), before.max.max(last)));
        ProposalSizes { last, min, max }
    }
}

impl Sequencer {
    pub fn role(&self, now: Moment) -> Option<Role> {
        let is_observer = self.is_observer();
        match self.lease.service.mode {
            _ if self.config.ensemble.is_none() => {
                self.is_established().then_some(Role::Standalone)
            }
            Mode::ReadOnly => Some(Role::ReadOnly),
            Mode::Down => None,
            Mode::Up if !self.lease.is_within(self.elections.timeout * 2, now) => None,
            Mode::Up if self.consensus.is_leader() => self.is_established().then_some(Role::Leader),
            Mode::Up => self
                .consensus
                .leader()
                .map(|_| if is_observer { Role::Observer } else { Role::Follower }),
        }
    }

    pub fn status(&self, inquiry: Inquiry, now: Moment) -> Status {
        let (tree, wants_sessions) = (self.state.tree(), inquiry == Inquiry::Sessions);
        let owners = tree.owners().take_while(|_| wants_sessions);
        let expiry = self.leadership.as_ref().filter(|_| wants_sessions).map(|it| &it.expiry);
        let linked = self.peers.keys().copied().filter(|&id| self.is_joined(id));
        Status {
            role: self.role(now),
            why_not_ready: self.why_not_ready(now),
            awaits_roll: self.awaits_roll(now),
            disagreement: self.disagreement(),
            zxid: self.state.zxid(),
            totals: tree.totals(),
            session_count: self.state.sessions().count(),
            tree_digest: self.state.tree_digest(),
            digest_history: self.audits.history.iter().copied().collect(),
            membership: self.state.membership().clone(),
            leader: self.consensus.leader(),
            term: self.consensus.term(),
            leading: self.leading(now),
            links: linked.map(|id| (id, self.lag_of(id))).collect(),
            measures: self.measures.clone(),
            expiries: expiry.map(|expiry| expiry.schedule()).unwrap_or_default(),
            ephemerals: owners.map(|id| (id, tree.ephemerals_of(id).cloned().collect())).collect(),
        }
    }

    fn lag_of(&self, member: MemberId) -> Option<u64> {
        let progress = self.consensus.progress(member).filter(|_| self.leadership.is_some())?;
        Some(self.consensus.committed().saturating_sub(progress.matched))
    }

    fn leading(&self, now: Moment) -> Option<Leading> {
        let leadership = self.leadership.as_ref().filter(|_| self.config.ensemble.is_some())?;
        let mut leading = Leading {
            uptime: now - leadership.since,
            sizes: leadership.sizes,
            ..Leading::default()
        };
        let membership = self.state.membership();
        for &id in self.peers.keys().filter(|&&id| self.is_joined(id)) {
            leading.learners += 1;
            *match membership.member(id) {
                _ if !self.is_synced(id) => &mut leading.pending_syncs,
                _ if membership.votes(id) => &mut leading.synced_followers,
                Some(member) if member.is_observer => &mut leading.synced_observers,
                _ => &mut leading.synced_non_voting_followers,
            } += 1;
        }
        Some(leading)
    }
}
