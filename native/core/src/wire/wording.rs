//! Kafka's standard wording for the error codes that a client can meet. Programs match on it.

use kafka_protocol::ResponseError;

pub fn wording(code: ResponseError) -> String {
    match TEXTS.binary_search_by_key(&code.code(), |&(code, _)| code) {
        Ok(index) => TEXTS[index].1.to_owned(),
        Err(_) => format!("The broker answered with error code {} ({code}).", code.code()),
    }
}

#[rustfmt::skip]
const TEXTS: &[(i16, &str)] = &[
    (-1, "The server experienced an unexpected error when processing the request."),
    (1, "The requested offset is not within the range of offsets maintained by the server."),
    (2, "This message has failed its CRC checksum, exceeds the valid size, has a null key for \
        a compacted topic, or is otherwise corrupt."),
    (3, "This server does not host this topic-partition."),
    (5, "There is no leader for this topic-partition as we are in the middle of a leadership \
        election."),
    (6, "For requests intended only for the leader, this error indicates that the broker is \
        not the current leader. For requests intended for any replica, this error indicates \
        that the broker is not a replica of the topic partition."),
    (7, "The request timed out."),
    (8, "The broker is not available."),
    (9, "The replica is not available for the requested topic-partition. Produce/Fetch \
        requests and other requests intended only for the leader or follower return \
        NOT_LEADER_OR_FOLLOWER if the broker is not a replica of the topic-partition."),
    (10, "The request included a message larger than the max message size the server will \
        accept."),
    (12, "The metadata field of the offset request was too large."),
    (13, "The server disconnected before a response was received."),
    (14, "The coordinator is loading and hence can't process requests."),
    (15, "The coordinator is not available."),
    (16, "This is not the correct coordinator."),
    (17, "The request attempted to perform an operation on an invalid topic."),
    (18, "The request included message batch larger than the configured segment size on the \
        server."),
    (19, "Messages are rejected since there are fewer in-sync replicas than required."),
    (20, "Messages are written to the log, but to fewer in-sync replicas than required."),
    (21, "Produce request specified an invalid value for required acks."),
    (22, "Specified group generation id is not valid."),
    (23, "The group member's supported protocols are incompatible with those of existing \
        members or first group member tried to join with empty protocol type or empty \
        protocol list."),
    (24, "The configured groupId is invalid."),
    (25, "The coordinator is not aware of this member."),
    (26, "The session timeout is not within the range allowed by the broker (as configured by \
        group.min.session.timeout.ms and group.max.session.timeout.ms)."),
    (27, "The group is rebalancing, so a rejoin is needed."),
    (28, "The committing offset data size is not valid."),
    (29, "Topic authorization failed."),
    (30, "Group authorization failed."),
    (31, "Cluster authorization failed."),
    (32, "The timestamp of the message is out of acceptable range."),
    (33, "The broker does not support the requested SASL mechanism."),
    (34, "Request is not valid given the current SASL state."),
    (35, "The version of API is not supported."),
    (36, "Topic with this name already exists."),
    (37, "Number of partitions is below 1."),
    (38, "Replication factor is below 1 or larger than the number of available brokers."),
    (39, "Replica assignment is invalid."),
    (40, "Configuration is invalid."),
    (41, "This is not the correct controller for this cluster."),
    (42, "This most likely occurs because of a request being malformed by the client library \
        or the message was sent to an incompatible broker. See the broker logs for more \
        details."),
    (43, "The message format version on the broker does not support the request."),
    (44, "Request parameters do not satisfy the configured policy."),
    (45, "The broker received an out of order sequence number."),
    (46, "The broker received a duplicate sequence number."),
    (47, "Producer attempted to produce with an old epoch."),
    (56, "Disk error when trying to access log file on the disk."),
    (58, "SASL Authentication failed."),
    (59, "The broker could not locate the producer metadata associated with the producerId."),
    (60, "A partition reassignment is in progress."),
    (66, "Delegation Token is expired."),
    (68, "The group is not empty."),
    (69, "The group id does not exist."),
    (70, "The fetch session ID was not found."),
    (71, "The fetch session epoch is invalid."),
    (72, "There is no listener on the leader broker that matches the listener on which \
        metadata request was processed."),
    (73, "Topic deletion is disabled."),
    (74, "The leader epoch in the request is older than the epoch on the broker."),
    (75, "The leader epoch in the request is newer than the epoch on the broker."),
    (76, "The requesting client does not support the compression type of given partition."),
    (78, "The leader high watermark has not caught up from a recent leader election so the \
        offsets cannot be guaranteed to be monotonically increasing."),
    (79, "The group member needs to have a valid member id before actually entering a consumer \
        group."),
    (81, "The consumer group has reached its max size."),
    (82, "The broker rejected this static consumer since another consumer with the same \
        group.instance.id has registered with a different member.id."),
    (86, "Deleting offsets of a topic is forbidden while the consumer group is actively \
        subscribed to it."),
    (87, "This record has failed the validation on broker and hence will be rejected."),
    (88, "There are unstable offsets that need to be cleared."),
    (89, "The throttling quota has been exceeded."),
    (100, "This server does not host this topic ID."),
    (103, "The log's topic ID did not match the topic ID in the request"),
    (106, "The fetch session encountered inconsistent topic ID usage"),
    (110, "The member epoch is fenced by the group coordinator. The member must abandon all its \
        partitions and rejoin."),
    (111, "The instance ID is still used by another member in the consumer group. That member \
        must leave first."),
    (112, "The assignor or its version range is not supported by the consumer group."),
    (113, "The member epoch is stale. The member must retry after receiving its updated member \
        epoch via the ConsumerGroupHeartbeat API."),
    (128, "The regular expression is not valid."),
    (129, "Client metadata is stale, client should rebootstrap to obtain new metadata."),
];

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_text_can_be_found() {
        assert!(TEXTS.is_sorted_by(|one, next| one.0 < next.0));
        assert_eq!(wording(ResponseError::NonEmptyGroup), "The group is not empty.");
        assert!(wording(ResponseError::Unknown(999)).contains("999"));
    }
}
