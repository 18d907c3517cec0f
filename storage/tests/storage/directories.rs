//! What people do to a stopped server's files: mix them up, shorten them, and copy them.

use std::fs;
use std::io::ErrorKind;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use fastrand::Rng;
use ringkeeper_storage::disk::{BLOCK, Caching, Disk, OsDisk};
use ringkeeper_storage::files::Files;
use ringkeeper_storage::log::{Record, Vote};
use ringkeeper_storage::membership::{DiskId, Enrolment, Membership};
use ringkeeper_storage::{StoreError, store};

use crate::member::Member;
use crate::support::{enrolment, for_seeds, founding, members};

/// One that has run a few times, and perhaps written and purged snapshots.
fn used_member(shares_directory: bool, rng: &mut Rng) -> Member {
    let mut member = Member::new(shares_directory);
    for _ in 0..rng.usize(1..4) {
        member.start().and_then(|()| member.work(rng.usize(1..12))).unwrap();
        if rng.bool() {
            member.snapshot(rng.usize(1..3)).unwrap();
        }
    }
    member.mark().unwrap();
    member
}

fn own_enrolment() -> Enrolment {
    enrolment(founding(Membership::of(members(&[1, 2, 3]))))
}

fn refusal(files: &Files) -> StoreError {
    store::read(files).err().expect("the directory is refused")
}

fn is_copy(files: &Files) -> bool {
    store::read(files).unwrap().unwrap().is_copy
}

fn start(files: &Files, seed: u64) {
    let found = store::read(files).unwrap().unwrap_or_else(|| store::fresh(own_enrolment()));
    store::resume(files, &found, 8192, Rng::with_seed(seed)).unwrap();
}

#[test]
fn a_wrong_directory_is_refused_and_never_taken_for_damage() {
    for_seeds(40, |mut rng| {
        let mut member = used_member(rng.bool(), &mut rng);
        let with_log_in = |dir: &str| Files { log_dir: dir.into(), ..member.files.clone() };
        let error = refusal(&with_log_in("/unmounted"));
        assert!(matches!(error, StoreError::MissingLog { .. }), "{error}");
        let former = format!("with one in {}", member.files.log_dir.display());
        assert!(error.to_string().contains(&former), "{error}");

        let error = refusal(&Files { snapshot_dir: "/unmounted".into(), ..member.files.clone() });
        assert!(matches!(error, StoreError::MissingDataDir { .. }), "{error}");

        // The same member of the same cluster, on the disk that it had before.
        let other = Files { snapshot_dir: "/other".into(), ..with_log_in("/other-log") };
        let former = store::fresh(Enrolment { disk: DiskId(9 << 32), ..own_enrolment() });
        store::resume(&other, &former, 8192, Rng::with_seed(99)).unwrap();
        (0..rng.u64(..8)).for_each(|run| start(&other, 100 + run));
        let error = refusal(&with_log_in("/other-log"));
        assert!(matches!(error, StoreError::ForeignLog { .. }), "{error}");

        member.start().unwrap();
    });
}

#[test]
fn a_log_that_left_data_dir_is_missed_even_if_it_was_the_first_segment() {
    let mut member = Member::new(false);
    member.start().and_then(|()| member.work(1)).unwrap();
    let error = refusal(&Files { log_dir: "/data".into(), ..member.files.clone() });
    assert!(matches!(error, StoreError::MissingLog { .. }), "{error}");
}

#[test]
fn a_deleted_emptied_or_cut_newest_segment_is_damage() {
    for_seeds(100, |mut rng| {
        let mut member = used_member(true, &mut rng);
        member.start().and_then(|()| member.work(rng.usize(1..20))).unwrap();
        member.mark().unwrap();
        let has_groups = |id: &&u64| {
            member.disk.tamper(&member.files.segment(**id), |it| it[BLOCK..][..16] != [0; 16])
        };
        let segments = member.files.segments().unwrap();
        let path = member.files.segment(*segments.iter().rfind(has_groups).unwrap());
        let written = member.disk.tamper(&path, |it| it.iter().rposition(|&byte| byte != 0));
        let kept = rng.usize(..written.unwrap());
        match rng.u8(..4) {
            0 => member.disk.remove(&path).unwrap(),
            1 => member.disk.tamper(&path, Vec::clear),
            2 => member.disk.tamper(&path, |bytes| bytes[kept.max(BLOCK)..].fill(0)),
            _ => member.disk.tamper(&path, |bytes| bytes.truncate(kept)),
        }
        let error = refusal(&member.files);
        let names_it = error.to_string().contains(path.to_str().unwrap());
        assert!(error.is_damage() && names_it, "{error}");
    });
}

#[test]
fn the_loss_of_the_only_segment_there_ever_was_is_damage() {
    let mut member = Member::new(true);
    member.start().unwrap();
    member.disk.remove(&member.files.segment(1)).unwrap();
    assert!(refusal(&member.files).is_damage());
}

/// After a kill the marker knows the segment's size, but not where its groups end.
#[test]
fn a_cut_after_a_kill_is_damage_unless_it_took_only_zeros() {
    // The header, the start record and three entries.
    let end = 5 * BLOCK;
    for length in (BLOCK..8 * BLOCK).step_by(BLOCK / 2) {
        let mut member = Member::new(false);
        member.start().and_then(|()| member.work(3)).unwrap();
        member.disk.tamper(&member.files.segment(1), |bytes| bytes.truncate(length));
        let is_damage = member.start().is_err_and(|error| error.is_damage());
        assert_eq!(is_damage, length < end + BLOCK, "cut to {length}");
    }
}

#[test]
fn what_was_set_aside_outlasts_every_later_damage() {
    for_seeds(20, |mut rng| {
        let member = used_member(rng.bool(), &mut rng);
        let mut expected = Vec::new();
        for round in 0..3 {
            let is_live = |path: &Path| !path.to_str().unwrap().contains("damaged-");
            let is_finished = |path: &Path| path.extension().is_none_or(|it| it != "tmp");
            let live = member.contents().into_iter().filter(|(path, _)| is_live(path));
            expected.extend(
                live.filter(|(path, _)| !path.ends_with("discarded") && is_finished(path))
                    .map(|it| it.1),
            );
            store::discard(&member.files).unwrap();
            let aside = member.contents().into_iter().filter(|(path, _)| !is_live(path));
            let mut aside = Vec::from_iter(aside.map(|(_, bytes)| bytes));
            aside.sort();
            expected.sort();
            assert!(aside == expected);
            start(&member.files, round);
        }
    });
}

#[test]
fn a_copy_is_known_for_one_until_its_new_start_record_is_flushed() {
    for_seeds(60, |mut rng| {
        let mut member = used_member(rng.bool(), &mut rng);
        assert!(!is_copy(&member.files));
        member.move_to(member.disk.copy());
        let doubt = Vote { term: 1000, voted_for: None };
        loop {
            let mut found = store::read(&member.files).unwrap().unwrap();
            if !found.is_copy {
                break assert_eq!(found.summary.vote, doubt);
            }
            // A new enrolment must not make the log pass for another directory's.
            found.summary.vote = doubt;
            found.summary.enrolment.disk = found.summary.enrolment.disk.renewed(&mut rng);
            member.disk.fail_after(rng.u32(..24), ErrorKind::Other);
            let _may_fail = store::resume(&member.files, &found, 8192, rng.fork());
            member.disk.cut_power(&mut rng);
        }
    });
}

#[test]
fn a_damaged_marker_costs_no_data_and_vouches_for_nothing() {
    let mut member = used_member(false, &mut Rng::with_seed(0));
    member.move_to(member.disk.clone());
    member.disk.tamper("/data/in-use".as_ref(), |bytes| bytes[40] ^= 1);
    assert!(is_copy(&member.files));
    member.start().unwrap();
    assert!(!is_copy(&member.files));
}

#[test]
fn a_first_start_cut_short_before_its_marker_is_done_again() {
    let member = Member::new(false);
    start(&member.files, 0);
    member.disk.remove("/data/in-use".as_ref()).unwrap();
    let found = store::read(&member.files).unwrap().unwrap();
    let mut log = store::resume(&member.files, &found, 8192, Rng::with_seed(1)).unwrap();
    log.append(Record::Vote(Vote { term: 1, voted_for: None }));
    log.flush_now(&member.files).unwrap();
    member.disk.remove("/data/in-use".as_ref()).unwrap();
    assert!(matches!(refusal(&member.files), StoreError::MissingDataDir { .. }));
    member.disk.create("/data/in-use".as_ref(), Caching::Buffered).unwrap();
    start(&member.files, 2);
}

#[test]
fn real_copies_are_told_from_a_renamed_directory() {
    let root = tempfile::tempdir().unwrap();
    let files = |name: &str| {
        let dir = root.path().join(name);
        Files { disk: Arc::new(OsDisk), snapshot_dir: dir.clone(), log_dir: dir }
    };
    let shell = |script: &str| {
        let status = Command::new("sh").args(["-ec", script]).current_dir(root.path()).status();
        assert!(status.unwrap().success(), "{script}");
    };
    fs::create_dir(root.path().join("first")).unwrap();
    start(&files("first"), 0);
    shell("mv first own; cp -a own copy; mkdir untarred; tar -cC own . | tar -xC untarred");
    assert_eq!(["own", "copy", "untarred"].map(|name| is_copy(&files(name))), [false, true, true]);

    start(&files("own"), 1);
    shell("cp -a copy/. own");
    assert!(is_copy(&files("own")), "an older copy was written over the files");
}
