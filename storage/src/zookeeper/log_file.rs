//! Reads one of ZooKeeper's transaction logs.

use std::io::{BufReader, Read};
use std::path::Path;

use ringkeeper_protocol::{Acl, DecodeError, Reader, SessionId, Zxid};
use simd_adler32::adler32;

use super::{DIGEST_VERSION, ImportError, MAX_RECORD_BYTES, TTL_MASK};
use crate::access::AclEntry;
use crate::disk::Disk;
use crate::tree::Kind;

/// The magic and the version. A database id follows.
const SIGNATURE: &[u8; 8] = b"ZKLG\0\0\0\x02";
const FILE_HEADER_BYTES: usize = 16;
/// The checksum, then the length.
const RECORD_HEADER_BYTES: usize = 12;
const END_OF_RECORD: u8 = 0x42;
const STEP_BYTES: usize = 64 << 10;

const ERROR: i32 = -1;
const MULTI: i32 = 14;

/// What one of ZooKeeper's zxids did.
pub(super) struct Transaction<'a> {
    pub zxid: Zxid,
    pub time_ms: i64,
    /// None for a request that failed.
    pub changes: Vec<Change<'a>>,
    /// Of the tree after this transaction.
    pub digest: Option<u64>,
}

/// One operation of a transaction.
pub(super) enum Change<'a> {
    Create {
        path: String,
        data: Option<&'a [u8]>,
        acl: Vec<AclEntry>,
        kind: Kind,
        /// The parent's count of creates, this one included. Very old logs lack it.
        counter: Option<i32>,
    },
    Delete(String),
    SetData {
        path: String,
        data: Option<&'a [u8]>,
        version: i32,
    },
    SetAcl {
        path: String,
        acl: Vec<AclEntry>,
        version: i32,
    },
    OpenSession(SessionId, i32),
    /// With its ephemerals, where the log lists them.
    CloseSession(SessionId, Vec<String>),
}

/// A log, and how far it has been read.
pub(super) struct LogFile<'a> {
    path: &'a Path,
    input: BufReader<Box<dyn Read>>,
    /// What has been read since `offset`.
    bytes: Vec<u8>,
    offset: u64,
}

impl<'a> LogFile<'a> {
    pub fn open(disk: &dyn Disk, path: &'a Path) -> Result<Self, ImportError> {
        let file = disk.read(path).map_err(ImportError::io(path))?;
        let input = BufReader::with_capacity(STEP_BYTES, file);
        let mut log = LogFile { path, input, bytes: Vec::new(), offset: 0 };
        log.read(FILE_HEADER_BYTES)?;
        // A server that was killed just after it made the file has left less than a header.
        if log.bytes.iter().zip(SIGNATURE).any(|(found, expected)| found != expected) {
            return Err(log.damaged("it does not start as a log of ZooKeeper 3 does"));
        }
        Ok(log)
    }

    pub fn damaged(&self, why: impl ToString) -> ImportError {
        ImportError::damaged(self.path, self.offset, why)
    }

    fn read(&mut self, count: usize) -> Result<usize, ImportError> {
        let mut more = self.input.by_ref().take(count as u64);
        more.read_to_end(&mut self.bytes).map_err(ImportError::io(self.path))
    }

    pub fn next(&mut self) -> Result<Option<Transaction<'_>>, ImportError> {
        self.offset += self.bytes.len() as u64;
        self.bytes.clear();
        self.read(RECORD_HEADER_BYTES)?;
        if let Some(length) = claimed_length(&self.bytes) {
            self.read(length + 1)?;
        }
        if payload(&self.bytes).is_none() {
            return self.judge_end().map(|()| None);
        }
        let payload = &self.bytes[RECORD_HEADER_BYTES..self.bytes.len() - 1];
        decode(payload).map(Some).map_err(|error| self.damaged(error))
    }

    /// A kill leaves at most the start of one record before the padding. ZooKeeper takes anything
    /// unreadable for that, and so would silently drop all that follows a damaged block.
    fn judge_end(&mut self) -> Result<(), ImportError> {
        self.read_up_to_padding()?;
        let rest = &self.bytes[..];
        if rest.is_empty() {
            return Ok(());
        }
        let is_cut_short = match claimed_length(rest) {
            Some(length) => rest.len() <= RECORD_HEADER_BYTES + length,
            None => rest.len() <= RECORD_HEADER_BYTES,
        };
        // A damaged length can reach past the end too, but then the record is all there.
        let hides_record = || {
            let to_the_end = rest.get(RECORD_HEADER_BYTES..rest.len() - 1);
            to_the_end.is_some_and(|payload| has_checksum(rest, payload))
                || (1..rest.len()).any(|start| payload(&rest[start..]).is_some())
        };
        if !is_cut_short || hides_record() {
            return Err(self.damaged("a transaction's length or checksum is wrong"));
        }
        tracing::warn!(
            "{} ends in part of a transaction, at offset {}; leaving that out, as ZooKeeper does",
            self.path.display(),
            self.offset
        );
        Ok(())
    }

    /// Reads the rest of the file, but for the zeros at its end.
    fn read_up_to_padding(&mut self) -> Result<(), ImportError> {
        let mut zeros = 0;
        loop {
            let before = self.bytes.len();
            let count = self.read(STEP_BYTES)?;
            if count == 0 {
                break;
            } else if self.bytes[before..] == [0; STEP_BYTES][..count] {
                self.bytes.truncate(before);
                zeros += count;
            } else if before + zeros > MAX_RECORD_BYTES {
                return Err(self.damaged("a transaction is unreadable, and much follows it"));
            } else {
                self.bytes.splice(before..before, std::iter::repeat_n(0, zeros));
                zeros = 0;
            }
        }
        self.bytes.truncate(self.bytes.iter().rposition(|&byte| byte != 0).map_or(0, |at| at + 1));
        Ok(())
    }
}

fn claimed_length(record: &[u8]) -> Option<usize> {
    let length = u32::from_be_bytes(*record.get(8..)?.first_chunk()?) as usize;
    (1..=MAX_RECORD_BYTES).contains(&length).then_some(length)
}

fn has_checksum(record: &[u8], payload: &[u8]) -> bool {
    record.starts_with(&[0; 4]) && record[4..].starts_with(&adler32(&payload).to_be_bytes())
}

/// The payload of the record that `bytes` start with, if that is whole.
fn payload(bytes: &[u8]) -> Option<&[u8]> {
    let length = claimed_length(bytes)?;
    let (payload, after) = bytes[RECORD_HEADER_BYTES..].split_at_checked(length)?;
    (after.first() == Some(&END_OF_RECORD) && has_checksum(bytes, payload)).then_some(payload)
}

fn decode(payload: &[u8]) -> Result<Transaction<'_>, DecodeError> {
    let reader = &mut Reader::new(payload);
    let (session, _xid) = (SessionId(reader.long()?), reader.int()?);
    let (zxid, time_ms) = (Zxid(reader.long()?), reader.long()?);
    let changes = match reader.int()? {
        MULTI => multi(session, reader)?,
        kind => change(kind, session, reader)?.into_iter().collect(),
    };
    let digest = match (reader.int(), reader.long()) {
        (Ok(DIGEST_VERSION), Ok(digest)) => Some(digest as u64),
        _ => None,
    };
    Ok(Transaction { zxid, time_ms, changes, digest })
}

/// A failed multi is logged with the operations before the failure intact.
fn multi<'a>(session: SessionId, reader: &mut Reader<'a>) -> Result<Vec<Change<'a>>, DecodeError> {
    let parts = reader.list(|part| Ok((part.int()?, part.buffer()?.unwrap_or_default())))?;
    let parts = parts.filter(|parts| parts.iter().all(|(kind, _)| *kind != ERROR));
    let decoded = |(kind, body)| change(kind, session, &mut Reader::new(body)).transpose();
    parts.into_iter().flatten().filter_map(decoded).collect()
}

fn change<'a>(
    kind: i32,
    session: SessionId,
    reader: &mut Reader<'a>,
) -> Result<Option<Change<'a>>, DecodeError> {
    Ok(Some(match kind {
        1 | 15 | 19 | 21 => create(kind, session, reader)?,
        2 | 20 => Change::Delete(text(reader)?),
        // 16 is a reconfig.
        5 | 16 => {
            Change::SetData { path: text(reader)?, data: reader.buffer()?, version: reader.int()? }
        }
        7 => Change::SetAcl { path: text(reader)?, acl: acl(reader)?, version: reader.int()? },
        -10 => Change::OpenSession(session, reader.int()?),
        // With closeSessionTxn.enabled=false there is no list, though there may be a digest.
        -11 => {
            let mut ahead = reader.clone();
            let listed = ahead.list(text).ok().flatten();
            let listed = listed.filter(|paths| paths.iter().all(|path| path.starts_with('/')));
            if listed.is_some() {
                *reader = ahead;
            }
            Change::CloseSession(session, listed.unwrap_or_default())
        }
        // 13 is a check.
        13 => return text(reader).and_then(|_| reader.int()).map(|_| None),
        ERROR => return reader.int().map(|_| None),
        value => return Err(DecodeError::BadValue { what: "type of transaction", value }),
    }))
}

fn create<'a>(
    kind: i32,
    session: SessionId,
    reader: &mut Reader<'a>,
) -> Result<Change<'a>, DecodeError> {
    let (path, data, acl) = (text(reader)?, reader.buffer()?, acl(reader)?);
    let is_ephemeral = matches!(kind, 1 | 15) && reader.bool()?;
    let counter = reader.int().ok().filter(|&counter| counter != -1);
    let kind = match kind {
        19 => Kind::Container,
        21 => Kind::Ttl { ttl_ms: reader.long()? & TTL_MASK },
        _ if is_ephemeral => Kind::Ephemeral(session),
        _ => Kind::Persistent,
    };
    Ok(Change::Create { path, data, acl, kind, counter })
}

fn text(reader: &mut Reader<'_>) -> Result<String, DecodeError> {
    Ok(reader.text()?.unwrap_or_default().into_owned())
}

fn acl(reader: &mut Reader<'_>) -> Result<Vec<AclEntry>, DecodeError> {
    let owned = |Acl { perms, scheme, id }| AclEntry {
        perms,
        scheme: scheme.unwrap_or_default().into_owned(),
        id: id.unwrap_or_default().into_owned(),
    };
    Ok(reader.list(Acl::decode)?.into_iter().flatten().map(owned).collect())
}
