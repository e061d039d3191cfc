use std::time::Duration;

use super::coordinator::SESSION;
use super::world::World;

const SEEDS: u64 = 25;
const STRATEGY: &str = "partition.assignment.strategy";
const PROTOCOLS: [(&str, &str); 4] = [
    (STRATEGY, "range"),
    (STRATEGY, "sticky"),
    (STRATEGY, "cooperative-sticky"),
    ("group.protocol", "consumer"),
];

fn each_world(test: impl Fn(&mut World)) {
    for seed in 0..SEEDS {
        for (key, value) in PROTOCOLS {
            println!("seed {seed}, {value}");
            let mut world = World::new(seed, key, value);
            world.start();
            test(&mut world);
        }
    }
}

/// Members come, go by way of `depart`, and commit, and the topic grows, at any point of a
/// rebalance.
fn churn(world: &mut World, depart: impl Fn(&mut World, usize)) {
    for _ in 0..30 {
        let live = world.live();
        let node = *world.rng.choice(&live).unwrap();
        match world.rng.u8(..10) {
            0..4 if live.len() < 5 => world.start(),
            0..7 if live.len() > 1 => depart(world, node),
            7 => world.grow(),
            _ => world.commit(node),
        }
        let most = if world.rng.bool() { 300 } else { 5000 };
        let pause = Duration::from_millis(world.rng.u64(..most));
        world.run(pause);
    }
}

/// Once all is quiet, each partition has one owner, shares are even and nothing is uncommitted.
fn assert_settles(world: &mut World, within: Duration) {
    world.loss = 0.0;
    world.run(within);
    let revokes = world.revokes;
    world.producing = false;
    world.run(Duration::from_secs(8));
    assert_eq!(world.revokes, revokes, "the group is still rebalancing");

    let live: Vec<_> = world.live().into_iter().map(|it| &world.nodes[it]).collect();
    assert_eq!(world.coordinator.size(), live.len());
    let mut owned: Vec<_> = live.iter().flat_map(|it| it.reading.keys().copied()).collect();
    owned.sort();
    assert_eq!(owned, Vec::from_iter(0..world.partitions));
    assert!(live.iter().all(|it| it.reading.len().abs_diff(owned.len() / live.len()) <= 1));
    assert!(live.iter().all(|it| it.callers.is_empty()));
    assert_eq!(world.committed.len(), owned.len());
    assert!(world.repeats > 0 || world.committed == world.handled);
}

#[test]
fn clean_joins_and_leaves_repeat_nothing_however_events_are_delayed() {
    each_world(|world| {
        churn(world, World::stop);
        assert_settles(world, Duration::from_secs(20));
        assert_eq!((world.repeats, world.overlaps), (0, 0));
    });
}

#[test]
fn lost_requests_and_answers_repeat_nothing_while_sessions_last() {
    each_world(|world| {
        world.loss = 0.15;
        churn(world, |world, node| world.commit(node));
        assert_settles(world, SESSION * 2);
        assert_eq!((world.repeats, world.overlaps), (0, 0));
    });
}

#[test]
fn kills_and_outages_skip_nothing_and_the_group_recovers() {
    each_world(|world| {
        world.loss = 0.1;
        churn(world, |world, node| match world.rng.u8(..3) {
            0 => world.kill(node),
            1 => world.stop(node),
            _ => {
                world.nodes[node].cut_off_until = world.now + SESSION.mul_f64(world.rng.f64() * 2.0)
            }
        });
        assert_settles(world, SESSION * 4);
    });
}

#[test]
fn an_outage_costs_the_assignment_only_if_it_outlasts_the_session() {
    each_world(|world| {
        world.run(Duration::from_secs(5));
        world.nodes[0].cut_off_until = world.now + SESSION * 2 / 3;
        world.run(SESSION);
        assert_eq!((world.revokes, world.nodes[0].reading.len()), (0, 6));

        world.nodes[0].cut_off_until = world.now + SESSION * 2;
        world.run(SESSION + Duration::from_secs(1));
        assert!(world.nodes[0].reading.is_empty());
        assert_settles(world, SESSION * 2);
    });
}

#[test]
fn a_member_that_cannot_reach_its_coordinator_still_stops_in_time() {
    each_world(|world| {
        let before = Duration::from_millis(world.rng.u64(..1500));
        world.run(before);
        world.nodes[0].cut_off_until = world.now + SESSION;
        world.commit(0);
        world.stop(0);
        world.run(Duration::from_secs(4));
        assert!(world.nodes[0].member.is_none());
    });
}
