//! What the first core does besides its shard: it carries out the sequencer's effects.

use std::error::Error;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use crossbeam_channel::{Sender, bounded};
use mio::net::TcpListener;
use mio::unix::SourceFd;
use mio::{Interest, Registry, Token};
use ringkeeper_storage::files::Files;

use super::audit_log;
use super::clock::{Clock, wall_ms};
use super::core::RETRY_INTERVAL;
use super::hub::{Control, Event, Hub, LEADER_CORE, Mailbox, Sleep};
use super::peers::Peers;
use super::ring::LogRing;
use crate::config::Config;
use crate::messages::Feed;
use crate::sequencer::{Effect, Job, Sequencer};
use crate::time::Moment;

const RING: Token = Token(usize::MAX - 1);
/// The sequencer has at most one job of each kind under way.
const JOB_CAPACITY: usize = 4;
/// A sleeping core is woken once it is this many changes behind, so its next read waits for few.
const MAX_UNSEEN_CHANGES: usize = 512;

pub struct LeaderCore {
    pub sequencer: Sequencer,
    ring: LogRing,
    files: Files,
    peers: Option<Peers>,
    urgent_jobs: Sender<Job>,
    other_jobs: Sender<Job>,
    audit_log: Option<Sender<String>>,
    /// For each core, how many changes were published since it was last woken.
    unseen: Vec<usize>,
    has_served: bool,
    has_stopped: bool,
}

fn spawn_worker(name: &str, files: &Files, hub: &Arc<Hub>) -> io::Result<Sender<Job>> {
    let ((sender, jobs), files, hub) =
        (bounded::<Job>(JOB_CAPACITY), files.clone(), Arc::clone(hub));
    std::thread::Builder::new().name(name.into()).spawn(move || {
        for job in jobs {
            match job.run(&files) {
                Ok(done) => hub.mailboxes[LEADER_CORE].send(Control::Done(done)),
                Err(error) => hub.notify(Event::Failed(error.to_string())),
            }
        }
    })?;
    Ok(sender)
}

impl LeaderCore {
    pub fn new(
        sequencer: Sequencer,
        ring: LogRing,
        files: Files,
        peer_listener: Option<TcpListener>,
        config: &Config,
        hub: &Arc<Hub>,
    ) -> io::Result<Self> {
        let audit_log =
            config.audit_log.clone().map(|path| audit_log::spawn(path, Arc::clone(hub)));
        Ok(LeaderCore {
            audit_log: audit_log.transpose()?,
            urgent_jobs: spawn_worker("segments", &files, hub)?,
            other_jobs: spawn_worker("snapshots", &files, hub)?,
            peers: peer_listener.map(|listener| Peers::new(listener, config, Arc::clone(hub))),
            unseen: vec![0; config.cores],
            has_served: false,
            has_stopped: false,
            sequencer,
            ring,
            files,
        })
    }

    pub fn register(&mut self, registry: &Registry) -> io::Result<()> {
        registry.register(&mut SourceFd(&self.ring.fd()), RING, Interest::READABLE)?;
        self.peers.iter_mut().try_for_each(|peers| peers.register(registry))
    }

    /// Whether the event is for the log or a peer, and not for a client.
    pub fn takes(&mut self, event: &mio::event::Event) -> bool {
        event.token() == RING || self.peers.as_mut().is_some_and(|peers| peers.takes(event))
    }

    pub fn handle_control(&mut self, control: Control, registry: &Registry, now: Moment) {
        match (control, &mut self.peers) {
            (Control::Done(done), _) => self.sequencer.handle_done(done, now),
            (Control::Stop, _) => self.sequencer.begin_stop(now),
            (Control::Resolved { member, addresses }, Some(peers)) => {
                peers.resolved(member, addresses, self.sequencer.cluster(), registry, now);
            }
            _ => unreachable!("the core handles the rest itself"),
        }
    }

    pub fn turn(
        &mut self,
        hub: &Hub,
        registry: &Registry,
        clock: Clock,
    ) -> Result<(), Box<dyn Error>> {
        let now = clock.now();
        for mailbox in &hub.mailboxes {
            let waiting =
                std::iter::from_fn(|| mailbox.proposals.pop()).take(mailbox.proposals.capacity());
            waiting.for_each(|message| self.sequencer.handle_shard(message, now));
        }
        if let Some(peers) = &mut self.peers {
            peers.receive(&mut self.sequencer, registry, now);
        }
        if let Some(write) = self.ring.completed(&self.files)? {
            self.sequencer.handle_flushed(write, now);
        }
        self.poll(now)?;
        // The first poll starts the next write, and leaves the last group to be applied meanwhile.
        if self.sequencer.deadline() <= now {
            self.poll(now)?;
        }
        self.publish(hub);
        hub.renew_lease(self.sequencer.lease());
        if !self.has_served && self.sequencer.role(now).is_some() {
            self.has_served = true;
            hub.notify(Event::Serving);
        }
        if self.sequencer.is_stopped() && !std::mem::replace(&mut self.has_stopped, true) {
            hub.notify(Event::Stopped);
        }
        Ok(())
    }

    fn poll(&mut self, now: Moment) -> Result<(), Box<dyn Error>> {
        self.sequencer.poll(now, wall_ms())?;
        while let Some(effect) = self.sequencer.next_effect() {
            match (effect, &mut self.peers) {
                (Effect::Write(write), _) => self.ring.submit(write, &self.files)?,
                (Effect::Run(job), _) => {
                    let worker = if job.is_urgent() { &self.urgent_jobs } else { &self.other_jobs };
                    worker.try_send(job).map_err(|_| "a background thread has stopped")?;
                }
                (Effect::Audit(lines), _) => {
                    let sent = self.audit_log.as_ref().and_then(|log| log.try_send(lines).ok());
                    sent.ok_or("the audit log's thread has stopped")?;
                }
                (Effect::Send(to, message), Some(peers)) => peers.send(to, &message),
                (Effect::Dial(members), Some(peers)) => peers.dial(members, now),
                (_, None) => unreachable!("a standalone server has no peers"),
            }
        }
        self.peers.iter_mut().for_each(|peers| peers.flush(now));
        Ok(())
    }

    fn publish(&mut self, hub: &Hub) {
        while has_room(hub)
            && let Some(feed) = self.sequencer.next_feed()
        {
            let feed = Arc::new(feed);
            for mailbox in &hub.mailboxes {
                mailbox.feed.push(Arc::clone(&feed)).expect("only this core fills the queue");
            }
            hub.published.fetch_add(1, Ordering::Release);
            for (core, mailbox) in
                hub.mailboxes.iter().enumerate().filter(|(core, _)| *core != LEADER_CORE)
            {
                let (is_addressed, changes) = concern(&feed, core);
                self.unseen[core] += changes;
                let is_far_behind =
                    self.unseen[core] > MAX_UNSEEN_CHANGES || mailbox.is_half_full();
                if mailbox.wake(if is_addressed || is_far_behind {
                    Sleep::Deep
                } else {
                    Sleep::Light
                }) {
                    self.unseen[core] = 0;
                }
            }
        }
    }

    pub fn deadline(&self, hub: &Hub, now: Moment) -> Moment {
        let feed = match self.sequencer.has_feed() {
            true if has_room(hub) => now,
            true => now + RETRY_INTERVAL,
            false => Moment::NEVER,
        };
        self.peers
            .iter()
            .map(Peers::deadline)
            .fold(feed.min(self.sequencer.deadline()), Moment::min)
    }
}

fn has_room(hub: &Hub) -> bool {
    hub.mailboxes.iter().all(Mailbox::has_room)
}

/// Whether `core` must act on this even if it has no watches, and how many changes it holds.
fn concern(feed: &Feed, core: usize) -> (bool, usize) {
    match feed {
        Feed::Changes(list) => {
            let is_origin = list.origin.is_some_and(|origin| usize::from(origin.shard) == core);
            (is_origin || list.touches_sessions, list.changes.len())
        }
        Feed::Replace { .. } => (true, 0),
        // A core with connections looks at its timers often enough to notice.
        Feed::Service(_) => (false, 0),
    }
}
