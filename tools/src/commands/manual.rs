//! The table of commands as clap would hold it, only so that its generators can describe them.

use std::path::Path;

use clap::{Arg, ArgAction};

use super::{Command, all};
use crate::failure::{Failure, Outcome};
use crate::options::USAGE;

pub fn write(share: &Path) -> Outcome<u8> {
    let program = clap::Command::new("rkcli")
        .version(env!("CARGO_PKG_VERSION"))
        .about("The shell for Ringkeeper and ZooKeeper")
        .long_about(USAGE.lines().skip(2).take(3).collect::<Vec<_>>().join("\n"))
        .disable_help_subcommand(true)
        .args(USAGE.lines().filter_map(general_option))
        .subcommands(all().map(subcommand));
    let written = ringkeeper_manuals::write_manuals(program, share);
    written.map(|()| 0).map_err(|error| Failure::new(error.to_string()))
}

/// From a line such as `  -timeout ms    session timeout`.
fn general_option(line: &'static str) -> Option<Arg> {
    let (form, about) = line.strip_prefix("  -")?.split_once("  ")?;
    let (name, value) =
        form.split_once(' ').map_or((form, None), |(name, value)| (name, Some(value)));
    Some(option(name, value).help(about.trim()))
}

fn subcommand(command: &Command) -> clap::Command {
    let options = command.options.split_whitespace().map(|name| match name.strip_suffix(':') {
        Some(name) => option(name, Some("value")),
        None => option(name, None),
    });
    clap::Command::new(command.name())
        .about(command.about.lines().next().unwrap_or_default())
        .long_about(format!("{}\n\n{}", command.usage, command.about.replacen('\n', "\n\n", 1)))
        .after_help(format!("Examples:\n\n{}", command.examples.join("\n\n")))
        .disable_help_flag(true)
        .args(options)
}

fn option(name: &'static str, value: Option<&'static str>) -> Arg {
    let option = match name.parse::<char>() {
        Ok(letter) => Arg::new(name).short(letter),
        Err(_) => Arg::new(name).long(name),
    };
    match value {
        Some(value) => option.value_name(value),
        None => option.action(ArgAction::SetTrue),
    }
}
