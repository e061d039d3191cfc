//! A scheduler's access to one partition's queue.

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use kafka_core::consumer::{Acked, Parcels, Queue, SharedQueue, Taken};
use kafka_core::{Offset, TopicPartition};
use once_cell::sync::Lazy;

use super::Fetcher;

/// Small enough to be an immediate term, which costs nothing to copy with each record.
pub type PortId = u64;

/// Starts at random, so that a record from another node or an earlier run names no port of ours.
static NEXT_ID: Lazy<AtomicU64> = Lazy::new(|| AtomicU64::new(fastrand::u64(..1 << 58)));

/// A seek or a new assignment opens a new port, and so voids all that came through the old one.
pub struct Port {
    pub id: PortId,
    pub partition: TopicPartition,
    pub parcels: Parcels,
    queue: SharedQueue,
    fetcher: Fetcher,
}

impl Port {
    pub(super) fn new(partition: TopicPartition, queue: SharedQueue, fetcher: Fetcher) -> Self {
        Self {
            id: NEXT_ID.fetch_add(1, Relaxed),
            partition,
            parcels: Parcels::default(),
            queue,
            fetcher,
        }
    }

    /// Hands the next records to `consume`, outside the lock. See [`Queue::take`].
    pub fn take<T>(&self, most: usize, heaviest: usize, consume: impl FnOnce(Taken) -> T) -> T {
        let mut queue = self.queue.lock();
        let (taken, signal) = (queue.take(most, heaviest, Instant::now()), queue.poll_signal());
        drop(queue);
        let result = consume(taken);
        // Only now is the chunk's memory free for the fetcher to use.
        self.signal_if(signal);
        result
    }

    /// Returns whether there is something to take already, so that the caller must ring.
    pub fn listen(&self) -> bool {
        self.change(Queue::listen).1
    }

    /// Also returns whether the caller must ring.
    pub fn ack(&self, offsets: RangeInclusive<Offset>) -> (Acked, bool) {
        self.change(|queue| queue.ack(offsets))
    }

    pub fn await_ack(&self, offset: Offset) {
        self.queue.lock().await_ack(offset);
    }

    pub fn redeliver(&self, age: Duration) -> usize {
        self.change(|queue| queue.redeliver(age, Instant::now())).0
    }

    pub fn retry(&self, offset: Offset) {
        self.change(|queue| queue.retry(offset));
    }

    pub fn outstanding(&self) -> (usize, Option<Offset>) {
        self.queue.lock().outstanding()
    }

    /// How long the first unacked record has been out.
    pub fn age(&self) -> Duration {
        self.queue.lock().oldest().map_or(Duration::ZERO, |at| at.elapsed())
    }

    fn change<T>(&self, change: impl FnOnce(&mut Queue) -> T) -> (T, bool) {
        let mut queue = self.queue.lock();
        let (result, ring, signal) = (change(&mut queue), queue.poll_ring(), queue.poll_signal());
        drop(queue);
        self.signal_if(signal);
        (result, ring)
    }

    fn signal_if(&self, signal: bool) {
        if signal {
            self.fetcher.signal(self.partition.clone());
        }
    }
}
