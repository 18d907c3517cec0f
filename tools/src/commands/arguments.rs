//! A command's options and operands.
//!
//! zkCli's grammar suits no argument crate: long options have one dash, and data may be a negative number.

use std::str::FromStr;

use super::Command;
use crate::failure::{Failure, Outcome};
use crate::options::split_option;
use crate::shell::words::Word;

const COMMON_OPTIONS: &str = "json help";

/// One command line, checked against its command.
pub struct Arguments {
    command: &'static Command,
    options: Vec<(&'static str, String)>,
    operands: Vec<String>,
    /// For a command whose operands are other commands.
    pub unparsed: Vec<Word>,
}

impl Arguments {
    pub fn parse(
        command: &'static Command,
        mut words: impl Iterator<Item = Word>,
    ) -> Outcome<Self> {
        let mut arguments =
            Self { command, options: Vec::new(), operands: Vec::new(), unparsed: Vec::new() };
        let declares = |name| command.options.split_whitespace().any(|known| known == name);
        while let Some(word) = words.next() {
            let option = word
                .text
                .strip_prefix("--")
                .or(word.text.strip_prefix('-'))
                .filter(|_| !word.quoted);
            match option {
                Some("") if word.text == "--" => {
                    arguments.operands.extend(words.by_ref().map(|word| word.text))
                }
                Some(option)
                    if option.starts_with(char::is_alphabetic)
                        || (option.starts_with('1') && declares("1")) =>
                {
                    arguments.add_option(option, &mut words)?
                }
                _ if declares("...") => {
                    arguments.unparsed.extend([word].into_iter().chain(&mut words))
                }
                _ => arguments.operands.push(word.text),
            }
        }
        if !arguments.has("help") && !command.operands.contains(&arguments.operands.len()) {
            return Err(arguments.misuse());
        }
        Ok(arguments)
    }

    fn add_option(&mut self, option: &str, words: &mut impl Iterator<Item = Word>) -> Outcome<()> {
        let known =
            self.command.options.split_whitespace().chain(COMMON_OPTIONS.split_whitespace());
        let (name, attached) = split_option(option);
        if let Some(name) =
            known.clone().filter_map(|known| known.strip_suffix(':')).find(|known| *known == name)
        {
            let value = attached.map(str::to_owned).or_else(|| words.next().map(|word| word.text));
            self.options.push((
                name,
                value
                    .ok_or_else(|| Failure::new(format!("Missing argument for option: {name}")))?,
            ));
            return Ok(());
        }
        let flag = |name: &str| known.clone().find(|known| *known == name);
        let bundled =
            || option.chars().map(|letter| flag(letter.encode_utf8(&mut [0; 4]))).collect();
        let flags = flag(option).map(|flag| vec![flag]).or_else(bundled).ok_or_else(|| {
            Failure::new(format!(
                "Unrecognized option: -{option}\n{}\nIf it is data, put -- before it.",
                self.command.usage
            ))
        })?;
        self.options.extend(flags.into_iter().map(|flag| (flag, String::new())));
        Ok(())
    }

    pub fn misuse(&self) -> Failure {
        Failure::new(self.command.usage)
    }

    pub fn has(&self, option: &str) -> bool {
        self.value(option).is_some()
    }

    pub fn values(&self, option: &str) -> Vec<&str> {
        self.options
            .iter()
            .filter(|(name, _)| *name == option)
            .map(|(_, value)| value.as_str())
            .collect()
    }

    pub fn value(&self, option: &str) -> Option<&str> {
        self.values(option).pop()
    }

    pub fn number<T: FromStr>(&self, option: &str) -> Outcome<Option<T>> {
        let refusal = |value| {
            Failure::new(format!("-{option} takes a whole number within its range, not {value}"))
        };
        self.value(option).map(|value| value.parse().map_err(|_| refusal(value))).transpose()
    }

    pub fn operands(&self) -> &[String] {
        &self.operands
    }

    pub fn operand(&self, index: usize) -> Option<&str> {
        self.operands.get(index).map(String::as_str)
    }

    /// The first operand, or the root if it is optional and missing.
    pub fn path(&self) -> Outcome<&str> {
        let path = self.operand(0).unwrap_or("/");
        check_path(path).map(|()| path)
    }
}

/// The client checks paths too, but scripts know zkCli's messages.
pub fn check_path(path: &str) -> Outcome<()> {
    let refuse = |message: &str| Err(Failure::new(message));
    match path {
        "" => return refuse("Path length must be > 0"),
        "/" => return Ok(()),
        _ if !path.starts_with('/') => return refuse("Path must start with / character"),
        _ if path.ends_with('/') => return refuse("Path must not end with / character"),
        _ => {}
    }
    let forbidden = |character: char| {
        character.is_control() || matches!(character, '\u{e000}'..='\u{f8ff}' | '\u{fff0}'..)
    };
    let mut start = 1;
    for segment in path[1..].split('/') {
        let (cause, offset) = match (segment, segment.chars().position(forbidden)) {
            ("", _) => ("empty node name specified", 0),
            ("." | "..", _) => ("relative paths not allowed", segment.len() - 1),
            (_, Some(offset)) => ("invalid character", offset),
            _ => {
                start += segment.chars().count() + 1;
                continue;
            }
        };
        return refuse(&format!(
            "Invalid path string \"{path}\" caused by {cause} @{}",
            start + offset
        ));
    }
    Ok(())
}
