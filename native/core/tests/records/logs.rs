//! Builds logs byte by byte, apart from the writer under test, so that any field can be wrong.

use std::io::Write;

use bytes::BufMut;
use fastrand::Rng;
use kafka_core::Offset;

use crate::reading::Owned;

pub const LOG_APPEND_TIME: i16 = 1 << 3;
pub const TRANSACTIONAL: i16 = 1 << 4;
pub const CONTROL: i16 = 1 << 5;
pub const BASE_TIMESTAMP: i64 = 1_700_000_000_000;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Codec {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

impl Codec {
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    pub fn compress(self, plain: &[u8]) -> Vec<u8> {
        match self {
            Self::None => plain.to_vec(),
            Self::Gzip => {
                let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
                encoder.write_all(plain).unwrap();
                encoder.finish().unwrap()
            }
            Self::Snappy => snap::raw::Encoder::new().compress_vec(plain).unwrap(),
            Self::Lz4 => lz4(Default::default(), plain),
            Self::Zstd => zstd::encode_all(plain, 1).unwrap(),
        }
    }
}

pub fn lz4(frame: lz4_flex::frame::FrameInfo, plain: &[u8]) -> Vec<u8> {
    let mut encoder = lz4_flex::frame::FrameEncoder::with_frame_info(frame, Vec::new());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

/// Snappy blocks in Java's framing.
pub fn xerial(blocks: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    let mut framed = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01".to_vec();
    for block in blocks {
        framed.put_u32(block.len() as u32);
        framed.extend(block);
    }
    framed
}

/// A batch in format version 2.
#[derive(Clone, Debug)]
pub struct Batch {
    pub base: Offset,
    pub last_delta: i32,
    pub epoch: i32,
    pub attributes: i16,
    pub producer_id: i64,
    pub count: i32,
    pub body: Vec<u8>,
}

impl Batch {
    pub fn empty(base: Offset, last: Offset) -> Self {
        let last_delta = (last - base) as i32;
        Self { base, last_delta, epoch: 0, attributes: 0, producer_id: -1, count: 0, body: vec![] }
    }

    pub fn of(records: &[Owned]) -> Self {
        let base = records[0].offset;
        let mut body = Vec::new();
        for record in records {
            let mut fields = vec![0];
            put_varint(&mut fields, record.timestamp.wrapping_sub(BASE_TIMESTAMP));
            put_varint(&mut fields, record.offset - base);
            put_nullable(&mut fields, record.key.as_deref());
            put_nullable(&mut fields, record.value.as_deref());
            put_varint(&mut fields, record.headers.len() as i64);
            for (key, value) in &record.headers {
                put_nullable(&mut fields, Some(key));
                put_nullable(&mut fields, value.as_deref());
            }
            put_nullable(&mut body, Some(&fields));
        }
        let last = records[records.len() - 1].offset;
        Self { count: records.len() as i32, body, ..Self::empty(base, last) }
    }

    pub fn at(offsets: impl IntoIterator<Item = Offset>) -> Self {
        Self::of(&plain(offsets))
    }

    /// A control batch. Type 0 aborts and type 1 commits.
    pub fn marker(offset: Offset, producer_id: i64, kind: u8) -> Self {
        let record = Owned { key: Some(vec![0, 0, 0, kind]), ..plain([offset]).remove(0) };
        Self { attributes: TRANSACTIONAL | CONTROL, producer_id, ..Self::of(&[record]) }
    }

    pub fn compressed(self, codec: Codec) -> Self {
        let body = codec.compress(&self.body);
        self.with_body(codec, body)
    }

    pub fn with_body(self, codec: Codec, body: Vec<u8>) -> Self {
        Self { attributes: self.attributes | codec as i16, body, ..self }
    }

    pub fn end(&self) -> Offset {
        self.base + i64::from(self.last_delta) + 1
    }

    pub fn encode(&self) -> Vec<u8> {
        let mut checked = Vec::new();
        checked.put_i16(self.attributes);
        checked.put_i32(self.last_delta);
        checked.put_i64(BASE_TIMESTAMP);
        checked.put_i64(BASE_TIMESTAMP + 500);
        checked.put_i64(self.producer_id);
        checked.put_bytes(0, 6);
        checked.put_i32(self.count);
        checked.put_slice(&self.body);

        let mut bytes = Vec::new();
        bytes.put_i64(self.base);
        bytes.put_i32(checked.len() as i32 + 9);
        bytes.put_i32(self.epoch);
        bytes.put_u8(2);
        bytes.put_u32(crc_fast::crc32_iscsi(&checked));
        bytes.put_slice(&checked);
        bytes
    }
}

pub fn encode(batches: &[Batch]) -> Vec<u8> {
    batches.iter().map(Batch::encode).collect::<Vec<_>>().concat()
}

pub fn put_varint(out: &mut Vec<u8>, number: i64) {
    let raw = (i128::from(number).abs() * 2 - i128::from(number < 0)) as u64;
    let groups = (64 - raw.leading_zeros()).div_ceil(7).max(1);
    out.extend((0..groups).map(|n| (raw >> (7 * n)) as u8 & 0x7f | u8::from(n + 1 < groups) << 7));
}

fn put_nullable(out: &mut Vec<u8>, bytes: Option<&[u8]>) {
    put_varint(out, bytes.map_or(-1, |bytes| bytes.len() as i64));
    out.put_slice(bytes.unwrap_or_default());
}

/// Records with a short value and nothing else.
pub fn plain(offsets: impl IntoIterator<Item = Offset>) -> Vec<Owned> {
    let record = |offset| Owned {
        offset,
        timestamp: BASE_TIMESTAMP,
        key: None,
        value: Some(format!("value {offset}").into_bytes()),
        headers: vec![],
    };
    offsets.into_iter().map(record).collect()
}

/// At least one record, with gaps, nulls, repeated header keys and varints of every length.
pub fn random_records(rng: &mut Rng, mut offset: Offset) -> Vec<Owned> {
    fn field(rng: &mut Rng) -> Option<Vec<u8>> {
        let len = match rng.u8(..100) {
            0 => 9000,
            1..20 => return None,
            20..40 => 0,
            _ => rng.usize(..100),
        };
        Some((0..len).map(|_| rng.u8(b'a'..b'e')).collect())
    }
    let count = if rng.bool() { 1 } else { rng.usize(1..12) };
    let record = |_| {
        offset += if rng.u8(..8) == 0 { rng.i64(2..20_000) } else { 1 };
        let count = rng.usize(..8).saturating_sub(4);
        Owned {
            offset: offset - 1,
            timestamp: BASE_TIMESTAMP + (rng.i64(..) >> rng.u8(2..64)),
            key: field(rng),
            value: field(rng),
            headers: (0..count).map(|_| (vec![rng.u8(b'a'..b'd')], field(rng))).collect(),
        }
    };
    (0..count).map(record).collect()
}

/// Batches of every kind and codec, each with the records that it delivers.
pub fn random_log(rng: &mut Rng) -> Vec<(Batch, Vec<Owned>)> {
    let (mut next, mut epoch) = (rng.i64(0..1 << 40), 0);
    let count = rng.usize(1..12);
    let batch = |_| {
        epoch += i32::from(rng.u8(..5) == 0);
        let (mut batch, records) = match rng.u8(..8) {
            0 => (Batch::empty(next, next + 3), vec![]),
            1 => (Batch::marker(next, 1, rng.u8(..3)), vec![]),
            _ => {
                let records = random_records(rng, next);
                let codec = if rng.bool() { Codec::None } else { Codec::ALL[rng.usize(..5)] };
                (Batch::of(&records).compressed(codec), records)
            }
        };
        batch.epoch = epoch;
        batch.last_delta += rng.i32(0..2);
        next = batch.end();
        (batch, records)
    };
    (0..count).map(batch).collect()
}
