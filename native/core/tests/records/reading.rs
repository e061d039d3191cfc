//! Reads to the end, checking on the way what every reader promises.

use bytes::Bytes;
use kafka_core::records::{AbortedTransaction, Chunk, ReadOptions, Reader, Record};
use kafka_core::{Error, Offset, Pool, Position, TopicPartition};

pub const OPTIONS: ReadOptions = ReadOptions {
    check_crcs: true,
    read_committed: true,
    chunk_records: 500,
    chunk_weight: 1 << 20,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Owned {
    pub offset: Offset,
    pub timestamp: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

impl From<Record<'_>> for Owned {
    fn from(record: Record) -> Self {
        Self {
            offset: record.offset,
            timestamp: record.timestamp,
            key: record.key.map(Vec::from),
            value: record.value.map(Vec::from),
            headers: record
                .headers
                .map(|(key, value)| (key.into(), value.map(Vec::from)))
                .collect(),
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct Outcome {
    pub records: Vec<Owned>,
    pub position: Position,
    pub error: Option<Error>,
}

impl Outcome {
    pub fn offsets(&self) -> Vec<Offset> {
        self.records.iter().map(|record| record.offset).collect()
    }
}

pub fn partition() -> TopicPartition {
    TopicPartition::new("orders", 3)
}

pub fn reader(data: impl Into<Bytes>, from: Offset, options: ReadOptions) -> Reader {
    Reader::new(partition(), data.into(), Position::at(from), vec![], options)
}

pub fn owned(chunk: &Chunk) -> Vec<Owned> {
    chunk.records().map(Owned::from).collect()
}

pub fn read(data: &[u8], from: Offset) -> Outcome {
    read_with(data, from, vec![], OPTIONS)
}

pub fn read_with(
    data: &[u8],
    from: Offset,
    aborted: Vec<AbortedTransaction>,
    options: ReadOptions,
) -> Outcome {
    let (pool, data) = (Pool::default(), Bytes::copy_from_slice(data));
    let mut reader = Reader::new(partition(), data, Position::at(from), aborted, options);
    let (mut records, mut next) = (Vec::new(), from);
    let error = loop {
        let chunk = match reader.next_chunk(&pool) {
            Ok(Some(chunk)) => chunk,
            last => break last.err(),
        };
        assert!(chunk.len() <= options.chunk_records);
        assert!(chunk.len() <= 1 || chunk.weight() <= options.chunk_weight);
        assert!(chunk.end().offset > next, "every chunk moves the position");
        for record in chunk.records() {
            assert!((next..chunk.end().offset).contains(&record.offset));
            next = record.offset + 1;
            records.push(record.into());
        }
        next = chunk.end().offset;
        assert_eq!(reader.position(), chunk.end());
    };
    assert_eq!(
        reader.next_chunk(&pool).map(|chunk| chunk.is_none()),
        error.clone().map_or(Ok(true), Err)
    );
    assert!(error.is_some() || reader.position() == reader.end());
    assert_eq!((reader.bytes(), pool.used()), (0, 0));
    Outcome { records, position: reader.position(), error }
}
