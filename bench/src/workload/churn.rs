//! Connects, opens a session and closes it, over and over.

use std::convert::Infallible;
use std::time::Instant;

use anyhow::Result;

use crate::client::{Outbox, Reply, Script};
use crate::engine::{Activity, Context};

/// The script of one session after another.
#[derive(Default)]
pub struct Churn {
    started: Option<Instant>,
}

impl Script for Churn {
    type Step = Infallible;

    fn wants_session(&mut self, cx: &mut Context) -> bool {
        self.started = self.started.or_else(|| cx.admit());
        self.started.is_some()
    }

    fn poll(&mut self, out: &mut Outbox<Infallible>, cx: &mut Context) {
        self.started.inspect(|&started| cx.meter.time(started));
        out.close_session();
    }

    fn handle_close(&mut self, cx: &mut Context) {
        self.started.take().inspect(|&started| cx.meter.count(started));
    }

    fn handle_reply(&mut self, step: Infallible, _: Reply, _: &mut Context) -> Result<()> {
        match step {}
    }

    fn handle_disconnect(&mut self, _: &[Infallible], _: &mut Context) -> Result<()> {
        Ok(())
    }

    fn activity(&self, _: usize) -> Activity {
        Activity::busy_if(self.started.is_some())
    }
}
