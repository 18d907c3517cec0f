//! This server's part in the cluster: Raft, elections, membership and snapshot transfer.
//!
//! Nothing outside this folder names `raft`. [`Cluster`] does no I/O and never applies an entry:
//! the sequencer gives it the peers' messages and the time, and takes committed entries from it.

mod addresses;
mod admission;
pub mod codec;
mod consensus;
mod digests;
mod elections;
mod entries;
mod founding;
pub mod message;
mod peers;
pub mod preamble;
mod reconfig;
mod transfer;

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use raft::eraftpb::{Message, MessageType};
use ringkeeper_protocol::{ErrorCode, Zxid};
use ringkeeper_storage::State;
use ringkeeper_storage::command::{Directive, RULES_VERSION};
use ringkeeper_storage::log::LogWriter;
use ringkeeper_storage::membership::{
    ClusterId, Endpoint, Enrolment, Founding, MemberId, participants,
};
use ringkeeper_storage::recovery::Recovered;
use ringkeeper_storage::snapshot::Encoder;
use ringkeeper_storage::state::Position;

pub use admission::doubt_directory;
pub use consensus::Consensus;

use crate::config::Config;
use crate::time::{Moment, millis};
use message::{Hello, LinkChange, PeerMessage};

const REMINDER_INTERVAL: Duration = Duration::from_secs(10);
/// A member this few entries behind the commit index counts as caught up.
const SYNCED_LAG: u64 = 4096;
/// Entries kept for a member that is catching up, as a multiple of what is kept for any.
const CATCH_UP_FACTOR: usize = 8;

/// A data directory that has been read, and is open for writing.
pub struct Opened {
    pub found: Recovered,
    pub log: LogWriter,
    /// False if it once held data that was lost to damage.
    pub may_found: bool,
}

/// What the sequencer must act on, straight after the call that caused it.
pub enum Notice {
    /// The state has become that of a cluster's beginning.
    Joined,
    /// Keep links to these servers, and to no other.
    Dial(Vec<(MemberId, Endpoint)>),
    /// Write this received snapshot to disk, then call [`Cluster::install`].
    Save(Box<Encoder>),
    /// A quorum has answered this round of [`Consensus::confirm_quorum`].
    Confirmed { round: u64, commit: u64 },
}

/// This member's data is not the cluster's, so it must stop.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Divergence {
    #[error(
        "this member's state after entry {index} differs from the cluster's, so it has stopped \
         serving; move its ringkeeper directories aside, keep them for a bug report, and start it \
         again to copy from the others"
    )]
    State { index: u64 },
    #[error(
        "this member holds committed entries, up to {index}, that the leader, server {leader}, \
         lacks: the others went on from older data. This directory may be the only copy of those \
         writes, so keep it; rkcli log lists them. To go on with the others' history, move its \
         ringkeeper directories aside and start it again. To go on with this one, stop all \
         members and run ringkeeper --seed-new-cluster here"
    )]
    Log { leader: MemberId, index: u64 },
}

/// Routes messages and ticks among the parts in this folder. A standalone server is a cluster of one.
pub struct Cluster {
    pub consensus: Consensus,
    me: MemberId,
    addresses: addresses::AddressBook,
    founder: founding::Founder,
    admission: admission::Admission,
    elections: elections::Elections,
    digests: digests::Digests,
    receiver: transfer::Receiver,
    leading: Option<Leading>,
    notices: VecDeque<Notice>,
    next_reminder: Moment,
    /// Found in a leader's hello. No later message is heeded.
    fork: Option<Divergence>,
    rng: Rng,
}

/// What lasts for one term as leader.
struct Leading {
    term: u64,
    senders: transfer::Senders,
    /// To be proposed when there is room.
    directives: Vec<Directive>,
}

impl Cluster {
    /// Also returns the state that the directory held.
    pub fn new(config: &Config, opened: Opened, mut rng: Rng, now: Moment) -> (Self, State) {
        let (me, Recovered { summary, roster, state, tail, .. }) = (config.me(), opened.found);
        let mut cluster = Cluster {
            consensus: Consensus::new(me, summary.vote, state.applied(), tail, opened.log),
            me,
            addresses: addresses::AddressBook::new(config),
            founder: founding::Founder::new(config, opened.may_found, rng.fork(), now),
            admission: admission::Admission::new(me, summary.enrolment, roster, rng.fork()),
            elections: elections::Elections::new(config, rng.fork(), now),
            digests: digests::Digests::default(),
            receiver: transfer::Receiver::default(),
            leading: None,
            notices: VecDeque::new(),
            next_reminder: now + millis(500),
            fork: None,
            rng,
        };
        cluster.consensus.peers.cluster = cluster.id();
        cluster.adopt_membership(&state);
        if config.ensemble.is_none() {
            cluster.elections.campaign(&mut cluster.consensus);
        }
        (cluster, state)
    }

    pub fn id(&self) -> Option<ClusterId> {
        self.enrolment().founding.as_ref().map(|founding| founding.cluster)
    }

    pub fn enrolment(&self) -> &Enrolment {
        self.admission.enrolment()
    }

    /// Whether it is admitted, and holds all that it may have promised before.
    pub fn may_vote(&self) -> bool {
        self.admission.may_vote_for(self.consensus.last(), &self.consensus)
    }

    /// The term in which this member leads.
    pub fn led_term(&self) -> Option<u64> {
        self.leading.as_ref().map(|leading| leading.term)
    }

    /// Whether this leader's state holds everything that earlier leaders committed.
    pub fn is_established(&self, state: &State) -> bool {
        self.led_term() == Some(state.applied().term)
    }

    /// The leader, if a message can reach it.
    pub fn reachable_leader(&self) -> Option<MemberId> {
        self.consensus.leader().filter(|&id| id == self.me || self.consensus.peers.is_joined(id))
    }

    /// The other members of this cluster that have a link.
    pub fn joined(&self) -> impl Iterator<Item = MemberId> {
        self.consensus.peers.joined()
    }

    /// Whether `member` follows this leader closely, and could vote.
    pub fn is_synced(&self, member: MemberId) -> bool {
        let votes_from = self.consensus.peers.hello_of(member).and_then(|hello| hello.votes_from);
        let follows = self.consensus.matched(member).zip(votes_from).is_some_and(|(held, from)| {
            held >= from && held + SYNCED_LAG >= self.consensus.committed()
        });
        member == self.me || (follows && self.consensus.is_replicating(member))
    }

    /// Whether a cluster keeps this server out for not listing it.
    pub fn is_unlisted(&self, now: Moment) -> bool {
        self.founder.kept_out(now) == Some(true)
    }

    pub fn digest_history(&self) -> Vec<(Zxid, u64)> {
        self.digests.history()
    }

    pub fn change_link(&mut self, member: MemberId, link: LinkChange, state: &State, now: Moment) {
        let consensus = &mut self.consensus;
        consensus.peers.unlink(member);
        consensus.report_unreachable(member);
        self.receiver.link_lost(member);
        self.leading.iter_mut().for_each(|it| it.senders.end(member, false, consensus));
        if link == LinkChange::Up {
            consensus.peers.link(member);
            self.consensus.send(member, self.hello(state));
        } else if link == LinkChange::Reset && consensus.leader() == Some(member) {
            self.elections.suspect(consensus, &state.membership().voters, now);
        }
    }

    pub fn handle_kept_out(&mut self, is_unlisted: bool, now: Moment) {
        self.founder.note_kept_out(is_unlisted, now);
    }

    /// Hands back a message that is for the sequencer's other parts, if its sender may be heard.
    /// Entries are turned away unless there is room for them.
    pub fn handle_message(
        &mut self,
        from: MemberId,
        message: PeerMessage,
        has_room: bool,
        state: &mut State,
        now: Moment,
    ) -> Option<PeerMessage> {
        use PeerMessage::*;
        let Cluster { consensus, admission, .. } = self;
        let hello = consensus.peers.hello_of(from).filter(|_| consensus.peers.is_joined(from));
        let own_disk = admission.enrolment().disk;
        match (message, hello.map(|hello| hello.disk)) {
            _ if self.fork.is_some() => {}
            (Hello(hello), _) => self.handle_hello(from, *hello, state),
            (_, None) => {}
            (it @ (Release(_) | Clients { .. }), _) => return Some(it),
            (Marks(marks), _) => admission.hear_marks(from, &marks, consensus),
            (AskAdmission, _) => admission.hear_request(from, consensus, state),
            // An answer to an earlier run's request.
            (Admitted { disk, .. } | Standing { disk, .. }, _) if disk != own_disk => {}
            (Admitted { at, .. }, _) => admission.hear_admitted(from, at, consensus),
            (Standing { standing, .. }, _) => admission.hear_standing(from, *standing),
            // Until it is admitted, a member must count in no quorum, so it answers nothing.
            _ if admission.enrolment().votes_from.is_none() => {}
            // Its disk has been replaced, which it has yet to learn.
            (Raft(_), Some(disk)) if !admission.is_current(from, disk) => {}
            (Raft(message), _) => self.step(message.unpack(from, self.me)?, has_room),
            (SnapshotChunk { term, transfer: id, number, bytes }, _) => {
                let transfer = transfer::Transfer { from, term, id };
                let whole = self.receiver.take_chunk(transfer, number, &bytes, consensus);
                self.notices.extend(whole.map(|encoder| Notice::Save(encoder.into())));
            }
            (word @ (SnapshotProgress { .. } | SnapshotEnd { .. }), _) => {
                self.leading.as_mut()?.senders.hear(from, word, consensus, now)
            }
            (Digest { index, digest }, _) => self.digests.heard(from, index, digest),
            (it @ (Forward { .. } | Activity { .. } | Confirmed { .. }), _) => return Some(it),
        }
        self.follow_changes(state);
        None
    }

    fn step(&mut self, message: Message, has_room: bool) {
        use MessageType::*;
        let last = Position { index: message.index, term: message.log_term };
        match message.msg_type {
            MsgRequestVote | MsgRequestPreVote
                if !self.admission.may_vote_for(last, &self.consensus) => {}
            MsgAppend if !has_room => {}
            // Only after this member's disk was put back to an older copy. Its hello sets that right.
            MsgHeartbeat if message.commit > self.consensus.last_index() => {}
            MsgTimeoutNow => self.elections.invite(message),
            _ => self.consensus.step(message),
        }
    }

    fn handle_hello(&mut self, from: MemberId, hello: Hello, state: &mut State) {
        // Otherwise heartbeats could commit entries that are not the ones which it acknowledged.
        if self.consensus.peers.hear(from, &hello) {
            self.consensus.reset_progress(from);
        }
        // An empty member can join any cluster, but one with a base only a cluster that began so.
        let suits = |it: &Founding| state.base_digest().is_none_or(|base| base == it.lineage);
        match (hello.founding, self.id()) {
            (Some(founding), None) if suits(&founding) => self.join(founding, state),
            (Some(theirs), Some(ours)) if theirs.cluster != ours => tracing::error!(
                "refusing server {from}: it holds the data of cluster {}, and this is cluster \
                 {ours}; point the wrong one's dataDir at the right data, or move its ringkeeper \
                 directories aside, and keep them, so that it joins afresh",
                theirs.cluster
            ),
            _ => {}
        }
        if !self.consensus.peers.is_joined(from) {
            return;
        }
        self.admission.hear_marks(from, &hello.marks, &mut self.consensus);
        // A leader holds every entry that was committed before its term, unless members forgot
        // some. Its hello precedes its first append, so nothing is built on a log that has forked.
        if let Some((_, log)) = hello.leads.filter(|(term, _)| *term >= self.consensus.term()) {
            let committed = self.consensus.outline(state.outline(), self.consensus.committed());
            let fork = Divergence::Log { leader: from, index: committed.last.index };
            self.fork = log.lacks_part_of(&committed).then_some(fork);
        }
        self.addresses.hear(from, hello.listing);
        self.update_addresses(state);
    }

    fn hello(&self, state: &State) -> PeerMessage {
        let Enrolment { disk, founding, votes_from, .. } = self.enrolment().clone();
        let outline = || self.consensus.outline(state.outline(), self.consensus.last_index());
        PeerMessage::Hello(Box::new(Hello {
            marks: self.admission.marks(&self.consensus, state),
            listing: self.addresses.own_listing(state),
            leads: self.consensus.is_leader().then(|| (self.consensus.term(), outline())),
            rules_version: RULES_VERSION,
            offer: self.founder.offer(state).filter(|_| founding.is_none()),
            disk,
            founding,
            votes_from,
        }))
    }

    fn greet_all(&mut self, state: &State) {
        self.consensus.send_to_all(&self.hello(state));
    }

    fn join(&mut self, founding: Founding, state: &mut State) {
        state.begin_cluster(&founding);
        assert!(self.consensus.peers.cluster.replace(founding.cluster).is_none(), "it joins once");
        self.admission.join(founding, &mut self.consensus);
        self.adopt_membership(state);
        self.notices.push_back(Notice::Joined);
    }

    /// Must follow whatever changes the membership in `state`.
    pub fn adopt_membership(&mut self, state: &State) {
        self.consensus.adopt(state.membership());
        self.update_addresses(state);
        self.greet_all(state);
    }

    fn update_addresses(&mut self, state: &State) {
        let addresses = self.addresses.update(state, self.admission.enrolment().founding.as_ref());
        self.notices.extend(addresses.map(Notice::Dial));
    }

    /// Must follow anything that can change this member's role, term or enrolment.
    fn follow_changes(&mut self, state: &State) {
        let term = self.consensus.is_leader().then(|| self.consensus.term());
        let has_new_role = term != self.led_term();
        if has_new_role {
            let senders = transfer::Senders::new(self.rng.fork());
            self.leading = term.map(|term| Leading { term, senders, directives: Vec::new() });
            self.admission.forget_applicants();
            self.add_learners();
        }
        if self.admission.take_change() || (has_new_role && term.is_some()) {
            self.greet_all(state);
        }
    }

    /// Replicates to every connected member, so that observers and newcomers follow too.
    fn add_learners(&mut self) {
        if self.leading.is_some() {
            Vec::from_iter(self.joined()).into_iter().for_each(|id| self.consensus.add_learner(id));
        }
    }

    pub fn deadline(&self) -> Moment {
        self.elections.deadline()
    }

    fn may_campaign(&self, state: &State) -> bool {
        !self.consensus.is_leader()
            && !self.elections.is_stopping()
            && state.membership().votes(self.me)
            && self.consensus.is_ready_to_lead(state.applied().index)
            && self.may_vote()
    }

    /// Runs the timers, and returns whether a tick has passed.
    pub fn tick(&mut self, state: &mut State, now: Moment) -> bool {
        let may_campaign = self.may_campaign(state);
        let has_ticked = self.elections.tick(may_campaign, &mut self.consensus, now);
        if has_ticked {
            self.elections.consider_handing_over(&mut self.consensus, state, now);
            if let Err(awaited) = self.seek_vote(state, now)
                && now >= self.next_reminder
            {
                self.next_reminder = now + REMINDER_INTERVAL;
                tracing::warn!("{awaited}");
            }
            // A log that is being closed takes no more records.
            if self.admission.is_exchange_due(now) && !self.is_stopping() {
                self.admission.exchange_marks(&mut self.consensus, state, now);
            }
        }
        self.follow_changes(state);
        if has_ticked && self.is_established(state) {
            self.tick_leader(state, now);
        }
        has_ticked
    }

    /// Founds a cluster, or asks to be admitted, if need be. An error says what is awaited.
    fn seek_vote(&mut self, state: &mut State, now: Moment) -> Result<(), String> {
        let &Enrolment { disk, votes_from, .. } = self.enrolment();
        if self.id().is_none() {
            let founding = self.founder.try_to_found(disk, &self.consensus.peers, state, now)?;
            founding.into_iter().for_each(|founding| self.join(founding, state));
        } else if votes_from.is_none() {
            self.admission.ask(&mut self.consensus, state)?;
        }
        Ok(())
    }

    fn tick_leader(&mut self, state: &State, now: Moment) {
        self.add_learners();
        let promoted = self.joined().find(|&id| self.awaits_vote(id, state) && self.is_synced(id));
        // The newest apply rules that every member knows, if all are there to say.
        let mut others = state.membership().members.iter().filter(|member| member.id != self.me);
        let rules = others.try_fold(RULES_VERSION, |common, other| {
            Some(common.min(self.consensus.peers.hello_of(other.id)?.rules_version))
        });
        let due = [
            promoted.map(Directive::Promote),
            rules.filter(|&version| version > state.rules_version()).map(Directive::RaiseRules),
            self.digests.is_due(state.zxid(), now).then_some(Directive::CompareDigests),
        ];
        let Some(Leading { senders, directives, .. }) = &mut self.leading else { return };
        senders.abandon_silent(&mut self.consensus, now);
        for directive in due.into_iter().flatten() {
            directives.extend(Some(directive).filter(|it| !directives.contains(it)));
        }
    }

    fn awaits_vote(&self, id: MemberId, state: &State) -> bool {
        self.may_change_voters(state)
            && !state.membership().votes(id)
            && participants(&state.membership().members).any(|one| one == id)
    }

    /// Whether the last change of voters is complete, so that `raft` allows another.
    pub fn may_change_voters(&self, state: &State) -> bool {
        !self.consensus.is_changing_voters() && state.membership().outgoing.is_empty()
    }

    pub fn must_leave_joint(&self, state: &State) -> bool {
        !self.consensus.is_changing_voters() && !state.membership().outgoing.is_empty()
    }

    /// As the leader, judges the reconfig request that ends `batch`.
    pub fn judge_reconfig(&self, batch: &[u8], min_voters: usize, state: &State) -> Directive {
        let verdict = match self.may_change_voters(state) {
            true => reconfig::judge(batch, state.membership(), min_voters, |id| self.is_synced(id)),
            false => Err(ErrorCode::ReconfigInProgress),
        };
        verdict.unwrap_or_else(|refusal| Directive::Reconfig(Err(refusal.code())))
    }

    /// As the leader, proposes the entries that concern the members and no client.
    pub fn propose_own(&mut self, state: &State, wall_ms: i64) {
        if self.must_leave_joint(state) {
            self.consensus.propose(Directive::LeaveJoint, Bytes::new(), wall_ms);
        }
        let directives = self.leading.as_mut().map(|it| std::mem::take(&mut it.directives));
        for directive in directives.into_iter().flatten() {
            if !matches!(directive, Directive::Promote(id) if !self.awaits_vote(id, state)) {
                self.consensus.propose(directive, Bytes::new(), wall_ms);
            }
        }
        self.admission.propose(&mut self.consensus, wall_ms);
    }

    /// `state` has applied the next entry, which may have asked for digests to be compared.
    pub fn note_applied(&mut self, state: &State, compares_digests: bool, now: Moment) {
        self.consensus.note_applied(state.applied().index);
        self.digests.follow(state);
        if compares_digests {
            self.consensus.send_to_all(&self.digests.take_own(state, now));
        }
    }

    /// Logs what Raft has decided, and queues its messages.
    pub fn drain(&mut self, state: &State, now: Moment) {
        // `raft` would ignore an invitation while a change of voters is committed but not applied.
        let is_applied = state.applied().index == self.consensus.committed();
        self.elections
            .accept_invitation(is_applied && self.may_campaign(state), &mut self.consensus);
        self.follow_changes(state);
        let drained = self.consensus.drain();
        assert!(!drained.has_restored, "only a finished transfer restores a snapshot");
        let confirmed = drained.confirmed.into_iter();
        self.notices.extend(confirmed.map(|(round, commit)| Notice::Confirmed { round, commit }));
        for to in drained.snapshots_for {
            // A member ignores every chunk until it is admitted, and says so in a new hello.
            let peers = &self.consensus.peers;
            let is_admitted = peers.hello_of(to).is_some_and(|it| it.votes_from.is_some());
            match self.leading.as_mut().filter(|_| is_admitted && peers.is_joined(to)) {
                Some(it) => it.senders.begin(to, state, &mut self.consensus, now),
                None => self.consensus.end_snapshot(to, false),
            }
        }
    }

    /// The received state is on disk, so Raft may now be told of it. Returns whether it still
    /// wanted it, and so whether it has replaced `state`.
    pub fn install(&mut self, state: &mut State, now: Moment) -> bool {
        let (transfer::Transfer { from, term, id }, received) = self.receiver.take_saved();
        self.drain(state, now);
        self.consensus.offer_snapshot(from, term, received.applied());
        self.follow_changes(state);
        let has_restored = self.consensus.drain().has_restored;
        if has_restored {
            *state = received;
            tracing::info!(
                "installed a snapshot of entry {} from server {from}",
                state.applied().index
            );
            self.adopt_membership(state);
        }
        self.consensus.send(from, PeerMessage::SnapshotEnd { transfer: id, succeeded: true });
        has_restored
    }

    /// Keeps about `bytes` of applied entries in memory, and more for a member that needs them.
    pub fn compact(&mut self, bytes: usize) {
        let matched = self.joined().filter_map(|id| self.consensus.matched(id));
        let receivers = self.leading.iter().flat_map(|leading| leading.senders.indexes());
        let needed_after = matched.filter(|&index| index != 0).chain(receivers).min();
        self.consensus.compact(needed_after.unwrap_or(u64::MAX), bytes);
        self.consensus.compact(u64::MAX, bytes.max(1 << 20) * CATCH_UP_FACTOR);
    }

    pub fn next_notice(&mut self) -> Option<Notice> {
        self.notices.pop_front()
    }

    /// A message that may now leave.
    pub fn next_message(&mut self) -> Option<(MemberId, PeerMessage)> {
        let is_admitted = self.enrolment().votes_from.is_some();
        loop {
            let ((to, message), peers) = (self.consensus.next_message()?, &self.consensus.peers);
            let may_leave = match message {
                PeerMessage::Hello(_) => peers.linked().any(|id| id == to),
                // It may have waited for a flush while this member lost its vote.
                PeerMessage::Raft(_) => peers.is_joined(to) && is_admitted,
                _ => peers.is_joined(to),
            };
            if may_leave {
                return Some((to, message));
            }
        }
    }

    pub fn check_agreement(&self, state: &State, now: Moment) -> Result<(), Divergence> {
        self.fork.map_or(Ok(()), Err)?;
        self.digests.verdict(state.membership(), self.me, self.consensus.leader(), now)
    }

    /// Hands leadership over, if there is anyone to take it.
    pub fn begin_stop(&mut self, state: &State, now: Moment) {
        self.elections.begin_stop(now);
        self.admission.exchange_marks(&mut self.consensus, state, now);
        self.elections.consider_handing_over(&mut self.consensus, state, now);
    }

    pub fn is_stopping(&self) -> bool {
        self.elections.is_stopping()
    }

    /// Whether all that is left to do for a stop is to close the log.
    pub fn is_ready_to_stop(&self, now: Moment) -> bool {
        self.elections.is_ready_to_stop(&self.consensus, now)
    }
}
