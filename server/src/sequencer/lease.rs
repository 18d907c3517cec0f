//! Telling the leader which sessions are alive, and knowing for how long it has been told.
//!
//! A member reports on every tick. The leader answers once it has confirmed its quorum after the
//! report came. From then on no leader, old or new, takes those sessions for older than that.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use hashbrown::HashMap;
use raft::ReadState;
use ringkeeper_protocol::SessionId;
use ringkeeper_storage::command::ProcessId;
use ringkeeper_storage::membership::MemberId;

use super::Sequencer;
use super::peer_message::{PeerMessage, ReportId};
use super::shard_lag::ShardLag;
use crate::config::Config;
use crate::messages::{Feed, Mode, Service};
use crate::time::{Moment, millis};

/// New sessions are taken for this many election timeouts after the last confirmation, so that
/// clients arriving during an election wait for it instead of being sent away.
const TIMEOUTS_UNTIL_DOWN: u32 = 5;
const MAX_ROUNDS: usize = 64;

pub(super) struct Lease {
    /// When each session was last heard from, until a report of that has been confirmed.
    unconfirmed: HashMap<SessionId, Moment>,
    /// Reports that count once this member has applied up to the leader's commit index of the time.
    awaiting_apply: VecDeque<(Moment, u64)>,
    confirmed_at: Option<Moment>,
    /// The same, but without the wait for apply.
    answered_at: Moment,
    pub shard_lag: ShardLag,
    started_at: Moment,
    pub service: Service,
    pub announced_leader: Option<(MemberId, u64)>,
}

/// The leader's side.
#[derive(Default)]
pub(super) struct Rounds {
    next_number: u64,
    reports: BTreeMap<MemberId, ReportId>,
    open: VecDeque<(u64, BTreeMap<MemberId, ReportId>)>,
}

impl Lease {
    pub fn new(config: &Config, now: Moment) -> Self {
        Lease {
            unconfirmed: HashMap::new(),
            awaiting_apply: VecDeque::new(),
            confirmed_at: None,
            answered_at: Moment::START,
            shard_lag: ShardLag::new(config.cores),
            started_at: now,
            service: if config.ensemble.is_some() { Service::DOWN } else { Service::STANDALONE },
            announced_leader: None,
        }
    }

    pub fn confirmed(&mut self, process: ProcessId, report: ReportId, commit: u64) {
        if report.process == process {
            self.unconfirmed.retain(|_, heard_at| *heard_at >= report.sent_at);
            self.answered_at = self.answered_at.max(report.sent_at);
            self.awaiting_apply.truncate(MAX_ROUNDS - 1);
            self.awaiting_apply.push_back((report.sent_at, commit));
        }
    }

    pub fn is_within(&self, age: Duration, now: Moment) -> bool {
        self.confirmed_at.is_some_and(|at| now - at < age)
    }
}

impl Sequencer {
    /// For [`Shard::renew_lease`](crate::shard::Shard::renew_lease). A follower that cannot keep up
    /// must send its clients elsewhere, but no member is far ahead of the leader.
    pub fn lease(&self) -> Moment {
        match self.leadership {
            Some(_) => self.lease.answered_at,
            None => self.lease.service.confirmed_at,
        }
    }

    pub(super) fn excuse_unheard(&mut self, now: Moment) {
        let timeout_of = |id| self.state.sessions().get(id).map(|it| millis(it.timeout_ms.into()));
        let excused = self.lease.shard_lag.excused(timeout_of, now);
        if !excused.is_empty() {
            self.note_activity(excused, now);
        }
    }

    pub(super) fn note_activity(&mut self, sessions: Vec<SessionId>, now: Moment) {
        if let Some(leadership) = &mut self.leadership {
            sessions.iter().for_each(|&id| leadership.expiry.touch(id, Duration::ZERO, now));
        }
        // A leader keeps them too: it may have been deposed without knowing it yet.
        if self.config.ensemble.is_some() {
            self.lease.unconfirmed.extend(sessions.into_iter().map(|id| (id, now)));
        }
    }

    /// Repeats all that is unconfirmed, so that a confirmation covers the reports lost before it.
    pub(super) fn report_activity(&mut self, now: Moment) {
        let Some(leader) = self.consensus.leader() else { return };
        let sent_at = self.lease.shard_lag.complete_through(now);
        let report = ReportId { process: self.process, sent_at };
        let ages =
            self.lease.unconfirmed.iter().map(|(id, at)| (id.0, (now - *at).as_millis() as u32));
        let sessions = ages.collect();
        match leader == self.me {
            true => self.handle_report(leader, report, sessions, now),
            false => self.consensus.send(leader, PeerMessage::Activity { report, sessions }),
        }
    }

    pub(super) fn handle_report(
        &mut self,
        from: MemberId,
        report: ReportId,
        sessions: Vec<(i64, u32)>,
        now: Moment,
    ) {
        let Some(leadership) = &mut self.leadership else { return };
        for (id, age_ms) in sessions {
            leadership.expiry.touch(SessionId(id), millis(age_ms.into()), now);
        }
        leadership.rounds.reports.insert(from, report);
    }

    pub(super) fn confirm_quorum(&mut self) {
        // With one voter `raft` confirms without asking, which is right only if that is this member.
        let may_confirm = self.state.membership().votes(self.me);
        let Some(rounds) =
            self.leadership.as_mut().map(|it| &mut it.rounds).filter(|_| may_confirm)
        else {
            return;
        };
        if rounds.open.len() == MAX_ROUNDS {
            rounds.open.pop_front();
        }
        rounds.next_number += 1;
        rounds.open.push_back((rounds.next_number, std::mem::take(&mut rounds.reports)));
        let context = [self.consensus.term(), rounds.next_number].map(u64::to_le_bytes);
        self.consensus.node.read_index(context.concat());
    }

    pub(super) fn quorum_confirmed(&mut self, confirmation: &ReadState) {
        let Some(leadership) = &mut self.leadership else { return };
        let Some(number) = confirmation.request_ctx.strip_prefix(&leadership.term.to_le_bytes())
        else {
            return;
        };
        let number = number.try_into().map_or(0, u64::from_le_bytes);
        let done = leadership.rounds.open.partition_point(|(round, _)| *round <= number);
        let commit = confirmation.index;
        for (member, report) in
            leadership.rounds.open.drain(..done).flat_map(|(_, reports)| reports)
        {
            match member == self.me {
                true => self.lease.confirmed(self.process, report, commit),
                false => self.consensus.send(member, PeerMessage::Confirmed { report, commit }),
            }
        }
    }

    /// A member that cannot keep up loses its lease too, which sends its clients elsewhere.
    pub(super) fn renew_lease(&mut self, now: Moment) {
        let Some(ensemble) = &self.config.ensemble else { return };
        let (is_fit, lease) = (self.is_fit_to_serve(), &mut self.lease);
        while let Some(&(sent_at, commit)) = lease.awaiting_apply.front()
            && commit <= self.state.applied().index
        {
            lease.awaiting_apply.pop_front();
            lease.confirmed_at = lease.confirmed_at.max(Some(sent_at));
        }
        let patience = ensemble.election_timeout * TIMEOUTS_UNTIL_DOWN;
        let has_data =
            self.enrolment.votes_from.is_some_and(|index| self.state.applied().index >= index);
        let mode = match () {
            _ if lease.is_within(patience, now) && is_fit => Mode::Up,
            _ if lease.is_within(patience, now) => Mode::Down,
            _ if ensemble.read_only_mode && has_data && now - lease.started_at > patience => {
                Mode::ReadOnly
            }
            _ => Mode::Down,
        };
        let service = Service {
            mode,
            confirmed_at: lease.confirmed_at.unwrap_or(Moment::START),
            is_settling: !self.state.membership().outgoing.is_empty(),
        };
        let before = std::mem::replace(&mut lease.service, service);
        if before != service {
            if matches!(self.feed.back(), Some(Feed::Service(queued)) if queued.mode == mode) {
                self.feed.pop_back();
            }
            self.feed.push_back(Feed::Service(service));
        }
        self.announce(before.mode);
    }

    fn announce(&mut self, mode_before: Mode) {
        let term = self.consensus.term();
        if let Some(leader) = self.consensus.leader()
            && self.lease.announced_leader.replace((leader, term)) != Some((leader, term))
        {
            tracing::info!("server {leader} leads in term {term}");
        }
        match self.lease.service.mode {
            mode if mode == mode_before => {}
            Mode::Up => tracing::info!("serving clients, at zxid {}", self.state.zxid()),
            Mode::ReadOnly => {
                tracing::warn!("out of touch with a quorum; serving read-only clients")
            }
            Mode::Down => {
                tracing::warn!("out of touch with a quorum, or behind it; refusing new connections")
            }
        }
    }
}
