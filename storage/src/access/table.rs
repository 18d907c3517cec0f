//! The ACLs of a tree, which has many nodes and few different ACLs.

use hashbrown::{HashMap, HashSet};
use ringkeeper_protocol::acl::perms;
use triomphe::Arc;

use super::{AclEntry, AclList};

/// Interns ACLs. What it holds depends on when readers let go of nodes, so no rule may look at it.
#[derive(Clone, Debug)]
pub(crate) struct AclTable {
    open: Arc<AclList>,
    lists: HashSet<Arc<AclList>>,
    /// Roughly the memory that `lists` take.
    bytes: usize,
    sweep_at_bytes: usize,
}

fn memory_of(list: &AclList) -> usize {
    size_of::<AclList>() + 2 * list.size
}

impl AclTable {
    const FIRST_SWEEP_BYTES: usize = 1 << 20;

    pub fn new() -> Self {
        let open = Arc::new(AclList::new(vec![AclEntry::anyone(perms::ALL)]));
        let (lists, bytes) = (HashSet::from([open.clone()]), memory_of(&open));
        AclTable { open, lists, bytes, sweep_at_bytes: Self::FIRST_SWEEP_BYTES }
    }

    /// The list that lets anyone do anything.
    pub fn open(&self) -> Arc<AclList> {
        self.open.clone()
    }

    pub fn intern(&mut self, entries: Vec<AclEntry>) -> Arc<AclList> {
        let list = Arc::new(AclList::new(entries));
        if let Some(known) = self.lists.get(&list) {
            return known.clone();
        }
        if self.bytes >= self.sweep_at_bytes {
            self.lists.retain(|list| !list.is_unique());
            self.bytes = self.lists.iter().map(|list| memory_of(list)).sum();
            self.sweep_at_bytes = Self::FIRST_SWEEP_BYTES.max(2 * self.bytes);
        }
        self.bytes += memory_of(&list);
        self.lists.insert(list.clone());
        list
    }
}

/// The large ACLs that some node has. They follow from the tree alone, so all members agree.
#[derive(Clone, Debug, Default)]
pub(crate) struct LargeAcls {
    /// How many nodes have each.
    uses: HashMap<Arc<AclList>, usize>,
    bytes: usize,
}

impl LargeAcls {
    #[inline]
    pub fn add(&mut self, list: &Arc<AclList>) {
        if list.is_large() {
            let uses = self.uses.entry(list.clone()).or_default();
            self.bytes += if *uses == 0 { list.size } else { 0 };
            *uses += 1;
        }
    }

    #[inline]
    pub fn remove(&mut self, list: &Arc<AclList>) {
        if list.is_large() {
            let uses = self.uses.get_mut(list).expect("it was added with its node");
            *uses -= 1;
            if *uses == 0 {
                self.uses.remove(list);
                self.bytes -= list.size;
            }
        }
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// What giving a node `list` would add to those.
    #[inline]
    pub fn growth_by(&self, list: &Arc<AclList>) -> usize {
        if list.is_large() && !self.uses.contains_key(list) { list.size } else { 0 }
    }

    /// Whether a node could get `list` without the total rising past `limit_bytes`.
    pub fn has_room_for(&self, list: &Arc<AclList>, limit_bytes: usize) -> bool {
        self.uses.contains_key(list) || self.bytes + list.size <= limit_bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unused_lists_are_swept_whether_many_or_large() {
        for (count, id_bytes) in [(20_000, 1), (100, 100_000)] {
            let mut table = AclTable::new();
            let kept = table.intern(vec![AclEntry::anyone(-1)]);
            for perms in 0..count {
                let id = "x".repeat(id_bytes);
                table.intern(vec![AclEntry { perms, scheme: "sasl".into(), id }]);
            }
            let held: usize = table.lists.iter().map(|list| memory_of(list)).sum();
            assert!(held < 2 * AclTable::FIRST_SWEEP_BYTES, "{held}");
            assert!(Arc::ptr_eq(&kept, &table.intern(vec![AclEntry::anyone(-1)])));
        }
    }
}
