//! `rkbench join`: running part of another process's load.

use std::io::{BufReader, ErrorKind};
use std::net::TcpStream;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};

use super::TICK;
use super::crew::{Crew, Drivers};
use super::meter::Totals;
use super::wire::{self, HEARTBEAT, Hello, Job, News, Order, Update, VERSION};
use super::worker::Message;
use crate::failure::{Violation, stop_if_interrupted};
use crate::{host, progress};

const CONNECT_PATIENCE: Duration = Duration::from_secs(60);

/// Takes jobs from the coordinator at `address` until that leaves.
pub fn join(address: &str, drivers_for: impl Fn(&Job) -> Result<Drivers>) -> Result<()> {
    let output =
        connect(address).with_context(|| format!("cannot reach a coordinator at {address:?}"))?;
    output.set_nodelay(true)?;
    wire::send(&output, &Hello { version: VERSION.into(), machine: host::describe() })?;
    let ((sender, orders), mut input) =
        (mpsc::sync_channel(1), BufReader::new(output.try_clone()?));
    thread::spawn(
        move || while wire::receive(&mut input).is_ok_and(|order| sender.send(order).is_ok()) {},
    );
    let (coordinator, mut jobs) = (Coordinator { output, orders }, 0);
    loop {
        stop_if_interrupted()?;
        match coordinator.orders.recv_timeout(TICK) {
            Ok(Order::Prepare(job)) => {
                progress::note(&format!(
                    "running part of {:?} on {:?}",
                    job.spec.to_string(),
                    job.servers
                ));
                let outcome = drivers_for(&job).and_then(|drivers| coordinator.run(&job, drivers));
                let failure = outcome.as_ref().err().map(failed);
                let mut news = failure.into_iter().chain([News::Idle]);
                outcome
                    .and(news.try_for_each(|news| coordinator.tell(news, &Totals::default())))?;
                jobs += 1;
            }
            Ok(_) | Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    ensure!(jobs > 0, "the coordinator left before it gave any work; see what it says");
    Ok(())
}

/// The generators may be started before the coordinator.
fn connect(address: &str) -> Result<TcpStream> {
    let began = Instant::now();
    loop {
        stop_if_interrupted()?;
        match TcpStream::connect(address) {
            Err(error)
                if error.kind() == ErrorKind::ConnectionRefused
                    && began.elapsed() < CONNECT_PATIENCE =>
            {
                thread::sleep(10 * TICK)
            }
            outcome => return Ok(outcome?),
        }
    }
}

fn failed(error: &anyhow::Error) -> News {
    let violation = error.downcast_ref::<Violation>().map(|it| it.0.clone());
    News::Failed {
        is_violation: violation.is_some(),
        why: violation.unwrap_or(format!("{error:#}")),
    }
}

/// The two directions of the connection.
struct Coordinator {
    output: TcpStream,
    orders: Receiver<Order>,
}

impl Coordinator {
    fn tell(&self, news: News, totals: &Totals) -> Result<()> {
        let [operations, reconnects] =
            [&totals.operations, &totals.reconnects].map(|it| it.swap(0, Relaxed));
        let errors = std::mem::take(&mut *totals.errors.lock().unwrap());
        wire::send(&self.output, &Update { news, operations, reconnects, errors })
            .context("the coordinator has gone")
    }

    fn run(&self, job: &Job, drivers: Drivers) -> Result<()> {
        let (sender, messages) = mpsc::channel();
        let crew = Crew::spawn(&job.spec, drivers, &sender)?;
        let (threads, mut told_at) = (job.spec.threads_used(), Instant::now());
        let (mut prepared, mut ended, mut has_begun) = (0, 0, false);
        while ended < threads {
            stop_if_interrupted()?;
            // While the word to begin is due it is waited for, so that the start is prompt.
            let awaits_word = prepared == threads && !has_begun;
            let [for_order, for_news] =
                if awaits_word { [TICK, Duration::ZERO] } else { [Duration::ZERO, TICK] };
            match self.orders.recv_timeout(for_order) {
                Ok(Order::Begin) => has_begun = crew.begin().map(|()| true)?,
                Ok(_) => return Ok(()),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => bail!("the coordinator has gone"),
            }
            let news = match messages.recv_timeout(for_news) {
                Ok(Message::Prepared) => News::Prepared,
                Ok(Message::Interval(interval)) => News::Interval(interval.into()),
                Ok(Message::Ended(ending)) => News::Ended(ending?),
                Err(_) if told_at.elapsed() >= HEARTBEAT => News::Alive,
                Err(_) => continue,
            };
            prepared += usize::from(matches!(news, News::Prepared));
            ended += usize::from(matches!(news, News::Ended(_)));
            self.tell(news, &crew.shared.totals)?;
            told_at = Instant::now();
        }
        Ok(())
    }
}
