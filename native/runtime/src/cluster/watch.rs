//! One task's interest in topics, and its view of their metadata.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use kafka_core::cluster::{Interest, Metadata};
use kafka_core::{Error, Result};
use tokio::sync::watch::Receiver;

use super::Shared;

static NEXT_ID: AtomicU64 = AtomicU64::new(0);

#[derive(Clone, Debug, Default)]
pub struct View {
    pub metadata: Arc<Metadata>,
    /// Why the last refresh failed, if it did.
    pub failure: Option<Error>,
    /// The last call for a refresh that was made before this view's request was built.
    pub(super) answers: u64,
    pub(super) bootstrapped: bool,
}

impl View {
    /// A refusal by a cluster that was never reached, which means that the settings are wrong.
    /// A later one may be a broker's own trouble, and is worth outlasting.
    pub fn refusal(&self) -> Option<&Error> {
        self.failure.as_ref().filter(|error| error.is_refusal() && !self.bootstrapped)
    }
}

/// The cluster keeps metadata for the topics of all its live watches.
pub struct Watch {
    id: u64,
    cluster: Arc<Shared>,
    views: Receiver<View>,
}

impl Watch {
    pub(super) fn new(cluster: Arc<Shared>) -> Self {
        Self { id: NEXT_ID.fetch_add(1, Relaxed), views: cluster.view.subscribe(), cluster }
    }

    /// Replaces this watch's interest. A refresh follows if it names anything new.
    pub fn set(&self, interest: Interest) {
        // In this order, either we see that a refresh has dropped a topic, or it sees our interest.
        let former = self.cluster.interests.lock().insert(self.id, interest.clone());
        let metadata = self.cluster.metadata();
        let widened = interest.all && !former.is_some_and(|former| former.all);
        if widened || !interest.topics.iter().all(|topic| metadata.covers(topic)) {
            self.cluster.refresh();
        }
    }

    /// The next view, which may hold nothing new. Safe to cancel.
    pub async fn changed(&mut self) -> View {
        self.views.changed().await.expect("the watch itself keeps the sender alive");
        self.views.borrow_and_update().clone()
    }

    /// The outcome of a refresh that starts after this call.
    pub async fn fresh(&mut self) -> Result<Arc<Metadata>> {
        let ticket = self.cluster.refresh();
        loop {
            let view = self.changed().await;
            if view.answers >= ticket {
                return view.failure.map_or(Ok(view.metadata), Err);
            }
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.cluster.interests.lock().remove(&self.id);
    }
}
