//! The header of a batch, in any format version.

use super::codec::Codec;
use super::cursor::Cursor;
use super::fault::Fault;
use crate::{LeaderEpoch, Offset, Position};

/// The size of a header in format version 2.
pub const HEADER_BYTES: usize = 61;
/// The offset and the length, which every format starts with and no length includes.
pub(super) const PREFIX_BYTES: usize = 12;
/// Where the bytes under the checksum start in format version 2.
pub(super) const CHECKED_FROM: usize = 21;

const MAGIC_AT: usize = 16;
const CODEC: u8 = 0b111;
const LOG_APPEND_TIME: u8 = 1 << 3;
const TRANSACTIONAL: u8 = 1 << 4;
const CONTROL: u8 = 1 << 5;

/// A whole batch of which only the header has been read. In format versions 0 and 1 it is one
/// message, which wraps others if it is compressed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Batch<'a> {
    pub bytes: &'a [u8],
    /// What follows the timestamp in the old formats, and the header in the new.
    pub body: &'a [u8],
    pub magic: u8,
    /// An old wrapper states only its last offset, which stands here too.
    pub base_offset: Offset,
    pub last_offset: Offset,
    pub epoch: Option<LeaderEpoch>,
    pub base_timestamp: i64,
    pub producer_id: i64,
    pub count: i32,
    max_timestamp: i64,
    attributes: u8,
    crc: u32,
}

impl<'a> Batch<'a> {
    /// The batch at the start of `data`.
    #[inline(always)]
    pub fn first(data: &'a [u8]) -> Result<Self, Fault> {
        let mut cursor = Cursor(data);
        let (offset, len) = cursor.i64().zip(cursor.i32()).ok_or(Fault::CutOff)?;
        let len = usize::try_from(len).map_err(|_| Fault::Length)?;
        let bytes = data.get(..PREFIX_BYTES + len).ok_or(Fault::CutOff)?;
        let batch = match bytes.get(MAGIC_AT) {
            Some(2) => Self::current(offset, bytes),
            Some(0 | 1) => Self::old(offset, bytes),
            Some(&magic) => return Err(Fault::Magic(magic)),
            None => None,
        };
        let batch = batch.ok_or(Fault::Length)?;
        // A last offset that overflowed has wrapped to below the first.
        if offset < 0 || !(offset..Offset::MAX).contains(&batch.last_offset) {
            return Err(Fault::Offsets);
        }
        Ok(batch)
    }

    #[inline(always)]
    fn current(base_offset: Offset, bytes: &'a [u8]) -> Option<Self> {
        let (header, body) = bytes.split_first_chunk::<HEADER_BYTES>()?;
        let mut cursor = Cursor(&header[PREFIX_BYTES..]);
        let epoch = LeaderEpoch::from_wire(cursor.i32()?);
        let [magic] = cursor.array()?;
        let crc = cursor.i32()? as u32;
        let [_, attributes] = cursor.array()?;
        let last_offset = base_offset.wrapping_add(cursor.i32()?.into());
        let (base_timestamp, max_timestamp) = (cursor.i64()?, cursor.i64()?);
        let producer_id = cursor.i64()?;
        let _producer_epoch_and_sequence = cursor.take(6)?;
        let count = cursor.i32()?;
        Some(Self {
            bytes,
            body,
            magic,
            base_offset,
            last_offset,
            epoch,
            base_timestamp,
            producer_id,
            count,
            max_timestamp,
            attributes,
            crc,
        })
    }

    #[inline(always)]
    fn old(offset: Offset, bytes: &'a [u8]) -> Option<Self> {
        let mut cursor = Cursor(bytes.get(PREFIX_BYTES..)?);
        let crc = cursor.i32()? as u32;
        let [magic, attributes] = cursor.array()?;
        let timestamp = if magic == 0 { -1 } else { cursor.i64()? };
        Some(Self {
            bytes,
            body: cursor.0,
            magic,
            base_offset: offset,
            last_offset: offset,
            epoch: None,
            base_timestamp: timestamp,
            producer_id: -1,
            count: 1,
            max_timestamp: timestamp,
            attributes: attributes & (CODEC | LOG_APPEND_TIME),
            crc,
        })
    }

    /// The position after this batch, however many of its records compaction has removed.
    pub fn end(&self) -> Position {
        Position { offset: self.last_offset + 1, epoch: self.epoch }
    }

    #[inline]
    pub fn check_crc(&self) -> Result<(), Fault> {
        let crc = match self.magic {
            2 => crc_fast::crc32_iscsi(&self.bytes[CHECKED_FROM..]),
            _ => crc_fast::crc32_iso_hdlc(&self.bytes[MAGIC_AT..]),
        };
        if crc == self.crc { Ok(()) } else { Err(Fault::Checksum) }
    }

    pub fn codec(&self) -> Result<Option<Codec>, Fault> {
        Codec::from_id(self.attributes & CODEC)
    }

    /// The broker's timestamp, if it replaces those of the records.
    pub fn append_time(&self) -> Option<i64> {
        (self.attributes & LOG_APPEND_TIME != 0).then_some(self.max_timestamp)
    }

    pub fn is_transactional(&self) -> bool {
        self.attributes & TRANSACTIONAL != 0
    }

    pub fn is_control(&self) -> bool {
        self.attributes & CONTROL != 0
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0 && self.body.is_empty()
    }
}
