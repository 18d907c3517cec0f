//! The main thread: it hands new connections to cores, and sees the server out.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{IpAddr, SocketAddr};
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender, bounded};
use mio::net::TcpListener;
use mio::{Events, Interest, Poll, Token};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use signal_hook::consts::{SIGINT, SIGTERM};

use super::linux::{Inbox, Tcp};
use super::listen::ClientListeners;
use super::{Event, Milestone};
use crate::config::{Config, Tls};
use crate::startup::StartError;

/// Descriptors that clients may not take, so that the log can always open its next segment.
const RESERVED_DESCRIPTORS: usize = 192;
const RESERVED_DESCRIPTORS_PER_CORE: usize = 8;
const ACCEPTS_PER_TURN: usize = 256;
const STOP_TIMEOUT: Duration = Duration::from_secs(10);
const ERROR_PAUSE: Duration = Duration::from_millis(100);
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(1);

/// Locked only when a connection opens or closes.
struct Counts {
    by_address: HashMap<IpAddr, usize>,
    by_core: Vec<usize>,
}

/// A connection's place in the counts.
pub struct Permit {
    counts: Arc<Mutex<Counts>>,
    address: IpAddr,
    core: usize,
}

fn lock(counts: &Mutex<Counts>) -> MutexGuard<'_, Counts> {
    counts.lock().expect("no holder panics")
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut counts = lock(&self.counts);
        counts.by_core[self.core] -= 1;
        if let Entry::Occupied(count) =
            counts.by_address.entry(self.address).and_modify(|count| *count -= 1)
            && *count.get() == 0
        {
            count.remove();
        }
    }
}

struct Port {
    listener: TcpListener,
    tls: Option<Tls>,
    allows_plain: bool,
}

/// How other threads reach the main thread, which waits on the other end of the socket.
#[derive(Clone)]
pub struct Announcer(Sender<Milestone>, Arc<UnixStream>);

impl Announcer {
    pub fn announce(&self, milestone: Milestone) {
        // Either can fail only once the main thread has left, and the process is ending.
        let _ = self.0.send(milestone);
        let _ = (&*self.1).write(&[0]);
    }
}

/// The client ports, the limits on connections, and the signals that end the process.
pub struct Acceptor {
    ports: Vec<Port>,
    poll: Poll,
    bell: mio::net::UnixStream,
    events: Receiver<Milestone>,
    is_signalled: Arc<AtomicBool>,
    counts: Arc<Mutex<Counts>>,
    max_per_address: usize,
    max_total: usize,
    first_core_clients: usize,
    /// A standalone server needs only a moment to serve, so its first clients wait in the backlog.
    is_open: bool,
    complained_at: Option<Instant>,
}

impl Acceptor {
    pub fn new(listeners: ClientListeners, config: &Config) -> io::Result<(Self, Announcer)> {
        let (bell, ringer) = UnixStream::pair()?;
        [&bell, &ringer].into_iter().try_for_each(|end| end.set_nonblocking(true))?;
        let is_signalled = Arc::new(AtomicBool::new(false));
        for signal in [SIGTERM, SIGINT] {
            signal_hook::flag::register(signal, Arc::clone(&is_signalled))?;
            signal_hook::low_level::pipe::register(signal, ringer.try_clone()?)?;
        }
        let (poll, mut bell) = (Poll::new()?, mio::net::UnixStream::from_std(bell));
        let mut ports = Vec::new();
        for (listener, allows_plain) in [(listeners.plain, true), (listeners.secure, false)] {
            let Some(mut listener) = listener else { continue };
            poll.registry().register(&mut listener, Token(0), Interest::READABLE)?;
            let tls = config.client_tls.clone().filter(|tls| tls.is_unified || !allows_plain);
            ports.push(Port { listener, tls, allows_plain });
        }
        poll.registry().register(&mut bell, Token(1), Interest::READABLE)?;
        let unless_zero = |limit| if limit == 0 { usize::MAX } else { limit };
        let reserved = RESERVED_DESCRIPTORS + RESERVED_DESCRIPTORS_PER_CORE * config.cores;
        let descriptors = raise_descriptor_limit();
        let counts = Counts { by_address: HashMap::new(), by_core: vec![0; config.cores] };
        let (sender, events) = bounded(config.cores + 8);
        let acceptor = Acceptor {
            counts: Arc::new(Mutex::new(counts)),
            max_per_address: unless_zero(config.max_connections_per_address),
            max_total: unless_zero(config.max_connections)
                .min(descriptors - reserved.min(descriptors / 2)),
            first_core_clients: config.first_core_clients,
            is_open: config.ensemble.is_some(),
            complained_at: None,
            ports,
            poll,
            bell,
            events,
            is_signalled,
        };
        Ok((acceptor, Announcer(sender, ringer.into())))
    }

    /// Returns once a signal has come, `begin_stop` has been called, and the log is closed.
    pub fn run(mut self, cores: &[Inbox], begin_stop: impl FnOnce()) -> Result<(), StartError> {
        let (mut ready, mut timeout) = (Events::with_capacity(3), None);
        while !self.is_signalled.load(Ordering::SeqCst) {
            match self.poll.poll(&mut ready, timeout) {
                Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error.into()),
                _ => while self.bell.read(&mut [0; 64]).is_ok() {},
            }
            for event in self.events.try_iter() {
                if let Milestone::Failed(why) = event {
                    return Err(StartError::Failed(why));
                }
                self.is_open = true;
            }
            let open = 0..if self.is_open { self.ports.len() } else { 0 };
            timeout = open.filter_map(|port| self.accept(port, cores)).min();
        }
        drop(self.ports);
        begin_stop();
        await_stop(&self.events)
    }

    /// Returns how soon to try again, unless the backlog is empty.
    fn accept(&mut self, port: usize, cores: &[Inbox]) -> Option<Duration> {
        for _ in 0..ACCEPTS_PER_TURN {
            let Port { listener, tls, allows_plain } = &self.ports[port];
            match listener.accept() {
                Ok((stream, address)) => {
                    let address = SocketAddr::new(address.ip().to_canonical(), address.port());
                    match self.admit(address.ip()) {
                        Ok(permit) => cores[permit.core].send(Event::Client {
                            socket: Tcp(stream, Some(permit)),
                            address,
                            tls: tls.clone(),
                            allows_plain: *allows_plain,
                        }),
                        Err(why) => self
                            .complain(format_args!("refused a connection from {address}: {why}")),
                    }
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => return None,
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    self.complain(format_args!("cannot accept a connection: {error}"));
                    return Some(ERROR_PAUSE);
                }
            }
        }
        Some(Duration::ZERO)
    }

    /// The first few connections go to the first core, where a write needs no hop between cores.
    /// The rest go to the core with the fewest.
    fn admit(&self, address: IpAddr) -> Result<Permit, String> {
        let mut counts = lock(&self.counts);
        if counts.by_core.iter().sum::<usize>() >= self.max_total {
            return Err(format!(
                "there are {} already; raise maxCnxns or ulimit -n",
                self.max_total
            ));
        }
        let from_address = counts.by_address.entry(address).or_default();
        if *from_address >= self.max_per_address {
            return Err(format!("that address has {from_address} already; raise maxClientCnxns"));
        }
        *from_address += 1;
        let emptiest = (0..counts.by_core.len()).min_by_key(|&core| counts.by_core[core]);
        let core = emptiest.filter(|_| counts.by_core[0] >= self.first_core_clients).unwrap_or(0);
        counts.by_core[core] += 1;
        Ok(Permit { counts: Arc::clone(&self.counts), address, core })
    }

    fn complain(&mut self, message: std::fmt::Arguments<'_>) {
        if self.complained_at.is_none_or(|at| at.elapsed() >= COMPLAINT_INTERVAL) {
            self.complained_at = Some(Instant::now());
            tracing::warn!("{message}");
        }
    }
}

fn await_stop(events: &Receiver<Milestone>) -> Result<(), StartError> {
    let deadline = Instant::now() + STOP_TIMEOUT;
    loop {
        match events.recv_deadline(deadline) {
            Ok(Milestone::Serving) => {}
            Ok(Milestone::Stopped) => break tracing::info!("stopped"),
            Ok(Milestone::Failed(why)) => return Err(StartError::Failed(why)),
            Err(_) => {
                return Err(StartError::Failed(
                    "the log was not closed in 10 s; is the disk stalled?".into(),
                ));
            }
        }
    }
    Ok(())
}

/// Takes the hard limit, as the JVM does, and returns the limit in force.
fn raise_descriptor_limit() -> usize {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // If this is refused, the old limit simply stays.
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize)
}
