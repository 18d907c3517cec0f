//! What several kinds of test share.

pub mod http;
pub mod lifetime;
pub mod load;
pub mod writer;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use ringkeeper_harness::{Client, Program, Server, Setup, op};
use ringkeeper_protocol::Stat;

pub const MIB: usize = 1 << 20;

pub fn binary() -> PathBuf {
    env!("CARGO_BIN_EXE_ringkeeper").into()
}

pub fn setup() -> Setup {
    Setup::of(Program::zookeeper().unwrap_or(Program::Ringkeeper { binary: binary() }))
}

/// Enough clients that those of a server with four shards are all but sure to be on several.
pub fn crowd(server: &Server) -> Vec<Client> {
    (0..8).map(|_| server.client()).collect()
}

/// Every node's data and `Stat`, as of now.
pub fn tree(server: &Server) -> BTreeMap<String, (Vec<u8>, Stat)> {
    let mut client = server.client();
    client.ok(&op::sync());
    let mut nodes = BTreeMap::new();
    let mut level = vec!["/".to_owned()];
    while !level.is_empty() {
        let reads = level.iter().flat_map(|path| [op::get(path), op::children(path)]);
        let replies = client.all_ok(&reads.collect::<Vec<_>>());
        for (path, replies) in std::mem::take(&mut level).into_iter().zip(replies.chunks(2)) {
            let parent = path.trim_end_matches('/');
            level.extend(replies[1].names().iter().map(|name| format!("{parent}/{name}")));
            nodes.insert(path, (replies[0].bytes().to_vec(), replies[0].stat()));
        }
    }
    nodes
}

/// Makes `parent` with `count` children of 100 bytes.
pub fn populate(client: &mut Client, parent: &str, count: usize) {
    client.ok(&op::create(parent, b""));
    let creates = (0..count).map(|index| op::create(&format!("{parent}/{index}"), &[b'x'; 100]));
    client.all_ok(&creates.collect::<Vec<_>>());
}

/// The finished files of one kind, `log` or `snapshot`, oldest first.
pub fn files(dir: &Path, kind: &str) -> Vec<PathBuf> {
    let is_kind = |path: &PathBuf| {
        let number = name(path).strip_prefix(kind).and_then(|rest| rest.strip_prefix('-'));
        number.is_some_and(|number| number.len() == 16)
    };
    let entries = fs::read_dir(dir.join("ringkeeper")).into_iter().flatten().flatten();
    let mut files: Vec<PathBuf> = entries.map(|entry| entry.path()).filter(is_kind).collect();
    files.sort();
    files
}

pub fn name(file: &Path) -> &str {
    file.file_name().unwrap().to_str().unwrap()
}

/// Flips a bit of `marker` in the first log that holds it, and returns that file.
pub fn corrupt_log(dir: &Path, marker: &[u8]) -> PathBuf {
    let damaged = |file: &PathBuf| {
        let mut bytes = fs::read(file).unwrap();
        let found = bytes.windows(marker.len()).position(|window| window == marker);
        found.inspect(|offset| {
            bytes[*offset] ^= 1;
            fs::write(file, &bytes).unwrap();
        })
    };
    files(dir, "log").into_iter().find(|file| damaged(file).is_some()).expect("the marker's log")
}

/// Waits for a server that must exit with `code`, having said all of `causes` in one line.
#[track_caller]
pub fn assert_refused(server: &mut Server, code: i32, causes: &[&str]) {
    let status = server.process().wait();
    let log = server.log();
    assert_eq!(status.code(), Some(code), "{status}");
    assert!(!log.contains("panicked"), "a refusal is a message, not a panic");
    let lines = log.lines().filter(|line| causes.iter().all(|cause| line.contains(cause)));
    assert_eq!(lines.count(), 1, "one line must hold {causes:?}");
}
