//! Links to peers, and joining their cluster.

use std::time::Duration;

use raft::ProgressState;
use ringkeeper_storage::command::RULES_VERSION;
use ringkeeper_storage::membership::{Founding, MemberId};
use ringkeeper_storage::state::Outline;

use super::consensus::raft_id;
use super::peer_message::{Hello, PeerMessage};
use super::{Effect, Fatal, Sequencer};
use crate::messages::Feed;
use crate::time::{Moment, millis};

const REMINDER_INTERVAL: Duration = Duration::from_secs(10);
/// A member this few entries behind the commit index counts as caught up.
const SYNCED_LAG: u64 = 4096;
/// A member that keeps this server out says so again within this time.
const KEPT_OUT_MEMORY: Duration = Duration::from_secs(2);

pub(super) struct Joining {
    pub may_found: bool,
    pub started_at: Moment,
    next_reminder: Moment,
    /// When a member of a cluster last kept this server out, and whether for not listing it.
    kept_out: Option<(Moment, bool)>,
}

impl Joining {
    pub fn new(may_found: bool, now: Moment) -> Self {
        Joining { may_found, started_at: now, next_reminder: now + millis(500), kept_out: None }
    }

    pub fn is_kept_out(&self, now: Moment) -> bool {
        self.kept_out.is_some_and(|(at, _)| now - at < KEPT_OUT_MEMORY)
    }

    pub fn is_unlisted(&self, now: Moment) -> bool {
        self.is_kept_out(now) && self.kept_out.is_some_and(|(_, is_unlisted)| is_unlisted)
    }
}

impl Sequencer {
    /// A link to `member` is up. It replaces any that there was.
    pub fn handle_link_up(&mut self, member: MemberId) {
        self.forget_link(member);
        self.peers.insert(member, None);
        self.consensus.send(member, self.hello());
    }

    /// `was_reset` means that the other end closed it, as a dying process's kernel does.
    pub fn handle_link_down(&mut self, member: MemberId, was_reset: bool, now: Moment) {
        self.forget_link(member);
        if was_reset && self.consensus.leader() == Some(member) {
            self.suspect(member, now);
        }
    }

    /// A member of a cluster will not link to this server: it does not list it, or not here.
    pub fn handle_kept_out(&mut self, is_unlisted: bool, now: Moment) {
        self.joining.kept_out = Some((now, is_unlisted));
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

    pub(super) fn update_addresses(&mut self) {
        let addresses = self.addresses.update(&self.state, self.enrolment.founding.as_ref());
        self.effects.extend(addresses.filter(|_| self.config.ensemble.is_some()).map(Effect::Dial));
    }

    fn hello(&self) -> PeerMessage {
        let leads = self.consensus.is_leader().then(|| {
            let outline = self.consensus.outline(self.state.outline(), self.consensus.last_index());
            (self.consensus.term(), outline)
        });
        PeerMessage::Hello(Box::new(Hello {
            disk: self.enrolment.disk,
            founding: self.enrolment.founding.clone(),
            votes_from: self.enrolment.votes_from,
            marks: self.admission.marks().iter().copied().chain(self.own_mark()).collect(),
            listing: self.addresses.own_listing(&self.state),
            leads,
            rules_version: RULES_VERSION,
            offer: self.offer(),
        }))
    }

    pub(super) fn tell_all(&mut self, message: &PeerMessage) {
        self.peers.keys().for_each(|&member| self.consensus.send(member, message.clone()));
    }

    pub(super) fn greet_all(&mut self) {
        self.tell_all(&self.hello());
    }

    pub(super) fn enrolment_changed(&mut self) {
        self.log_marks();
        self.consensus.log_enrolment(&self.enrolment);
        self.greet_all();
    }

    pub(super) fn handle_hello(&mut self, from: MemberId, hello: Hello) {
        let Some(slot) = self.peers.get_mut(&from) else { return };
        // Otherwise heartbeats could commit entries that are not the ones which it acknowledged.
        if slot.replace(hello.clone()).is_none_or(|before| before.disk != hello.disk) {
            self.consensus.reset_progress(from);
        }
        match (hello.founding, self.cluster()) {
            (Some(founding), None) if self.suits(&founding) => self.join(founding),
            (Some(theirs), Some(ours)) if theirs.cluster != ours => tracing::error!(
                "refusing server {from}: it holds the data of cluster {}, and this is cluster \
                 {ours}; point the wrong one's dataDir at the right data, or move its ringkeeper \
                 directories aside, and keep them, so that it joins afresh",
                theirs.cluster
            ),
            _ => {}
        }
        if self.is_joined(from) {
            self.handle_marks(from, &hello.marks);
            hello.leads.into_iter().for_each(|(term, log)| self.check_leader(from, term, &log));
            self.addresses.hear(from, hello.listing);
            self.update_addresses();
        }
    }

    /// A leader holds every entry that was committed before its term, unless members forgot some.
    /// Its hello precedes its first append, so nothing is built on a log that has forked.
    fn check_leader(&mut self, leader: MemberId, term: u64, log: &Outline) {
        let committed = self.consensus.outline(self.state.outline(), self.consensus.committed());
        if term >= self.consensus.term() && log.lacks_part_of(&committed) {
            self.fatal = Some(Fatal::Forked { leader, index: committed.last.index });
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
            self.ask_admission(now);
        }
        if self.admission.is_exchange_due(now) && !self.housekeeping.is_closing() {
            self.exchange_marks();
        }
    }

    pub(super) fn remind(&mut self, now: Moment, message: std::fmt::Arguments<'_>) {
        if now >= self.joining.next_reminder {
            self.joining.next_reminder = now + REMINDER_INTERVAL;
            tracing::warn!("{message}");
        }
    }
}
