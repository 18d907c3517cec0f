//! The life of a data directory: opening it, keeping it small, and giving it up.

use std::path::{Path, PathBuf};

use fastrand::Rng;

use crate::disk::Caching;
use crate::error::{Doing, StoreError};
use crate::files::{Files, HEADER_SIZE, Header, TEMPORARY_SUFFIX};
use crate::log::segment::SegmentReader;
use crate::log::{LogWriter, Summary, Vote};
use crate::membership::Enrolment;
use crate::recovery::{self, Backlog, Recovered};
use crate::snapshot;
use crate::state::{BASE_POSITION, State};

const MARKER_MAGIC: [u8; 8] = *b"RKEEPDIR";
/// Beside the snapshots once there is a log, so that a lost log is not taken for a first start.
const IN_USE: &str = "in-use";
/// Present while damaged files are being set aside, since half of them could pass for a whole.
const DISCARDING: &str = "discarding";
/// Present for good once they have been.
const DISCARDED: &str = "discarded";
const DAMAGED_PREFIX: &str = "damaged-";

/// Reads a data directory. Returns `None` if it has never been used.
pub fn read(files: &Files) -> Result<Option<Recovered>, StoreError> {
    let incomplete =
        |why: &str| StoreError::Incomplete { dir: files.log_dir.clone(), why: why.into() };
    if has_marker(files, DISCARDING)? {
        return Err(incomplete("its damaged files were being set aside"));
    }
    if holds_new_base(files)? {
        return read_beside_new_base(files);
    }
    let was_used = has_marker(files, IN_USE)? || !files.snapshots()?.is_empty();
    match recovery::recover(files)? {
        None if was_used => Err(incomplete("it holds no log, though dataDir has been used")),
        recovered => Ok(recovered),
    }
}

/// Whether an import or a restore has made this directory, and no server has used it yet.
pub fn holds_new_base(files: &Files) -> Result<bool, StoreError> {
    Ok(!has_marker(files, IN_USE)? && files.snapshots()? == [BASE_POSITION.index])
}

/// A first start that was cut short has left a log with no entries. Any other is not this base's,
/// and replaying it would undo a restore.
fn read_beside_new_base(files: &Files) -> Result<Option<Recovered>, StoreError> {
    let leftover = StoreError::LeftoverLog { dir: files.log_dir.clone() };
    match recovery::recover(files) {
        Ok(Some(found)) if found.summary.last != BASE_POSITION => Err(leftover),
        Err(error) if error.is_damage() => {
            snapshot::verify(files, BASE_POSITION.index).and(Err(leftover))
        }
        outcome => outcome,
    }
}

/// The imported or restored state that a directory which has never been used starts from.
pub fn new_base(files: &Files) -> Result<Option<State>, StoreError> {
    if !holds_new_base(files)? {
        return Ok(None);
    }
    let (base, _) = snapshot::load(files, BASE_POSITION.index)?;
    let why = "it holds a snapshot, but not the log that goes with it".into();
    base.base_digest().ok_or(StoreError::Incomplete { dir: files.log_dir.clone(), why })?;
    Ok(Some(base))
}

/// Whether a server has never left anything here, nor an import or a restore.
pub fn is_blank(files: &Files) -> Result<bool, StoreError> {
    for name in [IN_USE, DISCARDING, DISCARDED] {
        if has_marker(files, name)? {
            return Ok(false);
        }
    }
    Ok(files.snapshots()?.is_empty() && files.segments()?.is_empty())
}

/// Stands for a directory that has never been used, and is empty.
pub fn fresh(enrolment: Enrolment) -> Recovered {
    fresh_on(State::unfounded(), enrolment)
}

/// The same for one that starts from `state`.
pub fn fresh_on(mut state: State, enrolment: Enrolment) -> Recovered {
    enrolment.founding.iter().for_each(|founding| state.begin_cluster(founding));
    let last = state.applied();
    Recovered {
        state,
        summary: Summary { enrolment, vote: Vote { term: last.term, voted_for: None }, last },
        roster: Default::default(),
        tail: Default::default(),
        backlog: Backlog::default(),
        end: (0, 0),
    }
}

/// Makes all that was read durable, and starts a new segment after it.
pub fn resume(
    files: &Files,
    found: &Recovered,
    max_segment_bytes: u64,
    rng: Rng,
) -> Result<LogWriter, StoreError> {
    let (last, end) = found.end;
    for dir in [&files.snapshot_dir, &files.log_dir] {
        for name in files.list(dir)?.iter().filter(|name| name.ends_with(TEMPORARY_SUFFIX)) {
            files.remove(&dir.join(name))?;
        }
        // A killed server may have left a name, or below a group, that was never flushed.
        files.sync_dir(dir)?;
    }
    if last != 0 {
        let path = files.segment(last);
        files.disk.open(&path).and_then(|mut file| file.sync()).doing("flush", &path)?;
    }
    for unused in files.segments()?.into_iter().rev().take_while(|&id| id > last) {
        files.remove(&files.segment(unused))?;
        files.sync_dir(&files.log_dir)?;
    }
    let opening = (found.summary.clone(), found.roster.clone());
    let writer = LogWriter::begin(files, last + 1, end, opening, max_segment_bytes, rng)?;
    if !has_marker(files, IN_USE)? {
        put_marker(files, IN_USE)?;
    }
    Ok(writer)
}

/// Renames every log and snapshot out of the way, replacing those set aside before.
pub fn discard(files: &Files) -> Result<(), StoreError> {
    if !has_marker(files, DISCARDING)? {
        for dir in [&files.snapshot_dir, &files.log_dir] {
            for name in files.list(dir)?.iter().filter(|name| name.starts_with(DAMAGED_PREFIX)) {
                files.remove(&dir.join(name))?;
            }
        }
        put_marker(files, DISCARDING)?;
    }
    let segments = files.segments()?.into_iter().map(|id| files.segment(id));
    let snapshots = files.snapshots()?.into_iter().map(|index| files.snapshot(index));
    let in_use = has_marker(files, IN_USE)?.then(|| marker(files, IN_USE));
    segments.chain(snapshots).chain(in_use).try_for_each(|path| set_aside(files, &path))?;
    files.sync_dir(&files.log_dir)?;
    files.rename(&marker(files, DISCARDING), &marker(files, DISCARDED))
}

/// Whether this directory once held data, and so must never help to found a cluster.
pub fn was_discarded(files: &Files) -> Result<bool, StoreError> {
    has_marker(files, DISCARDED)
}

/// Keeps the newest `retain` snapshots and the log that the oldest of them needs. Segments after
/// `durable_segment` are not relied on, because a crash could still take them.
pub fn purge(files: &Files, retain: usize, durable_segment: u64) -> Result<(), StoreError> {
    let mut snapshots = files.snapshots()?;
    let oldest_kept = loop {
        let Some(place) = snapshots.len().checked_sub(retain) else { return Ok(()) };
        match snapshot::verify(files, snapshots[place]) {
            Ok(()) => break snapshots[place],
            Err(error) if error.is_damage() => {
                tracing::warn!("{error}; setting it aside and keeping an older snapshot instead");
                set_aside(files, &files.snapshot(snapshots.remove(place)))?;
            }
            Err(error) => return Err(error),
        }
    };
    for &index in snapshots.iter().filter(|&&index| index < oldest_kept) {
        files.remove(&files.snapshot(index))?;
    }
    let segments = files.segments()?;
    let mut candidates = segments.iter().rev().filter(|&&id| id <= durable_segment);
    let first_needed = candidates.find(|&&id| {
        let start = SegmentReader::open(files, id).ok().flatten().map(|mut reader| reader.start());
        matches!(start, Some(Ok(Some((summary, _)))) if summary.last.index <= oldest_kept)
    });
    let mut needless = segments.iter().filter(|&id| Some(id) < first_needed);
    needless.try_for_each(|&id| files.remove(&files.segment(id)))
}

fn set_aside(files: &Files, path: &Path) -> Result<(), StoreError> {
    let name = path.file_name().expect("it is a file").to_string_lossy();
    files.rename(path, &path.with_file_name(format!("{DAMAGED_PREFIX}{name}")))
}

fn marker(files: &Files, name: &str) -> PathBuf {
    files.snapshot_dir.join(name)
}

fn has_marker(files: &Files, name: &str) -> Result<bool, StoreError> {
    use std::io::Read;
    if !files.list(&files.snapshot_dir)?.iter().any(|present| present == name) {
        return Ok(false);
    }
    let (path, mut header) = (marker(files, name), Vec::new());
    let file = files.disk.read(&path).doing("open", &path)?;
    file.take(HEADER_SIZE as u64).read_to_end(&mut header).doing("read", &path)?;
    // A marker says all that it has to say by existing, so only a newer version matters.
    match Header::decode(&header, MARKER_MAGIC, &path) {
        Err(error) if !error.is_damage() => Err(error),
        _ => Ok(true),
    }
}

fn put_marker(files: &Files, name: &str) -> Result<(), StoreError> {
    let header = Header { magic: MARKER_MAGIC, number: 0, salt: 0 }.encode();
    files.publish(&marker(files, name), Caching::Buffered, |file| file.write_at(&header, 0))
}
