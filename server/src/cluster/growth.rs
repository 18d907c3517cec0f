//! Holding back a server that began alone, and whose file now lists others.
//!
//! It is the only voter, so nothing in Raft keeps it from serving. But the others may have gone on
//! without it, if its disk is an old one, or may each have a tree of their own.

use std::time::Duration;

use ringkeeper_storage::State;
use ringkeeper_storage::membership::{Founding, MemberId};

use super::peers::Peers;
use crate::time::{Moment, millis};

/// Long enough to have dialled each listed server twice.
const PATIENCE: Duration = millis(1600);

/// What such a server has learnt of the others since it started.
pub(super) struct Growth {
    started_at: Moment,
    rival_seen_at: Option<Moment>,
}

impl Growth {
    pub fn new(now: Moment) -> Self {
        Growth { started_at: now, rival_seen_at: None }
    }

    pub fn note_rival(&mut self, now: Moment) {
        self.rival_seen_at = Some(now);
    }

    /// Whether it must not lead now. `listed` gives the other participants in its file.
    pub fn holds_back(
        &self,
        founding: &Founding,
        listed: impl FnOnce() -> Vec<MemberId>,
        peers: &Peers,
        state: &State,
        now: Moment,
    ) -> bool {
        let is_recent = |moment| now - moment < PATIENCE;
        let has_heard_all = || listed().into_iter().all(|id| peers.is_joined(id));
        founding.membership.members.len() <= 1
            && state.membership().all_voters().count() == 1
            && (self.rival_seen_at.is_some_and(is_recent)
                || (is_recent(self.started_at) && !has_heard_all()))
    }
}
