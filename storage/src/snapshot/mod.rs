//! Snapshots: a run of checked chunks, the same in a file and on the way to a peer.

mod acls;
mod decoder;
mod encoder;

use std::io::Read;
use std::path::Path;

use ringkeeper_protocol::Zxid;
use rkyv::{Archive, Deserialize, Serialize};

pub use decoder::Decoder;
pub use encoder::Encoder;

use crate::access::AclEntry;
use crate::archive::{self, Malformed};
use crate::command::RULES_VERSION;
use crate::disk::{Caching, Disk};
use crate::error::{Doing, StoreError};
use crate::files::{Files, HEADER_SIZE, Header, read_u32};
use crate::format1;
use crate::membership::{ClusterId, Membership};
use crate::state::{Past, Position, Session, State};

const MAGIC: [u8; 8] = *b"RKEEPSNP";
/// The payload's length, then its checksum.
const CHUNK_HEADER: usize = 8;

/// The payload of one chunk.
#[derive(Archive, Serialize, Deserialize)]
enum Chunk {
    Format1Prologue(Prologue<format1::Membership>),
    Sessions(Vec<(i64, Session)>),
    Nodes(NodeChunk),
    Footer { digest: u64 },
    Past(Past),
    Prologue(Prologue),
}

/// The first chunk: all of the state but its sessions and nodes.
#[derive(Archive, Serialize, Deserialize)]
struct Prologue<M = Membership> {
    lineage: ClusterId,
    rules_version: u32,
    applied: Position,
    zxid: i64,
    last_session_serial: u64,
    membership: M,
}

/// Nodes in depth-first order, each before its children.
#[derive(Archive, Serialize, Deserialize, Default)]
struct NodeChunk {
    acls: Vec<Vec<AclEntry>>,
    nodes: Vec<NodeRecord>,
    /// Each node's name and then its data.
    bytes: Vec<u8>,
}

/// A node, less its name and data.
#[derive(Archive, Serialize, Deserialize)]
struct NodeRecord {
    name_len: u32,
    data_len: Option<u32>,
    /// A place in the chunk's `acls`, or with the top bit set, in those of all chunks so far.
    acl: u32,
    child_count: u32,
    kind: KindRecord,
    czxid: i64,
    mzxid: i64,
    pzxid: i64,
    ctime: i64,
    mtime: i64,
    version: i32,
    aversion: i32,
    created_children: i32,
}

/// A node's kind, as it is stored.
#[derive(Archive, Serialize, Deserialize)]
enum KindRecord {
    Persistent,
    Ephemeral(i64),
    Container,
    Ttl(i64),
}

/// Covers the chunk's number too, so that a chunk out of place is noticed.
fn checksum(number: u32, payload: &[u8]) -> u32 {
    crc32c::crc32c_append(crc32c::crc32c(&number.to_le_bytes()), payload)
}

fn open_chunk(number: u32, chunk: &[u8]) -> Result<&ArchivedChunk, Malformed> {
    match chunk.split_at_checked(CHUNK_HEADER) {
        Some((header, payload))
            if read_u32(header) as usize == payload.len()
                && read_u32(&header[4..]) == checksum(number, payload) =>
        {
            archive::view(payload)
        }
        _ => Err(Malformed::new("a chunk is cut short or its checksum is wrong")),
    }
}

/// What precedes the chunks in a file. A backup's `index` is 0.
pub fn file_header(index: u64) -> Vec<u8> {
    Header { magic: MAGIC, number: index, salt: 0 }.encode()
}

/// Writes a snapshot, and returns its size.
pub fn save(files: &Files, encoder: Encoder) -> Result<u64, StoreError> {
    let number = encoder.applied().index;
    files.publish(&files.snapshot(number), Caching::Stream, |file| {
        let mut size = 0;
        for bytes in std::iter::once(file_header(number)).chain(encoder) {
            file.write_at(&bytes, size)?;
            size += bytes.len() as u64;
        }
        Ok(size)
    })
}

/// Reads a snapshot, and returns its state and its size.
pub fn load(files: &Files, index: u64) -> Result<(State, u64), StoreError> {
    let path = files.snapshot(index);
    let (state, size) = load_file(&*files.disk, &path)?;
    if state.applied.index != index {
        return Err(StoreError::corrupt(&path, 0, "it was written under another name"));
    }
    Ok((state, size))
}

/// The same for a snapshot or a backup under any name.
pub fn load_file(disk: &dyn Disk, path: &Path) -> Result<(State, u64), StoreError> {
    let mut decoder = Decoder::on_two_threads();
    let (state, size) = read_chunks(disk, path, |_, chunk| decoder.push(chunk))?;
    if state.rules_version > RULES_VERSION {
        return Err(StoreError::NewerRules { path: path.into(), found: state.rules_version });
    }
    Ok((state, size))
}

/// Checks every chunk of a snapshot without building its tree.
pub fn verify(files: &Files, index: u64) -> Result<(), StoreError> {
    let until_footer = |number, chunk: &[u8]| {
        Ok(matches!(open_chunk(number, chunk)?, ArchivedChunk::Footer { .. }).then_some(()))
    };
    read_chunks(&*files.disk, &files.snapshot(index), until_footer).map(drop)
}

/// The last zxid that a snapshot holds. Reads only its first chunk.
pub fn zxid_of(files: &Files, index: u64) -> Result<Zxid, StoreError> {
    let of_prologue = |number, chunk: &[u8]| match open_chunk(number, chunk)? {
        ArchivedChunk::Prologue(prologue) => Ok(Some(Zxid(prologue.zxid.into()))),
        ArchivedChunk::Format1Prologue(prologue) => Ok(Some(Zxid(prologue.zxid.into()))),
        _ => Err(Malformed::new("it does not begin with its prologue")),
    };
    read_chunks(&*files.disk, &files.snapshot(index), of_prologue).map(|(zxid, _)| zxid)
}

/// Passes chunks to `take` until it has a result. Returns that with the bytes read.
fn read_chunks<T>(
    disk: &dyn Disk,
    path: &Path,
    mut take: impl FnMut(u32, &[u8]) -> Result<Option<T>, Malformed>,
) -> Result<(T, u64), StoreError> {
    let mut file = disk.read(path).doing("open", path)?;
    let mut read = |length: usize, into: &mut Vec<u8>| {
        file.by_ref().take(length as u64).read_to_end(into).doing("read", path)
    };
    let mut bytes = Vec::new();
    let (mut offset, mut number) = (read(HEADER_SIZE, &mut bytes)? as u64, 0);
    Header::decode(&bytes, MAGIC, path)?;
    loop {
        bytes.clear();
        if read(CHUNK_HEADER, &mut bytes)? == CHUNK_HEADER {
            read(read_u32(&bytes) as usize, &mut bytes)?;
        }
        let result = take(number, &bytes).map_err(|why| StoreError::corrupt(path, offset, why))?;
        (offset, number) = (offset + bytes.len() as u64, number + 1);
        if let Some(result) = result {
            return Ok((result, offset));
        }
    }
}
