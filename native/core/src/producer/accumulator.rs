//! The buffer between the threads that send records and the task that writes them.

use std::collections::BTreeMap;
use std::mem::take;
use std::time::Instant;

use kafka_protocol::ResponseError;
use parking_lot::{Mutex, MutexGuard};

use super::batch::{Batch, OpenBatch, Outcome, Receipts};
use super::queues::{BATCH_OVERHEAD, Opened, Queues, UNROUTED};
use crate::cluster::TopicInfo;
use crate::config::ProducerConfig;
use crate::records::{BatchWriter, HEADER_BYTES, NewRecord};
use crate::{Error, Pool, Reason, Topic, TopicPartition};

/// A record that takes more than this is copied outside the lock, into a batch of its own.
pub const LARGE_RECORD_BYTES: usize = 128 * 1024;

/// Enough spare buffers for all that is in flight to a few brokers.
const SPARE_BYTES: usize = 16 << 20;

/// A record on its way in.
#[derive(Clone, Copy, Debug)]
pub struct Submission<'a> {
    topic: &'a str,
    partition: Option<i32>,
    record: NewRecord<'a>,
    size: usize,
    receipt_size: usize,
}

impl<'a> Submission<'a> {
    /// `receipt_size` is the memory that the record's receipt takes.
    #[inline]
    pub fn new(
        topic: &'a str,
        partition: Option<i32>,
        record: NewRecord<'a>,
        receipt_size: usize,
    ) -> Self {
        Self { topic, partition, record, size: record.size(), receipt_size }
    }

    /// What it counts against the buffer's limit.
    #[inline]
    pub fn charge(&self) -> usize {
        self.size.saturating_add(self.receipt_size)
    }
}

/// The record will get an outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Accepted {
    /// Whether the sender must be polled before the deadline that it gave.
    pub wake: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refused {
    /// There is no room for now.
    Full,
    /// The whole buffer could not hold it.
    LargerThanBuffer,
    Closed,
}

/// Every method holds the lock for a short time that does not grow with the backlog.
pub struct Accumulator<R> {
    config: ProducerConfig,
    state: Mutex<State<R>>,
}

struct State<R> {
    topics: BTreeMap<Box<str>, Queues<R>>,
    pool: Pool,
    ledger: Ledger,
    rejected: Vec<Outcome<R>>,
    polled: Option<Instant>,
    flushed: Option<Instant>,
    closed: bool,
}

/// What changes when a batch is opened.
#[derive(Default)]
struct Ledger {
    used: usize,
    /// Partitions whose queues were empty at the last poll.
    stirred: Vec<TopicPartition>,
    /// When the first of their batches has lingered enough.
    due: Option<Instant>,
    /// When the sender polls next by itself.
    alarm: Option<Instant>,
}

/// What happened since the sender last looked.
pub(super) struct News<R> {
    pub stirred: Vec<TopicPartition>,
    pub rejected: Vec<Outcome<R>>,
    pub closed: bool,
}

/// A queue's oldest batch.
#[derive(Clone, Copy)]
pub(super) struct Front {
    pub created: Instant,
    /// Whether it should go without lingering.
    pub urgent: bool,
}

impl<R: Receipts> Accumulator<R> {
    pub fn new(config: ProducerConfig) -> Self {
        let state = State {
            topics: BTreeMap::new(),
            pool: Pool::keeping(SPARE_BYTES),
            ledger: Ledger::default(),
            rejected: Vec::new(),
            polled: None,
            flushed: None,
            closed: false,
        };
        Self { config, state: Mutex::new(state) }
    }

    pub fn config(&self) -> &ProducerConfig {
        &self.config
    }

    /// Copies a record in. `receipt` adds its receipt, and `now` is read only for a new batch.
    #[inline]
    pub fn append(
        &self,
        submission: &Submission,
        now: impl FnOnce() -> Instant,
        receipt: impl FnOnce(&mut R),
    ) -> Result<Accepted, Refused> {
        let Submission { topic, partition, ref record, size, .. } = *submission;
        let charge = submission.charge();
        if HEADER_BYTES + size > self.config.max_request_size {
            return self.reject(submission, receipt);
        }
        if charge > LARGE_RECORD_BYTES {
            return self.append_large(submission, charge, now(), receipt);
        }
        let State { topics, pool, ledger, polled, .. } = &mut *self.reserve(charge)?;
        let queues = match topics.get_mut(topic) {
            Some(queues) => queues,
            None => self.queues(topics, topic),
        };
        let partition = queues.admit(partition, record.key, size, &self.config);
        let fill = |batch: &mut OpenBatch<R>| batch.push(record, charge, receipt);
        let opened = queues.append(partition, size, pool, *polled, now, fill);
        Ok(Accepted { wake: opened.is_some_and(|opened| ledger.open(opened, &self.config)) })
    }

    /// Gives back the space of an [`Outcome`].
    pub fn release(&self, charge: usize) {
        let used = &mut self.state.lock().ledger.used;
        *used = used.saturating_sub(charge);
    }

    /// The bytes that count against the limit.
    pub fn used(&self) -> usize {
        self.state.lock().ledger.used
    }

    /// Ends the lingering of all that was appended until `now`.
    pub fn flush(&self, now: Instant) {
        let flushed = &mut self.state.lock().flushed;
        *flushed = Some(now).max(*flushed);
    }

    /// Refuses all further records, and ends the lingering of the others.
    pub fn close(&self) {
        self.state.lock().closed = true;
    }

    #[cold]
    fn append_large(
        &self,
        submission: &Submission,
        charge: usize,
        now: Instant,
        receipt: impl FnOnce(&mut R),
    ) -> Result<Accepted, Refused> {
        let (record, size) = (&submission.record, submission.size);
        let pool = self.reserve(charge)?.pool.clone();
        let mut batch = OpenBatch::new(BatchWriter::in_buffer(pool.buffer(size)), now);
        batch.push(record, charge, receipt);

        let State { topics, ledger, .. } = &mut *self.reserve(0)?;
        let queues = self.queues(topics, submission.topic);
        let partition = queues.admit(submission.partition, record.key, size, &self.config);
        ledger.open(queues.push(partition, batch), &self.config);
        Ok(Accepted { wake: true })
    }

    #[cold]
    fn reject(
        &self,
        submission: &Submission,
        receipt: impl FnOnce(&mut R),
    ) -> Result<Accepted, Refused> {
        let (size, limit) = (HEADER_BYTES + submission.size, self.config.max_request_size);
        let message = format!("the record takes {size} bytes, but max.request.size is {limit}");
        let mut outcome = Outcome {
            partition: TopicPartition::new(submission.topic, UNROUTED),
            receipts: R::default(),
            charge: submission.receipt_size,
            result: Err(Error::new(Reason::Broker(ResponseError::MessageTooLarge), message)),
        };
        receipt(&mut outcome.receipts);
        let mut state = self.reserve(outcome.charge)?;
        outcome.charge += BATCH_OVERHEAD;
        state.ledger.used += BATCH_OVERHEAD;
        state.rejected.push(outcome);
        Ok(Accepted { wake: true })
    }

    #[inline]
    fn reserve(&self, charge: usize) -> Result<MutexGuard<'_, State<R>>, Refused> {
        let mut state = self.state.lock();
        if state.closed {
            Err(Refused::Closed)
        } else if charge > self.config.buffer_size {
            Err(Refused::LargerThanBuffer)
        } else if charge > self.config.buffer_size.saturating_sub(state.ledger.used) {
            Err(Refused::Full)
        } else {
            state.ledger.used += charge;
            Ok(state)
        }
    }

    fn queues<'a>(
        &self,
        topics: &'a mut BTreeMap<Box<str>, Queues<R>>,
        topic: &str,
    ) -> &'a mut Queues<R> {
        topics.entry(topic.into()).or_insert_with(|| Queues::new(topic.into(), &self.config))
    }
}

/// The sender's side.
impl<R: Receipts> Accumulator<R> {
    pub(super) fn news(&self, now: Instant) -> News<R> {
        let State { ledger, rejected, polled, closed, .. } = &mut *self.state.lock();
        (ledger.due, *polled) = (None, Some(now));
        News { stirred: take(&mut ledger.stirred), rejected: take(rejected), closed: *closed }
    }

    /// When to poll next, given the sender's own deadline. No append before then asks for a wake-up
    /// unless it needs an earlier one.
    pub(super) fn set_alarm(&self, deadline: Option<Instant>) -> Option<Instant> {
        let ledger = &mut self.state.lock().ledger;
        ledger.alarm = deadline.into_iter().chain(ledger.due).min();
        ledger.alarm
    }

    pub(super) fn front(&self, partition: &TopicPartition) -> Option<Front> {
        let state = self.state.lock();
        let queues = state.topics.get(partition.topic.as_str())?;
        let (&Batch { created, .. }, full) = queues.front(partition.partition)?;
        Some(Front { created, urgent: full || state.closed || Some(created) <= state.flushed })
    }

    /// The oldest batch, if it takes at most `room` bytes.
    pub(super) fn take(&self, partition: &TopicPartition, room: usize) -> Option<Batch<R>> {
        let batch = self.with_topic(&partition.topic, |queues| {
            queues.front(partition.partition).filter(|(it, _)| it.records.size() <= room)?;
            let batch = queues.pop(partition.partition)?;
            if partition.partition == UNROUTED {
                queues.requested.drain(..batch.records.len());
            }
            Some(batch)
        });
        batch?.map(OpenBatch::close)
    }

    pub(super) fn update(&self, topic: &Topic, info: &TopicInfo) {
        self.with_topic(topic, |queues| queues.partitioner.update(info));
    }

    /// Deals one unrouted batch out to its partitions. Call it only after [`Accumulator::update`].
    pub(super) fn route(&self, topic: &Topic) {
        let State { topics, pool, ledger, .. } = &mut *self.state.lock();
        let Some(queues) = topics.get_mut(topic.as_str()) else { return };
        let Some(batch) = queues.pop(UNROUTED) else { return };
        let next = |queues: &mut Queues<R>, record: &NewRecord| {
            let requested = queues.requested.pop_front().flatten();
            requested.unwrap_or_else(|| queues.choose(record.key, record.size(), &self.config))
        };
        if batch.records.len() == 1 && batch.charge > LARGE_RECORD_BYTES {
            let mut partition = UNROUTED;
            batch.records.each(|record| partition = next(queues, record));
            ledger.open(queues.push(partition, batch), &self.config);
        } else {
            let (sent, batch) = (batch.created, batch.close());
            batch.each(|index, record, share| {
                let copy = |receipts: &mut R| receipts.copy_from(&batch.receipts, index);
                let fill = |open: &mut OpenBatch<R>| open.push(record, share, copy);
                let partition = next(queues, record);
                let opened =
                    queues.append(partition, record.size(), pool, Some(sent), || sent, fill);
                if let Some(opened) = opened {
                    ledger.open(opened, &self.config);
                }
            });
        }
        queues.routed = queues.requested.is_empty();
        if queues.routed {
            queues.requested = Default::default();
        }
    }

    /// Keeps the topic's future batches under a size that its broker refused.
    pub(super) fn shrink_batches(&self, topic: &Topic, refused: usize) {
        self.with_topic(topic, |queues| queues.batch_size = queues.batch_size.min(refused / 2));
    }

    /// Returns false, and keeps the topic, if it has records.
    pub(super) fn forget(&self, topic: &Topic) -> bool {
        let topics = &mut self.state.lock().topics;
        let empty = topics.get(topic.as_str()).is_none_or(Queues::is_empty);
        if empty {
            topics.remove(topic.as_str());
        }
        empty
    }

    pub(super) fn is_empty(&self) -> bool {
        self.state.lock().topics.values().all(Queues::is_empty)
    }

    pub(super) fn pool(&self) -> Pool {
        self.state.lock().pool.clone()
    }

    /// Closes, and fails every record. Callers may hold on to `self`, so nothing large stays.
    pub(super) fn abandon(&self, error: &Error) -> Vec<Outcome<R>> {
        let mut state = self.state.lock();
        state.closed = true;
        let (topics, mut outcomes) = (take(&mut state.topics), take(&mut state.rejected));
        let _pool = take(&mut state.pool);
        drop(state);
        let batches = topics.into_values().flat_map(Queues::into_batches);
        outcomes.extend(batches.map(|(place, batch)| batch.end(&place, Err(error.clone()))));
        outcomes
    }

    fn with_topic<T>(&self, topic: &Topic, work: impl FnOnce(&mut Queues<R>) -> T) -> Option<T> {
        self.state.lock().topics.get_mut(topic.as_str()).map(work)
    }
}

impl Ledger {
    /// Returns whether the sender needs waking.
    fn open(&mut self, opened: Opened, config: &ProducerConfig) -> bool {
        self.used += BATCH_OVERHEAD;
        if opened.ahead > 0 {
            // The batch before it has just become full. A longer queue waits for its broker.
            return opened.ahead == 1;
        }
        let unrouted = opened.partition.partition == UNROUTED;
        let due = if unrouted { opened.created } else { opened.created + config.linger };
        self.stirred.push(opened.partition);
        self.due = self.due.into_iter().chain([due]).min();
        let late = self.alarm.is_none_or(|alarm| alarm > due);
        if late {
            self.alarm = Some(due);
        }
        late
    }
}
