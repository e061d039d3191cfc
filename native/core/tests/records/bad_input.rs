//! Corrupt batches, lying lengths and decompression bombs.

use bytes::BufMut;
use fastrand::Rng;
use kafka_core::Reason::{self, CorruptBatch, OversizedBatch};
use kafka_core::records::{AbortedTransaction, MAX_BATCH_BYTES, MAX_BATCH_RECORDS, ReadOptions};

use crate::formats::fixtures;
use crate::logs::*;
use crate::reading::*;

/// Puts a bad batch for offset 3 between two good ones.
#[track_caller]
fn assert_refused(bad: Vec<u8>, reason: Reason, wording: &str) {
    let data = [Batch::at(0..3).encode(), bad, Batch::at(1 << 40..(1 << 40) + 1).encode()].concat();
    let outcome = read(&data, 0);
    assert_eq!((outcome.offsets(), outcome.position.offset), (vec![0, 1, 2], 3));
    let error = outcome.error.expect("the batch was skipped");
    assert!(error.message.starts_with("topic orders partition 3 offset 3: "), "{error}");
    assert!(error.message.contains(wording), "{error}");
    assert_eq!((error.reason, error.partition, error.offset), (reason, Some(partition()), Some(3)));
}

fn good() -> Batch {
    Batch::at(3..6)
}

fn patched(mut bytes: Vec<u8>, at: usize, patch: &[u8]) -> Vec<u8> {
    bytes[at..at + patch.len()].copy_from_slice(patch);
    bytes
}

/// A message in format version 1.
fn old_message(offset: i64, codec: Codec, value: &[u8]) -> Vec<u8> {
    let mut checked = vec![1, codec as u8];
    checked.put_i64(BASE_TIMESTAMP);
    checked.put_i32(-1);
    checked.put_i32(value.len() as i32);
    checked.put_slice(value);
    let (len, crc) = (checked.len() as u32 + 4, crc_fast::crc32_iso_hdlc(&checked));
    [&offset.to_be_bytes()[..], &len.to_be_bytes(), &crc.to_be_bytes(), &checked].concat()
}

#[test]
fn a_wrong_checksum_is_an_error_unless_checks_are_off() {
    let bad = patched(good().encode(), 68, b"X");
    let unchecked = read_with(&bad, 3, vec![], ReadOptions { check_crcs: false, ..OPTIONS });
    assert_eq!(unchecked.records[0].value.as_deref(), Some(&b"vXlue 3"[..]));
    assert_refused(bad, CorruptBatch, "checksum");
    assert_refused(patched(Batch::marker(3, 1, 1).encode(), 68, b"X"), CorruptBatch, "checksum");
    assert_refused(patched(old_message(3, Codec::None, b"a"), 34, b"X"), CorruptBatch, "checksum");
}

#[test]
fn an_unusable_header_stops_the_walk() {
    let headers = [
        (patched(good().encode(), 8, &(-1i32).to_be_bytes()), "impossible length"),
        (patched(good().encode(), 8, &0i32.to_be_bytes()), "impossible length"),
        (patched(good().encode(), 8, &48i32.to_be_bytes()), "impossible length"),
        (patched(good().encode(), 16, &[3]), "format version 3"),
        (Batch { base: -1, ..good() }.encode(), "offsets"),
        (Batch { base: 2, ..good() }.encode(), "offsets"),
        (Batch { base: i64::MAX - 2, ..good() }.encode(), "offsets"),
        (Batch { base: i64::MAX - 1, ..good() }.encode(), "offsets"),
        (Batch { last_delta: -1, ..good() }.encode(), "offsets"),
    ];
    for (bad, wording) in headers {
        let data = [Batch::at(0..3).encode(), bad.clone()].concat();
        assert_eq!(reader(data, 0, OPTIONS).end().offset, 3);
        assert_refused(bad, CorruptBatch, wording);
    }
}

#[test]
fn a_batch_with_one_bad_record_delivers_none() {
    let ending_in = |fields: &[i64]| {
        let mut last = vec![0];
        fields.iter().for_each(|&field| put_varint(&mut last, field));
        let mut batch = Batch { count: 4, last_delta: 3, ..good() };
        put_varint(&mut batch.body, last.len() as i64);
        batch.body.extend(last);
        batch
    };
    assert_eq!(read(&ending_in(&[0, 3, -1, -1, 0]).encode(), 3).offsets(), [3, 4, 5, 6]);
    let batches = [
        (ending_in(&[0, 2, -1, -1, 0]), "offsets"),
        (ending_in(&[0, 4, -1, -1, 0]), "offsets"),
        (ending_in(&[0, i64::MAX, -1, -1, 0]), "offsets"),
        (ending_in(&[0, 3, -2, -1, 0]), "malformed"),
        (ending_in(&[0, 3, -1, i64::MAX, 0]), "malformed"),
        (ending_in(&[0, 3, -1, -1]), "malformed"),
        (ending_in(&[0, 3, -1, -1, 0, 0]), "malformed"),
        (ending_in(&[0, 3, -1, -1, -1]), "malformed"),
        (ending_in(&[0, 3, -1, -1, i32::MAX.into()]), "malformed"),
        (ending_in(&[0, 3, -1, -1, 1, -1, -1]), "malformed"),
        (Batch { count: 4, ..good() }, "malformed"),
        (Batch { count: 2, ..good() }, "as many records"),
        (Batch { count: 0, ..good() }, "as many records"),
        (Batch { count: -1, ..good() }, "as many records"),
        (Batch { count: i32::MAX, ..good() }, "as many records"),
        (Batch { attributes: 5, ..good() }, "compression type 5"),
    ];
    for (bad, wording) in batches {
        assert_refused(bad.encode(), CorruptBatch, wording);
    }
}

#[test]
fn an_old_wrapper_must_hold_sound_plain_messages() {
    let message = |offset| old_message(offset, Codec::None, b"a");
    let wrap =
        |inner: &[Vec<u8>]| old_message(5, Codec::Gzip, &Codec::Gzip.compress(&inner.concat()));
    assert_eq!(read(&wrap(&[message(0), message(2)]), 0).offsets(), [3, 5]);
    assert_refused(wrap(&[]), CorruptBatch, "as many records");
    assert_refused(wrap(&[message(1), message(1)]), CorruptBatch, "offsets");
    assert_refused(wrap(&[message(0), message(6)]), CorruptBatch, "offsets");
    assert_refused(wrap(&[wrap(&[message(0)])]), CorruptBatch, "malformed");
    assert_refused(wrap(&[Batch::at([0]).encode()]), CorruptBatch, "malformed");
    assert_refused(wrap(&[message(0), vec![0; 5]]), CorruptBatch, "malformed");
    assert_refused(wrap(&[patched(message(0), 34, b"X")]), CorruptBatch, "checksum");
}

#[test]
fn a_marker_that_cannot_be_read_is_not_guessed_at() {
    let marker = Batch { producer_id: 1, attributes: TRANSACTIONAL | CONTROL, ..Batch::at([0]) };
    let aborted = vec![AbortedTransaction { producer_id: 1, first_offset: 0 }];
    let error = read_with(&marker.encode(), 0, aborted, OPTIONS).error;
    assert_eq!(error.map(|error| error.reason), Some(CorruptBatch));
}

#[test]
fn compressed_data_cut_anywhere_is_corrupt() {
    for &codec in &Codec::ALL[1..] {
        let body = codec.compress(&good().body);
        for cut in 0..body.len() {
            assert_refused(good().with_body(codec, body[..cut].into()).encode(), CorruptBatch, "");
        }
    }
}

#[test]
fn a_lying_length_in_any_codec_is_corrupt() {
    let gzip = Codec::Gzip.compress(&good().body);
    let four_gigabytes = vec![0xff, 0xff, 0xff, 0xff, 0x0f, 0, 0];
    let zstd_of =
        |size: u64| [&b"\x28\xb5\x2f\xfd\xe0"[..], &size.to_le_bytes(), &[1, 0, 0]].concat();
    let lies = [
        (Codec::Gzip, patched(gzip.clone(), gzip.len() - 4, &[0xff; 4]), "gzip"),
        (Codec::Snappy, four_gigabytes.clone(), "snappy"),
        (Codec::Snappy, xerial([four_gigabytes]), "snappy"),
        (Codec::Snappy, patched(xerial([vec![0]]), 16, &[0xff; 4]), "snappy"),
        (Codec::Lz4, b"\x04\x22\x4d\x18\x60\x40\x82\xff\xff\xff\x7f\0\0\0\0".into(), "lz4"),
        (Codec::Zstd, zstd_of(1 << 60), "zstd"),
        (Codec::Zstd, zstd_of(1000), "zstd"),
    ];
    for (codec, body, name) in lies {
        assert_refused(good().with_body(codec, body).encode(), CorruptBatch, name);
    }
}

/// Small frames end to end, which make four times the limit.
fn assert_bomb_refused(codec: Codec, frame: impl Fn(&[u8]) -> Vec<u8>) {
    let body = frame(&vec![0; 1 << 20]).repeat(4 * (MAX_BATCH_BYTES >> 20));
    assert_refused(good().with_body(codec, body).encode(), OversizedBatch, "128 MiB");
}

#[test]
fn a_gzip_bomb_is_refused() {
    assert_bomb_refused(Codec::Gzip, |zeros| Codec::Gzip.compress(zeros));
}

#[test]
fn a_snappy_bomb_is_refused() {
    assert_bomb_refused(Codec::Snappy, |zeros| xerial([Codec::Snappy.compress(zeros)]));
}

#[test]
fn an_lz4_bomb_is_refused() {
    assert_bomb_refused(Codec::Lz4, |zeros| Codec::Lz4.compress(zeros));
}

#[test]
fn a_zstd_bomb_is_refused() {
    assert_bomb_refused(Codec::Zstd, |zeros| Codec::Zstd.compress(zeros));
    assert_bomb_refused(Codec::Zstd, |zeros| zstd::bulk::compress(zeros, 1).unwrap());
}

#[test]
fn too_many_records_are_refused_before_they_are_indexed() {
    let count = MAX_BATCH_RECORDS + 1;
    let bomb = Batch { count: count as i32, body: vec![0; count * 7], ..good() };
    assert_refused(bomb.compressed(Codec::Zstd).encode(), OversizedBatch, "2500000 records");
}

#[test]
fn mutated_bytes_break_no_promise_of_the_reader() {
    let rng = &mut Rng::with_seed(1);
    let mut logs: Vec<_> = fixtures().map(|(_, _, data)| data).collect();
    logs.extend((0..20).map(|_| random_log(rng).iter().flat_map(|(b, _)| b.encode()).collect()));
    let aborted = vec![AbortedTransaction { producer_id: 1, first_offset: 0 }];
    let options = ReadOptions { check_crcs: false, chunk_records: 3, ..OPTIONS };
    let mut refused = 0;
    for mut data in logs.into_iter().cycle().take(2000) {
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..data.len()) >> rng.u8(..4);
            data[at] = [0, 1, 0x7f, 0x80, 0xff, rng.u8(..)][rng.usize(..6)];
        }
        refused += usize::from(read_with(&data, 0, aborted.clone(), options).error.is_some());
    }
    assert!((200..1800).contains(&refused), "{refused} of the mutations were refused");
}
