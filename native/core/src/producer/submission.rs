//! A record on its way into the accumulator, and what its sender is told.

use crate::records::NewRecord;

/// Copying more than this takes too long for anyone who holds the lock.
pub(super) const LARGE_BYTES: usize = 128 * 1024;

#[derive(Clone, Copy, Debug)]
pub struct Submission<'a> {
    pub(super) topic: &'a str,
    pub(super) partition: Option<i32>,
    pub(super) record: NewRecord<'a>,
    pub(super) size: usize,
    pub(super) receipt_size: usize,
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

/// How long the sender's thread can be kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// For a small part of a millisecond.
    Quick,
    Patient,
}

/// The record will get an outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Accepted {
    /// Whether the sender must be polled before the deadline that it gave.
    pub wake: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refused {
    /// It cannot be done at [`Pace::Quick`].
    Slow,
    /// There is no room for now.
    Full,
    /// The whole buffer could not hold it.
    LargerThanBuffer,
    Closed,
}
