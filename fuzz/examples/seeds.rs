//! Writes a sound input for each target into `corpus`, for the fuzzer to start from.

use std::fs;
use std::io::Read as _;
use std::path::Path;
use std::sync::Arc;

use ringkeeper::cluster::codec;
use ringkeeper::cluster::message::{Hello, Listing, PeerMessage};
use ringkeeper::cluster::preamble::{Answer, Preamble, Purpose};
use ringkeeper::messages::Proposal;
use ringkeeper_fuzz::{SEPARATOR, empty_directory};
use ringkeeper_protocol::{Acl, ConnectRequest, CreateMode, OpCode, Put, Request, Write};
use ringkeeper_storage::disk::OsDisk;
use ringkeeper_storage::files::Files;
use ringkeeper_storage::log::{Record, Summary};
use ringkeeper_storage::membership::MemberId;
use ringkeeper_storage::recovery::Recovered;
use ringkeeper_storage::snapshot::Encoder;
use ringkeeper_storage::{State, archive, inspect, store, zookeeper};

fn save(target: &str, name: &str, parts: &[Vec<u8>]) {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus").join(target);
    fs::create_dir_all(&dir).unwrap();
    fs::write(dir.join(name), parts.join(&SEPARATOR[..])).unwrap();
}

fn bytes(fill: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut out = Vec::new();
    fill(&mut out);
    out
}

fn main() {
    let dir = Path::new(env!("CARGO_MANIFEST_DIR")).join("../storage/tests/fixtures/format-2");
    let files = Files { disk: Arc::new(OsDisk), snapshot_dir: dir.clone(), log_dir: dir };
    let found = store::read(&files).unwrap().unwrap();
    client_frames();
    peer_frames(&found);
    log_file(&files, &found);
    let chunks = Encoder::new(&found.state).map(|chunk| chunk[8..].to_vec());
    save("snapshot_file", "fixture", &[Vec::new()].into_iter().chain(chunks).collect::<Vec<_>>());
    zookeeper_files(&found.state);
    let jaas = "/* c */ Server { a.DigestLoginModule required // c\n user_a=\"b\\\"\" x=y; };";
    save("jaas", "server", &[jaas.into()]);
    let key = [&[0x30, 46, 0x30, 0, 4, 42][..], &[7; 42]].concat();
    let store = bytes(|out| {
        [0xfeed_feed_u32 as i32, 2, 1, 1].into_iter().for_each(|field| out.put_int(field));
        out.extend([0; 10]);
        out.put_buffer(Some(&key));
    });
    save("jks", "key", &[store]);
}

fn client_frames() {
    let hello =
        bytes(|out| ConnectRequest { timeout_ms: 9000, ..Default::default() }.encode_frame(out));
    let (path, mode) = (|| Some("/a".into()), CreateMode::EphemeralSequential);
    let quota = [
        "/zookeeper/quota/a",
        "/zookeeper/quota/a/zookeeper_limits",
        "/zookeeper/quota/a/zookeeper_stats",
    ];
    let quota = quota.map(|path| {
        Write::create(OpCode::Create, path, b"count=2,bytes=9", CreateMode::Persistent)
    });
    let requests = [
        Request::Auth { scheme: Some("digest".into()), credential: Some(b"a:b") },
        Request::AddWatch { path: path(), mode: 1 },
        Request::create("/a", b"x", CreateMode::Persistent),
        Request::Multi(quota.into()),
        Request::create("/a/b", b"", mode),
        Request::read(OpCode::GetChildren2, "/a", true),
        Request::set_data("/a", b"y"),
        Request::Write(Write::SetAcl {
            path: path(),
            acl: Some(vec![Acl::new(31, "auth", ""), Acl::new(1, "ip", "::1/8")]),
            version: -1,
        }),
        Request::delete("/a"),
        Request::CloseSession,
    ];
    let frames = requests.iter().map(|request| bytes(|out| request.encode_frame(1, out)));
    save(
        "client_frames",
        "two",
        &[hello.clone(), hello].into_iter().chain(frames).collect::<Vec<_>>(),
    );
}

fn peer_frames(Recovered { summary, roster, state, tail, .. }: &Recovered) {
    let (from, to, purpose) = (MemberId(1), MemberId(2), Purpose::Answer(Answer::Accepted));
    save(
        "peer_frames",
        "preamble",
        &[bytes(|out| Preamble { from, to, cluster: None, purpose, logs_in: false }.encode(out))],
    );
    let members = state.membership().members.clone();
    let hello = Hello {
        disk: summary.enrolment.disk,
        founding: summary.enrolment.founding.clone(),
        votes_from: Some(0),
        marks: roster.marks().into(),
        listing: Listing {
            edited_at: Some(1),
            client_port: Some(2181),
            version: 1,
            logged: members.clone(),
            voters: vec![from],
            filed: members,
        },
        leads: Some((3, state.outline())),
        rules_version: 2,
        offer: None,
    };
    let proposal = Proposal { batch: tail[0].batch.clone(), ends_in_reconfig: false };
    let messages = [PeerMessage::Hello(hello.into()), PeerMessage::Forward { term: 1, proposal }];
    save(
        "peer_frames",
        "messages",
        &messages.map(|it| bytes(|out| codec::put_message(out, &it))[8..].to_vec()),
    );
}

/// The fixture's entries, numbered from 1 so that they need no snapshot.
fn log_file(files: &Files, found: &Recovered) {
    let summary = Summary { last: Default::default(), ..found.summary.clone() };
    let mut records = vec![Record::Start { summary: summary.into(), previous_end: 0 }];
    let mut index = 0;
    for id in files.segments().unwrap() {
        let mut take = |finding| {
            match finding {
                inspect::Finding::Record(Record::Entry { mut entry, .. }) => {
                    index += 1;
                    entry.index = index;
                    records.push(Record::Entry { entry, commit: index });
                }
                inspect::Finding::Record(record @ (Record::Vote(_) | Record::Roster(_))) => {
                    records.push(record)
                }
                _ => {}
            }
            Ok::<_, ringkeeper_storage::StoreError>(())
        };
        inspect::scan_segment(files, id, &mut take).unwrap();
    }
    let groups = records.chunks(6).map(|group| archive::append(&group.to_vec(), Vec::new()));
    save("log_file", "fixture", &[Vec::new()].into_iter().chain(groups).collect::<Vec<_>>());
}

fn zookeeper_files(state: &State) {
    let files = empty_directory();
    zookeeper::export(state, &files).unwrap();
    let names = files.disk.list(&files.snapshot_dir).unwrap();
    let name = names.iter().find(|name| name.starts_with("snapshot.")).unwrap();
    let mut file = files.disk.read(&files.snapshot_dir.join(name)).unwrap();
    let mut snapshot = bytes(|out| _ = file.read_to_end(out).unwrap());
    let is_sealed = |&at: &usize| {
        snapshot[at..].starts_with(&u64::from(adler2::adler32_slice(&snapshot[..at])).to_be_bytes())
    };
    snapshot.truncate((0..snapshot.len()).find(is_sealed).unwrap());
    let transaction = |zxid: i64, kind, body: &[u8]| {
        bytes(|out| {
            out.extend([&7i64.to_be_bytes()[..], &[0; 4], &zxid.to_be_bytes(), &[0; 8]].concat());
            out.put_int(kind);
            out.extend(body);
        })
    };
    let create = bytes(|out| {
        out.put_str("/new/e");
        out.put_buffer(Some(b"x"));
        out.put_list(Some(&[Acl::open()]), |out, entry| entry.encode(out));
        out.extend([1, 0, 0, 0, 9]);
    });
    let multi = bytes(|out| {
        out.extend([0, 0, 0, 1, 0, 0, 0, 2]);
        out.put_buffer(Some(&bytes(|out| out.put_str("/old/box"))));
    });
    let steps = [(-10, &[0, 0, 9, 0][..]), (1, &create), (14, &multi), (-11, &[])];
    // The first opens an epoch beyond all that the snapshot holds.
    let log = steps
        .into_iter()
        .zip(0x9_0000_0001..)
        .map(|((kind, body), zxid)| transaction(zxid, kind, body));
    let snappy =
        [&b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01\0\0\0\x06\x04\x0c"[..], &snapshot[..4]].concat();
    save("zookeeper_files", "snappy", &[Vec::new(), snappy]);
    save(
        "zookeeper_files",
        "export",
        &[Vec::new(), snapshot].into_iter().chain(log).collect::<Vec<_>>(),
    );
}
