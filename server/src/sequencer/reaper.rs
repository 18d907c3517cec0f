//! Choosing the containers and TTL nodes to delete.

use std::time::Duration;

use ringkeeper_storage::State;
use ringkeeper_storage::command::{Directive, Reap};
use ringkeeper_storage::tree::{Kind, Node};

use crate::config::ReaperRules;
use crate::time::{Moment, millis};

/// A pass looks at this many nodes, then lets the core serve clients for a moment.
const NODES_PER_STEP: usize = 512;
const STEP_PAUSE: Duration = millis(1);
const MAX_PATH_BYTES_PER_STEP: usize = 1 << 20;
const MINUTE: Duration = Duration::from_secs(60);

/// Walks through those nodes in steps, on a leader.
pub(super) struct Reaper {
    rules: ReaperRules,
    next_step: Moment,
    /// The last path that the pass under way has looked at. Empty between passes.
    cursor: String,
    minute_ends: Moment,
    allowance: usize,
}

impl Reaper {
    pub fn new(rules: &ReaperRules, now: Moment) -> Self {
        let (next_step, cursor) = (now + rules.interval, String::new());
        Reaper { rules: rules.clone(), next_step, cursor, minute_ends: now, allowance: 0 }
    }

    pub fn deadline(&self) -> Moment {
        self.next_step
    }

    /// Takes a step if one is due, unless it must wait.
    pub fn poll(
        &mut self,
        may_delete: bool,
        state: &State,
        now: Moment,
        wall_ms: i64,
    ) -> Option<Directive> {
        if !may_delete {
            self.next_step = self.next_step.max(now + STEP_PAUSE * 10);
        }
        if now < self.next_step {
            return None;
        }
        if now >= self.minute_ends {
            (self.minute_ends, self.allowance) = (now + MINUTE, self.rules.max_per_minute);
        }
        let (mut victims, mut bytes, mut last) = (Vec::new(), 0, None);
        let mut candidates = state.reapable(&self.cursor).take(NODES_PER_STEP);
        while victims.len() < self.allowance
            && bytes < MAX_PATH_BYTES_PER_STEP
            && let Some(node) = candidates.next()
        {
            last = Some(node.path());
            if self.is_due(node, wall_ms) {
                bytes += node.path().len();
                victims.push(Reap {
                    path: node.path().to_string(),
                    mzxid: node.mzxid(),
                    pzxid: node.counters().pzxid,
                });
            }
        }
        drop(candidates);
        self.allowance -= victims.len();
        self.cursor = last.unwrap_or_default().into();
        self.next_step = match last {
            _ if self.allowance == 0 => self.minute_ends,
            Some(_) => now + STEP_PAUSE,
            None => now + self.rules.interval,
        };
        (!victims.is_empty()).then_some(Directive::Reap(victims))
    }

    fn is_due(&self, node: &Node, wall_ms: i64) -> bool {
        let age_ms = wall_ms.saturating_sub(node.mtime());
        match node.kind() {
            Kind::Ttl { ttl_ms } => age_ms > ttl_ms,
            _ => {
                node.counters().created_children > 0
                    || self.rules.never_used_ms.is_some_and(|ms| age_ms > ms)
            }
        }
    }
}
