//! Encodes records into a batch as they are sent.

use std::sync::OnceLock;

use bytes::Bytes;

use super::batch::HEADER_BYTES;
use super::cursor::Cursor;
use super::sealed::{SealedBatch, Summary};
use crate::config::Compression;
use crate::{Buffer, Pool, Result, varint};

/// The most that a record grows by not being first: 9 for its timestamp, 4 for its index and 1 for
/// its length.
const PLACE_BYTES: usize = 14;

#[derive(Clone, Copy, Debug)]
pub struct NewRecord<'a> {
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: &'a [(&'a [u8], Option<&'a [u8]>)],
}

impl NewRecord<'_> {
    /// Its size as the first record of a batch. A later place adds a few bytes.
    #[inline]
    pub fn size(&self) -> usize {
        let len = self.encoded_len(0, 0);
        varint_len(len as i64) + len
    }

    /// Its length after its own length field.
    #[inline]
    fn encoded_len(&self, timestamp_delta: i64, index: usize) -> usize {
        let header_len = |&(key, value)| nullable_len(Some(key)) + nullable_len(value);
        1 + varint_len(timestamp_delta)
            + varint_len(index as i64)
            + nullable_len(self.key)
            + nullable_len(self.value)
            + varint_len(self.headers.len() as i64)
            + self.headers.iter().map(header_len).sum::<usize>()
    }
}

/// A batch that still takes records. The caller bounds its size, with
/// [`has_room`](Self::has_room).
#[derive(Debug)]
pub struct BatchWriter {
    records: Buffer,
    summary: Summary,
}

impl BatchWriter {
    /// An empty batch with room to grow to this [`size`](Self::size).
    pub fn new(capacity: usize) -> Self {
        Self::in_buffer(Pool::default().buffer(capacity.saturating_sub(HEADER_BYTES)))
    }

    /// An empty batch that writes into this empty buffer.
    pub fn in_buffer(records: Buffer) -> Self {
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

    /// Whether a record of this [size](NewRecord::size) is sure to leave the batch within `limit`.
    #[inline]
    pub fn has_room(&self, size: usize, limit: usize) -> bool {
        self.size() + size + PLACE_BYTES <= limit
    }

    /// Whether a record of this size is sure to fit without moving the others.
    pub fn has_capacity(&self, size: usize) -> bool {
        self.has_room(size, HEADER_BYTES + self.records.capacity())
    }

    #[inline]
    pub fn append(&mut self, record: &NewRecord) {
        let delta = self.timestamp_delta(record);
        let len = record.encoded_len(delta, self.summary.count);
        let out = &mut *self.records;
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

    /// Visits the records so far.
    pub fn each(&self, visit: impl FnMut(&NewRecord)) {
        read_back(&self.records, self.summary, visit);
    }

    pub fn close(self) -> ClosedBatch {
        let Self { records, summary } = self;
        ClosedBatch { records: records.freeze(), summary, sealed: OnceLock::new() }
    }

    #[inline]
    fn timestamp_delta(&self, record: &NewRecord) -> i64 {
        if self.is_empty() { 0 } else { record.timestamp.wrapping_sub(self.summary.base_timestamp) }
    }
}

/// A batch that takes no more records. It keeps them readable, in case it has to be divided.
#[derive(Debug)]
pub struct ClosedBatch {
    records: Bytes,
    summary: Summary,
    sealed: OnceLock<Result<SealedBatch>>,
}

impl ClosedBatch {
    #[expect(clippy::len_without_is_empty, reason = "an empty one cannot be sealed")]
    pub fn len(&self) -> usize {
        self.summary.count
    }

    /// Its size on the wire without compression, header included.
    pub fn size(&self) -> usize {
        HEADER_BYTES + self.records.len()
    }

    pub fn each(&self, visit: impl FnMut(&NewRecord)) {
        read_back(&self.records, self.summary, visit);
    }

    /// The first call compresses the records, and later ones share its result. That can take long,
    /// so keep it off the BEAM's schedulers.
    pub fn seal(&self, compression: Compression) -> Result<SealedBatch> {
        let seal = || SealedBatch::new(self.records.clone(), self.summary, compression);
        self.sealed.get_or_init(seal).clone()
    }
}

fn read_back(records: &[u8], summary: Summary, mut visit: impl FnMut(&NewRecord)) {
    let (mut cursor, mut headers) = (Cursor(records), Vec::new());
    let mut next = || {
        let (_length, _attributes) = (cursor.count()?, cursor.take(1)?);
        let timestamp = summary.base_timestamp.wrapping_add(cursor.varint()?);
        let (_index, key, value) = (cursor.count()?, cursor.nullable()?, cursor.nullable()?);
        headers.clear();
        for _ in 0..cursor.count()? {
            headers.push(cursor.header()?);
        }
        visit(&NewRecord { timestamp, key, value, headers: &headers });
        Some(())
    };
    (0..summary.count).for_each(|_| next().expect("the writer's own bytes are well formed"));
}

#[inline]
fn zigzag(number: i64) -> u64 {
    (number << 1 ^ number >> 63) as u64
}

#[inline]
fn varint_len(number: i64) -> usize {
    varint::len(zigzag(number))
}

#[inline]
fn nullable_len(bytes: Option<&[u8]>) -> usize {
    bytes.map_or(1, |bytes| varint_len(bytes.len() as i64) + bytes.len())
}

#[inline(always)]
fn put_varint(out: &mut Vec<u8>, number: i64) {
    varint::put(out, zigzag(number));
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
