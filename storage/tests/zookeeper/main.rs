//! The readers of ZooKeeper's files and of backups, on seeded histories, whole, cut and damaged.
//!
//! This is a program of its own because its allocator refuses any huge allocation.

mod history;

use std::alloc::{GlobalAlloc, Layout, System};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use history::{History, Model};
use ringkeeper_storage::disk::{Caching, Disk, MemoryDisk};
use ringkeeper_storage::files::Files;
use ringkeeper_storage::snapshot::{self, Encoder};
use ringkeeper_storage::zookeeper::{self, ImportError, Imported, Source};

const SEEDS: Range<u64> = 0..30;
const DAMAGES_PER_SEED: usize = 12;
const DIR: &str = "/version-2";
/// Just above the largest block that a compressed snapshot may claim.
const MAX_ALLOCATION: usize = 17 << 20;

struct Frugal;

// SAFETY: every call goes to the system's allocator, or fails as an allocator may.
unsafe impl GlobalAlloc for Frugal {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() > MAX_ALLOCATION {
            return std::ptr::null_mut();
        }
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: it came from `alloc` above.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Frugal = Frugal;

type File = (String, Vec<u8>);

fn disk_with<'a>(files: impl IntoIterator<Item = &'a File>) -> MemoryDisk {
    let disk = MemoryDisk::default();
    for (name, bytes) in files {
        let mut file = disk.create(&Path::new(DIR).join(name), Caching::Buffered).unwrap();
        file.write_at(bytes, 0).unwrap();
    }
    disk
}

fn import_from(disk: &MemoryDisk) -> Result<Imported, ImportError> {
    Source::list(disk, Path::new(DIR), Path::new(DIR))?.import(true)
}

fn import(snapshots: &[File], logs: &[File]) -> Result<Imported, ImportError> {
    import_from(&disk_with(snapshots.iter().chain(logs)))
}

fn whole(history: &History) -> Imported {
    import(&history.snapshots, &history.logs).unwrap()
}

#[track_caller]
fn assert_names<T>(outcome: Result<T, impl ToString>, (name, _): &File, seed: u64) {
    let message = outcome.err().map(|error| error.to_string()).unwrap_or_default();
    assert!(message.contains(&format!("{name} ")), "seed {seed}, {name}: {message:?}");
}

/// Changes some of `bytes` within `range`.
fn damage(bytes: &mut [u8], range: Range<usize>, rng: &mut Rng) {
    let (before, start) = (bytes.to_vec(), rng.usize(range.clone()));
    let end = range.end.min(start + rng.usize(1..64));
    match rng.u8(0..4) {
        0 => bytes[start..end].fill(0),
        1 => bytes[start..end].fill(0x7f),
        2 => rng.fill(&mut bytes[start..end]),
        _ => {}
    }
    if bytes == before {
        bytes[start] ^= 1 << rng.u8(0..8);
    }
}

fn damage_or_cut(bytes: &mut Vec<u8>, rng: &mut Rng) {
    let length = bytes.len();
    if rng.bool() { bytes.truncate(rng.usize(..length)) } else { damage(bytes, 0..length, rng) }
}

fn end_of_records(log: &[u8]) -> usize {
    log.iter().rposition(|&byte| byte != 0).unwrap() + 1
}

#[test]
fn every_fuzzy_snapshot_and_none_lead_to_the_same_tree() {
    for seed in 0..100 {
        let history = History::new(seed);
        for count in 0..=history.snapshots.len() {
            let imported = import(&history.snapshots[..count], &history.logs).unwrap();
            assert_eq!(Model::of(&imported.base), history.model, "seed {seed}, {count} snapshots");
            assert_eq!(imported.is_digest_checked, history.has_digests);
        }
    }
}

#[test]
fn a_damaged_snapshot_is_passed_over_or_named() {
    for seed in SEEDS {
        let (history, mut rng) = (History::new(seed), Rng::with_seed(seed));
        for _ in 0..DAMAGES_PER_SEED {
            let mut snapshots = history.snapshots.clone();
            damage_or_cut(&mut snapshots[2].1, &mut rng);
            let imported = import(&snapshots, &history.logs).unwrap();
            assert_eq!(Model::of(&imported.base), history.model, "seed {seed}");
            // Some bytes mean nothing, such as the time in a gzip header.
            match import(&snapshots, &history.logs[3..]) {
                Ok(imported) => assert_eq!(Model::of(&imported.base), history.model, "seed {seed}"),
                failed => assert_names(failed, &snapshots[2], seed),
            }
        }
    }
}

#[test]
fn damage_in_a_log_is_named_unless_a_kill_could_have_left_it() {
    for seed in SEEDS {
        let (history, mut rng) = (History::new(seed), Rng::with_seed(seed));
        for _ in 0..DAMAGES_PER_SEED {
            let (mut logs, which) = (history.logs.clone(), rng.usize(..history.logs.len()));
            // Zeros from anywhere to the very end are what a kill leaves.
            let end = end_of_records(&logs[which].1) - 60;
            damage(&mut logs[which].1, 16..end, &mut rng);
            assert_names(import(&[], &logs), &logs[which], seed);
        }
    }
}

#[test]
fn a_cut_log_gives_a_true_past_state_or_an_error() {
    let (mut kept, mut refused) = (0, 0);
    for seed in SEEDS {
        let (history, mut rng) = (History::new(seed), Rng::with_seed(seed));
        for _ in 0..DAMAGES_PER_SEED {
            let mut logs = history.logs.clone();
            let (_, last) = &mut logs[3];
            let cut = rng.usize(16..end_of_records(last));
            if rng.bool() {
                last.truncate(cut)
            } else {
                last[cut..].fill(0)
            }
            let imported = import(&history.snapshots[..2], &logs).unwrap();
            assert_eq!(Model::of(&imported.base), history.past[imported.base.zxid().0 as usize]);
            match import(&history.snapshots, &logs) {
                Ok(_) => kept += 1,
                Err(ImportError::LogsEndEarly { .. } | ImportError::Inconsistent { .. }) => {
                    refused += 1
                }
                Err(error) => panic!("seed {seed}: {error}"),
            }
        }
    }
    assert!(kept > 0 && refused > 0, "{kept} kept and {refused} refused");
}

#[test]
fn a_missing_log_is_a_gap_that_names_the_next() {
    for seed in SEEDS {
        let mut logs = History::new(seed).logs;
        let which = seed as usize % 3;
        logs.remove(which);
        assert_names(import(&[], &logs), &logs[which], seed);
        logs[which].1.clear();
        assert_names(import(&[], &logs), &logs[which], seed);
    }
}

#[test]
fn another_kind_of_file_is_not_an_empty_tree() {
    for name in ["log.1", "snapshot.0", "snapshot.0.gz", "snapshot.0.snappy"] {
        for text in ["short", "longer than the header of any of ZooKeeper's files"] {
            let files = [(name.to_owned(), text.into())];
            assert_names(import(&files, &[]), &files[0], 0);
        }
    }
}

/// The checksums are right, so only the decoder, the digest and the tree's own checks can object.
#[test]
fn wrong_transactions_never_make_a_broken_tree() {
    let mut caught_by_digest = 0;
    for seed in SEEDS {
        let (history, mut rng) = (History::new(seed), Rng::with_seed(seed));
        for _ in 0..DAMAGES_PER_SEED {
            let mut logs = history.logs.clone();
            let (log, mut start) = (&mut logs[3].1, 16);
            let length = |log: &[u8], at: usize| {
                u32::from_be_bytes(*log[at + 8..].first_chunk().unwrap()) as usize
            };
            (0..rng.u8(0..10)).for_each(|_| start += 13 + length(log, start));
            let payload = start + 12..start + 12 + length(log, start);
            damage(log, payload.clone(), &mut rng);
            let checksum = adler2::adler32_slice(&log[payload]);
            log[start + 4..start + 8].copy_from_slice(&checksum.to_be_bytes());
            match import(&[], &logs) {
                Ok(imported) => assert_eq!(
                    reload(&backup_of(&imported)).unwrap().nodes,
                    imported.base.tree().totals().nodes
                ),
                Err(error) => {
                    caught_by_digest += u32::from(matches!(error, ImportError::Digest { .. }))
                }
            }
        }
    }
    assert!(caught_by_digest > 0);
}

#[test]
fn zxids_go_on_above_every_epoch_without_changing_the_state() {
    let history = History::new(1);
    let epoch = [("acceptedEpoch".to_owned(), b"7\r\n".to_vec())];
    let (plain, elected) = (whole(&history).base, import(&epoch, &history.logs).unwrap().base);
    assert_eq!((plain.membership().version, elected.membership().version), (1 << 32, 8 << 32));
    assert_eq!(plain.base_digest(), elected.base_digest());
    assert_ne!(plain.base_digest(), whole(&History::new(2)).base.base_digest());
}

#[test]
fn an_export_imports_as_it_was() {
    for seed in SEEDS {
        let (base, disk) = (whole(&History::new(seed)).base, MemoryDisk::default());
        let files =
            Files { disk: Arc::new(disk.clone()), snapshot_dir: DIR.into(), log_dir: DIR.into() };
        zookeeper::export(&base, &files).unwrap();
        let again = import_from(&disk).unwrap().base;
        assert_eq!((Model::of(&again), again.digest()), (Model::of(&base), base.digest()));
    }
}

fn backup_of(Imported { base, .. }: &Imported) -> File {
    let chunks = Encoder::backup(base.tree(), base.zxid()).flatten();
    ("backup".into(), snapshot::file_header(0).into_iter().chain(chunks).collect())
}

fn reload(
    backup: &File,
) -> Result<ringkeeper_storage::tree::Totals, ringkeeper_storage::StoreError> {
    let loaded = snapshot::load_file(&disk_with([backup]), &Path::new(DIR).join(&backup.0));
    loaded.map(|(state, _)| state.tree().totals())
}

#[test]
fn any_damage_to_a_backup_is_named() {
    for seed in SEEDS {
        let (backup, mut rng) = (backup_of(&whole(&History::new(seed))), Rng::with_seed(seed));
        for _ in 0..DAMAGES_PER_SEED {
            let mut damaged = backup.clone();
            damage_or_cut(&mut damaged.1, &mut rng);
            assert_names(reload(&damaged), &damaged, seed);
        }
    }
}

#[test]
fn a_later_restore_of_the_same_backup_starts_higher_still() {
    let (base, now_ms) = (whole(&History::new(3)).base, 1_800_000_000_000);
    let [unset_clock, first, second] =
        [0, now_ms, now_ms + 60_000].map(|ms| base.clone().into_restored(ms));
    assert_eq!(unset_clock.membership().version >> 32, 10_000);
    assert_eq!((second.membership().version - first.membership().version) >> 32, 60);
    assert_eq!(first.base_digest(), second.base_digest());
}
