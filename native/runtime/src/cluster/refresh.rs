//! Keeps a cluster's metadata fresh, one request at a time.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use kafka_core::cluster::{Interest, Vacancies};
use kafka_core::{Error, Reason, Result};
use kafka_protocol::ResponseError;
use tokio::select;

use super::Cluster;
use crate::sleep_until;

pub async fn run(cluster: &Cluster) -> Error {
    let (shared, config) = (&cluster.shared, cluster.config());
    // Refreshes in a row that failed or brought no news.
    let mut fruitless = 0u32;
    let mut vacancies = Vacancies::default();
    loop {
        let ticket = shared.requests.load(SeqCst);
        let (interest, before) = (interest(cluster), cluster.metadata());
        let failure = match refresh(cluster, &interest, ticket).await {
            Err(error) if error.reason == Reason::ClusterChanged => return error,
            outcome => outcome.err(),
        };
        let (finished, metadata) = (Instant::now(), cluster.metadata());
        // A topic may have come back into the interest while the request that drops it was out.
        let settled = failure.is_none() && metadata.satisfies(&self::interest(cluster));
        if let Some(error) = &failure {
            if error.reason == Reason::Broker(ResponseError::RebootstrapRequired)
                && config.rebootstrap
            {
                cluster.rebootstrap();
            }
            shared
                .view
                .send_modify(|view| (view.failure, view.answers) = (failure.clone(), ticket));
        } else if let Some(report) = vacancies.update(&metadata, &interest, finished) {
            shared.reporter.report(report);
        }

        fruitless = if metadata == before { fruitless.saturating_add(1) } else { 0 };
        let earliest = finished + config.retry_backoff.delay(fruitless);
        let latest = earliest.max(finished + config.metadata_max_age);
        loop {
            let wanted = !settled || shared.requests.load(SeqCst) > ticket;
            // Somebody waits for a topic that was never asked for, so the back-off does not apply.
            if wanted && failure.is_none() && interest != self::interest(cluster) {
                break;
            }
            select! {
                () = shared.requested.notified() => {}
                () = sleep_until(Some(if wanted { earliest } else { latest })) => break,
            }
        }
        if finished.elapsed() > config.retry_backoff.max * 2 {
            fruitless = 0;
        }
    }
}

fn interest(cluster: &Cluster) -> Interest {
    let mut union = Interest::default();
    for interest in cluster.shared.interests.lock().values() {
        union.topics.extend(interest.topics.iter().cloned());
        union.all |= interest.all;
    }
    union
}

async fn refresh(cluster: &Cluster, interest: &Interest, ticket: u64) -> Result<()> {
    let (response, version) = cluster.call_any(|_| interest.request(false)).await?;
    let mut outcome = Ok(());
    cluster.shared.view.send_if_modified(|view| {
        outcome = Arc::make_mut(&mut view.metadata).update(interest, &response, version);
        if outcome.is_ok() {
            (view.failure, view.answers, view.bootstrapped) = (None, ticket, true);
        }
        outcome.is_ok()
    });
    outcome?;

    // A topic that went missing was deleted on purpose, and must not be brought back.
    let metadata = cluster.metadata();
    let unseen =
        Interest::named(interest.topics.iter().filter(|it| !metadata.has_seen(it)).cloned());
    if cluster.config().auto_create_topics && !unseen.topics.is_empty() {
        cluster.call_any(|_| unseen.request(true)).await?;
    }
    if metadata.brokers.keys().any(|&node| cluster.link(node).reluctance() == (0, false)) {
        // A known broker answers, so the seeds' sockets can close.
        cluster.links.lock().seeds.clear();
    }
    Ok(())
}
