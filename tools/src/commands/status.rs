//! One table of every member's health, from their answers to `srvr`.

use std::time::Instant;

use futures_util::future::join_all;
use ringkeeper_recipes::Security;
use serde_json::{Value, json};

use super::members::{self, Seat};
use super::{Command, format};
use crate::connect;
use crate::failure::{Failure, Outcome};
use crate::output::Reply;
use crate::shell::Shell;

pub const COMMANDS: &[Command] = &[Command {
    usage: "status",
    options: "",
    operands: 0..=0,
    about: "Show each member's role, zxid, lag and latency\n\
            It finds the members from any server of -server. It fails if one is not serving, or if the\n\
            cluster could not lose as many as it should be able to.",
    examples: &["status", "rkcli -server zk1:2181,zk2:2181,zk3:2181 status"],
    run: |shell, _| Box::pin(status(shell)),
}];

/// One member's answer, or why it gave none.
struct Report {
    seat: Seat,
    answer: Result<String, String>,
    round_trip_ms: f64,
}

impl Report {
    async fn ask(seat: Seat, security: &Security) -> Self {
        let start = Instant::now();
        let answer = match &seat.address {
            Some(address) => connect::srvr(address, security).await,
            None => Err("the other members do not reach it".into()),
        };
        Self { seat, answer, round_trip_ms: (start.elapsed().as_secs_f64() * 1e5).round() / 100.0 }
    }

    fn name(&self) -> String {
        let by_id = || format!("server {}", self.seat.id.as_deref().unwrap_or_default());
        self.seat.address.clone().unwrap_or_else(by_id)
    }

    fn field(&self, name: &str) -> Option<&str> {
        ringkeeper_protocol::srvr::field(self.answer.as_ref().ok()?, name)
    }

    fn zxid(&self) -> Option<u64> {
        u64::from_str_radix(self.field("Zxid")?.strip_prefix("0x")?, 16).ok()
    }

    fn problem(&self) -> Option<&str> {
        match (&self.answer, self.field("Mode")) {
            (Err(_), _) if self.seat.is_vouched_for => None,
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
        let silence = match self.answer {
            Ok(_) => "not-serving",
            Err(_) if self.seat.is_vouched_for => "out-of-reach",
            Err(_) => "down",
        };
        json!({
            "id": self.seat.id,
            "server": self.seat.address,
            "role": self.field("Mode").unwrap_or(silence),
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

/// Says so if fewer members could be lost than the participants should allow.
fn lack_of_margin(reports: &[Report]) -> Option<Failure> {
    let count = |test: fn(&Report) -> bool| reports.iter().filter(|it| test(it)).count();
    let due = count(|it| it.seat.is_participant).checked_sub(1)? / 2;
    let (voters, sound) =
        (count(|it| it.seat.votes), count(|it| it.seat.votes && it.problem().is_none()));
    let spare = sound.saturating_sub(voters / 2 + 1);
    let why =
        format!("The cluster should be able to lose {due} of its members, and can lose {spare}.");
    (spare < due).then(|| Failure::new(why))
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
    let seats = members::survey(&shell.options).await?;
    let (known, unknown): (Vec<_>, _) =
        seats.into_iter().partition(|it| it.address.is_some() || it.is_missed);
    let reports =
        join_all(known.into_iter().map(|seat| Report::ask(seat, &shell.options.security))).await;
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
    if !unknown.is_empty() || reports.iter().any(|it| it.answer.is_err() && it.problem().is_none())
    {
        shell.output.note(
            "Some members publish no client address that works from here; name them all with -server to see them.",
        );
    }
    let problems = reports.iter().filter_map(|report| {
        Some(Failure::new(format!("{}: {}", report.name(), report.problem()?)))
    });
    shell.fail_after(
        Reply::new(json!({ "members": values })).lines(table),
        problems.chain(lack_of_margin(&reports)).reduce(Failure::and),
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
