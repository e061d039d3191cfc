//! Encodes records into a batch as they are sent.

use super::batch::HEADER_BYTES;
use super::sealed::{SealedBatch, Summary};
use crate::Result;
use crate::config::Compression;

#[derive(Clone, Copy, Debug)]
pub struct NewRecord<'a> {
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: &'a [(&'a [u8], Option<&'a [u8]>)],
}

/// A batch that still takes records. The caller bounds its size, with
/// [`size_with`](Self::size_with).
#[derive(Debug)]
pub struct BatchWriter {
    records: Vec<u8>,
    summary: Summary,
}

impl BatchWriter {
    /// An empty batch with room to grow to this [`size`](Self::size).
    pub fn new(capacity: usize) -> Self {
        let records = Vec::with_capacity(capacity.saturating_sub(HEADER_BYTES));
        Self { records, summary: Summary::default() }
    }

    pub fn len(&self) -> usize {
        self.summary.count
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Its size on the wire without compression, header included.
    pub fn size(&self) -> usize {
        HEADER_BYTES + self.records.len()
    }

    /// What [`size`](Self::size) would be after appending the record.
    #[inline]
    pub fn size_with(&self, record: &NewRecord) -> usize {
        let len = self.encoded_len(record);
        self.size() + varint_len(len as i64) + len
    }

    #[inline]
    pub fn append(&mut self, record: &NewRecord) {
        let (len, delta) = (self.encoded_len(record), self.timestamp_delta(record));
        let out = &mut self.records;
        out.reserve(varint_len(len as i64) + len);
        put_varint(out, len as i64);
        // A record's attributes are unused.
        out.push(0);
        put_varint(out, delta);
        put_varint(out, self.summary.count as i64);
        put_nullable(out, record.key);
        put_nullable(out, record.value);
        put_varint(out, record.headers.len() as i64);
        for &(key, value) in record.headers {
            put_nullable(out, Some(key));
            put_nullable(out, value);
        }
        self.summary.add(record.timestamp);
    }

    /// Compresses the records. That can take long, so keep it off the BEAM's schedulers.
    pub fn seal(self, compression: Compression) -> Result<SealedBatch> {
        SealedBatch::new(self.records, self.summary, compression)
    }

    /// The length of a record after its own length field.
    #[inline]
    fn encoded_len(&self, record: &NewRecord) -> usize {
        let header_len = |&(key, value)| nullable_len(Some(key)) + nullable_len(value);
        1 + varint_len(self.timestamp_delta(record))
            + varint_len(self.summary.count as i64)
            + nullable_len(record.key)
            + nullable_len(record.value)
            + varint_len(record.headers.len() as i64)
            + record.headers.iter().map(header_len).sum::<usize>()
    }

    #[inline]
    fn timestamp_delta(&self, record: &NewRecord) -> i64 {
        if self.is_empty() { 0 } else { record.timestamp.wrapping_sub(self.summary.base_timestamp) }
    }
}

#[inline]
fn zigzag(number: i64) -> u64 {
    (number << 1 ^ number >> 63) as u64
}

#[inline]
fn varint_len(number: i64) -> usize {
    (zigzag(number) | 1).ilog2() as usize / 7 + 1
}

#[inline]
fn nullable_len(bytes: Option<&[u8]>) -> usize {
    bytes.map_or(1, |bytes| varint_len(bytes.len() as i64) + bytes.len())
}

#[inline(always)]
fn put_varint(out: &mut Vec<u8>, number: i64) {
    let mut raw = zigzag(number);
    while raw >= 0x80 {
        out.push(raw as u8 | 0x80);
        raw >>= 7;
    }
    out.push(raw as u8);
}

#[inline(always)]
fn put_nullable(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    match bytes {
        Some(bytes) => {
            put_varint(out, bytes.len() as i64);
            out.extend_from_slice(bytes);
        }
        None => put_varint(out, -1),
    }
}
