//! What a consumer has asked to read.

use std::collections::{BTreeMap, BTreeSet};

use regex::Regex;

use super::Start;
use crate::cluster::{Interest, Metadata};
use crate::{Error, Reason, Result, Topic, TopicPartition};

#[derive(Clone, Debug)]
pub enum Subscription {
    /// One partition, or all of them. In a group only the topic counts.
    Topic { topic: Topic, partition: Option<i32>, start: Start },
    /// Every topic with a match anywhere in its name, as for `Regex.match?/2`.
    Pattern(String),
}

#[derive(Clone, Debug, Default)]
pub struct Subscriptions {
    starts: BTreeMap<Topic, BTreeMap<Option<i32>, Start>>,
    pattern: Option<Regex>,
}

impl Subscriptions {
    pub fn new(subscriptions: Vec<Subscription>) -> Result<Self> {
        let mut starts = BTreeMap::<_, BTreeMap<_, _>>::new();
        let mut patterns = Vec::new();
        for subscription in subscriptions {
            match subscription {
                Subscription::Topic { topic, partition, start } => {
                    starts.entry(topic).or_default().insert(partition, start);
                }
                Subscription::Pattern(pattern) => patterns.push(format!("(?:{pattern})")),
            }
        }
        let whole_name = format!(".*(?:{}).*", patterns.join("|"));
        let pattern = (!patterns.is_empty()).then(|| Regex::new(&whole_name)).transpose();
        let pattern = pattern.map_err(|cause| {
            let message =
                format!("a topic pattern must keep to RE2 syntax, as Kafka's do: {cause}");
            Error::new(Reason::InvalidOption, message)
        })?;
        Ok(Self { starts, pattern })
    }

    /// The topics that were given by name.
    pub fn named(&self) -> impl Iterator<Item = &Topic> {
        self.starts.keys()
    }

    /// Whether the topic was given by name.
    pub fn names(&self, topic: &Topic) -> bool {
        self.starts.contains_key(topic)
    }

    /// All the patterns as one that matches whole names, which is how a broker reads it.
    pub fn pattern(&self) -> Option<&str> {
        self.pattern.as_ref().map(Regex::as_str)
    }

    /// Whether a pattern matches the topic.
    pub fn matches(&self, topic: &Topic) -> bool {
        self.pattern.as_ref().is_some_and(|pattern| pattern.is_match(topic.as_str()))
    }

    pub fn interest(&self) -> Interest {
        Interest { topics: self.named().cloned().collect(), all: self.pattern.is_some() }
    }

    /// The named topics, whether or not they exist, and those that match a pattern.
    pub fn topics(&self, metadata: &Metadata, exclude_internal: bool) -> BTreeSet<Topic> {
        let matching = metadata
            .topics()
            .filter(|(topic, info)| !(info.internal && exclude_internal) && self.matches(topic));
        self.named().chain(matching.map(|(topic, _)| topic)).cloned().collect()
    }

    /// The partitions that were given by number.
    pub fn numbered(&self) -> impl Iterator<Item = TopicPartition> {
        self.starts.iter().flat_map(|(topic, starts)| {
            starts.keys().flatten().map(|&partition| topic.partition(partition))
        })
    }

    /// Where an anonymous consumer starts on a partition, or `None` if it does not read it.
    pub fn start(&self, TopicPartition { topic, partition }: &TopicPartition) -> Option<Start> {
        let named = self.starts.get(topic);
        let start = named.and_then(|starts| starts.get(&Some(*partition)).or(starts.get(&None)));
        start.copied().or_else(|| self.matches(topic).then_some(Start::Policy))
    }
}
