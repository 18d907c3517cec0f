//! A workload file, which describes a user's own load.

use std::fmt;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::cli::{MAX_VALUE_BYTES, Misuse, parse_time};

const MAX_FILE_BYTES: u64 = 1 << 20;
const MAX_NODES: u64 = 1_000_000;
const MAX_WEIGHT: u64 = 1_000_000;
const MAX_SKEW: f64 = 10.0;
/// An exponential time is cut off at this many times its mean, so that a run's end has a bound.
const MAX_MEANS: f64 = 10.0;

/// All that the file says.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Model {
    #[serde(default)]
    pub name: String,
    /// A session's pause before each operation.
    #[serde(default)]
    pub think: Spread,
    pub mix: Mix,
    #[serde(default)]
    pub locks: Locks,
    #[serde(default)]
    pub data: Data,
}

/// How often each kind of operation is chosen, against the others.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Mix {
    pub locks: Between<0, MAX_WEIGHT>,
    pub reads: Between<0, MAX_WEIGHT>,
    pub writes: Between<0, MAX_WEIGHT>,
    pub watches: Between<0, MAX_WEIGHT>,
}

impl Mix {
    pub fn on_data(&self) -> usize {
        self.reads.0 + self.writes.0 + self.watches.0
    }
}

/// The locks that the sessions contend for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Locks {
    pub count: Between<1, MAX_NODES>,
    pub skew: Skew,
    pub hold: Spread,
    pub shared_percent: Between<0, 100>,
    /// The data of a contender's node, in bytes.
    pub payload: Between<0, MAX_VALUE_BYTES>,
    /// Waiters use `granted` where the server has that.
    pub granted: bool,
}

/// The nodes that the sessions read, write and watch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Data {
    pub count: Between<1, MAX_NODES>,
    pub skew: Skew,
    pub payload: Between<0, MAX_VALUE_BYTES>,
}

/// A whole number in a range, of which the least is the default. It is checked as it is read, so
/// that an error has its line.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "i64")]
pub struct Between<const LOW: u64, const HIGH: u64>(pub usize);

impl<const LOW: u64, const HIGH: u64> Default for Between<LOW, HIGH> {
    fn default() -> Self {
        Between(LOW as usize)
    }
}

impl<const LOW: u64, const HIGH: u64> TryFrom<i64> for Between<LOW, HIGH> {
    type Error = String;

    fn try_from(number: i64) -> Result<Self, String> {
        let fits = u64::try_from(number).is_ok_and(|it| (LOW..=HIGH).contains(&it));
        fits.then_some(Between(number as usize))
            .ok_or(format!("write a number from {LOW} to {HIGH}"))
    }
}

/// Zipf's exponent: the nth most popular is chosen in proportion to 1 / n^skew.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "f64")]
pub struct Skew(pub f64);

impl TryFrom<f64> for Skew {
    type Error = &'static str;

    fn try_from(skew: f64) -> Result<Self, &'static str> {
        let why = "write a number from 0, for an even spread, to 10";
        (0.0..=MAX_SKEW).contains(&skew).then_some(Skew(skew)).ok_or(why)
    }
}

/// Picks among so many, with a skew.
pub struct Popularity {
    /// For each, its own weight and that of all before it.
    sums: Vec<f64>,
}

impl Popularity {
    pub fn new(count: usize, Skew(skew): Skew) -> Popularity {
        let add = |sum: &mut f64, rank: usize| {
            *sum += (rank as f64).powf(-skew);
            Some(*sum)
        };
        Popularity { sums: (1..=count).scan(0.0, add).collect() }
    }

    pub fn pick(&self, rng: &mut fastrand::Rng) -> usize {
        let point = rng.f64() * self.sums[self.sums.len() - 1];
        self.sums.partition_point(|&sum| sum < point)
    }
}

/// A time that may differ from one operation to the next.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Spread {
    Even(Duration, Duration),
    /// With this mean: mostly shorter, and now and then far longer.
    Exponential(Duration),
}

impl Default for Spread {
    fn default() -> Self {
        Spread::Even(Duration::ZERO, Duration::ZERO)
    }
}

impl Spread {
    pub fn draw(self, rng: &mut fastrand::Rng) -> Duration {
        match self {
            Spread::Even(low, high) => low + (high - low).mul_f64(rng.f64()),
            Spread::Exponential(mean) => mean.mul_f64((1.0 - rng.f64()).ln().abs().min(MAX_MEANS)),
        }
    }

    pub fn longest(self) -> Duration {
        match self {
            Spread::Even(_, high) => high,
            Spread::Exponential(mean) => mean.mul_f64(MAX_MEANS),
        }
    }
}

impl TryFrom<String> for Spread {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, &'static str> {
        // Without its unit, `1..5ms` would begin at a second.
        let time = |it: &str| {
            parse_time(it.trim())
                .ok()
                .filter(|time| time.is_zero() || it.contains(char::is_alphabetic))
        };
        let spread = match (
            text.trim().strip_prefix("about"),
            text.split_once("..").unwrap_or((&text, &text)),
        ) {
            (Some(mean), _) => time(mean).map(Spread::Exponential),
            (_, (low, high)) => time(low)
                .zip(time(high))
                .filter(|it| it.0 <= it.1)
                .map(|it| Spread::Even(it.0, it.1)),
        };
        spread.ok_or(r#"write a time such as "5ms", a range such as "1ms..9ms", or "about 5ms""#)
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = humantime::format_duration;
        match *self {
            Spread::Even(low, high) if low == high => show(low).fmt(f),
            Spread::Even(low, high) => write!(f, "{}..{}", show(low), show(high)),
            Spread::Exponential(mean) => write!(f, "about {}", show(mean)),
        }
    }
}

impl From<Spread> for String {
    fn from(spread: Spread) -> String {
        spread.to_string()
    }
}

impl Model {
    pub fn read(path: &Path) -> Result<Model, Misuse> {
        let text = std::fs::File::open(path)
            .and_then(|it| std::io::read_to_string(it.take(MAX_FILE_BYTES + 1)));
        let text = text.map_err(|why| Misuse(format!("cannot read {path:?}: {why}")))?;
        Misuse::unless(
            text.len() as u64 <= MAX_FILE_BYTES,
            format!("{path:?} is over 1 MiB; is it a workload file?"),
        )?;
        let mut model =
            Model::parse(&text).map_err(|why| Misuse(format!("{}, {why}", path.display())))?;
        if model.name.is_empty() {
            model.name = path.file_stem().unwrap_or_default().to_string_lossy().into();
        }
        Ok(model)
    }

    /// An error begins with its line. Nothing in the file depends on letter case.
    fn parse(text: &str) -> Result<Model, String> {
        let text = text.to_ascii_lowercase();
        let at = |offset: usize, why: &str| {
            format!(
                "line {}: {}",
                text[..offset].matches('\n').count() + 1,
                why.replace(char::is_control, " ")
            )
        };
        let model: Model = toml::from_str(&text)
            .map_err(|why| at(why.span().map_or(0, |it| it.start), why.message()))?;
        let Model { mix, locks, data, .. } = &model;
        let (table, why) = match (mix.locks.0, mix.on_data()) {
            (0, 0) => ("[mix", "give locks, reads, writes or watches a weight above 0"),
            (0, _) if *locks != Locks::default() => {
                ("[locks", "no lock would be taken; give locks a weight in [mix]")
            }
            (_, 0) if *data != Data::default() => {
                ("[data", "no data would be used; give reads, writes or watches a weight in [mix]")
            }
            _ => return Ok(model),
        };
        Err(at(text.find(table).unwrap_or(0), why))
    }

    /// The longest for which a session may rightly be silent.
    pub fn longest_pause(&self) -> Duration {
        self.think.longest().max(self.locks.hold.longest())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FILE: &str =
        "think = \"about 2ms\"\n[mix]\nlocks = 1\n[locks]\nskew = 1\nhold = \"1ms..1500us\"\n";

    #[test]
    fn the_way_a_file_was_saved_changes_nothing_and_a_report_keeps_it_whole() {
        let model = Model::parse(FILE).unwrap();
        for text in [
            FILE.replace('\n', " \r\n\r\n\t"),
            FILE.to_uppercase(),
            format!("\u{feff}{}", FILE.trim()),
        ] {
            assert_eq!(Model::parse(&text).unwrap(), model, "{text:?}");
        }
        assert_eq!(
            serde_json::from_str::<Model>(&serde_json::to_string(&model).unwrap()).unwrap(),
            model
        );
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (from, to, expected) in [
            ("skew", "skwe", "line 5: unknown field `skwe`"),
            ("skew = 1", "skew = -1", "line 5: write a number from 0"),
            ("skew = 1", "count = 0", "line 5: write a number from 1 to"),
            ("skew = 1", "skew = 1\nskew = 2", "line 6: duplicate key"),
            ("1ms..", "2ms..", "line 6: write a time"),
            ("about 2ms", "2", "line 1: write a time"),
            ("locks = 1", "locks = 0", "line 2: give locks"),
            ("locks = 1", "reads = 1", "line 4: no lock would be taken"),
        ] {
            let why = Model::parse(&FILE.replace(from, to)).unwrap_err();
            assert!(why.starts_with(expected), "{why}");
        }
    }

    #[test]
    fn draws_follow_their_distributions() {
        const DRAWS: u32 = 100_000;
        let (mut rng, ms) = (fastrand::Rng::with_seed(1), Duration::from_millis);
        for spread in [Spread::Even(ms(1), ms(9)), Spread::Exponential(ms(5))] {
            let draws = Vec::from_iter((0..DRAWS).map(|_| spread.draw(&mut rng)));
            assert!((draws.iter().sum::<Duration>() / DRAWS).abs_diff(ms(5)) < ms(1) / 10);
            assert!(
                draws.iter().all(|it| *it <= spread.longest())
                    && draws.iter().any(|it| *it > ms(8))
            );
        }
        for (skew, shares) in [(0.0, [1.0, 1.0, 1.0]), (1.0, [6.0, 3.0, 2.0])] {
            let (popularity, mut counts) = (Popularity::new(3, Skew(skew)), [0.0; 3]);
            (0..DRAWS).for_each(|_| counts[popularity.pick(&mut rng)] += 1.0 / f64::from(DRAWS));
            let total: f64 = shares.iter().sum();
            assert!(
                counts
                    .iter()
                    .zip(shares)
                    .all(|(count, share)| (count - share / total).abs() < 0.01)
            );
        }
    }
}
