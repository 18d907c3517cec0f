//! Setting damaged files aside, where they stay for the operator: they may be the last copy.

use std::path::{Path, PathBuf};

use super::in_use::IN_USE;
use super::marker::{Content, Marker};
use crate::archive;
use crate::error::StoreError;
use crate::files::Files;

/// Present while damaged files are being set aside, since half of them could pass for a whole.
pub(super) const DISCARDING: Marker = Marker("discarding");
/// Present for good once they have been.
pub(super) const DISCARDED: Marker = Marker("discarded");
const PREFIX: &str = "damaged-";

/// Renames every log and snapshot to `damaged-N-*`, with a number that no earlier set has.
pub fn discard(files: &Files) -> Result<(), StoreError> {
    let begun = match DISCARDING.read(files)? {
        Content::Record(record) => archive::decode::<u64>(&record).ok(),
        _ => None,
    };
    let set = begun.map_or_else(|| next_set(files), Ok)?;
    if begun.is_none() {
        DISCARDING.put(files, |_| archive::append(&set, Vec::new()))?;
    }
    let segments = files.segments()?.into_iter().map(|id| files.segment(id));
    let snapshots = files.snapshots()?.into_iter().map(|index| files.snapshot(index));
    let in_use = IN_USE.exists(files)?.then(|| IN_USE.path(files));
    segments.chain(snapshots).chain(in_use).try_for_each(|path| rename(files, &path, set))?;
    files.sync_dir(&files.log_dir)?;
    files.rename(&DISCARDING.path(files), &DISCARDED.path(files))
}

/// Whether this directory once held data, and so must never help to found a cluster.
pub fn was_discarded(files: &Files) -> Result<bool, StoreError> {
    DISCARDED.exists(files)
}

/// Sets one file aside.
pub(super) fn set_aside(files: &Files, path: &Path) -> Result<(), StoreError> {
    rename(files, path, next_set(files)?)
}

/// Every file that was set aside.
pub(super) fn paths(files: &Files) -> Result<Vec<PathBuf>, StoreError> {
    let mut paths = Vec::new();
    for dir in files.directories() {
        let names = files.list(dir)?.into_iter().filter(|name| name.starts_with(PREFIX));
        paths.extend(names.map(|name| dir.join(name)));
    }
    Ok(paths)
}

fn next_set(files: &Files) -> Result<u64, StoreError> {
    let set_of = |path: &PathBuf| {
        let (number, _) = path.file_name()?.to_str()?.strip_prefix(PREFIX)?.split_once('-')?;
        number.parse::<u32>().ok()
    };
    Ok(paths(files)?.iter().filter_map(set_of).max().map_or(1, |last| u64::from(last) + 1))
}

fn rename(files: &Files, path: &Path, set: u64) -> Result<(), StoreError> {
    let name = path.file_name().expect("it is a file").to_string_lossy();
    files.rename(path, &path.with_file_name(format!("{PREFIX}{set}-{name}")))
}
