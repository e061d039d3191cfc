//! What the fetcher tells its task to do.

use super::{Cut, EpochCheck, Fetch, JobId, Lookup, SharedQueue};
use crate::cluster::{Hint, Interest};
use crate::{Error, Offset, Report, TopicPartition};

#[derive(Debug)]
pub enum Output {
    Fetch(Fetch),
    Lookup(Lookup),
    EpochCheck(EpochCheck),
    Cut(Box<Cut>),

    /// Keep metadata for these topics.
    Interest(Interest),
    RefreshMetadata,
    Hints(Vec<Hint>),

    /// The partition has a new queue, which replaces any earlier one.
    Opened(TopicPartition, SharedQueue),
    Closed(TopicPartition),
    /// The partition's reader can take again.
    Ring(TopicPartition),
    Notify(Notification),
    Report(Report),

    /// A start position has been found, and is worth committing.
    Positioned,
    /// The partitions of this drain may be committed and given up.
    Drained(JobId),
    /// The consumer cannot go on.
    Failed(Error),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Notification {
    Assigned(Vec<TopicPartition>),
    Revoking(Vec<TopicPartition>),
    Unassigned(Vec<TopicPartition>),
    CaughtUp,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stats {
    pub partition: TopicPartition,
    /// The next offset to deliver.
    pub position: Option<Offset>,
    pub committed: Option<Offset>,
    pub end_offset: Option<Offset>,
    pub unacked: usize,
    pub paused: bool,
}

impl Stats {
    pub fn lag(&self) -> Option<i64> {
        self.end_offset.zip(self.position).map(|(end, position)| (end - position).max(0))
    }
}
