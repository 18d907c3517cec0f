//! Events that many slow or busy watchers are yet to be sent, kept once for them all.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::{Rc, Weak};

const CHUNK_BYTES: usize = 64 << 10;

/// Frames, one after another. It lasts for as long as some connection has yet to send any of them.
struct Chunk {
    frames: RefCell<Vec<u8>>,
    total_bytes: Rc<Cell<usize>>,
}

impl Drop for Chunk {
    fn drop(&mut self) {
        self.total_bytes.update(|total| total - self.frames.get_mut().len());
    }
}

/// Some whole frames of a chunk.
#[derive(Clone)]
pub(super) struct Run {
    chunk: Rc<Chunk>,
    range: Range<usize>,
}

impl Run {
    pub fn len(&self) -> usize {
        self.range.len()
    }

    /// Takes in `next`, if that follows at once.
    pub fn extend(&mut self, next: &Run) -> bool {
        let follows = Rc::ptr_eq(&self.chunk, &next.chunk) && self.range.end == next.range.start;
        self.range.end = if follows { next.range.end } else { self.range.end };
        follows
    }

    /// Moves up to `bytes` of it to `out`.
    pub fn take(&mut self, bytes: usize, out: &mut Vec<u8>) {
        let end = self.range.end.min(self.range.start + bytes);
        out.extend_from_slice(&self.chunk.frames.borrow()[self.range.start..end]);
        self.range.start = end;
    }
}

/// A shard's chunks.
#[derive(Default)]
pub(super) struct SharedEvents {
    newest: Weak<Chunk>,
    total_bytes: Rc<Cell<usize>>,
}

impl SharedEvents {
    #[inline]
    pub fn bytes(&self) -> usize {
        self.total_bytes.get()
    }

    pub fn add(&mut self, frame: &[u8]) -> Run {
        let open = self.newest.upgrade().filter(|it| it.frames.borrow().len() < CHUNK_BYTES);
        let total_bytes = &self.total_bytes;
        let fresh =
            || Chunk { frames: RefCell::default(), total_bytes: total_bytes.clone() }.into();
        let chunk = open.unwrap_or_else(fresh);
        self.newest = Rc::downgrade(&chunk);
        let start = chunk.frames.borrow().len();
        chunk.frames.borrow_mut().extend_from_slice(frame);
        total_bytes.update(|total| total + frame.len());
        Run { chunk, range: start..start + frame.len() }
    }
}
