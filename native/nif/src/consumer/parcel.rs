//! Records that the poller has taken for another process, and that are not yet terms.

use std::time::Instant;

use kafka_core::consumer::{Next, Taken};
use kafka_core::records::Chunk;
use parking_lot::Mutex;
use rustler::{Encoder, Env, NewBinary, Resource, ResourceArc, Term};

const LABEL_BYTES: usize = 16;

/// Its records count as delivered, so it holds a copy of them, outside the consumer's budget.
pub struct Parcel(Mutex<Option<(Chunk, Instant)>>);

#[rustler::resource_impl]
impl Resource for Parcel {}

// A panic could only lose the chunk, and it also ends the process that was to read it.
impl std::panic::RefUnwindSafe for Parcel {}

impl Parcel {
    /// Returns `{parcel, labels}`: each record's offset and timestamp, as 64 bits in one binary.
    pub fn pack<'a>(env: Env<'a>, chunk: &Chunk, fetched_at: Instant) -> Term<'a> {
        let parcel = ResourceArc::new(Self(Mutex::new(Some((chunk.copy(), fetched_at)))));
        let mut labels = NewBinary::new(env, chunk.len() * LABEL_BYTES);
        for (label, record) in labels.chunks_exact_mut(LABEL_BYTES).zip(chunk.records()) {
            label[..8].copy_from_slice(&record.offset.to_be_bytes());
            label[8..].copy_from_slice(&record.timestamp.to_be_bytes());
        }
        (parcel, Term::from(labels)).encode(env)
    }

    /// As a queue's `take`. The last one frees the bytes, long before the collector would.
    pub fn take(&self, most: usize, heaviest: usize) -> Taken {
        let mut left = self.0.lock();
        match &mut *left {
            Some((chunk, _)) if chunk.weight() > heaviest => {
                Taken { chunk: None, next: Next::Heavy }
            }
            Some((chunk, fetched_at)) if most < chunk.len() => {
                Taken { chunk: Some((chunk.split_to(most), *fetched_at)), next: Next::More }
            }
            _ => Taken { chunk: left.take(), next: Next::Wait },
        }
    }
}
