//! Tells which batches belong to aborted transactions, which the broker sends like any others.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::batch::Batch;
use crate::Offset;

/// An entry of a Fetch response's `aborted_transactions`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AbortedTransaction {
    pub producer_id: i64,
    pub first_offset: Offset,
}

#[derive(Debug)]
pub(super) struct Aborted {
    /// Not yet reached, with the earliest last.
    ahead: Vec<AbortedTransaction>,
    /// The producers whose aborted transaction has begun and has not met its marker.
    open: BTreeSet<i64>,
}

impl Aborted {
    pub fn new(mut transactions: Vec<AbortedTransaction>) -> Self {
        transactions.sort_unstable_by_key(|transaction| Reverse(transaction.first_offset));
        Self { ahead: transactions, open: BTreeSet::new() }
    }

    /// Whether the batch lies in an aborted transaction of its producer. Ask in log order.
    #[inline]
    pub fn covers(&mut self, batch: &Batch) -> bool {
        if !batch.is_transactional() {
            return false;
        }
        while let Some(begun) = self.ahead.pop_if(|next| next.first_offset <= batch.last_offset) {
            self.open.insert(begun.producer_id);
        }
        self.open.contains(&batch.producer_id)
    }

    /// Takes the key of a control record: a version, then a type, of which 0 means abort.
    pub fn handle_marker(&mut self, producer_id: i64, key: [u8; 4]) {
        if let [_, _, 0, 0] = key {
            self.open.remove(&producer_id);
        }
    }
}
