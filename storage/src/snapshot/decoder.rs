//! Builds a state from chunks, a little at a time.

use ringkeeper_protocol::{SessionId, Zxid};
use triomphe::Arc;

use super::acls::AclReader;
use super::{ArchivedChunk, ArchivedNodeChunk, KindRecord, NodeRecord, Prologue, open_chunk};
use crate::access::AclList;
use crate::archive::{self, Malformed};
use crate::format1;
use crate::membership::Membership;
use crate::state::nodes::Nodes;
use crate::state::{Session, Sessions, State};
use crate::tree::{Counters, Kind, Node};

/// The state as far as it has been read.
#[derive(Default)]
pub struct Decoder {
    number: u32,
    state: Option<State>,
    acls: AclReader,
    /// The nodes from the root down that still lack children, and how many each will have.
    unfinished: Vec<(Node, usize)>,
}

impl Decoder {
    /// Takes the next chunk. The footer yields the state, once its digest has been found right.
    pub fn push(&mut self, chunk: &[u8]) -> Result<Option<State>, Malformed> {
        let chunk = open_chunk(self.number, chunk)?;
        self.number += 1;
        match (chunk, &mut self.state) {
            (ArchivedChunk::Prologue(prologue), None) => {
                self.state = Some(empty_state::<Membership>(archive::owned(prologue)?));
            }
            (ArchivedChunk::Format1Prologue(prologue), None) => {
                self.state = Some(empty_state::<format1::Membership>(archive::owned(prologue)?));
            }
            (ArchivedChunk::Past(past), Some(state)) => state.past = archive::owned(past)?,
            (ArchivedChunk::Sessions(sessions), Some(state)) => {
                for (id, session) in archive::owned::<Vec<(i64, Session)>>(sessions)? {
                    state.sessions.insert(SessionId(id), session);
                }
            }
            (ArchivedChunk::Nodes(chunk), Some(state)) => {
                add_nodes(chunk, &mut state.nodes, &mut self.acls, &mut self.unfinished)?;
            }
            (ArchivedChunk::Footer { digest }, Some(state)) => {
                if state.digest() != digest.to_native() {
                    return Err(Malformed::new("the state does not match its digest"));
                }
                return Ok(self.state.take());
            }
            _ => return Err(Malformed::new("a chunk is out of place")),
        }
        Ok(None)
    }
}

fn empty_state<M: Into<Membership>>(prologue: Prologue<M>) -> State {
    let Prologue { lineage, rules_version, applied, zxid, membership, .. } = prologue;
    let (mut sessions, nodes) = (Sessions::default(), Nodes::bare());
    sessions.last_serial = prologue.last_session_serial;
    let (zxid, membership, past) = (Zxid(zxid), membership.into(), Default::default());
    State { lineage, rules_version, applied, zxid, membership, sessions, nodes, past }
}

fn add_nodes(
    chunk: &ArchivedNodeChunk,
    nodes: &mut Nodes,
    acls: &mut AclReader,
    unfinished: &mut Vec<(Node, usize)>,
) -> Result<(), Malformed> {
    acls.begin_chunk(archive::owned(&chunk.acls)?, &mut nodes.acls);
    let outside = || Malformed::new("a node lies outside its chunk");
    let mut bytes = chunk.bytes.as_slice();
    let mut take = |length: u32| bytes.split_off(..length as usize).ok_or_else(outside);
    let mut path = String::new();
    for record in chunk.nodes.iter() {
        let record: NodeRecord = archive::owned(record)?;
        let name = str::from_utf8(take(record.name_len)?).map_err(Malformed::new)?;
        let parent = unfinished.last_mut().map(|(parent, _)| parent);
        path.clear();
        path.extend([
            parent.as_ref().map_or("", |node| node.path().trim_end_matches('/')),
            "/",
            name,
        ]);
        let mut node = node_of(&record, &path, acls.get(record.acl).ok_or_else(outside)?);
        node.set_data(record.data_len.map(&mut take).transpose()?);
        parent.into_iter().for_each(|parent| parent.add_child(node.path().clone()));
        unfinished.push((node, record.child_count as usize));
        while let Some((node, _)) = unfinished.pop_if(|(node, all)| node.child_count() == *all) {
            nodes.put(node.into());
        }
    }
    Ok(())
}

fn node_of(record: &NodeRecord, path: &str, acl: &Arc<AclList>) -> Node {
    let kind = match record.kind {
        KindRecord::Persistent => Kind::Persistent,
        KindRecord::Ephemeral(session) => Kind::Ephemeral(SessionId(session)),
        KindRecord::Container => Kind::Container,
        KindRecord::Ttl(ttl_ms) => Kind::Ttl { ttl_ms },
    };
    let mut node = Node::new(path.into(), acl.clone(), kind, Zxid(record.czxid), record.ctime);
    node.set_modified(record.version, Zxid(record.mzxid), record.mtime);
    let NodeRecord { pzxid, aversion, created_children, .. } = *record;
    node.edit_counters(|all| *all = Counters { pzxid: Zxid(pzxid), aversion, created_children });
    node
}
