//! A connection to one broker that is made when needed, and made again after a failure.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use kafka_core::cluster::{Address, NodeId};
use kafka_core::wire::Api;
use kafka_core::{Error, Level, Pool, Reason, Report, Result, Retry, Value};
use tokio::sync::Mutex;

use super::Shared;
use crate::connection::{Connection, Endpoint};
use crate::sleep_until;

/// Clones share one socket, which closes with the last of them.
#[derive(Clone)]
pub struct Link(Arc<Inner>);

struct Inner {
    cluster: Arc<Shared>,
    node: Option<NodeId>,
    pool: Pool,
    need: Need,
    state: Mutex<State>,
    /// Calls made since the last one that was answered.
    unanswered: AtomicUsize,
}

#[derive(PartialEq)]
pub(super) enum Need {
    Required,
    Optional,
}

#[derive(Default)]
struct State {
    /// The last known address, which serves while metadata leaves the broker out.
    address: Option<Address>,
    connection: Option<Connection>,
    used_at: Option<Instant>,
    retry: Retry,
}

impl Link {
    pub(super) fn to_node(cluster: Arc<Shared>, node: NodeId, pool: Pool, need: Need) -> Self {
        let address = cluster.metadata().brokers.get(&node).cloned();
        Self::new(cluster, Some(node), address, pool, need)
    }

    pub(super) fn to_seed(cluster: Arc<Shared>, address: Address) -> Self {
        Self::new(cluster, None, Some(address), Pool::default(), Need::Required)
    }

    fn new(
        cluster: Arc<Shared>,
        node: Option<NodeId>,
        address: Option<Address>,
        pool: Pool,
        need: Need,
    ) -> Self {
        let state = Mutex::new(State { address, ..State::default() });
        Self(Arc::new(Inner { cluster, node, pool, need, state, unanswered: AtomicUsize::new(0) }))
    }

    /// One try at a request, built for the version that the broker speaks.
    pub async fn call<A: Api>(&self, build: impl FnOnce(i16) -> A) -> Result<(A::Response, i16)> {
        self.call_parked(Duration::ZERO, build).await
    }

    /// As [`Link::call`], for a request that the broker may hold for this long on purpose.
    pub async fn call_parked<A: Api>(
        &self,
        parked: Duration,
        build: impl FnOnce(i16) -> A,
    ) -> Result<(A::Response, i16)> {
        self.0.unanswered.fetch_add(1, Relaxed);
        let connection = self.connect().await?;
        let version = connection.version::<A>()?;
        let response = connection.send(version, &build(version), parked).await?;
        self.0.unanswered.store(0, Relaxed);
        Ok((response, version))
    }

    /// The open connection, or one try at a new one after the back-off.
    pub async fn connect(&self) -> Result<Connection> {
        let Inner { cluster, node, .. } = &*self.0;
        let mut state = self.0.state.lock().await;
        let advertised = node.and_then(|node| cluster.metadata().brokers.get(&node).cloned());
        if advertised.is_some() && advertised != state.address {
            *state = State { address: advertised, ..State::default() };
        }
        // What silenced one socket has often silenced the idle ones too, as when a firewall forgets
        // them. Finding that out for each in turn would cost a timeout apiece.
        if state.used_at.replace(Instant::now()) < *cluster.silent_since.lock() {
            state.connection = None;
        }
        if let Some(connection) = state.connection.as_ref().filter(|it| it.is_open()) {
            return Ok(connection.clone());
        }
        let Some(address) = state.address.clone() else {
            cluster.refresh();
            return Err(Error::new(
                Reason::Unreachable,
                "the broker is not in the cluster's metadata",
            ));
        };

        if let Some(end) = state.retry.waits_until(Instant::now()) {
            sleep_until(Some(end)).await;
        }
        let limit = cluster.config.connect_timeout.delay(state.retry.failures().saturating_add(1));
        let opened = self.open(address, limit).await;
        state.connection = opened.as_ref().ok().cloned();
        match opened {
            Ok(_) => state.retry.reset(),
            Err(_) => state.retry.failed(&cluster.config.reconnect_backoff, Instant::now()),
        }
        opened
    }

    /// Gives up the socket, so that the next request opens another.
    pub async fn hang_up(&self) {
        self.0.state.lock().await.connection = None;
    }

    /// Orders links for a question that any broker can answer. Lower is better.
    pub(super) fn reluctance(&self) -> (usize, bool) {
        let state = self.0.state.try_lock();
        let open = state.is_ok_and(|it| it.connection.as_ref().is_some_and(Connection::is_open));
        (self.0.unanswered.load(Relaxed), !open)
    }

    async fn open(&self, address: Address, limit: Duration) -> Result<Connection> {
        let Inner { cluster, node, pool, .. } = &*self.0;
        let broker = format!("the Kafka broker at {address}");
        let event = |name| Report::new(name).with("address", address.to_string());
        let (connected, disconnected) = (event("connected"), event("disconnected"));

        let cluster_id = cluster.metadata().cluster_id.clone();
        let expected = cluster_id.zip(*node).filter(|_| cluster.config.check_cluster);
        let endpoint = Endpoint {
            address,
            expected,
            config: cluster.config.clone(),
            credentials: cluster.credentials.clone(),
            pool: pool.clone(),
        };
        let on_close = {
            let (cluster, broker) = (cluster.clone(), broker.clone());
            move |error: Error| {
                note_failure(&cluster, &broker, &error);
                cluster.reporter.report(disconnected.with("error", Value::Error(error)));
                cluster.refresh();
            }
        };

        let opened = Connection::open(endpoint, limit, on_close).await;
        let opened =
            opened.map_err(|error| error.about(format_args!("cannot connect to {broker}")));
        match &opened {
            Ok(_) if cluster.reporter.resolve(&broker) => {
                cluster
                    .reporter
                    .report(connected.log(Level::Info, format!("connected to {broker}")));
            }
            Ok(_) => cluster.reporter.report(connected),
            Err(_) if self.0.need == Need::Optional => {}
            Err(error) => {
                let level = if error.is_refusal() { Level::Error } else { Level::Warning };
                cluster
                    .reporter
                    .once(broker, Report::trouble(level, error.clone(), "still trying"));
                cluster.refresh();
            }
        }
        opened
    }
}

/// A broker that lets us in and then gives no usable answer fails no try at connecting, so nothing
/// else would tell of it. A plain hang-up is routine.
fn note_failure(cluster: &Shared, broker: &str, error: &Error) {
    let limit = cluster.config.request_timeout;
    let subject = match error.reason {
        Reason::Timeout => {
            *cluster.silent_since.lock() = Instant::now().checked_sub(limit);
            format!("{broker} was silent for {limit:?} (request.timeout.ms)")
        }
        Reason::Protocol => format!("{broker} sent what cannot be read"),
        _ => return,
    };
    let report = Report::trouble(Level::Warning, error.clone().about(&subject), "connecting again");
    cluster.reporter.seldom(subject, report);
}
