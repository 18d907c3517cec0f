//! A session under load: handshake, pings, reconnecting, and the checks that hold for any reply.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ringkeeper_protocol::client::{Client, Incoming};
use ringkeeper_protocol::wire::split_frame;
use ringkeeper_protocol::{ErrorCode, Request, SessionId, WatchEvent};
use ringkeeper_sasl::Login;

use super::reply::{MAX_REPLY_BYTES, Reply};
use crate::engine::{Activity, Context, Driver, Phase, Socket};
use crate::failure::{Violation, violation};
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

/// Where a script puts its requests.
pub struct Outbox<'a, Step> {
    bytes: &'a mut Vec<u8>,
    /// A close is the request with no step.
    client: &'a mut Client<Option<Step>>,
    is_closing: &'a mut bool,
}

impl<Step> Outbox<'_, Step> {
    #[inline]
    pub fn send(&mut self, step: Step, request: Request) {
        self.client.send(Some(step), &request, self.bytes);
    }

    /// The script is not polled again until it has a new session.
    pub fn close_session(&mut self) {
        self.client.send(None, &Request::CloseSession, self.bytes);
        *self.is_closing = true;
    }

    pub fn in_flight(&self) -> usize {
        self.client.in_flight()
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

/// One connection at a time, on which a script runs.
pub struct Session<S: Script> {
    script: S,
    number: usize,
    target: Arc<Target>,
    requested_timeout: Duration,
    socket: Option<Socket>,
    ever_established: bool,
    reconnecting: bool,
    client: Client<Option<S::Step>>,
    /// While it lasts, the connection carries nothing else.
    login: Option<Login>,
    /// A close outlives the connection, and is sent again on the next.
    is_closing: bool,
    /// Of a connection that is ending.
    unanswered: Vec<S::Step>,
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
            ever_established: false,
            reconnecting: false,
            client: Client::default(),
            login: None,
            is_closing: false,
            unanswered: Vec::new(),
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
        if self.client.session.session == SessionId::NONE && !self.script.wants_session(cx) {
            return Ok(());
        }
        let (address, security) =
            (self.target.address(self.number, self.attempts), &self.target.security);
        let host = self.target.host_of(address);
        let tunnel =
            security.tls.as_ref().map(|tls| tls.connect(address.ip(), security.expected(host)));
        match tunnel.transpose().and_then(|tunnel| cx.connect(address, tunnel)) {
            Ok(mut socket) => {
                self.login = security.login(host);
                let timeout_ms = self.requested_timeout.as_millis().try_into().unwrap_or(i32::MAX);
                self.client.handshake(timeout_ms).encode_frame(&mut socket.output);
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
        if self.is_ready() && !self.is_closing {
            self.fill(&mut socket.output, cx);
        }
        match socket.send() {
            Ok(true) => self.last_sent = cx.now(),
            Ok(false) => {}
            Err(error) => return Ok(Some(Hangup::Lost(error))),
        }
        Ok(None)
    }

    fn is_ready(&self) -> bool {
        self.client.is_connected() && self.login.is_none()
    }

    fn timeout(&self) -> Duration {
        match self.client.session.timeout_ms {
            granted @ 1.. => Duration::from_millis(granted as u64),
            _ => self.requested_timeout,
        }
    }

    fn fill(&mut self, bytes: &mut Vec<u8>, cx: &mut Context) {
        let ping_at = self.last_sent + self.timeout() / 4;
        let mut out = Outbox { bytes, client: &mut self.client, is_closing: &mut self.is_closing };
        if cx.phase() == Phase::Closing {
            return out.close_session();
        }
        self.script.poll(&mut out, cx);
        if bytes.is_empty() && cx.now() >= ping_at {
            self.client.send_aside(&Request::Ping, bytes);
        }
    }

    fn handle_input(&mut self, socket: &mut Socket, cx: &mut Context) -> Result<Option<Hangup>> {
        let (was_connected, mut rest) = (self.is_ready(), socket.input());
        let mut token = None;
        let too_long = |error| Violation(format!("a reply is malformed: {error}"));
        while let Some((frame, after)) = split_frame(rest, MAX_REPLY_BYTES).map_err(too_long)? {
            rest = after;
            let is_for_login = self.login.is_some() && self.client.is_connected();
            if !is_for_login && let Some(hangup) = self.handle_frame(frame, cx)? {
                return Ok(Some(hangup));
            }
            if let Some(login) = &mut self.login {
                token = login.next(is_for_login.then_some(frame)).map_err(anyhow::Error::msg)?;
                self.login.take_if(|_| token.is_none());
            }
        }
        socket.consume(socket.input().len() - rest.len());
        socket.output.extend(token.into_iter().flatten());
        if self.is_ready() && !was_connected && self.is_closing {
            self.client.send(None, &Request::CloseSession, &mut socket.output);
        }
        Ok(None)
    }

    #[inline]
    fn handle_frame(&mut self, frame: &[u8], cx: &mut Context) -> Result<Option<Hangup>> {
        // Once closing has begun, the script may have failed and cannot judge what comes.
        let is_judged = cx.phase() != Phase::Closing;
        let had_session = self.client.session.session != SessionId::NONE;
        match self.client.receive(frame).map_err(Violation::from)? {
            Incoming::Expired if self.is_closing => return Ok(Some(Hangup::Closed)),
            Incoming::Expired => return Ok(Some(Hangup::Expired)),
            Incoming::Connected => {
                if !had_session {
                    cx.progress();
                }
                if std::mem::take(&mut self.reconnecting) {
                    cx.meter.reconnect();
                }
                self.ever_established = true;
            }
            Incoming::Event(_, event) if is_judged => {
                cx.progress();
                self.script.handle_event(event, cx)?;
            }
            Incoming::Event(..) | Incoming::Aside(_) => {}
            Incoming::Reply(step, reply) => {
                cx.progress();
                let reply = Reply::new(reply);
                match (reply.passing_error(), step) {
                    (Some(error), _) => {
                        self.unanswered.extend(step);
                        return Ok(Some(Hangup::Refused(error)));
                    }
                    (_, Some(step)) if is_judged => self.script.handle_reply(step, reply, cx)?,
                    (_, Some(_)) => {}
                    (_, None) => {
                        return reply.succeeded("the session").map(|()| Some(Hangup::Closed));
                    }
                }
            }
        }
        Ok(None)
    }

    fn hang_up(&mut self, hangup: Hangup, cx: &mut Context) -> Result<()> {
        cx.wake_again();
        let was_established = self.client.is_connected();
        let mut unanswered = std::mem::take(&mut self.unanswered);
        unanswered.extend(self.client.disconnect().flatten());
        let (error, cause) = match hangup {
            _ if cx.phase() == Phase::Closing => return Ok(()),
            Hangup::Closed => {
                (self.client.session, self.is_closing) = Default::default();
                self.script.handle_close(cx);
                return Ok(());
            }
            Hangup::Expired => {
                cx.meter.error("SessionExpired", 1);
                return Ok(());
            }
            Hangup::Refused(error) => (error, None),
            Hangup::Lost(cause) => (ErrorCode::ConnectionLoss, Some(cause)),
        };
        if was_established {
            let failed = unanswered.len() + usize::from(self.is_closing);
            cx.meter.error(&format!("{error:?}"), failed as u64);
            self.reconnecting = true;
            self.script.handle_disconnect(&unanswered, cx)?;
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
        cx.note_reachable(false);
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
        if self.is_ready() {
            cx.note_reachable(true);
        }
        Ok(match cx.phase() {
            Phase::Closing if self.socket.is_none() => Activity::Closed,
            Phase::Preparing if self.socket.is_some() && !self.is_ready() => Activity::Preparing,
            Phase::Preparing if self.attempts > 0 && !self.client.is_connected() => {
                Activity::Preparing
            }
            _ => {
                self.script.activity(self.client.in_flight().saturating_sub(self.is_closing.into()))
            }
        })
    }
}
