//! The topics that a member subscribes to, and which of their partitions are new.

use std::collections::{BTreeMap, BTreeSet};

use kafka_protocol::ResponseError;

use crate::cluster::{Metadata, OffsetQuery};
use crate::consumer::{Start, Subscriptions};
use crate::{Topic, TopicId, TopicPartition};

#[derive(Default)]
pub struct Topics {
    /// `None` until there is metadata to read them by.
    pub subscriptions: Option<Subscriptions>,
    /// Those named, and those that match a pattern.
    pub current: BTreeSet<Topic>,
    /// Each topic as it was when we subscribed. One that did not exist has no entry.
    original: BTreeMap<Topic, Original>,
}

struct Original {
    id: Option<TopicId>,
    partitions: usize,
}

impl Topics {
    pub fn subscribe(&mut self, to: Subscriptions, metadata: &Metadata, exclude_internal: bool) {
        let current = to.topics(metadata, exclude_internal);
        self.original.retain(|topic, _| current.contains(topic));
        for topic in current.difference(&self.current) {
            let original = match (metadata.topic(topic), metadata.topic_error(topic)) {
                (Some(info), _) => Original { id: info.id, partitions: info.partitions.len() },
                // It is hidden from us, and may be of any size.
                (_, Some(ResponseError::TopicAuthorizationFailed)) => {
                    Original { id: None, partitions: usize::MAX }
                }
                _ => continue,
            };
            self.original.insert(topic.clone(), original);
        }
        (self.subscriptions, self.current) = (Some(to), current);
    }

    pub fn update(&mut self, metadata: &Metadata, exclude_internal: bool) {
        if let Some(subscriptions) = &self.subscriptions {
            self.current = subscriptions.topics(metadata, exclude_internal);
        }
    }

    /// Where to start on a partition that has no commit. All that a new partition holds was
    /// written after we subscribed, so even `latest` must not skip it.
    pub fn start(&self, partition: &TopicPartition, metadata: &Metadata) -> Start {
        let id = metadata.topic(&partition.topic).and_then(|info| info.id);
        let existed = self.original.get(&partition.topic).is_some_and(|original| {
            let recreated = id.zip(original.id).is_some_and(|(now, then)| now != then);
            recreated || (partition.partition as usize) < original.partitions
        });
        if existed { Start::Policy } else { Start::Query(OffsetQuery::Earliest) }
    }
}
