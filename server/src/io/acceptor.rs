//! Accepting connections, on a thread for each port, and handing them to cores.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};

use mio::net::TcpStream;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::linux::{Inbox, Tcp};
use super::workers::spawn;
use super::{Event, clock};
use crate::config::Config;
use crate::time::{Throttle, millis};

/// Descriptors that clients may not take, so that the log can always open its next segment.
const RESERVED_DESCRIPTORS: usize = 192;
const RESERVED_DESCRIPTORS_PER_CORE: usize = 8;

/// The open connections. It is locked only when one opens or closes.
#[derive(Default)]
struct Counts {
    by_address: HashMap<IpAddr, usize>,
    by_core: Vec<usize>,
}

/// A connection's place in the counts.
pub struct Permit(Arc<Acceptor>, IpAddr, usize);

impl Drop for Permit {
    fn drop(&mut self) {
        let Permit(acceptor, address, core) = self;
        let mut counts = acceptor.counts.lock().expect("no holder panics");
        counts.by_core[*core] -= 1;
        let others = counts.by_address.remove(address).filter(|&count| count > 1);
        counts.by_address.extend(others.map(|count| (*address, count - 1)));
    }
}

/// Holds clients to the limits on connections, and chooses a core for each.
pub struct Acceptor {
    config: Arc<Config>,
    cores: Vec<Inbox>,
    counts: Mutex<Counts>,
    max_total: usize,
}

impl Acceptor {
    pub fn new(config: Arc<Config>, cores: Vec<Inbox>) -> Arc<Self> {
        // The hard limit, as the JVM takes it. If that is refused, the old limit stays.
        let maximum = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) as usize;
        let reserved = RESERVED_DESCRIPTORS + RESERVED_DESCRIPTORS_PER_CORE * cores.len();
        let max_total = descriptors - reserved.min(descriptors / 2);
        let counts = Counts { by_core: vec![0; cores.len()], ..Counts::default() }.into();
        Arc::new(Acceptor { config, cores, counts, max_total })
    }

    /// Takes clients until the listener is shut down.
    pub fn open(self: Arc<Self>, listener: TcpListener, allows_plain: bool) -> io::Result<()> {
        let tls = self.config.client_tls.clone().filter(|tls| tls.is_unified || !allows_plain);
        accept_on(listener, move |stream, address| {
            let core = self.admit(address.ip())?;
            let socket = Tcp(stream, Some(Permit(Arc::clone(&self), address.ip(), core)));
            self.cores[core].send(Event::Client {
                socket,
                address,
                tls: tls.clone(),
                allows_plain,
            });
            Ok(())
        })
    }

    /// The first few connections go to the first core, where a write needs no hop between cores.
    /// The rest go to the core with the fewest.
    fn admit(&self, address: IpAddr) -> Result<usize, String> {
        let Counts { by_address, by_core } = &mut *self.counts.lock().expect("no holder panics");
        let has_reached = |count, limit| limit != 0 && count >= limit;
        let total = by_core.iter().sum();
        if total >= self.max_total || has_reached(total, self.config.max_connections) {
            return Err(format!("there are {total} already; raise maxCnxns or ulimit -n"));
        }
        let from_address = by_address.entry(address).or_default();
        if has_reached(*from_address, self.config.max_connections_per_address) {
            return Err(format!("that address has {from_address} already; raise maxClientCnxns"));
        }
        let emptiest = (0..by_core.len()).min_by_key(|&core| by_core[core]);
        let core = emptiest.filter(|_| by_core[0] >= self.config.first_core_clients).unwrap_or(0);
        *from_address += 1;
        by_core[core] += 1;
        Ok(core)
    }
}

/// Gives the quorum port's connections to the first core.
pub fn accept_peers(listener: TcpListener, core: Inbox) -> io::Result<()> {
    accept_on(listener, move |stream, address| {
        core.send(Event::Caller { socket: Tcp(stream, None), address });
        Ok(())
    })
}

/// Starts a port's thread. An error of `take` says why it has refused a connection.
pub(super) fn accept_on(
    listener: TcpListener,
    take: impl Fn(TcpStream, SocketAddr) -> Result<(), String> + Send + 'static,
) -> io::Result<()> {
    let mut warnings = Throttle::default();
    spawn("accept", move || {
        loop {
            let why = match listener.accept().and_then(|it| it.0.set_nonblocking(true).and(Ok(it)))
            {
                Ok((stream, address)) => {
                    let address = SocketAddr::new(address.ip().to_canonical(), address.port());
                    let Err(why) = take(TcpStream::from_std(stream), address) else { continue };
                    format!("refused a connection from {address}: {why}")
                }
                // The listener has been shut down.
                Err(error) if error.kind() == ErrorKind::InvalidInput => return,
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => continue,
                Err(error) => {
                    std::thread::sleep(millis(100));
                    format!("cannot accept a connection: {error}")
                }
            };
            if warnings.allows(clock::now()) {
                tracing::warn!("{why}");
            }
        }
    })
}
