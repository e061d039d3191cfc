//! Records that the poller has taken for another process, and that are not yet terms.

use std::collections::VecDeque;
use std::time::Instant;

use parking_lot::Mutex;

use super::{Next, Taken};
use crate::records::Chunk;

/// One port's parcels, oldest first. Their records count as delivered, so each is a copy, outside
/// the consumer's budget.
#[derive(Debug, Default)]
pub struct Parcels(Mutex<VecDeque<(Chunk, Instant)>>);

impl Parcels {
    pub fn pack(&self, chunk: &Chunk, fetched_at: Instant) {
        let copy = chunk.copy();
        self.0.lock().push_back((copy, fetched_at));
    }

    /// As a queue's `take`, from the oldest parcel. [`Next::Wait`] says that this one is used up.
    pub fn take(&self, most: usize, heaviest: usize) -> Taken {
        let mut parcels = self.0.lock();
        match parcels.front_mut() {
            Some((chunk, _)) if chunk.weight() > heaviest => {
                Taken { chunk: None, next: Next::Heavy }
            }
            Some((chunk, fetched_at)) if most < chunk.len() => {
                Taken { chunk: Some((chunk.split_to(most), *fetched_at)), next: Next::More }
            }
            _ => {
                let chunk = parcels.pop_front();
                if parcels.is_empty() {
                    // A trickle to a stalled reader may have left room for a thousand.
                    parcels.shrink_to(8);
                }
                Taken { chunk, next: Next::Wait }
            }
        }
    }
}
