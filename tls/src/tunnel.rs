//! One TLS connection over a non-blocking socket.
//!
//! Its owner reads the socket as it would without TLS, and has all that it read decrypted at once.
//! So no input ever waits in here, where the poller could not see it.

use std::io::{self, BufRead, ErrorKind, Write};

use rustls::Connection;

use crate::certificate::{Peer, parse};
use crate::fault::in_words;

/// The most that is encrypted ahead of the socket.
const UNSENT_BYTES: usize = 128 << 10;
const HANDSHAKE_RECORD: u8 = 0x16;

/// Whether a connection that begins so speaks TLS. As a frame's length it would be over 350 MiB.
pub fn is_handshake(first_bytes: &[u8]) -> bool {
    first_bytes.first() == Some(&HANDSHAKE_RECORD)
}

/// Encrypts and decrypts, and leaves the socket to its caller.
pub struct Tunnel {
    connection: Connection,
    has_ended: bool,
}

impl Tunnel {
    pub(crate) fn new(mut connection: Connection) -> Tunnel {
        connection.set_buffer_limit(Some(UNSENT_BYTES));
        Tunnel { connection, has_ended: false }
    }

    pub fn is_handshaking(&self) -> bool {
        self.connection.is_handshaking()
    }

    /// The other end has said that it will send no more.
    pub fn has_ended(&self) -> bool {
        self.has_ended
    }

    /// `None` until the handshake has proved it, and for a client without a certificate.
    pub fn peer(&self) -> Option<Peer> {
        let chain = self.connection.peer_certificates().filter(|_| !self.is_handshaking())?;
        Some(Peer::of(&parse(chain.first()?).ok()?))
    }

    /// Appends what `wire` holds to `plain`. After an error, a flush tells the other end why.
    pub fn decrypt(&mut self, mut wire: &[u8], plain: &mut Vec<u8>) -> io::Result<()> {
        while !wire.is_empty() && !self.has_ended {
            self.connection.read_tls(&mut wire)?;
            self.has_ended =
                self.connection.process_new_packets().map_err(in_words)?.peer_has_closed();
            let mut reader = self.connection.reader();
            while let Ok(chunk @ [_, ..]) = reader.fill_buf() {
                let count = chunk.len();
                plain.extend_from_slice(chunk);
                reader.consume(count);
            }
        }
        Ok(())
    }

    /// Takes some of `plain`, unless earlier output still waits. [`Self::flush`] must follow.
    pub fn write(&mut self, socket: &mut impl Write, plain: &[u8]) -> io::Result<usize> {
        self.flush(socket)?;
        match self.connection.writer().write(plain)? {
            0 => Err(ErrorKind::WouldBlock.into()),
            count => Ok(count),
        }
    }

    pub fn flush(&mut self, socket: &mut impl Write) -> io::Result<()> {
        while self.connection.wants_write() {
            self.connection.write_tls(socket)?;
        }
        Ok(())
    }

    /// Says that nothing more will be sent. [`Self::flush`] must follow.
    pub fn finish(&mut self) {
        self.connection.send_close_notify();
    }
}
