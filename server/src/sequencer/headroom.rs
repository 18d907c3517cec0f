//! Pacing snapshots, purges and writes by the space that the disk was last seen to have.

use ringkeeper_storage::store::Space;

/// The log between two snapshots takes at most this part of the free space. Three snapshots with
/// their logs then leave more than half of the volume free.
const ALLOWANCES_IN_FREE_SPACE: u64 = 4;
/// While the disk allows, snapshots write at most this many times as much as the log.
const MAX_AMPLIFICATION: u64 = 8;
const LEAST_ALLOWANCE_BYTES: u64 = 16 << 10;

/// The last measurement of the disk, and the upkeep under way.
#[derive(Default)]
pub(super) struct Headroom {
    /// With how much the log had written by then. `None` until the start's own upkeep is done.
    measured: Option<(Space, u64)>,
    stage: Stage,
    is_asked_again: bool,
}

/// What the thread that writes snapshots is doing.
#[derive(Default)]
enum Stage {
    #[default]
    Idle,
    /// Upkeep is under way, and will free nothing.
    Keeping,
    Purging {
        snapshot_bytes: u64,
    },
}

impl Headroom {
    pub fn measured(&mut self, space: Space, written_bytes: u64, snapshot_bytes: u64) {
        self.measured = Some((space, written_bytes));
        self.is_asked_again |= space.is_short(snapshot_bytes);
    }

    pub fn ask_for_upkeep(&mut self) {
        self.is_asked_again = true;
    }

    /// Whether to purge, though no snapshot is due.
    pub fn wants_upkeep(&self) -> bool {
        self.measured.is_none() || self.is_asked_again
    }

    pub fn is_in_upkeep(&self) -> bool {
        !matches!(self.stage, Stage::Idle)
    }

    pub fn upkeep_begun(&mut self, purges: bool, snapshot_bytes: u64) {
        self.stage = if purges { Stage::Purging { snapshot_bytes } } else { Stage::Keeping };
        self.is_asked_again = false;
    }

    pub fn upkeep_ended(&mut self, space: Space, written_bytes: u64) {
        (self.measured, self.stage) = (Some((space, written_bytes)), Stage::Idle);
    }

    /// How much log may follow a snapshot before the next is due.
    pub fn log_allowance(&self, snapshot_bytes: u64) -> u64 {
        let Some((space, _)) = self.measured else { return u64::MAX };
        let thrifty = space.log_headroom(snapshot_bytes) / ALLOWANCES_IN_FREE_SPACE;
        let most = space.log_bytes() / ALLOWANCES_IN_FREE_SPACE;
        (snapshot_bytes / MAX_AMPLIFICATION).clamp(thrifty, most).max(LEAST_ALLOWANCE_BYTES)
    }

    /// Whether the log must wait for the purge that is under way, since it would otherwise fill
    /// the disk first. All that it wrote counts, though most went into space that it had.
    pub fn holds_writes(&self, written_bytes: u64) -> bool {
        let Stage::Purging { snapshot_bytes } = self.stage else { return false };
        let is_spent = |(space, before): (Space, u64)| {
            written_bytes - before >= space.log_headroom(snapshot_bytes)
        };
        self.measured.is_some_and(is_spent)
    }
}
