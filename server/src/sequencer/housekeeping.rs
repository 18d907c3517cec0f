//! Keeping the log moving and small: group writes, spare segments, snapshots and purging.

mod headroom;
mod jobs;

use std::time::Duration;

use ringkeeper_storage::log::{LogWriter, Reach, Record, Ticket};
use ringkeeper_storage::recovery::Backlog;
use ringkeeper_storage::snapshot::Encoder;
use ringkeeper_storage::store::{self, Purge};

pub use jobs::{Done, Job};

use self::headroom::Headroom;
use self::jobs::Upkeep;
use super::{Effect, Sequencer};
use crate::time::{Moment, millis};

/// After this long without a write, one more group shows that the last one was whole.
const SEAL_DELAY: Duration = millis(200);
/// Entries kept for a member that is catching up, as a multiple of what is kept for any.
const CATCH_UP_FACTOR: usize = 8;

pub(super) struct Housekeeping {
    flush_started_at: Option<Moment>,
    flushed_at: Moment,
    /// The last record that needs no group after it.
    sealed: Ticket,
    is_sealed: bool,
    is_closing: bool,
    /// Since the last snapshot began. The log's bytes are counted from before this run too.
    changes: u64,
    inherited_log_bytes: u64,
    log_bytes_at_snapshot: u64,
    snapshot_index: u64,
    pub snapshot_bytes: u64,
    snapshotting_since: Option<Moment>,
    headroom: Headroom,
    /// What `dataDir` was last told of the log, and whether that is still being written.
    marked: Option<Reach>,
    is_marking: bool,
}

impl Housekeeping {
    pub fn new(backlog: Backlog, applied: u64) -> Self {
        Housekeeping {
            flush_started_at: None,
            flushed_at: Moment::START,
            sealed: Ticket::default(),
            is_sealed: false,
            is_closing: false,
            changes: backlog.changes,
            inherited_log_bytes: backlog.log_bytes,
            log_bytes_at_snapshot: 0,
            snapshot_index: applied,
            snapshot_bytes: backlog.snapshot_bytes,
            snapshotting_since: None,
            headroom: Headroom::default(),
            marked: None,
            is_marking: false,
        }
    }

    pub fn flush_duration(&self, now: Moment) -> Duration {
        self.flush_started_at.map_or(Duration::ZERO, |started_at| now - started_at)
    }

    pub fn flushed(&mut self, now: Moment) {
        (self.flush_started_at, self.flushed_at) = (None, now);
    }

    pub fn applied(&mut self, changes: u64) {
        self.changes += changes;
    }

    pub fn is_closing(&self) -> bool {
        self.is_closing
    }

    pub fn deadline(&self) -> Moment {
        let is_idle =
            self.flush_started_at.is_none() && !self.is_sealed && !self.headroom.is_holding();
        if is_idle { self.flushed_at + SEAL_DELAY } else { Moment::NEVER }
    }

    pub fn snapshot_begun(&mut self, log: &LogWriter, index: u64) {
        (self.changes, self.inherited_log_bytes, self.snapshot_index) = (0, 0, index);
        self.log_bytes_at_snapshot = log.written_bytes();
    }
}

impl Sequencer {
    pub fn handle_done(&mut self, done: Done, now: Moment) {
        match done {
            Done::Audited => self.trail.written(),
            Done::Marked => self.housekeeping.is_marking = false,
            Done::Spare { segment, space } => {
                let log = &mut self.consensus.log;
                match segment {
                    Some(segment) => log.spare_ready(segment),
                    None => log.spare_failed(),
                }
                let snapshot_bytes = store::snapshot_estimate(&self.state);
                self.housekeeping.headroom.measured(space, log.written_bytes(), snapshot_bytes);
            }
            Done::Received { bytes } => {
                self.housekeeping.headroom.ask_for_upkeep();
                self.install(bytes, now);
            }
            Done::Upkeep { snapshot_bytes, space } => {
                let house = &mut self.housekeeping;
                house.headroom.upkeep_ended(space, self.consensus.log.written_bytes());
                if let Some((since, bytes)) = house.snapshotting_since.take().zip(snapshot_bytes) {
                    house.snapshot_bytes = bytes;
                    self.measures.snapshot_time.record_time(now - since);
                }
            }
        }
    }

    /// Whether the process may now end, with nothing for the next start to take for a tear.
    pub fn is_stopped(&self) -> bool {
        let log = &self.consensus.log;
        self.housekeeping.is_closing
            && self.trail.is_written()
            && self.housekeeping.is_sealed
            && log.durable() == log.appended()
            && self.housekeeping.marked == Some(log.reach())
            && !self.housekeeping.is_marking
    }

    /// There is no timer: whatever arrives during one flush is the next group.
    pub(super) fn start_write(&mut self, now: Moment) {
        let log = &mut self.consensus.log;
        if !self.housekeeping.headroom.holds_writes(log.written_bytes())
            && let Some(write) = log.next_group()
        {
            self.housekeeping.flush_started_at = Some(now);
            self.effects.push_front(Effect::Write(write));
        }
    }

    pub(super) fn keep_house(&mut self, now: Moment) {
        self.housekeeping.is_closing |= self.is_ready_to_stop(now);
        self.seal(now);
        if let Some(request) = self.consensus.log.spare_request() {
            self.effects.push_back(Effect::Run(Job::PrepareSpare(request)));
        }
        self.mark_reach();
        self.consider_upkeep(now);
        self.compact();
    }

    fn seal(&mut self, now: Moment) {
        let (commit, house) = (self.consensus.committed(), &mut self.housekeeping);
        let log = &mut self.consensus.log;
        house.is_sealed = house.sealed == log.appended();
        let is_due = house.is_closing || now >= house.flushed_at + SEAL_DELAY;
        if !house.is_sealed && is_due && log.durable() == log.appended() {
            (house.sealed, house.is_sealed) = (log.append(Record::Commit(commit)), true);
        }
    }

    /// Tells `dataDir` of each new segment, and of the log's very end at a stop.
    fn mark_reach(&mut self) {
        let (house, log) = (&mut self.housekeeping, &self.consensus.log);
        let reach = log.reach();
        // The start has marked the first segment.
        let marked = *house.marked.get_or_insert(Reach { end: 0, ..reach });
        let is_final = house.is_closing && house.is_sealed && log.durable() == log.appended();
        if !house.is_marking && (marked.segment != reach.segment || (is_final && marked != reach)) {
            (house.marked, house.is_marking) = (Some(reach), true);
            self.effects.push_back(Effect::Run(Job::Mark(reach)));
        }
    }

    fn consider_upkeep(&mut self, now: Moment) {
        if self.housekeeping.headroom.is_in_upkeep() {
            return;
        }
        let snapshot_bytes = store::snapshot_estimate(&self.state);
        let is_snapshot_due = self.is_snapshot_due(snapshot_bytes);
        let (house, log) = (&mut self.housekeeping, &self.consensus.log);
        if !is_snapshot_due && !house.headroom.wants_upkeep() {
            return;
        }
        let index = self.state.applied().index;
        if is_snapshot_due {
            house.snapshot_begun(log, index);
            house.snapshotting_since = Some(now);
        }
        // Founders vote from 0, and have never had their data from a peer.
        let has_caught_up =
            self.enrolment.votes_from.is_some_and(|from| (1..=index).contains(&from));
        let purge = self.config.storage.retained_snapshots.map(|retain| Purge {
            retain,
            durable_segment: log.durable_segment(),
            snapshot_bytes,
            has_caught_up,
        });
        house.headroom.upkeep_begun(purge.is_some(), snapshot_bytes);
        let snapshot = is_snapshot_due.then(|| Encoder::new(&self.state).into());
        self.effects.push_back(Effect::Run(Job::Upkeep(Upkeep {
            snapshot,
            purge,
            snapshot_bytes,
        })));
    }

    /// Waiting until the log has outgrown the last snapshot bounds the cost of a large tree.
    fn is_snapshot_due(&self, snapshot_bytes: u64) -> bool {
        let (house, rules, log) = (&self.housekeeping, &self.config.storage, &self.consensus.log);
        let log_bytes =
            house.inherited_log_bytes + log.written_bytes() - house.log_bytes_at_snapshot;
        // Syncs and resumes take no zxid, but a start must still replay them.
        let index = self.state.applied().index;
        let changes = house.changes.max(index - house.snapshot_index);
        let is_long = changes >= rules.snapshot_changes || log_bytes >= rules.snapshot_log_bytes;
        let needs_space = rules.retained_snapshots.is_some()
            && log_bytes >= house.headroom.log_allowance(snapshot_bytes);
        index > house.snapshot_index
            && ((is_long && log_bytes >= house.snapshot_bytes) || needs_space)
    }

    fn compact(&mut self) {
        let applied = self.consensus.raft().raft_log.applied;
        let kept_bytes =
            self.config.ensemble.as_ref().map_or(0, |_| self.config.storage.catch_up_bytes);
        let needs = self.leadership.iter().flat_map(|leadership| {
            let matched =
                self.peers.keys().filter_map(|&id| Some(self.consensus.progress(id)?.matched));
            let receivers = leadership.transfers.values().map(|outgoing| outgoing.index);
            matched.filter(|&index| index != 0).chain(receivers)
        });
        let needed_after = needs.fold(applied, u64::min);
        let entries = self.consensus.node.mut_store();
        entries.compact(needed_after, kept_bytes);
        entries.compact(applied, kept_bytes.max(1 << 20) * CATCH_UP_FACTOR);
    }
}
