use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use crate::config::Assignor::{self, *};
use crate::group::assignors::{Candidate, assign};
use crate::group::formats::{Claim, MemberSubscription};
use crate::{Topic, TopicPartition};

const SEEDS: u64 = 500;

type Share = BTreeSet<TopicPartition>;

struct Group {
    counts: BTreeMap<Topic, usize>,
    members: Vec<Candidate>,
}

impl Group {
    fn new(counts: &[usize], members: usize) -> Self {
        let names = (0..).map(|number| Topic::from(format!("t{number}").as_str()));
        let mut group =
            Self { counts: names.zip(counts.iter().copied()).collect(), members: vec![] };
        (0..members).for_each(|_| group.add());
        group
    }

    /// With `alike`, all members subscribe to all topics.
    fn random(rng: &mut Rng, alike: bool) -> Self {
        let counts: Vec<_> = (0..rng.usize(1..6)).map(|_| rng.usize(0..20)).collect();
        let mut group = Self::new(&counts, rng.usize(1..9));
        for member in &mut group.members {
            member.subscription.topics.retain(|_| alike || rng.bool());
        }
        group
    }

    fn add(&mut self) {
        let topics = self.counts.keys().cloned().collect();
        let subscription = MemberSubscription { topics, ..Default::default() };
        let id = format!("m{}", self.members.len());
        self.members.push(Candidate { id, instance_id: None, subscription });
    }

    /// Claims that are stale, disputed, or of partitions that do not exist.
    fn scramble(&mut self, rng: &mut Rng) {
        for member in &mut self.members {
            let claimed = (0..rng.usize(..15))
                .map(|_| rng.choice(self.counts.keys()).unwrap().partition(rng.i32(-1..22)));
            let partitions = claimed.collect();
            member.subscription.claim = Claim { partitions, generation: rng.i32(-1..3) };
        }
    }

    fn rebalance(&mut self, assignor: Assignor) -> Vec<Share> {
        let shares = assign(assignor, &self.members, &self.counts);
        for (member, share) in self.members.iter_mut().zip(&shares) {
            member.subscription.claim = Claim { partitions: share.clone(), generation: 5 };
        }
        shares
    }

    fn is_covered_by(&self, shares: &[Share]) -> bool {
        let wanted = |topic| self.members.iter().any(|it| it.subscription.topics.contains(topic));
        let topics = self.counts.iter().filter(|(topic, _)| wanted(*topic));
        let all =
            topics.flat_map(|(topic, &count)| (0..count as i32).map(|it| topic.partition(it)));
        let mut given: Vec<_> = shares.iter().flatten().cloned().collect();
        given.sort();
        all.eq(given)
    }

    /// No partition could go to a subscriber that has at least two fewer.
    fn is_balanced_by(&self, shares: &[Share]) -> bool {
        self.members.iter().zip(shares).all(|(member, share)| {
            let mut richer = shares.iter().filter(|other| other.len() > share.len() + 1).flatten();
            !richer.any(|it| member.subscription.topics.contains(&it.topic))
        })
    }
}

fn moved(before: &[Share], after: &[Share]) -> usize {
    before.iter().zip(after).map(|(before, after)| before.difference(after).count()).sum()
}

fn numbers(shares: Vec<Share>) -> Vec<Vec<i32>> {
    shares.iter().map(|share| share.iter().map(|it| it.partition).collect()).collect()
}

#[test]
fn each_partition_goes_to_exactly_one_subscriber_in_any_order_of_members() {
    for seed in 0..SEEDS {
        for assignor in [Range, RoundRobin, RoundRobinV2, Sticky] {
            let mut rng = Rng::with_seed(seed);
            let mut group = Group::random(&mut rng, seed % 2 == 0);
            group.scramble(&mut rng);
            let shares = assign(assignor, &group.members, &group.counts);
            assert!(group.is_covered_by(&shares), "seed {seed}");
            assert!(assignor != Sticky || group.is_balanced_by(&shares), "seed {seed}");
            for (member, share) in group.members.iter().zip(&shares) {
                assert!(share.iter().all(|it| member.subscription.topics.contains(&it.topic)));
            }
            group.members.reverse();
            assert!(group.rebalance(assignor).iter().rev().eq(&shares), "seed {seed}");
        }
    }
}

#[test]
fn range_and_round_robin_deal_as_java_does_with_static_members_first() {
    let mut group = Group::new(&[5, 2], 3);
    assert_eq!(numbers(group.rebalance(Range)), [&[0, 1, 0][..], &[2, 3, 1], &[4]]);
    assert_eq!(numbers(group.rebalance(RoundRobin)), [&[0, 3, 1][..], &[1, 4], &[2, 0]]);
    group.members[2].instance_id = Some("z".into());
    assert_eq!(numbers(group.rebalance(Range)), [&[2, 3, 1][..], &[4], &[0, 1, 0]]);
}

#[test]
fn sticky_moves_no_more_than_balance_needs() {
    for seed in 0..SEEDS {
        let mut group = Group::random(&mut Rng::with_seed(seed), true);
        let first = group.rebalance(Sticky);
        assert_eq!(group.rebalance(Sticky), first, "seed {seed}");

        group.add();
        let grown = group.rebalance(Sticky);
        let fair = group.counts.values().sum::<usize>() / group.members.len();
        assert_eq!(moved(&first, &grown), fair, "seed {seed}");

        group.members.remove(0);
        assert_eq!(moved(&grown[1..], &group.rebalance(Sticky)), 0, "seed {seed}");
    }
}

#[test]
fn cooperative_never_hands_on_a_held_partition_and_settles() {
    for seed in 0..SEEDS * 4 {
        let (mut rng, alike) = (Rng::with_seed(seed), seed % 2 == 0);
        let mut group = Group::random(&mut rng, alike);
        group.scramble(&mut rng);
        for round in 1.. {
            let claims =
                Vec::from_iter(group.members.iter().map(|it| it.subscription.claim.clone()));
            let shares = group.rebalance(CooperativeSticky);
            for (own, share) in claims.iter().zip(&shares) {
                for partition in share {
                    let holders = claims.iter().filter(|it| it.partitions.contains(partition));
                    let mut rivals = holders.filter(|&it| !std::ptr::eq(it, own));
                    let held = own.partitions.contains(partition);
                    assert!(rivals.all(|it| held && it.generation < own.generation), "seed {seed}");
                }
            }
            if group.is_covered_by(&shares) {
                assert!(group.is_balanced_by(&shares), "seed {seed}");
                break;
            }
            assert!(round < if alike { 2 } else { 5 }, "seed {seed} needs over {round} rounds");
        }
    }
}

#[test]
fn a_very_large_group_is_balanced() {
    let mut group = Group::new(&[2000; 25], 1);
    group.rebalance(Sticky);
    (0..1999).for_each(|_| group.add());
    assert!(group.rebalance(Sticky).iter().all(|share| share.len() == 25));
}
