//! The log's back end for hosts that forbid io_uring: a thread that writes and flushes.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use crossbeam_channel::{Receiver, Sender, bounded};
use ringkeeper_storage::StoreError;
use ringkeeper_storage::disk::open_direct;
use ringkeeper_storage::error::Doing;
use ringkeeper_storage::files::Files;
use ringkeeper_storage::log::GroupWrite;

use super::linux::Inbox;
use super::workers::{LogBackend, spawn};

/// The segment that is being written, kept open from one group to the next.
pub(super) struct OpenSegment {
    files: Files,
    open: Option<(u64, File, PathBuf)>,
}

impl OpenSegment {
    pub fn new(files: Files) -> Self {
        OpenSegment { files, open: None }
    }

    pub fn get(&mut self, id: u64) -> Result<(&File, &PathBuf), StoreError> {
        if self.open.as_ref().is_none_or(|open| open.0 != id) {
            let path = self.files.segment(id);
            self.open = Some((id, open_direct(&path).doing("open", &path)?, path));
        }
        let (_, file, path) = self.open.as_ref().expect("it has just been opened");
        Ok((file, path))
    }
}

/// The first core's end of the thread.
pub(super) struct Flusher {
    writes: Sender<GroupWrite>,
    outcomes: Receiver<Result<GroupWrite, StoreError>>,
}

impl Flusher {
    pub fn spawn(files: Files, core: Inbox) -> io::Result<Self> {
        let ((writes, groups), (done, outcomes)) = (bounded::<GroupWrite>(1), bounded(1));
        let mut segment = OpenSegment::new(files);
        spawn("log", move || {
            for group in groups {
                let outcome = segment.get(group.segment).and_then(|(file, path)| {
                    file.write_all_at(&group.bytes, group.offset).doing("write", path)?;
                    file.sync_data().doing("flush", path)
                });
                // It fails only once the core has gone, and the process is ending.
                let _ = done.send(outcome.map(|()| group));
                core.wake();
            }
        })?;
        Ok(Flusher { writes, outcomes })
    }
}

impl LogBackend for Flusher {
    fn submit(&mut self, write: GroupWrite) -> Result<(), StoreError> {
        assert!(self.writes.try_send(write).is_ok(), "the log writes one group at a time");
        Ok(())
    }

    fn completed(&mut self) -> Result<Option<GroupWrite>, StoreError> {
        self.outcomes.try_recv().ok().transpose()
    }
}
