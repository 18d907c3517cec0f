//! A JAAS file.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = ringkeeper::config::jaas::parse(text, "Server");
});
