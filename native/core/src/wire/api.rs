//! The table of the APIs that we call.

use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Message};

/// A request type, tied to its key and its response.
pub trait Api: Message + Encodable + HeaderVersion + Send + Sync + 'static {
    const KEY: ApiKey;
    type Response: Decodable + HeaderVersion + Send + 'static;

    /// For how long the broker ignores the socket after this response.
    fn throttle_ms(response: &Self::Response) -> i32;
}

macro_rules! apis {
    ($($key:ident: $request:ident -> $response:ident $(, $throttle:ident)?;)*) => {$(
        impl Api for $request {
            const KEY: ApiKey = ApiKey::$key;
            type Response = $response;

            fn throttle_ms(_response: &$response) -> i32 {
                0 $(+ _response.$throttle)?
            }
        }
    )*};
}

apis! {
    ApiVersions: ApiVersionsRequest -> ApiVersionsResponse, throttle_time_ms;
    SaslHandshake: SaslHandshakeRequest -> SaslHandshakeResponse;
    SaslAuthenticate: SaslAuthenticateRequest -> SaslAuthenticateResponse;
    Metadata: MetadataRequest -> MetadataResponse, throttle_time_ms;
    FindCoordinator: FindCoordinatorRequest -> FindCoordinatorResponse, throttle_time_ms;

    Fetch: FetchRequest -> FetchResponse, throttle_time_ms;
    ListOffsets: ListOffsetsRequest -> ListOffsetsResponse, throttle_time_ms;
    OffsetForLeaderEpoch:
        OffsetForLeaderEpochRequest -> OffsetForLeaderEpochResponse, throttle_time_ms;
    Produce: ProduceRequest -> ProduceResponse, throttle_time_ms;
    InitProducerId: InitProducerIdRequest -> InitProducerIdResponse, throttle_time_ms;

    JoinGroup: JoinGroupRequest -> JoinGroupResponse, throttle_time_ms;
    SyncGroup: SyncGroupRequest -> SyncGroupResponse, throttle_time_ms;
    Heartbeat: HeartbeatRequest -> HeartbeatResponse, throttle_time_ms;
    LeaveGroup: LeaveGroupRequest -> LeaveGroupResponse, throttle_time_ms;
    ConsumerGroupHeartbeat:
        ConsumerGroupHeartbeatRequest -> ConsumerGroupHeartbeatResponse, throttle_time_ms;
    OffsetCommit: OffsetCommitRequest -> OffsetCommitResponse, throttle_time_ms;
    OffsetFetch: OffsetFetchRequest -> OffsetFetchResponse, throttle_time_ms;

    CreateTopics: CreateTopicsRequest -> CreateTopicsResponse, throttle_time_ms;
    DeleteTopics: DeleteTopicsRequest -> DeleteTopicsResponse, throttle_time_ms;
    CreatePartitions: CreatePartitionsRequest -> CreatePartitionsResponse, throttle_time_ms;
    DescribeConfigs: DescribeConfigsRequest -> DescribeConfigsResponse, throttle_time_ms;
    ListGroups: ListGroupsRequest -> ListGroupsResponse, throttle_time_ms;
    DescribeGroups: DescribeGroupsRequest -> DescribeGroupsResponse, throttle_time_ms;
    ConsumerGroupDescribe:
        ConsumerGroupDescribeRequest -> ConsumerGroupDescribeResponse, throttle_time_ms;
    DeleteGroups: DeleteGroupsRequest -> DeleteGroupsResponse, throttle_time_ms;
}
