//! Creates a parent's children. `fill` times the creates, and `close` the close that deletes them.

use std::time::Instant;

use anyhow::{Result, ensure};
use ringkeeper_protocol::{CreateMode, ErrorCode, Request};

use super::ChildPaths;
use crate::client::{Outbox, Reply, Script};
use crate::engine::{Activity, Context};
use crate::failure::check;
use crate::spec::{Spec, Workload};

/// The script, and how far it has come.
pub struct Fill {
    paths: ChildPaths,
    value: Vec<u8>,
    mode: CreateMode,
    depth: usize,
    total: usize,
    created: usize,
    /// Children below this number were asked for on a connection that broke, and may exist.
    doubtful_below: usize,
    close_started: Option<Instant>,
    closed: bool,
}

impl Fill {
    pub fn new(spec: &Spec, session: usize, parent: &str) -> Fill {
        let ephemeral = spec.workload == Workload::Close;
        Fill {
            paths: ChildPaths::new(parent),
            value: super::value(spec, session),
            mode: if ephemeral { CreateMode::Ephemeral } else { CreateMode::Persistent },
            depth: spec.depth,
            total: spec.share(session),
            created: 0,
            doubtful_below: 0,
            close_started: None,
            closed: false,
        }
    }

    fn times_close(&self) -> bool {
        self.mode == CreateMode::Ephemeral
    }
}

impl Script for Fill {
    /// When the create began.
    type Step = Instant;

    fn poll(&mut self, out: &mut Outbox<Instant>, cx: &mut Context) {
        while out.in_flight() < self.depth.min(self.total - self.created)
            && let Some(started) = if self.times_close() { Some(cx.now()) } else { cx.admit() }
        {
            let path = self.paths.get(self.created + out.in_flight());
            out.send(started, Request::create(path, &self.value, self.mode));
        }
        if self.times_close() && self.created == self.total {
            self.close_started = cx.admit().inspect(|_| out.close_session());
        }
    }

    fn handle_reply(&mut self, started: Instant, mut reply: Reply, cx: &mut Context) -> Result<()> {
        let repeated =
            self.created < self.doubtful_below && reply.error == Some(ErrorCode::NodeExists);
        let timed = !self.times_close();
        let path = self.paths.get(self.created);
        self.created += 1;
        if !repeated {
            reply.succeeded(path)?;
            check!(reply.bytes()? == path.as_bytes(), "creating {path} made another node");
            if timed {
                cx.meter.complete(started);
            }
        }
        Ok(())
    }

    fn handle_disconnect(&mut self, unanswered: &[Instant], _: &mut Context) -> Result<()> {
        ensure!(
            !self.times_close() || self.close_started.is_some(),
            "the connection broke before the close, so the session's nodes may be gone; run again"
        );
        self.doubtful_below = self.doubtful_below.max(self.created + unanswered.len());
        Ok(())
    }

    fn wants_session(&mut self, _: &mut Context) -> bool {
        !self.closed
    }

    fn handle_close(&mut self, cx: &mut Context) {
        self.closed = true;
        self.close_started.inspect(|&started| cx.meter.complete(started));
    }

    fn activity(&self, _: usize) -> Activity {
        match (self.times_close(), self.created == self.total) {
            (false, false) => Activity::Busy,
            (true, false) => Activity::Preparing,
            (true, true) if !self.closed => Activity::busy_if(self.close_started.is_some()),
            _ => Activity::Finished,
        }
    }
}
