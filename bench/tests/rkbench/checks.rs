//! A server that breaks a guarantee fails the run, and the run still cleans up.

use ringkeeper_harness::Setup;
use ringkeeper_protocol::{ErrorCode, OpCode, Put, Reader, Stat, path};

use crate::meddler::{BODY, ERROR, Fate, MARK, Reply, ZXID, meddle};
use crate::{children, fails, rkbench};

/// Applies `change` to each reply to `opcode` from the eighth reply on.
#[track_caller]
fn catches(words: &str, opcode: OpCode, message: &str, change: fn(Reply)) {
    catches_with(&format!("{words} --duration 1m"), message, move |reply| {
        if reply.opcode == Some(opcode) && reply.number >= 7 {
            change(reply);
        }
        Fate::Deliver
    });
}

#[track_caller]
fn catches_with(words: &str, message: &str, with: impl Fn(Reply) -> Fate + Send + Sync + 'static) {
    let server = Setup::new().standalone();
    let address = meddle(&server, with);
    fails(&mut rkbench(&format!("run {words} {MARK} --server {address}")), 3, message);
    assert_eq!(children(&server, "/"), ["zookeeper"]);
}

fn shift_version(reply: Reply, by: i32) {
    let stat_at = reply.frame.len() - Stat::SIZE;
    let stat = Stat::decode(&mut Reader::new(&reply.frame.split_off(stat_at))).unwrap();
    Stat { version: stat.version + by, ..stat }.encode(reply.frame);
}

/// Makes a listing show only these names.
fn list(frame: &mut Vec<u8>, names: &[&str]) {
    frame.truncate(BODY);
    frame.put_list(Some(names), |frame, name| frame.put_str(name));
}

#[test]
fn a_lock_given_to_two_sessions() {
    catches("handoff --sessions 4 --hold 20ms", OpCode::GetChildren, "is broken", |reply| {
        let own = Reader::new(reply.created).text().unwrap().unwrap();
        list(reply.frame, &[path::name(&own)]);
    });
}

#[test]
fn a_grant_out_of_turn() {
    catches("grant --sessions 4 --hold 20ms", OpCode::Exists, "is broken", |reply| {
        reply.frame.truncate(ERROR);
        reply.frame.put_int(0);
        Stat::default().encode(reply.frame);
    });
}

#[test]
fn a_listing_without_the_node_just_created() {
    catches("lock --sessions 2", OpCode::GetChildren, "is not listed", |it| list(it.frame, &[]));
}

#[test]
fn a_listing_that_is_short() {
    catches("list --count 5", OpCode::GetChildren, "instead of 5", |it| list(it.frame, &["n"]));
}

#[test]
fn a_value_with_one_wrong_bit() {
    catches("read", OpCode::GetData, "does not hold its last write", |it| it.frame[BODY + 60] ^= 1);
}

#[test]
fn a_stale_value() {
    // A value begins with its write's number, and the first has the number 0.
    let message = "does not hold its last write";
    catches("mixed --sessions 1", OpCode::GetData, message, |it| it.frame[BODY + 4] = 0);
}

#[test]
fn a_lost_write() {
    catches("write --depth 4", OpCode::SetData, "a write was lost", |it| shift_version(it, -1));
}

#[test]
fn a_write_applied_twice() {
    catches("write", OpCode::SetData, "applied twice", |it| shift_version(it, 1));
}

#[test]
fn a_zxid_that_goes_back() {
    catches("write --sessions 1", OpCode::SetData, "backwards", |it| it.frame[ZXID..ERROR].fill(0));
}

#[test]
fn an_error_that_cannot_be_right() {
    catches("read", OpCode::GetData, "NoNode", |reply| {
        reply.frame.truncate(ERROR);
        reply.frame.put_int(ErrorCode::NoNode.code());
    });
}

#[test]
fn a_truncated_reply() {
    catches("read", OpCode::GetData, "malformed", |it| it.frame.truncate(BODY + 10));
}

#[test]
fn a_skipped_reply() {
    let skip = |reply: Reply| if reply.number == 3 { Fate::Discard } else { Fate::Deliver };
    catches_with("read --sessions 1 --depth 8", "was due", skip);
}

#[test]
fn a_watch_that_does_not_fire() {
    let drop_events = |reply: Reply| reply.opcode.map_or(Fate::Discard, |_| Fate::Deliver);
    catches_with("watches --count 50", "before its watch fired", drop_events);
}
