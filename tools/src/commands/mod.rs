//! The commands that run on the shell's session. Each module lists its own.

pub mod access;
pub mod arguments;
pub mod data;
mod ensemble;
pub mod format;
pub mod help;
mod lock_programs;
mod locks;
pub mod manual;
mod members;
mod multi;
mod orders;
mod quota;
mod read;
mod session;
mod status;
mod usage;
mod watch;
mod write;

use std::ops::RangeInclusive;

use futures_util::future::LocalBoxFuture;

use self::arguments::Arguments;
use crate::failure::{Failure, Outcome};
use crate::output::Reply;
use crate::shell::Shell;
use crate::shell::words::Word;

/// A command's syntax, its help and the function that runs it.
pub struct Command {
    /// Starts with the name.
    usage: &'static str,
    /// Separated by spaces. One that takes a value ends in a colon. With `...` among them, all
    /// from the first operand on is left unparsed.
    options: &'static str,
    operands: RangeInclusive<usize>,
    /// A summary, and any detail on further lines.
    about: &'static str,
    examples: &'static [&'static str],
    pub run: for<'a> fn(&'a mut Shell, &'a Arguments) -> LocalBoxFuture<'a, Outcome<Reply>>,
}

impl Command {
    pub fn name(&self) -> &'static str {
        self.usage.split_once(' ').map_or(self.usage, |(name, _)| name)
    }
}

const GROUPS: [(&str, &[&[Command]]); 7] = [
    ("Reading", &[read::COMMANDS]),
    ("Writing", &[write::COMMANDS, multi::COMMANDS]),
    ("Watching", &[watch::COMMANDS]),
    ("Access and quotas", &[access::COMMANDS, quota::COMMANDS]),
    (
        "Operating",
        &[
            locks::COMMANDS,
            lock_programs::COMMANDS,
            status::COMMANDS,
            usage::COMMANDS,
            orders::COMMANDS,
            ensemble::COMMANDS,
        ],
    ),
    ("Moving and checking data", &[data::COMMANDS]),
    ("The shell", &[session::COMMANDS, help::COMMANDS]),
];

pub fn all() -> impl Iterator<Item = &'static Command> {
    GROUPS.into_iter().flat_map(|(_, modules)| modules).copied().flatten()
}

fn find(name: &str) -> Outcome<&'static Command> {
    let name = if name == "exit" { "quit" } else { name };
    let unknown = || {
        Failure::new(format!(
            "Type help for the commands.\nCommand not found: Command not found {name}"
        ))
    };
    all()
        .find(|command| command.name().eq_ignore_ascii_case(name))
        .ok_or_else(|| unknown().with_status(127))
}

pub fn parse(words: Vec<Word>) -> Outcome<(&'static Command, Arguments)> {
    let mut words = words.into_iter();
    let command = find(&words.next().map(|word| word.text).unwrap_or_default())?;
    Ok((command, Arguments::parse(command, words)?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shell::words::split;

    #[test]
    fn every_example_is_accepted_by_its_command() {
        for command in all() {
            assert!(!command.examples.is_empty(), "{} has no example", command.name());
            // The others are for the system's shell.
            for example in command.examples.iter().filter(|example| !example.starts_with("rkcli "))
            {
                assert_eq!(parse(split(example).unwrap()).unwrap().0.name(), command.name());
            }
        }
    }
}
