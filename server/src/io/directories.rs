//! Making and locking the data directories.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::Arc;

use ringkeeper_storage::disk::{Disk, OsDisk};
use ringkeeper_storage::error::Doing;
use ringkeeper_storage::files::{Files, SUBDIRECTORY};
use ringkeeper_storage::{StoreError, store, zookeeper};

use super::listen::retry_while_busy;
use crate::config::Config;
use crate::startup::StartError;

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

/// After a refusal, so that `rkcli` can make the directories instead. Only an empty one goes.
pub fn remove_if_empty(files: &Files) {
    files.directories().for_each(|dir| _ = fs::remove_dir(dir));
}

fn locate(config: &Config) -> Result<Files, StoreError> {
    let [snapshot_dir, log_dir] = [&config.data_dir, &config.log_dir].map(|parent| {
        let dir = parent.join(SUBDIRECTORY);
        let found = if dir.exists() { dir.canonicalize() } else { std::path::absolute(&dir) };
        found.doing("find", &dir)
    });
    Ok(Files { disk: Arc::new(OsDisk), snapshot_dir: snapshot_dir?, log_dir: log_dir? })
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

/// Whether a start will load a large tree, be it our own or ZooKeeper's.
pub fn has_large_snapshot(config: &Config) -> bool {
    const LARGE_BYTES: u64 = 8 << 20;
    let dirs = [SUBDIRECTORY, zookeeper::SUBDIRECTORY].map(|name| config.data_dir.join(name));
    let mut files = dirs.iter().flat_map(fs::read_dir).flatten().flatten();
    files.any(|file| {
        file.file_name().to_string_lossy().starts_with("snapshot")
            && file.metadata().is_ok_and(|it| it.len() > LARGE_BYTES)
    })
}
