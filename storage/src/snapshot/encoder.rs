//! Turns a frozen copy of the state into chunks, a little at a time.

use ringkeeper_protocol::{SessionId, Zxid, path};

use super::acls::AclWriter;
use super::{CHUNK_HEADER, Chunk, KindRecord, NodeChunk, NodeRecord, Prologue, checksum};
use crate::archive;
use crate::state::{Past, Position, Session, State};
use crate::tree::{Counters, Index, Kind, Node, Tree, Walk};

/// Small enough that making or reading one does not keep a core from its clients.
const CHUNK_TARGET_BYTES: usize = 256 << 10;
/// A backup is made on a core that is serving, whose clients wait for each chunk.
const BACKUP_CHUNK_BYTES: usize = 32 << 10;
const SESSIONS_PER_CHUNK: usize = 4096;

/// Yields a snapshot's chunks. Making one is cheap, and later changes to the state do not show.
pub struct Encoder {
    position: Position,
    prologue: Option<Prologue>,
    past: Option<Past>,
    sessions: std::vec::IntoIter<(SessionId, Session)>,
    index: Index,
    walk: Walk,
    acls: AclWriter,
    digest: Option<u64>,
    /// A replica keeps no digest, so a backup adds up its own on the way.
    is_backup: bool,
    number: u32,
}

impl Encoder {
    pub fn new(state: &State) -> Self {
        Encoder {
            position: state.applied,
            prologue: Some(Prologue {
                lineage: state.lineage,
                rules_version: state.rules_version,
                applied: state.applied,
                zxid: state.zxid.0,
                last_session_serial: state.sessions.last_serial,
                membership: state.membership.clone(),
            }),
            past: Some(state.past.clone()),
            sessions: state.sessions.sorted().into_iter(),
            index: state.tree().index().clone(),
            walk: walk_of(state.tree()),
            acls: AclWriter::default(),
            digest: Some(state.digest()),
            is_backup: false,
            number: 0,
        }
    }

    /// Only the tree and its zxid: a restore keeps neither sessions nor members.
    pub fn backup(tree: &Tree, zxid: Zxid) -> Self {
        let bare = Encoder::new(&State { zxid, ..State::unfounded() });
        Encoder {
            index: tree.index().clone(),
            walk: walk_of(tree),
            digest: Some(zxid.0 as u64),
            is_backup: true,
            ..bare
        }
    }

    pub fn applied(&self) -> Position {
        self.position
    }

    fn next_chunk(&mut self) -> Option<Chunk> {
        if let Some(prologue) = self.prologue.take() {
            return Some(Chunk::Prologue(prologue));
        }
        if let Some(past) = self.past.take() {
            return Some(Chunk::Past(past));
        }
        if self.sessions.len() > 0 {
            let sessions = self.sessions.by_ref().take(SESSIONS_PER_CHUNK);
            return Some(Chunk::Sessions(sessions.map(|(id, session)| (id.0, session)).collect()));
        }
        if !self.walk.is_finished() {
            return Some(Chunk::Nodes(self.next_nodes()));
        }
        self.digest.take().map(|digest| Chunk::Footer { digest })
    }

    fn next_nodes(&mut self) -> NodeChunk {
        let (mut chunk, mut size) = (NodeChunk::default(), 0);
        let target = if self.is_backup { BACKUP_CHUNK_BYTES } else { CHUNK_TARGET_BYTES };
        while size + self.acls.chunk_bytes() < target
            && let Some(node) = self.walk.next(&self.index)
        {
            let acl = node.shared_acl().with_arc(|acl| self.acls.place_of(acl));
            if self.is_backup {
                self.digest = self.digest.map(|sum| sum.wrapping_add(node.digest()));
            }
            let name = node.name();
            size += size_of::<NodeRecord>() + name.len() + node.data_len();
            chunk.bytes.extend_from_slice(name.as_bytes());
            chunk.bytes.extend_from_slice(node.data().unwrap_or_default());
            chunk.nodes.push(record_of(&node, name, acl));
        }
        NodeChunk { acls: self.acls.end_chunk(), ..chunk }
    }
}

impl Iterator for Encoder {
    type Item = Vec<u8>;

    fn next(&mut self) -> Option<Vec<u8>> {
        let mut bytes = archive::append(&self.next_chunk()?, vec![0; CHUNK_HEADER]);
        let (header, payload) = bytes.split_at_mut(CHUNK_HEADER);
        let fields = [payload.len() as u32, checksum(self.number, payload)];
        header.copy_from_slice(fields.map(u32::to_le_bytes).as_flattened());
        self.number += 1;
        Some(bytes)
    }
}

fn walk_of(tree: &Tree) -> Walk {
    Walk::from(tree.get(path::ROOT).expect("the root cannot be deleted"))
}

fn record_of(node: &Node, name: &str, acl: u32) -> NodeRecord {
    let Counters { pzxid, aversion, created_children } = node.counters();
    NodeRecord {
        name_len: name.len() as u32,
        data_len: node.data().map(|data| data.len() as u32),
        acl,
        child_count: node.child_count() as u32,
        kind: match node.kind() {
            Kind::Persistent => KindRecord::Persistent,
            Kind::Ephemeral(session) => KindRecord::Ephemeral(session.0),
            Kind::Container => KindRecord::Container,
            Kind::Ttl { ttl_ms } => KindRecord::Ttl(ttl_ms),
        },
        czxid: node.czxid().0,
        mzxid: node.mzxid().0,
        pzxid: pzxid.0,
        ctime: node.ctime(),
        mtime: node.mtime(),
        version: node.version(),
        aversion,
        created_children,
    }
}
