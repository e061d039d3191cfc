//! When the sender has to look at new batches, so that most appends need not wake it.

use std::mem::take;
use std::time::{Duration, Instant};

use crate::TopicPartition;
use crate::producer::queues::{Opened, UNROUTED};

#[derive(Default)]
pub struct Alarm {
    /// When the sender last looked.
    pub polled: Option<Instant>,
    /// Partitions whose queues were empty then, and no longer are.
    stirred: Vec<TopicPartition>,
    /// When the first of their batches has lingered enough.
    due: Option<Instant>,
    /// When the sender polls next by itself.
    rings: Option<Instant>,
}

impl Alarm {
    /// Returns whether the sender needs waking.
    pub fn note(&mut self, opened: Opened, linger: Duration) -> bool {
        if opened.ahead > 0 {
            // The batch before it has just become full. A longer queue waits for its broker.
            return opened.ahead == 1;
        }
        let unrouted = opened.partition.partition == UNROUTED;
        let due = if unrouted { opened.created } else { opened.created + linger };
        self.stirred.push(opened.partition);
        self.due = self.due.into_iter().chain([due]).min();
        let late = self.rings.is_none_or(|rings| rings > due);
        if late {
            self.rings = Some(due);
        }
        late
    }

    /// The partitions that were stirred since the last poll.
    pub fn poll(&mut self, now: Instant) -> Vec<TopicPartition> {
        (self.due, self.polled) = (None, Some(now));
        take(&mut self.stirred)
    }

    /// When to poll next, given the sender's own deadline.
    pub fn set(&mut self, deadline: Option<Instant>) -> Option<Instant> {
        self.rings = deadline.into_iter().chain(self.due).min();
        self.rings
    }
}
