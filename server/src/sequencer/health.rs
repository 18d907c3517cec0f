//! Whether this member may call itself healthy, and what it awaits if not.

use ringkeeper_storage::State;
use ringkeeper_storage::membership::{Member, participants};

use super::lease::{Fitness, Lease};
use super::proposer::Proposer;
use crate::cluster::Cluster;
use crate::config::Config;
use crate::messages::Mode;
use crate::report::status::{Leading, Role};
use crate::time::Moment;

const BY_RECONFIG: &str = "Only rkcli reconfig changes the members, since reconfigEnabled is true";
const BY_FILES: &str = "The members change once a majority of the voters, and of the new list, \
                        runs with the same list";
const SINCE_RECONFIG: &str = "A list counts only if it was edited after the last reconfig";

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
        // Entries are applied ahead of this disk, and a power cut must not take the vote back.
        let keeps_vote =
            votes_from.is_some_and(|index| self.cluster.consensus.persisted() >= index);
        Fitness {
            may_serve: has_place && keeps_vote && self.cluster.may_vote(),
            has_data: self.cluster.may_vote()
                && votes_from.is_some_and(|index| self.state.applied().index >= index),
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

    /// Whether all that this server lacks is that others are restarted too.
    pub fn awaits_roll(&self) -> bool {
        let (cluster, kept_out) = (self.cluster, self.cluster.kept_out(self.now));
        let is_following = cluster.may_vote() && self.lease.is_fresh(self.now);
        self.role().is_none()
            && match cluster.id() {
                None => kept_out.unwrap_or(cluster.is_heir()),
                Some(_) if self.own_line().is_none() => is_following || kept_out == Some(true),
                // It was taken out while it was down, and its own log has yet to say so.
                Some(_) if kept_out == Some(true) => cluster.consensus.leader().is_none(),
                Some(_) => kept_out == Some(false) && self.has_moved(),
            }
    }

    /// Whether its file gives it another address than the one at which the others call it back.
    fn has_moved(&self) -> bool {
        let filed = self.config.ensemble.as_ref().map(|ensemble| &ensemble.own_line().peer);
        filed
            .zip(self.own_line())
            .is_some_and(|(filed, logged)| !filed.is_wildcard() && *filed != logged.peer)
    }

    pub fn why_not_serving(&self) -> &'static str {
        let (cluster, has_leader) = (self.cluster, self.cluster.consensus.leader().is_some());
        match () {
            _ if cluster.kept_out(self.now) == Some(true) && !has_leader => {
                "the members do not list it, so it waits for their files or a reconfig to add it"
            }
            _ if cluster.is_heir() => "it waits until a majority runs on its ZooKeeper data",
            _ if self.awaits_roll() && self.own_line().is_some() => {
                "it has moved, and waits for the others' files to list its new address"
            }
            _ if self.awaits_roll() => {
                "it has no vote, and waits for a majority of the files, or a reconfig, to add it"
            }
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
                _ if !self.cluster.consensus.is_synced(id) => &mut leading.catching_up,
                _ if membership.votes(id) => &mut leading.synced_followers,
                Some(member) if member.is_observer => &mut leading.synced_observers,
                _ => &mut leading.synced_non_voting_followers,
            } += 1;
        }
        leading
    }

    /// How this member's file differs from the voters that count, and what would mend that.
    pub fn disagreement(&self) -> Option<String> {
        let founding =
            self.cluster.enrolment().founding.as_ref().filter(|_| self.cluster.may_vote())?;
        let (filed, logged) = (self.cluster.filed(), self.state.membership());
        let of_filed =
            filed.iter().filter_map(|Member { id, is_observer, .. }| match logged.member(*id) {
                None => Some(format!("server {id} is in this member's file but is no member")),
                Some(member) => (member.is_observer != *is_observer)
                    .then(|| format!("server {id} has another role in this member's file")),
            });
        let unfiled = logged.members.iter().filter(|it| filed.iter().all(|line| line.id != it.id));
        let unfiled = unfiled
            .map(|it| format!("server {} is a member but is not in this member's file", it.id));
        let mut all = Vec::from_iter(of_filed.chain(unfiled));
        if !all.is_empty() && self.config.has_reconfig() {
            all.push(BY_RECONFIG.into());
        } else if !all.is_empty() {
            all.push(BY_FILES.into());
            all.extend(self.state.is_reconfigured(founding).then(|| SINCE_RECONFIG.into()));
        }
        let voteless = participants(&logged.members).filter(|&id| !logged.votes(id));
        all.extend(voteless.map(|id| format!("server {id} has no vote until it has caught up")));
        (!all.is_empty()).then(|| all.join(". "))
    }
}
