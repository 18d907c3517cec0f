//! From a connection's bytes to requests: answered at once, put in line, or sent to the log.

use std::borrow::Cow;
use std::rc::Rc;

use ringkeeper_protocol::codes::xid;
use ringkeeper_protocol::wire::{FrameError, LENGTH_PREFIX, split_frame};
use ringkeeper_protocol::{
    DecodeError, ErrorCode, OpCode, Reader, Request, RequestHeader, Text, Write, Zxid,
};
use ringkeeper_storage::command::ConnectionId;

use super::auth::Authenticator;
use super::connection::{Asker, Connection, Connections, Login, Pending, Phase};
use super::input::{Pause, is_ping};
use super::intake::Intake;
use super::outbox::Outbox;
use super::replica::Replica;
use super::scheduler::Scheduler;
use super::sessions::Sessions;
use super::virtual_children::{self, Deletion};
use crate::load::{Sampler, Tally};
use crate::locks::Board;
use crate::messages::{Mode, Service, ToSequencer};
use crate::report::shards::{Count, Counters, LastReply};
use crate::report::words::Question;
use crate::time::Moment;

/// A handshake record, and its major version.
const TLS_HELLO: [u8; 2] = [0x16, 3];

/// Whether a frame was taken, or must be offered again later.
#[derive(PartialEq, Eq)]
enum Taken {
    Yes,
    Later,
}

/// A request, or why its bytes are none.
type Decoded<'a> = Result<Request<'a>, DecodeError>;

/// The parts that a request can need, apart from the connections so that it can have both.
pub(super) struct Dispatcher {
    pub replica: Replica,
    pub sessions: Sessions,
    pub authenticator: Authenticator,
    pub outbox: Outbox,
    pub scheduler: Scheduler,
    pub intake: Intake,
    pub counters: Counters,
    pub sampler: Sampler,
    /// Reads that were answered on arrival, whose time is taken once for them all.
    pub untimed_reads: u64,
    pub questions: Vec<(ConnectionId, Question)>,
    pub board: Board,
    pub max_frame_bytes: usize,
    /// Only pings and handshakes are taken while the replica is behind the feed.
    pub is_behind: bool,
}

impl Dispatcher {
    /// Must follow whatever adds to a connection's output, pauses it or closes it.
    #[inline]
    pub fn follow_up(&mut self, connection: &mut Connection) {
        if connection.left_session.is_some() {
            self.let_go(connection);
        }
        let frames = std::mem::take(&mut connection.uncounted_frames);
        connection.traffic.sent += frames;
        self.counters.traffic.sent += frames;
        self.intake.follow(connection);
        self.scheduler.schedule_io(connection);
    }

    #[cold]
    fn let_go(&mut self, connection: &mut Connection) {
        let Some(session) = connection.left_session.take() else { return };
        self.sessions.detach(session.id);
        self.outbox.tell(connection.presence(&session).map(ToSequencer::Presence));
        self.replica.watches.remove_connection(connection.id);
        if connection.queued.as_active {
            self.outbox.activity(vec![session.id]);
        }
        if let Phase::Closing { until } = &mut connection.phase
            && connection.needs_warning
        {
            *until = self.sessions.cut_off_at(&session).min(*until);
        }
    }

    /// Logs and counts a connection that has gone while its session was in use.
    pub fn note_loss(&mut self, connection: &Connection, why: &str) {
        if let Some(session) = connection.session().filter(|session| !session.is_ending) {
            self.counters.counts.add(Count::LostConnections, 1);
            tracing::info!(
                "lost the connection from {connection}: {why}; the session expires in {} ms unless \
                 the client reconnects",
                session.timeout.as_millis()
            );
        }
    }

    #[inline]
    pub fn tally(&mut self, connection: &Connection) -> Option<&mut Tally> {
        self.sampler.tally(connection.session()?.id, connection.address, &connection.identity)
    }

    /// Drops the clients that are furthest behind, while too much output is unsent.
    #[inline]
    pub fn enforce_budget(&mut self, connections: &mut Connections, now: Moment) {
        let lag_of = |one: &Connection| one.counted_bytes + one.output.shared_bytes();
        while let Some(budget) = self.scheduler.exceeded_budget()
            && let Some(worst) = connections.iter().max_by_key(|one| lag_of(one))
        {
            tracing::warn!(
                "dropped {worst}: it has left {} bytes of replies and events unread, and this \
                 core keeps at most {budget} for all its clients; make it read faster or watch less",
                lag_of(worst),
            );
            worst.abandon(now);
            self.follow_up(worst);
        }
    }

    /// Takes bytes from a client, or with none goes on with the requests that had to wait.
    #[inline]
    pub fn receive(&mut self, connection: &mut Connection, arrived: &[u8], now: Moment) {
        self.take_input(connection, arrived, now);
        self.scheduler.note_active(connection, now);
        self.follow_up(connection);
    }

    /// Queues the reply to a connection's oldest write, then answers the reads up to its next one.
    #[inline]
    pub fn deliver(&mut self, connection: &mut Connection, reply: &[u8], now: Moment) {
        let Some(write) = connection.take_pending(0) else { return };
        assert!(write.waiting.is_none(), "the oldest pending request is a write");
        connection.output.bytes().extend_from_slice(reply);
        connection.reply_bytes = reply.len().saturating_sub(LENGTH_PREFIX);
        if connection.is_reply_too_large() {
            connection.warn_of_large_reply(format_args!("a write"));
        }
        self.counters.writes.record_time(now - write.received_at);
        // Operators shut removed members down as soon as they are answered, which would cost the
        // quorum while those still count. An ensemble's next `Service` tells if they do.
        if write.opcode == OpCode::Reconfig.code() && self.sessions.service() != Service::STANDALONE
        {
            self.scheduler.hold(connection);
        }
        self.count_reply(connection, &write, now);
        while connection.pending().front().is_some_and(|next| next.waiting.is_some()) {
            self.answer_pending(connection, 0, now);
        }
    }

    /// Takes as many requests as it can from the connection's buffered input, then `arrived`.
    pub fn take_input(&mut self, connection: &mut Connection, arrived: &[u8], now: Moment) {
        let mut buffered = std::mem::take(&mut connection.input);
        if buffered.bytes().is_empty() {
            // Nearly always whole frames arrive, and then nothing is copied.
            let used = self.take_frames(connection, arrived, now);
            buffered.append(&arrived[used..]);
        } else {
            buffered.append(arrived);
            let used = self.take_frames(connection, buffered.bytes(), now);
            buffered.consume(used);
        }
        if connection.takes_requests() {
            connection.input = buffered;
            if connection.has_hung_up && !connection.is_paused() {
                self.end_input(connection, now);
            }
        }
    }

    #[cold]
    fn end_input(&mut self, connection: &mut Connection, now: Moment) {
        match connection.input.bytes().len() {
            0 => {
                self.note_loss(connection, "the client hung up");
                connection.close(now);
            }
            left => {
                let why = format_args!("it hung up in the middle of a frame, {left} bytes in");
                connection.close_because(why, now);
            }
        }
    }

    /// Returns how many bytes it has used.
    fn take_frames(&mut self, connection: &mut Connection, input: &[u8], now: Moment) -> usize {
        let pause = connection.pause.take();
        if matches!(connection.phase, Phase::AwaitingHandshake)
            && let Some(question) = Question::recognise(input, &connection.identity)
        {
            if let Some(question) = question {
                connection.phase = Phase::Word;
                self.count_received(connection);
                self.questions.push((connection.id, question));
            }
            return 0;
        }
        let mut used = 0;
        while connection.takes_requests() {
            let frame = match split_frame(&input[used..], self.max_frame_bytes) {
                Ok(Some((frame, _))) => frame,
                Ok(None) => break,
                Err(_) if connection.traffic.received == 0 && input.starts_with(&TLS_HELLO) => {
                    let why = format_args!("it speaks TLS; point it at secureClientPort");
                    connection.close_because(why, now);
                    break;
                }
                Err(error) => {
                    let is_oversized = matches!(error, FrameError::TooLarge { .. });
                    self.counters.counts.add(Count::OversizedRequests, is_oversized.into());
                    connection.close_because(format_args!("{error}"), now);
                    break;
                }
            };
            let taken = match &connection.phase {
                Phase::AwaitingHandshake => self.handshake(connection, frame, now),
                Phase::Open(_) if self.is_behind && !is_ping(frame) => Taken::Later,
                Phase::Open(session) if !session.is_ending && connection.has_room() => {
                    self.request(connection, frame, now)
                }
                _ => Taken::Later,
            };
            if taken == Taken::Later {
                connection.pause = pause.filter(|_| used == 0).or(Some(Pause::new(now)));
                break;
            }
            self.count_received(connection);
            used += LENGTH_PREFIX + frame.len();
        }
        used
    }

    /// Whether the log has room. If not, the connection is tried again when it has.
    fn admit(&mut self, connection: &mut Connection) -> bool {
        let admitted = self.outbox.admits();
        if !admitted {
            self.counters
                .counts
                .add(Count::WaitsForTheLog, (!connection.queued.for_admission).into());
            self.scheduler.await_admission(connection);
        }
        admitted
    }

    fn handshake(&mut self, connection: &mut Connection, frame: &[u8], now: Moment) -> Taken {
        if self.sessions.service().mode == Mode::Up && !self.admit(connection) {
            return Taken::Later;
        }
        let handshake = self.sessions.handshake(
            connection,
            frame,
            self.replica.zxid,
            &mut self.counters.counts,
            now,
        );
        handshake.into_iter().for_each(|handshake| self.outbox.handshake(handshake));
        Taken::Yes
    }

    fn request(&mut self, connection: &mut Connection, frame: &[u8], now: Moment) -> Taken {
        let mut reader = Reader::new(frame);
        let Ok(header) = RequestHeader::decode(&mut reader) else {
            let why = format_args!("a frame of {} bytes is too short for a header", frame.len());
            connection.close_because(why, now);
            return Taken::Yes;
        };
        let decoded = Request::decode(header.opcode, &mut reader);
        if self.out_of_line(connection, header, &decoded, now) {
            return Taken::Yes;
        }
        complain_of_bad_bytes(connection, header.opcode, &decoded);
        let RequestHeader { xid, opcode } = header;
        let mut pending = Pending {
            xid,
            opcode,
            received_at: now,
            size: frame.len(),
            waiting: None,
            releases: None,
        };
        let is_local = connection.session().is_some_and(|session| session.generation.is_none());
        if goes_to_the_log(header, &decoded) && !is_local {
            if !self.admit(connection) {
                return Taken::Later;
            }
            if let Phase::Open(session) = &mut connection.phase
                && opcode == OpCode::CloseSession.code()
            {
                session.is_ending = true;
                self.outbox.add_work(self.replica.tree().ephemeral_totals(session.id).1);
            }
            let mut plain_delete = Vec::new();
            if let Ok(Request::Write(Write::Delete { path: Some(path), version })) = &decoded {
                let version = *version;
                match virtual_children::delete(&self.replica, connection, path, version) {
                    Deletion::Ordinary => {}
                    Deletion::Undecided => return Taken::Later,
                    Deletion::Of(place, early) => {
                        let delete = Write::Delete { path: Some((*place.path).into()), version };
                        Request::Write(delete).encode_frame(xid, &mut plain_delete);
                        self.outbox.tell(early.map(ToSequencer::Release));
                        pending.releases = Some(place.into());
                    }
                }
            }
            self.sample(connection, &decoded);
            let frame = plain_delete.get(LENGTH_PREFIX..).unwrap_or(frame);
            self.outbox.request(connection, frame, opcode == OpCode::Reconfig.code());
            connection.push_pending(pending);
        } else if connection.pending().is_empty() {
            self.sample(connection, &decoded);
            let who = &Rc::clone(&connection.identity);
            self.answer(Asker { connection, xid, who, now }, &pending, decoded);
            self.untimed_reads += 1;
        } else {
            self.sample(connection, &decoded);
            pending.waiting = Some((frame.into(), Rc::clone(&connection.identity)));
            connection.push_pending(pending);
        }
        Taken::Yes
    }

    #[inline]
    fn sample(&mut self, connection: &Connection, decoded: &Decoded<'_>) {
        let Some(tally) = self.tally(connection) else { return };
        let path = match decoded {
            Ok(Request::Read(read)) => Some(&read.path),
            Ok(Request::MultiRead(reads)) => reads.first().map(|read| &read.path),
            Ok(Request::Write(write)) => Some(write.path()),
            Ok(Request::Multi(writes)) => writes.first().map(Write::path),
            _ => None,
        };
        tally.note_request(path.and_then(|it| it.as_deref()), &connection.identity);
    }

    /// Handles what ZooKeeper answers ahead of earlier requests, and says whether this was such.
    fn out_of_line(
        &mut self,
        connection: &mut Connection,
        header: RequestHeader,
        decoded: &Decoded<'_>,
        now: Moment,
    ) -> bool {
        let RequestHeader { xid, opcode } = header;
        let mut refuse = |zxid, error, why: std::fmt::Arguments<'_>| {
            connection.refuse(xid, zxid, error);
            connection.close_because(why, now);
        };
        match decoded {
            Err(error @ DecodeError::UnknownOpCode(_)) => {
                refuse(Zxid::NONE, ErrorCode::Unimplemented, format_args!("{error}"));
            }
            Err(error) if opcode == OpCode::Auth.code() || opcode == OpCode::Sasl.code() => {
                let why = format_args!("its credentials are malformed: {error}");
                connection.close_because(why, now);
            }
            Ok(Request::Auth { scheme, credential }) => {
                let is_proved =
                    self.authenticator.authenticate(connection, xid, scheme, *credential, now);
                self.counters.counts.add(Count::FailedAuthentications, (!is_proved).into());
            }
            Ok(Request::Sasl { token }) => {
                let is_sound =
                    self.authenticator.sasl(connection, xid, token.unwrap_or_default(), now);
                self.counters.counts.add(Count::FailedAuthentications, (!is_sound).into());
            }
            _ => return !self.authenticator.meets_requirement(connection, xid, now),
        }
        self.outbox.identity_changed();
        connection.count_sent();
        true
    }

    pub fn resume_login(
        &mut self,
        connection: &mut Connection,
        taken: ringkeeper_sasl::Taken,
        now: Moment,
    ) {
        let Some(Login::Away { xid }) =
            connection.login.take().filter(|_| connection.takes_requests())
        else {
            return;
        };
        let is_sound = self.authenticator.answer(connection, xid, taken, now);
        self.counters.counts.add(Count::FailedAuthentications, (!is_sound).into());
        self.outbox.identity_changed();
        self.take_input(connection, &[], now);
    }

    pub fn answer_pending(&mut self, connection: &mut Connection, position: usize, now: Moment) {
        let Some(mut pending) = connection.take_pending(position) else { return };
        let Some((frame, identity)) = pending.waiting.take() else { return };
        let mut reader = Reader::new(&frame);
        let header = RequestHeader::decode(&mut reader);
        let decoded = header.and_then(|header| Request::decode(header.opcode, &mut reader));
        self.answer(Asker { connection, xid: pending.xid, who: &identity, now }, &pending, decoded);
        self.counters.reads.record_time(now - pending.received_at);
    }

    /// Answers the pings that were read ahead, out of their turn.
    pub fn answer_unread_pings(&mut self, connection: &mut Connection, now: Moment) {
        for _ in 0..connection.input.remove_pings(self.max_frame_bytes) {
            connection.reply(xid::PING, self.replica.zxid, |_| ());
            self.count_received(connection);
            connection.count_sent();
        }
        // The request that had to wait may have been one of them.
        self.take_input(connection, &[], now);
    }

    #[inline]
    fn answer(&mut self, asker: Asker<'_>, request: &Pending, decoded: Decoded<'_>) {
        let Asker { connection, xid, who, now } = asker;
        let outcome = match &decoded {
            Ok(request @ Request::Read(read)) if virtual_children::concerns(read) => {
                connection.uses_grants |= read.opcode == OpCode::Exists;
                let may_grant = self.sessions.may_grant(connection, now);
                let asker = Asker { connection, xid, who, now };
                virtual_children::read(&mut self.replica, &self.board, asker, read, may_grant)
                    .unwrap_or_else(|| {
                        self.replica.serve(Asker { connection, xid, who, now }, request)
                    })
            }
            Ok(decoded) => self.replica.serve(Asker { connection, xid, who, now }, decoded),
            Err(_) => Err(ErrorCode::MarshallingError),
        };
        if let Err(error) = outcome {
            connection.refuse(xid, self.replica.zxid, error);
        }
        if connection.is_reply_too_large() {
            warn_of_large_reply(connection, &decoded);
        }
        self.count_reply(connection, request, now);
    }

    #[inline]
    fn count_received(&mut self, connection: &mut Connection) {
        connection.traffic.received += 1;
        self.counters.traffic.received += 1;
    }

    #[inline]
    fn count_reply(&mut self, connection: &mut Connection, request: &Pending, now: Moment) {
        let &Pending { xid, opcode, received_at, .. } = request;
        let (latency, bytes) = (now - received_at, connection.reply_bytes);
        let reply = LastReply { xid, opcode, zxid: self.replica.zxid, at: now, latency, bytes };
        connection.traffic.count_reply(reply);
        self.counters.traffic.count_reply(reply);
        self.counters.counts.add(Count::ReplyBytes, LENGTH_PREFIX + bytes);
    }
}

#[cold]
fn warn_of_large_reply(connection: &mut Connection, decoded: &Decoded<'_>) {
    match decoded {
        // Only rkcli asks for this.
        Ok(Request::Backup { .. }) => {}
        Ok(Request::Read(read)) => {
            let path = read.path.as_deref().unwrap_or_default();
            connection.warn_of_large_reply(format_args!("{:?} of {path:?}", read.opcode));
        }
        _ => connection.warn_of_large_reply(format_args!("a read of many nodes")),
    }
}

/// A multi goes even if it cannot be decoded, because it takes a zxid all the same.
fn goes_to_the_log(header: RequestHeader, decoded: &Decoded<'_>) -> bool {
    use Request::{CloseSession, Reconfig, Sync, Write};
    header.opcode == OpCode::Multi.code()
        || matches!(decoded, Ok(Write(_) | Sync { .. } | Reconfig { .. } | CloseSession))
}

fn complain_of_bad_bytes(connection: &mut Connection, opcode: i32, decoded: &Decoded<'_>) {
    // Decoding copies a string only to replace what is not UTF-8.
    let is_mangled = |path: &Text<'_>| matches!(path, Some(Cow::Owned(_)));
    let has_mangled_path = match decoded {
        Ok(Request::Read(read)) => is_mangled(&read.path),
        Ok(Request::Write(write)) => is_mangled(write.path()),
        Ok(Request::Multi(writes)) => writes.iter().any(|write| is_mangled(write.path())),
        Ok(Request::MultiRead(reads)) => reads.iter().any(|read| is_mangled(&read.path)),
        Ok(_) => false,
        Err(error) => {
            return connection.complain(format_args!("opcode {opcode} is malformed: {error}"));
        }
    };
    if has_mangled_path {
        connection.complain(format_args!("its path is not valid UTF-8"));
    }
}
