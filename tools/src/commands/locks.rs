//! Who holds each lock, and who waits.

use std::collections::HashMap;

use futures_util::stream::{self, StreamExt};
use ringkeeper_recipes::contender::{self, Contender, FIXED_NAME, Survey};
use ringkeeper_recipes::tree::{self, PIPELINE_DEPTH, Subtree};
use ringkeeper_recipes::zk::{self, Client, Stat};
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
                It knows the node names of Curator, kazoo, go-zookeeper and rkcli, and warns of clients on\n\
                one path that ignore each other. AGE is the time since each one asked.",
        examples: &["locks", "locks /jobs"],
        run: |shell, arguments| Box::pin(locks(shell, arguments)),
    },
    // Listed for `help`. The program itself is started from `main`.
    Command {
        usage: crate::lock::USAGE,
        options: "shared write timeout: label: namespace:",
        operands: 0..=usize::MAX,
        about: "Run a command under a lock, like flock\n\
                It excludes the locks of Curator, kazoo and go-zookeeper on the same path, and they exclude it.\n\
                --shared holds it together with other readers. --timeout takes seconds or a unit, as in 500ms; 0 tries once.\n\
                The command gets a rising number in $RKCLI_FENCING_TOKEN, and is stopped if the lock may be lost.\n\
                Where it can, it runs the command in a PID namespace, which hides other processes from it.\n\
                --namespace never is for a command that must see them, and always refuses to run without.\n\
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

/// What a contender's node says of it.
struct Details {
    owner: Vec<u8>,
    stat: Stat,
}

impl Details {
    async fn read(client: &Client, path: &str) -> Outcome<Option<Self>> {
        let (mut owner, stat) = match client.get_data(path).await {
            Err(zk::Error::NoNode) => return Ok(None),
            answer => answer.at(path)?,
        };
        if tree::name(path) == FIXED_NAME {
            owner.truncate(contender::owner_in_fixed_node(&owner).len());
        }
        Ok(Some(Self { owner, stat }))
    }
}

/// One holder or waiter, as it is printed.
struct Row<'a> {
    contender: &'a Contender<'a>,
    details: &'a Details,
    /// 0 for a holder, and from 1 for those who wait.
    place: usize,
}

impl Row<'_> {
    fn age_ms(&self, now_ms: i64) -> i64 {
        now_ms.saturating_sub(self.details.stat.ctime).max(0)
    }

    fn cells(&self, lock: &str, now_ms: i64) -> [String; 7] {
        let Details { owner, stat } = self.details;
        [
            lock.to_owned(),
            if self.place == 0 { "holding".to_owned() } else { format!("waiting #{}", self.place) },
            self.contender.access.name().to_owned(),
            age(self.age_ms(now_ms)),
            format::hex(stat.ephemeral_owner),
            if owner.is_empty() { "-".to_owned() } else { format::excerpt(owner) },
            self.contender.name.to_owned(),
        ]
    }

    fn json(&self, now_ms: i64) -> Value {
        let Details { owner, stat } = self.details;
        json!({
            "node": self.contender.name,
            "mode": self.contender.access.name(),
            "ageMs": self.age_ms(now_ms),
            "session": format::hex(stat.ephemeral_owner),
            "owner": String::from_utf8_lossy(owner),
            "token": stat.czxid.to_string(),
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

/// By path. A node that may not be read adds to `failures`, and one that has gone is left out.
async fn read_details(
    client: &Client,
    subtree: &Subtree,
    failures: &mut Vec<Failure>,
) -> Outcome<HashMap<String, Details>> {
    let paths = subtree.paths().into_iter().flat_map(|lock| {
        let children = subtree.children(&lock);
        let fixed = children.iter().map(String::as_str).filter(|name| *name == FIXED_NAME);
        let queued = contender::line_up(children).into_iter().map(|contender| contender.name);
        Vec::from_iter(fixed.chain(queued).map(|name| tree::join(&lock, name)))
    });
    let read = |path: String| async move { (Details::read(client, &path).await, path) };
    let mut answers = stream::iter(paths).map(read).buffered(PIPELINE_DEPTH);
    let mut by_path = HashMap::new();
    while let Some((answer, path)) = answers.next().await {
        match answer {
            Ok(details) => by_path.extend(details.map(|details| (path, details))),
            Err(failure) if failure.code == Some("NoAuth") => failures.push(failure),
            Err(failure) => return Err(failure),
        }
    }
    Ok(by_path)
}

async fn locks(shell: &mut Shell, arguments: &Arguments) -> Outcome<Reply> {
    let (root, client) = (arguments.path()?, shell.client().await?);
    let subtree = Subtree::read(&client, root, usize::MAX).await.at(root)?;
    let mut failures = Vec::from_iter(read::denial(&subtree));
    let by_path = read_details(&client, &subtree, &mut failures).await?;
    let now_ms = jiff::Timestamp::now().as_millisecond();
    let (mut locks, mut table, mut warnings) = (Vec::new(), Vec::new(), Vec::new());
    for lock in subtree.paths() {
        let details = |name: &str| by_path.get(&tree::join(&lock, name));
        let survey = Survey::of(subtree.children(&lock), |name| {
            details(name).map(|it| it.stat.ephemeral_owner).filter(|session| *session != 0)
        });
        let places = survey.holders.iter().map(|it| (it, 0)).chain(survey.waiters.iter().zip(1..));
        let rows = Vec::from_iter(places.filter_map(|(contender, place)| {
            Some(Row { contender, details: details(contender.name)?, place })
        }));
        if rows.is_empty() {
            continue;
        }
        let side = |holding| {
            let side = rows.iter().filter(|row| (row.place == 0) == holding);
            Value::from_iter(side.map(|row| row.json(now_ms)))
        };
        locks.push(json!({
            "path": lock,
            "holders": side(true),
            "waiters": side(false),
            "warning": survey.warning,
        }));
        table.extend(rows.iter().map(|row| row.cells(&lock, now_ms)));
        warnings.extend(survey.warning.map(|warning| format!("Warning: {lock}: {warning}")));
    }
    let reply = Reply::new(json!({ "locks": locks })).note(warnings.join("\n"));
    let reply = if table.is_empty() && failures.is_empty() {
        reply.line(format!("No lock is held under {root}"))
    } else {
        let heading = ["LOCK", "STATE", "MODE", "AGE", "SESSION", "OWNER", "NODE"];
        reply.lines(format::table(heading, table.into_iter()))
    };
    shell.fail_after(reply, failures.into_iter().reduce(Failure::and))
}
