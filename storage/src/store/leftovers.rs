//! The files that an earlier run never put to use.
//!
//! Freeing a large one can take a millisecond a megabyte, so a start only renames it.

use std::path::Path;

use crate::error::{Doing, StoreError};
use crate::files::{Files, TEMPORARY_SUFFIX};

/// No running job makes a file with this ending.
const SUFFIX: &str = ".left.tmp";
const SMALL_BYTES: u64 = 4 << 20;

/// When their space is needed.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Freeing {
    Now,
    Later,
}

/// Flushes the log up to segment `last`, and clears away all that is unfinished or unused.
pub(super) fn tidy(files: &Files, last: u64, freeing: Freeing) -> Result<(), StoreError> {
    for dir in files.directories() {
        for path in files.ending_in(dir, TEMPORARY_SUFFIX)? {
            clear(files, &path, freeing)?;
        }
        // A killed server may have left a name, or below a group, that was never flushed.
        files.sync_dir(dir)?;
    }
    if last != 0 {
        let path = files.segment(last);
        files.disk.open(&path).and_then(|mut file| file.sync()).doing("flush", &path)?;
    }
    for unused in files.segments()?.into_iter().rev().take_while(|&id| id > last) {
        clear(files, &files.segment(unused), freeing)?;
        files.sync_dir(&files.log_dir)?;
    }
    Ok(())
}

fn clear(files: &Files, path: &Path, freeing: Freeing) -> Result<(), StoreError> {
    let is_small = files.disk.metadata(path).doing("examine", path)?.length <= SMALL_BYTES;
    if freeing == Freeing::Now || is_small {
        return files.remove(path);
    }
    let name = path.file_name().expect("it is a file").to_string_lossy();
    let stem = name.split('.').next().unwrap_or_default();
    match name.ends_with(SUFFIX) {
        true => Ok(()),
        false => files
            .disk
            .rename(path, &path.with_file_name([stem, SUFFIX].concat()))
            .doing("rename", path),
    }
}

/// Removes the files that the start has left for later.
pub(crate) fn remove_leftovers(files: &Files) -> Result<(), StoreError> {
    for dir in files.directories() {
        files.ending_in(dir, SUFFIX)?.iter().try_for_each(|path| files.remove(path))?;
    }
    Ok(())
}
