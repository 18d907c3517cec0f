//! This server's own batches, kept until they have been applied, and sent to whoever leads.
//!
//! Sending one twice is harmless, because apply skips repeats. So clients stay connected through
//! an election: their writes just reach the next leader instead.

use std::collections::VecDeque;
use std::time::Duration;

use ringkeeper_storage::changes::ChangeList;
use ringkeeper_storage::command::ShardId;
use ringkeeper_storage::membership::MemberId;

use crate::messages::Proposal;
use crate::time::{Moment, millis};

/// Doubles with each timeout in a row, so that a stalled leader is not buried in repeats.
const FIRST_TIMEOUT: Duration = millis(1000);
const MAX_DOUBLINGS: u32 = 3;
/// One lost batch makes gaps in many after it, and one round of repeats mends them all.
const GAP_PATIENCE: Duration = millis(50);

/// A shard, and its number for a batch.
type Key = (ShardId, u64);

/// The batches that have not been applied, and how far they have been sent.
#[derive(Default)]
pub(super) struct Forwarding {
    /// Each with the moment at which its shard handed it over.
    unanswered: VecDeque<(Key, Proposal, Moment)>,
    /// How many of those have gone along `route`.
    sent: usize,
    /// The leader and its term.
    route: Option<(MemberId, u64)>,
    resend_at: Moment,
    timeouts: u32,
    has_gap: bool,
}

impl Forwarding {
    pub fn add(&mut self, key: Key, proposal: Proposal, now: Moment) {
        self.unanswered.push_back((key, proposal, now));
    }

    pub fn len(&self) -> usize {
        self.unanswered.len()
    }

    pub fn oldest(&self) -> Option<Moment> {
        self.unanswered.front().map(|&(.., added_at)| added_at)
    }

    /// If this completes one of the batches, returns how long that took.
    pub fn applied(&mut self, list: &ChangeList, now: Moment) -> Option<Duration> {
        let key = list.origin.map(|origin| (origin.shard, origin.number))?;
        let position = self.unanswered.iter().position(|(sent, ..)| *sent == key)?;
        if list.has_gap {
            (self.has_gap, self.resend_at) = (true, self.resend_at.min(now + GAP_PATIENCE));
            return None;
        }
        let (.., added_at) = self.unanswered.remove(position)?;
        self.sent -= usize::from(position < self.sent);
        if position == 0 && !self.has_gap {
            (self.timeouts, self.resend_at) = (0, now + FIRST_TIMEOUT);
        }
        Some(now - added_at)
    }

    pub fn link_changed(&mut self, member: MemberId) {
        self.route.take_if(|(leader, _)| *leader == member);
    }

    /// The batches to send now to `leader`, which leads in `term` and may be this server.
    pub fn take_due(
        &mut self,
        leader: MemberId,
        term: u64,
        is_local: bool,
        now: Moment,
    ) -> impl Iterator<Item = Proposal> {
        let is_new_route = self.route.replace((leader, term)) != Some((leader, term));
        // A leader loses none of its own proposals within its term.
        let is_overdue = now >= self.resend_at && (!is_local || self.has_gap);
        if is_new_route || is_overdue || self.sent == 0 {
            let is_timeout = !is_new_route && self.sent != 0 && !self.has_gap;
            self.timeouts = if is_timeout { MAX_DOUBLINGS.min(self.timeouts + 1) } else { 0 };
            self.resend_at = now + FIRST_TIMEOUT * (1 << self.timeouts);
            (self.sent, self.has_gap) = (0, false);
        }
        let sent = std::mem::replace(&mut self.sent, self.unanswered.len());
        self.unanswered.range(sent..).map(|(_, proposal, _)| proposal.clone())
    }
}
