//! Reads one of ZooKeeper's snapshots as a stream, so that only the tree takes memory.

use std::io::{self, BufReader, ErrorKind, Read};
use std::path::Path;

use adler2::Adler32;
use flate2::bufread::MultiGzDecoder;
use hashbrown::HashMap;
use ringkeeper_protocol::{SessionId, Zxid, path};
use triomphe::Arc;

use super::draft::Draft;
use super::snappy::SnappyReader;
use super::{
    DIGEST_VERSION, FILE_VERSION, ImportError, MAX_RECORD_BYTES, OPEN_ACL_KEY, SNAPSHOT_MAGIC,
    kind_of,
};
use crate::access::{AclEntry, AclList};
use crate::disk::Disk;
use crate::tree::{Counters, Node};

const BUFFER_BYTES: usize = 64 << 10;
const PROGRESS_NODES: usize = 250_000;
/// The optional blocks at the end, each with its seal.
const DIGEST_BLOCK_BYTES: usize = 33;
const ZXID_BLOCK_BYTES: usize = 21;

/// The tree's digest as of a zxid.
pub(super) type DigestAt = (Zxid, u64);

pub(super) fn load(disk: &dyn Disk, path: &Path) -> Result<(Draft, Option<DigestAt>), ImportError> {
    let file = BufReader::new(disk.read(path).map_err(ImportError::io(path))?);
    let plain: Box<dyn Read> = match path.extension().and_then(|suffix| suffix.to_str()) {
        Some("gz") => Box::new(MultiGzDecoder::new(file)),
        Some("snappy") => Box::new(SnappyReader::new(file)),
        _ => Box::new(file),
    };
    let input = BufReader::with_capacity(BUFFER_BYTES, plain);
    let mut fields = Fields { input, checksum: Adler32::new(), offset: 0, bytes: Vec::new() };
    fields.snapshot().map_err(|error| match error.kind() {
        _ if error.raw_os_error().is_some() => ImportError::io(path)(error),
        ErrorKind::UnexpectedEof => ImportError::damaged(path, fields.offset, "it is cut short"),
        _ => ImportError::damaged(path, fields.offset, error),
    })
}

fn require(holds: bool, otherwise: &str) -> io::Result<()> {
    if holds { Ok(()) } else { Err(io::Error::new(ErrorKind::InvalidData, otherwise)) }
}

/// The file's next values, and the checksum of those before.
struct Fields {
    input: BufReader<Box<dyn Read>>,
    checksum: Adler32,
    offset: u64,
    /// The last field of variable length.
    bytes: Vec<u8>,
}

impl Fields {
    fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        let mut bytes = [0; N];
        self.input.read_exact(&mut bytes)?;
        self.checksum.write_slice(&bytes);
        self.offset += N as u64;
        Ok(bytes)
    }

    fn int(&mut self) -> io::Result<i32> {
        self.array().map(i32::from_be_bytes)
    }

    fn long(&mut self) -> io::Result<i64> {
        self.array().map(i64::from_be_bytes)
    }

    /// The buffer grows only as bytes really arrive.
    fn buffer(&mut self) -> io::Result<Option<&[u8]>> {
        let length = match self.int()? {
            -1 => return Ok(None),
            length => length as usize,
        };
        require(length <= MAX_RECORD_BYTES, "a field's length is negative or over 128 MiB")?;
        self.bytes.clear();
        if self.input.by_ref().take(length as u64).read_to_end(&mut self.bytes)? < length {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        self.checksum.write_slice(&self.bytes);
        self.offset += length as u64;
        Ok(Some(&self.bytes))
    }

    fn text(&mut self) -> io::Result<String> {
        Ok(String::from_utf8_lossy(self.buffer()?.unwrap_or_default()).into_owned())
    }

    fn seal(&mut self) -> io::Result<()> {
        let expected = i64::from(self.checksum.checksum());
        require(self.long()? == expected && self.text()? == path::ROOT, "its checksum is wrong")
    }

    fn snapshot(&mut self) -> io::Result<(Draft, Option<DigestAt>)> {
        let is_known = self.array()? == *SNAPSHOT_MAGIC && self.int()? == FILE_VERSION;
        require(is_known, "it does not start as a snapshot of ZooKeeper 3 does")?;
        let _database_id = self.long()?;
        let mut draft = Draft::bare();
        for _ in 0..self.int()? {
            draft.sessions.insert(SessionId(self.long()?), self.int()?);
        }
        let mut acls = HashMap::from([(OPEN_ACL_KEY, draft.acl(Vec::new()))]);
        for _ in 0..self.int()? {
            acls.insert(self.long()?, draft.acl(self.acl()?));
        }
        while let Some(node) = self.node(&draft, &acls)? {
            draft.put(node);
            if draft.node_count().is_multiple_of(PROGRESS_NODES) {
                tracing::info!("read {} nodes", draft.node_count());
            }
        }
        self.seal()?;
        Ok((draft, self.trailer()?))
    }

    fn acl(&mut self) -> io::Result<Vec<AclEntry>> {
        let count = self.int()?;
        let entry = |_| Ok(AclEntry { perms: self.int()?, scheme: self.text()?, id: self.text()? });
        (0..count).map(entry).collect()
    }

    fn node(
        &mut self,
        draft: &Draft,
        acls: &HashMap<i64, Arc<AclList>>,
    ) -> io::Result<Option<Node>> {
        let name = self.text()?;
        if name == path::ROOT {
            return Ok(None);
        }
        let data = self.buffer()?.map(<[u8]>::to_vec);
        // The table was written first, so it may lack an ACL that a later transaction brings.
        let acl = acls.get(&self.long()?).unwrap_or(&draft.unknown_acl).clone();
        let (czxid, mzxid) = (Zxid(self.long()?), Zxid(self.long()?));
        let (ctime, mtime) = (self.long()?, self.long()?);
        let (version, created_children, aversion) = (self.int()?, self.int()?, self.int()?);
        let kind = kind_of(self.long()?, |id| draft.sessions.contains_key(&id));
        let pzxid = Zxid(self.long()?);
        let mut node = Node::new(path::canonical(&name).into(), acl, kind, czxid, ctime);
        node.set_modified(version, mzxid, mtime);
        node.edit_counters(|counters| *counters = Counters { pzxid, aversion, created_children });
        node.set_data(data.as_deref());
        Ok(Some(node))
    }

    /// Either block can be switched off, and only their lengths tell them apart.
    fn trailer(&mut self) -> io::Result<Option<DigestAt>> {
        let mut rest = Vec::new();
        self.input.by_ref().take(BUFFER_BYTES as u64).read_to_end(&mut rest)?;
        let has_digest = rest.len() >= DIGEST_BLOCK_BYTES;
        let left = rest.len() - if has_digest { DIGEST_BLOCK_BYTES } else { 0 };
        require(left == 0 || left == ZXID_BLOCK_BYTES, "its last block is cut short or unknown")?;
        self.input = BufReader::new(Box::new(io::Cursor::new(rest)));
        let mut digest = None;
        if has_digest {
            let (zxid, version, value) = (self.long()?, self.int()?, self.long()?);
            digest = (zxid > 0 && version == DIGEST_VERSION).then_some((Zxid(zxid), value as u64));
            self.seal()?;
        }
        if left != 0 {
            let _last_zxid = self.long()?;
            self.seal()?;
        }
        Ok(digest)
    }
}
