//! Reads and writes of a node that only this session touches, so that every reply is predictable.

use std::time::Instant;

use anyhow::Result;
use ringkeeper_protocol::{OpCode, Request};

use crate::client::{Outbox, Reply, Script};
use crate::engine::{Activity, Context};
use crate::failure::check;
use crate::spec::{Spec, Workload};

/// A value begins with as much of its write's number as fits.
type Stamp = [u8; 8];

pub fn first_value(spec: &Spec, session: usize) -> Vec<u8> {
    let mut value = super::value(spec, session);
    put_stamp(&mut value, Stamp::default());
    value
}

#[inline]
fn put_stamp(value: &mut [u8], stamp: Stamp) {
    value.iter_mut().zip(stamp).for_each(|(byte, stamp)| *byte = stamp);
}

/// One read or write that is in flight.
#[derive(Clone, Copy)]
pub struct Step {
    started: Instant,
    write: Option<Stamp>,
}

/// The script, with what its node must now hold.
pub struct Data {
    path: String,
    value: Vec<u8>,
    depth: usize,
    write_percent: u32,
    /// Grows by `write_percent` with each operation, and a write spends 100.
    write_credit: u32,
    writes_sent: u64,
    version: i32,
    /// Unknown once an unanswered write has turned out to be applied.
    stamp: Option<Stamp>,
    /// Writes that were in flight when a connection broke.
    doubtful_writes: i32,
}

impl Data {
    pub fn new(spec: &Spec, session: usize, path: String) -> Data {
        let write_percent = match spec.workload {
            Workload::Read => 0,
            Workload::Mixed => 100 - spec.read_percent,
            _ => 100,
        };
        Data {
            path,
            value: first_value(spec, session),
            depth: spec.depth,
            write_percent,
            // Sessions start out of step, so that they do not all write at once.
            write_credit: (session * 37 % 100) as u32,
            writes_sent: 0,
            version: 0,
            stamp: Some(Stamp::default()),
            doubtful_writes: 0,
        }
    }

    fn check_version(&mut self, expected: i32, found: i32) -> Result<()> {
        let (path, extra) = (&self.path, found.wrapping_sub(expected));
        check!(extra >= 0, "{path} is at version {found}, not {expected}: a write was lost");
        check!(
            extra <= self.doubtful_writes,
            "{path} is at version {found}, not {expected}: a write was applied twice"
        );
        if extra > 0 {
            (self.stamp, self.doubtful_writes) = (None, self.doubtful_writes - extra);
        }
        self.version = found;
        Ok(())
    }

    fn is_current(&self, data: &[u8]) -> bool {
        let stamped = self.value.len().min(size_of::<Stamp>());
        data.get(stamped..) == Some(&self.value[stamped..])
            && self.stamp.is_none_or(|stamp| data[..stamped] == stamp[..stamped])
    }
}

impl Script for Data {
    type Step = Step;

    fn poll(&mut self, out: &mut Outbox<Step>, cx: &mut Context) {
        let path = &self.path;
        while out.in_flight() < self.depth
            && let Some(started) = cx.admit()
        {
            self.write_credit += self.write_percent;
            if self.write_credit < 100 {
                out.send(
                    Step { started, write: None },
                    Request::read(OpCode::GetData, path, false),
                );
                continue;
            }
            self.write_credit -= 100;
            self.writes_sent += 1;
            let stamp = self.writes_sent.to_le_bytes();
            put_stamp(&mut self.value, stamp);
            out.send(Step { started, write: Some(stamp) }, Request::set_data(path, &self.value));
        }
    }

    #[inline]
    fn handle_reply(&mut self, step: Step, mut reply: Reply, cx: &mut Context) -> Result<()> {
        reply.succeeded(&self.path)?;
        let data = if step.write.is_some() { None } else { Some(reply.bytes()?) };
        let stat = reply.stat()?;
        self.check_version(self.version.wrapping_add(step.write.is_some().into()), stat.version)?;
        let path = &self.path;
        check!(stat.data_length as usize == self.value.len(), "{path} has the wrong dataLength");
        match data {
            Some(data) => check!(self.is_current(data), "{path} does not hold its last write"),
            // A session's writes keep their order, so no earlier one can still take effect.
            None => (self.stamp, self.doubtful_writes) = (step.write, 0),
        }
        cx.meter.complete(step.started);
        Ok(())
    }

    fn handle_disconnect(&mut self, unanswered: &[Step], _: &mut Context) -> Result<()> {
        self.doubtful_writes +=
            unanswered.iter().filter(|step| step.write.is_some()).count() as i32;
        Ok(())
    }

    fn activity(&self, in_flight: usize) -> Activity {
        Activity::busy_if(in_flight > 0)
    }
}
