//! The buffer between the threads that send records and the task that writes them.
//!
//! This file has the way in, and `outlet` the way out.

mod alarm;
mod outlet;
mod room;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use parking_lot::{Mutex, MutexGuard};

use self::alarm::Alarm;
use self::room::Room;
use super::batch::{OpenBatch, Outcome, Receipts};
use super::queues::{BATCH_OVERHEAD, Opened, Queues, UNROUTED};
use super::submission::{Accepted, LARGE_BYTES, Pace, Refused, Submission};
use crate::config::ProducerConfig;
use crate::records::{BatchWriter, HEADER_BYTES};
use crate::{Error, Pool, Reason, TopicPartition};

/// Enough spare buffers for all that is in flight to a few brokers.
const SPARE_BYTES: usize = 16 << 20;

/// What makes a large copy slow is fresh pages. A scheduler may copy this much into a used buffer.
const REUSED_BYTES: usize = 1 << 20;

/// A lock that is held for longer has a holder that the kernel set aside, maybe for milliseconds.
const QUICK_WAIT: Duration = Duration::from_micros(100);

/// Every method holds the lock for a short time that does not grow with the backlog.
pub struct Accumulator<R> {
    config: ProducerConfig,
    room: Room,
    /// Read under the lock, so no record gets in once the sender has seen it set.
    closed: AtomicBool,
    state: Mutex<State<R>>,
}

struct State<R> {
    topics: BTreeMap<Box<str>, Queues<R>>,
    pool: Pool,
    alarm: Alarm,
    rejected: Vec<Outcome<R>>,
}

impl<R: Receipts> Accumulator<R> {
    pub fn new(config: ProducerConfig) -> Self {
        let state = Mutex::new(State {
            topics: BTreeMap::new(),
            pool: Pool::keeping(SPARE_BYTES),
            alarm: Alarm::default(),
            rejected: Vec::new(),
        });
        Self { room: Room::new(config.buffer_size), closed: AtomicBool::new(false), config, state }
    }

    pub fn config(&self) -> &ProducerConfig {
        &self.config
    }

    /// Copies a record in. `receipt` adds its receipt, and `now` is read only for a new batch.
    #[inline]
    pub fn append(
        &self,
        submission: &Submission,
        pace: Pace,
        now: impl FnOnce() -> Instant,
        receipt: impl FnOnce(&mut R),
    ) -> Result<Accepted, Refused> {
        let Submission { topic, partition: requested, ref record, size, .. } = *submission;
        let charge = submission.charge();
        let oversized = HEADER_BYTES + size > self.config.max_request_size;
        match pace {
            Pace::Quick if oversized => return Err(Refused::Slow),
            Pace::Patient if oversized => return self.reject(submission, receipt),
            _ if charge > LARGE_BYTES => {
                return self.append_large(submission, pace, now(), receipt);
            }
            _ => {}
        }
        let State { topics, pool, alarm, .. } = &mut *self.enter(pace)?;
        self.room.reserve(charge)?;
        let queues = match topics.get_mut(topic) {
            Some(queues) => queues,
            None => self.queues(topics, topic),
        };
        let partition = queues.place(requested, record.key, size, &self.config);
        if pace == Pace::Quick && queues.grows_slowly(partition, size) {
            self.room.release(charge);
            return Err(Refused::Slow);
        }
        let fill = |batch: &mut OpenBatch<R>| {
            batch.push(record, charge, receipt);
            batch.requested.extend((partition == UNROUTED).then_some(requested));
        };
        let opened = queues.append(partition, size, pool, alarm.polled, now, fill);
        Ok(Accepted { wake: opened.is_some_and(|opened| self.note(opened, alarm)) })
    }

    /// Gives back the space of an [`Outcome`].
    pub fn release(&self, charge: usize) {
        self.room.release(charge);
    }

    /// The bytes that count against the limit.
    pub fn used(&self) -> usize {
        self.room.used()
    }

    /// Refuses all further records, and ends the lingering of the others.
    pub fn close(&self) {
        self.closed.store(true, Relaxed);
    }

    /// Copies the record outside the lock, into a batch of its own.
    #[cold]
    fn append_large(
        &self,
        submission: &Submission,
        pace: Pace,
        now: Instant,
        receipt: impl FnOnce(&mut R),
    ) -> Result<Accepted, Refused> {
        let Submission { topic, partition: requested, ref record, size, .. } = *submission;
        let (pool, charge) = (self.enter(pace)?.pool.clone(), submission.charge());
        self.room.reserve(charge)?;
        let give_back = |_: &Refused| self.room.release(charge);
        let buffer = match pace {
            Pace::Patient => Some(pool.buffer(size)),
            Pace::Quick if size > REUSED_BYTES || submission.receipt_size > LARGE_BYTES => None,
            Pace::Quick => pool.spare(size),
        };
        let buffer = buffer.ok_or(Refused::Slow).inspect_err(give_back)?;
        let mut batch = OpenBatch::new(BatchWriter::in_buffer(buffer), now);
        batch.push(record, charge, receipt);
        batch.requested.push(requested);

        let mut state = self.enter(pace).inspect_err(give_back)?;
        let State { topics, alarm, .. } = &mut *state;
        let queues = self.queues(topics, topic);
        let partition = queues.place(requested, record.key, size, &self.config);
        self.note(queues.push(partition, batch), alarm);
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
            charge: submission.receipt_size.saturating_add(BATCH_OVERHEAD),
            result: Err(Error::new(Reason::Broker(ResponseError::MessageTooLarge), message)),
        };
        receipt(&mut outcome.receipts);
        let mut state = self.enter(Pace::Patient)?;
        self.room.reserve(submission.receipt_size)?;
        self.room.occupy(BATCH_OVERHEAD);
        state.rejected.push(outcome);
        Ok(Accepted { wake: true })
    }

    /// Takes the lock for a new record.
    #[inline]
    fn enter(&self, pace: Pace) -> Result<MutexGuard<'_, State<R>>, Refused> {
        let state = match pace {
            Pace::Quick => self.state.try_lock_for(QUICK_WAIT).ok_or(Refused::Slow)?,
            Pace::Patient => self.state.lock(),
        };
        if self.closed.load(Relaxed) { Err(Refused::Closed) } else { Ok(state) }
    }

    /// Accounts for a new batch. Returns whether the sender needs waking.
    fn note(&self, opened: Opened, alarm: &mut Alarm) -> bool {
        self.room.occupy(BATCH_OVERHEAD);
        alarm.note(opened, self.config.linger)
    }

    fn queues<'a>(
        &self,
        topics: &'a mut BTreeMap<Box<str>, Queues<R>>,
        topic: &str,
    ) -> &'a mut Queues<R> {
        topics.entry(topic.into()).or_insert_with(|| Queues::new(topic.into(), &self.config))
    }
}
