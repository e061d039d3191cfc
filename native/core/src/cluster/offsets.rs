//! Asks a leader for an offset by its place or time.

use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};

use crate::{LeaderEpoch, Offset, Topic, TopicPartition, by_topic, wire};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OffsetQuery {
    Earliest,
    Latest,
    /// The first record at or after this time, in milliseconds since 1970.
    Timestamp(i64),
}

/// Each query comes with the epoch at which we believe the broker to lead its partition.
pub fn list_offsets_request(
    queries: impl IntoIterator<Item = (TopicPartition, Option<LeaderEpoch>, OffsetQuery)>,
    read_committed: bool,
    timeout: Duration,
) -> ListOffsetsRequest {
    let partitions = queries.into_iter().map(|(partition, epoch, query)| {
        let entry = ListOffsetsPartition::default()
            .with_partition_index(partition.partition)
            .with_current_leader_epoch(LeaderEpoch::to_wire(epoch))
            .with_timestamp(match query {
                OffsetQuery::Earliest => -2,
                OffsetQuery::Latest => -1,
                OffsetQuery::Timestamp(time) => time.max(0),
            });
        (partition.topic, entry)
    });
    let topics = by_topic(partitions).into_iter().map(|(topic, partitions)| {
        ListOffsetsTopic::default().with_name(topic.into()).with_partitions(partitions)
    });
    ListOffsetsRequest::default()
        // Any other id marks us as a replica, which may see past the high watermark.
        .with_replica_id((-1).into())
        .with_isolation_level(read_committed.into())
        .with_timeout_ms(wire::millis(timeout))
        .with_topics(topics.collect())
}

/// Each partition's answer. `None` means that no record is as late as the timestamp.
pub fn listed_offsets(
    response: &ListOffsetsResponse,
) -> impl Iterator<Item = (TopicPartition, Result<Option<Offset>, ResponseError>)> {
    response.topics.iter().flat_map(|topic| {
        let name = Topic::from(&topic.name);
        topic.partitions.iter().map(move |answer| {
            let offset = (answer.offset >= 0).then_some(answer.offset);
            (
                name.partition(answer.partition_index),
                wire::check(answer.error_code).map(|()| offset),
            )
        })
    })
}
