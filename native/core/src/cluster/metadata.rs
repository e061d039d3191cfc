//! Merges metadata from brokers, any of which may lag, into one view that only moves forward.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{MetadataRequest, MetadataResponse};

use super::{Address, NodeId};
use crate::{Error, LeaderEpoch, Reason, Result, Topic, TopicId, TopicPartition, wire};

/// Brokers can report stale epochs in older versions.
const FIRST_VERSION_WITH_TRUE_EPOCHS: i16 = 9;

/// The topics to keep metadata for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Interest {
    /// These are asked for again and again while they are missing.
    pub topics: BTreeSet<Topic>,
    /// Every other topic too, as a pattern needs.
    pub all: bool,
}

impl Interest {
    pub fn named(topics: impl IntoIterator<Item = Topic>) -> Self {
        Self { topics: topics.into_iter().collect(), all: false }
    }

    pub fn request(&self, auto_create: bool) -> MetadataRequest {
        let entry =
            |topic: &Topic| MetadataRequestTopic::default().with_name(Some(topic.clone().into()));
        MetadataRequest::default()
            .with_topics((!self.all).then(|| self.topics.iter().map(entry).collect()))
            .with_allow_auto_topic_creation(auto_create)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Metadata {
    pub cluster_id: Option<String>,
    pub controller: Option<NodeId>,
    pub brokers: BTreeMap<NodeId, Address>,
    /// Whether every topic was asked for, so that one that is not here does not exist.
    pub covers_all: bool,
    topics: BTreeMap<Topic, Arc<TopicInfo>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TopicInfo {
    pub id: Option<TopicId>,
    pub internal: bool,
    pub partitions: Vec<PartitionInfo>,
    /// While this is set, the rest is what was last known, kept to judge the next answer by.
    error: Option<ResponseError>,
    /// A lagging broker may still report the topic that this one replaced.
    former_id: Option<TopicId>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PartitionInfo {
    pub leader: Option<NodeId>,
    /// The highest seen, kept through spells with no leader.
    pub epoch: Option<LeaderEpoch>,
    pub online_replicas: Vec<NodeId>,
}

/// Where a partition's requests go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Leader {
    pub node: NodeId,
    pub epoch: Option<LeaderEpoch>,
}

/// News of the cluster that came in the answer to something other than Metadata.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hint {
    Broker(NodeId, Address),
    Leader(TopicPartition, Leader),
}

impl Metadata {
    /// A topic that exists and that we may see.
    pub fn topic(&self, topic: &Topic) -> Option<&TopicInfo> {
        self.topics.get(topic).map(Arc::as_ref).filter(|info| info.error.is_none())
    }

    /// Why a topic that was asked for is not there.
    pub fn topic_error(&self, topic: &Topic) -> Option<ResponseError> {
        self.topics.get(topic)?.error
    }

    /// Whether a broker has said anything of this topic, if only that it is missing.
    pub fn covers(&self, topic: &Topic) -> bool {
        self.topics.contains_key(topic)
    }

    pub fn partition_count(&self, topic: &Topic) -> Result<usize, ResponseError> {
        let missing = || self.topic_error(topic).unwrap_or(ResponseError::UnknownTopicOrPartition);
        self.topic(topic).map(|info| info.partitions.len()).ok_or_else(missing)
    }

    /// How many partitions exist, which for a missing topic is 0. `None` if we cannot tell: a topic
    /// that is hidden from us may be of any size.
    pub fn existing_partitions(&self, topic: &Topic) -> Option<usize> {
        let hidden = self.topic_error(topic) == Some(ResponseError::TopicAuthorizationFailed);
        (self.covers(topic) && !hidden).then(|| self.partition_count(topic).unwrap_or(0))
    }

    /// Whether the topic that had this id has given way to another of its name.
    pub fn has_replaced(&self, topic: &Topic, id: Option<TopicId>) -> bool {
        let current = self.topic(topic).and_then(|info| info.id);
        current.zip(id).is_some_and(|(current, former)| current != former)
    }

    pub fn topics(&self) -> impl Iterator<Item = (&Topic, &TopicInfo)> {
        let present = self.topics.iter().filter(|(_, info)| info.error.is_none());
        present.map(|(topic, info)| (topic, info.as_ref()))
    }

    pub fn partition(&self, partition: &TopicPartition) -> Option<&PartitionInfo> {
        self.topic(&partition.topic)?.partitions.get(usize::try_from(partition.partition).ok()?)
    }

    pub fn leader(&self, partition: &TopicPartition) -> Option<Leader> {
        let info = self.partition(partition)?;
        let node = info.leader.filter(|node| self.brokers.contains_key(node))?;
        Some(Leader { node, epoch: info.epoch })
    }

    /// Whether a broker has ever reported this topic as existing.
    pub fn has_seen(&self, topic: &Topic) -> bool {
        self.topics.get(topic).is_some_and(|info| !info.partitions.is_empty())
    }

    /// The id that a topic has, or had before it went missing.
    pub fn last_id(&self, topic: &Topic) -> Option<TopicId> {
        self.topics.get(topic)?.id
    }

    /// Whether each named topic exists, with a leader for every partition.
    pub fn satisfies(&self, interest: &Interest) -> bool {
        interest.topics.iter().all(|topic| self.topic(topic).is_some())
            && self.leaderless(interest).next().is_none()
    }

    /// The partitions of the named topics that have no leader.
    pub fn leaderless(&self, interest: &Interest) -> impl Iterator<Item = TopicPartition> {
        interest.topics.iter().flat_map(|topic| {
            let partitions = self.topic(topic).into_iter().flat_map(|info| &info.partitions);
            let leaderless = partitions.zip(0..).filter(|(info, _)| info.leader.is_none());
            leaderless.map(|(_, number)| topic.partition(number))
        })
    }

    /// Takes in the response to `interest`'s request, and forgets all other topics.
    pub fn update(
        &mut self,
        interest: &Interest,
        response: &MetadataResponse,
        version: i16,
    ) -> Result<()> {
        wire::check(response.error_code)?;
        if response.brokers.is_empty() {
            return Err(ResponseError::BrokerNotAvailable.into());
        }
        self.check_cluster(response.cluster_id.as_deref())?;
        self.controller = Some(response.controller_id.0).filter(|&node| node >= 0);
        self.brokers = (response.brokers.iter())
            .filter_map(|it| Some((it.node_id.0, Address::from_wire(&it.host, it.port)?)))
            .collect();

        self.covers_all = interest.all;
        let mut known = std::mem::take(&mut self.topics);
        for answer in &response.topics {
            let Some(topic) = answer.name.as_ref().map(Topic::from) else { continue };
            let mut info = known.remove(&topic).unwrap_or_default();
            Arc::make_mut(&mut info).update(answer, version);
            self.topics.insert(topic, info);
        }
        // An answer for all topics leaves the missing ones out.
        for topic in &interest.topics {
            self.topics.entry(topic.clone()).or_insert_with(|| {
                let mut info = known.remove(topic).unwrap_or_default();
                Arc::make_mut(&mut info).error = Some(ResponseError::UnknownTopicOrPartition);
                info
            });
        }
        Ok(())
    }

    pub fn apply(&mut self, hint: Hint) {
        match hint {
            Hint::Broker(node, address) => drop(self.brokers.insert(node, address)),
            Hint::Leader(partition, leader) => {
                let newer = self.partition(&partition).is_some_and(|it| leader.epoch > it.epoch);
                if let Some(topic) = self.topics.get_mut(&partition.topic).filter(|_| newer) {
                    let info = &mut Arc::make_mut(topic).partitions[partition.partition as usize];
                    (info.leader, info.epoch) = (Some(leader.node), leader.epoch);
                }
            }
        }
    }

    fn check_cluster(&mut self, id: Option<&str>) -> Result<()> {
        let Some(id) = id else { return Ok(()) };
        let known = self.cluster_id.get_or_insert_with(|| id.to_owned());
        if known == id {
            return Ok(());
        }
        let message = format!("the servers now belong to cluster {id}, not to cluster {known}");
        Err(Error::new(Reason::ClusterChanged, message))
    }
}

impl TopicInfo {
    fn update(&mut self, answer: &MetadataResponseTopic, version: i16) {
        let id = Some(answer.topic_id).filter(|id| !id.is_nil());
        if id.is_some() && id == self.former_id {
            return;
        }
        let was_missing = self.error == Some(ResponseError::UnknownTopicOrPartition);
        self.error = wire::check(answer.error_code).err();
        if answer.partitions.is_empty() {
            self.error.get_or_insert(ResponseError::LeaderNotAvailable);
        }
        if self.error.is_some() {
            return;
        }
        // Without ids, having been missing is the only sign that the epochs have started over.
        let recreated = match (self.id, id) {
            (Some(old), Some(new)) => old != new,
            (None, None) => was_missing,
            _ => false,
        };
        if recreated {
            self.former_id = self.id;
            self.partitions.clear();
        }
        self.id = id.or(self.id);
        self.internal = answer.is_internal;

        let count = self.partitions.len().max(answer.partitions.len());
        self.partitions.resize(count, PartitionInfo::default());
        for answer in &answer.partitions {
            let Some(known) = self.partitions.get_mut(answer.partition_index as usize) else {
                continue;
            };
            let epoch = LeaderEpoch::from_wire(answer.leader_epoch)
                .filter(|_| version >= FIRST_VERSION_WITH_TRUE_EPOCHS);
            if epoch.is_some() && epoch < known.epoch {
                continue;
            }
            let replicas = answer.replica_nodes.iter();
            let online = replicas.filter(|node| !answer.offline_replicas.contains(node));
            *known = PartitionInfo {
                leader: Some(answer.leader_id.0).filter(|&node| node >= 0),
                epoch: epoch.or(known.epoch),
                online_replicas: online.map(|node| node.0).collect(),
            };
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::testing::{TOPIC, interest, response, update};

    fn leaders(metadata: &Metadata) -> Vec<(NodeId, i32)> {
        let partitions = metadata.topic(&TOPIC.into()).unwrap().partitions.iter();
        partitions.map(|it| (it.leader.unwrap_or(-1), LeaderEpoch::to_wire(it.epoch))).collect()
    }

    #[test]
    fn a_lagging_broker_neither_moves_a_leader_back_nor_removes_a_partition() {
        let mut metadata = Metadata::default();
        update(&mut metadata, 1, &[(1, 5), (2, 5), (2, 0)]);
        update(&mut metadata, 1, &[(2, 4), (1, 6)]);
        assert_eq!(leaders(&metadata), [(1, 5), (1, 6), (2, 0)]);
    }

    #[test]
    fn a_recreated_topic_starts_over_and_the_old_one_never_returns() {
        let mut metadata = Metadata::default();
        update(&mut metadata, 1, &[(1, 5), (2, 5)]);
        update(&mut metadata, 2, &[(2, 0)]);
        update(&mut metadata, 1, &[(1, 5), (2, 5)]);
        assert_eq!(leaders(&metadata), [(2, 0)]);
    }

    #[test]
    fn a_hint_counts_only_with_a_higher_epoch() {
        let mut metadata = Metadata::default();
        update(&mut metadata, 1, &[(1, 5), (1, 5)]);
        for (partition, epoch) in [(0, 5), (1, 6), (9, 6)] {
            let leader = Leader { node: 2, epoch: Some(LeaderEpoch(epoch)) };
            metadata.apply(Hint::Leader(TopicPartition::new(TOPIC, partition), leader));
        }
        assert_eq!(leaders(&metadata), [(1, 5), (2, 6)]);
    }

    #[test]
    fn epochs_from_old_brokers_are_not_trusted() {
        let mut metadata = Metadata::default();
        metadata.update(&interest(), &response(0, &[(1, 5)]), 8).unwrap();
        assert_eq!(leaders(&metadata), [(1, -1)]);
    }

    #[test]
    fn another_cluster_at_the_same_address_is_an_error() {
        let mut metadata = Metadata::default();
        update(&mut metadata, 1, &[(1, 0)]);
        let other = response(1, &[(1, 0)]).with_cluster_id(Some(wire::text("two")));
        assert_eq!(
            metadata.update(&interest(), &other, 13).unwrap_err().reason,
            Reason::ClusterChanged
        );
    }
}
