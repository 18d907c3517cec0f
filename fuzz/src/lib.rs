//! What the targets share.
//!
//! A checksum would stop almost every mutation at the door. So an input is a list of parts, and
//! each target seals them as its format demands before the parser sees them.

use std::path::Path;
use std::sync::Arc;

use ringkeeper_storage::disk::{Caching, MemoryDisk};
use ringkeeper_storage::files::Files;

/// Parts lie between these, so that a mutation may change a part's length.
pub const SEPARATOR: &[u8; 4] = b"\xfe--\xfe";
pub const JKS_PASSWORD: &str = "pw";

pub fn parts(mut input: &[u8]) -> Vec<&[u8]> {
    let mut parts = Vec::new();
    while let Some(at) = input.windows(SEPARATOR.len()).position(|window| window == SEPARATOR) {
        parts.push(&input[..at]);
        input = &input[at + SEPARATOR.len()..];
    }
    parts.push(input);
    parts
}

pub fn empty_directory() -> Files {
    Files { disk: Arc::new(MemoryDisk::default()), snapshot_dir: "/d".into(), log_dir: "/d".into() }
}

pub fn put(files: &Files, path: &Path, bytes: &[u8]) {
    files.disk.create(path, Caching::Buffered).unwrap().write_at(bytes, 0).unwrap();
}

/// Lays `patch` over `file`, at the offset in its first two bytes, as damage that no seal covers.
pub fn damage(file: &mut Vec<u8>, patch: &[u8]) {
    let Some((offset, bytes)) = patch.split_first_chunk() else { return };
    let start = usize::from(u16::from_le_bytes(*offset)).min(file.len());
    match bytes {
        [] => file.truncate(start),
        _ => file[start..].iter_mut().zip(bytes).for_each(|(old, new)| *old = *new),
    }
}
