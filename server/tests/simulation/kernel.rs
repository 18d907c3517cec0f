//! What a simulated process runs on: clocks, pollers, sockets with their buffers, and threads for
//! the disk. It implements [`Io`], so the loop above it is the server's own.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use ringkeeper::cluster::message::PeerMessage;
use ringkeeper::io::{Event, Io, Milestone, Readiness, Socket, Task};
use ringkeeper::messages::Feed;
use ringkeeper::time::Moment;
use ringkeeper_storage::StoreError;
use ringkeeper_storage::command::ConnectionId;
use ringkeeper_storage::log::GroupWrite;
use ringkeeper_storage::membership::MemberId;
use ringkeeper_tls::Tunnel;

use crate::network::{Packet, Party};
use crate::server::FIRST_QUORUM_PORT;
use crate::storage::Storage;
use crate::world::{MS, Outside, Time};

/// What passes between two readings of a slow core's clock.
const SLOW_STEP: Time = 5 * MS;
/// A slow link carries this many bytes in each interval. A third of the send buffer, which must be
/// free before the kernel says so, then takes longer than any session's timeout.
const TRICKLE_BYTES: usize = 500;
const TRICKLE_INTERVAL: Time = 50 * MS;
const SEND_BUFFER_BYTES: usize = 150_000;

/// One process's sockets, pollers and disk.
pub struct Kernel {
    pub now: Time,
    started_at: Time,
    wall_offset_ms: i64,
    pub pollers: Vec<Poller>,
    /// How many cores take new connections.
    pub open_cores: usize,
    /// By the wire on which each sends.
    sockets: BTreeMap<usize, Buffers>,
    /// The servers that were dialled in this turn, and the wire that the next will get.
    dialled: Vec<usize>,
    next_wire: usize,
    pub storage: Storage,
    published: Vec<Arc<Feed>>,
    pub is_stopped: bool,
}

/// What one core's next wait will report.
#[derive(Default)]
pub struct Poller {
    ready: Vec<Readiness>,
    events: VecDeque<Event<Handle>>,
    pub slow_until: Time,
    /// A slow core's clock runs ahead during its turn, and it then waits for the world's.
    pub busy_until: Time,
}

impl Poller {
    pub fn has_input(&self) -> bool {
        !self.ready.is_empty() || !self.events.is_empty()
    }
}

/// One socket's bytes and state.
#[derive(Default)]
struct Buffers {
    /// Its core and its token.
    owner: Option<(usize, usize)>,
    unread: VecDeque<u8>,
    /// How the other end has gone: with a reset, or in order.
    end: Option<Result<(), ErrorKind>>,
    unsent: Vec<u8>,
    next_trickle: Time,
    is_blocked: bool,
    /// The process has ended its sending half, the other end has been told, and it is closed.
    is_finished: bool,
    has_told_end: bool,
    is_closed: bool,
}

impl Buffers {
    fn notify(&self, is_writable: bool, pollers: &mut [Poller]) {
        let Some((core, token)) = self.owner.filter(|_| !self.is_closed) else { return };
        let (is_readable, is_ending) = (!self.unread.is_empty(), self.end.is_some());
        let is_writable = is_writable || is_ending;
        pollers[core].ready.push(Readiness { token, is_readable, is_writable, is_ending });
    }
}

/// A kernel, as its cores and sockets hold it.
pub type Shared = Rc<RefCell<Kernel>>;

impl Kernel {
    pub fn new(cores: usize, storage: Storage, wall_offset_ms: i64, now: Time) -> Shared {
        let pollers = (0..cores).map(|_| Poller::default()).collect();
        let (sockets, dialled, next_wire, published, is_stopped) = Default::default();
        let started_at = now;
        let kernel = Kernel {
            now,
            started_at,
            wall_offset_ms,
            pollers,
            open_cores: cores,
            sockets,
            dialled,
            next_wire,
            storage,
            published,
            is_stopped,
        };
        Rc::new(kernel.into())
    }

    pub fn moment(&self, time: Time) -> Moment {
        Moment::START + Duration::from_micros(time - self.started_at)
    }

    pub fn wires(&self) -> impl Iterator<Item = usize> {
        self.sockets.keys().copied()
    }

    /// Must precede the cores' turns, and [`Self::transmit`] must follow them.
    pub fn advance(&mut self, outside: &mut Outside) -> Result<(), StoreError> {
        (self.now, self.next_wire) = (outside.now, outside.network.wires.len());
        self.storage.finish_work(&mut self.pollers[0].events, outside)
    }

    /// Takes a packet for the socket that sends on `wire`.
    pub fn receive(shared: &Shared, wire: usize, packet: Packet, outside: &mut Outside) {
        let Kernel { sockets, pollers, open_cores, .. } = &mut *shared.borrow_mut();
        let is_known = sockets.contains_key(&wire);
        match (packet, sockets.get_mut(&wire).filter(|socket| !socket.is_closed)) {
            (Packet::Open, _) => {
                sockets.insert(wire, Buffers::default());
                let socket = Handle { kernel: Rc::downgrade(shared), wire };
                let address = (Ipv4Addr::LOCALHOST, wire as u16).into();
                let (core, event) = match outside.network.wires[wire].to {
                    Party::Server(_) => (0, Event::Caller { socket, address }),
                    Party::Client(_) => (
                        outside.rng.usize(..*open_cores),
                        Event::Client { socket, address, tls: None, allows_plain: true },
                    ),
                };
                pollers[core].events.push_back(event);
            }
            (Packet::Bytes(bytes), Some(socket)) => {
                socket.unread.extend(bytes);
                socket.notify(false, pollers);
            }
            (Packet::End, Some(socket)) => {
                let is_orderly = outside.rng.bool();
                socket.end.get_or_insert(if is_orderly {
                    Ok(())
                } else {
                    Err(ErrorKind::ConnectionReset)
                });
                socket.unsent.clear();
                socket.notify(false, pollers);
            }
            (Packet::Bytes(_), None) if !is_known => outside.send(wire, Packet::End),
            (_, None) => {}
        }
    }

    /// Puts on the wires what the links carry, and returns when they next can.
    pub fn transmit(&mut self, me: usize, outside: &mut Outside) -> Time {
        for peer in self.dialled.drain(..) {
            let wire = outside.connect(Party::Server(me), Party::Server(peer));
            outside.send(wire, Packet::Open);
        }
        self.published.drain(..).for_each(|feed| outside.history.observe(&feed, outside.now));
        let mut next = Time::MAX;
        self.sockets.retain(|&wire, socket| {
            let count = match socket.unsent.len() {
                0 => 0,
                all if !outside.network.is_slow(wire, outside.now) => all,
                _ if outside.now < socket.next_trickle => 0,
                all => all.min(TRICKLE_BYTES),
            };
            if count != 0 {
                socket.next_trickle = outside.now + TRICKLE_INTERVAL;
                let rest = socket.unsent.split_off(count);
                outside.send(wire, Packet::Bytes(std::mem::replace(&mut socket.unsent, rest)));
            }
            if socket.unsent.len() < SEND_BUFFER_BYTES * 2 / 3
                && std::mem::take(&mut socket.is_blocked)
            {
                socket.notify(true, &mut self.pollers);
            }
            if !socket.unsent.is_empty() {
                next = next.min(socket.next_trickle);
            } else if socket.is_finished && !std::mem::replace(&mut socket.has_told_end, true) {
                outside.send(wire, Packet::End);
                if socket.end.is_none() {
                    outside.history.closed_by_server(wire);
                }
            }
            !(socket.is_closed && socket.has_told_end)
        });
        next
    }
}

/// A socket as its process holds it. The kernel goes first when the process ends.
pub struct Handle {
    kernel: std::rc::Weak<RefCell<Kernel>>,
    wire: usize,
}

impl Handle {
    fn with<T>(&self, act: impl FnOnce(&mut Buffers) -> T) -> Option<T> {
        Some(act(self.kernel.upgrade()?.borrow_mut().sockets.get_mut(&self.wire).unwrap()))
    }
}

impl Read for Handle {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let read = |socket: &mut Buffers| match socket.end {
            _ if !socket.unread.is_empty() => {
                socket.unread.make_contiguous();
                socket.unread.read(into)
            }
            Some(end) => Ok(end.map(|()| 0)?),
            None => Err(ErrorKind::WouldBlock.into()),
        };
        self.with(read).unwrap()
    }
}

impl Write for Handle {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let write = |socket: &mut Buffers| {
            assert!(!socket.is_finished, "a write after the end");
            socket.end.unwrap_or(Ok(()))?;
            let count = bytes.len().min(SEND_BUFFER_BYTES - socket.unsent.len());
            socket.unsent.extend_from_slice(&bytes[..count]);
            socket.is_blocked = count == 0;
            if count == 0 { Err(ErrorKind::WouldBlock.into()) } else { Ok(count) }
        };
        self.with(write).unwrap()
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Socket for Handle {
    fn finish(&mut self) {
        self.with(|socket| socket.is_finished = true);
    }

    fn abort(&mut self) {
        self.with(|socket| socket.unsent.clear());
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.with(|socket| (socket.is_finished, socket.is_closed) = (true, true));
    }
}

/// One core's view of the kernel.
pub struct CoreIo {
    pub kernel: Shared,
    pub core: usize,
}

impl Io for CoreIo {
    type Socket = Handle;

    fn now(&self) -> Moment {
        let mut kernel = self.kernel.borrow_mut();
        let (now, poller) = (kernel.now, &mut kernel.pollers[self.core]);
        let own = now.max(poller.busy_until);
        poller.busy_until = own + if now < poller.slow_until { SLOW_STEP } else { 0 };
        kernel.moment(own)
    }

    fn wall_ms(&self) -> i64 {
        let kernel = self.kernel.borrow();
        kernel.wall_offset_ms + (kernel.now / MS) as i64
    }

    /// The sleep is over already: the simulation calls a core only then.
    fn wait(&mut self, _: Duration, note: impl FnMut(Readiness)) -> io::Result<bool> {
        self.kernel.borrow_mut().pollers[self.core].ready.drain(..).for_each(note);
        Ok(false)
    }

    fn register(&mut self, handle: &mut Handle, token: usize) -> io::Result<()> {
        let Kernel { sockets, pollers, .. } = &mut *self.kernel.borrow_mut();
        let socket = sockets.get_mut(&handle.wire).unwrap();
        socket.owner = Some((self.core, token));
        socket.notify(true, pollers);
        Ok(())
    }

    fn next_event(&mut self) -> Option<Event<Handle>> {
        self.kernel.borrow_mut().pollers[self.core].events.pop_front()
    }

    fn connect(&mut self, address: SocketAddr) -> io::Result<Handle> {
        let mut kernel = self.kernel.borrow_mut();
        let wire = kernel.next_wire + 2 * kernel.dialled.len();
        kernel.dialled.push(usize::from(address.port()) - FIRST_QUORUM_PORT);
        kernel.sockets.insert(wire, Buffers::default());
        Ok(Handle { kernel: Rc::downgrade(&self.kernel), wire })
    }

    fn write_log(&mut self, write: GroupWrite) -> Result<(), StoreError> {
        self.kernel.borrow_mut().storage.write_log(write)
    }

    fn take_flushed(&mut self) -> Result<Option<GroupWrite>, StoreError> {
        Ok(self.kernel.borrow_mut().storage.flushed.take())
    }

    fn hand_over(
        &mut self,
        core: usize,
        former_id: ConnectionId,
        socket: Handle,
        tunnel: Option<Box<Tunnel>>,
    ) -> io::Result<()> {
        socket.with(|it| it.owner = None);
        let event = Event::Moved { former_id, socket, tunnel };
        self.kernel.borrow_mut().pollers[core].events.push_back(event);
        Ok(())
    }

    fn start(&mut self, task: Task) -> io::Result<()> {
        self.kernel.borrow_mut().storage.start(task);
        Ok(())
    }

    fn announce(&mut self, milestone: Milestone) {
        self.kernel.borrow_mut().is_stopped = milestone == Milestone::Stopped;
    }

    fn observe_feed(&mut self, feed: &Arc<Feed>) {
        self.kernel.borrow_mut().published.push(Arc::clone(feed));
    }

    fn observe_message(&mut self, to: MemberId, message: &PeerMessage) {
        self.kernel.borrow().storage.check_claim(to, message);
    }
}
