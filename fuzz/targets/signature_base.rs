#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| tower_webhook_fuzz::signature_base(bytes));
