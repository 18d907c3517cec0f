//! From a connection's bytes to requests: answered at once, put in line, or sent to the log.

use std::borrow::Cow;
use std::rc::Rc;

use ringkeeper_protocol::codes::xid;
use ringkeeper_protocol::wire::{LENGTH_PREFIX, split_frame};
use ringkeeper_protocol::{
    DecodeError, ErrorCode, OpCode, Reader, Request, RequestHeader, Text, Zxid,
};
use ringkeeper_storage::access::Identity;

use super::Common;
use super::connection::{Connection, Pending, Phase};
use super::input::{Pause, is_ping};
use super::report::LastReply;
use crate::time::Moment;
use crate::words::Question;

/// A handshake record, and its major version.
const TLS_HELLO: [u8; 2] = [0x16, 3];

/// Whether a frame was taken, or must be offered again later.
#[derive(PartialEq, Eq)]
pub(super) enum Taken {
    Yes,
    Later,
}

type Decoded<'a> = Result<Request<'a>, DecodeError>;

impl Common {
    /// Takes as many requests as it can from the connection's buffered input, then `arrived`.
    pub(super) fn take_input(&mut self, connection: &mut Connection, arrived: &[u8], now: Moment) {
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
        if !matches!(connection.phase, Phase::Closing { .. } | Phase::Dropped | Phase::Word) {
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
                connection.note_loss("the client hung up");
                self.close(connection, now);
            }
            left => {
                let why = format_args!("it hung up in the middle of a frame, {left} bytes in");
                self.close_because(connection, why, now);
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
                (connection.traffic.received, self.traffic.received) =
                    (1, self.traffic.received + 1);
                self.questions.push((connection.id, question));
            }
            return 0;
        }
        let mut used = 0;
        while !matches!(connection.phase, Phase::Closing { .. } | Phase::Dropped | Phase::Word) {
            let frame = match split_frame(&input[used..], self.rules.max_frame_bytes) {
                Ok(Some((frame, _))) => frame,
                Ok(None) => break,
                Err(_) if connection.traffic.received == 0 && input.starts_with(&TLS_HELLO) => {
                    let why = format_args!("it speaks TLS; point it at secureClientPort");
                    self.close_because(connection, why, now);
                    break;
                }
                Err(error) => {
                    self.close_because(connection, format_args!("{error}"), now);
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
            connection.traffic.received += 1;
            self.traffic.received += 1;
            used += LENGTH_PREFIX + frame.len();
        }
        used
    }

    /// Whether the log has room. If not, the connection is tried again when it has.
    pub(super) fn admit(&mut self, connection: &mut Connection) -> bool {
        let admitted = self.outbox.admits();
        if !admitted && !std::mem::replace(&mut connection.queued.for_admission, true) {
            self.awaiting_admission.push_back(connection.id);
        }
        admitted
    }

    fn request(&mut self, connection: &mut Connection, frame: &[u8], now: Moment) -> Taken {
        let mut reader = Reader::new(frame);
        let Ok(header) = RequestHeader::decode(&mut reader) else {
            let why = format_args!("a frame of {} bytes is too short for a header", frame.len());
            self.close_because(connection, why, now);
            return Taken::Yes;
        };
        let decoded = Request::decode(header.opcode, &mut reader);
        if self.out_of_line(connection, header, &decoded, now) {
            return Taken::Yes;
        }
        complain_of_bad_bytes(connection, header, &decoded);
        let RequestHeader { xid, opcode } = header;
        let mut pending =
            Pending { xid, opcode, received_at: now, size: frame.len(), waiting: None };
        let is_local = connection.session().is_some_and(|session| session.generation.is_none());
        if goes_to_the_log(header, &decoded) && !is_local {
            if !self.admit(connection) {
                return Taken::Later;
            }
            if let Phase::Open(session) = &mut connection.phase
                && opcode == OpCode::CloseSession.code()
            {
                session.is_ending = true;
                self.outbox.add_work(self.tree.ephemeral_totals(session.id).1);
            }
            self.outbox.request(connection, frame, opcode == OpCode::Reconfig.code());
            connection.push_pending(pending);
        } else if connection.pending().is_empty() {
            let identity = Rc::clone(&connection.identity);
            self.answer(connection, &pending, decoded, &identity, now);
            self.untimed_reads += 1;
        } else {
            pending.waiting = Some((frame.into(), Rc::clone(&connection.identity)));
            connection.push_pending(pending);
        }
        Taken::Yes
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
            self.close_because(connection, why, now);
        };
        match decoded {
            Err(error @ DecodeError::UnknownOpCode(_)) => {
                refuse(Zxid::NONE, ErrorCode::Unimplemented, format_args!("{error}"));
            }
            Err(error) if opcode == OpCode::Auth.code() || opcode == OpCode::Sasl.code() => {
                let why = format_args!("its credentials are malformed: {error}");
                self.close_because(connection, why, now);
            }
            Ok(Request::Auth { scheme, credential }) => {
                self.authenticate(connection, xid, scheme, *credential, now);
            }
            Ok(Request::Sasl { token }) => {
                self.sasl(connection, xid, token.unwrap_or_default(), now)
            }
            _ => return !self.meets_auth_requirement(connection, xid, now),
        }
        self.count_sent(connection);
        true
    }

    /// Answers the requests that waited behind a write, up to the next write.
    pub(super) fn answer_waiting(&mut self, connection: &mut Connection, now: Moment) {
        while connection.pending().front().is_some_and(|next| next.waiting.is_some()) {
            self.answer_pending(connection, 0, now);
        }
    }

    pub(super) fn answer_pending(
        &mut self,
        connection: &mut Connection,
        position: usize,
        now: Moment,
    ) {
        let Some(mut pending) = connection.take_pending(position) else { return };
        let Some((frame, identity)) = pending.waiting.take() else { return };
        let mut reader = Reader::new(&frame);
        let header = RequestHeader::decode(&mut reader);
        let decoded = header.and_then(|header| Request::decode(header.opcode, &mut reader));
        self.answer(connection, &pending, decoded, &identity, now);
        self.timings.reads.record_time(now - pending.received_at);
    }

    /// Answers the pings that were read ahead, out of their turn.
    pub(super) fn answer_unread_pings(&mut self, connection: &mut Connection, now: Moment) {
        for _ in 0..connection.input.remove_pings(self.rules.max_frame_bytes) {
            connection.reply(xid::PING, self.zxid, |_| ());
            connection.traffic.received += 1;
            self.traffic.received += 1;
            self.count_sent(connection);
        }
        // The request that had to wait may have been one of them.
        self.take_input(connection, &[], now);
    }

    #[inline]
    fn answer(
        &mut self,
        connection: &mut Connection,
        request: &Pending,
        decoded: Decoded<'_>,
        identity: &Rc<Identity>,
        now: Moment,
    ) {
        let outcome = match &decoded {
            Ok(decoded) => self.serve(connection, request.xid, decoded, identity, now),
            Err(_) => Err(ErrorCode::MarshallingError),
        };
        if let Err(error) = outcome {
            connection.refuse(request.xid, self.zxid, error);
        }
        if connection.is_reply_too_large() {
            warn_of_large_reply(connection, &decoded);
        }
        self.count_reply(connection, request, now);
    }

    #[inline]
    pub(super) fn count_reply(
        &mut self,
        connection: &mut Connection,
        request: &Pending,
        now: Moment,
    ) {
        let &Pending { xid, opcode, received_at, .. } = request;
        let (latency, bytes) = (now - received_at, connection.reply_bytes);
        let reply = LastReply { xid, opcode, zxid: self.zxid, at: now, latency, bytes };
        connection.traffic.count_reply(reply);
        self.traffic.count_reply(reply);
    }

    /// Counts a frame that has no latency of its own.
    pub(super) fn count_sent(&mut self, connection: &mut Connection) {
        connection.traffic.sent += 1;
        self.traffic.sent += 1;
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

fn complain_of_bad_bytes(
    connection: &mut Connection,
    header: RequestHeader,
    decoded: &Decoded<'_>,
) {
    // Decoding copies a string only to replace what is not UTF-8.
    let is_mangled = |path: &Text<'_>| matches!(path, Some(Cow::Owned(_)));
    let has_mangled_path = match decoded {
        Ok(Request::Read(read)) => is_mangled(&read.path),
        Ok(Request::Write(write)) => is_mangled(write.path()),
        Ok(Request::Multi(writes)) => writes.iter().any(|write| is_mangled(write.path())),
        Ok(Request::MultiRead(reads)) => reads.iter().any(|read| is_mangled(&read.path)),
        Ok(_) => false,
        Err(error) => {
            let opcode = header.opcode;
            return connection.complain(format_args!("opcode {opcode} is malformed: {error}"));
        }
    };
    if has_mangled_path {
        connection.complain(format_args!("its path is not valid UTF-8"));
    }
}
