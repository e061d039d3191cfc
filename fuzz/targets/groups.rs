//! The subscriptions and assignments that other members of a group write.

#![no_main]

// The module is private to its crate, so it is compiled here, beside the names that it uses.
#[expect(dead_code, reason = "subscriptions are only read")]
#[path = "../../native/core/src/group/formats.rs"]
mod formats;

use bytes::Bytes;
use kafka_core::config::Assignor;
use kafka_core::*;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let input = Bytes::copy_from_slice(input);
    for assignor in [Assignor::Range, Assignor::Sticky, Assignor::CooperativeSticky] {
        let _ = formats::read_subscription(assignor, input.clone());
    }
    if let Ok(partitions) = formats::read_assignment(input) {
        assert_eq!(
            formats::read_assignment(formats::write_assignment(&partitions, 3)),
            Ok(partitions)
        );
    }
});
