//! Help, drawn from the table of commands.

use serde_json::json;

use super::arguments::Arguments;
use super::{Command, GROUPS, all, find};
use crate::failure::Outcome;
use crate::options::USAGE;
use crate::output::Reply;
use crate::shell::{Mode, Shell};

pub const COMMANDS: &[Command] = &[Command {
    usage: "help [command]",
    options: "",
    operands: 0..=1,
    about: "List the commands, or explain one with examples",
    examples: &["help create"],
    run: |shell, arguments| Box::pin(async { help(shell, arguments) }),
}];

fn help(shell: &Shell, arguments: &Arguments) -> Outcome<Reply> {
    if let Some(name) = arguments.operand(0) {
        return find(name).map(describe);
    }
    let mut reply = Reply::new(json!({ "commands": all().map(Command::name).collect::<Vec<_>>() }));
    reply = reply.lines((shell.mode == Mode::OneCommand).then_some(USAGE));
    for (title, modules) in GROUPS {
        let summary = |command: &Command| {
            format!("  {:22}{}", command.name(), command.about.lines().next().unwrap_or(""))
        };
        reply =
            reply.line(format!("{title}:")).lines(modules.iter().copied().flatten().map(summary));
    }
    Ok(reply.line("\nFor options and examples, name a command: help create"))
}

pub fn describe(command: &Command) -> Reply {
    Reply::new(
        json!({ "usage": command.usage, "about": command.about, "examples": command.examples }),
    )
    .line(format!("{}\n", command.usage))
    .lines(command.about.lines().map(|line| format!("  {line}")))
    .line("\nExamples:")
    .lines(command.examples.iter().map(|example| format!("  {example}")))
}
