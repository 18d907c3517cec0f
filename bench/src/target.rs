//! Where to send the load.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::str::FromStr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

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
#[derive(Clone, Debug)]
pub struct Target {
    pub name: String,
    pub dialect: Dialect,
    /// For each server, every address that its name has.
    pub servers: Vec<Vec<SocketAddr>>,
    /// The node to work under, with no final slash: empty for the root.
    pub chroot: String,
    /// The server's processes, if they are on this machine.
    pub pids: Vec<u32>,
    /// Whether its connect string asked for TLS, and then the certificates for it.
    pub is_secure: bool,
    pub tls: Option<Arc<ringkeeper_tls::Context>>,
}

impl Target {
    /// Where a session goes on its `attempt`th connection. Sessions start on different servers.
    pub fn address(&self, session: usize, attempt: usize) -> SocketAddr {
        let addresses = &self.servers[(session + attempt) % self.servers.len()];
        addresses[attempt / self.servers.len() % addresses.len()]
    }

    pub fn addresses(&self) -> impl Iterator<Item = SocketAddr> {
        self.servers.iter().flatten().copied()
    }

    /// Asks for a while, since a loaded leader may be slow to say so.
    pub fn leader(&self) -> Result<SocketAddr> {
        let started = Instant::now();
        let ask_all = || self.addresses().find(|&it| mode(it).as_deref() == Some("leader"));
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
        let servers = hosts.map(resolve).collect::<Result<Vec<_>>>()?;
        ensure!(!servers.is_empty(), "it names no server; write host:port[,host:port…][/path]");
        Ok(Target {
            name: name.trim().to_owned(),
            dialect: Dialect::ZooKeeper,
            servers,
            chroot: chroot.trim_end_matches('/').to_owned(),
            pids: Vec::new(),
            is_secure: rest != text,
            tls: None,
        })
    }
}

fn resolve(host: &str) -> Result<Vec<SocketAddr>> {
    let has_port = host.contains(':') && !host.ends_with(']');
    let full = if has_port { host.to_owned() } else { format!("{host}:{DEFAULT_PORT}") };
    match full.to_socket_addrs() {
        Ok(addresses) => Ok(addresses.collect()),
        Err(error) => anyhow::bail!("cannot resolve {host:?} ({error}); write host or host:port"),
    }
}

/// The server's role, or nothing while it does not serve.
pub fn mode(address: SocketAddr) -> Option<String> {
    let answer = ask(address, "srvr").ok()?;
    ringkeeper_protocol::srvr::mode(&answer).map(str::to_owned)
}

/// Sends a text command and reads until the server closes.
pub fn ask(address: SocketAddr, command: &str) -> std::io::Result<String> {
    let mut stream = TcpStream::connect_timeout(&address, SRVR_TIMEOUT)?;
    stream.set_read_timeout(Some(SRVR_TIMEOUT))?;
    stream.write_all(command.as_bytes())?;
    std::io::read_to_string(Read::take(stream, MAX_SRVR_BYTES))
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
            assert!(text.parse::<Target>().unwrap_err().to_string().contains("host:port"));
        }
    }
}
