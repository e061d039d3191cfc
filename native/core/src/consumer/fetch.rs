//! One Fetch request, from its plan to its partitions' answers.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic, ForgottenTopic};
use kafka_protocol::messages::fetch_response::{FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::{FetchRequest, FetchResponse};

use super::jobs::JobId;
use super::session::{Listing, Session};
use crate::cluster::NodeId;
use crate::config::ConsumerConfig;
use crate::{LeaderEpoch, Topic, TopicPartition, by_topic, wire};

const FIRST_VERSION_WITH_SESSIONS: i16 = 7;
const LAST_VERSION_WITH_NAMES: i16 = 12;

/// One of a broker's fetch sockets. A broker serves a socket's requests in turn, so a fetch that
/// waits for new records would hold up a backlog on the same socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lane {
    /// For partitions that are caught up. It waits long, in a session that makes them nearly free.
    Parked,
    /// For partitions with a backlog. Each fetch moves all their offsets, so it has no session.
    Quick(u8),
}

#[derive(Debug)]
pub struct Fetch {
    pub node: NodeId,
    pub lane: Lane,
    pub max_wait: Duration,
    pub(super) id: JobId,
    pub(super) max_bytes: usize,
    /// In the order in which the broker should fill the response.
    pub(super) partitions: Listing,
    pub(super) session: Option<Session>,
    pub(super) config: Arc<ConsumerConfig>,
}

impl Fetch {
    /// The request for a broker whose highest version is `highest`, and the version to send it as.
    pub fn request(&mut self, highest: i16) -> (i16, FetchRequest) {
        let has_ids = self.partitions.iter().all(|(_, wanted)| wanted.topic_id.is_some());
        let version = if has_ids { highest } else { highest.min(LAST_VERSION_WITH_NAMES) };
        let request = FetchRequest::default()
            .with_max_wait_ms(wire::millis(self.max_wait))
            .with_min_bytes(self.config.fetch_min_bytes)
            .with_max_bytes(self.max_bytes as i32)
            .with_isolation_level(self.config.read_committed.into())
            .with_rack_id(wire::text(&self.config.rack));

        self.session.take_if(|_| version < FIRST_VERSION_WITH_SESSIONS);
        let Some(session) = &mut self.session else {
            return (version, request.with_topics(listed(&self.partitions)));
        };
        let (changed, dropped) =
            session.changes(&self.partitions, version > LAST_VERSION_WITH_NAMES);
        let request = request
            .with_session_id(session.id)
            .with_session_epoch(session.epoch)
            .with_topics(listed(&changed))
            .with_forgotten_topics_data(forgotten(dropped));
        (version, request)
    }

    /// Names the partitions of a response, which from v13 on has only topic ids.
    pub(super) fn answers(&self, response: FetchResponse) -> Vec<(TopicPartition, PartitionData)> {
        let ids = self.partitions.chunk_by(|(a, _), (b, _)| a.topic == b.topic);
        let names: HashMap<_, _> = ids.map(|run| (run[0].1.topic_id, &run[0].0.topic)).collect();
        let name = |answer: &FetchableTopicResponse| match answer.topic_id.is_nil() {
            true => Some(Topic::from(&answer.topic)),
            false => names.get(&Some(answer.topic_id)).map(|&topic| topic.clone()),
        };
        let mut answers = Vec::new();
        for answer in response.responses {
            let Some(topic) = name(&answer) else { continue };
            let partitions = answer.partitions.into_iter();
            answers.extend(partitions.map(|data| (topic.partition(data.partition_index), data)));
        }
        answers
    }
}

/// Keeps the order, so a topic may appear more than once.
fn listed(partitions: &Listing) -> Vec<FetchTopic> {
    let runs = partitions.chunk_by(|(a, _), (b, _)| a.topic == b.topic);
    let topics = runs.map(|run| {
        let partitions = run.iter().map(|(partition, wanted)| {
            FetchPartition::default()
                .with_partition(partition.partition)
                .with_fetch_offset(wanted.offset)
                .with_current_leader_epoch(LeaderEpoch::to_wire(wanted.leader_epoch))
                .with_partition_max_bytes(wanted.max_bytes)
        });
        let (first, wanted) = &run[0];
        FetchTopic::default()
            .with_topic(first.topic.clone().into())
            .with_topic_id(wanted.topic_id.unwrap_or_default())
            .with_partitions(partitions.collect())
    });
    topics.collect()
}

fn forgotten(partitions: Listing) -> Vec<ForgottenTopic> {
    let entries =
        partitions.into_iter().map(|(it, wanted)| (it.topic, (it.partition, wanted.topic_id)));
    let topics = by_topic(entries).into_iter().map(|(topic, partitions)| {
        ForgottenTopic::default()
            .with_topic(topic.into())
            .with_topic_id(partitions[0].1.unwrap_or_default())
            .with_partitions(partitions.iter().map(|&(partition, _)| partition).collect())
    });
    topics.collect()
}
