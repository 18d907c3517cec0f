//! The audit log, in ZooKeeper's format. A change is recorded by the member that its client uses.

use std::fmt::Write as _;

use ringkeeper_protocol::{
    CreateMode, MultiHeader, OpCode, Reader, ReplyHeader, Request, RequestHeader, Stat, Write, path,
};
use ringkeeper_storage::access::SUPER;
use ringkeeper_storage::changes::{AuditedRequest, Change, ChangeList};

use crate::identity::{describe_acl, java_address, name_of};

/// A multi's first line names all of the caller's identities, and its other lines this much.
const MAX_REPEATED_USERS_BYTES: usize = 512;

/// The keys and values of one line.
type Fields = Vec<(&'static str, String)>;

/// `is_own` says that the leader made the entry, so that no client asked for what it deleted.
pub(super) fn add_lines(out: &mut String, list: &ChangeList, is_own: bool, wall_ms: i64) {
    out.extend(list.audited.iter().filter_map(|it| lines_of(it, wall_ms)).flatten());
    for transaction in list.changes.split(|change| matches!(change, Change::Begin(_))) {
        let ends_session = transaction.iter().any(|it| matches!(it, Change::SessionEnded(_)));
        let operation = match (ends_session, is_own) {
            (true, _) => "ephemeralZNodeDeletionOnSessionCloseOrExpire",
            (_, true) => "delete",
            _ => continue,
        };
        for change in transaction {
            let Change::Deleted(node) = change else { continue };
            let session = node.owner().map(|owner| ("session", owner.to_string()));
            let fields = session.into_iter().chain(by_server(operation));
            let fields = fields.chain([("znode", node.path().to_string())]).collect();
            *out += &line(fields, "success", wall_ms);
        }
    }
}

fn by_server(operation: &str) -> Fields {
    vec![("user", "ringkeeper".into()), ("operation", operation.into())]
}

/// The line for `serverStart` or `serverStop`.
pub fn server_line(operation: &str, result: &str, wall_ms: i64) -> String {
    line(by_server(operation), result, wall_ms)
}

/// Paths and names are a client's text, which must not be able to end a field or a line.
fn line(fields: Fields, result: &str, wall_ms: i64) -> String {
    let time = jiff::Timestamp::from_millisecond(wall_ms).unwrap_or_default();
    let mut line = format!("{time:.3} INFO audit: ");
    for (key, value) in fields {
        let _infallible = write!(line, "{key}=");
        for character in value.chars() {
            match character.is_control() || "\\\u{2028}\u{2029}".contains(character) {
                true => line.extend(character.escape_default()),
                false => line.push(character),
            }
        }
        line.push('\t');
    }
    line + "result=" + result + "\n"
}

/// `None` for a request that is not audited.
fn lines_of(audited: &AuditedRequest, wall_ms: i64) -> Option<Vec<String>> {
    let (mut request, mut reply) = (Reader::new(&audited.request), Reader::new(&audited.reply));
    let opcode = RequestHeader::decode(&mut request).ok()?.opcode;
    let mut succeeded = ReplyHeader::decode(&mut reply).ok()?.err == 0;
    let operations = match Request::decode(opcode, &mut request) {
        Ok(Request::Write(write)) => vec![describe(&write, succeeded.then_some(&mut reply))?],
        Ok(Request::Reconfig { .. }) => {
            vec![vec![("operation", "reconfig".into()), ("znode", path::CONFIG.into())]]
        }
        request if opcode == OpCode::Multi.code() => {
            let parts = request.ok().filter(|_| succeeded).and_then(|it| parts_of(it, &mut reply));
            succeeded = parts.is_some();
            parts.unwrap_or_else(|| vec![vec![("operation", "multiOperation".into())]])
        }
        _ => return None,
    };
    let identity = &audited.caller.identity;
    let address = java_address(identity.address);
    let names = identity.credentials.iter().filter(|held| held.scheme != SUPER).map(name_of);
    let users = std::iter::once(address.as_str()).chain(names).collect::<Vec<_>>().join(",");
    let short_users = match users.len() {
        ..=MAX_REPEATED_USERS_BYTES => users.clone(),
        _ => format!("{}...", &users[..users.floor_char_boundary(MAX_REPEATED_USERS_BYTES)]),
    };
    let session = audited.caller.session.to_string();
    let callers = std::iter::once(users).chain(std::iter::repeat(short_users));
    let callers = callers
        .map(|users| vec![("session", session.clone()), ("user", users), ("ip", address.clone())]);
    let result = if succeeded { "success" } else { "failure" };
    let lines = callers.zip(operations).map(|(caller, fields)| [caller, fields].concat());
    Some(lines.map(|fields| line(fields, result, wall_ms)).collect())
}

/// `None` if the multi failed.
fn parts_of(multi: Request<'_>, reply: &mut Reader<'_>) -> Option<Vec<Fields>> {
    let Request::Multi(writes) = multi else { return None };
    let mut parts = Vec::new();
    for write in &writes {
        let opcode = OpCode::from_code(MultiHeader::decode(reply).ok()?.opcode)?;
        parts.extend(describe(write, Some(reply)));
        match opcode {
            OpCode::Create | OpCode::Delete | OpCode::Check => {}
            OpCode::Create2 | OpCode::SetData => drop(Stat::decode(reply).ok()?),
            _ => return None,
        }
    }
    Some(parts)
}

/// Takes a created node's path from `reply`, since a sequential one's is not in the request.
fn describe(write: &Write<'_>, reply: Option<&mut Reader<'_>>) -> Option<Fields> {
    let mut path = write.path().as_deref().map(String::from);
    let (operation, detail) = match write {
        Write::Create(create) => {
            path = reply.and_then(|reply| Some(reply.text().ok()??.into_owned())).or(path);
            let mode = CreateMode::from_code(create.flags).map(mode_name);
            ("create", mode.map(|mode| ("znode_type", mode.into())))
        }
        Write::Delete { .. } => ("delete", None),
        Write::SetData { .. } => ("setData", None),
        Write::SetAcl { acl, .. } => {
            let entries = acl.iter().flatten().map(|entry| {
                let [scheme, id] = [&entry.scheme, &entry.id].map(|it| it.as_deref().unwrap_or(""));
                describe_acl(scheme, id, entry.perms)
            });
            ("setAcl", Some(("acl", entries.collect::<Vec<_>>().join(","))))
        }
        Write::Check { .. } => return None,
    };
    let fields = [Some(("operation", operation.into())), path.map(|path| ("znode", path)), detail];
    Some(fields.into_iter().flatten().collect())
}

fn mode_name(mode: CreateMode) -> &'static str {
    match mode {
        CreateMode::Persistent => "persistent",
        CreateMode::Ephemeral => "ephemeral",
        CreateMode::PersistentSequential => "persistent_sequential",
        CreateMode::EphemeralSequential => "ephemeral_sequential",
        CreateMode::Container => "container",
        CreateMode::Ttl => "persistent_with_ttl",
        CreateMode::TtlSequential => "persistent_sequential_with_ttl",
    }
}
