//! A model of the rules by which a partition's leader takes a batch.

use std::collections::{HashMap, VecDeque};

use kafka_protocol::ResponseError::{self, *};

use super::*;
use crate::records::Sequence;
use crate::{Error, Offset};

#[derive(Default)]
pub struct Log {
    pub records: Numbers,
    producers: HashMap<i64, Producer>,
    /// Set once retention has taken the producers' state, which brokers before 2.5 hold against
    /// them.
    forgetful: bool,
}

struct Producer {
    epoch: i16,
    /// The first sequence number, count and offset of the last five batches.
    recent: VecDeque<(i32, usize, Offset)>,
}

pub fn refuse(code: ResponseError) -> Answer {
    Err(Error::from(code).into())
}

impl Log {
    pub fn append(&mut self, sequence: Option<Sequence>, numbers: &[u32]) -> Answer {
        let written = |offset| Ok(Written { offset: Some(offset), append_time: None });
        let offset = self.records.len() as Offset;
        if let Some(Sequence { producer_id, epoch, first }) = sequence {
            let fresh = Producer { epoch, recent: VecDeque::new() };
            match self.producers.get(&producer_id) {
                None if self.forgetful && first != 0 => return refuse(UnknownProducerId),
                None => drop(self.producers.insert(producer_id, fresh)),
                Some(known) if epoch < known.epoch => return refuse(InvalidProducerEpoch),
                Some(known) if epoch > known.epoch => match first {
                    0 => drop(self.producers.insert(producer_id, fresh)),
                    _ => return refuse(OutOfOrderSequenceNumber),
                },
                Some(Producer { recent, .. }) => {
                    let same = recent.iter().find(|it| (it.0, it.1) == (first, numbers.len()));
                    if let Some(&(.., offset)) = same {
                        return written(offset);
                    }
                    if recent.back().is_some_and(|last| last.0 + last.1 as i32 != first) {
                        return refuse(OutOfOrderSequenceNumber);
                    }
                }
            }
            let recent = &mut self.producers.get_mut(&producer_id).unwrap().recent;
            recent.push_back((first, numbers.len(), offset));
            recent.drain(..recent.len().saturating_sub(5));
        }
        self.records.extend(numbers);
        written(offset)
    }

    /// No client could tell whether a forgotten first batch was written, so that case is left out.
    pub fn forget_producers(&mut self) {
        if self.producers.values().all(|it| it.recent.iter().all(|batch| batch.0 != 0)) {
            self.producers.clear();
            self.forgetful = true;
        }
    }
}
