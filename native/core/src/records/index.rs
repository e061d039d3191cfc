//! Checks a batch's records and notes where their fields lie, in one pass.

use bytes::Bytes;

use super::batch::Batch;
use super::cursor::Cursor;
use super::fault::Fault;
use super::{MAX_BATCH_BYTES, MAX_BATCH_RECORDS, legacy};
use crate::{Offset, Pool};

/// What a record and a header weigh beyond their bytes. Their terms take about as long to build as
/// this many bytes take to copy.
const RECORD_WEIGHT: usize = 1536;
const HEADER_WEIGHT: usize = 256;

/// A length, attributes, two deltas, two nulls and a header count.
const SMALLEST_RECORD: usize = 7;

/// The [`Entry::buffer`] of records that came uncompressed.
pub(super) const FRAME: u32 = 0;

/// One record that has been checked.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Entry {
    pub offset: Offset,
    pub timestamp: i64,
    pub key: Field,
    pub value: Field,
    /// The encoded record's place in its buffer.
    pub start: u32,
    pub end: u32,
    pub headers: u32,
    pub buffer: u32,
}

impl Entry {
    /// The same record, once the bytes at `from` in its buffer are at `to` in the frame.
    pub fn moved(mut self, from: u32, to: u32) -> Self {
        for place in [&mut self.start, &mut self.key.end, &mut self.value.end, &mut self.end] {
            *place = *place - from + to;
        }
        Self { buffer: FRAME, ..self }
    }

    #[inline]
    pub fn size(&self) -> Size {
        Size { bytes: (self.end - self.start) as usize, records: 1, headers: self.headers as usize }
    }

    /// Whether `next` starts where this record ends.
    #[inline]
    pub fn adjoins(&self, next: &Self) -> bool {
        self.end == next.start && self.buffer == next.buffer
    }
}

/// Where a key or a value lies in its buffer.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Field {
    pub end: u32,
    /// Negative for null.
    pub len: i32,
}

impl Field {
    #[inline(always)]
    pub fn new(bytes: Option<&[u8]>, end: usize) -> Self {
        Self { end: end as u32, len: bytes.map_or(-1, |bytes| bytes.len() as i32) }
    }

    #[inline(always)]
    pub fn of(self, buffer: &[u8]) -> Option<&[u8]> {
        let (end, len) = (self.end as usize, usize::try_from(self.len).ok()?);
        Some(&buffer[end - len..end])
    }
}

/// How much some records hold.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Size {
    pub bytes: usize,
    pub records: usize,
    pub headers: usize,
}

impl Size {
    pub fn of(entries: &[Entry]) -> Self {
        entries.iter().fold(Self::default(), |size, entry| size.plus(entry.size()))
    }

    #[inline]
    pub fn weight(self) -> usize {
        self.bytes + self.records * RECORD_WEIGHT + self.headers * HEADER_WEIGHT
    }

    #[inline]
    pub fn plus(self, other: Self) -> Self {
        Self {
            bytes: self.bytes + other.bytes,
            records: self.records + other.records,
            headers: self.headers + other.headers,
        }
    }

    pub fn minus(self, other: Self) -> Self {
        Self {
            bytes: self.bytes - other.bytes,
            records: self.records - other.records,
            headers: self.headers - other.headers,
        }
    }
}

/// Encoded records, and where they lie.
#[derive(Clone, Copy)]
pub(super) struct Source<'a> {
    pub bytes: &'a [u8],
    pub buffer: u32,
    /// The place in the buffer at which `bytes` end.
    pub end: usize,
}

/// The records of consecutive batches, with the buffers that hold them.
#[derive(Debug)]
pub(super) struct Index {
    pub entries: Vec<Entry>,
    /// The frame, then each decompressed batch.
    pub buffers: Vec<Bytes>,
    pub size: Size,
}

impl Index {
    pub fn new(frame: Bytes) -> Self {
        Self { entries: Vec::new(), buffers: vec![frame], size: Size::default() }
    }

    /// Adds the records from offset `from` on of a batch that ends at `end` in the frame. A bad
    /// batch adds nothing.
    #[inline]
    pub fn add(
        &mut self,
        batch: &Batch,
        end: usize,
        from: Offset,
        check_crcs: bool,
        pool: &Pool,
    ) -> Result<(), Fault> {
        if batch.body.len() > MAX_BATCH_BYTES {
            return Err(Fault::TooManyBytes);
        }
        let inflated = match batch.codec()? {
            None => None,
            Some(codec) if batch.magic == 2 => Some(codec.decompress(batch.body, pool)?),
            Some(codec) => Some(codec.decompress(legacy::wrapped(batch)?, pool)?),
        };
        let source = match &inflated {
            Some(bytes) => Source { bytes, buffer: self.buffers.len() as u32, end: bytes.len() },
            None => Source { bytes: batch.body, buffer: FRAME, end },
        };

        let before = self.entries.len();
        let parsed = match batch.magic {
            2 => parse(batch, source, &mut self.entries),
            _ => legacy::parse(batch, source, check_crcs, &mut self.entries),
        };
        let mut size = parsed.inspect_err(|_| self.entries.truncate(before))?;

        // The broker returns whole batches, so the first may begin before our offset.
        if self.entries.get(before).is_some_and(|first| first.offset < from) {
            let early = self.entries[before..].partition_point(|entry| entry.offset < from);
            self.entries.drain(before..before + early);
            size = Size::of(&self.entries[before..]);
        }
        self.size = self.size.plus(size);
        if let Some(bytes) = inflated.filter(|_| self.entries.len() > before) {
            self.buffers.push(bytes);
        }
        Ok(())
    }
}

/// Parses the records of a batch in format version 2.
#[inline]
fn parse(batch: &Batch, source: Source, entries: &mut Vec<Entry>) -> Result<Size, Fault> {
    let count = usize::try_from(batch.count).map_err(|_| Fault::Count)?;
    if count > source.bytes.len() / SMALLEST_RECORD {
        return Err(Fault::Count);
    }
    if count > MAX_BATCH_RECORDS {
        return Err(Fault::TooManyRecords);
    }

    let before = entries.len();
    walk(source, count, entries)?;

    let append_time = batch.append_time();
    let (mut previous, mut headers) = (batch.base_offset - 1, 0);
    for entry in &mut entries[before..] {
        entry.offset = batch.base_offset.wrapping_add(entry.offset);
        entry.timestamp = append_time.unwrap_or(batch.base_timestamp.wrapping_add(entry.timestamp));
        if entry.offset <= previous {
            return Err(Fault::Offsets);
        }
        previous = entry.offset;
        headers += entry.headers as usize;
    }
    if previous > batch.last_offset {
        return Err(Fault::Offsets);
    }
    Ok(Size { bytes: source.bytes.len(), records: count, headers })
}

/// The hottest loop. It stands alone and does little, so that its state fits in registers.
#[inline(never)]
fn walk(source: Source, count: usize, entries: &mut Vec<Entry>) -> Result<(), Fault> {
    let (mut cursor, before) = (Cursor(source.bytes), entries.len());
    entries.resize(before + count, Entry { buffer: source.buffer, ..Entry::default() });
    for entry in &mut entries[before..] {
        parse_record(&mut cursor, source.end, entry).ok_or(Fault::Record)?;
    }
    if cursor.0.is_empty() { Ok(()) } else { Err(Fault::Count) }
}

/// Reads the next record, leaving its offset and timestamp relative to the batch's.
#[inline(always)]
fn parse_record(cursor: &mut Cursor, source_end: usize, entry: &mut Entry) -> Option<()> {
    entry.start = (source_end - cursor.0.len()) as u32;
    let len = cursor.count()?;
    let mut record = Cursor(cursor.take(len)?);
    let end = source_end - cursor.0.len();
    entry.end = end as u32;

    let [_attributes] = record.array()?;
    entry.timestamp = record.varint()?;
    entry.offset = record.varint()?;
    entry.key = Field::new(record.nullable()?, end - record.0.len());
    entry.value = Field::new(record.nullable()?, end - record.0.len());
    if record.0 != [0] {
        entry.headers = count_headers(record)?;
    }
    Some(())
}

#[inline(never)]
fn count_headers(mut cursor: Cursor) -> Option<u32> {
    let count = cursor.count()?;
    for _ in 0..count {
        cursor.header()?;
    }
    cursor.0.is_empty().then_some(count as u32)
}
