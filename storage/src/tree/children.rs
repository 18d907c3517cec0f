//! The names of a node's children, packed side by side and cheap to copy.

use std::fmt;
use std::ops::Bound;

use imbl::OrdSet;

use super::run::{Name, Names, OpenRun, Run};

/// A change copies one run. A name that is longer has a run to itself, which no other name joins.
const RUN_BYTES: usize = 512;

/// An ordered set of names. A copy shares all but the last few.
#[derive(Clone, Default)]
pub struct Children {
    earlier: OrdSet<Run>,
    /// A run that follows all the others. Most parents need no other, and nor does a sequential
    /// create.
    last: OpenRun,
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
    pub fn names(&self) -> impl Iterator<Item = Name<'_>> {
        self.earlier.iter().map(Run::names).chain([self.last.names()]).flat_map(Names::iter)
    }

    /// Those that sort after `name`, in order.
    pub fn names_after<'a>(&'a self, name: &str) -> impl Iterator<Item = Name<'a>> + use<'a> {
        let own = self.earlier.get_prev(name).map(|run| run.names().after(name));
        let later = self.earlier.range::<_, str>((Bound::Excluded(name), Bound::Unbounded));
        let runs = own.into_iter().chain(later.map(Run::names));
        runs.chain([self.last.names().after(name)]).flat_map(Names::iter)
    }

    pub fn contains(&self, name: &str) -> bool {
        let earlier = self.earlier.get_prev(name).map(Run::names);
        earlier.into_iter().chain([self.last.names()]).any(|names| names.contains(name))
    }

    /// Takes a name without a slash.
    pub(crate) fn insert(&mut self, name: &str) {
        if self.last.byte_count() + name.len() >= RUN_BYTES {
            let full = std::mem::take(&mut self.last);
            self.store(&full);
        }
        let precedes =
            |run: &Run| !run.names().contains(name) && run.names().after(name).is_empty();
        let is_new = self.last.try_append(name)
            || match name.len() < RUN_BYTES && self.earlier.get_max().is_none_or(precedes) {
                true => self.last.insert(name),
                false => self.insert_earlier(name),
            };
        if is_new {
            self.count += 1;
            self.name_bytes += name.len();
        }
    }

    fn insert_earlier(&mut self, name: &str) -> bool {
        let nearest = self.earlier.get_prev(name).or(self.earlier.get_min());
        let joined = nearest.filter(|run| run.first().len() < RUN_BYTES || run.first() == name);
        let mut run = joined.cloned().map(|run| self.take(&run)).unwrap_or_default();
        let is_new = run.insert(name);
        self.store(&run);
        is_new
    }

    /// Takes names that it has. Those of one run are quickest together.
    pub(crate) fn remove<'a>(&mut self, names: impl IntoIterator<Item = &'a str>) {
        let mut taken = OpenRun::default();
        for name in names {
            if !taken.remove(name) && !self.last.remove(name) {
                self.store(&taken);
                let run = self.earlier.get_prev(name).expect("it has the name").clone();
                taken = self.take(&run);
                assert!(taken.remove(name), "it has the name");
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

    fn take(&mut self, run: &Run) -> OpenRun {
        self.earlier.remove(run);
        run.open()
    }

    fn store(&mut self, run: &OpenRun) {
        run.seal(RUN_BYTES, &mut |part| drop(self.earlier.insert(part)));
    }

    fn spelt_out(&self) -> impl Iterator<Item = String> {
        self.names().map(|name| name.to_string())
    }
}

/// Where the runs divide depends on the order of the changes, so it does not count.
impl PartialEq for Children {
    fn eq(&self, other: &Self) -> bool {
        self.spelt_out().eq(other.spelt_out())
    }
}

impl fmt::Debug for Children {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.spelt_out()).finish()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use fastrand::Rng;

    use super::*;

    /// Few enough to collide. Some sort before the slash, and some fill a run or overflow one.
    fn any_name(rng: &mut Rng, step: usize) -> String {
        let letter = |rng: &mut Rng| rng.choice(['!', '.', '0', 'a', 'é', 'è', '中']).unwrap();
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
                assert!(
                    set.spelt_out().eq(model.clone()) && copy.spelt_out().eq(before),
                    "seed {seed}"
                );
                let bytes = model.iter().map(String::len).sum();
                assert_eq!((set.len(), set.name_bytes()), (model.len(), bytes), "seed {seed}");
                for probe in [any_name(&mut rng, step)].iter().chain(rng.choice(&model)) {
                    assert_eq!(set.contains(probe), model.contains(probe), "seed {seed}");
                    let expected = model.iter().filter(|name| *name > probe);
                    assert!(
                        set.names_after(probe).map(|it| it.to_string()).eq(expected.cloned()),
                        "seed {seed}"
                    );
                }
                assert!(set.last.byte_count() <= RUN_BYTES, "seed {seed}");
                let mut overlong =
                    set.earlier.iter().filter(|run| run.open().byte_count() > RUN_BYTES);
                assert!(overlong.all(|run| run.names().iter().count() == 1), "seed {seed}");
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
