//! Small files beside the snapshots. Each says something by existing, and may hold one record.

use std::io::Read;
use std::path::PathBuf;

use crate::disk::{BLOCK, Caching, FileIdentity};
use crate::error::{Doing, StoreError};
use crate::files::{Files, HEADER_SIZE, Header, temporary_path};

const MAGIC: [u8; 8] = *b"RKEEPDIR";
/// A record holds at most one path.
const MAX_BYTES: u64 = 4 * BLOCK as u64;

/// One such file, by its name.
#[derive(Clone, Copy)]
pub(crate) struct Marker(pub &'static str);

/// What reading a marker has found.
pub(crate) enum Content {
    Absent,
    /// As format 1 wrote every marker.
    Bare,
    Record(Vec<u8>),
    Damaged(StoreError),
}

impl Marker {
    pub fn path(self, files: &Files) -> PathBuf {
        files.snapshot_dir.join(self.0)
    }

    pub fn exists(self, files: &Files) -> Result<bool, StoreError> {
        self.read(files).map(|content| !matches!(content, Content::Absent))
    }

    pub fn read(self, files: &Files) -> Result<Content, StoreError> {
        if !files.list(&files.snapshot_dir)?.iter().any(|name| name == self.0) {
            return Ok(Content::Absent);
        }
        let (path, mut bytes) = (self.path(files), Vec::new());
        let file = files.disk.read(&path).doing("open", &path)?;
        file.take(MAX_BYTES).read_to_end(&mut bytes).doing("read", &path)?;
        let header = match Header::decode(&bytes, MAGIC, &path) {
            Err(error) if error.is_damage() => return Ok(Content::Damaged(error)),
            header => header?,
        };
        let record = bytes.split_off(HEADER_SIZE);
        Ok(if header != header_of(&record) {
            let why = "its record is cut short or its checksum is wrong";
            Content::Damaged(StoreError::corrupt(&path, HEADER_SIZE as u64, why))
        } else if record.is_empty() {
            Content::Bare
        } else {
            Content::Record(record)
        })
    }

    /// Makes or replaces the file, whose identity `record` is told.
    pub fn put(
        self,
        files: &Files,
        record: impl FnOnce(FileIdentity) -> Vec<u8>,
    ) -> Result<(), StoreError> {
        let path = self.path(files);
        files.publish(&path, Caching::Buffered, |file| {
            let record = record(files.disk.metadata(&temporary_path(&path))?.identity);
            file.write_at(&[header_of(&record).encode(), record].concat(), 0)
        })
    }
}

fn header_of(record: &[u8]) -> Header {
    Header { magic: MAGIC, number: record.len() as u64, salt: crc32c::crc32c(record).into() }
}
