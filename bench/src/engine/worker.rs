//! One thread's event loop. It knows sockets, time and phases, and no protocol.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::io::ErrorKind;
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token, Waker};
use rustix::time::{Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};
use serde::{Deserialize, Serialize};

use super::meter::{Interval, Latencies, Meter, Part, Window};
use super::schedule::Schedule;
use super::{Activity, Driver, Phase, Shared, Socket};
use crate::host;
use crate::model::Model;

const WAKER: Token = Token(usize::MAX);
const TIMER: Token = Token(usize::MAX - 1);
/// Fewer than the 50 connections that ZooKeeper's listener queues.
const MAX_PREPARING: usize = 32;
/// Every session gets a turn this often, for its pings and timeouts.
const PATROL_PERIOD: Duration = Duration::from_millis(500);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(10);
/// Once the run is over, servers that have been out of reach for this long are not waited for.
const UNREACHABLE_LIMIT: Duration = Duration::from_secs(2);
/// A longer backlog is recorded in strides.
const MAX_BACKLOG_SAMPLES: u64 = 1000;

/// What a thread tells the one that started it.
pub enum Message {
    Prepared,
    Interval(Interval),
    Ended(Result<Ending>),
}

/// A thread's last figures.
#[derive(Default, Serialize, Deserialize)]
pub struct Ending {
    pub measured: Duration,
    pub cpu_time: Duration,
    /// Operations of an open loop that were due and never left.
    pub unsent: u64,
    pub parts: BTreeMap<Part, Latencies>,
    /// How often each session got a lock that others contend for.
    pub grants: Vec<u64>,
    /// Why the thread gave up, which leaves its figures incomplete.
    pub failure: Option<String>,
}

/// What the loop keeps for each session.
struct Slot {
    /// The session's number among all threads.
    number: usize,
    admitted: u64,
    grants: u64,
    activity: Activity,
    queued: bool,
    wake_at: Option<Instant>,
}

/// What a session may use during its turn.
pub struct Context {
    pub meter: Meter,
    phase: Phase,
    poll: Poll,
    current: usize,
    slots: Vec<Slot>,
    queue: Vec<usize>,
    timers: BinaryHeap<Reverse<(Instant, usize)>>,
    schedule: Option<Schedule>,
    last_progress: Instant,
    /// Since when attempts to connect have failed, with no session connected.
    unreachable_since: Option<Instant>,
}

impl Context {
    pub fn now(&self) -> Instant {
        self.meter.now()
    }

    pub fn read_clock(&mut self) {
        self.meter.advance(Instant::now());
    }

    pub fn phase(&self) -> Phase {
        self.phase
    }

    /// If the session may start an operation, gives the time its latency counts from.
    pub fn admit(&mut self) -> Option<Instant> {
        // The window may have ended since the phase was last looked at.
        if self.phase != Phase::Running || self.meter.is_over() {
            return None;
        }
        let Some(schedule) = self.schedule else { return Some(self.now()) };
        let slot = &mut self.slots[self.current];
        let due = schedule.due(slot.number as u64, slot.admitted);
        if due > self.meter.now() {
            self.wake_at(due);
            return None;
        }
        slot.admitted += 1;
        Some(due)
    }

    /// Asks for a turn by `time`. Only the earliest request is kept, so ask again on each turn.
    pub fn wake_at(&mut self, time: Instant) {
        let slot = &mut self.slots[self.current];
        if slot.wake_at.is_none_or(|earlier| time < earlier) {
            slot.wake_at = Some(time);
            self.timers.push(Reverse((time, self.current)));
        }
    }

    /// Asks for another turn without waiting.
    pub fn wake_again(&mut self) {
        self.wake(self.current);
    }

    /// Gives a turn to this thread's session of that index.
    pub fn wake(&mut self, index: usize) {
        if !std::mem::replace(&mut self.slots[index].queued, true) {
            self.queue.push(index);
        }
    }

    pub fn wake_all(&mut self) {
        (0..self.slots.len()).for_each(|index| self.wake(index));
    }

    /// Notes that the server has done something useful, so the run is not stuck.
    pub fn progress(&mut self) {
        self.last_progress = self.now();
    }

    pub fn note_reachable(&mut self, is_reachable: bool) {
        self.unreachable_since =
            self.unreachable_since.or(Some(self.now())).filter(|_| !is_reachable);
    }

    /// The session has got a contended lock, for which it asked at `started`.
    pub fn note_grant(&mut self, wait: Part, started: Instant) {
        self.slots[self.current].grants += u64::from(self.meter.measures(started));
        self.meter.time_part(wait, started);
    }

    pub fn connect(
        &self,
        address: SocketAddr,
        tunnel: Option<ringkeeper_tls::Tunnel>,
    ) -> std::io::Result<Socket> {
        Socket::connect(address, tunnel, self.poll.registry(), Token(self.current))
    }
}

/// One thread, and the sessions that it drives.
pub struct Worker {
    cx: Context,
    shared: Arc<Shared>,
    messages: Sender<Message>,
    drivers: Vec<Box<dyn Driver>>,
    /// How many sessions have been let in. They connect a few at a time.
    launched: usize,
    /// How many sessions are in each [`Activity`].
    census: [usize; Activity::COUNT],
    /// epoll's own timeout counts whole milliseconds, which would add to an open loop's latency.
    timer: OwnedFd,
    timer_at: Option<Instant>,
    patrol_at: Instant,
    cpu_time_at_start: Option<Duration>,
    ending: Ending,
}

impl Worker {
    /// `sessions` holds each driver with its number among all threads.
    pub fn new(
        sessions: Vec<(usize, Box<dyn Driver>)>,
        shared: Arc<Shared>,
        messages: Sender<Message>,
    ) -> Result<(Worker, Waker)> {
        let poll = Poll::new()?;
        let waker = Waker::new(poll.registry(), WAKER)?;
        let timer = rustix::time::timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        poll.registry().register(&mut SourceFd(&timer.as_raw_fd()), TIMER, Interest::READABLE)?;
        let (numbers, drivers): (Vec<_>, Vec<_>) = sessions.into_iter().unzip();
        let activity = Activity::Preparing;
        let slot = |number| Slot {
            number,
            admitted: 0,
            grants: 0,
            activity,
            queued: false,
            wake_at: None,
        };
        let now = Instant::now();
        let cx = Context {
            meter: Meter::new(shared.totals.clone(), now),
            phase: Phase::Preparing,
            poll,
            current: 0,
            slots: numbers.into_iter().map(slot).collect(),
            queue: Vec::new(),
            timers: BinaryHeap::new(),
            schedule: None,
            last_progress: now,
            unreachable_since: None,
        };
        let mut census = [0; Activity::COUNT];
        census[activity as usize] = drivers.len();
        let worker = Worker {
            cx,
            shared,
            messages,
            drivers,
            launched: 0,
            census,
            timer,
            timer_at: None,
            patrol_at: now,
            cpu_time_at_start: None,
            ending: Ending::default(),
        };
        Ok((worker, waker))
    }

    pub fn run(mut self) {
        let result = self.run_until_closed();
        if result.is_err() {
            self.shared.aborted.store(true, Relaxed);
            // Closing the sessions is a courtesy: the first error is the one to report.
            let _ = self.run_until_closed();
        }
        self.cx.meter.finish_interval();
        self.send_intervals();
        self.ending.parts = std::mem::take(&mut self.cx.meter.parts);
        self.ending.grants = self.cx.slots.iter().map(|slot| slot.grants).collect();
        let _ = self.messages.send(Message::Ended(result.map(|()| self.ending)));
    }

    fn run_until_closed(&mut self) -> Result<()> {
        let mut events = Events::with_capacity(1024);
        let mut batch = Vec::new();
        loop {
            self.cx.read_clock();
            self.advance_phase()?;
            if self.cx.phase == Phase::Closing && self.is_closed() {
                return Ok(());
            }
            self.send_intervals();
            self.wait(&mut events)?;
            self.cx.read_clock();
            self.fire_timers();
            std::mem::swap(&mut batch, &mut self.cx.queue);
            batch.iter().for_each(|&index| self.cx.slots[index].queued = false);
            batch.drain(..).try_for_each(|index| self.give_turn(index))?;
        }
    }

    fn give_turn(&mut self, index: usize) -> Result<()> {
        if index >= self.launched && self.cx.phase != Phase::Closing {
            return Ok(());
        }
        self.cx.current = index;
        let number = self.cx.slots[index].number;
        let turn = self.drivers[index].turn(&mut self.cx);
        let activity = turn.map_err(|error| error.context(format!("session {number}")))?;
        let before = std::mem::replace(&mut self.cx.slots[index].activity, activity);
        self.census[before as usize] -= 1;
        self.census[activity as usize] += 1;
        Ok(())
    }

    fn wait(&mut self, events: &mut Events) -> Result<()> {
        let timeout = if self.cx.queue.is_empty() {
            self.set_timer()?;
            None
        } else {
            Some(Duration::ZERO)
        };
        match self.cx.poll.poll(events, timeout) {
            Err(error) if error.kind() == ErrorKind::Interrupted => return Ok(()),
            other => other?,
        }
        for event in events.iter() {
            match event.token() {
                WAKER => {}
                TIMER => self.timer_at = None,
                Token(index) => {
                    self.drivers[index]
                        .socket()
                        .into_iter()
                        .for_each(|socket| socket.notice(event));
                    self.cx.wake(index);
                }
            }
        }
        Ok(())
    }

    fn set_timer(&mut self) -> Result<()> {
        let edges = self.window().into_iter().flat_map(|window| [window.start, window.end]);
        let next_session = self.cx.timers.peek().map(|Reverse((time, _))| *time);
        let times = edges.filter(|&edge| edge > self.cx.now()).chain(next_session);
        let next = times.fold(self.patrol_at, Instant::min);
        if self.timer_at.replace(next) != Some(next) {
            // A delay of zero would stop the timer.
            let delay = (next - Instant::now()).max(Duration::from_nanos(1));
            let once = Itimerspec { it_interval: Timespec::default(), it_value: delay.try_into()? };
            rustix::time::timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once)?;
        }
        Ok(())
    }

    fn fire_timers(&mut self) {
        let cx = &mut self.cx;
        while let Some(&Reverse((time, index))) = cx.timers.peek().filter(|it| it.0.0 <= cx.now()) {
            cx.timers.pop();
            cx.slots[index].wake_at.take_if(|wanted| *wanted == time);
            cx.wake(index);
        }
        if cx.now() >= self.patrol_at {
            self.patrol_at = cx.now() + PATROL_PERIOD;
            cx.wake_all();
        }
    }

    fn send_intervals(&mut self) {
        for interval in self.cx.meter.finished.drain(..) {
            let _ = self.messages.send(Message::Interval(interval));
        }
    }

    fn window(&self) -> Option<Window> {
        self.cx.meter.window().or_else(|| self.shared.window.get().copied())
    }

    fn count(&self, activity: Activity) -> usize {
        self.census[activity as usize]
    }

    fn is_closed(&self) -> bool {
        self.count(Activity::Closed) == self.drivers.len()
            || self.cx.now() > self.cx.last_progress + CLOSE_TIMEOUT
    }

    fn enter(&mut self, phase: Phase) {
        self.cx.phase = phase;
        self.cx.progress();
        self.cx.wake_all();
    }

    fn advance_phase(&mut self) -> Result<()> {
        match (self.cx.phase, self.window()) {
            (Phase::Closing, _) => return Ok(()),
            _ if self.shared.aborted.load(Relaxed) => self.enter(Phase::Closing),
            (Phase::Preparing, _) => self.prepare(),
            (Phase::Prepared, Some(window)) => self.start(window),
            (Phase::Running, Some(window)) => self.watch_window(window),
            (Phase::Draining, Some(window))
                if self
                    .cx
                    .unreachable_since
                    .is_some_and(|it| self.cx.now() > it + UNREACHABLE_LIMIT) =>
            {
                self.give_up(window, "no server could be reached at the end of the run".into());
            }
            (Phase::Draining, _) if self.count(Activity::Busy) == 0 => self.enter(Phase::Closing),
            _ => {}
        }
        let waiting = self.count(Activity::Preparing) + self.count(Activity::Busy);
        if waiting == 0 {
            self.cx.progress();
        }
        let spec = &self.shared.spec;
        let pause = spec.model.as_ref().map_or(spec.hold, Model::longest_pause);
        // A waiter also waits for the holders on other threads, of which this one hears nothing.
        let holders = (1 + spec.sessions - self.drivers.len()) as u32;
        let patience = spec.session_timeout + pause * holders;
        if self.cx.now() < self.cx.last_progress + patience {
            return Ok(());
        }
        let why = format!(
            "{waiting} sessions are waiting and none has had an answer for {patience:?}; check \
             that the server is up and has a quorum, or raise --session-timeout"
        );
        let Some(window) = self.window() else { bail!(why) };
        self.give_up(window, why);
        self.shared.aborted.store(true, Relaxed);
        Ok(())
    }

    fn prepare(&mut self) {
        let prepared = self.drivers.len() - self.count(Activity::Preparing);
        let at_once = (MAX_PREPARING / self.shared.spec.threads_used()).max(1);
        while self.launched < self.drivers.len().min(prepared + at_once) {
            self.cx.wake(self.launched);
            self.launched += 1;
        }
        if prepared == self.drivers.len() {
            self.cx.phase = Phase::Prepared;
            let _ = self.messages.send(Message::Prepared);
        }
    }

    fn start(&mut self, window: Window) {
        let sessions = self.shared.spec.paced_sessions() as u64;
        let start = window.warmup_start;
        self.cx.schedule = self.shared.spec.rate.map(|rate| Schedule { start, rate, sessions });
        self.cx.meter.open(window);
        self.enter(Phase::Running);
        self.note_cpu_time_at_start(window);
    }

    fn note_cpu_time_at_start(&mut self, window: Window) {
        if self.cx.now() >= window.start {
            self.cpu_time_at_start.get_or_insert_with(host::thread_cpu_time);
        }
    }

    fn watch_window(&mut self, window: Window) {
        self.note_cpu_time_at_start(window);
        let now = self.cx.now();
        if now < window.end && self.count(Activity::Finished) < self.drivers.len() {
            return;
        }
        self.stop_measuring(window);
        self.enter(Phase::Draining);
    }

    /// What was measured until now stands, with `why` beside it.
    fn give_up(&mut self, window: Window, why: String) {
        if self.cx.phase == Phase::Running {
            self.stop_measuring(window);
        }
        self.ending.failure = Some(why);
        self.enter(Phase::Closing);
    }

    fn stop_measuring(&mut self, window: Window) {
        let now = self.cx.now();
        self.ending.measured = now.min(window.end) - window.start;
        let cpu_time = self.cpu_time_at_start.map(|start| host::thread_cpu_time() - start);
        self.ending.cpu_time = cpu_time.unwrap_or_default();
        if now >= window.end {
            self.record_backlog(window);
        }
    }

    /// Operations that never left have waited at least until now. Leaving them out would hide a
    /// stall at the end of the run.
    fn record_backlog(&mut self, window: Window) {
        let Some(schedule) = self.cx.schedule else { return };
        for slot in self.cx.slots.iter().filter(|slot| (slot.number as u64) < schedule.sessions) {
            let [first, due] =
                [window.start, window.end].map(|it| schedule.due_before(slot.number as u64, it));
            let first = first.max(slot.admitted);
            let unsent = due.saturating_sub(first);
            self.ending.unsent += unsent;
            let stride = unsent.div_ceil(MAX_BACKLOG_SAMPLES).max(1);
            for number in (first..due).step_by(stride as usize) {
                let started = schedule.due(slot.number as u64, number);
                self.cx.meter.time_many(started, stride.min(due - number));
            }
        }
    }
}
