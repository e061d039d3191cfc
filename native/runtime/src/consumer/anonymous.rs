//! The assigner of a consumer with no group: it reads all that it subscribes to.

use std::time::{Duration, Instant};

use kafka_core::cluster::Metadata;
use kafka_core::consumer::Anonymous;
use kafka_core::{Error, Level, Report, Result, TopicPartition};
use kafka_protocol::ResponseError;
use tokio::select;

use super::{Assigner, Request};
use crate::{Tasks, sleep_until};

/// No group waits for us, so only the user's `:drain` limits a drain.
const NO_LIMIT: Duration = Duration::MAX;

pub async fn run(mut assigner: Assigner) -> Result<()> {
    let mut anonymous = Anonymous::new(assigner.config.exclude_internal_topics);
    let mut drains = Tasks::<Vec<TopicPartition>>::default();
    let mut watch = assigner.cluster.watch();
    watch.set(assigner.subscriptions.interest());
    loop {
        let (metadata, fetcher) = (assigner.cluster.metadata(), &assigner.fetcher);
        assigner.report_missing(&metadata);
        report_missing_partitions(&assigner, &metadata);

        let change = anonymous.update(&assigner.subscriptions, &metadata, Instant::now());
        if !change.removed.is_empty() {
            let drained = fetcher.drain(change.removed.clone(), NO_LIMIT);
            drains.spawn(async {
                drained.await;
                change.removed
            });
        }
        if change.first {
            fetcher.assign_and_catch_up(change.added);
        } else if !change.added.is_empty() {
            fetcher.assign(change.added);
        }

        select! {
            view = watch.changed() => {
                if view.failure.is_some() {
                    anonymous.refresh_failed();
                }
            }
            () = sleep_until(anonymous.deadline()) => {}
            drained = drains.next() => {
                anonymous.drained(&drained);
                assigner.fetcher.unassign(drained);
            }
            request = assigner.requests.recv() => match request {
                Request::Stop => return Ok(()),
                Request::Fail(error) => return Err(error),
                Request::Positioned => {}
                // There is no group to commit to.
                Request::Commit(reply) => reply(Ok(())),
                Request::Subscribe(subscriptions, reply) => {
                    watch.set(subscriptions.interest());
                    assigner.subscriptions = subscriptions;
                    reply(Ok(()));
                }
            },
        }
    }
}

fn report_missing_partitions(assigner: &Assigner, metadata: &Metadata) {
    let numbered = assigner.subscriptions.numbered();
    let of_known_topics = numbered.filter(|name| metadata.topic(&name.topic).is_some());
    for name in of_known_topics.filter(|name| metadata.partition(name).is_none()) {
        let error = Error::from(ResponseError::UnknownTopicOrPartition).at(&name, None);
        let error = Error { message: format!("{name} does not exist"), ..error };
        let report = Report::trouble(Level::Warning, error, "still looking for it");
        assigner.cluster.reporter().once(name.to_string(), report);
        assigner.cluster.refresh();
    }
}
