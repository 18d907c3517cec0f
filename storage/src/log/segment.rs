//! One file of the log: a header block, then groups of records, each on blocks of its own.

use std::io::Read;
use std::path::PathBuf;
use std::sync::LazyLock;

use rkyv::{Archive, Deserialize, Serialize};

use super::{Record, Summary};
use crate::disk::{BLOCK, Blocks, Caching, zeroed_blocks};
use crate::error::{Doing, StoreError};
use crate::files::{Files, Header, read_u32, read_u64};
use crate::{archive, format1};

const MAGIC: [u8; 8] = *b"RKEEPLOG";
/// A checksum, the payload's length and the group's number within its segment.
const GROUP_HEADER: usize = 16;
/// A commit may queue behind one write of zeros, so that is about as large as two groups. Small
/// ones keep locks quick, and large ones cost less when the log grows fast.
const LEAST_ZERO_FILL_STEP: usize = 64 << 10;
const MOST_ZERO_FILL_STEP: usize = 512 << 10;
/// A segment takes at most this part of the space that is left, since the log is purged only in
/// whole segments.
const SEGMENTS_IN_FREE_SPACE: u64 = 16;
const LEAST_SEGMENT_BYTES: u64 = 32 << 10;
/// Made with the first segment, so that it lies in a huge page as the writer's buffer does.
static ZEROS: LazyLock<Blocks> = LazyLock::new(|| zeroed_blocks(MOST_ZERO_FILL_STEP));

/// A file that is ready for groups.
#[derive(Archive, Serialize, Deserialize, Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    pub id: u64,
    /// Random, so that a client cannot store data that would pass for a group.
    pub salt: u64,
    /// How much was filled with zeros. The last group may run past it.
    pub size: u64,
}

/// A segment to prepare, away from the commit path.
#[derive(Debug)]
pub struct SpareRequest {
    pub(super) segment: Segment,
    pub(super) mean_group_bytes: usize,
}

impl SpareRequest {
    /// Really writes the zeros, so that a commit's flush has no file metadata to update.
    pub fn prepare(self, files: &Files) -> Result<Segment, StoreError> {
        let SpareRequest { mut segment, mean_group_bytes } = self;
        let volume = files.disk.volume(&files.log_dir).doing("measure", &files.log_dir)?;
        let share = (volume.available_bytes / SEGMENTS_IN_FREE_SPACE).max(LEAST_SEGMENT_BYTES);
        segment.size = segment.size.min(share.next_multiple_of(BLOCK as u64));
        let step = 2 * mean_group_bytes.next_multiple_of(BLOCK);
        let step = step.clamp(LEAST_ZERO_FILL_STEP, MOST_ZERO_FILL_STEP);
        let header = Header { magic: MAGIC, number: segment.id, salt: segment.salt }.encode();
        let mut first_block = zeroed_blocks(BLOCK);
        first_block[..header.len()].copy_from_slice(&header);
        files.publish(&files.segment(segment.id), Caching::Direct, |file| {
            file.write_at(&first_block, 0)?;
            for offset in (BLOCK as u64..segment.size).step_by(step) {
                file.write_at(&ZEROS[..step.min((segment.size - offset) as usize)], offset)?;
            }
            Ok(segment)
        })
    }
}

impl Segment {
    fn checksum(&self, length_number_and_payload: &[u8]) -> u32 {
        let seed = crc32c::crc32c([self.id, self.salt].map(u64::to_le_bytes).as_flattened());
        crc32c::crc32c_append(seed, length_number_and_payload)
    }

    pub(super) fn encode_group(
        &self,
        number: u64,
        records: &Vec<Record>,
        mut out: Blocks,
    ) -> Blocks {
        out.clear();
        out.resize(GROUP_HEADER, 0);
        let mut out = archive::append(records, out);
        let length = (out.len() - GROUP_HEADER) as u32;
        out[4..8].copy_from_slice(&length.to_le_bytes());
        out[8..16].copy_from_slice(&number.to_le_bytes());
        let checksum = self.checksum(&out[4..]);
        out[..4].copy_from_slice(&checksum.to_le_bytes());
        out.resize(out.len().next_multiple_of(BLOCK), 0);
        out
    }
}

/// Reads a segment's groups in order.
pub(crate) struct SegmentReader {
    pub path: PathBuf,
    segment: Segment,
    file: Box<dyn Read>,
    /// As much of the file as has been needed so far.
    bytes: Vec<u8>,
    /// Where the next group starts.
    offset: usize,
    next_number: u64,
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
        let mut reader =
            SegmentReader { path, segment, file, bytes: Vec::new(), offset: BLOCK, next_number: 0 };
        reader.load(BLOCK)?;
        if reader.bytes.is_empty() {
            return Ok(None);
        }
        let header = Header::decode(&reader.bytes, MAGIC, &reader.path)?;
        if header.number != id {
            return Err(StoreError::corrupt(&reader.path, 0, "it was written under another name"));
        }
        reader.segment.salt = header.salt;
        Ok(Some(reader))
    }

    pub fn salt(&self) -> u64 {
        self.segment.salt
    }

    pub fn offset(&self) -> u64 {
        self.offset as u64
    }

    /// Reads on until `end`, or the end of the file, so a damaged length allocates nothing.
    fn load(&mut self, end: usize) -> Result<(), StoreError> {
        if end > self.bytes.len() {
            let wanted = (end - self.bytes.len()).max(self.bytes.len().min(1 << 20));
            let mut more = self.file.by_ref().take(wanted as u64);
            more.read_to_end(&mut self.bytes).doing("read", &self.path)?;
        }
        Ok(())
    }

    /// Where the payload ends, if a whole group with one of these numbers starts at `offset`.
    fn group_end(
        &mut self,
        offset: usize,
        numbers: std::ops::RangeInclusive<u64>,
    ) -> Result<Option<usize>, StoreError> {
        self.load(offset + GROUP_HEADER)?;
        let Some(header) = self.bytes.get(offset..offset + GROUP_HEADER) else { return Ok(None) };
        let (checksum, length) = (read_u32(header), read_u32(&header[4..]) as usize);
        if length == 0 || !numbers.contains(&read_u64(&header[8..])) {
            return Ok(None);
        }
        let end = offset + GROUP_HEADER + length;
        self.load(end)?;
        let covered = self.bytes.get(offset + 4..end);
        Ok(covered.filter(|covered| self.segment.checksum(covered) == checksum).map(|_| end))
    }

    /// The next group's records, or `None` where no valid group follows.
    pub fn next_group(&mut self) -> Result<Option<Vec<Record>>, StoreError> {
        let number = self.next_number;
        let Some(end) = self.group_end(self.offset, number..=number)? else { return Ok(None) };
        let payload = &self.bytes[self.offset + GROUP_HEADER..end];
        let widen = |old: Vec<format1::Record>| old.into_iter().map(Record::from).collect();
        let records = match Header::version_of(&self.bytes) {
            1 => archive::decode(payload).map(widen),
            _ => archive::decode(payload),
        };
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

    /// Where the first valid group beyond the next one starts.
    fn later_group(&mut self) -> Result<Option<usize>, StoreError> {
        self.load(usize::MAX)?;
        let later = (self.offset + BLOCK..self.bytes.len()).step_by(BLOCK);
        for (offset, distance) in later.zip(1..) {
            let numbers = self.next_number + 1..=self.next_number + distance;
            if self.group_end(offset, numbers)?.is_some() {
                return Ok(Some(offset));
            }
        }
        Ok(None)
    }

    /// Moves on to the first valid group beyond a damaged one, and says whether there is one.
    pub fn skip_damage(&mut self) -> Result<bool, StoreError> {
        let Some(offset) = self.later_group()? else { return Ok(false) };
        (self.offset, self.next_number) = (offset, read_u64(&self.bytes[offset + 8..]));
        Ok(true)
    }

    /// Judges what follows the last valid group. Only one group is ever being written, so a valid
    /// one beyond the damage proves that the damaged one had been flushed.
    pub fn remainder(&mut self) -> Result<Remainder, StoreError> {
        if let Some(offset) = self.later_group()? {
            let why = format!("a group is damaged, and a later one at offset {offset} is not");
            return Err(StoreError::corrupt(&self.path, self.offset(), why));
        }
        let rest = self.bytes.get(self.offset..).unwrap_or_default();
        let is_blank = rest.chunks(BLOCK).all(|block| block == &[0; BLOCK][..block.len()]);
        Ok(if is_blank { Remainder::Zeros } else { Remainder::TornGroup })
    }
}
