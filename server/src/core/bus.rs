//! What joins the cores: bounded queues, and the means to wake a core that one is addressed to.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use crossbeam_channel::{Receiver, Sender, bounded, unbounded};
use crossbeam_queue::ArrayQueue;
use ringkeeper_sasl::{Taken, Turn};
use ringkeeper_storage::command::{ConnectionId, ShardId};

use super::doorbell::{Doorbell, Sleep};
use crate::messages::{Feed, Release, ToSequencer};
use crate::report::shards::{Inquiry, ListedWatch, ShardReport};
use crate::report::status::Status;
use crate::report::words::Question;
use crate::report::{Cores, Inspector, Visitor};
use crate::shard::Convoy;
use crate::time::Moment;

pub(super) const FEED_CAPACITY: usize = 256;
const MESSAGE_CAPACITY: usize = 256;
const RELEASE_CAPACITY: usize = 1024;
const CONTROL_CAPACITY: usize = 1024;
const QUESTION_CAPACITY: usize = 256;
const LOGIN_CAPACITY: usize = 4096;

/// Ends one core's [`Io::wait`](crate::io::Io::wait), or else its next one.
pub type Waker = Box<dyn Fn() + Send + Sync>;

/// For a core, from a plain thread.
pub(super) enum Control {
    Inspect {
        inquiry: Inquiry,
        reply: Sender<(ShardReport, Option<Status>)>,
    },
    ListWatches {
        part: usize,
        reply: Sender<Vec<ListedWatch>>,
    },
    Visit(Visitor),
    Answer {
        connection: ConnectionId,
        text: Bytes,
    },
    ResumeLogin(ConnectionId, Box<Taken>),
    /// For the first core: move some connections to this one.
    Shed(ShardId),
    SetAllowance(Option<usize>),
    /// Let go of the memory that other cores have freed.
    Collect,
    Stop,
}

/// One core's queues.
pub(super) struct Mailbox {
    pub doorbell: Doorbell,
    waker: Waker,
    pub feed: ArrayQueue<Arc<Feed>>,
    /// How much had been published before the core began to follow, or `u64::MAX` until it has.
    pub missed: AtomicU64,
    /// What a [`Feed::Moved`] in its feed brings.
    pub convoy: ArrayQueue<Convoy>,
    /// For how long the core has not slept, in microseconds.
    pub busy_us: AtomicU64,
    /// How much of `feed` may be filled. Its core lowers this when it cannot keep up.
    pub window: AtomicUsize,
    /// From this core's shard to the sequencer.
    pub to_sequencer: ArrayQueue<ToSequencer>,
    /// From any core. They overtake the feed.
    pub releases: ArrayQueue<Release>,
    controls: (Sender<Control>, Receiver<Control>),
}

impl Mailbox {
    /// Wakes the core unless it sleeps more deeply than `depth`. Says whether it will now look.
    pub fn wake(&self, depth: Sleep) -> bool {
        self.doorbell.ring(depth, &self.waker)
    }

    pub fn controls(&self) -> &Receiver<Control> {
        &self.controls.1
    }

    /// Waits for room, so it is for plain threads only.
    fn send(&self, control: Control) {
        self.controls.0.send(control).expect("the mailbox holds the receiver");
        self.wake(Sleep::Deep);
    }
}

/// A four-letter word, with the core and the connection that have it.
type Asked = (usize, ConnectionId, Question);

/// The same for a step of a login.
type Login = (usize, ConnectionId, Turn);

/// The mailboxes of all the cores. The first core holds the sequencer.
pub struct Bus {
    pub(super) mailboxes: Vec<Mailbox>,
    /// How many of the cores are in use. The rest follow nothing, and so cost nothing.
    in_use: AtomicUsize,
    /// How much of the feed is in every core's queue. No core takes more, so none can acknowledge
    /// a write that another could not yet read.
    published: AtomicU64,
    /// The moment of the last confirmed report, in microseconds.
    lease: AtomicU64,
    questions: (Sender<Asked>, Receiver<Asked>),
    /// Held to its capacity by hand, so that a server without Kerberos pays nothing for it.
    logins: (Sender<Login>, Receiver<Login>),
}

impl Bus {
    pub fn new(wakers: impl IntoIterator<Item = Waker>, in_use: usize) -> Arc<Bus> {
        let mailbox = |(core, waker)| Mailbox {
            missed: AtomicU64::new(if core < in_use { 0 } else { u64::MAX }),
            convoy: ArrayQueue::new(1),
            busy_us: AtomicU64::new(0),
            doorbell: Doorbell::default(),
            waker,
            feed: ArrayQueue::new(FEED_CAPACITY),
            window: AtomicUsize::new(FEED_CAPACITY),
            to_sequencer: ArrayQueue::new(MESSAGE_CAPACITY),
            releases: ArrayQueue::new(RELEASE_CAPACITY),
            controls: bounded(CONTROL_CAPACITY),
        };
        let (mailboxes, (published, lease)) =
            (wakers.into_iter().enumerate().map(mailbox).collect(), Default::default());
        let (in_use, questions) = (in_use.into(), bounded(QUESTION_CAPACITY));
        Arc::new(Bus { mailboxes, in_use, published, lease, questions, logins: unbounded() })
    }

    /// The mailboxes of the cores that are in use.
    #[inline]
    pub(super) fn active(&self) -> &[Mailbox] {
        &self.mailboxes[..self.cores_in_use()]
    }

    #[inline]
    pub fn cores_in_use(&self) -> usize {
        self.in_use.load(Ordering::Acquire)
    }

    /// For how long each core that is in use has worked so far.
    pub fn busy_times(&self) -> Vec<Duration> {
        self.active()
            .iter()
            .map(|it| Duration::from_micros(it.busy_us.load(Ordering::Relaxed)))
            .collect()
    }

    /// Has the first core give some of its connections to `core`, which is in use or the next.
    pub fn shed_to(&self, core: usize) {
        assert!((1..self.mailboxes.len()).contains(&core) && core <= self.cores_in_use());
        self.mailboxes[0].send(Control::Shed(ShardId(core as u16)));
    }

    /// See [`Switches::allowance`](ringkeeper_storage::command::Switches::allowance).
    pub fn set_allowance(&self, bytes: Option<usize>) {
        self.mailboxes.iter().for_each(|it| it.send(Control::SetAllowance(bytes)));
    }

    pub fn collect(&self) {
        self.active().iter().for_each(|it| it.send(Control::Collect));
    }

    /// Publishes the point in the feed at which `to` is to take `convoy`, and brings it into use.
    pub(super) fn publish_move(&self, to: ShardId, convoy: Convoy) -> Arc<Feed> {
        let (mailbox, feed) = (&self.mailboxes[to.index()], Arc::new(Feed::Moved(to)));
        assert!(mailbox.convoy.push(convoy).is_ok(), "the last one has been taken");
        let is_new = to.index() == self.cores_in_use();
        if is_new {
            mailbox.feed.push(Arc::clone(&feed)).expect("it has never been used");
            mailbox.missed.store(self.published(), Ordering::Release);
        }
        self.publish(&feed);
        self.in_use.fetch_add(is_new.into(), Ordering::Release);
        mailbox.wake(Sleep::Deep);
        feed
    }

    /// Asks the server to hand over, and to close its log.
    pub fn begin_stop(&self) {
        self.mailboxes[0].send(Control::Stop);
    }

    /// Runs for ever, on a thread of its own.
    pub fn answer_questions(&self, inspector: &Inspector) {
        for (core, connection, question) in &self.questions.1 {
            let text = question.answer(inspector).into();
            self.mailboxes[core].send(Control::Answer { connection, text });
        }
    }

    /// Runs for ever, on any number of threads.
    pub fn take_logins(&self) {
        for (core, connection, turn) in &self.logins.1 {
            self.mailboxes[core].send(Control::ResumeLogin(connection, turn.take().into()));
        }
    }

    /// Returns false if too many wait.
    pub(super) fn log_in(&self, login: Login) -> bool {
        self.logins.0.len() < LOGIN_CAPACITY && self.logins.0.send(login).is_ok()
    }

    fn ask_all<T>(&self, question: impl Fn(Sender<T>) -> Control) -> impl Iterator<Item = T> {
        let asked = self.active();
        let (reply, replies) = bounded(asked.len());
        asked.iter().for_each(|mailbox| mailbox.send(question(reply.clone())));
        replies.into_iter().take(asked.len())
    }

    /// Returns false if too many wait.
    pub(super) fn ask(&self, asked: Asked) -> bool {
        self.questions.0.try_send(asked).is_ok()
    }

    /// A core whose queue is full learns of it when the delete is applied.
    pub(super) fn spread(&self, release: &Release) {
        for mailbox in self.active() {
            if mailbox.releases.push(release.clone()).is_ok() {
                mailbox.wake(Sleep::Light);
            }
        }
    }

    pub(super) fn has_room(&self) -> bool {
        self.active().iter().all(|it| it.feed.len() < it.window.load(Ordering::Relaxed))
    }

    pub(super) fn publish(&self, feed: &Arc<Feed>) {
        for mailbox in self.active() {
            assert!(mailbox.feed.push(Arc::clone(feed)).is_ok(), "only one core fills the queue");
        }
        self.published.fetch_add(1, Ordering::Release);
    }

    #[inline]
    pub(super) fn published(&self) -> u64 {
        self.published.load(Ordering::Acquire)
    }

    pub(super) fn lease(&self) -> Moment {
        Moment::START + Duration::from_micros(self.lease.load(Ordering::Relaxed))
    }

    pub(super) fn renew_lease(&self, confirmed_at: Moment) {
        // Every core reads it in every turn, so it is written only when it changes.
        if confirmed_at > self.lease() {
            self.lease.store((confirmed_at - Moment::START).as_micros() as u64, Ordering::Relaxed);
        }
    }
}

impl Cores for Bus {
    fn inspect(&self, inquiry: Inquiry) -> (Vec<ShardReport>, Status) {
        let replies = self.ask_all(|reply| Control::Inspect { inquiry, reply });
        let (shards, statuses): (_, Vec<_>) = replies.unzip();
        (shards, statuses.into_iter().flatten().next().expect("the first core has answered"))
    }

    fn watches(&self, part: usize) -> Vec<ListedWatch> {
        self.ask_all(|reply| Control::ListWatches { part, reply }).flatten().collect()
    }

    /// On the last core, which has the fewest clients.
    fn visit(&self, visitor: Visitor) {
        self.active().last().expect("the first is always in use").send(Control::Visit(visitor));
    }
}
