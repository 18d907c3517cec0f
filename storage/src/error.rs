//! Why a data directory cannot be used.

use std::io;
use std::path::{Path, PathBuf};

use crate::files::FORMAT_VERSION;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error(
        "cannot {action} {path}: {source}; check the disk's free space, permissions and health"
    )]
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
}

impl StoreError {
    /// Whether data is lost, which a member of a cluster can repair from its peers.
    pub fn is_damage(&self) -> bool {
        matches!(self, StoreError::Corrupt { .. } | StoreError::Incomplete { .. })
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
