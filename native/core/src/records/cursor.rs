//! Checked reads from the front of a slice. `None` means that the bytes ran out or make no sense.

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    #[inline(always)]
    pub fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        let (taken, rest) = self.0.split_at_checked(len)?;
        self.0 = rest;
        Some(taken)
    }

    #[inline(always)]
    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (taken, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*taken)
    }

    #[inline(always)]
    pub fn i32(&mut self) -> Option<i32> {
        self.array().map(i32::from_be_bytes)
    }

    #[inline(always)]
    pub fn i64(&mut self) -> Option<i64> {
        self.array().map(i64::from_be_bytes)
    }

    /// A zigzag varint of up to 64 bits.
    #[inline(always)]
    pub fn varint(&mut self) -> Option<i64> {
        self.zigzag().map(|raw| (raw >> 1) as i64 ^ -((raw & 1) as i64))
    }

    /// A varint that may not be negative.
    #[inline(always)]
    pub fn count(&mut self) -> Option<usize> {
        // The sign is the lowest bit, so rotating makes a negative number fail any later bound.
        usize::try_from(self.zigzag()?.rotate_right(1)).ok()
    }

    /// The bytes after a varint length, where -1 stands for null.
    #[inline(always)]
    pub fn nullable(&mut self) -> Option<Option<&'a [u8]>> {
        match self.zigzag()? {
            1 => Some(None),
            raw => self.take(usize::try_from(raw.rotate_right(1)).ok()?).map(Some),
        }
    }

    /// One record header: a key, and a value that may be null.
    #[inline(always)]
    pub fn header(&mut self) -> Option<(&'a [u8], Option<&'a [u8]>)> {
        let len = self.count()?;
        Some((self.take(len)?, self.nullable()?))
    }

    #[inline(always)]
    fn zigzag(&mut self) -> Option<u64> {
        let (raw, rest) = match self.0 {
            [a @ ..0x80, rest @ ..] => (u64::from(*a), rest),
            [a, b @ ..0x80, rest @ ..] => (u64::from(a & 0x7f) | u64::from(*b) << 7, rest),
            bytes => long_varint(bytes)?,
        };
        self.0 = rest;
        Some(raw)
    }
}

// Out of line, so that the common lengths keep the registers.
#[cold]
#[inline(never)]
fn long_varint(bytes: &[u8]) -> Option<(u64, &[u8])> {
    let mut raw = 0;
    for (index, byte) in bytes.iter().take(10).enumerate() {
        raw |= u64::from(byte & 0x7f) << (7 * index);
        if *byte < 0x80 {
            return Some((raw, &bytes[index + 1..]));
        }
    }
    None
}
