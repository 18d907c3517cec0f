//! A disk in memory that loses, tears and refuses writes as a real one may.

use std::collections::BTreeMap;
use std::io::{self, Cursor, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use fastrand::Rng;

use super::{BLOCK, Caching, Disk, DiskFile, FileIdentity, Metadata, Volume};

/// The most that a power cut is assumed to leave either wholly old or wholly new.
const SECTOR: usize = 512;

/// A handle on the disk. Its clones share the files.
#[derive(Clone, Default)]
pub struct MemoryDisk(Arc<Mutex<Contents>>);

/// The files and their names, as they are and as a power cut would leave them.
#[derive(Default)]
struct Contents {
    inodes: Vec<Inode>,
    names: BTreeMap<PathBuf, usize>,
    durable_names: BTreeMap<PathBuf, usize>,
    /// Each is one atomic change to `names` that its directory's sync has not yet covered.
    unsynced_names: Vec<Vec<(PathBuf, Option<usize>)>>,
    /// How many more changes succeed, and how all later ones fail.
    failure: Option<(u32, ErrorKind)>,
    capacity_bytes: Option<u64>,
    /// How many times these files have been copied, which stands for their time of birth.
    copies: u64,
}

/// One file's bytes, and what it takes to undo its unflushed writes.
#[derive(Default)]
struct Inode {
    bytes: Vec<u8>,
    durable_len: usize,
    /// Each write since the last sync: its first sector, and what its sectors held before.
    overwritten: Vec<(usize, Vec<u8>)>,
}

impl MemoryDisk {
    fn lock(&self) -> MutexGuard<'_, Contents> {
        self.0.lock().expect("no holder panics")
    }

    /// Lets `successes` more writes, syncs or renames through, then fails all with `kind`.
    pub fn fail_after(&self, successes: u32, kind: ErrorKind) {
        self.lock().failure = Some((successes, kind));
    }

    pub fn stop_failing(&self) {
        self.lock().failure = None;
    }

    /// Files take whole blocks, and a write that needs more than are left fails.
    pub fn set_capacity(&self, bytes: u64) {
        self.lock().capacity_bytes = Some(bytes);
    }

    pub fn used_bytes(&self) -> u64 {
        self.lock().used_bytes()
    }

    /// Another disk with the same files, as `cp -a` and then `sync` would make it.
    pub fn copy(&self) -> MemoryDisk {
        let contents = self.lock();
        let inodes = contents.names.values().map(|&number| {
            let bytes = contents.inodes[number].bytes.clone();
            Inode { durable_len: bytes.len(), bytes, overwritten: Vec::new() }
        });
        let names: BTreeMap<_, _> = contents.names.keys().cloned().zip(0..).collect();
        MemoryDisk(Arc::new(Mutex::new(Contents {
            inodes: inodes.collect(),
            durable_names: names.clone(),
            names,
            capacity_bytes: contents.capacity_bytes,
            copies: contents.copies + 1,
            ..Contents::default()
        })))
    }

    /// Keeps, drops or garbles each sector, and keeps or drops each name, that was not synced.
    pub fn cut_power(&self, rng: &mut Rng) {
        let mut contents = self.lock();
        for change in std::mem::take(&mut contents.unsynced_names) {
            if rng.bool() {
                set_names(&mut contents.durable_names, &change);
            }
        }
        contents.names = contents.durable_names.clone();
        for inode in &mut contents.inodes {
            let lost_in_four = rng.u8(0..=4);
            let (writes, mut synced) = (std::mem::take(&mut inode.overwritten), BTreeMap::new());
            // The oldest write to a sector comes last, and has what it held at the sync.
            for (first, old) in writes.iter().rev() {
                synced.extend((*first..).zip(old.chunks(SECTOR)));
            }
            for (sector, old) in synced {
                let bytes = &mut inode.bytes[sector * SECTOR..][..old.len()];
                match rng.u8(0..4) < lost_in_four {
                    true if rng.u8(0..8) == 0 => rng.fill(bytes),
                    true => bytes.copy_from_slice(old),
                    false => {}
                }
            }
            if rng.bool() {
                inode.bytes.truncate(rng.usize(inode.durable_len..=inode.bytes.len()));
            }
            inode.durable_len = inode.bytes.len();
        }
    }

    /// Changes a file behind the server's back, as rot does.
    pub fn tamper<T>(&self, path: &Path, change: impl FnOnce(&mut Vec<u8>) -> T) -> T {
        let mut contents = self.lock();
        let number = contents.names[path];
        let inode = &mut contents.inodes[number];
        let result = change(&mut inode.bytes);
        inode.overwritten.clear();
        inode.durable_len = inode.bytes.len();
        result
    }
}

fn set_names(names: &mut BTreeMap<PathBuf, usize>, change: &[(PathBuf, Option<usize>)]) {
    for (path, inode) in change {
        match inode {
            Some(inode) => names.insert(path.clone(), *inode),
            None => names.remove(path),
        };
    }
}

impl Contents {
    fn attempt(&mut self) -> io::Result<()> {
        match &mut self.failure {
            Some((0, kind)) => return Err((*kind).into()),
            Some((successes, _)) => *successes -= 1,
            None => {}
        }
        Ok(())
    }

    fn used_bytes(&self) -> u64 {
        let lengths = self.names.values().map(|&number| self.inodes[number].bytes.len());
        lengths.map(|length| length.next_multiple_of(BLOCK) as u64).sum()
    }

    fn available_bytes(&self) -> u64 {
        self.capacity_bytes.map_or(u64::MAX, |capacity| capacity.saturating_sub(self.used_bytes()))
    }

    fn find(&self, path: &Path) -> io::Result<usize> {
        self.names.get(path).copied().ok_or(ErrorKind::NotFound.into())
    }

    fn change_names(&mut self, change: Vec<(PathBuf, Option<usize>)>) -> io::Result<()> {
        self.attempt()?;
        set_names(&mut self.names, &change);
        self.unsynced_names.push(change);
        Ok(())
    }
}

impl Disk for MemoryDisk {
    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let contents = self.lock();
        let inside = contents.names.keys().filter_map(|path| path.strip_prefix(dir).ok());
        Ok(inside.map(|name| name.to_string_lossy().into()).collect())
    }

    fn read(&self, path: &Path) -> io::Result<Box<dyn Read>> {
        let contents = self.lock();
        Ok(Box::new(Cursor::new(contents.inodes[contents.find(path)?].bytes.clone())))
    }

    fn metadata(&self, path: &Path) -> io::Result<Metadata> {
        let contents = self.lock();
        let number = contents.find(path)?;
        let identity = FileIdentity { inode: number as u64, born_ns: contents.copies };
        Ok(Metadata { length: contents.inodes[number].bytes.len() as u64, identity })
    }

    fn volume(&self, _: &Path) -> io::Result<Volume> {
        let contents = self.lock();
        let total_bytes = contents.capacity_bytes.unwrap_or(u64::MAX);
        Ok(Volume { device: 0, total_bytes, available_bytes: contents.available_bytes() })
    }

    fn is_private(&self, path: &Path) -> io::Result<bool> {
        let contents = self.lock();
        let inode = contents.find(path)?;
        Ok(contents.names.values().filter(|other| **other == inode).count() == 1)
    }

    fn create(&self, path: &Path, _: Caching) -> io::Result<Box<dyn DiskFile>> {
        let mut contents = self.lock();
        let inode = contents.inodes.len();
        contents.change_names(vec![(path.into(), Some(inode))])?;
        contents.inodes.push(Inode::default());
        Ok(Box::new(MemoryFile { disk: self.clone(), inode }))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(MemoryFile { disk: self.clone(), inode: self.lock().find(path)? }))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut contents = self.lock();
        let inode = contents.find(from)?;
        contents.change_names(vec![(from.into(), None), (to.into(), Some(inode))])
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let mut contents = self.lock();
        contents.find(path)?;
        contents.change_names(vec![(path.into(), None)])
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        let mut contents = self.lock();
        contents.attempt()?;
        let Contents { unsynced_names, durable_names, .. } = &mut *contents;
        for change in unsynced_names.extract_if(.., |change| change[0].0.parent() == Some(dir)) {
            set_names(durable_names, &change);
        }
        Ok(())
    }
}

/// An open file.
struct MemoryFile {
    disk: MemoryDisk,
    inode: usize,
}

impl DiskFile for MemoryFile {
    fn write_at(&mut self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let mut contents = self.disk.lock();
        let outcome = contents.attempt();
        // A write that fails may still have done part of its work.
        let bytes = &bytes[..if outcome.is_ok() { bytes.len() } else { bytes.len() / 2 }];
        let held = contents.inodes[self.inode].bytes.len().next_multiple_of(BLOCK) as u64;
        let fitting = held.saturating_add(contents.available_bytes()).saturating_sub(offset);
        let (bytes, outcome) = match fitting {
            0 => return Err(ErrorKind::StorageFull.into()),
            _ if fitting >= bytes.len() as u64 => (bytes, outcome),
            _ => (&bytes[..fitting as usize], Err(ErrorKind::StorageFull.into())),
        };
        let inode = &mut contents.inodes[self.inode];
        let (start, end) = (offset as usize, offset as usize + bytes.len());
        inode.bytes.resize(end.max(inode.bytes.len()), 0);
        let sectors = start / SECTOR * SECTOR..end.next_multiple_of(SECTOR).min(inode.bytes.len());
        inode.overwritten.push((start / SECTOR, inode.bytes[sectors].into()));
        inode.bytes[start..end].copy_from_slice(bytes);
        outcome
    }

    fn truncate(&mut self, length: u64) -> io::Result<()> {
        let mut contents = self.disk.lock();
        contents.attempt()?;
        let (inode, length) = (&mut contents.inodes[self.inode], length as usize);
        inode.bytes.truncate(length);
        for (first, old) in &mut inode.overwritten {
            old.truncate(length.saturating_sub(*first * SECTOR));
        }
        inode.durable_len = inode.durable_len.min(length);
        Ok(())
    }

    fn sync(&mut self) -> io::Result<()> {
        let mut contents = self.disk.lock();
        contents.attempt()?;
        let inode = &mut contents.inodes[self.inode];
        inode.overwritten.clear();
        inode.durable_len = inode.bytes.len();
        Ok(())
    }
}
