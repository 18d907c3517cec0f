//! The things that are measured, and how they are shown.

use serde::{Deserialize, Serialize};

/// Times are in microseconds and memory is in MiB.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Metric {
    #[serde(rename = "operations_per_second")]
    Throughput,
    #[serde(rename = "p50_us")]
    P50,
    #[serde(rename = "p90_us")]
    P90,
    #[serde(rename = "p99_us")]
    P99,
    #[serde(rename = "p99.9_us")]
    P999,
    #[serde(rename = "p99.99_us")]
    P9999,
    #[serde(rename = "max_us")]
    Max,
    #[serde(rename = "longest_gap_us")]
    LongestGap,
    #[serde(rename = "server_cpu_us")]
    ServerCpu,
    #[serde(rename = "generator_cpu_us")]
    GeneratorCpu,
    #[serde(rename = "preparation_us")]
    Preparation,
    #[serde(rename = "resident_before_mib")]
    ResidentBefore,
    #[serde(rename = "resident_mib")]
    Resident,
    #[serde(rename = "restart_us")]
    Restart,
    #[serde(rename = "lock_wait_p50_us")]
    WaitP50,
    #[serde(rename = "lock_wait_p99_us")]
    WaitP99,
    #[serde(rename = "lock_wait_max_us")]
    WaitMax,
    #[serde(rename = "exclusive_wait_p99_us")]
    ExclusiveWaitP99,
    #[serde(rename = "shared_wait_p99_us")]
    SharedWaitP99,
    #[serde(rename = "fairness")]
    Fairness,
    #[serde(rename = "read_p99_us")]
    ReadP99,
    #[serde(rename = "write_p99_us")]
    WriteP99,
    #[serde(rename = "watch_p99_us")]
    WatchP99,
}

impl Metric {
    pub fn label(self) -> &'static str {
        match self {
            Metric::Throughput => "throughput",
            Metric::P50 => "p50",
            Metric::P90 => "p90",
            Metric::P99 => "p99",
            Metric::P999 => "p99.9",
            Metric::P9999 => "p99.99",
            Metric::Max => "max",
            Metric::LongestGap => "longest gap",
            Metric::ServerCpu => "server CPU/op",
            Metric::GeneratorCpu => "rkbench CPU/op",
            Metric::Preparation => "time to prepare",
            Metric::ResidentBefore => "memory when prepared",
            Metric::Resident => "resident memory",
            Metric::Restart => "kill -9 to serving",
            Metric::WaitP50 => "lock wait p50",
            Metric::WaitP99 => "lock wait p99",
            Metric::WaitMax => "longest wait",
            Metric::ExclusiveWaitP99 => "exclusive p99",
            Metric::SharedWaitP99 => "shared p99",
            Metric::Fairness => "fairness",
            Metric::ReadP99 => "read p99",
            Metric::WriteP99 => "write p99",
            Metric::WatchP99 => "watch p99",
        }
    }

    pub fn show(self, value: f64) -> String {
        let units: &[(f64, &str)] = match self {
            Metric::Throughput => &[(1e6, "M/s"), (1e3, "k/s"), (1.0, "/s")],
            Metric::Resident | Metric::ResidentBefore => &[(1.0, " MiB")],
            Metric::Fairness => return format!("{value:.3}"),
            _ if value == 0.0 => return "0".to_owned(),
            _ => &[(1e6, " s"), (1e3, " ms"), (1.0, " µs"), (1e-3, " ns")],
        };
        let fitting = units.iter().find(|(size, _)| value >= size * 0.9995);
        let (size, unit) = fitting.unwrap_or(&units[units.len() - 1]);
        format!("{}{unit}", three_figures(value / size))
    }

    pub fn is_better_higher(self) -> bool {
        matches!(self, Metric::Throughput | Metric::Fairness)
    }

    /// How many times better `value` is than `baseline`, unless one of them is zero.
    pub fn advantage(self, value: f64, baseline: f64) -> Option<f64> {
        let ratio = if self.is_better_higher() { value / baseline } else { baseline / value };
        ratio.is_normal().then_some(ratio)
    }
}

pub fn three_figures(value: f64) -> String {
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    if value == 0.0 { "0".to_owned() } else { format!("{value:.decimals$}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_have_three_figures_and_a_unit_that_fits() {
        for (metric, value, text) in [
            (Metric::Throughput, 2_834_000.0, "2.83M/s"),
            (Metric::Throughput, 999_700.0, "1.00M/s"),
            (Metric::Throughput, 0.0, "0/s"),
            (Metric::P99, 9_996.0, "10.0 ms"),
            (Metric::ServerCpu, 0.25, "250 ns"),
            (Metric::Resident, 1843.2, "1843 MiB"),
        ] {
            assert_eq!(metric.show(value), text);
        }
    }

    #[test]
    fn an_advantage_is_above_one_whichever_way_is_better() {
        assert_eq!(Metric::Throughput.advantage(300.0, 100.0), Some(3.0));
        assert_eq!(Metric::P99.advantage(100.0, 300.0), Some(3.0));
        assert_eq!(Metric::Throughput.advantage(300.0, 0.0), None);
    }
}
