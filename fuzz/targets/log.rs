//! Reads any bytes as a partition's log, and checks the reader's promises.

use std::hash::{DefaultHasher, Hash, Hasher};

use bytes::Bytes;
use kafka_core::records::{AbortedTransaction, ReadOptions, Reader};
use kafka_core::{Error, Pool, Position, TopicPartition};

/// A digest of the records, where reading stopped, and why.
pub fn read(log: &Bytes, chunk_records: usize, detach: bool) -> (u64, Position, Option<Error>) {
    // With checksums on, hardly any mutation would reach the parser.
    let options = ReadOptions {
        check_crcs: false,
        read_committed: true,
        chunk_records,
        chunk_weight: 1 << 16,
    };
    let aborted = vec![AbortedTransaction { producer_id: 1, first_offset: 100 }];
    let (partition, mut next) = (TopicPartition::new("fuzz", 0), 1);
    let mut reader = Reader::new(partition, log.clone(), Position::at(next), aborted, options);
    let (pool, mut digest) = (Pool::default(), DefaultHasher::new());
    let error = loop {
        let mut chunk = match reader.next_chunk(&pool) {
            Ok(Some(chunk)) => chunk,
            last => break last.err(),
        };
        if detach {
            reader.detach(&pool);
            chunk.detach(&pool);
        }
        assert!(chunk.len() <= chunk_records && chunk.end().offset > next);
        assert_eq!(chunk.segments().map(|(bytes, _)| bytes.len()).sum::<usize>(), chunk.bytes());
        for record in chunk.records() {
            assert!((next..chunk.end().offset).contains(&record.offset));
            next = record.offset + 1;
            (record.offset, record.timestamp, record.key, record.value).hash(&mut digest);
            let claimed = record.headers.len();
            assert_eq!(record.headers.map(|header| header.hash(&mut digest)).count(), claimed);
        }
        next = chunk.end().offset;
    };
    assert!(error.is_some() || reader.position() == reader.end());
    assert_eq!(pool.used(), 0);
    (digest.finish(), reader.position(), error)
}
