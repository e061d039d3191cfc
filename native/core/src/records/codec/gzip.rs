//! gzip, with any number of members.

use std::cell::RefCell;
use std::io::{self, Write};

use flate2::write::GzEncoder;
use flate2::{Decompress, FlushDecompress, Status};

use super::{Fault, MAX_BATCH_BYTES, grow, within_limit};
use crate::{Buffer, Pool};

const INVALID: Fault = Fault::Compressed("gzip");
const MAGIC: [u8; 2] = [0x1f, 0x8b];
/// Deflate cannot expand further than this.
const MAX_RATIO: usize = 1032;
/// The inflater leaves its fast loop when it has less room than the longest match.
const SLACK: usize = 320;

thread_local! {
    static INFLATER: RefCell<Decompress> = RefCell::new(Decompress::new_gzip(15));
}

pub fn decompress(mut input: &[u8], pool: &Pool) -> Result<Buffer, Fault> {
    // The last member ends with its size, which is only a hint until it has been checked.
    let hint = u32::from_le_bytes(*input.last_chunk().ok_or(INVALID)?) as usize;
    let hint = hint.min(input.len().saturating_mul(MAX_RATIO)).min(MAX_BATCH_BYTES);
    let mut output = pool.buffer(hint + SLACK);
    INFLATER.with_borrow_mut(|inflater| {
        loop {
            input = inflate_member(inflater, input, &mut output)?;
            // Java ignores whatever follows the last member.
            if !input.starts_with(&MAGIC) {
                return Ok(output);
            }
        }
    })
}

/// Returns what follows the member.
fn inflate_member<'a>(
    inflater: &mut Decompress,
    input: &'a [u8],
    output: &mut Vec<u8>,
) -> Result<&'a [u8], Fault> {
    inflater.reset(true);
    loop {
        grow(output, SLACK);
        let rest = &input[inflater.total_in() as usize..];
        let status = inflater.decompress_vec(rest, output, FlushDecompress::None);
        within_limit(output.len())?;
        match status {
            Ok(Status::StreamEnd) => return Ok(&input[inflater.total_in() as usize..]),
            Ok(_) if output.len() == output.capacity() => {}
            _ => return Err(INVALID),
        }
    }
}

pub fn compress(input: &[u8], level: u32) -> io::Result<Vec<u8>> {
    let output = Vec::with_capacity(input.len() / 2);
    let mut encoder = GzEncoder::new(output, flate2::Compression::new(level.min(9)));
    encoder.write_all(input)?;
    encoder.finish()
}
