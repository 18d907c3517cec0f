//! The named figures that `mntr`, the admin server's `monitor` and `/metrics` all show.

use serde_json::Value;

use super::{Facts, Usage, full_version};
use crate::report::status::Role;
use crate::time::Moment;

/// One line of `mntr`.
pub struct Figure {
    pub name: &'static str,
    pub meaning: &'static str,
    pub value: Value,
}

#[derive(Default)]
struct Figures(Vec<Figure>);

impl Figures {
    fn add(&mut self, name: &'static str, value: impl Into<Value>, meaning: &'static str) {
        self.0.push(Figure { name, meaning, value: value.into() });
    }
}

/// In the order of `mntr`.
pub fn figures(facts: &Facts<'_>) -> Vec<Figure> {
    let mut all = Figures::default();
    all.add("version", full_version(), "The release, and when it was built");
    all.add("server_state", facts.status.role.map_or("down", Role::name), "The role");
    of_clients(&mut all, facts);
    of_state(&mut all, facts);
    if facts.config.ensemble.is_some() {
        of_ensemble(&mut all, facts);
    }
    all.0
}

fn of_clients(all: &mut Figures, facts: &Facts<'_>) {
    let traffic = facts.traffic();
    let (min, max) = (traffic.min_latency.as_millis(), traffic.max_latency.as_millis());
    all.add("avg_latency", traffic.average_latency_ms(), "The mean time of a request, in ms");
    all.add("min_latency", min as u64, "The shortest time of a request, in ms");
    all.add("max_latency", max as u64, "The longest time of a request, in ms");
    all.add("packets_received", traffic.received, "Requests from clients");
    all.add("packets_sent", traffic.sent, "Replies and events for clients");
    let connections = facts.sum(|shard| shard.connection_count);
    all.add("num_alive_connections", connections, "Client connections");
    all.add("outstanding_requests", facts.sum(|shard| shard.outstanding), "Unanswered requests");
}

fn of_state(all: &mut Figures, facts: &Facts<'_>) {
    let (status, Usage { open_files, max_files, .. }) = (&facts.status, facts.host.usage());
    all.add("znode_count", facts.node_count(), "Nodes, with the root counted twice");
    all.add("watch_count", facts.sum(|shard| shard.watch_count), "Watches on this server");
    all.add("ephemerals_count", status.totals.ephemerals, "Ephemeral nodes");
    all.add("approximate_data_size", status.totals.bytes, "Bytes of all paths and data");
    all.add("open_file_descriptor_count", open_files, "Open files and sockets");
    all.add("max_file_descriptor_count", max_files, "The limit on open files and sockets");
    all.add("global_sessions", status.session_count, "Sessions of the whole cluster");
    all.add("local_sessions", facts.sum(|shard| shard.local_sessions), "Read-only sessions");
    all.add("uptime", (facts.now - Moment::START).as_millis() as u64, "Since the start, in ms");
    all.add("digest", status.tree_digest as i64, "Equal for equal trees");
}

fn of_ensemble(all: &mut Figures, facts: &Facts<'_>) {
    let status = &facts.status;
    let peer_state = match status.role {
        Some(Role::Leader) => "leading - broadcast",
        Some(Role::Follower) => "following - broadcast",
        Some(Role::Observer) => "observing - broadcast",
        _ => "looking",
    };
    all.add("peer_state", peer_state, "The role, in Zab's terms");
    all.add("quorum_size", status.membership.voters.len(), "Members that vote");
    all.add("raft_term", status.term, "Rises with each election");
    status.leader.iter().for_each(|id| all.add("leader_id", id.0, "The member that leads"));
    let Some(leading) = &status.leading else { return };
    all.add("learners", leading.learners, "Members connected to this leader");
    all.add("synced_followers", leading.synced_followers, "Other voters that keep up");
    let waiting = leading.synced_non_voting_followers;
    all.add("synced_non_voting_followers", waiting, "Members that keep up and await a vote");
    all.add("synced_observers", leading.synced_observers, "Observers that keep up");
    all.add("pending_syncs", leading.pending_syncs, "Members that are catching up");
    all.add("leader_uptime", leading.uptime.as_millis() as u64, "Since the election, in ms");
    let Some(sizes) = leading.sizes else { return };
    all.add("last_proposal_size", sizes.last, "Bytes of the last batch of writes");
    all.add("min_proposal_size", sizes.min, "Bytes of the smallest batch of writes");
    all.add("max_proposal_size", sizes.max, "Bytes of the largest batch of writes");
}
