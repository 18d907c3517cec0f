//! A disk in memory that loses, tears and refuses writes as a real one may.

use std::collections::BTreeMap;
use std::io::{self, Cursor, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};

use fastrand::Rng;

use super::{Caching, Disk, DiskFile};

/// The most that a power cut is assumed to leave either wholly old or wholly new.
const SECTOR: usize = 512;

#[derive(Clone, Default)]
pub struct MemoryDisk(Arc<Mutex<Contents>>);

#[derive(Default)]
struct Contents {
    inodes: Vec<Inode>,
    names: BTreeMap<PathBuf, usize>,
    durable_names: BTreeMap<PathBuf, usize>,
    /// Each is one atomic change to `names` that its directory's sync has not yet covered.
    unsynced_names: Vec<Vec<(PathBuf, Option<usize>)>>,
    /// How many more changes succeed, and how all later ones fail.
    failure: Option<(u32, ErrorKind)>,
}

#[derive(Default)]
struct Inode {
    bytes: Vec<u8>,
    durable_len: usize,
    /// What each sector held at the last sync, for those written since.
    overwritten: BTreeMap<usize, Vec<u8>>,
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
            for (sector, old) in std::mem::take(&mut inode.overwritten) {
                let bytes = &mut inode.bytes[sector * SECTOR..][..old.len()];
                match rng.u8(0..4) < lost_in_four {
                    true if rng.u8(0..8) == 0 => rng.fill(bytes),
                    true => bytes.copy_from_slice(&old),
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
        let inode = &mut contents.inodes[self.inode];
        let (start, end) = (offset as usize, offset as usize + bytes.len());
        inode.bytes.resize(end.max(inode.bytes.len()), 0);
        for sector in start / SECTOR..end.div_ceil(SECTOR) {
            let old = &inode.bytes[sector * SECTOR..];
            inode.overwritten.entry(sector).or_insert_with(|| old[..old.len().min(SECTOR)].into());
        }
        inode.bytes[start..end].copy_from_slice(bytes);
        outcome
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
