//! Runs sessions on threads, and gathers what they measure.

mod crew;
mod fleet;
mod generator;
mod meter;
mod recording;
mod schedule;
mod socket;
mod wire;
mod worker;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};

pub use self::crew::Drivers;
use self::crew::{Crew, Shared};
use self::fleet::Deployed;
pub use self::fleet::Fleet;
pub use self::generator::join;
pub use self::meter::{Overtime, Part};
use self::recording::Recording;
pub use self::socket::Socket;
use self::wire::Job;
pub use self::worker::Context;
use self::worker::{Ending, Message};
use crate::failure::stop_if_interrupted;
use crate::report::{Metric, Round};
use crate::spec::Spec;
use crate::target::Target;
use crate::{host, progress};

/// How often the thread that waits for a load looks up.
const TICK: Duration = Duration::from_millis(20);
const STATUS_PERIOD: Duration = Duration::from_millis(500);
/// The window of a load that ends by itself, or when dropped.
pub const ENDLESS: Duration = Duration::from_secs(7 * 24 * 3600);

/// How far a thread has come with its run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Preparing,
    /// This thread waits for the others to prepare.
    Prepared,
    Running,
    /// Operations in flight finish, and no others start.
    Draining,
    Closing,
}

/// What one session is doing, from which its thread knows when a phase is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    Preparing,
    Idle,
    Busy,
    /// Has done all of a finite workload.
    Finished,
    Closed,
}

impl Activity {
    const COUNT: usize = Activity::Closed as usize + 1;

    pub fn busy_if(busy: bool) -> Activity {
        if busy { Activity::Busy } else { Activity::Idle }
    }
}

/// One client of the server.
pub trait Driver: Send {
    fn socket(&mut self) -> Option<&mut Socket>;

    /// Reads once, handles what came, starts what may start and writes once.
    fn turn(&mut self, cx: &mut Context) -> Result<Activity>;
}

/// A load in progress. Dropping it stops it and closes its sessions.
pub struct Load {
    label: String,
    pids: Vec<u32>,
    crew: Crew,
    others: Option<Deployed>,
    /// Over all generators.
    threads: usize,
    messages: Receiver<Message>,
    preparing: usize,
    preparation: Duration,
    recording: Recording,
    endings: Vec<Ending>,
    /// When the status line was last drawn, and the operations done by then.
    shown: (Instant, u64),
}

impl Load {
    /// Returns once every session is prepared and the warm-up has begun. `drivers` are this
    /// process's sessions, and `root` is the node that the other generators work under too.
    pub fn start(
        label: &str,
        spec: &Spec,
        target: &Target,
        (root, drivers): (&str, Drivers),
    ) -> Result<Load> {
        let (began, (sender, messages)) = (Instant::now(), mpsc::channel());
        let crew = Crew::spawn(spec, drivers, &sender)?;
        let job = Job {
            spec: spec.clone(),
            servers: target.connect_string(),
            root: root.into(),
            generator: 0,
        };
        let others = target.fleet.as_ref().map(|it| it.deploy(&job, &crew.shared.totals, &sender));
        let threads = spec.threads_used() * (1 + spec.other_generators);
        let mut load = Load {
            label: label.to_owned(),
            pids: target.pids.clone(),
            others: others.transpose()?,
            crew,
            threads,
            messages,
            preparing: threads,
            preparation: Duration::ZERO,
            recording: Recording::new(threads),
            endings: Vec::new(),
            shown: (Instant::now(), 0),
        };
        drop(sender);
        progress::status(&format!("{label}: preparing {} sessions", spec.sessions));
        while load.preparing > 0 {
            load.receive(TICK)?;
        }
        load.preparation = began.elapsed();
        load.others.iter().try_for_each(Deployed::begin)?;
        load.crew.begin().map(|()| load)
    }

    /// Leaves latencies out, or takes them in again.
    pub fn mute(&self, muted: bool) {
        self.crew.shared.totals.muted.store(muted, Relaxed);
    }

    /// Has this process's sessions go on past the planned end, until the result is dropped.
    pub fn hold_open(&self) -> Overtime {
        Overtime::begin(&self.crew.shared.totals)
    }

    /// Operations so far, or the error that has ended the load.
    pub fn operations(&mut self) -> Result<u64> {
        while self.receive(Duration::ZERO)? {}
        Ok(self.operations_so_far())
    }

    pub fn operations_so_far(&self) -> u64 {
        self.crew.shared.totals.operations.load(Relaxed)
    }

    pub fn finish(self) -> Result<Round> {
        self.finish_with(|_, _| Ok(()))
    }

    /// Waits for the end, calling `tick` now and then with the time measured so far.
    pub fn finish_with(
        mut self,
        mut tick: impl FnMut(&Load, Duration) -> Result<()>,
    ) -> Result<Round> {
        let window = *self.crew.shared.window.get().expect("start opens the window");
        self.wait_until(window.start, &mut |_| Ok(()))?;
        let (cpu_before, resident_before) =
            (host::cpu_time(&self.pids), host::resident_mib(&self.pids));
        let mut tick = |load: &Load| tick(load, window.start.elapsed());
        self.wait_until(window.end, &mut tick)?;
        while self.is_running() && self.crew.shared.totals.held_open.load(Relaxed) {
            self.wait_until(Instant::now() + TICK, &mut tick)?;
        }
        let (cpu_after, resident) = (host::cpu_time(&self.pids), host::resident_mib(&self.pids));
        self.wait_until(window.end + ENDLESS, &mut |_| Ok(()))?;

        let measured = self.endings.iter().map(|ending| ending.measured).max().unwrap_or_default();
        let mut round = self.recording.finish(measured)?;
        let totals = &self.crew.shared.totals;
        let [last_operation, inner_gap] = match self.others {
            Some(_) => self.recording.activity(),
            None => [&totals.last_operation_ns, &totals.longest_gap_ns]
                .map(|ns| Duration::from_nanos(ns.load(Relaxed))),
        };
        recording::add_parts(&mut round, &self.endings)?;
        round.failure = self.endings.iter().find_map(|ending| ending.failure.clone());
        round.final_silence = measured.saturating_sub(last_operation);
        round.set_time(Metric::LongestGap, inner_gap.max(round.final_silence));
        round.set_time(Metric::Preparation, self.preparation);
        round.set_cpu(Metric::GeneratorCpu, self.endings.iter().map(|it| it.cpu_time).sum());
        if let Some((before, after)) = cpu_before.zip(cpu_after) {
            round.set_cpu(Metric::ServerCpu, after.saturating_sub(before));
        }
        round.metrics.extend(resident_before.map(|mib| (Metric::ResidentBefore, mib)));
        round.metrics.extend(resident.map(|mib| (Metric::Resident, mib)));
        round.offered_rate = self.crew.shared.spec.rate;
        round.unsent = self.endings.iter().map(|ending| ending.unsent).sum();
        round.errors = totals.errors.lock().unwrap().clone();
        round.reconnects = totals.reconnects.load(Relaxed);
        Ok(round)
    }

    fn is_running(&self) -> bool {
        self.endings.len() < self.threads
    }

    /// Returns early if every thread has ended.
    fn wait_until(
        &mut self,
        time: Instant,
        tick: &mut dyn FnMut(&Load) -> Result<()>,
    ) -> Result<()> {
        while self.is_running() && Instant::now() < time {
            tick(self)?;
            self.receive(TICK.min(time - Instant::now()))?;
            self.show_status();
        }
        Ok(())
    }

    /// Says whether a message came.
    fn receive(&mut self, timeout: Duration) -> Result<bool> {
        stop_if_interrupted()?;
        match self.messages.recv_timeout(timeout) {
            Ok(Message::Prepared) => self.preparing -= 1,
            Ok(Message::Interval(interval)) => self.recording.add(interval)?,
            Ok(Message::Ended(ending)) => self.endings.push(ending?),
            Err(RecvTimeoutError::Timeout) => return Ok(false),
            Err(RecvTimeoutError::Disconnected) => bail!("the generator's threads have stopped"),
        }
        Ok(true)
    }

    fn show_status(&mut self) {
        let (shown_at, shown_operations) = self.shown;
        let Some(window) =
            self.crew.shared.window.get().filter(|_| shown_at.elapsed() >= STATUS_PERIOD)
        else {
            return;
        };
        let (now, totals) = (Instant::now(), &self.crew.shared.totals);
        let operations = totals.operations.load(Relaxed);
        self.shown = (now, operations);
        let rate = (operations - shown_operations) as f64 / (now - shown_at).as_secs_f64();
        let stage = if self.crew.shared.spec.workload.is_finite() {
            format!("{operations} done")
        } else if now < window.start {
            format!("warming up, {:.0} s left", (window.start - now).as_secs_f64())
        } else {
            format!("{:.0} s left", (window.end - now).as_secs_f64())
        };
        let p99 =
            self.recording.latest_p99_us().map(|us| format!(", p99 {}", Metric::P99.show(us)));
        progress::status(&format!(
            "{}: {stage}, {}{}, {} errors, {} reconnects",
            self.label,
            Metric::Throughput.show(rate),
            p99.unwrap_or_default(),
            totals.errors.lock().unwrap().values().sum::<u64>(),
            totals.reconnects.load(Relaxed),
        ));
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        progress::status("");
    }
}
