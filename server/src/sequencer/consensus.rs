//! `raft` joined to the log: what must be durable before what is sent.

use std::collections::{BTreeSet, VecDeque};

use raft::eraftpb::{
    ConfChangeSingle, ConfChangeTransition, ConfChangeType, ConfChangeV2, HardState, Message,
    MessageType,
};
use raft::{Progress, Raft, RawNode, ReadState, StateRole};
use ringkeeper_storage::command::Entry;
use ringkeeper_storage::log::{GroupWrite, LogWriter, Record, Ticket, Vote};
use ringkeeper_storage::membership::{Enrolment, MemberId, Membership};
use ringkeeper_storage::roster::Roster;
use ringkeeper_storage::state::{Outline, Position};

use super::entries::{Entries, from_raft, to_raft};
use super::peer_message::{PeerMessage, RaftMessage};

pub const ELECTION_TICKS: usize = 12;
/// The leader also confirms its quorum, with a heartbeat, every other tick.
const HEARTBEAT_TICKS: usize = 4;
const MAX_APPEND_BYTES: u64 = 1 << 20;
const MAX_APPENDS_IN_FLIGHT: usize = 64;
/// Of messages waiting for a stalled disk. Whatever is dropped past it gets sent again.
const MAX_GATED_MESSAGES: usize = 4096;

/// `raft` reserves 0, which ZooKeeper allows as a server id.
pub fn raft_id(member: MemberId) -> u64 {
    u64::from(member.0) + 1
}

pub fn member_of(raft_id: u64) -> Option<MemberId> {
    u8::try_from(raft_id.checked_sub(1)?).ok().map(MemberId)
}

type Gate = VecDeque<(Ticket, MemberId, PeerMessage)>;

pub struct Consensus {
    pub node: RawNode<Entries>,
    pub log: LogWriter,
    me: MemberId,
    logged_vote: Vote,
    /// The last record of a term, a vote or an enrolment. Every message waits for it.
    promises: Ticket,
    after_promises: Gate,
    /// Votes and acknowledgements of entries, which wait for all that was logged before them.
    after_everything: Gate,
    readies: VecDeque<(Ticket, u64)>,
}

/// What `raft` wants done beyond logging and sending.
#[derive(Default)]
pub struct Wanted {
    pub snapshots_for: Vec<MemberId>,
    pub confirmations: Vec<ReadState>,
    pub has_restored: bool,
}

impl Consensus {
    pub fn new(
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
            max_inflight_msgs: MAX_APPENDS_IN_FLIGHT,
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
            node: node.expect("the configuration above is valid"),
            promises: log.appended(),
            log,
            me,
            logged_vote: vote,
            after_promises: Gate::new(),
            after_everything: Gate::new(),
            readies: VecDeque::new(),
        }
    }

    pub fn raft(&self) -> &Raft<Entries> {
        &self.node.raft
    }

    pub fn term(&self) -> u64 {
        self.raft().term
    }

    /// The term that is on disk by the time that a message sent now leaves.
    pub fn logged_term(&self) -> u64 {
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

    pub fn last(&self) -> Position {
        Position { index: self.last_index(), term: self.raft().raft_log.last_term() }
    }

    /// Extends the outline of the applied entries up to the entry at `index`.
    pub fn outline(&self, mut applied: Outline, index: u64) -> Outline {
        let (low, context) = (applied.last.index + 1, raft::GetEntriesContext::empty(false));
        if low <= index {
            let entries = self.raft().raft_log.slice(low, index + 1, None, context);
            let entries = entries.expect("entries stay until they are applied");
            entries.into_iter().for_each(|entry| applied.push(&from_raft(entry)));
        }
        applied
    }

    /// Follows in `term` with its vote spent, since it may have voted in it and forgotten.
    pub fn follow(&mut self, term: u64, leader: Option<MemberId>) {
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

    pub fn progress(&self, member: MemberId) -> Option<&Progress> {
        self.raft().prs().get(raft_id(member))
    }

    pub fn progress_mut(&mut self, member: MemberId) -> Option<&mut Progress> {
        self.node.raft.mut_prs().get_mut(raft_id(member))
    }

    /// Forgets what a member has acknowledged, since it may have forgotten that itself.
    pub fn reset_progress(&mut self, member: MemberId) {
        let next = self.last_index() + 1;
        if let Some(progress) = self.progress_mut(member) {
            let recent_active = progress.recent_active;
            *progress = Progress { recent_active, ..Progress::new(next, MAX_APPENDS_IN_FLIGHT) };
        }
    }

    /// The entry at `index`, once it is committed and on this member's own disk.
    pub fn applicable(&self, index: u64) -> Option<&Entry> {
        self.node.store().get(index).filter(|_| index <= self.committed().min(self.persisted()))
    }

    pub fn note_applied(&mut self, index: u64) {
        if index <= self.persisted() {
            self.node.advance_apply_to(index);
        }
    }

    /// Appends as the leader, and returns the entry's index. Send it on with [`Self::broadcast`].
    /// This goes round `propose`, which would parse a membership change as protobuf.
    pub fn append(&mut self, entry: Entry) -> u64 {
        let changes_voters = entry.changes_voters;
        let is_taken = self.node.raft.append_entry(&mut [to_raft(entry)]);
        assert!(is_taken, "there is no limit on uncommitted entries");
        if changes_voters {
            self.node.raft.pending_conf_index = self.last_index();
        }
        self.last_index()
    }

    pub fn broadcast(&mut self) {
        self.node.raft.bcast_append();
    }

    pub fn step(&mut self, message: Message) {
        let (from, is_rejection) = (message.from, message.reject);
        // The only errors are for a sender that is not a member, whose message is then ignored.
        let _ = self.node.step(message);
        // A late rejection can move `next_idx` back past `matched` (tikv/raft-rs#557).
        if is_rejection && let Some(progress) = self.node.raft.mut_prs().get_mut(from) {
            progress.next_idx = progress.next_idx.max(progress.matched + 1);
        }
    }

    pub fn log_enrolment(&mut self, enrolment: &Enrolment) {
        self.log_vote();
        self.promises = self.log.append(Record::Enrolment(enrolment.clone().into()));
    }

    pub fn log_roster(&mut self, roster: Roster) {
        self.log.append(Record::Roster(roster.into()));
    }

    fn log_vote(&mut self) {
        let vote = Vote { term: self.term(), voted_for: member_of(self.raft().vote) };
        if std::mem::replace(&mut self.logged_vote, vote) != vote {
            self.promises = self.log.append(Record::Vote(vote));
        }
    }

    pub fn send(&mut self, to: MemberId, message: PeerMessage) {
        if self.after_promises.len() < MAX_GATED_MESSAGES
            || matches!(message, PeerMessage::Hello(_))
        {
            self.after_promises.push_back((self.promises, to, message));
        }
    }

    /// Logs what `raft` has decided, and queues its messages behind the flushes that they need.
    pub fn drain(&mut self) -> Wanted {
        let mut wanted = Wanted::default();
        if !self.node.has_ready() {
            return wanted;
        }
        let mut ready = self.node.ready();
        self.log_vote();
        if !ready.snapshot().is_empty() {
            let metadata = ready.snapshot().get_metadata();
            let position = Position { index: metadata.index, term: metadata.term };
            self.node.mut_store().reset(position);
            self.log.append(Record::Reset(position));
            wanted.has_restored = true;
        }
        for entry in ready.take_entries().into_iter().map(from_raft) {
            let commit = self.committed().min(entry.index);
            self.node.mut_store().put(entry.clone());
            self.log.append(Record::Entry { entry, commit });
        }
        wanted.confirmations = ready.take_read_states();
        for message in ready.take_messages().into_iter().chain(ready.take_persisted_messages()) {
            self.route(message, &mut wanted);
        }
        match self.readies.back_mut() {
            Some((ticket, number)) if *ticket == self.log.appended() => *number = ready.number(),
            _ => self.readies.push_back((self.log.appended(), ready.number())),
        }
        self.node.advance_append_async(ready);
        self.report_persisted();
        wanted
    }

    /// `raft` would hold every follower's message for its flush, and so let a slow disk start an
    /// election. Heartbeats, their answers and a leader's appends promise nothing about entries.
    fn route(&mut self, message: Message, wanted: &mut Wanted) {
        use MessageType::*;
        let (kind, Some(to)) = (message.msg_type, member_of(message.to)) else { return };
        wanted.snapshots_for.extend((kind == MsgSnapshot).then_some(to));
        let Some(message) = RaftMessage::pack(message).map(PeerMessage::Raft) else { return };
        if !matches!(kind, MsgAppendResponse | MsgRequestVote | MsgRequestVoteResponse) {
            self.send(to, message);
        } else if self.after_everything.len() < MAX_GATED_MESSAGES {
            self.after_everything.push_back((self.log.appended(), to, message));
        }
    }

    pub fn flushed(&mut self, write: GroupWrite) {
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
    pub fn next_message(&mut self) -> Option<(MemberId, PeerMessage)> {
        let durable = self.log.durable();
        let gates = [&mut self.after_promises, &mut self.after_everything].into_iter();
        let mut open =
            gates.filter(|gate| gate.front().is_some_and(|(ticket, ..)| *ticket <= durable));
        open.next()?.pop_front().map(|(_, to, message)| (to, message))
    }

    /// Makes `raft` count the voters that the applied state names.
    pub fn adopt(&mut self, membership: &Membership) {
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
    pub fn add_learner(&mut self, member: MemberId) {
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
