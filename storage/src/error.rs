//! Why a data directory cannot be used.

use std::io;
use std::path::{Path, PathBuf};

use crate::files::FORMAT_VERSION;

/// Each names the file, the cause and the remedy.
#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot {action} {path}: {source}; {}", remedy_for(source))]
    Io { action: &'static str, path: PathBuf, source: io::Error },
    #[error(
        "{path} has format version {found}, and this build reads only up to {FORMAT_VERSION}; \
         run the newer Ringkeeper that wrote it"
    )]
    NewerFormat { path: PathBuf, found: u32 },
    #[error(
        "{path} needs version {found} of the apply rules, which this build does not know; run \
         the newer Ringkeeper that wrote it"
    )]
    NewerRules { path: PathBuf, found: u32 },
    #[error("{path} is corrupt at offset {offset}: {why}")]
    Corrupt { path: PathBuf, offset: u64, why: String },
    #[error("{dir} is incomplete: {why}")]
    Incomplete { dir: PathBuf, why: String },
    #[error(
        "{dir} still holds an earlier log, while dataDir has just been imported or restored; move \
         that directory away, or point dataLogDir at an empty one"
    )]
    LeftoverLog { dir: PathBuf },
    #[error(
        "{log_dir} holds no log, though {dir} has been used{}; nothing was changed. Mount the log's \
         disk, or correct dataLogDir. If the log is lost for good, move {dir} away: a member \
         of a cluster then copies from the others, and a standalone server needs rkcli restore, \
         of a backup or of the newest snapshot",
        former.as_ref().map(|former| format!(" with one in {former}")).unwrap_or_default()
    )]
    MissingLog { dir: PathBuf, log_dir: PathBuf, former: Option<String> },
    #[error(
        "{log_dir} holds a server's log, but {dir} holds none of the files that go with it; \
         nothing was changed. Mount dataDir's disk, or correct dataDir and dataLogDir. If dataDir \
         is lost for good, move {log_dir} away: a member of a cluster then copies from the \
         others, and a standalone server needs rkcli restore"
    )]
    MissingDataDir { dir: PathBuf, log_dir: PathBuf },
    #[error(
        "the log in {log_dir} does not go with the files in {dir}: {why}; nothing was changed. \
         Mount the right disks, or correct dataDir and dataLogDir"
    )]
    ForeignLog { dir: PathBuf, log_dir: PathBuf, why: &'static str },
    #[error(
        "the disk of {dir} has only {available_bytes} bytes left, and autopurge.purgeInterval=0 \
         keeps every file; remove that setting, or give the disk more space, and start again"
    )]
    NearlyFull { dir: PathBuf, available_bytes: u64 },
}

fn remedy_for(error: &io::Error) -> &'static str {
    match error.kind() {
        io::ErrorKind::OutOfMemory => "give this process more memory",
        _ => "check the disk's free space, permissions and health",
    }
}

impl StoreError {
    /// Whether data is lost, which a member of a cluster can repair from its peers.
    pub fn is_damage(&self) -> bool {
        matches!(self, StoreError::Corrupt { .. } | StoreError::Incomplete { .. })
    }

    pub fn is_out_of_space(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        let is_full = |source: &io::Error| matches!(source.kind(), StorageFull | QuotaExceeded);
        matches!(self, StoreError::Io { source, .. } if is_full(source))
    }

    pub(crate) fn corrupt(path: &Path, offset: u64, why: impl ToString) -> Self {
        StoreError::Corrupt { path: path.into(), offset, why: why.to_string() }
    }
}

/// Says what was being done to which file when an I/O error happened.
pub trait Doing<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T, StoreError>;
}

impl<T> Doing<T> for io::Result<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T, StoreError> {
        self.map_err(|source| StoreError::Io { action, path: path.into(), source })
    }
}
