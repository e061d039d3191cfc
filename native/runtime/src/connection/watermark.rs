//! Lets the kernel gather a large response before it wakes the reader.
//!
//! Woken for each packet, the reader spends more on system calls and task switches than on bytes.

use std::io;
use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};

use nix::sys::socket::setsockopt;
use nix::{libc, setsockopt_impl, sockopt_impl};
use once_cell::sync::Lazy;
use tokio::io::{AsyncRead, ReadBuf};
use tokio::net::tcp::OwnedReadHalf;

sockopt_impl!(LowWatermark, SetOnly, libc::SOL_SOCKET, libc::SO_RCVLOWAT, usize);

/// TLS may already hold most of a record, of 16 KiB, that the response still lacks.
const SLACK: usize = 32 << 10;

/// A lower mark saves less than it costs to set. A higher one could fill the socket's buffer, and
/// hold up a distant broker.
const MARKS: Range<usize> = 32 << 10..2560 << 10;

/// Linux grows the buffer to hold the mark. Since 5.10 it also wakes the reader whenever it cannot,
/// where another kernel might wait for ever.
static KERNEL_COPES: Lazy<bool> = Lazy::new(|| {
    std::fs::read_to_string("/proc/sys/kernel/osrelease").is_ok_and(|release| copes(&release))
});

fn copes(release: &str) -> bool {
    release.split('.').take(2).map(|number| number.parse().unwrap_or(0)).ge([5, 10])
}

/// How many bytes the response that is being read still lacks.
#[derive(Clone, Default)]
pub struct Missing(Arc<AtomicUsize>);

impl Missing {
    pub fn set(&self, bytes: usize) {
        self.0.store(bytes, Relaxed);
    }
}

pub struct Watermarked {
    half: OwnedReadHalf,
    missing: Missing,
    raised: bool,
}

impl Watermarked {
    pub fn new(half: OwnedReadHalf, missing: Missing) -> Self {
        Self { half, missing, raised: false }
    }

    fn raise(&mut self) -> io::Result<()> {
        let certain = self.missing.0.load(Relaxed).saturating_sub(SLACK);
        if MARKS.contains(&certain) && *KERNEL_COPES {
            setsockopt(self.half.as_ref(), LowWatermark, &certain)?;
            self.raised = true;
            // What came before the mark may be unacknowledged, and the broker would wait for that.
            #[cfg(target_os = "linux")]
            self.half.as_ref().set_quickack(true)?;
        }
        Ok(())
    }
}

impl AsyncRead for Watermarked {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        // The mark holds for one wait, since the read changes what is missing.
        if std::mem::take(&mut self.raised) {
            setsockopt(self.half.as_ref(), LowWatermark, &1)?;
        }
        let read = Pin::new(&mut self.half).poll_read(context, buffer);
        if read.is_pending() {
            // Without the mark, the reader is only woken more often.
            let _ = self.raise();
        }
        read
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::net::TcpListener;
    use std::time::Duration;

    use futures_util::FutureExt;
    use tokio::io::AsyncReadExt;
    use tokio::net::TcpSocket;
    use tokio::time::timeout;

    use super::*;

    async fn connect(buffer: u32) -> (Watermarked, std::net::TcpStream) {
        let (listener, socket) = (TcpListener::bind("127.0.0.1:0").unwrap(), TcpSocket::new_v4());
        let socket = socket.unwrap();
        socket.set_recv_buffer_size(buffer).unwrap();
        let (half, writing) =
            socket.connect(listener.local_addr().unwrap()).await.unwrap().into_split();
        writing.forget();
        (Watermarked::new(half, Missing::default()), listener.accept().unwrap().0)
    }

    async fn read(reader: &mut Watermarked, space: &mut [u8]) -> usize {
        reader.missing.set(space.len());
        timeout(Duration::from_secs(30), reader.read(space)).await.expect("a wake-up").unwrap()
    }

    #[tokio::test]
    async fn the_last_byte_of_any_response_wakes_the_reader() {
        for seed in 0..12 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (mut reader, mut broker) = connect([16 << 10, 1 << 20][seed as usize % 2]).await;
            broker.set_nodelay(true).unwrap();
            for size in [1, SLACK + MARKS.start, rng.usize(1..2 << 20), 4] {
                let (mut sent, mut got) = (vec![0; size], vec![0; size]);
                rng.fill(&mut sent);
                let piece = rng.usize(1000..200_000);
                let writer = std::thread::spawn(move || {
                    sent.chunks(piece).for_each(|piece| broker.write_all(piece).unwrap());
                    (broker, sent)
                });
                let mut filled = 0;
                while filled < size {
                    filled += read(&mut reader, &mut got[filled..]).await;
                }
                (broker, sent) = writer.join().unwrap();
                assert!(got == sent, "seed {seed}");
            }
        }
    }

    #[test]
    fn old_kernels_get_no_mark() {
        let releases = ["4.18.0-553.el8", "5.4.0-200-generic", "5.10.0-33-amd64\n", "6.1.9", ""];
        assert_eq!(releases.map(copes), [false, false, true, true, false]);
    }

    #[tokio::test]
    async fn a_hang_up_below_the_mark_wakes_the_reader() {
        let ((mut reader, mut broker), mut space) = (connect(1 << 20).await, vec![0; 1 << 20]);
        assert!(read(&mut reader, &mut space).now_or_never().is_none());
        assert_eq!(reader.raised, *KERNEL_COPES);

        let hang_up = async move { broker.write_all(b"cut off").unwrap() };
        assert_eq!(tokio::join!(biased; read(&mut reader, &mut space), hang_up).0, 7);
        assert_eq!(read(&mut reader, &mut space).await, 0);
    }
}
