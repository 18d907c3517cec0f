//! One run of a simulated server: the real cores, and when each of them gets its turn.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use fastrand::Rng;
use rand::SeedableRng;
use rand::rngs::StdRng;
use ringkeeper::cluster::Opened;
use ringkeeper::config::Config;
use ringkeeper::core::{Bus, Core, Failure, First, Waker};
use ringkeeper::report::status::Role;
use ringkeeper::sequencer::Sequencer;
use ringkeeper::shard::{Shard, Start};
use ringkeeper::time::Moment;
use ringkeeper_storage::command::ShardId;
use ringkeeper_storage::files::Files;

use crate::kernel::{CoreIo, Kernel, Shared};
use crate::storage::Storage;
use crate::world::{MS, Outside, Time};

pub const WALL_CLOCK_START_MS: i64 = 1_700_000_000_000;
/// However slow a core is, and however much waits for it, it must get back to its sockets.
const LONGEST_TURN: Time = 200 * MS;

/// All that a crash takes away.
pub struct Process {
    pub has_quorum_port: bool,
    threads: Vec<Thread>,
    /// When the first core is next asked to give up connections, if the others wait for that.
    shed_at: Option<Time>,
    pub bus: Arc<Bus>,
    pub kernel: Shared,
}

/// One core, and when it next runs.
struct Thread {
    core: Core<CoreIo>,
    /// Its waker has been called since its last turn.
    is_woken: Arc<AtomicBool>,
    due_at: Time,
    stuck_until: Time,
}

impl Process {
    pub fn start(config: &Config, opened: Opened, files: Files, mut rng: Rng, now: Time) -> Self {
        let storage = Storage::new(files, opened.found.summary.clone());
        let wall_offset_ms = WALL_CLOCK_START_MS + rng.i64(-60_000..60_000);
        let (kernel, sequencers_rng) =
            (Kernel::new(config.cores, storage, wall_offset_ms, now), rng.fork());
        let mut entropy = || StdRng::seed_from_u64(rng.u64(..));
        let start = Start::new(&opened.found.state, &mut entropy());
        let sequencer = Sequencer::new(
            config,
            opened,
            start.process,
            start.board.clone(),
            sequencers_rng,
            Moment::START,
        );
        let mut first = Some(First::new(config, sequencer, entropy()));
        let flags: Vec<Arc<AtomicBool>> = (0..config.cores).map(|_| Arc::default()).collect();
        let waker =
            |flag: Arc<AtomicBool>| Box::new(move || flag.store(true, Ordering::Relaxed)) as Waker;
        let bus = Bus::new(flags.iter().cloned().map(waker), config.first_cores());
        kernel.borrow_mut().open_cores = config.first_cores();
        let thread = |(index, is_woken)| {
            let shard = Shard::new(config, ShardId(index as u16), start.clone(), entropy());
            let io = CoreIo { kernel: kernel.clone(), core: index };
            let core = Core::new(io, bus.clone(), shard, first.take());
            Thread { core, is_woken, due_at: now, stuck_until: 0 }
        };
        Process {
            threads: flags.into_iter().enumerate().map(thread).collect(),
            shed_at: config.busy_percent.map(|_| now),
            bus,
            kernel,
            has_quorum_port: config.ensemble.is_some(),
        }
    }

    pub fn sequencer(&self) -> &Sequencer {
        self.threads[0].core.sequencer().unwrap()
    }

    /// By the first core's clock, which may be ahead.
    fn moment(&self, now: Time) -> Moment {
        let kernel = self.kernel.borrow();
        kernel.moment(now.max(kernel.pollers[0].busy_until))
    }

    pub fn role(&self, now: Time) -> Option<Role> {
        self.sequencer().role(self.moment(now))
    }

    pub fn has_caught_up(&self, now: Time) -> bool {
        let sequencer = self.sequencer();
        self.role(now).is_some()
            || (sequencer.awaits_roll(self.moment(now)) && sequencer.state().applied().index > 1)
    }

    pub fn slow_down(&mut self, until: Time, rng: &mut Rng) {
        self.kernel.borrow_mut().pollers[rng.usize(..self.threads.len())].slow_until = until;
    }

    /// Never the first core, for which that would be a freeze. It is slow for a while after.
    pub fn stick(&mut self, until: Time, rng: &mut Rng) {
        let core = rng.usize(1..self.threads.len());
        self.threads[core].stuck_until = until;
        self.kernel.borrow_mut().pollers[core].slow_until = until + rng.u64(..500 * MS);
    }

    /// Gives a turn to each core whose sleep is over, and returns when to come again.
    pub fn run(&mut self, me: usize, outside: &mut Outside) -> Result<Time, Failure> {
        self.kernel.borrow_mut().advance(outside)?;
        if self.shed_at.is_some_and(|at| at <= outside.now) {
            self.shed_at = Some(outside.now + outside.rng.u64(..600 * MS));
            let last = self.bus.cores_in_use().min(self.threads.len() - 1);
            self.bus.shed_to(outside.rng.usize(1..=last));
        }
        self.wake_cores(outside);
        let now = outside.now;
        for (index, thread) in
            self.threads.iter_mut().enumerate().filter(|(_, it)| it.due_at <= now)
        {
            thread.is_woken.store(false, Ordering::Relaxed);
            let timeout = thread.core.turn(Duration::ZERO)?;
            let ended_at = self.kernel.borrow().pollers[index].busy_until;
            assert!(ended_at - now <= LONGEST_TURN, "a turn took {} µs", ended_at - now);
            // As epoll rounds a timeout up to whole milliseconds.
            thread.due_at = ended_at + (timeout.as_micros() as Time).next_multiple_of(MS).max(20);
        }
        let sending = self.kernel.borrow_mut().transmit(me, outside);
        let writing = self.kernel.borrow_mut().storage.deadline(outside);
        self.wake_cores(outside);
        Ok(self.threads.iter().map(|thread| thread.due_at).fold(sending.min(writing), Time::min))
    }

    /// A core wakes only for its own timeout, its poller or its waker.
    fn wake_cores(&mut self, outside: &mut Outside) {
        let kernel = self.kernel.borrow();
        for (index, (thread, poller)) in self.threads.iter_mut().zip(&kernel.pollers).enumerate() {
            let has_flush = index == 0 && kernel.storage.flushed.is_some();
            if has_flush || poller.has_input() || thread.is_woken.load(Ordering::Relaxed) {
                // The first core answers at once half of the time, which saves the world events.
                let delay = if index == 0 && outside.rng.bool() { 0 } else { outside.delay(100) };
                thread.due_at = thread.due_at.min(outside.now + delay);
            }
            thread.due_at = thread.due_at.max(thread.stuck_until).max(poller.busy_until);
        }
    }
}
