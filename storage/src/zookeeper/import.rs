//! From ZooKeeper's directories to a base: the newest whole snapshot, then the logs after it.

use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use ringkeeper_protocol::Zxid;

use super::draft::Draft;
use super::log_file::LogFile;
use super::{ImportError, snapshot_file, stop_file};
use crate::disk::Disk;
use crate::state::State;

const PROGRESS_TRANSACTIONS: u64 = 250_000;
/// Leaves zxids positive for as many elections again.
const MAX_EPOCH: u32 = 3 << 29;

/// A file, and the zxid in its name.
type Named = (Zxid, PathBuf);

/// The files of a stopped ZooKeeper. They are only ever read.
pub struct Source<'a> {
    disk: &'a dyn Disk,
    dir: &'a Path,
    /// Both rise.
    snapshots: Vec<Named>,
    logs: Vec<Named>,
}

/// The state, and what can be said of how it was reached.
pub struct Imported {
    /// Its zxid is ZooKeeper's last.
    pub base: State,
    /// How many were replayed over the snapshot.
    pub transactions: u64,
    /// As ZooKeeper computes it.
    pub digest: u64,
    /// Whether ZooKeeper had recorded a digest to compare it with.
    pub is_digest_checked: bool,
    /// That of the last leader which this server followed. Elections compare it before the zxid.
    pub epoch: u32,
    /// The data of `/zookeeper/config`, which the base does not keep.
    pub config: String,
}

/// A draft that is being brought up to date from the logs.
struct Replay<'a> {
    draft: Draft,
    /// The snapshot, or the directory if the logs go back to the very start.
    origin: &'a Path,
    has_snapshot: bool,
    start: Zxid,
    last: Zxid,
    /// The snapshot holds changes up to here, so the logs must reach it.
    fuzzy_until: Zxid,
    transactions: u64,
    /// ZooKeeper's digest of the tree as it is now, and the file that gave it.
    expected: Option<(u64, &'a Path)>,
}

impl<'a> Source<'a> {
    /// Takes the two `version-2` directories, which may be the same one. A missing one is empty.
    pub fn list(disk: &'a dyn Disk, dir: &'a Path, log_dir: &Path) -> Result<Self, ImportError> {
        let (snapshots, logs) = (named(disk, dir, "snapshot.")?, named(disk, log_dir, "log.")?);
        Ok(Source { disk, dir, snapshots, logs })
    }

    pub fn is_empty(&self) -> bool {
        self.snapshots.is_empty() && self.logs.is_empty()
    }

    pub fn has_logs(&self) -> bool {
        !self.logs.is_empty()
    }

    /// As far as the names and the newest log tell. Damage in that is for an import to judge.
    pub fn last_zxid(&self) -> Result<Zxid, ImportError> {
        let mut last = self.snapshots.last().map_or(Zxid(0), |(zxid, _)| *zxid);
        let Some((first, path)) = self.logs.last() else { return Ok(last) };
        last = last.max(Zxid(first.0 - 1));
        let read = LogFile::open(self.disk, path).and_then(|mut log| {
            while let Some(transaction) = log.next()? {
                last = last.max(transaction.zxid);
            }
            Ok(())
        });
        match read {
            Ok(()) | Err(ImportError::Damaged { .. }) => Ok(last),
            Err(error) => Err(error),
        }
    }

    pub fn import(&self, checks_digest: bool) -> Result<Imported, ImportError> {
        if self.is_empty() {
            return Err(ImportError::NoData { dir: self.dir.into() });
        }
        let mut passed_over = None;
        let mut replay = self.newest_snapshot(&mut passed_over)?;
        let first = self.logs.iter().rposition(|(zxid, _)| zxid.0 - 1 <= replay.start.0);
        let mut logs = self.logs[first.unwrap_or(0)..].iter();
        let replayed = logs.try_for_each(|log| replay.log(self.disk, log));
        let has_read_nothing = !replay.has_snapshot && replay.transactions == 0;
        match (passed_over, replayed) {
            // Only the damaged snapshot had what the logs lack.
            (Some((_, damage)), Err(ImportError::Gap { .. })) => Err(damage),
            (Some((zxid, damage)), Ok(())) if replay.last < zxid || has_read_nothing => Err(damage),
            (_, replayed) => replayed,
        }?;
        let current = self.epoch_in("currentEpoch", replay.last.epoch())?;
        // Clients have seen the start of an epoch even if nothing was written in it.
        let next = self.epoch_in("acceptedEpoch", current)? + 1;
        replay.finish([current, next], checks_digest)
    }

    /// A server that is killed while it writes a snapshot leaves part of one.
    fn newest_snapshot(
        &self,
        passed_over: &mut Option<(Zxid, ImportError)>,
    ) -> Result<Replay<'_>, ImportError> {
        for (zxid, path) in self.snapshots.iter().rev() {
            tracing::info!("reading {}", path.display());
            match snapshot_file::load(self.disk, path) {
                Ok((draft, digest)) => {
                    let expected =
                        digest.filter(|(at, _)| at == zxid).map(|(_, sum)| (sum, &**path));
                    let fuzzy_until = digest.unwrap_or_default().0.max(draft.latest_zxid());
                    let replay = Replay::of(draft, path, *zxid);
                    return Ok(Replay { has_snapshot: true, expected, fuzzy_until, ..replay });
                }
                Err(ImportError::Damaged { path, offset, why }) => {
                    tracing::warn!("passing over {}: {why}", path.display());
                    passed_over.get_or_insert((*zxid, ImportError::Damaged { path, offset, why }));
                }
                Err(error) => return Err(error),
            }
        }
        let mut draft = Draft::bare();
        draft.add_built_in();
        Ok(Replay::of(draft, self.dir, Zxid(0)))
    }

    /// The epoch in the file of that name, or `least` if that is higher or there is no such file.
    fn epoch_in(&self, name: &str, least: u32) -> Result<u32, ImportError> {
        let (path, mut text) = (self.dir.join(name), String::new());
        let epoch = match self.disk.read(&path).and_then(|it| it.take(64).read_to_string(&mut text))
        {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(0),
            outcome => outcome.map_err(ImportError::io(&path)).map(|_| text.trim().parse())?,
        };
        match epoch.map_err(|_| ImportError::damaged(&path, 0, "it holds no number"))?.max(least) {
            epoch @ ..MAX_EPOCH => Ok(epoch),
            epoch => Err(ImportError::damaged(&path, 0, format!("epoch {epoch} is too high"))),
        }
    }
}

fn named(disk: &dyn Disk, dir: &Path, prefix: &str) -> Result<Vec<Named>, ImportError> {
    let names = match disk.list(dir) {
        Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
        names => names.map_err(ImportError::io(dir))?,
    };
    let parse = |name: &String| {
        let rest = name.strip_prefix(prefix)?;
        let hex = rest.strip_suffix(".gz").or(rest.strip_suffix(".snappy")).unwrap_or(rest);
        let zxid = i64::from_str_radix(hex, 16).ok().filter(|zxid| *zxid >= 0)?;
        Some((Zxid(zxid), dir.join(name)))
    };
    let mut found: Vec<_> =
        names.iter().filter(|it| *it != stop_file::NAME).filter_map(parse).collect();
    found.sort_unstable();
    Ok(found)
}

impl<'a> Replay<'a> {
    fn of(draft: Draft, origin: &'a Path, start: Zxid) -> Self {
        let (has_snapshot, fuzzy_until, transactions, expected) = Default::default();
        Replay {
            draft,
            origin,
            has_snapshot,
            start,
            last: start,
            fuzzy_until,
            transactions,
            expected,
        }
    }

    /// Each leader counts from 1 again. ZooKeeper 3.4 takes no snapshot at its first start, so a
    /// log needs none if it begins with the first transaction of a server or of an ensemble.
    fn is_next(&self, zxid: Zxid) -> bool {
        let may_skip = self.has_snapshot || self.transactions != 0 || zxid.epoch() == 1;
        let opens_epoch = zxid > self.last && zxid.0 as u32 == 1;
        self.last.0.checked_add(1) == Some(zxid.0) || (opens_epoch && may_skip)
    }

    fn log(&mut self, disk: &dyn Disk, (first, path): &'a Named) -> Result<(), ImportError> {
        // Even a log with nothing in it shows by its name how far the one before it went.
        if *first > self.last && !self.is_next(*first) {
            return Err(ImportError::Gap { path: path.into(), last: self.last, next: *first });
        }
        tracing::info!("reading {}", path.display());
        let mut log = LogFile::open(disk, path)?;
        while let Some(transaction) = log.next()? {
            let (zxid, last) = (transaction.zxid, self.last);
            if zxid <= self.start && self.transactions == 0 {
                continue;
            } else if zxid <= last {
                return Err(log.damaged(format!("zxid {zxid} follows {last}")));
            } else if !self.is_next(zxid) {
                return Err(ImportError::Gap { path: path.into(), last, next: zxid });
            }
            if !transaction.changes.is_empty() {
                self.expected = transaction.digest.map(|digest| (digest, &**path));
            }
            self.draft.replay(transaction);
            (self.last, self.transactions) = (zxid, self.transactions + 1);
            if self.transactions.is_multiple_of(PROGRESS_TRANSACTIONS) {
                tracing::info!("replayed {} transactions", self.transactions);
            }
        }
        Ok(())
    }

    fn finish(
        mut self,
        [epoch, next_epoch]: [u32; 2],
        checks_digest: bool,
    ) -> Result<Imported, ImportError> {
        let (path, last) = (self.origin.into(), self.last);
        if self.fuzzy_until > last {
            return Err(ImportError::LogsEndEarly { path, needed: self.fuzzy_until, last });
        }
        let mut digest = self.draft.digest();
        let expected = self.expected.filter(|_| checks_digest);
        if let Some((expected, path)) = expected.filter(|(expected, _)| *expected != digest) {
            if self.draft.ascii_digest() != expected {
                return Err(ImportError::Digest { path: path.into(), expected, found: digest });
            }
            digest = expected;
        }
        self.draft.drop_orphans(last);
        let config = self.draft.config();
        let linked = self.draft.finish();
        let (nodes, sessions) = linked.map_err(|why| ImportError::Inconsistent { path, why })?;
        Ok(Imported {
            base: State::base(nodes, sessions, last, next_epoch),
            epoch,
            config,
            transactions: self.transactions,
            digest,
            is_digest_checked: expected.is_some(),
        })
    }
}
