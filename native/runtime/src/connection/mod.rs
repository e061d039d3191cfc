//! One socket to one broker, with any number of requests in flight.

mod dial;
mod login;
mod socket;
mod tls;
mod watermark;
mod writer;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use kafka_core::cluster::{Address, NodeId};
use kafka_core::config::ClientConfig;
use kafka_core::wire::{Api, Request, Versions, decode_response};
use kafka_core::{Error, Pool, Reason, Result};
use tokio::sync::{mpsc, oneshot};

use self::socket::Socket;
use crate::security::Credentials;

/// Where to connect, and with what.
#[derive(Clone)]
pub struct Endpoint {
    pub address: Address,
    /// The cluster and node that should be there. Unknown for a seed.
    pub expected: Option<(String, NodeId)>,
    pub config: Arc<ClientConfig>,
    pub credentials: Arc<Credentials>,
    /// Where the responses' buffers come from.
    pub pool: Pool,
}

/// A handle on an open socket, which closes when the last handle is dropped.
///
/// Requests are queued when a `send` method is called, not when its future is first polled, so
/// they reach the broker in calling order. Any failure closes the socket and fails them all.
#[derive(Clone)]
pub struct Connection {
    requests: mpsc::UnboundedSender<Outgoing>,
    versions: Arc<Versions>,
}

struct Outgoing {
    request: Request,
    /// For how long the broker may hold the request on purpose, on top of the request timeout.
    parked: Duration,
    outcome: Outcome,
}

enum Outcome {
    Response(Waiter),
    /// The broker sends no response, so being written is all there is to wait for.
    Written(oneshot::Sender<Result<()>>),
}

/// Takes a response or the socket's failure. Returns the throttle time, or a decoding error.
type Waiter = Box<dyn FnOnce(Result<Bytes>) -> Result<Duration> + Send>;

impl Connection {
    /// Connects, logs in and agrees on versions. `on_close` learns of a later failure.
    pub async fn open(
        endpoint: Endpoint,
        limit: Duration,
        on_close: impl FnOnce(Error) + Send + 'static,
    ) -> Result<Self> {
        let (socket, versions) = Socket::open(&endpoint, limit).await?;
        let (requests, queue) = mpsc::unbounded_channel();
        tokio::spawn(async move { socket.serve(queue).await.map_err(on_close) });
        Ok(Self { requests, versions: Arc::new(versions) })
    }

    pub fn is_open(&self) -> bool {
        !self.requests.is_closed()
    }

    /// The highest version of this API that both sides have.
    pub fn version<A: Api>(&self) -> Result<i16> {
        self.versions.of::<A>()
    }

    pub fn send<A: Api>(
        &self,
        version: i16,
        request: &A,
        parked: Duration,
    ) -> impl Future<Output = Result<A::Response>> + Send + use<A> {
        let sent = Request::new(version, request).map(|it| self.send_encoded::<A>(it, parked));
        async { sent?.await }
    }

    pub fn send_encoded<A: Api>(
        &self,
        request: Request,
        parked: Duration,
    ) -> impl Future<Output = Result<A::Response>> + Send + use<A> {
        let (waiter, response) = waiter::<A>(request.version);
        self.enqueue(Outgoing { request, parked, outcome: Outcome::Response(waiter) });
        settled(response)
    }

    /// For a request that gets no response. Resolves once it is written.
    pub fn send_unanswered(&self, request: Request) -> impl Future<Output = Result<()>> + use<> {
        let (written, outcome) = oneshot::channel();
        self.enqueue(Outgoing {
            request,
            parked: Duration::ZERO,
            outcome: Outcome::Written(written),
        });
        settled(outcome)
    }

    fn enqueue(&self, outgoing: Outgoing) {
        // On a closed socket the outcome's sender is dropped here, which fails the request.
        let _ = self.requests.send(outgoing);
    }
}

fn waiter<A: Api>(version: i16) -> (Waiter, oneshot::Receiver<Result<A::Response>>) {
    let (sender, receiver) = oneshot::channel();
    let waiter = Box::new(move |frame: Result<Bytes>| {
        let response = frame.and_then(|frame| decode_response::<A>(frame, version));
        let throttle = response.as_ref().map(A::throttle_ms).map_err(Error::clone);
        // The caller may have stopped waiting.
        let _ = sender.send(response);
        Ok(Duration::from_millis(throttle?.try_into().unwrap_or(0)))
    });
    (waiter, receiver)
}

async fn settled<T>(outcome: oneshot::Receiver<Result<T>>) -> Result<T> {
    outcome.await.unwrap_or_else(|_| Err(Error::new(Reason::Disconnected, "the connection closed")))
}
