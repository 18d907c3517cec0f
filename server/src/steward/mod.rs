//! A thread that fits the server to its machine: it brings in cores, and watches over memory.

mod cores;
mod memory;

use std::sync::atomic::Ordering;
use std::time::Duration;

use crate::allocator;
use crate::core::Bus;
use crate::io::acceptor::Acceptor;
use crate::io::{clock, host};
use crate::report::Inspector;

const INTERVAL: Duration = Duration::from_millis(250);
/// Free pages go back to the kernel so often, and only from this thread.
const ROUNDS_PER_RELEASE: u32 = 4;
/// Cores that have this little to do are first asked to give up their emptied pages.
const QUIET: f64 = 0.2;

/// Runs for ever.
pub fn run(server: &Inspector, bus: &Bus, acceptor: &Acceptor) {
    let config = &server.config;
    let mut guard = config.memory.limit.zip(config.memory.tree_allowance()).map(memory::Guard::new);
    let mut planner = config.busy_percent.map(|percent| cores::Planner::new(config.cores, percent));
    let (mut at, mut busy, mut idle) = (clock::now(), bus.busy_times(), host::idle_time());
    for round in (0..ROUNDS_PER_RELEASE).cycle() {
        std::thread::sleep(INTERVAL);
        let before = (at, busy, idle);
        (at, busy, idle) = (clock::now(), bus.busy_times(), host::idle_time());
        let share = |now: Duration, then| now.saturating_sub(then).div_duration_f64(at - before.0);
        let earlier = before.1.iter().copied().chain(std::iter::repeat(Duration::ZERO));
        let loads = Vec::from_iter(busy.iter().zip(earlier).map(|(&now, then)| share(now, then)));
        if let Some(planner) = &mut planner {
            let plan = planner.plan(&loads, share(idle, before.2));
            acceptor.open_cores.store(plan.open_cores, Ordering::Relaxed);
            plan.shed_to.inspect(|&core| bus.shed_to(core));
        }
        let is_pressed = guard.as_mut().is_some_and(|guard| {
            let footprint = || server.status().totals.footprint();
            guard
                .observe(host::resident_bytes(), footprint)
                .inspect(|&it| bus.set_allowance(Some(it)));
            guard.is_pressed()
        });
        // The cores have a round in which to collect.
        match round {
            _ if is_pressed => {
                bus.collect();
                allocator::release();
            }
            0 if loads.iter().sum::<f64>() <= QUIET => bus.collect(),
            1 => allocator::release(),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn free_pages_stay_until_they_are_released() {
        const MIB: usize = 1 << 20;
        allocator::keep_free_pages();
        allocator::release();
        let blocks = std::hint::black_box(vec![vec![1u8; MIB]; 128]);
        let nearly_all = host::resident_bytes() - 64 * MIB;
        drop(blocks);
        // Left to itself, mimalloc would purge them after a second.
        std::thread::sleep(Duration::from_millis(1200));
        allocator::collect();
        assert!(host::resident_bytes() > nearly_all);
        allocator::release();
        assert!(host::resident_bytes() < nearly_all);
    }
}
