//! One session writes a node and the rest watch it.
//!
//! Watchers set their watches again only once the last has been notified, so that those requests
//! are no part of the time measured. All run on one thread, where the writer is session 0.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::Result;
use ringkeeper_protocol::{EventType, OpCode, Request, WatchEvent};

use crate::client::{Outbox, Reply, Script};
use crate::engine::{Activity, Context};
use crate::failure::check;
use crate::spec::Spec;

const WRITER: usize = 0;

/// What the writer and the watchers share about one write.
#[derive(Default)]
pub struct Round {
    armed: usize,
    /// When the write began, until its last notification.
    started: Option<Instant>,
    /// A session was disconnected, so this round's last notification may not be seen.
    spoiled: bool,
    /// Some round was spoiled, and its write may fire the watches of a later one.
    disturbed: bool,
}

impl Round {
    fn disarm(&mut self, cx: &mut Context) {
        self.armed -= 1;
        if self.armed == 0
            && let Some(started) = self.started.take()
        {
            if !self.spoiled {
                cx.meter.complete(started);
            }
            cx.wake_all();
        }
    }
}

/// The script that writes once every watcher is ready.
pub struct Writer {
    path: String,
    value: Vec<u8>,
    watchers: usize,
    round: Arc<Mutex<Round>>,
    /// A write went unanswered, and only another is sure to fire the watches.
    must_repeat: bool,
}

impl Writer {
    pub fn new(spec: &Spec, path: &str, round: Arc<Mutex<Round>>) -> Writer {
        let (value, watchers) = (super::value(spec, WRITER), spec.sessions - 1);
        Writer { path: path.to_owned(), value, watchers, round, must_repeat: false }
    }
}

impl Script for Writer {
    type Step = ();

    fn poll(&mut self, out: &mut Outbox<()>, cx: &mut Context) {
        let mut round = self.round.lock().unwrap();
        if !(std::mem::take(&mut self.must_repeat) && round.started.is_some()) {
            if out.in_flight() > 0 || round.started.is_some() || round.armed < self.watchers {
                return;
            }
            cx.read_clock();
            let Some(started) = cx.admit() else { return };
            (round.started, round.spoiled) = (Some(started), false);
        }
        out.send((), Request::set_data(&self.path, &self.value));
    }

    fn handle_reply(&mut self, (): (), reply: Reply, _: &mut Context) -> Result<()> {
        reply.succeeded(&self.path)
    }

    fn handle_disconnect(&mut self, unanswered: &[()], _: &mut Context) -> Result<()> {
        if !unanswered.is_empty() {
            let mut round = self.round.lock().unwrap();
            (self.must_repeat, round.disturbed, round.spoiled) = (true, true, true);
        }
        Ok(())
    }

    fn activity(&self, in_flight: usize) -> Activity {
        let round = self.round.lock().unwrap();
        Activity::busy_if(in_flight > 0 || round.started.is_some())
    }
}

/// The script that sets a watch, and times its event.
pub struct Watcher {
    path: String,
    value: Vec<u8>,
    watchers: usize,
    round: Arc<Mutex<Round>>,
    armed: bool,
    /// The version last read, if any, and whether a notification has come since.
    version: Option<i32>,
    notified: bool,
}

impl Watcher {
    pub fn new(spec: &Spec, path: &str, round: Arc<Mutex<Round>>) -> Watcher {
        let (path, value) = (path.to_owned(), super::value(spec, WRITER));
        let watchers = spec.sessions - 1;
        Watcher { path, value, watchers, round, armed: false, version: None, notified: false }
    }
}

impl Script for Watcher {
    type Step = ();

    fn poll(&mut self, out: &mut Outbox<()>, _: &mut Context) {
        if !self.armed && out.in_flight() == 0 && self.round.lock().unwrap().started.is_none() {
            out.send((), Request::read(OpCode::GetData, &self.path, true));
        }
    }

    fn handle_reply(&mut self, (): (), mut reply: Reply, cx: &mut Context) -> Result<()> {
        let path = &self.path;
        reply.succeeded(path)?;
        check!(reply.bytes()? == self.value, "{path} does not hold what was written");
        let version = Some(reply.stat()?.version);
        let stale = std::mem::take(&mut self.notified) && version == self.version;
        check!(!stale, "a read after a notification found {path} unchanged");
        (self.armed, self.version) = (true, version);
        let mut round = self.round.lock().unwrap();
        round.armed += 1;
        if round.armed == self.watchers {
            cx.wake(WRITER);
        }
        Ok(())
    }

    fn handle_event(&mut self, event: WatchEvent, cx: &mut Context) -> Result<()> {
        let WatchEvent { kind, path } = event;
        let mut round = self.round.lock().unwrap();
        let written = round.started.is_some() || round.disturbed;
        let awaited = self.armed && written && kind == EventType::NodeDataChanged;
        check!(awaited && path == self.path, "{kind:?} came unasked for {path:?}");
        (self.armed, self.notified) = (false, true);
        round.disarm(cx);
        Ok(())
    }

    fn handle_disconnect(&mut self, _: &[()], cx: &mut Context) -> Result<()> {
        // The next server may not have the write that this one announced.
        self.notified = false;
        if std::mem::take(&mut self.armed) {
            let mut round = self.round.lock().unwrap();
            (round.spoiled, round.disturbed) = (true, true);
            round.disarm(cx);
        }
        Ok(())
    }

    fn activity(&self, in_flight: usize) -> Activity {
        if self.version.is_none() { Activity::Preparing } else { Activity::busy_if(in_flight > 0) }
    }
}
