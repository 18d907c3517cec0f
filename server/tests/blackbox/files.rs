//! Snapshots and logs, and what the server makes of damaged ones.

use std::fs;
use std::path::{Path, PathBuf};

use ringkeeper_harness::{Server, Setup, op, wait_until};

use crate::support::{assert_refused, corrupt_log, files, name, populate, tree};

with_both_backends![
    old_files_are_purged_down_to_the_retain_count,
    purged_logs_are_reused_unless_a_backup_has_linked_them,
    the_size_of_the_log_alone_brings_a_snapshot,
    logs_go_to_data_log_dir,
    a_damaged_newest_snapshot_is_passed_over,
    a_log_without_its_beginning_or_a_good_snapshot_is_refused,
    an_empty_last_log_is_harmless,
    a_corrupt_log_is_refused_and_left_as_it_is,
    a_missing_log_is_refused,
];

fn with_small_files(setup: &Setup) -> Setup {
    setup.clone().set("snapCount", 50).set("preAllocSize", 256)
}

fn snapshots(server: &Server) -> Vec<PathBuf> {
    files(&server.data_dir(), "snapshot")
}

fn logs(server: &Server) -> Vec<PathBuf> {
    files(&server.data_dir(), "log")
}

/// Keeps writing until `done`.
fn write_until(server: &Server, what: &str, mut done: impl FnMut() -> bool) {
    let mut client = server.client();
    client.error(&op::create("/busy", b""));
    wait_until(what, || {
        client.all_ok(&vec![op::set("/busy", &[b'x'; 1000]); 20]);
        done()
    });
}

/// A server that has purged its first log, so that it cannot do without a snapshot.
fn after_a_purge(setup: Setup) -> Server {
    let server = setup.standalone();
    populate(&mut server.client(), "/n", 30);
    let first = logs(&server).remove(0);
    write_until(&server, "the first log to be purged", || !first.exists());
    server
}

fn edit(file: &Path, change: fn(&mut Vec<u8>)) {
    let mut bytes = fs::read(file).unwrap();
    change(&mut bytes);
    fs::write(file, bytes).unwrap();
}

fn flip_the_middle(bytes: &mut [u8]) {
    bytes[bytes.len() / 2] ^= 1;
}

fn old_files_are_purged_down_to_the_retain_count(setup: Setup) {
    let mut server = after_a_purge(with_small_files(&setup).set("autopurge.snapRetainCount", 4));
    let newest = snapshots(&server).pop().unwrap();
    write_until(&server, "a whole new set of snapshots", || !newest.exists());
    wait_until("four snapshots", || snapshots(&server).len() == 4);

    let before = tree(&server);
    server.restart();
    assert_eq!(tree(&server), before);
}

fn purged_logs_are_reused_unless_a_backup_has_linked_them(setup: Setup) {
    let mut server = with_small_files(&setup).standalone();
    populate(&mut server.client(), "/n", 30);
    let (first, link) = (logs(&server).remove(0), server.data_dir().join("linked"));
    fs::hard_link(&first, &link).unwrap();
    write_until(&server, "the first log to be purged", || !first.exists());
    let (linked, mut reused) = (fs::read(&link).unwrap(), std::collections::BTreeSet::new());
    let is_reused = |log: &PathBuf| fs::read(log).is_ok_and(|it| it.starts_with(b"RKEEPLGR"));
    write_until(&server, "five logs to be reused", || {
        reused.extend(logs(&server).into_iter().filter(is_reused));
        reused.len() >= 5
    });
    assert!(fs::read(&link).unwrap() == linked);

    let before = tree(&server);
    server.kill();
    server.start();
    assert_eq!(tree(&server), before);
}

fn the_size_of_the_log_alone_brings_a_snapshot(setup: Setup) {
    let server =
        setup.clone().set("snapCount", 1_000_000_000).set("snapSizeLimitInKb", 64).standalone();
    write_until(&server, "a snapshot", || !snapshots(&server).is_empty());
}

fn logs_go_to_data_log_dir(setup: Setup) {
    let mut server = with_small_files(&setup).stopped();
    let log_dir = server.dir().join("not/yet made");
    server.set("dataLogDir", log_dir.display());
    server.start();
    write_until(&server, "a snapshot", || !snapshots(&server).is_empty());
    assert_eq!((logs(&server), files(&log_dir, "snapshot")), (vec![], vec![]));
    assert_ne!(files(&log_dir, "log").len(), 0);

    let before = tree(&server);
    server.restart();
    assert_eq!(tree(&server), before);

    // Serving from the snapshot alone would silently drop the writes after it.
    server.kill();
    server.unset("dataLogDir");
    server.spawn();
    assert_refused(&mut server, 3, &["dataLogDir"]);
}

fn a_damaged_newest_snapshot_is_passed_over(setup: Setup) {
    let damages: [fn(&mut Vec<u8>); 3] =
        [|bytes| flip_the_middle(bytes), |bytes| bytes.truncate(bytes.len() - 1), Vec::clear];
    for damage in damages {
        let mut server = after_a_purge(with_small_files(&setup));
        let before = tree(&server);
        server.kill();
        let newest = snapshots(&server).pop().unwrap();
        edit(&newest, damage);
        server.start();
        assert_eq!(tree(&server), before);
        server.wait_for_log(&["WARN", name(&newest)]);
    }
}

fn a_log_without_its_beginning_or_a_good_snapshot_is_refused(setup: Setup) {
    let mut server = after_a_purge(with_small_files(&setup));
    server.kill();
    snapshots(&server).iter().for_each(|file| edit(file, |bytes| flip_the_middle(bytes)));
    server.spawn();
    assert_refused(&mut server, 3, &["ERROR", "snapshot"]);
}

fn an_empty_last_log_is_harmless(setup: Setup) {
    let mut server = with_small_files(&setup).standalone();
    // The second round shows that the log goes on from there.
    for parent in ["/first", "/second"] {
        populate(&mut server.client(), parent, 5);
        let before = tree(&server);
        server.kill();
        let last = logs(&server).pop().unwrap();
        let number = u64::from_str_radix(&name(&last)["log-".len()..], 16).unwrap();
        fs::write(last.with_file_name(format!("log-{:016x}", number + 1)), "").unwrap();
        server.start();
        assert_eq!(tree(&server), before);
    }
}

fn a_corrupt_log_is_refused_and_left_as_it_is(setup: Setup) {
    // A clean stop vouches for the very last write too.
    for marker in [&b"first write"[..], b"last write"] {
        let mut server = setup.clone().set("preAllocSize", 256).standalone();
        let mut client = server.client();
        client.ok(&op::create("/n", b"first write"));
        client.ok(&op::set("/n", b"last write"));
        server.terminate();
        let file = corrupt_log(&server.data_dir(), marker);
        let evidence = fs::read(&file).unwrap();
        for _ in 0..2 {
            server.spawn();
            assert_refused(&mut server, 3, &[name(&file), "offset"]);
        }
        assert!(fs::read(&file).unwrap() == evidence);
    }
}

fn a_missing_log_is_refused(setup: Setup) {
    let mut server = setup.clone().set("preAllocSize", 256).standalone();
    write_until(&server, "several logs", || logs(&server).len() >= 5);
    server.kill();
    let aside = server.dir().join("aside");
    for missing in &logs(&server)[..2] {
        fs::rename(missing, &aside).unwrap();
        server.spawn();
        assert_refused(&mut server, 3, &["ERROR", "log"]);
        fs::rename(&aside, missing).unwrap();
    }
    server.start();
    server.client().ok(&op::exists("/busy"));
}
