//! Kafka's four compression formats. Nothing decompresses past [`MAX_BATCH_BYTES`].
//!
//! Contexts are kept per thread: they are costly to make, and too large to keep per partition.

mod gzip;
mod lz4;
mod snappy;
mod zstd;

use std::io;

use bytes::Bytes;

use super::MAX_BATCH_BYTES;
use super::fault::Fault;
use crate::Pool;
use crate::config::Compression;

/// The values are those of a batch's attributes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Codec {
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl Codec {
    #[inline]
    pub fn from_id(id: u8) -> Result<Option<Self>, Fault> {
        Ok(Some(match id {
            0 => return Ok(None),
            1 => Self::Gzip,
            2 => Self::Snappy,
            3 => Self::Lz4,
            4 => Self::Zstd,
            _ => return Err(Fault::UnknownCodec(id)),
        }))
    }

    pub fn of(compression: Compression) -> Option<Self> {
        match compression {
            Compression::None => None,
            Compression::Gzip { .. } => Some(Self::Gzip),
            Compression::Snappy => Some(Self::Snappy),
            Compression::Lz4 => Some(Self::Lz4),
            Compression::Zstd { .. } => Some(Self::Zstd),
        }
    }

    pub fn decompress(self, input: &[u8], pool: &Pool) -> Result<Bytes, Fault> {
        let output = match self {
            Self::Gzip => gzip::decompress(input, pool),
            Self::Snappy => snappy::decompress(input, pool),
            Self::Lz4 => lz4::decompress(input, pool),
            Self::Zstd => zstd::decompress(input, pool),
        }?;
        within_limit(output.len())?;
        // Some formats give only an upper bound, and a buffer counts in full against the budget.
        if output.len() >= output.capacity() / 2 {
            return Ok(output.freeze());
        }
        let mut tight = pool.buffer(output.len());
        tight.extend_from_slice(&output);
        Ok(tight.freeze())
    }
}

/// Compresses in a form that every Java client reads.
pub(super) fn compress(compression: Compression, input: Bytes) -> io::Result<Bytes> {
    let compressed = match compression {
        Compression::None => return Ok(input),
        Compression::Gzip { level } => gzip::compress(&input, level),
        Compression::Snappy => snappy::compress(&input),
        Compression::Lz4 => lz4::compress(&input),
        Compression::Zstd { level } => zstd::compress(&input, level),
    };
    compressed.map(Bytes::from)
}

fn within_limit(len: usize) -> Result<usize, Fault> {
    if len <= MAX_BATCH_BYTES { Ok(len) } else { Err(Fault::TooManyBytes) }
}

/// Makes room for `more` bytes, by doubling, but never far past the limit.
fn grow(output: &mut Vec<u8>, more: usize) {
    if output.capacity() - output.len() < more {
        output.reserve_exact(
            output.len().min(MAX_BATCH_BYTES.saturating_sub(output.len())).max(more),
        );
    }
}
