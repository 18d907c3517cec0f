//! ZooKeeper's files. The parts are damage to the log, a snapshot, and then transactions.
#![no_main]

use std::path::Path;

use adler2::adler32_slice;
use ringkeeper_fuzz::{damage, empty_directory, parts, put};
use ringkeeper_protocol::Put;
use ringkeeper_storage::snapshot::{self, Encoder};
use ringkeeper_storage::zookeeper::Source;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (files, dir) = (empty_directory(), Path::new("/zk"));
    let [patch, body, transactions @ ..] = &parts(input)[..] else { return };
    let name = if body.starts_with(b"\x82SNAPPY") { "snapshot.0.snappy" } else { "snapshot.0" };
    let mut snapshot = body.to_vec();
    snapshot.put_long(adler32_slice(body).into());
    snapshot.put_str("/");
    put(&files, &dir.join(name), &snapshot);
    let mut log = b"ZKLG\0\0\0\x02\0\0\0\0\0\0\0\0".to_vec();
    for payload in transactions {
        log.put_long(adler32_slice(payload).into());
        log.put_buffer(Some(payload));
        log.push(0x42);
    }
    damage(&mut log, patch);
    put(&files, &dir.join("log.1"), &log);
    let source = Source::list(&*files.disk, dir, dir).unwrap();
    source.last_zxid().unwrap();
    if let Ok(imported) = source.import(false) {
        snapshot::save(&files, Encoder::new(&imported.base)).unwrap();
        snapshot::load(&files, 1).expect("what was imported can be started from");
    }
});
