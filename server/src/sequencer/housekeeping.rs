//! Keeping the log moving and small: group writes, spare segments, snapshots and purging.

use std::time::Duration;

use ringkeeper_storage::files::Files;
use ringkeeper_storage::log::{LogWriter, Record, Segment, SpareRequest, Ticket};
use ringkeeper_storage::recovery::Backlog;
use ringkeeper_storage::snapshot::{self, Encoder};
use ringkeeper_storage::{StoreError, store};

use super::{Effect, Sequencer};
use crate::time::{Moment, millis};

/// After this long without a write, one more group shows that the last one was whole.
const SEAL_DELAY: Duration = millis(200);
/// Entries kept for a member that is catching up, as a multiple of what is kept for any.
const CATCH_UP_FACTOR: usize = 8;

/// Slow disk work, for a plain thread.
pub enum Job {
    PrepareSpare(SpareRequest),
    Snapshot { encoder: Box<Encoder>, retain: Option<usize>, durable_segment: u64 },
    SaveReceived(Box<Encoder>),
}

#[derive(Debug)]
pub enum Done {
    Spare(Segment),
    Snapshot { bytes: u64 },
    Received { bytes: u64 },
    Audited,
}

impl Job {
    /// Whether commits slow down until it is done, so that it must not queue behind a snapshot.
    /// All other jobs must run one at a time, in order.
    pub fn is_urgent(&self) -> bool {
        matches!(self, Job::PrepareSpare(_))
    }

    pub fn run(self, files: &Files) -> Result<Done, StoreError> {
        Ok(match self {
            Job::PrepareSpare(request) => Done::Spare(request.prepare(files)?),
            Job::SaveReceived(encoder) => {
                Done::Received { bytes: snapshot::save(files, *encoder)? }
            }
            Job::Snapshot { encoder, retain, durable_segment } => {
                let path = files.snapshot(encoder.applied().index);
                let bytes = snapshot::save(files, *encoder)?;
                tracing::debug!("wrote {}, of {bytes} bytes", path.display());
                retain.map_or(Ok(()), |retain| store::purge(files, retain, durable_segment))?;
                Done::Snapshot { bytes }
            }
        })
    }
}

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
        let is_idle = self.flush_started_at.is_none() && !self.is_sealed;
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
            Done::Spare(segment) => self.consensus.log.spare_ready(segment),
            Done::Received { bytes } => self.install(bytes, now),
            Done::Snapshot { bytes } => {
                self.housekeeping.snapshot_bytes = bytes;
                let since = self.housekeeping.snapshotting_since.take().unwrap_or(now);
                self.measures.snapshot_time.record_time(now - since);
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
    }

    /// There is no timer: whatever arrives during one flush is the next group.
    pub(super) fn start_write(&mut self, now: Moment) {
        if let Some(write) = self.consensus.log.next_group() {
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
        self.consider_snapshot(now);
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

    /// Waiting until the log has outgrown the last snapshot bounds the cost of a large tree.
    fn consider_snapshot(&mut self, now: Moment) {
        let (house, rules, log) =
            (&mut self.housekeeping, &self.config.storage, &self.consensus.log);
        let log_bytes =
            house.inherited_log_bytes + log.written_bytes() - house.log_bytes_at_snapshot;
        // Syncs and resumes take no zxid, but a start must still replay them.
        let index = self.state.applied().index;
        let changes = house.changes.max(index - house.snapshot_index);
        let is_due = changes >= rules.snapshot_changes || log_bytes >= rules.snapshot_log_bytes;
        if is_due
            && log_bytes >= house.snapshot_bytes
            && index > house.snapshot_index
            && house.snapshotting_since.is_none()
        {
            house.snapshot_begun(log, index);
            house.snapshotting_since = Some(now);
            self.effects.push_back(Effect::Run(Job::Snapshot {
                encoder: Encoder::new(&self.state).into(),
                retain: rules.retained_snapshots,
                durable_segment: log.durable_segment(),
            }));
        }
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
