//! Every response that we read, at every version. The input is an API key, a version and a frame.

#![no_main]

use bytes::Bytes;
use kafka_core::cluster::{Interest, Metadata, listed_offsets};
use kafka_core::group::OffsetLookup;
use kafka_core::wire::{Api, Greeting, decode_response};
use kafka_protocol::messages::*;

const DECODERS: &[fn(&[u8])] = &[
    decode::<SaslHandshakeRequest>,
    decode::<SaslAuthenticateRequest>,
    decode::<FindCoordinatorRequest>,
    decode::<FetchRequest>,
    decode::<OffsetForLeaderEpochRequest>,
    decode::<ProduceRequest>,
    decode::<InitProducerIdRequest>,
    decode::<JoinGroupRequest>,
    decode::<SyncGroupRequest>,
    decode::<HeartbeatRequest>,
    decode::<LeaveGroupRequest>,
    decode::<ConsumerGroupHeartbeatRequest>,
    decode::<OffsetCommitRequest>,
    decode::<CreateTopicsRequest>,
    decode::<DeleteTopicsRequest>,
    decode::<CreatePartitionsRequest>,
    decode::<DescribeConfigsRequest>,
    decode::<ListGroupsRequest>,
    decode::<DescribeGroupsRequest>,
    decode::<ConsumerGroupDescribeRequest>,
    decode::<DeleteGroupsRequest>,
];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    DECODERS.iter().for_each(|decode| decode(input));
    read::<MetadataRequest>(input, merge);
    read::<ApiVersionsRequest>(input, |it, _| _ = Greeting::new(None).handle(&it));
    read::<ListOffsetsRequest>(input, |it, _| listed_offsets(&it).for_each(drop));
    read::<OffsetFetchRequest>(input, |it, _| _ = OffsetLookup::outcomes(&it));
});

fn decode<A: Api>(input: &[u8]) {
    read::<A>(input, |_, _| ());
}

/// Passes on the response, if the input is one of this API.
fn read<A: Api>(input: &[u8], then: impl FnOnce(A::Response, i16)) {
    let &[key, version, ref frame @ ..] = input else { return };
    let version = i16::from(version).clamp(A::VERSIONS.min, A::VERSIONS.max);
    if i16::from(key) == A::KEY as i16
        && let Ok(response) = decode_response::<A>(Bytes::copy_from_slice(frame), version)
    {
        then(response, version);
    }
}

/// The cache sizes its tables by what the response says, so it is part of the parser.
fn merge(response: MetadataResponse, version: i16) {
    let (mut metadata, interest) =
        (Metadata::default(), Interest { all: true, ..Interest::default() });
    for _ in 0..2 {
        let _ = metadata.update(&interest, &response, version);
    }
}
