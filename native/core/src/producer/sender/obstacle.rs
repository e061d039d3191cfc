//! What keeps a partition's records waiting, and for how long they put up with it.

use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;

use crate::cluster::Metadata;
use crate::config::ProducerConfig;
use crate::producer::lane::Route;
use crate::wire::Recovery;
use crate::{Error, Reason, TopicPartition};

#[derive(Clone, Copy, Debug)]
pub enum Obstacle {
    /// The leader is known, so it is down, slow or refusing.
    Broker,
    NoMetadata,
    NoLeader,
    NoTopic,
    NoPartition,
    /// The topic's name is invalid, or we may not see it.
    Forbidden(ResponseError),
}

pub fn route(metadata: &Metadata, partition: &TopicPartition) -> Result<Route, Obstacle> {
    let topic = metadata.topic(&partition.topic);
    if let Some((topic, leader)) = topic.zip(metadata.leader(partition)) {
        return Ok(Route { node: leader.node, topic_id: topic.id });
    }
    Err(match metadata.topic_error(&partition.topic) {
        Some(code) if Recovery::from(code) == Recovery::GiveUp => Obstacle::Forbidden(code),
        Some(_) if !metadata.has_seen(&partition.topic) => Obstacle::NoTopic,
        None if topic.is_none() => Obstacle::NoMetadata,
        None if metadata.partition(partition).is_none() => Obstacle::NoPartition,
        _ => Obstacle::NoLeader,
    })
}

impl Obstacle {
    pub fn is_absence(self) -> bool {
        matches!(self, Self::NoTopic | Self::NoPartition)
    }

    /// How old a record may get. The wait for a topic starts when it is found missing, so that an
    /// outage before then does not use up the time that its creation takes.
    pub fn patience(
        self,
        created: Instant,
        missing_since: Option<Instant>,
        config: &ProducerConfig,
    ) -> Duration {
        match (self, missing_since) {
            (Self::Forbidden(_), _) => Duration::ZERO,
            (_, Some(since)) => {
                let before = since.saturating_duration_since(created);
                (before + config.missing_topic_wait()).min(config.delivery_timeout)
            }
            (_, None) => config.delivery_timeout,
        }
    }

    /// The error for a record that ran out of patience. `trouble` is why the last send failed.
    pub fn error(self, trouble: Option<&Error>, waited: Duration) -> Error {
        let cause = match self {
            Self::Forbidden(code) => return code.into(),
            Self::Broker => trouble.map_or("the leader did not answer", |error| &error.message),
            Self::NoMetadata => "no broker answered",
            Self::NoLeader => "the partition has no leader",
            Self::NoTopic => "the topic does not exist",
            Self::NoPartition => "the topic has no such partition",
        };
        Error::new(Reason::Timeout, format!("timed out after {} ms: {cause}", waited.as_millis()))
    }
}

impl ProducerConfig {
    /// How long to wait for a topic or partition to come into being. Java waits `max.block.ms`,
    /// which programs that must not block set too low for a topic to be created.
    pub fn missing_topic_wait(&self) -> Duration {
        self.max_block.max(Duration::from_secs(5)).min(self.delivery_timeout)
    }
}
