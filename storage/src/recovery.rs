//! Reading a data directory back: the newest good snapshot, then the log after it.
//!
//! Nothing here writes, so a directory that turns out to be corrupt is left as it was found.

mod salvage;

use std::collections::VecDeque;
use std::path::Path;

use ringkeeper_protocol::Zxid;

pub use salvage::{GivenUp, salvage};

use crate::command::Entry;
use crate::error::StoreError;
use crate::files::Files;
use crate::log::segment::{Remainder, SegmentReader};
use crate::log::{Record, Summary, Vote};
use crate::roster::Roster;
use crate::snapshot;
use crate::state::{ApplyError, Position, State};

/// All that a server starts from.
pub struct Recovered {
    pub summary: Summary,
    pub roster: Roster,
    /// With every entry applied that the log knew to be committed.
    pub state: State,
    /// The entries after those.
    pub tail: VecDeque<Entry>,
    pub backlog: Backlog,
    /// The directory is a copy, and not the one that a server last ran on, so it may lack votes
    /// and entries that were acknowledged since. A damaged marker counts too, as it cannot tell.
    pub is_copy: bool,
    /// The last segment in use, and where its last valid group ends.
    pub(crate) end: (u64, u64),
}

impl Recovered {
    /// Before any of the log has been read.
    pub(crate) fn new(summary: Summary, state: State) -> Self {
        let (roster, tail, backlog, is_copy, end) = Default::default();
        Recovered { summary, roster, state, tail, backlog, is_copy, end }
    }

    /// The state after every entry. Any of the last ones may have been acknowledged, though this
    /// log did not yet know them to be committed.
    pub fn into_latest(mut self, files: &Files) -> Result<State, StoreError> {
        self.apply_tail(files).map(|()| self.state)
    }

    pub(crate) fn apply_tail(&mut self, files: &Files) -> Result<(), StoreError> {
        let unusable = |why| StoreError::corrupt(&files.segment(self.end.0), 0, why);
        self.tail.drain(..).try_for_each(|it| self.state.replay(&it).map(drop).map_err(unusable))
    }

    /// The epoch that the state is in once all of the log has been applied.
    pub fn last_epoch(&self) -> u32 {
        let applied = self.state.zxid().max(Zxid(self.state.membership().version)).epoch();
        let terms = self.tail.iter().map(|entry| entry.term);
        let before = [self.state.applied().term].into_iter().chain(terms.clone());
        applied + before.zip(terms).filter(|(before, term)| before != term).count() as u32
    }
}

/// How much log follows the snapshot that was loaded.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backlog {
    pub snapshot_bytes: u64,
    pub log_bytes: u64,
    pub changes: u64,
}

/// Returns `None` if there is no log, or none with anything in it. `check_end` judges the segment
/// and the offset at which the log ends.
pub fn recover(
    files: &Files,
    check_end: impl FnOnce((u64, u64)) -> Result<(), StoreError>,
) -> Result<Option<Recovered>, StoreError> {
    let segments = files.segments()?;
    let Some(last) = last_used(files, &segments)? else { return check_end((0, 0)).map(|()| None) };
    let (state, snapshot_bytes) = newest_snapshot(files)?.unwrap_or((State::unfounded(), 0));
    check_lineage(files, &state, last)?;
    let (summary, chain) = chain_back_to(files, &segments, last, state.applied.index)?;
    let backlog = Backlog { snapshot_bytes, ..Backlog::default() };
    let found = Recovered { backlog, ..Recovered::new(summary, state) };
    let mut replay = Replay { snapshot: found.state.applied, is_stale: false, found };
    for (id, recorded_end) in chain {
        replay.segment(files, id, recorded_end)?;
    }
    // First, since a log that has lost the record of joining would look like another cluster's.
    check_end(replay.found.end)?;
    replay.finish(files).map(Some)
}

fn newest_snapshot(files: &Files) -> Result<Option<(State, u64)>, StoreError> {
    for index in files.snapshots()?.into_iter().rev() {
        match snapshot::load(files, index) {
            Err(error) if error.is_damage() => {
                tracing::warn!("{error}; trying the snapshot before it, with a longer log");
            }
            loaded => return loaded.map(Some),
        }
    }
    Ok(None)
}

/// Comes before the replay, to which another cluster's log would look like a damaged one.
fn check_lineage(files: &Files, snapshot: &State, last: u64) -> Result<(), StoreError> {
    let start = SegmentReader::open(files, last)?.map(|mut reader| reader.start()).transpose()?;
    match start.flatten().and_then(|(summary, _)| summary.enrolment.founding) {
        Some(it) if snapshot.applied.index != 0 && it.lineage != snapshot.lineage => {
            Err(different_clusters(files))
        }
        _ => Ok(()),
    }
}

fn different_clusters(files: &Files) -> StoreError {
    let (dir, log_dir) = (files.snapshot_dir.clone(), files.log_dir.clone());
    let why = "the snapshot and the log come from different clusters";
    StoreError::ForeignLog { dir, log_dir, why }
}

/// Passes over a spare, and a segment whose very first group was torn.
fn last_used(files: &Files, segments: &[u64]) -> Result<Option<u64>, StoreError> {
    for &id in segments.iter().rev() {
        if let Some(mut reader) = SegmentReader::open(files, id)? {
            if reader.start()?.is_some() {
                return Ok(Some(id));
            }
            judge_remainder(&mut reader)?;
        }
        if id > 1 && !segments.contains(&(id - 1)) {
            return Err(missing_segment(files, id - 1));
        }
    }
    Ok(None)
}

fn missing_segment(files: &Files, id: u64) -> StoreError {
    let why = format!(
        "{} is missing or empty, and no good snapshot covers it",
        files.segment(id).display()
    );
    StoreError::Incomplete { dir: files.log_dir.clone(), why }
}

/// A segment, and where its successor says that it ends.
type Link = (u64, Option<u64>);

/// The segments that hold every entry after `index`, oldest first, and the summary before them.
fn chain_back_to(
    files: &Files,
    segments: &[u64],
    last: u64,
    index: u64,
) -> Result<(Summary, VecDeque<Link>), StoreError> {
    let (mut chain, mut id, mut recorded_end) = (VecDeque::new(), last, None);
    loop {
        let exists = segments.binary_search(&id).is_ok();
        let reader = if exists { SegmentReader::open(files, id)? } else { None };
        let mut reader = reader.ok_or_else(|| missing_segment(files, id))?;
        let Some((summary, previous_end)) = reader.start()? else {
            let why = "its first group is damaged, and a later segment is in use";
            return Err(StoreError::corrupt(&reader.path, reader.offset(), why));
        };
        chain.push_front((id, recorded_end));
        if summary.last.index <= index {
            return Ok((summary, chain));
        }
        (id, recorded_end) = (id.wrapping_sub(1), Some(previous_end));
    }
}

fn judge_remainder(reader: &mut SegmentReader) -> Result<(), StoreError> {
    if reader.remainder()? == Remainder::TornGroup {
        tracing::warn!(
            "{} ends in a torn group at offset {}; dropping it, as a write that a crash cut short",
            reader.path.display(),
            reader.offset()
        );
    }
    Ok(())
}

/// A state that is being brought up to date from the log.
struct Replay {
    snapshot: Position,
    /// The log's entry at the snapshot's index is from another term, so the entries after it
    /// were never committed. That is what a crash just after receiving a snapshot leaves.
    is_stale: bool,
    found: Recovered,
}

impl Replay {
    fn segment(&mut self, files: &Files, id: u64, end: Option<u64>) -> Result<(), StoreError> {
        let reader = SegmentReader::open(files, id)?;
        let mut reader = reader.ok_or_else(|| missing_segment(files, id))?;
        while end != Some(reader.offset()) {
            let offset = reader.offset();
            match (reader.next_group()?, end) {
                (Some(records), _) => {
                    records
                        .into_iter()
                        .try_for_each(|one| self.record(one, &reader.path, offset))?;
                }
                (None, None) => {
                    judge_remainder(&mut reader)?;
                    break;
                }
                (None, Some(end)) => {
                    let why =
                        format!("a group is damaged, though the segment runs to offset {end}");
                    return Err(StoreError::corrupt(&reader.path, offset, why));
                }
            }
        }
        self.found.backlog.log_bytes += reader.offset();
        self.found.end = (id, reader.offset());
        Ok(())
    }

    fn record(&mut self, record: Record, path: &Path, offset: u64) -> Result<(), StoreError> {
        let corrupt = |why: String| StoreError::corrupt(path, offset, why);
        let last_before = self.found.summary.last;
        self.found.summary.absorb(&record);
        if (self.found.state.applied.index == 0 || self.found.state.base_digest().is_some())
            && matches!(record, Record::Start { .. } | Record::Enrolment(_))
            && let Some(founding) = &self.found.summary.enrolment.founding
        {
            self.found.state.begin_cluster(founding);
        }
        let commit = match record {
            Record::Enrolment(_) | Record::Vote(_) => return Ok(()),
            Record::Roster(roster) => {
                self.found.roster = *roster;
                return Ok(());
            }
            Record::Start { .. } | Record::Reset(_) => {
                // A log that jumps to another snapshot has left its stale entries behind.
                self.is_stale &= self.found.summary.last == last_before;
                return self.end_log_at(self.found.summary.last).map_err(corrupt);
            }
            Record::Entry { entry, commit } => {
                self.entry(entry).map(|()| commit).map_err(corrupt)?
            }
            Record::Commit(commit) => commit,
        };
        self.apply_up_to(commit).map_err(|error| match error {
            ApplyError::NewerRules(found) => StoreError::NewerRules { path: path.into(), found },
            ApplyError::Malformed(why) => corrupt(why.to_string()),
        })
    }

    fn last(&self) -> Position {
        self.found.tail.back().map_or(self.found.state.applied, Entry::position)
    }

    fn truncate_after(&mut self, index: u64) {
        let kept = index.saturating_sub(self.found.state.applied.index);
        self.found.tail.truncate(kept as usize);
    }

    /// Heeds a record that says where the log ended at that moment.
    fn end_log_at(&mut self, last: Position) -> Result<(), String> {
        self.truncate_after(last.index);
        if last.index == self.snapshot.index {
            self.is_stale = last != self.snapshot;
        }
        if last.index > self.snapshot.index && !self.is_stale && last != self.last() {
            return Err(format!(
                "it follows a snapshot of entry {} that is not usable",
                last.index
            ));
        }
        Ok(())
    }

    fn entry(&mut self, entry: Entry) -> Result<(), String> {
        self.truncate_after(entry.index.saturating_sub(1));
        if entry.index == self.snapshot.index {
            self.is_stale = entry.term != self.snapshot.term;
        }
        if entry.index <= self.snapshot.index || self.is_stale {
            return Ok(());
        }
        if entry.index != self.last().index + 1 {
            return Err(format!("entry {} follows entry {}", entry.index, self.last().index));
        }
        self.found.tail.push_back(entry);
        Ok(())
    }

    fn apply_up_to(&mut self, commit: u64) -> Result<(), ApplyError> {
        let Recovered { tail, state, backlog, .. } = &mut self.found;
        while tail.front().is_some_and(|entry| entry.index <= commit)
            && let Some(entry) = tail.pop_front()
        {
            backlog.changes += state.replay(&entry)?;
        }
        Ok(())
    }

    fn finish(mut self, files: &Files) -> Result<Recovered, StoreError> {
        let last = self.last();
        let Recovered { summary, state, .. } = &mut self.found;
        let lineage = summary.enrolment.founding.as_ref().map(|founding| founding.lineage);
        // Until its cluster is founded, a base belongs to none.
        let lineage = lineage.or(state.base_digest());
        if self.snapshot.index != 0 && lineage != Some(state.lineage) {
            return Err(different_clusters(files));
        }
        summary.last = last;
        if summary.vote.term < last.term {
            summary.vote = Vote { term: last.term, voted_for: None };
        }
        Ok(self.found)
    }
}
