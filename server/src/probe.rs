//! Asking the server that a configuration describes how it is, for `zkServer.sh`.

use std::io::{self, Read, Write};
use std::net::TcpStream;

use ringkeeper_tls::{Expected, explain};

use crate::config::{Config, Tls};

const MAX_ANSWER_BYTES: u64 = 64 << 10;

/// What to ask.
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Question {
    /// The four-letter word, on a client port
    Srvr,
    /// `/started`, on an HTTP port
    Started,
}

/// Over TLS it shows the certificate in that port's key store. It does not judge the server's,
/// since the question tells nothing.
pub fn ask(config: &Config, question: Question) -> io::Result<String> {
    let probe = config.http.probe_address();
    let (host, port, tls, request): (_, _, Option<&Tls>, _) = match (question, &config.secure_port)
    {
        (Question::Started, _) => {
            let probe = probe.as_ref().ok_or_else(|| io::Error::other("it has no HTTP port"))?;
            (&probe.host, probe.port, probe.tls.as_ref(), "GET /started HTTP/1.0\r\n\r\n")
        }
        (_, Some(secure)) if config.client_port.is_none() => {
            (&secure.host, Some(secure.port), config.client_tls.as_ref(), "srvr")
        }
        _ => (&config.client_host, config.client_port, None, "srvr"),
    };
    let stream = TcpStream::connect((host.as_deref().unwrap_or("localhost"), port.unwrap_or(0)))?;
    let address = stream.peer_addr()?.ip();
    match tls {
        Some(tls) => {
            exchange(tls.context.connect_over(address, Expected::Anyone, stream)?, request)
        }
        None => exchange(stream, request),
    }
    .map_err(explain)
}

fn exchange(mut stream: impl Read + Write, request: &str) -> io::Result<String> {
    stream.write_all(request.as_bytes())?;
    io::read_to_string(stream.take(MAX_ANSWER_BYTES))
}
