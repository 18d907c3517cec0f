//! Which of a shard's connections watch which paths.

use std::collections::BTreeMap;
use std::rc::Rc;

use hashbrown::{HashMap, HashSet};
use ringkeeper_protocol::{EventType, path};
use ringkeeper_storage::command::ConnectionId;

/// A set of the four kinds of watch, which are independent of each other.
pub type Modes = u8;
pub const DATA: Modes = 1;
pub const CHILD: Modes = 2;
pub const PERSISTENT: Modes = 4;
pub const RECURSIVE: Modes = 8;
pub const ANY: Modes = DATA | CHILD | PERSISTENT | RECURSIVE;

/// Roughly what a watch costs beyond its path.
const WATCH_OVERHEAD_BYTES: usize = 200;

#[derive(Default)]
pub struct Watches {
    by_path: HashMap<Rc<str>, BTreeMap<ConnectionId, Modes>>,
    by_connection: HashMap<ConnectionId, Held>,
    /// How many watches there are of each mode, by the position of its bit.
    counts: [usize; 4],
}

#[derive(Default)]
struct Held {
    paths: HashSet<Rc<str>>,
    bytes: usize,
}

fn count(counts: &mut [usize; 4], modes: Modes, change: isize) {
    for (_, count) in counts.iter_mut().enumerate().filter(|(bit, _)| modes & (1 << bit) != 0) {
        *count = count.wrapping_add_signed(change);
    }
}

fn release(by_connection: &mut HashMap<ConnectionId, Held>, id: ConnectionId, path: &str) {
    if let Some(held) = by_connection.get_mut(&id) {
        held.paths.remove(path);
        held.bytes -= path.len() + WATCH_OVERHEAD_BYTES;
    }
}

impl Watches {
    pub fn is_empty(&self) -> bool {
        self.by_path.is_empty()
    }

    /// As ZooKeeper counts them: a persistent watch is both a data and a child watch.
    pub fn total(&self) -> usize {
        self.counts.iter().sum::<usize>() + self.counts[PERSISTENT.ilog2() as usize]
    }

    /// Every watch but the one-shot child watches, which the `wch*` words leave out.
    pub fn data_watches(&self) -> impl Iterator<Item = (&str, ConnectionId)> {
        self.by_path.iter().flat_map(|(path, watchers)| {
            watchers.iter().filter(|(_, modes)| **modes != CHILD).map(|(id, _)| (&**path, *id))
        })
    }

    /// Returns the memory that the connection's watches now take.
    pub fn add(&mut self, id: ConnectionId, path: &str, mode: Modes) -> usize {
        let key =
            self.by_path.get_key_value(path).map_or_else(|| path.into(), |(key, _)| key.clone());
        let modes = self.by_path.entry(key.clone()).or_default().entry(id).or_default();
        count(&mut self.counts, mode & !*modes, 1);
        let held = self.by_connection.entry(id).or_default();
        if *modes == 0 {
            held.bytes += path.len() + WATCH_OVERHEAD_BYTES;
            held.paths.insert(key);
        }
        *modes |= mode;
        held.bytes
    }

    pub fn has(&self, id: ConnectionId, path: &str, wanted: Modes) -> bool {
        let modes = self.by_path.get(path).and_then(|watchers| watchers.get(&id));
        modes.is_some_and(|modes| modes & wanted != 0)
    }

    /// Returns whether there was anything to remove.
    pub fn remove(&mut self, id: ConnectionId, path: &str, unwanted: Modes) -> bool {
        let Some(watchers) = self.by_path.get_mut(path) else { return false };
        let Some(modes) = watchers.get_mut(&id) else { return false };
        let removed = *modes & unwanted;
        count(&mut self.counts, removed, -1);
        *modes &= !unwanted;
        if *modes == 0 {
            watchers.remove(&id);
            release(&mut self.by_connection, id, path);
            if watchers.is_empty() {
                self.by_path.remove(path);
            }
        }
        removed != 0
    }

    pub fn remove_connection(&mut self, id: ConnectionId) {
        for path in self.by_connection.remove(&id).unwrap_or_default().paths {
            self.remove(id, &path, ANY);
        }
    }

    /// Fills `due` with each connection that is due this event, once, and uses up one-shot watches.
    pub fn fire(&mut self, path: &str, event: EventType, due: &mut Vec<ConnectionId>) {
        let matching = match event {
            EventType::NodeCreated | EventType::NodeDataChanged => DATA | PERSISTENT | RECURSIVE,
            EventType::NodeDeleted => ANY,
            EventType::NodeChildrenChanged => CHILD | PERSISTENT,
        };
        let one_shot = matching & (DATA | CHILD);
        if let Some(watchers) = self.by_path.get_mut(path) {
            watchers.retain(|&id, modes| {
                due.extend((*modes & matching != 0).then_some(id));
                count(&mut self.counts, *modes & one_shot, -1);
                *modes &= !one_shot;
                if *modes == 0 {
                    release(&mut self.by_connection, id, path);
                }
                *modes != 0
            });
            if watchers.is_empty() {
                self.by_path.remove(path);
            }
        }
        if matching & RECURSIVE != 0 && self.counts[RECURSIVE.ilog2() as usize] != 0 {
            let above = path::ancestors(path).filter_map(|above| self.by_path.get(above)).flatten();
            due.extend(above.filter(|(_, modes)| **modes & RECURSIVE != 0).map(|(id, _)| *id));
            due.sort_unstable();
            due.dedup();
        }
    }
}
