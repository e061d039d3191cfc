//! Lists, describes, creates, grows and deletes topics.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use kafka_core::cluster::{Interest, Metadata, OffsetQuery};
use kafka_core::wire::text;
use kafka_core::{Error, Reason, Result, Topic};
use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::delete_topics_request::DeleteTopicState;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreateTopicsRequest, DeleteTopicsRequest, DescribeConfigsRequest,
};
use tokio::time::timeout;

use super::call::{Call, read_metadata, verdict};

const TOPIC_RESOURCE: i8 = 2;
const DEFAULT_SOURCE: i8 = 5;

/// How long a change waits for a broker that may never show it: one that is dead but still listed,
/// or any broker once a client has created a deleted topic again.
const STRAGGLER_WAIT: Duration = Duration::from_secs(5);

/// `None` leaves the choice to the broker.
#[derive(Clone, Debug)]
pub struct NewTopic {
    pub partitions: Option<i32>,
    pub replication_factor: Option<i16>,
    pub configs: Vec<(String, String)>,
}

#[derive(Clone, Debug)]
pub struct Setting {
    pub name: String,
    pub value: Option<String>,
    pub is_default: bool,
}

impl Call {
    /// Without the internal ones.
    pub async fn list_topics(&self) -> Result<Vec<Topic>> {
        let all = Interest { all: true, ..Interest::default() };
        let metadata = self.retry(|| self.metadata(&all)).await?;
        Ok(metadata.topics().filter(|(_, it)| !it.internal).map(|(it, _)| it.clone()).collect())
    }

    pub async fn partition_counts(&self, topics: Vec<Topic>) -> Result<BTreeMap<Topic, usize>> {
        let attempt = |topics| async move {
            let interest = Interest::named(topics);
            let metadata = self.metadata(&interest).await?;
            let count =
                |it: &Topic| (it.clone(), metadata.partition_count(it).map_err(Error::from));
            Ok(interest.topics.iter().map(count).collect())
        };
        self.retry_each(topics, attempt).await
    }

    pub async fn topic_configs(&self, topics: Vec<Topic>) -> Result<BTreeMap<Topic, Vec<Setting>>> {
        let attempt = |topics| async move {
            let resources = Vec::from_iter(topics).into_iter().map(|topic: Topic| {
                DescribeConfigsResource::default()
                    .with_resource_type(TOPIC_RESOURCE)
                    .with_resource_name(text(topic.as_str()))
                    .with_configuration_keys(None)
            });
            let request = DescribeConfigsRequest::default().with_resources(resources.collect());
            let (response, _) = self.cluster.call_any(|_| request.clone()).await?;
            let results = response.results.iter().map(|result| {
                let settings = result.configs.iter().map(|it| Setting {
                    name: it.name.to_string(),
                    value: it.value.as_deref().map(str::to_owned),
                    is_default: it.config_source == DEFAULT_SOURCE,
                });
                let verdict = verdict(result.error_code, result.error_message.as_deref());
                (result.resource_name.as_str().into(), verdict.map(|()| settings.collect()))
            });
            Ok(results.collect())
        };
        self.retry_each(topics, attempt).await
    }

    /// Returns once the topics can be used.
    pub async fn create_topics(&self, topics: BTreeMap<Topic, NewTopic>) -> Result<()> {
        let entry = |name: Topic| {
            let NewTopic { partitions, replication_factor, configs } = &topics[&name];
            let configs = configs.iter().map(|(name, value)| {
                CreatableTopicConfig::default().with_name(text(name)).with_value(Some(text(value)))
            });
            CreatableTopic::default()
                .with_name(name.into())
                .with_num_partitions(partitions.unwrap_or(-1))
                .with_replication_factor(replication_factor.unwrap_or(-1))
                .with_configs(configs.collect())
        };
        let attempt = |names| async move {
            let entries = Vec::from_iter(names).into_iter().map(entry).collect();
            let request = CreateTopicsRequest::default().with_topics(entries);
            let response = self.ask_controller(|_, limit| request.with_timeout_ms(limit)).await?;
            let results = response.topics.iter();
            Ok(results
                .map(|it| ((&it.name).into(), verdict(it.error_code, it.error_message.as_deref())))
                .collect())
        };
        self.retry_each(Vec::from_iter(topics.keys().cloned()), attempt).await?;
        let counts = topics.into_iter().map(|(name, it)| (name, it.partitions.unwrap_or(1)));
        self.await_usable(&BTreeMap::from_iter(counts)).await
    }

    /// Grows each topic to its count, and returns once the new partitions can be used.
    pub async fn create_partitions(&self, counts: BTreeMap<Topic, i32>) -> Result<()> {
        let entry = |name: Topic| {
            let entry = CreatePartitionsTopic::default().with_count(counts[&name]);
            entry.with_name(name.into()).with_assignments(None)
        };
        let attempt = |names| async move {
            let entries = Vec::from_iter(names).into_iter().map(entry).collect();
            let request = CreatePartitionsRequest::default().with_topics(entries);
            let response = self.ask_controller(|_, limit| request.with_timeout_ms(limit)).await?;
            let results = response.results.iter();
            Ok(results
                .map(|it| ((&it.name).into(), verdict(it.error_code, it.error_message.as_deref())))
                .collect())
        };
        self.retry_each(Vec::from_iter(counts.keys().cloned()), attempt).await?;
        self.await_usable(&counts).await
    }

    /// Returns once the brokers have stopped listing the topics.
    pub async fn delete_topics(&self, topics: Vec<Topic>) -> Result<()> {
        let attempt = |names| async move {
            let names = Vec::from_iter(names).into_iter().map(Topic::into);
            let state = |name| DeleteTopicState::default().with_name(Some(name));
            let build = |version, limit| {
                let request = DeleteTopicsRequest::default().with_timeout_ms(limit);
                match version {
                    ..6 => request.with_topic_names(names.collect()),
                    _ => request.with_topics(names.map(state).collect()),
                }
            };
            let response = self.ask_controller(build).await?;
            let results = response.responses.iter().filter_map(|it| {
                Some((
                    it.name.as_ref()?.into(),
                    verdict(it.error_code, it.error_message.as_deref()),
                ))
            });
            Ok(results.collect())
        };
        self.retry_each(topics.clone(), attempt).await?;
        let interest = Interest::named(topics);
        let gone = |metadata: &Metadata| metadata.topics().next().is_none();
        let _ = timeout(STRAGGLER_WAIT, self.await_everywhere(&interest, gone)).await;
        Ok(())
    }

    /// Waits until all brokers know of at least so many partitions, and their leaders serve them.
    async fn await_usable(&self, counts: &BTreeMap<Topic, i32>) -> Result<()> {
        let interest = Interest::named(counts.keys().cloned());
        let known = |metadata: &Metadata| {
            // A user who may create a topic but not see it has nothing to wait for.
            counts.iter().all(|(topic, &count)| match metadata.partition_count(topic) {
                Ok(known) => known >= count as usize,
                Err(code) => code == TopicAuthorizationFailed,
            })
        };
        let metadata = self.await_everywhere(&interest, known).await?;
        let mut queries = BTreeMap::new();
        for (topic, info) in metadata.topics() {
            let partitions = (0..info.partitions.len() as i32).map(|it| topic.partition(it));
            queries.extend(partitions.map(|partition| (partition, OffsetQuery::Latest)));
        }
        self.list_offsets(queries).await.map(drop)
    }

    /// Waits until `done` holds for the metadata of every broker that answers.
    async fn await_everywhere(
        &self,
        interest: &Interest,
        done: impl Fn(&Metadata) -> bool + Sync,
    ) -> Result<Metadata> {
        let ask = |node| async move {
            let link = self.cluster.link(node);
            let answer = timeout(STRAGGLER_WAIT, link.call(|_| interest.request(false))).await;
            read_metadata(interest, answer.ok()?.ok()?).ok()
        };
        let attempt = || async {
            let metadata = self.metadata(interest).await?;
            let views = join_all(Vec::from_iter(metadata.brokers.keys().copied().map(ask))).await;
            if done(&metadata) && views.iter().flatten().all(&done) {
                return Ok(metadata);
            }
            Err(Error::new(Reason::Timeout, "the change was made, but not all brokers know of it"))
        };
        self.retry(attempt).await
    }
}
