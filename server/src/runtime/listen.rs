//! Listening sockets. None sets `SO_REUSEPORT`, so a second server cannot share a port unnoticed.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::time::{Duration, Instant};

use mio::net::TcpListener;
use socket2::{Domain, Socket, Type};

use crate::config::{Config, Ensemble};
use crate::startup::StartError;

/// A killed server's ports and locks can outlive it by some milliseconds.
const BUSY_PATIENCE: Duration = Duration::from_secs(2);

pub fn retry_while_busy<T>(
    busy: io::ErrorKind,
    mut attempt: impl FnMut() -> io::Result<T>,
) -> io::Result<T> {
    let deadline = Instant::now() + BUSY_PATIENCE;
    loop {
        match attempt() {
            Err(error) if error.kind() == busy && Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(5));
            }
            outcome => return outcome,
        }
    }
}

pub fn for_clients(config: &Config) -> Result<TcpListener, StartError> {
    let key = "clientPort or clientPortAddress";
    listen(config.client_host.as_deref(), config.client_port, config.listen_backlog, key)
}

pub fn for_peers(ensemble: &Ensemble) -> Result<TcpListener, StartError> {
    let own = &ensemble.own_line().peer;
    let host = (!ensemble.listen_on_all).then_some(own.host.as_str());
    listen(host, own.port, -1, "this server's server.N line")
}

fn listen(
    host: Option<&str>,
    port: u16,
    backlog: i32,
    key: &'static str,
) -> Result<TcpListener, StartError> {
    let bound = address_of(host, port).and_then(|address| {
        retry_while_busy(io::ErrorKind::AddrInUse, || {
            bind(address, if backlog > 0 { backlog } else { i32::MAX })
        })
    });
    let address = format!("{}:{port}", host.unwrap_or("*"));
    bound.map_err(|source| StartError::Listen { address, key, source })
}

/// Prefers a name's IPv4 address, as Java does, so that clients find the server where they did.
fn address_of(host: Option<&str>, port: u16) -> io::Result<SocketAddr> {
    let Some(host) = host else {
        let has_ipv6 = Socket::new(Domain::IPV6, Type::STREAM, None).is_ok();
        return Ok(if has_ipv6 {
            (Ipv6Addr::UNSPECIFIED, port).into()
        } else {
            (Ipv4Addr::UNSPECIFIED, port).into()
        });
    };
    let addresses = (host, port).to_socket_addrs()?;
    addresses
        .min_by_key(SocketAddr::is_ipv6)
        .ok_or_else(|| io::Error::other("the name has no address"))
}

fn bind(address: SocketAddr, backlog: i32) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM.nonblocking(), None)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.bind(&address.into())?;
    socket.listen(backlog)?;
    Ok(TcpListener::from_std(socket.into()))
}
