//! Taking over the data of a ZooKeeper that used the same directories.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use ringkeeper_storage::disk::OsDisk;
use ringkeeper_storage::files::Files;
use ringkeeper_storage::snapshot::{self, Encoder};
use ringkeeper_storage::store;
use ringkeeper_storage::zookeeper::{self, Imported, Progress, Source};

use crate::config::Config;
use crate::startup::StartError;

/// Imports on the very first start, and later refuses if ZooKeeper has gone on since.
pub fn take_over(config: &Config, files: &Files) -> Result<(), StartError> {
    let [dir, log_dir] =
        [&config.data_dir, &config.log_dir].map(|dir| dir.join(zookeeper::SUBDIRECTORY));
    let source = Source::list(&OsDisk, &dir, &log_dir)?;
    let changed_ns = latest([&dir, &log_dir], status_change);
    let known = Progress::read(files)?;
    if store::is_blank(files)? {
        if !source.is_empty() && !source.has_logs() {
            return Err(StartError::NoZooKeeperLog { dir, log_dir });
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
            return Err(StartError::NewerZooKeeper { dir, last });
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
fn import(source: &Source<'_>, dir: &Path, files: &Files) -> Result<(), StartError> {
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
