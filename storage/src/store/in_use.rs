//! What `dataDir` knows of its log: that there is one, whose it is, and how far it reaches.

use std::io::{self, Read};
use std::path::PathBuf;

use rkyv::{Archive, Deserialize, Serialize};

use super::aside::DISCARDING;
use super::marker::{Content, Marker};
use crate::archive;
use crate::disk::{BLOCK, FileIdentity};
use crate::error::{Doing, StoreError};
use crate::files::Files;
use crate::log::segment::SegmentReader;
use crate::log::{Reach, Summary};
use crate::membership::Enrolment;

pub(super) const IN_USE: Marker = Marker("in-use");

/// The contents of the `in-use` file.
#[derive(Archive, Serialize, Deserialize)]
pub(super) struct InUse {
    reach: Reach,
    /// Where the log was, unless it lay beside this file.
    log_dir: Option<String>,
    /// Of the file that this record was written into.
    identity: FileIdentity,
}

/// Records that the log is flushed up to `reach`, so that a start notices if it has become shorter.
pub fn mark(files: &Files, reach: Reach) -> Result<(), StoreError> {
    let log_dir = (!files.shares_directory()).then(|| files.log_dir.to_string_lossy().into());
    IN_USE.put(files, |identity| archive::append(&InUse { reach, log_dir, identity }, Vec::new()))
}

/// What is wrong with the marker itself.
pub fn marker_damage(files: &Files) -> Result<Option<(PathBuf, StoreError)>, StoreError> {
    Ok(match IN_USE.read(files)? {
        Content::Damaged(error) => Some((IN_USE.path(files), error)),
        _ => None,
    })
}

/// Whose log this is, as far as its newest readable start record says.
pub fn owner(files: &Files) -> Result<Option<Enrolment>, StoreError> {
    Ok(newest_start(files)?.map(|(summary, _)| summary.enrolment))
}

/// Refuses directories that are not two halves of one whole. That is a slip in the configuration
/// or in the mounts, which every member may share, so it must never be taken for damage.
pub fn check_directories(files: &Files) -> Result<(), StoreError> {
    let (dir, log_dir) = (files.snapshot_dir.clone(), files.log_dir.clone());
    let (in_use, has_log) = (InUse::read(files)?, !files.segments()?.is_empty());
    if in_use.as_ref().map_or(Ok(false), |in_use| in_use.is_of_another_log(files))? {
        return Err(StoreError::ForeignLog { dir, log_dir, why: "they were made with another" });
    }
    if DISCARDING.exists(files)? || super::holds_new_base(files)? {
        return Ok(());
    }
    let was_used = IN_USE.exists(files)? || !files.snapshots()?.is_empty();
    match (was_used, has_log) {
        (true, false) if !in_use.as_ref().is_some_and(|it| it.had_one_segment_beside(files)) => {
            let former = in_use.map(|it| it.log_dir.unwrap_or(dir.to_string_lossy().into()));
            let former = former.filter(|former| log_dir.as_os_str() != former.as_str());
            Err(StoreError::MissingLog { dir, log_dir, former })
        }
        (false, true) if !files.shares_directory() && has_served(files)? => {
            Err(StoreError::MissingDataDir { dir, log_dir })
        }
        _ => Ok(()),
    }
}

impl InUse {
    /// Returns `None` where there is no marker, or one that says no more than that it exists.
    pub fn read(files: &Files) -> Result<Option<Self>, StoreError> {
        Ok(match IN_USE.read(files)? {
            Content::Record(record) => archive::decode(&record).ok(),
            _ => None,
        })
    }

    pub fn is_copy(&self, files: &Files) -> Result<bool, StoreError> {
        let path = IN_USE.path(files);
        Ok(files.disk.metadata(&path).doing("examine", &path)?.identity != self.identity)
    }

    /// The salt decides while its segment is there, since a copy has the same disk id.
    fn is_of_another_log(&self, files: &Files) -> Result<bool, StoreError> {
        let Reach { disk, segment, .. } = self.reach;
        if files.segments()?.contains(&segment.id)
            && let Some(reader) = unless_damaged(SegmentReader::open(files, segment.id))?
        {
            return Ok(reader.salt() != segment.salt);
        }
        Ok(owner(files)?.is_some_and(|owner| !owner.disk.is_of_same_directory(disk)))
    }

    /// Then no disk is missing, and to have no log is to have lost the newest segment.
    fn had_one_segment_beside(&self, files: &Files) -> bool {
        self.reach.segment.id == 1 && self.log_dir.is_none() && files.shares_directory()
    }

    /// Refuses a log whose last valid group ends at `offset` in segment `last`, if it went further.
    pub fn check_end(&self, files: &Files, (last, offset): (u64, u64)) -> Result<(), StoreError> {
        let Reach { segment, end, .. } = self.reach;
        let path = files.segment(segment.id);
        if last < segment.id {
            let why = format!("{} was in use, and is missing, empty or damaged", path.display());
            return Err(StoreError::Incomplete { dir: files.log_dir.clone(), why });
        } else if last > segment.id {
            return Ok(());
        }
        let length = files.disk.metadata(&path).doing("examine", &path)?.length;
        let why = if offset < end {
            format!("a group is damaged or missing, though the segment ran to offset {end}")
        } else if length < segment.size && !is_unwritten(files, last, offset)? {
            format!("it was cut from {} bytes to {length}", segment.size)
        } else {
            return Ok(());
        };
        Err(StoreError::corrupt(&path, offset, why))
    }
}

/// Whether the block at `offset` is there and holds only zeros, so that no group began in it.
pub(super) fn is_unwritten(files: &Files, id: u64, offset: u64) -> Result<bool, StoreError> {
    let (path, mut block) = (files.segment(id), Vec::new());
    let mut file = files.disk.read(&path).doing("open", &path)?;
    io::copy(&mut file.by_ref().take(offset), &mut io::sink()).doing("read", &path)?;
    file.take(BLOCK as u64).read_to_end(&mut block).doing("read", &path)?;
    Ok(block == [0; BLOCK])
}

/// Whether the log holds more than a first start that was cut short before its marker leaves.
fn has_served(files: &Files) -> Result<bool, StoreError> {
    let Some((summary, mut reader)) = newest_start(files)? else { return Ok(false) };
    Ok(summary.last.index != 0 || summary.vote.term != 0 || reader.next_group()?.is_some())
}

/// With a reader of the groups that follow it.
fn newest_start(files: &Files) -> Result<Option<(Summary, SegmentReader)>, StoreError> {
    for id in files.segments()?.into_iter().rev() {
        if let Some(mut reader) = unless_damaged(SegmentReader::open(files, id))?
            && let Some((summary, _)) = unless_damaged(reader.start())?
        {
            return Ok(Some((summary, reader)));
        }
    }
    Ok(None)
}

fn unless_damaged<T>(outcome: Result<Option<T>, StoreError>) -> Result<Option<T>, StoreError> {
    outcome.or_else(|error| if error.is_damage() { Ok(None) } else { Err(error) })
}
