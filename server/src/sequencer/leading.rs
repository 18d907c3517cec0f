//! What only the leader does: stamping batches, and proposing entries of its own.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use ringkeeper_storage::archive;
use ringkeeper_storage::command::{
    ArchivedBatch, Directive, Entry, LIMITING_RULES_VERSION, RULES_VERSION, Stamp,
};
use ringkeeper_storage::membership::{DiskId, MemberId, participants};
use ringkeeper_storage::state::Position;

use super::Sequencer;
use super::expiry::Expiry;
use super::lease::Rounds;
use super::peer_message::PeerMessage;
use super::reaper::Reaper;
use super::status::ProposalSizes;
use super::transfer::Outgoing;
use crate::messages::Proposal;
use crate::time::{Moment, millis};

/// Of followers' batches waiting to be stamped. Past it they are dropped, and come again.
const MAX_INBOX_BYTES: usize = 128 << 20;
/// A reconfig waits this long for the one before it to settle, and is then refused.
const RECONFIG_PATIENCE: Duration = millis(2000);
/// When no entry has been applied for this long, sessions' timers stand still.
const STALL: Duration = millis(250);

/// Lives for one term as leader.
pub(super) struct Leadership {
    pub term: u64,
    pub since: Moment,
    inbox: VecDeque<(Proposal, Moment)>,
    inbox_bytes: usize,
    directives: Vec<Directive>,
    /// Whether the log may not yet have turned on the limits on a request's cost.
    lacks_limits: bool,
    pub expiry: Expiry,
    reaper: Reaper,
    pub rounds: Rounds,
    /// For each member that asks for admission, the entry to commit without it, once proposed.
    pub admissions: BTreeMap<MemberId, (DiskId, Option<u64>)>,
    pub transfers: BTreeMap<MemberId, Outgoing>,
    pub sizes: Option<ProposalSizes>,
}

impl Leadership {
    pub fn enqueue(&mut self, proposal: Proposal, now: Moment) {
        self.inbox_bytes += proposal.batch.len();
        self.inbox.push_back((proposal, now));
    }

    pub fn direct(&mut self, directive: Directive) {
        if !self.directives.contains(&directive) {
            self.directives.push(directive);
        }
    }

    pub fn deadline(&self) -> Moment {
        self.expiry.deadline().min(self.reaper.deadline())
    }
}

impl Sequencer {
    /// Must follow anything that can change `raft`'s role or term.
    pub(super) fn follow_role(&mut self, now: Moment) {
        let term = self.consensus.is_leader().then(|| self.consensus.term());
        if term == self.leadership.as_ref().map(|leadership| leadership.term) {
            return;
        }
        self.leadership = term.map(|term| Leadership {
            term,
            since: now,
            inbox: VecDeque::new(),
            inbox_bytes: 0,
            directives: Vec::new(),
            lacks_limits: self.state.rules_version() < LIMITING_RULES_VERSION,
            expiry: Expiry::new(&self.state, now),
            reaper: Reaper::new(&self.config.reaper, now),
            rounds: Rounds::default(),
            admissions: BTreeMap::new(),
            transfers: BTreeMap::new(),
            sizes: None,
        });
        self.add_learners();
        if self.leadership.is_some() {
            self.greet_all();
        }
    }

    /// Replicates to every connected member, so that observers and newcomers follow too.
    fn add_learners(&mut self) {
        if self.leadership.is_some() {
            self.joined().into_iter().for_each(|id| self.consensus.add_learner(id));
        }
    }

    fn joined(&self) -> Vec<MemberId> {
        self.peers.keys().copied().filter(|&id| self.is_joined(id)).collect()
    }

    /// Whether this leader's state holds everything that earlier leaders committed.
    pub(super) fn is_established(&self) -> bool {
        self.consensus.is_leader() && self.state.applied().term == self.consensus.term()
    }

    pub(super) fn handle_forward(&mut self, term: u64, proposal: Proposal, now: Moment) {
        // What cannot be applied would stop every member, so it must never reach the log.
        let is_sound = archive::view::<ArchivedBatch>(&proposal.batch).is_ok();
        let leadership = self.leadership.as_mut().filter(|leadership| leadership.term == term);
        if let Some(leadership) =
            leadership.filter(|it| is_sound && it.inbox_bytes < MAX_INBOX_BYTES)
        {
            leadership.enqueue(proposal, now);
        }
    }

    fn may_propose(&self) -> bool {
        !self.is_handing_over() && self.takes_entries()
    }

    pub(super) fn has_work_to_propose(&self) -> bool {
        self.leadership.as_ref().is_some_and(|leadership| {
            let is_waiting =
                leadership.inbox.front().is_some_and(|(next, _)| !next.ends_in_reconfig);
            self.may_propose() && (is_waiting || self.needs_settling())
        })
    }

    /// Whether the last change of voters is complete, so that `raft` allows another.
    pub(super) fn is_settled(&self) -> bool {
        !self.consensus.raft().has_pending_conf() && self.state.membership().outgoing.is_empty()
    }

    fn needs_settling(&self) -> bool {
        !self.state.membership().outgoing.is_empty() && !self.consensus.raft().has_pending_conf()
    }

    pub(super) fn lead(&mut self, now: Moment, wall_ms: i64) {
        let Some(mut leadership) = self.leadership.take() else { return };
        let last_index = self.consensus.last_index();
        let is_stalled =
            self.state.applied().index < last_index && now - self.progressed_at > STALL;
        let is_admitting = self.may_propose() && self.is_established() && !is_stalled;
        leadership.expiry.advance(now, is_admitting);
        if self.may_propose() {
            if std::mem::take(&mut leadership.lacks_limits) {
                self.propose(Directive::RaiseRules(LIMITING_RULES_VERSION), Bytes::new(), wall_ms);
            }
            self.propose_batches(&mut leadership, now, wall_ms);
            self.propose_directives(&mut leadership, wall_ms);
        }
        // After the batches, so that a resume which has reached this server comes before an expiry.
        if is_admitting && leadership.inbox.is_empty() {
            let expired = leadership.expiry.take_expired(&self.state, leadership.term, now);
            let reaped = leadership.reaper.poll(&self.state, now, wall_ms);
            for directive in expired.into_iter().chain(reaped) {
                self.propose(directive, Bytes::new(), wall_ms);
            }
        } else {
            leadership.reaper.postpone(now);
        }
        if self.consensus.last_index() != last_index {
            self.consensus.broadcast();
            if self.state.applied().index == last_index {
                self.progressed_at = now;
            }
        }
        self.leadership = Some(leadership);
    }

    fn propose_batches(&mut self, leadership: &mut Leadership, now: Moment, wall_ms: i64) {
        while let Some((proposal, arrived_at)) = leadership.inbox.pop_front() {
            let is_reconfig = proposal.ends_in_reconfig && self.config.ensemble.is_some();
            if is_reconfig && !self.is_settled() && now - arrived_at < RECONFIG_PATIENCE {
                return leadership.inbox.push_front((proposal, arrived_at));
            }
            let directive = match is_reconfig {
                true => self
                    .judge_reconfig(&proposal.batch)
                    .unwrap_or_else(|refusal| Directive::Reconfig(Err(refusal.code()))),
                false => Directive::None,
            };
            leadership.inbox_bytes -= proposal.batch.len();
            leadership.sizes = Some(ProposalSizes::after(leadership.sizes, proposal.batch.len()));
            self.propose(directive, proposal.batch, wall_ms);
        }
    }

    fn propose_directives(&mut self, leadership: &mut Leadership, wall_ms: i64) {
        if self.needs_settling() {
            self.propose(Directive::Settle, Bytes::new(), wall_ms);
        }
        for directive in std::mem::take(&mut leadership.directives) {
            let is_outdated =
                matches!(directive, Directive::Promote(id) if !self.awaits_promotion(id));
            if !is_outdated {
                self.propose(directive, Bytes::new(), wall_ms);
            }
        }
        let unproposed = leadership.admissions.iter_mut().filter(|(_, (_, index))| index.is_none());
        for (&member, (disk, index)) in unproposed {
            let at = Position { index: self.consensus.last_index() + 1, term: leadership.term };
            let mark = self.admission.record_disk(member, *disk, at);
            self.log_marks();
            self.tell_all(&PeerMessage::Marks(vec![mark]));
            *index = Some(self.propose(Directive::None, Bytes::new(), wall_ms));
        }
    }

    fn propose(&mut self, directive: Directive, batch: Bytes, time_ms: i64) -> u64 {
        use Directive::{Promote, Reconfigure, Settle};
        let changes_voters = matches!(directive, Reconfigure { .. } | Settle | Promote(_));
        let stamp = Stamp { time_ms, directive }.encode();
        self.consensus.append(Entry { changes_voters, stamp, batch, ..Entry::default() })
    }

    fn awaits_promotion(&self, id: MemberId) -> bool {
        let membership = self.state.membership();
        self.is_settled()
            && !membership.votes(id)
            && participants(&membership.members).any(|one| one == id)
    }

    /// The duties that need no more than a look every other tick.
    pub(super) fn tick_leader(&mut self, now: Moment) {
        if !self.is_established() {
            return;
        }
        self.add_learners();
        self.abandon_silent_transfers(now);
        let promotion =
            self.joined().into_iter().find(|&id| self.awaits_promotion(id) && self.is_synced(id));
        let rules =
            self.common_rules_version().filter(|&version| version > self.state.rules_version());
        let audit = self.audits.is_due(self.state.zxid(), now).then_some(Directive::Audit);
        let directives =
            [promotion.map(Directive::Promote), rules.map(Directive::RaiseRules), audit];
        if let Some(leadership) = &mut self.leadership {
            directives.into_iter().flatten().for_each(|directive| leadership.direct(directive));
        }
    }

    /// The newest apply rules that every member knows, if all are there to say.
    fn common_rules_version(&self) -> Option<u32> {
        let mut others =
            self.state.membership().members.iter().filter(|member| member.id != self.me);
        others.try_fold(RULES_VERSION, |common, other| {
            Some(common.min(self.hello_of(other.id)?.rules_version))
        })
    }
}
