//! The words whose answers have a fixed size.

use std::fmt::{Display, Result, Write};

use super::{Facts, Host, listings};
use crate::VERSION;
use crate::sequencer::status::Role;
use crate::startup::SUBDIRECTORY;
use crate::time::Moment;

fn full_version() -> String {
    format!("{VERSION}, built on {}", env!("RINGKEEPER_BUILT_ON"))
}

fn name_of(role: Role) -> &'static str {
    match role {
        Role::Standalone => "standalone",
        Role::Leader => "leader",
        Role::Follower => "follower",
        Role::Observer => "observer",
        Role::ReadOnly => "read-only",
    }
}

/// As Java prints a double that was rounded to four places.
fn average_latency(facts: &Facts<'_>) -> String {
    format!("{:?}", (facts.traffic().average_latency_ms() * 1e4).round() / 1e4)
}

pub(super) fn server(
    out: &mut String,
    facts: &Facts<'_>,
    role: Role,
    with_clients: bool,
) -> Result {
    writeln!(out, "Zookeeper version: {}", full_version())?;
    if role == Role::ReadOnly {
        writeln!(out, "READ-ONLY mode; serving only read-only clients")?;
    }
    if with_clients {
        writeln!(out, "Clients:")?;
        listings::connections(out, facts, false)?;
    }
    let traffic = facts.traffic();
    let (min, max) = (traffic.min_latency.as_millis(), traffic.max_latency.as_millis());
    writeln!(out, "Latency min/avg/max: {min}/{}/{max}", average_latency(facts))?;
    writeln!(out, "Received: {}\nSent: {}", traffic.received, traffic.sent)?;
    writeln!(out, "Connections: {}", facts.sum(|shard| shard.connection_count))?;
    writeln!(out, "Outstanding: {}", facts.sum(|shard| shard.outstanding))?;
    writeln!(out, "Zxid: {}\nMode: {}", facts.status.zxid, name_of(role))?;
    writeln!(out, "Node count: {}", facts.node_count())?;
    let Some(leading) = &facts.status.leading else { return Ok(()) };
    let sizes = leading.sizes.map(|sizes| format!("{}/{}/{}", sizes.last, sizes.min, sizes.max));
    writeln!(out, "Proposal sizes last/min/max: {}", sizes.as_deref().unwrap_or("-1/-1/-1"))
}

pub(super) fn monitor(out: &mut String, facts: &Facts<'_>, role: Role) -> Result {
    let mut line = |key: &str, value: &dyn Display| writeln!(out, "zk_{key}\t{value}");
    let (status, traffic) = (&facts.status, facts.traffic());
    let (open_files, max_files) = facts.host.file_descriptors();
    line("version", &full_version())?;
    line("server_state", &name_of(role))?;
    line("avg_latency", &average_latency(facts))?;
    line("min_latency", &traffic.min_latency.as_millis())?;
    line("max_latency", &traffic.max_latency.as_millis())?;
    line("packets_received", &traffic.received)?;
    line("packets_sent", &traffic.sent)?;
    line("num_alive_connections", &facts.sum(|shard| shard.connection_count))?;
    line("outstanding_requests", &facts.sum(|shard| shard.outstanding))?;
    line("znode_count", &facts.node_count())?;
    line("watch_count", &facts.sum(|shard| shard.watch_count))?;
    line("ephemerals_count", &status.totals.ephemerals)?;
    line("approximate_data_size", &status.totals.bytes)?;
    line("open_file_descriptor_count", &open_files)?;
    line("max_file_descriptor_count", &max_files)?;
    line("global_sessions", &status.session_count)?;
    line("local_sessions", &facts.sum(|shard| shard.local_sessions))?;
    line("uptime", &(facts.now - Moment::START).as_millis())?;
    line("digest", &(status.tree_digest as i64))?;
    let peer_state = match role {
        Role::Standalone | Role::ReadOnly => return Ok(()),
        Role::Leader => "leading",
        Role::Follower => "following",
        Role::Observer => "observing",
    };
    line("peer_state", &format_args!("{peer_state} - broadcast"))?;
    line("quorum_size", &status.membership.voters.len())?;
    line("raft_term", &status.term)?;
    status.leader.iter().try_for_each(|leader| line("leader_id", leader))?;
    let Some(leading) = &status.leading else { return Ok(()) };
    line("learners", &leading.learners)?;
    line("synced_followers", &leading.synced_followers)?;
    line("synced_non_voting_followers", &leading.synced_non_voting_followers)?;
    line("synced_observers", &leading.synced_observers)?;
    line("pending_syncs", &leading.pending_syncs)?;
    line("leader_uptime", &leading.uptime.as_millis())
}

pub(super) fn configuration(out: &mut String, facts: &Facts<'_>) -> Result {
    let mut line = |key: &str, value: &dyn Display| writeln!(out, "{key}={value}");
    let (config, (data_size, log_size)) = (facts.config, facts.host.directory_sizes());
    line("clientPort", &facts.host.client_ports().0)?;
    line("secureClientPort", &facts.host.client_ports().1)?;
    line("dataDir", &config.data_dir.join(SUBDIRECTORY).display())?;
    line("dataDirSize", &data_size)?;
    line("dataLogDir", &config.log_dir.join(SUBDIRECTORY).display())?;
    line("dataLogSize", &log_size)?;
    line("tickTime", &config.tick_ms)?;
    line("maxClientCnxns", &config.max_connections_per_address)?;
    line("minSessionTimeout", &config.clients.min_timeout_ms)?;
    line("maxSessionTimeout", &config.clients.max_timeout_ms)?;
    line("clientPortListenBacklog", &config.listen_backlog)?;
    let Some(ensemble) = &config.ensemble else { return line("serverId", &0) };
    let membership = &facts.status.membership;
    let own = ensemble.own_line();
    line("serverId", &ensemble.me)?;
    line("initLimit", &ensemble.init_limit)?;
    line("syncLimit", &ensemble.sync_limit)?;
    line("electionAlg", &3)?;
    line("electionPort", &own.election_port)?;
    line("quorumPort", &own.peer.port)?;
    line("peerType", &u8::from(membership.member(ensemble.me).unwrap_or(own).is_observer))?;
    write!(out, "membership: \n{}", membership.text())
}

pub(super) fn directories(out: &mut String, facts: &Facts<'_>) -> Result {
    let (data_size, log_size) = facts.host.directory_sizes();
    writeln!(out, "datadir_size: {data_size}\nlogdir_size: {log_size}")
}

pub(super) fn environment(host: &dyn Host) -> String {
    let pairs = [("zookeeper.version", full_version())].into_iter().chain(host.environment());
    pairs.fold("Environment:\n".into(), |text, (key, value)| format!("{text}{key}={value}\n"))
}
