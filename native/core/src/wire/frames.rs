//! Cuts a socket's bytes into responses.

use bytes::{BufMut, Bytes};

use crate::{Buffer, Error, Pool, Reason, Result};

/// The largest response we read. A broker's own default limit on a request is 100 MiB.
const MAX_FRAME_BYTES: usize = 256 << 20;

const LENGTH_BYTES: usize = 4;

/// Reads each response straight into one buffer of its own size.
///
/// Fill [`Frames::space`] with any number of bytes, then call [`Frames::poll`].
#[derive(Debug)]
pub struct Frames {
    pool: Pool,
    length: Vec<u8>,
    body: Option<(Buffer, usize)>,
}

impl Frames {
    pub fn new(pool: Pool) -> Self {
        Self { pool, length: Vec::with_capacity(LENGTH_BYTES), body: None }
    }

    /// Where the next bytes go. It never reaches past the current frame.
    pub fn space(&mut self) -> impl BufMut + Send + '_ {
        let (buffer, size) = match &mut self.body {
            Some((body, size)) => (&mut **body, *size),
            None => (&mut self.length, LENGTH_BYTES),
        };
        let missing = size - buffer.len();
        buffer.limit(missing)
    }

    /// The frame that the last bytes completed, without its length.
    pub fn poll(&mut self) -> Result<Option<Bytes>> {
        if let Some(&length) = self.length.first_chunk() {
            self.length.clear();
            let size = frame_size(length)?;
            self.body = Some((self.pool.buffer(size), size));
        }
        let whole = self.body.take_if(|(body, size)| body.len() == *size);
        Ok(whole.map(|(body, _)| body.freeze()))
    }
}

fn frame_size(length: [u8; LENGTH_BYTES]) -> Result<usize> {
    match (length, u32::from_be_bytes(length) as usize) {
        (_, size @ ..=MAX_FRAME_BYTES) => Ok(size),
        // The start of a TLS alert.
        ([0x15, 0x03, ..], _) => Err(Error::new(
            Reason::Tls,
            "this port speaks TLS; set security.protocol to SSL or SASL_SSL",
        )),
        (_, size) => Err(Error::new(
            Reason::Protocol,
            format!(
                "a response claims {size} bytes, over the limit of {MAX_FRAME_BYTES}; \
                 is this a Kafka port?"
            ),
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(mut stream: &[u8], mut piece: impl FnMut() -> usize) -> Result<Vec<Bytes>> {
        let mut frames = Frames::new(Pool::keeping(1 << 20));
        let mut read = Vec::new();
        while !stream.is_empty() {
            let mut space = frames.space();
            let (head, rest) =
                stream.split_at(piece().min(space.remaining_mut()).min(stream.len()));
            space.put_slice(head);
            drop(space);
            stream = rest;
            read.extend(frames.poll()?);
        }
        Ok(read)
    }

    #[test]
    fn any_split_of_the_bytes_reads_alike() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut stream = Vec::new();
            let mut bodies = Vec::new();
            for _ in 0..rng.usize(1..6) {
                let mut body = vec![0; rng.choice([0, 1, 4, 300, 40_000]).unwrap()];
                rng.fill(&mut body);
                stream.put_u32(body.len() as u32);
                stream.put_slice(&body);
                bodies.push(body);
            }
            let longest = rng.choice([1, 3, 100, 100_000]).unwrap();
            assert_eq!(read(&stream, || rng.usize(1..=longest)).unwrap(), bodies, "seed {seed}");
        }
    }

    #[test]
    fn a_lying_length_is_refused() {
        let reason = |stream: &[u8]| read(stream, || 9).unwrap_err().reason;
        assert_eq!(reason(b"HTTP/1.1 400"), Reason::Protocol);
        assert_eq!(reason(&[0xff; 4]), Reason::Protocol);
        assert_eq!(reason(&[0x15, 3, 3, 0, 2, 2, 80]), Reason::Tls);
    }
}
