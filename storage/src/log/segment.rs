//! One file of the log: a header block, then groups of records, each on blocks of its own.

use std::io::Read;
use std::path::PathBuf;
use std::sync::LazyLock;

use rkyv::{Archive, Deserialize, Serialize};

use super::{Record, Summary, reuse};
use crate::disk::{BLOCK, Blocks, Caching, zeroed_blocks};
use crate::error::{Doing, StoreError};
use crate::files::{Files, Header, read_u32, read_u64, temporary_path};
use crate::{archive, format1};

const MAGIC: [u8; 8] = *b"RKEEPLOG";
const REUSED_MAGIC: [u8; 8] = *b"RKEEPLGR";
/// A checksum, the payload's length and the group's number within its segment.
const GROUP_HEADER: usize = 16;
/// A commit may queue behind one write of zeros, so that is about as large as two groups. Small
/// ones keep locks quick, and large ones cost less when the log grows fast.
const LEAST_ZERO_FILL_STEP: usize = 64 << 10;
const MOST_ZERO_FILL_STEP: usize = 512 << 10;
/// A segment takes at most this part of the space that is left, since the log is purged only in
/// whole segments.
const SEGMENTS_IN_FREE_SPACE: u64 = 16;
const READ_AHEAD_BYTES: usize = 256 << 10;
const LEAST_SEGMENT_BYTES: u64 = 32 << 10;
static ZEROS: LazyLock<Blocks> = LazyLock::new(|| zeroed_blocks(MOST_ZERO_FILL_STEP));

/// What tells one file of the log from all others.
#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    pub id: u64,
    /// Random, so that a client cannot store data that would pass for a group.
    pub salt: u64,
    /// How much was prepared. The last group may run past it.
    pub size: u64,
}

/// A file that is ready for groups.
#[derive(Clone, Copy, Debug)]
pub struct Spare {
    pub(super) segment: Segment,
    /// It was an earlier segment, whose bytes stand in for zeros.
    pub(super) is_reused: bool,
}

/// A segment to prepare, away from the commit path.
#[derive(Debug)]
pub struct SpareRequest {
    pub(super) segment: Segment,
    pub(super) mean_group_bytes: usize,
}

impl SpareRequest {
    /// Every block of it has been written, so that a commit's flush has no metadata to update.
    pub fn prepare(self, files: &Files) -> Result<Spare, StoreError> {
        let SpareRequest { mut segment, mean_group_bytes } = self;
        let volume = files.disk.volume(&files.log_dir).doing("measure", &files.log_dir)?;
        let share = (volume.available_bytes / SEGMENTS_IN_FREE_SPACE).max(LEAST_SEGMENT_BYTES);
        segment.size = segment.size.min(share.next_multiple_of(BLOCK as u64));
        let path = files.segment(segment.id);
        let temporary = &temporary_path(&path);
        let spare = Spare { segment, is_reused: reuse::claim(files, segment.size, temporary)? };
        let magic = if spare.is_reused { REUSED_MAGIC } else { MAGIC };
        let header = Header { magic, number: segment.id, salt: segment.salt }.encode();
        let mut head = zeroed_blocks(BLOCK + spare.padding());
        head[..header.len()].copy_from_slice(&header);
        if spare.is_reused {
            let file = files.disk.open(temporary).doing("open", temporary)?;
            return files.finish(file, &path, |file| file.write_at(&head, 0).and(Ok(spare)));
        }
        let step = 2 * mean_group_bytes.next_multiple_of(BLOCK);
        let step = step.clamp(LEAST_ZERO_FILL_STEP, MOST_ZERO_FILL_STEP);
        files.publish(&path, Caching::Direct, |file| {
            file.write_at(&head, 0)?;
            for offset in (BLOCK as u64..segment.size).step_by(step) {
                file.write_at(&ZEROS[..step.min((segment.size - offset) as usize)], offset)?;
            }
            Ok(spare)
        })
    }
}

impl Segment {
    fn checksum(&self, length_number_and_payload: &[u8]) -> u32 {
        let seed = crc32c::crc32c([self.id, self.salt].map(u64::to_le_bytes).as_flattened());
        crc32c::crc32c_append(seed, length_number_and_payload)
    }
}

impl Spare {
    /// Random in a reused file, so that nothing which it held before even looks like a group.
    fn first_number(&self) -> u64 {
        if self.is_reused { self.segment.salt >> 1 } else { 0 }
    }

    /// The zeros that each write puts after its group, where the next will begin. They show a start
    /// that the log ends there, and has not been torn or cut.
    pub(super) fn padding(&self) -> usize {
        if self.is_reused { BLOCK } else { 0 }
    }

    /// Takes how many groups precede this one.
    pub(super) fn encode_group(
        &self,
        preceding: u64,
        records: &Vec<Record>,
        mut out: Blocks,
    ) -> Blocks {
        out.clear();
        out.resize(GROUP_HEADER, 0);
        let mut out = archive::append(records, out);
        let length = (out.len() - GROUP_HEADER) as u32;
        out[4..8].copy_from_slice(&length.to_le_bytes());
        out[8..16].copy_from_slice(&(self.first_number() + preceding).to_le_bytes());
        let checksum = self.segment.checksum(&out[4..]);
        out[..4].copy_from_slice(&checksum.to_le_bytes());
        out.resize(out.len().next_multiple_of(BLOCK) + self.padding(), 0);
        out
    }
}

/// Reads a segment's groups in order.
pub(crate) struct SegmentReader {
    pub path: PathBuf,
    segment: Segment,
    file: Box<dyn Read>,
    version: u32,
    is_reused: bool,
    /// The part of the file that begins at `window_start`. What has been passed is let go.
    window: Vec<u8>,
    window_start: usize,
    /// What follows the damage at `offset`, once that has been searched.
    beyond: Option<Beyond>,
    /// Where the next group starts.
    offset: usize,
    next_number: u64,
}

/// What lies past the place where no valid group starts.
#[derive(Clone, Copy)]
enum Beyond {
    Group { offset: usize, number: u64 },
    Nothing { is_blank: bool },
}

/// What follows a segment's last valid group.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Remainder {
    Zeros,
    TornGroup,
}

impl SegmentReader {
    /// Returns `None` for a file of no length.
    pub fn open(files: &Files, id: u64) -> Result<Option<Self>, StoreError> {
        let path = files.segment(id);
        let file = files.disk.read(&path).doing("open", &path)?;
        let segment = Segment { id, salt: 0, size: 0 };
        let (version, window, window_start, beyond, next_number) = Default::default();
        let mut reader = SegmentReader {
            path,
            segment,
            file,
            version,
            is_reused: false,
            window,
            window_start,
            beyond,
            offset: BLOCK,
            next_number,
        };
        if reader.load(0, BLOCK)?.is_empty() {
            return Ok(None);
        }
        reader.is_reused = reader.window.starts_with(&REUSED_MAGIC);
        let magic = if reader.is_reused { REUSED_MAGIC } else { MAGIC };
        let header = Header::decode(&reader.window, magic, &reader.path)?;
        reader.version = Header::version_of(&reader.window);
        if header.number != id {
            return Err(StoreError::corrupt(&reader.path, 0, "it was written under another name"));
        }
        reader.segment.salt = header.salt;
        reader.next_number =
            Spare { segment: reader.segment, is_reused: reader.is_reused }.first_number();
        Ok(Some(reader))
    }

    pub fn salt(&self) -> u64 {
        self.segment.salt
    }

    pub fn offset(&self) -> u64 {
        self.offset as u64
    }

    /// Returns `length` bytes from `offset`, or as many as the file has, so a damaged length
    /// allocates nothing. No later call may ask for an earlier offset.
    fn load(&mut self, offset: usize, length: usize) -> Result<&[u8], StoreError> {
        let window_end = self.window_start + self.window.len();
        if offset + length > window_end {
            let passed = (offset - self.window_start).min(self.window.len());
            self.window.drain(..passed);
            self.window_start += passed;
            let wanted = (offset + length - window_end).max(window_end.min(READ_AHEAD_BYTES));
            let mut more = self.file.by_ref().take(wanted as u64);
            more.read_to_end(&mut self.window).doing("read", &self.path)?;
        }
        let rest = self.window.get(offset - self.window_start..).unwrap_or_default();
        Ok(&rest[..length.min(rest.len())])
    }

    /// The number and the payload, if a whole group with one of these numbers starts at `offset`.
    fn group_at(
        &mut self,
        offset: usize,
        numbers: std::ops::RangeInclusive<u64>,
    ) -> Result<Option<(u64, &[u8])>, StoreError> {
        let header = self.load(offset, GROUP_HEADER)?;
        if header.len() < GROUP_HEADER {
            return Ok(None);
        }
        let (checksum, length) = (read_u32(header), read_u32(&header[4..]) as usize);
        let (number, segment) = (read_u64(&header[8..]), self.segment);
        if length == 0 || !numbers.contains(&number) {
            return Ok(None);
        }
        let group = self.load(offset, GROUP_HEADER + length)?;
        let is_whole =
            group.len() == GROUP_HEADER + length && segment.checksum(&group[4..]) == checksum;
        Ok(is_whole.then(|| (number, &group[GROUP_HEADER..])))
    }

    /// The next group's records, or `None` where no valid group follows.
    pub fn next_group(&mut self) -> Result<Option<Vec<Record>>, StoreError> {
        let (number, offset, version) = (self.next_number, self.offset, self.version);
        if self.beyond.is_some() {
            return Ok(None);
        }
        let Some((_, payload)) = self.group_at(offset, number..=number)? else { return Ok(None) };
        let widen = |old: Vec<format1::Record>| old.into_iter().map(Record::from).collect();
        let records = match version {
            1 => archive::decode(payload).map(widen),
            _ => archive::decode(payload),
        };
        let end = offset + GROUP_HEADER + payload.len();
        let records = records.map_err(|why| StoreError::corrupt(&self.path, self.offset(), why))?;
        (self.offset, self.next_number) = (end.next_multiple_of(BLOCK), number + 1);
        Ok(Some(records))
    }

    /// Reads the first group for its opening record. A segment never used has none.
    pub fn start(&mut self) -> Result<Option<(Summary, u64)>, StoreError> {
        match self.next_group()?.map(|records| records.into_iter().next()) {
            None => Ok(None),
            Some(Some(Record::Start { summary, previous_end })) => {
                Ok(Some((*summary, previous_end)))
            }
            Some(_) => Err(StoreError::corrupt(&self.path, BLOCK as u64, "it has no start record")),
        }
    }

    /// Looks for the first valid group beyond the next one.
    fn search(&mut self) -> Result<Beyond, StoreError> {
        let (mut offset, mut distance, mut is_blank) = (self.offset, 0, true);
        while self.beyond.is_none() {
            let numbers = self.next_number + 1..=self.next_number + distance;
            let found = self.group_at(offset, numbers)?.map(|(number, _)| number);
            let is_stale = self.is_reused && distance != 0;
            let block = self.load(offset, BLOCK)?;
            is_blank &= is_stale || block == &[0; BLOCK][..block.len()];
            let nothing = block.is_empty().then_some(Beyond::Nothing { is_blank });
            self.beyond = found.map(|number| Beyond::Group { offset, number }).or(nothing);
            (offset, distance) = (offset + BLOCK, distance + 1);
        }
        Ok(self.beyond.expect("the loop has ended"))
    }

    /// Moves on to the first valid group beyond a damaged one, and says whether there is one.
    pub fn skip_damage(&mut self) -> Result<bool, StoreError> {
        let Beyond::Group { offset, number } = self.search()? else { return Ok(false) };
        (self.offset, self.next_number, self.beyond) = (offset, number, None);
        Ok(true)
    }

    /// Judges what follows the last valid group. Only one group is ever being written, so a valid
    /// one beyond the damage proves that the damaged one had been flushed.
    pub fn remainder(&mut self) -> Result<Remainder, StoreError> {
        match self.search()? {
            Beyond::Group { offset, .. } => {
                let why = format!("a group is damaged, and a later one at offset {offset} is not");
                Err(StoreError::corrupt(&self.path, self.offset(), why))
            }
            Beyond::Nothing { is_blank: true } => Ok(Remainder::Zeros),
            Beyond::Nothing { is_blank: false } => Ok(Remainder::TornGroup),
        }
    }
}
