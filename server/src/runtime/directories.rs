//! Making and locking the data directories.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ringkeeper_storage::StoreError;
use ringkeeper_storage::disk::{Disk, OsDisk};
use ringkeeper_storage::error::Doing;
use ringkeeper_storage::files::Files;

use super::listen::retry_while_busy;
use crate::config::Config;
use crate::startup::{SUBDIRECTORY, StartError};

const ZOOKEEPER_SUBDIRECTORY: &str = "version-2";

/// Returns the directories, and the locks that keep other servers out of them.
pub fn claim(config: &Config) -> Result<(Files, Vec<File>), StartError> {
    refuse_zookeeper_data(config)?;
    let (snapshot_dir, log_dir) = (create(&config.data_dir)?, create(&config.log_dir)?);
    let mut dirs = vec![&snapshot_dir, &log_dir];
    dirs.dedup();
    let locks = dirs.into_iter().map(|dir| lock(dir)).collect::<Result<_, _>>()?;
    Ok((Files { disk: Arc::new(OsDisk), snapshot_dir, log_dir }, locks))
}

fn refuse_zookeeper_data(config: &Config) -> Result<(), StartError> {
    let holds = |dir: PathBuf, prefixes: &[&str]| match OsDisk.list(&dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        names => Ok::<_, StoreError>(
            names
                .doing("list", &dir)?
                .iter()
                .any(|name| prefixes.iter().any(|prefix| name.starts_with(prefix))),
        ),
    };
    for dir in [&config.data_dir, &config.log_dir].map(|dir| dir.join(ZOOKEEPER_SUBDIRECTORY)) {
        if holds(dir.clone(), &["log.", "snapshot."])?
            && !holds(config.log_dir.join(SUBDIRECTORY), &["log-"])?
        {
            return Err(StartError::ZooKeeperData { dir });
        }
    }
    Ok(())
}

/// Flushes each directory that gains an entry, or a power cut could take the log with its parent.
fn create(parent: &Path) -> Result<PathBuf, StoreError> {
    let dir = std::path::absolute(parent.join(SUBDIRECTORY)).doing("find", parent)?;
    let missing = dir.ancestors().take_while(|ancestor| !ancestor.exists()).count();
    fs::create_dir_all(&dir).doing("create", &dir)?;
    for changed in dir.ancestors().skip(1).take(missing) {
        OsDisk.sync_dir(changed).doing("flush", changed)?;
    }
    dir.canonicalize().doing("find", &dir)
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
