//! Record batches: reading what a Fetch returns, and writing what a Produce sends.
//!
//! A [`Reader`] takes one partition's bytes and hands out [`Chunk`]s. All checking happens there,
//! off the BEAM's schedulers, so that going through a chunk's [`Record`]s cannot fail.

mod aborted;
mod batch;
mod chunk;
mod codec;
mod cursor;
mod fault;
mod index;
mod legacy;
mod reader;
mod record;
mod sealed;
mod writer;

pub use aborted::AbortedTransaction;
pub use batch::HEADER_BYTES;
pub use chunk::Chunk;
pub use reader::{ReadOptions, Reader};
pub use record::{Headers, Record, Records};
pub use sealed::{SealedBatch, Sequence};
pub use writer::{BatchWriter, ClosedBatch, NewRecord};

/// The most that one batch may hold once decompressed. Brokers accept 1 MiB by default.
///
/// A batch is checked whole before any of it is delivered, so this bounds what a few compressed
/// bytes can make a consumer allocate.
pub const MAX_BATCH_BYTES: usize = 128 << 20;

/// The most records that one batch may hold, which keeps its index under [`MAX_BATCH_BYTES`] too.
pub const MAX_BATCH_RECORDS: usize = 2_500_000;

const _: () = assert!(MAX_BATCH_RECORDS * size_of::<index::Entry>() <= MAX_BATCH_BYTES);
