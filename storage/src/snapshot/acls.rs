//! How a snapshot's nodes name their ACLs.
//!
//! A chunk lists its nodes' ACLs, but a large one is listed only by the first chunk that needs it.
//! Otherwise an ACL that fills a chunk would be written once for every node that has it.

use hashbrown::HashMap;
use triomphe::Arc;

use crate::access::{AclEntry, AclList, AclTable};

/// Marks a place among the lists of all chunks so far, instead of among this chunk's.
const IN_SNAPSHOT: u32 = 1 << 31;

/// Gives each list a number, so that it is not written for every node.
#[derive(Default)]
pub(super) struct AclWriter {
    /// Of the lists in this chunk.
    places: HashMap<Arc<AclList>, u32>,
    /// Of the large lists in earlier chunks.
    earlier_places: HashMap<Arc<AclList>, u32>,
    earlier_count: u32,
    lists: Vec<Vec<AclEntry>>,
    chunk_bytes: usize,
}

impl AclWriter {
    #[inline]
    pub fn place_of(&mut self, acl: &Arc<AclList>) -> u32 {
        if let Some(place) = self.places.get(acl).or_else(|| self.earlier_places.get(acl)) {
            return *place;
        }
        let place = self.lists.len() as u32;
        self.places.insert(acl.clone(), place);
        self.lists.push(acl.entries.clone());
        self.chunk_bytes += acl.entries.iter().map(|entry| 32 + entry.id.len()).sum::<usize>();
        place
    }

    /// Roughly what this chunk's lists take.
    pub fn chunk_bytes(&self) -> usize {
        self.chunk_bytes
    }

    /// Returns the chunk's lists.
    pub fn end_chunk(&mut self) -> Vec<Vec<AclEntry>> {
        for (acl, place) in self.places.drain().filter(|(acl, _)| acl.is_large()) {
            self.earlier_places.insert(acl, IN_SNAPSHOT | (self.earlier_count + place));
        }
        self.earlier_count += self.lists.len() as u32;
        self.chunk_bytes = 0;
        std::mem::take(&mut self.lists)
    }
}

/// Turns those numbers back into lists.
#[derive(Default)]
pub(super) struct AclReader {
    lists: Vec<Arc<AclList>>,
    chunk_start: usize,
}

impl AclReader {
    pub fn begin_chunk(&mut self, lists: Vec<Vec<AclEntry>>, table: &mut AclTable) {
        self.chunk_start = self.lists.len();
        self.lists.extend(lists.into_iter().map(|entries| table.intern(entries)));
    }

    #[inline]
    pub fn get(&self, place: u32) -> Option<&Arc<AclList>> {
        let start = if place & IN_SNAPSHOT == 0 { self.chunk_start } else { 0 };
        self.lists.get(start + (place & !IN_SNAPSHOT) as usize)
    }
}
