//! A session under load: handshake, pings, reconnecting, and the checks that hold for any reply.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ringkeeper_protocol::codes::xid;
use ringkeeper_protocol::{ConnectResponse, ErrorCode, SessionId, WatchEvent, Zxid};

use super::message::{Call, Reply, decode_handshake, encode_handshake, next_frame};
use crate::engine::{Activity, Context, Driver, Phase, Socket};
use crate::failure::{check, violation};
use crate::target::Target;

/// The pause after trying every server. Far shorter than real clients', so that a gap in service
/// is the server's.
const RETRY_PAUSE: Duration = Duration::from_millis(5);
/// How often a session's first connection may fail on each server.
const MAX_FIRST_ATTEMPTS: usize = 20;

/// What one session does. Input only changes its state, and `poll` sends what that state needs.
pub trait Script: Send {
    /// Remembered with a request, and handed back with its reply.
    type Step: Copy + Send;

    fn poll(&mut self, out: &mut Outbox<Self::Step>, cx: &mut Context);

    fn handle_reply(&mut self, step: Self::Step, reply: Reply, cx: &mut Context) -> Result<()>;

    /// The unanswered requests may or may not take effect, and all watches are gone.
    fn handle_disconnect(&mut self, unanswered: &[Self::Step], cx: &mut Context) -> Result<()>;

    fn activity(&self, in_flight: usize) -> Activity;

    fn handle_event(&mut self, event: WatchEvent, _: &mut Context) -> Result<()> {
        violation!("{:?} came for {:?}, which nothing watched", event.kind, event.path)
    }

    /// Asked whenever there is no session.
    fn wants_session(&mut self, _: &mut Context) -> bool {
        true
    }

    /// Follows [`Outbox::close_session`].
    fn handle_close(&mut self, _: &mut Context) {}
}

/// Requests that await replies. They are numbered in order, so only the oldest's xid is kept.
struct Pending<Step> {
    steps: VecDeque<Step>,
    oldest_xid: u32,
    /// A close follows the last step. It outlives the connection, and is sent again on the next.
    closing: bool,
}

impl<Step> Pending<Step> {
    /// Negative xids have meanings of their own.
    fn xid(&self, position: usize) -> i32 {
        self.oldest_xid.wrapping_add(position as u32) as i32 & i32::MAX
    }
}

pub struct Outbox<'a, Step> {
    bytes: &'a mut Vec<u8>,
    pending: &'a mut Pending<Step>,
}

impl<Step> Outbox<'_, Step> {
    #[inline]
    pub fn send(&mut self, step: Step, call: Call) {
        call.encode(self.pending.xid(self.in_flight()), self.bytes);
        self.pending.steps.push_back(step);
    }

    /// The script is not polled again until it has a new session.
    pub fn close_session(&mut self) {
        Call::CloseSession.encode(self.pending.xid(self.in_flight()), self.bytes);
        self.pending.closing = true;
    }

    pub fn in_flight(&self) -> usize {
        self.pending.steps.len()
    }
}

/// Why a connection ends.
enum Hangup {
    Lost(io::Error),
    /// The server gave an error that another connection may not get.
    Refused(ErrorCode),
    Expired,
    Closed,
}

pub struct Session<S: Script> {
    script: S,
    number: usize,
    target: Arc<Target>,
    requested_timeout: Duration,
    socket: Option<Socket>,
    /// Whether this connection's handshake is over.
    established: bool,
    ever_established: bool,
    reconnecting: bool,
    granted: ConnectResponse,
    last_zxid: Zxid,
    pending: Pending<S::Step>,
    attempts: usize,
    retry_at: Instant,
    last_heard: Instant,
    last_sent: Instant,
}

impl<S: Script> Session<S> {
    pub fn new(script: S, number: usize, target: Arc<Target>, timeout: Duration) -> Session<S> {
        let now = Instant::now();
        Session {
            script,
            number,
            target,
            requested_timeout: timeout,
            socket: None,
            established: false,
            ever_established: false,
            reconnecting: false,
            granted: ConnectResponse::default(),
            last_zxid: Zxid(0),
            pending: Pending { steps: VecDeque::new(), oldest_xid: 1, closing: false },
            attempts: 0,
            retry_at: now,
            last_heard: now,
            last_sent: now,
        }
    }

    fn connect(&mut self, cx: &mut Context) -> Result<()> {
        if cx.now() < self.retry_at {
            cx.wake_at(self.retry_at);
            return Ok(());
        }
        if self.granted.session == SessionId::NONE && !self.script.wants_session(cx) {
            return Ok(());
        }
        match cx
            .connect(self.target.address(self.number, self.attempts), self.target.tls.as_deref())
        {
            Ok(mut socket) => {
                let timeout = self.requested_timeout;
                encode_handshake(&self.granted, self.last_zxid, timeout, &mut socket.output);
                (self.socket, self.last_heard) = (Some(socket), cx.now());
                Ok(())
            }
            Err(error) => self.hang_up(Hangup::Lost(error), cx),
        }
    }

    fn exchange(&mut self, socket: &mut Socket, cx: &mut Context) -> Result<Option<Hangup>> {
        match socket.receive() {
            Ok(false) => {}
            Ok(true) => {
                cx.read_clock();
                self.last_heard = cx.now();
                if let Some(hangup) = self.handle_input(socket, cx)? {
                    return Ok(Some(hangup));
                }
            }
            Err(error) => return Ok(Some(Hangup::Lost(error))),
        }
        if socket.is_readable() {
            cx.wake_again();
        } else if cx.now() > self.last_heard + self.timeout() * 2 / 3 {
            return Ok(Some(Hangup::Lost(io::ErrorKind::TimedOut.into())));
        }
        if self.established && !self.pending.closing {
            self.fill(&mut socket.output, cx);
        }
        match socket.send() {
            Ok(true) => self.last_sent = cx.now(),
            Ok(false) => {}
            Err(error) => return Ok(Some(Hangup::Lost(error))),
        }
        Ok(None)
    }

    fn timeout(&self) -> Duration {
        match self.granted.timeout_ms {
            granted @ 1.. => Duration::from_millis(granted as u64),
            _ => self.requested_timeout,
        }
    }

    fn fill(&mut self, bytes: &mut Vec<u8>, cx: &mut Context) {
        let ping_at = self.last_sent + self.timeout() / 4;
        let mut out = Outbox { bytes, pending: &mut self.pending };
        if cx.phase() == Phase::Closing {
            return out.close_session();
        }
        self.script.poll(&mut out, cx);
        if bytes.is_empty() && cx.now() >= ping_at {
            Call::Ping.encode(xid::PING, bytes);
        }
    }

    fn handle_input(&mut self, socket: &mut Socket, cx: &mut Context) -> Result<Option<Hangup>> {
        let was_established = self.established;
        let mut rest = socket.input();
        while let Some((frame, after)) = next_frame(rest)? {
            rest = after;
            let hangup = match self.established {
                true => self.handle_reply(Reply::decode(frame)?, cx)?,
                false => self.handle_handshake(decode_handshake(frame)?, cx)?,
            };
            if hangup.is_some() {
                return Ok(hangup);
            }
        }
        socket.consume(socket.input().len() - rest.len());
        if self.established && !was_established && self.pending.closing {
            Outbox { bytes: &mut socket.output, pending: &mut self.pending }.close_session();
        }
        Ok(None)
    }

    fn handle_handshake(
        &mut self,
        granted: ConnectResponse,
        cx: &mut Context,
    ) -> Result<Option<Hangup>> {
        let asked = self.granted.session;
        if granted.timeout_ms <= 0 {
            check!(asked != SessionId::NONE, "a new session was said to have expired");
            return Ok(Some(if self.pending.closing { Hangup::Closed } else { Hangup::Expired }));
        }
        let given = granted.session;
        check!(given != SessionId::NONE, "a session was granted with the id 0");
        check!([SessionId::NONE, given].contains(&asked), "{asked} was resumed as {given}");
        if asked == SessionId::NONE {
            cx.progress();
        }
        if std::mem::take(&mut self.reconnecting) {
            cx.meter.reconnect();
        }
        (self.granted, self.established, self.ever_established) = (granted, true, true);
        Ok(None)
    }

    #[inline]
    fn handle_reply(&mut self, mut reply: Reply, cx: &mut Context) -> Result<Option<Hangup>> {
        // Once closing has begun, the script may have failed and cannot judge what comes.
        let judged = cx.phase() != Phase::Closing;
        if reply.xid == xid::PING || (reply.is_event() && !judged) {
            return Ok(None);
        }
        cx.progress();
        if reply.is_event() {
            return self.script.handle_event(reply.event()?, cx).map(|()| None);
        }
        let (xid, awaited) = (reply.xid, self.pending.xid(0));
        let asked = self.pending.closing || !self.pending.steps.is_empty();
        check!(asked, "reply {xid} came that nothing had asked for");
        check!(xid == awaited, "reply {xid} came where {awaited} was due");
        if let Some(error) = reply.passing_error() {
            return Ok(Some(Hangup::Refused(error)));
        }
        let last = self.last_zxid;
        check!(reply.zxid >= last, "time ran backwards, from zxid {last} to {}", reply.zxid);
        self.last_zxid = reply.zxid;
        self.pending.oldest_xid = self.pending.oldest_xid.wrapping_add(1);
        match self.pending.steps.pop_front() {
            Some(step) if judged => self.script.handle_reply(step, reply, cx).map(|()| None),
            Some(_) => Ok(None),
            None => reply.succeeded("the session").map(|()| Some(Hangup::Closed)),
        }
    }

    fn hang_up(&mut self, hangup: Hangup, cx: &mut Context) -> Result<()> {
        cx.wake_again();
        let was_established = std::mem::take(&mut self.established);
        let (error, cause) = match hangup {
            _ if cx.phase() == Phase::Closing => return Ok(()),
            Hangup::Closed => {
                (self.granted, self.pending.closing) = (ConnectResponse::default(), false);
                self.script.handle_close(cx);
                return Ok(());
            }
            Hangup::Expired => {
                self.granted = ConnectResponse::default();
                cx.meter.error("SessionExpired", 1);
                return Ok(());
            }
            Hangup::Refused(error) => (error, None),
            Hangup::Lost(cause) => (ErrorCode::ConnectionLoss, Some(cause)),
        };
        if was_established {
            let failed = self.pending.steps.len() + usize::from(self.pending.closing);
            cx.meter.error(&format!("{error:?}"), failed as u64);
            self.reconnecting = true;
            self.script.handle_disconnect(self.pending.steps.make_contiguous(), cx)?;
            self.pending.steps.clear();
        } else if let Some(cause) = cause {
            self.handle_failed_attempt(&cause, cx)?;
        }
        self.attempts += 1;
        if self.attempts.is_multiple_of(self.target.servers.len()) {
            self.retry_at = cx.now() + RETRY_PAUSE;
        }
        Ok(())
    }

    fn handle_failed_attempt(&self, cause: &io::Error, cx: &mut Context) -> Result<()> {
        if cx.phase() != Phase::Preparing && !self.reconnecting {
            cx.meter.error("ConnectFailed", 1);
        }
        let address = self.target.address(self.number, self.attempts);
        ensure!(
            self.ever_established || self.attempts < MAX_FIRST_ATTEMPTS * self.target.servers.len(),
            "cannot connect to {address} ({cause}); a server admits only maxClientCnxns \
             connections from one address, 60 by default, so raise that or lower --sessions"
        );
        Ok(())
    }
}

impl<S: Script> Driver for Session<S> {
    fn socket(&mut self) -> Option<&mut Socket> {
        self.socket.as_mut()
    }

    fn turn(&mut self, cx: &mut Context) -> Result<Activity> {
        if self.socket.is_none() && cx.phase() != Phase::Closing {
            self.connect(cx)?;
        }
        if let Some(mut socket) = self.socket.take() {
            match self.exchange(&mut socket, cx)? {
                Some(hangup) => self.hang_up(hangup, cx)?,
                None => self.socket = Some(socket),
            }
        }
        Ok(match cx.phase() {
            Phase::Closing if self.socket.is_none() => Activity::Closed,
            Phase::Preparing if self.socket.is_some() && !self.established => Activity::Preparing,
            Phase::Preparing if self.attempts > 0 && !self.established => Activity::Preparing,
            _ => self.script.activity(self.pending.steps.len()),
        })
    }
}
