//! Keeping what precedes the damage in a log, and counting what follows it.

use super::{Recovered, Replay, newest_snapshot};
use crate::archive;
use crate::command::{ArchivedBatch, Entry, Stamp};
use crate::error::StoreError;
use crate::files::Files;
use crate::inspect::{Finding, scan_segment};
use crate::log::segment::SegmentReader;
use crate::log::{Record, Summary};
use crate::state::State;

/// The entries that can still be read beyond the damage. They depend on those that cannot.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct GivenUp {
    /// Up to the last readable one, those in the damage included.
    pub entries: u64,
    /// In the readable ones.
    pub requests: u64,
    /// The leader's clock in the first and the last readable one.
    pub times_ms: Option<(i64, i64)>,
}

/// Returns the state as of the last entry before the first damage that a start would meet.
pub fn salvage(files: &Files) -> Result<(State, GivenUp), StoreError> {
    let state = newest_snapshot(files)?.map_or_else(State::unfounded, |(state, _)| state);
    let segments = files.segments()?;
    let covers = |(_, summary): &(u64, Summary)| summary.last.index <= state.applied.index;
    let mut starts = segments.iter().rev().filter_map(|&id| Some((id, start_of(files, id)?)));
    let state = match starts.find(covers) {
        Some((first, summary)) if is_of_one_cluster(&state, &summary) => {
            replay_from(files, first, summary, state)?
        }
        _ => state,
    };
    if state.applied.index == 0 {
        let why = "no snapshot or entry precedes the damage, so there is nothing to keep".into();
        return Err(StoreError::Incomplete { dir: files.log_dir.clone(), why });
    }
    let mut given_up = GivenUp::default();
    for id in segments {
        scan_segment(files, id, &mut |finding| {
            if let Finding::Record(Record::Entry { entry, .. }) = finding {
                given_up.count(&entry, state.applied.index);
            }
            Ok::<_, StoreError>(())
        })?;
    }
    Ok((state, given_up))
}

fn start_of(files: &Files, id: u64) -> Option<Summary> {
    Some(SegmentReader::open(files, id).ok()??.start().ok()??.0)
}

fn is_of_one_cluster(state: &State, summary: &Summary) -> bool {
    let founding = summary.enrolment.founding.as_ref();
    state.applied.index == 0 || founding.is_none_or(|founding| founding.lineage == state.lineage)
}

fn replay_from(
    files: &Files,
    first: u64,
    summary: Summary,
    state: State,
) -> Result<State, StoreError> {
    let found = Recovered { end: (first, 0), ..Recovered::new(summary, state) };
    let mut replay = Replay { snapshot: found.state.applied, is_stale: false, found };
    for id in first.. {
        // A segment's start record names the entry before it, so a hole between two is noticed.
        let is_there = files.segments()?.contains(&id);
        match is_there.then(|| replay.segment(files, id, None)) {
            Some(Ok(())) => {}
            Some(Err(error)) if !error.is_damage() => return Err(error),
            _ => break,
        }
    }
    replay.found.into_latest(files)
}

impl GivenUp {
    fn count(&mut self, entry: &Entry, kept: u64) {
        if entry.index <= kept {
            return;
        }
        self.entries = entry.index - kept;
        if let Ok(batch) = archive::view::<ArchivedBatch>(&entry.batch) {
            self.requests += batch.requests.len() as u64;
        }
        if let Ok(Stamp { time_ms, .. }) = archive::decode(&entry.stamp) {
            self.times_ms = Some((self.times_ms.map_or(time_ms, |(first, _)| first), time_ms));
        }
    }
}
