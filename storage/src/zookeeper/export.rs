//! Writes a state as one of ZooKeeper's snapshots, which is all that ZooKeeper needs to start.

use std::io;

use hashbrown::HashMap;
use ringkeeper_protocol::{Put, path};
use simd_adler32::Adler32;

use super::{FILE_VERSION, SNAPSHOT_MAGIC, owner_of};
use crate::access::AclList;
use crate::disk::{Caching, DiskFile};
use crate::error::StoreError;
use crate::files::Files;
use crate::state::State;
use crate::tree::{Kind, Node};

const STEP_BYTES: usize = 1 << 20;

/// What the operator must know of an export.
pub struct Exported {
    /// ZooKeeper deletes these unless it runs with `extendedTypesEnabled`.
    pub ttl_nodes: usize,
}

/// `files.snapshot_dir` is the `version-2` directory.
pub fn export(state: &State, files: &Files) -> Result<Exported, StoreError> {
    let path = files.snapshot_dir.join(format!("snapshot.{:x}", state.zxid().0));
    files.publish(&path, Caching::Buffered, |file| {
        write(state, Output { file, pending: Vec::new(), checksum: Adler32::new(), offset: 0 })
    })?;
    let ttl_nodes = state
        .tree()
        .subtree(path::ROOT)
        .filter(|node| matches!(node.kind(), Kind::Ttl { .. }))
        .count();
    Ok(Exported { ttl_nodes })
}

/// The file, and the checksum of all that has gone into it.
struct Output<'a> {
    file: &'a mut dyn DiskFile,
    pending: Vec<u8>,
    checksum: Adler32,
    offset: u64,
}

impl Output<'_> {
    fn flush(&mut self) -> io::Result<()> {
        self.file.write_at(&self.pending, self.offset)?;
        self.checksum.write(&self.pending);
        self.offset += self.pending.len() as u64;
        self.pending.clear();
        Ok(())
    }
}

fn write(state: &State, mut output: Output<'_>) -> io::Result<()> {
    let out = &mut output.pending;
    out.extend(SNAPSHOT_MAGIC);
    out.put_int(FILE_VERSION);
    out.put_long(-1);
    out.put_list(Some(&state.sessions().sorted()), |out, (id, session)| {
        out.put_long(id.0);
        out.put_int(session.timeout_ms as i32);
    });
    let (mut keys, mut table) = (HashMap::<&AclList, i64>::new(), Vec::new());
    for node in state.tree().subtree(path::ROOT) {
        keys.entry(node.acl()).or_insert_with(|| {
            table.push((table.len() as i64 + 1, &node.acl().entries));
            table.len() as i64
        });
    }
    out.put_list(Some(&table), |out, (key, entries)| {
        out.put_long(*key);
        out.put_list(Some(entries), |out, entry| entry.as_wire().encode(out));
    });
    for node in state.tree().subtree(path::ROOT) {
        put_node(node, keys[node.acl()], &mut output.pending);
        if output.pending.len() >= STEP_BYTES {
            output.flush()?;
        }
    }
    output.pending.put_str(path::ROOT);
    output.flush()?;
    output.pending.put_long(output.checksum.finish().into());
    output.pending.put_str(path::ROOT);
    output.flush()
}

fn put_node(node: &Node, acl_key: i64, out: &mut Vec<u8>) {
    out.put_str(if node.path() == path::ROOT { "" } else { node.path() });
    // A standalone ZooKeeper would go on telling clients of the old members.
    let data = if node.path() == path::CONFIG { Some(&[][..]) } else { node.data() };
    out.put_buffer(data);
    let longs = [acl_key, node.czxid().0, node.mzxid().0, node.ctime(), node.mtime()];
    longs.into_iter().for_each(|field| out.put_long(field));
    let ints = [node.version(), node.counters().created_children, node.counters().aversion];
    ints.into_iter().for_each(|field| out.put_int(field));
    out.put_long(owner_of(node));
    out.put_long(node.counters().pzxid.0);
}
