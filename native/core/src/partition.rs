//! Names for topics, partitions and places in their logs.

use std::collections::BTreeMap;
use std::fmt;

use kafka_protocol::messages::TopicName;
use kafka_protocol::protocol::StrBytes;

pub type Offset = i64;

/// Tells a topic from an earlier one of the same name. Brokers before 2.8 have none.
pub type TopicId = uuid::Uuid;

/// A topic's name. Cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Topic(StrBytes);

impl Topic {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn partition(&self, partition: i32) -> TopicPartition {
        TopicPartition { topic: self.clone(), partition }
    }
}

impl From<&str> for Topic {
    fn from(name: &str) -> Self {
        Self(StrBytes::from_string(name.to_owned()))
    }
}

impl From<&TopicName> for Topic {
    // Copied, because a decoded name is a slice that would keep its whole response alive.
    fn from(name: &TopicName) -> Self {
        name.as_str().into()
    }
}

impl From<Topic> for TopicName {
    fn from(topic: Topic) -> Self {
        Self(topic.0)
    }
}

impl AsRef<Topic> for Topic {
    fn as_ref(&self) -> &Topic {
        self
    }
}

impl fmt::Display for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicPartition {
    pub topic: Topic,
    pub partition: i32,
}

impl TopicPartition {
    pub fn new(topic: impl Into<Topic>, partition: i32) -> Self {
        Self { topic: topic.into(), partition }
    }
}

impl AsRef<Topic> for TopicPartition {
    fn as_ref(&self) -> &Topic {
        &self.topic
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "topic {} partition {}", self.topic, self.partition)
    }
}

/// Counts a partition's changes of leader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LeaderEpoch(pub i32);

impl LeaderEpoch {
    pub fn from_wire(epoch: i32) -> Option<Self> {
        (epoch >= 0).then_some(Self(epoch))
    }

    pub fn to_wire(epoch: Option<Self>) -> i32 {
        epoch.map_or(-1, |epoch| epoch.0)
    }
}

/// The next offset to read, with the epoch of the last batch read, which reveals truncation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub offset: Offset,
    pub epoch: Option<LeaderEpoch>,
}

impl Position {
    /// A position whose epoch is unknown.
    pub fn at(offset: Offset) -> Self {
        Self { offset, epoch: None }
    }
}

/// Nests entries under their topics, as every request that names partitions wants them.
pub fn by_topic<T>(entries: impl IntoIterator<Item = (Topic, T)>) -> BTreeMap<Topic, Vec<T>> {
    let mut topics = BTreeMap::<_, Vec<_>>::new();
    for (topic, entry) in entries {
        topics.entry(topic).or_default().push(entry);
    }
    topics
}
