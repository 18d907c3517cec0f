//! Whether this member may call itself healthy, and what it awaits if not.

use ringkeeper_storage::State;
use ringkeeper_storage::membership::{Member, MemberId, participants};

use super::lease::{Fitness, Lease};
use super::proposer::Proposer;
use crate::cluster::Cluster;
use crate::config::Config;
use crate::messages::Mode;
use crate::report::status::{Leading, Role};
use crate::time::Moment;

const ADD_BY_RECONFIG: &str = "add it with rkcli reconfig -add, which needs reconfigEnabled=true";

/// A look at the sequencer's parts, at one moment.
pub(super) struct Health<'a> {
    pub config: &'a Config,
    pub state: &'a State,
    pub cluster: &'a Cluster,
    pub lease: &'a Lease,
    pub now: Moment,
}

impl Health<'_> {
    fn own_line(&self) -> Option<&Member> {
        self.state.membership().member(self.config.me())
    }

    /// By the membership if that has a line for this member, and else by its own file.
    fn is_observer(&self) -> bool {
        let filed = || self.config.ensemble.as_ref().map(|ensemble| ensemble.own_line());
        self.own_line().or_else(filed).is_some_and(|line| line.is_observer)
    }

    /// A member that is meant to vote serves only once it would count in an election, or an
    /// operator would stop the next one too soon. One that a reconfig removes may go on serving.
    pub fn fitness(&self) -> Fitness {
        let (membership, votes_from) =
            (self.state.membership(), self.cluster.enrolment().votes_from);
        let is_removed = || self.own_line().is_none() && self.lease.mode() == Mode::Up;
        let has_place = membership.votes(self.config.me()) || self.is_observer() || is_removed();
        Fitness {
            may_serve: has_place && self.cluster.may_vote(),
            has_data: votes_from.is_some_and(|index| self.state.applied().index >= index),
            is_joint: !membership.outgoing.is_empty(),
        }
    }

    pub fn role(&self) -> Option<Role> {
        let (consensus, leads) = (&self.cluster.consensus, self.cluster.is_established(self.state));
        match self.lease.mode() {
            _ if self.config.ensemble.is_none() => leads.then_some(Role::Standalone),
            Mode::ReadOnly => Some(Role::ReadOnly),
            Mode::Down => None,
            Mode::Up if !self.lease.is_fresh(self.now) || consensus.leader().is_none() => None,
            Mode::Up if consensus.is_leader() => leads.then_some(Role::Leader),
            Mode::Up => Some(if self.is_observer() { Role::Observer } else { Role::Follower }),
        }
    }

    /// Whether all that this server lacks is a place in the membership.
    pub fn awaits_roll(&self) -> bool {
        let is_following = self.cluster.may_vote() && self.lease.is_fresh(self.now);
        self.role().is_none()
            && match self.cluster.id() {
                None => self.cluster.is_unlisted(self.now),
                Some(_) => is_following && self.own_line().is_none(),
            }
    }

    pub fn why_not_serving(&self) -> &'static str {
        let (cluster, has_leader) = (self.cluster, self.cluster.consensus.leader().is_some());
        match () {
            _ if cluster.is_unlisted(self.now) && !has_leader => {
                "the members do not list it, so it waits for a reconfig to add it"
            }
            _ if self.awaits_roll() => "it has no vote, and waits for a reconfig to add it",
            _ if cluster.id().is_none() => "it waits to found or join a cluster",
            _ if cluster.enrolment().votes_from.is_none() => {
                "it has no vote, and waits to be admitted"
            }
            _ if has_leader && !self.fitness().may_serve => "it has no vote until it has caught up",
            _ => "it is out of touch with a quorum",
        }
    }

    pub fn leading(&self, proposer: &Proposer) -> Leading {
        let (uptime, membership) = (self.now - proposer.since, self.state.membership());
        let mut leading = Leading { uptime, sizes: proposer.sizes, ..Leading::default() };
        for id in self.cluster.joined() {
            leading.learners += 1;
            *match membership.member(id) {
                _ if !self.cluster.is_synced(id) => &mut leading.pending_syncs,
                _ if membership.votes(id) => &mut leading.synced_followers,
                Some(member) if member.is_observer => &mut leading.synced_observers,
                _ => &mut leading.synced_non_voting_followers,
            } += 1;
        }
        leading
    }

    /// How this member's file differs from the voters that count, and what would mend that.
    pub fn disagreement(&self) -> Option<String> {
        let filed = &self.config.ensemble.as_ref().filter(|_| self.cluster.may_vote())?.members;
        let logged = self.state.membership();
        let filed_line = |id: MemberId| filed.iter().find(|line| line.id == id);
        let of_filed = filed.iter().filter_map(|line| match logged.member(line.id) {
            None => Some(format!(
                "server {} is in this member's file but is no member; {ADD_BY_RECONFIG}",
                line.id
            )),
            Some(Member { id, is_observer, .. }) if *is_observer != line.is_observer => {
                Some(format!(
                    "server {id} has another role in this member's file; correct the file, or \
                     change the role with rkcli reconfig -add"
                ))
            }
            Some(_) => None,
        });
        let unfiled = logged.members.iter().filter(|member| filed_line(member.id).is_none());
        let unfiled = unfiled.map(|Member { id, .. }| {
            format!(
                "server {id} is a member but is not in this member's file; add its line, or \
                 remove it with rkcli reconfig -remove"
            )
        });
        let voteless = participants(&logged.members).filter(|&id| !logged.votes(id));
        let voteless = voteless.map(|id| format!("server {id} has no vote until it has caught up"));
        let all: Vec<_> = of_filed.chain(unfiled).chain(voteless).collect();
        (!all.is_empty()).then(|| all.join(". "))
    }
}
