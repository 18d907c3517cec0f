//! When to stand for election, and when to stand down.
//!
//! A follower's timer is kept here and not in `raft`, which would draw on a global random source
//! and knows nothing of members that may not vote.

use std::time::Duration;

use fastrand::Rng;
use raft::StateRole;
use raft::eraftpb::Message;
use ringkeeper_storage::membership::MemberId;

use super::Sequencer;
use super::consensus::{ELECTION_TICKS, raft_id};
use crate::config::Config;
use crate::time::{Moment, millis};

/// Between two followers' attempts after the leader's connection is reset.
const STAGGER: Duration = millis(8);
/// A leader hands over once a flush has taken this many election timeouts.
const STALL_TIMEOUTS: u32 = 3;

pub(super) struct Elections {
    pub timeout: Duration,
    next_tick: Moment,
    ticks: u64,
    /// How many ticks of silence start the next election.
    patience: usize,
    rush: Option<Rush>,
    /// The leader's request to take over, kept until this member is able to.
    pub invitation: Option<Message>,
    stopping_since: Option<Moment>,
}

/// Repeated attempts at an election, without waiting for the timeout.
struct Rush {
    term: u64,
    next: Moment,
    until: Moment,
}

fn draw_patience(rng: &mut Rng) -> usize {
    rng.usize(ELECTION_TICKS..2 * ELECTION_TICKS)
}

impl Elections {
    pub fn new(config: &Config, rng: &mut Rng, now: Moment) -> Self {
        let ensemble = config.ensemble.as_ref();
        Elections {
            timeout: ensemble.map_or(Duration::ZERO, |ensemble| ensemble.election_timeout),
            next_tick: ensemble.map_or(Moment::NEVER, |_| now),
            ticks: 0,
            patience: draw_patience(rng),
            rush: None,
            invitation: None,
            stopping_since: None,
        }
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping_since.is_some()
    }

    pub fn deadline(&self) -> Moment {
        self.rush.as_ref().map_or(self.next_tick, |rush| rush.next.min(self.next_tick))
    }
}

impl Sequencer {
    pub(super) fn tick(&mut self, now: Moment) {
        self.rush(now);
        if now < self.elections.next_tick {
            return;
        }
        // Ticks missed in a pause are not made up for: the peers' messages have yet to be read.
        self.elections.next_tick = now + self.elections.timeout / ELECTION_TICKS as u32;
        self.elections.ticks += 1;
        if self.consensus.is_leader() {
            self.consensus.node.tick();
            self.consider_handing_over(now);
        } else {
            self.tick_follower();
        }
        self.follow_role(now);
        self.tick_joining(now);
        self.report_activity(now);
        if self.elections.ticks.is_multiple_of(2) {
            self.confirm_quorum();
            self.tick_leader(now);
        }
    }

    fn tick_follower(&mut self) {
        let raft = &mut self.consensus.node.raft;
        raft.election_elapsed += 1;
        if raft.election_elapsed >= self.elections.patience {
            raft.leader_id = raft::INVALID_ID;
            if self.may_campaign() {
                self.campaign();
            }
        }
    }

    /// `raft` requires a new leader's whole log to be on its disk.
    fn may_campaign(&self) -> bool {
        self.may_vote()
            && self.state.membership().votes(self.me)
            && self.consensus.persisted() == self.consensus.last_index()
            && self.consensus.raft().raft_log.applied == self.state.applied().index
            && self.elections.stopping_since.is_none()
    }

    pub(super) fn campaign(&mut self) {
        self.elections.patience = draw_patience(&mut self.rng);
        self.consensus.node.raft.election_elapsed = 0;
        self.consensus.node.campaign().expect("a campaign has no way to fail");
    }

    /// Voters ignore pre-votes while they believe in a leader, so each must stop believing. If
    /// only this member's link has failed, the others still do, and nothing is disturbed.
    pub(super) fn suspect(&mut self, leader: MemberId, now: Moment) {
        self.consensus.node.raft.leader_id = raft::INVALID_ID;
        let voters = self.state.membership().voters.iter();
        let rank = voters.filter(|&&voter| voter != leader && voter < self.me).count() as u32;
        let (term, until) = (self.consensus.term(), now + self.elections.timeout);
        self.elections.rush = Some(Rush { term, next: now + STAGGER * rank, until });
    }

    /// Ends once the term moves: a real election is then under way, and must not be cut short.
    fn rush(&mut self, now: Moment) {
        let (term, has_leader) = (self.consensus.term(), self.consensus.leader().is_some());
        self.elections.rush.take_if(|rush| rush.term != term || has_leader || now >= rush.until);
        let may_campaign = self.may_campaign();
        let Some(rush) = self.elections.rush.as_mut().filter(|rush| now >= rush.next) else {
            return;
        };
        let rivals = self.state.membership().voters.len().saturating_sub(1).max(1) as u32;
        rush.next = now + if may_campaign { STAGGER * rivals } else { millis(1) };
        if may_campaign && self.consensus.raft().state != StateRole::Candidate {
            self.campaign();
        }
    }

    /// `raft` would ignore the invitation while a membership change is committed but not applied.
    pub(super) fn accept_invitation(&mut self) {
        let term = self.consensus.term();
        self.elections.invitation.take_if(|invitation| invitation.term != term);
        if self.elections.invitation.is_some()
            && self.may_campaign()
            && self.state.applied().index == self.consensus.committed()
            && let Some(invitation) = self.elections.invitation.take()
        {
            self.consensus.step(invitation);
        }
    }

    fn consider_handing_over(&mut self, now: Moment) {
        let membership = self.state.membership();
        let is_stalled =
            self.housekeeping.flush_duration(now) > self.elections.timeout * STALL_TIMEOUTS;
        let must_go = self.elections.stopping_since.is_some() || !membership.votes(self.me);
        if !(is_stalled || must_go) || !self.consensus.is_leader() || self.is_handing_over() {
            return;
        }
        // If every disk is stalled, another leader would do no better.
        let floor = if must_go { 0 } else { self.consensus.persisted() };
        let others =
            membership.voters.iter().filter(|&&voter| voter != self.me && self.is_joined(voter));
        let matched =
            others.filter_map(|&voter| Some((self.consensus.progress(voter)?.matched, voter)));
        if let Some((_, successor)) = matched.filter(|&(matched, _)| matched > floor).max() {
            let why =
                if must_go { "this member is leaving" } else { "this member's disk has stalled" };
            tracing::info!("handing leadership to server {successor}, because {why}");
            self.consensus.node.transfer_leader(raft_id(successor));
        } else if !membership.votes(self.me) {
            let term = self.consensus.term();
            self.consensus.node.raft.become_follower(term, raft::INVALID_ID);
        }
    }

    pub(super) fn is_handing_over(&self) -> bool {
        self.consensus.raft().lead_transferee.is_some()
    }

    /// Hands leadership over, if there is anyone to take it. Poll until [`Self::is_stopped`].
    pub fn begin_stop(&mut self, now: Moment) {
        self.elections.stopping_since.get_or_insert(now);
        self.exchange_marks();
        self.consider_handing_over(now);
    }

    /// Whether all that is left to do for a stop is to close the log.
    pub(super) fn is_ready_to_stop(&self, now: Moment) -> bool {
        self.elections.stopping_since.is_some_and(|since| {
            // The successor may need this member's vote, so wait until it has won.
            let is_mid_election =
                self.consensus.leader().is_none() && self.consensus.raft().vote != raft_id(self.me);
            !(self.is_handing_over() || is_mid_election) || now - since > self.elections.timeout * 2
        })
    }
}
