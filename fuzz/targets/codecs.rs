//! Each codec gives back what it was given, and survives any damage to its bytes.

#![no_main]

mod log;

use kafka_core::config::Compression;
use kafka_core::records::{BatchWriter, HEADER_BYTES, NewRecord};

/// Places in the compressed bytes, each with what to put there.
type Damage = Vec<(u16, u8)>;

const COMPRESSIONS: [Compression; 4] = [
    Compression::Gzip { level: 1 },
    Compression::Snappy,
    Compression::Lz4,
    Compression::Zstd { level: 1 },
];

libfuzzer_sys::fuzz_target!(|input: (u8, &[u8], Damage, &[u8])| {
    let (codec, value, damage, tail) = input;
    let mut batch = write(value, COMPRESSIONS[usize::from(codec) % COMPRESSIONS.len()]);
    let expected = log::read(&write(value, Compression::None).into(), 1, false);
    assert_eq!(log::read(&batch.clone().into(), 1, false), expected);

    let body = &mut batch[HEADER_BYTES..];
    for (place, byte) in damage {
        body[usize::from(place) % body.len()] = byte;
    }
    batch.extend(tail);
    let len = batch.len() as u32 - 12;
    batch[8..12].copy_from_slice(&len.to_be_bytes());
    log::read(&batch.into(), 1, false);
});

fn write(value: &[u8], compression: Compression) -> Vec<u8> {
    let mut writer = BatchWriter::new(0);
    for timestamp in 0..3 {
        writer.append(&NewRecord { timestamp, key: None, value: Some(value), headers: &[] });
    }
    writer.close().seal(compression).unwrap().stamp(None).concat()
}
