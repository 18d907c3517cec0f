//! Headers, the handshake, `Stat` and notifications. None includes its frame's length prefix.

use std::borrow::Cow;

use crate::codes::{ErrorCode, EventType, xid};
use crate::ids::{SessionId, Zxid};
use crate::wire::{DecodeError, LENGTH_PREFIX, Put, Reader};

/// The C client reads the connect reply at fixed offsets, so this cannot vary.
pub const PASSWORD_LENGTH: usize = 16;

/// A connection's first frame, which opens a session or resumes one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ConnectRequest<'a> {
    pub last_zxid_seen: Zxid,
    pub timeout_ms: i32,
    pub session: SessionId,
    pub password: &'a [u8],
    /// Absent from older clients.
    pub read_only: Option<bool>,
}

impl<'a> ConnectRequest<'a> {
    pub fn decode(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        let _protocol_version = reader.int()?;
        Ok(ConnectRequest {
            last_zxid_seen: Zxid(reader.long()?),
            timeout_ms: reader.int()?,
            session: SessionId(reader.long()?),
            password: reader.buffer()?.unwrap_or_default(),
            read_only: reader.bool().ok(),
        })
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_int(0);
        out.put_long(self.last_zxid_seen.0);
        out.put_int(self.timeout_ms);
        out.put_long(self.session.0);
        out.put_buffer(Some(self.password));
        out.extend(self.read_only.map(u8::from));
    }

    pub fn encode_frame(&self, out: &mut Vec<u8>) {
        out.put_frame(|out| self.encode(out));
    }
}

/// The default value, all zeros, tells a client that its session is gone.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ConnectResponse {
    pub timeout_ms: i32,
    pub session: SessionId,
    pub password: [u8; PASSWORD_LENGTH],
    /// Present only if the request had it.
    pub read_only: Option<bool>,
}

impl ConnectResponse {
    pub fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        let _protocol_version = reader.int()?;
        let (timeout_ms, session) = (reader.int()?, SessionId(reader.long()?));
        let password = reader.buffer()?.unwrap_or_default();
        let wrong = DecodeError::BadValue { what: "password length", value: password.len() as i32 };
        let password = password.try_into().map_err(|_| wrong)?;
        Ok(ConnectResponse { timeout_ms, session, password, read_only: reader.bool().ok() })
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_int(0);
        out.put_int(self.timeout_ms);
        out.put_long(self.session.0);
        out.put_buffer(Some(&self.password));
        out.extend(self.read_only.map(u8::from));
    }
}

/// What every request after the handshake starts with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestHeader {
    pub xid: i32,
    pub opcode: i32,
}

impl RequestHeader {
    #[inline]
    pub fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(RequestHeader { xid: reader.int()?, opcode: reader.int()? })
    }

    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_int(self.xid);
        out.put_int(self.opcode);
    }
}

/// What every reply and every event starts with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReplyHeader {
    pub xid: i32,
    pub zxid: Zxid,
    /// 0, or an [`ErrorCode`]. A body follows only 0.
    pub err: i32,
}

impl ReplyHeader {
    pub const SIZE: usize = 16;

    pub fn ok(xid: i32, zxid: Zxid) -> Self {
        ReplyHeader { xid, zxid, err: 0 }
    }

    pub fn error(xid: i32, zxid: Zxid, error: ErrorCode) -> Self {
        ReplyHeader { xid, zxid, err: error.code() }
    }

    #[inline]
    pub fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(ReplyHeader { xid: reader.int()?, zxid: Zxid(reader.long()?), err: reader.int()? })
    }

    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_int(self.xid);
        out.put_long(self.zxid.0);
        out.put_int(self.err);
    }

    /// Writes the length prefix and this header into the room left for them at a frame's start.
    #[inline]
    pub fn fill_frame(&self, frame: &mut [u8]) {
        let length = (frame.len() - LENGTH_PREFIX) as i32;
        frame[..4].copy_from_slice(&length.to_be_bytes());
        frame[4..8].copy_from_slice(&self.xid.to_be_bytes());
        frame[8..16].copy_from_slice(&self.zxid.0.to_be_bytes());
        frame[16..20].copy_from_slice(&self.err.to_be_bytes());
    }
}

/// Precedes each operation of a multi, and each of its results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MultiHeader {
    pub opcode: i32,
    pub done: bool,
    pub err: i32,
}

impl MultiHeader {
    pub const SIZE: usize = 9;
    pub const END: MultiHeader = MultiHeader { opcode: -1, done: true, err: -1 };

    pub fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(MultiHeader { opcode: reader.int()?, done: reader.bool()?, err: reader.int()? })
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_int(self.opcode);
        out.put_bool(self.done);
        out.put_int(self.err);
    }

    /// Appends the header of an operation's successful result.
    pub fn encode_success(opcode: crate::OpCode, out: &mut Vec<u8>) {
        MultiHeader { opcode: opcode.code(), done: false, err: 0 }.encode(out);
    }

    /// Appends the whole result of an operation that failed, or was undone (`err` 0).
    pub fn encode_failure(err: i32, out: &mut Vec<u8>) {
        MultiHeader { opcode: -1, done: false, err }.encode(out);
        out.put_int(err);
    }
}

/// A node's metadata, as clients see it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stat {
    pub czxid: Zxid,
    pub mzxid: Zxid,
    pub ctime: i64,
    pub mtime: i64,
    pub version: i32,
    pub cversion: i32,
    pub aversion: i32,
    pub ephemeral_owner: SessionId,
    pub data_length: i32,
    pub num_children: i32,
    pub pzxid: Zxid,
}

impl Stat {
    pub const SIZE: usize = 68;

    #[inline]
    pub fn decode(reader: &mut Reader<'_>) -> Result<Self, DecodeError> {
        Ok(Stat {
            czxid: Zxid(reader.long()?),
            mzxid: Zxid(reader.long()?),
            ctime: reader.long()?,
            mtime: reader.long()?,
            version: reader.int()?,
            cversion: reader.int()?,
            aversion: reader.int()?,
            ephemeral_owner: SessionId(reader.long()?),
            data_length: reader.int()?,
            num_children: reader.int()?,
            pzxid: Zxid(reader.long()?),
        })
    }

    #[inline]
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.reserve(Stat::SIZE);
        out.put_long(self.czxid.0);
        out.put_long(self.mzxid.0);
        out.put_long(self.ctime);
        out.put_long(self.mtime);
        out.put_int(self.version);
        out.put_int(self.cversion);
        out.put_int(self.aversion);
        out.put_long(self.ephemeral_owner.0);
        out.put_int(self.data_length);
        out.put_int(self.num_children);
        out.put_long(self.pzxid.0);
    }
}

/// The body of a notification.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WatchEvent<'a> {
    pub kind: EventType,
    pub path: Cow<'a, str>,
}

impl<'a> WatchEvent<'a> {
    /// The only state that a server ever reports.
    const SYNC_CONNECTED: i32 = 3;

    pub fn decode(reader: &mut Reader<'a>) -> Result<Self, DecodeError> {
        let value = reader.int()?;
        let unknown = DecodeError::BadValue { what: "event type", value };
        let kind = EventType::from_code(value).ok_or(unknown)?;
        let _state = reader.int()?;
        Ok(WatchEvent { kind, path: reader.text()?.unwrap_or_default() })
    }

    /// Appends the whole notification, length prefix and header included.
    pub fn encode_frame(&self, zxid: Zxid, out: &mut Vec<u8>) {
        out.put_frame(|out| {
            ReplyHeader::ok(xid::NOTIFICATION, zxid).encode(out);
            out.put_int(self.kind.code());
            out.put_int(Self::SYNC_CONNECTED);
            out.put_str(&self.path);
        });
    }
}
