//! A non-blocking connection with a buffer each way.

use std::io::{self, ErrorKind, Read, Write};
use std::net::SocketAddr;

use mio::event::Event;
use mio::net::TcpStream;
use mio::{Interest, Registry, Token};

/// Small, for the sake of runs with many sessions. It doubles whenever a read fills it.
const FIRST_INPUT_BYTES: usize = 1024;

pub struct Socket {
    stream: TcpStream,
    input: Vec<u8>,
    filled: usize,
    pub output: Vec<u8>,
    readable: bool,
    writable: bool,
    /// The end of the stream may follow a short read with no further event.
    hung_up: bool,
}

impl Socket {
    pub fn connect(address: SocketAddr, registry: &Registry, token: Token) -> io::Result<Socket> {
        let mut stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        registry.register(&mut stream, token, Interest::READABLE | Interest::WRITABLE)?;
        Ok(Socket {
            stream,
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
                self.filled += count;
                let full = self.filled == self.input.len();
                if full {
                    self.input.resize(self.filled * 2, 0);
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
