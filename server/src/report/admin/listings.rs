//! The commands that list connections, watches and sessions, with ZooKeeper's keys.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::summaries;
use crate::report::Facts;
use crate::report::figures::{as_json, connection};
use crate::time::Moment;

pub fn connections(facts: &Facts<'_>) -> Value {
    with_connections(json!({}), facts, true)
}

pub fn server_and_connections(facts: &Facts<'_>) -> Value {
    with_connections(summaries::server(facts), facts, false)
}

fn with_connections(mut answer: Value, facts: &Facts<'_>, in_full: bool) -> Value {
    for (key, is_secure) in [("connections", false), ("secure_connections", true)] {
        let chosen = facts.connections().filter(|one| one.is_secure == is_secure);
        answer[key] = chosen.map(|one| as_json(connection(facts, one, in_full))).collect();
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
    let owned = owners.flat_map(|(id, nodes)| nodes.iter().map(|node| (id.0, node.path())));
    json!({
        "expiry_time_to_session_ids": grouped(expiries),
        "session_id_to_ephemeral_paths": grouped(owned),
    })
}

fn watches<'a>(facts: &'a Facts<'_>) -> impl Iterator<Item = (i64, &'a str)> {
    facts.watches.iter().map(|(session, path)| (session.0, &**path))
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
