//! Telling the leader which sessions are alive, and as the leader ending those that are not.
//!
//! A member reports on every tick. The leader answers once it has confirmed its quorum after the
//! report came. From then on no leader, old or new, takes those sessions for older than that.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use ringkeeper_protocol::SessionId;
use ringkeeper_storage::State;
use ringkeeper_storage::changes::ChangeList;
use ringkeeper_storage::command::{ProcessId, ShardId};
use ringkeeper_storage::membership::MemberId;

use super::expiry::Expiry;
use super::lease::Lease;
use super::shard_lag::ShardLag;
use crate::cluster::Consensus;
use crate::cluster::message::{PeerMessage, ReportId};
use crate::config::Config;
use crate::time::{Moment, millis};

const MAX_OPEN_ROUNDS: usize = 64;

/// Carries word of each session's activity from the shards to the leader's timers.
pub(super) struct Liveness {
    pub lease: Lease,
    /// Only on a leader.
    pub expiry: Option<Expiry>,
    me: MemberId,
    process: ProcessId,
    /// When each session was last heard from, until a report of that has been confirmed. A
    /// standalone server has nobody to tell.
    unconfirmed: Option<BTreeMap<SessionId, Moment>>,
    shard_lag: ShardLag,
    /// On a leader: the reports that await the next round, and the rounds that await a quorum.
    reports: BTreeMap<MemberId, ReportId>,
    rounds: VecDeque<(u64, BTreeMap<MemberId, ReportId>)>,
    ticks: u64,
}

impl Liveness {
    pub fn new(config: &Config, process: ProcessId, now: Moment) -> Self {
        Liveness {
            lease: Lease::new(config, now),
            expiry: None,
            me: config.me(),
            process,
            unconfirmed: config.ensemble.as_ref().map(|_| BTreeMap::new()),
            shard_lag: ShardLag::new(config.cores),
            reports: BTreeMap::new(),
            rounds: VecDeque::new(),
            ticks: 0,
        }
    }

    /// A new leader gives every session a full timeout.
    pub fn change_role(&mut self, is_leader: bool, state: &State, now: Moment) {
        self.expiry = is_leader.then(|| Expiry::new(state, now));
        (self.reports, self.rounds) = Default::default();
    }

    pub fn handle_heartbeat(&mut self, shard: ShardId, heard_through: Moment) {
        self.shard_lag.note_heartbeat(shard, heard_through);
    }

    pub fn expect_heartbeats(&mut self, shard: ShardId, now: Moment) {
        self.shard_lag.expect_heartbeats(shard, now);
    }

    pub fn handle_activity(&mut self, sessions: &[SessionId], now: Moment) {
        self.shard_lag.note_activity(sessions, now);
        self.count_as_heard(sessions, now);
    }

    /// Counts as heard from the sessions whose shards are not listening.
    pub fn excuse_unheard(&mut self, state: &State, now: Moment) {
        let timeout_of = |id| state.sessions().get(id).map(|it| millis(it.timeout_ms.into()));
        let excused = self.shard_lag.excused(timeout_of, now);
        self.count_as_heard(&excused, now);
    }

    fn count_as_heard(&mut self, sessions: &[SessionId], now: Moment) {
        for &id in sessions {
            self.expiry.iter_mut().for_each(|expiry| expiry.touch(id, Duration::ZERO, now));
            // A leader keeps them too: it may have been deposed without knowing it yet.
            self.unconfirmed.iter_mut().for_each(|all| _ = all.insert(id, now));
        }
    }

    pub fn note_applied(&mut self, list: &ChangeList, state: &State, now: Moment) {
        self.shard_lag.follow(list, now);
        self.expiry.iter_mut().for_each(|expiry| expiry.follow(list, state, now));
    }

    /// Repeats all that is unconfirmed, so that a confirmation covers the reports lost before it.
    pub fn tick(&mut self, consensus: &mut Consensus, state: &State, now: Moment) {
        let Some(leader) = consensus.leader() else { return };
        let sent_at = self.shard_lag.complete_through(now);
        let report = ReportId { process: self.process, sent_at };
        let heard = self.unconfirmed.iter().flatten();
        let sessions = heard.map(|(id, at)| (*id, (now - *at).as_millis() as u32)).collect();
        if leader != self.me {
            return consensus.send(leader, PeerMessage::Activity { report, sessions });
        }
        self.handle_report(leader, report, sessions, now);
        self.ticks += 1;
        // With one voter Raft confirms without asking, which is right only if that is this member.
        if self.ticks.is_multiple_of(2) && state.membership().votes(self.me) {
            if self.rounds.len() == MAX_OPEN_ROUNDS {
                self.rounds.pop_front();
            }
            self.rounds.push_back((self.ticks, std::mem::take(&mut self.reports)));
            consensus.confirm_quorum(self.ticks);
        }
    }

    pub fn handle_report(
        &mut self,
        from: MemberId,
        report: ReportId,
        sessions: Vec<(SessionId, u32)>,
        now: Moment,
    ) {
        let Some(expiry) = &mut self.expiry else { return };
        sessions.into_iter().for_each(|(id, age_ms)| expiry.touch(id, millis(age_ms.into()), now));
        self.reports.insert(from, report);
    }

    pub fn handle_quorum(&mut self, round: u64, commit: u64, consensus: &mut Consensus) {
        while let Some((_, reports)) = self.rounds.pop_front_if(|(open, _)| *open <= round) {
            for (member, report) in reports {
                match member == self.me {
                    true => self.handle_confirmation(report, commit),
                    false => consensus.send(member, PeerMessage::Confirmed { report, commit }),
                }
            }
        }
    }

    pub fn handle_confirmation(&mut self, report: ReportId, commit: u64) {
        if let Some(unconfirmed) =
            self.unconfirmed.as_mut().filter(|_| report.process == self.process)
        {
            unconfirmed.retain(|_, heard_at| *heard_at >= report.sent_at);
            self.lease.confirm(report.sent_at, commit);
        }
    }
}
