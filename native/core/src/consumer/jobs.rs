//! The work besides fetches that the fetcher hands out, and gets back when it is done.

use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::{
    ListOffsetsRequest, OffsetForLeaderEpochRequest, OffsetForLeaderEpochResponse,
};

use crate::cluster::{NodeId, OffsetQuery, list_offsets_request};
use crate::records::{Chunk, Reader};
use crate::{Error, LeaderEpoch, Pool, Position, Topic, TopicPartition, by_topic, wire};

/// A partition remembers the job that it waits for. A seek, a revoke or a new leader makes it
/// forget, and so the late result is dropped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct JobId(u64);

impl JobId {
    pub(super) fn next(&mut self) -> Self {
        self.0 += 1;
        *self
    }
}

/// Asks a leader where partitions start.
#[derive(Debug)]
pub struct Lookup {
    pub node: NodeId,
    pub(super) id: JobId,
    pub(super) queries: Vec<(TopicPartition, Option<LeaderEpoch>, OffsetQuery)>,
    pub(super) read_committed: bool,
    pub(super) timeout: Duration,
}

impl Lookup {
    pub fn request(&self) -> ListOffsetsRequest {
        list_offsets_request(self.queries.iter().cloned(), self.read_committed, self.timeout)
    }
}

/// Asks a new leader how far its log agrees with what we read (KIP-320).
#[derive(Debug)]
pub struct EpochCheck {
    pub node: NodeId,
    pub(super) id: JobId,
    /// Each partition with its leader's epoch and our position.
    pub(super) positions: Vec<(TopicPartition, Option<LeaderEpoch>, Position)>,
}

impl EpochCheck {
    pub fn request(&self) -> OffsetForLeaderEpochRequest {
        let partitions = self.positions.iter().map(|(partition, leader_epoch, position)| {
            let entry = OffsetForLeaderPartition::default()
                .with_partition(partition.partition)
                .with_current_leader_epoch(LeaderEpoch::to_wire(*leader_epoch))
                .with_leader_epoch(LeaderEpoch::to_wire(position.epoch));
            (partition.topic.clone(), entry)
        });
        let topics = by_topic(partitions).into_iter().map(|(topic, partitions)| {
            OffsetForLeaderTopic::default().with_topic(topic.into()).with_partitions(partitions)
        });
        OffsetForLeaderEpochRequest::default()
            .with_replica_id((-1).into())
            .with_topics(topics.collect())
    }
}

/// Where each partition's epoch ends in the leader's log. `None` if the leader does not know it.
pub fn epoch_ends(
    response: &OffsetForLeaderEpochResponse,
) -> impl Iterator<Item = (TopicPartition, Result<Option<Position>, ResponseError>)> {
    response.topics.iter().flat_map(|topic| {
        let name = Topic::from(&topic.topic);
        topic.partitions.iter().map(move |answer| {
            let epoch = LeaderEpoch::from_wire(answer.leader_epoch);
            let end = Position { offset: answer.end_offset, epoch };
            let known = (end.offset >= 0 && epoch.is_some()).then_some(end);
            (name.partition(answer.partition), wire::check(answer.error_code).map(|()| known))
        })
    })
}

/// Checks, decompresses and indexes a partition's next records. This is the engine's heavy work,
/// and cuts of different partitions run in parallel.
#[derive(Debug)]
pub struct Cut {
    pub(super) id: JobId,
    pub(super) partition: TopicPartition,
    pub(super) reader: Reader,
    pub(super) fetched_at: Instant,
    pub(super) pool: Pool,
    /// About how many bytes of chunks to make.
    pub(super) quota: usize,
    pub(super) chunks: Vec<Chunk>,
    pub(super) outcome: Result<Rest, Error>,
}

/// What is left of a reader after a cut.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rest {
    Some,
    None,
}

impl Cut {
    /// Whether it is likely to take less time than waking another thread for it.
    pub fn is_light(&self) -> bool {
        self.reader.bytes() <= 8 * 1024
    }

    pub fn run(mut self) -> Self {
        let mut made = 0;
        while self.outcome == Ok(Rest::Some) && (made < self.quota || self.reader.bytes() == 0) {
            self.outcome = self.reader.next_chunk(&self.pool).map(|chunk| {
                let Some(chunk) = chunk else { return Rest::None };
                made += chunk.bytes();
                self.chunks.push(chunk);
                Rest::Some
            });
        }
        self
    }
}
