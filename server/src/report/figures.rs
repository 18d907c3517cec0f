//! The named figures, which the four-letter words, the admin server and `/metrics` all show.

use std::path::Path;
use std::sync::atomic::Ordering;

use ringkeeper_protocol::OpCode;
use ringkeeper_storage::files::SUBDIRECTORY;
use serde_json::{Value, json};

use super::distributions::{Distribution, distributions};
use super::shards::{ConnectionReport, Count};
use super::{Facts, Usage, full_version};
use crate::report::status::Role;
use crate::time::Moment;

/// One line of `mntr`.
pub struct Figure {
    pub name: &'static str,
    pub meaning: &'static str,
    pub value: Value,
    /// It only ever rises.
    pub is_counter: bool,
}

/// The figures gathered so far.
#[derive(Default)]
struct Figures(Vec<Figure>);

impl Figures {
    fn add(&mut self, name: &'static str, value: impl Into<Value>, meaning: &'static str) {
        self.0.push(Figure { name, meaning, value: value.into(), is_counter: false });
    }

    fn count(&mut self, name: &'static str, value: u64, meaning: &'static str) {
        self.0.push(Figure { name, meaning, value: value.into(), is_counter: true });
    }
}

/// Every key of `mntr`, in order.
pub fn monitor(facts: &Facts<'_>) -> Vec<(String, Value)> {
    let single = figures(facts).into_iter().map(|figure| (figure.name.into(), figure.value));
    single.chain(distributions(facts).iter().flat_map(Distribution::figures)).collect()
}

/// All but the distributions.
pub fn figures(facts: &Facts<'_>) -> Vec<Figure> {
    let mut all = Figures::default();
    all.add("version", full_version(), "The release, and when it was built");
    all.add("server_state", facts.status.role.map_or("down", Role::name), "The role");
    of_clients(&mut all, facts);
    of_state(&mut all, facts);
    if facts.server.config.ensemble.is_some() {
        of_ensemble(&mut all, facts);
    }
    of_connections(&mut all, facts);
    of_the_log(&mut all, facts);
    all.0
}

fn of_clients(all: &mut Figures, facts: &Facts<'_>) {
    let traffic = facts.traffic();
    let [min, max] = traffic.latency_range_ms();
    all.add("avg_latency", traffic.average_latency_ms(), "The mean time of a request, in ms");
    all.add("min_latency", min, "The shortest time of a request, in ms");
    all.add("max_latency", max, "The longest time of a request, in ms");
    all.add("packets_received", traffic.received, "Requests from clients");
    all.add("packets_sent", traffic.sent, "Replies and events for clients");
    let connections = facts.sum(|shard| shard.connection_count);
    all.add("num_alive_connections", connections, "Client connections");
    all.add("outstanding_requests", facts.sum(|shard| shard.outstanding), "Unanswered requests");
    let Some(last) = traffic.last else { return };
    all.add("last_client_response_size", last.bytes, "Bytes of the last reply");
    all.add("min_client_response_size", traffic.min_reply_bytes, "Bytes of the smallest reply");
    all.add("max_client_response_size", traffic.max_reply_bytes, "Bytes of the largest reply");
}

fn of_connections(all: &mut Figures, facts: &Facts<'_>) {
    use Count::*;
    let rejected = facts.server.rejected_connections.load(Ordering::Relaxed);
    all.count("connection_rejected", rejected, "Connections closed at once for a limit");
    // These only rise too, but ZooKeeper has them as gauges.
    for (name, count, meaning) in [
        ("non_mtls_local_conn_count", PlainLocalConnections, "Plain connections from loopback"),
        ("non_mtls_remote_conn_count", PlainRemoteConnections, "Plain connections from elsewhere"),
        ("auth_failed_count", FailedAuthentications, "Failures of TLS, SASL and auth requests"),
    ] {
        all.add(name, facts.count(count), meaning);
    }
    for (name, count, meaning) in [
        ("bytes_received_count", BytesReceived, "Bytes from clients"),
        ("response_bytes", ReplyBytes, "Bytes of replies"),
        ("watch_bytes", EventBytes, "Bytes of watch events"),
        ("unsuccessful_handshake", FailedTlsHandshakes, "TLS handshakes that failed"),
        ("connection_request_count", Handshakes, "Requests to open or resume a session"),
        ("connection_revalidate_count", Resumptions, "Requests to resume a session"),
        (
            "cnxn_closed_without_zk_server_running",
            HandshakesWhileDown,
            "Such requests while not serving",
        ),
        (
            "sessionless_connections_expired",
            HandshakesNeverSent,
            "Connections that asked nothing in 10 s",
        ),
        (
            "connection_drop_count",
            LostConnections,
            "Connections lost while their sessions were in use",
        ),
        ("large_requests_rejected", OversizedRequests, "Requests over jute.maxbuffer"),
        ("request_throttle_wait_count", WaitsForTheLog, "Waits for globalOutstandingLimit"),
        ("stale_replies", RepliesToNobody, "Replies to writes whose connections had gone"),
    ] {
        all.count(name, facts.count(count), meaning);
    }
}

fn of_the_log(all: &mut Figures, facts: &Facts<'_>) {
    let (status, measures) = (&facts.status, &facts.status.measures);
    all.count("commit_count", measures.transactions, "Transactions applied");
    all.count(
        "proposal_count",
        measures.proposed,
        "Those that this server proposed, as the leader",
    );
    let learnt = measures.transactions - measures.proposed;
    all.count("learner_commit_received_count", learnt, "Those that it did not");
    all.count("looking_count", measures.election_time.count(), "Elections seen");
    all.count(
        "stale_sessions_expired",
        measures.expiries,
        "Sessions that this server found silent, as the leader",
    );
    all.count("snap_count", status.snapshots_sent, "Snapshots that it began to send to members");
    all.count("snapshot_error_count", measures.failed_snapshots, "Snapshots that found no space");
    all.count(
        "digest_mismatches_count",
        status.digest_mismatches,
        "Times that another member's state differed",
    );
}

fn of_state(all: &mut Figures, facts: &Facts<'_>) {
    let (status, Usage { open_files, max_files, .. }) = (&facts.status, facts.server.host.usage());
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
    all.add("members_catching_up", leading.catching_up, "Members that do not keep up yet");
    all.add(
        "pending_syncs",
        facts.sum(|it| it.pending_syncs),
        "Unanswered sync requests of this server's clients",
    );
    all.add("leader_uptime", leading.uptime.as_millis() as u64, "Since the election, in ms");
    let Some(sizes) = leading.sizes else { return };
    all.add("last_proposal_size", sizes.last, "Bytes of the last batch of writes");
    all.add("min_proposal_size", sizes.min, "Bytes of the smallest batch of writes");
    all.add("max_proposal_size", sizes.max, "Bytes of the largest batch of writes");
}

/// A value with its key in a four-letter word, and its key in JSON. Either may be empty.
pub type Field = (&'static str, &'static str, Value);

/// As a word shows it.
pub fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), Into::into)
}

pub fn as_json(fields: impl IntoIterator<Item = Field>) -> Value {
    let named = fields.into_iter().filter(|(_, key, _)| !key.is_empty());
    named.map(|(_, key, value)| (key, value)).collect()
}

/// What `conf` shows of any server.
pub fn settings(facts: &Facts<'_>) -> [Field; 12] {
    let (config, [data_size, log_size]) = (&facts.server.config, facts.server.directory_sizes());
    let (plain_port, secure_port) = facts.server.ports.numbers();
    let inner = |dir: &Path| json!(dir.join(SUBDIRECTORY).to_string_lossy());
    [
        ("clientPort", "client_port", json!(plain_port)),
        ("secureClientPort", "", json!(secure_port)),
        ("dataDir", "data_dir", inner(&config.data_dir)),
        ("dataDirSize", "", json!(data_size)),
        ("dataLogDir", "data_log_dir", inner(&config.log_dir)),
        ("dataLogSize", "", json!(log_size)),
        ("tickTime", "tick_time", json!(config.tick_ms)),
        ("maxClientCnxns", "max_client_cnxns", json!(config.max_connections_per_address)),
        ("minSessionTimeout", "min_session_timeout", json!(config.clients.min_timeout_ms)),
        ("maxSessionTimeout", "max_session_timeout", json!(config.clients.max_timeout_ms)),
        ("clientPortListenBacklog", "client_port_listen_backlog", json!(config.listen_backlog)),
        ("serverId", "server_id", json!(config.member().map_or(0, |id| id.0))),
    ]
}

/// What `stat` shows of a connection, and `cons` too if `in_full`.
pub fn connection(facts: &Facts<'_>, connection: &ConnectionReport, in_full: bool) -> Vec<Field> {
    let ConnectionReport { address, is_reading, queued, opened_at, traffic, .. } = *connection;
    let ((session, timeout), last) = (connection.session.unwrap_or_default(), traffic.last);
    let responded = last.map_or(opened_at, |last| last.at) - Moment::START;
    let mut fields = vec![
        ("", "remote_socket_address", json!(address.to_string())),
        ("", "interest_ops", json!(u8::from(is_reading))),
        ("queued", "outstanding_requests", json!(queued)),
        ("recved", "packets_received", json!(traffic.received)),
        ("sent", "packets_sent", json!(traffic.sent)),
    ];
    let of_session = [
        ("sid", "session_id", json!(session.0)),
        ("lop", "last_operation", json!(last.map_or("SESS", |it| operation_name(it.opcode)))),
        ("est", "established", json!(facts.wall_ms_of(opened_at))),
        ("to", "session_timeout", json!(timeout.as_millis())),
        ("lcxid", "last_cxid", json!(last.map_or(0, |last| last.xid.max(0)))),
        ("lzxid", "last_zxid", json!(last.map_or(facts.status.zxid, |last| last.zxid).0)),
        ("lresp", "last_response_time", json!(responded.as_millis())),
        ("llat", "last_latency", json!(last.map_or(0, |last| last.latency.as_millis()))),
        ("minlat", "min_latency", json!(traffic.latency_range_ms()[0])),
        ("avglat", "avg_latency", json!(traffic.average_latency_ms() as u64)),
        ("maxlat", "max_latency", json!(traffic.latency_range_ms()[1])),
    ];
    fields.extend(of_session.into_iter().filter(|_| in_full));
    fields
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
