//! Where to send the load.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ringkeeper_protocol::srvr;
use ringkeeper_sasl::Security;

use crate::engine::Fleet;

const DEFAULT_PORT: u16 = 2181;
const SRVR_TIMEOUT: Duration = Duration::from_secs(2);
const LEADER_PATIENCE: Duration = Duration::from_secs(10);
const LEADER_POLL: Duration = Duration::from_millis(50);
const MAX_SRVR_BYTES: u64 = 64 * 1024;

/// The protocol that a target speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    ZooKeeper,
    Redis,
}

/// One server or ensemble, with the name that results give it.
#[derive(Clone)]
pub struct Target {
    pub name: String,
    pub dialect: Dialect,
    /// For each server, its host and port as they were written.
    pub hosts: Vec<String>,
    /// For each server, every address that its name has.
    pub servers: Vec<Vec<SocketAddr>>,
    /// The node to work under, with no final slash: empty for the root.
    pub chroot: String,
    /// The server's processes, if they are on this machine.
    pub pids: Vec<u32>,
    /// Whether its connect string asked for TLS.
    pub is_secure: bool,
    pub security: Security,
    /// The other generators, if the load is shared.
    pub fleet: Option<Arc<Fleet>>,
}

/// A blocking connection, with or without TLS.
pub trait Stream: Read + Write + Send {}

impl<T: Read + Write + Send> Stream for T {}

impl Target {
    /// Where a session goes on its `attempt`th connection. Sessions start on different servers.
    pub fn address(&self, session: usize, attempt: usize) -> SocketAddr {
        let addresses = &self.servers[(session + attempt) % self.servers.len()];
        addresses[attempt / self.servers.len() % addresses.len()]
    }

    pub fn addresses(&self) -> impl Iterator<Item = SocketAddr> {
        self.servers.iter().flatten().copied()
    }

    /// The name by which the server at `address` must prove itself.
    pub fn host_of(&self, address: SocketAddr) -> &str {
        let host =
            &self.hosts[self.servers.iter().position(|it| it.contains(&address)).unwrap_or(0)];
        host.rsplit_once(':').map_or(&**host, |it| it.0).trim_matches(['[', ']'])
    }

    pub fn connect_string(&self) -> String {
        let scheme = if self.security.tls.is_some() { "tls://" } else { "" };
        format!("{scheme}{}{}", self.hosts.join(","), self.chroot)
    }

    pub fn secure(&self, stream: TcpStream) -> std::io::Result<Box<dyn Stream>> {
        let address = stream.peer_addr()?;
        let expected = self.security.expected(self.host_of(address));
        Ok(match &self.security.tls {
            Some(tls) => Box::new(tls.connect_over(address.ip(), expected, stream)?),
            None => Box::new(stream),
        })
    }

    /// Sends a text command and reads until the server closes.
    pub fn ask(&self, address: SocketAddr, command: &str) -> std::io::Result<String> {
        let stream = TcpStream::connect_timeout(&address, SRVR_TIMEOUT)?;
        stream.set_read_timeout(Some(SRVR_TIMEOUT))?;
        let mut stream = self.secure(stream)?;
        stream.write_all(command.as_bytes())?;
        std::io::read_to_string(stream.take(MAX_SRVR_BYTES))
    }

    /// The server's role, or nothing while it does not serve.
    pub fn mode(&self, address: SocketAddr) -> Option<String> {
        srvr::mode(&self.ask(address, "srvr").ok()?).map(str::to_owned)
    }

    /// A number that rises with each new leader.
    pub fn epoch(&self, address: SocketAddr) -> Result<u64> {
        let answer = self.ask(address, "srvr")?;
        let zxid = srvr::field(&answer, "Zxid").and_then(|it| it.strip_prefix("0x"));
        Ok(u64::from_str_radix(zxid.context("the server has lost its quorum")?, 16)? >> 32)
    }

    /// Asks for a while, since a loaded leader may be slow to say so.
    pub fn leader(&self) -> Result<SocketAddr> {
        let started = Instant::now();
        let ask_all = || self.addresses().find(|&it| self.mode(it).as_deref() == Some("leader"));
        let mut leader = ask_all();
        while leader.is_none() && started.elapsed() < LEADER_PATIENCE {
            std::thread::sleep(LEADER_POLL);
            leader = ask_all();
        }
        leader.context(
            "no server answers srvr with \"Mode: leader\"; list every member of the cluster in \
             the connect string, and allow srvr in 4lw.commands.whitelist",
        )
    }
}

/// Reads `[name=][tls://]host[:port][,host[:port]…][/chroot]`.
impl FromStr for Target {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Target> {
        let (text, rest) = (text.trim(), text.trim().replacen("tls://", "", 1));
        let (front, chroot) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
        let (name, hosts) = front.split_once('=').unwrap_or((text, front));
        let hosts = hosts.split(',').map(str::trim).filter(|host| !host.is_empty());
        let hosts = Vec::from_iter(hosts.map(with_port));
        let servers = hosts.iter().map(|host| resolve(host)).collect::<Result<Vec<_>>>()?;
        ensure!(!servers.is_empty(), "it names no server; write host:port[,host:port…][/path]");
        Ok(Target {
            name: name.trim().to_owned(),
            dialect: Dialect::ZooKeeper,
            hosts,
            servers,
            chroot: chroot.trim_end_matches('/').to_owned(),
            pids: Vec::new(),
            is_secure: rest != text,
            security: Security::default(),
            fleet: None,
        })
    }
}

fn with_port(host: &str) -> String {
    let has_port = host.contains(':') && !host.ends_with(']');
    if has_port { host.to_owned() } else { format!("{host}:{DEFAULT_PORT}") }
}

fn resolve(host: &str) -> Result<Vec<SocketAddr>> {
    match host.to_socket_addrs() {
        Ok(addresses) => Ok(addresses.collect()),
        Err(error) => anyhow::bail!("cannot resolve {host:?} ({error}); write host or host:port"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> (String, Vec<String>, String) {
        let target: Target = text.parse().unwrap();
        let addresses = target.addresses().map(|address| address.to_string()).collect();
        (target.name, addresses, target.chroot)
    }

    #[test]
    fn connect_strings_take_names_default_ports_spaces_and_a_chroot() {
        let (name, addresses, chroot) = parse(" old = 127.0.0.1, [::1],127.0.0.2:7,/a=b/c/ ");
        assert_eq!(name, "old");
        assert_eq!(addresses, ["127.0.0.1:2181", "[::1]:2181", "127.0.0.2:7"]);
        assert_eq!(chroot, "/a=b/c");
        assert_eq!(parse("127.0.0.1:9/").0, "127.0.0.1:9/");
        assert_eq!(parse("127.0.0.1:9/").2, "");
    }

    #[test]
    fn bad_connect_strings_say_what_to_write() {
        for text in ["", "/path", "127.0.0.1:port"] {
            assert!(text.parse::<Target>().err().unwrap().to_string().contains("host:port"));
        }
    }
}
