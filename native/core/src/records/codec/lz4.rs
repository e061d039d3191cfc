//! The LZ4 frame format.
//!
//! We walk the frame ourselves, because the library's reader allocates for the largest block on
//! every batch and refuses the wrong header checksum of format version 0. The frame's checksums
//! go unread, since the batch's own covers the same bytes.

use std::cell::RefCell;
use std::io::{self, Write};

use lz4_flex::block::{decompress_into, decompress_into_with_dict};
use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};

use super::{Fault, MAX_BATCH_BYTES, grow, within_limit};
use crate::records::cursor::Cursor;
use crate::{Buffer, Pool};

const INVALID: Fault = Fault::Compressed("lz4");
const MAGIC: [u8; 4] = [0x04, 0x22, 0x4d, 0x18];

const VERSION_AND_DICTIONARY: u8 = 0b1100_0001;
const VERSION_1: u8 = 1 << 6;
const INDEPENDENT: u8 = 1 << 5;
const BLOCK_CHECKSUMS: u8 = 1 << 4;
const CONTENT_SIZE: u8 = 1 << 3;
const CONTENT_CHECKSUM: u8 = 1 << 2;
/// Set in the length of a block that is not compressed.
const STORED: u32 = 1 << 31;

/// How far back a linked block may refer.
const WINDOW: usize = 64 * 1024;

thread_local! {
    /// Takes one block, whose size is known only afterwards. At most 4 MiB, and usually 64 KiB.
    static SCRATCH: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

pub fn decompress(input: &[u8], pool: &Pool) -> Result<Buffer, Fault> {
    let mut blocks = 0usize;
    each_block(input, |_| {
        blocks += 1;
        Ok(())
    })?;

    let mut output: Option<Buffer> = None;
    SCRATCH.with_borrow_mut(|scratch| {
        each_block(input, |block| {
            let plain = block.decode(output.as_ref().map_or(&[], |output| output), scratch)?;
            // Writers fill every block but the last.
            let estimate = plain.len().saturating_mul(blocks).min(MAX_BATCH_BYTES);
            let output = output.get_or_insert_with(|| pool.buffer(estimate));
            within_limit(output.len() + plain.len())?;
            grow(output, plain.len());
            output.extend_from_slice(plain);
            Ok(())
        })
    })?;
    Ok(output.unwrap_or_else(|| pool.buffer(0)))
}

struct Block<'a> {
    bytes: &'a [u8],
    stored: bool,
    linked: bool,
    max_len: usize,
}

impl Block<'_> {
    fn decode<'a>(&'a self, before: &[u8], scratch: &'a mut Vec<u8>) -> Result<&'a [u8], Fault> {
        if self.stored {
            return Ok(self.bytes);
        }
        if scratch.len() < self.max_len {
            scratch.resize(self.max_len, 0);
        }
        let room = &mut scratch[..self.max_len];
        let len = if self.linked {
            let window = &before[before.len().saturating_sub(WINDOW)..];
            decompress_into_with_dict(self.bytes, room, window)
        } else {
            decompress_into(self.bytes, room)
        };
        Ok(&scratch[..len.map_err(|_| INVALID)?])
    }
}

fn each_block(
    input: &[u8],
    mut visit: impl FnMut(Block) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let mut cursor = Cursor(input);
    loop {
        let (flags, max_len) = frame_header(&mut cursor).ok_or(INVALID)?;
        let optional = |flag, len| if flags & flag == 0 { 0 } else { len };
        // The header ends with one byte of checksum.
        cursor.take(optional(CONTENT_SIZE, 8) + 1).ok_or(INVALID)?;
        while let len @ 1.. = cursor.array().map(u32::from_le_bytes).ok_or(INVALID)? {
            let bytes = cursor.take((len & !STORED) as usize).ok_or(INVALID)?;
            cursor.take(optional(BLOCK_CHECKSUMS, 4)).ok_or(INVALID)?;
            let (stored, linked) = (len & STORED != 0, flags & INDEPENDENT == 0);
            visit(Block { bytes, stored, linked, max_len })?;
        }
        cursor.take(optional(CONTENT_CHECKSUM, 4)).ok_or(INVALID)?;
        // Java ignores whatever follows the frame.
        if !cursor.0.starts_with(&MAGIC) {
            return Ok(());
        }
    }
}

/// The frame's flags and the most that one of its blocks holds.
fn frame_header(cursor: &mut Cursor) -> Option<(u8, usize)> {
    let (magic, [flags, descriptor]) = (cursor.array()?, cursor.array()?);
    let size = descriptor >> 4 & 0b111;
    (magic == MAGIC && flags & VERSION_AND_DICTIONARY == VERSION_1 && size >= 4)
        .then(|| (flags, 1 << (8 + 2 * size)))
}

pub fn compress(input: &[u8]) -> io::Result<Vec<u8>> {
    // Java refuses linked blocks.
    let frame = FrameInfo::new().block_size(BlockSize::Max64KB).block_mode(BlockMode::Independent);
    let mut encoder = FrameEncoder::with_frame_info(frame, Vec::with_capacity(input.len() / 2));
    encoder.write_all(input)?;
    Ok(encoder.finish()?)
}
