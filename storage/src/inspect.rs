//! Looking at a data directory from outside, past any damage in it. Nothing here writes.

use std::path::PathBuf;

use crate::error::StoreError;
use crate::files::Files;
use crate::log::Record;
use crate::log::segment::{Remainder, SegmentReader};
use crate::{snapshot, store};

/// The next thing that a log holds.
pub enum Finding {
    Record(Record),
    /// The last write to a segment did not finish. It was never acknowledged.
    Tear {
        path: PathBuf,
        offset: u64,
    },
    Damage(StoreError),
}

/// Reports, in order, all that can be read of one segment. Stops if `report` fails.
pub fn scan_segment<E: From<StoreError>>(
    files: &Files,
    id: u64,
    report: &mut impl FnMut(Finding) -> Result<(), E>,
) -> Result<(), E> {
    let mut reader = match SegmentReader::open(files, id) {
        Ok(Some(reader)) => reader,
        Ok(None) => return Ok(()),
        Err(error) if error.is_damage() => return report(Finding::Damage(error)),
        Err(error) => return Err(error.into()),
    };
    let recorded_end = recorded_end(files, id);
    loop {
        let offset = reader.offset();
        let error = match reader.next_group() {
            Ok(Some(records)) => {
                records.into_iter().try_for_each(|record| report(Finding::Record(record)))?;
                continue;
            }
            Ok(None) => match reader.remainder() {
                Err(error) => error,
                Ok(_) if recorded_end.is_some_and(|end| end > offset) => StoreError::corrupt(
                    &reader.path,
                    offset,
                    "its last group is damaged or missing",
                ),
                Ok(Remainder::Zeros) => return Ok(()),
                Ok(Remainder::TornGroup) => {
                    return report(Finding::Tear { path: reader.path, offset });
                }
            },
            Err(error) => error,
        };
        if !error.is_damage() {
            return Err(error.into());
        }
        report(Finding::Damage(error))?;
        if !reader.skip_damage()? {
            return Ok(());
        }
    }
}

/// Where the next segment says that this one ends. Its own faults are reported in its own turn.
fn recorded_end(files: &Files, id: u64) -> Option<u64> {
    let start = SegmentReader::open(files, id.checked_add(1)?).ok()??.start().ok()?;
    start.map(|(_, previous_end)| previous_end)
}

/// What was found in one file.
pub struct Verdict {
    pub path: PathBuf,
    /// What the file holds, or the first thing that is wrong with it.
    pub outcome: Result<String, StoreError>,
}

/// Checks every snapshot and segment by itself, also those that a start would not read.
pub fn verify_files(files: &Files) -> Result<impl Iterator<Item = Verdict>, StoreError> {
    let snapshots = files.snapshots()?.into_iter().map(|index| {
        let outcome = snapshot::load(files, index).map(|(state, _)| {
            format!("{} nodes at zxid {}", state.tree().totals().nodes, state.zxid())
        });
        Verdict { path: files.snapshot(index), outcome }
    });
    let segments = files.segments()?.into_iter();
    let segments =
        segments.map(|id| Verdict { path: files.segment(id), outcome: verify_segment(files, id) });
    let marker =
        store::marker_damage(files)?.map(|(path, damage)| Verdict { path, outcome: Err(damage) });
    Ok(snapshots.chain(segments).chain(marker))
}

fn verify_segment(files: &Files, id: u64) -> Result<String, StoreError> {
    let (mut entries, mut tear) = (0, String::new());
    scan_segment(files, id, &mut |finding| {
        match finding {
            Finding::Record(record) => entries += u64::from(matches!(record, Record::Entry { .. })),
            Finding::Tear { offset, .. } => {
                tear = format!(", then an unfinished write at offset {offset}");
            }
            Finding::Damage(error) => return Err(error),
        }
        Ok(())
    })?;
    Ok(format!("{entries} entries{tear}"))
}
