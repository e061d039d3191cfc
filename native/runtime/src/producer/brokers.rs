//! The producer's sockets, and the requests on them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use kafka_core::cluster::{Hint, Metadata};
use kafka_core::config::{Acks, Compression, ProducerConfig};
use kafka_core::producer::{Answer, Flight, Socket, Written};
use kafka_core::{Error, Pool, Reason, Result};
use kafka_protocol::messages::ProduceRequest;
use tokio::select;
use tokio::sync::oneshot;
use tokio::task::yield_now;
use tokio::time::sleep;

use crate::Tasks;
use crate::cluster::{Cluster, Link};
use crate::connection::Connection;

/// How long a second socket may idle and still be trusted, and the pause after it fails to open.
const SECOND_REST: Duration = Duration::from_secs(10);

pub struct Brokers {
    cluster: Cluster,
    config: Arc<ProducerConfig>,
    lines: HashMap<Socket, Line>,
    connecting: Tasks<(Socket, Option<Connection>)>,
    flying: Tasks<Landing>,
}

/// One socket, through its reconnects.
struct Line {
    link: Link,
    connection: Option<Connection>,
    connecting: bool,
    /// Closed once the last flight is in the socket's queue.
    last_queued: Option<oneshot::Receiver<()>>,
    wanted_at: Instant,
}

impl Line {
    fn is_cold(&self, now: Instant) -> bool {
        !self.connecting && now - self.wanted_at > SECOND_REST
    }
}

pub struct Landing {
    pub flight: Flight,
    pub answers: Vec<Answer>,
    pub hints: Vec<Hint>,
}

impl Brokers {
    pub fn new(cluster: Cluster, config: ProducerConfig) -> Self {
        let (connecting, flying) = Default::default();
        Self { cluster, config: Arc::new(config), lines: HashMap::new(), connecting, flying }
    }

    /// Whether the socket is open. If not, this starts to open it.
    pub fn connected(&mut self, socket: Socket, now: Instant) -> bool {
        // A firewall may have forgotten it, while traffic kept the first socket alive.
        if socket.second && self.lines.get(&socket).is_some_and(|line| line.is_cold(now)) {
            self.lines.remove(&socket);
        }
        let line = self.lines.entry(socket).or_insert_with(|| {
            let link = match socket.second {
                true => self.cluster.optional_link(socket.node),
                false => self.cluster.own_link(socket.node, Pool::default()),
            };
            Line { link, connection: None, connecting: false, last_queued: None, wanted_at: now }
        });
        line.wanted_at = now;
        let open = line.connection.as_ref().is_some_and(Connection::is_open);
        if !open && !line.connecting {
            line.connecting = true;
            let (link, pause) = (line.link.clone(), self.config.client.reconnect_backoff.first);
            let pause = if socket.second { SECOND_REST } else { pause };
            self.connecting.spawn(async move {
                // The link reports its failures, but does not back off after all of them.
                let connection = link.connect().await.ok();
                if connection.is_none() {
                    sleep(pause).await;
                }
                (socket, connection)
            });
        }
        open
    }

    /// Flights are compressed side by side, and reach the socket in calling order.
    pub fn send(&mut self, flight: Flight) {
        let (queued, next) = oneshot::channel();
        let line = self.lines.get_mut(&flight.socket);
        let (connection, previous) =
            line.map_or((None, None), |it| (it.connection.clone(), it.last_queued.replace(next)));
        let config = self.config.clone();
        self.flying.spawn(async move {
            let landed = fly(&flight, &config, connection, previous, queued).await;
            let (answers, hints) = landed.unwrap_or_else(|it| (flight.answer_all(Err(it)), vec![]));
            Landing { flight, answers, hints }
        });
    }

    /// Waits for a flight to end, or for a try at connecting, which gives `None`.
    pub async fn next(&mut self) -> Option<Landing> {
        select! {
            landing = self.flying.next() => Some(landing),
            (socket, connection) = self.connecting.next() => {
                let line = self.lines.get_mut(&socket)?;
                (line.connection, line.connecting) = (connection, false);
                None
            }
        }
    }

    /// Lets go of the brokers that have left the cluster.
    pub fn keep(&mut self, metadata: &Metadata) {
        self.lines
            .retain(|socket, it| it.connecting || metadata.brokers.contains_key(&socket.node));
    }
}

async fn fly(
    flight: &Flight,
    config: &ProducerConfig,
    connection: Option<Connection>,
    previous: Option<oneshot::Receiver<()>>,
    queued: oneshot::Sender<()>,
) -> Result<(Vec<Answer>, Vec<Hint>)> {
    if config.compression != Compression::None {
        for part in &flight.parts {
            part.records.seal(config.compression)?;
            yield_now().await;
        }
    }
    if let Some(previous) = previous {
        let _ = previous.await;
    }
    let closed = || Error::new(Reason::Unreachable, "the connection closed");
    let connection = connection.filter(Connection::is_open).ok_or_else(closed)?;
    let request = flight.request(connection.version::<ProduceRequest>()?, config)?;
    if config.acks == Acks::None {
        let written = connection.send_unanswered(request);
        drop(queued);
        written.await?;
        return Ok((flight.answer_all(Ok(Written::default())), Vec::new()));
    }
    let response = connection.send_encoded::<ProduceRequest>(request, Duration::ZERO);
    drop(queued);
    Ok(flight.read(&response.await?))
}
