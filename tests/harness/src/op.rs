//! Short ways to write the usual requests. They own their paths, and borrow their data.

use ringkeeper_protocol::{CreateMode, OpCode, Request, Text, Write};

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
    Request::Write(Write::create(OpCode::Create2, path.to_owned(), data, mode))
}

pub fn set<'a>(path: &str, data: &'a [u8]) -> Request<'a> {
    Request::set_data(path.to_owned(), data)
}

pub fn set_if<'a>(path: &str, data: &'a [u8], version: i32) -> Request<'a> {
    Request::Write(Write::SetData { path: text(path), data: Some(data), version })
}

pub fn delete(path: &str) -> Request<'static> {
    Request::delete(path.to_owned())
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
    Request::read(opcode, path.to_owned(), watch)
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
