//! The status page's locks and elections, found by the names of their ephemeral nodes.

use std::collections::{BTreeSet, HashMap};

use ringkeeper_protocol::contender::{self, FIXED_NAME, Lock, Party};
use ringkeeper_protocol::path;
use ringkeeper_storage::Tree;
use ringkeeper_storage::tree::Node;
use serde_json::{Value, json};

use super::nodes::excerpt;
use crate::report::{Inspector, Viewer};

/// These three bound the time for which a core is kept from its clients.
const MAX_EPHEMERALS_SEARCHED: usize = 50_000;
const MAX_LOCKS: usize = 200;
const MAX_CHILDREN_IN_ALL: usize = 5000;
const MAX_SHOWN_OF_A_LOCK: usize = 20;
const MAX_OWNER_BYTES: usize = 1024;

/// The locks, and their nodes as they were at the same moment.
struct Found {
    locks: Vec<Lock>,
    nodes: HashMap<String, Node>,
    /// A limit made it leave some out.
    is_partial: bool,
}

pub fn list(server: &Inspector, viewer: Viewer) -> Value {
    let searcher = viewer.clone();
    let Found { locks, nodes, is_partial } = server.visit(move |tree, _| search(tree, &searcher));
    let (now, now_ms) = server.host.clocks();
    let party = |Party { node: path, access }: &Party| {
        let (node, name) = (&nodes[path], path::name(path));
        let details = viewer.may_read(node).then(|| {
            let data = node.data().unwrap_or_default();
            let owner =
                if name == FIXED_NAME { contender::owner_in_fixed_node(data) } else { data };
            let mut details = server.board.describe(node, now);
            details["owner"] = excerpt(owner, MAX_OWNER_BYTES);
            details["session"] = json!(node.owner().map(|session| session.to_string()));
            details["ageMs"] = json!(now_ms.saturating_sub(node.ctime()).max(0));
            details
        });
        json!({ "name": name, "mode": access.name(), "details": details })
    };
    let locks = locks.iter().map(|Lock { path, holders, waiters, warning }| {
        let shown = holders.iter().chain(waiters).take(MAX_SHOWN_OF_A_LOCK);
        json!({
            "path": path,
            "holders": holders.len(),
            "warning": warning,
            "total": holders.len() + waiters.len(),
            "line": Value::from_iter(shown.map(party)),
        })
    });
    json!({ "locks": Value::from_iter(locks), "isPartial": is_partial })
}

fn search(tree: &Tree, viewer: &Viewer) -> Found {
    let exists = |path: &str| tree.get(path).is_some();
    let ephemerals = tree.ephemerals().map(Node::path);
    let claims =
        ephemerals.take(MAX_EPHEMERALS_SEARCHED).filter(|it| contender::is_claim(it, exists));
    let mut parents = BTreeSet::new();
    let mut is_partial = tree.totals().ephemerals > MAX_EPHEMERALS_SEARCHED;
    for parent in claims.filter_map(|claim| path::parent(claim)) {
        if parents.len() == MAX_LOCKS && !parents.contains(parent) {
            is_partial = true;
            break;
        }
        parents.insert(parent);
    }
    let (mut claims, mut room) = (Vec::new(), MAX_CHILDREN_IN_ALL);
    for parent in parents.into_iter().filter(|parent| viewer.may_know_of(tree, parent)) {
        let Some(node) = tree.get(parent).filter(|node| viewer.may_read(node)) else { continue };
        let Some(left) = room.checked_sub(node.child_count()) else {
            is_partial = true;
            continue;
        };
        room = left;
        let children = tree.children_of(node).map(Node::path);
        claims.extend(children.filter(|it| contender::is_claim(it, exists)));
    }
    let locks = contender::find_locks(claims, |path| tree.get(path)?.owner(), exists);
    let parties = locks.iter().flat_map(|lock| lock.holders.iter().chain(&lock.waiters));
    let nodes = parties.filter_map(|it| Some((it.node.clone(), tree.get(&it.node)?.clone())));
    Found { nodes: nodes.collect(), locks, is_partial }
}
