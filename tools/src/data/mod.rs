//! The programs that move and check a server's data. None overwrites a file.

mod backup;
mod check;
mod log;
mod places;
mod retreat;

use std::ffi::OsString;
use std::path::Path;

use ringkeeper_protocol::Zxid;
use ringkeeper_storage::disk::OsDisk;
use ringkeeper_storage::state::epochs;
use ringkeeper_storage::zookeeper::{self, ImportError, Imported, Source};
use ringkeeper_storage::{State, StoreError, snapshot};
use serde_json::json;

use self::places::{Destination, Stopped};
use crate::commands::arguments::Arguments;
use crate::commands::format::hex;
use crate::commands::{self, help};
use crate::failure::{Failure, Outcome};
use crate::options::{self, Options};
use crate::output::{Output, Reply};
use crate::shell::words::Word;

pub fn is_program(name: &str) -> bool {
    commands::data::COMMANDS.iter().any(|command| command.name() == name)
}

pub fn main(options: &Options, words: &[OsString]) -> Outcome<u8> {
    let words = words.iter().map(|word| options::text(word).map(Word::bare));
    let (command, arguments) = commands::parse(words.collect::<Outcome<_>>()?)?;
    let output = Output::new(options.json);
    // Progress and warnings come from the storage crate, as they do in the server's log.
    let progress = tracing_subscriber::fmt().without_time().with_target(false).with_level(false);
    progress.with_writer(std::io::stderr).init();
    let reply = match command.name() {
        _ if arguments.has("help") => help::describe(command),
        "import-zookeeper" => import(&arguments)?,
        "export-zookeeper" => export(&arguments)?,
        "return-to-zookeeper" => retreat::main(&arguments)?,
        "backup" => crate::block_on(backup::main(options, path(&arguments, 0)))?,
        "restore" => restore(&arguments)?,
        "verify" => return check::verify(&arguments, output),
        "repair" => check::repair(&arguments)?,
        _ => return log::main(&arguments, output),
    };
    output.reply(reply).map(|()| 0)
}

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Failure::new(error.to_string())
    }
}

impl From<ImportError> for Failure {
    fn from(error: ImportError) -> Self {
        Failure::new(error.to_string())
    }
}

fn path(arguments: &Arguments, index: usize) -> &Path {
    Path::new(&arguments.operands()[index])
}

/// The first operand, and the directory of its logs.
fn source_dirs(arguments: &Arguments) -> [&Path; 2] {
    let dir = path(arguments, 0);
    [dir, arguments.value("log-dir").map_or(dir, Path::new)]
}

fn summary(headline: String, state: &State) -> Reply {
    let (totals, sessions, zxid) = (state.tree().totals(), state.sessions().count(), state.zxid());
    let (nodes, ephemerals) = (totals.nodes, totals.ephemerals);
    Reply::new(json!({
        "nodes": nodes, "ephemerals": ephemerals, "sessions": sessions, "lastZxid": hex(zxid.0),
    }))
    .line(headline)
    .line(format!("Nodes: {nodes}\nEphemerals: {ephemerals}\nSessions: {sessions}"))
    .line(format!("Last zxid: {zxid}"))
}

/// Members found a cluster together only if this is the same for all of them.
fn with_state_digest(reply: Reply, base: &State) -> Reply {
    let digest = base.base_digest().unwrap_or_default().to_string();
    reply.line(format!("State: {digest}")).field("state", digest.into())
}

fn import(arguments: &Arguments) -> Outcome<Reply> {
    let (given, new) = (source_dirs(arguments), path(arguments, 1));
    let [dir, log_dir] = given.map(|dir| places::inner(dir, zookeeper::SUBDIRECTORY));
    let (dir, log_dir) = (dir?, log_dir?);
    let source = Source::list(&OsDisk, &dir, &log_dir)?;
    if !source.is_empty() && !source.has_logs() && !arguments.has("snapshot-only") {
        return Err(Failure::new(format!(
            "{} holds no log.* file, so the latest changes would be lost; name ZooKeeper's \
             dataLogDir with --log-dir, or pass --snapshot-only if there really is no log",
            log_dir.display()
        )));
    }
    let destination = Destination::for_ringkeeper(new, &given)?;
    let Imported { base, transactions, digest, is_digest_checked, .. } =
        source.import(!arguments.has("ignore-digest"))?;
    destination.put_base(&base)?;
    let verdict = if is_digest_checked { "as ZooKeeper recorded it" } else { "not checked" };
    let reply = summary(format!("Imported into {}", new.display()), &base)
        .line(format!("Transactions replayed: {transactions}\nDigest: {digest} ({verdict})"))
        .field("transactions", transactions.into())
        .field("digest", digest.to_string().into())
        .field("digestChecked", is_digest_checked.into());
    // The process is about to end, which is quicker than freeing each node.
    Ok(with_state_digest(reply, &std::mem::ManuallyDrop::new(base)))
}

fn export(arguments: &Arguments) -> Outcome<Reply> {
    let (given, new) = (source_dirs(arguments), path(arguments, 1));
    let destination = Destination::new(new, zookeeper::SUBDIRECTORY, &given)?;
    let state = match given[0].is_file() {
        true => snapshot::load_file(&OsDisk, given[0])?.0,
        false => Stopped::lock(given)?.state()?,
    };
    let ttl_nodes = zookeeper::export(&state, &destination.files)?.ttl_nodes;
    destination.finish()?;
    let reply = summary(format!("Exported to {}", new.display()), &state);
    let warning = format!(
        "There are {ttl_nodes} TTL nodes. Start ZooKeeper with \
         -Dzookeeper.extendedTypesEnabled=true, or it will delete them."
    );
    Ok(reply.field("ttlNodes", ttl_nodes.into()).lines((ttl_nodes != 0).then_some(warning)))
}

fn restore(arguments: &Arguments) -> Outcome<Reply> {
    let (file, new) = (path(arguments, 0), path(arguments, 1));
    if file.is_dir() {
        let why = "is a directory; name a file that rkcli backup wrote";
        return Err(Failure::new(format!("{} {why}", file.display())));
    }
    let destination = Destination::for_ringkeeper(new, &[])?;
    let (state, _) = snapshot::load_file(&OsDisk, file)?;
    put_back(state, destination, format!("Restored into {}", new.display()))
}

fn put_back(state: State, destination: Destination, headline: String) -> Outcome<Reply> {
    let ephemerals = state.tree().totals().ephemerals;
    let wall_ms = || jiff::Timestamp::now().as_millisecond();
    let base = state.into_restored(wall_ms());
    std::thread::sleep(epochs::lead(Zxid(base.membership().version).epoch(), wall_ms()));
    destination.put_base(&base)?;
    let floor = hex(base.membership().version);
    let reply = summary(headline, &base)
        .line(format!("Ephemerals deleted: {ephemerals}\nNew zxids start above: {floor}"))
        .field("ephemeralsDeleted", ephemerals.into())
        .field("zxidsStartAbove", floor.into());
    Ok(with_state_digest(reply, &base))
}
