//! This process's threads of one load.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::Sender;
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use mio::Waker;

use super::meter::{Totals, Window};
use super::worker::{Message, Worker};
use super::{Driver, ENDLESS};
use crate::host;
use crate::spec::Spec;

/// Descriptors kept for everything but the sessions.
const SPARE_FILES: usize = 64;

/// Each session's driver, with its number among all generators.
pub type Drivers = Vec<(usize, Box<dyn Driver>)>;

/// What all the threads can see.
pub(super) struct Shared {
    pub spec: Spec,
    pub totals: Arc<Totals>,
    pub window: OnceLock<Window>,
    pub aborted: AtomicBool,
}

/// Dropping it stops the threads, and closes their sessions.
pub(super) struct Crew {
    pub shared: Arc<Shared>,
    threads: Vec<(JoinHandle<()>, Waker)>,
}

impl Crew {
    pub fn spawn(spec: &Spec, drivers: Drivers, messages: &Sender<Message>) -> Result<Crew> {
        let (thread_count, sessions) = (spec.threads_used(), drivers.len());
        let limit = host::raise_file_limit()?;
        ensure!(
            (sessions + 3 * thread_count + SPARE_FILES) as u64 <= limit,
            "{sessions} sessions need more than the {limit} open files allowed; raise `ulimit -Hn`"
        );
        let (totals, window, aborted) = Default::default();
        let shared = Arc::new(Shared { spec: spec.clone(), totals, window, aborted });
        let mut crew = Crew { shared, threads: Vec::new() };
        let mut shares: Vec<Vec<_>> = (0..thread_count).map(|_| Vec::new()).collect();
        for (index, driver) in drivers.into_iter().enumerate() {
            shares[index % thread_count].push(driver);
        }
        for sessions in shares {
            let (worker, waker) = Worker::new(sessions, crew.shared.clone(), messages.clone())?;
            let thread = thread::Builder::new().name("sessions".to_owned());
            crew.threads.push((thread.spawn(|| worker.run())?, waker));
        }
        Ok(crew)
    }

    /// Begins the warm-up, once every thread is prepared.
    pub fn begin(&self) -> Result<()> {
        let spec = &self.shared.spec;
        let (warmup, duration) = match spec.workload.is_finite() {
            true => (Duration::ZERO, ENDLESS),
            false => (spec.warmup, spec.duration),
        };
        let (warmup_start, is_open_loop) = (Instant::now(), spec.rate.is_some());
        let start = warmup_start + warmup;
        self.shared.window.get_or_init(|| Window {
            warmup_start,
            start,
            end: start + duration,
            is_open_loop,
        });
        Ok(self.threads.iter().try_for_each(|(_, waker)| waker.wake())?)
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.shared.aborted.store(true, Relaxed);
        // A thread that misses its wake-up sees the flag on its next patrol.
        self.threads.iter().for_each(|(_, waker)| drop(waker.wake()));
        self.threads.drain(..).for_each(|(thread, _waker)| drop(thread.join()));
    }
}
