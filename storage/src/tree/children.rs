//! The names of a node's children, packed side by side and cheap to copy.

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::fmt;
use std::ops::Bound;

use imbl::OrdSet;
use triomphe::Arc;

/// Follows every name in a run. No name has one.
const END: u8 = b'/';
/// A change copies one run. A name that is longer has a run to itself, which no other name joins.
const RUN_BYTES: usize = 512;

/// Some names that follow one another. Runs are ordered by their first names.
#[derive(Clone)]
struct Run {
    text: Arc<str>,
    first_len: usize,
}

impl Run {
    fn first(&self) -> &str {
        &self.text[..self.first_len]
    }

    fn is_overlong(&self) -> bool {
        self.text.len() > RUN_BYTES
    }

    fn is_before(&self, name: &str) -> bool {
        self.first() < name && (self.is_overlong() || ends_before(&self.text, name))
    }
}

impl Borrow<str> for Run {
    fn borrow(&self) -> &str {
        self.first()
    }
}

impl Ord for Run {
    fn cmp(&self, other: &Self) -> Ordering {
        self.first().cmp(other.first())
    }
}

impl PartialOrd for Run {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Run {
    fn eq(&self, other: &Self) -> bool {
        self.first() == other.first()
    }
}

impl Eq for Run {}

/// The bounds of the name that has, or ends at, the byte `at`.
#[inline]
fn name_around(run: &str, at: usize) -> (usize, usize) {
    let (before, rest) = run.as_bytes().split_at(at);
    let start = memchr::memrchr(END, before).map_or(0, |end| end + 1);
    (start, at + memchr::memchr(END, rest).expect("every name has its end"))
}

/// Whether `name` belongs after all of `run`, as a sequential one does.
#[inline]
fn ends_before(run: &str, name: &str) -> bool {
    let last = run.len().checked_sub(1).map(|at| name_around(run, at));
    last.is_some_and(|(start, end)| &run[start..end] < name)
}

/// Where `name` starts in `run`, or else where it would.
fn find(run: &str, name: &str) -> Result<usize, usize> {
    let (mut low, mut high) = (0, run.len());
    while low < high {
        let (start, end) = name_around(run, low.midpoint(high));
        match run[start..end].cmp(name) {
            Ordering::Less => low = end + 1,
            Ordering::Greater => high = start,
            Ordering::Equal => return Ok(start),
        }
    }
    Err(low)
}

/// Returns false if `run` has `name` already.
fn insert_into(run: &mut String, name: &str) -> bool {
    let Err(at) = find(run, name) else { return false };
    run.reserve(name.len() + 1);
    run.insert(at, END.into());
    run.insert_str(at, name);
    true
}

/// Returns false if `run` lacks `name`.
fn remove_from(run: &mut String, name: &str) -> bool {
    find(run, name).map(|at| drop(run.drain(at..=at + name.len()))).is_ok()
}

#[inline]
fn names_in(run: &str) -> impl Iterator<Item = &str> {
    let ends = memchr::memchr_iter(END, run.as_bytes());
    ends.scan(0, |start, end| Some(&run[std::mem::replace(start, end + 1)..end]))
}

/// An ordered set of names. A copy shares all but the last few.
#[derive(Clone, Default)]
pub struct Children {
    earlier: OrdSet<Run>,
    /// A run that follows all the others. Most parents need no other, and nor does a sequential
    /// create.
    last: String,
    count: usize,
    name_bytes: usize,
}

impl Children {
    pub fn len(&self) -> usize {
        self.count
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    /// The names' total length, which gives a reply's size without a walk.
    pub fn name_bytes(&self) -> usize {
        self.name_bytes
    }

    /// In order.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.earlier.iter().map(|run| &*run.text).chain([&*self.last]).flat_map(names_in)
    }

    /// Those that sort after `name`, in order.
    pub fn names_after<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
        let past =
            |run: &'a str| &run[find(run, name).map_or_else(|at| at, |at| at + name.len() + 1)..];
        let own = self.earlier.get_prev(name).map_or("", |run| past(&run.text));
        let later = self.earlier.range::<_, str>((Bound::Excluded(name), Bound::Unbounded));
        let runs = [own].into_iter().chain(later.map(|run| &*run.text));
        runs.chain([past(&self.last)]).flat_map(names_in)
    }

    pub fn contains(&self, name: &str) -> bool {
        let earlier = self.earlier.get_prev(name).map(|run| &*run.text);
        earlier.into_iter().chain([&*self.last]).any(|run| find(run, name).is_ok())
    }

    /// Takes a name without a slash.
    pub(crate) fn insert(&mut self, name: &str) {
        if self.last.len() + name.len() >= RUN_BYTES {
            let full = std::mem::take(&mut self.last);
            self.store(&full);
        }
        let is_new = if ends_before(&self.last, name) {
            self.last.push_str(name);
            self.last.push(END.into());
            true
        } else if name.len() < RUN_BYTES
            && self.earlier.get_max().is_none_or(|it| it.is_before(name))
        {
            insert_into(&mut self.last, name)
        } else {
            self.insert_earlier(name)
        };
        if is_new {
            self.count += 1;
            self.name_bytes += name.len();
        }
    }

    fn insert_earlier(&mut self, name: &str) -> bool {
        let nearest = self.earlier.get_prev(name).or(self.earlier.get_min());
        let joined = nearest.filter(|run| !run.is_overlong() || run.first() == name).cloned();
        let mut text = joined.map(|run| self.take(&run)).unwrap_or_default();
        let is_new = insert_into(&mut text, name);
        self.store(&text);
        is_new
    }

    /// Takes names that it has. Those of one run are quickest together.
    pub(crate) fn remove<'a>(&mut self, names: impl IntoIterator<Item = &'a str>) {
        let mut taken = String::new();
        for name in names {
            if !remove_from(&mut taken, name) && !remove_from(&mut self.last, name) {
                self.store(&taken);
                let run = self.earlier.get_prev(name).expect("it has the name").clone();
                taken = self.take(&run);
                assert!(remove_from(&mut taken, name), "it has the name");
            }
            self.count -= 1;
            self.name_bytes -= name.len();
        }
        match self.is_empty() {
            // An emptied set keeps its last leaf, which each copy would copy.
            true => *self = Children::default(),
            false => self.store(&taken),
        }
    }

    fn take(&mut self, run: &Run) -> String {
        self.earlier.remove(run);
        run.text.to_string()
    }

    /// Puts names among the earlier runs, and halves them until they fit.
    fn store(&mut self, text: &str) {
        let Some(first) = names_in(text).next() else { return };
        if text.len() <= RUN_BYTES || text.len() == first.len() + 1 {
            return drop(self.earlier.insert(Run { text: text.into(), first_len: first.len() }));
        }
        let (start, end) = name_around(text, text.len() / 2);
        let (left, right) = text.split_at(if start == 0 { end + 1 } else { start });
        self.store(left);
        self.store(right);
    }
}

/// Where the runs divide depends on the order of the changes, so it does not count.
impl PartialEq for Children {
    fn eq(&self, other: &Self) -> bool {
        self.names().eq(other.names())
    }
}

impl fmt::Debug for Children {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.names()).finish()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use fastrand::Rng;

    use super::*;

    /// Few enough to collide. Some sort before the slash, and some fill a run or overflow one.
    fn any_name(rng: &mut Rng, step: usize) -> String {
        let letter = |rng: &mut Rng| rng.choice(['!', '.', '0', 'a', 'é', '中']).unwrap();
        match rng.u8(..10) {
            0 => letter(rng).to_string() + &"x".repeat(RUN_BYTES - 4 + rng.usize(..6)),
            1 => letter(rng).to_string() + &"y".repeat(rng.usize(..RUN_BYTES)),
            2..5 => format!("中中中中-{step:010}"),
            _ => (0..rng.usize(1..5)).map(|_| letter(rng)).collect(),
        }
    }

    #[test]
    fn it_is_an_ordered_set_whose_copies_stay_as_they_were() {
        for seed in 0..60 {
            let mut rng = Rng::with_seed(seed);
            let (mut set, mut model) = (Children::default(), BTreeSet::<String>::new());
            for step in 0..300 {
                let (copy, before, name) = (set.clone(), model.clone(), any_name(&mut rng, step));
                if rng.u64(..40) > seed % 12 {
                    set.insert(&name);
                    model.insert(name);
                } else {
                    let share = rng.choice([0.02, 0.02, 0.02, 0.3, 1.0]).unwrap();
                    let mut gone = Vec::from_iter(model.extract_if(.., |_| rng.f64() < share));
                    rng.bool().then(|| rng.shuffle(&mut gone));
                    set.remove(gone.iter().map(|name| &**name));
                }
                assert!(set.names().eq(&model) && copy.names().eq(&before), "seed {seed}");
                let bytes = model.iter().map(String::len).sum();
                assert_eq!((set.len(), set.name_bytes()), (model.len(), bytes), "seed {seed}");
                for probe in [any_name(&mut rng, step)].iter().chain(rng.choice(&model)) {
                    assert_eq!(set.contains(probe), model.contains(probe), "seed {seed}");
                    let expected = model.iter().filter(|name| *name > probe);
                    assert!(set.names_after(probe).eq(expected), "seed {seed}");
                }
                assert!(set.last.len() <= RUN_BYTES, "seed {seed}");
                let mut overlong = set.earlier.iter().filter(|run| run.is_overlong());
                assert!(overlong.all(|run| names_in(&run.text).count() == 1), "seed {seed}");
            }
        }
    }

    #[test]
    fn runs_are_at_least_half_full_in_any_order_of_creates() {
        let ascending = Vec::from_iter((0..10_000).map(|number| format!("n{number:014}")));
        let mut shuffled = ascending.clone();
        Rng::with_seed(1).shuffle(&mut shuffled);
        for names in [ascending.iter().rev().cloned().collect(), shuffled, ascending] {
            let mut set = Children::default();
            names.iter().for_each(|name| set.insert(name));
            assert!(set.earlier.len() <= 2 * 16 * names.len() / RUN_BYTES, "{}", set.earlier.len());
        }
    }
}
