//! Loopback ports that no other test can be given.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixDatagram};
use std::sync::atomic::{AtomicU32, Ordering};

/// The range ends below Linux's ephemeral ports, so that no outgoing connection takes the port of a
/// server that is down.
const FIRST: u32 = 12_000;
const COUNT: u32 = 20_000;

/// A port that stays reserved until dropped, even while nothing listens on it.
#[derive(Debug)]
pub struct Port {
    number: u16,
    /// An abstract socket name is a lock across processes that the kernel frees with its holder.
    _claim: UnixDatagram,
}

impl Port {
    pub fn reserve() -> Port {
        // Moving on each time keeps a finished test's straggling clients away from the next server.
        static TRIED: AtomicU32 = AtomicU32::new(0);
        let start = std::process::id().wrapping_mul(977) % COUNT;
        (0..COUNT)
            .map(|_| FIRST + (start + TRIED.fetch_add(1, Ordering::Relaxed)) % COUNT)
            .find_map(|number| Port::claim(number as u16))
            .expect("a free loopback port")
    }

    fn claim(number: u16) -> Option<Port> {
        let name = net::SocketAddr::from_abstract_name(format!("ringkeeper-port-{number}")).ok()?;
        let port = Port { number, _claim: UnixDatagram::bind_addr(&name).ok()? };
        TcpListener::bind(port.address()).is_ok().then_some(port)
    }

    pub fn number(&self) -> u16 {
        self.number
    }

    pub fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.number).into()
    }
}
