//! Reads the new leaders that a former one names in its Fetch and Produce responses (KIP-951).

use super::{Address, Hint, Leader, NodeId};
use crate::{LeaderEpoch, TopicPartition};

impl Hint {
    pub fn broker(node: NodeId, host: &str, port: i32) -> Option<Self> {
        Some(Self::Broker(node, Address::from_wire(host, port)?))
    }

    /// A response that names no leader has -1 for its node.
    pub fn leader(partition: &TopicPartition, node: NodeId, epoch: i32) -> Option<Self> {
        let leader = Leader { node, epoch: LeaderEpoch::from_wire(epoch) };
        (node >= 0).then(|| Self::Leader(partition.clone(), leader))
    }
}
