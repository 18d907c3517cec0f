//! The commands that list connections, watches and sessions, with ZooKeeper's keys.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::summaries;
use crate::report::Facts;
use crate::report::shards::ConnectionReport;
use crate::report::words::operation_name;
use crate::time::Moment;

pub fn connections(facts: &Facts<'_>) -> Value {
    with_connections(json!({}), facts, |connection| in_full(facts, connection))
}

pub fn server_and_connections(facts: &Facts<'_>) -> Value {
    with_connections(summaries::server(facts), facts, in_brief)
}

fn with_connections(
    mut answer: Value,
    facts: &Facts<'_>,
    describe: impl Fn(&ConnectionReport) -> Value,
) -> Value {
    let all = facts.shards.iter().flat_map(|shard| &shard.connections);
    for (key, is_secure) in [("connections", false), ("secure_connections", true)] {
        answer[key] = all.clone().filter(|one| one.is_secure == is_secure).map(&describe).collect();
    }
    answer
}

fn in_brief(connection: &ConnectionReport) -> Value {
    json!({
        "remote_socket_address": connection.address.to_string(),
        "interest_ops": u8::from(connection.is_reading),
        "outstanding_requests": connection.queued,
        "packets_received": connection.traffic.received,
        "packets_sent": connection.traffic.sent,
    })
}

fn in_full(facts: &Facts<'_>, connection: &ConnectionReport) -> Value {
    let (traffic, last) = (connection.traffic, connection.traffic.last);
    let (session, timeout) = connection.session.unwrap_or_default();
    let responded_at = last.map_or(connection.opened_at, |last| last.at);
    let mut answer = json!({
        "session_id": session.0,
        "session_timeout": timeout.as_millis(),
        "established": facts.wall_ms_of(connection.opened_at),
        "last_operation": last.map_or("SESS", |last| operation_name(last.opcode)),
        "last_cxid": last.map_or(0, |last| last.xid.max(0)),
        "last_zxid": last.map_or(facts.status.zxid, |last| last.zxid).0,
        "last_response_time": (responded_at - Moment::START).as_millis(),
        "last_latency": last.map_or(0, |last| last.latency.as_millis()),
        "min_latency": traffic.min_latency.as_millis(),
        "avg_latency": traffic.average_latency_ms() as u64,
        "max_latency": traffic.max_latency.as_millis(),
    });
    if let (Value::Object(answer), Value::Object(brief)) = (&mut answer, in_brief(connection)) {
        answer.extend(brief);
    }
    answer
}

fn grouped<T: Ord + Into<Value>>(pairs: impl Iterator<Item = (impl ToString, T)>) -> Value {
    let mut groups = BTreeMap::<String, Vec<T>>::new();
    pairs.for_each(|(key, item)| groups.entry(key.to_string()).or_default().push(item));
    groups.values_mut().for_each(|items| items.sort_unstable());
    groups.into_iter().collect()
}

pub fn sessions(facts: &Facts<'_>) -> Value {
    let second_after = |at: Moment| (at - Moment::START).as_millis().next_multiple_of(1000);
    let expiries = facts.status.expiries.iter().map(|&(at, id)| (second_after(at), id.0));
    let owners = facts.status.ephemerals.iter();
    let owned = owners.flat_map(|(id, paths)| paths.iter().map(|path| (id.0, &**path)));
    json!({
        "expiry_time_to_session_ids": grouped(expiries),
        "session_id_to_ephemeral_paths": grouped(owned),
    })
}

fn watches<'a>(facts: &'a Facts<'_>) -> impl Iterator<Item = (i64, &'a str)> {
    let all = facts.shards.iter().flat_map(|shard| &shard.watches);
    all.map(|(session, path)| (session.0, path.as_str()))
}

pub fn watches_by_session(facts: &Facts<'_>) -> Value {
    json!({ "session_id_to_watched_paths": grouped(watches(facts)) })
}

pub fn watches_by_path(facts: &Facts<'_>) -> Value {
    let by_path = watches(facts).map(|(session, path)| (path, session));
    json!({ "path_to_session_ids": grouped(by_path) })
}

pub fn digests(facts: &Facts<'_>) -> Value {
    let history = facts.status.digest_history.iter();
    let digests = history.map(|&(zxid, digest)| json!({ "zxid": zxid.0, "digest": digest as i64 }));
    json!({ "digests": Value::from_iter(digests) })
}
