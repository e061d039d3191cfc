//! One try at each request to a group's coordinator.

use std::time::Duration;

use kafka_core::group::{Answer, Call, Commit, Identity, OffsetLookup, Outcomes};
use kafka_core::wire::{Api, check};
use kafka_core::{Error, Position, Reason, Result};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, OffsetCommitRequest, OffsetFetchRequest,
};
use tokio::time::timeout;

use crate::cluster::Link;

pub async fn call(link: Link, call: Call) -> Result<Answer> {
    match call {
        Call::Join(request, patience) => insist(link, request, patience).await.map(Answer::Join),
        Call::Sync(request, patience) => insist(link, request, patience).await.map(Answer::Sync),
        Call::Heartbeat(request, patience) => {
            Ok(Answer::Heartbeat(within(patience, link.call(|_| request)).await?.0))
        }
        Call::GroupHeartbeat(request, patience) => {
            let exchange = async {
                let connection = link.connect().await?;
                match connection.version::<ConsumerGroupHeartbeatRequest>()? {
                    // The early-access form, in which the broker makes up the member id.
                    0 => Err(ResponseError::UnsupportedVersion.into()),
                    version => connection.send(version, &request, Duration::ZERO).await,
                }
            };
            within(patience, exchange).await.map(Answer::GroupHeartbeat)
        }
    }
}

pub async fn look_up(link: Link, lookup: OffsetLookup) -> Result<Outcomes<Option<Position>>> {
    let connection = link.connect().await?;
    let version = lookup.version(connection.version::<OffsetFetchRequest>()?);
    let response = connection.send(version, &lookup.request(version), Duration::ZERO).await?;
    OffsetLookup::outcomes(&response)
}

pub async fn commit(link: Link, mut commit: Commit) -> Result<Outcomes<()>> {
    let connection = link.connect().await?;
    let version = commit.version(connection.version::<OffsetCommitRequest>()?);
    let mut outcomes = match commit.id_check(version) {
        Some(request) => commit.remove_replaced(&link.call(|_| request).await?.0),
        None => Vec::new(),
    };
    if !commit.offsets.is_empty() {
        let response = connection.send(version, &commit.request(version), Duration::ZERO).await?;
        outcomes.extend(commit.outcomes(&response));
    }
    Ok(outcomes)
}

pub async fn leave(link: Link, identity: Identity) -> Result<()> {
    let (response, _) = link.call(|version| identity.leave_request(version)).await?;
    Ok(check(response.error_code)?)
}

/// A request that the coordinator holds for minutes looks the same as one that was lost, or sent to
/// a frozen broker. So it is repeated on a new socket, where it takes the place of the last.
async fn insist<A: Api>(link: Link, request: A, patience: Duration) -> Result<A::Response> {
    loop {
        let connection = link.connect().await?;
        let response = connection.send(connection.version::<A>()?, &request, patience);
        match timeout(patience, response).await {
            Ok(response) => return response,
            Err(_) => link.hang_up().await,
        }
    }
}

async fn within<T>(limit: Duration, exchange: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| Error::new(Reason::Timeout, format!("no answer to a heartbeat in {limit:?}"));
    timeout(limit, exchange).await.map_err(late)?
}
