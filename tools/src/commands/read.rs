//! Reading nodes.

use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::stream::{self, StreamExt};
use ringkeeper_recipes::tree::{self, PIPELINE_DEPTH, Subtree};
use ringkeeper_recipes::zk::{self, Client};
use serde_json::json;

use super::arguments::Arguments;
use super::{Command, format};
use crate::failure::{At, Failure, Outcome};
use crate::output::Reply;
use crate::shell::Shell;
use crate::shell::watches::Kind;

const MISSING: u8 = 2;

pub const COMMANDS: &[Command] = &[
    Command {
        usage: "ls [-s] [-w] [-R] [-1] path",
        options: "s w R 1",
        operands: 1..=2,
        about: "List a node's children\n\
                -s adds the stat block, -w watches for one change, and -R lists every path below.\n\
                -1 prints one name a line.",
        examples: &["ls /", "ls -1 /app", "ls -R /app", "ls /app watch"],
        run: |shell, arguments| Box::pin(ls(shell, arguments, arguments.has("s"))),
    },
    Command {
        usage: "ls2 path [watch]",
        options: "",
        operands: 1..=2,
        about: "ZooKeeper 3.4's spelling of ls -s",
        examples: &["ls2 /app"],
        run: |shell, arguments| Box::pin(ls(shell, arguments, true)),
    },
    Command {
        usage: "tree [-d] [-L depth] [path]",
        options: "d L:",
        operands: 0..=1,
        about: "Draw a subtree\n-d shows the start of each node's data, and -L limits the depth.",
        examples: &["tree", "tree -d -L 2 /app"],
        run: |shell, arguments| Box::pin(draw_tree(shell, arguments)),
    },
    Command {
        usage: "get [-s] [-w] [-b] [-x] [--raw] path",
        options: "s w b x raw",
        operands: 1..=2,
        about: "Print a node's data\n\
                -s adds the stat block, and -w watches for one change.\n\
                -b prints Base64, -x a hex dump, and --raw the bytes with no newline after them.",
        examples: &[
            "get -s /app/config",
            "get /app/config watch",
            "rkcli get --raw /app/logo > logo.png",
        ],
        run: |shell, arguments| Box::pin(get(shell, arguments)),
    },
    Command {
        usage: "stat [-w] path",
        options: "w",
        operands: 1..=2,
        about: "Print a node's versions, times and sizes\n-w watches for one change, even if the node is missing.",
        examples: &["stat /app", "stat -w /app/ready"],
        run: |shell, arguments| Box::pin(stat(shell, arguments)),
    },
    Command {
        usage: "exists path",
        options: "",
        operands: 1..=1,
        about: "Say whether a node exists\n\
                The exit status is 0 if it does, 2 if it does not, and 1 if that could not be found out.",
        examples: &["exists /app", "rkcli exists /app/ready && echo go"],
        run: |shell, arguments| Box::pin(exists(shell, arguments)),
    },
    Command {
        usage: "getAllChildrenNumber path",
        options: "",
        operands: 1..=1,
        about: "Count a node's descendants",
        examples: &["getAllChildrenNumber /"],
        run: |shell, arguments| Box::pin(count(shell, arguments)),
    },
    Command {
        usage: "getEphemerals [prefix]",
        options: "",
        operands: 0..=1,
        about: "List this session's ephemeral nodes",
        examples: &["getEphemerals", "getEphemerals /app"],
        run: |shell, arguments| Box::pin(ephemerals(shell, arguments)),
    },
    Command {
        usage: "sync path",
        options: "",
        operands: 1..=1,
        about: "Wait until this server has caught up with the leader",
        examples: &["sync /"],
        run: |shell, arguments| Box::pin(sync(shell, arguments)),
    },
];

/// In 3.4 any word after the path asks for a watch, so there a second path is silently lost.
fn wants_watch(arguments: &Arguments) -> Outcome<bool> {
    match arguments.operand(1).map(str::to_ascii_lowercase).as_deref() {
        None => Ok(arguments.has("w")),
        Some("watch" | "true") => Ok(true),
        Some(_) => Err(Failure::new("This takes one path, which only the word watch may follow")
            .and(arguments.misuse())),
    }
}

/// A walk shows what it could read, and still fails if that was not everything.
pub fn denial(subtree: &Subtree) -> Option<Failure> {
    let failures = subtree.denied.iter().map(|path| Failure::of_request(&zk::Error::NoAuth, path));
    failures.reduce(Failure::and)
}

async fn ls(shell: &mut Shell, arguments: &Arguments, with_stat: bool) -> Outcome<Reply> {
    let (path, client) = (arguments.path()?, shell.client().await?);
    if arguments.has("R") {
        return ls_recursively(shell, &client, path, wants_watch(arguments)?).await;
    }
    let (mut children, stat) = if wants_watch(arguments)? {
        let (children, stat, watcher) = client.get_and_watch_children(path).await.at(path)?;
        shell.watches.add_once(Kind::Children, path, watcher);
        (children, stat)
    } else {
        client.get_children(path).await.at(path)?
    };
    children.sort_unstable();
    let reply = Reply::new(json!({ "path": path, "children": children }));
    let lines = if arguments.has("1") { children } else { vec![format::list(&children)] };
    Ok(reply.lines(lines).stat(&stat, with_stat))
}

async fn ls_recursively(
    shell: &mut Shell,
    client: &Client,
    root: &str,
    watch: bool,
) -> Outcome<Reply> {
    let subtree = Subtree::read(client, root, usize::MAX).await.at(root)?;
    let mut paths = vec![root.to_owned()];
    for parent in subtree.paths() {
        paths.extend(subtree.children(&parent).iter().map(|name| tree::join(&parent, name)));
    }
    if watch {
        shell.watches.add_once(Kind::Data, root, client.get_and_watch_data(root).await.at(root)?.2);
        let set = |path| async move { (path, client.list_and_watch_children(path).await) };
        let mut answers =
            stream::iter(paths.iter().map(String::as_str)).map(set).buffered(PIPELINE_DEPTH);
        while let Some((path, answer)) = answers.next().await {
            if !matches!(answer, Err(zk::Error::NoNode | zk::Error::NoAuth)) {
                shell.watches.add_once(Kind::Children, path, answer.at(path)?.1);
            }
        }
    }
    shell.fail_after(Reply::new(json!({ "paths": paths })).lines(&paths), denial(&subtree))
}

async fn draw_tree(shell: &mut Shell, arguments: &Arguments) -> Outcome<Reply> {
    let (root, depth) = (arguments.path()?, arguments.number("L")?.unwrap_or(usize::MAX));
    let client = &shell.client().await?;
    client.check_stat(root).await.and_then(|stat| stat.ok_or(zk::Error::NoNode)).at(root)?;
    let subtree = Subtree::read(client, root, depth).await.at(root)?;
    let read = |(path, line): (String, String)| async move {
        let answer = if arguments.has("d") { Some(client.get_data(&path).await) } else { None };
        (path, line, answer)
    };
    let mut answers = stream::iter(branches(&subtree, root)).map(read).buffered(PIPELINE_DEPTH);
    let (mut lines, mut nodes) = (Vec::new(), Vec::new());
    while let Some((path, mut line, answer)) = answers.next().await {
        let mut node = json!({ "path": path });
        if let Some(answer) =
            answer.filter(|answer| !matches!(answer, Err(zk::Error::NoNode | zk::Error::NoAuth)))
        {
            let (data, _) = answer.at(&path)?;
            let (key, value) = format::data_json(&data);
            node[key] = value;
            line.extend((!data.is_empty()).then(|| format!(" = {}", format::excerpt(&data))));
        }
        lines.push(line);
        nodes.push(node);
    }
    shell.fail_after(Reply::new(json!({ "nodes": nodes })).lines(lines), denial(&subtree))
}

/// Each path, with its line of the drawing.
fn branches(subtree: &Subtree, root: &str) -> Vec<(String, String)> {
    let (mut drawn, mut pending) =
        (Vec::new(), vec![(root.to_owned(), root.to_owned(), String::new())]);
    while let Some((path, line, indent)) = pending.pop() {
        for (from_end, name) in subtree.children(&path).iter().rev().enumerate() {
            let (branch, below) =
                if from_end == 0 { ("└── ", "    ") } else { ("├── ", "│   ") };
            pending.push((
                tree::join(&path, name),
                format!("{indent}{branch}{name}"),
                format!("{indent}{below}"),
            ));
        }
        drawn.push((path, line));
    }
    drawn
}

async fn get(shell: &mut Shell, arguments: &Arguments) -> Outcome<Reply> {
    let (path, client) = (arguments.path()?, shell.client().await?);
    let (data, stat) = if wants_watch(arguments)? {
        let (data, stat, watcher) = client.get_and_watch_data(path).await.at(path)?;
        shell.watches.add_once(Kind::Data, path, watcher);
        (data, stat)
    } else {
        client.get_data(path).await.at(path)?
    };
    let reply = Reply::new(json!({ "path": path })).data_field(&data);
    let reply = if arguments.has("x") {
        reply.line(format::hex_dump(&data))
    } else if arguments.has("b") {
        reply.line(BASE64_STANDARD.encode(&data))
    } else if arguments.has("raw") {
        reply.text(data)
    } else {
        reply.line(data)
    };
    // 3.4 always printed the stat block, on standard error.
    let old_spelling = arguments.operand(1).is_some() && !arguments.has("s");
    let reply = if old_spelling { reply.note(format::stat_block(&stat)) } else { reply };
    Ok(reply.stat(&stat, arguments.has("s")))
}

async fn stat(shell: &mut Shell, arguments: &Arguments) -> Outcome<Reply> {
    let (path, client) = (arguments.path()?, shell.client().await?);
    let stat = if wants_watch(arguments)? {
        let (stat, watcher) = client.check_and_watch_stat(path).await.at(path)?;
        shell.watches.add_once(Kind::Data, path, watcher);
        stat
    } else {
        client.check_stat(path).await.at(path)?
    };
    Ok(Reply::new(json!({ "path": path })).stat(&stat.ok_or(zk::Error::NoNode).at(path)?, true))
}

async fn exists(shell: &mut Shell, arguments: &Arguments) -> Outcome<Reply> {
    let (path, client) = (arguments.path()?, shell.client().await?);
    let exists = match client.check_stat(path).await {
        // Only a node that is there has an ACL to refuse with.
        Err(zk::Error::NoAuth) => true,
        answer => answer.at(path)?.is_some(),
    };
    let reply = Reply::new(json!({ "path": path, "exists": exists })).line(exists.to_string());
    if exists {
        return Ok(reply);
    }
    shell.output.reply(reply).and(Err(Failure::new("").with_status(MISSING)))
}

async fn count(shell: &mut Shell, arguments: &Arguments) -> Outcome<Reply> {
    let path = arguments.path()?;
    let count = shell.client().await?.count_descendants_number(path).await.at(path)?;
    Ok(Reply::new(json!({ "path": path, "descendants": count })).line(count.to_string()))
}

async fn ephemerals(shell: &mut Shell, arguments: &Arguments) -> Outcome<Reply> {
    let prefix = arguments.path()?;
    let mut paths = shell.client().await?.list_ephemerals(prefix).await.at(prefix)?;
    paths.sort_unstable();
    Ok(Reply::new(json!({ "paths": paths })).line(format::list(&paths)))
}

async fn sync(shell: &mut Shell, arguments: &Arguments) -> Outcome<Reply> {
    let path = arguments.path()?;
    shell.client().await?.sync(path).await.at(path)?;
    Ok(Reply::done().line("Sync is OK"))
}
