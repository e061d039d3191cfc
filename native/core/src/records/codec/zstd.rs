//! Zstandard, with any number of frames.

use std::cell::RefCell;
use std::io;

use zstd::zstd_safe::zstd_sys::ZSTD_ErrorCode::ZSTD_error_dstSize_tooSmall;
use zstd::zstd_safe::{self, CCtx, DCtx};

use super::{Fault, MAX_BATCH_BYTES, within_limit};
use crate::{Buffer, Pool};

const INVALID: Fault = Fault::Compressed("zstd");
const BLOCK_BYTES: usize = 128 * 1024;
/// A block takes at least four bytes.
const MAX_RATIO: u64 = BLOCK_BYTES as u64 / 4;
/// Few batches compress better than this.
const LIKELY_RATIO: usize = 16;

thread_local! {
    static DECODER: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
    static ENCODER: RefCell<CCtx<'static>> = RefCell::new(CCtx::create());
}

/// Decodes in one call, where the output is the window, so a frame cannot ask for more memory.
pub fn decompress(input: &[u8], pool: &Pool) -> Result<Buffer, Fault> {
    let mut room = match zstd_safe::get_frame_content_size(input).map_err(|_| INVALID)? {
        Some(size) if size / MAX_RATIO > input.len() as u64 => return Err(INVALID),
        Some(size) => within_limit(size.try_into().unwrap_or(usize::MAX))?,
        // Java states no size. Too much room costs a copy, and too little a second try.
        None => {
            let blocks_hold = zstd_safe::decompress_bound(input).map_err(|_| INVALID)?;
            let likely = input.len().saturating_mul(LIKELY_RATIO);
            (blocks_hold.min(likely as u64) as usize).clamp(BLOCK_BYTES, MAX_BATCH_BYTES)
        }
    };
    loop {
        let mut output = pool.buffer(room);
        match DECODER.with_borrow_mut(|decoder| decoder.decompress(&mut *output, input)) {
            Ok(_) => return Ok(output),
            Err(code) if zstd_safe::is_error_kind(code, ZSTD_error_dstSize_tooSmall) => {
                within_limit(room + 1)?;
                room = (room * 8).clamp(BLOCK_BYTES, MAX_BATCH_BYTES);
            }
            Err(_) => return Err(INVALID),
        }
    }
}

pub fn compress(input: &[u8], level: i32) -> io::Result<Vec<u8>> {
    let mut output = Vec::with_capacity(zstd_safe::compress_bound(input.len()));
    ENCODER
        .with_borrow_mut(|encoder| encoder.compress(&mut output, input, level))
        .map_err(|code| io::Error::other(zstd_safe::get_error_name(code)))?;
    output.shrink_to_fit();
    Ok(output)
}
