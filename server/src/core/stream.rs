//! A connection to a client or a peer: a socket, what is known of its readiness, and perhaps TLS.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use ringkeeper_tls::{Context, Peer, Tunnel};

use crate::config::Tls;
use crate::io::{Readiness, Socket};

/// Whether a stream speaks TLS.
enum Security {
    Plain,
    /// Nothing has arrived yet. On a unified port, the first byte will tell which it is.
    Expected {
        context: Arc<Context>,
        allows_plain: bool,
    },
    Secure(Box<Tunnel>),
}

/// Why a stream gives no more.
#[derive(Debug, thiserror::Error)]
pub(super) enum End {
    #[error("it closed the connection")]
    Closed,
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("{0}")]
    Tls(io::Error),
}

/// Room for one read, which all of a core's clients or peers share.
pub(super) struct ReadBuffer {
    wire: Box<[u8]>,
    decrypted: Vec<u8>,
}

impl ReadBuffer {
    pub fn new(bytes: usize) -> Self {
        ReadBuffer { wire: vec![0; bytes].into(), decrypted: Vec::new() }
    }
}

/// Readiness is reported only when it rises, so it is remembered here until it is used up.
pub(super) struct Stream<S> {
    socket: S,
    security: Security,
    is_readable: bool,
    /// The kernel has seen the other side's end, which a short read does not reveal.
    is_ending: bool,
    is_blocked: bool,
}

impl<S: Socket> Stream<S> {
    pub fn accepted(socket: S, tls: Option<&Tls>, allows_plain: bool) -> Self {
        let expect = |tls: &Tls| Security::Expected { context: tls.context.clone(), allows_plain };
        Stream { security: tls.map_or(Security::Plain, expect), ..Stream::dialled(socket, None) }
    }

    pub fn dialled(socket: S, tunnel: Option<Tunnel>) -> Self {
        let security = tunnel.map_or(Security::Plain, |tunnel| Security::Secure(tunnel.into()));
        Stream { socket, security, is_readable: false, is_ending: false, is_blocked: false }
    }

    /// For [`Self::dialled`] on another core, whose poller then reports its readiness afresh.
    pub fn into_parts(self) -> (S, Option<Tunnel>) {
        (
            self.socket,
            if let Security::Secure(tunnel) = self.security { Some(*tunnel) } else { None },
        )
    }

    pub fn socket(&mut self) -> &mut S {
        &mut self.socket
    }

    pub fn is_plain(&self) -> bool {
        matches!(self.security, Security::Plain)
    }

    /// Whether the next input may cost a signature.
    #[inline]
    pub fn is_handshaking(&self) -> bool {
        match &self.security {
            Security::Plain => false,
            Security::Expected { .. } => true,
            Security::Secure(tunnel) => tunnel.is_handshaking(),
        }
    }

    pub fn certificate(&self) -> Option<Peer> {
        if let Security::Secure(tunnel) = &self.security { tunnel.peer() } else { None }
    }

    pub fn is_readable(&self) -> bool {
        self.is_readable
    }

    pub fn is_blocked(&self) -> bool {
        self.is_blocked
    }

    /// Lets the next write try the socket, although it was full.
    pub fn unblock(&mut self) {
        self.is_blocked = false;
    }

    pub fn note(&mut self, readiness: Readiness) {
        self.is_ending |= readiness.is_ending;
        self.is_readable |= readiness.is_readable || self.is_ending;
        self.is_blocked &= !readiness.is_writable;
    }

    /// Reads once. Returns `None` if nothing had arrived, and no bytes for a step of a handshake.
    #[inline]
    pub fn read<'a>(&mut self, buffer: &'a mut ReadBuffer) -> Result<Option<&'a [u8]>, End> {
        self.is_readable = false;
        let wire = match &self.security {
            Security::Secure(tunnel) if tunnel.has_ended() => return Err(End::Closed),
            _ => match self.socket.read(&mut buffer.wire) {
                Ok(0) => return Err(End::Closed),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                count => &buffer.wire[..count?],
            },
        };
        // A short read has emptied the socket, which saves the call that would say so.
        self.is_readable = wire.len() == buffer.wire.len() || self.is_ending;
        if let Security::Expected { context, allows_plain } = &self.security {
            self.security = match *allows_plain && !ringkeeper_tls::is_handshake(wire) {
                true => Security::Plain,
                false => Security::Secure(context.accept().map_err(End::Tls)?.into()),
            };
        }
        let Security::Secure(tunnel) = &mut self.security else { return Ok(Some(wire)) };
        buffer.decrypted.clear();
        let outcome = tunnel.decrypt(wire, &mut buffer.decrypted).map_err(End::Tls);
        self.is_readable |= tunnel.has_ended();
        // The alert is a courtesy, so it gets one try.
        outcome.inspect_err(|_| drop(tunnel.flush(&mut self.socket)))?;
        Ok(Some(&buffer.decrypted))
    }

    /// Returns how many bytes it has taken, which is 0 if it is blocked. [`Self::flush`] must follow.
    #[inline]
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let outcome = match &mut self.security {
            _ if self.is_blocked || bytes.is_empty() => return Ok(0),
            Security::Plain => self.socket.write(bytes),
            Security::Secure(tunnel) => tunnel.write(&mut self.socket, bytes),
            Security::Expected { .. } => Err(ErrorKind::NotConnected.into()),
        };
        outcome.or_else(|error| self.block_on(error).map(|()| 0))
    }

    /// Sends what TLS holds, as far as the socket takes it.
    #[inline]
    pub fn flush(&mut self) -> io::Result<()> {
        match &mut self.security {
            Security::Secure(tunnel) if !self.is_blocked => {
                tunnel.flush(&mut self.socket).or_else(|error| self.block_on(error))
            }
            _ => Ok(()),
        }
    }

    fn block_on(&mut self, error: io::Error) -> io::Result<()> {
        self.is_blocked = error.kind() == ErrorKind::WouldBlock;
        if self.is_blocked { Ok(()) } else { Err(error) }
    }

    /// Ends the sending half. Returns false if TLS must first send what it holds.
    pub fn finish(&mut self) -> io::Result<bool> {
        if let Security::Secure(tunnel) = &mut self.security {
            tunnel.finish();
            self.flush()?;
        }
        let is_sent = !self.is_blocked || self.is_plain();
        Ok(is_sent.then(|| self.socket.finish()).is_some())
    }
}
