//! Turns a script's words into a request.
//!
//! The first word is the opcode's name. `-w`, `-e` and `-s` mean watch, ephemeral and sequential,
//! and `key=value` gives a field by name. `null` is null, quotes keep a word as data, and `<7f>` is a character.

use std::io;

use ringkeeper_harness::{Client, op};
use ringkeeper_protocol::{Acl, Create, OpCode, Put, Read, Request, SetWatches, Text, Write, Zxid};

/// The letters of the permission bits, lowest first.
pub const PERMISSIONS: &str = "rwcda";

pub fn send(client: &mut Client, command: &str) -> io::Result<()> {
    let (verb, rest) = command.split_once(' ').unwrap_or((command, ""));
    let parts = rest.split(';').filter(|part| !part.trim().is_empty()).map(parse);
    match verb {
        "raw" => {
            let mut words = rest.split_whitespace();
            let opcode = words.next().and_then(|word| word.parse().ok()).expect("an opcode");
            client.send_raw(opcode, &raw_body(words))
        }
        "multi" => client.send(&op::multi(parts)),
        "multiRead" => {
            let read = |request| match request {
                Request::Read(read) => read,
                other => panic!("{other:?} is not a read"),
            };
            client.send(&Request::MultiRead(parts.map(read).collect()))
        }
        _ => client.send(&parse(command)),
    }
}

/// Fields such as `int:4`, `byte:1` and `str:/a`.
fn raw_body<'a>(fields: impl Iterator<Item = &'a str>) -> Vec<u8> {
    let mut body = Vec::new();
    for field in fields {
        match field.split_once(':') {
            Some(("int", value)) => body.put_int(value.parse().expect("an int")),
            Some(("byte", value)) => body.push(value.parse().expect("a byte")),
            Some(("str", value)) => body.put_text(&text(value)),
            _ => panic!("{field} is not a field"),
        }
    }
    body
}

fn parse(command: &str) -> Request<'_> {
    let mut words = command.split_whitespace();
    let verb = words.next().expect("a request");
    let words = Words(words.collect());
    let path = words.argument(0).and_then(text);
    let data = words.argument(1).map_or(Some(&b""[..]), bytes);
    let version = words.number("version", -1) as i32;
    let read = |opcode| Request::Read(Read { opcode, path: path.clone(), watch: words.has("-w") });
    let create = |opcode, flags| {
        let flags = flags + i64::from(words.has("-e")) + 2 * i64::from(words.has("-s"));
        let (flags, ttl_ms) = (words.number("flags", flags) as i32, words.number("ttl", -1));
        let (path, acl) = (path.clone(), words.acl());
        Request::Write(Write::Create(Create { opcode, path, data, acl, flags, ttl_ms }))
    };
    match verb {
        "create" => create(OpCode::Create, 0),
        "create2" => create(OpCode::Create2, 0),
        "createContainer" => create(OpCode::CreateContainer, 4),
        "createTTL" => create(OpCode::CreateTtl, 5),
        "delete" => Request::Write(Write::Delete { path, version }),
        "setData" => Request::Write(Write::SetData { path, data, version }),
        "setACL" => Request::Write(Write::SetAcl { path, acl: words.acl(), version }),
        "check" => Request::Write(Write::Check { path, version }),
        "exists" => read(OpCode::Exists),
        "getData" => read(OpCode::GetData),
        "getACL" => read(OpCode::GetAcl),
        "getChildren" => read(OpCode::GetChildren),
        "getChildren2" => read(OpCode::GetChildren2),
        "getAllChildrenNumber" => read(OpCode::GetAllChildrenNumber),
        "getEphemerals" => Request::GetEphemerals { prefix: path },
        "sync" => Request::Sync { path },
        "addWatch" => Request::AddWatch { path, mode: words.number("mode", 0) as i32 },
        "checkWatches" => Request::CheckWatches { path, kind: words.number("type", 3) as i32 },
        "removeWatches" => Request::RemoveWatches { path, kind: words.number("type", 3) as i32 },
        "setWatches" => words.set_watches(3),
        "setWatches2" => words.set_watches(5),
        "auth" => Request::Auth { scheme: path, credential: data },
        "sasl" => Request::Sasl { token: data },
        "reconfig" => {
            Request::Reconfig { joining: None, leaving: path, new_members: None, from_config: -1 }
        }
        "whoAmI" => Request::WhoAmI,
        "ping" => Request::Ping,
        "close" => Request::CloseSession,
        _ => panic!("{verb} is not a request"),
    }
}

struct Words<'a>(Vec<&'a str>);

impl<'a> Words<'a> {
    fn has(&self, flag: &str) -> bool {
        self.0.contains(&flag)
    }

    fn argument(&self, index: usize) -> Option<&'a str> {
        self.0
            .iter()
            .filter(|word| !word.starts_with('-') && (word.starts_with('"') || !word.contains('=')))
            .nth(index)
            .copied()
    }

    fn field(&self, key: &str) -> Option<&'a str> {
        self.0.iter().find_map(|word| word.strip_prefix(key)?.strip_prefix('='))
    }

    fn number(&self, key: &str, default: i64) -> i64 {
        self.field(key).map_or(default, |value| value.parse().expect("a number"))
    }

    fn list<T>(&self, key: &str, default: &'a str, item: fn(&'a str) -> T) -> Option<Vec<T>> {
        let value = self.field(key).unwrap_or(default);
        (value != "null").then(|| value.split_terminator(',').map(item).collect())
    }

    /// Entries are `scheme:id:permissions`.
    fn acl(&self) -> Option<Vec<Acl<'a>>> {
        self.list("acl", "world:anyone:rwcda", |entry| {
            let (scheme, rest) = entry.split_once(':').expect("a scheme");
            let (id, letters) = rest.rsplit_once(':').expect("permissions");
            let bit = |letter| 1 << PERMISSIONS.find(letter).expect("a permission");
            let perms = letters.parse().unwrap_or_else(|_| letters.chars().map(bit).sum());
            Acl { perms, scheme: text(scheme), id: text(id) }
        })
    }

    fn set_watches(&self, count: usize) -> Request<'a> {
        let keys = &["data", "exist", "child", "persistent", "recursive"][..count];
        let lists = keys.iter().map(|key| self.list(key, "", text)).collect();
        Request::SetWatches(SetWatches { relative_zxid: Zxid(self.number("since", 0)), lists })
    }
}

fn bytes(word: &str) -> Option<&[u8]> {
    (word != "null").then(|| word.trim_matches('"').as_bytes())
}

fn text(word: &str) -> Text<'_> {
    let mut pieces = word.trim_matches('"').split(['<', '>']);
    let mut value = pieces.next()?.to_owned();
    while let (Some(hex), Some(plain)) = (pieces.next(), pieces.next()) {
        value
            .push(u32::from_str_radix(hex, 16).ok().and_then(char::from_u32).expect("a character"));
        value += plain;
    }
    (word != "null").then(|| value.into())
}
