//! For how long this member knows that a leader has heard from it, and what it serves meanwhile.

use std::collections::VecDeque;
use std::time::Duration;

use crate::config::Config;
use crate::messages::{Mode, Service};
use crate::time::Moment;

/// New sessions are taken for this many election timeouts after the last confirmation, so that
/// clients arriving during an election wait for it instead of being sent away.
const TIMEOUTS_UNTIL_DOWN: u32 = 5;
/// A member shows a role for this many.
const TIMEOUTS_UNTIL_STALE: u32 = 2;
const MAX_AWAITING_APPLY: usize = 64;

/// The confirmed reports of a member of an ensemble. A standalone server's never runs out.
pub(super) struct Lease {
    election_timeout: Duration,
    has_read_only_mode: bool,
    /// Reports that count once this member has applied up to the leader's commit index of the time.
    awaiting_apply: VecDeque<(Moment, u64)>,
    confirmed_at: Option<Moment>,
    /// The same, but without the wait for apply.
    answered_at: Moment,
    started_at: Moment,
    service: Service,
}

/// What this member could serve, as far as its own data goes.
pub(super) struct Fitness {
    pub may_serve: bool,
    pub has_data: bool,
    pub is_joint: bool,
}

impl Lease {
    pub fn new(config: &Config, now: Moment) -> Self {
        let ensemble = config.ensemble.as_ref();
        Lease {
            election_timeout: ensemble.map_or(Duration::ZERO, |it| it.election_timeout),
            has_read_only_mode: ensemble.is_some_and(|it| it.read_only_mode),
            awaiting_apply: VecDeque::new(),
            confirmed_at: None,
            answered_at: Moment::START,
            started_at: now,
            service: Service::at_start(config),
        }
    }

    pub fn mode(&self) -> Mode {
        self.service.mode
    }

    /// A follower that cannot keep up must send its clients elsewhere, but no member is far ahead
    /// of the leader, so that one's lease does not wait for apply.
    pub fn renewed_at(&self, is_leader: bool) -> Moment {
        if is_leader { self.answered_at } else { self.service.confirmed_at }
    }

    pub fn is_fresh(&self, now: Moment) -> bool {
        self.is_within(TIMEOUTS_UNTIL_STALE, now)
    }

    fn is_within(&self, timeouts: u32, now: Moment) -> bool {
        self.confirmed_at.is_some_and(|at| now - at < self.election_timeout * timeouts)
    }

    pub fn confirm(&mut self, sent_at: Moment, commit: u64) {
        self.answered_at = self.answered_at.max(sent_at);
        self.awaiting_apply.truncate(MAX_AWAITING_APPLY - 1);
        self.awaiting_apply.push_back((sent_at, commit));
    }

    /// Returns what the shards must be told, if that has changed.
    pub fn renew(&mut self, applied: u64, fitness: Fitness, now: Moment) -> Option<Service> {
        while let Some((sent_at, _)) = self.awaiting_apply.pop_front_if(|(_, at)| *at <= applied) {
            self.confirmed_at = self.confirmed_at.max(Some(sent_at));
        }
        let has_waited = now - self.started_at > self.election_timeout * TIMEOUTS_UNTIL_DOWN;
        let mode = match self.is_within(TIMEOUTS_UNTIL_DOWN, now) {
            true if fitness.may_serve => Mode::Up,
            false if self.has_read_only_mode && fitness.has_data && has_waited => Mode::ReadOnly,
            _ => Mode::Down,
        };
        match mode {
            _ if mode == self.service.mode => {}
            Mode::Up => tracing::info!("serving clients, from entry {applied}"),
            Mode::ReadOnly => {
                tracing::warn!("out of touch with a quorum; serving read-only clients")
            }
            Mode::Down => {
                tracing::warn!("out of touch with a quorum, or behind it; refusing new connections")
            }
        }
        let confirmed_at = self.confirmed_at.unwrap_or(Moment::START);
        let service = Service { mode, confirmed_at, is_joint: fitness.is_joint };
        (std::mem::replace(&mut self.service, service) != service).then_some(service)
    }
}
