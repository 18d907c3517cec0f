//! A snapshot or a backup. The first part is damage, and the others are chunks.
#![no_main]

use ringkeeper_fuzz::{damage, empty_directory, parts, put};
use ringkeeper_storage::snapshot::{self, Encoder};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let (parts, files, mut file) = (parts(input), empty_directory(), snapshot::file_header(1));
    for (number, payload) in (0u32..).zip(&parts[1..]) {
        let checksum = crc32c::crc32c_append(crc32c::crc32c(&number.to_le_bytes()), payload);
        file.extend([payload.len() as u32, checksum].map(u32::to_le_bytes).as_flattened());
        file.extend(*payload);
    }
    damage(&mut file, parts[0]);
    put(&files, &files.snapshot(1), &file);
    if let Ok((state, _)) = snapshot::load_file(&*files.disk, &files.snapshot(1)) {
        snapshot::save(&files, Encoder::new(&state)).unwrap();
        let (again, _) = snapshot::load(&files, state.applied().index).unwrap();
        assert_eq!(again.digest(), state.digest());
    }
});
