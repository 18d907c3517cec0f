//! The load that a workload file describes. A session does one thing at a time: it pauses, and then
//! takes a lock, or reads, writes or watches a node.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::Result;
use ringkeeper_protocol::contender::{READ, WRITE};
use ringkeeper_protocol::{EventType, OpCode, Request, WatchEvent};

use super::ledger::Ledger;
use super::lock::{self, Lock, Wish};
use crate::client::{Outbox, Reply, Script};
use crate::engine::{Activity, Context, Part};
use crate::failure::check;
use crate::model::{Model, Popularity};
use crate::spec::Spec;

/// What a process's sessions share.
pub struct World {
    model: Model,
    root: String,
    /// What every data node holds.
    value: Vec<u8>,
    ledgers: Vec<Arc<Mutex<Ledger>>>,
    locks: Popularity,
    data: Popularity,
}

fn lock_path(root: &str, number: usize) -> String {
    format!("{root}/lock{number}")
}

fn data_path(root: &str, number: usize) -> String {
    format!("{root}/data/{number}")
}

pub fn first_nodes<'a>(model: &'a Model, root: &'a str) -> impl Iterator<Item = (String, Vec<u8>)> {
    let locks = (0..model.locks.count.0).map(|number| (lock_path(root, number), Vec::new()));
    let value = super::bytes(model.data.payload.0, 0);
    let data = (0..model.data.count.0).map(move |number| (data_path(root, number), value.clone()));
    locks.chain([(format!("{root}/data"), Vec::new())]).chain(data)
}

impl World {
    pub fn new(model: &Model, root: &str) -> Arc<World> {
        Arc::new(World {
            model: model.clone(),
            root: root.into(),
            value: super::bytes(model.data.payload.0, 0),
            ledgers: (0..model.locks.count.0).map(|_| Arc::default()).collect(),
            locks: Popularity::new(model.locks.count.0, model.locks.skew),
            data: Popularity::new(model.data.count.0, model.data.skew),
        })
    }
}

/// One request that is in flight.
#[derive(Clone, Copy)]
pub enum Step {
    Lock(lock::Step),
    /// On the data node of that number.
    Data(Part, usize, Instant),
}

impl From<lock::Step> for Step {
    fn from(step: lock::Step) -> Step {
        Step::Lock(step)
    }
}

/// One session's script.
pub struct Modelled {
    world: Arc<World>,
    rng: fastrand::Rng,
    lock: Lock,
    /// Until when it pauses, once that has been drawn.
    next_at: Option<Instant>,
    /// The paths of the data nodes on which the server has a watch of this session's.
    watched: HashSet<String>,
}

impl Modelled {
    pub fn new(spec: &Spec, session: usize, world: Arc<World>) -> Modelled {
        let lock = Lock::new(spec, session, String::new(), Arc::default());
        // By its number, so that every server and round gets the same choices.
        let rng = fastrand::Rng::with_seed(session as u64);
        Modelled { world, rng, lock, next_at: None, watched: HashSet::new() }
    }

    fn start(&mut self, out: &mut Outbox<Step>, started: Instant) {
        let Modelled { world, rng, .. } = self;
        let Model { mix, locks, .. } = &world.model;
        let Some(choice) = rng.usize(..mix.locks.0 + mix.on_data()).checked_sub(mix.locks.0) else {
            let (number, hold) = (world.locks.pick(rng), locks.hold.draw(rng));
            let marker = if rng.usize(..100) < locks.shared_percent.0 { READ } else { WRITE };
            let (parent, ledger) =
                (lock_path(&world.root, number), Arc::clone(&world.ledgers[number]));
            return self.lock.begin(Wish { parent, ledger, marker, hold }, started);
        };
        let number = world.data.pick(rng);
        let path = data_path(&world.root, number);
        let (part, request) = match choice {
            _ if choice < mix.reads.0 => (Part::Read, Request::read(OpCode::GetData, &path, false)),
            _ if choice < mix.reads.0 + mix.writes.0 => {
                (Part::Write, Request::set_data(&path, &world.value))
            }
            _ => (Part::Watch, Request::read(OpCode::GetData, &path, true)),
        };
        out.send(Step::Data(part, number, started), request);
    }
}

impl Script for Modelled {
    type Step = Step;

    fn poll(&mut self, out: &mut Outbox<Step>, cx: &mut Context) {
        if self.activity(out.in_flight()) == Activity::Idle {
            let pause = || cx.now() + self.world.model.think.draw(&mut self.rng);
            let next_at = *self.next_at.get_or_insert_with(pause);
            if cx.now() < next_at {
                cx.wake_at(next_at);
            } else if let Some(started) = cx.admit() {
                self.next_at = None;
                self.start(out, started);
            }
        }
        self.lock.send_due(out, cx);
    }

    fn handle_reply(&mut self, step: Step, mut reply: Reply, cx: &mut Context) -> Result<()> {
        let (part, path, started) = match step {
            Step::Lock(step) => return self.lock.handle_reply(step, reply, cx),
            Step::Data(part, number, started) => {
                (part, data_path(&self.world.root, number), started)
            }
        };
        reply.succeeded(&path)?;
        check!(
            part == Part::Write || reply.bytes()? == self.world.value,
            "{path} does not hold its last write"
        );
        check!(
            reply.stat()?.data_length as usize == self.world.value.len(),
            "{path} has the wrong dataLength"
        );
        // Its own write fires its own watch, and the event comes before the reply.
        check!(
            part != Part::Write || !self.watched.contains(&path),
            "a write of {path} was answered before its watch fired"
        );
        self.watched.extend((part == Part::Watch).then_some(path));
        cx.meter.complete(started);
        cx.meter.time_part(part, started);
        Ok(())
    }

    fn handle_event(&mut self, event: WatchEvent, cx: &mut Context) -> Result<()> {
        match event.kind == EventType::NodeDataChanged && self.watched.remove(&*event.path) {
            true => Ok(()),
            false => self.lock.handle_event(event, cx),
        }
    }

    fn handle_disconnect(&mut self, _: &[Step], cx: &mut Context) -> Result<()> {
        self.watched.clear();
        self.lock.handle_disconnect(&[], cx)
    }

    fn activity(&self, in_flight: usize) -> Activity {
        Activity::busy_if(in_flight > 0 || self.lock.activity(0) == Activity::Busy)
    }
}
