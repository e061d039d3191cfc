//! Which partitions a consumer with no group reads, as topics and subscriptions change.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;

use super::{Start, Subscriptions};
use crate::cluster::Metadata;
use crate::{Topic, TopicPartition};

/// A topic that was just created takes a moment to reach every broker. The first assignment waits
/// this long for it, so that one message covers all that the consumer starts with.
const GRACE: Duration = Duration::from_secs(1);

/// A broker that lags answers as if a new topic had been deleted. Giving the topic up would lose our
/// place in it, so answers must have left it out for this long.
const DELETED_AFTER: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub struct Anonymous {
    exclude_internal: bool,
    state: State,
    owned: BTreeSet<TopicPartition>,
    draining: BTreeSet<TopicPartition>,
    /// How many partitions each topic was last seen to have. Any more are new.
    seen: BTreeMap<Topic, usize>,
    /// The pattern whose existing topics have been seen. Any other match was created since.
    searched: Option<String>,
    /// Since when each topic that we read by a pattern has been missing.
    missing: BTreeMap<Topic, Instant>,
}

#[derive(Clone, Copy, Debug)]
enum State {
    Connecting,
    Waiting { until: Instant },
    Started,
}

#[derive(Debug, Default)]
pub struct Change {
    /// To be drained. Call [`Anonymous::drained`] afterwards.
    pub removed: Vec<TopicPartition>,
    pub added: Vec<(TopicPartition, Start)>,
    /// These are the partitions that the consumer starts with.
    pub first: bool,
}

impl Anonymous {
    pub fn new(exclude_internal: bool) -> Self {
        let (owned, draining, seen, searched, missing) = Default::default();
        Self {
            exclude_internal,
            state: State::Connecting,
            owned,
            draining,
            seen,
            searched,
            missing,
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        if let State::Waiting { until } = self.state { Some(until) } else { None }
    }

    pub fn drained(&mut self, partitions: &[TopicPartition]) {
        partitions.iter().for_each(|partition| _ = self.draining.remove(partition));
    }

    /// Notes that no broker answered, so that old metadata does not pass for proof of a deletion.
    pub fn refresh_failed(&mut self) {
        self.missing.clear();
    }

    pub fn update(
        &mut self,
        subscriptions: &Subscriptions,
        metadata: &Metadata,
        now: Instant,
    ) -> Change {
        let complete = subscriptions.named().all(|topic| metadata.topic(topic).is_some())
            && (metadata.covers_all || subscriptions.pattern().is_none());
        let first = match self.state {
            State::Connecting if metadata.brokers.is_empty() => return Change::default(),
            State::Connecting if !complete => {
                self.state = State::Waiting { until: now + GRACE };
                return Change::default();
            }
            State::Waiting { until } if !complete && now < until => return Change::default(),
            State::Connecting | State::Waiting { .. } => true,
            State::Started => false,
        };
        self.state = State::Started;

        let deleted = self.deleted(subscriptions, metadata, now);
        let unwanted = |it: &TopicPartition| {
            let shrunk = metadata.topic(&it.topic).is_some() && metadata.partition(it).is_none();
            shrunk || deleted.contains(&it.topic) || subscriptions.start(it).is_none()
        };
        let removed: Vec<_> = self.owned.extract_if(.., unwanted).collect();
        self.draining.extend(removed.iter().cloned());

        let topics = subscriptions.topics(metadata, self.exclude_internal);
        self.seen.retain(|topic, _| topics.contains(topic));
        let searched = self.searched.as_deref() == subscriptions.pattern();
        self.searched = subscriptions.pattern().filter(|_| metadata.covers_all).map(str::to_owned);
        let mut added = Vec::new();
        for topic in topics {
            let Some(count) = metadata.existing_partitions(&topic) else { continue };
            let created = searched && subscriptions.matches(&topic);
            let seen = self.seen.entry(topic.clone()).or_insert(if created { 0 } else { count });
            let known = count.min(*seen);
            // A newcomer that has to wait for its namesake's drain is still one afterwards.
            let waiting = self.draining.iter().any(|it| it.topic == topic);
            *seen = if waiting { known } else { count };
            for index in 0..count {
                let partition = topic.partition(index as i32);
                let Some(start) = subscriptions.start(&partition) else { continue };
                if !self.draining.contains(&partition) && self.owned.insert(partition.clone()) {
                    let start = start.on(&partition, known);
                    added.push((partition, start));
                }
            }
        }
        Change { removed, added, first }
    }

    /// The topics to give up. One that was given by name is waited for instead.
    fn deleted(
        &mut self,
        subscriptions: &Subscriptions,
        metadata: &Metadata,
        now: Instant,
    ) -> BTreeSet<Topic> {
        let missing = self.owned.iter().map(|it| &it.topic).filter(|topic| {
            metadata.topic_error(topic) == Some(ResponseError::UnknownTopicOrPartition)
                && !subscriptions.names(topic)
        });
        let since = |topic| self.missing.get(topic).copied().unwrap_or(now);
        self.missing = missing.map(|topic| (topic.clone(), since(topic))).collect();
        // With no id, we could not tell its return from a new topic, whose start we would skip.
        let deleted = self.missing.extract_if(.., |topic, since| {
            *since + DELETED_AFTER <= now || metadata.last_id(topic).is_none()
        });
        deleted.map(|(topic, _)| topic).collect()
    }
}
