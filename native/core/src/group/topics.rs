//! The topics that a member subscribes to, and which of their partitions are new.

use std::collections::{BTreeMap, BTreeSet};

use crate::cluster::Metadata;
use crate::consumer::{Start, Subscriptions};
use crate::{Topic, TopicId, TopicPartition};

#[derive(Default)]
pub struct Topics {
    /// `None` until there is metadata to read them by.
    pub subscriptions: Option<Subscriptions>,
    /// Those named, and those that match a pattern.
    pub current: BTreeSet<Topic>,
    /// Each topic as it was when we subscribed, or `None` while it has been hidden from us ever
    /// since. One that a pattern matched later has no entry.
    original: BTreeMap<Topic, Option<Original>>,
}

struct Original {
    id: Option<TopicId>,
    partitions: usize,
}

impl Topics {
    pub fn subscribe(&mut self, to: Subscriptions, metadata: &Metadata, exclude_internal: bool) {
        let wanted = to.topics(metadata, exclude_internal);
        self.original.retain(|topic, _| wanted.contains(topic));
        self.original.extend(wanted.difference(&self.current).map(|it| (it.clone(), None)));
        self.subscriptions = Some(to);
        self.update(metadata, exclude_internal);
    }

    pub fn update(&mut self, metadata: &Metadata, exclude_internal: bool) {
        if let Some(subscriptions) = &self.subscriptions {
            self.current = subscriptions.topics(metadata, exclude_internal);
        }
        for (topic, original) in self.original.iter_mut().filter(|(_, it)| it.is_none()) {
            let id = metadata.topic(topic).and_then(|info| info.id);
            *original =
                metadata.existing_partitions(topic).map(|partitions| Original { id, partitions });
        }
    }

    /// Where to start on a partition that has no commit.
    pub fn start(&self, partition: &TopicPartition, metadata: &Metadata) -> Start {
        match self.original.get(&partition.topic) {
            None => Start::Policy.on(partition, 0),
            Some(Some(it)) if !metadata.has_replaced(&partition.topic, it.id) => {
                Start::Policy.on(partition, it.partitions)
            }
            Some(_) => Start::Policy,
        }
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::ResponseError::{self, *};

    use super::*;
    use crate::cluster::OffsetQuery;
    use crate::cluster::testing::{TOPIC, interest, response, update};
    use crate::consumer::Subscription;

    const NEW: Start = Start::Query(OffsetQuery::Earliest);

    /// The starts on a topic that first answers with `error`, then has one partition, then two.
    fn starts(error: Option<ResponseError>, last_id: u128) -> [Start; 2] {
        let (mut topics, mut metadata) = (Topics::default(), Metadata::default());
        let mut first = response(1, &[(1, 0)]);
        first.topics[0].error_code = error.map_or(0, |it| it.code());
        metadata.update(&interest(), &first, 13).unwrap();
        let topic =
            Subscription::Topic { topic: TOPIC.into(), partition: None, start: Start::Policy };
        topics.subscribe(Subscriptions::new(vec![topic]).unwrap(), &metadata, true);
        for (id, leaders) in [(1, &[(1, 0)][..]), (last_id, &[(1, 0), (1, 0)])] {
            update(&mut metadata, id, leaders);
            topics.update(&metadata, true);
        }
        [0, 1].map(|number| topics.start(&TopicPartition::new(TOPIC, number), &metadata))
    }

    #[test]
    fn only_partitions_that_came_later_start_at_their_beginning() {
        assert_eq!(starts(None, 1), [Start::Policy, NEW]);
        assert_eq!(starts(Some(UnknownTopicOrPartition), 1), [NEW, NEW]);
        assert_eq!(starts(None, 2), [Start::Policy, Start::Policy]);
    }

    #[test]
    fn a_hidden_topic_counts_from_when_it_is_first_seen() {
        assert_eq!(starts(Some(TopicAuthorizationFailed), 1), [Start::Policy, NEW]);
    }
}
