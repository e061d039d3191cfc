//! Format versions 0 and 1, which no current broker writes but old log segments still hold.

use super::MAX_BATCH_RECORDS;
use super::batch::Batch;
use super::cursor::Cursor;
use super::fault::Fault;
use super::index::{Entry, FRAME, Field, Size, Source};

/// The compressed messages inside a wrapper.
pub(super) fn wrapped<'a>(wrapper: &Batch<'a>) -> Result<&'a [u8], Fault> {
    let entry = entry(wrapper, FRAME, wrapper.bytes.len()).ok_or(Fault::Record)?;
    entry.value.of(wrapper.bytes).ok_or(Fault::Record)
}

/// Parses a plain message, or the decompressed messages of a wrapper.
pub(super) fn parse(
    batch: &Batch,
    source: Source,
    check_crcs: bool,
    entries: &mut Vec<Entry>,
) -> Result<Size, Fault> {
    let before = entries.len();
    if source.buffer == FRAME {
        entries.push(entry(batch, FRAME, source.end).ok_or(Fault::Record)?);
    } else {
        parse_inner(batch, source, check_crcs, entries)?;
        place(batch, &mut entries[before..])?;
    }
    Ok(Size::of(&entries[before..]))
}

fn parse_inner(
    wrapper: &Batch,
    source: Source,
    check_crcs: bool,
    entries: &mut Vec<Entry>,
) -> Result<(), Fault> {
    let most = entries.len() + MAX_BATCH_RECORDS;
    let mut rest = source.bytes;
    while !rest.is_empty() {
        let message = Batch::first(rest).map_err(|_| Fault::Record)?;
        if message.magic != wrapper.magic || message.codec()?.is_some() {
            return Err(Fault::Record);
        }
        if check_crcs {
            message.check_crc()?;
        }
        if entries.len() == most {
            return Err(Fault::TooManyRecords);
        }
        if entries.len() == entries.capacity() {
            // Doubling could overshoot the limit on the index.
            entries.reserve_exact(entries.len().max(16).min(most - entries.len()));
        }
        rest = &rest[message.bytes.len()..];
        entries.push(entry(&message, source.buffer, source.end - rest.len()).ok_or(Fault::Record)?);
    }
    Ok(())
}

/// Gives inner messages their offsets and timestamps in the log.
fn place(wrapper: &Batch, inner: &mut [Entry]) -> Result<(), Fault> {
    let last = inner.last().ok_or(Fault::Count)?.offset;
    if last > wrapper.last_offset || !inner.is_sorted_by(|a, b| a.offset < b.offset) {
        return Err(Fault::Offsets);
    }
    // Version 0 has absolute offsets and no timestamps.
    if wrapper.magic == 1 {
        for entry in inner {
            entry.offset += wrapper.last_offset - last;
            entry.timestamp = wrapper.append_time().unwrap_or(entry.timestamp);
        }
    }
    Ok(())
}

/// The entry of a message that ends at `end` in its buffer.
fn entry(message: &Batch, buffer: u32, end: usize) -> Option<Entry> {
    let mut cursor = Cursor(message.body);
    let mut field = || {
        let bytes = match cursor.i32()? {
            -1 => None,
            len => Some(cursor.take(usize::try_from(len).ok()?)?),
        };
        Some(Field::new(bytes, end - cursor.0.len()))
    };
    let (key, value) = (field()?, field()?);
    cursor.0.is_empty().then_some(Entry {
        offset: message.last_offset,
        timestamp: message.base_timestamp,
        key,
        value,
        start: (end - message.bytes.len()) as u32,
        end: end as u32,
        headers: 0,
        buffer,
    })
}
