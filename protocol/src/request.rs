//! Request bodies.

use std::borrow::Cow;

use crate::acl::Acl;
use crate::codes::{ANY_VERSION, CreateMode, OpCode};
use crate::ids::Zxid;
use crate::records::{MultiHeader, RequestHeader};
use crate::wire::{DecodeError, Put, Reader, Text};

/// Anything that a client can ask, borrowed from its frame.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Request<'a> {
    Read(Read<'a>),
    Write(Write<'a>),
    /// Creates, deletes, setData and checks, applied together or not at all.
    Multi(Vec<Write<'a>>),
    /// getData and getChildren, each of which succeeds or fails alone.
    MultiRead(Vec<Read<'a>>),
    Sync {
        path: Text<'a>,
    },
    Reconfig {
        joining: Text<'a>,
        leaving: Text<'a>,
        new_members: Text<'a>,
        from_config: i64,
    },
    SetWatches(SetWatches<'a>),
    AddWatch {
        path: Text<'a>,
        mode: i32,
    },
    CheckWatches {
        path: Text<'a>,
        kind: i32,
    },
    RemoveWatches {
        path: Text<'a>,
        kind: i32,
    },
    GetEphemerals {
        prefix: Text<'a>,
    },
    Auth {
        scheme: Text<'a>,
        credential: Option<&'a [u8]>,
    },
    Sasl {
        token: Option<&'a [u8]>,
    },
    WhoAmI,
    /// Asks for one chunk of a backup. Chunk 0 begins it, and the others follow in order.
    Backup {
        chunk: i32,
    },
    Ping,
    CloseSession,
}

/// A read of one node: exists, getData, getACL, getChildren(2) or getAllChildrenNumber.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Read<'a> {
    pub opcode: OpCode,
    pub path: Text<'a>,
    /// Always false for getACL and getAllChildrenNumber, which have no such field.
    pub watch: bool,
}

/// One operation that can stand in a multi.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Write<'a> {
    Create(Create<'a>),
    Delete {
        path: Text<'a>,
        version: i32,
    },
    SetData {
        path: Text<'a>,
        data: Option<&'a [u8]>,
        version: i32,
    },
    /// Not allowed inside a multi.
    SetAcl {
        path: Text<'a>,
        acl: Option<Vec<Acl<'a>>>,
        version: i32,
    },
    /// Allowed only inside a multi.
    Check {
        path: Text<'a>,
        version: i32,
    },
}

/// The four kinds of create, which differ in their opcodes and replies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Create<'a> {
    /// One of the four create opcodes.
    pub opcode: OpCode,
    pub path: Text<'a>,
    pub data: Option<&'a [u8]>,
    pub acl: Option<Vec<Acl<'a>>>,
    pub flags: i32,
    /// On the wire only with [`OpCode::CreateTtl`]; otherwise -1.
    pub ttl_ms: i64,
}

/// The watches that a client had before it reconnected.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SetWatches<'a> {
    pub relative_zxid: Zxid,
    /// Data, exist and child paths; for setWatches2, then persistent and recursive ones.
    pub lists: Vec<Option<Vec<Text<'a>>>>,
}

impl<'a> Request<'a> {
    /// With an open ACL.
    pub fn create(path: impl Into<Cow<'a, str>>, data: &'a [u8], mode: CreateMode) -> Self {
        Request::Write(Write::create(OpCode::Create, path, data, mode))
    }

    /// Whatever the node's version.
    pub fn delete(path: impl Into<Cow<'a, str>>) -> Self {
        Request::Write(Write::Delete { path: Some(path.into()), version: ANY_VERSION })
    }

    /// Whatever the node's version.
    pub fn set_data(path: impl Into<Cow<'a, str>>, data: &'a [u8]) -> Self {
        let (path, data) = (Some(path.into()), Some(data));
        Request::Write(Write::SetData { path, data, version: ANY_VERSION })
    }

    pub fn read(opcode: OpCode, path: impl Into<Cow<'a, str>>, watch: bool) -> Self {
        Request::Read(Read { opcode, path: Some(path.into()), watch })
    }

    /// Decodes the body that follows a [`RequestHeader`]. Bytes after it are left alone.
    #[inline]
    pub fn decode(opcode: i32, reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        use OpCode::*;
        let unknown = DecodeError::UnknownOpCode(opcode);
        let opcode = OpCode::from_code(opcode).ok_or(unknown)?;
        Ok(match opcode {
            Exists | GetData | GetAcl | GetChildren | GetChildren2 | GetAllChildrenNumber => {
                Request::Read(Read::decode(opcode, reader)?)
            }
            Create | Create2 | CreateContainer | CreateTtl | Delete | SetData | SetAcl => {
                Request::Write(Write::decode(opcode, reader)?)
            }
            Check => return Err(unknown),
            Multi => {
                let allowed = [Create, Create2, CreateContainer, CreateTtl, Delete, SetData, Check];
                Request::Multi(decode_multi(reader, &allowed, Write::decode)?)
            }
            MultiRead => {
                Request::MultiRead(decode_multi(reader, &[GetData, GetChildren], Read::decode)?)
            }
            Sync => Request::Sync { path: reader.text()? },
            Reconfig => Request::Reconfig {
                joining: reader.text()?,
                leaving: reader.text()?,
                new_members: reader.text()?,
                from_config: reader.long()?,
            },
            SetWatches | SetWatches2 => {
                let relative_zxid = Zxid(reader.long()?);
                let count = if opcode == SetWatches { 3 } else { 5 };
                let lists = (0..count).map(|_| reader.list(Reader::text));
                let lists = lists.collect::<Result<_, _>>()?;
                Request::SetWatches(self::SetWatches { relative_zxid, lists })
            }
            AddWatch => Request::AddWatch { path: reader.text()?, mode: reader.int()? },
            CheckWatches => Request::CheckWatches { path: reader.text()?, kind: reader.int()? },
            RemoveWatches => Request::RemoveWatches { path: reader.text()?, kind: reader.int()? },
            GetEphemerals => Request::GetEphemerals { prefix: reader.text()? },
            Auth => {
                let _unused_type = reader.int()?;
                Request::Auth { scheme: reader.text()?, credential: reader.buffer()? }
            }
            Sasl => Request::Sasl { token: reader.buffer()? },
            WhoAmI => Request::WhoAmI,
            Backup => Request::Backup { chunk: reader.int()? },
            Ping => Request::Ping,
            CloseSession => Request::CloseSession,
        })
    }

    pub fn opcode(&self) -> OpCode {
        match self {
            Request::Read(read) => read.opcode,
            Request::Write(write) => write.opcode(),
            Request::Multi(_) => OpCode::Multi,
            Request::MultiRead(_) => OpCode::MultiRead,
            Request::Sync { .. } => OpCode::Sync,
            Request::Reconfig { .. } => OpCode::Reconfig,
            Request::SetWatches(set) if set.lists.len() == 3 => OpCode::SetWatches,
            Request::SetWatches(_) => OpCode::SetWatches2,
            Request::AddWatch { .. } => OpCode::AddWatch,
            Request::CheckWatches { .. } => OpCode::CheckWatches,
            Request::RemoveWatches { .. } => OpCode::RemoveWatches,
            Request::GetEphemerals { .. } => OpCode::GetEphemerals,
            Request::Auth { .. } => OpCode::Auth,
            Request::Sasl { .. } => OpCode::Sasl,
            Request::WhoAmI => OpCode::WhoAmI,
            Request::Backup { .. } => OpCode::Backup,
            Request::Ping => OpCode::Ping,
            Request::CloseSession => OpCode::CloseSession,
        }
    }

    /// Appends the whole request, length prefix and header included.
    pub fn encode_frame(&self, xid: i32, out: &mut Vec<u8>) {
        out.put_frame(|out| {
            RequestHeader { xid, opcode: self.opcode().code() }.encode(out);
            self.encode_body(out);
        });
    }

    fn encode_body(&self, out: &mut Vec<u8>) {
        match self {
            Request::Read(read) => read.encode(out),
            Request::Write(write) => write.encode(out),
            Request::Multi(writes) => encode_multi(out, writes, Write::opcode, Write::encode),
            Request::MultiRead(reads) => encode_multi(out, reads, |read| read.opcode, Read::encode),
            Request::Sync { path } | Request::GetEphemerals { prefix: path } => out.put_text(path),
            Request::Reconfig { joining, leaving, new_members, from_config } => {
                [joining, leaving, new_members].into_iter().for_each(|text| out.put_text(text));
                out.put_long(*from_config);
            }
            Request::Backup { chunk } => out.put_int(*chunk),
            Request::SetWatches(set) => {
                out.put_long(set.relative_zxid.0);
                set.lists.iter().for_each(|list| out.put_list(list.as_deref(), Put::put_text));
            }
            Request::AddWatch { path, mode: number }
            | Request::CheckWatches { path, kind: number }
            | Request::RemoveWatches { path, kind: number } => {
                out.put_text(path);
                out.put_int(*number);
            }
            Request::Auth { scheme, credential } => {
                out.put_int(0);
                out.put_text(scheme);
                out.put_buffer(*credential);
            }
            Request::Sasl { token } => out.put_buffer(*token),
            Request::WhoAmI | Request::Ping | Request::CloseSession => {}
        }
    }
}

fn decode_multi<'a, T>(
    reader: &mut Reader<'a>,
    allowed: &[OpCode],
    operation: impl Fn(OpCode, &mut Reader<'a>) -> Result<T, DecodeError>,
) -> Result<Vec<T>, DecodeError> {
    let mut operations = Vec::new();
    loop {
        let header = MultiHeader::decode(reader)?;
        if header.done {
            return Ok(operations);
        }
        let opcode = OpCode::from_code(header.opcode).filter(|opcode| allowed.contains(opcode));
        let opcode = opcode.ok_or(DecodeError::NotAllowedInMulti(header.opcode))?;
        operations.push(operation(opcode, reader)?);
    }
}

fn encode_multi<T>(
    out: &mut Vec<u8>,
    operations: &[T],
    opcode: impl Fn(&T) -> OpCode,
    encode: impl Fn(&T, &mut Vec<u8>),
) {
    for operation in operations {
        MultiHeader { opcode: opcode(operation).code(), done: false, err: -1 }.encode(out);
        encode(operation, out);
    }
    MultiHeader::END.encode(out);
}

impl<'a> Read<'a> {
    pub fn new(opcode: OpCode, path: &'a str, watch: bool) -> Self {
        Read { opcode, path: Some(path.into()), watch }
    }

    fn has_watch_field(opcode: OpCode) -> bool {
        !matches!(opcode, OpCode::GetAcl | OpCode::GetAllChildrenNumber)
    }

    #[inline]
    fn decode(opcode: OpCode, reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        let path = reader.text()?;
        Ok(Read { opcode, path, watch: Self::has_watch_field(opcode) && reader.bool()? })
    }

    fn encode(&self, out: &mut Vec<u8>) {
        out.put_text(&self.path);
        if Self::has_watch_field(self.opcode) {
            out.put_bool(self.watch);
        }
    }
}

impl<'a> Write<'a> {
    /// With an open ACL, by one of the opcodes that take no TTL.
    pub fn create(
        opcode: OpCode,
        path: impl Into<Cow<'a, str>>,
        data: &'a [u8],
        mode: CreateMode,
    ) -> Self {
        let (path, data, acl) = (Some(path.into()), Some(data), Some(vec![Acl::open()]));
        Write::Create(Create { opcode, path, data, acl, flags: mode.code(), ttl_ms: -1 })
    }

    pub fn path(&self) -> &Text<'a> {
        match self {
            Write::Create(Create { path, .. })
            | Write::Delete { path, .. }
            | Write::SetData { path, .. }
            | Write::SetAcl { path, .. }
            | Write::Check { path, .. } => path,
        }
    }

    pub fn opcode(&self) -> OpCode {
        match self {
            Write::Create(create) => create.opcode,
            Write::Delete { .. } => OpCode::Delete,
            Write::SetData { .. } => OpCode::SetData,
            Write::SetAcl { .. } => OpCode::SetAcl,
            Write::Check { .. } => OpCode::Check,
        }
    }

    #[inline]
    fn decode(opcode: OpCode, reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        let path = reader.text()?;
        Ok(match opcode {
            OpCode::Delete => Write::Delete { path, version: reader.int()? },
            OpCode::Check => Write::Check { path, version: reader.int()? },
            OpCode::SetData => {
                Write::SetData { path, data: reader.buffer()?, version: reader.int()? }
            }
            OpCode::SetAcl => {
                Write::SetAcl { path, acl: reader.list(Acl::decode)?, version: reader.int()? }
            }
            _ => Write::Create(Create {
                opcode,
                path,
                data: reader.buffer()?,
                acl: reader.list(Acl::decode)?,
                flags: reader.int()?,
                ttl_ms: if opcode == OpCode::CreateTtl { reader.long()? } else { -1 },
            }),
        })
    }

    fn encode(&self, out: &mut Vec<u8>) {
        let put_acl = |out: &mut Vec<u8>, acl: &Option<Vec<Acl<'_>>>| {
            out.put_list(acl.as_deref(), |out, entry| entry.encode(out));
        };
        match self {
            Write::Create(create) => {
                out.put_text(&create.path);
                out.put_buffer(create.data);
                put_acl(out, &create.acl);
                out.put_int(create.flags);
                if create.opcode == OpCode::CreateTtl {
                    out.put_long(create.ttl_ms);
                }
            }
            Write::Delete { path, version } | Write::Check { path, version } => {
                out.put_text(path);
                out.put_int(*version);
            }
            Write::SetData { path, data, version } => {
                out.put_text(path);
                out.put_buffer(*data);
                out.put_int(*version);
            }
            Write::SetAcl { path, acl, version } => {
                out.put_text(path);
                put_acl(out, acl);
                out.put_int(*version);
            }
        }
    }
}
