//! The life of a data directory: opening it, keeping it small, and giving it up.

mod aside;
mod in_use;
mod leftovers;
mod lone;
pub(crate) mod marker;
mod purging;

use fastrand::Rng;

pub use aside::{discard, was_discarded};
pub use in_use::{check_directories, mark, marker_damage, owner};
pub(crate) use leftovers::remove_leftovers;
pub use lone::{Lone, can_convert, can_seed};
pub use purging::{Purge, Space, make_room, purge, snapshot_estimate};

use crate::error::StoreError;
use crate::files::Files;
use crate::log::{LogWriter, Summary, Vote};
use crate::membership::{ClusterId, DiskId, Enrolment, Founding, MemberId, Membership};
use crate::recovery::{self, Recovered};
use crate::snapshot;
use crate::state::{BASE_POSITION, State};
use aside::{DISCARDED, DISCARDING};
use in_use::{IN_USE, InUse};
use leftovers::{Freeing, tidy};

/// Reads a data directory. Returns `None` if it has never been used.
pub fn read(files: &Files) -> Result<Option<Recovered>, StoreError> {
    let incomplete =
        |why: &str| StoreError::Incomplete { dir: files.log_dir.clone(), why: why.into() };
    check_directories(files)?;
    if DISCARDING.exists(files)? {
        return Err(incomplete("its damaged files were being set aside"));
    }
    if holds_new_base(files)? {
        return read_beside_new_base(files);
    }
    let in_use = InUse::read(files)?;
    let check_end = |end| in_use.iter().try_for_each(|in_use| in_use.check_end(files, end));
    let Some(mut found) = recovery::recover(files, check_end)? else {
        let was_used = IN_USE.exists(files)? || !files.snapshots()?.is_empty();
        return if was_used { Err(incomplete("its log is empty")) } else { Ok(None) };
    };
    found.is_copy = in_use.map_or(Ok(false), |in_use| in_use.is_copy(files))?;
    if let Some((_, damage)) = marker_damage(files)? {
        tracing::warn!("{damage}; a lost end of the log would not be noticed at this start");
        found.is_copy = true;
    }
    Ok(Some(found))
}

/// Whether an import or a restore has made this directory, and no server has used it yet.
pub fn holds_new_base(files: &Files) -> Result<bool, StoreError> {
    Ok(!IN_USE.exists(files)? && files.snapshots()? == [BASE_POSITION.index])
}

/// A first start that was cut short has left a log with no entries. Any other is not this base's,
/// and replaying it would undo a restore.
fn read_beside_new_base(files: &Files) -> Result<Option<Recovered>, StoreError> {
    let leftover = StoreError::LeftoverLog { dir: files.log_dir.clone() };
    match recovery::recover(files, |_| Ok(())) {
        Ok(Some(found)) if found.summary.last != BASE_POSITION => Err(leftover),
        Err(StoreError::ForeignLog { .. }) => Err(leftover),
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
    for marker in [IN_USE, DISCARDING, DISCARDED] {
        if marker.exists(files)? {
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
    let vote = Vote { term: last.term, voted_for: None };
    Recovered::new(Summary { enrolment, vote, last }, state)
}

/// Makes all that was read durable, and starts a new segment after it.
pub fn resume(
    files: &Files,
    found: &Recovered,
    max_segment_bytes: u64,
    rng: Rng,
) -> Result<LogWriter, StoreError> {
    let (last, end) = found.end;
    tidy(files, last, Freeing::Later)?;
    let opening = (found.summary.clone(), found.roster.clone());
    let writer = LogWriter::begin(files, last + 1, end, opening, max_segment_bytes, rng)?;
    // Last, since a copy is known for one only until then.
    mark(files, writer.reach())?;
    Ok(writer)
}

/// For a new directory, which may hold a base. A standalone server, with no `member`, founds at once.
pub fn first_enrolment(member: Option<MemberId>, base: Option<&State>, rng: &mut Rng) -> Enrolment {
    let cluster = ClusterId(rng.u64(1..));
    let version = base.map_or(0, |base| base.membership().version);
    let founding = member.is_none().then(|| Founding {
        cluster,
        lineage: base.and_then(State::base_digest).unwrap_or(cluster),
        membership: Membership { version, ..Membership::standalone() },
        disks: Vec::new(),
    });
    let votes_from = founding.as_ref().map(|_| 0);
    Enrolment { member, disk: DiskId(rng.u64(..)), votes_from, founding }
}
