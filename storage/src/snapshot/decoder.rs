//! Builds a state from chunks, a little at a time.

use ringkeeper_protocol::{SessionId, Zxid};
use triomphe::Arc;

use super::acls::AclReader;
use super::{ArchivedChunk, ArchivedNodeChunk, KindRecord, NodeRecord, Prologue, open_chunk};
use crate::access::AclList;
use crate::archive::{self, Malformed};
use crate::format1;
use crate::membership::Membership;
use crate::state::indexer::Indexer;
use crate::state::nodes::Nodes;
use crate::state::{Session, Sessions, State};
use crate::tree::{Children, Content, Counters, Kind, Node};

/// The state as far as it has been read.
#[derive(Default)]
pub struct Decoder {
    number: u32,
    may_use_thread: bool,
    begun: Option<Begun>,
}

/// From the prologue on. The nodes join the state at the end.
struct Begun {
    state: State,
    indexer: Indexer,
    acls: AclReader,
    /// From the root down.
    unfinished: Vec<Parent>,
}

/// A node that still lacks some of its children.
struct Parent {
    node: Node,
    children: Children,
    child_count: usize,
}

impl Decoder {
    /// For a caller that serves nobody meanwhile, and so may wait for another thread.
    pub(super) fn on_two_threads() -> Self {
        Decoder { may_use_thread: true, ..Decoder::default() }
    }

    /// Takes the next chunk. The footer yields the state, once its digest has been found right.
    pub fn push(&mut self, chunk: &[u8]) -> Result<Option<State>, Malformed> {
        let chunk = open_chunk(self.number, chunk)?;
        self.number += 1;
        match (chunk, &mut self.begun) {
            (ArchivedChunk::Prologue(prologue), None) => {
                self.begin::<Membership>(archive::owned(prologue)?);
            }
            (ArchivedChunk::Format1Prologue(prologue), None) => {
                self.begin::<format1::Membership>(archive::owned(prologue)?);
            }
            (ArchivedChunk::Past(past), Some(begun)) => begun.state.past = archive::owned(past)?,
            (ArchivedChunk::Sessions(sessions), Some(begun)) => {
                for (id, session) in archive::owned::<Vec<(i64, Session)>>(sessions)? {
                    begun.state.sessions.insert(SessionId(id), session);
                }
            }
            (ArchivedChunk::Nodes(chunk), Some(begun)) => begun.add_nodes(chunk)?,
            (ArchivedChunk::Footer { digest }, Some(_)) => {
                return self.begun.take().map(|it| it.finish(digest.to_native())).transpose();
            }
            _ => return Err(Malformed::new("a chunk is out of place")),
        }
        Ok(None)
    }

    fn begin<M: Into<Membership>>(&mut self, prologue: Prologue<M>) {
        let Prologue { lineage, rules_version, applied, zxid, membership, .. } = prologue;
        let (mut sessions, nodes) = (Sessions::default(), Nodes::bare());
        sessions.last_serial = prologue.last_session_serial;
        let (zxid, membership, past) = (Zxid(zxid), membership.into(), Default::default());
        self.begun = Some(Begun {
            state: State {
                lineage,
                rules_version,
                applied,
                zxid,
                membership,
                sessions,
                nodes,
                past,
            },
            indexer: Indexer::new(self.may_use_thread),
            acls: AclReader::default(),
            unfinished: Vec::new(),
        });
    }
}

impl Begun {
    fn add_nodes(&mut self, chunk: &ArchivedNodeChunk) -> Result<(), Malformed> {
        let Begun { state, indexer, acls, unfinished } = self;
        acls.begin_chunk(archive::owned(&chunk.acls)?, &mut state.nodes.acls);
        let outside = || Malformed::new("a node lies outside its chunk");
        let mut bytes = chunk.bytes.as_slice();
        let mut take = |length: u32| bytes.split_off(..length as usize).ok_or_else(outside);
        let mut path = String::new();
        for record in chunk.nodes.iter() {
            let record: NodeRecord = archive::owned(record)?;
            let name = str::from_utf8(take(record.name_len)?).map_err(Malformed::new)?;
            if name.contains('/') || name.is_empty() != unfinished.is_empty() {
                return Err(Malformed::new("a node's name does not fit its place"));
            }
            path.clear();
            if let Some(parent) = unfinished.last_mut() {
                path.push_str(parent.node.path().trim_end_matches('/'));
                parent.children.insert(name);
            }
            path.extend(["/", name]);
            let data = record.data_len.map(&mut take).transpose()?;
            let node = node_of(&record, &path, data, acls.get(record.acl).ok_or_else(outside)?);
            match record.child_count as usize {
                0 => indexer.add(node),
                child_count => {
                    unfinished.push(Parent { node, children: Children::default(), child_count })
                }
            }
            while let Some(Parent { mut node, children, .. }) =
                unfinished.pop_if(|parent| parent.children.len() == parent.child_count)
            {
                node.edit(|none, _| *none = children);
                indexer.add(node);
            }
        }
        Ok(())
    }

    fn finish(self, digest: u64) -> Result<State, Malformed> {
        let mut state = self.state;
        let is_tree = self.indexer.finish(&mut state.nodes) && self.unfinished.is_empty();
        match is_tree && state.digest() == digest {
            true => Ok(state),
            false => Err(Malformed::new("the state does not match its digest")),
        }
    }
}

fn node_of(record: &NodeRecord, path: &str, data: Option<&[u8]>, acl: &Arc<AclList>) -> Node {
    let kind = match record.kind {
        KindRecord::Persistent => Kind::Persistent,
        KindRecord::Ephemeral(session) => Kind::Ephemeral(SessionId(session)),
        KindRecord::Container => Kind::Container,
        KindRecord::Ttl(ttl_ms) => Kind::Ttl { ttl_ms },
    };
    let NodeRecord {
        czxid, mzxid, pzxid, ctime, mtime, version, aversion, created_children, ..
    } = *record;
    let content = Content { data, version, mzxid: Zxid(mzxid), mtime };
    let mut node = Node::restored(path, content, acl.clone(), kind, Zxid(czxid), ctime);
    node.set_counters(Counters { pzxid: Zxid(pzxid), aversion, created_children });
    node
}
