//! Who holds each lock and who waits, and taking a lock from a holder that is stuck.

use std::cmp::Reverse;
use std::collections::HashMap;

use futures_util::stream::{self, StreamExt};
use ringkeeper_recipes::contender::{self, FIXED_NAME, Lock, Party};
use ringkeeper_recipes::tree::{self, PIPELINE_DEPTH, Subtree};
use ringkeeper_recipes::virtual_child::{self, SESSION};
use ringkeeper_recipes::zk::{self, Client, Stat};
use serde_json::{Value, json};

use super::arguments::Arguments;
use super::{Command, format, read};
use crate::failure::{At, Failure, Outcome};
use crate::output::{Output, Reply};
use crate::shell::Shell;

pub const COMMANDS: &[Command] = &[
    Command {
        usage: "locks [--top] [path]",
        options: "top",
        operands: 0..=1,
        about: "Show the holder and queue of each lock, election and semaphore under a path\n\
                It knows the node names of Curator, kazoo, go-zookeeper and rkcli, and warns of clients on\n\
                one path that ignore each other. AGE is the time since each one asked, and HELD since its grant.\n\
                --top gives a line for each lock, ranked by its waiters and the time that they have waited.",
        examples: &["locks", "locks /jobs", "locks --top"],
        run: |shell, arguments| Box::pin(locks(shell, arguments)),
    },
    Command {
        usage: "break-lock path",
        options: "",
        operands: 1..=1,
        about: "End the session of a lock's holder, as the super user\n\
                The holder is cut off at once. The lock passes on one session timeout later, so that a live\n\
                holder has had its warning. All its other ephemeral nodes go too. If a lock has several\n\
                holders, name the node of one.",
        examples: &["break-lock /jobs/backup"],
        run: |shell, arguments| Box::pin(break_lock(shell, arguments)),
    },
];

/// What a contender's node says of it, and what the server does.
struct Details {
    owner: Vec<u8>,
    stat: Stat,
    /// Null from ZooKeeper.
    session: Value,
}

impl Details {
    async fn read(client: &Client, path: &str) -> Outcome<Option<Self>> {
        let session_path = virtual_child::path(path, SESSION);
        let (node, session) = (client.get_data(path), client.get_data(&session_path));
        let (mut owner, stat) = match node.await {
            Err(zk::Error::NoNode) => return Ok(None),
            answer => answer.at(path)?,
        };
        if tree::name(path) == FIXED_NAME {
            owner.truncate(contender::owner_in_fixed_node(&owner).len());
        }
        // Below a lasting node, anyone could have made that child.
        let session = session.await.ok().filter(|_| stat.ephemeral_owner != 0);
        let session = session.and_then(|(data, _)| serde_json::from_slice(&data).ok());
        Ok(Some(Self { owner, stat, session: session.unwrap_or_default() }))
    }

    fn name(&self) -> String {
        match self.session["address"].as_str() {
            Some(address) if self.owner.is_empty() => address.to_owned(),
            _ => self.owner(),
        }
    }

    fn owner(&self) -> String {
        if self.owner.is_empty() { "-".to_owned() } else { format::excerpt(&self.owner) }
    }
}

/// The locks under a path, as far as they may be read.
struct Census {
    locks: Vec<Lock>,
    by_node: HashMap<String, Details>,
    failure: Option<Failure>,
    now_ms: i64,
}

impl Census {
    async fn take(client: &Client, root: &str) -> Outcome<Self> {
        let subtree = Subtree::read(client, root, usize::MAX).await.at(root)?;
        let mut failures = Vec::from_iter(read::denial(&subtree));
        let mut paths = subtree.paths();
        // A kazoo semaphore's waiters are beside it.
        let beside = Subtree::read(client, &format!("{root}-__lock__"), 1).await;
        paths.extend(beside.iter().filter(|_| root != "/").flat_map(Subtree::paths));
        paths.sort_unstable();
        let exists = |path: &str| paths.binary_search_by(|it| it.as_str().cmp(path)).is_ok();
        let claims = paths
            .iter()
            .map(String::as_str)
            .filter(|it| *it != root && contender::is_claim(it, exists));
        let claims = Vec::from_iter(claims);
        let read = |path: String| async move { (Details::read(client, &path).await, path) };
        let owned = Vec::from_iter(claims.iter().map(|path| path.to_string()));
        let mut answers = stream::iter(owned).map(read).buffered(PIPELINE_DEPTH);
        let mut by_node = HashMap::new();
        while let Some((answer, path)) = answers.next().await {
            match answer {
                Ok(details) => by_node.extend(details.map(|details| (path, details))),
                Err(failure) if failure.code == Some("NoAuth") => failures.push(failure),
                Err(failure) => return Err(failure),
            }
        }
        let session_of = |path: &str| {
            by_node.get(path).map(|it: &Details| it.stat.ephemeral_owner).filter(|id| *id != 0)
        };
        let locks = contender::find_locks(claims, session_of, exists);
        let failure = failures.into_iter().reduce(Failure::and);
        Ok(Self { locks, by_node, failure, now_ms: jiff::Timestamp::now().as_millisecond() })
    }

    fn rows<'a>(&'a self, lock: &'a Lock) -> Vec<Row<'a>> {
        let places = lock.holders.iter().map(|it| (it, 0)).chain(lock.waiters.iter().zip(1..));
        let row = |(party, place): (&'a Party, usize)| {
            let details = self.by_node.get(&party.node)?;
            let age_ms = self.now_ms.saturating_sub(details.stat.ctime).max(0);
            Some(Row { party, details, place, age_ms })
        };
        places.filter_map(row).collect()
    }
}

/// One holder or waiter, as it is printed.
struct Row<'a> {
    party: &'a Party,
    details: &'a Details,
    /// 0 for a holder, and from 1 for those who wait.
    place: usize,
    age_ms: i64,
}

impl Row<'_> {
    /// A lease is made when it is granted, or as good as, and the server does not follow those.
    fn held_ms(&self) -> Option<i64> {
        let own = (self.party.access == contender::Access::Lease).then_some(self.age_ms);
        own.or(self.details.session["heldMs"].as_i64()).filter(|_| self.place == 0)
    }

    fn held(&self) -> String {
        let bound = if self.details.session["mayBeLonger"] == true { ">" } else { "" };
        self.held_ms().map_or("-".to_owned(), |millis| format!("{bound}{}", age(millis)))
    }

    fn cells(&self, lock: &str) -> [String; 11] {
        let Details { stat, session, .. } = self.details;
        let connected = match session["isConnected"].as_bool() {
            Some(true) => "yes",
            Some(false) => "NO",
            None => "?",
        };
        [
            lock.to_owned(),
            if self.place == 0 { "holding".to_owned() } else { format!("waiting #{}", self.place) },
            self.party.access.name().to_owned(),
            age(self.age_ms),
            format::hex(stat.ephemeral_owner),
            self.details.owner(),
            self.held(),
            session["address"].as_str().unwrap_or("-").to_owned(),
            session["member"].as_u64().map_or("-".to_owned(), |id| id.to_string()),
            connected.to_owned(),
            tree::name(&self.party.node).to_owned(),
        ]
    }

    fn json(&self) -> Value {
        let Details { owner, stat, session } = self.details;
        json!({
            "node": tree::name(&self.party.node),
            "path": self.party.node,
            "mode": self.party.access.name(),
            "ageMs": self.age_ms,
            "heldMs": self.held_ms(),
            "mayBeLonger": session["mayBeLonger"] == true,
            "session": format::hex(stat.ephemeral_owner),
            "owner": String::from_utf8_lossy(owner),
            "token": stat.czxid.to_string(),
            "address": session["address"],
            "member": session["member"],
            "isConnected": session["isConnected"],
        })
    }
}

fn age(millis: i64) -> String {
    match millis / 1000 {
        seconds @ ..60 => format!("{seconds}.{}s", millis % 1000 / 100),
        seconds @ ..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ ..86400 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d{:02}h", seconds / 86400, seconds / 3600 % 24),
    }
}

/// How many wait, and for how long they have in all.
fn pressure(rows: &[Row<'_>]) -> (usize, i64) {
    let waiters = rows.iter().filter(|row| row.place != 0);
    (waiters.clone().count(), waiters.map(|row| row.age_ms).sum())
}

fn summary(lock: &Lock, rows: &[Row<'_>]) -> [String; 6] {
    let ((waiters, waited_ms), holder) = (pressure(rows), rows.first().filter(|it| it.place == 0));
    [
        lock.path.clone(),
        waiters.to_string(),
        age(waited_ms),
        lock.holders.len().to_string(),
        holder.map_or("-".to_owned(), Row::held),
        holder.map_or("-".to_owned(), |row| row.details.name()),
    ]
}

async fn locks(shell: &mut Shell, arguments: &Arguments) -> Outcome<Reply> {
    let (root, is_top) = (arguments.path()?, arguments.has("top"));
    let mut census = Census::take(&shell.client().await?, root).await?;
    let failure = census.failure.take();
    let all = census.locks.iter().map(|lock| (lock, census.rows(lock)));
    let mut all = Vec::from_iter(all.filter(|(_, rows)| !rows.is_empty()));
    if is_top {
        all.sort_by_cached_key(|(_, rows)| Reverse(pressure(rows)));
    }
    let objects = all.iter().map(|(lock, rows)| {
        let side = |holding| {
            Value::from_iter(rows.iter().filter(|it| (it.place == 0) == holding).map(Row::json))
        };
        json!({
            "path": lock.path,
            "holders": side(true),
            "waiters": side(false),
            "waitedMs": pressure(rows).1,
            "warning": lock.warning,
        })
    });
    let warnings = all
        .iter()
        .filter_map(|(it, _)| Some(format!("Warning: {}: {}", it.path, it.warning.as_ref()?)));
    let reply = Reply::new(json!({ "locks": Value::from_iter(objects) }))
        .note(Vec::from_iter(warnings).join("\n"));
    let reply = if all.is_empty() && failure.is_none() {
        reply.line(format!("No lock is held under {root}"))
    } else if is_top {
        let heading = ["LOCK", "WAITERS", "WAITED", "HOLDERS", "HELD", "HOLDER"];
        reply.lines(format::table(heading, all.iter().map(|(lock, rows)| summary(lock, rows))))
    } else {
        let heading = [
            "LOCK",
            "STATE",
            "MODE",
            "AGE",
            "SESSION",
            "OWNER",
            "HELD",
            "CLIENT",
            "SERVER",
            "CONNECTED",
            "NODE",
        ];
        let cells =
            all.iter().flat_map(|(lock, rows)| rows.iter().map(|row| row.cells(&lock.path)));
        reply.lines(format::table(heading, cells))
    };
    shell.fail_after(reply, failure)
}

/// The node that `path` names: itself if it is ephemeral, and otherwise that lock's only holder.
async fn victim(client: &Client, path: &str) -> Outcome<String> {
    client.sync(path).await.at(path)?;
    if client.check_stat(path).await.at(path)?.is_some_and(|stat| stat.ephemeral_owner != 0) {
        return Ok(path.to_owned());
    }
    let locks = Census::take(client, path).await?.locks;
    match locks.iter().find(|lock| lock.path == path).map_or(&[][..], |lock| &lock.holders) {
        [holder] => Ok(holder.node.clone()),
        [] => Err(Failure::new(format!("Nobody holds {path}; rkcli locks lists the locks"))),
        several => Err(Failure::new(format!(
            "{path} has several holders; name the node of one:\n{}",
            Vec::from_iter(several.iter().map(|it| it.node.as_str())).join("\n")
        ))),
    }
}

async fn break_lock(shell: &mut Shell, arguments: &Arguments) -> Outcome<Reply> {
    let (path, client) = (arguments.path()?, shell.client().await?);
    let node = victim(&client, path).await?;
    let Some(details) = Details::read(&client, &node).await? else {
        return Err(Failure::new(format!("{node} has just gone; look again with rkcli locks")));
    };
    if details.session.is_null() {
        let why = "Only Ringkeeper can end another's session, and only that of an ephemeral node";
        return Err(Failure::new(format!("Cannot break {node}. {why}")));
    }
    match client.delete(&virtual_child::path(&node, SESSION), None).await {
        Err(zk::Error::NoAuth) => {
            let why = "Only the super user may break a lock; pass -auth digest:super:PASSWORD";
            return Err(Failure { code: Some("NoAuth"), ..Failure::new(why) });
        }
        answer => answer.at(&node)?,
    }
    let (session, name) = (format::hex(details.stat.ephemeral_owner), details.name());
    Output::new(false).note(&format!(
        "Cut off session {session} ({name}). Its nodes go when its timeout has passed, even if this command is stopped."
    ));
    while let (Some(stat), watcher) = client.check_and_watch_stat(&node).await.at(&node)?
        && stat.czxid == details.stat.czxid
    {
        watcher.changed().await;
    }
    Ok(Reply::new(json!({ "node": node, "session": session })).line(format!("{node} has gone")))
}
