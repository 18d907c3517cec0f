//! The words whose answers have a fixed size.

use std::fmt::{Display, Result, Write};

use super::listings;
use crate::report::figures::{Figure, figures};
use crate::report::status::Role;
use crate::report::{Facts, Host, full_version};
use ringkeeper_storage::files::SUBDIRECTORY;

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
    writeln!(out, "Latency min/avg/max: {min}/{:?}/{max}", traffic.average_latency_ms())?;
    writeln!(out, "Received: {}\nSent: {}", traffic.received, traffic.sent)?;
    writeln!(out, "Connections: {}", facts.sum(|shard| shard.connection_count))?;
    writeln!(out, "Outstanding: {}", facts.sum(|shard| shard.outstanding))?;
    writeln!(out, "Zxid: {}\nMode: {}", facts.status.zxid, role.name())?;
    writeln!(out, "Node count: {}", facts.node_count())?;
    let Some(leading) = &facts.status.leading else { return Ok(()) };
    let sizes = leading.sizes.map(|sizes| format!("{}/{}/{}", sizes.last, sizes.min, sizes.max));
    writeln!(out, "Proposal sizes last/min/max: {}", sizes.as_deref().unwrap_or("-1/-1/-1"))
}

pub(super) fn monitor(out: &mut String, facts: &Facts<'_>) -> Result {
    figures(facts).into_iter().try_for_each(|Figure { name, value, .. }| match value.as_str() {
        Some(text) => writeln!(out, "zk_{name}\t{text}"),
        None => writeln!(out, "zk_{name}\t{value}"),
    })
}

pub(super) fn configuration(out: &mut String, facts: &Facts<'_>) -> Result {
    let mut line = |key: &str, value: &dyn Display| writeln!(out, "{key}={value}");
    let (config, (data_size, log_size)) = (facts.config, facts.host.directory_sizes());
    line("clientPort", &facts.host.client_ports().numbers().0)?;
    line("secureClientPort", &facts.host.client_ports().numbers().1)?;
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
