//! Borrowed views of checked records.

use std::slice;

use bytes::Bytes;

use super::cursor::Cursor;
use super::index::Entry;
use crate::Offset;

#[derive(Clone, Debug)]
pub struct Record<'a> {
    pub offset: Offset,
    /// Milliseconds since 1970, or -1 if the record has no timestamp.
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Headers<'a>,
}

/// A record's headers in order. Keys may repeat, and need not be UTF-8.
#[derive(Clone, Debug, Default)]
pub struct Headers<'a> {
    left: usize,
    cursor: Cursor<'a>,
}

impl<'a> Headers<'a> {
    #[inline(always)]
    fn of(entry: &Entry, buffer: &'a [u8]) -> Self {
        if entry.headers == 0 {
            return Self::default();
        }
        let mut cursor = Cursor(&buffer[entry.value.end as usize..entry.end as usize]);
        Self { left: cursor.count().unwrap_or(0), cursor }
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.left == 0
    }
}

impl<'a> Iterator for Headers<'a> {
    type Item = (&'a [u8], Option<&'a [u8]>);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.left = self.left.checked_sub(1)?;
        self.cursor.header()
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.left, Some(self.left))
    }
}

impl ExactSizeIterator for Headers<'_> {}

/// The records of a chunk, or of one of its segments.
#[derive(Clone, Debug)]
pub struct Records<'a> {
    entries: slice::Iter<'a, Entry>,
    buffers: &'a [Bytes],
}

impl<'a> Records<'a> {
    #[inline]
    pub(super) fn new(entries: &'a [Entry], buffers: &'a [Bytes]) -> Self {
        Self { entries: entries.iter(), buffers }
    }

    #[inline(always)]
    fn view(&self, entry: &Entry) -> Record<'a> {
        let buffer: &[u8] = &self.buffers[entry.buffer as usize];
        Record {
            offset: entry.offset,
            timestamp: entry.timestamp,
            key: entry.key.of(buffer),
            value: entry.value.of(buffer),
            headers: Headers::of(entry, buffer),
        }
    }
}

impl<'a> Iterator for Records<'a> {
    type Item = Record<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Record<'a>> {
        let entry = self.entries.next()?;
        Some(self.view(entry))
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        self.entries.size_hint()
    }
}

impl ExactSizeIterator for Records<'_> {}
