//! `rkcli verify` and `rkcli repair`.

use ringkeeper_storage::disk::OsDisk;
use ringkeeper_storage::inspect::{self, Verdict};
use ringkeeper_storage::recovery::{self, GivenUp};
use ringkeeper_storage::{snapshot, store};
use serde_json::json;

use super::log::time;
use super::places::{Destination, Stopped};
use super::{path, put_back, source_dirs, summary};
use crate::commands::arguments::Arguments;
use crate::failure::{Failure, Outcome};
use crate::output::{Output, Reply};

const REMEDY: &str = "A member of a cluster recovers from the others when it starts. For a \
                      standalone server, use rkcli restore or rkcli repair.";

pub fn verify(arguments: &Arguments, output: Output) -> Outcome<u8> {
    let given = path(arguments, 0);
    let headline = format!("{} is sound", given.display());
    if given.is_file() {
        let (state, _) = snapshot::load_file(&OsDisk, given)?;
        return output.reply(summary(headline, &state)).map(|()| 0);
    }
    let stopped = Stopped::lock(source_dirs(arguments))?;
    let mut bad_files = 0;
    for Verdict { path, outcome } in inspect::verify_files(&stopped.files)? {
        bad_files += usize::from(outcome.is_err());
        let reply = Reply::new(json!({ "file": path.to_string_lossy(), "ok": outcome.is_ok() }));
        output.reply(match outcome {
            Ok(contents) => reply.line(format!("ok   {}: {contents}", path.display())),
            Err(error) => {
                reply.line(format!("BAD  {error}")).field("why", error.to_string().into())
            }
        })?;
    }
    // Each file can be whole while one is missing, so they are also read together, as at a start.
    let state = stopped.state().map_err(|failure| failure.and(Failure::new(REMEDY)))?;
    if bad_files != 0 {
        return Err(Failure::new(format!(
            "Damaged files: {bad_files}. A server can still start, with nothing lost; take a \
             backup and check the disk."
        )));
    }
    output.reply(summary(headline, &state)).map(|()| 0)
}

pub fn repair(arguments: &Arguments) -> Outcome<Reply> {
    let (given, new) = (source_dirs(arguments), path(arguments, 1));
    let stopped = Stopped::lock(given)?;
    let damage = match store::read(&stopped.files) {
        Err(error) if error.is_damage() => error,
        Err(error) => return Err(error.into()),
        Ok(_) => {
            let why = "needs no repair: a server can start from it, with nothing lost";
            return Err(Failure::new(format!("{} {why}", given[0].display())));
        }
    };
    let destination = Destination::for_ringkeeper(new, &given)?;
    let (state, GivenUp { entries, requests, times_ms }) = recovery::salvage(&stopped.files)?;
    let mut loss = format!("Given up: all sessions, and every change after zxid {}", state.zxid());
    loss += &match times_ms {
        Some((first, last)) => format!(
            ": at least {entries} log entries. Those that can still be read hold {requests} \
             requests, made from {} to {}, which rkcli log prints.",
            time(first),
            time(last)
        ),
        None => ". None of them can be read, so their number is unknown.".into(),
    };
    let headline = format!("{damage}\n{loss}\nKept the rest in {}", new.display());
    Ok(put_back(state, destination, headline)?
        .field("damage", damage.to_string().into())
        .field("entriesGivenUp", entries.into())
        .field("readableRequestsGivenUp", requests.into()))
}
