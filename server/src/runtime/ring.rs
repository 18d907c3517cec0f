//! The log's own io_uring: one write, linked to one flush, at a time.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, RawFd};

use io_uring::{IoUring, opcode, squeue, types};
use ringkeeper_storage::StoreError;
use ringkeeper_storage::disk::open_direct;
use ringkeeper_storage::error::Doing;
use ringkeeper_storage::files::Files;
use ringkeeper_storage::log::GroupWrite;

const WRITE: u64 = 0;
const FLUSH: u64 = 1;

pub struct LogRing {
    ring: IoUring,
    segment: Option<(u64, File)>,
    /// Its bytes belong to the kernel until both completions have come.
    in_flight: Option<GroupWrite>,
}

impl LogRing {
    pub fn new() -> io::Result<Self> {
        Ok(LogRing { ring: IoUring::new(4)?, segment: None, in_flight: None })
    }

    /// Becomes readable when there is a completion.
    pub fn fd(&self) -> RawFd {
        self.ring.as_raw_fd()
    }

    pub fn submit(&mut self, write: GroupWrite, files: &Files) -> Result<(), StoreError> {
        assert!(self.in_flight.is_none(), "the log writes one group at a time");
        let id = write.segment;
        let (_, file) = match &mut self.segment {
            Some(open) if open.0 == id => open,
            other => other
                .insert((id, open_direct(&files.segment(id)).doing("open", &files.segment(id))?)),
        };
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
        self.ring.submit().map(drop).or_else(|error| Err(error).doing("write", &files.segment(id)))
    }

    /// The group, once it is durable. A failed flush cannot be retried, because the kernel may
    /// have dropped the data, so any error must stop the server.
    pub fn completed(&mut self, files: &Files) -> Result<Option<GroupWrite>, StoreError> {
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
            return Err(error).doing(
                if step == WRITE { "write" } else { "flush" },
                &files.segment(write.segment),
            );
        }
        Ok(None)
    }
}

impl Drop for LogRing {
    fn drop(&mut self) {
        std::mem::forget(self.in_flight.take());
    }
}
