//! Turns replies and events into a script's words.

use std::collections::BTreeMap;

use ringkeeper_harness::{Event, Reply};
use ringkeeper_protocol::{
    Acl, DecodeError, ErrorCode, MultiHeader, OpCode, Reader, SessionId, Stat,
};

use super::request::PERMISSIONS;

/// What the script calls each session.
pub type Names = BTreeMap<SessionId, String>;

/// A reply, one result of a multi, or one event.
pub struct Part {
    text: String,
    fields: BTreeMap<&'static str, String>,
}

impl Part {
    pub fn text(text: impl Into<String>) -> Part {
        Part { text: text.into(), fields: BTreeMap::new() }
    }

    fn with(mut self, key: &'static str, value: impl ToString) -> Part {
        self.fields.insert(key, value.to_string());
        self
    }

    fn with_stat(self, stat: Stat, names: &Names) -> Part {
        let owner = names.get(&stat.ephemeral_owner).cloned();
        self.with("czxid", stat.czxid.0)
            .with("mzxid", stat.mzxid.0)
            .with("pzxid", stat.pzxid.0)
            .with("ctime", stat.ctime)
            .with("mtime", stat.mtime)
            .with("version", stat.version)
            .with("cversion", stat.cversion)
            .with("aversion", stat.aversion)
            .with("owner", owner.unwrap_or_else(|| stat.ephemeral_owner.0.to_string()))
            .with("length", stat.data_length)
            .with("children", stat.num_children)
    }

    fn render(&self, expected: &str) -> String {
        let keys = expected.split_whitespace().filter_map(|word| Some(word.split_once('=')?.0));
        let fields = keys.filter_map(|key| Some(format!(" {key}={}", self.fields.get(key)?)));
        self.text.clone() + &fields.collect::<String>()
    }
}

/// Shows the fields that `expected` names, and no others.
pub fn render(parts: &[Part], expected: &str) -> String {
    let mut expected = expected.split(';');
    let parts = parts.iter().map(|part| part.render(expected.next().unwrap_or_default()));
    let text = parts.collect::<Vec<_>>().join("; ");
    if text.is_empty() { "none".to_owned() } else { text }
}

pub fn of_events(events: &[Event]) -> Vec<Part> {
    let part = |Event { kind, path, zxid }: &Event| {
        Part::text(format!("{kind:?} {path}")).with("zxid", zxid.0)
    };
    events.iter().map(part).collect()
}

pub fn of_reply(reply: &Reply, names: &Names) -> Vec<Part> {
    let mut body = Reader::new(&reply.body);
    let parts = match (reply.header.err, OpCode::from_code(reply.opcode)) {
        (0, Some(OpCode::Multi | OpCode::MultiRead)) => results(&mut body, names),
        (0, _) => result(reply.opcode, &mut body, names).map(|part| vec![part]),
        (code, _) => Ok(vec![Part::text(error_name(code))]),
    };
    let parts = parts.unwrap_or_else(|error| panic!("{error} in {reply:?}"));
    assert!(reply.header.err != 0 || body.rest().is_empty(), "bytes left over in {reply:?}");
    parts.into_iter().map(|part| part.with("zxid", reply.header.zxid.0)).collect()
}

fn error_name(code: i32) -> String {
    match ErrorCode::from_code(code) {
        Some(ErrorCode::RuntimeInconsistency) => "skipped".to_owned(),
        Some(error) => format!("{error:?}"),
        None if code == 0 => "undone".to_owned(),
        None => code.to_string(),
    }
}

fn results(body: &mut Reader, names: &Names) -> Result<Vec<Part>, DecodeError> {
    let mut parts = Vec::new();
    loop {
        let header = MultiHeader::decode(body)?;
        let part = match header {
            MultiHeader::END => return Ok(parts),
            MultiHeader { opcode: -1, err, .. } => {
                assert_eq!(body.int()?, err, "a failure repeats its code");
                Part::text(error_name(err))
            }
            MultiHeader { opcode, err, .. } => {
                assert_eq!(err, 0, "a result with a type is a success");
                result(opcode, body, names)?
            }
        };
        parts.push(part.with("type", header.opcode));
    }
}

fn result(opcode: i32, body: &mut Reader, names: &Names) -> Result<Part, DecodeError> {
    use OpCode::*;
    let opcode = OpCode::from_code(opcode).expect("only a known opcode succeeds");
    let part = Part::text(match opcode {
        Create | Create2 | CreateContainer | CreateTtl | GetData | Sync | Sasl => word(body)?,
        GetChildren | GetChildren2 | GetEphemerals => sorted(body.list(word)?),
        WhoAmI => sorted(body.list(|body| Ok(format!("{}:{}", word(body)?, word(body)?)))?),
        GetAcl => body.list(acl_entry)?.unwrap_or_default().join(","),
        GetAllChildrenNumber => body.int()?.to_string(),
        AddWatch => {
            assert_eq!(body.int()?, 0, "addWatch answers with a zero");
            "ok".to_owned()
        }
        _ => "ok".to_owned(),
    });
    Ok(match opcode {
        Create2 | CreateContainer | CreateTtl | Exists | GetData | SetData | GetAcl | SetAcl
        | GetChildren2 => part.with_stat(Stat::decode(body)?, names),
        _ => part,
    })
}

fn word(body: &mut Reader) -> Result<String, DecodeError> {
    Ok(match body.text()?.as_deref() {
        None => "null".to_owned(),
        Some("") => "\"\"".to_owned(),
        Some(text) => text.to_owned(),
    })
}

fn sorted(list: Option<Vec<String>>) -> String {
    let Some(mut list) = list else { return "null".to_owned() };
    list.sort();
    format!("[{}]", list.join(" "))
}

fn acl_entry(body: &mut Reader) -> Result<String, DecodeError> {
    let Acl { perms, scheme, id } = Acl::decode(body)?;
    let letters = PERMISSIONS.char_indices().filter(|(bit, _)| perms & 1 << bit != 0);
    let letters = letters.map(|(_, letter)| letter).collect();
    let perms = if (1..32).contains(&perms) { letters } else { perms.to_string() };
    Ok(format!("{}:{}:{perms}", scheme.unwrap_or_default(), id.unwrap_or_default()))
}
