//! What passes between the fetcher and whoever decides on its partitions.

use crate::cluster::OffsetQuery;
use crate::{Offset, Position, TopicId, TopicPartition};

/// Where reading a partition begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// At the group's commit. It is checked against the log if it has an epoch.
    Committed(Position),
    Offset(Offset),
    Query(OffsetQuery),
    /// Where `auto.offset.reset` says.
    Policy,
}

impl Start {
    /// Where to begin on a partition whose topic had `known` partitions when we first looked. All
    /// that a later one holds is new to us, though we notice it late, so `latest` must not skip it.
    pub fn on(self, partition: &TopicPartition, known: usize) -> Self {
        match self {
            Self::Query(OffsetQuery::Timestamp(_)) => self,
            _ if (partition.partition as usize) < known => self,
            _ => Self::Query(OffsetQuery::Earliest),
        }
    }
}

/// How far a partition may be committed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Progress {
    pub partition: TopicPartition,
    /// The topic that these offsets were read from. They mean nothing in another of its name.
    pub topic_id: Option<TopicId>,
    /// The first offset that is neither acked nor known to hold no record for us.
    pub position: Position,
    /// What the group is known to have for this partition.
    pub committed: Option<Offset>,
}
