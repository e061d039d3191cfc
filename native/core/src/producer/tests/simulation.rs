//! Runs the sender against model brokers, over a network that loses, delays and reorders.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use fastrand::Rng;
use kafka_protocol::ResponseError::*;

use super::broker::{Log, refuse};
use super::*;
use crate::records::Sequence;
use crate::{Error, Reason};

const PARTITIONS: usize = 3;
const DELIVERY_TIMEOUT: Duration = Duration::from_millis(400);

/// What a broker reads of one part of a request.
struct Sent {
    partition: usize,
    sequence: Option<Sequence>,
    numbers: Numbers,
    size: usize,
}

#[derive(Clone, Copy, Default)]
struct Faults {
    /// Cut connections, moved leaders and retriable errors.
    passing: bool,
    /// Outages past the delivery timeout, refused records and forgotten producers.
    lasting: bool,
}

struct World {
    rng: Rng,
    faults: Faults,
    now: Instant,
    accumulator: Arc<Accumulator<Numbers>>,
    sender: Sender<Numbers>,
    deadline: Option<Instant>,
    finished: bool,
    leaders: [NodeId; PARTITIONS],
    logs: [Log; PARTITIONS],
    /// The unread requests on each broker's first socket, and then on their second.
    sockets: [VecDeque<Flight>; 4],
    second_flights: usize,
    /// Requests on closed sockets, which a broker may still read.
    strays: Vec<(NodeId, VecDeque<Vec<Sent>>)>,
    answers: Vec<(Flight, Vec<Answer>)>,
    down_until: Instant,
    accepted: Vec<Instant>,
    results: BTreeMap<u32, crate::Result<(usize, usize)>>,
}

impl World {
    fn run(seed: u64, faults: Faults, idempotent: bool) -> Self {
        fastrand::seed(seed);
        let (mut rng, now) = (Rng::with_seed(seed), Instant::now());
        let timeout = if faults.lasting { DELIVERY_TIMEOUT.as_millis() } else { 1_000_000 };
        let params = [
            ("enable.idempotence", &idempotent.to_string()[..]),
            ("delivery.timeout.ms", &timeout.to_string()),
            ("request.timeout.ms", "100"),
            ("retry.backoff.ms", "2"),
            ("retry.backoff.max.ms", "20"),
            ("metadata.max.idle.ms", "30"),
            ("linger.ms", ["0", "5"][rng.usize(..2)]),
            ("batch.size", ["0", "200", "2000"][rng.usize(..3)]),
            ("max.request.size", ["500", "100000"][rng.usize(..2)]),
        ];
        let (accumulator, sender) = start(&params, now);
        let mut world = Self {
            rng,
            faults,
            now,
            accumulator,
            sender,
            deadline: None,
            finished: false,
            leaders: [1, 2, 1],
            logs: Default::default(),
            sockets: Default::default(),
            second_flights: 0,
            strays: Vec::new(),
            answers: Vec::new(),
            down_until: now,
            accepted: Vec::new(),
            results: BTreeMap::new(),
        };
        world.sender.handle_producer_id(1, if epochs_run_out(seed) { i16::MAX - 4 } else { 0 });
        for _ in 0..1500 {
            world.step(true);
        }
        for _ in 0..200_000 {
            if world.results.len() == world.accepted.len() {
                break;
            }
            world.step(false);
        }
        world.accumulator.close();
        world.poll();
        while !world.strays.is_empty() {
            world.read_stray();
        }
        assert!(world.finished, "seed {seed}: records are left without an outcome");
        assert_eq!(world.accumulator.used(), 0, "seed {seed}");
        world
    }

    fn step(&mut self, sending: bool) {
        let Faults { passing, lasting } = self.faults;
        let socket = self.rng.usize(..self.sockets.len());
        let broker = socket % 2;
        match self.rng.u32(..100) {
            0..30 if sending => self.send(),
            30..55 if self.sockets[socket].is_empty() => self.read(socket ^ 2),
            30..55 => self.read(socket),
            55..75 if !self.answers.is_empty() => {
                let (flight, answers) = self.answers.remove(self.rng.usize(..self.answers.len()));
                self.sender.handle_answers(&flight, answers, self.now);
                self.poll();
            }
            75..88 => self.tick(),
            88..91 => {
                if self.sender.wants_producer_id() {
                    self.sender.handle_producer_id(self.rng.i64(2..), i16::MAX - 4);
                }
                self.sender.handle_metadata(metadata(&self.leaders));
                self.poll();
            }
            91..94 if !self.strays.is_empty() => self.read_stray(),
            94..96 if passing => self.cut(socket),
            96 if passing => self.leaders[self.rng.usize(..PARTITIONS)] = broker as NodeId + 1,
            97 if lasting && self.rng.u8(..10) == 0 => {
                (0..self.sockets.len()).for_each(|socket| self.cut(socket));
                self.down_until = self.now + DELIVERY_TIMEOUT.mul_f64(0.5 + self.rng.f64() / 1.5);
            }
            98 if lasting && self.strays.is_empty() => self.logs[broker].forget_producers(),
            _ => {}
        }
    }

    fn send(&mut self) {
        let partition = Some(self.rng.i32(-1..PARTITIONS as i32)).filter(|&it| it >= 0);
        let (number, size) = (self.accepted.len() as u32, self.rng.usize(..100));
        let accepted = append(&self.accumulator, partition, number, size, self.now).unwrap();
        self.accepted.push(self.now);
        if accepted.wake {
            self.poll();
        }
    }

    /// The sender is polled only when it asked to be.
    fn tick(&mut self) {
        let down = self.now < self.down_until;
        let end = self.now + Duration::from_millis(self.rng.u64(..if down { 60 } else { 4 }));
        while let Some(deadline) = self.deadline.filter(|&deadline| deadline <= end) {
            self.now = self.now.max(deadline);
            self.poll();
        }
        self.now = end;
    }

    fn poll(&mut self) {
        let step = self.sender.poll(self.now, |_| self.now >= self.down_until);
        (self.deadline, self.finished) = (step.deadline, step.finished);
        for flight in step.flights {
            let (node, second) = (flight.socket.node as usize, usize::from(flight.socket.second));
            self.second_flights += second;
            let socket = &mut self.sockets[node - 1 + 2 * second];
            socket.push_back(flight);
            assert!(socket.len() <= 5);
        }
        for Outcome { partition, receipts, charge, result } in step.outcomes {
            self.accumulator.release(charge);
            for (index, number) in receipts.into_iter().enumerate() {
                let age = self.now - self.accepted[number as usize];
                assert!(age <= self.accumulator.config().delivery_timeout);
                if result.as_ref().is_err_and(|error| error.reason == Reason::Timeout) {
                    assert!(age >= DELIVERY_TIMEOUT.mul_f64(0.9), "timed out after {age:?}");
                }
                let place = |written: Written| {
                    (partition.partition as usize, written.offset.unwrap() as usize + index)
                };
                assert!(self.results.insert(number, result.clone().map(place)).is_none());
            }
        }
    }

    fn read(&mut self, socket: usize) {
        let Some(flight) = self.sockets[socket].pop_front() else { return };
        let answers =
            contents(&flight).iter().map(|sent| self.serve(flight.socket.node, sent)).collect();
        self.answers.push((flight, answers));
    }

    fn read_stray(&mut self) {
        let index = self.rng.usize(..self.strays.len());
        let (node, requests) = &mut self.strays[index];
        match (*node, requests.pop_front()) {
            (node, Some(request)) => request.iter().for_each(|it| drop(self.serve(node, it))),
            (_, None) => drop(self.strays.remove(index)),
        }
    }

    /// The broker may yet read the first few of the requests.
    fn cut(&mut self, socket: usize) {
        let flights = std::mem::take(&mut self.sockets[socket]);
        let arrived = flights.iter().take(self.rng.usize(..=flights.len()));
        self.strays.push((socket as NodeId % 2 + 1, arrived.map(contents).collect()));
        if !self.accumulator.config().idempotent {
            // Nothing protects the order from a late stray without sequence numbers.
            while !self.strays.is_empty() {
                self.read_stray();
            }
        }
        for flight in flights {
            let answers = flight.answer_all(Err(Error::new(Reason::Disconnected, "cut")));
            self.answers.push((flight, answers));
        }
    }

    fn serve(&mut self, node: NodeId, sent: &Sent) -> Answer {
        let Faults { passing, lasting } = self.faults;
        let invalid = |index: &usize| lasting && sent.numbers[*index] % 61 == 60;
        let culprits: BTreeSet<_> = (0..sent.numbers.len()).filter(invalid).collect();
        let luck = if passing { self.rng.u8(..40) } else { u8::MAX };
        if self.leaders[sent.partition] != node {
            return refuse(NotLeaderOrFollower);
        } else if sent.size > 400 {
            return refuse(MessageTooLarge);
        } else if !culprits.is_empty() {
            return Err(Rejection { culprits, ..Error::from(InvalidRecord).into() });
        } else if luck == 0 {
            return refuse(NotEnoughReplicas);
        }
        let written = self.logs[sent.partition].append(sent.sequence, &sent.numbers)?;
        match luck {
            1 => refuse(NotEnoughReplicasAfterAppend),
            2 => refuse(NotLeaderOrFollower),
            _ => Ok(written),
        }
    }

    fn check_results(&self, seed: u64) {
        for (number, result) in &self.results {
            match result {
                Ok((partition, offset)) => {
                    assert_eq!(self.logs[*partition].records[*offset], *number, "seed {seed}");
                }
                Err(error) if error.message.ends_with("may have been written") => {}
                Err(error) => {
                    let written = self.logs.iter().any(|log| log.records.contains(number));
                    assert!(!written, "seed {seed}: {number} was written despite: {error}");
                }
            }
        }
    }

    fn check_once_and_in_order(&self, seed: u64) {
        for log in &self.logs {
            assert_eq!(BTreeSet::from_iter(&log.records).len(), log.records.len(), "seed {seed}");
            // A new producer id does not fence the old, so a record that failed can land late.
            let fenced = |number: &&u32| self.results[number].is_ok() || !epochs_run_out(seed);
            assert!(log.records.iter().filter(fenced).is_sorted(), "seed {seed}");
        }
    }

    fn failures(&self) -> usize {
        self.results.values().filter(|result| result.is_err()).count()
    }
}

fn contents(flight: &Flight) -> Vec<Sent> {
    let sent = |part: &Part| Sent {
        partition: part.partition.partition as usize,
        sequence: part.sequence,
        numbers: numbers(part),
        size: part.records.size(),
    };
    flight.parts.iter().map(sent).collect()
}

fn epochs_run_out(seed: u64) -> bool {
    seed % 2 == 1
}

/// `SEEDS=5000` makes a longer run.
fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("SEEDS").map_or(100, |count| count.parse().unwrap())
}

#[test]
fn through_passing_faults_every_record_is_written_once_and_in_order() {
    let mut second_flights = 0;
    for seed in seeds() {
        let world = World::run(seed, Faults { passing: seed % 10 != 0, lasting: false }, true);
        world.check_results(seed);
        world.check_once_and_in_order(seed);
        assert_eq!(world.failures(), 0, "seed {seed}");
        second_flights += world.second_flights;
    }
    assert!(second_flights > 100, "{second_flights} requests went on a second socket");
}

#[test]
fn through_lasting_faults_results_are_true_and_nothing_is_repeated_or_reordered() {
    let (mut failures, mut records) = (0, 0);
    for seed in seeds() {
        let world = World::run(seed, Faults { passing: true, lasting: true }, true);
        world.check_results(seed);
        world.check_once_and_in_order(seed);
        (failures, records) = (failures + world.failures(), records + world.results.len());
    }
    assert!((records / 50..records / 2).contains(&failures), "{failures} of {records} failed");
}

#[test]
fn without_idempotence_retries_repeat_but_never_lose_or_reorder() {
    for seed in seeds() {
        let world = World::run(seed, Faults { passing: true, lasting: false }, false);
        world.check_results(seed);
        assert_eq!(world.failures(), 0, "seed {seed}");
        for log in &world.logs {
            let mut seen = BTreeSet::new();
            assert!(log.records.iter().filter(|&it| seen.insert(it)).is_sorted(), "seed {seed}");
        }
    }
}
