//! A segment, read by a start, by `rkcli repair` and by `rkcli verify`. The first part is damage.
#![no_main]

use ringkeeper_fuzz::{damage, empty_directory, parts, put};
use ringkeeper_storage::disk::BLOCK;
use ringkeeper_storage::files::FORMAT_VERSION;
use ringkeeper_storage::{inspect, recovery, store};

/// The segment's number, and its salt.
const NUMBER_AND_SALT: [u8; 16] = 1u128.to_le_bytes();

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (parts, files) = (parts(input), empty_directory());
    // With this salt, a reused segment numbers its groups as a new one does.
    let magic = [b"RKEEPLOG", b"RKEEPLGR"][input.len() % 2];
    let mut file = [magic, &FORMAT_VERSION.to_le_bytes()[..], &NUMBER_AND_SALT].concat();
    file.extend(crc32c::crc32c(&file).to_le_bytes());
    for (number, payload) in (0u64..).zip(&parts[1..]) {
        let covered =
            [&(payload.len() as u32).to_le_bytes(), &number.to_le_bytes()[..], payload].concat();
        file.resize(file.len().next_multiple_of(BLOCK), 0);
        file.extend(
            crc32c::crc32c_append(crc32c::crc32c(&NUMBER_AND_SALT), &covered).to_le_bytes(),
        );
        file.extend(covered);
    }
    damage(&mut file, parts[0]);
    put(&files, &files.segment(1), &file);
    let _ = match store::read(&files) {
        Ok(found) => found.map(|found| found.into_latest(&files).is_ok()),
        Err(_) => Some(recovery::salvage(&files).is_ok()),
    };
    inspect::verify_files(&files).unwrap().for_each(drop);
});
