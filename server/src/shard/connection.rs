//! One client connection, as the shard sees it.

use std::collections::VecDeque;
use std::fmt;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use ringkeeper_protocol::{ConnectResponse, ErrorCode, Put, ReplyHeader, SessionId, Zxid};
use ringkeeper_storage::access::Identity;
use ringkeeper_storage::command::ConnectionId;

use super::backup::Backup;
use super::digest_md5::Challenge;
use super::input::{Input, Pause};
use super::output::Output;
use super::report::Traffic;
use crate::time::{Moment, millis};

/// Past either of these, a connection is paused until some of its requests are answered.
const MAX_PENDING_REQUESTS: usize = 2048;
const MAX_PENDING_BYTES: usize = 2 << 20;
/// The default `jute.maxbuffer` of the Java client, which hangs up on a longer reply.
const DEFAULT_CLIENT_LIMIT: usize = 0xf_ffff;

pub(super) struct Connection {
    pub id: ConnectionId,
    pub address: SocketAddr,
    pub is_secure: bool,
    pub opened_at: Moment,
    pub identity: Rc<Identity>,
    pub phase: Phase,
    pub input: Input,
    pub pause: Option<Pause>,
    /// The client sends nothing after `input`.
    pub has_hung_up: bool,
    /// It was closed while its client believed in a session, and so perhaps in a lock.
    pub needs_warning: bool,
    pub output: Output,
    /// `output` has the reply to a reconfig, and waits until that has settled.
    pub is_held: bool,
    /// What `output` held when it was last counted toward the shard's budget.
    pub counted_bytes: usize,
    pending: VecDeque<Pending>,
    pending_bytes: usize,
    pub traffic: Traffic,
    /// Of the last reply that was queued, less its length prefix.
    pub reply_bytes: usize,
    pub active_at: Moment,
    pub queued: Queued,
    pub backup: Option<Box<Backup>>,
    pub challenge: Option<Box<Challenge>>,
    /// One bad request is logged. A flood of them would drown the log.
    has_complained: bool,
    has_had_large_reply: bool,
}

/// Which of the shard's lists the connection is on.
#[derive(Default)]
pub(super) struct Queued {
    pub for_io: bool,
    pub for_admission: bool,
    pub as_active: bool,
}

pub(super) enum Phase {
    AwaitingHandshake,
    /// The handshake is on its way through the log. This is its reply, but for the session id.
    Connecting {
        reply: ConnectResponse,
        since: Moment,
    },
    Open(Session),
    /// A four-letter word's answer is being prepared.
    Word,
    /// The last output is being sent.
    Closing {
        until: Moment,
    },
    /// Nothing more will be sent.
    Dropped,
}

pub(super) struct Session {
    pub id: SessionId,
    pub timeout: Duration,
    /// `None` for a local session, which the log knows nothing of.
    pub generation: Option<u64>,
    pub next_sequence: u64,
    /// The leader started this session's timer after this moment.
    pub asked_at: Moment,
    /// closeSession has been submitted, so nothing after it is read.
    pub is_ending: bool,
}

impl Session {
    pub fn new(reply: &ConnectResponse, generation: Option<u64>, asked_at: Moment) -> Self {
        let timeout = millis(reply.timeout_ms as u64);
        Session {
            id: reply.session,
            timeout,
            generation,
            next_sequence: 0,
            asked_at,
            is_ending: false,
        }
    }
}

/// A request that has been read and not answered. The oldest is always a write.
pub(super) struct Pending {
    pub xid: i32,
    pub opcode: i32,
    pub received_at: Moment,
    pub size: usize,
    /// Unless it is in the log: the request, and the identity that the connection had then.
    pub waiting: Option<(Box<[u8]>, Rc<Identity>)>,
}

impl Connection {
    pub fn new(id: ConnectionId, address: SocketAddr, now: Moment) -> Self {
        Connection {
            id,
            address,
            is_secure: false,
            opened_at: now,
            identity: Identity::anonymous(address.ip()).into(),
            phase: Phase::AwaitingHandshake,
            input: Input::default(),
            pause: None,
            has_hung_up: false,
            needs_warning: false,
            output: Output::default(),
            is_held: false,
            counted_bytes: 0,
            pending: VecDeque::new(),
            pending_bytes: 0,
            traffic: Traffic::default(),
            reply_bytes: 0,
            active_at: now,
            queued: Queued::default(),
            backup: None,
            challenge: None,
            has_complained: false,
            has_had_large_reply: false,
        }
    }

    pub fn session(&self) -> Option<&Session> {
        match &self.phase {
            Phase::Open(session) => Some(session),
            _ => None,
        }
    }

    #[inline]
    pub fn is_paused(&self) -> bool {
        self.pause.is_some()
    }

    /// `read_ahead_bytes` is what all of the shard's paused connections hold.
    #[inline]
    pub fn wants_input(&self, read_ahead_bytes: usize) -> bool {
        self.pause.is_none_or(|pause| pause.reads_ahead && self.input.has_room(read_ahead_bytes))
    }

    pub fn pending(&self) -> &VecDeque<Pending> {
        &self.pending
    }

    pub fn has_room(&self) -> bool {
        self.pending.len() < MAX_PENDING_REQUESTS
            && self.pending_bytes < MAX_PENDING_BYTES
            && !self.output.has_backlog()
    }

    pub fn push_pending(&mut self, pending: Pending) {
        self.pending_bytes += pending.size;
        self.pending.push_back(pending);
    }

    pub fn take_pending(&mut self, position: usize) -> Option<Pending> {
        self.pending.remove(position).inspect(|pending| self.pending_bytes -= pending.size)
    }

    pub fn forget_requests(&mut self) {
        (self.input, self.pause, self.backup) = (Input::default(), None, None);
        (self.pending, self.pending_bytes) = (VecDeque::new(), 0);
    }

    /// Starts a successful reply whose body, appended next, will take `body_size` bytes.
    #[inline]
    pub fn begin_reply(&mut self, xid: i32, zxid: Zxid, body_size: usize) -> &mut Output {
        self.reply_bytes = ReplyHeader::SIZE + body_size;
        let out = self.output.bytes();
        out.put_int(self.reply_bytes as i32);
        ReplyHeader::ok(xid, zxid).encode(out);
        &mut self.output
    }

    pub fn reply(&mut self, xid: i32, zxid: Zxid, body: impl FnOnce(&mut Vec<u8>)) {
        self.output.bytes().put_frame(|out| {
            let start = out.len();
            ReplyHeader::ok(xid, zxid).encode(out);
            body(out);
            self.reply_bytes = out.len() - start;
        });
    }

    pub fn refuse(&mut self, xid: i32, zxid: Zxid, error: ErrorCode) {
        self.reply_bytes = ReplyHeader::SIZE;
        self.output.bytes().put_frame(|out| ReplyHeader::error(xid, zxid, error).encode(out));
    }

    #[inline]
    pub fn is_reply_too_large(&self) -> bool {
        self.reply_bytes > DEFAULT_CLIENT_LIMIT
    }

    #[cold]
    pub fn warn_of_large_reply(&mut self, request: fmt::Arguments<'_>) {
        if !std::mem::replace(&mut self.has_had_large_reply, true) {
            tracing::warn!(
                "the reply to {request} from {self} is {} bytes, and a Java client hangs up on \
                 more than {DEFAULT_CLIENT_LIMIT}; raise jute.maxbuffer in the client, or keep \
                 less under one node. More such replies to it are not logged",
                self.reply_bytes
            );
        }
    }

    /// Logs that the connection has gone while its session was in use.
    pub fn note_loss(&self, why: &str) {
        if let Some(session) = self.session().filter(|session| !session.is_ending) {
            tracing::info!(
                "lost the connection from {self}: {why}; the session expires in {} ms unless the \
                 client reconnects",
                session.timeout.as_millis()
            );
        }
    }

    pub fn complain(&mut self, why: fmt::Arguments<'_>) {
        if !std::mem::replace(&mut self.has_complained, true) {
            tracing::warn!("refused a request from {self}: {why}; more from it are not logged");
        }
    }
}

impl fmt::Display for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)?;
        self.session().map_or(Ok(()), |session| write!(f, " (session {})", session.id))
    }
}
