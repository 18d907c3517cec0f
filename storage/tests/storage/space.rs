//! Disks that are nearly full, or quite full.

use std::io::ErrorKind;

use fastrand::Rng;
use ringkeeper_storage::StoreError;
use ringkeeper_storage::store::{self, Purge};

use crate::member::Member;
use crate::support::for_seeds;

/// With three snapshots and all of their log.
fn member_with_history() -> Member {
    let mut member = Member::new(false);
    member.reuses = false;
    member.start().unwrap();
    (0..3).try_for_each(|_| member.work(30).and_then(|()| member.snapshot(3))).unwrap();
    member
}

fn purge(member: &Member, has_caught_up: bool) {
    let durable_segment = *member.files.segments().unwrap().last().unwrap();
    let purge =
        Purge { retain: 3, durable_segment, reused_bytes: None, snapshot_bytes: 0, has_caught_up };
    purge.run(&member.files).unwrap();
}

#[test]
fn a_purge_gives_up_only_as_many_snapshots_as_the_reserve_needs() {
    for (percent_used, kept) in [(70, &[30, 60, 90][..]), (80, &[60, 90]), (100, &[60, 90])] {
        let mut member = member_with_history();
        member.disk.set_capacity(member.disk.used_bytes() * 100 / percent_used);
        purge(&member, false);
        assert_eq!(member.files.snapshots().unwrap(), kept, "at {percent_used}%");
        member.start().unwrap();
    }
    let mut member = member_with_history();
    member.disk.set_capacity(member.disk.used_bytes() / 4);
    purge(&member, false);
    assert_eq!(member.files.snapshots().unwrap(), [90]);
    member.disk.set_capacity(1 << 20);
    member.start().unwrap();
}

#[test]
fn files_that_were_set_aside_go_only_for_space_and_after_catching_up() {
    for (is_short, has_caught_up) in [(false, true), (true, false), (true, true)] {
        let member = member_with_history();
        let enrolment = store::owner(&member.files).unwrap().unwrap();
        store::discard(&member.files).unwrap();
        store::resume(&member.files, &store::fresh(enrolment), 8192, Rng::with_seed(0)).unwrap();
        member.disk.set_capacity(member.disk.used_bytes() * if is_short { 1 } else { 2 });
        let before = member.contents();
        purge(&member, has_caught_up);
        assert_eq!(member.contents() == before, !(is_short && has_caught_up));
    }
}

/// [`Member::start`] checks that nothing was lost.
#[test]
fn a_start_frees_a_full_disk_whatever_cuts_it_short() {
    for_seeds(60, |mut rng| {
        let mut member = Member::new(rng.bool());
        for _ in 0..rng.usize(8..12) {
            member.start().and_then(|()| member.work(rng.usize(1..4))).unwrap();
            if rng.u8(..4) == 0 {
                member.snapshot(100).unwrap();
            }
        }
        let capacity = member.disk.used_bytes();
        member.disk.set_capacity(capacity);
        member.disk.fail_after(rng.u32(..60), ErrorKind::Other);
        let _may_fail = member.start();
        member.disk.cut_power(&mut rng);
        member.disk.stop_failing();
        member.start().and_then(|()| member.work(2)).and_then(|()| member.start()).unwrap();
    });
}

#[test]
fn a_disk_that_filled_with_purging_off_is_freed_by_turning_it_on() {
    let (mut member, capacity) = (Member::new(false), 4 << 20);
    member.disk.set_capacity(capacity);
    member.retain = None;
    member.start().unwrap();
    member.work(3).unwrap();
    // Groups with no entry, so that the tree stays small. They stop at the floor, as a server does.
    let space = |member: &Member| store::Space::measure(&member.files).unwrap();
    while space(&member).check_floor(&member.files, 64 << 10).is_ok() {
        member.commit(0);
        member.flush().and_then(|()| member.prepare_spare()).unwrap();
    }
    member.disk.set_capacity(capacity - (200 << 10));
    for _ in 0..3 {
        let error = member.start().unwrap_err();
        assert!(matches!(error, StoreError::NearlyFull { .. }), "{error}");
    }
    member.retain = Some(3);
    member.start().unwrap();
    assert!(member.disk.used_bytes() < capacity / 10);
    member.work(3).and_then(|()| member.start()).unwrap();
}
