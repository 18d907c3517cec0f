//! Commands about the shell itself.

use serde_json::json;

use super::Command;
use super::arguments::Arguments;
use crate::failure::{Failure, Outcome};
use crate::output::Reply;
use crate::shell::{Shell, words};

/// Scripts read the leading number, as clients do the server's.
const VERSION: &str = concat!("3.9.5-ringkeeper-", env!("CARGO_PKG_VERSION"));
const HISTORY_LINES_SHOWN: usize = 11;

pub const COMMANDS: &[Command] = &[
    Command {
        usage: "connect [host:port]",
        options: "",
        operands: 0..=1,
        about: "Start a new session, on the same servers or others",
        examples: &["connect", "connect zk1:2181,zk2:2181/app"],
        run: |shell, arguments| Box::pin(connect(shell, arguments)),
    },
    Command {
        usage: "close",
        options: "",
        operands: 0..=0,
        about: "End the session, with its ephemeral nodes and watches",
        examples: &["close"],
        run: |shell, _| Box::pin(close(shell)),
    },
    Command {
        usage: "history",
        options: "",
        operands: 0..=0,
        about: "List the latest commands with their numbers",
        examples: &["history"],
        run: |shell, _| Box::pin(async { Ok(history(shell)) }),
    },
    Command {
        usage: "redo number",
        options: "",
        operands: 1..=1,
        about: "Run a command from the history again",
        examples: &["redo 3"],
        run: |shell, arguments| Box::pin(redo(shell, arguments)),
    },
    Command {
        usage: "printwatches [on|off]",
        options: "",
        operands: 0..=1,
        about: "Show or hide watch events",
        examples: &["printwatches off"],
        run: |shell, arguments| Box::pin(async { print_watches(shell, arguments) }),
    },
    Command {
        usage: "version",
        options: "",
        operands: 0..=0,
        about: "Print rkcli's version",
        examples: &["version"],
        run: |_, _| Box::pin(async { Ok(version()) }),
    },
    Command {
        usage: "quit",
        options: "",
        operands: 0..=0,
        about: "End the session and leave; exit and Ctrl-D do the same",
        examples: &["quit"],
        run: |shell, _| {
            shell.quitting = true;
            Box::pin(async { Ok(Reply::done()) })
        },
    },
];

async fn connect(shell: &mut Shell, arguments: &Arguments) -> Outcome<Reply> {
    if let Some(servers) = arguments.operand(0) {
        shell.options.servers = servers.to_owned();
    }
    shell.open().await.map(|()| Reply::done())
}

async fn close(shell: &mut Shell) -> Outcome<Reply> {
    shell.close().await;
    Ok(Reply::done())
}

fn history(shell: &Shell) -> Reply {
    let latest = shell.history.iter().skip(shell.history.len().saturating_sub(HISTORY_LINES_SHOWN));
    let entries: Vec<_> =
        latest.clone().map(|(number, line)| json!({ "number": number, "line": line })).collect();
    Reply::new(json!({ "history": entries }))
        .lines(latest.map(|(number, line)| format!("{number} - {line}")))
}

async fn redo(shell: &mut Shell, arguments: &Arguments) -> Outcome<Reply> {
    let wanted = arguments.operands()[0].parse().ok();
    let earlier = shell.history.iter().rev().skip(1).find(|(number, _)| Some(*number) == wanted);
    let line = earlier.ok_or_else(|| Failure::new("Command index out of range"))?.1.clone();
    let words = words::split(&line)?;
    if words.first().is_some_and(|name| name.text.eq_ignore_ascii_case("redo")) {
        return Err(Failure::new("No redoing redos"));
    }
    if let Some((_, present)) = shell.history.back_mut() {
        *present = line;
    }
    shell.execute(words).await
}

fn print_watches(shell: &mut Shell, arguments: &Arguments) -> Outcome<Reply> {
    let setting = arguments.operand(0).map(str::to_lowercase);
    shell.print_watches = match setting.as_deref() {
        Some("on") => true,
        Some("off") => false,
        Some(_) => return Err(arguments.misuse()),
        None => shell.print_watches,
    };
    let state = format!("printwatches is {}", if shell.print_watches { "on" } else { "off" });
    Ok(Reply::new(json!({ "printwatches": shell.print_watches }))
        .lines(setting.is_none().then_some(state)))
}

fn version() -> Reply {
    Reply::new(json!({ "version": VERSION })).line(format!("ZooKeeper CLI version: {VERSION}"))
}
