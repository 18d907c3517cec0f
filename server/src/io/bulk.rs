//! The only module that names glommio: snapshots and spare segments, as direct, paced streams.
//!
//! They bypass the page cache, so they push nothing out of it, and the log's flush never waits for
//! a burst of their dirty pages. Each thread that uses a [`DirectDisk`] gets an executor of its own.

use std::cell::Cell;
use std::io::{self, Read};
use std::path::Path;
use std::rc::Rc;
use std::time::{Duration, Instant};

use glommio::io::{DmaFile, OpenOptions, ReadResult};
use glommio::{LocalExecutor, LocalExecutorBuilder, Placement};
use ringkeeper_storage::disk::{BLOCK, Caching, Disk, DiskFile, Metadata, OsDisk, Volume};
use ringkeeper_storage::files::Files;

/// A commit can queue behind one request of this size.
const STEP_BYTES: usize = 128 << 10;
/// A commit's flush also empties the disk's own cache, so a stream leaves little in that.
const MAX_UNFLUSHED_BYTES: u64 = 4 << 20;
/// glommio's smallest, so that it needs little lockable memory.
const IO_MEMORY_BYTES: usize = 64 << 10;
/// glommio-ng 0.12 can park with a task that is ready to run, if a timer completes just before.
/// So nothing here sets one, and a single task has no use for the preemption timer.
const NEVER_PREEMPT: Duration = Duration::from_secs(365 * 24 * 3600);

thread_local! {
    static EXECUTOR: Result<Rc<LocalExecutor>, String> = LocalExecutorBuilder::new(Placement::Unbound)
        .io_memory(IO_MEMORY_BYTES)
        .preempt_timer(NEVER_PREEMPT)
        .make()
        .map(Rc::new)
        .map_err(|error| error.to_string());
}

/// The real file system, with large files read and written through glommio. Where an executor or
/// direct I/O is refused after all, it is an [`OsDisk`].
pub(super) struct DirectDisk;

impl DirectDisk {
    /// Says why glommio cannot run here.
    pub fn new(files: &Files) -> Result<Self, String> {
        for dir in files.directories() {
            // glommio panics if it may not look the device up.
            let device = OsDisk.volume(dir).map_err(|error| error.to_string())?.device;
            let (major, minor) = (rustix::fs::major(device), rustix::fs::minor(device));
            match std::fs::canonicalize(format!("/sys/dev/block/{major}:{minor}")) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    return Err(format!("cannot read /sys: {error}"));
                }
                _ => {}
            }
        }
        let trial = std::thread::Builder::new().spawn(|| EXECUTOR.with(|it| it.clone().map(drop)));
        trial.map_err(|error| error.to_string())?.join().expect("a panic ends the process")?;
        Ok(DirectDisk)
    }
}

/// An open file with its thread's executor.
struct Direct {
    executor: Rc<LocalExecutor>,
    /// `None` only while it is dropped.
    file: Option<DmaFile>,
    rests_until: Cell<Instant>,
}

impl Direct {
    fn open(path: &Path, options: &OpenOptions) -> Option<Self> {
        let executor = EXECUTOR.with(Clone::clone).ok()?;
        let file = executor.run(options.dma_open(path)).ok()?;
        Some(Direct { executor, file: Some(file), rests_until: Instant::now().into() })
            .filter(|it| it.file().alignment() <= BLOCK as u64)
    }

    fn file(&self) -> &DmaFile {
        self.file.as_ref().expect("it is open")
    }

    /// The disk then rests for as long as the request took, which leaves it to the log half the
    /// time. The caller's own work counts as rest.
    fn paced<T>(&self, request: impl Future<Output = io::Result<T>>) -> io::Result<T> {
        std::thread::sleep(self.rests_until.get().saturating_duration_since(Instant::now()));
        let began = Instant::now();
        self.executor
            .run(request)
            .inspect(|_| self.rests_until.set(Instant::now() + began.elapsed()))
    }
}

impl Drop for Direct {
    /// At once, since a deleted file's space is freed only when it is closed.
    fn drop(&mut self) {
        self.file.take().into_iter().for_each(|file| _ = self.executor.run(file.close()));
    }
}

/// Writes a file from its start to its end.
struct Writer {
    direct: Direct,
    /// Whether its caller chooses the size of each request, and must not be slowed.
    is_urgent: bool,
    /// What follows the `written` bytes.
    pending: Vec<u8>,
    written: u64,
    flushed: u64,
}

impl Writer {
    /// Writes the first `length` pending bytes, with zeros up to the end of a block.
    fn write(&self, length: usize) -> io::Result<()> {
        let (file, padded) = (self.direct.file(), length.next_multiple_of(BLOCK));
        let request = async {
            let mut buffer = file.alloc_dma_buffer(padded);
            buffer.as_bytes_mut()[..length].copy_from_slice(&self.pending[..length]);
            buffer.as_bytes_mut()[length..].fill(0);
            let is_whole = file.write_at(buffer, self.written).await.map_err(cause)? == padded;
            is_whole.then_some(()).ok_or(io::ErrorKind::StorageFull.into())
        };
        if self.is_urgent { self.direct.executor.run(request) } else { self.direct.paced(request) }
    }
}

impl DiskFile for Writer {
    fn write_at(&mut self, mut bytes: &[u8], offset: u64) -> io::Result<()> {
        assert_eq!(offset, self.written + self.pending.len() as u64, "a stream goes in order");
        let step = if self.is_urgent { bytes.len().next_multiple_of(BLOCK) } else { STEP_BYTES };
        while let Some(part) = bytes.split_off(..step - self.pending.len()).filter(|_| step != 0) {
            self.pending.extend_from_slice(part);
            self.write(step)?;
            self.pending.clear();
            self.written += step as u64;
            if !self.is_urgent && self.written - self.flushed >= MAX_UNFLUSHED_BYTES {
                self.sync()?;
            }
        }
        self.pending.extend_from_slice(bytes);
        Ok(())
    }

    fn truncate(&mut self, length: u64) -> io::Result<()> {
        self.direct.executor.run(self.direct.file().truncate(length)).map_err(cause)
    }

    fn sync(&mut self) -> io::Result<()> {
        if !self.pending.is_empty() {
            self.write(self.pending.len())?;
            self.truncate(self.written + self.pending.len() as u64)?;
        }
        self.flushed = self.written;
        self.direct.executor.run(self.direct.file().fdatasync()).map_err(cause)
    }
}

/// Reads a file from its start.
struct Reader {
    direct: Direct,
    /// The last step, with how much of it has been taken.
    step: Option<(ReadResult, usize)>,
    offset: u64,
}

impl Read for Reader {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        // A short step has reached the end of the file.
        if self.step.as_ref().is_none_or(|&(_, taken)| taken == STEP_BYTES) {
            let request =
                async { self.direct.file().read_at_aligned(self.offset, STEP_BYTES).await };
            self.step = Some((self.direct.paced(async { request.await.map_err(cause) })?, 0));
            self.offset += STEP_BYTES as u64;
        }
        let Some((bytes, taken)) = &mut self.step else { return Ok(0) };
        (&bytes[*taken..]).read(into).inspect(|count| *taken += count)
    }
}

/// Without the path that glommio adds, since every caller names that.
fn cause(error: glommio::GlommioError<()>) -> io::Error {
    error.raw_os_error().map_or_else(|| error.into(), io::Error::from_raw_os_error)
}

impl Disk for DirectDisk {
    fn read(&self, path: &Path) -> io::Result<Box<dyn Read>> {
        let is_large = OsDisk.metadata(path)?.length > STEP_BYTES as u64;
        match is_large.then(|| Direct::open(path, OpenOptions::new().read(true))).flatten() {
            Some(direct) => Ok(Box::new(Reader { direct, step: None, offset: 0 })),
            None => OsDisk.read(path),
        }
    }

    fn create(&self, path: &Path, caching: Caching) -> io::Result<Box<dyn DiskFile>> {
        let (plain, is_urgent) = (OsDisk.create(path, caching)?, caching == Caching::Direct);
        let open = || Direct::open(path, OpenOptions::new().write(true));
        Ok(match (caching != Caching::Buffered).then(open).flatten() {
            Some(direct) => {
                Box::new(Writer { direct, is_urgent, pending: Vec::new(), written: 0, flushed: 0 })
            }
            None => plain,
        })
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        OsDisk.list(dir)
    }

    fn metadata(&self, path: &Path) -> io::Result<Metadata> {
        OsDisk.metadata(path)
    }

    fn volume(&self, dir: &Path) -> io::Result<Volume> {
        OsDisk.volume(dir)
    }

    fn is_private(&self, path: &Path) -> io::Result<bool> {
        OsDisk.is_private(path)
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        OsDisk.open(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        OsDisk.rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        OsDisk.remove(path)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        OsDisk.sync_dir(dir)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_of_any_length_reads_back_as_it_was_written() {
        let (dir, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
        let path = dir.path().join("stream");
        for length in [0, 1, BLOCK, STEP_BYTES, 2 * STEP_BYTES, 3 * STEP_BYTES + 17, (5 << 20) + 1]
        {
            let bytes: Vec<u8> = std::iter::repeat_with(|| rng.u8(..)).take(length).collect();
            let (mut file, mut offset) = (DirectDisk.create(&path, Caching::Stream).unwrap(), 0);
            while offset < length {
                let part = &bytes[offset..length.min(offset + rng.usize(..3 * STEP_BYTES))];
                file.write_at(part, offset as u64).unwrap();
                offset += part.len();
            }
            file.sync().unwrap();
            let mut read = Vec::new();
            DirectDisk.read(&path).unwrap().read_to_end(&mut read).unwrap();
            assert!(read == bytes && std::fs::read(&path).unwrap() == bytes, "{length} bytes");
        }
    }
}
