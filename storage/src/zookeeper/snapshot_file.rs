//! Reads one of ZooKeeper's snapshots as a stream, so that only the tree takes memory.

use std::io::{self, BufReader, ErrorKind, Read};
use std::path::Path;

use flate2::bufread::MultiGzDecoder;
use hashbrown::HashMap;
use ringkeeper_protocol::{SessionId, Zxid, path};
use simd_adler32::Adler32;
use triomphe::Arc;

use super::draft::{Descent, Draft};
use super::snappy::SnappyReader;
use super::{
    DIGEST_VERSION, FILE_VERSION, ImportError, MAX_RECORD_BYTES, OPEN_ACL_KEY, SNAPSHOT_MAGIC,
    kind_of,
};
use crate::access::{AclEntry, AclList};
use crate::disk::Disk;
use crate::tree::{Content, Counters, Node};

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
    let (bytes, at, checksum, dropped) = Default::default();
    let mut fields = Fields { input: plain, bytes, at, checksum, dropped };
    fields.snapshot().map_err(|error| {
        let offset = fields.dropped + fields.at as u64;
        match error.kind() {
            _ if error.raw_os_error().is_some() => ImportError::io(path)(error),
            ErrorKind::UnexpectedEof => ImportError::damaged(path, offset, "it is cut short"),
            _ => ImportError::damaged(path, offset, error),
        }
    })
}

fn require(holds: bool, otherwise: &str) -> io::Result<()> {
    if holds { Ok(()) } else { Err(io::Error::new(ErrorKind::InvalidData, otherwise)) }
}

/// The file's next values, and the checksum of those before.
struct Fields {
    input: Box<dyn Read>,
    /// Read from the input, and used as far as `at`.
    bytes: Vec<u8>,
    at: usize,
    /// Of the `dropped` bytes that came before those.
    checksum: Adler32,
    dropped: u64,
}

impl Fields {
    /// Reads on until `wanted` bytes are at hand or the file ends. Memory grows only as they arrive.
    #[cold]
    fn refill(&mut self, wanted: usize) -> io::Result<()> {
        self.checksum.write(&self.bytes[..self.at]);
        self.dropped += self.at as u64;
        self.bytes.drain(..std::mem::take(&mut self.at));
        let more = wanted.max(BUFFER_BYTES).saturating_sub(self.bytes.len());
        self.input.by_ref().take(more as u64).read_to_end(&mut self.bytes).map(drop)
    }

    #[inline]
    fn take(&mut self, length: usize) -> io::Result<&[u8]> {
        if self.bytes.len() - self.at < length {
            self.refill(length)?;
        }
        let taken = self.bytes.get(self.at..self.at + length).ok_or(ErrorKind::UnexpectedEof)?;
        self.at += length;
        Ok(taken)
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> io::Result<[u8; N]> {
        self.take(N).map(|bytes| bytes.try_into().expect("that many were taken"))
    }

    fn int(&mut self) -> io::Result<i32> {
        self.array().map(i32::from_be_bytes)
    }

    fn long(&mut self) -> io::Result<i64> {
        self.array().map(i64::from_be_bytes)
    }

    fn buffer(&mut self) -> io::Result<Option<&[u8]>> {
        let length = match self.int()? {
            -1 => return Ok(None),
            length => length as usize,
        };
        require(length <= MAX_RECORD_BYTES, "a field's length is negative or over 128 MiB")?;
        self.take(length).map(Some)
    }

    fn text(&mut self) -> io::Result<String> {
        Ok(String::from_utf8_lossy(self.buffer()?.unwrap_or_default()).into_owned())
    }

    fn seal(&mut self) -> io::Result<()> {
        self.refill(0)?;
        let expected = i64::from(self.checksum.finish());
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
        let mut descent = Descent::new();
        for count in 1_usize.. {
            let Some(node) = self.node(&draft, &acls)? else { break };
            descent.advance(node, &mut draft);
            if count.is_multiple_of(PROGRESS_NODES) {
                tracing::info!("read {count} nodes");
            }
        }
        require(descent.finish(&mut draft), "it holds a node twice")?;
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
        let name = match &*String::from_utf8_lossy(self.buffer()?.unwrap_or_default()) {
            path::ROOT => return Ok(None),
            name => path::canonical(name).to_owned(),
        };
        let data = self.buffer()?.map(<[u8]>::to_vec);
        // The table was written first, so it may lack an ACL that a later transaction brings.
        let acl = acls.get(&self.long()?).unwrap_or(&draft.unknown_acl).clone();
        let (czxid, mzxid) = (Zxid(self.long()?), Zxid(self.long()?));
        let (ctime, mtime) = (self.long()?, self.long()?);
        let (version, created_children, aversion) = (self.int()?, self.int()?, self.int()?);
        let kind = kind_of(self.long()?, |id| draft.sessions.contains_key(&id));
        let pzxid = Zxid(self.long()?);
        let content = Content { data: data.as_deref(), version, mzxid, mtime };
        let mut node = Node::restored(&name, content, acl, kind, czxid, ctime);
        node.set_counters(Counters { pzxid, aversion, created_children });
        Ok(Some(node))
    }

    /// Either block can be switched off, and only their lengths tell them apart.
    fn trailer(&mut self) -> io::Result<Option<DigestAt>> {
        self.refill(0)?;
        let has_digest = self.bytes.len() >= DIGEST_BLOCK_BYTES;
        let left = self.bytes.len() - if has_digest { DIGEST_BLOCK_BYTES } else { 0 };
        require(left == 0 || left == ZXID_BLOCK_BYTES, "its last block is cut short or unknown")?;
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
