//! What a connection has sent and the shard has not taken yet.
//!
//! When a request must wait, its connection is paused and is not read, which slows its client
//! down. If the pause lasts, the shard reads ahead, since the client's pings are in there too.

use ringkeeper_protocol::wire::{LENGTH_PREFIX, split_frame};
use ringkeeper_protocol::{OpCode, Reader, RequestHeader};

use crate::time::Moment;

/// An idle connection gives back a buffer larger than this.
const KEPT_CAPACITY: usize = 16 << 10;
/// A paused connection is always read until it holds the first amount, and until it holds the
/// second while all the shard's paused connections hold less than the third.
const MIN_READ_AHEAD_BYTES: usize = 128 << 10;
const MAX_READ_AHEAD_BYTES: usize = 4 << 20;
const READ_AHEAD_BUDGET_BYTES: usize = 32 << 20;

/// Part of a frame, or the requests of a paused connection.
#[derive(Default)]
pub(super) struct Input {
    buffer: Vec<u8>,
    taken: usize,
    /// From `taken` up to here are whole frames, and none of them is a ping.
    searched: usize,
}

/// The input starts with a whole request that must wait.
#[derive(Clone, Copy)]
pub(super) struct Pause {
    /// No request has been taken since.
    pub since: Moment,
    pub reads_ahead: bool,
    /// See [`Shard::take_probe`](super::Shard::take_probe).
    pub wants_probe: bool,
}

impl Pause {
    pub fn new(since: Moment) -> Self {
        Pause { since, reads_ahead: false, wants_probe: false }
    }
}

pub(super) fn is_ping(frame: &[u8]) -> bool {
    let header = RequestHeader::decode(&mut Reader::new(frame));
    header.is_ok_and(|header| header.opcode == OpCode::Ping.code())
}

impl Input {
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[self.taken..]
    }

    /// Of the frame that it begins with, or 0 until that is known.
    #[inline]
    pub fn next_length(&self) -> usize {
        self.bytes().first_chunk().map_or(0, |prefix| u32::from_be_bytes(*prefix) as usize)
    }

    /// For that frame and the read that ends it. Growing by doubling could take twice as much.
    pub fn make_room(&mut self) {
        let needed = LENGTH_PREFIX + self.next_length() + (64 << 10);
        self.buffer.reserve_exact(needed.saturating_sub(self.bytes().len()));
    }

    /// Whether to read further ahead, when the shard's paused connections hold `total` bytes.
    pub fn has_room(&self, total: usize) -> bool {
        let is_scarce = total >= READ_AHEAD_BUDGET_BYTES;
        self.bytes().len() < if is_scarce { MIN_READ_AHEAD_BYTES } else { MAX_READ_AHEAD_BYTES }
    }

    #[inline]
    pub fn append(&mut self, arrived: &[u8]) {
        if !arrived.is_empty() {
            self.buffer.drain(..self.taken);
            self.searched = self.searched.saturating_sub(std::mem::take(&mut self.taken));
            self.buffer.extend_from_slice(arrived);
        }
    }

    pub fn consume(&mut self, count: usize) {
        self.taken += count;
        if self.taken == self.buffer.len() {
            (self.taken, self.searched) = (0, 0);
            self.buffer.clear();
            self.buffer.shrink_to(KEPT_CAPACITY);
        } else if self.buffer.capacity() > 2 * MIN_READ_AHEAD_BYTES.max(2 * self.bytes().len())
            && count != 0
        {
            *self = Input { buffer: self.bytes().into(), ..Input::default() };
        }
    }

    /// Takes out the pings, and returns how many there were.
    pub fn remove_pings(&mut self, max_frame_bytes: usize) -> usize {
        let mut from = self.searched.max(self.taken);
        let (mut to, mut pings) = (from, 0);
        while let Ok(Some((frame, _))) = split_frame(&self.buffer[from..], max_frame_bytes) {
            let end = from + LENGTH_PREFIX + frame.len();
            if is_ping(frame) {
                pings += 1;
            } else {
                self.buffer.copy_within(from..end, to);
                to += end - from;
            }
            from = end;
        }
        self.buffer.drain(to..from);
        self.searched = to;
        pings
    }
}

#[cfg(test)]
mod tests {
    use ringkeeper_protocol::{Read, Request};

    use super::*;

    #[test]
    fn removing_pings_leaves_every_other_request_whole_and_in_order() {
        let mut rng = fastrand::Rng::with_seed(1);
        let (mut stream, mut expected, mut sent_pings) = (Vec::new(), Vec::new(), 0);
        for xid in 0..5000 {
            if rng.bool() {
                Request::Ping.encode_frame(-2, &mut stream);
                sent_pings += 1;
            } else {
                let path = "/".repeat(rng.usize(..40));
                let request = Request::Read(Read::new(OpCode::Exists, &path, false));
                request.encode_frame(xid, &mut stream);
                request.encode_frame(xid, &mut expected);
            }
        }
        let (mut input, mut rest) = (Input::default(), stream.as_slice());
        let (mut taken, mut removed, mut taken_pings) = (Vec::new(), 0, 0);
        while !rest.is_empty() || !input.bytes().is_empty() {
            match (rng.u8(..4), split_frame(input.bytes(), 100).unwrap()) {
                (0, _) => input.append(rest.split_off(..rng.usize(..99).min(rest.len())).unwrap()),
                (1, _) => removed += input.remove_pings(100),
                (_, Some((frame, _))) => {
                    let length = LENGTH_PREFIX + frame.len();
                    match is_ping(frame) {
                        true => taken_pings += 1,
                        false => taken.extend_from_slice(&input.bytes()[..length]),
                    }
                    input.consume(length);
                }
                (_, None) => {}
            }
        }
        assert!(taken == expected && removed > 100);
        assert_eq!(removed + taken_pings, sent_pings);
    }
}
