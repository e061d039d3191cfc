//! Turns one partition's part of a Fetch response into chunks, as they are wanted.

use std::fmt;

use bytes::{Buf, Bytes};

use super::aborted::{Aborted, AbortedTransaction};
use super::batch::Batch;
use super::chunk::Chunk;
use super::fault::Fault;
use super::index::{Index, Size};
use super::record::Records;
use crate::{Error, Offset, Pool, Position, Result, TopicPartition};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReadOptions {
    pub check_crcs: bool,
    /// Whether to leave out the records of aborted transactions.
    pub read_committed: bool,
    /// The most records in a chunk.
    pub chunk_records: usize,
    /// The most that a chunk of several records may [weigh](Chunk::weight).
    pub chunk_weight: usize,
}

/// The records of one partition in one Fetch response.
///
/// Making one reads only the batch headers, which is enough to send the next fetch. The rest of
/// the work happens in [`next_chunk`](Self::next_chunk). Offsets always rise strictly.
pub struct Reader {
    partition: TopicPartition,
    options: ReadOptions,
    aborted: Aborted,
    /// Records that are decoded but did not fit the last chunk.
    decoded: Option<Chunk>,
    /// Whole batches with usable headers that have not been decoded.
    undecoded: Bytes,
    /// What comes after those, if it is not simply the end.
    failure: Option<Error>,
    /// Whether `undecoded` is a slice of the response.
    attached: bool,
    position: Position,
    end: Position,
    largest_batch: usize,
}

impl Reader {
    /// Reads `data`, which answers a fetch at `from`. A batch that is cut off at its end is dropped.
    pub fn new(
        partition: TopicPartition,
        data: Bytes,
        from: Position,
        mut aborted: Vec<AbortedTransaction>,
        options: ReadOptions,
    ) -> Self {
        if !options.read_committed {
            aborted.clear();
        }
        let Survey { whole, largest_batch, end, fault } = survey(&data, from);
        Self {
            failure: fault.map(|fault| Error::from(fault).at(&partition, Some(end.offset))),
            partition,
            options,
            aborted: Aborted::new(aborted),
            decoded: None,
            undecoded: data.slice(..whole),
            attached: true,
            position: from,
            end,
            largest_batch,
        }
    }

    /// Where the next fetch starts. Once a batch has failed, [`position`](Self::position) is the
    /// only safe place.
    pub fn end(&self) -> Position {
        self.end
    }

    /// The size of the largest batch, as fetched.
    pub fn largest_batch(&self) -> usize {
        self.largest_batch
    }

    /// The end of the last chunk returned.
    pub fn position(&self) -> Position {
        self.position
    }

    /// The bytes that have yet to be returned: as fetched, or as decompressed once they are.
    pub fn bytes(&self) -> usize {
        self.undecoded.len() + self.decoded.as_ref().map_or(0, Chunk::bytes)
    }

    /// Copies what it still holds of the response, so that the response can be freed. Further
    /// calls do nothing.
    pub fn detach(&mut self, pool: &Pool) {
        if std::mem::take(&mut self.attached) && !self.undecoded.is_empty() {
            self.undecoded = pool.copy(&[&self.undecoded]);
        }
        if let Some(decoded) = &mut self.decoded {
            decoded.detach(pool);
        }
    }

    /// The next records, or `None` after the last.
    ///
    /// A bad batch is an error once all before it has been returned, and on every call after that.
    pub fn next_chunk(&mut self, pool: &Pool) -> Result<Option<Chunk>> {
        let Some(mut chunk) = self.decoded.take().or_else(|| self.decode(pool)) else {
            return self.failure.clone().map_or(Ok(None), Err);
        };
        let ReadOptions { chunk_records, chunk_weight, .. } = self.options;
        if let Some(front) = chunk.split_to_fit(chunk_records, chunk_weight) {
            self.decoded = Some(std::mem::replace(&mut chunk, front));
        }
        self.position = chunk.end();
        Ok(Some(chunk))
    }

    /// Decodes one batch of records and as many more as look likely to fit a chunk, and passes
    /// over the batches around them that deliver nothing.
    fn decode(&mut self, pool: &Pool) -> Option<Chunk> {
        let mut data = std::mem::take(&mut self.undecoded);
        let ReadOptions { check_crcs, chunk_records, chunk_weight, .. } = self.options;
        let mut index = Index::new(data.clone());
        let (mut read, mut end, mut epoch) = (0, self.position, None);

        while let Ok(batch) = Batch::first(&data[read..]) {
            let aborted = self.aborted.covers(&batch);
            let delivers = !(aborted || batch.is_control() || batch.is_empty());
            if delivers && !index.entries.is_empty() {
                let (bytes, records) = (batch.body.len(), batch.count.max(0) as usize);
                let size = index.size.plus(Size { bytes, records, headers: 0 });
                let fits = size.records <= chunk_records && size.weight() <= chunk_weight;
                if !fits || batch.epoch != epoch {
                    break;
                }
            }
            read += batch.bytes.len();

            let mut outcome = if check_crcs { batch.check_crc() } else { Ok(()) };
            if outcome.is_ok() && delivers {
                epoch = batch.epoch;
                outcome = index.add(&batch, read, end.offset, check_crcs, pool);
            } else if outcome.is_ok() && aborted && batch.is_control() {
                outcome = self.read_marker(&batch, &data, pool);
            }
            if let Err(fault) = outcome {
                self.fail(fault, &batch, end.offset);
                read = data.len();
            } else if batch.last_offset >= end.offset {
                end = batch.end();
            }
        }

        if read < data.len() {
            data.advance(read);
            self.undecoded = data;
        }
        let epoch = if index.entries.is_empty() { end.epoch } else { epoch };
        (end != self.position).then(|| Chunk::new(index, self.attached, epoch, end, pool))
    }

    fn read_marker(&mut self, batch: &Batch, data: &Bytes, pool: &Pool) -> Result<(), Fault> {
        let mut index = Index::new(data.slice_ref(batch.bytes));
        index.add(batch, batch.bytes.len(), 0, false, pool)?;
        // Compaction can leave a control batch empty.
        if let Some(marker) = Records::new(&index.entries, &index.buffers).next() {
            let key = marker.key.and_then(<[u8]>::first_chunk).ok_or(Fault::Record)?;
            self.aborted.handle_marker(batch.producer_id, *key);
        }
        Ok(())
    }

    #[cold]
    fn fail(&mut self, fault: Fault, batch: &Batch, reached: Offset) {
        // An old wrapper does not say where it starts.
        let offset = if batch.magic == 2 { batch.base_offset.max(reached) } else { reached };
        let mut error = Error::from(fault);
        error.message += &format!(" (by its header, it ends at offset {})", batch.last_offset);
        self.failure = Some(error.at(&self.partition, Some(offset)));
    }
}

/// What the batch headers say.
struct Survey {
    /// The length of the usable batches.
    whole: usize,
    largest_batch: usize,
    /// The position after them.
    end: Position,
    /// What is wrong with the next, if that is an error.
    fault: Option<Fault>,
}

fn survey(data: &[u8], from: Position) -> Survey {
    // The index holds places as 32 bits, as the protocol does lengths.
    let data = &data[..data.len().min(i32::MAX as usize)];
    let (mut whole, mut largest_batch, mut end, mut previous) = (0, 0, from, -1);
    let fault = loop {
        match Batch::first(&data[whole..]) {
            // No checksum covers a base offset, and passing over the batch could lose its records.
            Ok(batch) if batch.base_offset <= previous => break Some(Fault::Offsets),
            Ok(batch) => {
                whole += batch.bytes.len();
                largest_batch = largest_batch.max(batch.bytes.len());
                previous = batch.last_offset;
                if previous >= end.offset {
                    end = batch.end();
                }
            }
            Err(Fault::CutOff) if whole > 0 || data.is_empty() => break None,
            Err(fault) => break Some(fault),
        }
    };
    Survey { whole, largest_batch, end, fault }
}

// Written by hand to keep users' data out of logs.
impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader")
            .field("partition", &self.partition)
            .field("position", &self.position)
            .field("end", &self.end)
            .field("bytes", &self.bytes())
            .finish_non_exhaustive()
    }
}
