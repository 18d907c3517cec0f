//! The usual lock recipe: create an ephemeral sequential node, list, watch the one ahead, delete.
//!
//! `quicklock` sends the first two together. So does `grant`, which then watches and deletes its own
//! node's `granted`, unless the server turns out not to know that.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Result;
use ringkeeper_protocol::contender::{MUTEX, READ};
use ringkeeper_protocol::virtual_child::{self, GRANTED, PROBE};
use ringkeeper_protocol::{CreateMode, ErrorCode, EventType, OpCode, Request, WatchEvent};

use super::ledger::Ledger;
use super::number_in;
use crate::client::{Outbox, Reply, Script};
use crate::engine::{Activity, Context, Part};
use crate::failure::{check, violation};
use crate::spec::{Spec, Workload};

/// One request of the recipe.
#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    Probe,
    Create,
    List,
    Watch,
    AwaitGrant,
    Release,
    DeleteOrphan,
}

/// Where a contender is in its cycle.
#[derive(Clone, Copy, PartialEq)]
enum State {
    Idle,
    Due(Step),
    Sent,
    Waiting,
    Holding { until: Instant },
}

/// Which lock a contender asks for, and how.
pub struct Wish {
    pub parent: String,
    pub ledger: Arc<Mutex<Ledger>>,
    /// One of [`ringkeeper_protocol::contender`]'s, which says whether it is shared.
    pub marker: &'static str,
    pub hold: Duration,
}

/// The script of one contender.
pub struct Lock {
    wish: Wish,
    /// Begins its nodes' names, so that it knows them after a create goes unanswered.
    own_name: String,
    value: Vec<u8>,
    prefix: String,
    node: String,
    /// Its predecessor, or its own node's `granted`.
    watched: String,
    ticket: Option<u64>,
    state: State,
    started: Instant,
    is_contended: bool,
    /// It starts each cycle itself, and not by [`Lock::begin`].
    repeats: bool,
    lists_at_once: bool,
    wants_grants: bool,
    /// `None` until this connection's server has been asked.
    has_grants: Option<bool>,
    /// A `granted` that was there when it was watched, and so has yet to say that it has gone.
    spent_watch: Option<String>,
    times_handoff: bool,
    was_disconnected: bool,
    /// This session's nodes from before a disconnect.
    orphans: Vec<String>,
}

impl Lock {
    pub fn new(spec: &Spec, session: usize, parent: String, ledger: Arc<Mutex<Ledger>>) -> Lock {
        let locks = spec.model.as_ref().map(|model| &model.locks);
        let wants_grants = locks.map_or(spec.workload == Workload::Grant, |it| it.granted);
        Lock {
            prefix: format!("{parent}/{session}-{MUTEX}"),
            wish: Wish { parent, ledger, marker: MUTEX, hold: spec.hold },
            own_name: format!("{session}-"),
            value: super::bytes(locks.map_or(spec.value_bytes, |it| it.payload.0), session),
            node: String::new(),
            watched: String::new(),
            ticket: None,
            state: State::Idle,
            started: Instant::now(),
            is_contended: spec.workload.has_one_lock() || locks.is_some(),
            repeats: locks.is_none(),
            lists_at_once: wants_grants || spec.workload == Workload::Quicklock,
            wants_grants,
            has_grants: None,
            spent_watch: None,
            times_handoff: spec.times_handoffs(),
            was_disconnected: false,
            orphans: Vec::new(),
        }
    }

    /// Starts one cycle, whose latency counts from `started`.
    pub fn begin(&mut self, wish: Wish, started: Instant) {
        self.prefix = format!("{}/{}{}", wish.parent, self.own_name, wish.marker);
        (self.wish, self.started, self.state) = (wish, started, State::Due(Step::Create));
    }

    pub fn send_due<S: From<Step>>(&mut self, out: &mut Outbox<S>, cx: &mut Context) {
        for path in self.orphans.drain(..) {
            out.send(Step::DeleteOrphan.into(), Request::delete(&path));
        }
        let step = match self.state {
            State::Idle => {
                let Some(started) = self.repeats.then(|| cx.admit()).flatten() else { return };
                self.started = started;
                Step::Create
            }
            State::Holding { until } if cx.now() < until => return cx.wake_at(until),
            State::Holding { .. } => {
                let ticket = self.ticket.take().expect("a holder has a ticket");
                cx.read_clock();
                self.wish.ledger.lock().unwrap().release(ticket, cx.now());
                Step::Release
            }
            State::Due(step) => step,
            State::Sent | State::Waiting => return,
        };
        if self.wants_grants && self.has_grants.is_none() {
            self.has_grants = Some(false);
            out.send(Step::Probe.into(), Request::read(OpCode::Exists, PROBE, false));
        }
        let call = match step {
            Step::Create => {
                Request::create(&self.prefix, &self.value, CreateMode::EphemeralSequential)
            }
            Step::List => Request::read(OpCode::GetChildren, &self.wish.parent, false),
            // Unlike exists, getData leaves no watch on a node that has gone already.
            Step::Watch => Request::read(OpCode::GetData, &self.watched, true),
            Step::AwaitGrant => Request::read(OpCode::Exists, &self.watched, true),
            _ if self.has_grants == Some(true) => {
                Request::delete(virtual_child::path(&self.node, GRANTED))
            }
            _ => Request::delete(&self.node),
        };
        out.send(step.into(), call);
        if step == Step::Create && self.lists_at_once {
            out.send(
                Step::List.into(),
                Request::read(OpCode::GetChildren, &self.wish.parent, false),
            );
        }
        self.state = State::Sent;
    }

    fn is_shared(&self) -> bool {
        self.wish.marker == READ
    }

    fn handle_created(&mut self, mut reply: Reply) -> Result<State> {
        reply.succeeded(&self.prefix)?;
        let path = reply.bytes()?;
        let suffix = path.strip_prefix(self.prefix.as_bytes()).filter(|suffix| suffix.len() == 10);
        let path = String::from_utf8_lossy(path);
        let Some(ticket) = suffix.and_then(number_in) else {
            violation!("a sequential create of {} made {path:?}", self.prefix);
        };
        self.node.replace_range(.., &path);
        self.wish.ledger.lock().unwrap().enter(ticket, self.is_shared())?;
        self.ticket = Some(ticket);
        Ok(if self.lists_at_once { State::Sent } else { State::Due(Step::List) })
    }

    fn handle_listed(&mut self, mut reply: Reply, cx: &mut Context) -> Result<State> {
        reply.succeeded(&self.wish.parent)?;
        let ticket = self.ticket.expect("a list follows a create");
        let (parent, own_prefix) = (&self.wish.parent, self.own_name.as_bytes());
        let is_shared = self.is_shared();
        let conflicts =
            |name: &[u8]| !(is_shared && name[..name.len() - 10].ends_with(READ.as_bytes()));
        let (mut found, mut ahead) = (false, None);
        for _ in 0..reply.count()? {
            let name = reply.bytes()?;
            let path = || format!("{parent}/{}", String::from_utf8_lossy(name));
            match (number_in(name), name.starts_with(own_prefix)) {
                (Some(number), true) if number == ticket => found = true,
                (Some(_), true) if self.was_disconnected => self.orphans.push(path()),
                (Some(number), false) if self.is_contended => {
                    ahead =
                        ahead.max((number < ticket && conflicts(name)).then_some((number, name)));
                }
                _ => violation!("{:?} is listed, and should not exist", path()),
            }
        }
        check!(found, "{} was created, and is not listed", self.node);
        let Some((_, name)) = ahead else { return self.acquire(cx) };
        self.watched.clear();
        if self.has_grants == Some(true) {
            self.watched.extend([&self.node, "/", GRANTED]);
            return Ok(State::Due(Step::AwaitGrant));
        }
        self.watched.extend([parent, "/", &String::from_utf8_lossy(name)]);
        Ok(State::Due(Step::Watch))
    }

    fn acquire(&mut self, cx: &mut Context) -> Result<State> {
        let ticket = self.ticket.expect("a grant follows a create");
        let released_at = self.wish.ledger.lock().unwrap().grant(ticket)?;
        if self.is_contended {
            cx.note_grant(
                if self.is_shared() { Part::SharedWait } else { Part::ExclusiveWait },
                self.started,
            );
        }
        if !self.times_handoff {
            cx.meter.time(self.started);
        } else if let Some(released_at) = released_at.filter(|&time| time >= self.started) {
            cx.meter.time(released_at);
        }
        Ok(State::Holding { until: cx.now() + self.wish.hold })
    }
}

impl Script for Lock {
    type Step = Step;

    fn poll(&mut self, out: &mut Outbox<Step>, cx: &mut Context) {
        self.send_due(out, cx);
    }

    fn handle_reply(&mut self, step: Step, reply: Reply, cx: &mut Context) -> Result<()> {
        let gone = reply.error == Some(ErrorCode::NoNode);
        self.state = match step {
            Step::Probe => {
                self.has_grants = Some(reply.error.is_none());
                self.state
            }
            Step::Create => self.handle_created(reply)?,
            Step::List => self.handle_listed(reply, cx)?,
            Step::Watch if gone => State::Due(Step::List),
            Step::Watch => reply.succeeded(&self.watched).map(|()| State::Waiting)?,
            Step::AwaitGrant if gone => State::Waiting,
            Step::AwaitGrant => {
                reply.succeeded(&self.watched)?;
                self.spent_watch = Some(self.watched.clone());
                self.acquire(cx)?
            }
            Step::Release => {
                reply.succeeded(&self.node)?;
                cx.meter.count(self.started);
                State::Idle
            }
            Step::DeleteOrphan if gone => self.state,
            Step::DeleteOrphan => reply.succeeded(&self.prefix).map(|()| self.state)?,
        };
        Ok(())
    }

    fn handle_event(&mut self, event: WatchEvent, cx: &mut Context) -> Result<()> {
        let WatchEvent { kind, path } = event;
        if self.spent_watch.take_if(|it| kind == EventType::NodeDeleted && *it == path).is_some() {
            return Ok(());
        }
        let is_awaited = path == self.watched && self.state == State::Waiting;
        self.state = match (kind, self.has_grants == Some(true)) {
            (EventType::NodeCreated, true) if is_awaited => self.acquire(cx)?,
            (EventType::NodeDeleted, false) if is_awaited => State::Due(Step::List),
            _ => violation!("{kind:?} came unasked for {path:?}"),
        };
        Ok(())
    }

    /// Gives up any place in the queue and joins it again, even when draining: the list that
    /// follows finds the old node, which would otherwise block the others.
    fn handle_disconnect(&mut self, _: &[Step], _: &mut Context) -> Result<()> {
        if let Some(ticket) = self.ticket.take() {
            self.wish.ledger.lock().unwrap().strike_out(ticket);
        }
        (self.was_disconnected, self.has_grants, self.spent_watch) = (true, None, None);
        self.orphans.clear();
        if self.state != State::Idle {
            self.state = State::Due(Step::Create);
        }
        Ok(())
    }

    fn activity(&self, _: usize) -> Activity {
        Activity::busy_if(self.state != State::Idle)
    }
}
