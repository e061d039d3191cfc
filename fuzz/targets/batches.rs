//! A log reads alike whatever the chunk limit, and whether or not it is detached.

#![no_main]

mod log;

use bytes::Bytes;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let input = Bytes::copy_from_slice(input);
    assert_eq!(log::read(&input, 500, false), log::read(&input, 2, true));
});
