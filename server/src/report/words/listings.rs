//! The words that list connections, watches and sessions.

use std::collections::BTreeMap;
use std::fmt::{Display, Result, Write};

use jiff::Timestamp;

use super::Facts;
use crate::report::figures::{connection, plain};
use crate::report::shards::WatchCounts;
use crate::time::Moment;

pub(super) fn connections(out: &mut String, facts: &Facts<'_>, in_full: bool) -> Result {
    for one in facts.connections() {
        let fields = connection(facts, one, in_full && one.session.is_some()).into_iter();
        let fields = fields.filter(|(key, ..)| !key.is_empty()).map(|(key, _, value)| match key {
            "sid" | "lcxid" | "lzxid" => format!("{key}={:#x}", value.as_i64().unwrap_or(0)),
            _ => format!("{key}={}", plain(&value)),
        });
        let (interest, fields) = (u8::from(one.is_reading), Vec::from_iter(fields).join(","));
        writeln!(out, " /{}[{interest}]({fields})", one.address)?;
    }
    writeln!(out)
}

pub(super) fn watch_summary(out: &mut String, facts: &Facts<'_>) -> Result {
    let WatchCounts { connections, paths, watches } = facts.watch_counts();
    writeln!(out, "{connections} connections watching {paths} paths\nTotal watches:{watches}")
}

pub(super) fn watches(out: &mut String, facts: &Facts<'_>, by_path: bool) -> Result {
    let mut sorted = Vec::from_iter(&facts.watches);
    sorted.sort_unstable_by_key(|(session, path)| (by_path.then_some(path), session, path));
    let mut last_heading = String::new();
    for (position, (session, path)) in sorted.into_iter().enumerate() {
        // A watch's path is never validated, so it could otherwise forge lines or move a cursor.
        let (session, path) = (session.to_string(), path.replace(char::is_control, "\u{fffd}"));
        let (heading, item) = if by_path { (path, session) } else { (session, path) };
        if position == 0 || heading != last_heading {
            writeln!(out, "{heading}")?;
            last_heading = heading;
        }
        writeln!(out, "\t{item}")?;
    }
    writeln!(out)
}

pub(super) fn sessions(out: &mut String, facts: &Facts<'_>) -> Result {
    write!(out, "SessionTracker dump:\nSession ")?;
    by_expiry(out, facts, facts.status.expiries.clone())?;
    let owners = facts.status.ephemerals.len();
    writeln!(out, "ephemeral nodes dump:\nSessions with Ephemerals ({owners}):")?;
    for (session, nodes) in &facts.status.ephemerals {
        writeln!(out, "{session}:")?;
        nodes.iter().try_for_each(|node| writeln!(out, "\t{}", node.path()))?;
    }
    write!(out, "Connections dump:\nConnections ")?;
    let connections = facts.connections().filter_map(|connection| {
        let (id, timeout) = connection.session?;
        let heard_at = connection.traffic.last.map_or(connection.opened_at, |last| last.at);
        Some((heard_at + timeout, format!("ip: /{} sessionId: {id}", connection.address)))
    });
    by_expiry(out, facts, connections.collect())
}

/// Groups the items by the second in which they expire.
fn by_expiry(out: &mut String, facts: &Facts<'_>, items: Vec<(Moment, impl Display)>) -> Result {
    let mut sets = BTreeMap::<i64, Vec<_>>::new();
    items
        .iter()
        .for_each(|(at, it)| sets.entry(facts.wall_ms_of(*at) / 1000).or_default().push(it));
    writeln!(out, "Sets ({})/({}):", sets.len(), items.len())?;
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
