//! Persistent watches.

use futures_util::StreamExt;
use ringkeeper_recipes::follow;
use ringkeeper_recipes::zk::{self, AddWatchMode, EventType};

use super::arguments::Arguments;
use super::{Command, format};
use crate::failure::{At, Outcome};
use crate::output::Reply;
use crate::shell::Shell;
use crate::shell::watches::Kind;

pub const COMMANDS: &[Command] = &[
    Command {
        usage: "watch [-d] [-n count] [path]",
        options: "d n:",
        operands: 0..=1,
        about: "Print each change in a subtree, until Ctrl-C\n\
                -d adds the node's data as read after the event, and -n stops after that many changes.",
        examples: &["watch /app", "watch -d -n 1 /app/config"],
        run: |shell, arguments| Box::pin(watch(shell, arguments)),
    },
    Command {
        usage: "addWatch [-m PERSISTENT|PERSISTENT_RECURSIVE] path",
        options: "m:",
        operands: 1..=1,
        about: "Watch a subtree, or one node, while you run other commands",
        examples: &["addWatch /app", "addWatch -m PERSISTENT /app/config"],
        run: |shell, arguments| Box::pin(add(shell, arguments)),
    },
    Command {
        usage: "removewatches path [-c|-d|-p|-r|-a] [-l]",
        options: "c d p r a l",
        operands: 1..=1,
        about: "Remove this session's watches on a path\n\
                -c removes child watches, -d data, -p persistent, -r recursive, and -a (the default) all.\n\
                -l does so even without a connection.",
        examples: &["removewatches /app", "removewatches /app -d"],
        run: |shell, arguments| Box::pin(remove(shell, arguments)),
    },
];

async fn watch(shell: &mut Shell, arguments: &Arguments) -> Outcome<Reply> {
    let (path, mut remaining) = (arguments.path()?, arguments.number("n")?.unwrap_or(u64::MAX));
    if remaining == 0 {
        return Err(arguments.misuse());
    }
    let client = shell.client().await?;
    let mut events = follow(&client, path, AddWatchMode::PersistentRecursive).await.at(path)?;
    shell.output.note(&format!("Watching {path}"));
    while let Some(event) = events.next().await {
        let mut reply = format::event_line(&event);
        if arguments.has("d")
            && matches!(event.event_type, EventType::NodeCreated | EventType::NodeDataChanged)
        {
            // If the node has gone or the connection has, the next event says so.
            if let Ok((data, _)) = client.get_data(&event.path).await {
                reply = reply.data_field(&data).line(data);
            }
        }
        remaining -= u64::from(event.event_type != EventType::Session);
        if remaining == 0 {
            return Ok(reply);
        }
        shell.output.reply(reply)?;
    }
    Err(zk::Error::SessionExpired).at(path)
}

async fn add(shell: &mut Shell, arguments: &Arguments) -> Outcome<Reply> {
    let (mode, kind) = match arguments.value("m").map(str::to_uppercase).as_deref() {
        Some("PERSISTENT") => (AddWatchMode::Persistent, Kind::Persistent),
        Some("PERSISTENT_RECURSIVE") | None => (AddWatchMode::PersistentRecursive, Kind::Recursive),
        Some(_) => return Err(arguments.misuse()),
    };
    let path = arguments.path()?;
    let events = follow(&shell.client().await?, path, mode).await.at(path)?;
    shell.watches.add(kind, path, events);
    Ok(Reply::done())
}

async fn remove(shell: &mut Shell, arguments: &Arguments) -> Outcome<Reply> {
    let path = arguments.path()?;
    if !arguments.has("l") {
        shell.client().await?;
    }
    let kinds =
        [("c", Kind::Children), ("d", Kind::Data), ("p", Kind::Persistent), ("r", Kind::Recursive)];
    let kind = kinds.into_iter().find(|(option, _)| arguments.has(option)).map(|(_, kind)| kind);
    if shell.watches.remove(path, kind) {
        Ok(Reply::done())
    } else {
        Err(zk::Error::NoWatcher).at(path)
    }
}
