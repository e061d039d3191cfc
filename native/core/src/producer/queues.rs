//! One topic's batches that have not been sent yet.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use super::batch::{OpenBatch, Receipts};
use super::partitioner::Partitioner;
use super::submission::LARGE_BYTES;
use crate::config::ProducerConfig;
use crate::records::{BatchWriter, NewRecord};
use crate::{Pool, Topic, TopicPartition};

/// The queue for records that were sent before their topic's partitions were known.
pub const UNROUTED: i32 = -1;

/// Small, because senders wait while one such batch is dealt out to its partitions.
const UNROUTED_BATCH_BYTES: usize = 32 * 1024;

/// The largest batch that a scheduler may move to a larger buffer. It is the default `batch.size`.
const MOVABLE_BYTES: usize = 256 * 1024;

/// About what a batch takes besides its records: mostly the VM's environment for its callbacks.
pub const BATCH_OVERHEAD: usize = 3 * 1024;

/// For how long a batch takes records. It expires as a whole, so without a limit an outage would
/// fail records that had only just been sent.
pub fn open_for(config: &ProducerConfig) -> Duration {
    (config.delivery_timeout / 32).max(config.linger).max(Duration::from_millis(1))
}

pub struct Queues<R> {
    topic: Topic,
    open_for: Duration,
    pub partitioner: Partitioner,
    pub batch_size: usize,
    /// Once true, no record waits in the unrouted queue, so a new one overtakes none.
    routed: bool,
    queues: BTreeMap<i32, Queue<R>>,
}

struct Queue<R> {
    /// Only the last one takes records.
    batches: VecDeque<OpenBatch<R>>,
    /// The size of the last batch taken, which the next is likely to reach.
    last_size: usize,
}

/// A batch that was added to a queue.
pub struct Opened {
    pub partition: TopicPartition,
    pub created: Instant,
    /// How many were there before it.
    pub ahead: usize,
}

/// A queue's oldest batch.
#[derive(Clone, Copy)]
pub struct Front {
    pub created: Instant,
    pub size: usize,
    pub full: bool,
}

impl<R: Receipts> Queues<R> {
    pub fn new(topic: Topic, config: &ProducerConfig) -> Self {
        Self {
            topic,
            open_for: open_for(config),
            partitioner: Partitioner::default(),
            batch_size: config.batch_size.min(config.max_request_size),
            routed: false,
            queues: BTreeMap::new(),
        }
    }

    /// The queue for a new record of this size.
    #[inline]
    pub fn place(
        &mut self,
        requested: Option<i32>,
        key: Option<&[u8]>,
        size: usize,
        config: &ProducerConfig,
    ) -> i32 {
        if self.routed { self.choose(requested, key, size, config) } else { UNROUTED }
    }

    #[inline]
    fn choose(
        &mut self,
        requested: Option<i32>,
        key: Option<&[u8]>,
        size: usize,
        config: &ProducerConfig,
    ) -> i32 {
        let backlog = |partition| self.queues.get(&partition).map_or(0, |it| it.batches.len());
        requested.unwrap_or_else(|| self.partitioner.choose(key, size, config, backlog))
    }

    /// Whether a record of this size may move a batch that is too large to copy quickly.
    #[inline]
    pub fn grows_slowly(&self, partition: i32, size: usize) -> bool {
        let last = || self.queues.get(&partition)?.batches.back();
        // Its receipts move when their count doubles.
        let moves = |it: &BatchWriter| !it.has_capacity(size) || it.len().is_power_of_two();
        self.batch_size > MOVABLE_BYTES
            && last().is_some_and(|it| it.records.size() > MOVABLE_BYTES && moves(&it.records))
    }

    /// Lets `fill` add a record of this size to the partition's last batch, or to a new one.
    /// Batches age by `lately`, which spares reading the clock for each record.
    #[inline]
    pub fn append(
        &mut self,
        partition: i32,
        size: usize,
        pool: &Pool,
        lately: Option<Instant>,
        now: impl FnOnce() -> Instant,
        fill: impl FnOnce(&mut OpenBatch<R>),
    ) -> Option<Opened> {
        let mut expected = 0;
        if let Some(queue) = self.queues.get_mut(&partition) {
            expected = queue.last_size;
            if let Some(last) = queue.batches.back_mut() {
                let crowded = partition == UNROUTED && last.charge > UNROUTED_BATCH_BYTES;
                let old = lately > Some(last.created + self.open_for);
                if !(crowded || old) && last.records.has_room(size, self.batch_size) {
                    fill(last);
                    return None;
                }
                expected = last.records.size();
            }
        }
        let buffer = pool.buffer_untrimmed(expected.min(self.batch_size).max(size));
        let mut batch = OpenBatch::new(BatchWriter::in_buffer(buffer), now());
        fill(&mut batch);
        Some(self.push(partition, batch))
    }

    pub fn push(&mut self, partition: i32, mut batch: OpenBatch<R>) -> Opened {
        let empty = || Queue { batches: VecDeque::new(), last_size: 0 };
        let batches = &mut self.queues.entry(partition).or_insert_with(empty).batches;
        let (created, ahead) = (batch.created, batches.len());
        batch.charge += BATCH_OVERHEAD;
        batches.push_back(batch);
        Opened { partition: self.topic.partition(partition), created, ahead }
    }

    /// Deals the oldest unrouted batch out to its partitions.
    pub fn route(&mut self, pool: &Pool, config: &ProducerConfig) -> Vec<Opened> {
        let Some(mut batch) = self.pop(UNROUTED) else { return Vec::new() };
        self.routed = self.front(UNROUTED).is_none();
        let requested = std::mem::take(&mut batch.requested);
        let choose = |queues: &mut Self, index: usize, record: &NewRecord| {
            queues.choose(requested[index], record.key, record.size(), config)
        };
        if batch.records.len() == 1 && batch.charge > LARGE_BYTES {
            let mut partition = UNROUTED;
            batch.records.each(|record| partition = choose(self, 0, record));
            return vec![self.push(partition, batch)];
        }
        let (sent, batch, mut opened) = (batch.created, batch.close(), Vec::new());
        batch.each(|index, record, share| {
            let copy = |receipts: &mut R| receipts.copy_from(&batch.receipts, index);
            let fill = |open: &mut OpenBatch<R>| open.push(record, share, copy);
            let partition = choose(self, index, record);
            opened.extend(self.append(partition, record.size(), pool, Some(sent), || sent, fill));
        });
        opened
    }

    pub fn front(&self, partition: i32) -> Option<Front> {
        let batches = &self.queues.get(&partition)?.batches;
        let (created, size) = batches.front().map(|it| (it.created, it.records.size()))?;
        Some(Front { created, size, full: batches.len() > 1 || size >= self.batch_size })
    }

    pub fn pop(&mut self, partition: i32) -> Option<OpenBatch<R>> {
        let queue = self.queues.get_mut(&partition)?;
        let batch = queue.batches.pop_front()?;
        queue.last_size = batch.records.size();
        Some(batch)
    }

    pub fn is_empty(&self) -> bool {
        self.queues.values().all(|queue| queue.batches.is_empty())
    }

    pub fn into_batches(self) -> impl Iterator<Item = (TopicPartition, OpenBatch<R>)> {
        self.queues.into_iter().flat_map(move |(partition, queue)| {
            let partition = self.topic.partition(partition);
            queue.batches.into_iter().map(move |batch| (partition.clone(), batch))
        })
    }
}
