//! Segments that lie in the files of purged ones.

use ringkeeper_storage::disk::BLOCK;
use ringkeeper_storage::inspect::verify_files;
use ringkeeper_storage::store::{self, Purge};

use crate::member::Member;

fn is_reused(member: &Member, id: u64) -> bool {
    member.disk.tamper(&member.files.segment(id), |bytes| bytes.starts_with(b"RKEEPLGR"))
}

fn kept_count(member: &Member) -> usize {
    member.contents().keys().filter(|path| path.to_str().unwrap().ends_with(".purged.tmp")).count()
}

/// Its last group is a small one, in a reused segment that is still mostly stale. Returns that
/// segment's number, and the group's offset.
fn member_in_reused_segment() -> (Member, u64, usize) {
    let mut member = Member::new(false);
    member.start().and_then(|()| member.work(30)).and_then(|()| member.snapshot(1)).unwrap();
    for _ in 0..30 {
        member.commit(0);
        member.flush().and_then(|()| member.prepare_spare()).unwrap();
        let reach = member.writer().reach();
        if is_reused(&member, reach.segment.id) && reach.end == 4 * BLOCK as u64 {
            return (member, reach.segment.id, 3 * BLOCK);
        }
    }
    panic!("no segment was reused");
}

fn verdicts(member: &Member) -> String {
    let verdicts = verify_files(&member.files).unwrap();
    Vec::from_iter(verdicts.map(|it| it.outcome.unwrap_or_else(|it| it.to_string()))).join("\n")
}

#[test]
fn stale_bytes_are_neither_groups_nor_a_tear() {
    let (mut member, id, last) = member_in_reused_segment();
    let stale = member.disk.tamper(&member.files.segment(id), |it| it[last + 2 * BLOCK..].to_vec());
    assert!(stale.iter().any(|&byte| byte != 0));
    let verdicts = verdicts(&member);
    assert!(
        verdicts.lines().all(|it| it.ends_with("entries") || it.contains("nodes")),
        "{verdicts}"
    );
    member.start().and_then(|()| member.work(3)).and_then(|()| member.start()).unwrap();
}

#[test]
fn a_tear_and_damage_show_as_they_do_among_zeros() {
    let (member, id, last) = member_in_reused_segment();
    let flip = |at: usize| member.disk.tamper(&member.files.segment(id), |bytes| bytes[at] ^= 1);
    flip(last + 8);
    assert!(verdicts(&member).contains(&format!("an unfinished write at offset {last}")));
    flip(last + 8);
    member.disk.tamper(&member.files.segment(id), |bytes| bytes[last - BLOCK..last].fill(0));
    let error = store::read(&member.files).err().unwrap().to_string();
    assert!(error.contains(&format!("a later one at offset {last} is not")), "{error}");
}

#[test]
fn only_a_few_files_are_kept_and_none_when_space_is_short_or_at_a_start() {
    for is_short in [true, false] {
        let mut member = Member::new(false);
        member.start().and_then(|()| member.work(80)).and_then(|()| member.snapshot(1)).unwrap();
        assert_eq!(kept_count(&member), 4);
        if is_short {
            member.disk.set_capacity(member.disk.used_bytes());
            let (durable_segment, reused_bytes) =
                (member.writer().durable_segment(), Some(32 << 10));
            let purge = Purge {
                retain: 1,
                durable_segment,
                reused_bytes,
                snapshot_bytes: 0,
                has_caught_up: false,
            };
            purge.run(&member.files).unwrap();
        } else {
            member.start().unwrap();
        }
        assert_eq!(kept_count(&member), 0);
    }
}
