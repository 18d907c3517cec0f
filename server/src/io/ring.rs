//! The log's own io_uring: one write and its flush at a time.

use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use io_uring::{IoUring, Probe, opcode, squeue, types};
use mio::unix::SourceFd;
use mio::{Interest, Registry};
use ringkeeper_storage::StoreError;
use ringkeeper_storage::error::Doing;
use ringkeeper_storage::files::Files;
use ringkeeper_storage::log::GroupWrite;
use rustix::fs::FsWord;
use rustix::io::ReadWriteFlags;

use super::flusher::OpenSegment;
use super::linux::WAKE_UP;
use super::workers::LogBackend;

/// The steps of a group.
const WRITE: u64 = 0;
const FLUSH: u64 = 1;
const FLUSHING_WRITE: u64 = 2;

/// Whether a write with `RWF_DSYNC` is known to be as durable as one with `fdatasync` after it.
/// That saves a hop through a kernel thread, but FUSE for one leaves the flag to its daemon.
fn flushes_in_one_step(dir: &Path) -> bool {
    const EXT4: FsWord = 0xef53;
    const XFS: FsWord = 0x5846_5342;
    rustix::fs::statfs(dir).is_ok_and(|it| [EXT4, XFS].contains(&it.f_type))
}

/// The first core submits to it, and reaps from it, itself.
pub(super) struct LogRing {
    ring: IoUring,
    segment: OpenSegment,
    flushes_in_one_step: bool,
    /// Its bytes belong to the kernel until its last step has completed.
    in_flight: Option<GroupWrite>,
}

impl LogRing {
    /// Tries each of the three system calls, since a filter may allow only some.
    pub fn new(files: Files, poller: &Registry) -> io::Result<Self> {
        let (ring, mut probe) = (IoUring::new(4)?, Probe::new());
        ring.submitter().register_probe(&mut probe)?;
        ring.submit()?;
        if !probe.is_supported(opcode::Write::CODE) {
            return Err(io::ErrorKind::Unsupported.into());
        }
        // The ring becomes readable when it has a completion.
        poller.register(&mut SourceFd(&ring.as_raw_fd()), WAKE_UP, Interest::READABLE)?;
        let flushes_in_one_step = flushes_in_one_step(&files.log_dir);
        Ok(LogRing { ring, segment: OpenSegment::new(files), flushes_in_one_step, in_flight: None })
    }
}

impl LogBackend for LogRing {
    fn submit(&mut self, write: GroupWrite) -> Result<(), StoreError> {
        assert!(self.in_flight.is_none(), "the log writes one group at a time");
        let (file, path) = self.segment.get(write.segment)?;
        let (fd, write) = (types::Fd(file.as_raw_fd()), self.in_flight.insert(write));
        let writing = opcode::Write::new(fd, write.bytes.as_ptr(), write.bytes.len() as u32);
        let writing = writing.offset(write.offset);
        let steps: &[_] = match self.flushes_in_one_step {
            true => &[writing
                .rw_flags(ReadWriteFlags::DSYNC.bits() as _)
                .build()
                .user_data(FLUSHING_WRITE)],
            false => &[
                writing.build().flags(squeue::Flags::IO_LINK).user_data(WRITE),
                opcode::Fsync::new(fd).flags(types::FsyncFlags::DATASYNC).build().user_data(FLUSH),
            ],
        };
        // SAFETY: the buffer stays in `in_flight` and the file in `segment` until all have
        // completed. If this is dropped before then, it leaks the buffer.
        unsafe { self.ring.submission().push_multiple(steps) }.expect("the ring is empty");
        self.ring.submit().map(drop).doing("write", path)
    }

    fn completed(&mut self) -> Result<Option<GroupWrite>, StoreError> {
        let Some(write) = &self.in_flight else { return Ok(None) };
        for completion in self.ring.completion() {
            let (step, result) = (completion.user_data(), completion.result());
            let error = match usize::try_from(result) {
                Err(_) => io::Error::from_raw_os_error(-result),
                Ok(_) if step == FLUSH => return Ok(self.in_flight.take()),
                Ok(count) if count != write.bytes.len() => {
                    io::Error::new(io::ErrorKind::StorageFull, "only part of a group was written")
                }
                Ok(_) if step == WRITE => continue,
                Ok(_) => return Ok(self.in_flight.take()),
            };
            let action = if step == FLUSH { "flush" } else { "write" };
            return Err(error).doing(action, self.segment.get(write.segment)?.1);
        }
        Ok(None)
    }
}

impl Drop for LogRing {
    fn drop(&mut self) {
        std::mem::forget(self.in_flight.take());
    }
}
