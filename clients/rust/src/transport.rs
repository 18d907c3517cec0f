//! Connections with TLS and SASL, for what the client library cannot ask.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use ringkeeper_protocol::{ConnectResponse, Reader};
use ringkeeper_tls::explain;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::spawn_blocking;

use crate::Security;

const DEFAULT_PORT: u16 = 2181;
/// Of a handshake's reply, or a SASL token.
const MAX_LOGIN_BYTES: usize = 1 << 20;

/// Bytes both ways.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// Each `host:port` of a connect string, and its chroot.
pub fn split_servers(servers: &str) -> (Vec<String>, String) {
    let servers = servers.replace("tcp://", "");
    let (hosts, chroot) = servers.split_at(servers.find('/').unwrap_or(servers.len()));
    let complete = |host: &str| match host.contains(':') && !host.ends_with(']') {
        true => host.to_owned(),
        false => format!("{host}:{DEFAULT_PORT}"),
    };
    (
        hosts.split(',').map(str::trim).filter(|it| !it.is_empty()).map(complete).collect(),
        chroot.trim().into(),
    )
}

/// A connection to one server. A failure of TLS or SASL is of the kind `InvalidData`.
pub struct Connection {
    /// With TLS, if that was asked for.
    pub stream: Box<dyn Stream>,
    host: String,
}

impl Connection {
    /// Connects to `host:port`, with the certificates and revocation lists as they now are.
    pub async fn open(address: &str, security: &Security) -> io::Result<Connection> {
        let host = address.rsplit_once(':').map_or(address, |it| it.0).trim_matches(['[', ']']);
        let mut failure = None;
        loop {
            // A failed handshake may have shown where to find a revocation list.
            let renewal = security
                .tls
                .as_ref()
                .map(Arc::clone)
                .map(|tls| spawn_blocking(move || tls.renew()));
            let is_renewed =
                if let Some(renewal) = renewal { renewal.await?.is_some() } else { false };
            if let Some(failure) = failure.filter(|_| !is_renewed) {
                return Err(failure);
            }
            let socket = TcpStream::connect(address).await?;
            socket.set_nodelay(true)?;
            let Some(tls) = &security.tls else {
                return Ok(Connection { stream: Box::new(socket), host: host.into() });
            };
            match tls.connect_async(socket.peer_addr()?.ip(), security.expected(host), socket).await
            {
                Ok(stream) => {
                    return Ok(Connection { stream: Box::new(stream), host: host.into() });
                }
                Err(error) => failure = Some(error),
            }
        }
    }

    /// Sends a frame, and returns the content of the next, which may have up to `limit` bytes.
    pub async fn exchange(&mut self, frame: &[u8], limit: usize) -> io::Result<Vec<u8>> {
        let exchange = async {
            self.stream.write_all(frame).await?;
            self.stream.flush().await?;
            let length = self.stream.read_u32().await?;
            read_content(&mut self.stream, length, limit).await
        };
        exchange.await.map_err(explain)
    }

    /// Sends a session's handshake and logs in. Returns the content of the handshake's reply.
    pub async fn begin(&mut self, handshake: &[u8], security: &Security) -> io::Result<Vec<u8>> {
        let answer = self.exchange(handshake, MAX_LOGIN_BYTES).await?;
        let has_session =
            ConnectResponse::decode(&mut Reader::new(&answer)).is_ok_and(|it| it.timeout_ms > 0);
        let (mut login, mut reply) =
            (security.login(&self.host).filter(|_| has_session), None::<Vec<u8>>);
        while let Some(mut it) = login.take() {
            let (next, it) = spawn_blocking(move || (it.next(reply.as_deref()), it)).await?;
            let Some(frame) = next.map_err(|why| io::Error::new(ErrorKind::InvalidData, why))?
            else {
                break;
            };
            (login, reply) = (Some(it), Some(self.exchange(&frame, MAX_LOGIN_BYTES).await?));
        }
        Ok(answer)
    }
}

pub(crate) async fn read_content(
    stream: &mut impl Stream,
    length: u32,
    limit: usize,
) -> io::Result<Vec<u8>> {
    if length as usize > limit {
        return Err(io::Error::other("it speaks TLS, or is no ZooKeeper server"));
    }
    let mut content = vec![0; length as usize];
    stream.read_exact(&mut content).await.map(|_| content)
}
