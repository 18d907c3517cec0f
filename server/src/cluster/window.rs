//! How many appends may be on their way to a member, unacknowledged.
//!
//! `raft` counts messages, and we must bound bytes. A member whose disk is slow acknowledges nothing
//! for a while, and its clients would wait if it were sent no more entries meanwhile. So the window
//! widens a step at a time, for as long as what it holds is small.

use raft::Raft;

use super::entries::Entries;

/// The narrowest window, and the size of a step.
pub(super) const STEP: usize = 64;
const WIDEST: usize = 4096;
const SMALL_BYTES: usize = 16 << 20;

/// Must follow each broadcast, so that a full window has widened before the next.
pub(super) fn fit(raft: &mut Raft<Entries>) {
    let fitted = raft.prs().iter().filter_map(|(&id, progress)| {
        let count = progress.ins.count();
        let held = (progress.matched + 1..progress.next_idx).map_while(|it| raft.store().get(it));
        let may_widen = progress.ins.full()
            && count < WIDEST
            && held.map(|entry| entry.size()).sum::<usize>() < SMALL_BYTES;
        let width = (count + usize::from(may_widen)).next_multiple_of(STEP).max(STEP);
        (may_widen || !progress.ins.full()).then_some((id, width))
    });
    for (id, width) in Vec::from_iter(fitted) {
        raft.adjust_max_inflight_msgs(id, width);
    }
}
