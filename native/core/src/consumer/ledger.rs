//! Which of a partition's delivered records are still unacked.

use std::collections::VecDeque;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use crate::{LeaderEpoch, Offset, Position};

/// Remembers each delivery until its last record is acked, so one missing ack costs one delivery's
/// memory however far the partition has moved on.
#[derive(Debug, Default)]
pub struct Ledger {
    /// In offset order. Each has an unacked record.
    deliveries: VecDeque<Delivery>,
    /// Everything below has been delivered or holds no record. Unknown until the start is.
    frontier: Option<Position>,
    records: usize,
    bytes: usize,
    /// How many marks are [`State::Wanted`].
    wanted: usize,
}

#[derive(Debug)]
struct Delivery {
    marks: Vec<Mark>,
    last: Offset,
    unacked: usize,
    epoch: Option<LeaderEpoch>,
    at: Instant,
}

#[derive(Clone, Copy, Debug)]
struct Mark {
    offset: Offset,
    value_bytes: u32,
    state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Out,
    /// To be delivered again. An ack of the earlier delivery still counts.
    Wanted,
    Acked,
}

impl Ledger {
    pub fn frontier(&self) -> Option<Position> {
        self.frontier
    }

    pub fn unacked_records(&self) -> usize {
        self.records
    }

    pub fn unacked_bytes(&self) -> usize {
        self.bytes
    }

    /// The unacked records that are not waiting to be delivered again.
    pub fn records_out(&self) -> usize {
        self.records - self.wanted
    }

    pub fn wants_any(&self) -> bool {
        self.wanted > 0
    }

    /// The first unacked record, or else the frontier.
    pub fn committable(&self) -> Option<Position> {
        self.first(|state| state != State::Acked).or(self.frontier)
    }

    /// Where reading must go on: at the first record that is wanted again, or else the frontier.
    pub fn next_to_read(&self) -> Option<Position> {
        self.first_wanted().or(self.frontier)
    }

    /// When the oldest unacked record was last delivered.
    pub fn oldest(&self) -> Option<Instant> {
        self.deliveries.front().map(|delivery| delivery.at)
    }

    /// Enters records past the frontier, each as its offset and the size of its value.
    pub fn deliver(
        &mut self,
        records: impl Iterator<Item = (Offset, u32)>,
        end: Position,
        now: Instant,
    ) {
        let mark = |(offset, value_bytes)| Mark { offset, value_bytes, state: State::Out };
        let marks: Vec<_> = records.map(mark).collect();
        self.frontier = Some(end);
        if let Some(&Mark { offset: last, .. }) = marks.last() {
            self.records += marks.len();
            self.bytes += marks.iter().map(|mark| mark.value_bytes as usize).sum::<usize>();
            let unacked = marks.len();
            self.deliveries.push_back(Delivery { marks, last, unacked, epoch: end.epoch, at: now });
        }
    }

    /// Notes that reading has found nothing more to deliver below `position`. A record there that
    /// was wanted again has left the log, and counts as acked.
    pub fn pass(&mut self, position: Position) {
        while let Some(gone) = self.first_wanted().filter(|next| next.offset < position.offset) {
            self.ack(gone.offset..=gone.offset);
        }
        if self.frontier.is_none_or(|frontier| frontier.offset < position.offset) {
            self.frontier = Some(position);
        }
    }

    /// Offsets that were not delivered, or are acked already, are passed over.
    pub fn ack(&mut self, offsets: RangeInclusive<Offset>) {
        let mut index = self.deliveries.partition_point(|it| it.last < *offsets.start());
        while let Some(delivery) = self.deliveries.get_mut(index) {
            let from = delivery.index_of(*offsets.start());
            let marks = delivery.marks[from..].iter_mut();
            for mark in marks.take_while(|mark| mark.offset <= *offsets.end()) {
                let state = std::mem::replace(&mut mark.state, State::Acked);
                if state != State::Acked {
                    delivery.unacked -= 1;
                    self.records -= 1;
                    self.bytes -= mark.value_bytes as usize;
                    self.wanted -= usize::from(state == State::Wanted);
                }
            }
            let finished = delivery.last >= *offsets.end();
            match delivery.unacked {
                0 => drop(self.deliveries.remove(index)),
                _ => index += 1,
            }
            if finished {
                break;
            }
        }
    }

    /// Wants each record again that has been out for at least `age`. Returns how many that is.
    pub fn want_again(&mut self, age: Duration, now: Instant) -> usize {
        let before = self.wanted;
        let old = self.deliveries.iter_mut().filter(|delivery| delivery.at + age <= now);
        for mark in old.flat_map(|it| &mut it.marks).filter(|mark| mark.state == State::Out) {
            mark.state = State::Wanted;
            self.wanted += 1;
        }
        self.wanted - before
    }

    /// Wants the record at `offset` again, if it is out. Returns whether it was.
    pub fn want(&mut self, offset: Offset) -> bool {
        let wanted = self.change(offset, State::Out, State::Wanted).is_some();
        self.wanted += usize::from(wanted);
        wanted
    }

    /// Delivers this record again, if it is wanted.
    pub fn deliver_again(&mut self, offset: Offset, now: Instant) -> bool {
        let Some(delivery) = self.change(offset, State::Wanted, State::Out) else { return false };
        delivery.at = now;
        self.wanted -= 1;
        true
    }

    /// Changes one record's state if it is `from`, and then returns its delivery.
    fn change(&mut self, offset: Offset, from: State, to: State) -> Option<&mut Delivery> {
        let index = self.deliveries.partition_point(|delivery| delivery.last < offset);
        let delivery = self.deliveries.get_mut(index)?;
        let index = delivery.index_of(offset);
        let mark = &mut delivery.marks[index];
        (mark.offset == offset && mark.state == from).then(|| mark.state = to)?;
        Some(delivery)
    }

    fn first_wanted(&self) -> Option<Position> {
        self.wants_any().then(|| self.first(|state| state == State::Wanted)).flatten()
    }

    fn first(&self, matches: impl Fn(State) -> bool) -> Option<Position> {
        self.deliveries.iter().find_map(|delivery| {
            let mark = delivery.marks.iter().find(|mark| matches(mark.state))?;
            Some(Position { offset: mark.offset, epoch: delivery.epoch })
        })
    }
}

impl Delivery {
    /// The first mark at or after `offset`. Without gaps, which is usual, it needs no search.
    fn index_of(&self, offset: Offset) -> usize {
        let guess = offset.saturating_sub(self.marks[0].offset).max(0) as usize;
        match self.marks.get(guess) {
            Some(mark) if guess == 0 || mark.offset == offset => guess,
            _ => self.marks.partition_point(|mark| mark.offset < offset),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn the_commit_stops_at_the_first_unacked_record_whatever_the_acks_do() {
        for seed in 0..300 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut ledger, mut unacked, mut next) = (Ledger::default(), BTreeMap::new(), 0);
            ledger.pass(Position::at(0));
            for _ in 0..100 {
                if rng.u8(..3) == 0 {
                    let mut records = Vec::new();
                    for _ in 0..rng.usize(..8) {
                        next += rng.choice([0, 0, 0, 3]).unwrap();
                        records.push((next, rng.u32(..100)));
                        next += 1;
                    }
                    next += rng.i64(0..2);
                    unacked.extend(records.iter().copied());
                    ledger.deliver(records.into_iter(), Position::at(next), Instant::now());
                } else {
                    // Repeated, out of order, early and for offsets that hold no record.
                    let first = rng.i64(-2..next + 5);
                    let offsets = first..=first + rng.choice([0, 0, 2, 30]).unwrap();
                    unacked.retain(|offset, _| !offsets.contains(offset));
                    ledger.ack(offsets);
                }
                let expected = unacked.keys().next().copied().unwrap_or(next);
                assert_eq!(ledger.committable(), Some(Position::at(expected)), "seed {seed}");
                assert_eq!(ledger.unacked_records(), unacked.len());
                assert_eq!(ledger.unacked_bytes(), unacked.values().sum::<u32>() as usize);
            }
        }
    }

    #[test]
    fn one_missing_ack_keeps_one_delivery() {
        let mut ledger = Ledger::default();
        for first in (0..100_000).step_by(100) {
            let records = (first..first + 100).map(|offset| (offset, 1));
            ledger.deliver(records, Position::at(first + 100), Instant::now());
            ledger.ack(first.max(1)..=first + 99);
        }
        assert_eq!((ledger.deliveries.len(), ledger.committable()), (1, Some(Position::at(0))));
        ledger.ack(0..=0);
        assert_eq!(ledger.committable(), Some(Position::at(100_000)));
    }
}
