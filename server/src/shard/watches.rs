//! Which of a shard's connections watch which paths.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::time::Duration;

use hashbrown::{DefaultHashBuilder, HashMap};
use ringkeeper_protocol::EventType;
use ringkeeper_storage::command::ConnectionId;

use super::recursive::RecursiveIndex;
use crate::report::shards::{WATCH_PARTS, WatchCounts};
use crate::time::{Moment, millis};

/// A set of the four kinds of watch, which are independent of each other.
pub type Modes = u8;
pub const DATA: Modes = 1;
pub const CHILD: Modes = 2;
pub const PERSISTENT: Modes = 4;
pub const RECURSIVE: Modes = 8;
pub const ANY: Modes = DATA | CHILD | PERSISTENT | RECURSIVE;

/// Roughly what a watch costs beyond its path.
const WATCH_OVERHEAD_BYTES: usize = 200;
/// Of those that departed connections have left, so many are removed in one turn.
const REMOVED_PER_TURN: usize = 512;
/// A core that never rests would keep the log's flush waiting for its CPU.
const REST: Duration = millis(1);
/// Past this many paths, a summary leaves out which they are.
const MAX_SUMMARISED_PATHS: usize = 4096;

/// The watches by path, to fire them, and by connection, to remove them.
#[derive(Default)]
pub struct Watches {
    by_path: ByPath,
    ledger: Ledger,
    /// Connections that have gone, and whose watches are removed a slice at a time.
    departed: VecDeque<ConnectionId>,
    rests_until: Moment,
}

/// In parts, so that neither growing nor listing it takes a long turn.
struct ByPath {
    parts: Vec<HashMap<Arc<str>, Watchers>>,
    hasher: DefaultHashBuilder,
    len: usize,
}

impl Default for ByPath {
    fn default() -> Self {
        let parts = std::iter::repeat_with(HashMap::new).take(WATCH_PARTS).collect();
        ByPath { parts, hasher: DefaultHashBuilder::default(), len: 0 }
    }
}

impl ByPath {
    fn part_of(&self, path: &str) -> usize {
        (self.hasher.hash_one(path) >> 32) as usize % WATCH_PARTS
    }

    fn get(&self, path: &str) -> Option<&Watchers> {
        self.parts[self.part_of(path)].get(path)
    }

    /// Changes the watchers of `path`, if it has any or `may_add`, and forgets it once it has none.
    fn edit<T>(
        &mut self,
        path: &str,
        may_add: bool,
        change: impl FnOnce(&Arc<str>, &mut Watchers) -> T,
    ) -> Option<T> {
        let part = self.part_of(path);
        let part = &mut self.parts[part];
        if may_add && !part.contains_key(path) {
            part.insert(path.into(), Watchers::default());
            self.len += 1;
        }
        let (key, watchers) = part.get_key_value_mut(path)?;
        let outcome = change(key, watchers);
        if watchers.watches.is_empty() {
            part.remove(path);
            self.len -= 1;
            if part.capacity() > 64.max(16 * part.len()) {
                part.shrink_to(2 * part.len());
            }
        }
        Some(outcome)
    }
}

/// Ordered by mode, so that an event costs nothing for the watches that it does not concern.
/// Packed, since a server may hold millions.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
#[repr(C, packed)]
struct Watch {
    mode: Modes,
    id: ConnectionId,
}

/// The watches on one path.
#[derive(Default)]
struct Watchers {
    watches: BTreeSet<Watch>,
    listed: usize,
}

fn each_of(modes: Modes) -> impl Iterator<Item = Modes> {
    [DATA, CHILD, PERSISTENT, RECURSIVE].into_iter().filter(move |mode| modes & mode != 0)
}

impl Watchers {
    fn modes_of(&self, id: ConnectionId) -> Modes {
        each_of(ANY).filter(|&mode| self.watches.contains(&Watch { mode, id })).sum()
    }

    fn with(&self, mode: Modes) -> impl Iterator<Item = ConnectionId> {
        let from = self.watches.range(Watch { mode, id: ConnectionId(0) }..);
        from.take_while(move |watch| watch.mode == mode).map(|watch| watch.id)
    }
}

/// All that follows from `by_path`.
#[derive(Default)]
struct Ledger {
    by_connection: HashMap<ConnectionId, Held>,
    /// How many watches there are of each mode, by the position of its bit.
    counts: [usize; 4],
    listed: WatchCounts,
    recursive: RecursiveIndex,
}

/// The watches of one connection.
#[derive(Default)]
struct Held {
    /// By their addresses, which are quick to compare. A hash table would stall to grow.
    paths: BTreeMap<usize, Arc<str>>,
    bytes: usize,
    listed: usize,
}

/// The `wch*` words leave out one-shot child watches.
fn is_listed(modes: Modes) -> bool {
    modes & !CHILD != 0
}

/// Adds `change` to a count, and returns by how much that changes the number of nonzero counts.
fn step(count: &mut usize, change: isize) -> isize {
    let before = std::mem::replace(count, count.wrapping_add_signed(change));
    isize::from(*count != 0) - isize::from(before != 0)
}

impl Ledger {
    /// Changes a connection's modes on `path`, and returns what it then holds.
    fn set(
        &mut self,
        id: ConnectionId,
        (path, watchers): (&Arc<str>, &mut Watchers),
        before: Modes,
        after: Modes,
    ) -> &mut Held {
        watchers.watches.extend(each_of(after & !before).map(|mode| Watch { mode, id }));
        for mode in each_of(before & !after) {
            watchers.watches.remove(&Watch { mode, id });
        }
        match (before & RECURSIVE, after & RECURSIVE) {
            (0, RECURSIVE) => self.recursive.add(path),
            (RECURSIVE, 0) => self.recursive.remove(path),
            _ => {}
        }
        for (bit, count) in self.counts.iter_mut().enumerate() {
            step(count, isize::from(after >> bit & 1) - isize::from(before >> bit & 1));
        }
        let held = self.by_connection.entry(id).or_default();
        let change = isize::from(is_listed(after)) - isize::from(is_listed(before));
        step(&mut self.listed.watches, change);
        step(&mut self.listed.paths, step(&mut watchers.listed, change));
        step(&mut self.listed.connections, step(&mut held.listed, change));
        if after == 0 {
            held.paths.remove(&path.as_ptr().addr());
            held.bytes -= path.len() + WATCH_OVERHEAD_BYTES;
        } else if before == 0 {
            held.paths.insert(path.as_ptr().addr(), path.clone());
            held.bytes += path.len() + WATCH_OVERHEAD_BYTES;
        }
        held
    }
}

impl Watches {
    pub fn is_empty(&self) -> bool {
        self.by_path.len == 0
    }

    /// As ZooKeeper counts them: a persistent watch is both a data and a child watch.
    pub fn total(&self) -> usize {
        let counts = self.ledger.counts;
        counts.iter().sum::<usize>() + counts[PERSISTENT.ilog2() as usize]
    }

    /// Those in one of the [`WATCH_PARTS`].
    pub fn listed(&self, part: usize) -> impl Iterator<Item = (&Arc<str>, ConnectionId)> {
        self.by_path.parts[part].iter().flat_map(|(path, watchers)| {
            let listed = each_of(ANY & !CHILD).flat_map(|mode| watchers.with(mode));
            BTreeSet::from_iter(listed).into_iter().map(move |id| (path, id))
        })
    }

    pub fn listed_counts(&self) -> WatchCounts {
        self.ledger.listed
    }

    /// Hashes of the listed paths if they are few, so that one watched on two cores counts once.
    pub fn listed_path_hashes(&self) -> Vec<u64> {
        let paths = self
            .by_path
            .parts
            .iter()
            .flatten()
            .take_while(|_| self.by_path.len <= MAX_SUMMARISED_PATHS);
        let hasher = BuildHasherDefault::<DefaultHasher>::new();
        paths.filter(|(_, on)| on.listed != 0).map(|(path, _)| hasher.hash_one(path)).collect()
    }

    /// Returns the memory that the connection's watches now take.
    pub fn add(&mut self, id: ConnectionId, path: &str, mode: Modes) -> usize {
        // However fast watches come, those that were left behind go faster.
        self.remove_departed(2);
        let bytes = self.by_path.edit(path, true, |path, watchers| {
            let before = watchers.modes_of(id);
            self.ledger.set(id, (path, watchers), before, before | mode).bytes
        });
        bytes.expect("it may be added")
    }

    /// How many paths the connection watches.
    pub fn count_of(&self, id: ConnectionId) -> usize {
        self.ledger.by_connection.get(&id).map_or(0, |held| held.paths.len())
    }

    /// Each of those, with each of its modes.
    pub fn of_connection(&self, id: ConnectionId) -> impl Iterator<Item = (Arc<str>, Modes)> {
        let paths = self.ledger.by_connection.get(&id).into_iter().flat_map(|it| it.paths.values());
        paths.flat_map(move |path| {
            let modes = self.by_path.get(path).map_or(0, |watchers| watchers.modes_of(id));
            each_of(modes).map(|mode| (path.clone(), mode))
        })
    }

    pub fn has(&self, id: ConnectionId, path: &str, wanted: Modes) -> bool {
        self.by_path.get(path).is_some_and(|watchers| watchers.modes_of(id) & wanted != 0)
    }

    /// The connections with a one-shot watch on whether `path` exists.
    pub fn of_data(&self, path: &str) -> Vec<ConnectionId> {
        self.by_path.get(path).into_iter().flat_map(|watchers| watchers.with(DATA)).collect()
    }

    /// Returns whether there was anything to remove.
    pub fn remove(&mut self, id: ConnectionId, path: &str, unwanted: Modes) -> bool {
        let had_any = self.by_path.edit(path, false, |path, watchers| {
            let before = watchers.modes_of(id);
            let has_any = before & unwanted != 0;
            has_any.then(|| self.ledger.set(id, (path, watchers), before, before & !unwanted));
            has_any
        });
        had_any == Some(true)
    }

    /// Its watches may still fire, for nobody, until [`Self::tidy`] has got to them.
    pub fn remove_connection(&mut self, id: ConnectionId) {
        self.departed.extend(self.ledger.by_connection.contains_key(&id).then_some(id));
    }

    /// When [`Self::tidy`] next has something to do.
    pub fn deadline(&self) -> Moment {
        if self.departed.is_empty() { Moment::NEVER } else { self.rests_until }
    }

    /// Does one turn's share of removing departed connections.
    pub fn tidy(&mut self, now: Moment) {
        if now >= self.deadline() {
            self.remove_departed(REMOVED_PER_TURN);
            self.rests_until = now + REST;
        }
    }

    fn remove_departed(&mut self, count: usize) {
        for _ in 0..count {
            let Some(&id) = self.departed.front() else { return };
            match self.ledger.by_connection.get_mut(&id).and_then(|held| held.paths.pop_first()) {
                Some((_, path)) => drop(self.remove(id, &path, ANY)),
                None => drop((self.departed.pop_front(), self.ledger.by_connection.remove(&id))),
            }
        }
    }

    /// Fills an empty `due` with each connection that is due this event, once, and uses up one-shot
    /// watches.
    pub fn fire(&mut self, path: &str, event: EventType, due: &mut Vec<ConnectionId>) {
        let matching = match event {
            EventType::NodeCreated | EventType::NodeDataChanged => DATA | PERSISTENT | RECURSIVE,
            EventType::NodeDeleted => ANY,
            EventType::NodeChildrenChanged => CHILD | PERSISTENT,
        };
        let one_shot = matching & (DATA | CHILD);
        self.by_path.edit(path, false, |path, watchers| {
            due.extend(each_of(one_shot).flat_map(|mode| watchers.with(mode)));
            for &id in due.iter() {
                let before = watchers.modes_of(id);
                if before & one_shot != 0 {
                    self.ledger.set(id, (path, watchers), before, before & !one_shot);
                }
            }
            due.extend(each_of(matching & !one_shot).flat_map(|mode| watchers.with(mode)));
        });
        if matching & RECURSIVE != 0 {
            let above = self.ledger.recursive.above(path).filter_map(|it| self.by_path.get(it));
            due.extend(above.flat_map(|watchers| watchers.with(RECURSIVE)));
        }
        // This sort merges runs that are in order already.
        due.sort();
        due.dedup();
    }
}

#[cfg(test)]
mod tests {
    use hashbrown::HashSet;
    use ringkeeper_protocol::path;

    use super::*;

    #[test]
    fn an_event_reaches_just_those_that_a_plain_list_of_watches_names() {
        use EventType::*;
        let valid = ["/", "/a", "/b", "/ab", "/a/a", "/a/b", "/b/a", "/a/a/a", "/a/a/a/b"];
        let watchable = [&valid[..], &["", "a", "//", "/a/", "a/a"]].concat();
        let (mut rng, mut watches) = (fastrand::Rng::with_seed(2), Watches::default());
        let mut list = BTreeSet::new();
        for _ in 0..20_000 {
            let (id, mode) = (ConnectionId(rng.u64(..5)), 1 << rng.u8(..4));
            let watched = watchable[rng.usize(..watchable.len())];
            if rng.u8(..4) == 0 {
                watches.add(id, watched, mode);
                list.insert((id, watched, mode));
            } else {
                assert_eq!(watches.remove(id, watched, mode), list.remove(&(id, watched, mode)));
            }
            let changed = valid[rng.usize(..valid.len())];
            let event = [NodeDataChanged, NodeDeleted, NodeChildrenChanged][rng.usize(..3)];
            let mut expected = Vec::new();
            list.retain(|&(id, watched, mode)| {
                let is_above = path::ancestors(changed).any(|above| above == watched);
                let fires = match mode {
                    DATA => watched == changed && event != NodeChildrenChanged,
                    CHILD => watched == changed && event != NodeDataChanged,
                    PERSISTENT => watched == changed,
                    _ => (watched == changed || is_above) && event != NodeChildrenChanged,
                };
                expected.extend(fires.then_some(id));
                !fires || mode >= PERSISTENT
            });
            expected.dedup();
            let mut due = Vec::new();
            watches.fire(changed, event, &mut due);
            assert_eq!(due, expected, "{event:?} on {changed}");
        }
    }

    #[test]
    fn the_counts_agree_with_the_list() {
        let (mut rng, mut watches) = (fastrand::Rng::with_seed(1), Watches::default());
        for _ in 0..5000 {
            let (id, path) = (ConnectionId(rng.u64(..4)), format!("/{}", rng.u8(..6)));
            let event = [EventType::NodeDeleted, EventType::NodeChildrenChanged][rng.usize(..2)];
            match rng.u8(..10) {
                0 => watches.remove_connection(id),
                1 | 2 => watches.fire(&path, event, &mut Vec::new()),
                3 | 4 => drop(watches.remove(id, &path, rng.u8(1..=ANY))),
                _ => drop(watches.add(id, &path, 1 << rng.u8(..4))),
            }
            watches.remove_departed(REMOVED_PER_TURN);
            let listed = || (0..WATCH_PARTS).flat_map(|part| watches.listed(part));
            let (paths, ids): (HashSet<_>, HashSet<_>) = listed().unzip();
            let (connections, paths, total) = (ids.len(), paths.len(), listed().count());
            assert_eq!(watches.listed_counts(), WatchCounts { connections, paths, watches: total });
            assert_eq!(watches.listed_path_hashes().len(), paths);
        }
        (0..4).for_each(|id| watches.remove_connection(ConnectionId(id)));
        watches.remove_departed(REMOVED_PER_TURN);
        assert!(watches.is_empty() && watches.ledger.by_connection.is_empty());
        assert_eq!(watches.total(), 0);
    }
}
