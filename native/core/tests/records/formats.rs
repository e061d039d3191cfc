//! What other implementations write.

use bytes::{Bytes, BytesMut};
use fastrand::Rng;
use kafka_core::records::AbortedTransaction;
use kafka_core::{LeaderEpoch, Position};
use kafka_protocol::records::{self as theirs, RecordBatchDecoder, RecordBatchEncoder};
use lz4_flex::frame::{BlockMode, BlockSize, FrameInfo};

use crate::logs::*;
use crate::reading::*;

/// Each fixture of the Java client, with its format version and whether it is compressed.
pub fn fixtures() -> impl Iterator<Item = (u8, bool, Vec<u8>)> {
    let codecs =
        |magic| &["none", "gzip", "snappy", "lz4", "zstd"][..if magic < 2 { 4 } else { 5 }];
    (0..=2).flat_map(move |magic| {
        codecs(magic).iter().map(move |&codec| {
            let path = format!("tests/records/fixtures/v{magic}-{codec}.bin");
            (magic, codec != "none", std::fs::read(path).unwrap())
        })
    })
}

fn fixture_records(magic: u8, compressed: bool) -> Vec<Owned> {
    let record = |offset: i64| {
        let n = offset % 10;
        let repeats = if offset == 105 && compressed { 8000 } else { n as usize };
        Owned {
            offset,
            timestamp: match (magic, offset) {
                (0, _) => -1,
                (_, 110..) => 9000,
                _ => 1000 - n,
            },
            key: (n != 0).then(|| format!("key {n}").into()),
            value: (n != 1).then(|| "some value".repeat(repeats).into()),
            headers: vec![],
        }
    };
    [100, 101, 102, 105, 110, 111, 112, 115].map(record).into()
}

/// What kafka-protocol makes of uncompressed batches.
pub fn decoded_by_kafka_protocol(data: &[u8]) -> Vec<theirs::Record> {
    let sets = RecordBatchDecoder::decode_all(&mut Bytes::copy_from_slice(data)).unwrap();
    sets.into_iter().flat_map(|set| set.records).collect()
}

impl From<&theirs::Record> for Owned {
    fn from(record: &theirs::Record) -> Self {
        let copy = |bytes: &Option<Bytes>| bytes.as_deref().map(Vec::from);
        let headers =
            record.headers.iter().map(|(key, value)| (key.as_bytes().into(), copy(value)));
        Self {
            offset: record.offset,
            timestamp: record.timestamp,
            key: copy(&record.key),
            value: copy(&record.value),
            headers: headers.collect(),
        }
    }
}

/// kafka-protocol keeps headers in a map.
pub fn without_repeated_headers(mut records: Vec<Owned>) -> Vec<Owned> {
    for record in &mut records {
        record.headers.sort();
        record.headers.dedup_by(|a, b| a.0 == b.0);
    }
    records
}

#[test]
fn every_format_and_codec_of_the_java_client_is_read_from_any_offset() {
    for (magic, compressed, data) in fixtures() {
        let end = match magic {
            2 => Position { offset: 117, epoch: Some(LeaderEpoch(7)) },
            _ => Position::at(116),
        };
        for from in [0, 101, 103, 106, 115] {
            let mut records = fixture_records(magic, compressed);
            records.retain(|record| record.offset >= from);
            assert_eq!(read(&data, from), Outcome { records, position: end, error: None });
        }
    }
}

#[test]
fn the_java_clients_abort_marker_ends_a_transaction() {
    for (_, _, data) in fixtures().filter(|(magic, ..)| *magic == 2) {
        let aborted = vec![AbortedTransaction { producer_id: 1, first_offset: 100 }];
        assert_eq!(read_with(&data, 0, aborted, OPTIONS).offsets(), [110, 111, 112, 115]);
    }
}

#[test]
fn the_reader_agrees_with_kafka_protocol() {
    for seed in 0..200 {
        let records = without_repeated_headers(random_records(&mut Rng::with_seed(seed), 40));
        let data = Batch::of(&records).encode();
        let decoded = decoded_by_kafka_protocol(&data);
        let expected: Vec<_> = decoded.iter().map(Owned::from).collect();
        assert_eq!(read(&data, 0).records, expected, "seed {seed}");

        let mut encoded = BytesMut::new();
        let compression = theirs::Compression::None;
        let options = theirs::RecordEncodeOptions { version: 2, compression };
        RecordBatchEncoder::encode(&mut encoded, &decoded, &options).unwrap();
        assert_eq!(read(&encoded, 0).records, records, "seed {seed}");
    }
}

#[test]
fn every_framing_of_every_codec_is_read() {
    let mut records = plain(0..300);
    let mut noise = vec![0; 140_000];
    Rng::with_seed(1).fill(&mut noise);
    records[100].value = Some(noise);
    records[200].value = Some(b"0123456789abcdef-".repeat(10_000));
    let batch = Batch::of(&records);
    let body = &batch.body[..];
    let pieces = |codec: Codec| body.chunks(100_000).map(move |piece| codec.compress(piece));
    let joined = |codec| pieces(codec).collect::<Vec<_>>().concat();
    let small = || FrameInfo::new().block_size(BlockSize::Max64KB);
    let checked = small().block_checksums(true).content_checksum(true);
    let sized = |piece| zstd::bulk::compress(piece, 1).unwrap();

    let framings = [
        (Codec::Gzip, joined(Codec::Gzip)),
        (Codec::Gzip, [Codec::Gzip.compress(body), vec![0; 9]].concat()),
        (Codec::Snappy, Codec::Snappy.compress(body)),
        (Codec::Snappy, xerial(pieces(Codec::Snappy))),
        (Codec::Snappy, pieces(Codec::Snappy).flat_map(|block| xerial([block])).collect()),
        (Codec::Lz4, joined(Codec::Lz4)),
        (Codec::Lz4, lz4(small().block_mode(BlockMode::Linked), body)),
        (Codec::Lz4, lz4(checked.content_size(Some(body.len() as u64)), body)),
        (Codec::Lz4, lz4(FrameInfo::new().block_size(BlockSize::Max4MB), body)),
        (Codec::Zstd, joined(Codec::Zstd)),
        (Codec::Zstd, sized(body)),
        (Codec::Zstd, body.chunks(100_000).flat_map(sized).collect()),
    ];
    for (n, (codec, body)) in framings.into_iter().enumerate() {
        let outcome = read(&batch.clone().with_body(codec, body).encode(), 0);
        assert_eq!(outcome.error, None, "framing {n}");
        assert!(outcome.records == records, "framing {n}");
    }
}

#[test]
fn a_record_of_ten_megabytes_is_read_however_well_it_compresses() {
    let records = [Owned { value: Some(vec![0; 10 << 20]), ..plain([0]).remove(0) }];
    for codec in Codec::ALL {
        let outcome = read(&Batch::of(&records).compressed(codec).encode(), 0);
        assert!(outcome.records == records, "{codec:?}: {:?}", outcome.error);
    }
}

#[test]
fn log_append_time_replaces_every_timestamp() {
    let batch = Batch { attributes: LOG_APPEND_TIME, ..Batch::at(0..3) };
    let times: Vec<_> = read(&batch.encode(), 0).records.iter().map(|r| r.timestamp).collect();
    assert_eq!(times, [BASE_TIMESTAMP + 500; 3]);
}

#[test]
fn headers_keep_their_order_repeats_nulls_and_bytes() {
    let headers = vec![
        (b"b".to_vec(), Some(vec![])),
        (vec![0xff], None),
        (b"b".to_vec(), Some(vec![1])),
        (vec![], None),
    ];
    let records = [Owned { headers, ..plain([0]).remove(0) }];
    assert_eq!(read(&Batch::of(&records).encode(), 0).records, records);
}
