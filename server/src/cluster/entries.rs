//! The recent part of the log, in memory, as `raft` reads it.

use std::collections::VecDeque;

use raft::eraftpb::{self, EntryType, HardState, Snapshot};
use raft::{GetEntriesContext, RaftState, Storage, StorageError};
use ringkeeper_storage::command::Entry;
use ringkeeper_storage::state::Position;

/// The entries that are not yet applied, and some that a lagging member may need.
pub struct Entries {
    /// The entry before the first one held.
    compacted: Position,
    held: VecDeque<Entry>,
    bytes: usize,
    hard_state: HardState,
}

pub fn to_raft(entry: Entry) -> eraftpb::Entry {
    let Entry { index, term, changes_voters, stamp, batch } = entry;
    // `raft` looks only at the type of such an entry. What it changes is worked out at apply.
    let entry_type =
        if changes_voters { EntryType::EntryConfChangeV2 } else { EntryType::EntryNormal };
    eraftpb::Entry { index, term, entry_type, context: stamp, data: batch, ..Default::default() }
}

pub fn from_raft(entry: eraftpb::Entry) -> Entry {
    let changes_voters = entry.entry_type != EntryType::EntryNormal;
    Entry {
        index: entry.index,
        term: entry.term,
        changes_voters,
        stamp: entry.context,
        batch: entry.data,
    }
}

impl Entries {
    pub fn new(compacted: Position, held: VecDeque<Entry>, hard_state: HardState) -> Self {
        Entries { compacted, bytes: held.iter().map(Entry::size).sum(), held, hard_state }
    }

    pub fn get(&self, index: u64) -> Option<&Entry> {
        self.held.get(index.checked_sub(self.compacted.index + 1)? as usize)
    }

    /// Replaces the entry at its index, and drops all later ones.
    pub fn put(&mut self, entry: Entry) {
        let kept = (entry.index - self.compacted.index - 1) as usize;
        self.bytes -= self.held.drain(kept..).map(|dropped| dropped.size()).sum::<usize>();
        self.bytes += entry.size();
        self.held.push_back(entry);
    }

    pub fn reset(&mut self, snapshot: Position) {
        (self.compacted, self.held, self.bytes) = (snapshot, VecDeque::new(), 0);
    }

    /// Forgets entries, none after `up_to`, until no more than `bytes` are held.
    pub fn compact(&mut self, up_to: u64, bytes: usize) {
        while self.bytes > bytes
            && self.compacted.index < up_to
            && let Some(entry) = self.held.pop_front()
        {
            self.bytes -= entry.size();
            self.compacted = Position { index: entry.index, term: entry.term };
        }
    }
}

impl Storage for Entries {
    /// The voters are set afterwards, from the applied state.
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(RaftState::new(self.hard_state.clone(), Default::default()))
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_size: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<eraftpb::Entry>> {
        if low <= self.compacted.index {
            return Err(StorageError::Compacted.into());
        }
        let (max_size, mut size) = (max_size.into().unwrap_or(u64::MAX), 0);
        let mut found = Vec::new();
        for index in low..high {
            let entry = self.get(index).ok_or(StorageError::Unavailable)?;
            size += entry.size() as u64;
            if size > max_size && !found.is_empty() {
                break;
            }
            found.push(to_raft(entry.clone()));
        }
        Ok(found)
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        match self.get(index) {
            Some(entry) => Ok(entry.term),
            None if index == self.compacted.index => Ok(self.compacted.term),
            None if index < self.compacted.index => Err(StorageError::Compacted.into()),
            None => Err(StorageError::Unavailable.into()),
        }
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.compacted.index + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.compacted.index + self.held.len() as u64)
    }

    /// Only says that a snapshot is needed. The transfer takes the state as it is by then.
    fn snapshot(&self, _: u64, _: u64) -> raft::Result<Snapshot> {
        if self.compacted.index == 0 {
            return Err(StorageError::SnapshotTemporarilyUnavailable.into());
        }
        let mut snapshot = Snapshot::default();
        let metadata = snapshot.mut_metadata();
        (metadata.index, metadata.term) = (self.compacted.index, self.compacted.term);
        Ok(snapshot)
    }
}
