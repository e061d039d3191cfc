//! Real members, a model coordinator and model fetchers, on a network that delays and loses.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::MetadataResponse;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};

use super::classic_coordinator::ClassicCoordinator;
use super::coordinator::{Coordinator, Slip};
use super::kip848_coordinator::Kip848Coordinator;
use crate::cluster::{Interest, Metadata};
use crate::config::{ConsumerConfig, GroupProtocol};
use crate::consumer::{Progress, Start, Subscription, Subscriptions};
use crate::group::{Action, Event, Member, Ticket};
use crate::{Error, Offset, Position, Reason, Topic, TopicId, TopicPartition};

pub const TOPIC_ID: TopicId = TopicId::from_u128(1);
const STEP: Duration = Duration::from_millis(25);

pub struct World {
    pub rng: Rng,
    pub now: Instant,
    pub nodes: Vec<Node>,
    pub coordinator: Box<dyn Coordinator>,
    pub partitions: i32,
    /// The chance that a request is refused or lost, and that its answer is lost.
    pub loss: f64,
    /// How far anybody has got in each partition.
    pub handled: BTreeMap<i32, Offset>,
    pub committed: BTreeMap<i32, Offset>,
    pub repeats: usize,
    /// Times that a partition was assigned while another member had it.
    pub overlaps: usize,
    pub revokes: usize,
    pub producing: bool,
    config: Arc<ConsumerConfig>,
    queue: BTreeMap<(Instant, usize), (usize, Transit)>,
    parked: BTreeMap<Slip, usize>,
    serial: usize,
}

pub struct Node {
    /// `None` once it has exited or was killed.
    pub member: Option<Member>,
    pub reading: BTreeMap<i32, Reading>,
    pub stopped: Option<Instant>,
    pub cut_off_until: Instant,
    /// The positions at each call to commit that has no reply yet.
    pub callers: BTreeMap<Ticket, Vec<(i32, Offset)>>,
    ticket: Ticket,
}

pub struct Reading {
    position: Offset,
    committed: Option<Offset>,
    /// Work in hand is still acked during a drain.
    until: Option<Instant>,
}

enum Transit {
    Request(Action),
    Event(Event),
}

impl World {
    pub fn new(seed: u64, key: &str, value: &str) -> Self {
        // The jitter of back-offs comes from the thread's generator.
        fastrand::seed(seed);
        let pairs = [("bootstrap.servers", "kafka:9092"), ("group.id", "g"), (key, value)];
        let (config, _) = ConsumerConfig::parse(&pairs.map(|(k, v)| (k.into(), v.into()))).unwrap();
        Self {
            rng: Rng::with_seed(seed),
            now: Instant::now(),
            nodes: Vec::new(),
            coordinator: match config.group.as_ref().unwrap().protocol {
                GroupProtocol::Classic { .. } => Box::new(ClassicCoordinator::default()),
                GroupProtocol::Consumer { .. } => Box::new(Kip848Coordinator::default()),
            },
            partitions: 6,
            loss: 0.0,
            handled: BTreeMap::new(),
            committed: BTreeMap::new(),
            repeats: 0,
            overlaps: 0,
            revokes: 0,
            producing: true,
            config: Arc::new(config),
            queue: BTreeMap::new(),
            parked: BTreeMap::new(),
            serial: 0,
        }
    }

    pub fn live(&self) -> Vec<usize> {
        let is_live = |node: &Node| node.member.is_some() && node.stopped.is_none();
        (0..self.nodes.len()).filter(|&it| is_live(&self.nodes[it])).collect()
    }

    pub fn start(&mut self) {
        let (group, interval) = (self.config.group.clone().unwrap(), Duration::from_secs(2));
        self.nodes.push(Node {
            member: Some(Member::new(self.config.clone(), group, interval, self.now)),
            reading: BTreeMap::new(),
            stopped: None,
            cut_off_until: self.now,
            callers: BTreeMap::new(),
            ticket: Ticket::default(),
        });
        let topic =
            Subscription::Topic { topic: "t".into(), partition: None, start: Start::Policy };
        let event = Event::Subscribed(Subscriptions::new(vec![topic]).unwrap(), self.metadata());
        self.post(self.nodes.len() - 1, Transit::Event(event));
    }

    pub fn stop(&mut self, node: usize) {
        self.nodes[node].stopped = Some(self.now);
        self.deliver(node, Event::Stop);
    }

    pub fn kill(&mut self, node: usize) {
        self.nodes[node].member = None;
        self.nodes[node].reading.clear();
    }

    pub fn commit(&mut self, node: usize) {
        let Node { callers, ticket, reading, .. } = &mut self.nodes[node];
        let ticket = ticket.advance();
        callers.insert(ticket, reading.iter().map(|(&it, at)| (it, at.position)).collect());
        self.deliver(node, Event::Commit(ticket));
    }

    pub fn grow(&mut self) {
        self.partitions += 1;
        for node in self.live() {
            self.queue_at(
                self.now + STEP * 20,
                node,
                Transit::Event(Event::Metadata(self.metadata())),
            );
        }
    }

    pub fn run(&mut self, duration: Duration) {
        let end = self.now + duration;
        while self.now < end {
            self.now += STEP;
            while let Some(entry) = self.queue.first_entry().filter(|it| it.key().0 <= self.now) {
                match entry.remove() {
                    (node, Transit::Event(event)) => self.deliver(node, event),
                    (node, Transit::Request(request)) => self.serve(node, request),
                }
            }
            for (slip, answer) in self.coordinator.tick(self.now, self.partitions) {
                let node = self.parked.remove(&slip).unwrap();
                let answer = if self.is_lost(node) { Err(disconnected()) } else { Ok(answer) };
                self.post(node, Transit::Event(Event::Answer(answer)));
            }
            (0..self.nodes.len()).for_each(|node| self.work(node));
        }
    }

    fn work(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        let Some(member) = &node.member else { return };
        for (partition, reading) in &mut node.reading {
            let open = reading.until.is_none_or(|until| self.now < until);
            if open && self.producing && node.stopped.is_none() {
                reading.position += 1;
                let handled = self.handled.entry(*partition).or_default();
                self.repeats += usize::from(reading.position <= *handled);
                *handled = reading.position.max(*handled);
            }
        }
        let overdue = |since| self.now - since > Duration::from_secs(4);
        assert!(!node.stopped.is_some_and(overdue), "a stop took over 4 s");
        if member.deadline().is_some_and(|deadline| deadline <= self.now) {
            self.deliver(index, Event::Tick);
        }
    }

    fn deliver(&mut self, node: usize, event: Event) {
        let Some(member) = &mut self.nodes[node].member else { return };
        let actions = member.handle(self.now, event);
        assert!(member.deadline().is_none_or(|it| it > self.now), "the member would spin");
        actions.into_iter().for_each(|action| self.perform(node, action));
    }

    fn perform(&mut self, index: usize, action: Action) {
        let node = &mut self.nodes[index];
        match action {
            Action::Assign(starts) => starts.into_iter().for_each(|it| self.assign(index, it)),
            Action::Drain(round, partitions, _) => {
                let until = self.now + Duration::from_millis(self.rng.u64(..1500));
                for it in partitions {
                    node.reading.get_mut(&it.partition).unwrap().until = Some(until);
                }
                // The second comes late, perhaps in the middle of another drain.
                for at in [until, until + Duration::from_millis(self.rng.u64(..6000))] {
                    self.queue_at(at, index, Transit::Event(Event::Drained(round)));
                }
            }
            Action::ReadProgress => {
                let offsets = node.reading.iter().map(|(&number, it)| Progress {
                    partition: TopicPartition::new("t", number),
                    topic_id: Some(TOPIC_ID),
                    position: Position::at(it.position),
                    committed: it.committed,
                });
                let event = Event::Progress(offsets.collect());
                self.post(index, Transit::Event(event));
            }
            Action::MarkCommitted(offsets) => {
                for Progress { partition, position, .. } in offsets {
                    let reading = node.reading.get_mut(&partition.partition);
                    reading.into_iter().for_each(|it| it.committed = Some(position.offset));
                }
            }
            Action::Unassign(partitions) => {
                self.revokes += partitions.len();
                partitions.iter().for_each(|it| _ = node.reading.remove(&it.partition).unwrap());
            }
            Action::Reply(ticket, outcome) => {
                let wanted = node.callers.remove(&ticket).expect("a second reply");
                let stored = |(it, at): &(i32, Offset)| self.committed.get(it).unwrap_or(&0) >= at;
                // Where records are repeated, a second owner may have committed less since.
                assert!(outcome.is_err() || self.repeats > 0 || wanted.iter().all(stored));
            }
            Action::Exit(outcome) => {
                assert_eq!((outcome, node.stopped.is_some()), (Ok(()), true));
                assert!(node.callers.is_empty(), "a call to commit was never answered");
                self.kill(index);
            }
            Action::Watch(_) | Action::RefreshMetadata | Action::Report(_) => {}
            request => {
                if let Action::Commit(_, commit) = &request {
                    let mut numbers = commit.offsets.iter().map(|it| it.partition.partition);
                    assert!(numbers.all(|it| node.reading.contains_key(&it)), "not its partition");
                }
                self.post(index, Transit::Request(request));
            }
        }
    }

    fn assign(&mut self, node: usize, (partition, start): (TopicPartition, Start)) {
        let number = partition.partition;
        let committed = if let Start::Committed(at) = start { Some(at.offset) } else { None };
        let position = committed.unwrap_or(0);
        assert!(position <= *self.handled.get(&number).unwrap_or(&0), "records were skipped");
        assert!(committed.is_some() || self.repeats > 0 || !self.committed.contains_key(&number));
        let mut working = self.nodes.iter().filter(|it| it.stopped.is_none());
        self.overlaps += usize::from(working.any(|it| it.reading.contains_key(&number)));
        let reading = Reading { position, committed, until: None };
        assert!(self.nodes[node].reading.insert(number, reading).is_none(), "assigned twice");
    }

    fn serve(&mut self, node: usize, request: Action) {
        use ResponseError::*;
        let errors = [disconnected(), NotCoordinator.into(), CoordinatorLoadInProgress.into()];
        let refusal = self.is_lost(node).then(|| self.rng.choice(errors).unwrap());
        let accepted = refusal.map_or(Ok(()), Err);
        let answered = if self.is_lost(node) { Err(disconnected()) } else { Ok(()) };
        let event = match request {
            Action::FindCoordinator => Event::Coordinator(accepted.map(|()| 1)),
            Action::Call(_, call) => match accepted {
                Err(error) => Event::Answer(Err(error)),
                Ok(()) => {
                    self.serial += 1;
                    self.parked.insert(self.serial, node);
                    return self.coordinator.call(self.now, self.serial, call);
                }
            },
            Action::Leave(_, identity) => Event::Left(
                accepted.map(|()| self.coordinator.leave(&identity.member)).and(answered),
            ),
            Action::LookUp(_, lookup) => {
                let outcomes = lookup.partitions.unwrap().into_iter().map(|it| {
                    let found = self.committed.get(&it.partition).copied().map(Position::at);
                    (
                        it,
                        if self.rng.f64() < self.loss {
                            Err(UnstableOffsetCommit)
                        } else {
                            Ok(found)
                        },
                    )
                });
                Event::Offsets(accepted.map(|()| outcomes.collect()))
            }
            Action::Commit(_, commit) => {
                let verdict = self.coordinator.check_commit(&commit.identity);
                if accepted.is_ok() && verdict.is_ok() {
                    let offsets = commit.offsets.iter();
                    self.committed
                        .extend(offsets.map(|it| (it.partition.partition, it.position.offset)));
                }
                let outcomes = commit.offsets.into_iter().map(|it| (it.partition, verdict));
                Event::Committed(accepted.and(answered).map(|()| outcomes.collect()))
            }
            other => unreachable!("{other:?} is no request"),
        };
        self.post(node, Transit::Event(event));
    }

    fn is_lost(&mut self, node: usize) -> bool {
        self.now < self.nodes[node].cut_off_until || self.rng.f64() < self.loss
    }

    fn post(&mut self, node: usize, transit: Transit) {
        let most = if self.rng.u8(..10) == 0 { 200 } else { 30 };
        let delay = Duration::from_millis(self.rng.u64(1..most));
        self.queue_at(self.now + delay, node, transit);
    }

    fn queue_at(&mut self, at: Instant, node: usize, transit: Transit) {
        self.serial += 1;
        self.queue.insert((at, self.serial), (node, transit));
    }

    fn metadata(&self) -> Arc<Metadata> {
        let partition = |it| MetadataResponsePartition::default().with_partition_index(it);
        let topic = MetadataResponseTopic::default()
            .with_name(Some(Topic::from("t").into()))
            .with_topic_id(TOPIC_ID)
            .with_partitions((0..self.partitions).map(partition).collect());
        let response = MetadataResponse::default()
            .with_brokers(vec![MetadataResponseBroker::default()])
            .with_topics(vec![topic]);
        let mut metadata = Metadata::default();
        metadata.update(&Interest { topics: BTreeSet::new(), all: true }, &response, 12).unwrap();
        Arc::new(metadata)
    }
}

fn disconnected() -> Error {
    Error::new(Reason::Disconnected, "cut")
}
