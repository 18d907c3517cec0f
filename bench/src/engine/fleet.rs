//! The generators that have joined this one. To a load, their threads are like its own.

use std::io::{BufReader, ErrorKind};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};

use super::TICK;
use super::meter::Totals;
use super::wire::{self, Hello, Job, News, Order, Update, VERSION};
use super::worker::Message;
use crate::failure::{Violation, stop_if_interrupted};
use crate::progress;

const GATHERING_LIMIT: Duration = Duration::from_secs(600);
/// Longer than a generator may take to close its sessions.
const SILENCE_LIMIT: Duration = Duration::from_secs(15);

/// One generator that has joined.
struct Joined {
    /// Its address and its machine.
    name: String,
    output: TcpStream,
    input: Mutex<BufReader<TcpStream>>,
}

/// All of them. They stay for every round, and leave when this is dropped.
pub struct Fleet(Vec<Arc<Joined>>);

impl Fleet {
    pub fn gather(address: &str, count: usize) -> Result<Fleet> {
        let listener =
            TcpListener::bind(address).with_context(|| format!("cannot listen on {address:?}"))?;
        listener.set_nonblocking(true)?;
        let (address, began, mut joined) = (listener.local_addr()?, Instant::now(), Vec::new());
        progress::note(&format!(
            "waiting for {count} more; start each with: rkbench join {address}"
        ));
        while joined.len() < count {
            stop_if_interrupted()?;
            ensure!(
                began.elapsed() < GATHERING_LIMIT,
                "only {} of {count} generators joined in 10 minutes",
                joined.len()
            );
            match listener.accept() {
                Ok((stream, from)) => match Joined::greet(stream) {
                    Ok(generator) => joined.push(generator.into()),
                    Err(why) => progress::note(&format!("rkbench: turned {from} away: {why}")),
                },
                Err(error) if error.kind() == ErrorKind::WouldBlock => thread::sleep(TICK),
                Err(error) => return Err(error.into()),
            }
        }
        Ok(Fleet(joined))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|it| it.name.as_str())
    }

    /// Has each prepare its part of `job`.
    pub(super) fn deploy(
        &self,
        job: &Job,
        totals: &Arc<Totals>,
        messages: &Sender<Message>,
    ) -> Result<Deployed> {
        let mut deployed = Deployed(Vec::new());
        for (joined, generator) in self.0.iter().zip(1..) {
            joined.order(&Order::Prepare(Job { generator, ..job.clone() }.into()))?;
            let (own, totals, messages) =
                (Arc::clone(joined), Arc::clone(totals), messages.clone());
            let listener = thread::spawn(move || {
                if let Err(why) = own.listen(&totals, &messages) {
                    let _load_has_ended = messages.send(Message::Ended(Err(own.blame(why))));
                }
            });
            deployed.0.push((Arc::clone(joined), listener));
        }
        Ok(deployed)
    }
}

impl Joined {
    fn greet(output: TcpStream) -> Result<Joined> {
        output.set_nodelay(true)?;
        output.set_read_timeout(Some(SILENCE_LIMIT))?;
        let mut input = BufReader::new(output.try_clone()?);
        let Hello { version, machine } = wire::receive(&mut input)?;
        ensure!(version == VERSION, "it is rkbench {version:?}, and this is {VERSION}");
        let name = format!("{} ({})", output.peer_addr()?, machine.escape_debug());
        Ok(Joined { name, output, input: input.into() })
    }

    fn blame(&self, why: anyhow::Error) -> anyhow::Error {
        why.context(format!("the generator at {}", self.name))
    }

    fn order(&self, order: &Order) -> Result<()> {
        wire::send(&self.output, order).map_err(|why| self.blame(why))
    }

    /// Passes one job's news on.
    fn listen(&self, totals: &Totals, messages: &Sender<Message>) -> Result<()> {
        let mut input = self.input.lock().unwrap();
        loop {
            let Update { news, operations, reconnects, errors } = wire::receive(&mut input)?;
            totals.operations.fetch_add(operations, Relaxed);
            totals.reconnects.fetch_add(reconnects, Relaxed);
            for (kind, count) in errors {
                *totals.errors.lock().unwrap().entry(kind).or_default() += count;
            }
            let _load_has_ended = messages.send(match news {
                News::Prepared => Message::Prepared,
                News::Interval(interval) => Message::Interval(*interval),
                News::Ended(ending) => Message::Ended(Ok(ending)),
                News::Failed { why, is_violation } => {
                    let why = why.replace(char::is_control, " ");
                    Message::Ended(Err(self.blame(if is_violation {
                        Violation(why).into()
                    } else {
                        anyhow!(why)
                    })))
                }
                News::Alive => continue,
                News::Idle => return Ok(()),
            });
        }
    }
}

/// The generators at work on one load. Dropping it stops them, and waits until they have.
pub(super) struct Deployed(Vec<(Arc<Joined>, JoinHandle<()>)>);

impl Deployed {
    /// They start as the word reaches them, so no two clocks need agree.
    pub fn begin(&self) -> Result<()> {
        self.0.iter().try_for_each(|(joined, _)| joined.order(&Order::Begin))
    }
}

impl Drop for Deployed {
    fn drop(&mut self) {
        // One that cannot be told has gone, which its listener finds too.
        self.0.iter().for_each(|(joined, _)| drop(joined.order(&Order::Stop)));
        self.0.drain(..).for_each(|(_, listener)| drop(listener.join()));
    }
}
