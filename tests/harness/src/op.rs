//! Short ways to write the usual requests. They own their paths, and borrow their data.

use ringkeeper_protocol::codes::ANY_VERSION;
use ringkeeper_protocol::{Acl, Create, CreateMode, OpCode, Read, Request, Text, Write};

pub fn text(value: &str) -> Text<'static> {
    Some(value.to_owned().into())
}

pub fn create<'a>(path: &str, data: &'a [u8]) -> Request<'a> {
    create_as(CreateMode::Persistent, path, data)
}

pub fn ephemeral(path: &str) -> Request<'static> {
    create_as(CreateMode::Ephemeral, path, b"")
}

/// A create2 with an open ACL, whose reply has the path and the `Stat`.
pub fn create_as<'a>(mode: CreateMode, path: &str, data: &'a [u8]) -> Request<'a> {
    Request::Write(Write::Create(Create {
        opcode: OpCode::Create2,
        path: text(path),
        data: Some(data),
        acl: Some(vec![Acl::open()]),
        flags: mode.code(),
        ttl_ms: -1,
    }))
}

pub fn set<'a>(path: &str, data: &'a [u8]) -> Request<'a> {
    set_if(path, data, ANY_VERSION)
}

pub fn set_if<'a>(path: &str, data: &'a [u8], version: i32) -> Request<'a> {
    Request::Write(Write::SetData { path: text(path), data: Some(data), version })
}

pub fn delete(path: &str) -> Request<'static> {
    Request::Write(Write::Delete { path: text(path), version: ANY_VERSION })
}

/// Panics unless every request is a single write.
pub fn multi<'a>(requests: impl IntoIterator<Item = Request<'a>>) -> Request<'a> {
    let write = |request| match request {
        Request::Write(write) => write,
        other => panic!("{other:?} cannot be part of a multi"),
    };
    Request::Multi(requests.into_iter().map(write).collect())
}

pub fn read(opcode: OpCode, path: &str, watch: bool) -> Request<'static> {
    Request::Read(Read { opcode, path: text(path), watch })
}

pub fn get(path: &str) -> Request<'static> {
    read(OpCode::GetData, path, false)
}

pub fn exists(path: &str) -> Request<'static> {
    read(OpCode::Exists, path, false)
}

/// An exists that sets a watch.
pub fn watch(path: &str) -> Request<'static> {
    read(OpCode::Exists, path, true)
}

pub fn children(path: &str) -> Request<'static> {
    read(OpCode::GetChildren, path, false)
}

pub fn sync() -> Request<'static> {
    Request::Sync { path: text("/") }
}
