//! Which partitions a consumer with no group reads, as topics and subscriptions change.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use super::{Start, Subscriptions};
use crate::cluster::{Metadata, OffsetQuery};
use crate::{Topic, TopicPartition};

/// A topic that was just created takes a moment to reach every broker. The first assignment waits
/// this long for it, so that one message covers all that the consumer starts with.
const GRACE: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Anonymous {
    exclude_internal: bool,
    state: State,
    owned: BTreeSet<TopicPartition>,
    draining: BTreeSet<TopicPartition>,
    /// How many partitions each topic had when we first subscribed to it.
    first_seen: BTreeMap<Topic, usize>,
    /// The pattern whose existing topics have been seen. Any other match was created since.
    searched: Option<String>,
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
        let (owned, draining, first_seen, searched) = Default::default();
        Self { exclude_internal, state: State::Connecting, owned, draining, first_seen, searched }
    }

    pub fn deadline(&self) -> Option<Instant> {
        if let State::Waiting { until } = self.state { Some(until) } else { None }
    }

    pub fn drained(&mut self, partitions: &[TopicPartition]) {
        partitions.iter().for_each(|partition| _ = self.draining.remove(partition));
    }

    pub fn update(
        &mut self,
        subscriptions: &Subscriptions,
        metadata: &Metadata,
        now: Instant,
    ) -> Change {
        let complete = subscriptions.named().all(|topic| metadata.topic(topic).is_some());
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

        let removed: Vec<_> =
            self.owned.extract_if(.., |it| subscriptions.start(it).is_none()).collect();
        self.draining.extend(removed.iter().cloned());

        let topics = subscriptions.topics(metadata, self.exclude_internal);
        self.first_seen.retain(|topic, _| topics.contains(topic));
        let searched = self.searched.as_deref() == subscriptions.pattern();
        self.searched = subscriptions.pattern().filter(|_| metadata.covers_all).map(str::to_owned);
        let mut added = Vec::new();
        for topic in topics {
            let count = metadata.topic(&topic).map(|info| info.partitions.len());
            let Some(count) = count.or(metadata.topic_error(&topic).map(|_| 0)) else { continue };
            let created = searched && subscriptions.matches(&topic);
            let first_seen =
                *self.first_seen.entry(topic.clone()).or_insert(if created { 0 } else { count });
            for index in 0..count {
                let partition = topic.partition(index as i32);
                let Some(start) = subscriptions.start(&partition) else { continue };
                if !self.draining.contains(&partition) && self.owned.insert(partition.clone()) {
                    added.push((
                        partition,
                        if index < first_seen { start } else { of_newcomer(start) },
                    ));
                }
            }
        }
        Change { removed, added, first }
    }
}

/// All of a partition that appeared while we ran is new to us, though we notice it late.
fn of_newcomer(start: Start) -> Start {
    match start {
        Start::Query(OffsetQuery::Timestamp(_)) => start,
        _ => Start::Query(OffsetQuery::Earliest),
    }
}
