//! Reads what a Produce response says of each batch of its flight.

use std::collections::{BTreeSet, HashMap};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::ProduceResponse;
use kafka_protocol::messages::produce_response::PartitionProduceResponse;

use super::batch::Written;
use super::flight::Flight;
use crate::cluster::Hint;
use crate::{Error, Reason, Result, TopicId, TopicPartition, wire};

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
    /// An answer for each part, in order, and the news of leaders that came with them.
    pub fn read(&self, response: &ProduceResponse) -> (Vec<Answer>, Vec<Hint>) {
        // A response has either a topic's name or its id.
        let mut found = HashMap::new();
        for topic in &response.responses {
            for answer in &topic.partition_responses {
                found.insert((topic.name.as_str(), topic.topic_id, answer.index), answer);
            }
        }
        let brokers = response.node_endpoints.iter();
        let mut hints: Vec<_> =
            brokers.filter_map(|it| Hint::broker(it.node_id.0, &it.host, it.port)).collect();
        let answers = self.parts.iter().map(|part| {
            let TopicPartition { topic, partition } = &part.partition;
            let by_id = || found.get(&("", part.topic_id?, *partition));
            let Some(answer) =
                found.get(&(topic.as_str(), TopicId::nil(), *partition)).or_else(by_id)
            else {
                return Err(Error::new(Reason::Protocol, "a response left a partition out").into());
            };
            let leader = &answer.current_leader;
            hints.extend(Hint::leader(&part.partition, leader.leader_id.0, leader.leader_epoch));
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
