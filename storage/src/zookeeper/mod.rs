//! Apache ZooKeeper's own files, from 3.4 to 3.9: importing them, and writing one for the way back.

mod draft;
mod export;
mod import;
mod log_file;
mod progress;
mod snappy;
mod snapshot_file;
mod stop_file;
pub mod takeover;

use std::io;
use std::path::{Path, PathBuf};

use ringkeeper_protocol::{SessionId, Zxid};

pub use export::{Exported, export};
pub use import::{Imported, Source};
pub use progress::Progress;
pub use stop_file::StopFile;

use crate::tree::{Kind, Node};

/// Inside ZooKeeper's `dataDir` and `dataLogDir`.
pub const SUBDIRECTORY: &str = "version-2";

const SNAPSHOT_MAGIC: &[u8; 4] = b"ZKSN";
const FILE_VERSION: i32 = 2;
const DIGEST_VERSION: i32 = 2;
/// The ACL that a snapshot's table never lists: anyone may do anything.
const OPEN_ACL_KEY: i64 = -1;
const CONTAINER_OWNER: i64 = i64::MIN;
const TTL_OWNER: i64 = -1 << 56;
const TTL_MASK: i64 = (1 << 40) - 1;
/// Twice the largest `jute.maxbuffer` that Ringkeeper accepts.
const MAX_RECORD_BYTES: usize = 128 << 20;

const OTHER_COPY: &str = "import another member's data, or a backup, instead";

/// Why ZooKeeper's files cannot be trusted or read.
#[derive(Debug, thiserror::Error)]
pub enum ImportError {
    #[error("cannot read {path}: {source}; check the path and its permissions")]
    Io { path: PathBuf, source: io::Error },
    #[error("{dir} holds no snapshot.* or log.* file; name ZooKeeper's dataDir")]
    NoData { dir: PathBuf },
    #[error("{path} is damaged at offset {offset}: {why}; {OTHER_COPY}")]
    Damaged { path: PathBuf, offset: u64, why: String },
    #[error(
        "{path} goes on at zxid {next}, but what precedes it ends at {last}, so a snapshot or a \
         log is missing; check dataDir and dataLogDir, or {OTHER_COPY}"
    )]
    Gap { path: PathBuf, last: Zxid, next: Zxid },
    #[error(
        "{path} holds changes up to zxid {needed}, but the logs end at {last}, so a log is \
         missing or cut short; check dataLogDir, or {OTHER_COPY}"
    )]
    LogsEndEarly { path: PathBuf, needed: Zxid, last: Zxid },
    #[error("{path} and the logs after it do not make a tree: {why}; {OTHER_COPY}")]
    Inconsistent { path: PathBuf, why: String },
    #[error(
        "{path} gives the tree's digest as {expected}, but the imported tree's is {found}; \
         {OTHER_COPY}. If ZooKeeper itself logs digest mismatches on this data, import it with \
         rkcli import-zookeeper --ignore-digest"
    )]
    Digest { path: PathBuf, expected: u64, found: u64 },
}

impl ImportError {
    fn io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| ImportError::Io { path: path.into(), source }
    }

    fn damaged(path: &Path, offset: u64, why: impl ToString) -> Self {
        ImportError::Damaged { path: path.into(), offset, why: why.to_string() }
    }
}

/// The `ephemeralOwner` that ZooKeeper stores, which also marks containers and TTL nodes.
fn owner_of(node: &Node) -> i64 {
    match node.kind() {
        Kind::Persistent => 0,
        Kind::Ephemeral(session) => session.0,
        Kind::Container => CONTAINER_OWNER,
        Kind::Ttl { ttl_ms } => TTL_OWNER | ttl_ms,
    }
}

/// The sessions of server 255 begin as a TTL's marker does, so the session table decides.
fn kind_of(owner: i64, is_session: impl FnOnce(SessionId) -> bool) -> Kind {
    match owner {
        0 => Kind::Persistent,
        CONTAINER_OWNER => Kind::Container,
        _ if owner & !TTL_MASK == TTL_OWNER && !is_session(SessionId(owner)) => {
            Kind::Ttl { ttl_ms: owner & TTL_MASK }
        }
        _ => Kind::Ephemeral(SessionId(owner)),
    }
}

/// ZooKeeper stores no password: it draws one from `java.util.Random`, seeded by the id.
fn password_of(session: SessionId) -> [u8; 16] {
    const MULTIPLIER: u64 = 0x5_DEEC_E66D;
    let mut seed = session.0 as u64 ^ 0xB341_5C00 ^ MULTIPLIER;
    let mut password = [0; 16];
    for word in password.chunks_mut(4) {
        seed = seed.wrapping_mul(MULTIPLIER).wrapping_add(11);
        word.copy_from_slice(&((seed >> 16) as u32).to_le_bytes());
    }
    password
}
