//! One table of every member's health, from their answers to `srvr`.

use std::net::SocketAddr;
use std::time::Instant;

use futures_util::future::join_all;
use ringkeeper_recipes::Keeper;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::ensemble::Member;
use super::{Command, format};
use crate::connect::{self, SILENCE_LIMIT};
use crate::failure::{Failure, Outcome};
use crate::options::Options;
use crate::output::Reply;
use crate::shell::Shell;

pub const COMMANDS: &[Command] = &[Command {
    usage: "status",
    options: "",
    operands: 0..=0,
    about: "Show each member's role, zxid, lag and latency\n\
            It asks the servers of -server and of the membership, and fails if any is not serving.",
    examples: &["status", "rkcli -server zk1:2181,zk2:2181,zk3:2181 status"],
    run: |shell, _| Box::pin(status(shell)),
}];

/// One member's answer, or why it gave none.
struct Report {
    id: Option<String>,
    address: String,
    answer: Result<String, String>,
    round_trip_ms: f64,
}

impl Report {
    async fn ask((id, address): (Option<String>, String)) -> Self {
        let start = Instant::now();
        let answer = connect::srvr(&address).await;
        Self {
            id,
            address,
            answer,
            round_trip_ms: (start.elapsed().as_secs_f64() * 1e5).round() / 100.0,
        }
    }

    fn field(&self, name: &str) -> Option<&str> {
        ringkeeper_protocol::srvr::field(self.answer.as_ref().ok()?, name)
    }

    fn zxid(&self) -> Option<u64> {
        u64::from_str_radix(self.field("Zxid")?.strip_prefix("0x")?, 16).ok()
    }

    fn problem(&self) -> Option<&str> {
        match (&self.answer, self.field("Mode")) {
            (Err(reason), _) => Some(reason),
            (_, None) => Some("running, but not serving"),
            (_, Some("read-only")) => Some("has lost its quorum"),
            _ => None,
        }
    }

    fn json(&self, leader_zxid: Option<u64>) -> Value {
        let count = |name| self.field(name).and_then(|count| count.parse::<u64>().ok());
        let latency = self
            .field("Latency min/avg/max")
            .map(|all| all.split('/').map(|one| one.parse::<f64>().ok()));
        json!({
            "id": self.id,
            "server": self.address,
            "role": self.field("Mode").unwrap_or(if self.answer.is_ok() { "not-serving" } else { "down" }),
            "zxid": self.field("Zxid"),
            "lag": self.zxid().zip(leader_zxid).and_then(|(own, leader)| lag(own, leader)),
            "latencyMs": latency.map(Vec::from_iter),
            "roundTripMs": self.answer.is_ok().then_some(self.round_trip_ms),
            "connections": count("Connections"),
            "nodes": count("Node count"),
        })
    }
}

/// Transactions behind the leader. Counters of different epochs cannot be compared, except that a
/// leader with no transaction in its own epoch has nothing that a serving member lacks.
fn lag(own: u64, leader: u64) -> Option<u64> {
    if own >> 32 == leader >> 32 {
        Some(leader.saturating_sub(own))
    } else {
        (leader as u32 == 0).then_some(0)
    }
}

/// Empty without a quorum, which is when the table is needed most; so no failure here is an error.
async fn membership(options: &Options, servers: &str) -> Outcome<Vec<Member>> {
    let connector = connect::connector(options)?;
    let read = async {
        let keeper = Keeper::connect_with(connector, servers).await.ok()?;
        let config = keeper.client().await.ok()?.get_config().await;
        keeper.close().await;
        Some(Member::all(&String::from_utf8_lossy(&config.ok()?.0)))
    };
    Ok(timeout(SILENCE_LIMIT, read).await.ok().flatten().unwrap_or_default())
}

async fn resolve(address: &str) -> Vec<SocketAddr> {
    let found = timeout(SILENCE_LIMIT, tokio::net::lookup_host(address)).await;
    found.ok().and_then(Result::ok).map(Vec::from_iter).unwrap_or_default()
}

/// The members with their ids, then the named servers that are none of those under another name.
async fn targets(members: &[Member], named: Vec<String>) -> Vec<(Option<String>, String)> {
    let mut targets: Vec<_> = members
        .iter()
        .filter_map(|member| Some((Some(member.id.clone()), member.client_address()?)))
        .collect();
    let mut known = join_all(targets.iter().map(|(_, address)| resolve(address))).await.concat();
    for (address, resolved) in
        named.iter().zip(join_all(named.iter().map(|address| resolve(address))).await)
    {
        if !resolved.iter().any(|one| known.contains(one))
            && targets.iter().all(|(_, other)| other != address)
        {
            known.extend(resolved);
            targets.push((None, address.clone()));
        }
    }
    targets
}

fn row(report: &Report, json: &Value) -> [String; 9] {
    let cell = |key: &str| match &json[key] {
        Value::Null => "-".to_owned(),
        Value::String(text) => format::excerpt(text.as_bytes()),
        Value::Array(_) => report.field("Latency min/avg/max").unwrap_or_default().to_owned(),
        number => number.to_string(),
    };
    ["id", "server", "role", "zxid", "lag", "latencyMs", "roundTripMs", "connections", "nodes"]
        .map(cell)
}

async fn status(shell: &mut Shell) -> Outcome<Reply> {
    let servers = connect::without_spaces(&shell.options.servers);
    let members = membership(&shell.options, &servers).await?;
    let reports = join_all(
        targets(&members, connect::addresses(&servers)).await.into_iter().map(Report::ask),
    )
    .await;
    let leaders = reports
        .iter()
        .filter(|report| matches!(report.field("Mode"), Some("leader" | "standalone")));
    let leader_zxid = leaders.filter_map(Report::zxid).max();
    let values: Vec<_> = reports.iter().map(|report| report.json(leader_zxid)).collect();
    let heading = [
        "ID",
        "SERVER",
        "ROLE",
        "ZXID",
        "LAG",
        "LATENCY MS (MIN/AVG/MAX)",
        "RTT MS",
        "CLIENTS",
        "NODES",
    ];
    let table =
        format::table(heading, reports.iter().zip(&values).map(|(report, json)| row(report, json)));
    if members.len() > reports.len() {
        shell.output.note(
            "Some members do not publish a client port; name them all with -server to see them.",
        );
    }
    let problems = reports.iter().filter_map(|report| {
        Some(Failure::new(format!("{}: {}", report.address, report.problem()?)))
    });
    shell.fail_after(
        Reply::new(json!({ "members": values })).lines(table),
        problems.reduce(Failure::and),
    )
}

#[cfg(test)]
mod tests {
    #[test]
    fn lag_counts_within_an_epoch() {
        assert_eq!(super::lag(0x2_0000_0003, 0x2_0000_000a), Some(7));
        assert_eq!(super::lag(0x2_0000_000b, 0x2_0000_000a), Some(0));
        assert_eq!(super::lag(0x1_0000_0009, 0x2_0000_0000), Some(0));
        assert_eq!(super::lag(0x1_0000_0009, 0x2_0000_0001), None);
    }
}
