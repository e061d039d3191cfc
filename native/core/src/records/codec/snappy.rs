//! Snappy: in the xerial framing that Java writes, or as the one raw block of librdkafka.

use std::cell::RefCell;
use std::io;

use snap::raw::{Decoder, Encoder, decompress_len, max_compress_len};

use super::{Fault, within_limit};
use crate::records::cursor::Cursor;
use crate::{Buffer, Pool};

const INVALID: Fault = Fault::Compressed("snappy");
const MAGIC: &[u8] = b"\x82SNAPPY\0";
/// The framing's version, and the oldest that can read it. Writers disagree on the byte order.
const VERSIONS: [u8; 8] = [0, 0, 0, 1, 0, 0, 0, 1];
const BLOCK_BYTES: usize = 32 * 1024;
/// Three bytes copy at most 64.
const MAX_RATIO: usize = 22;

thread_local! {
    static ENCODER: RefCell<Encoder> = RefCell::new(Encoder::new());
}

pub fn decompress(input: &[u8], pool: &Pool) -> Result<Buffer, Fault> {
    let mut total = 0;
    each_block(input, |_, len| within_limit(total + len).map(|sum| total = sum))?;
    let mut output = pool.buffer(total);
    each_block(input, |block, len| {
        let start = output.len();
        output.resize(start + len, 0);
        Decoder::new().decompress(block, &mut output[start..]).map(drop).map_err(|_| INVALID)
    })?;
    Ok(output)
}

/// Visits each raw block, with the plausible length that it claims.
fn each_block(
    input: &[u8],
    mut visit: impl FnMut(&[u8], usize) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let mut visit = |block: &[u8]| match decompress_len(block) {
        Ok(len) if len / MAX_RATIO <= block.len() => visit(block, len),
        _ => Err(INVALID),
    };
    let Some(framed) = input.strip_prefix(MAGIC) else { return visit(input) };
    let mut cursor = Cursor(framed.get(VERSIONS.len()..).ok_or(INVALID)?);
    while !cursor.0.is_empty() {
        // Framed streams may be joined end to end. No length looks like the magic.
        if cursor.0.starts_with(MAGIC) {
            cursor.take(MAGIC.len() + VERSIONS.len()).ok_or(INVALID)?;
        } else {
            visit(cursor.i32().and_then(|len| cursor.take(len as u32 as usize)).ok_or(INVALID)?)?;
        }
    }
    Ok(())
}

pub fn compress(input: &[u8]) -> io::Result<Vec<u8>> {
    let mut output = [MAGIC, &VERSIONS].concat();
    for block in input.chunks(BLOCK_BYTES) {
        let start = output.len() + 4;
        output.resize(start + max_compress_len(block.len()), 0);
        let len =
            ENCODER.with_borrow_mut(|encoder| encoder.compress(block, &mut output[start..]))?;
        output[start - 4..start].copy_from_slice(&(len as u32).to_be_bytes());
        output.truncate(start + len);
    }
    Ok(output)
}
