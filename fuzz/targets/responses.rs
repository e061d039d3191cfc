//! Every response that we read, at every version.

#![no_main]

use bytes::Bytes;
use kafka_core::cluster::{Interest, Metadata};
use kafka_core::wire::{Api, decode_response};
use kafka_protocol::messages::*;

const DECODERS: &[fn(u8, Bytes)] = &[
    decode::<ApiVersionsRequest>,
    decode::<SaslHandshakeRequest>,
    decode::<SaslAuthenticateRequest>,
    metadata,
    decode::<FindCoordinatorRequest>,
    decode::<FetchRequest>,
    decode::<ListOffsetsRequest>,
    decode::<OffsetForLeaderEpochRequest>,
    decode::<ProduceRequest>,
    decode::<InitProducerIdRequest>,
    decode::<JoinGroupRequest>,
    decode::<SyncGroupRequest>,
    decode::<HeartbeatRequest>,
    decode::<LeaveGroupRequest>,
    decode::<ConsumerGroupHeartbeatRequest>,
    decode::<OffsetCommitRequest>,
    decode::<OffsetFetchRequest>,
    decode::<CreateTopicsRequest>,
    decode::<DeleteTopicsRequest>,
    decode::<CreatePartitionsRequest>,
    decode::<DescribeConfigsRequest>,
    decode::<ListGroupsRequest>,
    decode::<DescribeGroupsRequest>,
    decode::<ConsumerGroupDescribeRequest>,
    decode::<DeleteGroupsRequest>,
];

libfuzzer_sys::fuzz_target!(|input: (u8, u8, &[u8])| {
    let (api, version, frame) = input;
    DECODERS[usize::from(api) % DECODERS.len()](version, Bytes::copy_from_slice(frame));
});

fn decode<A: Api>(choice: u8, frame: Bytes) {
    let _ = decode_response::<A>(frame, version::<A>(choice));
}

/// The cache sizes its tables by what the response says, so it is part of the parser.
fn metadata(choice: u8, frame: Bytes) {
    let version = version::<MetadataRequest>(choice);
    if let Ok(response) = decode_response::<MetadataRequest>(frame, version) {
        let interest = Interest { all: true, ..Interest::default() };
        let _ = Metadata::default().update(&interest, &response, version);
    }
}

fn version<A: Api>(choice: u8) -> i16 {
    A::VERSIONS.min + i16::from(choice) % (A::VERSIONS.max - A::VERSIONS.min + 1)
}
