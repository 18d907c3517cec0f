//! The narrow interface to files, so that tests can cut the power.

mod memory;
mod os;

use std::io::{self, Read};
use std::path::Path;

use rkyv::{Archive, Deserialize, Serialize};

pub use memory::MemoryDisk;
pub use os::{OsDisk, open_direct};

/// The unit of the log. A write within one block may damage no other.
pub const BLOCK: usize = 4096;

/// Memory that `O_DIRECT` accepts.
pub type Blocks = rkyv::util::AlignedVec<BLOCK>;

pub(crate) fn zeroed_blocks(length: usize) -> Blocks {
    let mut blocks = Blocks::with_capacity(length);
    blocks.resize(length, 0);
    blocks
}

/// How a new file's writes should reach the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caching {
    Buffered,
    /// Past the page cache where the file system allows. Every write must be of whole [`Blocks`].
    Direct,
    /// For a large file that is written once, in order, and must not hold up the log's flush.
    Stream,
}

/// Stays with a file through renames and remounts, and no copy of the file has it.
#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileIdentity {
    pub inode: u64,
    /// Inode numbers are used again. This is 0 where the file system keeps no time of birth.
    pub born_ns: u64,
}

/// What a directory knows of a file.
#[derive(Clone, Copy, Debug)]
pub struct Metadata {
    pub length: u64,
    pub identity: FileIdentity,
}

/// The file system that holds a directory.
#[derive(Clone, Copy, Debug)]
pub struct Volume {
    pub device: u64,
    pub total_bytes: u64,
    /// To a user without privileges.
    pub available_bytes: u64,
}

/// Nothing done here survives a power cut until the file, or for a name its directory, is synced.
pub trait Disk: Send + Sync {
    /// The names in a directory, in any order.
    fn list(&self, dir: &Path) -> io::Result<Vec<String>>;
    fn read(&self, path: &Path) -> io::Result<Box<dyn Read>>;
    fn metadata(&self, path: &Path) -> io::Result<Metadata>;
    fn volume(&self, dir: &Path) -> io::Result<Volume>;
    /// Whether no other name or descriptor, such as a backup's, leads to this file.
    fn is_private(&self, path: &Path) -> io::Result<bool>;
    /// Makes an empty file, replacing one of that name.
    fn create(&self, path: &Path, caching: Caching) -> io::Result<Box<dyn DiskFile>>;
    fn open(&self, path: &Path) -> io::Result<Box<dyn DiskFile>>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove(&self, path: &Path) -> io::Result<()>;
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;
}

/// A file that is open for writing.
pub trait DiskFile {
    fn write_at(&mut self, bytes: &[u8], offset: u64) -> io::Result<()>;
    fn truncate(&mut self, length: u64) -> io::Result<()>;
    fn sync(&mut self) -> io::Result<()>;
}
