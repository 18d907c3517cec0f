//! What lies between a socket and the protocol: nothing, or TLS.

use std::io::{self, ErrorKind, Write};
use std::sync::Arc;
use std::time::Duration;

use mio::net::TcpStream;
use ringkeeper_tls::{Context, Tunnel};

use crate::config::Tls;

const RENEWAL_INTERVAL: Duration = Duration::from_secs(1);

pub enum Transport {
    Plain,
    /// Nothing has arrived yet. On a unified port, the first byte will tell which it is.
    Expected {
        context: Arc<Context>,
        allows_plain: bool,
    },
    Secure(Box<Tunnel>),
}

impl Transport {
    /// For a connection that has just been accepted.
    pub fn expecting(tls: Option<&Tls>, allows_plain: bool) -> Transport {
        let expect = |tls: &Tls| Transport::Expected { context: tls.context.clone(), allows_plain };
        tls.map_or(Transport::Plain, expect)
    }

    #[inline]
    pub fn is_plain(&self) -> bool {
        matches!(self, Transport::Plain)
    }

    /// Whether the next input may cost a signature.
    #[inline]
    pub fn is_handshaking(&self) -> bool {
        match self {
            Transport::Plain => false,
            Transport::Expected { .. } => true,
            Transport::Secure(tunnel) => tunnel.is_handshaking(),
        }
    }

    pub fn tunnel(&mut self) -> Option<&mut Tunnel> {
        if let Transport::Secure(tunnel) = self { Some(tunnel) } else { None }
    }

    /// Appends to `plain` what the bytes just read from `stream` stand for.
    pub fn decode(
        &mut self,
        stream: &mut TcpStream,
        wire: &[u8],
        plain: &mut Vec<u8>,
    ) -> io::Result<()> {
        if let Transport::Expected { context, allows_plain } = self {
            *self = match *allows_plain && !ringkeeper_tls::is_handshake(wire) {
                true => Transport::Plain,
                false => Transport::Secure(context.accept()?.into()),
            };
        }
        let Some(tunnel) = self.tunnel() else {
            plain.extend_from_slice(wire);
            return Ok(());
        };
        // The alert is a courtesy, so it gets one try.
        tunnel.decrypt(wire, plain).inspect_err(|_| drop(tunnel.flush(stream)))
    }

    /// [`Self::flush`] must follow.
    #[inline]
    pub fn write(&mut self, stream: &mut TcpStream, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Transport::Plain => stream.write(bytes),
            Transport::Secure(tunnel) => tunnel.write(stream, bytes),
            Transport::Expected { .. } => Err(ErrorKind::NotConnected.into()),
        }
    }

    #[inline]
    pub fn flush(&mut self, stream: &mut TcpStream) -> io::Result<()> {
        self.tunnel().map_or(Ok(()), |tunnel| tunnel.flush(stream))
    }
}

/// Starts a thread that loads renewed certificates. Open connections keep the ones they began with.
pub fn keep_renewed(tls: Option<&Tls>, whose: &'static str) -> io::Result<()> {
    let Some(Tls { context, renews: true, .. }) = tls.cloned() else { return Ok(()) };
    let body = move || {
        loop {
            std::thread::sleep(RENEWAL_INTERVAL);
            match context.renew() {
                None => {}
                Some(Ok(())) => tracing::info!("loaded the renewed certificates for {whose}"),
                Some(Err(why)) => tracing::warn!("keeping the old certificates for {whose}: {why}"),
            }
        }
    };
    std::thread::Builder::new().name("certificates".into()).spawn(body).map(drop)
}
