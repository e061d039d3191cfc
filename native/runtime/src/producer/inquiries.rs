//! The questions that a producer keeps putting to its cluster until they have an answer.

use std::time::Duration;

use kafka_core::cluster::Interest;
use kafka_core::producer::producer_id_request;
use kafka_core::wire::{self, Recovery};
use kafka_core::{Error, Level, Reason, Report, Result, Topic};
use kafka_protocol::ResponseError;
use tokio::time::{sleep, timeout};

use crate::cluster::Cluster;

/// Tries until a broker grants a producer id and epoch, or refuses for good.
pub async fn producer_id(cluster: Cluster) -> Result<(i64, i16)> {
    let mut failures = 0u32;
    loop {
        let answer = cluster.call_any(|_| producer_id_request()).await.and_then(|(granted, _)| {
            wire::check(granted.error_code)?;
            Ok((granted.producer_id.0, granted.producer_epoch))
        });
        let Err(error) = answer else { return answer };
        let lasting = Recovery::from(&error) == Recovery::GiveUp;
        match error.reason {
            Reason::Unsupported | Reason::Broker(ResponseError::ClusterAuthorizationFailed) => {
                return Err(error.about(
                    "cannot get a producer id (allow this user to write, or set \
                     enable.idempotence to false)",
                ));
            }
            Reason::Broker(_) if lasting => {
                let subject = "cannot get a producer id";
                let report = Report::trouble(Level::Error, error.about(subject), "still trying");
                cluster.reporter().once(subject.into(), report);
            }
            _ => {}
        }
        failures = failures.saturating_add(1);
        sleep(cluster.config().retry_backoff.delay(failures)).await;
    }
}

/// Waits for up to `limit` for a topic that does not exist.
pub async fn partition_count(cluster: Cluster, topic: Topic, limit: Duration) -> Result<usize> {
    let mut watch = cluster.watch();
    watch.set(Interest::named([topic.clone()]));
    let mut trouble = Error::new(Reason::Timeout, "no broker answered");
    let search = async {
        loop {
            match watch.fresh().await.and_then(|it| Ok(it.partition_count(&topic)?)) {
                Err(error) if Recovery::from(&error) != Recovery::GiveUp => trouble = error,
                settled => return settled,
            }
        }
    };
    let settled = timeout(limit, search).await;
    settled.unwrap_or(Err(trouble)).map_err(|error| error.naming_topic(&topic))
}
