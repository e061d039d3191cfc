//! Seeded runs of the whole fetcher.

mod anonymous;
mod logs;
mod world;

use std::time::Duration;

use fastrand::Rng;

use self::logs::{Log, Logs};
use self::world::{World, name};
use super::{Lane, Limits, Output, Start};
use crate::config::Compression;

const MIB: usize = 1 << 20;
const LIMITS: Limits = Limits { records: 1000, bytes: 1_000_000 };

/// Logs of batches of 64 records, spread over two brokers.
fn logs(partitions: usize, batches: usize, value_bytes: usize, codec: Compression) -> Logs {
    let log = |index| {
        let mut log = Log::default();
        log.leader = 1 + index as i32 % 2;
        (0..batches).for_each(|_| log.append(0, 64, value_bytes, codec));
        log
    };
    Logs((0..partitions).map(log).collect())
}

/// One broker leads every partition, and each record is a batch.
fn megabyte_records(partitions: usize, records: usize) -> World {
    let mut logs = logs(partitions, 0, 0, Compression::None);
    for log in &mut logs.0 {
        log.leader = 1;
        (0..records).for_each(|_| log.append(0, 1, 1_000_000, Compression::None));
    }
    World::new(Rng::with_seed(1), logs, LIMITS, 64 * MIB)
}

#[test]
fn each_record_arrives_once_and_in_order_whatever_happens() {
    for seed in 0..60 {
        println!("seed {seed}");
        let mut rng = Rng::with_seed(seed);
        let limits = Limits { records: rng.usize(1..100), bytes: rng.usize(1..20_000) };
        let budget = rng.choice([1, 20_000, 200_000, 64 * MIB]).unwrap();
        let mut world =
            World::new(rng.fork(), logs(rng.usize(1..5), 1, 10, Compression::None), limits, budget);
        for _ in 0..600 {
            disturb(&mut world, &mut rng);
            world.assert_commits_skip_nothing();
        }
        let all: Vec<_> = (0..world.readers.len()).map(name).collect();
        world.fetcher.set_paused(&all, false).unwrap();
        world.plan();
        world.finish();
        assert!(world.caught_up);
        drop(std::mem::take(&mut world.jobs));
        assert_eq!(world.fetcher.pool().used(), 0);
    }
}

fn disturb(world: &mut World, rng: &mut Rng) {
    let (index, now) = (rng.usize(..world.readers.len()), world.now);
    let log = &mut world.logs.0[index];
    match rng.u8(..100) {
        0..30 => drop(world.finish_job(rng.u8(..10) == 0)),
        30..50 => drop(world.take(index, rng.usize(1..60))),
        50..70 => {
            for offset in world.readers[index].unacked.clone() {
                (0..rng.u8(..3)).for_each(|_| world.ack(index, offset));
            }
        }
        70..82 => world.wait(Duration::from_millis(rng.u64(..300))),
        82..92 => {
            let codec = rng.choice([Compression::None, Compression::Snappy]).unwrap();
            log.append(rng.i64(0..3), rng.usize(1..40), rng.usize(..600), codec);
        }
        92..94 => (log.leader, log.epoch) = (rng.i32(1..=2), log.epoch + 1),
        94..96 => {
            world.fetcher.set_paused(&[name(index)], rng.u8(..3) == 0).unwrap();
            world.plan();
        }
        96..99 => {
            let reader = &mut world.readers[index];
            reader.wanted = reader.unacked.clone();
            world.with_queue(index, |queue| queue.redeliver(Duration::ZERO, now));
        }
        _ => {
            let offset = rng.i64(0..=log.end);
            let late = std::mem::take(&mut world.readers[index]);
            world.readers[index].next = offset;
            world.fetcher.seek(&name(index), Start::Offset(offset), now).unwrap();
            world.plan();
            late.queue.unwrap().lock().ack(0..=i64::MAX);
        }
    }
}

#[test]
fn blocked_partitions_neither_starve_a_ready_one_nor_break_the_budget() {
    for codec in [Compression::None, Compression::Snappy] {
        let mut logs = logs(40, 30, 1000, codec);
        // Long enough to show it if the others were evicted and fetched again without end.
        (0..300).for_each(|_| logs.0[0].append(0, 64, 1000, codec));
        let mut world = World::new(Rng::with_seed(1), logs, LIMITS, 4 * MIB);
        world.readers.iter_mut().skip(1).for_each(|reader| reader.blocked = true);
        let waited = world.finish();
        assert!(waited < Duration::from_secs(1), "{codec:?} waited {waited:?}");
        assert!(world.most_used <= 5 * MIB, "{codec:?} used {}", world.most_used);
    }
}

#[test]
fn readers_that_keep_up_never_wait_and_nothing_is_fetched_twice() {
    let mut world =
        World::new(Rng::with_seed(1), logs(60, 8, 1000, Compression::None), LIMITS, 4 * MIB);
    assert_eq!(world.finish(), Duration::ZERO);
    assert!(world.fetched_bytes < 60 * 8 * 64 * 1030, "fetched {}", world.fetched_bytes);
}

#[test]
fn a_short_backlog_of_large_records_keeps_all_quick_lanes_busy() {
    let mut world = megabyte_records(12, 8);
    let mut used_all = false;
    while world.finish_job(false) {
        let quick = |job: &&(Output, _)| matches!(&job.0, Output::Fetch(fetch) if fetch.lane != Lane::Parked);
        let placed = world.fetcher.partitions.values().all(|it| it.served.is_some());
        used_all |= placed && world.jobs.iter().filter(quick).count() == 3;
    }
    assert!(used_all);
}

#[test]
fn large_batches_are_asked_for_whole() {
    let mut world = megabyte_records(10, 12);
    let mut asked = Vec::new();
    while world.finish_job(false) {
        for (job, _) in &world.jobs {
            let Output::Fetch(fetch) = job else { continue };
            let later = fetch.partitions.iter().filter(|(_, it)| (1..12).contains(&it.offset));
            asked.extend(later.map(|(_, it)| it.max_bytes));
        }
    }
    assert!(!asked.is_empty());
    assert!(asked.iter().all(|bytes| (1..50_000).contains(&(bytes % 1_000_000))), "{asked:?}");
}

#[test]
fn quiet_partitions_do_not_hold_up_a_busy_one() {
    let mut logs = logs(50, 0, 0, Compression::None);
    (0..200).for_each(|_| logs.0[0].append(0, 64, 1000, Compression::None));
    assert_eq!(World::new(Rng::with_seed(1), logs, LIMITS, 64 * MIB).finish(), Duration::ZERO);
}

#[test]
fn an_idle_consumer_keeps_one_parked_fetch_for_each_broker() {
    let mut world =
        World::new(Rng::with_seed(1), logs(10, 2, 10, Compression::None), LIMITS, 64 * MIB);
    world.finish();
    let mut fetches_within = |seconds| {
        let tick = |_| {
            world.wait(Duration::from_millis(5));
            std::iter::from_fn(|| world.finish_job(false).then_some(())).count()
        };
        (0..seconds * 200).map(tick).sum::<usize>()
    };
    fetches_within(5);
    assert_eq!(fetches_within(10), 2 * 5);
}

#[test]
fn an_idle_consumer_looks_for_stuck_acks_each_second_while_any_is_due() {
    let next_look = |blocked| {
        let mut world =
            World::new(Rng::with_seed(1), logs(1, 1, 10, Compression::None), LIMITS, 64 * MIB);
        world.readers[0].blocked = blocked;
        world.finish();
        world.wait(Duration::from_secs(5));
        world.fetcher.plan(world.now) - world.now
    };
    assert_eq!([true, false].map(next_look), [1, 3].map(Duration::from_secs));
}

#[test]
fn a_distant_broker_is_asked_for_more_at_once() {
    let largest_fetch = |delay| {
        let mut logs = logs(20, 0, 0, Compression::None);
        for log in &mut logs.0 {
            (0..32).for_each(|_| log.append(0, 64, 1000, Compression::None));
        }
        let mut world = World::new(Rng::with_seed(1), logs, LIMITS, 64 * MIB);
        let mut largest = 0;
        while !world.jobs.is_empty() && largest < 8 * MIB && world.fetched_bytes < 16 * MIB {
            world.wait(delay);
            world.finish_job(false);
            for (job, _) in &world.jobs {
                if let crate::consumer::Output::Fetch(fetch) = job {
                    largest = largest.max(fetch.max_bytes);
                }
            }
        }
        largest
    };
    assert_eq!(largest_fetch(Duration::ZERO), 4 * MIB);
    assert!(largest_fetch(Duration::from_millis(20)) > 5 * MIB);
}

#[test]
fn delivery_pauses_at_the_limit_and_resumes_at_half() {
    let mut world =
        World::new(Rng::with_seed(1), logs(1, 40, 10, Compression::None), LIMITS, 64 * MIB);
    world.readers[0].blocked = true;
    world.finish();
    assert_eq!(world.readers[0].unacked.len(), 1000);
    (0..499).for_each(|offset| world.ack(0, offset));
    assert!(!world.readers[0].rung);
    world.ack(0, 499);
    assert!(world.readers[0].rung);
}
