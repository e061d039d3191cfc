//! Prints what the batch codec costs per record, with 16 B keys and 100 B values of JSON.
//!
//! Run it with `cargo run --release -p kafka_core --example records_speed`.

use std::hint::black_box;
use std::time::Instant;

use bytes::Bytes;
use kafka_core::config::Compression;
use kafka_core::records::{BatchWriter, NewRecord, ReadOptions, Reader};
use kafka_core::{Pool, Position, TopicPartition};

/// About the 1 MiB that one fetch brings for a partition.
const RECORDS: usize = 8000;

fn main() {
    let mut rng = fastrand::Rng::with_seed(1);
    let value = |_| {
        let (user, page, price) = (rng.u32(..), rng.u16(..), rng.u16(..));
        let json =
            format!(r#"{{"user":{user},"event":"view","page":"/items/{page}","price":{price}}}"#);
        format!("{json:100}")
    };
    let values: Vec<_> = (0..RECORDS).map(value).collect();
    let pool = Pool::keeping(16 << 20);

    println!("ns per record, best of up to 30 runs");
    println!(
        "{:20} {:>6} {:>8} {:>8} {:>8} {:>8}",
        "", "batch", "write", "index", "+ crc", "+ visit"
    );
    let (gzip, zstd) = (Compression::Gzip { level: 6 }, Compression::Zstd { level: 3 });
    for compression in [Compression::None, Compression::Lz4, Compression::Snappy, zstd, gzip] {
        for batch in [1, 125, RECORDS] {
            let log = write(&values, batch, compression);
            println!(
                "{:20} {batch:6} {:8.1} {:8.1} {:8.1} {:8.1}",
                format!("{compression:?}"),
                best(|| values
                    .chunks(batch)
                    .for_each(|batch| drop(black_box(seal(batch, compression))))),
                best(|| read(&log, &pool, false, false)),
                best(|| read(&log, &pool, true, false)),
                best(|| read(&log, &pool, true, true)),
            );
        }
    }
}

/// Stops early where a run is slow.
fn best(mut run: impl FnMut()) -> f64 {
    let begun = Instant::now();
    let runs = (0..30).take_while(|_| begun.elapsed().as_millis() < 200).map(|_| {
        let start = Instant::now();
        run();
        start.elapsed().as_nanos() as f64 / RECORDS as f64
    });
    runs.fold(f64::INFINITY, f64::min)
}

fn seal(values: &[String], compression: Compression) -> [Bytes; 2] {
    let mut writer = BatchWriter::new(61 + values.len() * 128);
    for (n, value) in values.iter().enumerate() {
        let (key, value) = (Some(&value.as_bytes()[..16]), Some(value.as_bytes()));
        writer.append(&NewRecord { timestamp: n as i64 / 100, key, value, headers: &[] });
    }
    writer.close().seal(compression).unwrap().stamp(None)
}

fn write(values: &[String], batch: usize, compression: Compression) -> Bytes {
    let mut log = Vec::new();
    for (n, values) in values.chunks(batch).enumerate() {
        // The broker fills in the base offset.
        log.extend(((n * batch) as i64).to_be_bytes());
        log.extend(&seal(values, compression).concat()[8..]);
    }
    log.into()
}

fn read(log: &Bytes, pool: &Pool, check_crcs: bool, visit: bool) {
    let options = ReadOptions {
        check_crcs,
        read_committed: true,
        chunk_records: 500,
        chunk_weight: 256 << 10,
    };
    let partition = TopicPartition::new("speed", 0);
    let mut reader = Reader::new(partition, log.clone(), Position::at(0), vec![], options);
    while let Some(chunk) = reader.next_chunk(pool).unwrap() {
        if visit {
            for record in chunk.records() {
                black_box(record);
            }
        }
    }
    assert_eq!(reader.position().offset, RECORDS as i64);
}
