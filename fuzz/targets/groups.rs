//! The subscriptions that a group's leader reads, split at `|`, and the assignment that a member does.

#![no_main]

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use kafka_core::cluster::{Interest, Metadata};
use kafka_core::config::ConsumerConfig;
use kafka_core::consumer::Subscriptions;
use kafka_core::group::{Action, Answer, Call, Event, Member, read_assignment};
use kafka_core::wire::text;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{JoinGroupResponse, MetadataResponse, SyncGroupRequest};

const ASSIGNORS: [&str; 4] = ["range", "roundrobin", "sticky", "cooperative-sticky"];

/// Those of the seeds, which `record.exs` makes.
const TOPICS: [(&str, i32); 2] = [("orders", 6), ("audit", 1)];

static CONFIG: LazyLock<Arc<ConsumerConfig>> = LazyLock::new(|| {
    let assignors = ASSIGNORS.join(",");
    let pairs = [
        ("bootstrap.servers", "localhost:9092"),
        ("group.id", "group"),
        ("partition.assignment.strategy", &assignors),
    ];
    ConsumerConfig::parse(&pairs.map(|(key, value)| (key.into(), value.into()))).unwrap().0.into()
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let _ = read_assignment(Bytes::copy_from_slice(input));
    for assignor in ASSIGNORS {
        let mut given = BTreeSet::new();
        for share in lead(assignor, input).assignments {
            for partition in read_assignment(share.assignment).unwrap() {
                let exists = |&(topic, count): &(&str, i32)| {
                    topic == partition.topic.as_str() && (0..count).contains(&partition.partition)
                };
                assert!(TOPICS.iter().any(exists), "{partition} does not exist");
                assert!(given.insert(partition), "a partition has two owners");
            }
        }
    }
});

/// What a new member sends when it is made the leader of these members.
fn lead(assignor: &str, subscriptions: &[u8]) -> SyncGroupRequest {
    let members = subscriptions.split(|&byte| byte == b'|').enumerate().map(|(id, bytes)| {
        let member = JoinGroupResponseMember::default().with_member_id(text(&id.to_string()));
        member.with_metadata(Bytes::copy_from_slice(bytes))
    });
    let joined = JoinGroupResponse::default().with_protocol_name(Some(text(assignor)));
    let joined = joined.with_generation_id(1).with_members(members.collect());

    let (now, group) = (Instant::now(), CONFIG.group.clone().unwrap());
    let mut member = Member::new(CONFIG.clone(), group, Duration::from_secs(5), now);
    member.handle(now, Event::Subscribed(Subscriptions::default(), metadata(&Interest::default())));
    member.handle(now, Event::Coordinator(Ok(0)));
    let mut actions = member.handle(now, Event::Answer(Ok(Answer::Join(joined))));
    loop {
        match actions.pop().expect("the leader never synced") {
            Action::Call(_, Call::Sync(request, _)) => return request,
            Action::Watch(it) => actions.extend(member.handle(now, Event::Metadata(metadata(&it)))),
            _ => {}
        }
    }
}

fn metadata(interest: &Interest) -> Arc<Metadata> {
    let topics = TOPICS.map(|(name, count)| {
        let partition = |it| MetadataResponsePartition::default().with_partition_index(it);
        let topic = MetadataResponseTopic::default().with_name(Some(text(name).into()));
        topic.with_partitions((0..count).map(partition).collect())
    });
    let response =
        MetadataResponse::default().with_brokers(vec![MetadataResponseBroker::default()]);
    let mut metadata = Metadata::default();
    metadata.update(interest, &response.with_topics(topics.into()), 12).unwrap();
    metadata.into()
}
