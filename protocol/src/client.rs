//! The client's side of a session, with no I/O: it numbers requests and matches replies to them.
//!
//! Its owner moves the bytes, and decides when to ping and to reconnect.

use std::collections::VecDeque;
use std::io;

use crate::codes::{ErrorCode, OpCode, xid};
use crate::ids::{SessionId, Zxid};
use crate::records::{ConnectRequest, ConnectResponse, ReplyHeader, RequestHeader, WatchEvent};
use crate::request::Request;
use crate::wire::{DecodeError, LENGTH_PREFIX, Put, Reader};

/// What no correct server does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    #[error("a reply is malformed: {0}")]
    Malformed(#[from] DecodeError),
    #[error("reply {0} came that nothing had asked for")]
    Unasked(i32),
    #[error("reply {came} came where {due} was due")]
    OutOfOrder { came: i32, due: i32 },
    #[error("time ran backwards, from zxid {from} to {to}")]
    Backwards { from: Zxid, to: Zxid },
    #[error("a new session was said to have expired, or was given the id 0")]
    NoSession,
    #[error("{asked} was resumed as {given}")]
    OtherSession { asked: SessionId, given: SessionId },
}

/// What one frame from the server meant.
#[derive(Debug)]
pub enum Incoming<'a, Tag> {
    Connected,
    /// The session is gone, and the next handshake asks for a new one.
    Expired,
    Event(Zxid, WatchEvent<'a>),
    /// To the oldest request, with the tag that it was sent with.
    Reply(Tag, Reply<'a>),
    /// To what [`Client::send_aside`] sent.
    Aside(Reply<'a>),
}

/// A reply's header, and its unread body.
#[derive(Debug)]
pub struct Reply<'a> {
    pub header: ReplyHeader,
    pub error: Option<ErrorCode>,
    pub body: Reader<'a>,
}

/// One session, over any number of connections in turn.
#[derive(Debug)]
pub struct Client<Tag> {
    /// The server's last answer to a handshake.
    pub session: ConnectResponse,
    pub last_zxid: Zxid,
    is_connected: bool,
    next_xid: i32,
    /// Each unanswered request's xid, opcode and tag.
    pending: VecDeque<(i32, i32, Tag)>,
}

impl<Tag> Default for Client<Tag> {
    fn default() -> Self {
        let (session, last_zxid, is_connected, pending) = Default::default();
        Client { session, last_zxid, is_connected, next_xid: 1, pending }
    }
}

impl<Tag> Client<Tag> {
    /// Whether the current connection's handshake has been answered.
    pub fn is_connected(&self) -> bool {
        self.is_connected
    }

    #[inline]
    pub fn in_flight(&self) -> usize {
        self.pending.len()
    }

    /// The handshake that resumes this session, or asks for a new one if there is none.
    pub fn handshake(&self, timeout_ms: i32) -> ConnectRequest<'_> {
        let (session, password) = (self.session.session, &self.session.password);
        let last_zxid_seen = self.last_zxid;
        ConnectRequest { last_zxid_seen, timeout_ms, session, password, read_only: Some(false) }
    }

    /// The connection has ended. Returns the tags of the requests that may or may not take effect.
    pub fn disconnect(&mut self) -> impl Iterator<Item = Tag> {
        self.is_connected = false;
        self.pending.drain(..).map(|(.., tag)| tag)
    }

    #[inline]
    pub fn send(&mut self, tag: Tag, request: &Request<'_>, out: &mut Vec<u8>) {
        request.encode_frame(self.await_reply(request.opcode().code(), tag), out);
    }

    /// Sends a request that need not make sense.
    pub fn send_raw(&mut self, tag: Tag, opcode: i32, body: &[u8], out: &mut Vec<u8>) {
        let header = RequestHeader { xid: self.await_reply(opcode, tag), opcode };
        out.put_frame(|out| {
            header.encode(out);
            out.extend(body);
        });
    }

    /// Sends a ping or credentials, whose reply may overtake the others.
    pub fn send_aside(&self, request: &Request<'_>, out: &mut Vec<u8>) {
        request.encode_frame(if *request == Request::Ping { xid::PING } else { xid::AUTH }, out);
    }

    #[inline]
    fn await_reply(&mut self, opcode: i32, tag: Tag) -> i32 {
        let sent = self.next_xid;
        // Negative xids have meanings of their own.
        self.next_xid = sent.wrapping_add(1) & i32::MAX;
        let echoed = if opcode == OpCode::Ping.code() { xid::PING } else { sent };
        self.pending.push_back((echoed, opcode, tag));
        sent
    }

    /// Takes a frame's content.
    #[inline]
    pub fn receive<'a>(&mut self, frame: &'a [u8]) -> Result<Incoming<'a, Tag>, Violation> {
        let mut body = Reader::new(frame);
        if !self.is_connected {
            return self.take_session(ConnectResponse::decode(&mut body)?);
        }
        let header @ ReplyHeader { xid, zxid, err } = ReplyHeader::decode(&mut body)?;
        if xid == xid::NOTIFICATION {
            return Ok(Incoming::Event(zxid, WatchEvent::decode(&mut body)?));
        }
        let unknown = DecodeError::BadValue { what: "error", value: err };
        let error = (err != 0).then(|| ErrorCode::from_code(err).ok_or(unknown)).transpose()?;
        let reply = Reply { header, error, body };
        let Some((_, opcode, tag)) = self.pending.pop_front_if(|(due, ..)| *due == xid) else {
            return match self.pending.front() {
                _ if matches!(xid, xid::PING | xid::AUTH) => Ok(Incoming::Aside(reply)),
                Some(&(due, ..)) => Err(Violation::OutOfOrder { came: xid, due }),
                None => Err(Violation::Unasked(xid)),
            };
        };
        // Refusals and the replies to credentials may name no transaction.
        let is_auth = opcode == OpCode::Auth.code() || opcode == OpCode::Sasl.code();
        if zxid < self.last_zxid && !(zxid.0 <= 0 && (err != 0 || is_auth)) {
            return Err(Violation::Backwards { from: self.last_zxid, to: zxid });
        }
        self.last_zxid = self.last_zxid.max(zxid);
        Ok(Incoming::Reply(tag, reply))
    }

    fn take_session(
        &mut self,
        answer: ConnectResponse,
    ) -> Result<Incoming<'static, Tag>, Violation> {
        let (asked, given) = (self.session.session, answer.session);
        (self.is_connected, self.session) = (answer.timeout_ms > 0, answer);
        match (self.is_connected, asked) {
            (false, SessionId::NONE) => Err(Violation::NoSession),
            (false, _) => {
                self.session.session = SessionId::NONE;
                Ok(Incoming::Expired)
            }
            _ if given == SessionId::NONE => Err(Violation::NoSession),
            _ if asked == SessionId::NONE || asked == given => Ok(Incoming::Connected),
            _ => Err(Violation::OtherSession { asked, given }),
        }
    }
}

/// For a blocking client: the next frame's content, of at most `limit` bytes.
pub fn read_frame(input: &mut impl io::Read, limit: usize) -> io::Result<Vec<u8>> {
    let mut prefix = [0; LENGTH_PREFIX];
    input.read_exact(&mut prefix)?;
    let length = u32::from_be_bytes(prefix) as usize;
    if length > limit {
        let why = "it does not speak ZooKeeper's protocol";
        return Err(io::Error::new(io::ErrorKind::InvalidData, why));
    }
    let mut content = vec![0; length];
    input.read_exact(&mut content).map(|()| content)
}
