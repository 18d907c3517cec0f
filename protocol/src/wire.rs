//! Frames and the primitive encodings: big-endian integers, and length-prefixed bytes and lists.

use std::borrow::Cow;

/// A string as the wire has it: possibly null, with malformed UTF-8 replaced by U+FFFD.
pub type Text<'a> = Option<Cow<'a, str>>;

/// Bytes before a frame's content.
pub const LENGTH_PREFIX: usize = 4;

/// Why a frame's body cannot be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("a field needs {needed} bytes but only {left} are left")]
    Truncated { needed: usize, left: usize },
    #[error("a field claims the negative length {0}")]
    NegativeLength(i32),
    #[error("opcode {0} is unknown")]
    UnknownOpCode(i32),
    #[error("opcode {0} is not allowed inside this kind of multi")]
    NotAllowedInMulti(i32),
    #[error("{value} is not a valid {what}")]
    BadValue { what: &'static str, value: i32 },
}

/// Why a frame's length is refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    #[error("a frame claims the negative length {0}")]
    Negative(i32),
    #[error("a frame of {length} bytes is over the limit of {limit} (jute.maxbuffer)")]
    TooLarge { length: usize, limit: usize },
}

/// A frame's content, and the bytes after it.
pub type Split<'a> = (&'a [u8], &'a [u8]);

/// Splits off the first frame, or returns `None` until it is whole.
#[inline]
pub fn split_frame(input: &[u8], limit: usize) -> Result<Option<Split<'_>>, FrameError> {
    let Some((prefix, rest)) = input.split_first_chunk() else { return Ok(None) };
    let claimed = i32::from_be_bytes(*prefix);
    let length = usize::try_from(claimed).map_err(|_| FrameError::Negative(claimed))?;
    if length > limit {
        return Err(FrameError::TooLarge { length, limit });
    }
    Ok(rest.split_at_checked(length))
}

/// Reads fields from the front of a byte slice.
#[derive(Clone, Debug)]
pub struct Reader<'a> {
    rest: &'a [u8],
}

impl<'a> Reader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Reader { rest: bytes }
    }

    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N], DecodeError> {
        let short = DecodeError::Truncated { needed: N, left: self.rest.len() };
        let (head, rest) = self.rest.split_first_chunk().ok_or(short)?;
        self.rest = rest;
        Ok(*head)
    }

    #[inline]
    pub fn bool(&mut self) -> Result<bool, DecodeError> {
        Ok(self.array::<1>()? != [0])
    }

    #[inline]
    pub fn int(&mut self) -> Result<i32, DecodeError> {
        self.array().map(i32::from_be_bytes)
    }

    #[inline]
    pub fn long(&mut self) -> Result<i64, DecodeError> {
        self.array().map(i64::from_be_bytes)
    }

    #[inline]
    pub fn buffer(&mut self) -> Result<Option<&'a [u8]>, DecodeError> {
        let needed = match self.int()? {
            -1 => return Ok(None),
            length => usize::try_from(length).map_err(|_| DecodeError::NegativeLength(length))?,
        };
        let short = DecodeError::Truncated { needed, left: self.rest.len() };
        let (head, rest) = self.rest.split_at_checked(needed).ok_or(short)?;
        self.rest = rest;
        Ok(Some(head))
    }

    #[inline]
    pub fn text(&mut self) -> Result<Text<'a>, DecodeError> {
        Ok(self.buffer()?.map(String::from_utf8_lossy))
    }

    /// A count below -1 is empty, as in ZooKeeper. The list grows only as elements really decode.
    pub fn list<T>(
        &mut self,
        mut element: impl FnMut(&mut Self) -> Result<T, DecodeError>,
    ) -> Result<Option<Vec<T>>, DecodeError> {
        let count = self.int()?;
        if count == -1 {
            return Ok(None);
        }
        (0..count).map(|_| element(self)).collect::<Result<_, _>>().map(Some)
    }
}

/// Appends fields to a byte vector.
pub trait Put {
    fn put_bool(&mut self, value: bool);
    fn put_int(&mut self, value: i32);
    fn put_long(&mut self, value: i64);
    fn put_buffer(&mut self, value: Option<&[u8]>);
    /// Appends a frame whose content is whatever `content` appends.
    fn put_frame<T>(&mut self, content: impl FnOnce(&mut Self) -> T) -> T;

    #[inline]
    fn put_str(&mut self, value: &str) {
        self.put_buffer(Some(value.as_bytes()));
    }

    #[inline]
    fn put_text(&mut self, value: &Text<'_>) {
        self.put_buffer(value.as_deref().map(str::as_bytes));
    }

    fn put_list<T>(&mut self, list: Option<&[T]>, mut element: impl FnMut(&mut Self, &T)) {
        self.put_int(list.map_or(-1, |list| list.len() as i32));
        list.into_iter().flatten().for_each(|item| element(self, item));
    }
}

impl Put for Vec<u8> {
    #[inline]
    fn put_bool(&mut self, value: bool) {
        self.push(value.into());
    }

    #[inline]
    fn put_int(&mut self, value: i32) {
        self.extend_from_slice(&value.to_be_bytes());
    }

    #[inline]
    fn put_long(&mut self, value: i64) {
        self.extend_from_slice(&value.to_be_bytes());
    }

    #[inline]
    fn put_buffer(&mut self, value: Option<&[u8]>) {
        self.put_int(value.map_or(-1, |bytes| bytes.len() as i32));
        self.extend_from_slice(value.unwrap_or_default());
    }

    #[inline]
    fn put_frame<T>(&mut self, content: impl FnOnce(&mut Self) -> T) -> T {
        self.put_int(0);
        let start = self.len();
        let result = content(self);
        let length = (self.len() - start) as i32;
        self[start - LENGTH_PREFIX..start].copy_from_slice(&length.to_be_bytes());
        result
    }
}
