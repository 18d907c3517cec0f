//! The real file system.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, OFlags, StatxFlags};

use super::{Caching, Disk, DiskFile, FileIdentity, Metadata, Volume};

/// A disk that discards freed blocks makes commits wait meanwhile: 40 ms for a segment at once.
const FREEING_STEP: u64 = 1 << 20;
const FLUSHING_STEP: u64 = 4 << 20;

/// A [`Disk`] by plain system calls.
pub struct OsDisk;

/// Opens an existing file for writing, with `O_DIRECT` if its file system has that.
pub fn open_direct(path: &Path) -> io::Result<File> {
    let direct = OFlags::DIRECT.bits() as i32;
    match OpenOptions::new().write(true).custom_flags(direct).open(path) {
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
            OpenOptions::new().write(true).open(path)
        }
        opened => opened,
    }
}

/// Whether `file` has just so many `names`, and no other descriptor leads to it.
fn is_private(file: &File, names: u64) -> io::Result<bool> {
    const F_SETSIG: i32 = 10;
    // SAFETY: the descriptor is open, and these commands take only an integer.
    let set = |command, value: i32| unsafe { libc::fcntl(file.as_raw_fd(), command, value) } == 0;
    // The kernel grants a write lease only to a file's sole opener. If another comes just then it
    // sends a signal, and the usual one would end this process.
    Ok(file.metadata()?.nlink() == names
        && set(F_SETSIG, libc::SIGURG)
        && set(libc::F_SETLEASE, libc::F_WRLCK)
        && set(libc::F_SETLEASE, libc::F_UNLCK))
}

/// Frees an unlinked file's blocks a few at a time, so that commits get their turns in between.
fn free_gradually(file: &File, former_path: &Path) -> io::Result<()> {
    let steps = file.metadata()?.len() / FREEING_STEP;
    if steps < 2 || !is_private(file, 0)? {
        return Ok(());
    }
    // Otherwise a power cut could bring the name back, on a file that is cut short.
    OsDisk.sync_dir(former_path.parent().unwrap_or(former_path))?;
    (1..steps).rev().try_for_each(|step| file.set_len(step * FREEING_STEP))
}

impl Disk for OsDisk {
    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
    }

    fn read(&self, path: &Path) -> io::Result<Box<dyn Read>> {
        Ok(Box::new(File::open(path)?))
    }

    fn metadata(&self, path: &Path) -> io::Result<Metadata> {
        let wanted = StatxFlags::SIZE | StatxFlags::INO | StatxFlags::BTIME;
        let found = rustix::fs::statx(CWD, path, AtFlags::empty(), wanted)?;
        let born_ns = match found.stx_mask & StatxFlags::BTIME.bits() {
            0 => 0,
            _ => (found.stx_btime.tv_sec as u64)
                .wrapping_mul(1_000_000_000)
                .wrapping_add(found.stx_btime.tv_nsec.into()),
        };
        let identity = FileIdentity { inode: found.stx_ino, born_ns };
        Ok(Metadata { length: found.stx_size, identity })
    }

    fn volume(&self, dir: &Path) -> io::Result<Volume> {
        let found = rustix::fs::statvfs(dir)?;
        // A file system with no set size, such as ramfs, reports no blocks at all.
        let bytes = |blocks: u64| match found.f_blocks {
            0 => u64::MAX,
            _ => blocks.saturating_mul(found.f_frsize),
        };
        Ok(Volume {
            device: fs::metadata(dir)?.dev(),
            total_bytes: bytes(found.f_blocks),
            available_bytes: bytes(found.f_bavail),
        })
    }

    fn is_private(&self, path: &Path) -> io::Result<bool> {
        is_private(&File::options().write(true).open(path)?, 1)
    }

    fn create(&self, path: &Path, caching: Caching) -> io::Result<Box<dyn DiskFile>> {
        // The files hold every node's data, whatever its ACL.
        let file =
            File::options().write(true).create(true).truncate(true).mode(0o640).open(path)?;
        Ok(match caching {
            Caching::Buffered => Box::new(file),
            Caching::Direct => Box::new(open_direct(path)?),
            Caching::Stream => Box::new(Stream { file, flushed: 0 }),
        })
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(File::options().write(true).open(path)?))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let file = File::options().write(true).open(path);
        fs::remove_file(path)?;
        // If this fails, closing the file frees whatever is left.
        let _ = file.and_then(|file| free_gradually(&file, path));
        Ok(())
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        File::open(dir)?.sync_all()
    }
}

impl DiskFile for File {
    fn write_at(&mut self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.write_all_at(bytes, offset)
    }

    fn truncate(&mut self, length: u64) -> io::Result<()> {
        self.set_len(length)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.sync_data()
    }
}

/// Flushing as it goes keeps a large file from holding up a commit's flush for long.
struct Stream {
    file: File,
    flushed: u64,
}

impl DiskFile for Stream {
    fn write_at(&mut self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.file.write_all_at(bytes, offset)?;
        if offset >= self.flushed + FLUSHING_STEP {
            self.flushed = offset;
            self.sync()?;
        }
        Ok(())
    }

    fn truncate(&mut self, length: u64) -> io::Result<()> {
        self.file.set_len(length)
    }

    fn sync(&mut self) -> io::Result<()> {
        self.file.sync_data()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LENGTH: u64 = 5 * FREEING_STEP;

    fn large_file(dir: &Path) -> std::path::PathBuf {
        let path = dir.join("large");
        File::create(&path).unwrap().set_len(LENGTH).unwrap();
        path
    }

    #[test]
    fn a_private_file_is_shrunk_before_it_is_closed() {
        let dir = tempfile::tempdir().unwrap();
        let path = large_file(dir.path());
        let file = File::options().write(true).open(&path).unwrap();
        fs::remove_file(&path).unwrap();
        free_gradually(&file, &path).unwrap();
        assert_eq!(file.metadata().unwrap().len(), FREEING_STEP);
    }

    #[test]
    fn a_file_with_a_reader_or_a_hard_link_is_not_private() {
        let dir = tempfile::tempdir().unwrap();
        let path = large_file(dir.path());
        let reader = File::open(&path).unwrap();
        assert!(!OsDisk.is_private(&path).unwrap());
        drop(reader);
        assert!(OsDisk.is_private(&path).unwrap());
        fs::hard_link(&path, dir.path().join("link")).unwrap();
        assert!(!OsDisk.is_private(&path).unwrap());
    }

    #[test]
    fn a_reader_that_comes_during_the_check_does_not_end_the_process() {
        let dir = tempfile::tempdir().unwrap();
        let path = large_file(dir.path());
        std::thread::scope(|scope| {
            let reader = scope.spawn(|| (0..20_000).all(|_| File::open(&path).is_ok()));
            while !reader.is_finished() {
                OsDisk.is_private(&path).unwrap();
            }
            assert!(reader.join().unwrap());
        });
    }

    #[test]
    fn removing_spares_a_reader_and_a_hard_link() {
        let dir = tempfile::tempdir().unwrap();
        let (path, link) = (large_file(dir.path()), dir.path().join("link"));
        fs::hard_link(&path, &link).unwrap();
        OsDisk.remove(&path).unwrap();
        let reader = File::open(&link).unwrap();
        OsDisk.remove(&link).unwrap();
        assert_eq!(reader.metadata().unwrap().len(), LENGTH);
        assert_eq!(OsDisk.list(dir.path()).unwrap(), Vec::<String>::new());
    }
}
