//! Aborted transactions and their markers.

use std::collections::BTreeMap;

use fastrand::Rng;
use kafka_core::Offset;
use kafka_core::records::{AbortedTransaction, ReadOptions};

use crate::logs::*;
use crate::reading::*;

/// Interleaved transactions of three producers, among plain batches of the same producers.
#[derive(Default)]
struct History {
    batches: Vec<Batch>,
    /// With the offset of each one's marker.
    aborted: Vec<(AbortedTransaction, Offset)>,
    visible: Vec<Offset>,
}

impl History {
    fn random(rng: &mut Rng) -> Self {
        let (mut history, mut open) = (Self::default(), BTreeMap::<i64, Vec<Offset>>::new());
        for step in 0..33 {
            let next = history.batches.last().map_or(0, Batch::end);
            let data = Batch::at(next..next + rng.i64(1..4));
            // The last steps close whatever is open.
            let (producer_id, action) =
                if step < 30 { (rng.i64(0..3), rng.u8(..8)) } else { (step - 30, rng.u8(..2)) };
            history.batches.push(match action {
                0 | 1 => {
                    let offsets = open.remove(&producer_id).unwrap_or_default();
                    if action == 1 {
                        history.visible.extend(offsets);
                    } else if let Some(&first_offset) = offsets.first() {
                        let transaction = AbortedTransaction { producer_id, first_offset };
                        history.aborted.push((transaction, next));
                    }
                    Batch::marker(next, producer_id, action)
                }
                2 => Batch::marker(next, producer_id, 5),
                3 => {
                    history.visible.extend(next..data.end());
                    Batch { producer_id, ..data }
                }
                _ => {
                    open.entry(producer_id).or_default().extend(next..data.end());
                    Batch { producer_id, attributes: TRANSACTIONAL, ..data }
                }
            });
        }
        history.visible.sort();
        history
    }

    /// Answers as a broker does: whole batches, and the aborted transactions that overlap them.
    fn fetch(&self, from: Offset, batches: usize, options: ReadOptions) -> Outcome {
        let rest = self.batches.iter().filter(|batch| batch.end() > from);
        let batches: Vec<_> = rest.take(batches).cloned().collect();
        let end = batches[batches.len() - 1].end();
        let aborted = self.aborted.iter().filter_map(|&(transaction, marker)| {
            (marker >= from && transaction.first_offset < end).then_some(transaction)
        });
        read_with(&encode(&batches), from, aborted.collect(), options)
    }
}

#[test]
fn aborted_records_are_hidden_wherever_a_fetch_starts_and_ends() {
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let history = History::random(rng);
        let end = history.batches.last().unwrap().end();
        let start = rng.i64(0..end / 2);
        let (mut next, mut seen) = (start, Vec::new());
        while next < end {
            let options = ReadOptions { chunk_records: rng.usize(1..6), ..OPTIONS };
            let outcome = history.fetch(next, rng.usize(1..20), options);
            assert!(outcome.position.offset > next, "seed {seed}");
            seen.extend(outcome.offsets());
            next = outcome.position.offset;
        }
        let expected: Vec<_> = history.visible.into_iter().filter(|&at| at >= start).collect();
        assert_eq!(seen, expected, "seed {seed}");
    }
}

#[test]
fn read_uncommitted_shows_aborted_records_but_no_markers() {
    let history = History::random(&mut Rng::with_seed(1));
    assert!(!history.aborted.is_empty());
    let data = history.batches.iter().filter(|batch| batch.attributes & CONTROL == 0);
    let outcome = history.fetch(0, usize::MAX, ReadOptions { read_committed: false, ..OPTIONS });
    assert_eq!(
        outcome.offsets(),
        data.flat_map(|batch| batch.base..batch.end()).collect::<Vec<_>>()
    );
}

#[test]
fn a_fully_aborted_fetch_advances_even_past_an_emptied_marker() {
    let data = |offsets| Batch { producer_id: 1, attributes: TRANSACTIONAL, ..Batch::at(offsets) };
    let emptied = Batch { count: 0, body: vec![], ..Batch::marker(3, 1, 0) };
    let aborted = vec![AbortedTransaction { producer_id: 1, first_offset: 0 }];
    let outcome = read_with(&encode(&[data(0..3), emptied, data(4..6)]), 0, aborted, OPTIONS);
    assert_eq!((outcome.records, outcome.position.offset, outcome.error), (vec![], 6, None));
}
