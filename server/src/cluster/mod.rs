//! This server's part in the cluster: Raft, elections, membership and snapshot transfer.
//!
//! Nothing outside this folder names `raft`. [`Cluster`] does no I/O and never applies an entry:
//! the sequencer gives it the peers' messages and the time, and takes committed entries from it.

mod addresses;
mod admission;
pub mod codec;
mod consensus;
mod digests;
mod divergence;
mod elections;
mod entries;
mod files;
mod founding;
mod growth;
mod leadership;
pub mod message;
mod peers;
pub mod preamble;
mod reconfig;
mod takeover;
mod transfer;
mod voters;
mod window;

use std::collections::VecDeque;
use std::time::Duration;

use fastrand::Rng;
use raft::eraftpb::{Message, MessageType};
use ringkeeper_storage::State;
use ringkeeper_storage::command::RULES_VERSION;
use ringkeeper_storage::log::LogWriter;
use ringkeeper_storage::membership::{ClusterId, Endpoint, Enrolment, Founding, Member, MemberId};
use ringkeeper_storage::recovery::Recovered;
use ringkeeper_storage::snapshot::Encoder;
use ringkeeper_storage::state::Position;

pub use admission::doubt_directory;
pub use consensus::Consensus;
pub use divergence::Divergence;
pub use founding::Inheritance;
pub use leadership::judge_reconfig;

use crate::config::Config;
use crate::time::{Moment, millis};
use founding::Step;
use leadership::Leadership;
use message::{Hello, LinkChange, PeerMessage};

const REMINDER_INTERVAL: Duration = Duration::from_secs(10);
/// Entries kept for a member that is catching up, as a multiple of what is kept for any.
const CATCH_UP_FACTOR: usize = 8;

/// A data directory that has been read, and is open for writing.
pub struct Opened {
    pub found: Recovered,
    pub log: LogWriter,
    /// False if it once held data that was lost to damage.
    pub may_found: bool,
    pub inheritance: Option<Box<Inheritance>>,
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

/// Routes messages and ticks among the parts in this folder. A standalone server is a cluster of one.
pub struct Cluster {
    pub consensus: Consensus,
    pub digests: digests::Digests,
    pub snapshots_sent: u64,
    me: MemberId,
    addresses: addresses::AddressBook,
    founder: founding::Founder,
    admission: admission::Admission,
    elections: elections::Elections,
    receiver: transfer::Receiver,
    growth: growth::Growth,
    is_held_back: bool,
    leading: Option<Leadership>,
    notices: VecDeque<Notice>,
    next_reminder: Moment,
    /// Found in a leader's hello. No later message is heeded.
    fork: Option<Divergence>,
    rng: Rng,
}

impl Cluster {
    /// Also returns the state that the directory held.
    pub fn new(config: &Config, opened: Opened, mut rng: Rng, now: Moment) -> (Self, State) {
        let (me, Recovered { summary, roster, state, tail, .. }) = (config.me(), opened.found);
        let edited_at = roster.filed.as_ref().map_or(0, |(_, zxid)| *zxid);
        let mut cluster = Cluster {
            consensus: Consensus::new(me, summary.vote, state.applied(), tail, opened.log),
            me,
            addresses: addresses::AddressBook::new(config, edited_at),
            founder: founding::Founder::new(
                config,
                opened.may_found,
                opened.inheritance,
                rng.fork(),
                now,
            ),
            admission: admission::Admission::new(me, summary.enrolment, roster, rng.fork()),
            elections: elections::Elections::new(config, rng.fork(), now),
            digests: digests::Digests::default(),
            receiver: transfer::Receiver::default(),
            growth: growth::Growth::new(now),
            is_held_back: false,
            snapshots_sent: 0,
            leading: None,
            notices: VecDeque::new(),
            next_reminder: now + millis(500),
            fork: None,
            rng,
        };
        cluster.consensus.peers.cluster = cluster.id();
        cluster.settle_estate();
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

    /// If a cluster keeps this server out, says whether that is for not listing it.
    pub fn kept_out(&self, now: Moment) -> Option<bool> {
        self.founder.kept_out(now)
    }

    /// Whether it waits for a majority to offer ZooKeeper's data too.
    pub fn is_heir(&self) -> bool {
        self.founder.estate().is_some()
    }

    /// The lines of this member's file.
    pub fn filed(&self) -> &[Member] {
        self.addresses.filed()
    }

    /// What its file should list, once it is a member that has caught up.
    pub fn lines_to_file(&self, state: &State) -> Option<Vec<Member>> {
        state.membership().member(self.me)?;
        Some(self.addresses.lines_to_file(state, self.enrolment().founding.as_ref()?))
    }

    pub fn refile(&mut self, lines: Vec<Member>, state: &State) {
        self.addresses.refile(lines);
        self.adopt_membership(state);
    }

    pub fn client_port_of(&self, member: MemberId) -> Option<u16> {
        self.addresses.client_port_of(member)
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

    pub fn handle_rival(&mut self, now: Moment) {
        self.growth.note_rival(now);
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
            offer: self
                .founder
                .offer(self.admission.ballots(), state)
                .filter(|_| founding.is_none()),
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
        self.settle_estate();
        self.adopt_membership(state);
        self.notices.push_back(Notice::Joined);
    }

    /// A cluster's first state takes the same way to the disk as one that a leader has sent.
    fn settle_estate(&mut self) {
        let founding = self.admission.enrolment().founding.as_ref();
        if let Some(first) = founding.and_then(|founding| self.founder.settle_estate(founding)) {
            self.notices.push_back(Notice::Save(self.receiver.take_own(self.me, first).into()));
        }
    }

    /// Must follow whatever changes the membership in `state`.
    pub fn adopt_membership(&mut self, state: &State) {
        self.consensus.adopt(state.membership());
        self.update_addresses(state);
        self.greet_all(state);
    }

    fn update_addresses(&mut self, state: &State) {
        let founding = self.admission.enrolment().founding.as_ref();
        let addresses = self.addresses.update(state, founding, self.founder.estate());
        self.notices.extend(addresses.map(Notice::Dial));
    }

    /// Must follow anything that can change this member's role, term or enrolment.
    fn follow_changes(&mut self, state: &State) {
        let term = self.consensus.is_leader().then(|| self.consensus.term());
        let has_new_role = term != self.led_term();
        if has_new_role {
            self.leading = term.map(|term| Leadership::new(term, self.rng.fork()));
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
            && !self.is_held_back
            && state.membership().votes(self.me)
            && self.consensus.is_ready_to_lead(state.applied().index)
            && self.may_vote()
    }

    /// Runs the timers, and returns whether a tick has passed.
    pub fn tick(&mut self, state: &mut State, now: Moment) -> bool {
        let (listed, peers) = (|| self.addresses.others(), &self.consensus.peers);
        let founding = self.admission.enrolment().founding.as_ref();
        self.is_held_back =
            founding.is_some_and(|it| self.growth.holds_back(it, listed, peers, state, now));
        if self.is_held_back && self.consensus.is_leader() {
            self.consensus.step_down();
        }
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
            let own = (disk, self.admission.ballots());
            match self.founder.step(own, &self.consensus.peers, state, now)? {
                Step::Wait => {}
                Step::Bind(ballots) => self.admission.bind(ballots, &mut self.consensus),
                Step::Join(founding) => self.join(founding, state),
            }
        } else if votes_from.is_none() {
            self.admission.ask(&self.addresses.others(), &mut self.consensus, state)?;
        }
        Ok(())
    }

    fn tick_leader(&mut self, state: &State, now: Moment) {
        self.add_learners();
        let Some(leading) = &mut self.leading else { return };
        leading.senders.abandon_silent(&mut self.consensus, now);
        leading.tick(self.digests.is_due(state.zxid(), now), self.me, &self.consensus, state);
    }

    /// As the leader, proposes the entries that concern the members and no client.
    pub fn propose_own(&mut self, state: &State, wall_ms: i64) {
        if let Some((leading, founding)) =
            self.leading.as_mut().zip(self.admission.enrolment().founding.as_ref())
        {
            let own = || (self.me, self.addresses.own_listing(state));
            leading.propose(own, founding, &mut self.consensus, state, wall_ms);
        }
        self.admission.propose(&mut self.consensus, wall_ms);
    }

    /// The super user has asked for `successor` to lead, in the entry just applied.
    pub fn hand_over(&mut self, successor: MemberId, state: &State) {
        if !self.is_established(state) || successor == self.me {
            return;
        }
        if self.consensus.is_synced(successor) {
            tracing::info!("handing leadership to server {successor}, as the super user asks");
            self.consensus.hand_over(successor);
        } else {
            tracing::warn!("not handing leadership to server {successor}: it is away, or behind");
        }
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
                Some(leading) => {
                    leading.senders.begin(to, state, &mut self.consensus, now);
                    self.snapshots_sent += 1;
                }
                None => self.consensus.end_snapshot(to, false),
            }
        }
    }

    /// The received state is on disk, so Raft may now be told of it. Returns whether it still
    /// wanted it, and so whether it has replaced `state`.
    pub fn install(&mut self, state: &mut State, now: Moment) -> bool {
        let (transfer::Transfer { from, term, id }, received) = self.receiver.take_saved();
        self.drain(state, now);
        let term =
            if from == self.me { self.consensus.term().max(received.applied().term) } else { term };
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
        match from == self.me {
            true => self.elections.suspect(&mut self.consensus, &state.membership().voters, now),
            false => self
                .consensus
                .send(from, PeerMessage::SnapshotEnd { transfer: id, succeeded: true }),
        }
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
