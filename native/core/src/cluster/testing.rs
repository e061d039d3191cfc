//! Metadata of a one-topic cluster, for tests.

use kafka_protocol::messages::MetadataResponse;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};

use super::{Interest, Metadata, NodeId};
use crate::{Topic, TopicId, wire};

pub const TOPIC: &str = "orders";

/// Brokers 1 and 2, and each partition's leader and epoch.
pub fn response(topic_id: u128, leaders: &[(NodeId, i32)]) -> MetadataResponse {
    let partitions = leaders.iter().zip(0..).map(|(&(leader, epoch), index)| {
        let partition = MetadataResponsePartition::default().with_partition_index(index);
        partition.with_leader_id(leader.into()).with_leader_epoch(epoch)
    });
    let topic = MetadataResponseTopic::default()
        .with_name(Some(Topic::from(TOPIC).into()))
        .with_topic_id(TopicId::from_u128(topic_id))
        .with_partitions(partitions.collect());
    let brokers = [1, 2].map(|node| MetadataResponseBroker::default().with_node_id(node.into()));
    let response = MetadataResponse::default().with_cluster_id(Some(wire::text("one")));
    response.with_brokers(brokers.into()).with_topics(vec![topic])
}

pub fn interest() -> Interest {
    Interest::named([TOPIC.into()])
}

pub fn update(metadata: &mut Metadata, topic_id: u128, leaders: &[(NodeId, i32)]) {
    metadata.update(&interest(), &response(topic_id, leaders), 13).unwrap();
}
