//! One client connection, as the shard sees it.

use std::collections::VecDeque;
use std::fmt;
use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use ringkeeper_protocol::{
    ConnectResponse, ErrorCode, EventType, Put, ReplyHeader, SessionId, WatchEvent, Zxid,
};
use ringkeeper_sasl::Exchange;
use ringkeeper_storage::access::Identity;
use ringkeeper_storage::command::ConnectionId;
use slab::Slab;

use super::backup::Backup;
use super::input::{Input, Pause};
use super::intake::Reservation;
use super::output::Output;
use crate::locks::Place;
use crate::messages::Presence;
use crate::report::shards::{ConnectionReport, Traffic};
use crate::time::{Moment, millis};

/// Past either of these, a connection is paused until some of its requests are answered.
const MAX_PENDING_REQUESTS: usize = 2048;
const MAX_PENDING_BYTES: usize = 2 << 20;
/// The default `jute.maxbuffer` of the Java client, which hangs up on a longer reply.
const DEFAULT_CLIENT_LIMIT: usize = 0xf_ffff;
/// For a closing connection's client to read what is left.
const CLOSING_TIMEOUT: Duration = Duration::from_secs(5);
const SLOT_BITS: u32 = 24;

/// A small number that no other open connection of the shard has.
pub fn slot_of(id: ConnectionId) -> usize {
    (id.0 & ((1 << SLOT_BITS) - 1)) as usize
}

/// A shard's connections. An id that has been removed finds nothing, even if its slot is used again.
#[derive(Default)]
pub(super) struct Connections {
    slots: Slab<Connection>,
    accepted: u64,
}

impl Connections {
    pub fn add(&mut self, address: SocketAddr, now: Moment) -> ConnectionId {
        self.accepted += 1;
        let id = ConnectionId(self.accepted << SLOT_BITS | self.slots.vacant_key() as u64);
        self.slots.insert(Connection::new(id, address, now));
        id
    }

    #[inline]
    pub fn get(&mut self, id: ConnectionId) -> Option<&mut Connection> {
        self.slots.get_mut(slot_of(id)).filter(|connection| connection.id == id)
    }

    pub fn remove(&mut self, id: ConnectionId) {
        assert_eq!(self.slots.remove(slot_of(id)).id, id);
    }

    pub fn len(&self) -> usize {
        self.slots.len()
    }

    pub fn iter(&mut self) -> impl Iterator<Item = &mut Connection> {
        self.slots.iter_mut().map(|(_, connection)| connection)
    }
}

/// Any part of the shard may answer or close one. `Dispatcher::follow_up` must come after that.
pub(super) struct Connection {
    pub id: ConnectionId,
    pub address: SocketAddr,
    pub is_secure: bool,
    pub opened_at: Moment,
    pub identity: Rc<Identity>,
    pub phase: Phase,
    /// The session that it had when it was closed, until the shard has let go of that.
    pub left_session: Option<Session>,
    pub input: Input,
    pub pause: Option<Pause>,
    pub reservation: Reservation,
    /// It takes no more requests here, since it is about to move to another core.
    pub is_leaving: bool,
    /// It has asked whose turn it is, which only this shard's view of the lock answers consistently.
    pub uses_grants: bool,
    /// The client sends nothing after `input`.
    pub has_hung_up: bool,
    /// It was closed while its client believed in a session, and so perhaps in a lock.
    pub needs_warning: bool,
    pub output: Output,
    /// `output` has the reply to a reconfig, and waits until the former voters no longer count.
    pub is_held: bool,
    /// What `output` held when it was last counted toward the shard's budget.
    pub counted_bytes: usize,
    pub pins: Pins,
    pending: VecDeque<Pending>,
    pending_bytes: usize,
    pub traffic: Traffic,
    /// Frames with no latency of their own, which the shard's totals have yet to count.
    pub uncounted_frames: u64,
    /// Of the last reply that was queued, less its length prefix.
    pub reply_bytes: usize,
    pub active_at: Moment,
    pub queued: Queued,
    pub backup: Option<Box<Backup>>,
    pub login: Option<Login>,
    /// One bad request is logged. A flood of them would drown the log.
    has_complained: bool,
    has_had_large_reply: bool,
}

/// A SASL exchange that is under way.
pub(super) enum Login {
    AwaitsToken(Box<dyn Exchange>),
    /// Another thread is working out the reply. Later requests wait, since it may add an identity.
    Away {
        xid: i32,
    },
}

/// The old versions of nodes that a connection's unsent replies keep alive.
#[derive(Default)]
pub(super) struct Pins {
    pub bytes: usize,
    pub recount_at: Moment,
}

/// Which of the shard's lists the connection is on.
#[derive(Default)]
pub(super) struct Queued {
    pub for_io: bool,
    pub in_bulk: bool,
    pub for_admission: bool,
    pub as_active: bool,
}

/// A connection goes through these in order, and may skip some.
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

/// What an open connection knows of its session.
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
        let (id, timeout) = (reply.session, millis(reply.timeout_ms as u64));
        Session { id, timeout, generation, next_sequence: 0, asked_at, is_ending: false }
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
    /// The contender whose release it is.
    pub releases: Option<Box<Place>>,
}

/// A successful reply has been queued, or else the caller must queue this error.
pub(super) type Served = Result<(), ErrorCode>;

/// One request's way back to its client, and who that was when it asked.
pub(super) struct Asker<'a> {
    pub connection: &'a mut Connection,
    pub xid: i32,
    pub who: &'a Rc<Identity>,
    pub now: Moment,
}

impl Connection {
    fn new(id: ConnectionId, address: SocketAddr, now: Moment) -> Self {
        Connection {
            id,
            address,
            is_secure: false,
            opened_at: now,
            identity: Identity::anonymous(address.ip()).into(),
            phase: Phase::AwaitingHandshake,
            left_session: None,
            input: Input::default(),
            pause: None,
            reservation: Reservation::None,
            is_leaving: false,
            uses_grants: false,
            pins: Pins::default(),
            has_hung_up: false,
            needs_warning: false,
            output: Output::default(),
            is_held: false,
            counted_bytes: 0,
            pending: VecDeque::new(),
            pending_bytes: 0,
            traffic: Traffic::default(),
            uncounted_frames: 0,
            reply_bytes: 0,
            active_at: now,
            queued: Queued::default(),
            backup: None,
            login: None,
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
        self.reservation != Reservation::Awaited
            && self
                .pause
                .is_none_or(|pause| pause.reads_ahead && self.input.has_room(read_ahead_bytes))
    }

    pub fn pending(&self) -> &VecDeque<Pending> {
        &self.pending
    }

    pub fn has_room(&self) -> bool {
        self.pending.len() < MAX_PENDING_REQUESTS
            && self.pending_bytes < MAX_PENDING_BYTES
            && !self.output.has_backlog()
            && !self.is_leaving
            && !matches!(self.login, Some(Login::Away { .. }))
    }

    pub fn push_pending(&mut self, pending: Pending) {
        self.pending_bytes += pending.size;
        self.pending.push_back(pending);
    }

    pub fn take_pending(&mut self, position: usize) -> Option<Pending> {
        self.pending.remove(position).inspect(|pending| self.pending_bytes -= pending.size)
    }

    /// Whether its input is still of any use.
    #[inline]
    pub fn takes_requests(&self) -> bool {
        !matches!(self.phase, Phase::Closing { .. } | Phase::Dropped | Phase::Word)
    }

    /// Sends what is queued, then closes. Requests that are still waiting go unanswered.
    pub fn close(&mut self, now: Moment) {
        self.close_by(now + CLOSING_TIMEOUT, |session| now + session.timeout / 6);
    }

    /// Closes, and gives a client that believes in its session only until the next sweep to read.
    pub fn cut_off(&mut self, now: Moment) {
        self.close_by(now + CLOSING_TIMEOUT, |_| now);
    }

    /// The pings of a closed connection no longer count, so a client with a live session must know
    /// well within its timeout: by `warned_by`.
    fn close_by(&mut self, mut until: Moment, warned_by: impl FnOnce(&Session) -> Moment) {
        if matches!(self.phase, Phase::Closing { .. } | Phase::Dropped) {
            return;
        }
        if let Phase::Open(session) = std::mem::replace(&mut self.phase, Phase::Dropped) {
            self.needs_warning = session.generation.is_some() && !session.is_ending;
            until = if self.needs_warning { until.min(warned_by(&session)) } else { until };
            self.left_session = Some(session);
        }
        self.phase = Phase::Closing { until };
        (self.input, self.pause, self.backup) = (Input::default(), None, None);
        (self.pending, self.pending_bytes) = (VecDeque::new(), 0);
    }

    pub fn close_because(&mut self, why: fmt::Arguments<'_>, now: Moment) {
        tracing::warn!("closing the connection from {self}: {why}");
        self.close(now);
    }

    /// Closes without sending what is queued.
    pub fn abandon(&mut self, now: Moment) {
        self.close(now);
        (self.phase, self.output) = (Phase::Dropped, Output::default());
    }

    /// Counts a frame that has no latency of its own.
    pub fn count_sent(&mut self) {
        self.uncounted_frames += 1;
    }

    pub fn report(&self) -> ConnectionReport {
        ConnectionReport {
            address: self.address,
            is_secure: self.is_secure,
            is_reading: !self.is_paused(),
            queued: self.pending.len(),
            opened_at: self.opened_at,
            session: self.session().map(|session| (session.id, session.timeout)),
            traffic: self.traffic,
        }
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

    pub fn notify(&mut self, kind: EventType, path: &str, zxid: Zxid) {
        WatchEvent { kind, path: path.into() }.encode_frame(zxid, self.output.bytes());
        self.count_sent();
    }

    /// What the other members are told of it, while it has `session` or once it has lost that.
    pub fn presence(&self, session: &Session) -> Option<Presence> {
        let (generation, is_connected) = (session.generation?, self.session().is_some());
        Some(Presence { session: session.id, generation, address: self.address, is_connected })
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
