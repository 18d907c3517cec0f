//! Bytes on the quorum port: as a preamble, as frames, and as the payloads of sound frames.
#![no_main]

use ringkeeper::cluster::codec;
use ringkeeper::cluster::preamble::Preamble;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Ok(Some((preamble, length))) = Preamble::decode(input) {
        let mut again = Vec::new();
        preamble.encode(&mut again);
        assert!(length <= input.len());
        assert_eq!(Preamble::decode(&again), Ok(Some((preamble, again.len()))));
    }
    let seal = |payload: &[u8]| {
        let header = [payload.len() as u32, crc32c::crc32c(payload)].map(u32::to_le_bytes);
        [header.as_flattened(), payload].concat()
    };
    let sealed: Vec<u8> = ringkeeper_fuzz::parts(input).into_iter().flat_map(seal).collect();
    for mut frames in [input, &sealed] {
        while let Ok(Some(message)) = codec::take_message(&mut frames) {
            let mut again = Vec::new();
            codec::put_message(&mut again, &message);
            assert!(matches!(codec::take_message(&mut again.as_slice()), Ok(Some(_))));
        }
    }
});
