//! snappy-java's stream format, which is not Snappy's own framing: a header, then raw blocks,
//! each after its length.

use std::io::{self, BufRead, Cursor, Read};

const MAGIC: &[u8; 8] = b"\x82SNAPPY\0";
/// The magic, a version and the oldest version that can read the stream.
const HEADER_BYTES: usize = 16;
/// ZooKeeper writes blocks of 32 KiB.
const MAX_BLOCK_BYTES: usize = 16 << 20;

/// Decompresses such a stream, a block at a time.
pub(super) struct SnappyReader<R> {
    input: R,
    has_header: bool,
    block: Cursor<Vec<u8>>,
}

impl<R: BufRead> SnappyReader<R> {
    pub fn new(input: R) -> Self {
        SnappyReader { input, has_header: false, block: Cursor::default() }
    }

    fn next_block(&mut self) -> io::Result<Vec<u8>> {
        let invalid = |why| io::Error::new(io::ErrorKind::InvalidData, why);
        if !std::mem::replace(&mut self.has_header, true) {
            let mut header = [0; HEADER_BYTES];
            self.input.read_exact(&mut header)?;
            if !header.starts_with(MAGIC) {
                return Err(invalid("it is not compressed with Snappy, as its name says"));
            }
        }
        let (mut length, mut packed) = ([0; 4], Vec::new());
        self.input.read_exact(&mut length)?;
        let length = (u32::from_be_bytes(length) as usize).min(MAX_BLOCK_BYTES);
        self.input.by_ref().take(length as u64).read_to_end(&mut packed)?;
        if snap::raw::decompress_len(&packed)? > MAX_BLOCK_BYTES {
            return Err(invalid("a compressed block claims over 16 MiB"));
        }
        Ok(snap::raw::Decoder::new().decompress_vec(&packed)?)
    }
}

impl<R: BufRead> Read for SnappyReader<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.block.fill_buf()?.is_empty() && !self.input.fill_buf()?.is_empty() {
            self.block = Cursor::new(self.next_block()?);
        }
        self.block.read(buffer)
    }
}
