//! TLS and SASL for the client library, which can be given no transport but a host and a port.
//!
//! Its own TLS refuses certificates that are common around ZooKeeper, and its Kerberos must be
//! linked at build time. So it connects to a port on loopback, one for each server, and a task
//! there passes the bytes on. That port serves this process alone.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use nix::sys::socket::{SockaddrIn, getpeername, getsockname};
use ringkeeper_protocol::Put;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::Security;
use crate::transport::{Connection, read_content, split_servers};

const MAX_HANDSHAKE_BYTES: usize = 1024;
/// The library gives up sooner. This only ends the task.
const LOGIN_LIMIT: Duration = Duration::from_secs(60);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// For each server, why TLS or SASL failed the last time that it was tried.
type Refusals = Arc<Mutex<BTreeMap<String, String>>>;

/// The ports. Dropping it closes them, and leaves the open connections to run their course.
pub(crate) struct Relay {
    /// The connect string for the library.
    pub servers: String,
    refusals: Refusals,
    _listeners: JoinSet<()>,
}

impl Relay {
    pub async fn start(servers: &str, security: &Security) -> io::Result<Relay> {
        let (addresses, chroot) = split_servers(servers);
        let (mut ports, refusals, mut listeners) =
            (Vec::new(), Refusals::default(), JoinSet::new());
        for address in addresses {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
            ports.push(listener.local_addr()?.to_string());
            let route =
                Route { address, security: security.clone(), refusals: Arc::clone(&refusals) };
            listeners.spawn(Arc::new(route).listen(listener));
        }
        Ok(Relay { servers: ports.join(",") + &chroot, refusals, _listeners: listeners })
    }

    pub fn refusals(&self) -> Option<String> {
        let refusals = self.refusals.lock().expect("no holder panics");
        let lines = refusals.iter().map(|(address, why)| format!("{address}: {why}"));
        lines.reduce(|all, line| format!("{all}\n{line}"))
    }
}

/// Where one port leads.
struct Route {
    address: String,
    security: Security,
    refusals: Refusals,
}

/// Any user of the machine can connect to the port, and must not gain this process's identity.
fn is_from_this_process(accepted: &TcpStream) -> io::Result<bool> {
    let ends = (accepted.peer_addr()?, accepted.local_addr()?);
    let is_caller = |descriptor| {
        let [own, other] = [getsockname::<SockaddrIn>, getpeername].map(|ask| ask(descriptor).ok());
        own.zip(other).is_some_and(|(own, other)| (SocketAddr::from(own), other.into()) == ends)
    };
    let names = std::fs::read_dir("/dev/fd")?.flatten().map(|entry| entry.file_name());
    Ok(names.filter_map(|name| name.to_str()?.parse().ok()).any(is_caller))
}

impl Route {
    async fn listen(self: Arc<Self>, listener: TcpListener) {
        loop {
            match listener.accept().await {
                Ok((client, _)) => drop(tokio::spawn(Arc::clone(&self).serve(client))),
                Err(_out_of_descriptors) => sleep(ACCEPT_PAUSE).await,
            }
        }
    }

    async fn serve(self: Arc<Self>, mut client: TcpStream) -> io::Result<()> {
        if !is_from_this_process(&client)? {
            return Ok(());
        }
        client.set_nodelay(true)?;
        let opened = timeout(LOGIN_LIMIT, self.open(&mut client)).await?;
        {
            let mut refusals = self.refusals.lock().expect("no holder panics");
            match opened.as_ref().err().filter(|why| why.kind() == ErrorKind::InvalidData) {
                Some(why) => refusals.insert(self.address.clone(), why.to_string()),
                None => refusals.remove(&self.address),
            };
        }
        let (mut server, (mut from_client, mut to_client)) = (opened?, client.split());
        let (mut from_server, mut to_server) = tokio::io::split(&mut server.stream);
        // Either end's close ends both, so that a silent server keeps no task alive.
        tokio::select! {
            sent = copy(&mut from_client, &mut to_server) => sent.map(drop),
            received = copy(&mut from_server, &mut to_client) => received.map(drop),
        }
    }

    /// The library gets its session only once the login is over, so no request can come before it.
    async fn open(&self, client: &mut TcpStream) -> io::Result<Connection> {
        let length = client.read_u32().await?;
        let mut server = Connection::open(&self.address, &self.security).await?;
        // The library asks this while it looks for a server that takes writes.
        if length.to_be_bytes() == *b"isro" {
            return server.stream.write_all(b"isro").await.map(|()| server);
        }
        let (mut handshake, mut answer) = (Vec::new(), Vec::new());
        handshake.put_buffer(Some(&read_content(client, length, MAX_HANDSHAKE_BYTES).await?));
        answer.put_buffer(Some(&server.begin(&handshake, &self.security).await?));
        client.write_all(&answer).await.map(|()| server)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn another_process_cannot_use_the_port() {
        let server = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
        let address = server.local_addr().unwrap().to_string();
        let relay = Relay::start(&address, &Security::default()).await.unwrap();
        let script = format!(
            "exec 3<>/dev/tcp/{}; printf isro >&3; cat <&3",
            relay.servers.replace(':', "/")
        );
        let stranger = move || std::process::Command::new("bash").args(["-c", &script]).output();
        tokio::select! {
            _ = server.accept() => panic!("the stranger was passed on"),
            ended = tokio::task::spawn_blocking(stranger) => assert_eq!(ended.unwrap().unwrap().stdout, b""),
        }
        let mut own = TcpStream::connect(&relay.servers).await.unwrap();
        own.write_all(b"isro").await.unwrap();
        assert_eq!(
            server.accept().await.unwrap().0.read_u32().await.unwrap().to_be_bytes(),
            *b"isro"
        );
    }
}
