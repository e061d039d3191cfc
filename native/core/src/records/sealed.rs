//! A finished batch, which can be sent any number of times.

use bytes::{BufMut, Bytes};
use crc_fast::{CrcAlgorithm, Digest};

use super::batch::{CHECKED_FROM, HEADER_BYTES, PREFIX_BYTES};
use super::codec::{self, Codec};
use crate::config::Compression;
use crate::{Error, Reason, Result};

/// What lets a broker recognise a batch that it has already written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sequence {
    pub producer_id: i64,
    pub epoch: i16,
    /// The sequence number of the first record.
    pub first: i32,
}

impl Sequence {
    const NONE: Self = Self { producer_id: -1, epoch: -1, first: -1 };
}

/// What a header says of its records.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Summary {
    pub count: usize,
    pub base_timestamp: i64,
    max_timestamp: i64,
}

impl Summary {
    #[inline]
    pub fn add(&mut self, timestamp: i64) {
        if self.count == 0 {
            (self.base_timestamp, self.max_timestamp) = (timestamp, timestamp);
        }
        self.max_timestamp = self.max_timestamp.max(timestamp);
        self.count += 1;
    }
}

/// At least one record, compressed, and waiting for a header.
#[derive(Clone, Debug)]
pub struct SealedBatch {
    body: Bytes,
    summary: Summary,
    compression: Compression,
}

impl SealedBatch {
    pub(super) fn new(records: Bytes, summary: Summary, compression: Compression) -> Result<Self> {
        if summary.count == 0 {
            return Err(Error::new(Reason::InvalidOption, "a record batch cannot be empty"));
        }
        let body = codec::compress(compression, records).map_err(|cause| {
            Error::new(Reason::InvalidOption, format!("cannot compress a record batch: {cause}"))
        })?;
        if i32::try_from(HEADER_BYTES + body.len()).is_err() {
            return Err(Error::new(Reason::OversizedBatch, "a record batch cannot exceed 2 GiB"));
        }
        Ok(Self { body, summary, compression })
    }

    #[expect(clippy::len_without_is_empty, reason = "it is never empty")]
    pub fn len(&self) -> usize {
        self.summary.count
    }

    /// Its size on the wire.
    pub fn size(&self) -> usize {
        HEADER_BYTES + self.body.len()
    }

    /// The batch as it goes on the wire: a new header, and the records, which are shared.
    pub fn stamp(&self, sequence: Option<Sequence>) -> [Bytes; 2] {
        let Sequence { producer_id, epoch, first } = sequence.unwrap_or(Sequence::NONE);
        let (base_offset, leader_epoch, magic, crc) = (0, -1, 2, 0);
        let mut header = Vec::with_capacity(HEADER_BYTES);
        header.put_i64(base_offset);
        header.put_i32((self.size() - PREFIX_BYTES) as i32);
        header.put_i32(leader_epoch);
        header.put_u8(magic);
        header.put_u32(crc);
        header.put_i16(Codec::of(self.compression).map_or(0, |codec| codec as i16));
        header.put_i32(self.len() as i32 - 1);
        header.put_i64(self.summary.base_timestamp);
        header.put_i64(self.summary.max_timestamp);
        header.put_i64(producer_id);
        header.put_i16(epoch);
        header.put_i32(first);
        header.put_i32(self.len() as i32);

        let mut digest = Digest::new(CrcAlgorithm::Crc32Iscsi);
        digest.update(&header[CHECKED_FROM..]);
        digest.update(&self.body);
        let crc = (digest.finalize() as u32).to_be_bytes();
        header[CHECKED_FROM - crc.len()..CHECKED_FROM].copy_from_slice(&crc);
        [header.into(), self.body.clone()]
    }
}
