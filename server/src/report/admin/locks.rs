//! The status page's locks and elections, found by the names of their ephemeral nodes.

use std::collections::{BTreeSet, HashMap};

use ringkeeper_protocol::contender::{self, Contender, FIXED_NAME, Survey};
use ringkeeper_protocol::path;
use ringkeeper_storage::Tree;
use ringkeeper_storage::tree::NodeRef;
use serde_json::{Value, json};

use super::nodes::{excerpt, names_after};
use crate::report::{Inspector, Viewer};

/// These three bound the time for which a core is kept from its clients.
const MAX_EPHEMERALS_SEARCHED: usize = 50_000;
const MAX_LOCKS: usize = 200;
const MAX_CHILDREN_IN_ALL: usize = 5000;
const MAX_SHOWN_OF_A_LOCK: usize = 20;
const MAX_OWNER_BYTES: usize = 200;

/// A lock's node, and its children as they were at the same moment.
type Lock = (NodeRef, Vec<NodeRef>);

pub fn list(server: &Inspector, viewer: Viewer) -> Value {
    let searcher = viewer.clone();
    let (locks, is_partial) = server.visit(move |tree, _| search(tree, &searcher));
    let now_ms = jiff::Timestamp::now().as_millisecond();
    let locks = locks.iter().map(|lock| describe(lock, &viewer, now_ms));
    json!({ "locks": Value::from_iter(locks), "isPartial": is_partial })
}

/// Also says whether a limit made it leave some out.
fn search(tree: &Tree, viewer: &Viewer) -> (Vec<Lock>, bool) {
    let ephemerals = tree.owners().flat_map(|owner| tree.ephemerals_of(owner));
    let claims = ephemerals.take(MAX_EPHEMERALS_SEARCHED).filter(|claim| {
        let name = path::name(claim);
        name == FIXED_NAME || Contender::parse(name).is_some()
    });
    let mut parents = BTreeSet::new();
    let mut is_partial = tree.totals().ephemerals > MAX_EPHEMERALS_SEARCHED;
    for parent in claims.filter_map(|claim| path::parent(claim)) {
        if parents.len() == MAX_LOCKS && !parents.contains(parent) {
            is_partial = true;
            break;
        }
        parents.insert(parent);
    }
    let (mut locks, mut room) = (Vec::new(), MAX_CHILDREN_IN_ALL);
    for parent in parents.into_iter().filter(|parent| viewer.may_know_of(tree, parent)) {
        let Some(node) = tree.get(parent).filter(|node| viewer.may_read(node)) else { continue };
        let Some(left) = room.checked_sub(node.child_count()) else {
            is_partial = true;
            continue;
        };
        room = left;
        let children = names_after(node, "").flat_map(|name| tree.get(&format!("{parent}/{name}")));
        locks.push((node.clone(), children.cloned().collect()));
    }
    (locks, is_partial)
}

fn describe((lock, children): &Lock, viewer: &Viewer, now_ms: i64) -> Value {
    let by_name: HashMap<_, _> = children.iter().map(|one| (path::name(one.path()), one)).collect();
    let survey = Survey::of(by_name.keys().copied(), |name| by_name.get(name)?.owner());
    let all: Vec<_> = survey.holders.iter().chain(&survey.waiters).collect();
    let shown = all.iter().take(MAX_SHOWN_OF_A_LOCK).map(|&&Contender { name, access, .. }| {
        let details = Some(by_name[name]).filter(|node| viewer.may_read(node)).map(|node| {
            let data = node.data().map_or(&[][..], |data| data);
            let owner =
                if name == FIXED_NAME { contender::owner_in_fixed_node(data) } else { data };
            json!({
                "owner": excerpt(owner, MAX_OWNER_BYTES),
                "session": node.owner().map(|session| session.to_string()),
                "ageMs": now_ms.saturating_sub(node.ctime()).max(0),
            })
        });
        json!({ "name": name, "mode": access.name(), "details": details })
    });
    json!({
        "path": lock.path().as_str(),
        "holders": survey.holders.len(),
        "warning": survey.warning,
        "total": all.len(),
        "line": Value::from_iter(shown),
    })
}
