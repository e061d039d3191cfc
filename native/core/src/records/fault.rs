//! Why a batch cannot be read.

use super::{MAX_BATCH_BYTES, MAX_BATCH_RECORDS};
use crate::{Error, Reason};

/// Cheap to pass up through the parser. Each wording completes "the record batch ...".
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Fault {
    #[error("is cut off, and the response holds no whole batch")]
    CutOff,
    #[error("has an impossible length")]
    Length,
    #[error("has the unknown format version {0}")]
    Magic(u8),
    #[error("has offsets that are out of range or do not rise")]
    Offsets,
    #[error("fails its checksum")]
    Checksum,
    #[error("uses the unknown compression type {0}")]
    UnknownCodec(u8),
    #[error("is not valid {0} data")]
    Compressed(&'static str),
    #[error("does not hold as many records as it claims")]
    Count,
    #[error("holds a malformed record")]
    Record,
    #[error("holds more than the limit of {} MiB once decompressed", MAX_BATCH_BYTES >> 20)]
    TooManyBytes,
    #[error("holds more than the limit of {MAX_BATCH_RECORDS} records")]
    TooManyRecords,
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        let reason = match fault {
            Fault::TooManyBytes | Fault::TooManyRecords => Reason::OversizedBatch,
            _ => Reason::CorruptBatch,
        };
        Self::new(reason, format!("the record batch {fault}"))
    }
}
