//! One partition's chunks on their way to the BEAM, and the load control over them.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::ledger::Ledger;
use crate::records::Chunk;
use crate::{Offset, Pool, Position};

/// Schedulers take and ack through this lock, so nothing slow happens under it.
pub type SharedQueue = Arc<Mutex<Queue>>;

/// A larger chunk is most of its buffer anyway, and copying it would hold the lock for too long.
const LARGEST_DETACHED: usize = 1 << 20;

/// Delivery pauses when this much is unacked, and resumes at half.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub records: usize,
    pub bytes: usize,
}

/// The fetcher pushes chunks; a BEAM process takes them and acks their records.
///
/// Nothing is sent unasked. A reader that finds nothing is *listening*, and [`Queue::poll_ring`]
/// says when to tell it to take again. A seek or a revoke closes the queue, so that late takes and
/// acks find nothing to act on. After any call, poll both `poll_ring` and `poll_signal`.
#[derive(Debug)]
pub struct Queue {
    limits: Limits,
    /// Each chunk with the time of its fetch. The first starts with a record that is due.
    chunks: VecDeque<(Chunk, Instant)>,
    bytes: usize,
    ledger: Ledger,
    overloaded: bool,
    paused: bool,
    stopped: bool,
    listening: bool,
    /// The chunks were dropped, and none is accepted until the fetcher has seen that.
    rewound: bool,
    /// The record whose ack the reader wants to hear of.
    awaited: Option<Offset>,
    wake: Wake,
    signal: bool,
}

/// When the fetcher wants a signal.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Wake {
    /// When a reader leaves fewer bytes than this in the queue.
    pub below: usize,
    /// When everything below this offset is acked.
    pub acked_to: Option<Offset>,
}

/// What the fetcher plans by.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Status {
    pub bytes: usize,
    /// A reader would take a record now, and there is none.
    pub hungry: bool,
    pub unacked: usize,
    pub committable: Option<Position>,
    /// Reading must start over from here.
    pub rewind: Option<Position>,
}

#[derive(Debug)]
pub struct Taken {
    /// With the time of its fetch.
    pub chunk: Option<(Chunk, Instant)>,
    pub next: Next,
}

/// What a reader should do after a take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// Take again.
    More,
    /// Take again with a higher limit on the weight.
    Heavy,
    /// Too much is unacked. Ack and take again, or listen.
    Overloaded,
    /// Wait for the ring: the reader is listening.
    Wait,
}

/// What an ack brought about.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Acked {
    pub resumed: bool,
    /// It covered the record that [`Queue::await_ack`] last named.
    pub awaited: bool,
}

impl Queue {
    pub(super) fn new(limits: Limits, paused: bool) -> Self {
        Self {
            limits,
            chunks: VecDeque::new(),
            bytes: 0,
            ledger: Ledger::default(),
            overloaded: false,
            paused,
            stopped: false,
            listening: false,
            rewound: false,
            awaited: None,
            wake: Wake::default(),
            signal: false,
        }
    }

    /// Delivers up to `most` records of the next chunk, unless that weighs over `heaviest`.
    pub fn take(&mut self, most: usize, heaviest: usize, now: Instant) -> Taken {
        let heavy = self.chunks.front().is_some_and(|(chunk, _)| chunk.weight() > heaviest);
        if self.has_due() && heavy {
            return Taken { chunk: None, next: Next::Heavy };
        }
        let chunk = (self.has_due() && most > 0).then(|| self.deliver(most, now));
        self.signal_if_low();
        let next = match (self.has_due(), self.overloaded) {
            (true, _) => Next::More,
            (false, true) => Next::Overloaded,
            (false, false) => Next::Wait,
        };
        self.listening = next == Next::Wait;
        Taken { chunk, next }
    }

    /// Asks for a ring when there is something to take, which may be at once.
    pub fn listen(&mut self) {
        self.listening = true;
        self.signal_if_low();
    }

    pub fn await_ack(&mut self, offset: Offset) {
        self.awaited = Some(offset);
    }

    pub fn ack(&mut self, offsets: RangeInclusive<Offset>) -> Acked {
        let was_overloaded = self.overloaded;
        let awaited = self.awaited.take_if(|offset| offsets.contains(offset)).is_some();
        self.ledger.ack(offsets);
        self.settle();
        let resumed = was_overloaded && !self.overloaded;
        if resumed {
            self.signal_if_low();
        }
        Acked { resumed, awaited }
    }

    /// Fetches the records again that have been unacked for at least `age`. They are delivered
    /// before any others, whatever the load. Returns how many there are.
    pub fn redeliver(&mut self, age: Duration, now: Instant) -> usize {
        let count = self.ledger.want_again(age, now);
        if count > 0 {
            self.rewind();
        }
        count
    }

    /// As [`Queue::redeliver`], for one record.
    pub fn retry(&mut self, offset: Offset) {
        if self.ledger.want(offset) {
            self.rewind();
        }
    }

    /// How many records a reader still has to ack, and the first offset that is not acked.
    pub fn outstanding(&self) -> (usize, Option<Offset>) {
        let first = self.ledger.committable().filter(|_| self.ledger.unacked_records() > 0);
        (self.ledger.records_out(), first.map(|position| position.offset))
    }

    /// When the first unacked record was last delivered.
    pub fn oldest(&self) -> Option<Instant> {
        self.ledger.oldest()
    }

    /// Whether to tell the reader that it can take again.
    pub fn poll_ring(&mut self) -> bool {
        let ring = self.listening && self.has_due();
        self.listening &= !ring;
        ring
    }

    /// Whether to tell the fetcher to look at this queue.
    pub fn poll_signal(&mut self) -> bool {
        std::mem::take(&mut self.signal)
    }

    fn has_due(&self) -> bool {
        let due = |(chunk, _): &(Chunk, _)| !self.overloaded || self.is_repeat(chunk);
        !self.paused && self.chunks.front().is_some_and(due)
    }

    fn is_repeat(&self, chunk: &Chunk) -> bool {
        let frontier = self.ledger.frontier();
        first_offset(chunk).zip(frontier).is_some_and(|(first, end)| first < end.offset)
    }

    fn deliver(&mut self, most: usize, now: Instant) -> (Chunk, Instant) {
        let (front, _) = &self.chunks[0];
        let repeat = self.is_repeat(front);
        let count = if repeat {
            let marks = front.marks().take(most);
            marks.take_while(|&(offset, _)| self.ledger.deliver_again(offset, now)).count()
        } else {
            most.min(self.limits.records.saturating_sub(self.ledger.unacked_records()).max(1))
        };
        let (chunk, fetched_at) = self.pop(count);
        if !repeat {
            self.ledger.deliver(chunk.marks(), chunk.end(), now);
        }
        self.settle();
        (chunk, fetched_at)
    }

    /// Removes up to `count` records of the first chunk.
    fn pop(&mut self, count: usize) -> (Chunk, Instant) {
        let (mut chunk, fetched_at) = self.chunks.pop_front().expect("callers have seen a chunk");
        self.bytes -= chunk.bytes();
        if count >= chunk.len() {
            return (chunk, fetched_at);
        }
        let head = chunk.split_to(count);
        self.bytes += chunk.bytes();
        self.chunks.push_front((chunk, fetched_at));
        (head, fetched_at)
    }

    /// Brings everything that follows from the ledger up to date.
    fn settle(&mut self) {
        self.skip_undue();
        let (records, bytes) = (self.ledger.unacked_records(), self.ledger.unacked_bytes());
        let Limits { records: max_records, bytes: max_bytes } = self.limits;
        // One record alone never pauses delivery, however large it is.
        self.overloaded = records >= 2
            && match self.overloaded {
                false => records >= max_records || bytes >= max_bytes,
                true => records > max_records / 2 || bytes > max_bytes / 2,
            };

        // Finding the first unacked record takes a search, which most acks can do without.
        let near = |goal| self.ledger.frontier().is_some_and(|it| it.offset >= goal);
        let acked = |goal| self.ledger.committable().is_some_and(|it| it.offset >= goal);
        if self.wake.acked_to.is_some_and(|goal| near(goal) && acked(goal)) {
            (self.wake.acked_to, self.signal) = (None, true);
        }
    }

    /// Drops what leads the queue and is not to be delivered: chunks with no records, and on a
    /// second reading the records that are not wanted again.
    fn skip_undue(&mut self) {
        while let Some((chunk, _)) = self.chunks.front() {
            if !chunk.is_empty() && !self.is_repeat(chunk) && !self.ledger.wants_any() {
                return;
            }
            let start = first_offset(chunk).map_or(chunk.end(), Position::at);
            self.ledger.pass(Position { epoch: chunk.epoch(), ..start });
            let next = self.ledger.next_to_read().map_or(0, |next| next.offset);
            let undue = chunk.marks().take_while(|&(offset, _)| offset < next).count();
            if undue == 0 && !chunk.is_empty() {
                return;
            }
            let (skipped, _) = self.pop(undue);
            self.ledger.pass(skipped.end());
            self.signal_if_low();
            if self.chunks.is_empty() && skipped.end().offset < next {
                // Jumping to what is wanted beats reading everything before it again.
                self.rewind();
            }
        }
    }

    fn signal_if_low(&mut self) {
        if self.bytes < self.wake.below {
            (self.wake.below, self.signal) = (0, true);
        }
    }
}

/// The fetcher's side.
impl Queue {
    pub(super) fn push(&mut self, chunks: Vec<Chunk>, fetched_at: Instant) {
        if !self.rewound && !self.stopped {
            self.bytes += chunks.iter().map(Chunk::bytes).sum::<usize>();
            self.chunks.extend(chunks.into_iter().map(|chunk| (chunk, fetched_at)));
            self.settle();
        }
    }

    /// Notes that no record comes before `position`. The queue must be empty.
    pub(super) fn pass(&mut self, position: Position) {
        // Until the fetcher has seen a rewind, it knows nothing of the records that are wanted.
        if !self.rewound {
            self.ledger.pass(position);
            self.settle();
        }
    }

    pub(super) fn status(&mut self, wake: Wake) -> Status {
        (self.wake, self.signal) = (wake, false);
        let rewound = std::mem::take(&mut self.rewound);
        let wants = !self.overloaded || self.ledger.wants_any();
        Status {
            bytes: self.bytes,
            hungry: self.listening && wants && !self.paused && self.chunks.is_empty(),
            unacked: self.ledger.unacked_records(),
            committable: self.ledger.committable(),
            rewind: self.ledger.next_to_read().filter(|_| rewound),
        }
    }

    pub(super) fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    pub(super) fn is_held(&self) -> bool {
        self.paused || self.overloaded
    }

    pub(super) fn set_paused(&mut self, paused: bool) {
        self.paused = paused;
    }

    /// Drops the chunks, to be fetched again.
    pub(super) fn rewind(&mut self) {
        self.chunks.clear();
        (self.bytes, self.rewound, self.signal) = (0, true, true);
    }

    /// Ends delivery for good. Acks still count.
    pub(super) fn stop(&mut self) {
        self.chunks.clear();
        (self.bytes, self.stopped) = (0, true);
    }

    /// Copies one chunk out of its response. Returns whether there is a chunk at this index.
    pub(super) fn detach(&mut self, index: usize, pool: &Pool) -> bool {
        let Some((chunk, _)) = self.chunks.get_mut(index) else { return false };
        if chunk.bytes() <= LARGEST_DETACHED {
            chunk.detach(pool);
        }
        true
    }
}

fn first_offset(chunk: &Chunk) -> Option<Offset> {
    chunk.marks().next().map(|(offset, _)| offset)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with_ten_out() -> Queue {
        let mut queue = Queue::new(Limits { records: 100, bytes: 100 }, false);
        queue.ledger.deliver((0..10).map(|offset| (offset, 1)), Position::at(10), Instant::now());
        queue
    }

    #[test]
    fn a_retry_rereads_from_its_record_unless_that_is_acked() {
        let mut queue = with_ten_out();
        queue.ack(0..=2);
        queue.retry(1);
        queue.retry(10);
        assert_eq!(queue.status(Wake::default()).rewind, None);

        queue.retry(7);
        queue.retry(7);
        assert_eq!(queue.outstanding(), (6, Some(3)));
        assert_eq!(queue.status(Wake::default()).rewind, Some(Position::at(7)));

        queue.ack(3..=9);
        assert_eq!(queue.outstanding(), (0, None));
    }

    #[test]
    fn the_awaited_ack_is_reported_once() {
        let mut queue = with_ten_out();
        queue.await_ack(7);
        assert_eq!(
            [0..=6, 8..=9, 6..=7, 7..=7].map(|it| queue.ack(it).awaited),
            [false, false, true, false]
        );
    }

    #[test]
    fn a_position_from_before_a_retry_does_not_ack_the_record() {
        let mut queue = with_ten_out();
        queue.retry(0);
        queue.pass(Position::at(50));
        assert_eq!(queue.ledger.committable(), Some(Position::at(0)));
    }
}
