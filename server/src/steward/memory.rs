//! Warning of a shortage of memory, and keeping the tree from growing during one.
//!
//! The tree's allowance goes by an estimate, and watches and buffers take memory too. So the
//! allowance is also lowered to the tree's present size while the process is near its limit.

/// In percent of the limit: where growth stops, and where it may go on again.
const PRESSED: usize = 85;
const RELIEVED: usize = 75;
/// Below this part of the limit, the tree cannot be near its allowance.
const CAREFREE: usize = 25;
/// In percent of the allowance: where the log warns, and where it is ready to warn again.
const WARNING: usize = 80;
const ALL_CLEAR: usize = 70;

/// What has been said and done about the memory.
pub(super) struct Guard {
    limit: usize,
    allowance: usize,
    has_warned: bool,
    is_pressed: bool,
}

impl Guard {
    pub fn new((limit, allowance): (usize, usize)) -> Self {
        Guard { limit, allowance, has_warned: false, is_pressed: false }
    }

    pub fn is_pressed(&self) -> bool {
        self.is_pressed
    }

    /// Returns the tree's new allowance, if that changes.
    pub fn observe(&mut self, resident: usize, footprint: impl FnOnce() -> usize) -> Option<usize> {
        let taken = resident * 100 / self.limit;
        if taken < CAREFREE && !self.is_pressed && !self.has_warned {
            return None;
        }
        let (footprint, limit_mib) = (footprint(), self.limit >> 20);
        let filled = footprint * 100 / self.allowance;
        if filled >= WARNING && !self.has_warned {
            tracing::warn!(
                "the tree takes {filled}% of the {} MiB that it may, which is half of the memory \
                 limit; at 100%, writes that add to it are refused. Delete nodes, or raise the limit",
                self.allowance >> 20
            );
        }
        self.has_warned = filled >= if self.has_warned { ALL_CLEAR } else { WARNING };
        let is_pressed = taken >= if self.is_pressed { RELIEVED } else { PRESSED };
        match (std::mem::replace(&mut self.is_pressed, is_pressed), is_pressed) {
            (false, true) => {
                tracing::warn!(
                    "this process takes {taken}% of its {limit_mib} MiB of memory, so writes that add \
                     to the tree are refused; look for many watches or clients, or raise the limit"
                );
                Some(footprint.min(self.allowance))
            }
            (true, false) => {
                tracing::info!("memory is no longer short");
                Some(self.allowance)
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tree_stops_growing_near_the_limit_until_there_is_clearly_room() {
        let mut guard = Guard::new((1000, 500));
        let changes = [100, 840, 860, 900, 800, 740, 800].map(|it| guard.observe(it, || 300));
        assert_eq!(changes, [None, None, Some(300), None, None, Some(500), None]);
    }
}
