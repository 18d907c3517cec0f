//! Creating, changing and deleting nodes.

use std::fs::File;
use std::io::{self, Read};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use ringkeeper_protocol::path;
use ringkeeper_recipes::tree::Subtree;
use ringkeeper_recipes::zk::{self, Acl, Acls, Client, CreateMode, MultiWriteError};
use serde_json::json;

use super::access::parse_acl;
use super::arguments::{Arguments, check_path};
use super::{Command, read};
use crate::failure::{At, Failure, Outcome};
use crate::output::Reply;
use crate::shell::{MAX_INPUT_BYTES, Mode, Shell};

const DEFAULT_BATCH_NODES: usize = 1000;
/// Half of what a server takes by default.
const MAX_BATCH_BYTES: usize = 512 * 1024;
const DELETE_OVERHEAD_BYTES: usize = 17;
const MAX_TTL_MILLIS: u64 = (1 << 40) - 1;

pub const COMMANDS: &[Command] = &[
    Command {
        usage: "create [-s] [-e] [-c] [-p] [-t ttl] [-f file] path [data] [acl]",
        options: "s e c p t: f: file:",
        operands: 1..=3,
        about: "Create a node\n\
                -s appends a sequence number, -e ends the node with the session,\n\
                -c removes it with its last child, and -t after that many idle milliseconds.\n\
                -p makes any missing parents, empty and open to all. With only a path, the node may exist.\n\
                -f takes the data from a file, or from standard input if the file is -.",
        examples: &[
            "create /app \"hello world\"",
            "create -p /app/jobs/nightly",
            "create -e -s /app/worker- 10.0.0.7",
            "create -f config.json /app/config",
            "create /secret data auth::cdrwa",
        ],
        run: |shell, arguments| Box::pin(create(shell, arguments)),
    },
    Command {
        usage: "set [-s] [-v version] [-b] [-f file] path data",
        options: "s v: b f: file:",
        operands: 1..=3,
        about: "Replace a node's data\n\
                -v, or a number after the data, fails unless the node has that dataVersion.\n\
                -s prints the stat block, and -b decodes the data from Base64.\n\
                -f takes the data from a file, or from standard input if the file is -.",
        examples: &[
            "set /app 你好",
            "set -v 3 /app new",
            "set /app new 3",
            "rkcli set -f - /app/config < config.json",
        ],
        run: |shell, arguments| Box::pin(set(shell, arguments)),
    },
    Command {
        usage: "delete [-v version] path",
        options: "v:",
        operands: 1..=2,
        about: "Delete a node that has no children\n\
                -v, or a number after the path, fails unless the node has that dataVersion.",
        examples: &["delete /app/old", "delete -v 3 /app/old", "delete /app/old 3"],
        run: |shell, arguments| Box::pin(delete(shell, arguments)),
    },
    Command {
        usage: "deleteall path [-b batch]",
        options: "b:",
        operands: 1..=1,
        about: "Delete a node and everything under it\n-b is the most nodes to delete in one transaction, by default 1000.",
        examples: &["deleteall /app"],
        run: |shell, arguments| Box::pin(delete_all(shell, arguments)),
    },
    Command {
        usage: "rmr path",
        options: "",
        operands: 1..=1,
        about: "ZooKeeper 3.4's spelling of deleteall",
        examples: &["rmr /app"],
        run: |shell, arguments| Box::pin(delete_all(shell, arguments)),
    },
];

/// The data, from `-f` or else the operand after the path, and the operand after that.
async fn data_and_last<'a>(
    shell: &Shell,
    arguments: &'a Arguments,
) -> Outcome<(Option<Vec<u8>>, Option<&'a str>)> {
    let Some(file) = arguments.value("f").or(arguments.value("file")).map(str::to_owned) else {
        return Ok((arguments.operand(1).map(Into::into), arguments.operand(2)));
    };
    if arguments.operand(2).is_some() {
        return Err(arguments.misuse());
    }
    Ok((Some(read_file(shell, file).await?), arguments.operand(1)))
}

/// The file that `-f` names, or standard input for `-`.
pub async fn read_file(shell: &Shell, file: String) -> Outcome<Vec<u8>> {
    if file == "-" && shell.mode != Mode::OneCommand {
        return Err(Failure::new(
            "Standard input holds the commands; give -f a file, or run this as a single command",
        ));
    }
    // A slow pipe must not keep the session from sending its pings.
    let data = tokio::task::spawn_blocking(move || {
        read_data(&file).map_err(|error| Failure::new(format!("Cannot read {file}: {error}")))
    });
    data.await.map_err(io::Error::from)?
}

fn read_data(file: &str) -> io::Result<Vec<u8>> {
    let source: Box<dyn Read> =
        if file == "-" { Box::new(io::stdin()) } else { Box::new(File::open(file)?) };
    let mut data = Vec::new();
    if source.take(MAX_INPUT_BYTES as u64 + 1).read_to_end(&mut data)? > MAX_INPUT_BYTES {
        return Err(io::Error::other(format!(
            "it has over {MAX_INPUT_BYTES} bytes, far more than a node holds"
        )));
    }
    Ok(data)
}

/// From `-v`, or from the last word as in 3.4. zkCli 3.9 ignores that word and writes regardless.
pub fn expected_version(arguments: &Arguments, last: Option<&str>) -> Outcome<Option<i32>> {
    let Some(word) = last else { return arguments.number("v") };
    if arguments.has("v") {
        return Err(arguments.misuse());
    }
    word.parse().map(Some).map_err(|_| {
        Failure::new(format!("{word} is not a version; quote anything that has spaces"))
    })
}

fn create_mode(arguments: &Arguments) -> Outcome<(CreateMode, Option<Duration>)> {
    let ttl = arguments.number::<u64>("t")?;
    let refuse = |message: &str| Err(Failure::new(message));
    let mode = match (arguments.has("c"), arguments.has("e"), arguments.has("s")) {
        (true, false, false) if ttl.is_some() => {
            return refuse("TTLs cannot be used with Container znodes");
        }
        (true, false, false) => CreateMode::Container,
        (true, _, _) => {
            return refuse(
                "-c cannot be combined with -s or -e. Containers cannot be ephemeral or sequential.",
            );
        }
        (_, true, _) if ttl.is_some() => {
            return refuse("TTLs cannot be used with Ephemeral znodes");
        }
        (_, true, true) => CreateMode::EphemeralSequential,
        (_, true, false) => CreateMode::Ephemeral,
        (_, false, true) => CreateMode::PersistentSequential,
        (_, false, false) => CreateMode::Persistent,
    };
    if ttl.is_some_and(|ttl| !(1..=MAX_TTL_MILLIS).contains(&ttl)) {
        return refuse(&format!("-t takes from 1 to {MAX_TTL_MILLIS} milliseconds"));
    }
    Ok((mode, ttl.map(Duration::from_millis)))
}

/// What a `create` command asks for.
pub struct Creation<'a> {
    path: &'a str,
    pub data: Vec<u8>,
    mode: CreateMode,
    ttl: Option<Duration>,
    acl: Option<Vec<Acl>>,
}

impl<'a> Creation<'a> {
    pub async fn of(shell: &Shell, arguments: &'a Arguments) -> Outcome<Self> {
        let ((mode, ttl), path) =
            (create_mode(arguments)?, arguments.operand(0).unwrap_or_default());
        check_path(&format!("{path}{}", if arguments.has("s") { "1" } else { "" }))?;
        let (data, acl) = data_and_last(shell, arguments).await?;
        Ok(Creation {
            path,
            data: data.unwrap_or_default(),
            mode,
            ttl,
            acl: acl.map(parse_acl).transpose()?,
        })
    }

    pub fn options(&self) -> zk::CreateOptions<'_> {
        let options =
            self.mode.with_acls(self.acl.as_deref().map_or(Acls::anyone_all(), Acls::new));
        self.ttl.into_iter().fold(options, zk::CreateOptions::with_ttl)
    }

    fn parent(&self) -> &'a str {
        path::parent(self.path).filter(|it| !it.is_empty()).unwrap_or(path::ROOT)
    }

    /// zkCli's words come first, for scripts. They name the wrong node, or no cause.
    fn failure(&self, error: &zk::Error) -> Failure {
        let failure = Failure::of_request(error, self.path);
        failure.and_cause(match error {
            zk::Error::NoNode if self.parent() != path::ROOT => {
                format!(
                    "It is its parent, {}, that is missing; create -p makes parents.",
                    self.parent()
                )
            }
            zk::Error::Unimplemented if self.ttl.is_some() => {
                "TTL nodes are off; set extendedTypesEnabled=true on every server.".into()
            }
            _ => String::new(),
        })
    }
}

async fn create(shell: &mut Shell, arguments: &Arguments) -> Outcome<Reply> {
    let (creation, sequential) = (Creation::of(shell, arguments).await?, arguments.has("s"));
    let (Creation { path, data, .. }, options) = (&creation, creation.options());
    let client = shell.client().await?;
    let attempt = async || match *path {
        "/" => create_at_root(&client, data, &options, sequential).await,
        _ => {
            let (_, sequence) = client.create(path, data, &options).await?;
            Ok(if sequential { format!("{path}{sequence}") } else { path.to_string() })
        }
    };
    let mut created = attempt().await;
    if arguments.has("p") && created == Err(zk::Error::NoNode) {
        // From the real root, so that a missing chroot is made too.
        let parent = [client.path(), creation.parent()].map(|it| it.trim_end_matches('/')).concat();
        let root = client.clone().chroot("/").map_err(|_| zk::Error::NoNode).at(path)?;
        root.mkdir(&parent, &CreateMode::Persistent.with_acls(Acls::anyone_all()))
            .await
            .at(creation.parent())?;
        created = attempt().await;
    }
    let is_bare = data.is_empty()
        && creation.mode == CreateMode::Persistent
        && creation.acl.is_none()
        && creation.ttl.is_none();
    match &created {
        Err(zk::Error::NodeExists) if arguments.has("p") && is_bare => {
            return Ok(Reply::new(json!({ "path": path })));
        }
        Err(zk::Error::InvalidAcl) => {
            shell.output.note(&format!("KeeperErrorCode = InvalidACL for {path}"))
        }
        _ => {}
    }
    let created = created.map_err(|error| creation.failure(&error))?;
    Ok(Reply::new(json!({ "path": created })).note(format!("Created {created}")))
}

/// The client's `create` refuses `/`, although it is a good prefix for a sequential node.
async fn create_at_root(
    client: &Client,
    data: &[u8],
    options: &zk::CreateOptions<'_>,
    sequential: bool,
) -> Result<String, zk::Error> {
    if client.path() != "/" {
        // Under a chroot this names the chroot's own node, as it does in zkCli.
        let root = client.clone().chroot("/").map_err(|_| zk::Error::NoNode)?;
        let path = format!("{}{}", client.path(), if sequential { "/" } else { "" });
        let (_, sequence) = root.create(&path, data, options).await?;
        return Ok(if sequential { format!("/{sequence}") } else { "/".to_owned() });
    }
    let mut transaction = client.new_multi_writer();
    transaction.add_create("/", data, options)?;
    match transaction.commit().await?.pop() {
        Some(zk::MultiWriteResult::Create { path, .. }) => Ok(path),
        _ => Err(zk::Error::MarshallingError),
    }
}

/// What a `set` command asks for: the data, and the version that the node must have.
pub async fn new_data(shell: &Shell, arguments: &Arguments) -> Outcome<(Vec<u8>, Option<i32>)> {
    let (data, last) = data_and_last(shell, arguments).await?;
    let (mut data, version) =
        (data.ok_or_else(|| arguments.misuse())?, expected_version(arguments, last)?);
    if arguments.has("b") {
        data.retain(|byte| !byte.is_ascii_whitespace());
        data = BASE64_STANDARD
            .decode(data)
            .map_err(|error| Failure::new(format!("The data is not Base64: {error}")))?;
    }
    Ok((data, version))
}

async fn set(shell: &mut Shell, arguments: &Arguments) -> Outcome<Reply> {
    let (path, (data, version)) = (arguments.path()?, new_data(shell, arguments).await?);
    let is_old_spelling = version.is_some() && !arguments.has("v");
    let stat = shell.client().await?.set_data(path, &data, version).await.at(path)?;
    Ok(Reply::new(json!({ "path": path })).stat(&stat, arguments.has("s") || is_old_spelling))
}

async fn delete(shell: &mut Shell, arguments: &Arguments) -> Outcome<Reply> {
    let (path, version) = (arguments.path()?, expected_version(arguments, arguments.operand(1))?);
    shell.client().await?.delete(path, version).await.at(path)?;
    Ok(Reply::new(json!({ "path": path })))
}

async fn delete_all(shell: &mut Shell, arguments: &Arguments) -> Outcome<Reply> {
    let batch_nodes = arguments.number("b")?.unwrap_or(DEFAULT_BATCH_NODES).max(1);
    let (root, client) = (arguments.path()?, shell.client().await?);
    // These can never be deleted, so emptying them first would only do damage.
    if root == "/" || (client.path() == "/" && matches!(root, "/zookeeper" | "/zookeeper/quota")) {
        return Err(Failure::of_request(&zk::Error::BadArguments(&"built-in node"), root));
    }
    let subtree = Subtree::read(&client, root, usize::MAX).await.at(root)?;
    if let Some(denial) = read::denial(&subtree) {
        return Err(denial);
    }
    let mut paths = subtree.paths();
    paths.reverse();
    let longest = paths.iter().map(String::len).max().unwrap_or(0)
        + client.path().len()
        + DELETE_OVERHEAD_BYTES;
    for batch in paths.chunks(batch_nodes.min(MAX_BATCH_BYTES.div_ceil(longest))) {
        delete_batch(&client, batch.to_vec(), root).await?;
    }
    Ok(Reply::new(json!({ "path": root, "deleted": paths.len() })))
}

async fn delete_batch(client: &Client, mut paths: Vec<String>, root: &str) -> Outcome<()> {
    loop {
        let mut transaction = client.new_multi_writer();
        paths.iter().try_for_each(|path| transaction.add_delete(path, None).at(path))?;
        match transaction.commit().await {
            Ok(_) => return Ok(()),
            Err(MultiWriteError::OperationFailed { index, source: zk::Error::NoNode }) => {
                drop(paths.remove(index))
            }
            Err(MultiWriteError::OperationFailed { index, source }) => {
                return Err(source).at(&paths[index]);
            }
            Err(MultiWriteError::RequestFailed { source }) => return Err(source).at(root),
        }
    }
}
