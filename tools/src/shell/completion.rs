//! Tab completion of command names and paths.

use std::sync::mpsc as blocking;

use ringkeeper_recipes::tree::join;
use rustyline::Context;
use rustyline::completion::{Completer, Pair};
use tokio::sync::mpsc;

use super::input::Request;
use crate::commands;
use crate::output::printable;

/// Asks the shell's session for the names that could follow.
pub struct Completion(pub mpsc::Sender<Request>);

impl Completion {
    fn children(&self, path: &str) -> Vec<String> {
        let (answer, names) = blocking::channel();
        let asked = self.0.blocking_send(Request::List(path.to_owned(), answer));
        asked.ok().and_then(|()| names.recv().ok()).unwrap_or_default()
    }
}

impl Completer for Completion {
    type Candidate = Pair;

    fn complete(
        &self,
        line: &str,
        cursor: usize,
        _: &Context<'_>,
    ) -> rustyline::Result<(usize, Vec<Pair>)> {
        Ok(complete(&line[..cursor], |path| self.children(path)))
    }
}

impl rustyline::hint::Hinter for Completion {
    type Hint = String;
}
impl rustyline::highlight::Highlighter for Completion {}
impl rustyline::validate::Validator for Completion {}
impl rustyline::Helper for Completion {}

/// Returns where the last word of `line` starts, and what could replace it.
fn complete(line: &str, children: impl Fn(&str) -> Vec<String>) -> (usize, Vec<Pair>) {
    let start = start_of_last_word(line);
    let word = line[start..].trim_start_matches(['"', '\'']);
    if matches!(line[..start].trim(), "" | "help") {
        let names = commands::all().map(|command| command.name());
        let names = names.filter(|name| name.to_lowercase().starts_with(&word.to_lowercase()));
        return (
            start,
            names
                .map(|name| Pair { display: name.to_owned(), replacement: format!("{name} ") })
                .collect(),
        );
    }
    let Some((parent, prefix)) =
        (if word.is_empty() { Some(("", "")) } else { word.rsplit_once('/') })
    else {
        return (start, Vec::new());
    };
    let parent = if parent.is_empty() { "/" } else { parent };
    let mut names = children(parent);
    names.retain(|name| name.starts_with(prefix) && printable(name.as_bytes()) == *name);
    names.sort_unstable();
    let quote = if line[start..].starts_with('\'') { "'" } else { "\"" };
    let pair = |name: String| {
        let quote = if word.len() < line.len() - start || name.contains(' ') { quote } else { "" };
        Pair { replacement: format!("{quote}{}{quote}", join(parent, &name)), display: name }
    };
    (start, names.into_iter().map(pair).collect())
}

fn start_of_last_word(line: &str) -> usize {
    let (mut start, mut quote) = (0, None);
    for (at, character) in line.char_indices() {
        match (quote, character) {
            (None, '"' | '\'') if at == start => quote = Some(character),
            (Some(open), _) if open == character => quote = None,
            (None, ' ' | '\t') => start = at + 1,
            _ => {}
        }
    }
    start
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(line: &str, expected: &[&str]) {
        let children = |path: &str| match path {
            "/" => vec!["apps".to_owned(), "配置".to_owned(), "app".to_owned()],
            "/app" => vec!["two words".to_owned()],
            _ => Vec::new(),
        };
        let (start, pairs) = complete(line, children);
        let lines: Vec<_> =
            pairs.iter().map(|pair| format!("{}{}", &line[..start], pair.replacement)).collect();
        assert_eq!(lines, expected);
    }

    #[test]
    fn completes_commands_and_paths() {
        check("del", &["delete ", "deleteall ", "delquota "]);
        check("help getac", &["help getAcl "]);
        check("ls ", &["ls /app", "ls /apps", "ls /配置"]);
        check("get -s /配", &["get -s /配置"]);
        check("get /app/", &["get \"/app/two words\""]);
        check("get '/app/two w", &["get '/app/two words'"]);
        check("set /app value", &[]);
    }
}
