//! A bounded run of checked records, which is what crosses to the BEAM.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::index::{Entry, FRAME, Index, Size};
use super::record::Records;
use crate::{Charge, LeaderEpoch, Offset, Pool, Position};

/// Records of one partition and one leader epoch, in offset order.
///
/// A chunk with no records still moves the position, past control batches or aborted data.
pub struct Chunk {
    store: Arc<Store>,
    range: Range<usize>,
    size: Size,
    epoch: Option<LeaderEpoch>,
    end: Position,
}

/// Shared by the chunks that were split from one another.
struct Store {
    entries: Vec<Entry>,
    buffers: Vec<Bytes>,
    /// Whether it keeps a whole response alive.
    attached: bool,
    _charge: Charge,
}

impl Chunk {
    pub(super) fn new(
        index: Index,
        attached: bool,
        epoch: Option<LeaderEpoch>,
        end: Position,
        pool: &Pool,
    ) -> Self {
        let Index { entries, mut buffers, size } = index;
        let in_frame = entries.iter().any(|entry| entry.buffer == FRAME);
        if !in_frame {
            buffers[FRAME as usize] = Bytes::new();
        }
        let _charge = pool.charge(
            entries.capacity() * size_of::<Entry>() + (buffers.len() - 1) * size_of::<Bytes>(),
        );
        let range = 0..entries.len();
        let store = Store { entries, buffers, attached: attached && in_frame, _charge };
        Self { store: Arc::new(store), range, size, epoch, end }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.range.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.range.is_empty()
    }

    /// The encoded size of its records, uncompressed.
    pub fn bytes(&self) -> usize {
        self.size.bytes
    }

    /// Its bytes, plus an allowance for each record and header: a measure of the work of building its terms.
    pub fn weight(&self) -> usize {
        self.size.weight()
    }

    /// The leader epoch of its records.
    pub fn epoch(&self) -> Option<LeaderEpoch> {
        self.epoch
    }

    /// Where a consumer stands once it has processed this chunk.
    pub fn end(&self) -> Position {
        self.end
    }

    #[inline]
    pub fn records(&self) -> Records<'_> {
        Records::new(self.entries(), &self.store.buffers)
    }

    /// Each record's offset and the length of its value, which is 0 for null.
    #[inline]
    pub fn marks(&self) -> impl ExactSizeIterator<Item = (Offset, u32)> {
        self.entries().iter().map(|entry| (entry.offset, entry.value.len.max(0) as u32))
    }

    /// The records in runs that lie side by side in memory, each with exactly its encoded bytes.
    #[inline]
    pub fn segments(&self) -> impl Iterator<Item = (&[u8], Records<'_>)> {
        self.runs().map(|run| (self.encoded(run), Records::new(run, &self.store.buffers)))
    }

    /// Removes the first `n` records and returns them.
    ///
    /// # Panics
    ///
    /// If that would leave no record.
    pub fn split_to(&mut self, n: usize) -> Self {
        self.split(n, Size::of(&self.entries()[..n]))
    }

    /// Splits off the first of as few parts as the limits allow, unless there is just one. The parts
    /// are about equal, since a reader prepares for each by the size of the last.
    pub(super) fn split_to_fit(&mut self, records: usize, weight: usize) -> Option<Self> {
        let parts = self.len().div_ceil(records.max(1)).max(self.weight().div_ceil(weight.max(1)));
        if parts <= 1 {
            return None;
        }
        let even = self.weight().div_ceil(parts);
        let (first, others) = self.entries().split_first()?;
        let (mut n, mut size) = (1, first.size());
        for entry in others.iter().take(records.saturating_sub(1)) {
            let grown = size.plus(entry.size());
            if size.weight() >= even || grown.weight() > weight {
                break;
            }
            (n, size) = (n + 1, grown);
        }
        (n < self.len()).then(|| self.split(n, size))
    }

    fn split(&mut self, n: usize, size: Size) -> Self {
        let end = Position { offset: self.entries()[n].offset, epoch: self.epoch };
        let range = self.range.start..self.range.start + n;
        self.range.start = range.end;
        self.size = self.size.minus(size);
        Self { store: self.store.clone(), range, size, epoch: self.epoch, end }
    }

    /// Copies its records out of the response, so that the response can be freed. Further calls
    /// do nothing.
    pub fn detach(&mut self, pool: &Pool) {
        if self.store.attached {
            *self = self.copying(|buffer| buffer == FRAME, pool);
        }
    }

    /// The same records in memory of their own, which no pool counts.
    pub fn copy(&self) -> Self {
        self.copying(|_| true, &Pool::default())
    }

    /// Gathers the records of the chosen buffers in a new frame, and shares the other buffers.
    fn copying(&self, chosen: impl Fn(u32) -> bool, pool: &Pool) -> Self {
        let mut index = Index::new(Bytes::new());
        index.entries.reserve_exact(self.len());
        index.size = self.size;
        let (mut pieces, mut copied) = (Vec::new(), 0);
        for run in self.runs() {
            if chosen(run[0].buffer) {
                index.entries.extend(run.iter().map(|entry| entry.moved(run[0].start, copied)));
                pieces.push(self.encoded(run));
                copied += self.encoded(run).len() as u32;
            } else {
                let buffer = index.buffers.len() as u32;
                index.buffers.push(self.store.buffers[run[0].buffer as usize].clone());
                index.entries.extend(run.iter().map(|entry| Entry { buffer, ..*entry }));
            }
        }
        index.buffers[FRAME as usize] = pool.copy(&pieces);
        Self::new(index, false, self.epoch, self.end, pool)
    }

    #[inline]
    fn entries(&self) -> &[Entry] {
        &self.store.entries[self.range.clone()]
    }

    #[inline]
    fn runs(&self) -> impl Iterator<Item = &[Entry]> {
        self.entries().chunk_by(Entry::adjoins)
    }

    #[inline]
    fn encoded(&self, run: &[Entry]) -> &[u8] {
        let (first, last) = (&run[0], &run[run.len() - 1]);
        &self.store.buffers[first.buffer as usize][first.start as usize..last.end as usize]
    }
}

// Written by hand to keep users' data out of logs.
impl fmt::Debug for Chunk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Chunk")
            .field("len", &self.len())
            .field("bytes", &self.bytes())
            .field("end", &self.end)
            .finish_non_exhaustive()
    }
}
