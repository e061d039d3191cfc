//! Decides which batches go to which broker, and when to give up on them.

mod obstacle;

use std::collections::BTreeMap;
use std::mem::take;
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::obstacle::Obstacle;
use super::accumulator::Accumulator;
use super::batch::{Outcome, Receipts};
use super::flight::Flight;
use super::lane::{Lane, Sequel, Turn};
use super::metrics::{Metric, Metrics};
use super::queues::{self, Front, UNROUTED};
use super::response::Answer;
use super::sequences::Identities;
use super::sockets::{Socket, Sockets};
use crate::cluster::{Interest, Metadata};
use crate::wire::Recovery;
use crate::{Error, Report, Topic, TopicPartition, Value};

/// How often idle topics and spare buffers are given up.
const SWEEP_INTERVAL: Duration = Duration::from_secs(10);

/// Keeps a poll short when much was sent before a topic's partitions were known.
const ROUTED_PER_POLL: usize = 64;

/// Call [`Sender::poll`] after any `handle_*`, when an append asks for it, and at the deadline.
pub struct Sender<R> {
    accumulator: Arc<Accumulator<R>>,
    metadata: Arc<Metadata>,
    /// The partitions with records or unanswered sends. A poll looks at no others.
    active: BTreeMap<TopicPartition, Lane<R>>,
    resting: BTreeMap<TopicPartition, Lane<R>>,
    /// When each topic last had records.
    topics: BTreeMap<Topic, Instant>,
    identities: Identities,
    sockets: Sockets,
    /// Batches that were created by then do not linger.
    flushed: Option<Instant>,
    next_sweep: Instant,
    metrics: Metrics,
    step: Step<R>,
}

/// What to do after a poll.
#[derive(Default)]
pub struct Step<R> {
    /// Those for one socket must reach it in this order.
    pub flights: Vec<Flight>,
    pub outcomes: Vec<Outcome<R>>,
    pub reports: Vec<Report>,
    /// The topics to keep metadata for, if they changed.
    pub interest: Option<Interest>,
    pub refresh_metadata: bool,
    pub deadline: Option<Instant>,
    /// The accumulator is closed and every record has had its outcome.
    pub finished: bool,
}

/// The partitions that could send on one socket.
#[derive(Default)]
struct Ready {
    /// Each with the age of its batch.
    partitions: Vec<(Instant, TopicPartition, Turn)>,
    /// Whether any has waited enough. The others then ride along.
    due: bool,
}

impl<R: Receipts> Sender<R> {
    pub fn new(accumulator: Arc<Accumulator<R>>, now: Instant) -> Self {
        Self {
            accumulator,
            metadata: Arc::default(),
            active: BTreeMap::new(),
            resting: BTreeMap::new(),
            topics: BTreeMap::new(),
            identities: Identities::default(),
            sockets: Sockets::default(),
            flushed: None,
            next_sweep: now,
            metrics: Metrics::default(),
            step: Step::default(),
        }
    }

    pub fn wants_producer_id(&self) -> bool {
        self.accumulator.config().idempotent && self.identities.start().is_none()
    }

    pub fn handle_producer_id(&mut self, id: i64, epoch: i16) {
        self.identities.grant(id, epoch);
    }

    pub fn handle_metadata(&mut self, metadata: Arc<Metadata>) {
        for (topic, info) in metadata.topics() {
            self.accumulator.update(topic, info);
        }
        self.metadata = metadata;
    }

    /// Ends the lingering of all that was appended until `time`.
    pub fn handle_flush(&mut self, time: Instant) {
        self.flushed = self.flushed.max(Some(time));
    }

    /// Takes an answer for each part of a flight.
    pub fn handle_answers(&mut self, flight: &Flight, answers: Vec<Answer>, now: Instant) {
        self.sockets.answered(flight);
        self.metrics.answered(flight, now);
        let config = self.accumulator.config();
        for (part, answer) in flight.parts.iter().zip(answers) {
            let Some(lane) = self.active.get_mut(&part.partition) else { continue };
            let error = answer.as_ref().err().map(|rejection| rejection.error.clone());
            self.step.refresh_metadata |= matches!(
                error.as_ref().map(Recovery::from),
                Some(Recovery::RefreshMetadata | Recovery::Reconnect)
            );
            match (lane.handle_answer(flight.socket.node, part, answer, config, now), error) {
                (Sequel::Split(size), _) => {
                    self.metrics.splits += 1;
                    self.accumulator.shrink_batches(&part.partition.topic, size);
                }
                (Sequel::Retry, Some(error)) => {
                    let count = part.records.len();
                    self.metrics.retries += count;
                    let report = Report::new("retry").measure("count", count).at(&part.partition);
                    self.step.reports.push(report.with("error", Value::Error(error)));
                }
                _ => {}
            }
            self.step.outcomes.extend(std::iter::from_fn(|| lane.take_settled()));
        }
    }

    /// `connected` says whether a socket is open. It is asked only of those that batches want.
    pub fn poll(&mut self, now: Instant, mut connected: impl FnMut(Socket) -> bool) -> Step<R> {
        let news = self.accumulator.news(now);
        self.step.outcomes.extend(news.rejected);
        let mut topics_changed = false;
        for partition in news.stirred {
            topics_changed |= self.activate(partition, now);
        }
        self.step.refresh_metadata |= topics_changed;

        loop {
            let sent = self.step.flights.len();
            for (socket, ready) in self.survey(news.closed, now, &mut connected) {
                if connected(socket) && ready.due {
                    self.dispatch(socket, ready, now);
                }
            }
            if self.step.flights.len() == sent {
                break;
            }
        }
        if self.rest(now) | self.sweep(now) | topics_changed {
            self.step.interest = Some(Interest::named(self.topics.keys().cloned()));
        }
        self.accumulator.pool().trim();

        let mut step = take(&mut self.step);
        let failed = step.outcomes.iter().filter(|outcome| outcome.result.is_err());
        self.metrics.errors += failed.map(|outcome| outcome.receipts.count()).sum::<usize>();
        step.deadline = self.accumulator.set_alarm(step.deadline);
        step.finished = news.closed && self.accumulator.is_empty() && self.holds_no_batch();
        step
    }

    pub fn metrics(&self) -> Vec<Metric> {
        self.metrics.list(self.accumulator.config().buffer_size, self.accumulator.used())
    }

    /// Closes the accumulator, and gives every record that is left its outcome.
    pub fn abandon(&mut self, error: &Error) -> Vec<Outcome<R>> {
        let mut outcomes = take(&mut self.step.outcomes);
        for mut lane in take(&mut self.active).into_values() {
            while lane.oldest().is_some() {
                lane.fail_first(error.clone());
                outcomes.extend(std::iter::from_fn(|| lane.take_settled()));
            }
        }
        outcomes.extend(self.accumulator.abandon(error));
        outcomes
    }

    fn holds_no_batch(&self) -> bool {
        self.active.values().all(|lane| lane.oldest().is_none())
    }

    /// Returns whether the topic is new.
    fn activate(&mut self, partition: TopicPartition, now: Instant) -> bool {
        let new = self.topics.insert(partition.topic.clone(), now).is_none();
        if let Some(info) = self.metadata.topic(&partition.topic).filter(|_| new) {
            self.accumulator.update(&partition.topic, info);
        }
        self.active.entry(partition).or_insert_with_key(|partition| {
            self.resting.remove(partition).unwrap_or_else(|| Lane::new(partition.clone()))
        });
        new
    }

    /// Fails what has run out of time, notes the deadlines, and finds what could be sent.
    fn survey(
        &mut self,
        closed: bool,
        now: Instant,
        mut connected: impl FnMut(Socket) -> bool,
    ) -> BTreeMap<Socket, Ready> {
        let Self { accumulator, metadata, flushed, step, sockets, .. } = self;
        let config = accumulator.config();
        let mut ready = BTreeMap::<_, Ready>::new();
        for (partition, lane) in &mut self.active {
            if partition.partition == UNROUTED && metadata.topic(&partition.topic).is_some() {
                (0..ROUTED_PER_POLL).for_each(|_| accumulator.route(&partition.topic));
                // Its records are now in partitions that this poll has not heard of.
                step.wake_at(Some(now));
                continue;
            }
            let route = obstacle::route(metadata, partition);
            let obstacle = route.as_ref().err().copied().unwrap_or(Obstacle::Broker);
            let missing_since = lane.note_missing(obstacle.is_absence(), now);
            let patience = |created| obstacle.patience(created, missing_since, config);
            let (front, oldest) = loop {
                let front = accumulator.front(partition);
                let oldest = lane.oldest().or(front.map(|front| front.created));
                let Some(expired) = oldest.filter(|&it| now >= it + patience(it)) else {
                    break (front, oldest);
                };
                if lane.oldest().is_none() {
                    accumulator
                        .take(partition, usize::MAX)
                        .into_iter()
                        .for_each(|it| lane.push(it));
                }
                lane.fail_first(obstacle.error(lane.trouble(), patience(expired)));
                step.outcomes.extend(std::iter::from_fn(|| lane.take_settled()));
            };
            let Some(oldest) = oldest else { continue };
            step.wake_at(Some(oldest + patience(oldest)));
            // Batches age only when the accumulator is polled.
            step.wake_at(Some(now + queues::open_for(config)));
            let Ok(route) = route else {
                step.refresh_metadata = true;
                continue;
            };
            lane.follow(route);

            let urgent = |it: &Front| it.full || closed || Some(it.created) <= *flushed;
            let lingers = front.filter(|it| !urgent(it)).map(|it| it.created + config.linger);
            let lingers = lingers.filter(|&end| end > now);
            step.wake_at(lingers);
            step.wake_at(lane.backs_off_until(now));
            let (created, due, turn) = match (lane.turn(config, now), front) {
                (Turn::Retry, _) => (oldest, true, Turn::Retry),
                (Turn::NewBatch, Some(it)) => (it.created, lingers.is_none(), Turn::NewBatch),
                _ => continue,
            };
            let socket =
                lane.socket().unwrap_or_else(|| sockets.choose(route.node, config, &mut connected));
            if sockets.has_room(socket, config) {
                let ready = ready.entry(socket).or_default();
                ready.partitions.push((created, partition.clone(), turn));
                ready.due |= due;
            }
        }
        ready
    }

    /// Fills one request, oldest batches first.
    fn dispatch(&mut self, socket: Socket, mut ready: Ready, now: Instant) {
        let config = self.accumulator.config();
        ready.partitions.sort_by_key(|&(created, ..)| created);
        let (mut parts, mut room) = (Vec::new(), config.max_request_size);
        for (_, partition, turn) in ready.partitions {
            let Some(lane) = self.active.get_mut(&partition) else { continue };
            if config.idempotent && !lane.prepare_sequence(&mut self.identities) {
                continue;
            }
            // Dividing a batch can add a few bytes, and the first must go in any case.
            let limit = if parts.is_empty() { usize::MAX } else { room };
            if turn == Turn::NewBatch {
                self.accumulator.take(&partition, limit).into_iter().for_each(|it| lane.push(it));
            }
            if let Some(part) = lane.send(socket, limit) {
                room = room.saturating_sub(part.records.size());
                parts.push(part);
            }
        }
        if !parts.is_empty() {
            parts.sort_by(|one, other| one.partition.cmp(&other.partition));
            let flight = Flight { socket, parts, sent: now };
            self.sockets.sent(&flight);
            self.metrics.sent(&flight);
            self.step.flights.push(flight);
        }
    }

    /// Sets aside the lanes that have nothing to do. Returns whether a topic was forgotten.
    fn rest(&mut self, now: Instant) -> bool {
        let idle = |partition: &TopicPartition, lane: &mut Lane<R>| {
            lane.is_idle() && self.accumulator.front(partition).is_none()
        };
        let mut forgot = false;
        for (partition, lane) in self.active.extract_if(.., idle).collect::<Vec<_>>() {
            self.topics.entry(partition.topic.clone()).and_modify(|used| *used = now);
            if partition.partition != UNROUTED {
                self.resting.insert(partition, lane);
            } else if self.metadata.topic(&partition.topic).is_none() {
                // The cluster would go on asking for a topic that does not exist.
                forgot |= self.forget(&partition.topic);
            }
        }
        forgot
    }

    /// Returns whether a topic was forgotten.
    fn sweep(&mut self, now: Instant) -> bool {
        let mut forgot = false;
        if now >= self.next_sweep {
            let max_idle = self.accumulator.config().metadata_max_idle;
            self.next_sweep = now + max_idle.min(SWEEP_INTERVAL);
            let idle = self.topics.iter().filter(|&(_, &used)| now - used >= max_idle);
            for topic in idle.map(|(topic, _)| topic.clone()).collect::<Vec<_>>() {
                forgot |= self.forget(&topic);
            }
            self.accumulator.pool().release_spare();
        }
        self.step.wake_at((!self.topics.is_empty()).then_some(self.next_sweep));
        forgot
    }

    fn forget(&mut self, topic: &Topic) -> bool {
        let partitions = topic.partition(UNROUTED)..=topic.partition(i32::MAX);
        let idle = self.active.range(partitions.clone()).next().is_none();
        let forgotten = idle && self.accumulator.forget(topic);
        if forgotten {
            self.topics.remove(topic);
            let lanes = self.resting.extract_if(partitions, |_, _| true);
            lanes.for_each(|(_, lane)| lane.retire(&mut self.identities));
        }
        forgotten
    }
}

impl<R> Step<R> {
    fn wake_at(&mut self, time: Option<Instant>) {
        self.deadline = self.deadline.into_iter().chain(time).min();
    }
}
