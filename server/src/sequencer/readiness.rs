//! Whether this member may call itself healthy, and what it awaits if not.

use std::time::Duration;

use ringkeeper_storage::membership::{Member, MemberId, participants};

use super::Sequencer;
use super::status::Role;
use crate::messages::Mode;
use crate::time::{Moment, millis};

/// A member is not ready while a write has waited this long.
const STALL: Duration = millis(2000);
const ADD_BY_RECONFIG: &str = "add it with rkcli reconfig -add, which needs reconfigEnabled=true";

impl Sequencer {
    /// By the membership if that has a line for this member, and else by its own file.
    pub(super) fn is_observer(&self) -> bool {
        let filed = self.config.ensemble.as_ref().map(|ensemble| ensemble.own_line());
        self.state.membership().member(self.me).or(filed).is_some_and(|line| line.is_observer)
    }

    /// A member that is meant to vote serves only once it would count in an election, or an
    /// operator would stop the next one too soon. One that a reconfig removes may go on serving.
    pub(super) fn is_fit_to_serve(&self) -> bool {
        let membership = self.state.membership();
        let is_removed =
            membership.member(self.me).is_none() && self.lease.service.mode == Mode::Up;
        self.may_vote() && (membership.votes(self.me) || self.is_observer() || is_removed)
    }

    /// Whether all that this server lacks is a place in the membership.
    pub fn awaits_roll(&self, now: Moment) -> bool {
        let is_following = self.may_vote() && self.lease.is_within(self.elections.timeout * 2, now);
        self.role(now).is_none()
            && match self.enrolment.founding {
                None => self.joining.is_unlisted(now),
                Some(_) => is_following && self.state.membership().member(self.me).is_none(),
            }
    }

    /// Why a write sent to this server would not be committed now.
    pub fn why_not_ready(&self, now: Moment) -> Option<&'static str> {
        let has_unapplied = self.state.applied().index < self.consensus.last_index();
        let waiting_since =
            self.forwarding.oldest().into_iter().chain(has_unapplied.then_some(self.progressed_at));
        Some(match self.role(now) {
            _ if self.elections.is_stopping() => "it is stopping",
            None | Some(Role::ReadOnly) => self.why_not_serving(now),
            _ if self.housekeeping.flush_duration(now) > STALL => "its disk has stalled",
            _ if self.trail.flush_duration(now) > STALL => "its audit log's disk has stalled",
            _ if waiting_since.min().is_some_and(|since| now - since > STALL) => {
                "writes have waited over 2 s for a quorum to flush them"
            }
            _ => return None,
        })
    }

    fn why_not_serving(&self, now: Moment) -> &'static str {
        let has_leader = self.consensus.leader().is_some();
        match () {
            _ if self.joining.is_unlisted(now) && !has_leader => {
                "the members do not list it, so it waits for a reconfig to add it"
            }
            _ if self.awaits_roll(now) => "it has no vote, and waits for a reconfig to add it",
            _ if self.enrolment.founding.is_none() => "it waits to found or join a cluster",
            _ if self.enrolment.votes_from.is_none() => "it has no vote, and waits to be admitted",
            _ if has_leader && !self.is_fit_to_serve() => "it has no vote until it has caught up",
            _ => "it is out of touch with a quorum",
        }
    }

    /// How this member's file differs from the voters that count, and what would mend that.
    pub(super) fn disagreement(&self) -> Option<String> {
        let filed = &self.config.ensemble.as_ref().filter(|_| self.may_vote())?.members;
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
