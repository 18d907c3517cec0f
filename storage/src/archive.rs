//! The one way that records become bytes, for the log, snapshots and peers.
//!
//! rkyv is built with its `unaligned` feature, so a record is read in place wherever it lies.

use rkyv::api::high::{HighDeserializer, HighSerializer, HighValidator};
use rkyv::bytecheck::CheckBytes;
use rkyv::rancor::BoxedError;
use rkyv::ser::Writer;
use rkyv::ser::allocator::ArenaHandle;
use rkyv::{Archive, Deserialize, Portable, Serialize};

/// Bytes that are not a record of the expected type.
#[derive(Debug, thiserror::Error)]
#[error("a record is malformed: {0}")]
pub struct Malformed(String);

impl Malformed {
    pub fn new(why: impl ToString) -> Self {
        Malformed(why.to_string())
    }
}

/// Appends `value` to `out`. The result can be read once whatever preceded it is cut off.
pub fn append<T, W>(value: &T, out: W) -> W
where
    W: Writer<BoxedError>,
    T: for<'a> Serialize<HighSerializer<W, ArenaHandle<'a>, BoxedError>>,
{
    rkyv::api::high::to_bytes_in(value, out).expect("size limits keep records far below 2 GiB")
}

/// Validates `bytes` and returns the record in place.
pub fn view<T>(bytes: &[u8]) -> Result<&T, Malformed>
where
    T: Portable + for<'a> CheckBytes<HighValidator<'a, BoxedError>>,
{
    rkyv::access::<T, BoxedError>(bytes).map_err(Malformed::new)
}

/// Copies a validated record out of its bytes.
pub fn owned<T>(
    archived: &impl Deserialize<T, HighDeserializer<BoxedError>>,
) -> Result<T, Malformed> {
    rkyv::deserialize(archived).map_err(Malformed::new)
}

pub fn decode<T>(bytes: &[u8]) -> Result<T, Malformed>
where
    T: Archive,
    T::Archived: for<'a> CheckBytes<HighValidator<'a, BoxedError>>
        + Deserialize<T, HighDeserializer<BoxedError>>,
{
    owned(view::<T::Archived>(bytes)?)
}
