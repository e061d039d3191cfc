//! Records together with what their senders want back.

use std::sync::Arc;
use std::time::Instant;

use crate::records::{BatchWriter, ClosedBatch, NewRecord};
use crate::{Offset, Result, TopicPartition};

/// What the caller keeps for each record of a batch, in order, and gets back with its outcome.
pub trait Receipts: Default + Send + 'static {
    fn count(&self) -> usize;

    /// Appends a copy of `other`'s receipt at `index`.
    fn copy_from(&mut self, other: &Self, index: usize);
}

/// What became of some records.
#[derive(Debug)]
pub struct Outcome<R> {
    /// Its number is -1 for records that never got one.
    pub partition: TopicPartition,
    pub receipts: R,
    /// The buffer space to release once the receipts are dealt with.
    pub charge: usize,
    pub result: Result<Written>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Written {
    /// The first record's. Unknown with `acks=0`.
    pub offset: Option<Offset>,
    /// Replaces the records' timestamps, in a topic that keeps the broker's time.
    pub append_time: Option<i64>,
}

/// A batch that still takes records.
#[derive(Debug)]
pub struct OpenBatch<R> {
    pub records: BatchWriter,
    pub receipts: R,
    pub charge: usize,
    pub created: Instant,
    /// The partition that each record asked for, while the topic's partitions are unknown.
    pub requested: Vec<Option<i32>>,
}

#[derive(Debug)]
pub struct Batch<R> {
    pub records: Arc<ClosedBatch>,
    pub receipts: R,
    pub charge: usize,
    pub created: Instant,
}

impl<R: Receipts> OpenBatch<R> {
    pub fn new(records: BatchWriter, created: Instant) -> Self {
        Self { records, receipts: R::default(), charge: 0, created, requested: Vec::new() }
    }

    #[inline]
    pub fn push(&mut self, record: &NewRecord, charge: usize, receipt: impl FnOnce(&mut R)) {
        self.records.append(record);
        receipt(&mut self.receipts);
        self.charge += charge;
    }

    pub fn close(self) -> Batch<R> {
        let Self { records, receipts, charge, created, .. } = self;
        Batch { records: Arc::new(records.close()), receipts, charge, created }
    }
}

impl<R: Receipts> Batch<R> {
    pub fn end(self, partition: &TopicPartition, result: Result<Written>) -> Outcome<R> {
        let Self { receipts, charge, .. } = self;
        Outcome { partition: partition.clone(), receipts, charge, result }
    }

    /// Visits each record with its index and its share of the charge.
    pub fn each(&self, mut visit: impl FnMut(usize, &NewRecord, usize)) {
        let (count, mut index) = (self.records.len(), 0);
        self.records.each(|record| {
            let share = self.charge / count + usize::from(index < self.charge % count);
            visit(index, record, share);
            index += 1;
        });
    }

    /// The records whose index is `chosen`, and the rest. Neither may come out empty.
    pub fn divide(&self, chosen: impl Fn(usize) -> bool) -> [Self; 2] {
        let mut parts = [(); 2].map(|()| OpenBatch::<R>::new(BatchWriter::new(0), self.created));
        self.each(|index, record, share| {
            let part = &mut parts[usize::from(!chosen(index))];
            part.push(record, share, |receipts| receipts.copy_from(&self.receipts, index));
        });
        parts.map(OpenBatch::close)
    }
}
