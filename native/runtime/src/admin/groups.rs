//! Lists, describes and deletes consumer groups, classic and KIP-848 alike.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};
use kafka_core::cluster::Interest;
use kafka_core::group::read_assignment;
use kafka_core::wire::{check, text};
use kafka_core::{Reason, Result, Topic, TopicPartition};
use kafka_protocol::ResponseError::{GroupIdNotFound, UnsupportedVersion};
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, DeleteGroupsRequest, DescribeGroupsRequest, ListGroupsRequest,
};

use super::call::{Call, left_out};
use crate::cluster::Link;

/// Enough to hide the round trips, and too few to hold up other calls on the same sockets.
const GROUPS_AT_ONCE: usize = 32;

/// The name of a state's atom.
pub type GroupState = &'static str;

#[derive(Clone, Debug)]
pub struct Group {
    pub state: GroupState,
    pub members: Vec<(String, Vec<TopicPartition>)>,
}

impl Call {
    pub async fn list_groups(&self) -> Result<BTreeMap<String, GroupState>> {
        let ask = |node| async move {
            let (listing, _) =
                self.cluster.link(node).call(|_| ListGroupsRequest::default()).await?;
            check(listing.error_code)?;
            Result::<_>::Ok(listing.groups)
        };
        let attempt = || async {
            let brokers = self.metadata(&Interest::default()).await?.brokers;
            try_join_all(brokers.into_keys().map(ask)).await
        };
        let groups = self.retry(attempt).await?.into_iter().flatten();
        // A group that only stores offsets has no protocol type.
        let consumers = groups.filter(|it| matches!(it.protocol_type.as_str(), "consumer" | ""));
        Ok(consumers.map(|it| (it.group_id.to_string(), state(&it.group_state))).collect())
    }

    /// A group that does not exist is dead, as all brokers before 4.0 say.
    pub async fn describe_group(&self, group: &str) -> Result<Group> {
        use Reason::{Broker, Unsupported};
        let attempt = || async {
            let link = self.coordinator(group).await?;
            let described = describe_kip848(&link, group).await;
            match described.as_ref().map_err(|error| error.reason) {
                Err(Unsupported | Broker(UnsupportedVersion | GroupIdNotFound)) => {
                    describe_classic(&link, group).await
                }
                _ => described,
            }
        };
        self.retry(attempt).await.map_err(|error| error.naming_group(group))
    }

    pub async fn delete_group(&self, group: &str) -> Result<()> {
        let attempt = || async {
            let request =
                DeleteGroupsRequest::default().with_groups_names(vec![text(group).into()]);
            let (response, _) = self.coordinator(group).await?.call(|_| request).await?;
            Ok(check(response.results.first().ok_or_else(left_out)?.error_code)?)
        };
        self.retry(attempt).await.map_err(|error| error.naming_group(group))
    }

    /// Does the same for many groups, each with its own argument, and stops at the first error.
    pub async fn each_group<A, T, F: Future<Output = Result<T>>>(
        self,
        groups: Vec<(String, A)>,
        work: impl Fn(Self, String, A) -> F,
    ) -> Result<Vec<(String, T)>> {
        let named = |(group, argument): (String, A)| {
            let result = work(self.clone(), group.clone(), argument);
            async { Ok((group, result.await?)) }
        };
        let calls = Vec::from_iter(groups.into_iter().map(named));
        stream::iter(calls).buffer_unordered(GROUPS_AT_ONCE).try_collect().await
    }
}

async fn describe_kip848(link: &Link, group: &str) -> Result<Group> {
    let request = ConsumerGroupDescribeRequest::default().with_group_ids(vec![text(group).into()]);
    let (response, _) = link.call(|_| request).await?;
    let group = response.groups.first().ok_or_else(left_out)?;
    check(group.error_code)?;
    let members = group.members.iter().map(|member| {
        let mut partitions = Vec::new();
        for assigned in &member.assignment.topic_partitions {
            let topic = Topic::from(&assigned.topic_name);
            partitions.extend(assigned.partitions.iter().map(|&it| topic.partition(it)));
        }
        partitions.sort();
        (member.member_id.to_string(), partitions)
    });
    Ok(Group { state: state(&group.group_state), members: members.collect() })
}

async fn describe_classic(link: &Link, group: &str) -> Result<Group> {
    let request = DescribeGroupsRequest::default().with_groups(vec![text(group).into()]);
    let (response, _) = link.call(|_| request).await?;
    let group = response.groups.first().ok_or_else(left_out)?;
    match check(group.error_code) {
        Err(GroupIdNotFound) => return Ok(Group { state: "dead", members: Vec::new() }),
        verdict => verdict?,
    }
    let mut members = Vec::new();
    for member in &group.members {
        // Other kinds of group, such as Kafka Connect's, assign other things.
        let assignment = match group.protocol_type.as_str() {
            "consumer" => read_assignment(member.member_assignment.clone())?,
            _ => Default::default(),
        };
        members.push((member.member_id.to_string(), Vec::from_iter(assignment)));
    }
    Ok(Group { state: state(&group.group_state), members })
}

fn state(name: &str) -> GroupState {
    match name {
        "Stable" => "stable",
        "Empty" => "empty",
        "Dead" => "dead",
        "PreparingRebalance" => "preparing_rebalance",
        "CompletingRebalance" => "completing_rebalance",
        "Assigning" => "assigning",
        "Reconciling" => "reconciling",
        _ => "unknown",
    }
}
