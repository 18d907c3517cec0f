//! Keeping the log moving and small: commit records, spare segments, snapshots and purging.

use std::collections::VecDeque;
use std::time::Duration;

use ringkeeper_storage::State;
use ringkeeper_storage::jobs::{Done, Job, Upkeep};
use ringkeeper_storage::log::{GroupWrite, LogWriter, Reach, Record, Ticket};
use ringkeeper_storage::recovery::Backlog;
use ringkeeper_storage::snapshot::Encoder;
use ringkeeper_storage::store::{self, Purge};

use super::headroom::Headroom;
use crate::cluster::{Cluster, Consensus};
use crate::config::StorageRules;
use crate::time::{Moment, millis};

/// After this long without a write, one more group shows that the last one was whole.
const SEAL_DELAY: Duration = millis(200);

/// Decides when the log is sealed, marked, rolled over and cut back behind a snapshot.
pub(super) struct Checkpoints {
    rules: StorageRules,
    flushed_at: Moment,
    /// The last record that needs no group after it.
    sealed: Ticket,
    is_closing: bool,
    /// What has been logged since the last snapshot began, with that one's size.
    backlog: Backlog,
    /// The log's count of bytes, when `backlog` was last brought up to date.
    counted_bytes: u64,
    snapshot_index: u64,
    /// The next snapshot, until the log has been flushed as far.
    frozen: Option<Box<Encoder>>,
    snapshotting_since: Option<Moment>,
    headroom: Headroom,
    /// What `dataDir` was last told of the log, and whether that is still being written.
    marked: Reach,
    is_marking: bool,
    jobs: VecDeque<Job>,
}

fn is_flushed(log: &LogWriter) -> bool {
    log.durable() == log.appended()
}

impl Checkpoints {
    pub fn new(rules: &StorageRules, backlog: Backlog, state: &State, log: &LogWriter) -> Self {
        Checkpoints {
            rules: rules.clone(),
            flushed_at: Moment::START,
            sealed: Ticket::default(),
            is_closing: false,
            backlog,
            counted_bytes: 0,
            snapshot_index: state.applied().index,
            frozen: None,
            snapshotting_since: None,
            headroom: Headroom::default(),
            // The start has marked the first segment.
            marked: log.reach(),
            is_marking: false,
            jobs: VecDeque::new(),
        }
    }

    pub fn next_job(&mut self) -> Option<Job> {
        self.jobs.pop_front()
    }

    /// The next group, unless it must wait for a purge to make room.
    pub fn next_write(&mut self, consensus: &mut Consensus, now: Moment) -> Option<GroupWrite> {
        let must_wait = self.headroom.holds_writes(consensus.log().written_bytes());
        if must_wait { None } else { consensus.next_write(now) }
    }

    pub fn deadline(&self, log: &LogWriter) -> Moment {
        let needs_seal = is_flushed(log) && self.sealed != log.appended();
        if needs_seal { self.flushed_at + SEAL_DELAY } else { Moment::NEVER }
    }

    pub fn note_flushed(&mut self, now: Moment) {
        self.flushed_at = now;
    }

    pub fn note_applied(&mut self, changes: u64) {
        self.backlog.changes += changes;
    }

    /// A snapshot from the leader has become the state.
    pub fn note_installed(&mut self, state: &State) {
        (self.backlog, self.snapshot_index) = (Backlog::default(), state.applied().index);
        self.frozen = None;
    }

    /// If the job was to write a snapshot of this member's own, returns how long that took, unless
    /// there was no space.
    pub fn handle_done(
        &mut self,
        done: Done,
        log: &mut LogWriter,
        state: &State,
        now: Moment,
    ) -> Option<Option<Duration>> {
        match done {
            Done::Marked => self.is_marking = false,
            Done::Spare { segment, space } => {
                match segment {
                    Some(segment) => log.spare_ready(segment),
                    None => log.spare_failed(),
                }
                self.headroom.measured(space, log.written_bytes(), store::snapshot_estimate(state));
            }
            Done::Received { bytes } => {
                self.headroom.ask_for_upkeep();
                self.backlog.snapshot_bytes = bytes;
            }
            Done::Upkeep { snapshot_bytes, space } => {
                self.headroom.upkeep_ended(space, log.written_bytes());
                let since = self.snapshotting_since.take()?;
                self.backlog.snapshot_bytes = snapshot_bytes.unwrap_or(self.backlog.snapshot_bytes);
                return Some(snapshot_bytes.map(|_| now - since));
            }
        }
        None
    }

    /// The server is stopping, and its log takes no more entries.
    pub fn is_closing(&self) -> bool {
        self.is_closing
    }

    fn is_final(&self, log: &LogWriter) -> bool {
        self.is_closing && self.sealed == log.appended() && is_flushed(log)
    }

    /// Whether the next start will find nothing to take for a tear.
    pub fn is_closed(&self, log: &LogWriter) -> bool {
        self.is_final(log) && self.marked == log.reach() && !self.is_marking
    }

    pub fn poll(&mut self, cluster: &mut Cluster, state: &State, now: Moment) {
        self.is_closing |= cluster.is_ready_to_stop(now);
        let (commit, persisted) = (cluster.consensus.committed(), cluster.consensus.persisted());
        // Founders vote from 0, and have never had their data from a peer.
        let votes_from = cluster.enrolment().votes_from.filter(|&from| from != 0);
        let log = cluster.consensus.log_mut();
        let seal_at = self.deadline(log);
        if now >= seal_at || (self.is_closing && seal_at != Moment::NEVER) {
            self.sealed = log.append(Record::Commit(commit));
        }
        self.jobs.extend(log.spare_request().map(Job::PrepareSpare));
        // `dataDir` is told of each new segment, and of the log's very end at a stop.
        let reach = log.reach();
        let is_news =
            self.marked.segment != reach.segment || (self.is_final(log) && self.marked != reach);
        if is_news && !self.is_marking {
            (self.marked, self.is_marking) = (reach, true);
            self.jobs.push_back(Job::Mark(reach));
        }
        self.backlog.log_bytes += log.written_bytes() - self.counted_bytes;
        self.counted_bytes = log.written_bytes();
        if !self.headroom.is_in_upkeep() {
            let held = persisted.min(state.applied().index);
            self.consider_upkeep(
                state,
                log,
                (held, votes_from.is_some_and(|from| from <= held)),
                now,
            );
        }
    }

    /// `held` is the last entry that is both applied and flushed.
    fn consider_upkeep(
        &mut self,
        state: &State,
        log: &LogWriter,
        (held, caught_up): (u64, bool),
        now: Moment,
    ) {
        let (index, snapshot_bytes) = (state.applied().index, store::snapshot_estimate(state));
        if self.frozen.is_none() && self.is_snapshot_due(index, snapshot_bytes) {
            (self.backlog.changes, self.backlog.log_bytes) = (0, 0);
            (self.snapshot_index, self.frozen) = (index, Some(Encoder::new(state).into()));
        }
        let snapshot = self.frozen.take_if(|_| self.snapshot_index <= held);
        if snapshot.is_some() {
            self.snapshotting_since = Some(now);
        } else if !self.headroom.wants_upkeep() {
            return;
        }
        let (durable_segment, reused_bytes) =
            (log.durable_segment(), Some(log.full_segment_bytes()));
        let purge = |retain| Purge {
            retain,
            durable_segment,
            reused_bytes,
            snapshot_bytes,
            has_caught_up: caught_up,
        };
        let purge = self.rules.retained_snapshots.map(purge);
        self.headroom.upkeep_begun(purge.is_some(), snapshot_bytes);
        self.jobs.push_back(Job::Upkeep(Upkeep { snapshot, purge, snapshot_bytes }));
    }

    /// Waiting until the log has outgrown the last snapshot bounds the cost of a large tree.
    fn is_snapshot_due(&self, index: u64, next_bytes: u64) -> bool {
        let (rules, Backlog { snapshot_bytes, log_bytes, changes }) = (&self.rules, self.backlog);
        // Syncs and resumes take no zxid, but a start must still replay them.
        let changes = changes.max(index - self.snapshot_index);
        let is_long = changes >= rules.snapshot_changes || log_bytes >= rules.snapshot_log_bytes;
        let needs_space = rules.retained_snapshots.is_some()
            && log_bytes >= self.headroom.log_allowance(next_bytes);
        index > self.snapshot_index && ((is_long && log_bytes >= snapshot_bytes) || needs_space)
    }
}
