//! ZooKeeper's `/commands`: their names, and who may run each.

use std::sync::atomic::Ordering;

use hyper::{StatusCode, header};
use serde_json::{Value, json};

use super::reply::{self, Refusal, Reply};
use super::{Admin, Call, access, listings, snapshot, summaries};
use crate::report::shards::Inquiry::{self, *};
use crate::report::words::NOT_SERVING;
use crate::report::{Facts, Inspector};

/// Who may run a command.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Who {
    /// Probes and scrapes, by any host name.
    Anyone,
    /// Anyone who is not a web site at work in a browser.
    Operator,
    Administrator,
    /// A snapshot holds every node and every ACL, so no ACL can grant it.
    Super,
}

/// How a command gets its answer.
#[derive(Clone, Copy)]
enum Action {
    /// Works whether or not the server is serving.
    Always(fn(&Inspector, &Call) -> Result<Value, Refusal>),
    Report(Inquiry, fn(&Facts<'_>) -> Value),
    /// Lists paths, for a caller who could be a client, and less those that ACLs hide from it.
    Paths(Inquiry, fn(&Facts<'_>) -> Value),
    Snapshot,
}

use Action::*;
use Who::*;

/// The first name of each is its main one.
const COMMANDS: &[(&[&str], Who, Action)] = &[
    (&["configuration", "conf", "config"], Anyone, Report(Totals, summaries::configuration)),
    (&["connection_stat_reset", "crst"], Administrator, Report(ResetConnectionCounts, nothing)),
    (&["connections", "cons"], Operator, Report(Connections, listings::connections)),
    (&["dirs"], Anyone, Report(Totals, summaries::directories)),
    (&["dump"], Anyone, Paths(Sessions, listings::sessions)),
    (&["environment", "env", "envi"], Operator, Always(summaries::environment)),
    (&["get_trace_mask", "gtmk"], Anyone, Always(trace_mask)),
    (&["hash"], Anyone, Report(Totals, listings::digests)),
    (&["initial_configuration", "icfg"], Administrator, Always(summaries::initial_configuration)),
    (&["is_read_only", "isro"], Anyone, Report(Totals, summaries::read_only)),
    (&["last_snapshot", "lsnp"], Anyone, Always(snapshot::last)),
    (&["leader", "lead"], Anyone, Report(Totals, summaries::leader)),
    (&["monitor", "mntr"], Anyone, Always(summaries::monitor)),
    // No counts are kept for observers' connections.
    (&["observer_connection_stat_reset", "orst"], Administrator, Report(Totals, nothing)),
    (&["observers", "obsr"], Anyone, Report(Totals, summaries::observers)),
    (&["restore", "rest"], Super, Always(snapshot::restore)),
    (&["ruok"], Anyone, Always(liveness)),
    (&["server_stats", "srvr"], Anyone, Report(Totals, summaries::server)),
    (&["set_trace_mask", "stmk"], Administrator, Always(set_trace_mask)),
    (&["snapshot", "snap"], Super, Snapshot),
    (&["stat_reset", "srst"], Administrator, Report(ResetServerCounts, nothing)),
    (&["stats", "stat"], Anyone, Report(Connections, listings::server_and_connections)),
    (&["system_properties", "sysp"], Administrator, Always(summaries::system_properties)),
    (&["voting_view"], Anyone, Report(Totals, summaries::voting_view)),
    (&["watch_summary", "wchs"], Anyone, Report(WatchSummary, summaries::watches)),
    (&["watches", "wchc"], Anyone, Paths(Watches, listings::watches_by_session)),
    (&["watches_by_path", "wchp"], Anyone, Paths(Watches, listings::watches_by_path)),
    (&["zabstate"], Anyone, Always(summaries::zab_state)),
];

fn find(name: &str) -> Option<(&'static str, Who, Action)> {
    let &(names, who, action) = COMMANDS.iter().find(|(names, ..)| names.contains(&name))?;
    Some((names[0], who, action))
}

pub fn may_take_long(name: &str) -> bool {
    matches!(find(name), Some((_, _, Report(Connections, _) | Paths(..) | Snapshot)))
}

/// `path` was checked when it was configured, and needs no escaping.
pub fn index(path: &str) -> Reply {
    let names = COMMANDS.iter().map(|(names, ..)| names[0]);
    let links = names.map(|name| format!("<a href=\"{path}/{name}\">{name}</a>\n<br/>\n"));
    reply::text(reply::HTML, links.collect::<String>())
}

pub fn run(admin: &Admin, call: &Call, name: &str) -> Reply {
    attempt(admin, call, name).unwrap_or_else(|Refusal(status, why)| {
        let name = find(name).map_or(name, |(main_name, ..)| main_name);
        reply::json(status, &json!({ "command": name, "error": why }))
    })
}

/// ZooKeeper sends most errors with the status of a success.
fn failure(why: impl Into<String>) -> Refusal {
    Refusal::new(StatusCode::OK, why)
}

fn attempt(admin: &Admin, call: &Call, name: &str) -> Result<Reply, Refusal> {
    let (name, who, action) =
        find(name).ok_or_else(|| failure(format!("Unknown command: {name}")))?;
    let server = &*admin.server;
    authorise(server, call, who, name)?;
    let mut fields = match action {
        Always(answer) => answer(server, call)?,
        Report(inquiry, answer) => answer(&serving(server.facts(inquiry))?),
        Paths(inquiry, answer) => {
            answer(&serving(server.facts_for(&access::admit(server, call)?, inquiry))?)
        }
        Snapshot => return serving(server.facts(Totals)).and_then(|_| snapshot::send(admin, call)),
    };
    let object = fields.as_object_mut().expect("every command gives an object");
    object.insert("command".into(), name.into());
    object.entry("error").or_insert(Value::Null);
    Ok(reply::json(StatusCode::OK, &fields))
}

fn serving(facts: Facts<'_>) -> Result<Facts<'_>, Refusal> {
    facts.status.role.map(|_| facts).ok_or_else(|| failure(NOT_SERVING))
}

fn authorise(server: &Inspector, call: &Call, who: Who, name: &str) -> Result<(), Refusal> {
    let viewer = match who {
        Anyone => return Ok(()),
        Operator => return access::turn_away_web_sites(server, call),
        Administrator | Super => access::admit(server, call).inspect_err(|Refusal(_, why)| {
            tracing::warn!("refused the admin command {name} from {}: {why}", call.caller.peer);
        })?,
    };
    if !call.head.headers.contains_key(header::AUTHORIZATION) {
        let why = "Auth info is missing for the command; send the header \
                   Authorization: digest USER:PASSWORD";
        return Err(Refusal::new(StatusCode::UNAUTHORIZED, why));
    }
    let (is_allowed, need) = match who {
        Super => (
            viewer.is_super(),
            "the user of DigestAuthenticationProvider.superDigest, or a superUser",
        ),
        _ => (server.visit(move |tree, _| viewer.is_administrator(tree)), "every permission on /"),
    };
    if !is_allowed {
        tracing::warn!(
            "refused the admin command {name} from {}: it needs {need}",
            call.caller.peer
        );
        return Err(Refusal::new(
            StatusCode::FORBIDDEN,
            format!("Not authorized; it needs {need}"),
        ));
    }
    tracing::info!("running the admin command {name} for {}", call.caller.peer);
    Ok(())
}

fn nothing(_: &Facts<'_>) -> Value {
    json!({})
}

/// A member that only awaits its place is well, so that a roll which asks this goes on.
fn liveness(server: &Inspector, _: &Call) -> Result<Value, Refusal> {
    let facts = server.facts(Totals);
    if facts.status.awaits_roll { Ok(json!({})) } else { serving(facts).map(|_| json!({})) }
}

fn trace_mask(server: &Inspector, _: &Call) -> Result<Value, Refusal> {
    Ok(json!({ "tracemask": server.trace_mask.load(Ordering::Relaxed) }))
}

fn set_trace_mask(server: &Inspector, call: &Call) -> Result<Value, Refusal> {
    let mask = call.parameter("traceMask").and_then(|mask| mask.parse().ok());
    let mask = mask.ok_or_else(|| failure("Give a whole number, as in ?traceMask=306"))?;
    server.trace_mask.store(mask, Ordering::Relaxed);
    trace_mask(server, call)
}
