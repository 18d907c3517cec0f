//! All that threads share: bounded queues, and the means to wake a core.

use std::io::{self, Write};
use std::net::SocketAddr;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, AtomicU64, AtomicUsize, Ordering, fence};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, bounded};
use crossbeam_queue::ArrayQueue;
use mio::net::TcpStream;
use mio::{Poll, Token, Waker};
use ringkeeper_protocol::Zxid;
use ringkeeper_storage::Tree;
use ringkeeper_storage::command::ConnectionId;
use ringkeeper_storage::membership::MemberId;

use super::acceptor::Permit;
use super::transport::Transport;
use crate::messages::{Feed, ToSequencer};
use crate::sequencer::Done;
use crate::sequencer::status::Status;
use crate::shard::report::{Inquiry, ShardReport};
use crate::time::Moment;
use crate::words::Question;

pub const WAKER: Token = Token(usize::MAX);
pub const LEADER_CORE: usize = 0;
pub const FEED_CAPACITY: usize = 256;
const PROPOSAL_CAPACITY: usize = 256;
const CONTROL_CAPACITY: usize = 1024;
const QUESTION_CAPACITY: usize = 256;

/// Runs on a core, with its replica and the last zxid in that.
pub type Visitor = Box<dyn FnOnce(&Tree, Zxid) + Send>;

/// For a core, from a plain thread.
pub enum Control {
    Accept { stream: TcpStream, transport: Transport, address: SocketAddr, permit: Permit },
    Inspect { inquiry: Inquiry, reply: Sender<(ShardReport, Option<Status>)> },
    Visit(Visitor),
    Answer { connection: ConnectionId, text: String },
    Done(Done),
    Resolved { member: MemberId, addresses: io::Result<Vec<SocketAddr>> },
    Stop,
}

/// For the main thread.
pub enum Event {
    Serving,
    Stopped,
    Failed(String),
}

/// Delivers events to the main thread, which waits on the other end of `bell`.
pub struct EventSender {
    pub events: Sender<Event>,
    pub bell: UnixStream,
}

pub struct Asked {
    pub core: usize,
    pub connection: ConnectionId,
    pub question: Question,
}

/// How readily a core wants to be woken.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd)]
#[repr(u8)]
pub enum Sleep {
    Awake,
    /// It has watches, so any change may concern it.
    Light,
    /// It will catch up when a request arrives, so only what is addressed to it need wake it.
    Deep,
}

pub struct Mailbox {
    sleep: AtomicU8,
    waker: Waker,
    pub feed: ArrayQueue<Arc<Feed>>,
    /// How much of `feed` may be filled. Its core lowers this when it cannot keep up.
    pub window: AtomicUsize,
    control_sender: Sender<Control>,
    pub control: Receiver<Control>,
    /// From this core's shard to the sequencer.
    pub proposals: ArrayQueue<ToSequencer>,
}

impl Mailbox {
    pub fn has_room(&self) -> bool {
        self.feed.len() < self.window.load(Ordering::Relaxed)
    }

    pub fn is_half_full(&self) -> bool {
        self.feed.len() > self.window.load(Ordering::Relaxed) / 2
    }

    /// The core must look at its queues once more after this, before it parks.
    pub fn set_sleep(&self, sleep: Sleep) {
        self.sleep.store(sleep as u8, Ordering::Relaxed);
        fence(Ordering::SeqCst);
    }

    /// Wakes the core unless it sleeps more deeply than `depth`. Says whether it will now look.
    pub fn wake(&self, depth: Sleep) -> bool {
        // Pairs with the fence above: either the core sees what was queued, or we see it asleep.
        fence(Ordering::SeqCst);
        let sleep = self.sleep.load(Ordering::Relaxed);
        if sleep > depth as u8 {
            return false;
        }
        if sleep != Sleep::Awake as u8
            && self.sleep.swap(Sleep::Awake as u8, Ordering::Relaxed) != Sleep::Awake as u8
        {
            self.waker.wake().expect("writing to an eventfd cannot fail");
        }
        true
    }

    /// Waits for room, so it is for plain threads only.
    pub fn send(&self, control: Control) {
        self.control_sender.send(control).expect("the mailbox holds the receiver");
        self.wake(Sleep::Deep);
    }
}

pub struct Hub {
    pub mailboxes: Vec<Mailbox>,
    /// How much of the feed is in every core's queue. No core takes more, so none can acknowledge
    /// a write that another could not yet read.
    pub published: AtomicU64,
    /// The moment of the last confirmed report, in microseconds.
    lease: AtomicU64,
    pub questions: Sender<Asked>,
    main: EventSender,
}

impl Hub {
    /// Also returns each core's poller, and the admin thread's queue.
    pub fn new(
        cores: usize,
        main: EventSender,
    ) -> io::Result<(Arc<Hub>, Vec<Poll>, Receiver<Asked>)> {
        let polls: Vec<_> = (0..cores).map(|_| Poll::new()).collect::<Result<_, _>>()?;
        let mailbox = |poll: &Poll| {
            let (control_sender, control) = bounded(CONTROL_CAPACITY);
            Ok(Mailbox {
                sleep: AtomicU8::new(Sleep::Awake as u8),
                waker: Waker::new(poll.registry(), WAKER)?,
                feed: ArrayQueue::new(FEED_CAPACITY),
                window: AtomicUsize::new(FEED_CAPACITY),
                proposals: ArrayQueue::new(PROPOSAL_CAPACITY),
                control_sender,
                control,
            })
        };
        let mailboxes = polls.iter().map(mailbox).collect::<io::Result<_>>()?;
        let (questions, asked) = bounded(QUESTION_CAPACITY);
        let (published, lease) = Default::default();
        Ok((Arc::new(Hub { mailboxes, published, lease, questions, main }), polls, asked))
    }

    pub fn lease(&self) -> Moment {
        Moment::START + Duration::from_micros(self.lease.load(Ordering::Relaxed))
    }

    pub fn renew_lease(&self, confirmed_at: Moment) {
        // Every core reads it in every turn, so it is written only when it changes.
        if confirmed_at > self.lease() {
            self.lease.store((confirmed_at - Moment::START).as_micros() as u64, Ordering::Relaxed);
        }
    }

    pub fn notify(&self, event: Event) {
        // Either can fail only once the main thread has left, and the process is ending.
        let _ = self.main.events.send(event);
        let _ = (&self.main.bell).write(&[0]);
    }
}
