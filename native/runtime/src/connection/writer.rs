//! The sending half of a socket.

use std::io::{self, IoSlice};
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_core::config::ClientConfig;
use kafka_core::wire::{self, Api, Request};
use kafka_core::{Error, Reason, Result};
use kafka_protocol::protocol::StrBytes;
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::dial::Writing;
use super::login::Session;
use super::socket::{Traffic, disconnected};
use super::{Outcome, Outgoing, Waiter, settled, waiter};
use crate::sleep_until;

pub struct Writer {
    stream: Writing,
    traffic: Arc<Traffic>,
    client_id: StrBytes,
    request_timeout: Duration,
}

impl Writer {
    pub fn new(stream: Writing, traffic: Arc<Traffic>, config: &ClientConfig) -> Self {
        let client_id = wire::text(&config.client_id);
        Self { stream, traffic, client_id, request_timeout: config.request_timeout }
    }

    /// Writes the queued requests, until the connection's last handle is dropped.
    pub async fn run(
        &mut self,
        queue: &mut mpsc::UnboundedReceiver<Outgoing>,
        mut session: Option<Session>,
    ) -> Result<()> {
        while let Some(Outgoing { request, parked, outcome }) = queue.recv().await {
            self.outwait_throttle().await;
            if let Some(ending) = session.take_if(|it| it.renew_at <= Instant::now()) {
                // To the requests this is a lost connection. The next one reports the refusal.
                session = ending
                    .renew(self)
                    .await
                    .map_err(|error| Error { reason: Reason::Disconnected, ..error })?;
            }
            match outcome {
                Outcome::Response(waiter) => self.write(request, parked, Some(waiter)).await?,
                Outcome::Written(written) => {
                    // No response is due, so no other clock would notice a stalled broker.
                    let stalled = Error::new(Reason::Timeout, "the broker stopped reading");
                    let write = timeout(self.request_timeout, self.write(request, parked, None));
                    write.await.unwrap_or(Err(stalled))?;
                    let _ = written.send(Ok(()));
                }
            }
        }
        Ok(())
    }

    /// Sends a request ahead of the queue and waits for its response.
    pub async fn call<A: Api>(&mut self, version: i16, request: &A) -> Result<A::Response> {
        self.outwait_throttle().await;
        let (waiter, response) = waiter::<A>(version);
        self.write(Request::new(version, request)?, Duration::ZERO, Some(waiter)).await?;
        settled(response).await
    }

    async fn outwait_throttle(&self) {
        let throttled = self.traffic.pipeline.lock().throttled_until(Instant::now());
        if throttled.is_some() {
            sleep_until(throttled).await;
        }
    }

    async fn write(
        &mut self,
        request: Request,
        parked: Duration,
        waiter: Option<Waiter>,
    ) -> Result<()> {
        let limit = self.request_timeout + parked;
        let id = self.traffic.pipeline.lock().send(waiter, limit, Instant::now());
        self.traffic.sent.notify_one();
        self.write_pieces(&request.into_frame(id, &self.client_id)?).await.map_err(disconnected)
    }

    async fn write_pieces(&mut self, pieces: &[Bytes]) -> io::Result<()> {
        let mut slices: Vec<_> = pieces.iter().map(|piece| IoSlice::new(piece)).collect();
        let mut rest = &mut slices[..];
        while !rest.is_empty() {
            match self.stream.write_vectored(rest).await? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                written => IoSlice::advance_slices(&mut rest, written),
            }
        }
        self.stream.flush().await
    }
}
