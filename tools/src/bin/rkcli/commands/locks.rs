//! Who holds each lock, and who waits.

use futures_util::stream::{self, StreamExt};
use ringkeeper_tools::contender::{self, Access, FIXED_NAME};
use ringkeeper_tools::tree::{self, PIPELINE_DEPTH, Subtree};
use ringkeeper_tools::zk::{self, Client, Stat};
use serde_json::{Value, json};

use super::arguments::Arguments;
use super::{Command, format, read};
use crate::failure::{At, Failure, Outcome};
use crate::output::Reply;
use crate::shell::Shell;

pub const COMMANDS: &[Command] = &[
    Command {
        usage: "locks [path]",
        options: "",
        operands: 0..=1,
        about: "Show the holder and queue of each lock and election under a path\n\
                It knows the node names of Curator, kazoo and rkcli. AGE is the time since each one asked.",
        examples: &["locks", "locks /jobs"],
        run: |shell, arguments| Box::pin(locks(shell, arguments)),
    },
    // Listed for `help`. The program itself is started from `main`.
    Command {
        usage: crate::lock::USAGE,
        options: "shared write timeout: label:",
        operands: 0..=usize::MAX,
        about: "Run a command under a lock, like flock\n\
                The lock is Curator's InterProcessMutex. --shared and --write are the two sides of its\n\
                InterProcessReadWriteLock. --timeout takes seconds or a unit, as in 500ms; 0 tries once.\n\
                The command gets a rising number in $RKCLI_FENCING_TOKEN, and is stopped if the lock may be lost.\n\
                The exit status is the command's, 1 on a timeout, or 75 if the lock was lost.",
        examples: &[
            "rkcli lock /jobs/backup -- ./backup.sh",
            "rkcli lock /data --shared --timeout 30 -- ./report.sh",
        ],
        run: |_, _| {
            Box::pin(async {
                Err(Failure::new("lock needs a process of its own; run it as: rkcli lock ..."))
            })
        },
    },
];

/// A contender's node.
struct Entry {
    lock: String,
    name: String,
    access: Access,
    /// 0 for a holder, and from 1 for those who wait.
    place: usize,
}

fn entries_of(lock: &str, children: &[String]) -> Vec<Entry> {
    let entry = |name: &str, access, place| Entry {
        lock: lock.to_owned(),
        name: name.to_owned(),
        access,
        place,
    };
    let line = contender::line_up(children);
    let holders = contender::holders(&line);
    let fixed = children
        .iter()
        .filter(|name| *name == FIXED_NAME)
        .map(|name| entry(name, Access::Exclusive, 0));
    let queued = line
        .iter()
        .zip(1usize..)
        .map(|(one, number)| entry(one.name, one.access, number.saturating_sub(holders)));
    fixed.chain(queued).collect()
}

struct Row {
    entry: Entry,
    owner: Vec<u8>,
    stat: Stat,
}

impl Row {
    async fn read(client: &Client, entry: Entry) -> Outcome<Option<Self>> {
        let path = tree::join(&entry.lock, &entry.name);
        let (mut owner, stat) = match client.get_data(&path).await {
            Err(zk::Error::NoNode) => return Ok(None),
            answer => answer.at(&path)?,
        };
        if entry.name == FIXED_NAME {
            if stat.ephemeral_owner == 0 {
                return Ok(None);
            }
            owner.truncate(contender::owner_in_fixed_node(&owner).len());
        }
        Ok(Some(Self { entry, owner, stat }))
    }

    fn age_ms(&self, now_ms: i64) -> i64 {
        now_ms.saturating_sub(self.stat.ctime).max(0)
    }

    fn cells(&self, now_ms: i64) -> [String; 7] {
        [
            self.entry.lock.clone(),
            if self.entry.place == 0 {
                "holding".to_owned()
            } else {
                format!("waiting #{}", self.entry.place)
            },
            self.entry.access.name().to_owned(),
            age(self.age_ms(now_ms)),
            format::hex(self.stat.ephemeral_owner),
            if self.owner.is_empty() { "-".to_owned() } else { format::excerpt(&self.owner) },
            self.entry.name.clone(),
        ]
    }

    fn json(&self, now_ms: i64) -> Value {
        json!({
            "node": self.entry.name,
            "mode": self.entry.access.name(),
            "ageMs": self.age_ms(now_ms),
            "session": format::hex(self.stat.ephemeral_owner),
            "owner": String::from_utf8_lossy(&self.owner),
            "token": self.stat.czxid.to_string(),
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

async fn locks(shell: &mut Shell, arguments: &Arguments) -> Outcome<Reply> {
    let (root, client) = (arguments.path()?, shell.client().await?);
    let subtree = Subtree::read(&client, root, usize::MAX).await.at(root)?;
    let entries =
        subtree.paths().into_iter().flat_map(|path| entries_of(&path, subtree.children(&path)));
    let mut answers =
        stream::iter(entries).map(|entry| Row::read(&client, entry)).buffered(PIPELINE_DEPTH);
    let (mut rows, mut failures) = (Vec::new(), Vec::from_iter(read::denial(&subtree)));
    while let Some(answer) = answers.next().await {
        match answer {
            Ok(row) => rows.extend(row),
            Err(failure) if failure.code == Some("NoAuth") => failures.push(failure),
            Err(failure) => return Err(failure),
        }
    }
    let now_ms = jiff::Timestamp::now().as_millisecond();
    let locks = rows.chunk_by(|one, next| one.entry.lock == next.entry.lock).map(|rows| {
        let side = |holding| rows.iter().filter(move |row| (row.entry.place == 0) == holding).map(|row| row.json(now_ms));
        json!({ "path": rows[0].entry.lock, "holders": Vec::from_iter(side(true)), "waiters": Vec::from_iter(side(false)) })
    });
    let reply = Reply::new(json!({ "locks": Vec::from_iter(locks) }));
    let reply = if rows.is_empty() && failures.is_empty() {
        reply.line(format!("No lock is held under {root}"))
    } else {
        let heading = ["LOCK", "STATE", "MODE", "AGE", "SESSION", "OWNER", "NODE"];
        reply.lines(format::table(heading, rows.iter().map(|row| row.cells(now_ms))))
    };
    shell.fail_after(reply, failures.into_iter().reduce(Failure::and))
}
