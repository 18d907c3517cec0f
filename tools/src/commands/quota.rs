//! Quotas, which are ordinary nodes under `/zookeeper/quota` that the client maintains.

use ringkeeper_protocol::quota::{Figures, LIMITS, ROOT, STATS, UNLIMITED, limited_by};
use ringkeeper_recipes::tree::{self, Subtree};
use ringkeeper_recipes::zk::{self, Acls, Client, CreateMode, CreateOptions};
use serde_json::json;

use super::Command;
use super::arguments::Arguments;
use crate::failure::{At, Failure, Outcome};
use crate::output::Reply;
use crate::shell::Shell;

const OPEN: CreateOptions = CreateMode::Persistent.with_acls(Acls::anyone_all());
/// Each limit's option, its key, and the key of the usage that it bounds.
const KINDS: [(&str, &str, &str); 4] = [
    ("n", "count", "count"),
    ("b", "bytes", "bytes"),
    ("N", "countHardLimit", "count"),
    ("B", "byteHardLimit", "bytes"),
];

pub const COMMANDS: &[Command] = &[
    Command {
        usage: "setquota -n|-b|-N|-B value path",
        options: "n: b: N: B:",
        operands: 1..=1,
        about: "Limit the size of a subtree\n-n counts nodes and -b bytes. -N and -B are the hard limits.",
        examples: &["setquota -n 1000 /app"],
        run: |shell, arguments| Box::pin(set(shell, arguments)),
    },
    Command {
        usage: "listquota path",
        options: "",
        operands: 1..=1,
        about: "Print a subtree's limits and usage",
        examples: &["listquota /app"],
        run: |shell, arguments| Box::pin(list(shell, arguments)),
    },
    Command {
        usage: "delquota [-n|-b|-N|-B] path",
        options: "n b N B",
        operands: 1..=1,
        about: "Remove one limit, or the whole quota",
        examples: &["delquota -n /app", "delquota /app"],
        run: |shell, arguments| Box::pin(delete(shell, arguments)),
    },
];

/// One path's quota nodes.
struct Quota {
    /// Without the chroot, since the server looks for quotas only under the real root.
    client: Client,
    path: String,
    /// The parent of the limits and stats nodes.
    home: String,
}

impl Quota {
    async fn of(shell: &mut Shell, arguments: &Arguments) -> Outcome<Self> {
        let (path, client) = (arguments.path()?, shell.client().await?);
        let path = if path == "/" {
            client.path().to_owned()
        } else {
            tree::join(client.path(), &path[1..])
        };
        if path == "/" || path.starts_with(ROOT) {
            return Err(Failure::new(format!(
                "cannot set a quota under the path: {}",
                if path == "/" { "/" } else { ROOT }
            )));
        }
        let client = client.chroot("/").map_err(|_| Failure::new("Cannot leave the chroot"))?;
        Ok(Self { client, home: format!("{ROOT}{path}"), path })
    }

    fn node(&self, name: &str) -> String {
        tree::join(&self.home, name)
    }

    async fn read(&self, name: &str) -> Outcome<Option<(Figures, i32)>> {
        match self.client.get_data(&self.node(name)).await {
            Err(zk::Error::NoNode) => Ok(None),
            answer => answer
                .map(|(data, stat)| Some((Figures::parse(&data), stat.version)))
                .at(&self.node(name)),
        }
    }

    async fn write_limits(&self, limits: &Figures, version: i32) -> Outcome<()> {
        let node = self.node(LIMITS);
        self.client
            .set_data(&node, limits.to_string().as_bytes(), Some(version))
            .await
            .map(drop)
            .at(&node)
    }

    async fn refuse_nesting(&self) -> Outcome<()> {
        let nodes = Subtree::read(&self.client, ROOT, usize::MAX).await.at(ROOT)?.paths();
        let is_below = |low: &str, high: &str| {
            low.strip_prefix(high).is_some_and(|rest| rest.starts_with('/'))
        };
        for other in nodes.iter().filter_map(|node| limited_by(node, LIMITS)) {
            let relation = match (is_below(other, &self.path), is_below(&self.path, other)) {
                (true, _) => "child",
                (_, true) => "parent",
                _ => continue,
            };
            return Err(Failure::new(format!(
                "{} has a {relation} {other} which has a quota",
                self.path
            )));
        }
        Ok(())
    }

    async fn create(&self, limits: &Figures) -> Result<(), zk::Error> {
        self.client.mkdir(&self.home, &OPEN).await?;
        self.client.create(&self.node(LIMITS), limits.to_string().as_bytes(), &OPEN).await?;
        self.client.create(&self.node(STATS), b"count=0,bytes=0", &OPEN).await.map(drop)
    }

    /// Deletes the two nodes, and the ancestors that only they needed.
    async fn remove(&self) -> Outcome<()> {
        let ancestors =
            std::iter::successors(Some(self.home.as_str()), |path| Some(path.rsplit_once('/')?.0));
        let ancestors = ancestors.take_while(|path| *path != ROOT).map(str::to_owned);
        for node in [self.node(LIMITS), self.node(STATS)].into_iter().chain(ancestors) {
            match self.client.delete(&node, None).await {
                Ok(()) | Err(zk::Error::NoNode) => {}
                Err(zk::Error::NotEmpty) => break,
                Err(error) => return Err(error).at(&node),
            }
        }
        Ok(())
    }
}

fn requested_limits(arguments: &Arguments) -> Outcome<Vec<(String, i64)>> {
    let mut limits = Vec::new();
    for (option, key, usage) in KINDS {
        match arguments.number(option)? {
            Some(..=0) if usage == "count" => {
                return Err(Failure::new("the num quota must be greater than zero"));
            }
            Some(..0) => {
                return Err(Failure::new("the bytes quota must be greater than or equal to zero"));
            }
            value => limits.extend(value.map(|value| (key.to_owned(), value))),
        }
    }
    if limits.is_empty() { Err(arguments.misuse()) } else { Ok(limits) }
}

async fn set(shell: &mut Shell, arguments: &Arguments) -> Outcome<Reply> {
    let (requested, quota) = (requested_limits(arguments)?, Quota::of(shell, arguments).await?);
    if quota.client.check_stat(&quota.path).await.at(&quota.path)?.is_none() {
        return Err(Failure::new(format!("{} does not exist.", quota.path)));
    }
    quota.refuse_nesting().await?;
    let unlimited = || Figures(KINDS.map(|(_, key, _)| (key.to_owned(), UNLIMITED)).into());
    let (limits, version) = quota.read(LIMITS).await?.unzip();
    let mut limits = limits.unwrap_or_else(unlimited);
    limits.0.extend(requested);
    match version {
        Some(version) => quota.write_limits(&limits, version).await?,
        None => quota.create(&limits).await.at(&quota.home)?,
    }
    let used = quota.read(STATS).await?.map_or_else(unlimited, |(used, _)| used);
    let is_exceeded = |what: &&str| {
        KINDS
            .iter()
            .any(|(_, key, usage)| usage == what && (0..used.get(usage)).contains(&limits.get(key)))
    };
    let warning = |what| {
        format!(
            "[Warning]: the {what} quota you create is less than the existing {what}:{}",
            used.get(what)
        )
    };
    Ok(Reply::new(json!({ "limits": limits.0, "usage": used.0 }))
        .lines(["count", "bytes"].into_iter().filter(is_exceeded).map(warning)))
}

async fn list(shell: &mut Shell, arguments: &Arguments) -> Outcome<Reply> {
    let (path, quota) = (arguments.path()?, Quota::of(shell, arguments).await?);
    shell.output.note(&format!("absolute path is {}", quota.node(LIMITS)));
    let (Some((limits, _)), Some((used, _))) =
        (quota.read(LIMITS).await?, quota.read(STATS).await?)
    else {
        return Err(Failure::new(format!("quota for {path} does not exist.")));
    };
    Ok(Reply::new(json!({ "limits": limits.0, "usage": used.0 }))
        .line(format!("Output quota for {path} {limits}"))
        .line(format!("Output stat for {path} {used}")))
}

async fn delete(shell: &mut Shell, arguments: &Arguments) -> Outcome<Reply> {
    let (path, quota) = (arguments.path()?, Quota::of(shell, arguments).await?);
    let Some((mut limits, version)) = quota.read(LIMITS).await? else {
        return Ok(Reply::done().line(format!("Quota does not exist for {path}")));
    };
    let named: Vec<_> = KINDS.into_iter().filter(|(option, ..)| arguments.has(option)).collect();
    limits.0.extend(named.iter().map(|(_, key, _)| (key.to_string(), UNLIMITED)));
    if named.is_empty() { quota.remove().await } else { quota.write_limits(&limits, version).await }
        .map(|()| Reply::done())
}
