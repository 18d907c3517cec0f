//! What joins the cores: bounded queues, and the means to wake a core that one is addressed to.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::Duration;

use crossbeam_channel::{Receiver, Sender, bounded};
use crossbeam_queue::ArrayQueue;
use ringkeeper_storage::command::ConnectionId;

use super::doorbell::{Doorbell, Sleep};
use crate::messages::{Feed, Release, ToSequencer};
use crate::report::shards::{Inquiry, ShardReport};
use crate::report::status::Status;
use crate::report::words::Question;
use crate::report::{Cores, Inspector, Visitor};
use crate::time::Moment;

pub(super) const FEED_CAPACITY: usize = 256;
const MESSAGE_CAPACITY: usize = 256;
const RELEASE_CAPACITY: usize = 1024;
const CONTROL_CAPACITY: usize = 1024;
const QUESTION_CAPACITY: usize = 256;

/// Ends one core's [`Io::wait`](crate::io::Io::wait), or else its next one.
pub type Waker = Box<dyn Fn() + Send + Sync>;

/// For a core, from a plain thread.
pub(super) enum Control {
    Inspect { inquiry: Inquiry, reply: Sender<(ShardReport, Option<Status>)> },
    Visit(Visitor),
    Answer { connection: ConnectionId, text: String },
    Stop,
}

/// One core's queues.
pub(super) struct Mailbox {
    pub doorbell: Doorbell,
    waker: Waker,
    pub feed: ArrayQueue<Arc<Feed>>,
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

/// The mailboxes of all the cores. The first core holds the sequencer.
pub struct Bus {
    pub(super) mailboxes: Vec<Mailbox>,
    /// How much of the feed is in every core's queue. No core takes more, so none can acknowledge
    /// a write that another could not yet read.
    published: AtomicU64,
    /// The moment of the last confirmed report, in microseconds.
    lease: AtomicU64,
    questions: (Sender<Asked>, Receiver<Asked>),
}

impl Bus {
    pub fn new(wakers: impl IntoIterator<Item = Waker>) -> Arc<Bus> {
        let mailbox = |waker| Mailbox {
            doorbell: Doorbell::default(),
            waker,
            feed: ArrayQueue::new(FEED_CAPACITY),
            window: AtomicUsize::new(FEED_CAPACITY),
            to_sequencer: ArrayQueue::new(MESSAGE_CAPACITY),
            releases: ArrayQueue::new(RELEASE_CAPACITY),
            controls: bounded(CONTROL_CAPACITY),
        };
        let (mailboxes, (published, lease)) =
            (wakers.into_iter().map(mailbox).collect(), Default::default());
        Arc::new(Bus { mailboxes, published, lease, questions: bounded(QUESTION_CAPACITY) })
    }

    /// Asks the server to hand over, and to close its log.
    pub fn begin_stop(&self) {
        self.mailboxes[0].send(Control::Stop);
    }

    /// Runs for ever, on a thread of its own.
    pub fn answer_questions(&self, inspector: &Inspector) {
        for (core, connection, question) in &self.questions.1 {
            self.mailboxes[core]
                .send(Control::Answer { connection, text: question.answer(inspector) });
        }
    }

    /// Returns false if too many wait.
    pub(super) fn ask(&self, asked: Asked) -> bool {
        self.questions.0.try_send(asked).is_ok()
    }

    /// A core whose queue is full learns of it when the delete is applied.
    pub(super) fn spread(&self, release: &Release) {
        for mailbox in &self.mailboxes {
            if mailbox.releases.push(release.clone()).is_ok() {
                mailbox.wake(Sleep::Light);
            }
        }
    }

    pub(super) fn has_room(&self) -> bool {
        self.mailboxes.iter().all(|it| it.feed.len() < it.window.load(Ordering::Relaxed))
    }

    pub(super) fn publish(&self, feed: &Arc<Feed>) {
        for mailbox in &self.mailboxes {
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
        let (reply, replies) = bounded(self.mailboxes.len());
        for mailbox in &self.mailboxes {
            mailbox.send(Control::Inspect { inquiry, reply: reply.clone() });
        }
        let (shards, statuses): (_, Vec<_>) = replies.iter().take(self.mailboxes.len()).unzip();
        (shards, statuses.into_iter().flatten().next().expect("the first core has answered"))
    }

    /// On the last core, which has the fewest clients.
    fn visit(&self, visitor: Visitor) {
        self.mailboxes[self.mailboxes.len() - 1].send(Control::Visit(visitor));
    }
}
