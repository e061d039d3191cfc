//! The requests whose layout depends on the version, and the reading of their responses.

use std::collections::HashMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopic, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::{
    GroupId, LeaveGroupRequest, MetadataRequest, MetadataResponse, OffsetCommitRequest,
    OffsetCommitResponse, OffsetFetchRequest, OffsetFetchResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::Outcomes;
use crate::cluster::Interest;
use crate::config::GroupConfig;
use crate::consumer::Progress;
use crate::wire::{check, text};
use crate::{LeaderEpoch, Position, Result, Topic, TopicPartition, by_topic};

/// The first version of OffsetCommit and of OffsetFetch that names topics by id.
const BY_ID: i16 = 10;

/// Who a member is to its coordinator.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub group: GroupId,
    pub member: StrBytes,
    pub instance: Option<StrBytes>,
    /// The generation, or under KIP-848 the member epoch.
    pub generation: i32,
}

impl Identity {
    pub(super) fn new(group: &GroupConfig, member: &str, generation: i32) -> Self {
        let instance = group.instance_id.as_deref().map(text);
        Self { group: text(&group.id).into(), member: text(member), instance, generation }
    }

    pub fn leave_request(&self, version: i16) -> LeaveGroupRequest {
        let request = LeaveGroupRequest::default().with_group_id(self.group.clone());
        let member = self.member.clone();
        match version {
            ..3 => request.with_member_id(member),
            _ => request.with_members(vec![MemberIdentity::default().with_member_id(member)]),
        }
    }
}

#[derive(Clone, Debug)]
pub struct Commit {
    pub identity: Identity,
    pub offsets: Vec<Progress>,
}

impl Commit {
    /// The version to send to a broker that speaks up to `highest`.
    pub fn version(&self, highest: i16) -> i16 {
        let have_ids = self.offsets.iter().all(|it| it.topic_id.is_some());
        if have_ids { highest } else { highest.min(BY_ID - 1) }
    }

    /// A commit by name would land on a topic that has replaced ours. Where that can be found
    /// out, this is the request to send first, for [`Commit::remove_replaced`].
    pub fn id_check(&self, version: i16) -> Option<MetadataRequest> {
        let with_ids = self.offsets.iter().filter(|it| it.topic_id.is_some());
        let topics = Interest::named(with_ids.map(|it| it.partition.topic.clone()));
        (version < BY_ID && !topics.topics.is_empty()).then(|| topics.request(false))
    }

    /// Takes out the offsets of replaced topics, with the verdict that a commit by id would get.
    pub fn remove_replaced(&mut self, response: &MetadataResponse) -> Outcomes<()> {
        let ids: HashMap<_, _> = (response.topics.iter())
            .filter(|it| !it.topic_id.is_nil())
            .filter_map(|it| Some((it.name.as_ref()?.as_str(), it.topic_id)))
            .collect();
        let replaced = self.offsets.extract_if(.., |it| {
            let current = ids.get(it.partition.topic.as_str());
            current.zip(it.topic_id).is_some_and(|(&current, ours)| current != ours)
        });
        replaced.map(|it| (it.partition, Err(ResponseError::UnknownTopicId))).collect()
    }

    pub fn request(&self, version: i16) -> OffsetCommitRequest {
        let offsets = self.offsets.iter().map(|it| (it.partition.topic.clone(), it));
        let topics = by_topic(offsets).into_iter().map(|(topic, offsets)| {
            let partitions = offsets.iter().map(|it| {
                OffsetCommitRequestPartition::default()
                    .with_partition_index(it.partition.partition)
                    .with_committed_offset(it.position.offset)
                    .with_committed_leader_epoch(LeaderEpoch::to_wire(it.position.epoch))
            });
            let entry = OffsetCommitRequestTopic::default().with_partitions(partitions.collect());
            match offsets[0].topic_id {
                Some(id) if version >= BY_ID => entry.with_topic_id(id),
                _ => entry.with_name(topic.into()),
            }
        });
        OffsetCommitRequest::default()
            .with_group_id(self.identity.group.clone())
            .with_member_id(self.identity.member.clone())
            .with_group_instance_id(self.identity.instance.clone())
            .with_generation_id_or_member_epoch(self.identity.generation)
            .with_topics(topics.collect())
    }

    pub fn outcomes(&self, response: &OffsetCommitResponse) -> Outcomes<()> {
        let names: HashMap<_, _> = self
            .offsets
            .iter()
            .filter_map(|it| Some((it.topic_id?, &it.partition.topic)))
            .collect();
        let outcomes = response.topics.iter().flat_map(|topic| {
            let name = names.get(&topic.topic_id).map_or((&topic.name).into(), |&it| it.clone());
            let partitions = topic.partitions.iter();
            partitions.map(move |it| (name.partition(it.partition_index), check(it.error_code)))
        });
        outcomes.collect()
    }
}

/// Asks what the group has committed. It names no member, so no change of epoch can refuse it.
#[derive(Clone, Debug)]
pub struct OffsetLookup {
    pub group: GroupId,
    /// `None` stands for all that have a commit.
    pub partitions: Option<Vec<TopicPartition>>,
    /// Whether a commit in an open transaction makes the coordinator refuse to answer for now.
    pub stable: bool,
}

impl OffsetLookup {
    /// The version to send to a broker that speaks up to `highest`.
    pub fn version(&self, highest: i16) -> i16 {
        highest.min(BY_ID - 1)
    }

    pub fn request(&self, version: i16) -> OffsetFetchRequest {
        let topics = self.partitions.as_ref().map(|partitions| {
            by_topic(partitions.iter().map(|it| (it.topic.clone(), it.partition))).into_iter()
        });
        let request =
            OffsetFetchRequest::default().with_require_stable(self.stable && version >= 7);
        if version < 8 {
            let entry = |(topic, partitions): (Topic, _)| {
                let entry = OffsetFetchRequestTopic::default().with_name(topic.into());
                entry.with_partition_indexes(partitions)
            };
            let topics = topics.map(|topics| topics.map(entry).collect());
            return request.with_group_id(self.group.clone()).with_topics(topics);
        }
        let entry = |(topic, partitions): (Topic, _)| {
            let entry = OffsetFetchRequestTopics::default().with_name(topic.into());
            entry.with_partition_indexes(partitions)
        };
        let group = OffsetFetchRequestGroup::default().with_group_id(self.group.clone());
        request.with_groups(vec![group.with_topics(topics.map(|it| it.map(entry).collect()))])
    }

    /// `None` means that nothing is committed, and never stands for an error.
    pub fn outcomes(response: &OffsetFetchResponse) -> Result<Outcomes<Option<Position>>> {
        // The two layouts have the same fields under different types.
        macro_rules! read {
            ($group:expr) => {{
                check($group.error_code)?;
                let outcomes = $group.topics.iter().flat_map(|topic| {
                    let name = Topic::from(&topic.name);
                    topic.partitions.iter().map(move |it| {
                        let epoch = LeaderEpoch::from_wire(it.committed_leader_epoch);
                        let position = Position { offset: it.committed_offset, epoch };
                        let found = (position.offset >= 0).then_some(position);
                        (name.partition(it.partition_index), check(it.error_code).map(|()| found))
                    })
                });
                Ok(outcomes.collect())
            }};
        }
        match response.groups.first() {
            Some(group) => read!(group),
            None => read!(response),
        }
    }
}
