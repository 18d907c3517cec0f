//! How a leader turns every server's batches into entries.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use ringkeeper_storage::State;
use ringkeeper_storage::command::{Directive, LIMITING_RULES_VERSION};

use super::reaper::Reaper;
use crate::cluster::{Consensus, judge_reconfig};
use crate::config::Config;
use crate::messages::Proposal;
use crate::report::status::ProposalSizes;
use crate::time::{Moment, millis};

/// Of followers' batches waiting to be stamped. Past it they are dropped, and come again.
const MAX_INBOX_BYTES: usize = 128 << 20;
/// A reconfig waits this long for the one before it to finish, and is then refused.
const RECONFIG_PATIENCE: Duration = millis(2000);

/// Lives for one term as leader.
pub(super) struct Proposer {
    pub term: u64,
    pub since: Moment,
    inbox: VecDeque<(Proposal, Moment)>,
    inbox_bytes: usize,
    /// Whether the log may not yet have turned on the limits on a request's cost.
    lacks_limits: bool,
    /// `None` on a standalone server, whose apply refuses every reconfig.
    min_voters: Option<usize>,
    pub reaper: Reaper,
    pub sizes: Option<ProposalSizes>,
}

impl Proposer {
    pub fn new(term: u64, config: &Config, state: &State, now: Moment) -> Self {
        Proposer {
            term,
            since: now,
            inbox: VecDeque::new(),
            inbox_bytes: 0,
            lacks_limits: state.rules_version() < LIMITING_RULES_VERSION,
            min_voters: config.ensemble.as_ref().map(|ensemble| ensemble.min_voters),
            reaper: Reaper::new(&config.reaper, now),
            sizes: None,
        }
    }

    pub fn has_room(&self) -> bool {
        self.inbox_bytes < MAX_INBOX_BYTES
    }

    pub fn is_empty(&self) -> bool {
        self.inbox.is_empty()
    }

    /// Whether a batch waits that needs nothing but room in the log.
    pub fn has_batch(&self) -> bool {
        self.inbox.front().is_some_and(|(next, _)| !next.ends_in_reconfig)
    }

    pub fn enqueue(&mut self, proposal: Proposal, now: Moment) {
        self.inbox_bytes += proposal.batch.len();
        self.inbox.push_back((proposal, now));
    }

    pub fn propose(&mut self, consensus: &mut Consensus, state: &State, now: Moment, wall_ms: i64) {
        if std::mem::take(&mut self.lacks_limits) {
            let directive = Directive::RaiseRules(LIMITING_RULES_VERSION);
            consensus.propose(directive, Bytes::new(), wall_ms);
        }
        while let Some((proposal, arrived_at)) = self.inbox.pop_front() {
            let directive = match self.min_voters.filter(|_| proposal.ends_in_reconfig) {
                None => Directive::None,
                Some(_)
                    if !consensus.may_change_voters(state.membership())
                        && now - arrived_at < RECONFIG_PATIENCE =>
                {
                    return self.inbox.push_front((proposal, arrived_at));
                }
                Some(min_voters) => judge_reconfig(&proposal.batch, min_voters, consensus, state),
            };
            self.inbox_bytes -= proposal.batch.len();
            self.sizes = Some(ProposalSizes::after(self.sizes, proposal.batch.len()));
            consensus.propose(directive, proposal.batch, wall_ms);
        }
    }
}
