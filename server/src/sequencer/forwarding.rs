//! This server's own batches, kept until they have been applied, and sent to whoever leads.
//!
//! Sending one twice is harmless, because apply skips repeats. So clients stay connected through
//! an election: their writes just reach the next leader instead.

use std::collections::VecDeque;
use std::time::Duration;

use ringkeeper_storage::changes::ChangeList;
use ringkeeper_storage::membership::MemberId;

use super::Sequencer;
use super::peer_message::PeerMessage;
use crate::messages::Proposal;
use crate::time::{Moment, millis};

/// Doubles with each timeout in a row, so that a stalled leader is not buried in repeats.
const FIRST_TIMEOUT: Duration = millis(1000);
const MAX_DOUBLINGS: u32 = 3;
/// One lost batch makes gaps in many after it, and one round of repeats mends them all.
const GAP_PATIENCE: Duration = millis(50);

/// A shard, and its number for a batch.
type Key = (u16, u64);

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

    pub fn clear(&mut self) {
        *self = Forwarding::default();
    }
}

impl Sequencer {
    pub(super) fn forward(&mut self, now: Moment) {
        let leader = self.consensus.leader().filter(|&id| id == self.me || self.is_joined(id));
        let Some(leader) = leader else { return };
        let (term, forwarding) = (self.consensus.term(), &mut self.forwarding);
        let is_new_route = forwarding.route.replace((leader, term)) != Some((leader, term));
        // A leader loses none of its own proposals within its term.
        let is_overdue = now >= forwarding.resend_at && (leader != self.me || forwarding.has_gap);
        if is_new_route || is_overdue || forwarding.sent == 0 {
            let is_timeout = !is_new_route && forwarding.sent != 0 && !forwarding.has_gap;
            forwarding.timeouts =
                if is_timeout { MAX_DOUBLINGS.min(forwarding.timeouts + 1) } else { 0 };
            forwarding.resend_at = now + FIRST_TIMEOUT * (1 << forwarding.timeouts);
            (forwarding.sent, forwarding.has_gap) = (0, false);
        }
        for (_, proposal, _) in forwarding.unanswered.range(forwarding.sent..).cloned() {
            match &mut self.leadership {
                Some(leadership) => leadership.enqueue(proposal, now),
                None => self.consensus.send(leader, PeerMessage::Forward { term, proposal }),
            }
        }
        forwarding.sent = forwarding.unanswered.len();
    }
}
