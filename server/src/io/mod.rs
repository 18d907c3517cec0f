//! The only code that names Linux: sockets and clocks, the log's flush, and bulk files.
//!
//! A core sees none of it but through [`Io`], which the simulation implements too.

pub(crate) mod acceptor;
pub(crate) mod audit_file;
mod bulk;
pub(crate) mod clock;
pub(crate) mod directories;
mod flusher;
pub mod host;
pub(crate) mod http;
pub(crate) mod linux;
pub(crate) mod listen;
mod ring;
pub(crate) mod systemd;
pub(crate) mod workers;

use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ringkeeper_sasl::{Taken, Turn};
use ringkeeper_storage::StoreError;
use ringkeeper_storage::command::ConnectionId;
use ringkeeper_storage::jobs::{Done, Job};
use ringkeeper_storage::log::GroupWrite;
use ringkeeper_storage::membership::{Endpoint, Member, MemberId};
use ringkeeper_tls::Tunnel;

use crate::cluster::message::PeerMessage;
use crate::config::{Rewrite, Tls};
use crate::messages::Feed;
use crate::time::Moment;

/// All that a core can do to the world. Nothing here blocks but [`Io::wait`].
pub trait Io {
    type Socket: Socket;

    fn now(&self) -> Moment;
    /// Milliseconds since 1970.
    fn wall_ms(&self) -> i64;
    /// Sleeps until a socket is ready, there is an event, the core is woken or `timeout` is over.
    /// Reports at most [`MAX_READY`] sockets, each only when its readiness has risen, and says
    /// whether it may have left some for the next call.
    fn wait(&mut self, timeout: Duration, note: impl FnMut(Readiness)) -> io::Result<bool>;
    fn register(&mut self, socket: &mut Self::Socket, token: usize) -> io::Result<()>;
    fn next_event(&mut self) -> Option<Event<Self::Socket>>;

    // Only the first core calls the rest.

    fn connect(&mut self, address: SocketAddr) -> io::Result<Self::Socket>;
    /// Begins to write and flush a group. One is in flight at a time.
    fn write_log(&mut self, write: GroupWrite) -> Result<(), StoreError>;
    /// That group, once it is durable. A failed flush cannot be retried, because the kernel may
    /// have dropped the data, so any error must stop the server.
    fn take_flushed(&mut self) -> Result<Option<GroupWrite>, StoreError>;
    /// Takes a client's socket out of this core's poller, and sends `core` an [`Event::Moved`].
    fn hand_over(
        &mut self,
        core: usize,
        former_id: ConnectionId,
        socket: Self::Socket,
        tunnel: Option<Box<Tunnel>>,
    ) -> io::Result<()>;
    fn start(&mut self, task: Task) -> io::Result<()>;
    fn announce(&mut self, milestone: Milestone);
    /// These two let the simulation check what a server publishes, and what it tells its peers.
    fn observe_feed(&mut self, _feed: &Arc<Feed>) {}
    fn observe_message(&mut self, _to: MemberId, _message: &PeerMessage) {}
}

/// The most sockets that one wait reports.
pub const MAX_READY: usize = 1024;

/// A TCP connection that never blocks. Dropping it closes it.
pub trait Socket: Read + Write {
    /// Ends the sending half.
    fn finish(&mut self);
    /// Makes the close abortive, so that it overtakes what has not been sent.
    fn abort(&mut self);
}

/// What has changed for the socket that was registered with `token`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Readiness {
    pub token: usize,
    pub is_readable: bool,
    pub is_writable: bool,
    /// The other end has closed or reset it.
    pub is_ending: bool,
}

/// Slow work that another thread does. Each ends in an [`Event`].
pub enum Task {
    Run(Job),
    /// Append these lines to the audit log, and flush it.
    Audit(String),
    Rewrite(Rewrite),
    Resolve(MemberId, Endpoint),
    /// A step of the login with this number, between this member and another.
    LogIn(u64, Turn),
}

/// What arrives from outside a core's loop.
pub enum Event<S> {
    /// With the TLS that its port takes, and whether it takes plain text.
    Client {
        socket: S,
        address: SocketAddr,
        tls: Option<Tls>,
        allows_plain: bool,
    },
    /// The socket of a connection that the first core has given up.
    Moved {
        former_id: ConnectionId,
        socket: S,
        tunnel: Option<Box<Tunnel>>,
    },
    /// A connection to the quorum port.
    Caller {
        socket: S,
        address: SocketAddr,
    },
    Done(Done),
    Audited,
    /// The lines of the new file, unless it could not be written.
    Rewritten(Option<Vec<Member>>),
    Resolved(MemberId, Resolved),
    LoggedIn(u64, Box<Taken>),
}

/// The addresses of a host name.
pub type Resolved = io::Result<Vec<SocketAddr>>;

/// What the main thread waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Milestone {
    Serving,
    /// By a signal.
    AskedToStop,
    Stopped,
}
