//! When the first core should share its connections, and with which other.
//!
//! Every core in use follows every write, and a write from any but the first crosses two queues. So
//! another is worth its cost only when the first is full, and there is a CPU for it to run on.

/// In CPUs. With less to spare, one more busy thread would take time from the first core or from
/// the clients on this machine.
const SPARE_CPU: f64 = 0.8;
/// So many looks in a row must find it so, since a core stays in use once it is.
const LOOKS: u32 = 4;
/// A core that is busier than this takes no more, and a first core that is takes no more than its share.
const HALF: f64 = 0.5;

/// What to do after one look at the cores.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Plan {
    pub shed_to: Option<usize>,
    /// How many cores take new connections.
    pub open_cores: usize,
}

/// The settings, and for how many looks another core would have helped.
pub(super) struct Planner {
    cores: usize,
    /// 0 asks for every core, whatever the machine has to spare.
    busy_percent: u32,
    full_for: u32,
}

impl Planner {
    pub fn new(cores: usize, busy_percent: u32) -> Self {
        Planner { cores, busy_percent, full_for: 0 }
    }

    /// `loads` says for which part of the time each core in use was busy.
    pub fn plan(&mut self, loads: &[f64], idle_cpus: f64) -> Plan {
        let is_full = loads[0] * 100.0 >= self.busy_percent.into() && idle_cpus >= SPARE_CPU;
        self.full_for = if is_full { self.full_for.saturating_add(1) } else { 0 };
        let idlest = (1..loads.len()).min_by(|&one, &other| loads[one].total_cmp(&loads[other]));
        let idlest = idlest.filter(|&core| loads[core] < HALF);
        let unused = Some(loads.len()).filter(|&core| core < self.cores);
        let shed_to = match self.busy_percent {
            0 => unused.or(idlest),
            _ => idlest.or(unused).filter(|_| self.full_for >= LOOKS),
        };
        Plan { shed_to, open_cores: if loads[0] > HALF { loads.len() } else { 1 } }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_core_is_brought_in_only_for_a_first_one_that_stays_full_and_with_a_cpu_to_spare() {
        for (loads, idle_cpus, shed_to, open_cores) in [
            (&[0.8][..], 3.0, None, 1),
            (&[1.0], 0.6, None, 1),
            (&[1.0], 3.0, Some(1), 1),
            (&[0.9, 0.3], 2.0, Some(1), 2),
            (&[0.9, 0.7], 2.0, Some(2), 2),
            (&[0.9, 0.7, 0.8], 1.0, None, 3),
            (&[0.2, 0.7, 0.1], 3.0, None, 1),
        ] {
            let mut planner = Planner::new(3, 85);
            assert!((1..LOOKS).all(|_| planner.plan(loads, idle_cpus).shed_to.is_none()));
            assert_eq!(planner.plan(loads, idle_cpus), Plan { shed_to, open_cores }, "{loads:?}");
        }
    }
}
