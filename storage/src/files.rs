//! The names of a server's files, their common header, and how one appears all at once.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::disk::{Caching, Disk, DiskFile};
use crate::error::{Doing, StoreError};

/// The version of everything in `docs/disk-format.md`.
pub const FORMAT_VERSION: u32 = 2;
/// Inside `dataDir` and `dataLogDir`, beside any `version-2` of ZooKeeper's.
pub const SUBDIRECTORY: &str = "ringkeeper";
pub(crate) const HEADER_SIZE: usize = 32;
pub(crate) const TEMPORARY_SUFFIX: &str = ".tmp";

const SEGMENT_PREFIX: &str = "log-";
const SNAPSHOT_PREFIX: &str = "snapshot-";

/// A server's two directories, which may be the same one.
#[derive(Clone)]
pub struct Files {
    pub disk: Arc<dyn Disk>,
    pub snapshot_dir: PathBuf,
    pub log_dir: PathBuf,
}

impl Files {
    pub fn segment(&self, id: u64) -> PathBuf {
        self.log_dir.join(format!("{SEGMENT_PREFIX}{id:016x}"))
    }

    pub fn snapshot(&self, index: u64) -> PathBuf {
        self.snapshot_dir.join(format!("{SNAPSHOT_PREFIX}{index:016x}"))
    }

    /// The ids of the log's segments, rising.
    pub fn segments(&self) -> Result<Vec<u64>, StoreError> {
        self.numbered(&self.log_dir, SEGMENT_PREFIX)
    }

    /// The log indexes of the snapshots, rising.
    pub fn snapshots(&self) -> Result<Vec<u64>, StoreError> {
        self.numbered(&self.snapshot_dir, SNAPSHOT_PREFIX)
    }

    fn numbered(&self, dir: &Path, prefix: &str) -> Result<Vec<u64>, StoreError> {
        let names = self.list(dir)?;
        let digits = names.iter().filter_map(|name| name.strip_prefix(prefix));
        let digits = digits.filter(|digits| digits.len() == 16);
        let mut numbers: Vec<_> = digits.flat_map(|hex| u64::from_str_radix(hex, 16)).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }

    pub fn shares_directory(&self) -> bool {
        self.snapshot_dir == self.log_dir
    }

    /// Each directory once.
    pub fn directories(&self) -> impl Iterator<Item = &PathBuf> {
        [&self.snapshot_dir, &self.log_dir].into_iter().skip(self.shares_directory().into())
    }

    /// A directory that has yet to be made is empty.
    pub(crate) fn list(&self, dir: &Path) -> Result<Vec<String>, StoreError> {
        match self.disk.list(dir) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            names => names.doing("list", dir),
        }
    }

    /// The files in `dir` whose names end in `suffix`.
    pub(crate) fn ending_in(&self, dir: &Path, suffix: &str) -> Result<Vec<PathBuf>, StoreError> {
        let names = self.list(dir)?.into_iter().filter(|name| name.ends_with(suffix));
        Ok(names.map(|name| dir.join(name)).collect())
    }

    pub(crate) fn remove(&self, path: &Path) -> Result<(), StoreError> {
        self.disk.remove(path).doing("remove", path)
    }

    pub(crate) fn rename(&self, from: &Path, to: &Path) -> Result<(), StoreError> {
        self.disk.rename(from, to).doing("rename", from)?;
        self.sync_dir(to.parent().expect("files lie in a directory"))
    }

    pub(crate) fn sync_dir(&self, dir: &Path) -> Result<(), StoreError> {
        self.disk.sync_dir(dir).doing("flush", dir)
    }

    /// Makes a file that, after any crash, is either whole or absent.
    pub(crate) fn publish<T>(
        &self,
        path: &Path,
        caching: Caching,
        fill: impl FnOnce(&mut dyn DiskFile) -> std::io::Result<T>,
    ) -> Result<T, StoreError> {
        let temporary = &temporary_path(path);
        self.finish(self.disk.create(temporary, caching).doing("create", temporary)?, path, fill)
    }

    /// The same for a `file` that is already open under the temporary name of `path`.
    pub(crate) fn finish<T>(
        &self,
        mut file: Box<dyn DiskFile>,
        path: &Path,
        fill: impl FnOnce(&mut dyn DiskFile) -> std::io::Result<T>,
    ) -> Result<T, StoreError> {
        let temporary = &temporary_path(path);
        let filled = fill(&mut *file).doing("write", temporary);
        let flushed = filled.and_then(|it| file.sync().doing("flush", temporary).map(|()| it));
        drop(file);
        // Part of a file would keep a full disk full. If this fails too, the next start does it.
        let result = flushed.inspect_err(|_| _ = self.disk.remove(temporary))?;
        self.rename(temporary, path).map(|()| result)
    }
}

pub(crate) fn temporary_path(path: &Path) -> PathBuf {
    let mut temporary = path.as_os_str().to_owned();
    temporary.push(TEMPORARY_SUFFIX);
    temporary.into()
}

/// The first bytes of every file. Later versions must keep the magic and version where they are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Header {
    pub magic: [u8; 8],
    /// The number in the file's name.
    pub number: u64,
    pub salt: u64,
}

impl Header {
    pub fn encode(&self) -> Vec<u8> {
        let (version, number) = (FORMAT_VERSION.to_le_bytes(), self.number.to_le_bytes());
        let mut bytes = [&self.magic[..], &version, &number, &self.salt.to_le_bytes()].concat();
        bytes.extend(crc32c::crc32c(&bytes).to_le_bytes());
        bytes
    }

    /// Of a whole header.
    pub fn version_of(bytes: &[u8]) -> u32 {
        read_u32(&bytes[8..])
    }

    pub fn decode(bytes: &[u8], magic: [u8; 8], path: &Path) -> Result<Self, StoreError> {
        let damaged = |why| StoreError::corrupt(path, 0, why);
        let bytes = bytes.get(..HEADER_SIZE).ok_or_else(|| damaged("its header is cut short"))?;
        if bytes[..8] != magic {
            return Err(damaged("it does not start as this kind of file does"));
        }
        // Before the checksum: taking a newer file for a damaged one would get it set aside.
        let found = Header::version_of(bytes);
        if found > FORMAT_VERSION {
            return Err(StoreError::NewerFormat { path: path.into(), found });
        }
        if read_u32(&bytes[28..]) != crc32c::crc32c(&bytes[..28]) {
            return Err(damaged("its header's checksum is wrong"));
        }
        Ok(Header { magic, number: read_u64(&bytes[12..]), salt: read_u64(&bytes[20..]) })
    }
}

pub(crate) fn read_u32(bytes: &[u8]) -> u32 {
    u32::from_le_bytes(*bytes.first_chunk().expect("the caller has checked the length"))
}

pub(crate) fn read_u64(bytes: &[u8]) -> u64 {
    u64::from_le_bytes(*bytes.first_chunk().expect("the caller has checked the length"))
}
