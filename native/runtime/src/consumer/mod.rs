//! A consumer: a fetcher, an assigner that tells it what to read, and their cluster.

mod anonymous;
mod assigner;
mod fetcher;
mod port;
mod task;

use std::sync::Arc;
use std::time::Duration;

use kafka_core::config::ConsumerConfig;
use kafka_core::consumer::{Notification, Options, Subscriptions};
use kafka_core::{Error, Result};
use tokio::select;

pub use self::assigner::{Assigner, Request};
pub use self::fetcher::Fetcher;
pub use self::port::{Port, PortId};
use self::task::Task;
use crate::cluster::Cluster;
use crate::{Post, Reporter, Tasks, inbox};

/// What a consumer tells its owner.
pub enum Event {
    /// Records can be taken and acked through this port, until it is closed.
    Opened(Arc<Port>),
    Closed(PortId),
    /// The port has records to take.
    Ready(Arc<Port>),
    Notify(Notification),
}

/// The owner's handle on a running consumer.
pub struct Consumer {
    pub fetcher: Fetcher,
    pub assigner: Post<Request>,
}

impl Consumer {
    /// Returns the handle, and the work that must run for as long as the consumer is to live.
    pub fn new(
        config: ConsumerConfig,
        options: Options,
        commit_interval: Duration,
        subscriptions: Subscriptions,
        reporter: Reporter,
        owner: impl FnMut(Event) + Send + 'static,
    ) -> (Self, impl Future<Output = Result<()>> + Send) {
        let config = Arc::new(config);
        let cluster = Cluster::new(config.client.clone(), reporter);
        let (fetcher, commands) = Fetcher::new();
        let (post, requests) = inbox();
        let handle = || Self { fetcher: fetcher.clone(), assigner: post.clone() };
        let task = Task::new(config.clone(), options, cluster.clone(), handle(), Box::new(owner));
        let consumer = handle();

        // Declared before the first refresh, which then already covers them.
        let watch = cluster.watch();
        watch.set(subscriptions.interest());
        let assigner = Assigner {
            cluster: cluster.clone(),
            config,
            fetcher,
            subscriptions,
            requests,
            commit_interval,
        };
        let work = async move {
            let mut tasks = Tasks::default();
            tasks.spawn(task.run(commands));
            tasks.spawn(async move {
                match assigner.config.group.clone() {
                    None => anonymous::run(assigner).await,
                    Some(group) => crate::group::run(assigner, group).await,
                }
            });
            select! {
                outcome = tasks.next() => outcome,
                error = cluster.maintain() => Err(error),
                error = refusal(watch) => Err(error),
            }
        };
        (consumer, work)
    }
}

/// Resolves if the cluster turns us away from the start, as it does when the settings are wrong.
async fn refusal(mut watch: crate::cluster::Watch) -> Error {
    loop {
        let view = watch.changed().await;
        if let Some(error) = view.refusal() {
            return error.clone();
        }
        if view.failure.is_none() {
            drop(watch);
            return std::future::pending().await;
        }
    }
}
