//! One connection between two members: a preamble each way, perhaps a login, then checked frames.

use std::net::SocketAddr;

use ringkeeper_protocol::Put;
use ringkeeper_protocol::wire::split_frame;
use ringkeeper_sasl::{Exchange, MAX_TOKEN_BYTES};
use ringkeeper_storage::membership::MemberId;

use super::stream::{End, ReadBuffer, Stream};
use crate::cluster::codec;
use crate::cluster::message::PeerMessage;
use crate::cluster::preamble::{Call, Preamble};
use crate::io::Socket;
use crate::time::Moment;

/// Past this the link is closed. Whatever it held is sent again on the next.
const MAX_UNSENT_BYTES: usize = 512 << 20;
const KEPT_CAPACITY: usize = 1 << 20;

/// Why a link ends.
#[derive(Debug, thiserror::Error)]
pub(super) enum Broken {
    /// By the other end, or by the network.
    #[error("{0}")]
    Lost(End),
    #[error("{0}")]
    Refused(String),
    /// Nothing is wrong, but this connection will not be the link.
    #[error("it was only a knock")]
    Needless,
}

impl From<End> for Broken {
    fn from(end: End) -> Self {
        if let End::Tls(why) = end { Broken::Refused(why.to_string()) } else { Broken::Lost(end) }
    }
}

/// Who is at the other end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Party {
    /// It has called, and has not proved who it is.
    Stranger,
    /// We have made this call, and await the answer.
    Dialled(MemberId, Call),
    Member(MemberId),
}

/// How far the two ends have come in proving themselves by SASL.
pub(super) enum Login {
    NotBegun,
    AwaitsToken(Box<dyn Exchange>),
    /// Another thread has the step with this number.
    Away(u64),
    Done,
}

impl Login {
    pub fn is_under_way(&self) -> bool {
        matches!(self, Login::AwaitsToken(_) | Login::Away(_))
    }
}

/// A stream with its unread and unsent bytes.
pub(super) struct Link<S> {
    pub stream: Stream<S>,
    pub address: SocketAddr,
    pub party: Party,
    pub login: Login,
    /// What a stranger said first. It is answered once the stranger has logged in.
    pub held_call: Option<Preamble>,
    /// When its member was last seen to be listed.
    pub listed_at: Moment,
    pub heard_at: Moment,
    pub sent_at: Moment,
    input: Vec<u8>,
    used: usize,
    output: Vec<u8>,
    sent: usize,
}

impl<S: Socket> Link<S> {
    pub fn new(stream: Stream<S>, address: SocketAddr, party: Party, now: Moment) -> Self {
        let ([listed_at, heard_at, sent_at], (input, used, output, sent)) =
            ([now; 3], Default::default());
        let (login, held_call) = (Login::NotBegun, None);
        Link {
            stream,
            address,
            party,
            login,
            held_call,
            listed_at,
            heard_at,
            sent_at,
            input,
            used,
            output,
            sent,
        }
    }

    /// The member that it leads to, or is meant to.
    pub fn member(&self) -> Option<MemberId> {
        match self.party {
            Party::Stranger => None,
            Party::Dialled(member, _) | Party::Member(member) => Some(member),
        }
    }

    pub fn output(&mut self) -> &mut Vec<u8> {
        &mut self.output
    }

    pub fn take_preamble(&mut self) -> Result<Option<Preamble>, Broken> {
        let (preamble, length) =
            Preamble::decode(&self.input[self.used..]).map_err(Broken::Refused)?.unzip();
        self.used += length.unwrap_or(0);
        Ok(preamble)
    }

    pub fn put_token(&mut self, token: &[u8]) {
        self.output.put_buffer(Some(token));
    }

    pub fn take_token(&mut self) -> Result<Option<Vec<u8>>, Broken> {
        let too_long = |_| Broken::Refused("its SASL token is over 64 KiB".into());
        let split = split_frame(&self.input[self.used..], MAX_TOKEN_BYTES).map_err(too_long)?;
        let Some((token, rest)) = split else { return Ok(None) };
        self.used = self.input.len() - rest.len();
        Ok(Some(token.into()))
    }

    /// While a step of its login is away, input would only pile up.
    pub fn wants_reading(&self) -> bool {
        self.stream.is_readable() && !matches!(self.login, Login::Away(_))
    }

    pub fn take_message(&mut self) -> Result<Option<PeerMessage>, Broken> {
        let mut rest = &self.input[self.used..];
        let message = codec::take_message(&mut rest).map_err(Broken::Refused);
        self.used = self.input.len() - rest.len();
        message
    }

    /// Reads once, by way of `buffer`.
    pub fn read(&mut self, buffer: &mut ReadBuffer, now: Moment) -> Result<(), Broken> {
        self.input.drain(..std::mem::take(&mut self.used));
        if self.input.is_empty() {
            self.input.shrink_to(KEPT_CAPACITY);
        }
        if let Some(bytes) = self.stream.read(buffer)? {
            self.input.extend_from_slice(bytes);
            self.heard_at = now;
        }
        Ok(())
    }

    pub fn flush(&mut self, now: Moment) -> Result<(), Broken> {
        while let count @ 1.. = self.stream.write(&self.output[self.sent..]).map_err(End::Io)? {
            (self.sent, self.sent_at) = (self.sent + count, now);
        }
        self.stream.flush().map_err(End::Io)?;
        // Only when it moves no more than was sent, so that a long backlog is not copied often.
        if self.sent != 0 && self.sent >= self.output.len() / 2 {
            self.output.drain(..std::mem::take(&mut self.sent));
            self.output.shrink_to(KEPT_CAPACITY.max(2 * self.output.len()));
        }
        if self.output.len() - self.sent > MAX_UNSENT_BYTES {
            return Err(Broken::Refused("it has left over 512 MiB unread".into()));
        }
        Ok(())
    }
}
