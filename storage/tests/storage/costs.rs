//! What costly requests take, counted in allocated bytes, which no busy machine can change.

use allocation_counter::{AllocationInfo, measure};
use ringkeeper_protocol::{Acl, Create, OpCode, Request, Write};
use ringkeeper_storage::State;
use ringkeeper_storage::access::Credential;
use ringkeeper_storage::command::{Caller, Directive, Switches};
use ringkeeper_storage::membership::Membership;
use ringkeeper_storage::snapshot::Encoder;
use ringkeeper_storage::state::Limit;

use crate::support::*;

const MIB: u64 = 1 << 20;
const LIMITS: &str = "/zookeeper/quota/q/zookeeper_limits";
const STATS: &str = "/zookeeper/quota/q/zookeeper_stats";

/// One session on a state of its own.
struct Client {
    state: State,
    caller: Caller,
    sent: u64,
}

struct Outcome {
    /// The request's error, or that of a multi's failed operation.
    error: i32,
    limit: Option<Limit>,
    cost: AllocationInfo,
}

impl Client {
    fn under_rules(version: u32) -> Client {
        let mut state = State::founded(&founding(Membership::standalone()));
        let mut opening = batch(Switches::default());
        opening.handshakes.push(handshake(1));
        state.apply(&entry(1, 1, START_MS, Directive::RaiseRules(version), opening), None).unwrap();
        Client { state, caller: caller(FIRST_SESSION), sent: 0 }
    }

    fn with_identities(mut self, count: usize, name_bytes: usize) -> Client {
        let credential = |number| Credential {
            scheme: "digest".into(),
            id: format!("{}:{number:028}", "u".repeat(name_bytes)),
        };
        self.caller.identity.credentials = (0..count).map(credential).collect();
        self
    }

    fn upgrade(&mut self) {
        let (index, empty) = (self.state.applied().index + 1, batch(Switches::default()));
        self.state.replay(&entry(index, 1, START_MS, Directive::RaiseRules(2), empty)).unwrap();
    }

    fn restart(&mut self) {
        self.state = decode(Encoder::new(&self.state));
    }

    fn send(&mut self, request: &Request<'_>) -> Outcome {
        let mut batch = batch(Switches::ENFORCE_QUOTA);
        batch.callers.push(self.caller.clone());
        batch.push(self.sent, &body(request, 1));
        self.sent += 1;
        let entry = entry(self.state.applied().index + 1, 1, START_MS, Directive::None, batch);
        let (digest_before, mut list) = (self.state.tree_digest(), Default::default());
        let cost = measure(|| list = self.state.apply(&entry, Some(PROCESS)).unwrap());
        let int = |bytes: &[u8]| i32::from_be_bytes(bytes[..4].try_into().unwrap());
        let (header, results) = list.replies.split_at(20);
        let failures = results.chunks_exact(13).take_while(|result| int(result) == -1);
        let mut errors = failures.map(|result| int(&result[9..])).chain([int(&header[16..])]);
        let error = errors.find(|error| *error != 0).unwrap_or(0);
        assert!(error == 0 || self.state.tree_digest() == digest_before, "a refusal made a change");
        Outcome { error, limit: list.over_limit.map(|it| it.limit), cost }
    }

    fn write(&mut self, write: Write<'_>) -> (i32, Option<Limit>) {
        let Outcome { error, limit, .. } = self.send(&Request::Write(write));
        (error, limit)
    }

    fn multi<'a>(&mut self, writes: impl IntoIterator<Item = Write<'a>>) -> Outcome {
        self.send(&Request::Multi(writes.into_iter().collect()))
    }

    /// A multi that must succeed.
    #[track_caller]
    fn ok<'a>(&mut self, writes: impl IntoIterator<Item = Write<'a>>) -> AllocationInfo {
        let outcome = self.multi(writes);
        assert_eq!((outcome.error, outcome.limit), (0, None));
        outcome.cost
    }

    fn set_quota(&mut self) {
        self.ok(["/q", "/zookeeper/quota/q", LIMITS, STATS].map(plain));
    }

    fn text(&self, path: &str) -> &str {
        str::from_utf8(self.state.tree().get(path).unwrap().data().unwrap()).unwrap()
    }
}

fn create_with(path: &str, flags: i32, acl: Vec<Acl<'static>>) -> Write<'static> {
    let path = Some(path.to_owned().into());
    Write::Create(Create { path, acl: Some(acl), ..create("", OpCode::Create, flags) })
}

fn plain(path: &str) -> Write<'static> {
    create_with(path, 0, vec![Acl::open()])
}

fn ephemeral(path: &str) -> Write<'static> {
    create_with(path, 1, vec![Acl::open()])
}

fn delete(path: &str) -> Write<'static> {
    Write::Delete { path: Some(path.to_owned().into()), version: -1 }
}

/// `auth`, and one entry that differs for each `number`.
fn auth_and(number: usize) -> Vec<Acl<'static>> {
    let other = Acl { id: Some(format!("x:{number}").into()), ..Acl::new(1, "digest", "") };
    vec![Acl::new(31, "auth", ""), other]
}

fn with_own_acl(number: usize) -> Write<'static> {
    create_with(&format!("/{number}"), 0, auth_and(number))
}

#[test]
fn a_multi_of_many_different_large_acls_is_refused_in_little_memory() {
    let mut client = Client::under_rules(2).with_identities(255, 1000);
    let kept = client.multi((0..2000).map(with_own_acl));
    // Deleted nodes take no room in the tree, but the change list holds them.
    let deleted = client.multi((0..2000).flat_map(|n| [with_own_acl(n), delete(&format!("/{n}"))]));
    for outcome in [kept, deleted] {
        assert_eq!((outcome.error, outcome.limit), (-114, Some(Limit::AuthInRequest)));
        assert!(outcome.cost.bytes_max < 32 * MIB, "{:?}", outcome.cost);
    }
    client.ok((0..20).map(with_own_acl));
}

#[test]
fn large_acls_sent_one_by_one_stop_at_the_same_place_on_every_member() {
    let mut client = Client::under_rules(2).with_identities(255, 1000);
    let refused = (-114, Some(Limit::AuthInTree));
    let made = (0..1000).take_while(|&n| client.write(with_own_acl(n)) == (0, None)).count();
    assert_eq!(made, 251, "that many fit in 64 MiB");
    client.restart();
    assert_eq!(client.write(with_own_acl(made)), refused);
    let set_acl = |path: &'static str, number| Write::SetAcl {
        path: Some(path.into()),
        acl: Some(auth_and(number)),
        version: -1,
    };
    assert_eq!(client.write(set_acl("/0", made)), refused);

    // A failed multi frees nothing. An ACL that is there costs nothing, and frees the one replaced.
    assert_eq!(client.multi([delete("/0"), delete("/missing")]).error, -101);
    assert_eq!(client.write(with_own_acl(made)), refused);
    assert_eq!(client.write(set_acl("/0", 1)), (0, None));
    assert_eq!(client.write(with_own_acl(made)), (0, None));

    for (number, (count, name_bytes)) in (1000..).zip([(1, 1024), (20, 10)]) {
        client = client.with_identities(count, name_bytes);
        assert_eq!(client.write(with_own_acl(number)), (0, None), "an ordinary client suffers");
    }
}

#[test]
fn refused_requests_leave_no_acls_behind() {
    let mut client = Client::under_rules(2).with_identities(255, 1000);
    let orphan = |number| Request::Write(create_with("/missing/child", 0, auth_and(number)));
    let kept: i64 = (0..100).map(|number| client.send(&orphan(number)).cost.bytes_current).sum();
    assert!(kept < 4 * MIB as i64, "{kept}");
}

#[test]
fn nodes_share_a_large_acl_in_memory_and_in_a_snapshot() {
    let mut client = Client::under_rules(2).with_identities(255, 1000);
    let cost = client.ok((0..5000).map(|n| create_with(&format!("/{n}"), 0, auth_and(n % 3))));
    assert!(cost.bytes_total < 32 * MIB, "{cost:?}");
    let chunks: Vec<_> = Encoder::new(&client.state).take(20).collect();
    assert!(chunks.iter().map(Vec::len).sum::<usize>() < 2 * MIB as usize);
    assert_same_state(&decode(chunks), &client.state);
}

#[test]
fn fifty_identities_and_an_acl_for_each_node_pass() {
    Client::under_rules(2).with_identities(50, 10).ok((0..3000).map(with_own_acl));
}

#[test]
fn a_check_does_not_read_a_long_acl() {
    let mut client = Client::under_rules(2);
    let network = |n: u32| Some(format!("10.0.{}.{}", n / 256, n % 256).into());
    let others = (0..5000).map(|n| Acl { id: network(n), ..Acl::new(1, "ip", "") });
    client.ok([create_with("/a", 0, others.chain([Acl::new(1, "ip", "127.0.0.1")]).collect())]);
    let cost = client.ok(vec![Write::Check { path: Some("/a".into()), version: 0 }; 1000]);
    assert!(cost.count_total < 1000, "{cost:?}");
}

#[test]
fn a_multi_copies_a_wide_parent_once() {
    let mut client = Client::under_rules(2);
    let cost = client.ok((0..20_000).map(|n| plain(&format!("/{n}"))));
    assert!(cost.bytes_max < 16 * MIB, "{cost:?}");
}

#[test]
fn a_leaf_takes_little_beside_its_path_and_data() {
    const COUNT: i64 = 100_000;
    let (mut client, data) = (Client::under_rules(2), [0; 100]);
    let leaf = |number| {
        let path = Some(format!("/n{number:014}").into());
        Write::Create(Create { path, data: Some(&data), ..create("", OpCode::Create, 0) })
    };
    let kept = measure(|| _ = client.ok((0..COUNT).map(leaf)));
    assert!(kept.bytes_current < COUNT * (16 + 100 + 80), "{kept:?}");
    assert!(kept.count_current < COUNT * 5 / 4, "{kept:?}");
}

#[test]
fn a_new_child_copies_neither_its_parents_long_data_nor_a_siblings_long_name() {
    let (mut client, long) = (Client::under_rules(2), "m".repeat(MIB as usize));
    client.ok([plain("/p"), set_data("/p", long.as_bytes()), plain(&format!("/p/{long}"))]);
    for name in ["a", "z", "l", "n", "mm"] {
        let (path, _reader) = (format!("/p/{name}"), client.state.tree().clone());
        let cost = client.ok([plain(&path), delete(&path), plain(&path)]);
        assert!(cost.bytes_total < MIB / 16, "{name}: {cost:?}");
    }
}

#[test]
fn setting_a_quota_costs_the_same_over_any_subtree() {
    for version in [1, 2] {
        let mut client = Client::under_rules(version);
        client.set_quota();
        let flips = || (0..500).flat_map(|_| [delete(STATS), plain(STATS)]);
        let over_one = client.ok(flips());
        client.ok((0..10_000).map(|n| plain(&format!("/q/{n}"))));
        let over_many = client.ok(flips());
        assert!(over_many.bytes_total < 2 * over_one.bytes_total, "{over_many:?} {over_one:?}");
        assert_eq!(client.text(STATS), "count=10001,bytes=0");
    }
}

#[test]
fn long_quota_text_is_refused_and_what_was_stored_before_costs_nothing() {
    let junk: String = (0..20_000).map(|n| format!(";k{n}=1")).collect();
    let (limits, stats) = (format!("countHardLimit=501{junk}"), format!("count=1,bytes=0{junk}"));
    let mut client = Client::under_rules(1);
    client.set_quota();
    client.ok([set_data(LIMITS, limits.as_bytes()), set_data(STATS, stats.as_bytes())]);
    client.upgrade();

    let cost = client.ok((0..500).map(|n| plain(&format!("/q/{n}"))));
    assert!(cost.bytes_total < 4 * MIB, "{cost:?}");
    assert_eq!(client.text(STATS), "count=501,bytes=0");
    assert_eq!(client.write(plain("/q/more")), (-125, None));

    let refused = (-8, Some(Limit::QuotaText));
    for path in [LIMITS, STATS] {
        assert_eq!(client.write(set_data(path, &[b' '; 257])), refused);
        client.ok([set_data(path, &[b' '; 256]), delete(path)]);
        let long = Create { data: Some(&[b' '; 257]), ..create(path, OpCode::Create, 0) };
        assert_eq!(client.write(Write::Create(long)), refused);
    }
}

#[test]
fn a_session_owns_no_more_than_its_end_can_delete_at_once() {
    let long = "x".repeat(MIB as usize - 7);
    for (count, name) in [(250_000, ""), (64, &long)] {
        let mut client = Client::under_rules(2);
        let path = |number: usize| format!("/{number:06}{name}");
        client.ok((0..count).map(|number| ephemeral(&path(number))));
        assert_eq!(client.write(ephemeral("/more")), (-8, Some(Limit::Ephemerals)));
        client.ok([plain("/persistent"), delete(&path(0)), ephemeral(&path(count))]);
    }
}

#[test]
fn entries_from_before_the_limits_apply_without_them() {
    let mut client = Client::under_rules(1).with_identities(255, 1000);
    client.ok((0..260).map(with_own_acl));
    let long = "x".repeat(MIB as usize);
    client.ok((0..65).map(|number| ephemeral(&format!("/{number}{long}"))));
    client.upgrade();
    assert_eq!(client.write(with_own_acl(260)).0, -114);
    assert_eq!(client.write(ephemeral("/more")).0, -8);
    client.ok([create_with("/shared", 0, auth_and(0))]);
}
