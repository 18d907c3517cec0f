//! The leader core's logic: it orders writes through Raft, applies them, and feeds every shard.
//!
//! A sequencer does no I/O. Its driver gives it input through the `handle_*` methods, calls
//! [`Sequencer::poll`] after any input and at its [`Sequencer::deadline`], then carries out each
//! [`Effect`] and publishes each [`Feed`], in order.

mod addresses;
pub mod admission;
mod admitting;
mod audit;
mod consensus;
mod elections;
mod entries;
mod expiry;
mod forwarding;
mod founding;
mod housekeeping;
mod joining;
mod leading;
mod lease;
pub mod measures;
pub mod peer_message;
mod readiness;
mod reaper;
mod reconfig;
mod shard_lag;
pub mod status;
pub mod trail;
mod transfer;

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;
use raft::eraftpb::{Message, MessageType};
use ringkeeper_storage::State;
use ringkeeper_storage::command::ProcessId;
use ringkeeper_storage::log::{GroupWrite, LogWriter};
use ringkeeper_storage::membership::{ClusterId, Endpoint, Enrolment, MemberId};
use ringkeeper_storage::recovery::Recovered;
use ringkeeper_storage::state::{ApplyError, Position};

pub use housekeeping::{Done, Job};

use crate::config::Config;
use crate::messages::{Feed, ToSequencer};
use crate::time::Moment;
use consensus::Consensus;
use leading::Leadership;
use peer_message::{Hello, PeerMessage};

/// Apply stops while this many change lists wait for a shard that lags, or for the audit log.
const MAX_UNPUBLISHED: usize = 64;
/// One poll applies about this much, so that ticks and reads get their turn.
const APPLY_BYTES_PER_POLL: usize = 512 << 10;
/// Past either of these, new entries are turned away until the disk or the shards catch up.
const MAX_UNFLUSHED_BYTES: usize = 128 << 20;
const MAX_UNAPPLIED_ENTRIES: u64 = 4096;

pub enum Effect {
    /// Write and flush, then call [`Sequencer::handle_flushed`].
    Write(GroupWrite),
    /// Run off the core, then call [`Sequencer::handle_done`].
    Run(Job),
    /// Append to the audit log and flush, then call [`Sequencer::handle_done`].
    Audit(String),
    /// Deliver in order, or else report the link as down.
    Send(MemberId, PeerMessage),
    /// Keep links to these servers, and to no other.
    Dial(Vec<(MemberId, Endpoint)>),
}

/// The server must stop.
#[derive(Debug, thiserror::Error)]
pub enum Fatal {
    #[error("cannot apply log entry {index}: {source}")]
    Apply { index: u64, source: ApplyError },
    #[error(
        "this member's state after entry {index} differs from the cluster's, so it has stopped \
         serving; move its ringkeeper directories aside, keep them for a bug report, and start it \
         again to copy from the others"
    )]
    Diverged { index: u64 },
    #[error(
        "this member holds committed entries, up to {index}, that the leader, server {leader}, \
         lacks: the others went on from older data. This directory may be the only copy of those \
         writes, so keep it; rkcli log lists them. To go on with the others' history, move its \
         ringkeeper directories aside and start it again. To go on with this one, stop all \
         members and run ringkeeper --seed-new-cluster here"
    )]
    Forked { leader: MemberId, index: u64 },
}

/// A data directory that has been read, and is open for writing.
pub struct Opened {
    pub found: Recovered,
    pub log: LogWriter,
    /// False if it once held data that was lost to damage.
    pub may_found: bool,
}

pub struct Sequencer {
    config: Config,
    me: MemberId,
    process: ProcessId,
    rng: Rng,
    enrolment: Enrolment,
    state: State,
    consensus: Consensus,
    leadership: Option<Leadership>,
    /// The members that have a link, each with its hello once that has come.
    peers: BTreeMap<MemberId, Option<Hello>>,
    addresses: addresses::AddressBook,
    joining: joining::Joining,
    admission: admission::Admission,
    elections: elections::Elections,
    forwarding: forwarding::Forwarding,
    lease: lease::Lease,
    incoming: Option<transfer::Incoming>,
    housekeeping: housekeeping::Housekeeping,
    audits: audit::Audits,
    trail: trail::Trail,
    measures: Box<measures::Measures>,
    effects: VecDeque<Effect>,
    feed: VecDeque<Feed>,
    /// When an entry was last applied, or there was last none to wait for.
    progressed_at: Moment,
    has_put_off_apply: bool,
    /// Found in a peer's message. No later one is heeded.
    fatal: Option<Fatal>,
}

impl Sequencer {
    pub fn new(
        config: &Config,
        opened: Opened,
        process: ProcessId,
        mut rng: Rng,
        now: Moment,
    ) -> Self {
        let Opened {
            found: Recovered { summary, roster, state, tail, backlog, .. },
            log,
            may_found,
        } = opened;
        let me = config.me();
        let mut sequencer = Sequencer {
            consensus: Consensus::new(me, summary.vote, state.applied(), tail, log),
            elections: elections::Elections::new(config, &mut rng, now),
            addresses: addresses::AddressBook::new(config),
            joining: joining::Joining::new(may_found, now),
            admission: admission::Admission::new(me, roster),
            lease: lease::Lease::new(config, now),
            housekeeping: housekeeping::Housekeeping::new(backlog, state.applied().index),
            forwarding: forwarding::Forwarding::default(),
            audits: audit::Audits::default(),
            trail: trail::Trail::default(),
            measures: Box::default(),
            config: config.clone(),
            enrolment: summary.enrolment,
            leadership: None,
            peers: BTreeMap::new(),
            incoming: None,
            effects: VecDeque::new(),
            feed: VecDeque::new(),
            progressed_at: now,
            has_put_off_apply: false,
            fatal: None,
            me,
            process,
            rng,
            state,
        };
        sequencer.membership_changed();
        if config.ensemble.is_none() {
            sequencer.campaign();
        }
        sequencer
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn cluster(&self) -> Option<ClusterId> {
        self.enrolment.founding.as_ref().map(|founding| founding.cluster)
    }

    pub fn handle_shard(&mut self, message: ToSequencer, now: Moment) {
        match message {
            ToSequencer::Propose { shard, number, proposal } => {
                self.forwarding.add((shard, number), proposal, now)
            }
            ToSequencer::Activity(sessions) => {
                self.lease.shard_lag.note_activity(&sessions, now);
                self.note_activity(sessions, now);
            }
            ToSequencer::Heartbeat { shard, heard_through } => {
                self.lease.shard_lag.note_heartbeat(shard, heard_through)
            }
        }
    }

    pub fn handle_flushed(&mut self, write: GroupWrite, now: Moment) {
        let (bytes, persisted) = (write.bytes.len(), self.consensus.persisted());
        self.consensus.flushed(write);
        self.measure_flush(bytes, self.consensus.persisted().saturating_sub(persisted), now);
        self.consensus.note_applied(self.state.applied().index);
        self.housekeeping.flushed(now);
    }

    pub fn handle_peer(&mut self, from: MemberId, message: PeerMessage, now: Moment) {
        use PeerMessage::*;
        match message {
            _ if self.fatal.is_some() => {}
            Hello(hello) => self.handle_hello(from, *hello),
            _ if !self.is_joined(from) => {}
            Marks(marks) => self.handle_marks(from, &marks),
            AskAdmission => self.handle_admission_request(from),
            Admitted { disk, at } => self.handle_admitted(from, disk, at),
            Standing { disk, .. } if disk != self.enrolment.disk => {}
            Standing { standing, .. } => self.admission.hear_standing(from, *standing),
            // Until it is admitted, a member must count in no quorum, so it answers nothing.
            _ if self.enrolment.votes_from.is_none() => {}
            Raft(_) if self.is_superseded(from) => {}
            Raft(message) => {
                message.unpack(from, self.me).into_iter().for_each(|m| self.handle_raft(m))
            }
            Forward { term, proposal } => self.handle_forward(term, proposal, now),
            Activity { report, sessions } => self.handle_report(from, report, sessions, now),
            Confirmed { report, commit } => self.lease.confirmed(self.process, report, commit),
            SnapshotChunk { term, transfer, number, bytes } => {
                self.handle_chunk(from, term, transfer, number, &bytes);
            }
            SnapshotProgress { transfer, chunks } => {
                self.handle_progress(from, transfer, chunks, now)
            }
            SnapshotEnd { transfer, succeeded } => {
                self.end_transfer(from, Some(transfer), succeeded)
            }
            Digest { index, digest } => self.audits.heard(from, index, digest),
        }
        self.follow_role(now);
    }

    fn handle_raft(&mut self, message: Message) {
        use MessageType::*;
        let last = Position { index: message.index, term: message.log_term };
        match message.msg_type {
            MsgRequestVote | MsgRequestPreVote if !self.may_vote_for(last) => {}
            MsgAppend if !self.takes_entries() => {}
            // Only after this member's disk was put back to an older copy. Its hello sets that right.
            MsgHeartbeat if message.commit > self.consensus.last_index() => {}
            MsgTimeoutNow => self.elections.invitation = Some(message),
            _ => self.consensus.step(message),
        }
    }

    fn takes_entries(&self) -> bool {
        let ready = self.consensus.committed().min(self.consensus.persisted());
        self.consensus.log.unflushed_bytes() <= MAX_UNFLUSHED_BYTES
            && ready.saturating_sub(self.state.applied().index) <= MAX_UNAPPLIED_ENTRIES
            && !self.housekeeping.is_closing()
            && self.trail.has_room()
    }

    /// `wall_ms` is the wall clock, which goes into the entries proposed now.
    pub fn poll(&mut self, now: Moment, wall_ms: i64) -> Result<(), Fatal> {
        self.fatal.take().map_or(Ok(()), Err)?;
        self.excuse_unheard(now);
        self.tick(now);
        self.follow_role(now);
        self.forward(now);
        self.lead(now, wall_ms);
        self.drain(now);
        self.start_write(now);
        // Return once with the write, so that the disk works while the last group is applied.
        let has_write = matches!(self.effects.front(), Some(Effect::Write(_)));
        self.has_put_off_apply = has_write && !self.has_put_off_apply;
        if !self.has_put_off_apply {
            self.apply(now, wall_ms)?;
        }
        self.effects.extend(self.trail.next_lines(now).map(Effect::Audit));
        self.accept_invitation();
        self.follow_role(now);
        self.drain(now);
        self.renew_lease(now);
        self.measure_elections(now);
        self.keep_house(now);
        self.start_write(now);
        while let Some((to, message)) = self.consensus.next_message() {
            let may_leave = match message {
                PeerMessage::Hello(_) => self.peers.contains_key(&to),
                // It may have waited for a flush while this member lost its vote.
                PeerMessage::Raft(_) => self.is_joined(to) && self.enrolment.votes_from.is_some(),
                _ => self.is_joined(to),
            };
            if may_leave {
                self.effects.push_back(Effect::Send(to, message));
            }
        }
        self.audits.verdict(self.state.membership(), self.me, self.consensus.leader(), now)
    }

    /// When to poll again, even without input.
    pub fn deadline(&self) -> Moment {
        if self.next_to_apply().is_some() || self.has_work_to_propose() {
            return Moment::START;
        }
        let leading = self.leadership.as_ref().filter(|_| self.is_established());
        let leading = leading.map_or(Moment::NEVER, Leadership::deadline);
        self.elections.deadline().min(self.housekeeping.deadline()).min(leading)
    }

    pub fn next_effect(&mut self) -> Option<Effect> {
        self.effects.pop_front()
    }

    pub fn has_feed(&self) -> bool {
        self.feed.front().is_some_and(|next| !self.trail.holds_back(next))
    }

    /// Take one only when every shard has room for it.
    pub fn next_feed(&mut self) -> Option<Feed> {
        let next = self.feed.pop_front_if(|next| !self.trail.holds_back(next));
        next.inspect(|feed| self.trail.note_published(feed))
    }

    fn drain(&mut self, now: Moment) {
        let wanted = self.consensus.drain();
        assert!(!wanted.has_restored, "only a finished transfer restores a snapshot");
        self.act_on(wanted, now);
    }

    fn act_on(&mut self, wanted: consensus::Wanted, now: Moment) {
        wanted.snapshots_for.into_iter().for_each(|member| self.begin_transfer(member, now));
        wanted.confirmations.iter().for_each(|confirmation| self.quorum_confirmed(confirmation));
    }

    fn next_to_apply(&self) -> Option<&ringkeeper_storage::command::Entry> {
        let next = self.consensus.applicable(self.state.applied().index + 1);
        next.filter(|_| self.feed.len() < MAX_UNPUBLISHED)
    }

    fn apply(&mut self, now: Moment, wall_ms: i64) -> Result<(), Fatal> {
        let mut bytes = 0;
        while bytes < APPLY_BYTES_PER_POLL
            && let Some(entry) = self.next_to_apply().cloned()
        {
            bytes += entry.size();
            let index = entry.index;
            let list = self.state.apply(&entry, Some(self.process));
            let list = list.map_err(|source| Fatal::Apply { index, source })?;
            self.consensus.note_applied(index);
            if entry.changes_voters {
                self.membership_changed();
            }
            let transactions = list.transactions();
            self.housekeeping.applied(transactions);
            self.measures.transactions += transactions;
            if let Some(took) = self.forwarding.applied(&list, now) {
                self.measures.commit_time.record_time(took);
            }
            self.audit(&list, now);
            self.measure_quota(&list, now);
            self.lease.shard_lag.follow(&list, now);
            if let Some(leadership) = &mut self.leadership {
                leadership.expiry.follow(&list, &self.state, now);
            }
            if !list.changes.is_empty() || list.origin.is_some() {
                if self.config.audit_log.is_some() {
                    self.trail.record(&list, entry.batch.is_empty(), wall_ms);
                }
                self.feed.push_back(Feed::Changes(list));
            }
        }
        if bytes != 0 || self.state.applied().index == self.consensus.last_index() {
            self.progressed_at = now;
        }
        Ok(())
    }

    fn membership_changed(&mut self) {
        self.consensus.adopt(self.state.membership());
        self.update_addresses();
        self.greet_all();
    }
}
