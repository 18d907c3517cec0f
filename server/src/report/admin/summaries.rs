//! The commands whose answers have a fixed size, with ZooKeeper's keys.

use ringkeeper_storage::membership::{Endpoint, Member};
use serde_json::{Value, json};

use super::Call;
use super::reply::Refusal;
use crate::report::figures::{self, as_json, settings};
use crate::report::shards::{Count, Inquiry};
use crate::report::status::Role;
use crate::report::{Facts, Inspector, full_version};
use crate::time::Moment;

pub fn configuration(facts: &Facts<'_>) -> Value {
    as_json(settings(facts))
}

pub fn directories(facts: &Facts<'_>) -> Value {
    let [data_size, log_size] = facts.server.directory_sizes();
    json!({ "datadir_size": data_size, "logdir_size": log_size })
}

pub fn environment(server: &Inspector, _: &Call) -> Result<Value, Refusal> {
    Ok(server.environment().collect())
}

pub fn initial_configuration(server: &Inspector, _: &Call) -> Result<Value, Refusal> {
    let settings = server.config.http.settings.0.iter();
    let lines: String = settings.map(|(key, value)| format!("{key}={value}\n")).collect();
    Ok(json!({ "initial_configuration": lines }))
}

pub fn system_properties(server: &Inspector, _: &Call) -> Result<Value, Refusal> {
    let settings = server.config.http.settings.0.iter();
    let settings = settings.map(|(key, value)| (format!("zookeeper.{key}"), value.clone()));
    let environment = server.host.environment().into_iter().map(|(key, value)| (key.into(), value));
    Ok(settings.chain(environment).collect())
}

pub fn read_only(facts: &Facts<'_>) -> Value {
    json!({ "read_only": facts.status.role == Some(Role::ReadOnly) })
}

pub fn monitor(server: &Inspector, _: &Call) -> Result<Value, Refusal> {
    Ok(figures::monitor(&server.facts(Inquiry::Totals)).into_iter().collect())
}

pub fn watches(facts: &Facts<'_>) -> Value {
    let counts = facts.watch_counts();
    json!({
        "num_connections": counts.connections,
        "num_paths": counts.paths,
        "num_total_watches": counts.watches,
    })
}

/// The last, the least and the most, or -1 for each before there is any.
fn sizes(sizes: Option<[usize; 3]>) -> Value {
    let [last, min, max] = sizes.map_or([-1; 3], |sizes| sizes.map(|size| size as i64));
    json!({ "last_buffer_size": last, "min_buffer_size": min, "max_buffer_size": max })
}

pub fn server(facts: &Facts<'_>) -> Value {
    let (status, traffic) = (&facts.status, facts.traffic());
    let [data_size, log_size] = facts.server.directory_sizes();
    let (min_bytes, max_bytes) = (traffic.min_reply_bytes, traffic.max_reply_bytes);
    let replies = sizes(traffic.last.map(|last| [last.bytes, min_bytes, max_bytes]));
    let mut answer = json!({
        "version": full_version(),
        "read_only": status.role == Some(Role::ReadOnly),
        "node_count": facts.node_count(),
        "client_response": replies,
        "server_stats": {
            "server_state": status.role.map(Role::name),
            "provider_null": false,
            "last_processed_zxid": status.zxid.0,
            "packets_sent": traffic.sent,
            "packets_received": traffic.received,
            "outstanding_requests": facts.sum(|shard| shard.outstanding),
            "num_alive_client_connections": facts.sum(|shard| shard.connection_count),
            "min_latency": traffic.latency_range_ms()[0],
            "avg_latency": traffic.average_latency_ms(),
            "max_latency": traffic.latency_range_ms()[1],
            "client_response_stats": replies,
            "auth_failed_count": facts.count(Count::FailedAuthentications),
            "non_mtlslocal_conn_count": facts.count(Count::PlainLocalConnections),
            "non_mtlsremote_conn_count": facts.count(Count::PlainRemoteConnections),
            "fsync_threshold_exceed_count": status.measures.slow_flushes,
            "uptime": (facts.now - Moment::START).as_millis(),
            "data_dir_size": data_size,
            "log_dir_size": log_size,
        },
    });
    if let Some(leading) = &status.leading {
        answer["proposal_stats"] = sizes(leading.sizes.map(|it| [it.last, it.min, it.max]));
    }
    answer
}

pub fn leader(facts: &Facts<'_>) -> Value {
    let status = &facts.status;
    let Some(leader) = status.leader.and_then(|id| status.membership.member(id)) else {
        // Scripts tell a standalone ZooKeeper by these words.
        return json!({ "error": "server is not initialized" });
    };
    let is_leader = status.role == Some(Role::Leader);
    json!({ "is_leader": is_leader, "leader_id": leader.id.0, "leader_ip": leader.peer.host })
}

pub fn observers(facts: &Facts<'_>) -> Value {
    let status = &facts.status;
    let followed = status.links.iter().filter(|(_, lag)| lag.is_some());
    let members = followed.filter_map(|&(id, _)| status.membership.member(id));
    let observers = members.filter(|member| member.is_observer).map(
        |member| json!({ "sid": member.id.0, "remote_socket_address": member.peer.to_string() }),
    );
    json!({
        "synced_observers": status.leading.as_ref().map_or(0, |leading| leading.synced_observers),
        "observers": Value::from_iter(observers),
    })
}

fn election_address(member: &Member) -> Endpoint {
    Endpoint { port: member.election_port, ..member.peer.clone() }
}

fn client_address(member: &Member) -> String {
    member.client.as_ref().map(Endpoint::to_string).unwrap_or_default()
}

pub fn voting_view(facts: &Facts<'_>) -> Value {
    let membership = &facts.status.membership;
    let voters = membership.members.iter().filter(|member| membership.votes(member.id));
    let view = voters.map(|member| {
        let addresses = json!({
            "server_addresses": [member.peer.to_string()],
            "election_addresses": [election_address(member).to_string()],
            "client_address": client_address(member),
            "learner_type": "participant",
        });
        (member.id.to_string(), addresses)
    });
    json!({ "current_config": Value::from_iter(view) })
}

pub fn zab_state(server: &Inspector, _: &Call) -> Result<Value, Refusal> {
    let Some(ensemble) = &server.config.ensemble else {
        return Ok(json!({ "voting": false, "zabstate": "" }));
    };
    let status = server.facts(Inquiry::Totals).status;
    let own = status.membership.member(ensemble.me).unwrap_or(ensemble.own_line());
    // A member has one address of each kind, so ZooKeeper's choices among several all fall on it.
    let addresses = |one: &Endpoint| {
        let text = one.to_string();
        json!({
            "empty": false,
            "one": text,
            "reachable_address": text,
            "reachable_or_one": text,
            "all_reachable_addresses": [text],
            "all_reachable_addresses_or_all": [text],
            "wildcard_addresses": [format!("0.0.0.0:{}", one.port)],
            "all_addresses": [text],
            "all_host_strings": [one.host],
            "all_ports": [one.port],
        })
    };
    let state = match (status.role, status.leader) {
        (Some(Role::Leader | Role::Follower | Role::Observer), _) => "broadcast",
        (_, Some(_)) => "synchronization",
        (_, None) => "election",
    };
    Ok(json!({
        "myid": ensemble.me.0,
        "is_leader": status.role == Some(Role::Leader),
        "quorum_address": addresses(&own.peer),
        "election_address": addresses(&election_address(own)),
        "client_address": client_address(own),
        "voting": status.membership.votes(ensemble.me),
        "last_zxid": status.zxid.to_string(),
        "zab_epoch": status.zxid.epoch(),
        "zab_counter": status.zxid.0 as u32,
        "zabstate": state,
    }))
}
