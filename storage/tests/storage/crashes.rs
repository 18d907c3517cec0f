//! Kills, power cuts and failing disks. [`Member::start`] checks what each one leaves behind.

use std::collections::BTreeSet;
use std::io::ErrorKind;

use fastrand::Rng;
use ringkeeper_storage::disk::Caching;
use ringkeeper_storage::jobs::{Job, Upkeep};
use ringkeeper_storage::membership::MemberId;
use ringkeeper_storage::{StoreError, store};

use crate::member::{Done, Member};
use crate::support::{for_seeds, one_in};

fn step(member: &mut Member, rng: &mut Rng, may_receive: bool) -> Done {
    match rng.u8(..32) {
        0..10 => member.append(),
        10..13 => member.commit(rng.usize(..4)),
        13 => member.elect(rng.usize(..3)),
        14 => member.vote(Some(MemberId(rng.u64(1..4)))),
        15 => member.enrol(rng.u64(..)),
        16..19 => member.prepare_spare()?,
        19 | 20 => member.snapshot(2)?,
        21 | 22 if may_receive => {
            member.elect(rng.usize(1..3));
            member.receive(rng.bool())?;
        }
        23 => member.mark()?,
        _ => member.flush()?,
    }
    Ok(())
}

/// Ends the process at a seeded disk operation, from its very start on, over and over. A kill
/// leaves what was not flushed for a later power cut to take.
fn crash_repeatedly(mut rng: Rng, may_receive: bool, may_rot: bool) {
    let mut member = Member::new(rng.bool());
    for _ in 0..12 {
        let operations = if rng.bool() { rng.u32(..20) } else { rng.u32(..70) };
        member.disk.fail_after(operations, ErrorKind::Other);
        let mut live = || {
            member.start().and_then(|()| {
                loop {
                    step(&mut member, &mut rng, may_receive)?
                }
            })
        };
        match live() {
            Err(StoreError::Io { source, .. }) if source.kind() == ErrorKind::Other => {}
            // Only the leader can replace a snapshot that came from it.
            Err(error) if error.is_damage() && may_rot && member.has_received => return,
            other => other.unwrap(),
        }
        if rng.bool() {
            member.disk.cut_power(&mut rng);
            if may_rot && one_in(&mut rng, 2) {
                member.rot_newest_snapshot(&mut rng);
            }
        }
    }
}

#[test]
fn crashes_lose_nothing_acknowledged() {
    for_seeds(120, |rng| crash_repeatedly(rng, false, false));
}

#[test]
fn crashes_around_received_snapshots_lose_nothing_acknowledged() {
    for_seeds(120, |rng| crash_repeatedly(rng, true, false));
}

#[test]
fn purging_keeps_enough_to_outlive_a_damaged_newest_snapshot() {
    for_seeds(60, |rng| crash_repeatedly(rng, false, true));
}

#[test]
fn a_damaged_received_snapshot_never_loses_entries_silently() {
    for_seeds(120, |rng| crash_repeatedly(rng, true, true));
}

#[test]
fn a_power_cut_at_any_operation_of_reusing_a_segment_loses_nothing() {
    for_seeds(4, |mut rng| {
        for operations in 0..70 {
            let mut member = Member::new(rng.bool());
            member.start().and_then(|()| member.work(14)).unwrap();
            member.disk.fail_after(operations, ErrorKind::Other);
            member.snapshot(1).and_then(|()| member.work(40)).unwrap_err();
            member.disk.cut_power(&mut rng);
            member.disk.stop_failing();
            member.start().and_then(|()| member.work(1)).and_then(|()| member.start()).unwrap();
        }
    });
}

/// The narrow case that seeds seldom find: a restart builds on a write that was never flushed.
#[test]
fn a_kill_at_any_operation_and_a_later_power_cut_lose_nothing() {
    for_seeds(2, |mut rng| {
        for operations in 0..36 {
            let mut member = Member::new(false);
            member.start().unwrap();
            member.disk.fail_after(operations, ErrorKind::Other);
            let mut live = || -> Done {
                member.elect(2);
                member.receive(true)?;
                member.work(7)?;
                member.snapshot(1)?;
                member.work(9)
            };
            live().unwrap_err();
            member.disk.stop_failing();
            member.start().unwrap();
            member.work(1).unwrap();
            member.disk.cut_power(&mut rng);
            member.start().unwrap();
        }
    });
}

#[test]
fn a_full_disk_and_a_failed_flush_name_the_file_and_the_cause() {
    let cases = [
        (0, ErrorKind::StorageFull, "cannot write /log/log-0000000000000001: no storage space"),
        (1, ErrorKind::TimedOut, "cannot flush /log/log-0000000000000001: timed out"),
    ];
    for (successes, kind, message) in cases {
        let mut member = Member::new(false);
        member.start().unwrap();
        member.work(2).unwrap();
        member.disk.fail_after(successes, kind);
        let error = member.work(1).unwrap_err();
        assert!(error.to_string().starts_with(message) && !error.is_damage(), "{error}");

        assert!(!member.start().unwrap_err().is_damage(), "the disk is still failing");
        member.disk.stop_failing();
        member.start().unwrap();
        member.work(1).unwrap();
        member.start().unwrap();
    }
}

#[test]
fn a_snapshot_that_fills_the_disk_is_cleared_away_at_the_next_start() {
    let mut member = Member::new(false);
    member.start().unwrap();
    member.work(3).unwrap();
    member.disk.fail_after(3, ErrorKind::StorageFull);
    let error = member.snapshot(1).unwrap_err().to_string();
    assert!(error.starts_with("cannot write /data/snapshot-0000000000000003.tmp"), "{error}");
    member.disk.stop_failing();
    member.start().unwrap();
    assert_eq!(member.files.disk.list("/data".as_ref()).unwrap(), ["in-use"]);
}

#[test]
fn a_start_leaves_the_freeing_of_a_large_file_to_the_first_upkeep() {
    let mut member = Member::new(false);
    member.start().unwrap();
    let path = "/data/snapshot-0000000000000003.tmp".as_ref();
    member.files.disk.create(path, Caching::Stream).unwrap().write_at(&[1], 5 << 20).unwrap();
    member.start().and_then(|()| member.start()).unwrap();
    let names = || member.files.disk.list("/data".as_ref()).unwrap();
    assert_eq!(names(), ["in-use", "snapshot-0000000000000003.left.tmp"]);
    Job::Upkeep(Upkeep { snapshot: None, purge: None, snapshot_bytes: 0 })
        .run(&member.files)
        .unwrap();
    assert_eq!(names(), ["in-use"]);
}

#[test]
fn a_discard_cut_short_never_leaves_data_that_passes_for_whole() {
    for_seeds(40, |mut rng| {
        let mut member = Member::new(rng.bool());
        member.start().unwrap();
        member.work(9).and_then(|()| member.snapshot(3)).and_then(|()| member.work(2)).unwrap();
        let (disk, files) = (&member.disk, &member.files);
        disk.tamper(&files.segment(3), |bytes| bytes[4096] ^= 1);
        assert!(store::read(files).is_err());
        let kept = files.segments().unwrap().len() + files.snapshots().unwrap().len();
        loop {
            match store::read(files) {
                Ok(found) => break assert!(found.is_none(), "half of the data is served"),
                Err(error) => assert!(error.is_damage(), "{error}"),
            }
            disk.fail_after(rng.u32(..12), ErrorKind::Other);
            let _may_fail = store::discard(files);
            if rng.bool() {
                disk.cut_power(&mut rng);
            }
        }
        assert!(store::was_discarded(files).unwrap());
        let names = BTreeSet::from([&files.log_dir, &files.snapshot_dir]);
        let names = names.into_iter().flat_map(|dir| files.disk.list(dir).unwrap());
        let set_aside =
            names.filter(|name| name.starts_with("damaged-1-") && name != "damaged-1-in-use");
        assert_eq!(set_aside.count(), kept, "the damaged files are kept for the operator");
    });
}
