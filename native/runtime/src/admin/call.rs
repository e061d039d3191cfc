//! What all admin calls share: the time limit, retries, and finding the broker to ask.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kafka_core::cluster::{Hint, Interest, Metadata};
use kafka_core::wire::{self, Api, Recovery};
use kafka_core::{Error, Reason, Result, Topic};
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::MetadataResponse;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use crate::cluster::{Cluster, Link};

/// One call in progress.
#[derive(Clone)]
pub struct Call {
    pub(super) cluster: Cluster,
    /// The last failure that was retried, which explains a timeout.
    trouble: Arc<Mutex<Option<Error>>>,
}

impl Call {
    pub(super) async fn run<T, F: Future<Output = Result<T>>>(
        cluster: Cluster,
        work: impl FnOnce(Self) -> F,
    ) -> Result<T> {
        let limit = cluster.config().api_timeout;
        let call = Self { cluster, trouble: Arc::default() };
        timeout(limit, work(call.clone())).await.unwrap_or_else(|_| {
            let trouble = call.trouble.lock().take();
            let cause = trouble.map_or("no broker answered".into(), |error| error.message);
            let message = format!("timed out after {} ms: {cause}", limit.as_millis());
            Err(Error::new(Reason::Timeout, message))
        })
    }

    /// Tries until there is a result that another try would not change.
    pub(super) async fn retry<T, F: Future<Output = Result<T>>>(
        &self,
        attempt: impl Fn() -> F,
    ) -> Result<T> {
        let mut failures = 0;
        loop {
            match attempt().await {
                Err(error) if may_pass(&error) => self.pause(error, &mut failures).await,
                settled => return settled,
            }
        }
    }

    /// As [`Call::retry`], for a request with a result for each item. Only the unsettled items are
    /// sent again, since repeating a change that was made is an error.
    pub(super) async fn retry_each<K, V, F>(
        &self,
        items: impl IntoIterator<Item = K>,
        attempt: impl Fn(BTreeSet<K>) -> F,
    ) -> Result<BTreeMap<K, V>>
    where
        K: Ord + Clone + AsRef<Topic>,
        F: Future<Output = Result<Vec<(K, Result<V>)>>>,
    {
        let mut pending = BTreeSet::from_iter(items);
        let (mut settled, mut failures) = (BTreeMap::new(), 0);
        while !pending.is_empty() {
            let mut trouble = left_out();
            for (item, result) in self.retry(|| attempt(pending.clone())).await? {
                match result {
                    Err(error) if may_pass(&error) => trouble = error,
                    result if pending.remove(&item) => {
                        let value = result.map_err(|error| error.naming_topic(item.as_ref()))?;
                        settled.insert(item, value);
                    }
                    _ => {}
                }
            }
            if !pending.is_empty() {
                self.pause(trouble, &mut failures).await;
            }
        }
        Ok(settled)
    }

    /// One try at new metadata. A call never reads older metadata, so it sees earlier changes.
    pub(super) async fn metadata(&self, interest: &Interest) -> Result<Metadata> {
        let answer = self.cluster.call_any(|_| interest.request(false)).await?;
        let metadata = read_metadata(interest, answer)?;
        let known = self.cluster.metadata();
        let new = metadata.brokers.iter().filter(|&(id, it)| known.brokers.get(id) != Some(it));
        self.cluster.learn(new.map(|(&node, address)| Hint::Broker(node, address.clone())));
        Ok(metadata)
    }

    /// One try at a change that the controller makes. It may take the request timeout over it.
    pub(super) async fn ask_controller<A: Api>(
        &self,
        build: impl FnOnce(i16, i32) -> A,
    ) -> Result<A::Response> {
        let node = self.metadata(&Interest::default()).await?.controller.ok_or(NotController)?;
        let limit = self.cluster.config().request_timeout;
        let link = self.cluster.link(node);
        Ok(link.call_parked(limit, |version| build(version, wire::millis(limit))).await?.0)
    }

    pub(super) async fn coordinator(&self, group: &str) -> Result<Link> {
        Ok(self.cluster.link(self.cluster.coordinator(group).await?))
    }

    async fn pause(&self, error: Error, failures: &mut u32) {
        *self.trouble.lock() = Some(error);
        *failures = failures.saturating_add(1);
        sleep(self.cluster.config().retry_backoff.delay(*failures)).await;
    }
}

pub fn read_metadata(interest: &Interest, answer: (MetadataResponse, i16)) -> Result<Metadata> {
    let mut metadata = Metadata::default();
    metadata.update(interest, &answer.0, answer.1)?;
    Ok(metadata)
}

/// A code in Kafka's standard wording. Where that cannot say what is wrong, the broker's own words
/// follow it.
pub fn verdict(code: i16, detail: Option<&str>) -> Result<()> {
    wire::check(code).map_err(|code| match code {
        InvalidConfig
        | InvalidPartitions
        | InvalidReplicationFactor
        | InvalidRequest
        | InvalidTopicException
        | PolicyViolation
        | UnknownServerError => Error::explained(code, detail),
        _ => code.into(),
    })
}

pub fn left_out() -> Error {
    Error::new(Reason::Protocol, "a response left out something that was asked for")
}

/// A topic that metadata says is there may not have reached every broker yet.
pub fn not_yet(code: ResponseError) -> ResponseError {
    if code == UnknownTopicOrPartition { LeaderNotAvailable } else { code }
}

/// To an admin, an unknown topic is an answer and no reason to wait.
fn may_pass(error: &Error) -> bool {
    error.reason != Reason::Broker(UnknownTopicOrPartition)
        && Recovery::from(error) != Recovery::GiveUp
}
