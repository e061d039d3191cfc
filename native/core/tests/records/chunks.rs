//! How a log is cut into chunks, and what memory they hold.

use bytes::Bytes;
use fastrand::Rng;
use kafka_core::records::{Chunk, ReadOptions, Reader};
use kafka_core::{LeaderEpoch, Pool, Position, Reason};

use crate::logs::*;
use crate::reading::*;

fn random_data(rng: &mut Rng) -> (Vec<u8>, Vec<Owned>) {
    let (batches, records): (Vec<_>, Vec<_>) = random_log(rng).into_iter().unzip();
    (encode(&batches), records.concat())
}

fn chunks(mut reader: Reader, pool: &Pool) -> Vec<Chunk> {
    std::iter::from_fn(|| reader.next_chunk(pool).unwrap()).collect()
}

fn lengths_and_ends(batches: &[Batch], options: ReadOptions) -> Vec<(usize, i64)> {
    let chunks = chunks(reader(encode(batches), 0, options), &Pool::default());
    chunks.iter().map(|chunk| (chunk.len(), chunk.end().offset)).collect()
}

fn lies_within(inner: &[u8], outer: &[u8]) -> bool {
    let (inner, outer) = (inner.as_ptr_range(), outer.as_ptr_range());
    outer.start <= inner.start && inner.end <= outer.end
}

#[test]
fn any_limits_and_any_start_read_alike() {
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let (data, mut records) = random_data(rng);
        let from = rng.choice(&records).map_or(0, |record| record.offset + rng.i64(0..2));
        records.retain(|record| record.offset >= from);
        let (chunk_records, chunk_weight) = (rng.usize(1..20), 1 << rng.u8(11..20));
        let options = ReadOptions { chunk_records, chunk_weight, ..OPTIONS };
        let outcome = read_with(&data, from, vec![], options);
        assert_eq!((outcome.records, outcome.error), (records, None), "seed {seed}");
    }
}

#[test]
fn any_cut_of_the_bytes_reads_the_whole_batches_before_it() {
    let batches = [Batch::at(0..2), Batch::at(2..5).compressed(Codec::Lz4), Batch::at(5..6)];
    let data = encode(&batches);
    for cut in 0..=data.len() {
        let whole = (0..=3).rfind(|&n| encode(&batches[..n]).len() <= cut).unwrap();
        let end = [0, 2, 5, 6][whole];
        let outcome = read(&data[..cut], 0);
        assert_eq!((outcome.records, outcome.position.offset), (plain(0..end), end));
        let stuck = (whole == 0 && cut > 0).then_some(Reason::CorruptBatch);
        assert_eq!(outcome.error.map(|error| error.reason), stuck, "cut at {cut}");
    }
}

#[test]
fn the_end_is_known_before_anything_is_decoded_and_never_goes_back() {
    let data = encode(&[Batch::at(0..3), Batch { epoch: 4, last_delta: 9, ..Batch::at([10]) }]);
    let end = Position { offset: 20, epoch: Some(LeaderEpoch(4)) };
    assert_eq!(reader(data.clone(), 1, OPTIONS).end(), end);
    assert_eq!(read(&data, 15), Outcome { records: vec![], position: end, error: None });
    assert_eq!(read(&data, 50).position, Position::at(50));
}

#[test]
fn a_chunks_end_covers_what_follows_its_last_record() {
    let batches = [
        Batch { last_delta: 6, ..Batch::at([0, 1, 4, 5]) },
        Batch::marker(7, 1, 1),
        Batch::empty(8, 19),
        Batch::at(20..22),
        Batch::marker(22, 1, 1),
    ];
    let options = ReadOptions { chunk_records: 2, ..OPTIONS };
    assert_eq!(lengths_and_ends(&batches, options), [(2, 4), (2, 20), (2, 23)]);
    assert_eq!(lengths_and_ends(&batches[1..3], options), [(0, 20)]);
}

#[test]
fn small_batches_share_a_chunk_until_the_epoch_changes() {
    let batch = |n| Batch { epoch: i32::from(n >= 700), ..Batch::at([n]) };
    let data = encode(&(0..800).map(batch).collect::<Vec<_>>());
    let chunks = chunks(reader(data, 0, OPTIONS), &Pool::default());
    let shapes: Vec<_> = chunks.iter().map(|c| (c.len(), c.epoch().unwrap().0)).collect();
    assert_eq!(shapes, [(500, 0), (200, 0), (100, 1)]);
}

#[test]
fn headers_weigh_more_than_their_bytes() {
    let mut records = plain(0..4);
    records.iter_mut().for_each(|record| record.headers = vec![(vec![], None); 100]);
    let options = ReadOptions { chunk_weight: 10_000, ..OPTIONS };
    assert_eq!(lengths_and_ends(&[Batch::of(&records)], options), [(1, 1), (1, 2), (1, 3), (1, 4)]);
}

#[test]
fn a_batch_is_cut_into_equal_chunks() {
    let options = ReadOptions { chunk_weight: usize::MAX, ..OPTIONS };
    for (count, parts) in [(520, 2), (1001, 3)] {
        let chunks = lengths_and_ends(&[Batch::at(0..count)], options);
        assert_eq!(chunks.len(), parts);
        assert!(chunks.iter().all(|it| it.0.abs_diff(count as usize / parts) <= 2), "{chunks:?}");
    }
}

#[test]
fn uncompressed_records_are_slices_of_the_frame() {
    let frame = Bytes::from(encode(&[Batch::at(0..600), Batch::at(600..601)]));
    let chunks = chunks(reader(frame.clone(), 0, OPTIONS), &Pool::default());
    let records = chunks.iter().flat_map(Chunk::records);
    assert_eq!(records.filter(|record| lies_within(record.value.unwrap(), &frame)).count(), 601);
}

#[test]
fn every_view_of_a_chunk_agrees_through_splits_and_detaching() {
    let pool = Pool::default();
    for seed in 0..200 {
        let rng = &mut Rng::with_seed(seed);
        let (data, records) = random_data(rng);
        let mut seen = Vec::new();
        for mut chunk in chunks(reader(data, 0, OPTIONS), &pool) {
            while chunk.len() > 1 {
                let (weight, end) = (chunk.weight(), chunk.end());
                let front = chunk.split_to(rng.usize(1..chunk.len()));
                if rng.bool() {
                    chunk.detach(&pool);
                }
                assert_eq!((front.weight() + chunk.weight(), chunk.end()), (weight, end));
                assert_eq!(front.end().offset, owned(&chunk)[0].offset);
                seen.extend(checked_views(&front));
            }
            seen.extend(checked_views(&chunk));
        }
        assert_eq!((seen, pool.used()), (records, 0), "seed {seed}");
    }
}

fn checked_views(chunk: &Chunk) -> Vec<Owned> {
    let records = owned(chunk);
    let mark = |record: &Owned| (record.offset, record.value.as_ref().map_or(0, Vec::len) as u32);
    assert_eq!(owned(&chunk.copy()), records);
    assert!(chunk.marks().eq(records.iter().map(mark)));
    assert_eq!(chunk.segments().map(|(bytes, _)| bytes.len()).sum::<usize>(), chunk.bytes());
    let mut expected = records.iter();
    for (bytes, segment) in chunk.segments() {
        for record in segment {
            assert!(record.key.iter().chain(&record.value).all(|field| lies_within(field, bytes)));
            assert_eq!(Some(&record.into()), expected.next());
        }
    }
    assert_eq!(expected.next(), None);
    records
}

#[test]
fn detaching_frees_the_frame_and_copies_once() {
    let pool = Pool::default();
    let data = encode(&[Batch::at(0..700), Batch::at(700..1200)]);
    let mut frame = pool.buffer(10 << 20);
    frame.extend(data);
    let mut reader = reader(frame.freeze(), 0, OPTIONS);
    let mut first = reader.next_chunk(&pool).unwrap().unwrap();

    let held = reader.bytes();
    reader.detach(&pool);
    assert!(pool.used() > 10 << 20);
    first.detach(&pool);
    assert!((held + first.bytes()..100_000).contains(&pool.used()));
    assert_eq!(reader.bytes(), held);

    let other = Pool::default();
    reader.detach(&other);
    first.detach(&other);
    assert_eq!(other.used(), 0);
    let rest = chunks(reader, &pool);
    assert_eq!([first].iter().chain(&rest).flat_map(owned).collect::<Vec<_>>(), plain(0..1200));
}

#[test]
fn batches_are_decompressed_in_turn_into_buffers_that_fit() {
    for codec in &Codec::ALL[1..] {
        let pool = Pool::keeping(1 << 20);
        let batch = |n: i64| Batch::at(n * 500..n * 500 + 500).compressed(*codec);
        let frame = Bytes::from(encode(&(0..10).map(batch).collect::<Vec<_>>()));
        let mut reader = reader(frame.clone(), 0, OPTIONS);
        assert_eq!(pool.used(), 0);
        let chunk = reader.next_chunk(&pool).unwrap().unwrap();
        let index = chunk.len() * 48;
        assert!((chunk.bytes() + index..chunk.bytes() * 2 + index).contains(&pool.used()));
        drop(reader);
        assert!(frame.is_unique(), "{codec:?} keeps the frame alive");
    }
}

#[test]
fn chunks_and_readers_cross_threads() {
    let mut reader = reader(Batch::at(0..3).encode(), 0, OPTIONS);
    let chunk = std::thread::spawn(move || reader.next_chunk(&Pool::default()));
    let chunk = chunk.join().unwrap().unwrap().unwrap();
    assert_eq!(
        std::thread::scope(|scope| scope.spawn(|| owned(&chunk)).join().unwrap()),
        plain(0..3)
    );
}
