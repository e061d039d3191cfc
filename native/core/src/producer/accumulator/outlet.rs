//! The sender's side of the accumulator.

use std::mem::take;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use super::{Accumulator, State};
use crate::cluster::TopicInfo;
use crate::producer::batch::{Batch, OpenBatch, Outcome, Receipts};
use crate::producer::queues::{Front, Queues};
use crate::{Error, Pool, Topic, TopicPartition};

/// What happened since the sender last looked.
pub(crate) struct News<R> {
    pub stirred: Vec<TopicPartition>,
    pub rejected: Vec<Outcome<R>>,
    pub closed: bool,
}

impl<R: Receipts> Accumulator<R> {
    pub(crate) fn news(&self, now: Instant) -> News<R> {
        let State { alarm, rejected, .. } = &mut *self.state.lock();
        let closed = self.closed.load(Relaxed);
        News { stirred: alarm.poll(now), rejected: take(rejected), closed }
    }

    /// When to poll next, given the sender's own deadline. No append before then asks for a wake-up
    /// unless it needs an earlier one.
    pub(crate) fn set_alarm(&self, deadline: Option<Instant>) -> Option<Instant> {
        self.state.lock().alarm.set(deadline)
    }

    pub(crate) fn front(&self, partition: &TopicPartition) -> Option<Front> {
        self.with_topic(&partition.topic, |queues| queues.front(partition.partition))?
    }

    /// The oldest batch, if it takes at most `room` bytes.
    pub(crate) fn take(&self, partition: &TopicPartition, room: usize) -> Option<Batch<R>> {
        let batch = self.with_topic(&partition.topic, |queues| {
            queues.front(partition.partition).filter(|front| front.size <= room)?;
            queues.pop(partition.partition)
        });
        batch?.map(OpenBatch::close)
    }

    pub(crate) fn update(&self, topic: &Topic, info: &TopicInfo) {
        self.with_topic(topic, |queues| queues.partitioner.update(info));
    }

    /// Deals one unrouted batch out to its partitions. Call it only after [`Accumulator::update`].
    pub(crate) fn route(&self, topic: &Topic) {
        let State { topics, pool, alarm, .. } = &mut *self.state.lock();
        if let Some(queues) = topics.get_mut(topic.as_str()) {
            for opened in queues.route(pool, &self.config) {
                self.note(opened, alarm);
            }
        }
    }

    /// Keeps the topic's future batches under a size that its broker refused.
    pub(crate) fn shrink_batches(&self, topic: &Topic, refused: usize) {
        self.with_topic(topic, |queues| queues.batch_size = queues.batch_size.min(refused / 2));
    }

    /// Returns false, and keeps the topic, if it has records.
    pub(crate) fn forget(&self, topic: &Topic) -> bool {
        let topics = &mut self.state.lock().topics;
        let empty = topics.get(topic.as_str()).is_none_or(Queues::is_empty);
        if empty {
            topics.remove(topic.as_str());
        }
        empty
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.state.lock().topics.values().all(Queues::is_empty)
    }

    pub(crate) fn pool(&self) -> Pool {
        self.state.lock().pool.clone()
    }

    /// Closes, and fails every record. Callers may hold on to `self`, so nothing large stays.
    pub(crate) fn abandon(&self, error: &Error) -> Vec<Outcome<R>> {
        self.close();
        let mut state = self.state.lock();
        let (topics, mut outcomes) = (take(&mut state.topics), take(&mut state.rejected));
        let _pool = take(&mut state.pool);
        drop(state);
        let batches = topics.into_values().flat_map(Queues::into_batches);
        outcomes
            .extend(batches.map(|(place, batch)| batch.close().end(&place, Err(error.clone()))));
        outcomes
    }

    fn with_topic<T>(&self, topic: &Topic, work: impl FnOnce(&mut Queues<R>) -> T) -> Option<T> {
        self.state.lock().topics.get_mut(topic.as_str()).map(work)
    }
}
