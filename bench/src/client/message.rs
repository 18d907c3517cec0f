//! The requests that workloads send and the replies they get, with no allocation either way.

use std::time::Duration;

use ringkeeper_protocol::codes::{ANY_VERSION, xid};
use ringkeeper_protocol::wire::split_frame;
use ringkeeper_protocol::{
    Acl, ConnectRequest, ConnectResponse, CreateMode, DecodeError, ErrorCode, OpCode, Put, Reader,
    ReplyHeader, RequestHeader, Stat, WatchEvent, Zxid,
};

use crate::failure::{Violation, violation};

/// Room for a list of ten million children.
const MAX_REPLY_BYTES: usize = 256 << 20;

#[derive(Clone, Copy)]
pub enum Call<'a> {
    Create { path: &'a str, data: &'a [u8], mode: CreateMode },
    Delete { path: &'a str },
    SetData { path: &'a str, data: &'a [u8] },
    GetData { path: &'a str, watch: bool },
    Exists { path: &'a str, watch: bool },
    GetChildren { path: &'a str },
    Sync,
    Ping,
    CloseSession,
}

impl Call<'_> {
    fn opcode(self) -> OpCode {
        match self {
            Call::Create { .. } => OpCode::Create,
            Call::Delete { .. } => OpCode::Delete,
            Call::SetData { .. } => OpCode::SetData,
            Call::GetData { .. } => OpCode::GetData,
            Call::Exists { .. } => OpCode::Exists,
            Call::GetChildren { .. } => OpCode::GetChildren,
            Call::Sync => OpCode::Sync,
            Call::Ping => OpCode::Ping,
            Call::CloseSession => OpCode::CloseSession,
        }
    }

    #[inline]
    pub fn encode(self, xid: i32, out: &mut Vec<u8>) {
        out.put_frame(|out| {
            RequestHeader { xid, opcode: self.opcode().code() }.encode(out);
            match self {
                Call::Create { path, data, mode } => {
                    out.put_str(path);
                    out.put_buffer(Some(data));
                    out.put_list(Some(&[Acl::open()]), |out, entry| entry.encode(out));
                    out.put_int(mode.code());
                }
                Call::Delete { path } => {
                    out.put_str(path);
                    out.put_int(ANY_VERSION);
                }
                Call::SetData { path, data } => {
                    out.put_str(path);
                    out.put_buffer(Some(data));
                    out.put_int(ANY_VERSION);
                }
                Call::GetData { path, watch } | Call::Exists { path, watch } => {
                    out.put_str(path);
                    out.put_bool(watch);
                }
                Call::GetChildren { path } => {
                    out.put_str(path);
                    out.put_bool(false);
                }
                Call::Sync => out.put_str("/"),
                Call::Ping | Call::CloseSession => {}
            }
        });
    }
}

/// Asks to resume `previous`, or for a new session if that is the default value.
pub fn encode_handshake(
    previous: &ConnectResponse,
    seen: Zxid,
    timeout: Duration,
    out: &mut Vec<u8>,
) {
    let request = ConnectRequest {
        last_zxid_seen: seen,
        timeout_ms: timeout.as_millis().try_into().unwrap_or(i32::MAX),
        session: previous.session,
        password: &previous.password,
        read_only: Some(false),
    };
    out.put_frame(|out| request.encode(out));
}

pub fn decode_handshake(frame: &[u8]) -> Result<ConnectResponse, Violation> {
    Ok(ConnectResponse::decode(&mut Reader::new(frame))?)
}

/// A frame's content, and the bytes after it.
type Split<'a> = (&'a [u8], &'a [u8]);

#[inline]
pub fn next_frame(input: &[u8]) -> Result<Option<Split<'_>>, Violation> {
    split_frame(input, MAX_REPLY_BYTES).map_err(|_| {
        Violation(format!("a reply's length is negative or over {MAX_REPLY_BYTES} bytes"))
    })
}

impl From<DecodeError> for Violation {
    fn from(error: DecodeError) -> Violation {
        Violation(format!("a reply is malformed: {error}"))
    }
}

pub struct Reply<'a> {
    pub xid: i32,
    pub zxid: Zxid,
    pub error: Option<ErrorCode>,
    body: Reader<'a>,
}

impl<'a> Reply<'a> {
    #[inline]
    pub fn decode(frame: &'a [u8]) -> Result<Reply<'a>, Violation> {
        let mut body = Reader::new(frame);
        let ReplyHeader { xid, zxid, err } = ReplyHeader::decode(&mut body)?;
        let error = match err {
            0 => None,
            value => Some(
                ErrorCode::from_code(value)
                    .ok_or(DecodeError::BadValue { what: "error", value })?,
            ),
        };
        Ok(Reply { xid, zxid, error, body })
    }

    pub fn is_event(&self) -> bool {
        self.xid == xid::NOTIFICATION
    }

    /// The error, if a correct server may give it under stress and a later try may succeed.
    pub fn passing_error(&self) -> Option<ErrorCode> {
        use ErrorCode::*;
        self.error.filter(|error| {
            matches!(
                error,
                ConnectionLoss
                    | OperationTimeout
                    | RequestTimeout
                    | SessionExpired
                    | SessionMoved
                    | UnknownSession
                    | ThrottledOp
            )
        })
    }

    /// Fails unless the request succeeded. `path` is for the message.
    #[inline]
    pub fn succeeded(&self, path: &str) -> anyhow::Result<()> {
        self.error.map_or(Ok(()), |error| refusal(error, path))
    }

    #[inline]
    pub fn bytes(&mut self) -> Result<&'a [u8], Violation> {
        Ok(self.body.buffer()?.unwrap_or_default())
    }

    #[inline]
    pub fn stat(&mut self) -> Result<Stat, Violation> {
        Ok(Stat::decode(&mut self.body)?)
    }

    /// The length of a list, whose names follow as [`Reply::bytes`].
    pub fn count(&mut self) -> Result<usize, Violation> {
        Ok(self.body.int()?.max(0) as usize)
    }

    pub fn event(&mut self) -> Result<WatchEvent<'a>, Violation> {
        Ok(WatchEvent::decode(&mut self.body)?)
    }
}

#[cold]
fn refusal(error: ErrorCode, path: &str) -> anyhow::Result<()> {
    use ErrorCode::*;
    match error {
        NoAuth
        | AuthFailed
        | SessionClosedRequireSaslAuth
        | InvalidAcl
        | QuotaExceeded
        | NotReadOnly
        | EphemeralOnLocalSession => anyhow::bail!(
            "the server refused {path:?} with {error:?}; end the connect string with a path where \
             anyone may create nodes of any kind"
        ),
        _ => violation!("a request on {path:?} that must succeed got {error:?}"),
    }
}
