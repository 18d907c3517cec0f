//! Which of a shard's connections watch which paths.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::rc::Rc;

use hashbrown::{HashMap, HashSet};
use ringkeeper_protocol::{EventType, path};
use ringkeeper_storage::command::ConnectionId;

use super::report::WatchCounts;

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

#[derive(Default)]
pub struct Watches {
    by_path: HashMap<Rc<str>, Watchers>,
    ledger: Ledger,
}

#[derive(Default)]
struct Watchers {
    modes: BTreeMap<ConnectionId, Modes>,
    listed: usize,
}

/// All that follows from `by_path`.
#[derive(Default)]
struct Ledger {
    by_connection: HashMap<ConnectionId, Held>,
    /// How many watches there are of each mode, by the position of its bit.
    counts: [usize; 4],
    listed: WatchCounts,
}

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
    /// Gives a connection's `modes` on `path` a new value, and returns what it then holds.
    fn set(
        &mut self,
        id: ConnectionId,
        (path, listed_on_path): (&str, &mut usize),
        modes: &mut Modes,
        after: Modes,
    ) -> &mut Held {
        let before = std::mem::replace(modes, after);
        for (bit, count) in self.counts.iter_mut().enumerate() {
            step(count, isize::from(after >> bit & 1) - isize::from(before >> bit & 1));
        }
        let held = self.by_connection.entry(id).or_default();
        let change = isize::from(is_listed(after)) - isize::from(is_listed(before));
        step(&mut self.listed.watches, change);
        step(&mut self.listed.paths, step(listed_on_path, change));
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
            let listed = watchers.modes.iter().filter(|(_, modes)| is_listed(**modes));
            listed.map(|(id, _)| (&**path, *id))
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
        let modes = watchers.modes.entry(id).or_default();
        let before = *modes;
        let held = self.ledger.set(id, (path, &mut watchers.listed), modes, before | mode);
        if before == 0 {
            held.bytes += path.len() + WATCH_OVERHEAD_BYTES;
            held.paths.insert(key);
        }
        held.bytes
    }

    pub fn has(&self, id: ConnectionId, path: &str, wanted: Modes) -> bool {
        let modes = self.by_path.get(path).and_then(|watchers| watchers.modes.get(&id));
        modes.is_some_and(|modes| modes & wanted != 0)
    }

    /// Returns whether there was anything to remove.
    pub fn remove(&mut self, id: ConnectionId, path: &str, unwanted: Modes) -> bool {
        let Some(watchers) = self.by_path.get_mut(path) else { return false };
        let Some(modes) = watchers.modes.get_mut(&id) else { return false };
        let before = *modes;
        self.ledger.set(id, (path, &mut watchers.listed), modes, before & !unwanted);
        if *modes == 0 {
            watchers.modes.remove(&id);
            if watchers.modes.is_empty() {
                self.by_path.remove(path);
            }
        }
        before & unwanted != 0
    }

    pub fn remove_connection(&mut self, id: ConnectionId) {
        let Some(held) = self.ledger.by_connection.get_mut(&id) else { return };
        for path in std::mem::take(&mut held.paths) {
            self.remove(id, &path, ANY);
        }
        self.ledger.by_connection.remove(&id);
    }

    /// Fills `due` with each connection that is due this event, once, and uses up one-shot watches.
    pub fn fire(&mut self, path: &str, event: EventType, due: &mut Vec<ConnectionId>) {
        let matching = match event {
            EventType::NodeCreated | EventType::NodeDataChanged => DATA | PERSISTENT | RECURSIVE,
            EventType::NodeDeleted => ANY,
            EventType::NodeChildrenChanged => CHILD | PERSISTENT,
        };
        let one_shot = matching & (DATA | CHILD);
        if let Some(Watchers { modes: watchers, listed }) = self.by_path.get_mut(path) {
            watchers.retain(|&id, modes| {
                let before = *modes;
                due.extend((before & matching != 0).then_some(id));
                if before & one_shot != 0 {
                    self.ledger.set(id, (path, listed), modes, before & !one_shot);
                }
                *modes != 0
            });
            if watchers.is_empty() {
                self.by_path.remove(path);
            }
        }
        if matching & RECURSIVE != 0 && self.ledger.counts[RECURSIVE.ilog2() as usize] != 0 {
            let above = path::ancestors(path).filter_map(|above| self.by_path.get(above));
            let above = above.flat_map(|watchers| &watchers.modes);
            due.extend(above.filter(|(_, modes)| **modes & RECURSIVE != 0).map(|(id, _)| *id));
            due.sort_unstable();
            due.dedup();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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
