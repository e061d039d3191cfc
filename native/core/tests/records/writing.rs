//! Batches that we write.

use fastrand::Rng;
use kafka_core::config::Compression;
use kafka_core::records::{BatchWriter, NewRecord, SealedBatch, Sequence};

use crate::formats::{decoded_by_kafka_protocol, without_repeated_headers};
use crate::logs::*;
use crate::reading::*;

const COMPRESSIONS: [Compression; 5] = [
    Compression::None,
    Compression::Gzip { level: 6 },
    Compression::Snappy,
    Compression::Lz4,
    Compression::Zstd { level: 3 },
];

fn numbered(records: &[Owned]) -> Vec<Owned> {
    records.iter().zip(0..).map(|(record, offset)| Owned { offset, ..record.clone() }).collect()
}

fn write(records: &[Owned], compression: Compression) -> SealedBatch {
    writer(records).close().seal(compression).unwrap()
}

fn writer(records: &[Owned]) -> BatchWriter {
    let mut writer = BatchWriter::new(0);
    for Owned { timestamp, key, value, headers, .. } in records {
        let headers = &headers.iter().map(|(k, v)| (&k[..], v.as_deref())).collect::<Vec<_>>();
        let (key, value) = (key.as_deref(), value.as_deref());
        let record = NewRecord { timestamp: *timestamp, key, value, headers };
        let limit =
            (writer.size() + record.size()..).find(|&it| writer.has_room(record.size(), it));
        writer.append(&record);
        assert!(Some(writer.size()) <= limit);
    }
    writer
}

fn read_back(batch: &SealedBatch) -> Vec<Owned> {
    let data = batch.stamp(None).concat();
    let outcome = read(&data, 0);
    assert_eq!((batch.size(), batch.len() as i64), (data.len(), outcome.position.offset));
    outcome.records
}

#[test]
fn what_is_written_reads_back_and_can_be_copied_to_another_batch() {
    for seed in 0..200 {
        let records = numbered(&random_records(&mut Rng::with_seed(seed), 0));
        let batch = write(&records, COMPRESSIONS[seed as usize % 5]);
        assert_eq!(read_back(&batch), records, "seed {seed}");

        let mut copy = BatchWriter::new(0);
        writer(&records).close().each(|record| copy.append(record));
        assert_eq!(
            read_back(&copy.close().seal(Compression::None).unwrap()),
            records,
            "seed {seed}"
        );
    }
}

#[test]
fn batches_of_many_blocks_read_back_and_are_smaller() {
    let records = plain(0..10_000);
    let uncompressed = write(&records, Compression::None).size();
    for compression in &COMPRESSIONS[1..] {
        let batch = write(&records, *compression);
        assert!(read_back(&batch) == records && batch.size() < uncompressed, "{compression:?}");
    }
}

#[test]
fn kafka_protocol_reads_what_is_written() {
    let sequence = Sequence { producer_id: 9, epoch: 2, first: 70 };
    for seed in 0..100 {
        let records = without_repeated_headers(random_records(&mut Rng::with_seed(seed), 0));
        let data = write(&records, Compression::None).stamp(Some(sequence)).concat();
        let decoded = decoded_by_kafka_protocol(&data);
        assert_eq!(decoded.iter().map(Owned::from).collect::<Vec<_>>(), numbered(&records));
        let first = &decoded[0];
        assert_eq!((first.producer_id, first.producer_epoch, first.sequence), (9, 2, 70));
        let latest = records.iter().map(|record| record.timestamp).max().unwrap();
        assert_eq!(data[35..43], latest.to_be_bytes());
    }
}

#[test]
fn stamping_again_shares_the_records() {
    let batch = write(&plain(0..10), Compression::Lz4);
    let first = batch.stamp(Some(Sequence { producer_id: 9, epoch: 0, first: 70 }));
    let second = batch.stamp(Some(Sequence { producer_id: 9, epoch: 1, first: 0 }));
    assert_ne!(first[0], second[0]);
    assert_eq!(first[1].as_ptr(), second[1].as_ptr());
    assert_eq!(read(&second.concat(), 0).records, plain(0..10));
}

#[test]
fn no_batch_is_ever_empty() {
    assert!(BatchWriter::new(0).close().seal(Compression::None).is_err());
}
