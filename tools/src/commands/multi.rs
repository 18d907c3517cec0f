//! Several changes as one transaction.

use ringkeeper_recipes::zk::{MultiWriteError, MultiWriteResult, MultiWriter};
use serde_json::json;

use super::Command;
use super::arguments::Arguments;
use super::write::{self, Creation};
use crate::failure::{At, Failure, Outcome};
use crate::output::Reply;
use crate::shell::Shell;
use crate::shell::words::{self, Word};

pub const COMMANDS: &[Command] = &[Command {
    usage: "multi (change [; change]... | -f file)",
    options: "f: file: ...",
    operands: 0..=0,
    about: "Make several changes as one transaction: all of them, or none\n\
            A change is a create, set or delete command, or check [-v version] path, which changes\n\
            nothing and fails unless the node is there, with that dataVersion.\n\
            -f takes one change a line from a file, or from standard input if the file is -.",
    examples: &[
        "multi check -v 3 /app/config ; create /app/next hello ; delete /app/old",
        "rkcli multi set /a 1 \\; set /b 2",
        "rkcli multi -f changes.txt",
    ],
    run: |shell, arguments| Box::pin(multi(shell, arguments)),
}];

/// It means something only among other changes, so it is not listed, and never runs.
const CHECK: Command =
    Command { usage: "check [-v version] path", options: "v:", operands: 1..=2, ..COMMANDS[0] };

/// The words of each change.
async fn changes(shell: &Shell, arguments: &Arguments) -> Outcome<Vec<Vec<Word>>> {
    let all: Vec<_> =
        match (arguments.value("f").or(arguments.value("file")), &arguments.unparsed[..]) {
            (None, words) => {
                words.split(|it| it.text == ";" && !it.quoted).map(Vec::from).collect()
            }
            (Some(file), []) => {
                let text = String::from_utf8(write::read_file(shell, file.into()).await?);
                let text = text
                    .map_err(|_| Failure::new(format!("{file} is not UTF-8; save it as that")))?;
                let lines = text.trim_start_matches('\u{feff}').split(['\n', '\r']);
                let lines = Vec::from_iter(lines.filter(|line| !words::is_blank(line)));
                if lines.is_empty() {
                    return Err(Failure::new(format!("{file} holds no change; write one a line")));
                }
                lines.into_iter().map(words::split).collect::<Outcome<_>>()?
            }
            _ => Vec::new(),
        };
    let all = Vec::from_iter(all.into_iter().filter(|words| !words.is_empty()));
    Some(all).filter(|all| !all.is_empty()).ok_or_else(|| arguments.misuse())
}

fn parse(words: Vec<Word>) -> Outcome<(&'static str, Arguments)> {
    let (command, arguments) = match words[0].text.eq_ignore_ascii_case(CHECK.name()) {
        true => (&CHECK, Arguments::parse(&CHECK, words.into_iter().skip(1))?),
        false => super::parse(words)?,
    };
    Ok((command.name(), arguments))
}

async fn add(
    shell: &Shell,
    (name, change): &(&str, Arguments),
    to: &mut MultiWriter<'_>,
) -> Outcome<()> {
    let path = change.operand(0).unwrap_or_default();
    let version = || write::expected_version(change, change.operand(1));
    match *name {
        _ if change.has("p") || change.has("help") => {
            return Err(Failure::new(
                "A transaction takes neither -p nor -help; list each parent's create",
            ));
        }
        "create" => Creation::of(shell, change)
            .await
            .map(|it| to.add_create(path, &it.data, &it.options()))?,
        "set" => write::new_data(shell, change)
            .await
            .map(|(data, version)| to.add_set_data(path, &data, version))?,
        "delete" => to.add_delete(change.path()?, version()?),
        "check" => to.add_check_version(change.path()?, version()?.unwrap_or(-1)),
        _ => {
            return Err(Failure::new(format!(
                "A transaction takes create, set, delete and check, and not {name}"
            )));
        }
    }
    .at(path)
}

async fn multi(shell: &mut Shell, arguments: &Arguments) -> Outcome<Reply> {
    let (all, client) = (changes(shell, arguments).await?, shell.client().await?);
    let (count, mut parsed, mut transaction) = (all.len(), Vec::new(), client.new_multi_writer());
    let blame = |index: usize, failure: Failure| {
        failure.and_cause(format!(
            "That is change {} of {count}, and none of them was made.",
            index + 1
        ))
    };
    for (index, words) in all.into_iter().enumerate() {
        let change = parse(words).map_err(|it| blame(index, it))?;
        add(shell, &change, &mut transaction).await.map_err(|it| blame(index, it))?;
        parsed.push(change.1);
    }
    let path_of = |index: usize| parsed[index].operand(0).unwrap_or_default();
    let results = transaction.commit().await.map_err(|error| match error {
        MultiWriteError::OperationFailed { index, source } => {
            blame(index, Failure::of_request(&source, path_of(index)))
        }
        MultiWriteError::RequestFailed { source } => Failure::of_request(&source, ""),
    })?;
    let created = results.into_iter().filter_map(|result| match result {
        MultiWriteResult::Create { path, .. } => Some(path),
        _ => None,
    });
    let created = Vec::from_iter(created);
    let note = Vec::from_iter(created.iter().map(|path| format!("Created {path}"))).join("\n");
    Ok(Reply::new(json!({ "changes": count, "created": created })).note(note))
}
