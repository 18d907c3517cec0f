//! Giving a connection its session, and knowing for how long it may keep that.

use std::ops::RangeInclusive;

use hashbrown::HashMap;
use rand::Rng;
use rand::rngs::StdRng;
use ringkeeper_protocol::records::PASSWORD_LENGTH;
use ringkeeper_protocol::{
    ConnectRequest, ConnectResponse, ErrorCode, Put, Reader, SessionId, Zxid,
};
use ringkeeper_storage::changes::Refusal;
use ringkeeper_storage::command::{ConnectionId, Handshake};
use sha2::{Digest, Sha256};

use super::connection::{Connection, Phase, Session};
use crate::config::Config;
use crate::messages::{Mode, Service};
use crate::report::shards::{Count, Counts};
use crate::time::Moment;

/// The sessions that are connected to this shard, and the lease under which they stay so.
pub(super) struct Sessions {
    connections: HashMap<SessionId, ConnectionId>,
    service: Service,
    /// A confirmation that has overtaken the feed.
    renewed_at: Moment,
    timeouts_ms: RangeInclusive<i32>,
    /// `None` unless local sessions are allowed.
    local_prefix: Option<u8>,
    /// Derives local sessions' passwords. The same on every shard, so any can resume one.
    secret: [u8; 16],
    rng: StdRng,
}

impl Sessions {
    pub fn new(config: &Config, secret: [u8; 16], rng: StdRng) -> Self {
        let rules = &config.clients;
        Sessions {
            connections: HashMap::new(),
            service: Service::at_start(config),
            renewed_at: Moment::START,
            timeouts_ms: rules.min_timeout_ms as i32..=rules.max_timeout_ms as i32,
            local_prefix: rules.local_sessions.then(|| config.me().session_prefix()),
            secret,
            rng,
        }
    }

    pub fn service(&self) -> Service {
        self.service
    }

    pub fn set_service(&mut self, service: Service) {
        self.service = service;
    }

    pub fn renew_lease(&mut self, confirmed_at: Moment) {
        self.renewed_at = self.renewed_at.max(confirmed_at);
    }

    /// The client pings every third of its timeout, so the leader cannot expire its session until
    /// two thirds after the last moment that it knows of. Closing at half warns the client first.
    pub fn cut_off_at(&self, session: &Session) -> Moment {
        let confirmed_at = self.service.confirmed_at.max(self.renewed_at).max(session.asked_at);
        session.generation.map_or(Moment::NEVER, |_| confirmed_at + session.timeout / 2)
    }

    /// An early grant is in no log, so only the lease shows that its session has not expired.
    pub fn may_grant(&self, connection: &Connection, now: Moment) -> bool {
        let is_confirmed = |it: &Session| it.generation.is_some() && now < self.cut_off_at(it);
        self.service.mode != Mode::ReadOnly && connection.session().is_some_and(is_confirmed)
    }

    pub fn connection_of(&self, session: SessionId) -> Option<ConnectionId> {
        self.connections.get(&session).copied()
    }

    pub fn adopt(&mut self, session: SessionId, connection: ConnectionId) {
        self.connections.insert(session, connection);
    }

    pub fn detach(&mut self, session: SessionId) {
        self.connections.remove(&session);
    }

    /// Returns what to log, unless the handshake has been answered here. Even `lastZxidSeen` is
    /// judged in the log, so that a member a moment behind the last one turns nobody away.
    pub fn handshake(
        &mut self,
        connection: &mut Connection,
        frame: &[u8],
        zxid: Zxid,
        counts: &mut Counts,
        now: Moment,
    ) -> Option<Handshake> {
        let request = ConnectRequest::decode(&mut Reader::new(frame));
        let refuse = |error: &_| {
            connection.close_because(format_args!("its handshake is malformed: {error}"), now)
        };
        let request = request.inspect_err(refuse).ok()?;
        counts.add(Count::Handshakes, 1);
        counts.add(Count::Resumptions, (request.session != SessionId::NONE).into());
        let mut reply = ConnectResponse {
            timeout_ms: request
                .timeout_ms
                .clamp(*self.timeouts_ms.start(), *self.timeouts_ms.end()),
            session: request.session,
            password: request.password.try_into().unwrap_or_default(),
            read_only: request.read_only.map(|_| self.service.mode == Mode::ReadOnly),
        };
        if self.service.mode == Mode::ReadOnly && request.read_only == Some(true) {
            self.open_local(connection, &request, reply, zxid, now);
            return None;
        } else if self.service.mode != Mode::Up {
            counts.add(Count::HandshakesWhileDown, 1);
            tracing::debug!("refused {connection}: this member has no quorum");
            connection.close(now);
            return None;
        }
        let mut password = request.password;
        if request.session == SessionId::NONE {
            reply.password = self.rng.r#gen();
            password = &reply.password;
        }
        let handshake = Handshake {
            connection: connection.id,
            session: request.session,
            password: Sha256::digest(password).into(),
            timeout_ms: reply.timeout_ms as u32,
            last_zxid_seen: request.last_zxid_seen,
            nonce: self.rng.r#gen(),
        };
        connection.phase = Phase::Connecting { reply, since: now };
        Some(handshake)
    }

    /// The log has given the connection this session.
    pub fn attach(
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
            return connection.close_because(why, now);
        }
        self.connections.insert(id, connection.id);
        open(connection, &reply, session);
    }

    /// A local session owns nothing, so it needs no record: its password follows from its id.
    fn open_local(
        &mut self,
        connection: &mut Connection,
        request: &ConnectRequest<'_>,
        mut reply: ConnectResponse,
        zxid: Zxid,
        now: Moment,
    ) {
        let is_new = request.session == SessionId::NONE;
        if request.last_zxid_seen > zxid {
            return turn_away_as_ahead(connection, zxid, now);
        }
        if is_new {
            let Some(prefix) = self.local_prefix else {
                connection.refuse(0, zxid, ErrorCode::NotReadOnly);
                let why =
                    format_args!("a session in read-only mode needs localSessionsEnabled=true");
                return connection.close_because(why, now);
            };
            reply.session =
                SessionId((u64::from(prefix) << 56 | self.rng.gen_range(1..1 << 56)) as i64);
        }
        let digest =
            Sha256::new_with_prefix(self.secret).chain_update(reply.session.0.to_be_bytes());
        reply.password.copy_from_slice(&digest.finalize()[..PASSWORD_LENGTH]);
        if !is_new && request.password != reply.password {
            // Perhaps a session of the cluster's, and only a quorum can say whether that lives.
            return connection.close(now);
        }
        open(connection, &reply, Session::new(&reply, None, now));
    }
}

fn open(connection: &mut Connection, reply: &ConnectResponse, session: Session) {
    connection.phase = Phase::Open(session);
    connection.output.bytes().put_frame(|out| reply.encode(out));
    connection.count_sent();
    tracing::debug!("{connection} is connected, with a timeout of {} ms", reply.timeout_ms);
}

/// The log has refused the connection its session.
pub(super) fn turn_away(connection: &mut Connection, why: Refusal, zxid: Zxid, now: Moment) {
    let Phase::Connecting { reply, .. } = &connection.phase else { return };
    if why == Refusal::AheadOfServer {
        return turn_away_as_ahead(connection, zxid, now);
    }
    tracing::info!(
        "{connection} cannot resume session {}: it has ended, or the password is wrong",
        reply.session
    );
    let expired = ConnectResponse { read_only: reply.read_only, ..ConnectResponse::default() };
    connection.output.bytes().put_frame(|out| expired.encode(out));
    connection.count_sent();
    connection.close(now);
}

fn turn_away_as_ahead(connection: &mut Connection, zxid: Zxid, now: Moment) {
    let why = format_args!(
        "it has seen a zxid later than this server's {zxid}; it belongs to another cluster, \
             or this one has lost data and the client must be restarted"
    );
    connection.close_because(why, now);
}
