//! Links to peers, and taking in a member that started empty.

use std::time::Duration;

use raft::ProgressState;
use ringkeeper_storage::command::{RULES_VERSION, Switches};
use ringkeeper_storage::membership::{DiskId, Endpoint, Founding, MemberId};

use super::Sequencer;
use super::consensus::raft_id;
use super::peer_message::{Hello, PeerMessage};
use crate::messages::Feed;
use crate::time::{Moment, millis};

const REMINDER_INTERVAL: Duration = Duration::from_secs(10);
/// A member this few entries behind the commit index counts as caught up.
const SYNCED_LAG: u64 = 4096;

pub(super) struct Joining {
    pub may_found: bool,
    pub started_at: Moment,
    next_reminder: Moment,
}

impl Joining {
    pub fn new(may_found: bool, now: Moment) -> Self {
        Joining { may_found, started_at: now, next_reminder: now + millis(500) }
    }
}

impl Sequencer {
    /// A link to `member` is up. It replaces any that there was.
    pub fn handle_link_up(&mut self, member: MemberId) {
        self.forget_link(member);
        self.peers.insert(member, None);
        self.greet(member);
    }

    /// `was_reset` means that the other end closed it, as a dying process's kernel does.
    pub fn handle_link_down(&mut self, member: MemberId, was_reset: bool, now: Moment) {
        self.forget_link(member);
        if was_reset && self.consensus.leader() == Some(member) {
            self.suspect(member, now);
        }
    }

    fn forget_link(&mut self, member: MemberId) {
        self.peers.remove(&member);
        self.forwarding.link_changed(member);
        self.end_transfer(member, None, false);
        self.incoming.take_if(|incoming| incoming.is_awaiting_chunks_from(member));
        self.consensus.node.report_unreachable(raft_id(member));
    }

    pub(super) fn hello_of(&self, member: MemberId) -> Option<&Hello> {
        self.peers.get(&member)?.as_ref()
    }

    /// Whether `member` has a link and is in this cluster.
    pub(super) fn is_joined(&self, member: MemberId) -> bool {
        let theirs = self.hello_of(member).and_then(|hello| hello.founding.as_ref());
        theirs.is_some_and(|founding| Some(founding.cluster) == self.cluster())
    }

    /// Whether `member` follows this leader closely, and could vote.
    pub(super) fn is_synced(&self, member: MemberId) -> bool {
        let votes_from = self.hello_of(member).and_then(|hello| hello.votes_from);
        let follows = self.consensus.progress(member).is_some_and(|progress| {
            progress.state == ProgressState::Replicate
                && progress.matched + SYNCED_LAG >= self.consensus.committed()
                && votes_from.is_some_and(|index| progress.matched >= index)
        });
        member == self.me || follows
    }

    /// A member's own file says how it reaches the others, unless reconfig is in use and has
    /// taken that over.
    pub(super) fn addresses(&self) -> Vec<(MemberId, Endpoint)> {
        let filed = self.config.ensemble.iter().flat_map(|ensemble| &ensemble.members);
        let logged = &self.state.membership().members;
        let founders = self.enrolment.founding.as_ref().map(|founding| &founding.membership);
        let reconfigured = logged.iter().filter(|member| {
            self.config.clients.switches.has(Switches::RECONFIG)
                && founders.and_then(|founders| founders.member(member.id)) != Some(member)
        });
        let others =
            logged.iter().chain(filed).chain(reconfigured).filter(|member| member.id != self.me);
        let by_id: std::collections::BTreeMap<_, _> =
            others.map(|one| (one.id, one.peer.clone())).collect();
        by_id.into_iter().collect()
    }

    fn greet(&mut self, member: MemberId) {
        let hello = Hello {
            disk: self.enrolment.disk,
            founding: self.enrolment.founding.clone(),
            votes_from: self.enrolment.votes_from,
            last_index: self.consensus.last_index(),
            rules_version: RULES_VERSION,
            offer: self.offer(),
        };
        self.consensus.send(member, PeerMessage::Hello(hello.into()));
    }

    fn enrolment_changed(&mut self) {
        self.consensus.log_enrolment(&self.enrolment);
        let linked: Vec<_> = self.peers.keys().copied().collect();
        linked.into_iter().for_each(|member| self.greet(member));
    }

    pub(super) fn handle_hello(&mut self, from: MemberId, hello: Hello) {
        let Some(slot) = self.peers.get_mut(&from) else { return };
        let is_first = slot.replace(hello.clone()).is_none();
        // Otherwise the leader's heartbeats would name entries that the member no longer has.
        if is_first
            && self.consensus.progress(from).is_some_and(|known| known.matched > hello.last_index)
        {
            self.consensus.reset_progress(from);
        }
        match (hello.founding, self.cluster()) {
            (Some(founding), None) if self.suits(&founding) => self.join(founding),
            (Some(theirs), Some(ours)) if theirs.cluster != ours => tracing::error!(
                "refusing server {from}: it holds the data of cluster {}, and this is cluster \
                 {ours}; point its dataDir at the right data, or empty it so that it joins afresh",
                theirs.cluster
            ),
            _ => {}
        }
    }

    pub(super) fn join(&mut self, founding: Founding) {
        let is_founder = founding.disks.contains(&(self.me, self.enrolment.disk));
        match is_founder {
            true => tracing::info!("founded cluster {}", founding.cluster),
            false => tracing::info!(
                "joining cluster {}; this member votes once it has caught up",
                founding.cluster
            ),
        }
        self.state.begin_cluster(&founding);
        self.enrolment.votes_from = is_founder.then_some(0);
        self.enrolment.founding = Some(founding);
        self.enrolment_changed();
        self.membership_changed();
        self.feed
            .push_back(Feed::Replace { tree: self.state.tree().clone(), zxid: self.state.zxid() });
    }

    pub(super) fn tick_joining(&mut self, now: Moment) {
        if self.enrolment.founding.is_none() {
            self.try_founding(now);
        } else if self.enrolment.votes_from.is_none() {
            let linked: Vec<_> = self.peers.keys().copied().collect();
            linked
                .into_iter()
                .for_each(|member| self.consensus.send(member, PeerMessage::AskAdmission));
            self.remind(now, format_args!(
                "waiting for a leader to admit this member; if a majority of the members is lost \
                 for good, run ringkeeper --seed-new-cluster on a survivor"
            ));
        }
    }

    pub(super) fn remind(&mut self, now: Moment, message: std::fmt::Arguments<'_>) {
        if now >= self.joining.next_reminder {
            self.joining.next_reminder = now + REMINDER_INTERVAL;
            tracing::warn!("{message}");
        }
    }

    /// An entry committed without the member proves that this leader is current, and that the
    /// others hold whatever the member may have promised before it was emptied.
    pub(super) fn handle_admission_request(&mut self, from: MemberId) {
        let disk = self.hello_of(from).map(|hello| hello.disk);
        let (Some(leadership), Some(disk)) = (&mut self.leadership, disk) else { return };
        match leadership.admissions.get(&from).filter(|(known, _)| *known == disk) {
            None => {
                leadership.admissions.insert(from, (disk, None));
                self.consensus.reset_progress(from);
            }
            Some(&(_, Some(index))) if index <= self.consensus.committed() => {
                self.consensus
                    .send(from, PeerMessage::Admitted { disk, term: leadership.term, index });
            }
            Some(_) => {}
        }
    }

    pub(super) fn handle_admitted(
        &mut self,
        leader: MemberId,
        disk: DiskId,
        term: u64,
        index: u64,
    ) {
        if disk != self.enrolment.disk || self.enrolment.votes_from.is_some() {
            return;
        }
        // It may have voted in this term before it was emptied, so it must not vote in it again.
        let raft = &mut self.consensus.node.raft;
        raft.become_follower(term, raft_id(leader));
        raft.vote = raft_id(leader);
        self.enrolment.votes_from = Some(index);
        self.enrolment_changed();
        tracing::info!("admitted by server {leader}; catching up to entry {index}");
    }
}
