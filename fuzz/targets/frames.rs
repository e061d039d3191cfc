//! A socket's bytes make the same frames however they arrive.

#![no_main]

use bytes::{BufMut, Bytes};
use kafka_core::Pool;
use kafka_core::wire::Frames;

libfuzzer_sys::fuzz_target!(|input: (u8, &[u8])| {
    let (step, stream) = input;
    assert_eq!(cut(stream, usize::from(step) + 1), cut(stream, usize::MAX));
});

/// The whole frames, and whether the stream is sound after them.
fn cut(mut stream: &[u8], step: usize) -> (Vec<Bytes>, bool) {
    let (mut frames, mut whole) = (Frames::new(Pool::default()), Vec::new());
    while !stream.is_empty() {
        let len = frames.space().remaining_mut().min(step).min(stream.len());
        assert!(len > 0, "there is no room for the next byte");
        frames.space().put_slice(stream.split_off(..len).unwrap());
        match frames.poll() {
            Ok(frame) => whole.extend(frame),
            Err(_) => return (whole, false),
        }
    }
    (whole, true)
}
