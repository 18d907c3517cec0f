//! A JKS key store, with no password and with the right one.
#![no_main]

use ringkeeper_fuzz::JKS_PASSWORD;
use ringkeeper_tls::jks;
use sha1::{Digest, Sha1};

libfuzzer_sys::fuzz_target!(|body: &[u8]| {
    let password: Vec<u8> = JKS_PASSWORD.encode_utf16().flat_map(u16::to_be_bytes).collect();
    let digest = Sha1::digest([&password[..], b"Mighty Aphrodite", body].concat());
    let _ = (jks::parse(body, ""), jks::parse(&[body, &digest].concat(), JKS_PASSWORD));
});
