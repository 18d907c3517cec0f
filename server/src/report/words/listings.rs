//! The words that list connections, watches and sessions.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{Result, Write};

use jiff::Timestamp;
use ringkeeper_protocol::OpCode;

use super::Facts;
use crate::report::shards::{ConnectionReport, WatchCounts};
use crate::time::Moment;

pub(super) fn connections(out: &mut String, facts: &Facts<'_>, in_full: bool) -> Result {
    for connection in facts.shards.iter().flat_map(|shard| &shard.connections) {
        let ConnectionReport { address, queued, traffic, .. } = connection;
        let (interest, received, sent) =
            (u8::from(connection.is_reading), traffic.received, traffic.sent);
        write!(out, " /{address}[{interest}](queued={queued},recved={received},sent={sent}")?;
        if in_full {
            session_details(out, facts, connection)?;
        }
        writeln!(out, ")")?;
    }
    writeln!(out)
}

fn session_details(out: &mut String, facts: &Facts<'_>, connection: &ConnectionReport) -> Result {
    let Some((id, timeout)) = connection.session else { return Ok(()) };
    let (traffic, last) = (connection.traffic, connection.traffic.last);
    let operation = last.map_or("SESS", |last| operation_name(last.opcode));
    let established = facts.wall_ms_of(connection.opened_at);
    write!(out, ",sid={id},lop={operation},est={established},to={}", timeout.as_millis())?;
    let (xid, zxid) = last.map_or((0, facts.status.zxid), |last| (last.xid.max(0), last.zxid));
    let responded = last.map_or(connection.opened_at, |last| last.at) - Moment::START;
    write!(out, ",lcxid={xid:#x},lzxid={zxid},lresp={}", responded.as_millis())?;
    let latest = last.map_or(0, |last| last.latency.as_millis());
    let (min, max) = (traffic.min_latency.as_millis(), traffic.max_latency.as_millis());
    write!(
        out,
        ",llat={latest},minlat={min},avglat={},maxlat={max}",
        traffic.average_latency_ms() as u64
    )
}

pub fn operation_name(opcode: i32) -> &'static str {
    use OpCode::*;
    match OpCode::from_code(opcode) {
        Some(Create | Create2 | CreateContainer | CreateTtl) => "CREA",
        Some(Delete) => "DELE",
        Some(Exists) => "EXIS",
        Some(GetData) => "GETD",
        Some(SetData) => "SETD",
        Some(GetAcl) => "GETA",
        Some(SetAcl) => "SETA",
        Some(GetChildren | GetChildren2) => "GETC",
        Some(GetAllChildrenNumber) => "GETACN",
        Some(GetEphemerals) => "GETE",
        Some(Sync) => "SYNC",
        Some(Ping) => "PING",
        Some(Multi) => "MULT",
        Some(MultiRead) => "MLTR",
        Some(Reconfig) => "RECO",
        Some(CheckWatches) => "CHKW",
        Some(RemoveWatches) => "REMW",
        Some(SetWatches) => "SETW",
        Some(SetWatches2) => "STW2",
        Some(AddWatch) => "ADDW",
        Some(WhoAmI) => "HOMI",
        Some(CloseSession) => "CLOS",
        Some(Backup) => "BACK",
        Some(Check | Auth | Sasl) | None => "NA",
    }
}

pub(super) fn watch_summary(out: &mut String, facts: &Facts<'_>) -> Result {
    let WatchCounts { connections, paths, watches } = facts.watch_counts();
    writeln!(out, "{connections} connections watching {paths} paths\nTotal watches:{watches}")
}

pub(super) fn watches(out: &mut String, facts: &Facts<'_>, by_path: bool) -> Result {
    let mut groups = BTreeMap::<String, BTreeSet<String>>::new();
    for (session, path) in facts.shards.iter().flat_map(|shard| &shard.watches) {
        // A watch's path is never validated, so it could otherwise forge lines or move a cursor.
        let (session, path) = (session.to_string(), path.replace(char::is_control, "\u{fffd}"));
        let (heading, item) = if by_path { (path, session) } else { (session, path) };
        groups.entry(heading).or_default().insert(item);
    }
    for (heading, items) in groups {
        writeln!(out, "{heading}")?;
        items.iter().try_for_each(|item| writeln!(out, "\t{item}"))?;
    }
    writeln!(out)
}

pub(super) fn sessions(out: &mut String, facts: &Facts<'_>) -> Result {
    write!(out, "SessionTracker dump:\nSession ")?;
    by_expiry(out, facts, facts.status.expiries.iter().map(|(at, id)| (*at, id.to_string())))?;
    writeln!(
        out,
        "ephemeral nodes dump:\nSessions with Ephemerals ({}):",
        facts.status.ephemerals.len()
    )?;
    for (session, paths) in &facts.status.ephemerals {
        writeln!(out, "{session}:")?;
        paths.iter().try_for_each(|path| writeln!(out, "\t{path}"))?;
    }
    write!(out, "Connections dump:\nConnections ")?;
    let connections = facts.shards.iter().flat_map(|shard| &shard.connections);
    by_expiry(
        out,
        facts,
        connections.filter_map(|connection| {
            let (id, timeout) = connection.session?;
            let heard_at = connection.traffic.last.map_or(connection.opened_at, |last| last.at);
            Some((heard_at + timeout, format!("ip: /{} sessionId: {id}", connection.address)))
        }),
    )
}

/// Groups the items by the second in which they expire.
fn by_expiry(
    out: &mut String,
    facts: &Facts<'_>,
    items: impl Iterator<Item = (Moment, String)>,
) -> Result {
    let mut sets = BTreeMap::<i64, Vec<String>>::new();
    items.for_each(|(at, item)| sets.entry(facts.wall_ms_of(at) / 1000).or_default().push(item));
    writeln!(out, "Sets ({})/({}):", sets.len(), sets.values().map(Vec::len).sum::<usize>())?;
    for (second, items) in sets {
        let date =
            Timestamp::from_second(second).unwrap_or_default().strftime("%a %b %d %T UTC %Y");
        writeln!(out, "{} expire at {date}:", items.len())?;
        items.iter().try_for_each(|item| writeln!(out, "\t{item}"))?;
    }
    Ok(())
}

pub(super) fn digests(out: &mut String, facts: &Facts<'_>) -> Result {
    let mut history = facts.status.digest_history.iter();
    history.try_for_each(|(zxid, digest)| writeln!(out, "{:x}: {}", zxid.0, *digest as i64))
}
