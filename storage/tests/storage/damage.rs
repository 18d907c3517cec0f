//! Files that were whole, and have since rotted, gone or been written by a newer version.

use std::path::Path;

use fastrand::Rng;
use ringkeeper_storage::command::{Directive, RULES_VERSION, Switches};
use ringkeeper_storage::disk::{BLOCK, Caching};
use ringkeeper_storage::files::FORMAT_VERSION;
use ringkeeper_storage::log::Record;
use ringkeeper_storage::membership::{ClusterId, Enrolment, Founding, Membership};
use ringkeeper_storage::{StoreError, store};

use crate::member::Member;
use crate::support::{START_MS, batch, enrolment, entry, for_seeds, founding, pick};

/// In a first segment, the header and the start record take two blocks and entry N is in block
/// N + 1, up to entry 4. Sixteen entries fill two segments and begin a third.
fn member_with(entries: usize) -> Member {
    let mut member = Member::new(false);
    member.start().unwrap();
    member.work(entries).unwrap();
    member
}

fn refusal(member: &Member) -> StoreError {
    store::read(&member.files).err().expect("the directory is refused")
}

#[track_caller]
fn assert_refused(member: &Member, is_damage: bool, message: &str) {
    let error = refusal(member);
    assert!(error.to_string().contains(message) && error.is_damage() == is_damage, "{error}");
}

fn applied(member: &Member) -> u64 {
    store::read(&member.files).unwrap().unwrap().state.applied().index
}

fn contents(member: &Member, path: &Path) -> Vec<u8> {
    member.disk.tamper(path, |bytes| bytes.clone())
}

/// The offset and length of each group, read as `docs/disk-format.md` describes.
fn groups(segment: &[u8]) -> Vec<(usize, usize)> {
    let group_at = |offset: usize| {
        let length = u32::from_le_bytes(*segment.get(offset + 4..)?.first_chunk()?) as usize;
        (length != 0).then_some((offset, 16 + length))
    };
    let next =
        |&(offset, length): &(usize, usize)| group_at((offset + length).next_multiple_of(BLOCK));
    std::iter::successors(group_at(BLOCK), next).collect()
}

#[test]
fn rot_in_any_group_but_the_last_is_refused_with_its_file_and_offset() {
    let mut member = member_with(16);
    let paths = member.files.segments().unwrap().into_iter().map(|id| member.files.segment(id));
    let mut all = Vec::new();
    for path in paths {
        all.extend(
            groups(&contents(&member, &path)).into_iter().map(|group| (path.clone(), group)),
        );
    }
    assert_eq!(all.len(), 17);
    for_seeds(100, |mut rng| {
        let (path, (start, length)) = pick(&mut rng, &all[..16]);
        let whole = contents(&member, &path);
        let at = start + if rng.bool() { rng.usize(..16) } else { rng.usize(..length) };
        member.disk.tamper(&path, |bytes| match rng.u8(..3) {
            0 => bytes[start..][..BLOCK].fill(0),
            _ => bytes[at] ^= 1 << rng.u8(..8),
        });
        assert_refused(&member, true, &format!("{} is corrupt at offset {start}:", path.display()));
        member.disk.tamper(&path, |bytes| *bytes = whole);
    });
    member.start().unwrap();
}

#[test]
fn rot_in_the_last_write_looks_like_a_tear_until_a_group_seals_it() {
    let mut member = member_with(3);
    let (disk, path) = (member.disk.clone(), member.files.segment(1));
    let flip = || disk.tamper(&path, |bytes| bytes[4 * BLOCK + 40] ^= 1);
    flip();
    assert_eq!(applied(&member), 2);
    flip();
    member.commit(0);
    member.flush().unwrap();
    flip();
    assert_refused(
        &member,
        true,
        "at offset 16384: a group is damaged, and a later one at offset 20480",
    );
}

#[test]
fn a_group_written_to_the_wrong_place_is_refused() {
    let member = member_with(4);
    let path = member.files.segment(1);
    member.disk.tamper(&path, |bytes| bytes.copy_within(2 * BLOCK..3 * BLOCK, 3 * BLOCK));
    assert_refused(&member, true, "log-0000000000000001 is corrupt at offset 12288");
}

#[test]
fn an_earlier_segment_that_is_cut_short_is_refused() {
    let member = member_with(16);
    member.disk.tamper(&member.files.segment(1), |bytes| bytes.truncate(3 * BLOCK));
    assert_refused(&member, true, "log-0000000000000001 is corrupt at offset 12288");
}

#[test]
fn a_segment_under_another_name_is_refused() {
    let member = member_with(16);
    let first = contents(&member, &member.files.segment(1));
    member.disk.tamper(&member.files.segment(2), |bytes| *bytes = first);
    assert_refused(&member, true, "log-0000000000000002 is corrupt at offset 0");
}

#[test]
fn an_empty_last_log_is_passed_over() {
    for entries in [0, 1, 16] {
        let mut member = member_with(entries);
        let next = member.files.segments().unwrap().last().unwrap() + 1;
        member.files.disk.create(&member.files.segment(next), Caching::Buffered).unwrap();
        member.start().and_then(|()| member.work(10)).and_then(|()| member.start()).unwrap();
        assert_eq!(applied(&member), entries as u64 + 10);
    }
}

#[test]
fn a_missing_or_emptied_segment_is_named() {
    for (id, is_removed) in [(1, true), (2, true), (1, false), (2, false)] {
        let member = member_with(16);
        let path = member.files.segment(id);
        member.disk.tamper(&path, Vec::clear);
        if is_removed {
            member.files.disk.remove(&path).unwrap();
        }
        assert_refused(&member, true, &format!("{} is missing or empty", path.display()));
    }
}

#[test]
fn a_lost_log_directory_is_not_taken_for_a_first_start() {
    let member = member_with(1);
    for id in member.files.segments().unwrap() {
        member.files.disk.remove(&member.files.segment(id)).unwrap();
    }
    assert_refused(&member, false, "/log holds no log, though /data has been used");
}

#[test]
fn a_damaged_newest_snapshot_costs_only_a_longer_replay() {
    for_seeds(20, |mut rng| {
        let mut member = member_with(0);
        (0..3).try_for_each(|_| member.work(8).and_then(|()| member.snapshot(2))).unwrap();
        assert!(member.files.segments().unwrap()[0] > 1, "the log alone is not enough");
        member.rot_newest_snapshot(&mut rng);
        member.start().unwrap();
        assert_eq!(applied(&member), 24);

        member.disk.tamper(&member.files.snapshot(16), |bytes| bytes.pop());
        assert_refused(&member, true, "no good snapshot covers it");
    });
}

#[test]
fn purging_does_not_count_on_a_damaged_snapshot() {
    let mut member = member_with(8);
    member.snapshot(2).and_then(|()| member.work(8)).and_then(|()| member.snapshot(2)).unwrap();
    member.rot_newest_snapshot(&mut Rng::with_seed(0));
    member.work(8).and_then(|()| member.snapshot(2)).unwrap();
    assert_eq!(member.files.snapshots().unwrap(), [8, 24]);
    member.rot_newest_snapshot(&mut Rng::with_seed(0));
    assert_eq!(applied(&member), 24);
}

#[test]
fn entries_after_a_damaged_received_snapshot_are_not_taken_for_a_deposed_leaders() {
    for is_installed_by_restart in [false, true] {
        let mut member = member_with(0);
        (0..3).for_each(|_| member.append());
        member.flush().unwrap();
        member.elect(2);
        member.receive(false).unwrap();
        member.elect(3);
        member.receive(!is_installed_by_restart).unwrap();
        if is_installed_by_restart {
            member.start().unwrap();
        }
        member.work(2).unwrap();
        member.rot_newest_snapshot(&mut Rng::with_seed(0));
        assert_refused(&member, true, "it follows a snapshot of entry 5 that is not usable");
    }
}

#[test]
fn a_snapshot_from_another_cluster_is_refused() {
    let mut stranger = member_with(2);
    stranger.snapshot(3).unwrap();
    let member = Member::new(false);
    let other = Founding { lineage: ClusterId(2), ..founding(Membership::standalone()) };
    store::resume(&member.files, &store::fresh(enrolment(other)), 8192, Rng::with_seed(0)).unwrap();
    let path = member.files.snapshot(2);
    let mut copy = member.files.disk.create(&path, Caching::Buffered).unwrap();
    copy.write_at(&contents(&stranger, &path), 0).unwrap();
    assert_refused(&member, false, "come from different clusters");
}

#[test]
fn a_log_that_lost_the_record_of_joining_is_damaged_and_not_another_clusters() {
    let (mut leader, member) = (member_with(2), Member::new(false));
    leader.snapshot(3).unwrap();
    let joined = enrolment(founding(Membership::standalone()));
    let mut found = store::fresh(Enrolment { founding: None, votes_from: None, ..joined.clone() });
    store::resume(&member.files, &found, 8192, Rng::with_seed(0)).unwrap();
    found = store::read(&member.files).unwrap().unwrap();
    let mut log = store::resume(&member.files, &found, 8192, Rng::with_seed(1)).unwrap();
    log.append(Record::Enrolment(joined.into()));
    log.flush_now(&member.files).unwrap();
    let path = member.files.snapshot(2);
    let mut received = member.files.disk.create(&path, Caching::Buffered).unwrap();
    received.write_at(&contents(&leader, &path), 0).unwrap();
    assert_eq!(applied(&member), 2);

    member.files.disk.remove(&member.files.segment(2)).unwrap();
    assert_refused(&member, true, "log-0000000000000002 was in use, and is missing");
}

/// It must not count as damage, or a member would set its data aside after a downgrade.
#[test]
fn a_newer_format_is_refused_by_name() {
    for path in ["/log/log-0000000000000001", "/data/snapshot-0000000000000002", "/data/in-use"] {
        let (mut member, newer) = (member_with(2), FORMAT_VERSION + 1);
        member.snapshot(3).unwrap();
        member
            .disk
            .tamper(path.as_ref(), |bytes| bytes[8..12].copy_from_slice(&newer.to_le_bytes()));
        assert_refused(&member, false, &format!("{path} has format version {newer}"));
    }
}

#[test]
fn newer_apply_rules_are_refused_by_name() {
    let (member, newer) = (member_with(0), RULES_VERSION + 1);
    let found = store::read(&member.files).unwrap().unwrap();
    let mut log = store::resume(&member.files, &found, 8192, Rng::with_seed(0)).unwrap();
    let entry = entry(1, 1, START_MS, Directive::RaiseRules(newer), batch(Switches::default()));
    log.append(Record::Entry { entry, commit: 1 });
    log.flush_now(&member.files).unwrap();
    assert_refused(
        &member,
        false,
        &format!("log-0000000000000002 needs version {newer} of the apply"),
    );
}
