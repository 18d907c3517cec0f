//! Who loads the cluster, and what fills its tree.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::stream::{self, StreamExt};
use ringkeeper_protocol::path;
use ringkeeper_recipes::tree::{PIPELINE_DEPTH, Subtree};
use ringkeeper_recipes::virtual_child::LOAD;
use ringkeeper_recipes::zk;
use serde_json::{Value, json};

use super::arguments::Arguments;
use super::members::{self, Seat};
use super::{Command, format, read};
use crate::connect::connect;
use crate::failure::{At, Failure, Outcome};
use crate::options::Options;
use crate::output::Reply;
use crate::shell::Shell;

/// A server begins to measure within 100 ms of being asked, and its window lasts a second.
const MEASURING_TIME: Duration = Duration::from_millis(1400);
const RATES: [&str; 3] = ["requestsPerSecond", "bytesInPerSecond", "bytesOutPerSecond"];

pub const COMMANDS: &[Command] = &[
    Command {
        usage: "top [-n sessions]",
        options: "n:",
        operands: 0..=0,
        about: "Show the sessions that load the cluster now, on all its members\n\
                It measures for a second, and ranks the first 20 by their share of the requests or of the\n\
                bytes, whichever is larger. It needs every permission on /, and only the super user is shown\n\
                identities.",
        examples: &["top", "top -n 5"],
        run: |shell, arguments| Box::pin(top(shell, arguments)),
    },
    Command {
        usage: "du [-d depth] [path]",
        options: "d:",
        operands: 0..=1,
        about: "Show the nodes and bytes below a path and each of its children, the largest first\n\
                Bytes are those of the paths and the data. -d goes deeper than one level.",
        examples: &["du", "du -d 2 /apps"],
        run: |shell, arguments| Box::pin(du(shell, arguments)),
    },
];

async fn measure(options: &Options, seat: &Seat) -> Outcome<Vec<Value>> {
    let name = seat.id.as_deref().or(seat.address.as_deref()).unwrap_or_default();
    let unknown =
        || Failure::new(format!("Server {name} is left out; name its client port with -server"));
    let keeper =
        connect(&Options { servers: seat.address.clone().ok_or_else(unknown)?, ..options.clone() })
            .await?;
    let client = keeper.client().await.at("")?;
    let answer = async {
        client.get_data(LOAD).await?;
        tokio::time::sleep(MEASURING_TIME).await;
        client.get_data(LOAD).await
    };
    let (answer, own) = (answer.await, format::hex(client.session_id().0));
    keeper.close().await;
    let data = match answer {
        Err(zk::Error::NoNode) => {
            return Err(Failure::new(format!(
                "Server {name} is not Ringkeeper, and does not measure its load"
            )));
        }
        answer => answer.at("/")?.0,
    };
    let mut sessions: Vec<Value> =
        serde_json::from_slice(&data).map_err(|why| Failure::new(why.to_string()))?;
    sessions.retain(|it| it["session"] != own);
    sessions.iter_mut().for_each(|it| it["member"] = name.into());
    Ok(sessions)
}

async fn top(shell: &mut Shell, arguments: &Arguments) -> Outcome<Reply> {
    let (count, seats) =
        (arguments.number("n")?.unwrap_or(20), members::survey(&shell.options).await?);
    let (mut sessions, mut failures) = (Vec::new(), Vec::new());
    for outcome in join_all(seats.iter().map(|seat| measure(&shell.options, seat))).await {
        failures.extend(outcome.map(|found| sessions.extend(found)).err());
    }
    let rates = |session: &Value| RATES.map(|key| session[key].as_u64().unwrap_or(0));
    let loads = |session: &Value| {
        let [requests, bytes_in, bytes_out] = rates(session);
        [requests, bytes_in + bytes_out].map(u128::from)
    };
    let [requests, bytes] =
        [0, 1].map(|kind| sessions.iter().map(|it| loads(it)[kind]).sum::<u128>());
    // Both shares, over a common denominator.
    sessions.sort_by_cached_key(|it| Reverse((loads(it)[0] * bytes).max(loads(it)[1] * requests)));
    sessions.truncate(count);
    let row = |session: &Value| {
        let text = |value: &Value| format::excerpt(value.as_str().unwrap_or_default().as_bytes());
        let list = |key: &str| match session[key].as_array().map(Vec::as_slice) {
            None => "?".to_owned(),
            Some([]) => "-".to_owned(),
            Some(items) => Vec::from_iter(items.iter().map(text)).join(" "),
        };
        let ([requests, bytes_in, bytes_out], [id, member, client]) =
            (rates(session), ["session", "member", "client"].map(|key| text(&session[key])));
        [
            id,
            member,
            client,
            requests.to_string(),
            size(bytes_in),
            size(bytes_out),
            list("identities"),
            list("paths"),
        ]
    };
    let heading = ["SESSION", "SERVER", "CLIENT", "REQ/S", "IN/S", "OUT/S", "IDENTITY", "PATHS"];
    let is_hidden = sessions.iter().any(|it| it["identities"].is_null());
    let note = if is_hidden { "To see identities, pass the super user's -auth." } else { "" };
    let table = format::table(heading, sessions.iter().map(row));
    let reply = Reply::new(json!({ "sessions": sessions })).lines(table).note(note.into());
    shell.fail_after(reply, failures.into_iter().reduce(Failure::and))
}

fn size(bytes: u64) -> String {
    match bytes.checked_ilog(1024).unwrap_or(0).min(3) {
        0 => format!("{bytes} B"),
        power => format!(
            "{:.1} {}iB",
            bytes as f64 / 1024f64.powi(power as i32),
            ["K", "M", "G"][power as usize - 1]
        ),
    }
}

async fn du(shell: &mut Shell, arguments: &Arguments) -> Outcome<Reply> {
    let (root, depth) = (arguments.path()?, arguments.number("d")?.unwrap_or(1usize));
    let client = shell.client().await?;
    let subtree = Subtree::read(&client, root, usize::MAX).await.at(root)?;
    let paths = subtree.paths();
    let level = |path: &str| path::ancestors(path).count();
    let mut stats =
        stream::iter(&paths).map(|path| client.check_stat(path)).buffered(PIPELINE_DEPTH);
    let (mut totals, shown) =
        (HashMap::<&str, [u64; 3]>::new(), level(root)..=level(root).saturating_add(depth));
    for path in &paths {
        let stat = match stats.next().await {
            // Those are among the denials below.
            Some(Err(zk::Error::NoAuth)) => None,
            answer => answer.transpose().at(path)?.flatten(),
        };
        let Some(stat) = stat else { continue };
        let own =
            [path.len() as u64 + stat.data_length as u64, 1, (stat.ephemeral_owner != 0).into()];
        let holders = [path.as_str()].into_iter().chain(path::ancestors(path));
        for (holder, _) in
            holders.zip((0..=level(path)).rev()).filter(|(_, level)| shown.contains(level))
        {
            totals.entry(holder).or_default().iter_mut().zip(own).for_each(|(sum, it)| *sum += it);
        }
    }
    let mut totals = Vec::from_iter(totals);
    totals.sort_unstable_by_key(|&(path, [bytes, ..])| (Reverse(bytes), path));
    let objects = totals.iter().map(|(path, [bytes, nodes, ephemerals])| {
        json!({ "path": path, "bytes": bytes, "nodes": nodes, "ephemerals": ephemerals })
    });
    let rows = totals.iter().map(|&(path, [bytes, nodes, ephemerals])| {
        [size(bytes), nodes.to_string(), ephemerals.to_string(), path.to_owned()]
    });
    let reply = Reply::new(json!({ "subtrees": Value::from_iter(objects) }));
    let reply = reply.lines(format::table(["BYTES", "NODES", "EPHEMERALS", "PATH"], rows));
    shell.fail_after(reply, read::denial(&subtree))
}
