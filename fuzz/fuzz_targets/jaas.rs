//! A JAAS file.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    let _ = ringkeeper_sasl::jaas::parse(text, "Server");
});
