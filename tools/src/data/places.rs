//! The directories that the data programs read, and those that they make.

use std::fs::{self, File, Permissions, TryLockError};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ringkeeper_storage::disk::{Disk, OsDisk};
use ringkeeper_storage::error::Doing;
use ringkeeper_storage::files::{Files, SUBDIRECTORY};
use ringkeeper_storage::snapshot::{self, Encoder};
use ringkeeper_storage::{State, store};
use tempfile::TempDir;

use crate::failure::{Failure, Outcome};

/// Begins the name of a file or directory until it is whole.
pub const PARTIAL_PREFIX: &str = ".rkcli-partial-";

/// The subdirectory that holds the files, unless `dir` is that subdirectory already.
pub fn inner(dir: &Path, name: &str) -> Outcome<PathBuf> {
    let names = OsDisk.list(dir).map_err(|error| {
        Failure::new(format!("Cannot read the directory {}: {error}", dir.display()))
    })?;
    Ok(if names.iter().any(|one| one == name) { dir.join(name) } else { dir.into() })
}

/// A server's files, by its `dataDir` and `dataLogDir`.
pub fn files_in([dir, log_dir]: [&Path; 2]) -> Outcome<Files> {
    let (snapshot_dir, log_dir) = (inner(dir, SUBDIRECTORY)?, inner(log_dir, SUBDIRECTORY)?);
    let files = Files { disk: Arc::new(OsDisk), snapshot_dir, log_dir };
    let why = if store::is_blank(&files)? {
        "holds none of Ringkeeper's files; name a server's dataDir"
    } else if files.segments()?.is_empty() && !store::holds_new_base(&files)? {
        "holds no log; name the server's dataLogDir with --log-dir. If the log is lost, pass the \
         newest snapshot to rkcli restore"
    } else {
        return Ok(files);
    };
    Err(Failure::new(format!("{} {why}", files.log_dir.display())))
}

/// The files of a server that does not run, and cannot start meanwhile.
pub struct Stopped {
    pub files: Files,
    _lock: File,
}

impl Stopped {
    pub fn lock(dirs: [&Path; 2]) -> Outcome<Self> {
        Stopped::hold(files_in(dirs)?)
    }

    pub fn hold(files: Files) -> Outcome<Self> {
        let dir = &files.snapshot_dir;
        let lock = File::open(dir).doing("open", dir)?;
        match lock.try_lock_shared() {
            Err(TryLockError::WouldBlock) => Err(Failure::new(format!(
                "{} is in use by a running server; stop it first, or work on a backup",
                dir.display()
            ))),
            outcome => {
                outcome.map_err(Into::into).doing("lock", dir)?;
                Ok(Stopped { files, _lock: lock })
            }
        }
    }

    /// The state with every write that the server may have acknowledged.
    pub fn state(&self) -> Outcome<State> {
        let state = match store::read(&self.files)? {
            Some(found) if found.summary.last.index == 0 => None,
            Some(found) => Some(found.into_latest(&self.files)?),
            None => store::new_base(&self.files)?,
        };
        let dir = self.files.snapshot_dir.display();
        state.ok_or_else(|| Failure::new(format!("{dir} holds no data yet; use another member's")))
    }
}

/// A data directory that is made under another name and then renamed, so that a server finds
/// either all of it or nothing. The directory may exist already, as a mount point does.
pub struct Destination {
    pub files: Files,
    partial: TempDir,
    target: PathBuf,
}

impl Destination {
    pub fn for_ringkeeper(dir: &Path, sources: &[&Path]) -> Outcome<Self> {
        Destination::new(dir, SUBDIRECTORY, sources)
    }

    pub fn new(given: &Path, subdirectory: &str, sources: &[&Path]) -> Outcome<Self> {
        let wanted = std::path::absolute(given).doing("find", given)?.join(subdirectory);
        let missing = wanted.ancestors().take_while(|one| one.symlink_metadata().is_err());
        let Some((target, parent)) = missing.last().and_then(|top| Some((top, top.parent()?)))
        else {
            let why = "exists already; move it away, or name a new directory";
            return Err(Failure::new(format!("{} {why}", wanted.display())));
        };
        let real_parent = parent.canonicalize().doing("find", parent)?;
        let holds_it =
            |source: &&&Path| source.canonicalize().is_ok_and(|one| real_parent.starts_with(one));
        if let Some(source) = sources.iter().find(holds_it) {
            return Err(Failure::new(format!(
                "{} lies in {}, which must not change; name a directory outside it",
                given.display(),
                source.display()
            )));
        }
        let mut builder = tempfile::Builder::new();
        builder.prefix(PARTIAL_PREFIX).permissions(Permissions::from_mode(0o777));
        let partial = builder.tempdir_in(parent).doing("create a directory in", parent)?;
        let dir = partial.path().join(wanted.strip_prefix(target).expect("it is an ancestor"));
        fs::create_dir_all(&dir).doing("create", &dir)?;
        let files = Files { disk: Arc::new(OsDisk), snapshot_dir: dir.clone(), log_dir: dir };
        Ok(Destination { files, partial, target: target.into() })
    }

    pub fn put_base(self, base: &State) -> Outcome<()> {
        tracing::info!("writing {} nodes", base.tree().totals().nodes);
        snapshot::save(&self.files, Encoder::new(base))?;
        self.finish()
    }

    pub fn finish(mut self) -> Outcome<()> {
        let partial = self.partial.path();
        for dir in self.files.snapshot_dir.ancestors().take_while(|dir| dir.starts_with(partial)) {
            OsDisk.sync_dir(dir).doing("flush", dir)?;
        }
        fs::rename(partial, &self.target).doing("create", &self.target)?;
        self.partial.disable_cleanup(true);
        let parent = self.target.parent().expect("it was made in one");
        Ok(OsDisk.sync_dir(parent).doing("flush", parent)?)
    }
}
