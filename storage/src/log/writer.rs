//! Group commit, without the I/O: which bytes to write where, and what is durable afterwards.

use std::collections::VecDeque;

use fastrand::Rng;
use rkyv::{Archive, Deserialize, Serialize};

use super::segment::{Segment, Spare, SpareRequest};
use super::{Record, Summary};
use crate::disk::{BLOCK, Blocks};
use crate::error::{Doing, StoreError};
use crate::files::Files;
use crate::membership::DiskId;
use crate::roster::Roster;

/// A group takes records until it is this large, so one commit never waits long on another.
const GROUP_TARGET_BYTES: usize = 4 << 20;
/// Segments double from this size, so that a start has little to fill with zeros.
const FIRST_SEGMENT_BYTES: u64 = 1 << 20;

/// A place in the order of appended records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

/// How far one directory's log goes.
#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reach {
    pub disk: DiskId,
    pub segment: Segment,
    /// Of the last group in that segment.
    pub end: u64,
}

/// Bytes to write and then flush. Hand it back to [`LogWriter::flushed`] once both succeeded.
#[derive(Debug)]
pub struct GroupWrite {
    pub segment: u64,
    pub offset: u64,
    pub bytes: Blocks,
    covers: Ticket,
}

impl GroupWrite {
    /// Writes and flushes on the calling thread.
    pub fn perform(&self, files: &Files) -> Result<(), StoreError> {
        let path = files.segment(self.segment);
        let mut file = files.disk.open(&path).doing("open", &path)?;
        file.write_at(&self.bytes, self.offset).doing("write", &path)?;
        file.sync().doing("flush", &path)
    }
}

/// How far the next segment has been prepared.
enum Next {
    /// Once the segment is written up to this offset.
    Due(u64),
    Preparing,
    Ready(Spare),
}

/// Gathers records into groups, one of which is in flight at a time.
pub struct LogWriter {
    current: Spare,
    offset: u64,
    next_number: u64,
    next: Next,
    max_segment_bytes: u64,
    rng: Rng,
    /// As of the last record put into a group.
    summary: Summary,
    roster: Roster,
    queue: VecDeque<Record>,
    unflushed_bytes: usize,
    in_flight_bytes: usize,
    /// `None` while a group is in flight.
    buffer: Option<Blocks>,
    appended: Ticket,
    durable: Ticket,
    reach: Reach,
    written_bytes: u64,
}

fn size_of(record: &Record) -> usize {
    match record {
        Record::Entry { entry, .. } => entry.size(),
        _ => 64,
    }
}

impl LogWriter {
    /// Begins segment `id` after one that ended at `previous_end`, and flushes its start record.
    pub(crate) fn begin(
        files: &Files,
        id: u64,
        previous_end: u64,
        (summary, roster): (Summary, Roster),
        max_segment_bytes: u64,
        mut rng: Rng,
    ) -> Result<Self, StoreError> {
        let max_segment_bytes = max_segment_bytes.next_multiple_of(BLOCK as u64);
        let size = FIRST_SEGMENT_BYTES.min(max_segment_bytes);
        let segment = Segment { id, salt: rng.u64(..), size };
        let current = SpareRequest { segment, mean_group_bytes: 0 }.prepare(files)?;
        let segment = current.segment;
        let mut writer = LogWriter {
            current,
            offset: BLOCK as u64,
            next_number: 0,
            next: Next::Due(segment.size / 4),
            max_segment_bytes,
            rng,
            summary: summary.clone(),
            roster: roster.clone(),
            queue: VecDeque::new(),
            unflushed_bytes: 0,
            in_flight_bytes: 0,
            buffer: Some(Blocks::new()),
            appended: Ticket(0),
            durable: Ticket(0),
            reach: Reach { disk: summary.enrolment.disk, segment, end: 0 },
            written_bytes: 0,
        };
        writer.append(Record::Start { summary: summary.into(), previous_end });
        writer.append(Record::Roster(roster.into()));
        writer.flush_now(files).map(|()| writer)
    }

    pub fn append(&mut self, record: Record) -> Ticket {
        self.unflushed_bytes += size_of(&record);
        self.queue.push_back(record);
        self.appended.0 += 1;
        self.appended
    }

    pub fn appended(&self) -> Ticket {
        self.appended
    }

    pub fn durable(&self) -> Ticket {
        self.durable
    }

    pub fn unflushed_bytes(&self) -> usize {
        self.unflushed_bytes
    }

    /// How much disk this writer's groups have taken.
    pub fn written_bytes(&self) -> u64 {
        self.written_bytes
    }

    /// The size that segments double up to.
    pub fn full_segment_bytes(&self) -> u64 {
        self.max_segment_bytes
    }

    /// The newest segment whose start record is flushed.
    pub fn durable_segment(&self) -> u64 {
        self.reach.segment.id
    }

    /// As of the last flush.
    pub fn reach(&self) -> Reach {
        self.reach
    }

    /// Everything appended since the last group, unless that one is still in flight.
    pub fn next_group(&mut self) -> Option<GroupWrite> {
        if self.queue.is_empty() {
            return None;
        }
        let buffer = self.buffer.take()?;
        let mut records = Vec::with_capacity(self.queue.len());
        records.extend(self.roll_over().into_iter().flatten());
        while self.in_flight_bytes < GROUP_TARGET_BYTES
            && let Some(record) = self.queue.pop_front()
        {
            self.in_flight_bytes += size_of(&record);
            self.summary.absorb(&record);
            if let Record::Roster(roster) = &record {
                self.roster.clone_from(roster);
            }
            records.push(record);
        }
        let bytes = self.current.encode_group(self.next_number, &records, buffer);
        let offset = self.offset;
        let length = (bytes.len() - self.current.padding()) as u64;
        self.offset += length;
        self.written_bytes += length;
        self.next_number += 1;
        let covers = Ticket(self.appended.0 - self.queue.len() as u64);
        Some(GroupWrite { segment: self.current.segment.id, offset, bytes, covers })
    }

    /// While no spare is ready the segment simply grows, which is slower but stalls nobody.
    fn roll_over(&mut self) -> Option<[Record; 2]> {
        let coming = self.unflushed_bytes.min(GROUP_TARGET_BYTES) + self.current.padding();
        let Next::Ready(spare) = self.next else { return None };
        if self.offset + coming as u64 <= self.current.segment.size {
            return None;
        }
        let previous_end = std::mem::replace(&mut self.offset, BLOCK as u64);
        (self.current, self.next_number, self.next) = (spare, 0, Next::Due(spare.segment.size / 4));
        let start = Record::Start { summary: self.summary.clone().into(), previous_end };
        Some([start, Record::Roster(self.roster.clone().into())])
    }

    pub fn flushed(&mut self, write: GroupWrite) {
        self.unflushed_bytes -= std::mem::take(&mut self.in_flight_bytes);
        self.durable = write.covers;
        let disk = self.summary.enrolment.disk;
        self.reach = Reach { disk, segment: self.current.segment, end: self.offset };
        self.buffer = Some(write.bytes);
    }

    /// Writes all that was appended, on the calling thread.
    pub fn flush_now(&mut self, files: &Files) -> Result<(), StoreError> {
        while let Some(write) = self.next_group() {
            write.perform(files)?;
            self.flushed(write);
        }
        Ok(())
    }

    /// Asks, once a segment, for the next one. Pass the result to [`Self::spare_ready`].
    pub fn spare_request(&mut self) -> Option<SpareRequest> {
        let is_due = matches!(self.next, Next::Due(offset) if self.offset > offset);
        if !is_due || self.reach.segment != self.current.segment {
            return None;
        }
        self.next = Next::Preparing;
        let size = self.max_segment_bytes.min(2 * self.current.segment.size);
        let segment = Segment { id: self.current.segment.id + 1, salt: self.rng.u64(..), size };
        // A durable segment holds at least the group with its start record.
        let mean_group_bytes = (self.offset / self.next_number) as usize;
        Some(SpareRequest { segment, mean_group_bytes })
    }

    pub fn spare_ready(&mut self, spare: Spare) {
        self.next = Next::Ready(spare);
    }

    /// There was no space for the spare. It is asked for again after some more writes.
    pub fn spare_failed(&mut self) {
        self.next = Next::Due(self.offset + self.current.segment.size / 16);
    }
}
