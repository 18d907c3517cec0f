//! A non-blocking connection with a buffer each way.

use std::io::{self, ErrorKind, Read, Write};
use std::net::SocketAddr;

use mio::event::Event;
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};
use ringkeeper_tls::Tunnel;

/// Small, for the sake of runs with many sessions. It doubles whenever a read fills it.
const FIRST_INPUT_BYTES: usize = 1024;

/// A connection, with what is known of its readiness.
pub struct Socket {
    stream: TcpStream,
    /// With a buffer for what it decrypts.
    tunnel: Option<Box<(Tunnel, Vec<u8>)>>,
    input: Vec<u8>,
    filled: usize,
    pub output: Vec<u8>,
    readable: bool,
    writable: bool,
    /// The end of the stream may follow a short read with no further event.
    hung_up: bool,
}

impl Socket {
    pub fn connect(
        address: SocketAddr,
        tunnel: Option<Tunnel>,
        registry: &Registry,
        token: Token,
    ) -> io::Result<Socket> {
        let mut stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        registry.register(&mut stream, token, Interest::READABLE | Interest::WRITABLE)?;
        Ok(Socket {
            stream,
            tunnel: tunnel.map(|tunnel| (tunnel, Vec::new()).into()),
            input: vec![0; FIRST_INPUT_BYTES],
            filled: 0,
            output: Vec::new(),
            readable: false,
            writable: true,
            hung_up: false,
        })
    }

    pub fn notice(&mut self, event: &Event) {
        self.hung_up |= event.is_read_closed() || event.is_error();
        self.readable |= event.is_readable() || self.hung_up;
        self.writable |= event.is_writable();
    }

    /// Whether [`Socket::receive`] may have more to give without another event.
    pub fn is_readable(&self) -> bool {
        self.readable
    }

    /// Reads at most once, and says whether anything came.
    pub fn receive(&mut self) -> io::Result<bool> {
        if !self.readable {
            return Ok(false);
        }
        match self.stream.read(&mut self.input[self.filled..]) {
            Ok(0) => Err(io::Error::new(ErrorKind::UnexpectedEof, "closed by the server")),
            Ok(count) => {
                let full = self.filled + count == self.input.len();
                self.filled += self.decrypt(count)?;
                if full || self.filled == self.input.len() {
                    self.input.resize(self.input.len() * 2, 0);
                }
                // A short read has emptied the socket, which saves the call that would say so.
                self.readable = full || self.hung_up;
                Ok(true)
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                self.readable = false;
                Ok(false)
            }
            Err(error) => Err(error),
        }
    }

    /// Replaces the `count` bytes just read by what they stand for, and returns how many that is.
    #[inline]
    fn decrypt(&mut self, count: usize) -> io::Result<usize> {
        let Some((tunnel, plain)) = self.tunnel.as_deref_mut() else { return Ok(count) };
        plain.clear();
        tunnel.decrypt(&self.input[self.filled..][..count], plain)?;
        self.input.resize(self.input.len().max(self.filled + plain.len()), 0);
        self.input[self.filled..][..plain.len()].copy_from_slice(plain);
        Ok(plain.len())
    }

    /// The bytes received and not consumed.
    pub fn input(&self) -> &[u8] {
        &self.input[..self.filled]
    }

    pub fn consume(&mut self, count: usize) {
        if count > 0 {
            self.input.copy_within(count..self.filled, 0);
            self.filled -= count;
        }
    }

    /// Writes at most once, and says whether anything went.
    pub fn send(&mut self) -> io::Result<bool> {
        if let Some((tunnel, _)) = self.tunnel.as_deref_mut().filter(|_| self.writable) {
            let before = self.output.len();
            match send_through(tunnel, &mut self.stream, &mut self.output) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => self.writable = false,
                other => other?,
            }
            return Ok(self.output.len() < before);
        }
        if self.output.is_empty() || !self.writable {
            return Ok(false);
        }
        let count = match self.stream.write(&self.output) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => 0,
            other => other?,
        };
        self.output.drain(..count);
        self.writable = self.output.is_empty();
        Ok(count > 0)
    }
}

fn send_through(
    tunnel: &mut Tunnel,
    stream: &mut TcpStream,
    plain: &mut Vec<u8>,
) -> io::Result<()> {
    while !plain.is_empty() {
        let count = tunnel.write(stream, plain)?;
        plain.drain(..count);
    }
    tunnel.flush(stream)
}
