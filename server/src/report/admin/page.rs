//! The status page: its files, and the JSON that it polls. Its source is in `server/page`.

use hyper::StatusCode;
use ringkeeper_storage::membership::Member;
use serde_json::{Value, json};

use super::reply::{self, Refusal, Reply};
use super::{Admin, Call, access, locks, nodes};
use crate::VERSION;
use crate::report::figures::operation_name;
use crate::report::shards::Inquiry;
use crate::report::status::Role;
use crate::report::{Facts, Inspector, Viewer};
use crate::time::Moment;

const MAX_SESSIONS_SHOWN: usize = 100;
const SCRIPT: &str = "text/javascript; charset=utf-8";

const FILES: [(&str, &str, &str); 8] = [
    ("/", reply::HTML, include_str!("../../../page/index.html")),
    ("/status/page.css", "text/css; charset=utf-8", include_str!("../../../page/page.css")),
    ("/status/main.js", SCRIPT, include_str!("../../../page/main.js")),
    ("/status/dom.js", SCRIPT, include_str!("../../../page/dom.js")),
    ("/status/plots.js", SCRIPT, include_str!("../../../page/plots.js")),
    ("/status/sign-in.js", SCRIPT, include_str!("../../../page/sign-in.js")),
    ("/status/tree.js", SCRIPT, include_str!("../../../page/tree.js")),
    ("/status/tables.js", SCRIPT, include_str!("../../../page/tables.js")),
];

/// `None` if the path is not one of the page's.
pub fn answer(
    Admin { server, history, .. }: &Admin,
    call: &Call,
) -> Option<Result<Reply, Refusal>> {
    let path = call.head.uri.path();
    if let Some((_, kind, text)) = FILES.into_iter().find(|(name, ..)| *name == path) {
        return Some(Ok(reply::text(kind, text)));
    }
    let value = match path {
        "/status/summary" => Ok(summary(&server.facts(Inquiry::Totals))),
        "/status/sessions" => access::turn_away_web_sites(server, call)
            .map(|()| sessions(&server.facts(Inquiry::Connections))),
        "/status/history" => Ok(history.show(server.host.clocks().0)),
        "/status/locks" => of_the_tree(server, call, |viewer| Ok(locks::list(server, viewer))),
        "/status/node" => of_the_tree(server, call, |viewer| nodes::read(server, call, viewer)),
        "/status/sign-in" => of_the_tree(server, call, |viewer| sign_in(server, call, &viewer)),
        _ => return None,
    };
    Some(value.map(|value| reply::text("application/json", value.to_string())))
}

/// A member that takes no client may hold a tree, and ACLs, that the cluster has long replaced. One
/// that takes clients but is not ready, as in read-only mode, says why its tree may be behind.
fn of_the_tree(
    server: &Inspector,
    call: &Call,
    read: impl FnOnce(Viewer) -> Result<Value, Refusal>,
) -> Result<Value, Refusal> {
    let (viewer, status) = (access::admit(server, call)?, server.status());
    let why = "This server is not serving clients; ask another member";
    status.role.ok_or_else(|| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, why))?;
    let mut answer = read(viewer)?;
    answer["whyStale"] = json!(status.why_not_ready);
    Ok(answer)
}

/// Any password gives a digest identity, so a wrong one shows only in that no ACL names it.
fn sign_in(server: &Inspector, call: &Call, viewer: &Viewer) -> Result<Value, Refusal> {
    let (tree, shown) = (server.visit(|tree, _| tree.clone()), call.parameter("path"));
    let starts = shown.as_deref().into_iter().chain([ringkeeper_protocol::path::ROOT]);
    let why = "No node that you can reach has this user with this password in its ACL";
    let is_known = viewer.is_known_below(&tree, starts);
    is_known.then(|| json!({})).ok_or_else(|| Refusal::new(StatusCode::UNAUTHORIZED, why))
}

fn summary(facts: &Facts<'_>) -> Value {
    let status = &facts.status;
    let members = status.membership.members.iter().map(|one| member(facts, one));
    json!({
        "version": VERSION,
        "id": facts.server.config.member().map(|id| id.0),
        "role": status.role.map(Role::name),
        "whyNotReady": status.why_not_ready,
        "awaitsRoll": status.awaits_roll,
        "disagreement": status.disagreement,
        "uptimeMs": (facts.now - Moment::START).as_millis(),
        "zxid": status.zxid.to_string(),
        "nodes": facts.node_count(),
        "bytes": status.totals.bytes,
        "ephemerals": status.totals.ephemerals,
        "sessions": status.session_count,
        "connections": facts.sum(|shard| shard.connection_count),
        "watches": facts.sum(|shard| shard.watch_count),
        "members": Value::from_iter(members),
    })
}

fn member(facts: &Facts<'_>, member: &Member) -> Value {
    let (status, is_me) = (&facts.status, member.id == facts.server.config.me());
    let link = status.links.iter().find(|(id, _)| *id == member.id);
    let role = match () {
        _ if is_me => status.role.map_or("not serving", Role::name),
        _ if link.is_none() => "unreachable",
        _ if status.leader == Some(member.id) => "leader",
        _ if member.is_observer => "observer",
        _ if !status.membership.votes(member.id) => "no vote yet",
        _ if status.leader.is_none() => "no leader",
        _ => "follower",
    };
    json!({
        "id": member.id.0,
        "isMe": is_me,
        "role": role,
        "address": member.peer.to_string(),
        "lag": link.and_then(|(_, lag)| *lag),
    })
}

/// The busiest of this server's sessions. `/commands/connections` shows as much to anyone.
fn sessions(facts: &Facts<'_>) -> Value {
    let mut all: Vec<_> = facts.connections().filter_map(|one| Some((one.session?, one))).collect();
    all.sort_unstable_by_key(|((id, _), one)| (std::cmp::Reverse(one.traffic.received), *id));
    let shown = all.iter().take(MAX_SESSIONS_SHOWN).map(|((id, timeout), connection)| {
        json!({
            "id": id.to_string(),
            "address": connection.address.to_string(),
            "timeoutMs": timeout.as_millis(),
            "ageMs": (facts.now - connection.opened_at).as_millis(),
            "requests": connection.traffic.received,
            "last": connection.traffic.last.map(|last| operation_name(last.opcode)),
        })
    });
    json!({ "total": all.len(), "sessions": Value::from_iter(shown) })
}
