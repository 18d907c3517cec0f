//! Listening sockets. None sets `SO_REUSEPORT`, so a second server cannot share a port unnoticed.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr, TcpListener, ToSocketAddrs};
use std::time::{Duration, Instant};

use ringkeeper_storage::membership::lines::ANY_HOST;
use socket2::{Domain, Socket, Type};

use crate::config::http::{DEFAULT_ADMIN_PORT, DEFAULT_METRICS_PORT, HttpAddress, HttpRules};
use crate::config::{Config, Ensemble, SecurePort, Tls};
use crate::report::admin::Port;
use crate::startup::StartError;

/// A killed server's ports and locks can outlive it by some milliseconds.
const BUSY_PATIENCE: Duration = Duration::from_secs(2);

/// What the kernel holds for a client that is not reading. With its default of megabytes, a crowd of
/// those exhausts the host's memory for TCP, and everyone's packets are dropped. Accepted sockets
/// inherit the setting.
const UNSENT_BYTES: u32 = 128 << 10;

/// An error names the address, and the key that sets it.
type Listening<T> = Result<T, StartError>;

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

/// The plain port, and the secure one.
pub fn for_clients(config: &Config) -> Listening<[Option<TcpListener>; 2]> {
    let plain = config.client_port.map(|port| {
        let key = "clientPort or clientPortAddress";
        listen(config.client_host.as_deref(), port, config.listen_backlog, key)
    });
    let secure = config.secure_port.as_ref().map(|SecurePort { host, port }| {
        let key = "secureClientPort or secureClientPortAddress";
        listen(host.as_deref(), *port, config.listen_backlog, key)
    });
    let listeners = [plain.transpose()?, secure.transpose()?];
    for listener in listeners.iter().flatten() {
        socket2::SockRef::from(listener).set_tcp_notsent_lowat(UNSENT_BYTES)?;
    }
    Ok(listeners)
}

/// Refuses further connections, and ends the thread that accepts them.
pub fn close(listener: &TcpListener) {
    let _already_closed = socket2::SockRef::from(listener).shutdown(Shutdown::Read);
}

/// A new machine's or pod's name often leads to it only some seconds after it has started.
pub fn for_peers(ensemble: &Ensemble) -> Listening<TcpListener> {
    let own = &ensemble.own_line().peer;
    let host = (!ensemble.listen_on_all).then_some(own.host.as_str());
    let is_named = host.is_some_and(|host| host.parse::<IpAddr>().is_err());
    let mut attempts = 0;
    loop {
        attempts += 1;
        match listen(host, own.port, -1, "this server's server.N line") {
            Err(StartError::Listen { source, .. })
                if is_named
                    && source.kind() != io::ErrorKind::AddrInUse
                    && attempts != ensemble.bind_attempts =>
            {
                tracing::warn!(
                    "cannot listen on {own} yet: {source}; trying again, as electionPortBindRetry allows"
                );
                std::thread::sleep(Duration::from_secs(1));
            }
            outcome => return outcome,
        }
    }
}

/// An HTTP port, with its TLS.
pub type HttpListener = (Port, TcpListener, Option<Tls>);

pub fn for_http(rules: &HttpRules) -> Listening<Vec<HttpListener>> {
    let mut listeners = Vec::new();
    for HttpAddress { host, port, tls } in rules.metrics.iter().chain(&rules.secure_metrics) {
        let key = "metricsProvider.httpPort, httpsPort or httpHost";
        let port = port.unwrap_or(DEFAULT_METRICS_PORT);
        listeners.push((Port::Metrics, listen(host.as_deref(), port, -1, key)?, tls.clone()));
    }
    if let Some(address) = &rules.admin {
        let listener = for_admin(address).map_err(|why| StartError::NoAdminServer(why.into()))?;
        listeners.extend(listener.map(|listener| (Port::Admin, listener, address.tls.clone())));
    }
    Ok(listeners)
}

/// Many programs want the default port, so only one that was asked for is worth failing over.
fn for_admin(HttpAddress { host, port, .. }: &HttpAddress) -> Listening<Option<TcpListener>> {
    let (host, key) = (host.as_deref(), "admin.serverPort or admin.serverAddress");
    if let Some(port) = *port {
        return listen(host, port, -1, key).map(Some);
    }
    match address_of(host, DEFAULT_ADMIN_PORT).and_then(|address| bind(address, -1)) {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => {
            tracing::warn!(
                "there is no admin server, because port {DEFAULT_ADMIN_PORT} is in use; set \
                 admin.serverPort to another, or admin.enableServer=false"
            );
            Ok(None)
        }
        bound => bound.map(Some).map_err(|source| {
            let address = format!("{}:{DEFAULT_ADMIN_PORT}", host.unwrap_or("*"));
            StartError::Listen { address, key: key.into(), source }
        }),
    }
}

fn listen(host: Option<&str>, port: u16, backlog: i32, key: &str) -> Listening<TcpListener> {
    let bound = address_of(host, port)
        .and_then(|it| retry_while_busy(io::ErrorKind::AddrInUse, || bind(it, backlog)));
    let address = format!("{}:{port}", host.unwrap_or("*"));
    bound.map_err(|source| StartError::Listen { address, key: key.into(), source })
}

/// Prefers a name's IPv4 address, and takes `0.0.0.0` to include IPv6, as Java does, so that clients
/// find the server where they did.
fn address_of(host: Option<&str>, port: u16) -> io::Result<SocketAddr> {
    let Some(host) = host.filter(|&host| host != ANY_HOST) else {
        let has_ipv6 = Socket::new(Domain::IPV6, Type::STREAM, None).is_ok();
        let any =
            if has_ipv6 { Ipv6Addr::UNSPECIFIED.into() } else { Ipv4Addr::UNSPECIFIED.into() };
        return Ok(SocketAddr::new(any, port));
    };
    let addresses = (host, port).to_socket_addrs()?;
    addresses
        .min_by_key(SocketAddr::is_ipv6)
        .ok_or_else(|| io::Error::other("the name has no address"))
}

fn bind(address: SocketAddr, backlog: i32) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.bind(&address.into())?;
    socket.listen(if backlog > 0 { backlog } else { i32::MAX })?;
    Ok(socket.into())
}
