//! The bytes in which the members of a classic group tell each other what they want and get.
//!
//! Other clients read and write them too. The broker compares a member's subscriptions byte by
//! byte, so everything is written in sorted order.

use std::collections::BTreeSet;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::{
    ConsumerProtocolAssignment, ConsumerProtocolSubscription,
    consumer_protocol_assignment as assignment, consumer_protocol_subscription as subscription,
};
use kafka_protocol::protocol::{Decodable, Encodable};

use crate::config::Assignor;
use crate::{Error, Reason, Result, Topic, TopicPartition, by_topic, wire};

/// Later versions only add fields at the end, so they are read as this one.
const VERSION: i16 = 3;

/// Partitions that a member says it has, and as of which generation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    pub partitions: BTreeSet<TopicPartition>,
    pub generation: i32,
}

impl Default for Claim {
    fn default() -> Self {
        Self { partitions: BTreeSet::new(), generation: -1 }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MemberSubscription {
    pub version: i16,
    pub topics: BTreeSet<Topic>,
    pub claim: Claim,
}

/// `owned` is what the member holds through the join, and `previous` its last assignment.
pub fn write_subscription(
    assignor: Assignor,
    topics: &BTreeSet<Topic>,
    owned: &Claim,
    previous: &Claim,
    rack: &str,
) -> Bytes {
    let (version, user_data) = match assignor {
        Assignor::Range | Assignor::RoundRobin => (VERSION, None),
        Assignor::Sticky => (VERSION, (previous.generation >= 0).then(|| write_sticky(previous))),
        Assignor::CooperativeSticky => {
            (VERSION, Some(owned.generation.to_be_bytes().to_vec().into()))
        }
        // brod reads only the first version.
        Assignor::RoundRobinV2 => (0, Some(Bytes::new())),
    };
    let partitions = nest(&owned.partitions).map(|(topic, partitions)| {
        subscription::TopicPartition::default().with_topic(topic.into()).with_partitions(partitions)
    });
    let message = ConsumerProtocolSubscription::default()
        .with_topics(topics.iter().map(|topic| wire::text(topic.as_str())).collect())
        .with_user_data(user_data)
        .with_owned_partitions(partitions.collect())
        .with_generation_id(owned.generation)
        .with_rack_id((!rack.is_empty()).then(|| wire::text(rack)));
    write(&message, version)
}

pub fn read_subscription(assignor: Assignor, bytes: Bytes) -> Result<MemberSubscription> {
    let (message, version) = read::<ConsumerProtocolSubscription>(bytes)?;
    let user_data = message.user_data.unwrap_or_default();
    let claim = if assignor == Assignor::Sticky {
        read_sticky(user_data).unwrap_or_default()
    } else {
        let owned =
            message.owned_partitions.iter().map(|it| (Topic::from(&it.topic), &it.partitions));
        // Before version 2 Java put the generation in the user data. Others put more there.
        let generation = match <[u8; 4]>::try_from(&user_data[..]) {
            Ok(bytes) if version < 2 => i32::from_be_bytes(bytes),
            _ => message.generation_id,
        };
        Claim { partitions: flatten(owned), generation }
    };
    let topics = message.topics.iter().map(|topic| topic.as_str().into()).collect();
    Ok(MemberSubscription { version, topics, claim })
}

/// `version` is that of the member's subscription.
pub fn write_assignment(partitions: &BTreeSet<TopicPartition>, version: i16) -> Bytes {
    let topics = nest(partitions).map(|(topic, partitions)| {
        assignment::TopicPartition::default().with_topic(topic.into()).with_partitions(partitions)
    });
    let message = ConsumerProtocolAssignment::default().with_assigned_partitions(topics.collect());
    write(&message, version)
}

pub fn read_assignment(bytes: Bytes) -> Result<BTreeSet<TopicPartition>> {
    // This is what the broker sends to a member that the leader left out.
    if bytes.is_empty() {
        return Ok(BTreeSet::new());
    }
    let (message, _) = read::<ConsumerProtocolAssignment>(bytes)
        .map_err(|error| error.about("the assignment from the group's leader"))?;
    Ok(flatten(message.assigned_partitions.iter().map(|it| ((&it.topic).into(), &it.partitions))))
}

fn write_sticky(claim: &Claim) -> Bytes {
    // The list is laid out as in an assignment, which has a version before it and a null after.
    let assignment = write_assignment(&claim.partitions, 0);
    let mut bytes = BytesMut::from(&assignment[2..assignment.len() - 4]);
    bytes.put_i32(claim.generation);
    bytes.freeze()
}

fn read_sticky(mut bytes: Bytes) -> Option<Claim> {
    let topics = (0..bytes.try_get_i32().ok()?)
        .map(|_| wire::decode::<assignment::TopicPartition>(&mut bytes, 0).ok())
        .collect::<Option<Vec<_>>>()?;
    let partitions = flatten(topics.iter().map(|it| ((&it.topic).into(), &it.partitions)));
    // The oldest form has no generation.
    Some(Claim { partitions, generation: bytes.try_get_i32().unwrap_or(-1) })
}

fn write(message: &impl Encodable, version: i16) -> Bytes {
    let mut bytes = BytesMut::new();
    bytes.put_i16(version);
    // Only a name of over 32 KB can fail, and bytes cut short read as no subscription.
    let _ = wire::encode(message, version, &mut bytes);
    bytes.freeze()
}

fn read<M: Decodable>(mut bytes: Bytes) -> Result<(M, i16)> {
    let version = bytes.try_get_i16().ok().filter(|&version| version >= 0);
    let version = version.ok_or_else(|| Error::new(Reason::Protocol, "it has no version"))?;
    let version = version.min(VERSION);
    Ok((wire::decode(&mut bytes, version)?, version))
}

fn nest(partitions: &BTreeSet<TopicPartition>) -> impl Iterator<Item = (Topic, Vec<i32>)> {
    by_topic(partitions.iter().map(|it| (it.topic.clone(), it.partition))).into_iter()
}

fn flatten<'a>(topics: impl Iterator<Item = (Topic, &'a Vec<i32>)>) -> BTreeSet<TopicPartition> {
    topics.flat_map(|(topic, numbers)| numbers.iter().map(move |&it| topic.partition(it))).collect()
}
