//! [`Io`] on epoll. A ring would keep a killed server's sockets open, and so slow a failover.

use std::io::{self, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, bounded};
use mio::net::TcpStream;
use mio::{Events, Interest, Poll, Token, Waker};
use ringkeeper_storage::StoreError;
use ringkeeper_storage::command::ConnectionId;
use ringkeeper_storage::log::GroupWrite;
use ringkeeper_tls::Tunnel;
use socket2::SockRef;

use super::acceptor::Permit;
use super::workers::Workers;
use super::{Event, Io, MAX_READY, Milestone, Readiness, Socket, Task, clock};
use crate::time::Moment;

/// Whatever only needs to end a sleep.
pub(super) const WAKE_UP: Token = Token(usize::MAX);
const INBOX_CAPACITY: usize = 1024;

/// A connection, with its place in the counts of clients if it is one.
pub struct Tcp(pub(super) TcpStream, pub(super) Option<Permit>);

/// How other threads reach a core.
#[derive(Clone)]
pub struct Inbox {
    events: Sender<Event<Tcp>>,
    waker: Arc<Waker>,
}

impl Inbox {
    pub fn wake(&self) {
        self.waker.wake().expect("writing to an eventfd cannot fail");
    }

    /// Waits for room. Once the core has gone the process is ending, and nothing is lost.
    pub(super) fn send(&self, event: Event<Tcp>) {
        let _ = self.events.send(event);
        self.wake();
    }
}

/// One core's poller. The first core's also has the workers.
pub struct Linux {
    pub inbox: Inbox,
    pub workers: Option<Workers>,
    /// Every core's, for the first.
    pub inboxes: Vec<Inbox>,
    pub(super) poll: Poll,
    ready: Events,
    events: Receiver<Event<Tcp>>,
}

impl Linux {
    pub fn new() -> io::Result<Self> {
        let (poll, (sender, events)) = (Poll::new()?, bounded(INBOX_CAPACITY));
        let inbox = Inbox { events: sender, waker: Waker::new(poll.registry(), WAKE_UP)?.into() };
        let ready = Events::with_capacity(MAX_READY);
        Ok(Linux { inbox, workers: None, inboxes: Vec::new(), poll, ready, events })
    }

    fn workers(&mut self) -> &mut Workers {
        self.workers.as_mut().expect("this is the first core")
    }
}

impl Io for Linux {
    type Socket = Tcp;

    #[inline]
    fn now(&self) -> Moment {
        clock::now()
    }

    fn wall_ms(&self) -> i64 {
        clock::wall_ms()
    }

    fn wait(&mut self, timeout: Duration, mut note: impl FnMut(Readiness)) -> io::Result<bool> {
        match self.poll.poll(&mut self.ready, Some(timeout)) {
            // io_uring interrupts the wait when it has work for this thread.
            Err(error) if error.kind() == io::ErrorKind::Interrupted => return Ok(false),
            outcome => outcome?,
        }
        for event in self.ready.iter().filter(|event| event.token() != WAKE_UP) {
            note(Readiness {
                token: event.token().0,
                is_readable: event.is_readable(),
                is_writable: event.is_writable() || event.is_write_closed() || event.is_error(),
                is_ending: event.is_read_closed() || event.is_error(),
            });
        }
        Ok(self.ready.iter().nth(MAX_READY - 1).is_some())
    }

    fn register(&mut self, Tcp(stream, _): &mut Tcp, token: usize) -> io::Result<()> {
        stream.set_nodelay(true)?;
        self.poll.registry().register(stream, Token(token), Interest::READABLE | Interest::WRITABLE)
    }

    fn next_event(&mut self) -> Option<Event<Tcp>> {
        self.events.try_recv().ok()
    }

    fn connect(&mut self, address: SocketAddr) -> io::Result<Tcp> {
        Ok(Tcp(TcpStream::connect(address)?, None))
    }

    fn write_log(&mut self, write: GroupWrite) -> Result<(), StoreError> {
        self.workers().log.submit(write)
    }

    fn take_flushed(&mut self) -> Result<Option<GroupWrite>, StoreError> {
        self.workers().log.completed()
    }

    /// It never waits: a convoy is smaller than an inbox, and a core gets one at a time.
    fn hand_over(
        &mut self,
        core: usize,
        former_id: ConnectionId,
        mut socket: Tcp,
        tunnel: Option<Box<Tunnel>>,
    ) -> io::Result<()> {
        self.poll.registry().deregister(&mut socket.0)?;
        self.inboxes[core].send(Event::Moved { former_id, socket, tunnel });
        Ok(())
    }

    fn start(&mut self, task: Task) -> io::Result<()> {
        self.workers().start(task)
    }

    fn announce(&mut self, milestone: Milestone) {
        let _main_has_left = self.workers().main.send(Ok(milestone));
    }
}

impl Read for Tcp {
    #[inline]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Tcp {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn write_vectored(&mut self, parts: &[io::IoSlice<'_>]) -> io::Result<usize> {
        self.0.write_vectored(parts)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Either call fails only if the other end has gone, which the next read reports.
impl Socket for Tcp {
    fn finish(&mut self) {
        self.1.iter_mut().for_each(Permit::give_up_place);
        let _ = self.0.shutdown(Shutdown::Write);
    }

    fn abort(&mut self) {
        let _ = SockRef::from(&self.0).set_linger(Some(Duration::ZERO));
    }
}
