//! Keeping purged segments to be written again, since filling new ones with zeros would take half
//! of the disk's bandwidth.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::error::{Doing, StoreError};
use crate::files::Files;

/// It ends as a temporary file's name does, so a start clears away any that are left.
const SUFFIX: &str = ".purged.tmp";
const MOST_KEPT: usize = 4;

/// A segment that had to grow is longer than its size.
fn fits(files: &Files, path: &Path, size: u64) -> bool {
    files.disk.metadata(path).is_ok_and(|it| (size..2 * size).contains(&it.length))
}

fn kept(files: &Files) -> Result<impl Iterator<Item = PathBuf>, StoreError> {
    files.ending_in(&files.log_dir, SUFFIX).map(Vec::into_iter)
}

/// Takes segment `id` out of the log. Its file is kept if it would do for a segment of `size`.
pub(crate) fn retire(files: &Files, id: u64, size: Option<u64>) -> Result<(), StoreError> {
    let path = files.segment(id);
    if !size.is_some_and(|size| fits(files, &path, size)) || kept(files)?.count() >= MOST_KEPT {
        return files.remove(&path);
    }
    let mut name = path.clone().into_os_string();
    name.push(SUFFIX);
    files.disk.rename(&path, name.as_ref()).doing("rename", &path)
}

/// Frees the space of all that were kept.
pub(crate) fn remove_kept(files: &Files) -> Result<(), StoreError> {
    kept(files)?
        .try_for_each(|path| unless_gone(files.disk.remove(&path)).map(drop).doing("remove", &path))
}

/// Moves a kept file to `to`, and returns whether it may be overwritten.
pub(super) fn claim(files: &Files, size: u64, to: &Path) -> Result<bool, StoreError> {
    let Some(path) = kept(files)?.find(|path| fits(files, path, size)) else { return Ok(false) };
    if !unless_gone(files.disk.rename(&path, to)).doing("rename", &path)? {
        return Ok(false);
    }
    // Otherwise a power cut could bring its first name back, on other contents.
    files.sync_dir(&files.log_dir)?;
    if files.disk.is_private(to).doing("examine", to)? {
        return Ok(true);
    }
    files.remove(to).map(|()| false)
}

/// One thread claims these files while another may be removing them.
fn unless_gone(outcome: std::io::Result<()>) -> std::io::Result<bool> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        outcome => outcome.map(|()| true),
    }
}
