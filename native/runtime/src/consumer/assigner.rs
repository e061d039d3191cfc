//! What an assigner works with, whether it decides alone or as a member of a group.

use std::sync::Arc;
use std::time::Duration;

use kafka_core::cluster::Metadata;
use kafka_core::config::ConsumerConfig;
use kafka_core::consumer::Subscriptions;
use kafka_core::{Error, Level, Reason, Report};
use kafka_protocol::ResponseError;

use super::Fetcher;
use crate::cluster::Cluster;
use crate::{Inbox, Reply};

pub struct Assigner {
    pub cluster: Cluster,
    pub config: Arc<ConsumerConfig>,
    pub fetcher: Fetcher,
    pub subscriptions: Subscriptions,
    pub requests: Inbox<Request>,
    pub commit_interval: Duration,
}

pub enum Request {
    Commit(Reply<()>),
    Subscribe(Subscriptions, Reply<()>),
    /// A start position was just found or reset. Until it is committed, a restart would find
    /// another.
    Positioned,
    Stop,
    /// The fetcher cannot go on. Stop, and then end with its error.
    Fail(Error),
}

impl Assigner {
    /// Logs each subscribed topic that cannot be read, once for each time that it goes missing.
    pub fn report_missing(&self, metadata: &Metadata) {
        let reporter = self.cluster.reporter();
        for topic in self.subscriptions.named() {
            let subject = format!("topic {topic}");
            let (level, error) = match metadata.topic_error(topic) {
                None => {
                    reporter.resolve(&subject);
                    continue;
                }
                // It is being created.
                Some(ResponseError::LeaderNotAvailable) => continue,
                Some(code @ ResponseError::UnknownTopicOrPartition) => (
                    Level::Warning,
                    Error::new(Reason::Broker(code), format!("{subject} does not exist")),
                ),
                Some(code) => (Level::Error, Error::from(code).about(&subject)),
            };
            reporter.once(subject, Report::trouble(level, error, "still looking for it"));
        }
    }
}
