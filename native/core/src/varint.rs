//! Writes unsigned numbers seven bits to a byte, as records and flexible messages both do.

#[inline]
pub fn len(number: u64) -> usize {
    (number | 1).ilog2() as usize / 7 + 1
}

#[inline(always)]
pub fn put(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}
