//! An even assignment that leaves as many partitions as it can where they are.

use std::cmp::{Ordering, Reverse};
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap};

use super::Demand;
use crate::group::formats::MemberSubscription;
use crate::{Topic, TopicPartition};

/// With `cooperative`, a partition that must first be released goes to nobody in this round.
pub(super) fn assign(
    members: &[&MemberSubscription],
    demands: &[Demand],
    cooperative: bool,
) -> Vec<(TopicPartition, usize)> {
    let owners = owners(members);
    let mut hands = vec![Hand::default(); members.len()];
    let mut unowned = Vec::new();
    for demand in demands {
        let mut numbers = Vec::new();
        for number in 0..demand.partitions {
            let owner = owners.get(&demand.topic.partition(number)).and_then(|it| it.member);
            match owner.filter(|&owner| members[owner].topics.contains(demand.topic)) {
                Some(owner) => hands[owner].add(Origin::Kept, demand.topic, number),
                None => numbers.push(number),
            }
        }
        unowned.push((demand, numbers));
    }

    // Topics that few can take go first, while those few still have room.
    unowned.sort_by_key(|(demand, _)| demand.subscribers.len());
    for (demand, numbers) in unowned {
        let loads = demand.subscribers.iter().map(|&it| Reverse((hands[it].load, it)));
        let mut lightest: BinaryHeap<_> = loads.collect();
        for number in numbers {
            let Some(Reverse((load, member))) = lightest.pop() else { break };
            hands[member].add(Origin::Dealt, demand.topic, number);
            lightest.push(Reverse((load + 1, member)));
        }
    }
    while level(members, &mut hands) {}

    let given = hands.iter().enumerate().flat_map(|(member, hand)| {
        let topics = hand.partitions.iter();
        topics.flat_map(move |((_, topic), all)| {
            all.iter().map(move |&it| (topic.partition(it), member))
        })
    });
    let is_free_for = |partition: &TopicPartition, member| {
        owners.get(partition).is_none_or(|owner| owner.member == Some(member))
    };
    given.filter(|(partition, member)| !cooperative || is_free_for(partition, *member)).collect()
}

struct Owner {
    generation: i32,
    /// `None` if several members claim the partition in that generation.
    member: Option<usize>,
}

fn owners<'a>(members: &[&'a MemberSubscription]) -> HashMap<&'a TopicPartition, Owner> {
    let mut owners = HashMap::<_, Owner>::new();
    for (member, MemberSubscription { claim, .. }) in members.iter().copied().enumerate() {
        for partition in &claim.partitions {
            let generation = claim.generation;
            let member = match owners.get(partition).map(|it| generation.cmp(&it.generation)) {
                None | Some(Ordering::Greater) => Some(member),
                Some(Ordering::Equal) => None,
                Some(Ordering::Less) => continue,
            };
            owners.insert(partition, Owner { generation, member });
        }
    }
    owners
}

/// In the order in which a member gives partitions away.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Origin {
    Dealt,
    Kept,
}

#[derive(Clone, Default)]
struct Hand<'a> {
    partitions: BTreeMap<(Origin, &'a Topic), Vec<i32>>,
    load: usize,
}

impl<'a> Hand<'a> {
    fn add(&mut self, origin: Origin, topic: &'a Topic, number: i32) {
        self.partitions.entry((origin, topic)).or_default().push(number);
        self.load += 1;
    }

    fn take(&mut self, wanted: &BTreeSet<Topic>) -> Option<(&'a Topic, i32)> {
        let (&key, numbers) = self.partitions.iter_mut().find(|(key, _)| wanted.contains(key.1))?;
        let number = numbers.pop()?;
        if numbers.is_empty() {
            self.partitions.remove(&key);
        }
        self.load -= 1;
        Some((key.1, number))
    }
}

/// Moves partitions from the fullest hands to the emptiest, and returns whether any moved. Each
/// move narrows a gap of two or more, so the moves come to an end.
fn level(members: &[&MemberSubscription], hands: &mut [Hand]) -> bool {
    let mut by_load: BTreeSet<_> = hands.iter().map(|hand| hand.load).zip(0..).collect();
    let mut moved = false;
    while let Some((load, giver)) = by_load.pop_last() {
        let mut takers = by_load.iter().take_while(|(less, _)| less + 1 < load);
        let found = takers.find_map(|&(less, taker): &(usize, usize)| {
            Some((less, taker, hands[giver].take(&members[taker].topics)?))
        });
        if let Some((less, taker, (topic, number))) = found {
            hands[taker].add(Origin::Dealt, topic, number);
            by_load.remove(&(less, taker));
            by_load.extend([(less + 1, taker), (load - 1, giver)]);
            moved = true;
        }
    }
    moved
}
