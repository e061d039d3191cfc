//! The offsets of logs and of groups.

use std::collections::BTreeMap;

use futures_util::future::try_join_all;
use kafka_core::cluster::{Interest, OffsetQuery, list_offsets_request, listed_offsets};
use kafka_core::consumer::Progress;
use kafka_core::group::{Commit, Identity, OffsetLookup};
use kafka_core::wire::text;
use kafka_core::{Error, Offset, Position, Result, TopicPartition};
use kafka_protocol::ResponseError::*;

use super::call::{Call, not_yet};
use crate::group::coordinator;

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
        let offsets = found.into_iter().chain(ends).filter_map(|(it, offset)| Some((it, offset?)));
        let offsets = Offsets::from_iter(offsets);
        if offsets.len() < queries.len() {
            return Err(UnknownTopicOrPartition.into());
        }
        Ok(offsets)
    }

    /// `None` stands for all the partitions that have a commit.
    pub async fn committed_offsets(
        &self,
        group: &str,
        partitions: Option<Vec<TopicPartition>>,
    ) -> Result<Offsets<Option<Offset>>> {
        // An open transaction must not hold up a look at what is committed now.
        let lookup = OffsetLookup { group: text(group).into(), partitions, stable: false };
        let attempt = || async {
            let link = self.coordinator(group).await?;
            let outcomes = coordinator::look_up(link, lookup.clone()).await?.into_iter();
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
            let outcomes = coordinator::commit(self.coordinator(group).await?, commit).await?;
            // This is how a group with members refuses a commit from outside.
            let word =
                |code| Error::from(if code == UnknownMemberId { NonEmptyGroup } else { code });
            Ok(outcomes.into_iter().map(|(it, verdict)| (it, verdict.map_err(word))).collect())
        };
        let committed = self.retry_each(Vec::from_iter(offsets.keys().cloned()), attempt).await;
        committed.map(drop).map_err(|error| error.naming_group(group))
    }

    /// For the partitions that the group has a commit for, or a member on. Both outlast a deleted
    /// topic for a while, and such partitions are left out.
    pub async fn lag(&self, group: &str) -> Result<Offsets<Lag>> {
        let members = self.describe_group(group).await?.members;
        let mut committed = self.committed_offsets(group, None).await?;
        for partition in members.into_iter().flat_map(|(_, partitions)| partitions) {
            committed.entry(partition).or_default();
        }
        // Read second, so that no end is behind its commit.
        let queries =
            Offsets::from_iter(committed.keys().map(|it| (it.clone(), OffsetQuery::Latest)));
        let ends = self.query(&queries).await?.into_iter().filter_map(|(it, end)| Some((it, end?)));
        Ok(ends.map(|(it, end)| (it.clone(), Lag { committed: committed[&it], end })).collect())
    }

    /// Leaves out the partitions that do not exist.
    async fn query(&self, queries: &Offsets<OffsetQuery>) -> Result<Offsets<Option<Offset>>> {
        let ask = |(node, queries): (_, Vec<_>)| async move {
            let limit = self.cluster.config().request_timeout;
            let build = |_| list_offsets_request(queries, false, limit);
            let (response, _) = self.cluster.link(node).call(build).await?;
            let word = |code| Error::from(not_yet(code));
            let answers =
                listed_offsets(&response).map(|(it, found)| (it, found.map(Some).map_err(word)));
            Result::<Vec<_>>::Ok(answers.collect())
        };
        let attempt = |partitions| async move {
            let partitions: Vec<TopicPartition> = Vec::from_iter(partitions);
            let topics = Interest::named(partitions.iter().map(|it| it.topic.clone()));
            let metadata = self.metadata(&topics).await?;
            let (mut by_leader, mut answers) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
            for partition in partitions {
                match metadata.topic_error(&partition.topic) {
                    None | Some(UnknownTopicOrPartition) => {}
                    Some(code) => return Err(Error::from(code).naming_topic(&partition.topic)),
                }
                if metadata.partition(&partition).is_none() {
                    answers.push((partition, Ok(None)));
                    continue;
                }
                let leader = metadata.leader(&partition).ok_or(LeaderNotAvailable)?;
                let query = queries[&partition];
                by_leader.entry(leader.node).or_default().push((partition, leader.epoch, query));
            }
            let listed = try_join_all(by_leader.into_iter().map(ask)).await?;
            answers.extend(listed.into_iter().flatten());
            Ok(answers)
        };
        let answers = self.retry_each(Vec::from_iter(queries.keys().cloned()), attempt).await?;
        Ok(answers.into_iter().filter_map(|(it, answer)| Some((it, answer?))).collect())
    }
}
