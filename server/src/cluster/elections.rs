//! When to stand for election, and when to stand down.
//!
//! A follower's timer is kept here and not in `raft`, which would draw on a global random source
//! and knows nothing of members that may not vote.

use std::time::Duration;

use fastrand::Rng;
use raft::eraftpb::Message;
use ringkeeper_storage::State;
use ringkeeper_storage::membership::MemberId;

use super::consensus::{Consensus, ELECTION_TICKS};
use crate::config::Config;
use crate::time::{Moment, millis};

/// Between two followers' attempts after the leader's connection is reset.
const STAGGER: Duration = millis(8);
/// A leader hands over once a flush has taken this many election timeouts.
const STALL_TIMEOUTS: u32 = 3;

/// The timers that start elections and handovers.
pub(super) struct Elections {
    me: MemberId,
    timeout: Duration,
    next_tick: Moment,
    /// How many ticks of silence start the next election.
    patience: usize,
    fast: Option<FastElection>,
    /// The leader's request to take over, kept until this member is able to.
    invitation: Option<Message>,
    stopping_since: Option<Moment>,
    rng: Rng,
}

/// Repeated attempts at an election, without waiting for the timeout.
struct FastElection {
    term: u64,
    next: Moment,
    /// Long enough for each rival to have its turn.
    pause: Duration,
    until: Moment,
}

impl Elections {
    pub fn new(config: &Config, mut rng: Rng, now: Moment) -> Self {
        let ensemble = config.ensemble.as_ref();
        Elections {
            me: config.me(),
            timeout: ensemble.map_or(Duration::ZERO, |ensemble| ensemble.election_timeout),
            next_tick: ensemble.map_or(Moment::NEVER, |_| now),
            patience: rng.usize(ELECTION_TICKS..2 * ELECTION_TICKS),
            fast: None,
            invitation: None,
            stopping_since: None,
            rng,
        }
    }

    pub fn deadline(&self) -> Moment {
        self.fast.as_ref().map_or(self.next_tick, |fast| fast.next.min(self.next_tick))
    }

    /// Returns whether a tick has passed.
    pub fn tick(&mut self, may_campaign: bool, consensus: &mut Consensus, now: Moment) -> bool {
        self.retry_fast(may_campaign, consensus, now);
        if now < self.next_tick {
            return false;
        }
        // Ticks missed in a pause are not made up for: the peers' messages have yet to be read.
        self.next_tick = now + self.timeout / ELECTION_TICKS as u32;
        if consensus.tick().is_some_and(|silence| silence >= self.patience) {
            consensus.forget_leader();
            if may_campaign {
                self.campaign(consensus);
            }
        }
        true
    }

    pub fn campaign(&mut self, consensus: &mut Consensus) {
        self.patience = self.rng.usize(ELECTION_TICKS..2 * ELECTION_TICKS);
        consensus.campaign();
    }

    /// Voters ignore pre-votes while they believe in a leader, so each must stop believing. If
    /// only this member's link has failed, the others still do, and nothing is disturbed.
    pub fn suspect(&mut self, consensus: &mut Consensus, voters: &[MemberId], now: Moment) {
        let rivals = voters.iter().filter(|&&id| Some(id) != consensus.leader());
        let rank = rivals.filter(|&&id| id < self.me).count();
        let pause = STAGGER * voters.len().saturating_sub(1).max(1) as u32;
        consensus.forget_leader();
        let (next, until) = (now + STAGGER * rank as u32, now + self.timeout);
        self.fast = Some(FastElection { term: consensus.term(), next, pause, until });
    }

    /// Ends once the term moves: a real election is then under way, and must not be cut short.
    fn retry_fast(&mut self, may_campaign: bool, consensus: &mut Consensus, now: Moment) {
        let (term, has_leader) = (consensus.term(), consensus.leader().is_some());
        self.fast.take_if(|fast| fast.term != term || has_leader || now >= fast.until);
        let Some(fast) = self.fast.as_mut().filter(|fast| now >= fast.next) else { return };
        fast.next = now + if may_campaign { fast.pause } else { millis(1) };
        if may_campaign && !consensus.is_candidate() {
            self.campaign(consensus);
        }
    }

    pub fn invite(&mut self, invitation: Message) {
        self.invitation = Some(invitation);
    }

    pub fn accept_invitation(&mut self, is_able: bool, consensus: &mut Consensus) {
        self.invitation.take_if(|invitation| invitation.term != consensus.term());
        self.invitation.take_if(|_| is_able).into_iter().for_each(|it| consensus.step(it));
    }

    pub fn consider_handing_over(&self, consensus: &mut Consensus, state: &State, now: Moment) {
        let membership = state.membership();
        let is_stalled = consensus.flush_duration(now) > self.timeout * STALL_TIMEOUTS;
        let must_go = self.is_stopping() || !membership.votes(self.me);
        if !(is_stalled || must_go) || !consensus.is_leader() || consensus.is_handing_over() {
            return;
        }
        // If every disk is stalled, another leader would do no better.
        let floor = if must_go { 0 } else { consensus.persisted() };
        let others = consensus.peers.joined().filter(|id| membership.voters.contains(id));
        let matched = others.filter_map(|voter| Some((consensus.matched(voter)?, voter)));
        if let Some((_, successor)) = matched.filter(|&(matched, _)| matched > floor).max() {
            let why =
                if must_go { "this member is leaving" } else { "this member's disk has stalled" };
            tracing::info!("handing leadership to server {successor}, because {why}");
            consensus.hand_over(successor);
        } else if !membership.votes(self.me) {
            consensus.step_down();
        }
    }

    pub fn begin_stop(&mut self, now: Moment) {
        self.stopping_since.get_or_insert(now);
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping_since.is_some()
    }

    /// Whether all that is left to do for a stop is to close the log.
    pub fn is_ready_to_stop(&self, consensus: &Consensus, now: Moment) -> bool {
        self.stopping_since.is_some_and(|since| {
            // The successor may need this member's vote, so wait until it has won.
            let is_mid_election = consensus.leader().is_none() && !consensus.has_voted_for_itself();
            !(consensus.is_handing_over() || is_mid_election) || now - since > self.timeout * 2
        })
    }
}
