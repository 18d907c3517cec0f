//! The file that keeps ZooKeeper from starting on data which a cluster has gone on from.
//!
//! ZooKeeper takes it for its newest log, and exits when it cannot read that. So no file of its own
//! has to change, and deleting this one undoes it.

use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use crate::StoreError;
use crate::disk::Caching;
use crate::error::Doing;
use crate::files::Files;
use crate::membership::DiskId;

pub(super) const NAME: &str = "log.7fffffffffffffff";
const HEIR: &str = "Offered by disk ";
const TEXT: &str = "\
Ringkeeper has taken over this directory, and this file keeps ZooKeeper from starting on it.
The data here lacks every change since, so ZooKeeper would hand out the same locks again.
To go back, see rkcli help return-to-zookeeper.
";

/// The one in a `version-2` directory of logs.
pub struct StopFile<'a> {
    pub files: &'a Files,
    pub log_dir: &'a Path,
}

impl StopFile<'_> {
    pub fn path(&self) -> PathBuf {
        self.log_dir.join(NAME)
    }

    /// `None` if there is none. Otherwise, the only disk that may offer ZooKeeper's data, if any.
    pub fn read(&self) -> Result<Option<Option<DiskId>>, StoreError> {
        let (path, mut bytes) = (self.path(), Vec::new());
        match self.files.disk.read(&path).and_then(|it| it.take(4096).read_to_end(&mut bytes)) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            outcome => outcome.doing("read", &path)?,
        };
        let text = String::from_utf8_lossy(&bytes);
        let heir = text.lines().find_map(|line| line.strip_prefix(HEIR)?.parse().ok());
        Ok(Some(heir.map(DiskId)))
    }

    pub(super) fn write(&self, heir: Option<DiskId>) -> Result<(), StoreError> {
        let text =
            format!("{TEXT}{}", heir.map_or(String::new(), |it| format!("{HEIR}{}\n", it.0)));
        self.files
            .publish(&self.path(), Caching::Buffered, |file| file.write_at(text.as_bytes(), 0))
    }

    pub fn remove(&self) -> Result<(), StoreError> {
        self.files.remove(&self.path()).and_then(|()| self.files.sync_dir(self.log_dir))
    }
}
