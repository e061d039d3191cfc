//! A client's way to its cluster: current metadata, and links to the brokers.

mod link;
mod refresh;
mod watch;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use kafka_core::cluster::{Address, Hint, Interest, Metadata, NodeId};
use kafka_core::config::ClientConfig;
use kafka_core::wire::{self, Api};
use kafka_core::{Error, Pool, Reason, Result};
use kafka_protocol::messages::FindCoordinatorRequest;
use parking_lot::Mutex;
use tokio::select;
use tokio::sync::Notify;
use tokio::time::sleep;

pub use self::link::Link;
use self::link::Need;
pub use self::watch::{View, Watch};
use crate::Reporter;
use crate::security::Credentials;

/// How long one broker may take over a question that any could answer, before another is asked.
const PATIENCE: Duration = Duration::from_secs(1);

/// Cheap to clone. Each client has its own, so clients share no sockets.
#[derive(Clone)]
pub struct Cluster {
    shared: Arc<Shared>,
    links: Arc<Mutex<Links>>,
}

/// What links and watches need. It holds no link, so that none keeps itself open.
struct Shared {
    config: Arc<ClientConfig>,
    credentials: Arc<Credentials>,
    reporter: Reporter,
    view: tokio::sync::watch::Sender<View>,
    interests: Mutex<HashMap<u64, Interest>>,
    /// Counts the calls for a refresh, so that a view can say which of them it answers.
    requests: AtomicU64,
    requested: Notify,
    /// When the answer to the last request that timed out became due.
    silent_since: Mutex<Option<Instant>>,
}

/// The links for short requests.
#[derive(Default)]
struct Links {
    brokers: HashMap<NodeId, Link>,
    seeds: Vec<Link>,
}

impl Shared {
    fn refresh(&self) -> u64 {
        let ticket = self.requests.fetch_add(1, SeqCst) + 1;
        self.requested.notify_one();
        ticket
    }

    fn metadata(&self) -> Arc<Metadata> {
        self.view.borrow().metadata.clone()
    }
}

impl Cluster {
    pub fn new(config: ClientConfig, reporter: Reporter) -> Self {
        let shared = Shared {
            credentials: Arc::new(Credentials::new(&config.security, &reporter)),
            config: Arc::new(config),
            reporter,
            view: Default::default(),
            interests: Mutex::default(),
            requests: AtomicU64::new(0),
            requested: Notify::new(),
            silent_since: Mutex::default(),
        };
        Self { shared: Arc::new(shared), links: Arc::default() }
    }

    /// Keeps the metadata fresh. The client runs this beside its own work, and ends with its error.
    pub async fn maintain(&self) -> Error {
        refresh::run(self).await
    }

    pub fn config(&self) -> &ClientConfig {
        &self.shared.config
    }

    pub fn reporter(&self) -> &Reporter {
        &self.shared.reporter
    }

    pub fn metadata(&self) -> Arc<Metadata> {
        self.shared.metadata()
    }

    pub fn watch(&self) -> Watch {
        Watch::new(self.shared.clone())
    }

    /// Asks for new metadata. Calls are merged and spaced out, so call it on any doubt.
    pub fn refresh(&self) {
        self.shared.refresh();
    }

    pub fn learn(&self, hints: impl IntoIterator<Item = Hint>) {
        let mut hints = hints.into_iter().peekable();
        if hints.peek().is_some() {
            self.shared.view.send_modify(|view| {
                let metadata = Arc::make_mut(&mut view.metadata);
                hints.for_each(|hint| metadata.apply(hint));
            });
        }
    }

    /// The link that short requests to this broker share.
    pub fn link(&self, node: NodeId) -> Link {
        let mut links = self.links.lock();
        links.brokers.entry(node).or_insert_with(|| self.own_link(node, Pool::default())).clone()
    }

    /// A link with a socket of its own. A broker serves one request of a socket at a time, so
    /// those that park or carry much data must not share one.
    pub fn own_link(&self, node: NodeId, pool: Pool) -> Link {
        Link::to_node(self.shared.clone(), node, pool, Need::Required)
    }

    /// An own link that the client can do without, so that a failure to connect is no trouble.
    pub fn optional_link(&self, node: NodeId) -> Link {
        Link::to_node(self.shared.clone(), node, Pool::default(), Need::Optional)
    }

    /// Asks whichever broker answers first. It may reach several, so it must be safe to repeat.
    pub async fn call_any<A: Api>(
        &self,
        build: impl Fn(i16) -> A + Sync,
    ) -> Result<(A::Response, i16)> {
        let mut candidates = self.candidates().into_iter();
        let mut calls = FuturesUnordered::new();
        let mut failure = Error::new(Reason::Unreachable, "no broker is known");
        loop {
            let build = &build;
            calls.extend(candidates.next().map(|link| async move { link.call(build).await }));
            select! {
                answer = calls.next() => match answer {
                    Some(Ok(answer)) => return Ok(answer),
                    // A refusal says more than a broker that is merely down.
                    Some(Err(error)) if !failure.is_refusal() => failure = error,
                    Some(Err(_)) => {}
                    None => return Err(failure),
                },
                () = sleep(PATIENCE), if candidates.len() > 0 => {}
            }
        }
    }

    /// One try at finding the broker that coordinates a group.
    pub async fn coordinator(&self, group: &str) -> Result<NodeId> {
        let request = |version| match version {
            ..4 => FindCoordinatorRequest::default().with_key(wire::text(group)),
            _ => FindCoordinatorRequest::default().with_coordinator_keys(vec![wire::text(group)]),
        };
        let (response, _) = self.call_any(request).await?;
        let (code, node, host, port) = match response.coordinators.first() {
            Some(it) => (it.error_code, it.node_id.0, &it.host, it.port),
            None => (response.error_code, response.node_id.0, &response.host, response.port),
        };
        wire::check(code)?;
        self.learn(Hint::broker(node, host, port));
        Ok(node)
    }

    /// The known brokers, the likeliest to answer first. Then the seeds, which take over when the
    /// whole cluster has moved.
    fn candidates(&self) -> Vec<Link> {
        let brokers = &self.metadata().brokers;
        let mut candidates: Vec<_> = brokers.keys().map(|&node| self.link(node)).collect();
        fastrand::shuffle(&mut candidates);
        candidates.sort_by_cached_key(Link::reluctance);

        let mut links = self.links.lock();
        links.brokers.retain(|node, _| brokers.contains_key(node));
        if links.seeds.is_empty() {
            let seed = |address: &Address| Link::to_seed(self.shared.clone(), address.clone());
            links.seeds = self.config().servers.iter().map(seed).collect();
            fastrand::shuffle(&mut links.seeds);
        }
        if brokers.is_empty() || self.config().rebootstrap {
            candidates.extend(links.seeds.iter().cloned());
        }
        candidates
    }

    /// Forgets the brokers, so that the next request goes to a seed.
    fn rebootstrap(&self) {
        self.shared.view.send_modify(|view| Arc::make_mut(&mut view.metadata).brokers.clear());
        *self.links.lock() = Links::default();
    }
}
