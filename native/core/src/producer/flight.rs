//! One Produce request: its bytes, and what its response says of each batch.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Instant;

use bytes::{BufMut, BytesMut};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_response::PartitionProduceResponse;
use kafka_protocol::messages::{ApiKey, ProduceResponse};

use super::batch::Written;
use crate::cluster::{Address, Hint, Leader, NodeId};
use crate::config::ProducerConfig;
use crate::records::{ClosedBatch, Sequence};
use crate::wire::{self, Request};
use crate::{Error, LeaderEpoch, Reason, Result, TopicId, TopicPartition};

const FIRST_FLEXIBLE_VERSION: i16 = 9;
const FIRST_VERSION_WITH_IDS: i16 = 13;

/// Batches for one broker: at most one for each partition, sorted by partition.
#[derive(Debug)]
pub struct Flight {
    pub node: NodeId,
    pub parts: Vec<Part>,
    pub(super) sent: Instant,
}

#[derive(Debug)]
pub struct Part {
    pub partition: TopicPartition,
    pub topic_id: Option<TopicId>,
    pub sequence: Option<Sequence>,
    pub records: Arc<ClosedBatch>,
    pub(super) id: u64,
}

pub type Answer = Result<Written, Rejection>;

#[derive(Clone, Debug)]
pub struct Rejection {
    pub error: Error,
    /// The records that the broker blames, by their index in the batch.
    pub culprits: BTreeSet<usize>,
    /// False from a broker that lost the partition while it answered.
    pub log_start_known: bool,
}

impl From<Error> for Rejection {
    fn from(error: Error) -> Self {
        Self { error, culprits: BTreeSet::new(), log_start_known: true }
    }
}

impl Flight {
    /// The request, at the highest version up to `version` that can name its topics.
    ///
    /// kafka-protocol would copy the records, so the fields around them are written here.
    pub fn request(&self, version: i16, config: &ProducerConfig) -> Result<Request> {
        let have_ids = self.parts.iter().all(|part| part.topic_id.is_some());
        let version = if have_ids { version } else { version.min(FIRST_VERSION_WITH_IDS - 1) };
        let mut out =
            Fields { bytes: BytesMut::new(), flexible: version >= FIRST_FLEXIBLE_VERSION };
        let mut body = Vec::with_capacity(2 * self.parts.len() + 1);
        let topics = self.parts.chunk_by(|one, next| one.partition.topic == next.partition.topic);

        out.string(None);
        out.bytes.put_i16(config.acks as i16);
        out.bytes.put_i32(wire::millis(config.client.request_timeout));
        out.length(topics.clone().count());
        for parts in topics {
            match parts[0].topic_id.filter(|_| version >= FIRST_VERSION_WITH_IDS) {
                Some(id) => out.bytes.put_slice(id.as_bytes()),
                None => out.string(Some(parts[0].partition.topic.as_str())),
            }
            out.length(parts.len());
            for part in parts {
                let sealed = part.records.seal(config.compression)?;
                let [header, records] = sealed.stamp(part.sequence);
                out.bytes.put_i32(part.partition.partition);
                out.length(sealed.size());
                out.bytes.put_slice(&header);
                body.extend([out.bytes.split().freeze(), records]);
                out.end_struct();
            }
            out.end_struct();
        }
        out.end_struct();
        body.extend((!out.bytes.is_empty()).then(|| out.bytes.freeze()));
        Ok(Request { key: ApiKey::Produce, version, body })
    }

    /// An answer for each part, in order, and the news of leaders that came with them.
    pub fn read(&self, response: &ProduceResponse) -> (Vec<Answer>, Vec<Hint>) {
        // A response has either a topic's name or its id.
        let mut found = HashMap::new();
        for topic in &response.responses {
            for answer in &topic.partition_responses {
                found.insert((topic.name.as_str(), topic.topic_id, answer.index), answer);
            }
        }
        let brokers = response.node_endpoints.iter().filter_map(|it| {
            Some(Hint::Broker(it.node_id.0, Address::from_wire(&it.host, it.port)?))
        });
        let mut hints: Vec<_> = brokers.collect();
        let answers = self.parts.iter().map(|part| {
            let TopicPartition { topic, partition } = &part.partition;
            let by_id = || found.get(&("", part.topic_id?, *partition));
            let Some(answer) =
                found.get(&(topic.as_str(), TopicId::nil(), *partition)).or_else(by_id)
            else {
                return Err(Error::new(Reason::Protocol, "a response left a partition out").into());
            };
            let node = answer.current_leader.leader_id.0;
            if node >= 0 {
                let epoch = LeaderEpoch::from_wire(answer.current_leader.leader_epoch);
                hints.push(Hint::Leader(part.partition.clone(), Leader { node, epoch }));
            }
            read_answer(answer, part.records.len())
        });
        (answers.collect(), hints)
    }

    /// The same answer for every part.
    pub fn answer_all(&self, answer: Result<Written>) -> Vec<Answer> {
        vec![answer.map_err(Rejection::from); self.parts.len()]
    }
}

fn read_answer(answer: &PartitionProduceResponse, count: usize) -> Answer {
    let known = |number: i64| (number >= 0).then_some(number);
    let code = match wire::check(answer.error_code) {
        Ok(()) | Err(ResponseError::DuplicateSequenceNumber) => {
            let (offset, append_time) = (answer.base_offset, answer.log_append_time_ms);
            return Ok(Written { offset: known(offset), append_time: known(append_time) });
        }
        Err(code) => code,
    };
    let blamed = answer.record_errors.iter();
    let detail = blamed.clone().find_map(|it| it.batch_index_error_message.as_deref());
    Err(Rejection {
        error: Error::explained(code, detail.or(answer.error_message.as_deref())),
        culprits: blamed.map(|it| it.batch_index as usize).filter(|&it| it < count).collect(),
        log_start_known: answer.log_start_offset >= 0,
    })
}

/// Writes the fields whose encoding depends on the version.
struct Fields {
    bytes: BytesMut,
    flexible: bool,
}

impl Fields {
    fn string(&mut self, text: Option<&str>) {
        match self.flexible {
            true => self.varint(text.map_or(0, |text| text.len() + 1)),
            false => self.bytes.put_i16(text.map_or(-1, |text| text.len() as i16)),
        }
        self.bytes.put_slice(text.unwrap_or_default().as_bytes());
    }

    fn length(&mut self, length: usize) {
        match self.flexible {
            true => self.varint(length + 1),
            false => self.bytes.put_i32(length as i32),
        }
    }

    fn end_struct(&mut self) {
        if self.flexible {
            // The count of tagged fields.
            self.varint(0);
        }
    }

    fn varint(&mut self, mut number: usize) {
        while number >= 0x80 {
            self.bytes.put_u8(number as u8 | 0x80);
            number >>= 7;
        }
        self.bytes.put_u8(number as u8);
    }
}
