//! Slow disk work, which a running server asks for and a thread of its own carries out.

use crate::StoreError;
use crate::files::Files;
use crate::log::{Reach, Spare, SpareRequest};
use crate::snapshot::{self, Encoder};
use crate::store::{self, Purge, Space};

/// Work on files that no core may wait for.
pub enum Job {
    PrepareSpare(SpareRequest),
    Mark(Reach),
    Upkeep(Upkeep),
    SaveReceived(Box<Encoder>),
}

/// Writes a snapshot if one is due, purges, and measures the space that is left.
pub struct Upkeep {
    pub snapshot: Option<Box<Encoder>>,
    /// `None` where purging is off.
    pub purge: Option<Purge>,
    /// What a snapshot is expected to take.
    pub snapshot_bytes: u64,
}

/// The outcome of a [`Job`]. A file is `None` if there was no space for it.
#[derive(Debug)]
pub enum Done {
    Spare { segment: Option<Spare>, space: Space },
    Marked,
    Upkeep { snapshot_bytes: Option<u64>, space: Space },
    Received { bytes: u64 },
}

impl Job {
    /// Whether commits or a stop wait for it, so that it must not queue behind a snapshot.
    /// All other jobs must run one at a time, in order.
    pub fn is_urgent(&self) -> bool {
        matches!(self, Job::PrepareSpare(_) | Job::Mark(_))
    }

    pub fn run(self, files: &Files) -> Result<Done, StoreError> {
        Ok(match self {
            Job::PrepareSpare(request) => {
                let segment = unless_full(request.prepare(files))?;
                Done::Spare { segment, space: Space::measure(files)? }
            }
            Job::Mark(reach) => unless_full(store::mark(files, reach)).map(|_| Done::Marked)?,
            Job::Upkeep(upkeep) => upkeep.run(files)?,
            Job::SaveReceived(encoder) => {
                Done::Received { bytes: snapshot::save(files, *encoder)? }
            }
        })
    }
}

impl Upkeep {
    fn run(mut self, files: &Files) -> Result<Done, StoreError> {
        store::remove_leftovers(files)?;
        let mut snapshot_bytes = None;
        if let Some(encoder) = self.snapshot.take() {
            if Space::measure(files)?.is_short(self.snapshot_bytes) {
                self.make_room(files)?;
            }
            let path = files.snapshot(encoder.applied().index);
            snapshot_bytes = unless_full(snapshot::save(files, *encoder))?;
            snapshot_bytes.inspect(|it| tracing::debug!("wrote {}, of {it} bytes", path.display()));
        }
        Ok(Done::Upkeep { snapshot_bytes, space: self.make_room(files)? })
    }

    fn make_room(&self, files: &Files) -> Result<Space, StoreError> {
        match &self.purge {
            Some(purge) => purge.run(files),
            None => Space::measure(files)
                .and_then(|space| space.check_floor(files, self.snapshot_bytes).map(|()| space)),
        }
    }
}

/// Nothing relies on a file that was never finished, and a purge may yet make room for it.
fn unless_full<T>(outcome: Result<T, StoreError>) -> Result<Option<T>, StoreError> {
    match outcome {
        Err(error) if error.is_out_of_space() => {
            tracing::warn!("{error}; going on without that file");
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}
