//! What ran, in words for a reader who has not seen the manual.

use humantime::format_duration;

use super::Case;
use crate::model::Model;
use crate::spec::{Spec, Workload::*};

/// Goes once in a report.
pub const GLOSSARY: &str = "Throughput is the number of operations that succeeded in a second, so more \
    is better. For times, less is better: p50 is the time within which half of the operations \
    ended, and p99 the time within which 99 in 100 did. The longest gap is the longest time in \
    which no operation ended at all.";
pub const FAIRNESS: &str = "A lock's wait runs from asking for it until holding it. Fairness is 1 when \
    every session got a lock equally often, and nears 0 when one got them all.";

/// Each paragraph, with its heading.
pub fn paragraphs(case: &Case) -> [(&'static str, String); 3] {
    let (operation, latency) = definitions(&case.spec);
    let queueing = match case.spec.rate.is_some() || case.is_sweep() {
        true => " It counts from when the operation was due, so any time spent queueing is in it.",
        false => "",
    };
    [
        ("What ran", what_ran(case)),
        ("One operation", operation),
        ("Latency", format!("{latency}{queueing}")),
    ]
}

fn plural(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn what_ran(case: &Case) -> String {
    let spec = &case.spec;
    let servers = case.targets.iter().map(|series| match &series.servers {
        Some(servers) if *servers != series.name => format!("{} ({servers})", series.name),
        _ => series.name.clone(),
    });
    let (sessions, servers) =
        (plural(spec.sessions, "client session"), Vec::from_iter(servers).join(", and then "));
    let mut sentences = vec![format!("{sessions} put load on {servers}.")];
    let depth = plural(spec.depth, "operation");
    sentences.push(match spec.rate {
        _ if case.is_sweep() => format!("Each step had a fixed rate, with up to {depth} under way on a session."),
        Some(rate) => format!("Together they were to start {rate} operations a second, with up to {depth} under way on each."),
        None => format!("Each kept {depth} under way, starting the next when one ended."),
    });
    let (warmup, duration) = (format_duration(spec.warmup), format_duration(spec.duration));
    sentences.push(match spec.workload.is_finite() {
        true => "A round lasted until the work was done.".into(),
        false => format!("A round measured {duration}, after {warmup} of warm-up."),
    });
    let rounds = case.targets.iter().map(|series| series.rounds.len()).max().unwrap_or(0);
    sentences.push(match rounds {
        _ if case.is_sweep() => String::new(),
        1 => "There was one round, so nothing shows how much the figures vary.".into(),
        _ => format!("Figures and curves are the medians of {rounds} rounds."),
    });
    sentences.extend(
        spec.kills_leader
            .then(|| "The leader was killed a quarter of the way through each round.".into()),
    );
    let threads = plural(spec.threads_used(), "thread");
    let generators = format!("{} of {threads}", plural(spec.other_generators + 1, "generator"));
    let timeout = format!("a session timeout of {}", format_duration(spec.session_timeout));
    let settings = [&[generators, timeout][..], &case.settings].concat();
    sentences.push(format!("Other settings: {}.", settings.join("; ")));
    sentences.extend(case.origin.as_ref().map(|origin| format!("It began at {origin}.")));
    sentences.retain(|it| !it.is_empty());
    sentences.join(" ")
}

/// What one operation is, and what its latency covers.
fn definitions(spec: &Spec) -> (String, String) {
    const REQUEST: &str = "From sending the request until its reply arrives.";
    const ACQUIRE: &str =
        "From asking for the lock until holding it. The hold and the release are not in it.";
    const HANDOFF: &str = "From one holder's release until the next knows that it holds the lock. The wait in line is given apart.";
    let Spec { value_bytes: bytes, count, read_percent, .. } = *spec;
    let cycle = |lock: &str, how: &str| {
        let hold = format_duration(spec.hold);
        format!(
            "A session takes {lock}, holds it for {hold} and releases it. {how} Its node has {bytes} bytes of data."
        )
    };
    let (own, common) = ("a lock that no other wants", "a lock for which all the sessions queue");
    let for_common = if spec.times_handoffs() { HANDOFF } else { ACQUIRE };
    let (operation, latency) = match spec.workload {
        Read => (format!("A session reads a node of its own, of {bytes} bytes."), REQUEST),
        Write | Failover => {
            (format!("A session writes {bytes} bytes to a node of its own."), REQUEST)
        }
        Mixed => (
            format!(
                "A session reads or writes {bytes} bytes on a node of its own, and {read_percent}% are reads."
            ),
            REQUEST,
        ),
        Lock => {
            (cycle(own, "It creates a node, lists the lock's nodes, and deletes its own."), ACQUIRE)
        }
        Quicklock => (
            cycle(own, "It sends a create and a listing together, and then deletes its node."),
            ACQUIRE,
        ),
        Handoff => (
            cycle(common, "It watches the node ahead of its own, as the usual libraries do."),
            for_common,
        ),
        Grant => (
            cycle(
                common,
                "Ringkeeper tells it when its turn has come. On other servers it watches the node ahead.",
            ),
            for_common,
        ),
        Fanout => (
            format!("One session writes {bytes} bytes to a node that all the others watch."),
            "From sending the write until the last watcher is notified.",
        ),
        Fill => (format!("A session creates one of {count} nodes, of {bytes} bytes."), REQUEST),
        Churn => (
            "A client connects, opens a session and closes it.".into(),
            "From connecting until the session is open.",
        ),
        List => (format!("A session lists the {count} children of one node."), REQUEST),
        Watches => (format!("A session creates one of {count} nodes that it watches."), REQUEST),
        Close => (
            format!(
                "A session closes, which deletes its share of {count} ephemeral nodes of {bytes} bytes."
            ),
            REQUEST,
        ),
        File => (
            spec.model.as_ref().map(modelled).unwrap_or_default(),
            "For a lock, from asking for it until holding it. For the others, from the request until its reply.",
        ),
    };
    (operation, latency.into())
}

fn modelled(Model { think, mix, locks, data, .. }: &Model) -> String {
    let mut text = format!(
        "After a pause of {think}, a session takes a lock, reads a node, writes one, or reads one \
         and leaves a watch on it, in the proportion {}:{}:{}:{}.",
        mix.locks.0, mix.reads.0, mix.writes.0, mix.watches.0
    );
    if mix.locks.0 > 0 {
        text += &format!(
            " It picks among {} with a skew of {}, shares the lock {}% of the time, and holds it \
             for {}. Its node has {} bytes. It waits {}.",
            plural(locks.count.0, "lock"),
            locks.skew.0,
            locks.shared_percent.0,
            locks.hold,
            locks.payload.0,
            if locks.granted {
                "for Ringkeeper's grant, where there is one"
            } else {
                "by watching the node ahead"
            },
        );
    }
    if mix.on_data() > 0 {
        let (nodes, bytes) = (plural(data.count.0, "node"), data.payload.0);
        text += &format!(
            " For data it picks among {nodes} of {bytes} bytes, with a skew of {}.",
            data.skew.0
        );
    }
    text
}
