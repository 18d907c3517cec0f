//! Which of a shard's connections watch which paths.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::rc::Rc;

use hashbrown::{HashMap, HashSet};
use ringkeeper_protocol::EventType;
use ringkeeper_storage::command::ConnectionId;

use super::recursive::RecursiveIndex;
use crate::report::shards::WatchCounts;

/// A set of the four kinds of watch, which are independent of each other.
pub type Modes = u8;
pub const DATA: Modes = 1;
pub const CHILD: Modes = 2;
pub const PERSISTENT: Modes = 4;
pub const RECURSIVE: Modes = 8;
pub const ANY: Modes = DATA | CHILD | PERSISTENT | RECURSIVE;

/// Roughly what a watch costs beyond its path.
const WATCH_OVERHEAD_BYTES: usize = 200;
/// Past this many paths, a summary leaves out which they are.
const MAX_SUMMARISED_PATHS: usize = 4096;

/// The watches by path, to fire them, and by connection, to remove them.
#[derive(Default)]
pub struct Watches {
    by_path: HashMap<Rc<str>, Watchers>,
    ledger: Ledger,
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
    paths: HashSet<Rc<str>>,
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
        (path, watchers): (&str, &mut Watchers),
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
            held.paths.remove(path);
            held.bytes -= path.len() + WATCH_OVERHEAD_BYTES;
        }
        held
    }
}

impl Watches {
    pub fn is_empty(&self) -> bool {
        self.by_path.is_empty()
    }

    /// As ZooKeeper counts them: a persistent watch is both a data and a child watch.
    pub fn total(&self) -> usize {
        let counts = self.ledger.counts;
        counts.iter().sum::<usize>() + counts[PERSISTENT.ilog2() as usize]
    }

    pub fn listed(&self) -> impl Iterator<Item = (&str, ConnectionId)> {
        self.by_path.iter().flat_map(|(path, watchers)| {
            let listed = each_of(ANY & !CHILD).flat_map(|mode| watchers.with(mode));
            BTreeSet::from_iter(listed).into_iter().map(|id| (&**path, id))
        })
    }

    pub fn listed_counts(&self) -> WatchCounts {
        self.ledger.listed
    }

    /// Hashes of the listed paths if they are few, so that one watched on two cores counts once.
    pub fn listed_path_hashes(&self) -> Vec<u64> {
        let paths = self.by_path.iter().take_while(|_| self.by_path.len() <= MAX_SUMMARISED_PATHS);
        let hasher = BuildHasherDefault::<DefaultHasher>::new();
        paths.filter(|(_, on)| on.listed != 0).map(|(path, _)| hasher.hash_one(path)).collect()
    }

    /// Returns the memory that the connection's watches now take.
    pub fn add(&mut self, id: ConnectionId, path: &str, mode: Modes) -> usize {
        let key =
            self.by_path.get_key_value(path).map_or_else(|| path.into(), |(key, _)| key.clone());
        let watchers = self.by_path.entry(key.clone()).or_default();
        let before = watchers.modes_of(id);
        let held = self.ledger.set(id, (path, watchers), before, before | mode);
        if before == 0 {
            held.bytes += path.len() + WATCH_OVERHEAD_BYTES;
            held.paths.insert(key);
        }
        held.bytes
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
        let Some(watchers) = self.by_path.get_mut(path) else { return false };
        let before = watchers.modes_of(id);
        if before & unwanted == 0 {
            return false;
        }
        self.ledger.set(id, (path, watchers), before, before & !unwanted);
        if watchers.watches.is_empty() {
            self.by_path.remove(path);
        }
        true
    }

    pub fn remove_connection(&mut self, id: ConnectionId) {
        let Some(held) = self.ledger.by_connection.get_mut(&id) else { return };
        for path in std::mem::take(&mut held.paths) {
            self.remove(id, &path, ANY);
        }
        self.ledger.by_connection.remove(&id);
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
        if let Some(watchers) = self.by_path.get_mut(path) {
            due.extend(each_of(one_shot).flat_map(|mode| watchers.with(mode)));
            for &id in due.iter() {
                let before = watchers.modes_of(id);
                if before & one_shot != 0 {
                    self.ledger.set(id, (path, watchers), before, before & !one_shot);
                }
            }
            due.extend(each_of(matching & !one_shot).flat_map(|mode| watchers.with(mode)));
            if watchers.watches.is_empty() {
                self.by_path.remove(path);
            }
        }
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
            let (paths, ids): (HashSet<_>, HashSet<_>) = watches.listed().unzip();
            let (connections, paths, total) = (ids.len(), paths.len(), watches.listed().count());
            assert_eq!(watches.listed_counts(), WatchCounts { connections, paths, watches: total });
            assert_eq!(watches.listed_path_hashes().len(), paths);
        }
        (0..4).for_each(|id| watches.remove_connection(ConnectionId(id)));
        assert!(watches.is_empty() && watches.ledger.by_connection.is_empty());
        assert_eq!(watches.total(), 0);
    }
}
