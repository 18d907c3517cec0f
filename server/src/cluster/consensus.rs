//! `raft` joined to the log: what must be durable before what is sent.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use bytes::Bytes;
use raft::eraftpb::{
    ConfChangeSingle, ConfChangeTransition, ConfChangeType, ConfChangeV2, HardState, Message,
    MessageType,
};
use raft::{Progress, ProgressState, Raft, RawNode, SnapshotStatus, StateRole};
use ringkeeper_storage::command::{Directive, Entry, Stamp};
use ringkeeper_storage::log::{GroupWrite, LogWriter, Record, Ticket, Vote};
use ringkeeper_storage::membership::{Enrolment, MemberId, Membership};
use ringkeeper_storage::roster::Roster;
use ringkeeper_storage::state::{Outline, Position};

use super::entries::{Entries, from_raft, to_raft};
use super::message::{PeerMessage, RaftMessage};
use super::peers::Peers;
use super::window;
use crate::time::Moment;

pub(super) const ELECTION_TICKS: usize = 12;
/// The leader also confirms its quorum, with a heartbeat, every other tick.
const HEARTBEAT_TICKS: usize = 4;
/// A member this few entries behind the commit index counts as caught up.
const SYNCED_LAG: u64 = 4096;
const MAX_APPEND_BYTES: u64 = 1 << 20;
/// Of messages waiting for a stalled disk. Whatever is dropped past it gets sent again.
const MAX_GATED_MESSAGES: usize = 4096;

/// `raft` reserves 0, which ZooKeeper allows as a server id.
pub(super) fn raft_id(member: MemberId) -> u64 {
    member.0 + 1
}

fn member_of(raft_id: u64) -> Option<MemberId> {
    raft_id.checked_sub(1).map(MemberId)
}

/// Messages, each waiting until a record of the log is flushed.
type Gate = VecDeque<(Ticket, MemberId, PeerMessage)>;

/// This member's Raft node, its log, and the members that it can send to.
pub struct Consensus {
    pub(super) peers: Peers,
    node: RawNode<Entries>,
    log: LogWriter,
    flushing_since: Option<Moment>,
    me: MemberId,
    logged_vote: Vote,
    /// The last record of a term, a vote or an enrolment. Every message waits for it.
    hard_state: Ticket,
    after_hard_state: Gate,
    /// Votes and acknowledgements of entries, which wait for all that was logged before them.
    after_everything: Gate,
    readies: VecDeque<(Ticket, u64)>,
}

/// What `raft` wants done beyond logging and sending.
#[derive(Default)]
pub(super) struct Drained {
    pub snapshots_for: Vec<MemberId>,
    /// Rounds of [`Consensus::confirm_quorum`] that a quorum has answered, with the commit index.
    pub confirmed: Vec<(u64, u64)>,
    pub has_restored: bool,
}

impl Consensus {
    pub(super) fn new(
        me: MemberId,
        vote: Vote,
        applied: Position,
        tail: VecDeque<Entry>,
        log: LogWriter,
    ) -> Self {
        let config = raft::Config {
            id: raft_id(me),
            applied: applied.index,
            election_tick: ELECTION_TICKS,
            heartbeat_tick: HEARTBEAT_TICKS,
            pre_vote: true,
            check_quorum: true,
            max_size_per_msg: MAX_APPEND_BYTES,
            max_inflight_msgs: window::STEP,
            ..Default::default()
        };
        let hard_state = HardState {
            term: vote.term,
            vote: vote.voted_for.map_or(0, raft_id),
            commit: applied.index,
            ..Default::default()
        };
        let silent = slog::Logger::root(slog::Discard, slog::o!());
        let node = RawNode::new(&config, Entries::new(applied, tail, hard_state), &silent);
        Consensus {
            peers: Peers::default(),
            node: node.expect("the configuration above is valid"),
            hard_state: log.appended(),
            log,
            flushing_since: None,
            me,
            logged_vote: vote,
            after_hard_state: Gate::new(),
            after_everything: Gate::new(),
            readies: VecDeque::new(),
        }
    }

    pub fn log(&self) -> &LogWriter {
        &self.log
    }

    /// For spare segments and commit records. Entries and votes are logged here alone.
    pub fn log_mut(&mut self) -> &mut LogWriter {
        &mut self.log
    }

    fn raft(&self) -> &Raft<Entries> {
        &self.node.raft
    }

    pub fn term(&self) -> u64 {
        self.raft().term
    }

    /// The term that is on disk by the time that a message sent now leaves.
    pub(super) fn logged_term(&self) -> u64 {
        self.logged_vote.term
    }

    pub fn leader(&self) -> Option<MemberId> {
        member_of(self.raft().leader_id)
    }

    pub fn is_leader(&self) -> bool {
        self.raft().state == StateRole::Leader
    }

    pub fn last_index(&self) -> u64 {
        self.raft().raft_log.last_index()
    }

    pub(super) fn last(&self) -> Position {
        Position { index: self.last_index(), term: self.raft().raft_log.last_term() }
    }

    /// Extends the outline of the applied entries up to the entry at `index`.
    pub(super) fn outline(&self, mut applied: Outline, index: u64) -> Outline {
        let (low, context) = (applied.last.index + 1, raft::GetEntriesContext::empty(false));
        if low <= index {
            let entries = self.raft().raft_log.slice(low, index + 1, None, context);
            let entries = entries.expect("entries stay until they are applied");
            entries.into_iter().for_each(|entry| applied.push(&from_raft(entry)));
        }
        applied
    }

    /// Follows in `term` with its vote spent, since it may have voted in it and forgotten.
    pub(super) fn follow(&mut self, term: u64, leader: Option<MemberId>) {
        let raft = &mut self.node.raft;
        raft.become_follower(term, leader.map_or(raft::INVALID_ID, raft_id));
        raft.vote = raft_id(leader.unwrap_or(self.me));
    }

    pub fn committed(&self) -> u64 {
        self.raft().raft_log.committed
    }

    pub fn persisted(&self) -> u64 {
        self.raft().raft_log.persisted
    }

    fn progress(&self, member: MemberId) -> Option<&Progress> {
        self.raft().prs().get(raft_id(member))
    }

    /// On a leader, the last entry that `member` is known to hold.
    pub fn matched(&self, member: MemberId) -> Option<u64> {
        self.progress(member).filter(|_| self.is_leader()).map(|progress| progress.matched)
    }

    /// Whether `member` follows this leader closely, with no probing or snapshot, and could vote.
    pub fn is_synced(&self, member: MemberId) -> bool {
        let votes_from = self.peers.hello_of(member).and_then(|hello| hello.votes_from);
        let follows = self
            .matched(member)
            .zip(votes_from)
            .is_some_and(|(held, from)| held >= from && held + SYNCED_LAG >= self.committed());
        let is_streaming = |it: &Progress| it.state == ProgressState::Replicate;
        member == self.me || (follows && self.progress(member).is_some_and(is_streaming))
    }

    /// Forgets what a member has acknowledged, since it may have forgotten that itself.
    pub(super) fn reset_progress(&mut self, member: MemberId) {
        let next = self.last_index() + 1;
        if let Some(progress) = self.node.raft.mut_prs().get_mut(raft_id(member)) {
            let recent_active = progress.recent_active;
            *progress = Progress { recent_active, ..Progress::new(next, window::STEP) };
        }
    }

    pub(super) fn report_unreachable(&mut self, member: MemberId) {
        self.node.report_unreachable(raft_id(member));
    }

    /// Stops appends to `member` while it gets the snapshot of entry `index`.
    pub(super) fn begin_snapshot(&mut self, member: MemberId, index: u64) {
        let progress = self.node.raft.mut_prs().get_mut(raft_id(member));
        progress.into_iter().for_each(|progress| progress.become_snapshot(index));
    }

    pub(super) fn end_snapshot(&mut self, member: MemberId, succeeded: bool) {
        let status = if succeeded { SnapshotStatus::Finish } else { SnapshotStatus::Failure };
        self.node.report_snapshot(raft_id(member), status);
    }

    /// Offers `raft` the snapshot of the entry at `at`, which the leader of `term` has sent.
    pub(super) fn offer_snapshot(&mut self, from: MemberId, term: u64, at: Position) {
        let (from, to, msg_type) = (raft_id(from), raft_id(self.me), MessageType::MsgSnapshot);
        let mut message = Message { msg_type, from, to, term, ..Default::default() };
        let metadata = message.mut_snapshot().mut_metadata();
        (metadata.index, metadata.term) = (at.index, at.term);
        // `raft` takes only a snapshot that lists this member. The real voters are adopted next.
        metadata.mut_conf_state().voters = vec![to];
        self.step(message);
    }

    /// Drops entries up to `index` from memory, for as long as more than `bytes` are held.
    pub(super) fn compact(&mut self, index: u64, bytes: usize) {
        let index = index.min(self.raft().raft_log.applied);
        self.node.mut_store().compact(index, bytes);
    }

    /// Counts a tick, and returns how many a follower has gone without hearing from a leader.
    pub(super) fn tick(&mut self) -> Option<usize> {
        if self.is_leader() {
            self.node.tick();
            return None;
        }
        self.node.raft.election_elapsed += 1;
        Some(self.raft().election_elapsed)
    }

    pub(super) fn forget_leader(&mut self) {
        self.node.raft.leader_id = raft::INVALID_ID;
    }

    /// `raft` requires a new leader's whole log to be on its disk, and to know what is applied.
    pub(super) fn is_ready_to_lead(&self, applied: u64) -> bool {
        self.persisted() == self.last_index() && self.raft().raft_log.applied == applied
    }

    pub(super) fn campaign(&mut self) {
        self.node.raft.election_elapsed = 0;
        self.node.campaign().expect("a campaign has no way to fail");
    }

    pub(super) fn is_candidate(&self) -> bool {
        self.raft().state == StateRole::Candidate
    }

    pub(super) fn has_voted_for_itself(&self) -> bool {
        self.raft().vote == raft_id(self.me)
    }

    pub(super) fn hand_over(&mut self, successor: MemberId) {
        self.node.transfer_leader(raft_id(successor));
    }

    pub fn is_handing_over(&self) -> bool {
        self.raft().lead_transferee.is_some()
    }

    pub(super) fn step_down(&mut self) {
        let term = self.term();
        self.node.raft.become_follower(term, raft::INVALID_ID);
    }

    /// Whether the last change of voters is complete, so that `raft` allows another.
    pub fn may_change_voters(&self, applied: &Membership) -> bool {
        !self.raft().has_pending_conf() && applied.outgoing.is_empty()
    }

    pub fn must_leave_joint(&self, applied: &Membership) -> bool {
        !self.raft().has_pending_conf() && !applied.outgoing.is_empty()
    }

    /// Asks a quorum whether this member still leads, by Raft's ReadIndex.
    pub fn confirm_quorum(&mut self, round: u64) {
        self.node.read_index([self.term(), round].map(u64::to_le_bytes).concat());
    }

    /// The entry at `index`, once it is committed. A majority has flushed it then, so this member's
    /// own disk may lag. `raft` takes a change of voters only from that disk.
    pub fn applicable(&self, index: u64) -> Option<&Entry> {
        let entry = self.node.store().get(index).filter(|_| index <= self.committed())?;
        // Until the next drain, the store may still hold an entry that the leader has replaced.
        let is_current = || self.raft().raft_log.match_term(index, entry.term);
        (index <= self.persisted() || (!entry.changes_voters && is_current())).then_some(entry)
    }

    pub fn note_applied(&mut self, index: u64) {
        let index = index.min(self.persisted());
        if index >= self.raft().raft_log.applied {
            self.node.advance_apply_to(index);
        }
    }

    /// As much of what has been applied as is on this member's disk by the time that a message
    /// sent now leaves.
    pub(super) fn flushed_part(&self, applied: Position) -> Position {
        let index = self.persisted();
        match self.raft().raft_log.term(index) {
            Ok(term) if index < applied.index && term != 0 => Position { index, term },
            _ if index < applied.index => Position::default(),
            _ => applied,
        }
    }

    /// Appends as the leader, and returns the entry's index. Send it on with [`Self::broadcast`].
    /// This goes round `propose`, which would parse a membership change as protobuf.
    pub fn propose(&mut self, directive: Directive, batch: Bytes, time_ms: i64) -> u64 {
        use Directive::{FollowFiles, LeaveJoint, Reconfigure, SetVoters};
        assert!(self.is_leader(), "only a leader proposes");
        let changes_voters = matches!(
            directive,
            Reconfigure { .. } | FollowFiles { .. } | SetVoters(_) | LeaveJoint
        );
        let stamp = Stamp { time_ms, directive }.encode();
        let entry = Entry { changes_voters, stamp, batch, ..Entry::default() };
        let is_taken = self.node.raft.append_entry(&mut [to_raft(entry)]);
        assert!(is_taken, "there is no limit on uncommitted entries");
        if changes_voters {
            self.node.raft.pending_conf_index = self.last_index();
        }
        self.last_index()
    }

    pub fn broadcast(&mut self) {
        self.node.raft.bcast_append();
        window::fit(&mut self.node.raft);
    }

    pub(super) fn step(&mut self, message: Message) {
        let (from, is_rejection) = (message.from, message.reject);
        // The only errors are for a sender that is not a member, whose message is then ignored.
        let _ = self.node.step(message);
        // A late rejection can move `next_idx` back past `matched` (tikv/raft-rs#557).
        if is_rejection && let Some(progress) = self.node.raft.mut_prs().get_mut(from) {
            progress.next_idx = progress.next_idx.max(progress.matched + 1);
        }
    }

    pub(super) fn log_enrolment(&mut self, enrolment: &Enrolment) {
        self.log_vote();
        self.hard_state = self.log.append(Record::Enrolment(enrolment.clone().into()));
    }

    pub(super) fn log_roster(&mut self, roster: Roster) {
        self.log.append(Record::Roster(roster.into()));
    }

    fn log_vote(&mut self) {
        let vote = Vote { term: self.term(), voted_for: member_of(self.raft().vote) };
        if std::mem::replace(&mut self.logged_vote, vote) != vote {
            self.hard_state = self.log.append(Record::Vote(vote));
        }
    }

    /// Sends once the current term and vote are on disk.
    pub fn send(&mut self, to: MemberId, message: PeerMessage) {
        if self.after_hard_state.len() < MAX_GATED_MESSAGES
            || matches!(message, PeerMessage::Hello(_))
        {
            self.after_hard_state.push_back((self.hard_state, to, message));
        }
    }

    pub fn send_to_all(&mut self, message: &PeerMessage) {
        Vec::from_iter(self.peers.linked())
            .into_iter()
            .for_each(|to| self.send(to, message.clone()));
    }

    /// Logs what `raft` has decided, and queues its messages behind the flushes that they need.
    pub(super) fn drain(&mut self) -> Drained {
        let mut drained = Drained::default();
        if !self.node.has_ready() {
            return drained;
        }
        let mut ready = self.node.ready();
        self.log_vote();
        if !ready.snapshot().is_empty() {
            let metadata = ready.snapshot().get_metadata();
            let position = Position { index: metadata.index, term: metadata.term };
            self.node.mut_store().reset(position);
            self.log.append(Record::Reset(position));
            drained.has_restored = true;
        }
        for entry in ready.take_entries().into_iter().map(from_raft) {
            let commit = self.committed().min(entry.index);
            self.node.mut_store().put(entry.clone());
            self.log.append(Record::Entry { entry, commit });
        }
        for answer in ready.take_read_states() {
            let round = answer.request_ctx.strip_prefix(&self.term().to_le_bytes());
            let round = round.and_then(|round| round.try_into().ok()).map(u64::from_le_bytes);
            drained.confirmed.extend(round.map(|round| (round, answer.index)));
        }
        for message in ready.take_messages().into_iter().chain(ready.take_persisted_messages()) {
            self.route(message, &mut drained);
        }
        match self.readies.back_mut() {
            Some((ticket, number)) if *ticket == self.log.appended() => *number = ready.number(),
            _ => self.readies.push_back((self.log.appended(), ready.number())),
        }
        self.node.advance_append_async(ready);
        self.report_persisted();
        drained
    }

    /// `raft` would hold every follower's message for its flush, and so let a slow disk start an
    /// election. Heartbeats, their answers and a leader's appends promise nothing about entries.
    fn route(&mut self, message: Message, drained: &mut Drained) {
        use MessageType::*;
        let (kind, Some(to)) = (message.msg_type, member_of(message.to)) else { return };
        drained.snapshots_for.extend((kind == MsgSnapshot).then_some(to));
        let Some(message) = RaftMessage::pack(message).map(PeerMessage::Raft) else { return };
        if !matches!(kind, MsgAppendResponse | MsgRequestVote | MsgRequestVoteResponse) {
            self.send(to, message);
        } else if self.after_everything.len() < MAX_GATED_MESSAGES {
            self.after_everything.push_back((self.log.appended(), to, message));
        }
    }

    /// There is no timer: whatever is logged during one flush is the next group.
    pub fn next_write(&mut self, now: Moment) -> Option<GroupWrite> {
        self.log.next_group().inspect(|_| self.flushing_since = Some(now))
    }

    /// For how long the group in flight has been on its way to the disk.
    pub fn flush_duration(&self, now: Moment) -> Duration {
        self.flushing_since.map_or(Duration::ZERO, |since| now - since)
    }

    pub fn flushed(&mut self, write: GroupWrite) {
        assert!(self.flushing_since.take().is_some(), "one group is in flight at a time");
        self.log.flushed(write);
        self.report_persisted();
    }

    fn report_persisted(&mut self) {
        while let Some(&(ticket, number)) = self.readies.front()
            && ticket <= self.log.durable()
        {
            self.readies.pop_front();
            self.node.on_persist_ready(number);
        }
    }

    /// A message that may now leave.
    pub(super) fn next_message(&mut self) -> Option<(MemberId, PeerMessage)> {
        let durable = self.log.durable();
        let gates = [&mut self.after_hard_state, &mut self.after_everything].into_iter();
        let mut open =
            gates.filter(|gate| gate.front().is_some_and(|(ticket, ..)| *ticket <= durable));
        open.next()?.pop_front().map(|(_, to, message)| (to, message))
    }

    /// Makes `raft` count the voters that the applied state names.
    pub(super) fn adopt(&mut self, membership: &Membership) {
        let ids =
            |members: &[MemberId]| members.iter().copied().map(raft_id).collect::<BTreeSet<_>>();
        let (voters, outgoing) = (ids(&membership.voters), ids(&membership.outgoing));
        if self.voter_sets() == (voters.clone(), outgoing.clone()) {
            return;
        }
        self.leave_joint();
        self.enter_joint(if outgoing.is_empty() { &voters } else { &outgoing });
        self.leave_joint();
        self.enter_joint(&voters);
    }

    fn voter_sets(&self) -> (BTreeSet<u64>, BTreeSet<u64>) {
        let state = self.raft().prs().conf().to_conf_state();
        (state.voters.into_iter().collect(), state.voters_outgoing.into_iter().collect())
    }

    /// A voter that leaves becomes a learner: `raft` panics if a leader loses its own progress.
    fn enter_joint(&mut self, target: &BTreeSet<u64>) {
        if let Some(&first) = target.first().filter(|_| self.voter_sets().0.is_empty()) {
            self.change(ConfChangeTransition::Auto, vec![single(ConfChangeType::AddNode, first)]);
        }
        let (current, _) = self.voter_sets();
        let added = target.difference(&current).map(|&id| single(ConfChangeType::AddNode, id));
        let removed =
            current.difference(target).map(|&id| single(ConfChangeType::AddLearnerNode, id));
        let changes: Vec<_> = added.chain(removed).collect();
        if !changes.is_empty() {
            self.change(ConfChangeTransition::Explicit, changes);
        }
    }

    fn leave_joint(&mut self) {
        if !self.voter_sets().1.is_empty() {
            self.change(ConfChangeTransition::Auto, Vec::new());
        }
    }

    /// Replicates to a member that does not vote. No quorum changes, so nothing is logged.
    pub(super) fn add_learner(&mut self, member: MemberId) {
        if member != self.me && self.progress(member).is_none() && self.voter_sets().1.is_empty() {
            let learner = single(ConfChangeType::AddLearnerNode, raft_id(member));
            self.change(ConfChangeTransition::Auto, vec![learner]);
        }
    }

    fn change(&mut self, transition: ConfChangeTransition, changes: Vec<ConfChangeSingle>) {
        let change = ConfChangeV2 { transition, changes: changes.into(), ..Default::default() };
        self.node.apply_conf_change(&change).expect("each step suits the configuration before it");
    }
}

fn single(change_type: ConfChangeType, node_id: u64) -> ConfChangeSingle {
    ConfChangeSingle { change_type, node_id, ..Default::default() }
}
