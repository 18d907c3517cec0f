//! Taking over the data of a ZooKeeper that used the same directories.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use ringkeeper_protocol::Zxid;

use super::{ImportError, Imported, Progress, Source, StopFile};
use crate::files::{Files, SUBDIRECTORY};
use crate::log::Summary;
use crate::membership::DiskId;
use crate::snapshot::{self, Encoder};
use crate::{State, StoreError, store};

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
    #[error(
        "a cluster has gone on from ZooKeeper's data, as {path} shows, so it would be stale as a \
         standalone server's. Put back the server.N lines, or delete that file to import it anyway"
    )]
    Superseded { path: PathBuf },
    #[error(
        "{0}. That file keeps a rolled-back ZooKeeper from serving stale data, so give this user \
         the version-2 directory"
    )]
    CannotStop(StoreError),
}

/// The directories of a ZooKeeper that may have run here before.
pub struct Predecessor<'a> {
    files: &'a Files,
    dir: PathBuf,
    log_dir: PathBuf,
}

impl<'a> Predecessor<'a> {
    pub fn new(data_dir: &Path, log_dir: &Path, files: &'a Files) -> Self {
        let [dir, log_dir] = [data_dir, log_dir].map(|dir| dir.join(super::SUBDIRECTORY));
        Predecessor { files, dir, log_dir }
    }

    fn source(&self) -> Result<Source<'_>, ImportError> {
        Source::list(&*self.files.disk, &self.dir, &self.log_dir)
    }

    fn stop_file(&self) -> StopFile<'_> {
        StopFile { files: self.files, log_dir: &self.log_dir }
    }

    /// For a standalone server: imports on the very first start, and later checks. The result
    /// appears all at once, so an import that is cut short is simply done again. Returns the
    /// base that it has just stored.
    pub fn take_over_alone(&self) -> Result<Option<State>, Refusal> {
        let mut base = None;
        if !store::is_blank(self.files)? {
            self.check()?;
        } else if self.stop_file().read()?.is_some() {
            return Err(Refusal::Superseded { path: self.stop_file().path() });
        } else if !self.source()?.is_empty() {
            snapshot::save(self.files, Encoder::new(base.insert(self.import()?.base)))?;
        }
        self.record_progress().map(|()| base)
    }

    /// For a member: returns ZooKeeper's data for as long as a cluster may yet begin with it, and
    /// otherwise checks. That is kept only in memory, since another member's may win.
    pub fn inherit(
        &self,
        summary: &mut Summary,
        rng: &mut Rng,
    ) -> Result<Option<Imported>, Refusal> {
        let Summary { enrolment, last, .. } = summary;
        let stopped = self.stop_file().read()?;
        let is_heir = last.index == 0
            && !self.source()?.is_empty()
            && !store::was_discarded(self.files)?
            && stopped.map_or(enrolment.founding.is_none(), |heir| heir == Some(enrolment.disk));
        if is_heir && stopped.is_none() {
            // ZooKeeper may have run since an earlier offer, which must not be taken for this one.
            enrolment.disk = enrolment.disk.renewed(rng);
        } else if !is_heir && stopped.is_none() {
            self.check()?;
        }
        is_heir.then(|| self.import()).transpose()
    }

    /// Must follow [`Self::inherit`], once the log has begun and before any peer is told of it.
    pub fn keep_stopped(&self, heir: Option<DiskId>) -> Result<(), Refusal> {
        if self.source()?.has_logs() && self.stop_file().read()?.is_none() {
            match self.stop_file().write(heir).map_err(Refusal::CannotStop) {
                Err(refusal) if heir.is_none() => tracing::warn!("{refusal}"),
                outcome => outcome?,
            }
        }
        self.record_progress()
    }

    fn import(&self) -> Result<Imported, Refusal> {
        let (source, dir) = (self.source()?, self.dir.clone());
        if !source.has_logs() {
            return Err(Refusal::NoZooKeeperLog { dir, log_dir: self.log_dir.clone() });
        }
        let imported = source.import(true)?;
        let Imported { base, digest, is_digest_checked, .. } = &imported;
        tracing::info!(
            "imported {} nodes and {} sessions from {}, up to zxid {}, with the {} digest {digest}",
            base.tree().totals().nodes,
            base.sessions().count(),
            dir.display(),
            base.zxid(),
            if *is_digest_checked { "checked" } else { "unchecked" }
        );
        Ok(imported)
    }

    fn changed_ns(&self) -> i64 {
        latest([&self.dir, &self.log_dir], status_change)
    }

    /// Refuses if ZooKeeper has gone on since Ringkeeper began beside it.
    pub fn check(&self) -> Result<(), Refusal> {
        let (source, files, known) = (self.source()?, self.files, Progress::read(self.files)?);
        if source.is_empty() || known.is_some_and(|known| known.changed_ns == self.changed_ns()) {
            return Ok(());
        }
        let last = source.last_zxid()?;
        let is_written_later = latest([&self.dir, &self.log_dir], modification)
            > latest([&files.snapshot_dir, &files.log_dir], modification);
        let has_gone_on = match known.map(|known| known.last_zxid) {
            // A lower zxid is either another ZooKeeper's, or what a tidying operator has left.
            Some(known) => last.0 > known || (last.0 < known && is_written_later),
            None => store::new_base(files)?.map_or(is_written_later, |base| last > base.zxid()),
        };
        match has_gone_on {
            true => Err(Refusal::NewerZooKeeper { dir: self.dir.clone(), last }),
            false => Ok(()),
        }
    }

    fn record_progress(&self) -> Result<(), Refusal> {
        let (source, changed_ns) = (self.source()?, self.changed_ns());
        let is_current = |known: Progress| source.is_empty() || known.changed_ns == changed_ns;
        if Progress::read(self.files)?.is_some_and(is_current) {
            return Ok(());
        }
        match (Progress { last_zxid: source.last_zxid()?.0, changed_ns }).write(self.files) {
            // The start may yet free the disk, and the next one looks again.
            Err(error) if error.is_out_of_space() => Ok(()),
            outcome => Ok(outcome?),
        }
    }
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
