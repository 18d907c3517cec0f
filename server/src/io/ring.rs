//! The log's own io_uring: one write, linked to one flush, at a time.

use std::io;
use std::os::fd::AsRawFd;

use io_uring::{IoUring, Probe, opcode, squeue, types};
use mio::unix::SourceFd;
use mio::{Interest, Registry};
use ringkeeper_storage::StoreError;
use ringkeeper_storage::error::Doing;
use ringkeeper_storage::files::Files;
use ringkeeper_storage::log::GroupWrite;

use super::flusher::OpenSegment;
use super::linux::WAKE_UP;
use super::workers::LogBackend;

const WRITE: u64 = 0;
const FLUSH: u64 = 1;

/// The first core submits to it, and reaps from it, itself.
pub(super) struct LogRing {
    ring: IoUring,
    segment: OpenSegment,
    /// Its bytes belong to the kernel until both completions have come.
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
        Ok(LogRing { ring, segment: OpenSegment::new(files), in_flight: None })
    }
}

impl LogBackend for LogRing {
    fn submit(&mut self, write: GroupWrite) -> Result<(), StoreError> {
        assert!(self.in_flight.is_none(), "the log writes one group at a time");
        let (file, path) = self.segment.get(write.segment)?;
        let (fd, write) = (types::Fd(file.as_raw_fd()), self.in_flight.insert(write));
        let writing = opcode::Write::new(fd, write.bytes.as_ptr(), write.bytes.len() as u32);
        let flushing = opcode::Fsync::new(fd).flags(types::FsyncFlags::DATASYNC);
        let linked = [
            writing.offset(write.offset).build().flags(squeue::Flags::IO_LINK).user_data(WRITE),
            flushing.build().user_data(FLUSH),
        ];
        // SAFETY: the buffer stays in `in_flight` and the file in `segment` until both have
        // completed. If this is dropped before then, it leaks the buffer.
        unsafe { self.ring.submission().push_multiple(&linked) }.expect("the ring is empty");
        self.ring.submit().map(drop).doing("write", path)
    }

    fn completed(&mut self) -> Result<Option<GroupWrite>, StoreError> {
        let Some(write) = &self.in_flight else { return Ok(None) };
        for completion in self.ring.completion() {
            let (step, result) = (completion.user_data(), completion.result());
            let error = match usize::try_from(result) {
                Err(_) => io::Error::from_raw_os_error(-result),
                Ok(_) if step == FLUSH => return Ok(self.in_flight.take()),
                Ok(count) if count == write.bytes.len() => continue,
                Ok(_) => {
                    io::Error::new(io::ErrorKind::StorageFull, "only part of a group was written")
                }
            };
            let action = if step == WRITE { "write" } else { "flush" };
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
