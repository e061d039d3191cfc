//! The offsets of logs and of groups.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use kafka_core::cluster::{Interest, OffsetQuery, list_offsets_request, listed_offsets};
use kafka_core::consumer::Progress;
use kafka_core::group::{Commit, Identity, OffsetLookup};
use kafka_core::wire::text;
use kafka_core::{Error, Offset, Position, Result, TopicPartition};
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::{OffsetCommitRequest, OffsetFetchRequest};

use super::call::{Call, not_yet};
use super::topics::partition_count;

type Offsets<T = Offset> = BTreeMap<TopicPartition, T>;

/// Where to set a group's offset.
#[derive(Clone, Copy, Debug)]
pub enum Target {
    Offset(Offset),
    Query(OffsetQuery),
}

#[derive(Clone, Copy, Debug)]
pub struct Lag {
    pub committed: Option<Offset>,
    pub end: Offset,
}

impl Call {
    /// A timestamp that is later than every record gives the end.
    pub async fn list_offsets(&self, queries: Offsets<OffsetQuery>) -> Result<Offsets> {
        let found = self.query(&queries).await?;
        let late = found.iter().filter(|(_, offset)| offset.is_none());
        let late = Offsets::from_iter(late.map(|(it, _)| (it.clone(), OffsetQuery::Latest)));
        let ends = self.query(&late).await?;
        Ok(found.into_iter().chain(ends).filter_map(|(it, offset)| Some((it, offset?))).collect())
    }

    /// `None` stands for all the partitions that have a commit.
    pub async fn committed_offsets(
        &self,
        group: &str,
        partitions: Option<Vec<TopicPartition>>,
    ) -> Result<Offsets<Option<Offset>>> {
        let all = partitions.is_none();
        let lookup =
            OffsetLookup { group: text(group).into(), partitions: partitions.unwrap_or_default() };
        let attempt = || async {
            let connection = self.coordinator(group).await?.connect().await?;
            let version = lookup.version(connection.version::<OffsetFetchRequest>()?);
            // An open transaction must not hold up a look at what is committed now.
            let mut request = lookup.request(version).with_require_stable(false);
            match request.groups.first_mut().filter(|_| all) {
                Some(group) => group.topics = None,
                None if all => request.topics = None,
                None => {}
            }
            let response = connection.send(version, &request, Default::default()).await?;
            let outcomes = OffsetLookup::outcomes(&response)?.into_iter();
            let offsets = outcomes.map(|(it, found)| match found {
                Ok(position) => Ok((it, position.map(|position| position.offset))),
                Err(code) => Err(Error::from(code).naming_topic(&it.topic)),
            });
            offsets.collect()
        };
        self.retry(attempt).await.map_err(|error| error.naming_group(group))
    }

    /// The group must have no members.
    pub async fn set_offsets(&self, group: &str, targets: Offsets<Target>) -> Result<()> {
        let (mut offsets, mut queries) = (Offsets::new(), Offsets::new());
        for (partition, target) in targets {
            match target {
                Target::Offset(offset) => drop(offsets.insert(partition, offset)),
                Target::Query(query) => drop(queries.insert(partition, query)),
            }
        }
        offsets.extend(self.list_offsets(queries).await?);
        let offsets = &offsets;
        let attempt = |partitions| async move {
            let progress = |partition: TopicPartition| {
                let position = Position::at(offsets[&partition]);
                Progress { partition, topic_id: None, position, committed: None }
            };
            let (id, member) = (text(group).into(), text(""));
            let commit = Commit {
                identity: Identity { group: id, member, instance: None, generation: -1 },
                offsets: Vec::from_iter(partitions).into_iter().map(progress).collect(),
            };
            let connection = self.coordinator(group).await?.connect().await?;
            let version = commit.version(connection.version::<OffsetCommitRequest>()?);
            let response =
                connection.send(version, &commit.request(version), Default::default()).await?;
            // This is how a group with members refuses a commit from outside.
            let word =
                |code| Error::from(if code == UnknownMemberId { NonEmptyGroup } else { code });
            let outcomes = commit.outcomes(&response).into_iter();
            Ok(outcomes.map(|(partition, verdict)| (partition, verdict.map_err(word))).collect())
        };
        let committed = self.retry_each(Vec::from_iter(offsets.keys().cloned()), attempt).await;
        committed.map(drop).map_err(|error| error.naming_group(group))
    }

    /// For the partitions that the group has a commit for, or a member on.
    pub async fn lag(&self, group: &str) -> Result<Offsets<Lag>> {
        let members = self.describe_group(group).await?.members;
        let mut committed = self.committed_offsets(group, None).await?;
        for partition in members.into_iter().flat_map(|(_, partitions)| partitions) {
            committed.entry(partition).or_default();
        }
        // Read second, so that no end is behind its commit.
        let queries =
            Offsets::from_iter(committed.keys().map(|it| (it.clone(), OffsetQuery::Latest)));
        let ends = self.list_offsets(queries).await?.into_iter();
        Ok(ends.map(|(it, end)| (it.clone(), Lag { committed: committed[&it], end })).collect())
    }

    async fn query(&self, queries: &Offsets<OffsetQuery>) -> Result<Offsets<Option<Offset>>> {
        let ask = |(node, queries): (_, Vec<_>)| async move {
            let limit = self.cluster.config().request_timeout;
            let build = |_| list_offsets_request(queries, false, limit);
            let (response, _) = self.cluster.link(node).call(build).await?;
            let word = |code| Error::from(not_yet(code));
            let answers = listed_offsets(&response).map(|(it, found)| (it, found.map_err(word)));
            Result::<Vec<_>>::Ok(answers.collect())
        };
        let attempt = |partitions| async move {
            let partitions: Vec<TopicPartition> = Vec::from_iter(partitions);
            let topics = Interest::named(partitions.iter().map(|it| it.topic.clone()));
            let metadata = self.metadata(&topics).await?;
            let mut by_leader = BTreeMap::<_, Vec<_>>::new();
            for partition in partitions {
                let topic = &partition.topic;
                partition_count(&metadata, topic).map_err(|error| error.naming_topic(topic))?;
                metadata.partition(&partition).ok_or(UnknownTopicOrPartition)?;
                let leader = metadata.leader(&partition).ok_or(LeaderNotAvailable)?;
                let query = queries[&partition];
                by_leader.entry(leader.node).or_default().push((partition, leader.epoch, query));
            }
            Ok(try_join_all(by_leader.into_iter().map(ask)).await?.into_iter().flatten().collect())
        };
        self.retry_each(Vec::from_iter(queries.keys().cloned()), attempt).await
    }
}
