//! Drives a socket: reads, writes and watches the time, all at once.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::BufMut;
use kafka_core::security::Secret;
use kafka_core::wire::{Frames, Pipeline, Versions};
use kafka_core::{Error, Reason, Result};
use parking_lot::Mutex;
use tokio::io::AsyncReadExt;
use tokio::select;
use tokio::sync::{Notify, mpsc};
use tokio::time::timeout;

use super::dial::{Reading, dial};
use super::login::{Session, greet};
use super::watermark::Missing;
use super::writer::Writer;
use super::{Endpoint, Outgoing, Waiter, tls};
use crate::security::Credentials;
use crate::sleep_until;

pub struct Socket {
    reader: Reader,
    writer: Writer,
    session: Option<Session>,
    credentials: Arc<Credentials>,
}

/// What the reader and the writer share.
pub struct Traffic {
    pub pipeline: Mutex<Pipeline<Waiter>>,
    /// Rung when a request is sent, so that the reader sees its deadline.
    pub sent: Notify,
}

struct Reader {
    stream: Reading,
    frames: Frames,
    missing: Missing,
    traffic: Arc<Traffic>,
    max_idle: Option<Duration>,
    greeted: bool,
    /// Whether a response has come since the greeting.
    answered: bool,
}

impl Socket {
    pub async fn open(endpoint: &Endpoint, limit: Duration) -> Result<(Self, Versions)> {
        // The token provider has a time limit of its own.
        let token = endpoint.credentials.token().await?;
        let late = Error::new(Reason::Unreachable, format!("no answer within {limit:.1?}"));
        let opened =
            timeout(limit, Self::dial_and_greet(endpoint, token)).await.unwrap_or(Err(late));
        // No caller's request has been sent yet, so none is in doubt.
        opened.map_err(|error| match error.reason {
            Reason::Disconnected | Reason::Timeout => {
                Error { reason: Reason::Unreachable, ..error }
            }
            _ => error,
        })
    }

    async fn dial_and_greet(
        endpoint: &Endpoint,
        token: Option<Secret>,
    ) -> Result<(Self, Versions)> {
        let missing = Missing::default();
        let (reading, writing) = dial(endpoint, missing.clone()).await?;
        let pipeline = Mutex::new(Pipeline::new(Instant::now()));
        let traffic = Arc::new(Traffic { pipeline, sent: Notify::new() });
        let mut writer = Writer::new(writing, traffic.clone(), &endpoint.config);
        let frames = Frames::new(endpoint.pool.clone());
        let mut reader = Reader {
            stream: reading,
            frames,
            missing,
            traffic,
            max_idle: None,
            greeted: false,
            answered: false,
        };
        let (versions, session) = select! {
            // A broker may close the socket right after an answer that says why.
            biased;
            greeted = greet(&mut writer, endpoint, token) => greeted?,
            Err(error) = reader.run() => return Err(error),
        };
        reader.max_idle = endpoint.config.max_idle;
        reader.greeted = true;
        Ok((Self { reader, writer, session, credentials: endpoint.credentials.clone() }, versions))
    }

    /// Runs until the socket fails, idles for too long, or loses its last handle.
    pub async fn serve(mut self, mut queue: mpsc::UnboundedReceiver<Outgoing>) -> Result<()> {
        let outcome = select! {
            outcome = self.writer.run(&mut queue, self.session) => outcome,
            outcome = self.reader.run() => outcome,
        };
        queue.close();
        if let Err(error) = &outcome {
            self.credentials
                .set_snubbed(error.reason == Reason::Disconnected && !self.reader.answered);
            let abandoned = self.reader.traffic.pipeline.lock().abandon();
            for waiter in abandoned {
                let _ = waiter(Err(error.clone()));
            }
        }
        outcome
    }
}

impl Reader {
    async fn run(&mut self) -> Result<()> {
        loop {
            let (deadline, idle_end) = {
                let pipeline = self.traffic.pipeline.lock();
                let idle = pipeline.idle_since().zip(self.max_idle);
                (pipeline.deadline(), idle.map(|(since, limit)| since + limit))
            };
            let mut space = self.frames.space();
            self.missing.set(space.remaining_mut());
            let read = select! {
                biased;
                read = self.stream.read_buf(&mut space) => read,
                () = self.traffic.sent.notified() => continue,
                () = sleep_until(deadline.or(idle_end)) => {
                    let timeout = Error::new(Reason::Timeout, "a request timed out");
                    return deadline.map_or(Ok(()), |_| Err(timeout));
                }
            };
            drop(space);
            let refusal = |cause: &io::Error| tls::refusal(cause).filter(|_| !self.greeted);
            if read.map_err(|cause| refusal(&cause).unwrap_or_else(|| disconnected(cause)))? == 0 {
                return Err(Error::new(Reason::Disconnected, "the broker closed the connection"));
            }
            if self.deliver()? {
                // Whoever waits for this response gets to see it before any failure that follows.
                tokio::task::yield_now().await;
            }
        }
    }

    /// Hands on the response that the last read completed, if there is one.
    fn deliver(&mut self) -> Result<bool> {
        let Some(frame) = self.frames.poll()? else { return Ok(false) };
        self.answered = self.greeted;
        let now = Instant::now();
        let mut pipeline = self.traffic.pipeline.lock();
        let throttle = pipeline.receive(&frame, now)?(Ok(frame))?;
        pipeline.throttle(throttle, now);
        Ok(true)
    }
}

pub fn disconnected(cause: io::Error) -> Error {
    Error::new(Reason::Disconnected, format!("the connection failed: {cause}"))
}
