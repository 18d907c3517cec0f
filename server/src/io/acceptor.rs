//! Accepting connections, on a thread for each port, and handing them to cores.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, TcpListener};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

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

/// Connections that count toward a limit, and all that are open. The rest have been told to go.
#[derive(Clone, Copy, Default)]
struct Places {
    held: usize,
    open: usize,
}

impl Places {
    /// So that clients which never hang up cannot take every descriptor, at most as many linger.
    fn is_full(self, limit: usize) -> bool {
        limit != 0 && (self.held >= limit || self.open >= 2 * limit)
    }
}

/// The open connections. It is locked only when one opens or closes.
#[derive(Default)]
struct Counts {
    total: Places,
    by_address: HashMap<IpAddr, Places>,
    by_core: Vec<usize>,
}

impl Counts {
    fn change(&mut self, address: IpAddr, change: impl Fn(&mut Places)) {
        let places = self.by_address.entry(address).or_default();
        change(places);
        change(&mut self.total);
        if places.open == 0 {
            self.by_address.remove(&address);
        }
    }
}

/// A connection's place in the counts.
pub struct Permit {
    acceptor: Arc<Acceptor>,
    address: IpAddr,
    core: usize,
    is_held: bool,
}

impl Permit {
    /// The server has said its last, so another client may come before this one has hung up.
    pub fn give_up_place(&mut self) {
        if std::mem::take(&mut self.is_held) {
            self.acceptor.counts().change(self.address, |places| places.held -= 1);
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.give_up_place();
        let mut counts = self.acceptor.counts();
        counts.by_core[self.core] -= 1;
        counts.change(self.address, |places| places.open -= 1);
    }
}

/// Holds clients to the limits on connections, and chooses a core for each.
pub struct Acceptor {
    pub rejected: Arc<AtomicU64>,
    /// How many cores take new connections. A write from the first needs no hop between cores.
    pub open_cores: AtomicUsize,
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
        let open_cores = config.first_cores().into();
        Arc::new(Acceptor {
            rejected: Arc::default(),
            open_cores,
            config,
            cores,
            counts,
            max_total,
        })
    }

    /// Takes clients until the listener is shut down.
    pub fn open(self: Arc<Self>, listener: TcpListener, allows_plain: bool) -> io::Result<()> {
        let tls = self.config.client_tls.clone().filter(|tls| tls.is_unified || !allows_plain);
        accept_on(listener, move |stream, address| {
            let count = |_: &_| _ = self.rejected.fetch_add(1, Ordering::Relaxed);
            let (core, acceptor) =
                (self.admit(address.ip()).inspect_err(count)?, Arc::clone(&self));
            let socket =
                Tcp(stream, Some(Permit { acceptor, address: address.ip(), core, is_held: true }));
            self.cores[core].send(Event::Client {
                socket,
                address,
                tls: tls.clone(),
                allows_plain,
            });
            Ok(())
        })
    }

    /// Returns the core with the fewest connections, among those that take new ones.
    fn admit(&self, address: IpAddr) -> Result<usize, String> {
        let mut counts = self.counts();
        let Counts { total, by_address, by_core } = &mut *counts;
        if total.open >= self.max_total || total.is_full(self.config.max_connections) {
            return Err(format!("there are {} already; raise maxCnxns or ulimit -n", total.open));
        }
        let own = by_address.get(&address).copied().unwrap_or_default();
        if own.is_full(self.config.max_connections_per_address) {
            return Err(format!("that address has {} already; raise maxClientCnxns", own.open));
        }
        let open = 0..self.open_cores.load(Ordering::Relaxed);
        let core = open.min_by_key(|&core| by_core[core]).unwrap_or(0);
        by_core[core] += 1;
        counts.change(address, |it| (it.held, it.open) = (it.held + 1, it.open + 1));
        Ok(core)
    }

    fn counts(&self) -> MutexGuard<'_, Counts> {
        self.counts.lock().expect("no holder panics")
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
