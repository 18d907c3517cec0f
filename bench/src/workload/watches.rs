//! Sets watches on nodes that do not exist, then times the creates that fire them.

use std::time::Instant;

use anyhow::{Result, bail};
use ringkeeper_protocol::{CreateMode, ErrorCode, EventType, OpCode, Request, WatchEvent};

use super::ChildPaths;
use crate::client::{Outbox, Reply, Script};
use crate::engine::{Activity, Context};
use crate::failure::check;
use crate::spec::Spec;

/// One request that is in flight.
#[derive(Clone, Copy)]
pub enum Step {
    Watch,
    Create { started: Instant },
}

/// The script, and how far it has come.
pub struct Watches {
    paths: ChildPaths,
    depth: usize,
    total: usize,
    watched: usize,
    notified: usize,
    created: usize,
}

impl Watches {
    pub fn new(spec: &Spec, session: usize, parent: &str) -> Watches {
        let (paths, total) = (ChildPaths::new(parent), spec.share(session));
        Watches { paths, depth: spec.depth, total, watched: 0, notified: 0, created: 0 }
    }
}

impl Script for Watches {
    type Step = Step;

    fn poll(&mut self, out: &mut Outbox<Step>, cx: &mut Context) {
        while out.in_flight() < self.depth.min(self.total - self.watched) {
            let path = self.paths.get(self.watched + out.in_flight());
            out.send(Step::Watch, Request::read(OpCode::Exists, path, true));
        }
        while out.in_flight() < self.depth.min(self.total - self.created)
            && let Some(started) = cx.admit()
        {
            let path = self.paths.get(self.created + out.in_flight());
            let mode = CreateMode::Persistent;
            out.send(Step::Create { started }, Request::create(path, b"", mode));
        }
    }

    fn handle_reply(&mut self, step: Step, reply: Reply, cx: &mut Context) -> Result<()> {
        let Step::Create { started } = step else {
            let missing = reply.error == Some(ErrorCode::NoNode);
            check!(missing, "{} was never created, yet not missing", self.paths.get(self.watched));
            self.watched += 1;
            return Ok(());
        };
        let path = self.paths.get(self.created);
        reply.succeeded(path)?;
        self.created += 1;
        check!(
            self.notified >= self.created,
            "creating {path} was answered before its watch fired"
        );
        cx.meter.complete(started);
        Ok(())
    }

    fn handle_event(&mut self, event: WatchEvent, _: &mut Context) -> Result<()> {
        let (WatchEvent { kind, path }, due) = (event, self.paths.get(self.notified));
        check!(
            kind == EventType::NodeCreated && path == due,
            "{kind:?} came for {path:?}, not {due}"
        );
        self.notified += 1;
        Ok(())
    }

    fn handle_disconnect(&mut self, _: &[Step], _: &mut Context) -> Result<()> {
        bail!("the connection broke, and its watches went with it; run again")
    }

    fn activity(&self, in_flight: usize) -> Activity {
        if self.watched < self.total {
            Activity::Preparing
        } else if self.created < self.total {
            Activity::busy_if(in_flight > 0)
        } else {
            Activity::Finished
        }
    }
}
