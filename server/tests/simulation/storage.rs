//! The threads that work on a simulated process's disk, and what they have made durable.

use std::collections::VecDeque;

use ringkeeper::cluster::message::{Claim, PeerMessage};
use ringkeeper::io::{Event, Task};
use ringkeeper_storage::error::Doing;
use ringkeeper_storage::files::Files;
use ringkeeper_storage::jobs::{Done, Job};
use ringkeeper_storage::log::{GroupWrite, Record, Summary};
use ringkeeper_storage::membership::MemberId;
use ringkeeper_storage::{StoreError, archive};

use crate::world::{MS, Outside, Time};

/// Work with the time at which it ends, once that has been drawn.
type Timed<T> = (Option<Time>, T);

/// The flush and the jobs that are under way.
pub struct Storage {
    files: Files,
    pub stalled_until: Time,
    flush: Option<Timed<GroupWrite>>,
    pub flushed: Option<GroupWrite>,
    jobs: [VecDeque<Timed<Job>>; 2],
    /// Lines that are lost if the process ends before then.
    audit: Option<Timed<String>>,
    /// What a power cut would leave of the log.
    durable: Summary,
}

impl Storage {
    pub fn new(files: Files, durable: Summary) -> Self {
        let (stalled_until, flush, flushed, jobs, audit) = Default::default();
        Storage { files, stalled_until, flush, flushed, jobs, audit, durable }
    }

    pub fn write_log(&mut self, write: GroupWrite) -> Result<(), StoreError> {
        let path = self.files.segment(write.segment);
        let file = self.files.disk.open(&path);
        file.and_then(|mut file| file.write_at(&write.bytes, write.offset))
            .doing("write", &path)?;
        assert!(self.flush.replace((None, write)).is_none() && self.flushed.is_none());
        Ok(())
    }

    pub fn start(&mut self, task: Task) {
        match task {
            Task::Run(job) => self.jobs[usize::from(job.is_urgent())].push_back((None, job)),
            Task::Audit(lines) => assert!(self.audit.replace((None, lines)).is_none()),
            Task::Rewrite(_) => unreachable!("the settings come from no file"),
            Task::LogIn(..) => unreachable!("the members have no SASL"),
            Task::Resolve(..) => unreachable!("the members are listed by address"),
        }
    }

    /// When the next piece of work ends.
    pub fn deadline(&mut self, outside: &mut Outside) -> Time {
        let flushes =
            [self.flush.as_mut().map(|it| &mut it.0), self.audit.as_mut().map(|it| &mut it.0)];
        let jobs =
            self.jobs.iter_mut().filter_map(|jobs| Some((&mut jobs.front_mut()?.0, 10 * MS)));
        let all = flushes.into_iter().flatten().map(|end| (end, MS)).chain(jobs);
        let ends =
            all.map(|(end, usual)| *end.get_or_insert_with(|| outside.now + outside.delay(usual)));
        ends.min().unwrap_or(Time::MAX).max(self.stalled_until)
    }

    pub fn finish_work<S>(
        &mut self,
        events: &mut VecDeque<Event<S>>,
        outside: &mut Outside,
    ) -> Result<(), StoreError> {
        let now = outside.now;
        let is_over = |end: Option<Time>| end.is_some_and(|end| end.max(self.stalled_until) <= now);
        if let Some((_, write)) = self.flush.take_if(|it| is_over(it.0)) {
            let path = self.files.segment(write.segment);
            self.files.disk.open(&path).and_then(|mut file| file.sync()).doing("flush", &path)?;
            records_in(&write).iter().for_each(|record| self.durable.absorb(record));
            self.flushed = Some(write);
        }
        if let Some((_, lines)) = self.audit.take_if(|it| is_over(it.0)) {
            outside.history.flushed_audit_lines(&lines, now);
            events.push_back(Event::Audited);
        }
        for (_, job) in
            self.jobs.iter_mut().filter_map(|jobs| jobs.pop_front_if(|it| is_over(it.0)))
        {
            let done = job.run(&self.files)?;
            if matches!(done, Done::Received { .. }) {
                outside.history.count("snapshots installed");
            }
            events.push_back(Event::Done(done));
        }
        Ok(())
    }

    /// A power cut at just the wrong moment is too rare to wait for, so each message is checked.
    pub fn check_claim(&self, to: MemberId, message: &PeerMessage) {
        let PeerMessage::Raft(message) = message else { return };
        let Summary { vote, last, enrolment } = &self.durable;
        let is_durable = match message.claim() {
            Some(Claim::Vote { term, .. } | Claim::Entries { term, .. }) if term != vote.term => {
                term < vote.term
            }
            Some(Claim::Vote { is_for_itself, .. }) => {
                vote.voted_for == if is_for_itself { enrolment.member } else { Some(to) }
            }
            Some(Claim::Entries { index, .. }) => index <= last.index,
            None => true,
        };
        assert!(is_durable, "{:?} left with only {vote:?} and {last:?} flushed", message.claim());
    }
}

/// By the layout in `docs/disk-format.md`.
fn records_in(write: &GroupWrite) -> Vec<Record> {
    let length = u32::from_le_bytes(write.bytes[4..8].try_into().unwrap());
    archive::decode(&write.bytes[16..][..length as usize]).unwrap()
}
