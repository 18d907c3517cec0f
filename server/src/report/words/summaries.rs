//! The words whose answers have a fixed size.

use std::fmt::{Display, Result, Write};

use super::listings;
use crate::report::figures::{self, plain, settings};
use crate::report::status::Role;
use crate::report::{Facts, full_version};

pub(super) fn server(out: &mut String, facts: &Facts<'_>, role: Role, is_stat: bool) -> Result {
    writeln!(out, "Zookeeper version: {}", full_version())?;
    if role == Role::ReadOnly {
        writeln!(out, "READ-ONLY mode; serving only read-only clients")?;
    }
    if is_stat {
        writeln!(out, "Clients:")?;
        listings::connections(out, facts, false)?;
    }
    let traffic = facts.traffic();
    let [min, max] = traffic.latency_range_ms();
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
    figures::monitor(facts)
        .iter()
        .try_for_each(|(key, it)| writeln!(out, "zk_{key}\t{}", plain(it)))
}

pub(super) fn configuration(out: &mut String, facts: &Facts<'_>) -> Result {
    let mut line = |key: &str, value: &dyn Display| writeln!(out, "{key}={value}");
    settings(facts).iter().try_for_each(|(key, _, value)| line(key, &plain(value)))?;
    let Some(ensemble) = &facts.server.config.ensemble else { return Ok(()) };
    let membership = &facts.status.membership;
    let own = ensemble.own_line();
    line("initLimit", &ensemble.init_limit)?;
    line("syncLimit", &ensemble.sync_limit)?;
    line("electionAlg", &3)?;
    line("electionPort", &own.election_port)?;
    line("quorumPort", &own.peer.port)?;
    line("peerType", &u8::from(membership.member(ensemble.me).unwrap_or(own).is_observer))?;
    write!(out, "membership: \n{}", membership.text())
}

pub(super) fn directories(out: &mut String, facts: &Facts<'_>) -> Result {
    let [data_size, log_size] = facts.server.directory_sizes();
    writeln!(out, "datadir_size: {data_size}\nlogdir_size: {log_size}")
}
