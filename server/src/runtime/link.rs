//! One TCP connection between two members: a preamble each way, then checked frames.

use std::io::{self, ErrorKind, Read};
use std::net::SocketAddr;

use mio::net::TcpStream;
use ringkeeper_storage::archive;
use ringkeeper_storage::membership::MemberId;

use super::preamble::{Call, Preamble};
use super::transport::Transport;
use crate::sequencer::peer_message::PeerMessage;
use crate::time::Moment;

/// The payload's length, then its checksum.
const FRAME_HEADER: usize = 8;
/// A payload's first byte names its family of messages. A member skips the families that it does
/// not know, so a release that adds one can be rolled out one member at a time.
const PEER_MESSAGES: u8 = 0;
/// Above the largest request that `jute.maxbuffer` can allow.
const MAX_FRAME_BYTES: usize = 256 << 20;
/// Past this the link is closed. Whatever it held is sent again on the next.
const MAX_UNSENT_BYTES: usize = 512 << 20;
const KEPT_CAPACITY: usize = 1 << 20;

/// Why a link ends.
#[derive(Debug, thiserror::Error)]
pub enum Broken {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("{0}")]
    Refused(String),
    /// Nothing is wrong, but this connection will not be the link.
    #[error("it was only a knock")]
    Needless,
}

pub struct Link {
    pub stream: TcpStream,
    pub transport: Transport,
    pub address: SocketAddr,
    /// Known from the start on a link that we dialled.
    pub member: Option<MemberId>,
    /// What we said on a link that we dialled.
    pub call: Option<Call>,
    pub is_established: bool,
    pub listed_at: Moment,
    pub is_readable: bool,
    pub is_ending: bool,
    pub is_blocked: bool,
    pub heard_at: Moment,
    pub sent_at: Moment,
    input: Vec<u8>,
    used: usize,
    output: Vec<u8>,
    sent: usize,
}

fn le_u32(bytes: &[u8]) -> u32 {
    bytes.first_chunk().copied().map_or(0, u32::from_le_bytes)
}

impl Link {
    pub fn new(
        stream: TcpStream,
        transport: Transport,
        address: SocketAddr,
        dialled: Option<(MemberId, Call)>,
        now: Moment,
    ) -> Self {
        let (is_established, is_readable, is_ending, is_blocked) = Default::default();
        let (input, used, output, sent) = Default::default();
        let (member, call) = dialled.unzip();
        Link {
            stream,
            transport,
            address,
            member,
            call,
            is_established,
            listed_at: now,
            is_readable,
            is_ending,
            is_blocked,
            heard_at: now,
            sent_at: now,
            input,
            used,
            output,
            sent,
        }
    }

    pub fn put_preamble(&mut self, preamble: Preamble) {
        preamble.encode(&mut self.output);
    }

    pub fn take_preamble(&mut self) -> Result<Option<Preamble>, Broken> {
        let (preamble, length) = Preamble::decode(&self.input).map_err(Broken::Refused)?.unzip();
        self.used = length.unwrap_or(0);
        Ok(preamble)
    }

    pub fn put_message(&mut self, message: &PeerMessage) {
        let start = self.output.len();
        self.put_keep_alive();
        self.output.push(PEER_MESSAGES);
        self.output = archive::append(message, std::mem::take(&mut self.output));
        let (header, payload) = self.output[start..].split_at_mut(FRAME_HEADER);
        header.copy_from_slice(
            [payload.len() as u32, crc32c::crc32c(payload)].map(u32::to_le_bytes).as_flattened(),
        );
    }

    /// An empty frame.
    pub fn put_keep_alive(&mut self) {
        self.output.extend([0; FRAME_HEADER]);
    }

    pub fn take_message(&mut self) -> Result<Option<PeerMessage>, Broken> {
        while let Some((header, rest)) = self.input[self.used..].split_at_checked(FRAME_HEADER) {
            let length = le_u32(header) as usize;
            if length > MAX_FRAME_BYTES {
                return Err(Broken::Refused(format!("it sent a frame of {length} bytes")));
            }
            let Some(payload) = rest.get(..length) else { break };
            if crc32c::crc32c(payload) != le_u32(&header[4..]) {
                return Err(Broken::Refused(
                    "it sent a frame with a wrong checksum; check the network".into(),
                ));
            }
            self.used += FRAME_HEADER + length;
            if let [PEER_MESSAGES, message @ ..] = payload {
                return archive::decode(message)
                    .map(Some)
                    .map_err(|error| Broken::Refused(error.to_string()));
            }
        }
        Ok(None)
    }

    /// Reads once, by way of `buffer`.
    pub fn read(&mut self, buffer: &mut [u8], now: Moment) -> Result<(), Broken> {
        self.input.drain(..std::mem::take(&mut self.used));
        if self.input.is_empty() {
            self.input.shrink_to(KEPT_CAPACITY);
        }
        match self.stream.read(buffer) {
            Ok(0) => {
                return Err(
                    io::Error::new(ErrorKind::UnexpectedEof, "it closed the connection").into()
                );
            }
            Ok(count) => {
                let decoded =
                    self.transport.decode(&mut self.stream, &buffer[..count], &mut self.input);
                decoded.map_err(|error| Broken::Refused(error.to_string()))?;
                (self.is_readable, self.heard_at) = (count == buffer.len() || self.is_ending, now);
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => self.is_readable = false,
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    fn write_all(&mut self, now: Moment) -> io::Result<()> {
        while self.sent < self.output.len() {
            self.sent += self.transport.write(&mut self.stream, &self.output[self.sent..])?;
            self.sent_at = now;
        }
        self.transport.flush(&mut self.stream)
    }

    pub fn flush(&mut self, now: Moment) -> Result<(), Broken> {
        if !self.is_blocked {
            match self.write_all(now) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.is_blocked = true,
                outcome => outcome?,
            }
        }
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
