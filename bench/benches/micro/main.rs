//! The server's inner loops, one at a time: `cargo bench -p ringkeeper-bench`.

mod rig;

use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use criterion::{Bencher, Criterion, Throughput, criterion_group, criterion_main};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use ringkeeper::allocator::Allocator;
use ringkeeper_harness::op;
use ringkeeper_protocol::wire::split_frame;
use ringkeeper_protocol::{Put, Reader, ReplyHeader, Request, RequestHeader, Stat, Zxid};
use ringkeeper_storage::command::ConnectionId;
use ringkeeper_storage::disk::MemoryDisk;
use ringkeeper_storage::files::Files;
use ringkeeper_storage::log::Record;
use ringkeeper_storage::membership::{DiskId, Enrolment};
use ringkeeper_storage::store;

use crate::rig::{Rig, frames};

/// The server's own allocator, since most of these loops allocate.
#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

const VALUE: &[u8] = &[7; 100];
/// Requests that arrive together.
const BATCH: usize = 32;
const PARENTS: usize = 16;
/// Far more than the processor's caches hold.
const NODES: usize = 1_000_000;

fn path(number: usize) -> String {
    format!("/{}/n{number:014}", number % PARENTS)
}

/// Times a part of each iteration: `iteration` returns how long that took.
fn time_part(bencher: &mut Bencher, mut iteration: impl FnMut() -> Duration) {
    bencher.iter_custom(|count| (0..count).map(|_| iteration()).sum());
}

fn timed<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let started = Instant::now();
    (work(), started.elapsed())
}

fn codec(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("codec");
    let path = path(0);
    let requests = [
        ("getData", op::get(&path)),
        ("setData", op::set(&path, VALUE)),
        ("create", op::create(&path, VALUE)),
    ];
    for (name, request) in requests {
        let bytes = frames([request]);
        group.bench_function(format!("decode {name}"), |bencher| {
            bencher.iter(|| {
                let (frame, _) = split_frame(black_box(&bytes), usize::MAX).unwrap().unwrap();
                let mut reader = Reader::new(frame);
                let header = RequestHeader::decode(&mut reader).unwrap();
                Request::decode(header.opcode, &mut reader).unwrap()
            });
        });
    }
    let mut out = Vec::new();
    group.bench_function("encode getData reply", |bencher| {
        bencher.iter(|| {
            out.clear();
            black_box(&mut out).put_frame(|out| {
                ReplyHeader::ok(1, Zxid(1)).encode(out);
                out.put_buffer(Some(black_box(VALUE)));
                black_box(Stat::default()).encode(out);
            });
        });
    });
}

fn large_tree() -> (Rig, ConnectionId) {
    let mut rig = Rig::new();
    let client = rig.connect();
    rig.call(client, &frames((0..PARENTS).map(|parent| op::create(&format!("/{parent}"), b""))));
    for first in (0..NODES).step_by(BATCH) {
        rig.call(client, &frames((first..first + BATCH).map(|it| op::create(&path(it), VALUE))));
    }
    (rig, client)
}

/// Commits one batch, and returns how long applying it took.
fn time_apply(rig: &mut Rig, client: ConnectionId, batch: &[u8]) -> Duration {
    rig.receive(client, batch);
    let entry = rig.next_entry().unwrap();
    let (feed, time) = timed(|| rig.apply(&entry));
    rig.follow(&feed);
    assert_eq!(rig.count_replies(), BATCH);
    time
}

fn apply_and_replica(criterion: &mut Criterion) {
    // Built on first use, so that a filter that leaves these out costs nothing.
    let mut tree = None;
    let mut rng = StdRng::seed_from_u64(1);
    let mut any_paths = || [(); BATCH].map(|()| path(rng.gen_range(0..NODES)));

    let mut group = criterion.benchmark_group("apply");
    group.throughput(Throughput::Elements(BATCH as u64));
    group.bench_function("setData", |bencher| {
        let (rig, client) = tree.get_or_insert_with(large_tree);
        time_part(bencher, || {
            time_apply(rig, *client, &frames(any_paths().map(|it| op::set(&it, VALUE))))
        });
    });
    group.bench_function("create and delete", |bencher| {
        let (rig, client) = tree.get_or_insert_with(large_tree);
        time_part(bencher, || {
            let paths = any_paths().map(|path| path + "x");
            let pairs =
                paths[..BATCH / 2].iter().flat_map(|it| [op::create(it, VALUE), op::delete(it)]);
            time_apply(rig, *client, &frames(pairs))
        });
    });
    group.finish();

    let mut group = criterion.benchmark_group("replica");
    group.throughput(Throughput::Elements(BATCH as u64));
    group.bench_function("lookup", |bencher| {
        let replica = tree.get_or_insert_with(large_tree).0.state.tree().clone();
        time_part(bencher, || {
            let paths = any_paths();
            timed(|| paths.iter().for_each(|it| assert!(black_box(replica.get(it)).is_some()))).1
        });
    });
    group.bench_function("serve getData", |bencher| {
        let (rig, client) = tree.get_or_insert_with(large_tree);
        time_part(bencher, || {
            let batch = frames(any_paths().map(|path| op::get(&path)));
            let ((), time) = timed(|| rig.receive(*client, &batch));
            assert_eq!(rig.count_replies(), BATCH);
            time
        });
    });
}

/// Serializing and checksumming a group. The write and flush are the disk's time, and left out.
fn log_append(criterion: &mut Criterion) {
    let disk = Arc::new(MemoryDisk::default());
    let files = Files { disk, snapshot_dir: "data".into(), log_dir: "data".into() };
    let fresh =
        store::fresh(Enrolment { member: None, disk: DiskId(1), founding: None, votes_from: None });
    let mut log = store::resume(&files, &fresh, 1 << 20, fastrand::Rng::with_seed(1)).unwrap();
    let mut group = criterion.benchmark_group("log append");
    for writes in [1, BATCH, 512] {
        let mut rig = Rig::new();
        let client = rig.connect();
        rig.receive(client, &frames((0..writes).map(|it| op::set(&path(it), VALUE))));
        let entry = rig.next_entry().unwrap();
        group.throughput(Throughput::Elements(writes as u64));
        group.bench_function(format!("group of {writes}"), |bencher| {
            bencher.iter(|| {
                log.append(Record::Entry { entry: entry.clone(), commit: 0 });
                let write = log.next_group().unwrap();
                log.flushed(black_box(write));
            });
        });
    }
}

/// From a change reaching a shard, to a notification in each watcher's output.
fn watch_fanout(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("watch fan-out");
    let (watch, write) = (frames([op::watch("/node")]), frames([op::set("/node", VALUE)]));
    for count in [1, 500, 10_000] {
        let mut rig = Rig::new();
        let writer = rig.connect();
        rig.call(writer, &frames([op::create("/node", VALUE)]));
        let watchers: Vec<_> = (0..count).map(|_| rig.connect()).collect();
        group.throughput(Throughput::Elements(count as u64));
        group.bench_function(format!("{count} watching"), |bencher| {
            time_part(bencher, || {
                watchers.iter().for_each(|&watcher| rig.call(watcher, &watch));
                rig.receive(writer, &write);
                let entry = rig.next_entry().unwrap();
                let feed = rig.apply(&entry);
                let ((), time) = timed(|| rig.follow(&feed));
                assert_eq!(rig.count_replies(), count + 1);
                time
            });
        });
    }
}

criterion_group! {
    name = benches;
    config = Criterion::default().warm_up_time(Duration::from_secs(1)).measurement_time(Duration::from_secs(2));
    targets = codec, apply_and_replica, log_append, watch_fanout
}
criterion_main!(benches);
