//! A data directory of each format version, which every later build must read the same.
//!
//! `docs/disk-format.md` says how to add one. Those that exist are never written again.

use std::fmt::Write as _;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use fastrand::Rng;
use ringkeeper_protocol::{Acl, Create, OpCode, Request, SessionId, Stat, Write, Zxid};
use ringkeeper_storage::access::Credential;
use ringkeeper_storage::changes::Change;
use ringkeeper_storage::command::{Directive, Entry, Handshake, LoneVoter, Reap, Switches};
use ringkeeper_storage::disk::{BLOCK, OsDisk};
use ringkeeper_storage::files::{FORMAT_VERSION, Files};
use ringkeeper_storage::log::{Record, Vote};
use ringkeeper_storage::membership::{DiskId, Endpoint, Enrolment, MemberId, Membership};
use ringkeeper_storage::recovery::Recovered;
use ringkeeper_storage::roster::{Ballot, Ballots, Mark, Motion, Roster};
use ringkeeper_storage::snapshot::{self, Encoder};
use ringkeeper_storage::state::Position;
use ringkeeper_storage::tree::Kind;
use ringkeeper_storage::zookeeper::Progress;
use ringkeeper_storage::{State, store};

use crate::support::*;

const SEGMENT_BYTES: u64 = 12 << 10;

fn fixture_dir(version: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/fixtures/format-{version}"))
}

fn files_in(dir: &Path) -> Files {
    Files { disk: Arc::new(OsDisk), snapshot_dir: dir.into(), log_dir: dir.into() }
}

/// Below each node: its c, m and p zxids, its times after [`START_MS`], and its three versions.
fn describe(state: &State) -> String {
    let (applied, membership) = (state.applied(), state.membership());
    let mut text = format!("\nentry {}/{} zxid {}\n", applied.index, applied.term, state.zxid());
    let ids = |members: &[MemberId]| members.iter().map(|id| id.0).collect::<Vec<_>>();
    let (voters, outgoing) = (ids(&membership.voters), ids(&membership.outgoing));
    writeln!(text, "voters {voters:?} outgoing {outgoing:?}").unwrap();
    for (id, it) in state.sessions().sorted() {
        writeln!(text, "session {id} {} ms generation {}", it.timeout_ms, it.generation).unwrap();
    }
    for (path, node) in nodes(state.tree()) {
        let Stat { czxid, mzxid, pzxid, version, cversion, aversion, .. } = node.stat();
        let data = node.data().map_or("null".into(), |data| format!("'{}'", data.escape_ascii()));
        let acl =
            node.acl().entries.iter().map(|it| format!("{}:{}:{}", it.scheme, it.id, it.perms));
        let acl = acl.collect::<Vec<_>>().join(",");
        let kind = match node.kind() {
            Kind::Persistent => "persistent".into(),
            Kind::Ephemeral(owner) => format!("owner={owner}"),
            Kind::Container => "container".into(),
            Kind::Ttl { ttl_ms } => format!("ttl={ttl_ms}"),
        };
        let times = [node.ctime(), node.mtime()].map(|time| time % START_MS);
        writeln!(text, "{path} {kind} {acl} {data}").unwrap();
        writeln!(text, "  {czxid} {mzxid} {pzxid} {times:?} {version} {cversion} {aversion}")
            .unwrap();
    }
    text
}

const FORMAT_1: &str = r"
entry 10/3 zxid 0x200000000
voters [1, 2, 3, 4] outgoing []
session 0x18bcfe568000001 30000 ms generation 0
session 0x18bcfe568000002 4000 ms generation 1
session 0x18bcfe568000004 30000 ms generation 0
/ persistent world:anyone:31 ''
  0x0 0x0 0x10000000c [0, 0] 0 1 0
/new persistent digest:ann:1:31,ip:10.0.0.0/8:1 'set'
  0x10000000c 0x100000011 0x100000014 [1, 1] 1 5 1
/new/box container world:anyone:31 ''
  0x10000000e 0x10000000e 0x10000000e [1, 1] 0 0 0
/new/ttl ttl=5000 world:anyone:31 null
  0x10000000f 0x10000000f 0x10000000f [1, 1] 0 0 0
/new/é-0000000000 owner=0x18bcfe568000001 world:anyone:31 '\xff\x00'
  0x10000000d 0x10000000d 0x10000000d [1, 1] 0 0 0
/old persistent digest:ann:1:31,ip:10.0.0.0/8:1 'again'
  0x100000004 0x100000014 0x100000013 [0, 2] 2 5 1
/old/box container world:anyone:31 ''
  0x100000006 0x100000006 0x100000006 [0, 0] 0 0 0
/old/ttl ttl=5000 world:anyone:31 null
  0x100000007 0x100000007 0x100000007 [0, 0] 0 0 0
/old/é-0000000000 owner=0x18bcfe568000001 world:anyone:31 '\xff\x00'
  0x100000005 0x100000005 0x100000005 [0, 0] 0 0 0
/zookeeper persistent world:anyone:31 ''
  0x0 0x0 0x0 [0, 0] 0 -2 0
/zookeeper/config persistent world:anyone:1 'server.1=zk1:2888:3888:participant
server.2=zk2:2888:3888:participant
server.3=zk3:2888:3888:observer
server.4=zk4:2888:3888:participant;[::1]:2181
version=100000017'
  0x0 0x100000017 0x0 [0, 5] -1 0 -1
/zookeeper/quota persistent world:anyone:31 ''
  0x0 0x0 0x0 [0, 0] 0 0 0
";

fn assert_is_format_1(found: Recovered) {
    let Recovered { summary, mut state, tail, .. } = found;
    assert_eq!(summary.enrolment, enrolment(founding(Membership::of(members(&[1, 2, 3])))));
    assert_eq!(summary.vote, Vote { term: 3, voted_for: Some(MemberId(2)) });
    assert_eq!((summary.last.index, summary.last.term, tail.len()), (11, 3, 1));
    assert_eq!(describe(&state).replace(r"\n", "\n"), FORMAT_1);

    let mut resume = batch(Switches::default());
    resume.handshakes.push(Handshake {
        session: SessionId(FIRST_SESSION),
        nonce: 9,
        ..handshake(1)
    });
    let list = state.clone().apply(&entry(11, 3, 0, Directive::None, resume), None).unwrap();
    assert_eq!(list.changes[0], Change::SessionMoved(SessionId(FIRST_SESSION)), "the password");

    state.apply(&tail[0], None).unwrap();
    let seeded = "server.2=zk2:2888:3888:participant\nversion=271200000004";
    assert_eq!((&*state.membership().text(), state.sessions().count()), (seeded, 0));
}

/// Checks a copy of a fixture, and again after a start of this build has written to it.
fn read_and_carry_on(version: u32, check: fn(Recovered)) {
    let copy = tempfile::tempdir().unwrap();
    for file in fs::read_dir(fixture_dir(version)).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), copy.path().join(file.file_name())).unwrap();
    }
    let files = files_in(copy.path());
    for start in 0..2 {
        let found = store::read(&files).unwrap().unwrap();
        assert_eq!(found.is_copy, version >= 2 && start == 0);
        store::resume(&files, &found, SEGMENT_BYTES, Rng::with_seed(0)).unwrap();
        check(found);
    }
}

#[test]
fn format_1_is_read_and_carried_on() {
    read_and_carry_on(1, assert_is_format_1);
}

#[test]
fn format_2_is_read_and_carried_on() {
    read_and_carry_on(2, |mut found| {
        assert_eq!(found.roster, roster());
        assert_eq!(found.state.outline().last, found.state.applied());
        let added = found.tail.split_off(1);
        let mut state = found.state.clone();
        found.tail.iter().chain(&added).for_each(|entry| _ = state.apply(entry, None).unwrap());
        let seeded = "server.1001=zk1001:2888:3888:participant\nversion=3b9aca000000001";
        assert_eq!((&*state.membership().text(), state.rules_version()), (seeded, 2));
        assert_eq!(found.summary.last, state.applied());
        found.summary.last = found.tail[0].position();
        assert_is_format_1(found);
    });
    let progress = Progress::read(&files_in(&fixture_dir(2))).unwrap();
    assert_eq!(progress, Some(PROGRESS));
}

const PROGRESS: Progress = Progress { last_zxid: 0x7_0000_0009, changed_ns: 1 << 60 };

fn roster() -> Roster {
    let (mut roster, at) = (Roster::default(), |index| Position { index, term: 2 });
    roster.merge(Mark {
        member: MemberId(3),
        disk: DiskId(33),
        since: at(4),
        term: 3,
        held: at(8),
    });
    (roster.floor, roster.is_copy) = (at(2), true);
    roster.filed = Some((vec![(MemberId(1001), true)], 0x1_0000_0005));
    let (ballot, quorums) = (Ballot { round: 4, by: MemberId(1001) }, vec![vec![MemberId(2)]]);
    let motion = Motion { ballot, founding: founding(Membership::of(members(&[2]))), quorums };
    roster.ballots = Ballots { promised: Some(ballot), accepted: Some(motion) };
    roster
}

#[test]
fn the_current_format_has_a_fixture() {
    assert!(fixture_dir(FORMAT_VERSION).is_dir(), "see Versions in docs/disk-format.md");
}

/// Entries from the first session, a millisecond apart.
#[derive(Default)]
struct Script {
    index: u64,
    sent: u64,
}

impl Script {
    fn entry(
        &mut self,
        directive: Directive,
        hands: &[Handshake],
        requests: &[Request<'_>],
    ) -> Entry {
        let switches = Switches::default().with(Switches::TTL_NODES, true);
        let switches = switches.with(
            Switches::SKIP_ACL,
            matches!(directive, Directive::Reconfig(_) | Directive::Reconfigure { .. }),
        );
        let (mut batch, mut caller) =
            (batch(switches.with(Switches::RECONFIG, true)), caller(FIRST_SESSION));
        caller
            .identity
            .credentials
            .push(Credential { scheme: "digest".into(), id: "ann:1".into() });
        batch.callers.push(caller);
        batch.handshakes.extend_from_slice(hands);
        for request in requests {
            batch.push(self.sent, &body(request, 1));
            self.sent += 1;
        }
        self.index += 1;
        entry(self.index, 2, START_MS + self.index as i64 - 1, directive, batch)
    }
}

/// One node of each kind below `parent`, in seven transactions.
fn every_kind(parent: &str) -> Vec<Request<'static>> {
    let node = |name: &str, opcode, flags| Create {
        path: Some(format!("{parent}{name}").into()),
        ..create("", opcode, flags)
    };
    let acl = Some(vec![Acl::new(31, "auth", ""), Acl::new(1, "ip", "10.0.0.0/8")]);
    let path = Some(parent.to_string().into());
    let writes = [
        Write::Create(node("", OpCode::Create, 0)),
        Write::Create(Create { data: Some(b"\xff\0"), ..node("/é-", OpCode::Create2, 3) }),
        Write::Create(Create { data: Some(b""), ..node("/box", OpCode::CreateContainer, 4) }),
        Write::Create(Create { ttl_ms: 5000, ..node("/ttl", OpCode::CreateTtl, 5) }),
        Write::Create(node("/spent", OpCode::CreateContainer, 4)),
        Write::SetData { path: path.clone(), data: Some(b"set"), version: 0 },
        Write::SetAcl { path, acl, version: 0 },
    ];
    writes.map(Request::Write).into()
}

/// The first entry goes into the snapshot. With the others, every directive that is still written
/// is used.
fn entries() -> Vec<Entry> {
    let (mut script, mut next) = (Script::default(), members(&[1, 2, 3, 4]));
    next[2].is_observer = true;
    next[3].client = Some(Endpoint { host: "::1".into(), port: 2181 });
    let resume = Handshake {
        session: SessionId(FIRST_SESSION + 1),
        nonce: 9,
        timeout_ms: 4000,
        ..handshake(2)
    };
    let spent =
        Reap { path: "/old/spent".into(), mzxid: Zxid(0x1_0000_0008), pzxid: Zxid(0x1_0000_0008) };
    let delete = Write::Delete { path: Some("/new/spent".into()), version: 0 };
    let multi = Request::Multi(vec![delete, set_data("/old", b"again")]);
    let reconfig =
        Request::Reconfig { joining: None, leaving: None, new_members: None, from_config: -1 };
    let expire = Directive::Expire { term: 2, sessions: vec![(SessionId(FIRST_SESSION + 2), 0)] };
    let lone = |id| LoneVoter { members: members(&[id]), voter: MemberId(id) };
    let seed = |id, epoch| Directive::SeedAt { lone: lone(id).into(), epoch };
    let voters = |ids: &[u64]| ids.iter().copied().map(MemberId).collect();
    let reconfigure = Directive::Reconfigure { members: next, voters: voters(&[1, 2, 3]) };
    let follow = Directive::FollowFiles { members: members(&[2, 1 << 40]), voters: voters(&[2]) };
    vec![
        script.entry(Directive::None, &[1, 2, 3].map(handshake), &every_kind("/old")),
        script.entry(Directive::CompareDigests, &[resume, handshake(4)], &every_kind("/new")),
        script.entry(Directive::Reap(vec![spent]), &[], &[multi]),
        script.entry(expire, &[], &[]),
        script.entry(Directive::Reconfig(Err(-14)), &[], std::slice::from_ref(&reconfig)),
        Entry { changes_voters: true, ..script.entry(reconfigure, &[], &[reconfig]) },
        script.entry(Directive::SetVoters(voters(&[1, 2, 3, 4])), &[], &[]),
        script.entry(Directive::LeaveJoint, &[], &[]),
        script.entry(Directive::RaiseRules(1), &[], &[]),
        Entry { index: 10, term: 3, ..Entry::default() },
        entry(11, 3, START_MS, seed(2, 0x2712), batch(Switches::default())),
        entry(12, 3, START_MS, Directive::RaiseRules(2), batch(Switches::default())),
        entry(13, 3, START_MS, follow, batch(Switches::default())),
        entry(14, 3, START_MS, Directive::Convert(lone(3)), batch(Switches::default())),
        entry(15, 3, START_MS, seed(1001, 62_500_000), batch(Switches::default())),
    ]
}

#[test]
#[ignore = "writes into the source tree, once for each new format version"]
fn write_the_current_format() {
    let dir = fixture_dir(FORMAT_VERSION);
    fs::create_dir(&dir).expect("a version's fixture is written only once");
    let (files, entries) = (files_in(&dir), entries());
    let founding = founding(Membership::of(members(&[1, 2, 3])));
    let (mut leader, enrolled) = (State::founded(&founding), enrolment(founding));
    let empty = store::fresh(Enrolment { founding: None, votes_from: None, ..enrolled.clone() });
    let mut log = store::resume(&files, &empty, SEGMENT_BYTES, Rng::with_seed(1)).unwrap();
    leader.apply(&entries[0], None).unwrap();
    snapshot::save(&files, Encoder::new(&leader)).unwrap();

    let logged = |entry: &Entry| Record::Entry { entry: entry.clone(), commit: entry.index - 1 };
    log.append(Record::Enrolment(enrolled.into()));
    log.append(Record::Vote(Vote { term: 2, voted_for: None }));
    log.append(logged(&Entry { index: 1, term: 1, ..Entry::default() }));
    log.append(Record::Reset(leader.applied()));
    entries[1..9].iter().for_each(|entry| _ = log.append(logged(entry)));
    log.append(logged(&Entry { index: 10, term: 2, ..Entry::default() }));
    log.flush_now(&files).unwrap();

    // The second segment is a reused one, which still ends in its earlier groups.
    let earlier = fs::read(files.segment(1)).unwrap();
    fs::write(dir.join("log.purged.tmp"), [&earlier[..], &earlier[BLOCK..]].concat()).unwrap();
    let spare = log.spare_request().unwrap().prepare(&files).unwrap();
    log.spare_ready(spare);
    log.append(Record::Vote(Vote { term: 3, voted_for: Some(MemberId(2)) }));
    log.append(logged(&entries[9]));
    for entry in &entries[10..] {
        log.append(Record::Entry { entry: entry.clone(), commit: 9 });
    }
    log.append(Record::Roster(roster().into()));
    log.flush_now(&files).unwrap();
    log.append(Record::Commit(10));
    log.flush_now(&files).unwrap();
    store::mark(&files, log.reach()).unwrap();
    PROGRESS.write(&files).unwrap();
}
