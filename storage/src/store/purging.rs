//! Keeping a data directory small, and within the space that its disk has left.

use super::leftovers::{Freeing, tidy};
use super::{aside, in_use};
use crate::disk::{BLOCK, Volume};
use crate::error::{Doing, StoreError};
use crate::files::Files;
use crate::log::segment::SegmentReader;
use crate::log::{Summary, reuse};
use crate::recovery::Recovered;
use crate::snapshot::{self, Encoder};
use crate::state::State;

/// Purging keeps a quarter of a volume free, or this much if that is less.
const MAX_RESERVE_BYTES: u64 = 1 << 30;
/// The last sixteenth of a volume, or this much, is left for a start and its purge.
const MAX_FLOOR_BYTES: u64 = 16 << 20;
/// What a snapshot holds for a node beside its name and data, and for a session.
const RECORD_BYTES: usize = 96;

/// The space that was left at some moment.
#[derive(Clone, Copy, Debug)]
pub struct Space {
    log: Volume,
    snapshots: Volume,
}

impl Space {
    pub fn measure(files: &Files) -> Result<Self, StoreError> {
        let [log, snapshots] = [&files.log_dir, &files.snapshot_dir]
            .map(|dir| files.disk.volume(dir).doing("measure", dir));
        Ok(Space { log: log?, snapshots: snapshots? })
    }

    pub fn log_bytes(&self) -> u64 {
        self.log.available_bytes
    }

    /// How far the log may grow and still leave the floor, and room for a snapshot.
    pub fn log_headroom(&self, snapshot_bytes: u64) -> u64 {
        let shared = if self.log.device == self.snapshots.device { snapshot_bytes } else { 0 };
        self.log.available_bytes.saturating_sub(floor(self.log) + shared)
    }

    /// Whether the next snapshot would eat into the reserve, or the log has.
    pub fn is_short(&self, snapshot_bytes: u64) -> bool {
        let reserve = |volume: Volume| (volume.total_bytes / 4).min(MAX_RESERVE_BYTES);
        self.log.available_bytes < reserve(self.log)
            || self.snapshots.available_bytes < reserve(self.snapshots) + snapshot_bytes
    }

    /// Stops a server that may not purge while there is still room for the snapshot that a purge
    /// would need, so that turning purging on is enough to bring it back.
    pub fn check_floor(&self, files: &Files, snapshot_bytes: u64) -> Result<(), StoreError> {
        let (dir, volume) = if self.log.available_bytes < floor(self.log) {
            (&files.log_dir, self.log)
        } else if self.snapshots.available_bytes < floor(self.snapshots) + snapshot_bytes {
            (&files.snapshot_dir, self.snapshots)
        } else {
            return Ok(());
        };
        Err(StoreError::NearlyFull { dir: dir.clone(), available_bytes: volume.available_bytes })
    }
}

fn floor(volume: Volume) -> u64 {
    (volume.total_bytes / 16).min(MAX_FLOOR_BYTES)
}

/// About the size of a snapshot of `state`, unless its ACLs are large and many.
pub fn snapshot_estimate(state: &State) -> u64 {
    let totals = state.tree().totals();
    (totals.bytes + RECORD_BYTES * (totals.nodes + state.sessions().count())) as u64
}

/// What may be deleted.
#[derive(Clone, Copy, Debug)]
pub struct Purge {
    /// How many snapshots to keep while there is space for them.
    pub retain: usize,
    /// Segments after this one are not relied on, because a crash could still take them.
    pub durable_segment: u64,
    /// The full size of a segment. Some that have it are kept for reuse, while there is space.
    pub reused_bytes: Option<u64>,
    /// What the next snapshot is expected to take.
    pub snapshot_bytes: u64,
    /// Whether a peer has made up for all the files that were set aside.
    pub has_caught_up: bool,
}

impl Purge {
    /// Purges down to `retain` snapshots, and further for as long as space is short.
    pub fn run(&self, files: &Files) -> Result<Space, StoreError> {
        purge(files, self.retain, self.durable_segment, self.reused_bytes)?;
        let is_short = || Space::measure(files).map(|space| space.is_short(self.snapshot_bytes));
        if is_short()? {
            reuse::remove_kept(files)?;
        }
        let mut retain = self.retain.min(files.snapshots()?.len() + 1);
        while retain > 1 && is_short()? {
            retain -= 1;
            purge(files, retain, self.durable_segment, None)?;
        }
        if self.has_caught_up && is_short()? {
            for path in aside::paths(files)? {
                tracing::warn!("deleting {}, since the disk is nearly full", path.display());
                files.remove(&path)?;
            }
        }
        Space::measure(files)
    }
}

/// If space is short, frees what it can before a start needs any. `retain` is `None` where
/// purging is off.
pub fn make_room(
    files: &Files,
    found: &Recovered,
    retain: Option<usize>,
) -> Result<(), StoreError> {
    let snapshot_bytes = snapshot_estimate(&found.state);
    let (durable_segment, end) = found.end;
    if durable_segment == 0 || !Space::measure(files)?.is_short(snapshot_bytes) {
        return Ok(());
    }
    tidy(files, durable_segment, Freeing::Now)?;
    trim(files, durable_segment, end)?;
    let Some(retain) = retain else {
        return Space::measure(files)?.check_floor(files, snapshot_bytes);
    };
    let purge =
        Purge { retain, durable_segment, reused_bytes: None, snapshot_bytes, has_caught_up: false };
    let newest = files.snapshots()?.last().copied().unwrap_or(0);
    if purge.run(files)?.is_short(snapshot_bytes) && found.state.applied().index > newest {
        tracing::info!("the disk is nearly full; writing a snapshot, so that the log can go");
        match snapshot::save(files, Encoder::new(&found.state)) {
            // The server may still have room to run, and so to delete nodes.
            Err(error) if error.is_out_of_space() => tracing::warn!("{error}"),
            saved => _ = saved.and_then(|_| purge.run(files))?,
        }
    }
    Ok(())
}

/// Gives back the zeros that each earlier run left unused at the end of its last segment.
fn trim(files: &Files, last: u64, end: u64) -> Result<(), StoreError> {
    for id in files.segments()? {
        let length = match id == last {
            // One block of zeros shows the next start that the cut took no group.
            true => in_use::is_unwritten(files, id, end)?.then_some(end + BLOCK as u64),
            false => start_of(files, id + 1).map(|(_, previous_end)| previous_end),
        };
        let path = files.segment(id);
        let present = files.disk.metadata(&path).doing("examine", &path)?.length;
        if let Some(length) = length.filter(|&length| length < present) {
            let mut file = files.disk.open(&path).doing("open", &path)?;
            file.truncate(length).and_then(|()| file.sync()).doing("shorten", &path)?;
        }
    }
    Ok(())
}

/// Keeps the newest `retain` snapshots and the log that the oldest of them needs. [`Purge`]
/// explains the other arguments.
pub fn purge(
    files: &Files,
    retain: usize,
    durable_segment: u64,
    reused_bytes: Option<u64>,
) -> Result<(), StoreError> {
    let (mut snapshots, segments) = (files.snapshots()?, files.segments()?);
    while let Some(place) = snapshots.len().checked_sub(retain) {
        let oldest_kept = snapshots[place];
        let precedes = |&id: &u64| {
            id <= durable_segment
                && start_of(files, id).is_some_and(|(start, _)| start.last.index <= oldest_kept)
        };
        let first_needed = segments.iter().rposition(precedes).unwrap_or(0);
        if place == 0 && first_needed == 0 {
            break;
        }
        match snapshot::verify(files, oldest_kept) {
            Err(error) if error.is_damage() => {
                tracing::warn!("{error}; setting it aside and keeping an older snapshot instead");
                aside::set_aside(files, &files.snapshot(snapshots.remove(place)))?;
                continue;
            }
            verdict => verdict?,
        }
        // A snapshot whose writing ran out of space at the last step has a name that is not flushed.
        files.sync_dir(&files.snapshot_dir)?;
        snapshots[..place].iter().try_for_each(|&index| files.remove(&files.snapshot(index)))?;
        return segments[..first_needed]
            .iter()
            .try_for_each(|&id| reuse::retire(files, id, reused_bytes));
    }
    Ok(())
}

fn start_of(files: &Files, id: u64) -> Option<(Summary, u64)> {
    SegmentReader::open(files, id).ok()??.start().ok()?
}
