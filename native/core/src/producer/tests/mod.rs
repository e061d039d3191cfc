mod broker;
mod pace;
mod requests;
mod sending;
mod simulation;

use std::sync::Arc;
use std::time::Instant;

use super::*;
use crate::cluster::{Metadata, NodeId, testing};
use crate::config::ProducerConfig;
use crate::records::NewRecord;

/// Each record's receipt is its number, which its value starts with too.
type Numbers = Vec<u32>;

impl Receipts for Numbers {
    fn count(&self) -> usize {
        self.len()
    }

    fn copy_from(&mut self, other: &Self, index: usize) {
        self.push(other[index]);
    }
}

fn config(params: &[(&str, &str)]) -> ProducerConfig {
    let params = [("bootstrap.servers", "broker:9092")].iter().chain(params);
    let pairs: Vec<_> = params.map(|&(key, value)| (key.into(), value.into())).collect();
    ProducerConfig::parse(&pairs).unwrap().0
}

/// A sender that has its producer id, and no metadata yet.
fn start(params: &[(&str, &str)], now: Instant) -> (Arc<Accumulator<Numbers>>, Sender<Numbers>) {
    let accumulator = Arc::new(Accumulator::new(config(params)));
    let mut sender = Sender::new(accumulator.clone(), now);
    if sender.wants_producer_id() {
        sender.handle_producer_id(1, 0);
    }
    (accumulator, sender)
}

fn metadata(leaders: &[NodeId]) -> Arc<Metadata> {
    let mut metadata = Metadata::default();
    testing::update(&mut metadata, 1, &Vec::from_iter(leaders.iter().map(|&node| (node, 0))));
    Arc::new(metadata)
}

fn append(
    accumulator: &Accumulator<Numbers>,
    partition: Option<i32>,
    number: u32,
    size: usize,
    now: Instant,
) -> Result<Accepted, Refused> {
    append_at(Pace::Patient, accumulator, partition, number, size, || now)
}

fn append_at(
    pace: Pace,
    accumulator: &Accumulator<Numbers>,
    partition: Option<i32>,
    number: u32,
    size: usize,
    now: impl FnOnce() -> Instant,
) -> Result<Accepted, Refused> {
    let mut value = number.to_be_bytes().to_vec();
    value.resize(size.max(4), 0);
    let record = NewRecord { timestamp: 0, key: None, value: Some(&value), headers: &[] };
    let submission = Submission::new(testing::TOPIC, partition, record, 4);
    accumulator.append(&submission, pace, now, |numbers| numbers.push(number))
}

fn numbers(part: &Part) -> Numbers {
    let mut numbers = Vec::new();
    let number = |value: &[u8]| u32::from_be_bytes(*value.first_chunk().unwrap());
    part.records.each(|record| numbers.push(number(record.value.unwrap())));
    numbers
}
