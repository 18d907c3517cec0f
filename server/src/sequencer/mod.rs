//! The first core's logic: it orders writes through the cluster, applies them, and feeds the shards.
//!
//! A sequencer does no I/O. Each turn its core gives it input through the `handle_*` methods, then
//! calls [`Sequencer::order`] and [`Sequencer::apply`], and after each carries out every [`Effect`].
//! So the disk works on the next group while the last one is applied.

pub mod audit_log;
mod checkpoints;
mod expiry;
mod filing;
mod forwarding;
mod headroom;
mod health;
mod lease;
mod liveness;
mod meter;
mod proposer;
mod publisher;
mod reaper;
mod registrar;
mod shard_lag;

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use ringkeeper_storage::command::{ArchivedBatch, Directive, Entry, ProcessId};
use ringkeeper_storage::jobs::{Done, Job};
use ringkeeper_storage::log::GroupWrite;
use ringkeeper_storage::membership::{ClusterId, Endpoint, Member, MemberId};
use ringkeeper_storage::state::ApplyError;
use ringkeeper_storage::{State, archive};

use crate::cluster::message::{LinkEvent, PeerMessage};
use crate::cluster::{Cluster, Divergence, Notice, Opened};
use crate::config::{Config, Rewrite};
use crate::locks::Board;
use crate::messages::{Feed, Mode, Release, ToSequencer};
use crate::report::status::{Role, Status};
use crate::time::{Moment, millis};
use proposer::Proposer;

/// One turn applies about this much, so that ticks and reads get theirs.
const APPLY_BYTES_PER_TURN: usize = 512 << 10;
/// A small entry can make many changes, as when it ends a session.
const BYTES_PER_CHANGE: usize = 16;
/// Past either of these, new entries are turned away until the disk or the shards catch up.
const MAX_UNFLUSHED_BYTES: usize = 128 << 20;
const MAX_UNAPPLIED_ENTRIES: u64 = 4096;
/// When no entry has been applied for this long, sessions' timers stand still.
const TIMERS_STALL: Duration = millis(250);
/// A member is not ready while a write has waited this long.
const READINESS_STALL: Duration = millis(2000);

/// What the sequencer needs its core to do.
pub enum Effect {
    /// Write and flush, then call [`Sequencer::handle_flushed`].
    Write(GroupWrite),
    /// Run off the core, then call [`Sequencer::handle_done`].
    Run(Job),
    /// Append to the audit log and flush, then call [`Sequencer::handle_audited`].
    Audit(String),
    /// Run off the core, then call [`Sequencer::handle_rewritten`].
    Rewrite(Rewrite),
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
    #[error(transparent)]
    Diverged(#[from] Divergence),
}

/// Holds the one writable state, and the parts that feed it and follow it.
pub struct Sequencer {
    config: Config,
    process: ProcessId,
    state: State,
    cluster: Cluster,
    forwarding: forwarding::Forwarding,
    /// Only on a leader.
    proposer: Option<Proposer>,
    liveness: liveness::Liveness,
    checkpoints: checkpoints::Checkpoints,
    publisher: publisher::Publisher,
    filing: filing::Filing,
    meter: meter::Meter,
    registrar: registrar::Registrar,
    effects: VecDeque<Effect>,
    /// When an entry was last applied, or there was last none to wait for.
    progressed_at: Moment,
}

impl Sequencer {
    pub fn new(
        config: &Config,
        opened: Opened,
        process: ProcessId,
        board: Board,
        rng: Rng,
        now: Moment,
    ) -> Self {
        let Opened { found, log, .. } = &opened;
        let checkpoints =
            checkpoints::Checkpoints::new(&config.storage, found.backlog, &found.state, log);
        let (cluster, state) = Cluster::new(config, opened, rng, now);
        Sequencer {
            config: config.clone(),
            process,
            registrar: registrar::Registrar::new(board, config.me(), &state, now),
            state,
            cluster,
            forwarding: forwarding::Forwarding::default(),
            proposer: None,
            liveness: liveness::Liveness::new(config, process, now),
            checkpoints,
            publisher: publisher::Publisher::default(),
            filing: filing::Filing::new(config),
            meter: meter::Meter::default(),
            effects: VecDeque::new(),
            progressed_at: now,
        }
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn cluster(&self) -> Option<ClusterId> {
        self.cluster.id()
    }

    pub fn handle_shard(&mut self, message: ToSequencer, now: Moment) {
        match message {
            ToSequencer::Propose { shard, number, proposal } => {
                self.forwarding.add((shard, number), proposal, now)
            }
            ToSequencer::Activity(sessions) => self.liveness.handle_activity(&sessions, now),
            ToSequencer::Heartbeat { shard, heard_through } => {
                self.liveness.handle_heartbeat(shard, heard_through)
            }
            ToSequencer::Moved(to) => self.liveness.expect_heartbeats(to, now),
            ToSequencer::Release(release) => {
                self.cluster.consensus.send_to_all(&PeerMessage::Release(release))
            }
            ToSequencer::Presence(presence) => self.registrar.note_own(presence, &self.state),
        }
    }

    /// Returns a release that another member has passed on, for this one's shards.
    pub fn handle_link(&mut self, event: LinkEvent, now: Moment) -> Option<Release> {
        match event {
            LinkEvent::Changed(member, change) => {
                self.forwarding.link_changed(member);
                self.registrar.link_changed(member);
                self.cluster.change_link(member, change, &self.state, now);
            }
            LinkEvent::KeptOut { is_unlisted } => self.cluster.handle_kept_out(is_unlisted, now),
            LinkEvent::Rival => self.cluster.handle_rival(now),
            LinkEvent::Message(from, message) => return self.handle_message(from, message, now),
        }
        None
    }

    fn handle_message(
        &mut self,
        from: MemberId,
        message: PeerMessage,
        now: Moment,
    ) -> Option<Release> {
        let has_room = self.has_room();
        match self.cluster.handle_message(from, message, has_room, &mut self.state, now) {
            Some(PeerMessage::Forward { term, proposal }) => {
                let proposer = self.proposer.as_mut().filter(|it| it.term == term && it.has_room());
                // What cannot be applied would stop every member, so it must never reach the log.
                if let Some(proposer) = proposer
                    && archive::view::<ArchivedBatch>(&proposal.batch).is_ok()
                {
                    proposer.enqueue(proposal, now);
                }
            }
            Some(PeerMessage::Activity { report, sessions }) => {
                self.liveness.handle_report(from, report, sessions, now)
            }
            Some(PeerMessage::Confirmed { report, commit }) => {
                self.liveness.handle_confirmation(report, commit)
            }
            Some(PeerMessage::Clients { is_all, clients }) => {
                self.registrar.hear(from, is_all, clients, &self.state)
            }
            Some(PeerMessage::Release(release)) => return Some(release),
            _ => self.follow_cluster(now),
        }
        None
    }

    pub fn handle_flushed(&mut self, write: GroupWrite, now: Moment) {
        let (consensus, applied) = (&mut self.cluster.consensus, self.state.applied().index);
        let (bytes, took, before) =
            (write.bytes.len(), consensus.flush_duration(now), consensus.persisted());
        consensus.flushed(write);
        consensus.note_applied(applied);
        self.checkpoints.note_flushed(now);
        let entries = consensus.persisted().saturating_sub(before);
        self.meter.note_flush(bytes, entries, took, self.config.storage.slow_flush);
        let measures = &mut self.meter.measures;
        measures.uncommitted_batches.record(self.forwarding.len() as u64);
        measures.unapplied_entries.record(consensus.last_index().saturating_sub(applied));
        measures.unpublished_changes.record(self.publisher.len() as u64);
    }

    pub fn handle_audited(&mut self) {
        self.publisher.note_lines_flushed();
    }

    /// With the lines that the file now has, unless it could not be written.
    pub fn handle_rewritten(&mut self, lines: Option<Vec<Member>>, now: Moment) {
        self.filing.note_ended();
        lines.into_iter().for_each(|lines| self.cluster.refile(lines, &self.state));
        self.follow_cluster(now);
    }

    pub fn handle_done(&mut self, done: Done, now: Moment) {
        if matches!(done, Done::Received { .. }) && self.cluster.install(&mut self.state, now) {
            self.forwarding = forwarding::Forwarding::default();
            self.publisher.push_state(&self.state);
            self.checkpoints.note_installed(&self.state);
            self.registrar.note_installed(&self.state, now);
        }
        let log = self.cluster.consensus.log_mut();
        let snapshot_time = self.checkpoints.handle_done(done, log, &self.state, now);
        match snapshot_time {
            Some(Some(took)) => self.meter.measures.snapshot_time.record_time(took),
            Some(None) => self.meter.measures.failed_snapshots += 1,
            None => {}
        }
        self.follow_cluster(now);
    }

    /// Runs the timers, and sends this server's batches on their way into the log. `wall_ms` is
    /// the wall clock, which goes into the entries proposed now.
    pub fn order(&mut self, now: Moment, wall_ms: i64) -> Result<(), Fatal> {
        self.cluster.check_agreement(&self.state, now)?;
        self.liveness.excuse_unheard(&self.state, now);
        let has_ticked = self.cluster.tick(&mut self.state, now);
        self.follow_cluster(now);
        if has_ticked {
            self.liveness.tick(&mut self.cluster.consensus, &self.state, now);
            self.registrar.tick(&mut self.cluster, &self.state);
            if self.liveness.lease.mode() == Mode::Up {
                let rewrite = self.filing.poll(&self.config, &self.cluster, &self.state);
                self.effects.extend(rewrite.map(Effect::Rewrite));
            }
        }
        if let Some(leader) = self.cluster.reachable_leader() {
            let (term, is_local) = (self.cluster.consensus.term(), self.proposer.is_some());
            for proposal in self.forwarding.take_due(leader, term, is_local, now) {
                match &mut self.proposer {
                    Some(proposer) => proposer.enqueue(proposal, now),
                    None => {
                        self.cluster.consensus.send(leader, PeerMessage::Forward { term, proposal })
                    }
                }
            }
        }
        self.propose(now, wall_ms);
        self.cluster.drain(&self.state, now);
        self.follow_cluster(now);
        Ok(())
    }

    fn propose(&mut self, now: Moment, wall_ms: i64) {
        let may_propose = self.may_propose();
        let Sequencer { state, cluster, liveness, .. } = self;
        let Some((proposer, expiry)) = self.proposer.as_mut().zip(liveness.expiry.as_mut()) else {
            return;
        };
        let (applied, last) = (state.applied().index, cluster.consensus.last_index());
        let is_stalled = applied < last && now - self.progressed_at > TIMERS_STALL;
        let is_committing = may_propose && cluster.is_established(state) && !is_stalled;
        expiry.advance(now, is_committing);
        if may_propose {
            proposer.propose(&mut cluster.consensus, state, now, wall_ms);
            cluster.propose_own(state, wall_ms);
        }
        // After the batches, so that a resume which has reached this server comes before an expiry.
        let may_delete = is_committing && proposer.is_empty();
        let expired = may_delete.then(|| expiry.take_expired(state, proposer.term, now)).flatten();
        if let Some(Directive::Expire { sessions, .. }) = &expired {
            self.meter.measures.expiries += sessions.len() as u64;
        }
        let reaped = proposer.reaper.poll(may_delete, state, now, wall_ms);
        for directive in expired.into_iter().chain(reaped) {
            cluster.consensus.propose(directive, Bytes::new(), wall_ms);
        }
        if cluster.consensus.last_index() != last {
            cluster.consensus.broadcast();
            if applied == last {
                self.progressed_at = now;
            }
        }
    }

    /// Applies committed entries, and does what follows from them.
    pub fn apply(&mut self, now: Moment, wall_ms: i64) -> Result<(), Fatal> {
        let mut bytes = 0;
        while bytes < APPLY_BYTES_PER_TURN
            && let Some(entry) = self.next_to_apply().cloned()
        {
            bytes += entry.size() + BYTES_PER_CHANGE * self.apply_entry(&entry, now, wall_ms)?;
        }
        if bytes != 0 || self.state.applied().index == self.cluster.consensus.last_index() {
            self.progressed_at = now;
        }
        self.cluster.drain(&self.state, now);
        self.follow_cluster(now);
        let mut kept_bytes = 0;
        if self.config.ensemble.is_some() {
            self.meter.note_service(self.role(now).is_some(), now);
            let (fitness, consensus) = (self.health(now).fitness(), &self.cluster.consensus);
            self.meter.note_leader(consensus.leader(), consensus.term(), now);
            let service = self.liveness.lease.renew(self.state.applied().index, fitness, now);
            service.into_iter().for_each(|service| self.publisher.push_service(service));
            kept_bytes = self.config.storage.catch_up_bytes;
        }
        self.cluster.compact(kept_bytes);
        self.checkpoints.poll(&mut self.cluster, &self.state, now);
        // Before anything that was just applied is published.
        Ok(self.cluster.check_agreement(&self.state, now)?)
    }

    fn next_to_apply(&self) -> Option<&Entry> {
        let next = self.cluster.consensus.applicable(self.state.applied().index + 1);
        next.filter(|_| self.publisher.has_room_for_changes())
    }

    /// Returns how many changes it made.
    fn apply_entry(&mut self, entry: &Entry, now: Moment, wall_ms: i64) -> Result<usize, Fatal> {
        let list = self.state.apply(entry, Some(self.process));
        let list = list.map_err(|source| Fatal::Apply { index: entry.index, source })?;
        self.cluster.note_applied(&self.state, list.compares_digests, now);
        if entry.changes_voters {
            self.cluster.adopt_membership(&self.state);
        }
        list.next_leader.inspect(|&successor| self.cluster.hand_over(successor, &self.state));
        let transactions =
            self.meter.note_applied(&list, self.cluster.led_term() == Some(entry.term), wall_ms);
        self.checkpoints.note_applied(transactions);
        self.liveness.note_applied(&list, &self.state, now);
        self.registrar.note_applied(&list, now);
        if list.origin.is_some() {
            self.meter.note_own_batch(&list, now);
            let took = self.forwarding.applied(&list, now);
            took.inspect(|&took| self.meter.measures.commit_time.record_time(took));
        }
        let count = list.changes.len();
        if count != 0 || list.origin.is_some() {
            let audit = self.config.audit_log.as_ref().map(|_| (wall_ms, entry.batch.is_empty()));
            self.publisher.push_changes(list, audit);
        }
        Ok(count)
    }

    /// Must follow any call by which the cluster can change this member's role, or leave a notice.
    fn follow_cluster(&mut self, now: Moment) {
        let term = self.cluster.led_term();
        if term != self.proposer.as_ref().map(|proposer| proposer.term) {
            self.proposer = term.map(|term| Proposer::new(term, &self.config, &self.state, now));
            self.liveness.change_role(term.is_some(), &self.state, now);
        }
        while let Some(notice) = self.cluster.next_notice() {
            match notice {
                Notice::Joined => self.publisher.push_state(&self.state),
                Notice::Dial(members) => self.effects.push_back(Effect::Dial(members)),
                Notice::Save(state) => {
                    self.effects.push_back(Effect::Run(Job::SaveReceived(state)))
                }
                Notice::Confirmed { round, commit } => {
                    self.liveness.handle_quorum(round, commit, &mut self.cluster.consensus)
                }
            }
        }
    }

    /// Whether the log takes more entries, from this server or from a leader.
    fn has_room(&self) -> bool {
        let consensus = &self.cluster.consensus;
        consensus.log().unflushed_bytes() <= self.config.memory.share(MAX_UNFLUSHED_BYTES, 8)
            && consensus.committed().saturating_sub(self.state.applied().index)
                <= MAX_UNAPPLIED_ENTRIES
            && !self.checkpoints.is_closing()
            && self.publisher.has_room_for_lines()
    }

    fn may_propose(&self) -> bool {
        !self.cluster.consensus.is_handing_over() && self.has_room()
    }

    /// The log's write comes first, since everything else waits for it.
    pub fn next_effect(&mut self, now: Moment) -> Option<Effect> {
        (self.checkpoints.next_write(&mut self.cluster.consensus, now).map(Effect::Write))
            .or_else(|| self.cluster.next_message().map(|(to, message)| Effect::Send(to, message)))
            .or_else(|| self.publisher.next_lines(now).map(Effect::Audit))
            .or_else(|| self.effects.pop_front())
            .or_else(|| self.checkpoints.next_job().map(Effect::Run))
    }

    pub fn has_feed(&self) -> bool {
        self.publisher.has_feed()
    }

    /// Take one only when every shard has room for it.
    pub fn next_feed(&mut self) -> Option<Feed> {
        self.publisher.next_feed()
    }

    /// For [`Shard::renew_lease`](crate::shard::Shard::renew_lease).
    pub fn lease(&self) -> Moment {
        self.liveness.lease.renewed_at(self.proposer.is_some())
    }

    /// When the next turn is due, even without input.
    pub fn deadline(&self) -> Moment {
        let has_work = |it: &Proposer| {
            it.has_batch() || self.cluster.consensus.must_leave_joint(self.state.membership())
        };
        if self.next_to_apply().is_some()
            || (self.proposer.as_ref().is_some_and(has_work) && self.may_propose())
        {
            return Moment::START;
        }
        let leading = self.proposer.as_ref().zip(self.liveness.expiry.as_ref());
        let leading = leading.filter(|_| self.cluster.is_established(&self.state));
        let leading = leading
            .map_or(Moment::NEVER, |(it, expiry)| it.reaper.deadline().min(expiry.deadline()));
        self.checkpoints
            .deadline(self.cluster.consensus.log())
            .min(self.cluster.deadline())
            .min(leading)
    }

    /// Hands leadership over, if there is anyone to take it. Go on until [`Self::is_stopped`].
    pub fn begin_stop(&mut self, now: Moment) {
        self.cluster.begin_stop(&self.state, now);
    }

    /// Whether the process may now end.
    pub fn is_stopped(&self) -> bool {
        self.checkpoints.is_closed(self.cluster.consensus.log())
            && self.publisher.has_flushed_all_lines()
    }

    fn health(&self, now: Moment) -> health::Health<'_> {
        let Sequencer { config, state, cluster, liveness, .. } = self;
        health::Health { config, state, cluster, lease: &liveness.lease, now }
    }

    /// `None` while the server cannot serve.
    pub fn role(&self, now: Moment) -> Option<Role> {
        self.health(now).role()
    }

    /// Whether all that this server lacks is a place in the membership.
    pub fn awaits_roll(&self, now: Moment) -> bool {
        self.health(now).awaits_roll()
    }

    /// Why a write sent to this server would not be committed now.
    fn why_not_ready(&self, now: Moment) -> Option<&'static str> {
        let consensus = &self.cluster.consensus;
        let unapplied_since =
            (self.state.applied().index < consensus.last_index()).then_some(self.progressed_at);
        let waiting_since = self.forwarding.oldest().into_iter().chain(unapplied_since).min();
        Some(match self.role(now) {
            _ if self.cluster.is_stopping() => "it is stopping",
            None | Some(Role::ReadOnly) => self.health(now).why_not_serving(),
            _ if consensus.flush_duration(now) > READINESS_STALL => "its disk has stalled",
            _ if self.publisher.flush_duration(now) > READINESS_STALL => {
                "its audit log's disk has stalled"
            }
            _ if now - waiting_since? > READINESS_STALL => {
                "writes have waited over 2 s for a quorum to flush them"
            }
            _ => return None,
        })
    }

    pub fn status(&self, lists_sessions: bool, now: Moment) -> Status {
        let (health, tree, consensus) =
            (self.health(now), self.state.tree(), &self.cluster.consensus);
        let owners = tree.owners().take_while(|_| lists_sessions);
        let expiry = self.liveness.expiry.as_ref().filter(|_| lists_sessions);
        let proposer = self.proposer.as_ref().filter(|_| self.config.ensemble.is_some());
        let lag_of = |id| consensus.matched(id).map(|it| consensus.committed().saturating_sub(it));
        Status {
            role: health.role(),
            why_not_ready: self.why_not_ready(now),
            awaits_roll: health.awaits_roll(),
            disagreement: health.disagreement(),
            zxid: self.state.zxid(),
            totals: tree.totals(),
            session_count: self.state.sessions().count(),
            tree_digest: self.state.tree_digest(),
            digest_history: self.cluster.digests.history(),
            digest_mismatches: self.cluster.digests.mismatches,
            snapshots_sent: self.cluster.snapshots_sent,
            membership: self.state.membership().clone(),
            leader: consensus.leader(),
            term: consensus.term(),
            leading: proposer.map(|proposer| health.leading(proposer)),
            links: self.cluster.joined().map(|id| (id, lag_of(id))).collect(),
            measures: self.meter.measures.clone(),
            expiries: expiry.map(|expiry| expiry.schedule()).unwrap_or_default(),
            ephemerals: owners.map(|id| (id, tree.ephemerals_of(id).cloned().collect())).collect(),
        }
    }
}
