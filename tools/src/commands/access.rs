//! ACLs and identities.

use ringkeeper_recipes::tree::Subtree;
use ringkeeper_recipes::zk::{self, Acl, AuthId, Permission};
use serde_json::json;

use super::arguments::Arguments;
use super::{Command, read};
use crate::failure::{At, Failure, Outcome};
use crate::output::Reply;
use crate::shell::Shell;

const LETTERS: [(char, Permission); 5] = [
    ('c', Permission::CREATE),
    ('d', Permission::DELETE),
    ('r', Permission::READ),
    ('w', Permission::WRITE),
    ('a', Permission::ADMIN),
];

pub const COMMANDS: &[Command] = &[
    Command {
        usage: "getAcl [-s] path",
        options: "s",
        operands: 1..=1,
        about: "Print a node's ACL\n-s adds the stat block.",
        examples: &["getAcl /app"],
        run: |shell, arguments| Box::pin(get_acl(shell, arguments)),
    },
    Command {
        usage: "setAcl [-s] [-v version] [-R] path acl",
        options: "s v: R",
        operands: 2..=2,
        about: "Replace a node's ACL\n\
                An ACL is a comma list of scheme:id:letters, from cdrwa: create, delete, read, write, admin.\n\
                -v fails unless the node has that aclVersion, and -R changes the whole subtree.",
        examples: &["setAcl /app auth::cdrwa,world:anyone:r", "setAcl -R /app ip:10.0.0.0/8:cdrwa"],
        run: |shell, arguments| Box::pin(set_acl(shell, arguments)),
    },
    Command {
        usage: "addauth scheme credential",
        options: "",
        operands: 1..=2,
        about: "Add an identity to the session",
        examples: &["addauth digest ann:secret", "rkcli -auth digest:ann:secret get /secret"],
        run: |shell, arguments| Box::pin(add_auth(shell, arguments)),
    },
    Command {
        usage: "whoami",
        options: "",
        operands: 0..=0,
        about: "List the session's identities",
        examples: &["whoami"],
        run: |shell, _| Box::pin(who_am_i(shell)),
    },
];

/// zkCli skips what it cannot parse and applies the rest, which can lock the owner out.
pub fn parse_acl(text: &str) -> Outcome<Vec<Acl>> {
    let parse_entry = |entry: &str| {
        let parts =
            entry.split_once(':').and_then(|(scheme, rest)| Some((scheme, rest.rsplit_once(':')?)));
        let (scheme, (id, letters)) = parts.ok_or_else(|| {
            Failure::new(format!("{entry} does not have the form scheme:id:perm"))
        })?;
        let permission = letters.chars().try_fold(Permission::NONE, |all, letter| {
            let known = LETTERS.into_iter().find(|(known, _)| *known == letter);
            known
                .map(|(_, one)| all | one)
                .ok_or_else(|| Failure::new(format!("Unknown perm type: {letter}")))
        })?;
        Ok(Acl::new(permission, AuthId::new(scheme, id)))
    };
    text.split(',').map(str::trim).map(parse_entry).collect()
}

fn letters(acl: &Acl) -> String {
    LETTERS
        .into_iter()
        .filter(|(_, one)| acl.permission().has(*one))
        .map(|(letter, _)| letter)
        .collect()
}

/// As zkCli prints an id, so that the commas of a certificate's subject do not read as separators.
fn escape(id: &str) -> String {
    id.chars()
        .map(|one| match one {
            '\0' | '\n' | '\r' | ',' | '}' | '%' => format!("%{:02X}", u32::from(one)),
            _ => one.into(),
        })
        .collect()
}

async fn get_acl(shell: &mut Shell, arguments: &Arguments) -> Outcome<Reply> {
    let path = arguments.path()?;
    let (acl, stat) = shell.client().await?.get_acl(path).await.at(path)?;
    let entries = acl.iter().map(
        |entry| json!({ "scheme": entry.scheme(), "id": entry.id(), "perms": letters(entry) }),
    );
    Ok(Reply::new(json!({ "path": path, "acl": entries.collect::<Vec<_>>() }))
        .lines(acl.iter().map(|entry| {
            format!("'{},'{}\n: {}", entry.scheme(), escape(entry.id()), letters(entry))
        }))
        .stat(&stat, arguments.has("s")))
}

async fn set_acl(shell: &mut Shell, arguments: &Arguments) -> Outcome<Reply> {
    let (path, version) = (arguments.path()?, arguments.number("v")?);
    let (acl, client) = (parse_acl(&arguments.operands()[1])?, shell.client().await?);
    let reply = Reply::new(json!({ "path": path }));
    if !arguments.has("R") {
        return Ok(
            reply.stat(&client.set_acl(path, &acl, version).await.at(path)?, arguments.has("s"))
        );
    }
    // The whole subtree is listed first, because the new ACL may forbid listing it.
    let subtree = Subtree::read(&client, path, usize::MAX).await.at(path)?;
    let mut failures = Vec::from_iter(read::denial(&subtree));
    for path in subtree.paths() {
        match client.set_acl(&path, &acl, version).await {
            Ok(_) | Err(zk::Error::NoNode) => {}
            Err(zk::Error::NoAuth) if subtree.denied.contains(&path) => {}
            Err(error @ (zk::Error::NoAuth | zk::Error::BadVersion)) => {
                failures.push(Failure::of_request(&error, &path))
            }
            Err(error) => return Err(error).at(&path),
        }
    }
    failures.into_iter().reduce(Failure::and).map_or(Ok(reply), Err)
}

async fn add_auth(shell: &mut Shell, arguments: &Arguments) -> Outcome<Reply> {
    let (scheme, credential) = (&arguments.operands()[0], arguments.operand(1).unwrap_or_default());
    shell.client().await?.auth(scheme, credential.as_bytes()).await.at("")?;
    Ok(Reply::done())
}

async fn who_am_i(shell: &mut Shell) -> Outcome<Reply> {
    let users = shell.client().await?.list_auth_users().await.at("")?;
    let identities: Vec<_> =
        users.iter().map(|user| json!({ "scheme": user.scheme(), "user": user.user() })).collect();
    Ok(Reply::new(json!({ "identities": identities }))
        .line("Auth scheme: User")
        .lines(users.iter().map(|user| format!("{}: {}", user.scheme(), user.user()))))
}
