//! Partition logs in memory, which answer the fetcher's jobs.

use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::offset_for_leader_epoch_response::{
    EpochEndOffset, OffsetForLeaderTopicResult,
};
use kafka_protocol::messages::{FetchResponse, ListOffsetsResponse, OffsetForLeaderEpochResponse};

use crate::cluster::testing::{self, TOPIC};
use crate::cluster::{Metadata, NodeId, OffsetQuery};
use crate::config::Compression;
use crate::consumer::{EpochCheck, Fetch, Lookup};
use crate::records::{BatchWriter, NewRecord};
use crate::{Offset, Pool, Topic};

#[derive(Default)]
pub struct Log {
    /// Each batch with the offset after its last record.
    batches: Vec<(Offset, Bytes)>,
    pub offsets: Vec<Offset>,
    pub end: Offset,
    pub leader: NodeId,
    pub epoch: i32,
}

impl Log {
    /// Leaves `gap` offsets unused first, as compaction does. Each key is its record's offset.
    pub fn append(&mut self, gap: i64, count: usize, value_bytes: usize, codec: Compression) {
        let (base, value) = (self.end + gap, vec![7; value_bytes]);
        self.end = base + count as i64;
        let mut writer = BatchWriter::new(0);
        for offset in base..self.end {
            let key = offset.to_be_bytes();
            writer.append(&NewRecord {
                timestamp: 0,
                key: Some(&key),
                value: Some(&value),
                headers: &[],
            });
            self.offsets.push(offset);
        }
        // A broker sets these two fields, and the checksum leaves them out.
        let mut batch = writer.close().seal(codec).unwrap().stamp(None).concat();
        batch[..8].copy_from_slice(&base.to_be_bytes());
        batch[12..16].copy_from_slice(&self.epoch.to_be_bytes());
        self.batches.push((self.end, batch.into()));
    }

    /// The first record at or after `offset`.
    pub fn record_from(&self, offset: Offset) -> Option<Offset> {
        self.offsets.get(self.offsets.partition_point(|&it| it < offset)).copied()
    }
}

pub struct Logs(pub Vec<Log>);

impl Logs {
    pub fn metadata(&self) -> Arc<Metadata> {
        let leaders: Vec<_> = self.0.iter().map(|log| (log.leader, log.epoch)).collect();
        let mut metadata = Metadata::default();
        testing::update(&mut metadata, 1, &leaders);
        Arc::new(metadata)
    }

    pub fn has_news(&self, fetch: &Fetch) -> bool {
        fetch
            .partitions
            .iter()
            .any(|(name, wanted)| self.0[name.partition as usize].end > wanted.offset)
    }

    /// All records are slices of one buffer from `pool`, as they are of a real frame.
    pub fn fetch(&self, fetch: &Fetch, pool: &Pool) -> FetchResponse {
        let (mut frame, mut answers) = (Vec::new(), Vec::new());
        for (name, wanted) in &fetch.partitions {
            let (log, start) = (&self.0[name.partition as usize], frame.len());
            let mut data = PartitionData::default().with_partition_index(name.partition);
            if log.leader == fetch.node {
                let limit = (start + wanted.max_bytes as usize).min(fetch.max_bytes);
                for (_, batch) in log.batches.iter().filter(|(end, _)| *end > wanted.offset) {
                    if !frame.is_empty() && frame.len() + batch.len() > limit {
                        break;
                    }
                    frame.extend_from_slice(batch);
                }
                data = data.with_high_watermark(log.end).with_last_stable_offset(log.end);
            } else {
                data.error_code = ResponseError::NotLeaderOrFollower.code();
            }
            answers.push((data, start..frame.len()));
        }
        let frame = pool.copy(&[&frame]);
        let answers =
            answers.into_iter().map(|(data, range)| data.with_records(Some(frame.slice(range))));
        let topic = FetchableTopicResponse::default().with_topic(Topic::from(TOPIC).into());
        FetchResponse::default().with_responses(vec![topic.with_partitions(answers.collect())])
    }

    pub fn look_up(&self, lookup: &Lookup) -> ListOffsetsResponse {
        let answers = lookup.queries.iter().map(|(name, _, query)| {
            let end = self.0[name.partition as usize].end;
            ListOffsetsPartitionResponse::default()
                .with_partition_index(name.partition)
                .with_offset(if *query == OffsetQuery::Latest { end } else { 0 })
        });
        let topic = ListOffsetsTopicResponse::default().with_name(Topic::from(TOPIC).into());
        ListOffsetsResponse::default().with_topics(vec![topic.with_partitions(answers.collect())])
    }

    pub fn check(&self, check: &EpochCheck) -> OffsetForLeaderEpochResponse {
        let answers = check.positions.iter().map(|(name, ..)| {
            let log = &self.0[name.partition as usize];
            let answer = EpochEndOffset::default().with_partition(name.partition);
            answer.with_leader_epoch(log.epoch).with_end_offset(log.end)
        });
        let topic = OffsetForLeaderTopicResult::default().with_topic(Topic::from(TOPIC).into());
        OffsetForLeaderEpochResponse::default()
            .with_topics(vec![topic.with_partitions(answers.collect())])
    }
}
