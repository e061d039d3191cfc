//! One partition's batches from their first send to their outcome, in order and without duplicates.

use std::collections::{BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError::*;

use super::batch::{Batch, Outcome, Receipts, Written};
use super::flight::Part;
use super::response::{Answer, Rejection};
use super::sequences::{self, Identities};
use super::sockets::Socket;
use crate::cluster::NodeId;
use crate::config::ProducerConfig;
use crate::records::Sequence;
use crate::wire::Recovery;
use crate::{Error, Reason, Result, Retry, TopicId, TopicPartition};

/// A broker forgets a producer after a day by default, and then accepts any sequence number.
const PROOF_LASTS: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    pub node: NodeId,
    pub topic_id: Option<TopicId>,
}

pub struct Lane<R> {
    partition: TopicPartition,
    /// Settled batches stay until all before them are, so outcomes leave in order, and a retry is
    /// always among the five batches that the broker remembers.
    batches: VecDeque<Entry<R>>,
    /// Unanswered sends, including those of batches that have expired since.
    flying: usize,
    /// Where the last send went.
    socket: Option<Socket>,
    last_id: u64,
    next_sequence: Option<Sequence>,
    /// The numbering may have a gap, so it must start over.
    broken: bool,
    route: Option<Route>,
    /// When this leader last took a batch. Until it has, it might take one out of order.
    proven: Option<Instant>,
    retry: Retry,
    trouble: Option<Error>,
    missing_since: Option<Instant>,
}

struct Entry<R> {
    batch: Batch<R>,
    sequence: Option<Sequence>,
    state: State,
    retries: u32,
    /// It may be in the log under its sequence, so under another it could be there twice.
    in_doubt: bool,
}

enum State {
    Waiting,
    Flying { id: u64 },
    Settled(Result<Written>),
}

/// What a lane can send now.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Turn {
    Nothing,
    Retry,
    NewBatch,
}

/// What an answer led to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Sequel {
    Nothing,
    Retry,
    /// The broker found a batch of this size too large.
    Split(usize),
}

impl<R: Receipts> Lane<R> {
    pub fn new(partition: TopicPartition) -> Self {
        Self {
            partition,
            batches: VecDeque::new(),
            flying: 0,
            socket: None,
            last_id: 0,
            next_sequence: None,
            broken: false,
            route: None,
            proven: None,
            retry: Retry::default(),
            trouble: None,
            missing_since: None,
        }
    }

    pub fn follow(&mut self, route: Route) {
        if let Some(former) = self.route.replace(route).filter(|&former| former != route) {
            self.broken |= former.topic_id != route.topic_id;
            self.proven = None;
            self.retry.reset();
        }
    }

    /// Notes whether the cluster lacks this partition or its topic. Returns since when it has.
    pub fn note_missing(&mut self, missing: bool, now: Instant) -> Option<Instant> {
        self.missing_since = missing.then(|| self.missing_since.unwrap_or(now));
        self.missing_since
    }

    pub fn turn(&self, config: &ProducerConfig, now: Instant) -> Turn {
        let retrying = self.batches.iter().any(|entry| matches!(entry.state, State::Waiting));
        // Without sequence numbers, only a single batch in flight keeps the order.
        let may_pipeline = config.idempotent
            && !(retrying || self.broken)
            && self.batches.len() < config.max_in_flight
            && self.proven.is_some_and(|since| now < since + PROOF_LASTS);
        if self.backs_off_until(now).is_some() || (self.flying > 0 && !may_pipeline) {
            Turn::Nothing
        } else if retrying {
            Turn::Retry
        } else {
            Turn::NewBatch
        }
    }

    /// The socket that it has to keep to, since a send on another could overtake those in flight.
    pub fn socket(&self) -> Option<Socket> {
        self.socket.filter(|_| self.flying > 0)
    }

    /// Gets ready to number batches, at a turn. Returns false while there is no producer id.
    pub fn prepare_sequence(&mut self, identities: &mut Identities) -> bool {
        // If the first batch is certainly not in the log, none that was numbered after it is.
        if self.broken && self.batches.front().is_none_or(|first| !first.in_doubt) {
            identities.retire(self.next_sequence.take());
            for entry in &mut self.batches {
                (entry.sequence, entry.in_doubt) = (None, false);
            }
            (self.broken, self.proven) = (false, None);
        }
        self.next_sequence = self.next_sequence.or(identities.start());
        self.next_sequence.is_some()
    }

    pub fn push(&mut self, batch: Batch<R>) {
        let state = State::Waiting;
        self.batches.push_back(Entry { batch, sequence: None, state, retries: 0, in_doubt: false });
    }

    /// Sends the first waiting batch, if it takes at most `room` bytes.
    pub fn send(&mut self, socket: Socket, room: usize) -> Option<Part> {
        let entry = self.batches.iter_mut().find(|entry| matches!(entry.state, State::Waiting));
        let entry = entry.filter(|entry| entry.batch.records.size() <= room)?;
        if entry.sequence.is_none() {
            entry.sequence = self.next_sequence;
            let count = entry.batch.records.len();
            self.next_sequence = entry.sequence.map(|it| sequences::after(it, count));
        }
        self.flying += 1;
        self.socket = Some(socket);
        self.last_id += 1;
        entry.state = State::Flying { id: self.last_id };
        Some(Part {
            partition: self.partition.clone(),
            topic_id: self.route.and_then(|route| route.topic_id),
            sequence: entry.sequence,
            records: entry.batch.records.clone(),
            id: self.last_id,
        })
    }

    /// Call [`Lane::take_settled`] after each answer.
    pub fn handle_answer(
        &mut self,
        node: NodeId,
        part: &Part,
        answer: Answer,
        config: &ProducerConfig,
        now: Instant,
    ) -> Sequel {
        self.flying -= 1;
        let sent = |entry: &Entry<R>| matches!(entry.state, State::Flying { id } if id == part.id);
        let Some(index) = self.batches.iter().position(sent) else { return Sequel::Nothing };
        match answer {
            Ok(written) => {
                self.batches[index].state = State::Settled(Ok(written));
                let current = self.route == Some(Route { node, topic_id: part.topic_id });
                (self.proven, self.trouble) = (current.then_some(now), None);
                if index == 0 {
                    self.retry.reset();
                }
                Sequel::Nothing
            }
            Err(rejection) => {
                (self.batches[index].state, self.proven) = (State::Waiting, None);
                self.recover(index, rejection, config, now)
            }
        }
    }

    fn recover(
        &mut self,
        index: usize,
        Rejection { error, culprits, log_start_known }: Rejection,
        config: &ProducerConfig,
        now: Instant,
    ) -> Sequel {
        let entry = &mut self.batches[index];
        let (count, size) = (entry.batch.records.len(), entry.batch.records.size());
        match error.reason {
            // It never left, so it has used up no retry.
            Reason::Unreachable => return Sequel::Nothing,
            Reason::Broker(MessageTooLarge | RecordListTooLarge) if count > 1 => {
                self.halve(index);
                return Sequel::Split(size);
            }
            Reason::Broker(_) if (1..count).contains(&culprits.len()) && !entry.in_doubt => {
                self.expel(index, &culprits, error);
                return Sequel::Retry;
            }
            Reason::Broker(UnknownProducerId) if !log_start_known => {}
            Reason::Broker(OutOfOrderSequenceNumber | UnknownProducerId | InvalidProducerEpoch)
                if config.idempotent =>
            {
                match index {
                    // It only followed a batch that did not get through.
                    1.. => return Sequel::Retry,
                    0 if entry.in_doubt => return self.fail(index, error),
                    0 => self.broken = true,
                }
            }
            Reason::Broker(NotEnoughReplicas | CorruptMessage) => {}
            // Even a broker that says it is not the leader may have been one when the batch came.
            _ => match Recovery::from(&error) {
                Recovery::GiveUp => {
                    entry.in_doubt |= error.reason == Reason::Broker(UnknownServerError);
                    return self.fail(index, error);
                }
                _ => entry.in_doubt = true,
            },
        }
        if entry.retries >= config.retries {
            return self.fail(index, error);
        }
        entry.retries += 1;
        if self.backs_off_until(now).is_none() {
            self.retry.failed(&config.client.retry_backoff, now);
        }
        self.trouble = Some(error);
        Sequel::Retry
    }

    /// The halves keep their sequence numbers, so the batches behind them keep theirs.
    fn halve(&mut self, index: usize) {
        let entry = &mut self.batches[index];
        let half = entry.batch.records.len() / 2;
        let [front, back] = entry.batch.divide(|record| record < half);
        entry.batch = front;
        let sequence = entry.sequence.map(|it| sequences::after(it, half));
        let back = Entry { batch: back, sequence, state: State::Waiting, ..*entry };
        self.batches.insert(index + 1, back);
    }

    /// Fails the records that the broker named, and keeps those that merely shared their batch.
    fn expel(&mut self, index: usize, culprits: &BTreeSet<usize>, error: Error) {
        let entry = &mut self.batches[index];
        let [guilty, innocent] = entry.batch.divide(|record| culprits.contains(&record));
        entry.batch = guilty;
        let innocent = Entry { batch: innocent, sequence: None, state: State::Waiting, ..*entry };
        self.batches.insert(index + 1, innocent);
        self.fail(index, error);
    }

    fn fail(&mut self, index: usize, error: Error) -> Sequel {
        let mut error = error.naming_topic(&self.partition.topic);
        let entry = &mut self.batches[index];
        if entry.in_doubt || matches!(entry.state, State::Flying { .. }) {
            let cause = error.message.trim_end_matches('.');
            error.message = format!("{cause}; the record may have been written");
        }
        self.broken |= entry.sequence.is_some();
        entry.state = State::Settled(Err(error));
        Sequel::Nothing
    }

    /// Fails the first batch, even one in flight.
    pub fn fail_first(&mut self, error: Error) {
        self.fail(0, error);
    }

    pub fn take_settled(&mut self) -> Option<Outcome<R>> {
        let State::Settled(result) = &self.batches.front()?.state else { return None };
        let result = result.clone();
        Some(self.batches.pop_front()?.batch.end(&self.partition, result))
    }

    /// When the first batch was created.
    pub fn oldest(&self) -> Option<Instant> {
        self.batches.front().map(|entry| entry.batch.created)
    }

    pub fn is_idle(&self) -> bool {
        self.batches.is_empty() && self.flying == 0
    }

    pub fn backs_off_until(&self, now: Instant) -> Option<Instant> {
        self.retry.waits_until(now)
    }

    /// Why the last send failed.
    pub fn trouble(&self) -> Option<&Error> {
        self.trouble.as_ref()
    }

    pub fn retire(self, identities: &mut Identities) {
        identities.retire(self.next_sequence);
    }
}
