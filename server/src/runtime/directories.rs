//! Making and locking the data directories, and taking over ZooKeeper's.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use ringkeeper_storage::disk::{Disk, OsDisk};
use ringkeeper_storage::error::Doing;
use ringkeeper_storage::files::Files;
use ringkeeper_storage::snapshot::{self, Encoder};
use ringkeeper_storage::zookeeper::{self, Imported, Source};
use ringkeeper_storage::{StoreError, store};

use super::listen::retry_while_busy;
use crate::config::Config;
use crate::startup::{SUBDIRECTORY, StartError};

/// Returns the directories, and the locks that keep other servers out of them. It makes none
/// where the other shows that a disk is not mounted, or that a path is wrong.
pub fn claim(config: &Config) -> Result<(Files, Vec<File>), StartError> {
    let expected = locate(config)?;
    let (present, missing): (Vec<_>, Vec<_>) = expected.directories().partition(|dir| dir.exists());
    let mut locks = present.iter().map(|dir| lock(dir)).collect::<Result<Vec<_>, _>>()?;
    store::check_directories(&expected)?;
    missing.iter().try_for_each(|dir| create(dir))?;
    // Only now can it be seen whether two paths lead to one directory.
    let files = locate(config)?;
    for dir in files.directories().filter(|dir| !present.contains(dir)) {
        locks.push(lock(dir)?);
    }
    Ok((files, locks))
}

fn locate(config: &Config) -> Result<Files, StoreError> {
    let [snapshot_dir, log_dir] = [&config.data_dir, &config.log_dir].map(|parent| {
        let dir = parent.join(SUBDIRECTORY);
        let found = if dir.exists() { dir.canonicalize() } else { std::path::absolute(&dir) };
        found.doing("find", &dir)
    });
    Ok(Files { disk: Arc::new(OsDisk), snapshot_dir: snapshot_dir?, log_dir: log_dir? })
}

/// On the very first start, takes over the data of a ZooKeeper that used the same directories.
/// The result appears all at once, so an import that is cut short is simply done again.
pub fn import_zookeeper(config: &Config, files: &Files) -> Result<(), StartError> {
    let [dir, log_dir] =
        [&config.data_dir, &config.log_dir].map(|dir| dir.join(zookeeper::SUBDIRECTORY));
    if !store::is_blank(files)? {
        if last_change(&log_dir).max(last_change(&dir))
            > last_change(&files.log_dir).max(last_change(&files.snapshot_dir))
        {
            tracing::warn!(
                "ZooKeeper's files in {} are newer than Ringkeeper's, and are not used; to import \
                 them, stop and move the {SUBDIRECTORY} directories in dataDir and dataLogDir away",
                dir.display()
            );
        }
        return Ok(());
    }
    let source = Source::list(&OsDisk, &dir, &log_dir)?;
    if source.is_empty() {
        return Ok(());
    }
    if !source.has_logs() {
        tracing::warn!("{} holds no log, so only a snapshot is imported", log_dir.display());
    }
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

/// Only for a warning, so what cannot be read does not count.
fn last_change(dir: &Path) -> Option<SystemTime> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    entries.flat_map(|entry| entry.metadata()?.modified()).max()
}

/// Flushes each directory that gains an entry, or a power cut could take the log with its parent.
fn create(dir: &Path) -> Result<(), StoreError> {
    let missing = dir.ancestors().take_while(|ancestor| !ancestor.exists()).count();
    fs::create_dir_all(dir).doing("create", dir)?;
    for changed in dir.ancestors().skip(1).take(missing) {
        OsDisk.sync_dir(changed).doing("flush", changed)?;
    }
    Ok(())
}

/// Locks the directory itself, so there is no lock file for anyone to delete.
fn lock(dir: &Path) -> Result<File, StartError> {
    let handle = File::open(dir).doing("open", dir)?;
    match retry_while_busy(io::ErrorKind::WouldBlock, || handle.try_lock().map_err(Into::into)) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
            Err(StartError::Locked { dir: dir.into() })
        }
        outcome => Ok(outcome.doing("lock", dir).map(|()| handle)?),
    }
}
