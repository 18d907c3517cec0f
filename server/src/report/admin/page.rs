//! The status page: its files, and the JSON that it polls. Its source is in `server/page`.

use hyper::StatusCode;
use ringkeeper_storage::membership::Member;
use serde_json::{Value, json};

use super::reply::{self, Refusal, Reply};
use super::{Call, access, locks, nodes};
use crate::VERSION;
use crate::report::figures::operation_name;
use crate::report::shards::Inquiry;
use crate::report::status::Role;
use crate::report::{Facts, Inspector, Viewer};
use crate::time::Moment;

const MAX_SESSIONS_SHOWN: usize = 100;
const SCRIPT: &str = "text/javascript; charset=utf-8";

const FILES: [(&str, &str, &str); 6] = [
    ("/", reply::HTML, include_str!("../../../page/index.html")),
    ("/status/page.css", "text/css; charset=utf-8", include_str!("../../../page/page.css")),
    ("/status/main.js", SCRIPT, include_str!("../../../page/main.js")),
    ("/status/dom.js", SCRIPT, include_str!("../../../page/dom.js")),
    ("/status/plots.js", SCRIPT, include_str!("../../../page/plots.js")),
    ("/status/tables.js", SCRIPT, include_str!("../../../page/tables.js")),
];

/// `None` if the path is not one of the page's.
pub fn answer(server: &Inspector, call: &Call) -> Option<Result<Reply, Refusal>> {
    let path = call.head.uri.path();
    if let Some((_, kind, text)) = FILES.into_iter().find(|(name, ..)| *name == path) {
        return Some(Ok(reply::text(kind, text)));
    }
    let value = match path {
        "/status/summary" => Ok(summary(&server.facts(Inquiry::Totals))),
        "/status/sessions" => access::turn_away_web_sites(server, call)
            .map(|()| sessions(&server.facts(Inquiry::Connections))),
        "/status/locks" => admit(server, call).map(|viewer| locks::list(server, viewer)),
        "/status/node" => admit(server, call).and_then(|viewer| nodes::read(server, call, viewer)),
        _ => return None,
    };
    Some(value.map(|value| reply::text("application/json", value.to_string())))
}

/// A member that takes no client may hold a tree, and ACLs, that the cluster has long replaced.
fn admit(server: &Inspector, call: &Call) -> Result<Viewer, Refusal> {
    let viewer = access::admit(server, call)?;
    let why = "This server is not serving clients; ask another member";
    let role = server.facts(Inquiry::Totals).status.role;
    role.map(|_| viewer).ok_or_else(|| Refusal::new(StatusCode::SERVICE_UNAVAILABLE, why))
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
        "nodes": status.totals.nodes,
        "bytes": status.totals.bytes,
        "ephemerals": status.totals.ephemerals,
        "sessions": status.session_count,
        "connections": facts.sum(|shard| shard.connection_count),
        "watches": facts.sum(|shard| shard.watch_count),
        "members": Value::from_iter(members),
        "reads": facts.merged(|it| &it.reads).buckets(),
        "writes": facts.merged(|it| &it.writes).buckets(),
        "flushes": status.measures.flush_time.buckets(),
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
