//! A connection's one output queue.
//!
//! A large reply is held as references to the immutable nodes that it was read from, and encoded
//! only as fast as the client takes it. So asking for gigabytes costs the server next to nothing.

use std::collections::VecDeque;
use std::rc::Rc;

use bytes::Bytes;
use ringkeeper_protocol::{ErrorCode, MultiHeader, OpCode, Put, Stat};
use ringkeeper_storage::Tree;
use ringkeeper_storage::access::Identity;
use ringkeeper_storage::tree::{Census, Name, Node};

use super::auth::{encode_identities, identities_size};
use super::events::Run;

/// About as much as is encoded ahead of the socket.
const CHUNK_BYTES: usize = 64 << 10;
/// The same while the shard's output is large, as when thousands ask for a long list at once.
const SCARCE_CHUNK_BYTES: usize = 4 << 10;
/// A connection with this much unsent shares further events with the other watchers.
const COPIED_EVENT_BYTES: usize = 4 << 10;
/// Bodies up to this size are copied at once. With a backlog, only those up to the second size.
const INLINE_BYTES: usize = 16 << 10;
const INLINE_BYTES_IN_BACKLOG: usize = 256;
/// An idle connection gives back a buffer larger than this.
const KEPT_CAPACITY: usize = 16 << 10;
/// About as much work as encoding a chunk.
const NODES_COUNTED_PER_TURN: usize = 1024;

/// One result of a multiRead: getData or getChildren on a node, or why not.
pub type ReadResult = Result<(OpCode, Node), ErrorCode>;

/// Part of the output, which may have yet to be encoded.
enum Piece {
    Bytes(Vec<u8>),
    Blob { data: Bytes, from: usize },
    Data { node: Node, from: usize },
    Events(Run),
    Names { parent: Node, after: String },
    Paths(std::vec::IntoIter<Node>),
    Results(std::vec::IntoIter<ReadResult>),
    Count(Box<Census>),
    Acl { node: Node, shows_hashes: bool },
    Identities(Rc<Identity>),
}

impl Piece {
    fn held_bytes(&self) -> usize {
        size_of::<Piece>()
            + match self {
                Piece::Bytes(bytes) => bytes.capacity(),
                Piece::Blob { .. }
                | Piece::Data { .. }
                | Piece::Names { .. }
                | Piece::Events(_) => 0,
                Piece::Acl { .. } | Piece::Identities(_) => 0,
                Piece::Count(_) => Census::BYTES,
                Piece::Paths(nodes) => size_of_val(nodes.as_slice()),
                Piece::Results(results) => size_of_val(results.as_slice()),
            }
    }
}

/// What a reply that holds `old` keeps alive, beyond `tree`. Its holders share the cost.
fn pinned_by(opcode: OpCode, old: &Node, tree: &Tree) -> usize {
    let current = tree.get(old.path()).filter(|it| it.czxid() == old.czxid());
    let mut bytes = old.stale_data_len(current);
    if opcode != OpCode::GetData {
        let deleted =
            |it: &Node| (it.counters().created_children as usize).wrapping_sub(it.child_count());
        let gone = current.map_or(usize::MAX, |it| deleted(it).wrapping_sub(deleted(old)));
        bytes += gone.min(old.child_count()) * (names_size(old) / old.child_count().max(1));
    }
    bytes / old.holders()
}

/// Goes out in the order `front[sent..]`, `middle`, `tail`.
#[derive(Default)]
pub struct Output {
    front: Vec<u8>,
    sent: usize,
    middle: VecDeque<Piece>,
    middle_bytes: usize,
    tail: Vec<u8>,
}

impl Output {
    pub fn is_empty(&self) -> bool {
        self.sent == self.front.len() && self.middle.is_empty() && self.tail.is_empty()
    }

    /// Whether to stop taking requests until the client has read more.
    pub fn has_backlog(&self) -> bool {
        !self.middle.is_empty()
    }

    /// The memory that only this queue keeps alive.
    pub fn held_bytes(&self) -> usize {
        self.front.len() - self.sent + self.middle_bytes + self.tail.len()
    }

    /// How far behind it is in the events that it shares with others.
    pub fn shared_bytes(&self) -> usize {
        self.middle.iter().map(|it| if let Piece::Events(run) = it { run.len() } else { 0 }).sum()
    }

    /// The bytes of old versions that its replies keep alive, and how many nodes it looked at.
    pub fn pinned_bytes(&self, tree: &Tree) -> (usize, usize) {
        let (mut bytes, mut looked_at) = (0, 0);
        let mut count = |opcode, node: &Node| {
            (bytes, looked_at) = (bytes + pinned_by(opcode, node, tree), looked_at + 1);
        };
        for piece in &self.middle {
            match piece {
                Piece::Data { node, .. } => count(OpCode::GetData, node),
                Piece::Names { parent, .. } => count(OpCode::GetChildren, parent),
                Piece::Paths(nodes) => {
                    nodes.as_slice().iter().for_each(|it| count(OpCode::GetData, it))
                }
                Piece::Results(results) => {
                    results.as_slice().iter().flatten().for_each(|(opcode, it)| count(*opcode, it))
                }
                _ => {}
            }
        }
        (bytes, looked_at + self.middle.len())
    }

    #[inline]
    pub fn should_share_events(&self) -> bool {
        self.has_backlog() || self.held_bytes() >= COPIED_EVENT_BYTES
    }

    pub fn put_events(&mut self, run: &Run) {
        let is_added = match self.middle.back_mut() {
            Some(Piece::Events(last)) if self.tail.is_empty() => last.extend(run),
            _ => false,
        };
        if !is_added {
            self.defer(Piece::Events(run.clone()));
        }
    }

    /// Where to append the next bytes.
    #[inline]
    pub fn bytes(&mut self) -> &mut Vec<u8> {
        if self.tail.len() >= CHUNK_BYTES {
            self.seal_tail();
        }
        &mut self.tail
    }

    fn seal_tail(&mut self) {
        if !self.tail.is_empty() {
            self.tail.shrink_to_fit();
            let piece = Piece::Bytes(std::mem::take(&mut self.tail));
            self.middle_bytes += piece.held_bytes();
            self.middle.push_back(piece);
        }
    }

    fn defer(&mut self, piece: Piece) {
        self.seal_tail();
        self.middle_bytes += piece.held_bytes();
        self.middle.push_back(piece);
    }

    fn is_small(&self, length: usize) -> bool {
        length <= if self.has_backlog() { INLINE_BYTES_IN_BACKLOG } else { INLINE_BYTES }
    }

    /// Appends the body of getData's reply, which takes [`data_size`] bytes.
    #[inline]
    pub fn put_data(&mut self, node: &Node) {
        match node.data() {
            Some(data) if !self.is_small(data.len()) => {
                self.bytes().put_int(data.len() as i32);
                self.defer(Piece::Data { node: node.clone(), from: 0 });
            }
            data => self.tail.put_buffer(data),
        }
        node.stat().encode(&mut self.tail);
    }

    /// Appends the list of a node's children, which takes [`names_size`] bytes.
    pub fn put_names(&mut self, parent: &Node) {
        self.bytes().put_int(parent.child_count() as i32);
        if self.is_small(names_size(parent)) {
            parent.child_names().for_each(|name| put_name(&mut self.tail, name));
        } else {
            self.defer(Piece::Names { parent: parent.clone(), after: String::new() });
        }
    }

    /// Appends the body of getACL's reply.
    pub fn put_acl(&mut self, node: &Node, shows_hashes: bool) {
        match self.is_small(node.acl().encoded_size(shows_hashes)) {
            true => node.acl().encode(shows_hashes, &mut self.tail),
            false => self.defer(Piece::Acl { node: node.clone(), shows_hashes }),
        }
        node.stat().encode(&mut self.tail);
    }

    /// Appends the body of whoAmI's reply.
    pub fn put_identities(&mut self, who: &Rc<Identity>) {
        match self.is_small(identities_size(who)) {
            true => encode_identities(who, &mut self.tail),
            false => self.defer(Piece::Identities(who.clone())),
        }
    }

    /// Appends bytes that go out a chunk at a time, the first of them in one write.
    pub fn put_blob(&mut self, data: Bytes) {
        self.defer(Piece::Blob { data, from: 0 });
    }

    /// Appends a count of descendants, which takes four bytes.
    pub fn put_count(&mut self, count: Result<usize, Box<Census>>) {
        match count {
            Ok(count) => self.bytes().put_int(count as i32),
            Err(census) => self.defer(Piece::Count(census)),
        }
    }

    /// Appends the list of their paths, which takes [`paths_size`] bytes.
    pub fn put_paths(&mut self, nodes: Vec<Node>) {
        self.bytes().put_int(nodes.len() as i32);
        match self.is_small(paths_size(&nodes)) {
            true => nodes.iter().for_each(|node| self.tail.put_str(node.path())),
            false => self.defer(Piece::Paths(nodes.into_iter())),
        }
    }

    /// Appends the body of multiRead's reply, which takes [`results_size`] bytes.
    pub fn put_results(&mut self, results: Vec<ReadResult>) {
        match self.is_small(results_size(&results)) {
            true => results.into_iter().for_each(|result| self.put_result(result)),
            false => self.defer(Piece::Results(results.into_iter())),
        }
        MultiHeader::END.encode(self.bytes());
    }

    fn put_result(&mut self, result: ReadResult) {
        match result {
            Err(error) => MultiHeader::encode_failure(error.code(), self.bytes()),
            Ok((opcode, node)) => {
                MultiHeader::encode_success(opcode, self.bytes());
                if opcode == OpCode::GetData { self.put_data(&node) } else { self.put_names(&node) }
            }
        }
    }

    /// Encodes the next bytes to send, unless some are ready. A long count may yield none yet.
    #[inline]
    pub fn refill(&mut self, is_scarce: bool) {
        let chunk_bytes = if is_scarce { SCARCE_CHUNK_BYTES } else { CHUNK_BYTES };
        if self.front.is_empty() {
            if is_scarce {
                self.front.shrink_to(KEPT_CAPACITY);
            }
            while self.front.len() < chunk_bytes
                && let Some(piece) = self.middle.pop_front()
            {
                self.middle_bytes -= piece.held_bytes();
                let is_count = matches!(piece, Piece::Count(_));
                self.encode(piece, chunk_bytes);
                if is_count {
                    break;
                }
            }
            match (self.middle.is_empty(), self.front.is_empty()) {
                (true, true) => std::mem::swap(&mut self.front, &mut self.tail),
                (true, false) => self.front.append(&mut self.tail),
                (false, _) => {}
            }
        }
    }

    pub fn ready_bytes(&self) -> &[u8] {
        &self.front[self.sent..]
    }

    pub fn consume(&mut self, count: usize) {
        self.sent += count;
        if self.sent == self.front.len() {
            self.sent = 0;
            self.front.clear();
            if self.is_empty() {
                self.front.shrink_to(KEPT_CAPACITY);
                self.tail.shrink_to(KEPT_CAPACITY);
            }
        }
    }

    fn put_back(&mut self, piece: Piece) {
        self.middle_bytes += piece.held_bytes();
        self.middle.push_front(piece);
    }

    /// Encodes about a chunk of `piece`, and puts back the rest.
    fn encode(&mut self, piece: Piece, chunk_bytes: usize) {
        let front = &mut self.front;
        let mut copy = |data: &[u8], from: usize, bytes: usize| {
            let end = data.len().min(from + bytes);
            front.extend_from_slice(&data[from..end]);
            (end < data.len()).then_some(end)
        };
        match piece {
            Piece::Bytes(bytes) => front.extend_from_slice(&bytes),
            Piece::Acl { node, shows_hashes } => node.acl().encode(shows_hashes, front),
            Piece::Identities(who) => encode_identities(&who, front),
            Piece::Blob { data, from } => {
                if let Some(from) = copy(&data, from, CHUNK_BYTES) {
                    self.put_back(Piece::Blob { data, from });
                }
            }
            Piece::Data { node, from } => {
                if let Some(from) = copy(node.data().unwrap_or_default(), from, chunk_bytes) {
                    self.put_back(Piece::Data { node, from });
                }
            }
            Piece::Events(mut run) => {
                run.take(chunk_bytes, front);
                if run.len() != 0 {
                    self.put_back(Piece::Events(run));
                }
            }
            Piece::Names { parent, after } => {
                let last =
                    parent.child_names_after(&after).find(|it| fills(front, *it, chunk_bytes));
                if let Some(after) = last.map(|name| name.to_string()) {
                    self.put_back(Piece::Names { parent, after });
                }
            }
            Piece::Count(mut census) => match census.advance(NODES_COUNTED_PER_TURN) {
                Some(count) => front.put_int(count as i32),
                None => self.put_back(Piece::Count(census)),
            },
            Piece::Paths(mut nodes) => {
                if nodes.any(|node| fills(front, Name(["", node.path()]), chunk_bytes)) {
                    self.put_back(Piece::Paths(nodes));
                }
            }
            Piece::Results(mut results) => {
                let mut part = Output::default();
                while !part.has_backlog()
                    && let Some(result) = results.next()
                {
                    part.put_result(result);
                }
                part.seal_tail();
                if results.len() > 0 {
                    self.put_back(Piece::Results(results));
                }
                part.middle.into_iter().rev().for_each(|piece| self.put_back(piece));
            }
        }
    }
}

#[inline]
fn put_name(out: &mut Vec<u8>, name: Name<'_>) {
    out.put_int(name.byte_count() as i32);
    name.0.iter().for_each(|part| out.extend_from_slice(part.as_bytes()));
}

/// Appends a string, and says whether that has filled the chunk.
fn fills(chunk: &mut Vec<u8>, text: Name<'_>, chunk_bytes: usize) -> bool {
    put_name(chunk, text);
    chunk.len() >= chunk_bytes
}

pub fn data_size(node: &Node) -> usize {
    4 + node.data_len() + Stat::SIZE
}

pub fn names_size(parent: &Node) -> usize {
    4 + parent.children().map_or(0, |children| 4 * children.len() + children.name_bytes())
}

pub fn paths_size(nodes: &[Node]) -> usize {
    nodes.iter().fold(4, |sum, node| sum + 4 + node.path().len())
}

pub fn results_size(results: &[ReadResult]) -> usize {
    let bodies = results.iter().map(|result| match result {
        Ok((OpCode::GetData, node)) => data_size(node),
        Ok((_, node)) => names_size(node),
        Err(_) => 4,
    });
    bodies.sum::<usize>() + (results.len() + 1) * MultiHeader::SIZE
}
