//! Lists a large parent over and over.

use std::time::Instant;

use anyhow::Result;
use ringkeeper_protocol::{OpCode, Request};

use crate::client::{Outbox, Reply, Script};
use crate::engine::{Activity, Context};
use crate::failure::check;
use crate::spec::Spec;

/// The script, which also checks that each listing is whole.
pub struct List {
    parent: String,
    depth: usize,
    /// Which of the numbered children the reply in hand has named.
    listed: Vec<bool>,
}

impl List {
    pub fn new(spec: &Spec, parent: &str) -> List {
        List { parent: parent.to_owned(), depth: spec.depth, listed: vec![false; spec.count] }
    }
}

impl Script for List {
    /// When the request began.
    type Step = Instant;

    fn poll(&mut self, out: &mut Outbox<Instant>, cx: &mut Context) {
        while out.in_flight() < self.depth
            && let Some(started) = cx.admit()
        {
            out.send(started, Request::read(OpCode::GetChildren, &self.parent, false));
        }
    }

    fn handle_reply(&mut self, started: Instant, mut reply: Reply, cx: &mut Context) -> Result<()> {
        let parent = &self.parent;
        reply.succeeded(parent)?;
        let (count, expected) = (reply.count()?, self.listed.len());
        check!(count == expected, "{parent} lists {count} children instead of {expected}");
        self.listed.fill(false);
        for _ in 0..count {
            let name = reply.bytes()?;
            let mark =
                super::number_in(name).and_then(|number| self.listed.get_mut(number as usize));
            let is_new = mark.is_some_and(|listed| !std::mem::replace(listed, true));
            check!(is_new, "{parent} lists \"{}\" twice or wrongly", name.escape_ascii());
        }
        cx.meter.complete(started);
        Ok(())
    }

    fn handle_disconnect(&mut self, _: &[Instant], _: &mut Context) -> Result<()> {
        Ok(())
    }

    fn activity(&self, in_flight: usize) -> Activity {
        Activity::busy_if(in_flight > 0)
    }
}
