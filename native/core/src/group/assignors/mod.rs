//! How the leader of a classic group shares out the partitions.

mod sticky;

use std::collections::{BTreeMap, BTreeSet};

use super::formats::MemberSubscription;
use crate::config::Assignor;
use crate::{Topic, TopicPartition};

/// A member, as its leader sees it.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub id: String,
    pub instance_id: Option<String>,
    pub subscription: MemberSubscription,
}

type Share = BTreeSet<TopicPartition>;

/// A topic that has partitions and subscribers.
struct Demand<'a> {
    topic: &'a Topic,
    partitions: i32,
    /// Places in the ranking of the members, ascending.
    subscribers: Vec<usize>,
}

/// The name by which all clients know an assignor.
pub fn name(assignor: Assignor) -> &'static str {
    match assignor {
        Assignor::Range => "range",
        Assignor::RoundRobin => "roundrobin",
        Assignor::Sticky => "sticky",
        Assignor::CooperativeSticky => "cooperative-sticky",
        Assignor::RoundRobinV2 => "roundrobin_v2",
    }
}

/// Each member's share, in the order of `members`. `counts` has each topic's partition count.
pub fn assign(
    assignor: Assignor,
    members: &[Candidate],
    counts: &BTreeMap<Topic, usize>,
) -> Vec<Share> {
    // Static members come first and by instance id, so their shares outlast their member ids.
    let mut ranking: Vec<_> = members.iter().enumerate().collect();
    ranking.sort_by_key(|(_, it)| (it.instance_id.is_none(), &it.instance_id, &it.id));
    let ranked: Vec<_> = ranking.iter().map(|(_, member)| &member.subscription).collect();

    let mut subscribers = BTreeMap::<_, Vec<_>>::new();
    for (place, subscription) in ranked.iter().enumerate() {
        subscription.topics.iter().for_each(|it| subscribers.entry(it).or_default().push(place));
    }
    let demands = subscribers.into_iter().filter_map(|(topic, subscribers)| {
        Some(Demand { topic, partitions: *counts.get(topic)? as i32, subscribers })
    });
    let demands: Vec<_> = demands.collect();

    let given = match assignor {
        Assignor::Range => range(&demands),
        Assignor::RoundRobin | Assignor::RoundRobinV2 => round_robin(&demands),
        Assignor::Sticky => sticky::assign(&ranked, &demands, false),
        Assignor::CooperativeSticky => sticky::assign(&ranked, &demands, true),
    };
    let mut shares = vec![Share::new(); members.len()];
    for (partition, place) in given {
        shares[ranking[place].0].insert(partition);
    }
    shares
}

/// Each topic is cut into one run of partitions for each subscriber.
fn range(demands: &[Demand]) -> Vec<(TopicPartition, usize)> {
    let mut given = Vec::new();
    for Demand { topic, partitions, subscribers } in demands {
        let (total, members) = (*partitions as usize, subscribers.len());
        let mut numbers = 0..*partitions;
        for (turn, &place) in subscribers.iter().enumerate() {
            let length = total / members + usize::from(turn < total % members);
            given.extend(numbers.by_ref().take(length).map(|it| (topic.partition(it), place)));
        }
    }
    given
}

/// All partitions are dealt out in one round, which passes over members that lack the topic.
fn round_robin(demands: &[Demand]) -> Vec<(TopicPartition, usize)> {
    let (mut given, mut next) = (Vec::new(), 0);
    for Demand { topic, partitions, subscribers } in demands {
        for number in 0..*partitions {
            let turn = subscribers.partition_point(|&place| place < next);
            let place = subscribers[turn % subscribers.len()];
            given.push((topic.partition(number), place));
            next = place + 1;
        }
    }
    given
}
