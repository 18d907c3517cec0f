//! Taking over the data of a ZooKeeper that used the same directories.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ringkeeper_protocol::Zxid;

use super::{ImportError, Imported, Progress, Source};
use crate::disk::OsDisk;
use crate::files::{Files, SUBDIRECTORY};
use crate::snapshot::{self, Encoder};
use crate::{StoreError, store};

/// Why a server must not start beside ZooKeeper's files.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("cannot import ZooKeeper's data: {0}")]
    Import(#[from] ImportError),
    #[error(
        "{log_dir} holds no log.* file, so importing ZooKeeper's snapshot would lose its latest \
         changes. Mount the log's disk, or correct dataLogDir. If there really is no log, run \
         rkcli import-zookeeper --snapshot-only {dir} with dataDir as the destination"
    )]
    NoZooKeeperLog { dir: PathBuf, log_dir: PathBuf },
    #[error(
        "ZooKeeper's files in {dir} go up to zxid {last}, and hold changes that Ringkeeper's \
         beside them lack. To import ZooKeeper's, move the {SUBDIRECTORY} directories out of \
         dataDir and dataLogDir; to go on with Ringkeeper's, move the version-2 directories out"
    )]
    NewerZooKeeper { dir: PathBuf, last: Zxid },
}

/// Imports on the very first start, and later refuses if ZooKeeper has gone on since.
pub fn take_over(data_dir: &Path, log_dir: &Path, files: &Files) -> Result<(), Refusal> {
    let [dir, log_dir] = [data_dir, log_dir].map(|dir| dir.join(super::SUBDIRECTORY));
    let source = Source::list(&OsDisk, &dir, &log_dir)?;
    let changed_ns = latest([&dir, &log_dir], status_change);
    let known = Progress::read(files)?;
    if store::is_blank(files)? {
        if !source.is_empty() && !source.has_logs() {
            return Err(Refusal::NoZooKeeperLog { dir, log_dir });
        } else if !source.is_empty() {
            import(&source, &dir, files)?;
        }
    } else if source.is_empty() || known.is_some_and(|known| known.changed_ns == changed_ns) {
        return Ok(());
    } else {
        let last = source.last_zxid()?;
        let is_written_later = latest([&dir, &log_dir], modification)
            > latest([&files.snapshot_dir, &files.log_dir], modification);
        let has_gone_on = match known.map(|known| known.last_zxid) {
            // A lower zxid is either another ZooKeeper's, or what a tidying operator has left.
            Some(known) => last.0 > known || (last.0 < known && is_written_later),
            None => store::new_base(files)?.map_or(is_written_later, |base| last > base.zxid()),
        };
        if has_gone_on {
            return Err(Refusal::NewerZooKeeper { dir, last });
        }
    }
    let progress = Progress { last_zxid: source.last_zxid()?.0, changed_ns };
    match progress.write(files) {
        // The start may yet free the disk, and the next one looks again.
        Err(error) if error.is_out_of_space() => Ok(()),
        outcome => Ok(outcome?),
    }
}

/// The result appears all at once, so an import that is cut short is simply done again.
fn import(source: &Source<'_>, dir: &Path, files: &Files) -> Result<(), Refusal> {
    let Imported { base, digest, is_digest_checked, .. } = source.import(true)?;
    snapshot::save(files, Encoder::new(&base))?;
    tracing::info!(
        "imported {} nodes and {} sessions from {}, up to zxid {}, with the {} digest {digest}; \
         ZooKeeper's files are left as they are",
        base.tree().totals().nodes,
        base.sessions().count(),
        dir.display(),
        base.zxid(),
        if is_digest_checked { "checked" } else { "unchecked" }
    );
    Ok(())
}

/// Among the files in `dirs`, in nanoseconds. A directory that is missing has none.
fn latest(dirs: [&Path; 2], time: fn(&Metadata) -> i64) -> i64 {
    let entries = dirs.into_iter().flat_map(fs::read_dir).flatten().flatten();
    entries.flat_map(|entry| entry.metadata()).map(|found| time(&found)).max().unwrap_or(0)
}

fn modification(file: &Metadata) -> i64 {
    file.mtime().saturating_mul(1_000_000_000).saturating_add(file.mtime_nsec())
}

/// Unlike the time of modification, no copy can carry this over.
fn status_change(file: &Metadata) -> i64 {
    file.ctime().saturating_mul(1_000_000_000).saturating_add(file.ctime_nsec())
}
