//! What the first core does besides its shard: it drives the sequencer, and publishes its feed.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use rand::rngs::StdRng;

use super::bus::Bus;
use super::doorbell::Sleep;
use super::links::Links;
use super::{Failure, RETRY_INTERVAL};
use crate::config::Config;
use crate::io::{Event, Io, Milestone, Socket, Task};
use crate::messages::{Feed, ToSequencer};
use crate::sequencer::{Effect, Sequencer};
use crate::time::Moment;

/// A sleeping core is woken once it is this many changes behind, so its next read waits for few.
const MAX_UNSEEN_CHANGES: usize = 512;

/// The sequencer, with the links that it talks over.
pub struct First<S> {
    pub(super) sequencer: Sequencer,
    /// `None` on a standalone server.
    pub(super) links: Option<Links<S>>,
    /// For each core, how many changes were published since it was last woken.
    unseen: Vec<usize>,
    announced: Option<Milestone>,
}

impl<S: Socket> First<S> {
    pub fn new(config: &Config, sequencer: Sequencer, entropy: StdRng) -> Self {
        let links = config.ensemble.as_ref().map(|ensemble| Links::new(ensemble, entropy));
        First { sequencer, links, unseen: vec![0; config.cores], announced: None }
    }

    pub(super) fn handle_event(&mut self, event: Event<S>, io: &mut impl Io<Socket = S>) {
        match (event, &mut self.links) {
            (Event::Done(done), _) => self.sequencer.handle_done(done, io.now()),
            (Event::Audited, _) => self.sequencer.handle_audited(),
            (Event::Rewritten(lines), _) => self.sequencer.handle_rewritten(lines, io.now()),
            (Event::Caller { socket, address }, Some(links)) => links.accept(socket, address, io),
            (Event::Resolved(member, found), Some(links)) => links.resolved(member, found, io),
            (Event::LoggedIn(serial, taken), Some(links)) => links.resume_login(serial, *taken, io),
            _ => unreachable!("clients are for the shard, and a standalone server has no peers"),
        }
    }

    /// Gives the sequencer what this core's shard, the other shards and the peers have sent.
    pub(super) fn receive(
        &mut self,
        own: impl Iterator<Item = ToSequencer>,
        bus: &Bus,
        io: &mut impl Io<Socket = S>,
    ) -> Result<(), Failure> {
        let (now, mut has_release) = (io.now(), false);
        let queues = bus.active().iter().map(|mailbox| &mailbox.to_sequencer);
        let queued = queues.flat_map(|it| std::iter::from_fn(|| it.pop()).take(it.capacity()));
        for message in own.chain(queued) {
            has_release |= matches!(message, ToSequencer::Release(_));
            self.sequencer.handle_shard(message, now);
        }
        // A waiter on another member must not wait while this one submits the log's write.
        if has_release && self.links.is_some() {
            self.carry_out(io, now)?;
        }
        let Some(links) = &mut self.links else { return Ok(()) };
        links.cluster = self.sequencer.cluster();
        for event in links.receive(io, now) {
            self.sequencer.handle_link(event, now).inspect(|release| bus.spread(release));
        }
        Ok(())
    }

    pub(super) fn turn(&mut self, bus: &Bus, io: &mut impl Io<Socket = S>) -> Result<(), Failure> {
        let (now, wall_ms) = (io.now(), io.wall_ms());
        if let Some(write) = io.take_flushed()? {
            self.sequencer.handle_flushed(write, now);
        }
        // The write is submitted first, so that the disk works while the last group is applied.
        self.sequencer.order(now, wall_ms)?;
        self.carry_out(io, now)?;
        self.sequencer.apply(now, wall_ms)?;
        self.carry_out(io, now)?;
        while bus.has_room()
            && let Some(feed) = self.sequencer.next_feed().map(Arc::new)
        {
            io.observe_feed(&feed);
            self.publish(feed, bus);
        }
        bus.renew_lease(self.sequencer.lease());
        let milestone = match self.announced {
            None if self.sequencer.role(now).is_some() => Milestone::Serving,
            None | Some(Milestone::Serving) if self.sequencer.is_stopped() => Milestone::Stopped,
            _ => return Ok(()),
        };
        io.announce(*self.announced.insert(milestone));
        Ok(())
    }

    fn carry_out(&mut self, io: &mut impl Io<Socket = S>, now: Moment) -> Result<(), Failure> {
        while let Some(effect) = self.sequencer.next_effect(now) {
            match (effect, &mut self.links) {
                (Effect::Write(write), _) => io.write_log(write)?,
                (Effect::Run(job), _) => io.start(Task::Run(job))?,
                (Effect::Audit(lines), _) => io.start(Task::Audit(lines))?,
                (Effect::Rewrite(rewrite), _) => io.start(Task::Rewrite(rewrite))?,
                (Effect::Send(to, message), Some(links)) => {
                    io.observe_message(to, &message);
                    links.send(to, &message);
                }
                (Effect::Dial(members), Some(links)) => links.dial(members, now),
                // Data that was seeded in format 1 lists its old members until that is applied.
                (_, None) => {}
            }
        }
        self.links.iter_mut().for_each(|links| links.flush(now));
        Ok(())
    }

    fn publish(&mut self, feed: Arc<Feed>, bus: &Bus) {
        bus.publish(&feed);
        for (core, mailbox) in bus.active().iter().enumerate().skip(1) {
            // Whether the core must act on this even if it has no watches.
            let is_addressed = match &*feed {
                Feed::Changes(list) => {
                    self.unseen[core] += list.changes.len();
                    list.touches_sessions || list.origin.is_some_and(|it| it.shard.index() == core)
                }
                Feed::Replace { .. } => true,
                // A core with connections looks at its timers often enough to notice.
                Feed::Service(_) | Feed::Moved(_) => false,
            };
            let is_far_behind = self.unseen[core] > MAX_UNSEEN_CHANGES
                || mailbox.feed.len() > mailbox.window.load(Ordering::Relaxed) / 2;
            let depth = if is_addressed || is_far_behind { Sleep::Deep } else { Sleep::Light };
            if mailbox.wake(depth) {
                self.unseen[core] = 0;
            }
        }
    }

    pub(super) fn deadline(&self, bus: &Bus, now: Moment) -> Moment {
        let feed = match self.sequencer.has_feed() {
            true if bus.has_room() => now,
            true => now + RETRY_INTERVAL,
            false => Moment::NEVER,
        };
        let links = self.links.as_ref().map_or(Moment::NEVER, Links::deadline);
        self.sequencer.deadline().min(feed).min(links)
    }
}
