//! Giving a connection its session.

use rand::Rng;
use ringkeeper_protocol::records::PASSWORD_LENGTH;
use ringkeeper_protocol::{ConnectRequest, ConnectResponse, ErrorCode, Put, Reader, SessionId};
use ringkeeper_storage::changes::Refusal;
use ringkeeper_storage::command::Handshake;
use sha2::{Digest, Sha256};

use super::Common;
use super::connection::{Connection, Phase, Session};
use super::requests::Taken;
use crate::messages::Mode;
use crate::time::Moment;

impl Common {
    pub(super) fn handshake(
        &mut self,
        connection: &mut Connection,
        frame: &[u8],
        now: Moment,
    ) -> Taken {
        let request = match ConnectRequest::decode(&mut Reader::new(frame)) {
            Ok(request) => request,
            Err(error) => {
                self.close_because(
                    connection,
                    format_args!("its handshake is malformed: {error}"),
                    now,
                );
                return Taken::Yes;
            }
        };
        let (min, max) = (self.rules.min_timeout_ms as i32, self.rules.max_timeout_ms as i32);
        let reply = ConnectResponse {
            timeout_ms: request.timeout_ms.clamp(min, max),
            session: request.session,
            password: request.password.try_into().unwrap_or_default(),
            read_only: request.read_only.map(|_| self.service.mode == Mode::ReadOnly),
        };
        let mode = self.service.mode;
        match mode {
            Mode::Up if !self.admit(connection) => return Taken::Later,
            Mode::Up => self.submit_handshake(connection, &request, reply, now),
            Mode::ReadOnly if request.read_only == Some(true) => {
                self.open_local(connection, &request, reply, now);
            }
            Mode::ReadOnly | Mode::Down => {
                tracing::debug!("refused {connection}: this member has no quorum");
                self.close(connection, now);
            }
        }
        Taken::Yes
    }

    /// Even `lastZxidSeen` is judged in the log, so that a member a moment behind the one that
    /// the client left does not turn it away.
    fn submit_handshake(
        &mut self,
        connection: &mut Connection,
        request: &ConnectRequest<'_>,
        mut reply: ConnectResponse,
        now: Moment,
    ) {
        let mut password = request.password;
        if request.session == SessionId::NONE {
            reply.password = self.rng.r#gen();
            password = &reply.password;
        }
        self.outbox.handshake(Handshake {
            connection: connection.id,
            session: request.session.0,
            password: Sha256::digest(password).into(),
            timeout_ms: reply.timeout_ms as u32,
            last_zxid_seen: request.last_zxid_seen.0,
            nonce: self.rng.r#gen(),
        });
        connection.phase = Phase::Connecting { reply, since: now };
    }

    pub(super) fn attach(
        &mut self,
        connection: &mut Connection,
        id: SessionId,
        generation: u64,
        now: Moment,
    ) {
        let Phase::Connecting { reply, since } = &connection.phase else { return };
        let (reply, since) = (ConnectResponse { session: id, ..reply.clone() }, *since);
        let session = Session::new(&reply, Some(generation), since);
        // A renewed lease would not show that the session has ended in a change yet to come.
        if now >= self.service.confirmed_at.max(since) + session.timeout / 2 {
            let why = format_args!("this member took half the session's timeout to answer it");
            return self.close_because(connection, why, now);
        }
        self.by_session.insert(id, connection.id);
        self.open(connection, &reply, session, now);
    }

    fn open(
        &mut self,
        connection: &mut Connection,
        reply: &ConnectResponse,
        session: Session,
        now: Moment,
    ) {
        connection.phase = Phase::Open(session);
        self.touch(connection, now);
        connection.output.bytes().put_frame(|out| reply.encode(out));
        self.count_sent(connection);
        tracing::debug!("{connection} is connected, with a timeout of {} ms", reply.timeout_ms);
    }

    pub(super) fn turn_away(&mut self, connection: &mut Connection, why: Refusal, now: Moment) {
        let Phase::Connecting { reply, .. } = &connection.phase else { return };
        if why == Refusal::AheadOfServer {
            return self.turn_away_as_ahead(connection, now);
        }
        tracing::info!(
            "{connection} cannot resume session {}: it has ended, or the password is wrong",
            reply.session
        );
        let expired = ConnectResponse { read_only: reply.read_only, ..ConnectResponse::default() };
        connection.output.bytes().put_frame(|out| expired.encode(out));
        self.count_sent(connection);
        self.close(connection, now);
    }

    fn turn_away_as_ahead(&mut self, connection: &mut Connection, now: Moment) {
        let zxid = self.zxid;
        let why = format_args!(
            "it has seen a zxid later than this server's {zxid}; it belongs to another cluster, \
             or this one has lost data and the client must be restarted"
        );
        self.close_because(connection, why, now);
    }

    /// A local session owns nothing, so it needs no record: its password follows from its id.
    fn open_local(
        &mut self,
        connection: &mut Connection,
        request: &ConnectRequest<'_>,
        mut reply: ConnectResponse,
        now: Moment,
    ) {
        let is_new = request.session == SessionId::NONE;
        if request.last_zxid_seen > self.zxid {
            return self.turn_away_as_ahead(connection, now);
        }
        if is_new && !self.rules.local_sessions {
            connection.refuse(0, self.zxid, ErrorCode::NotReadOnly);
            let why = format_args!("a session in read-only mode needs localSessionsEnabled=true");
            return self.close_because(connection, why, now);
        }
        if is_new {
            let member = u64::from(self.outbox.origin().member.0);
            reply.session = SessionId((member << 56 | self.rng.gen_range(1..1 << 56)) as i64);
        }
        let digest =
            Sha256::new_with_prefix(self.secret).chain_update(reply.session.0.to_be_bytes());
        reply.password.copy_from_slice(&digest.finalize()[..PASSWORD_LENGTH]);
        if !is_new && request.password != reply.password {
            // Perhaps a session of the cluster's, and only a quorum can say whether that lives.
            return self.close(connection, now);
        }
        self.open(connection, &reply, Session::new(&reply, None, now), now);
    }
}
