//! A connection's one output queue.
//!
//! A large reply is held as references to the immutable nodes that it was read from, and encoded
//! only as fast as the client takes it. So asking for gigabytes costs the server next to nothing.

use std::collections::VecDeque;
use std::ops::Bound;
use std::rc::Rc;

use ringkeeper_protocol::{ErrorCode, MultiHeader, OpCode, Put, Stat, path};
use ringkeeper_storage::access::Identity;
use ringkeeper_storage::tree::{Census, Data, NodePath, NodeRef};

use super::auth::{encode_identities, identities_size};

/// About as much as is encoded ahead of the socket.
const CHUNK_BYTES: usize = 64 << 10;
/// Bodies up to this size are copied at once. With a backlog, only those up to the second size.
const INLINE_BYTES: usize = 16 << 10;
const INLINE_BYTES_IN_BACKLOG: usize = 256;
/// An idle connection gives back a buffer larger than this.
const KEPT_CAPACITY: usize = 16 << 10;
/// About as much work as encoding a chunk.
const NODES_COUNTED_PER_TURN: usize = 1024;

/// One result of a multiRead: getData or getChildren on a node, or why not.
pub type ReadResult = Result<(OpCode, NodeRef), ErrorCode>;

/// Part of the output, which may have yet to be encoded.
enum Piece {
    Bytes(Vec<u8>),
    Data { data: Data, from: usize },
    Names { parent: NodeRef, after: Option<NodePath> },
    Paths(std::vec::IntoIter<NodePath>),
    Results(std::vec::IntoIter<ReadResult>),
    Count(Box<Census>),
    Acl { node: NodeRef, shows_hashes: bool },
    Identities(Rc<Identity>),
}

impl Piece {
    fn held_bytes(&self) -> usize {
        size_of::<Piece>()
            + match self {
                Piece::Bytes(bytes) => bytes.capacity(),
                Piece::Data { .. } | Piece::Names { .. } => 0,
                Piece::Acl { .. } | Piece::Identities(_) => 0,
                Piece::Count(_) => Census::BYTES,
                Piece::Paths(paths) => size_of_val(paths.as_slice()),
                Piece::Results(results) => size_of_val(results.as_slice()),
            }
    }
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
    pub fn put_data(&mut self, node: &NodeRef) {
        match node.data() {
            Some(data) if !self.is_small(data.len()) => {
                self.bytes().put_int(data.len() as i32);
                self.defer(Piece::Data { data: data.clone(), from: 0 });
            }
            data => self.tail.put_buffer(data.map(|data| &**data)),
        }
        node.stat().encode(&mut self.tail);
    }

    /// Appends the list of a node's children, which takes [`names_size`] bytes.
    pub fn put_names(&mut self, parent: &NodeRef) {
        self.bytes().put_int(parent.child_count() as i32);
        let Some(children) = parent.children() else { return };
        if self.is_small(names_size(parent)) {
            children.paths.iter().for_each(|child| self.tail.put_str(path::name(child)));
        } else {
            self.defer(Piece::Names { parent: parent.clone(), after: None });
        }
    }

    /// Appends the body of getACL's reply.
    pub fn put_acl(&mut self, node: &NodeRef, shows_hashes: bool) {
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
    pub fn put_blob(&mut self, data: Data) {
        self.defer(Piece::Data { data, from: 0 });
    }

    /// Appends a count of descendants, which takes four bytes.
    pub fn put_count(&mut self, count: Result<usize, Box<Census>>) {
        match count {
            Ok(count) => self.bytes().put_int(count as i32),
            Err(census) => self.defer(Piece::Count(census)),
        }
    }

    pub fn put_paths(&mut self, paths: Vec<NodePath>) {
        self.bytes().put_int(paths.len() as i32);
        self.defer(Piece::Paths(paths.into_iter()));
    }

    /// Appends the body of multiRead's reply, which takes [`results_size`] bytes.
    pub fn put_results(&mut self, results: Vec<ReadResult>) {
        self.defer(Piece::Results(results.into_iter()));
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
    pub fn refill(&mut self) {
        if self.front.is_empty() {
            while self.front.len() < CHUNK_BYTES
                && let Some(piece) = self.middle.pop_front()
            {
                self.middle_bytes -= piece.held_bytes();
                let is_count = matches!(piece, Piece::Count(_));
                self.encode(piece);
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
    fn encode(&mut self, piece: Piece) {
        let front = &mut self.front;
        match piece {
            Piece::Bytes(bytes) => front.extend_from_slice(&bytes),
            Piece::Acl { node, shows_hashes } => node.acl().encode(shows_hashes, front),
            Piece::Identities(who) => encode_identities(&who, front),
            Piece::Data { data, from } => {
                let end = data.len().min(from + CHUNK_BYTES);
                front.extend_from_slice(&data[from..end]);
                if end < data.len() {
                    self.put_back(Piece::Data { data, from: end });
                }
            }
            Piece::Names { parent, after } => {
                let start = after.as_ref().map_or(Bound::Unbounded, Bound::Excluded);
                let children = parent.children().into_iter();
                let mut paths = children
                    .flat_map(|set| set.paths.range::<_, NodePath>((start, Bound::Unbounded)));
                let after = paths.find(|child| fills(front, path::name(child))).cloned();
                drop(paths);
                if after.is_some() {
                    self.put_back(Piece::Names { parent, after });
                }
            }
            Piece::Count(mut census) => match census.advance(NODES_COUNTED_PER_TURN) {
                Some(count) => front.put_int(count as i32),
                None => self.put_back(Piece::Count(census)),
            },
            Piece::Paths(mut paths) => {
                if paths.any(|path| fills(front, &path)) {
                    self.put_back(Piece::Paths(paths));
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

/// Appends a string, and says whether that has filled the chunk.
fn fills(chunk: &mut Vec<u8>, text: &str) -> bool {
    chunk.put_str(text);
    chunk.len() >= CHUNK_BYTES
}

pub fn data_size(node: &NodeRef) -> usize {
    4 + node.data_len() + Stat::SIZE
}

pub fn names_size(parent: &NodeRef) -> usize {
    4 + parent.children().map_or(0, |children| 4 * children.paths.len() + children.name_bytes)
}

pub fn results_size(results: &[ReadResult]) -> usize {
    let bodies = results.iter().map(|result| match result {
        Ok((OpCode::GetData, node)) => data_size(node),
        Ok((_, node)) => names_size(node),
        Err(_) => 4,
    });
    bodies.sum::<usize>() + (results.len() + 1) * MultiHeader::SIZE
}
