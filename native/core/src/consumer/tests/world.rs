//! A fetcher between in-memory logs and readers that check all they are given.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::logs::Logs;
use crate::cluster::testing::TOPIC;
use crate::config::ConsumerConfig;
use crate::consumer::*;
use crate::{Error, Offset, Reason, TopicPartition};

#[derive(Default)]
pub struct Reader {
    pub queue: Option<SharedQueue>,
    pub rung: bool,
    /// Where its next new record is due.
    pub next: Offset,
    pub unacked: BTreeSet<Offset>,
    /// What it asked to have delivered again.
    pub wanted: BTreeSet<Offset>,
    /// It takes, but never acks.
    pub blocked: bool,
}

pub struct World {
    pub rng: Rng,
    pub now: Instant,
    pub fetcher: Fetcher,
    pub logs: Logs,
    pub readers: Vec<Reader>,
    pub caught_up: bool,
    pub most_used: usize,
    pub fetched_bytes: usize,
    /// Each with the time at which it was sent.
    pub jobs: Vec<(Output, Instant)>,
    deadline: Instant,
}

pub fn name(partition: usize) -> TopicPartition {
    TopicPartition::new(TOPIC, partition as i32)
}

impl World {
    pub fn new(rng: Rng, logs: Logs, limits: Limits, max_buffered_bytes: usize) -> Self {
        let now = Instant::now();
        let (config, _) =
            ConsumerConfig::parse(&[("bootstrap.servers".into(), "a:1".into())]).unwrap();
        let (poll_duration, drain) = (Duration::from_millis(10), Duration::ZERO);
        let options = Options {
            limits,
            max_buffered_bytes,
            poll_duration,
            drain,
            stuck_after: Duration::MAX,
        };
        let mut fetcher = Fetcher::new(Arc::new(config), options, now, 0);
        fetcher.handle_metadata(logs.metadata(), now);
        fetcher.assign((0..logs.0.len()).map(|index| (name(index), Start::Policy)).collect(), now);
        fetcher.catch_up();
        let readers = logs.0.iter().map(|_| Reader::default()).collect();
        let (caught_up, most_used, fetched_bytes, jobs) = Default::default();
        let mut world = Self {
            rng,
            now,
            fetcher,
            logs,
            readers,
            caught_up,
            most_used,
            fetched_bytes,
            jobs,
            deadline: now,
        };
        world.plan();
        world
    }

    /// As in the real task, this runs only after an event or at the deadline.
    pub fn plan(&mut self) {
        self.most_used = self.most_used.max(self.fetcher.pool().used());
        self.deadline = self.fetcher.plan(self.now);
        let mut refresh = false;
        while let Some(output) = self.fetcher.poll_output() {
            match output {
                Output::Opened(name, queue) => {
                    self.readers[name.partition as usize].queue = Some(queue)
                }
                Output::Ring(name) => self.readers[name.partition as usize].rung = true,
                Output::Notify(Notification::CaughtUp) => self.caught_up = true,
                Output::RefreshMetadata => refresh = true,
                Output::Failed(error) => panic!("{error}"),
                Output::Fetch(_) | Output::Lookup(_) | Output::EpochCheck(_) | Output::Cut(_) => {
                    self.jobs.push((output, self.now));
                }
                _ => {}
            }
        }
        if refresh && self.logs.metadata() != self.fetcher.metadata {
            self.fetcher.handle_metadata(self.logs.metadata(), self.now);
            self.plan();
        }
    }

    pub fn wait(&mut self, time: Duration) {
        self.now += time;
        if self.now >= self.deadline {
            self.plan();
        }
    }

    /// Finishes any one job that is not parked. Returns whether there was one.
    pub fn finish_job(&mut self, fails: bool) -> bool {
        let parked = |(job, sent): &(Output, Instant)| {
            matches!(job, Output::Fetch(fetch)
            if !self.logs.has_news(fetch) && *sent + fetch.max_wait > self.now)
        };
        let due: Vec<_> =
            (0..self.jobs.len()).filter(|&index| !parked(&self.jobs[index])).collect();
        let Some(index) = self.rng.choice(due) else { return false };
        let link = if fails { Err(Error::new(Reason::Disconnected, "cut")) } else { Ok(()) };
        let Self { fetcher, logs, now, .. } = self;
        match self.jobs.swap_remove(index).0 {
            Output::Fetch(fetch) => {
                let before = fetcher.pool().used();
                let response = link.map(|()| logs.fetch(&fetch, fetcher.pool()));
                self.fetched_bytes += fetcher.pool().used() - before;
                fetcher.handle_fetch(fetch, response, *now);
            }
            Output::Lookup(lookup) => {
                let response = link.map(|()| logs.look_up(&lookup));
                fetcher.handle_lookup(lookup, response, *now);
            }
            Output::EpochCheck(check) => {
                let response = link.map(|()| logs.check(&check));
                fetcher.handle_epoch_check(check, response, *now);
            }
            Output::Cut(cut) => fetcher.handle_cut(cut.run(), *now),
            _ => unreachable!(),
        }
        self.plan();
        true
    }

    /// Does something to a partition's queue, as a scheduler would.
    pub fn with_queue<T>(&mut self, index: usize, act: impl FnOnce(&mut Queue) -> T) -> T {
        let queue = self.readers[index].queue.clone().unwrap();
        let mut queue = queue.lock();
        let result = act(&mut queue);
        self.readers[index].rung |= queue.poll_ring();
        let signal = queue.poll_signal();
        drop(queue);
        if signal {
            self.fetcher.handle_signal(&name(index));
            self.plan();
        }
        result
    }

    /// Takes if it was rung. Returns whether it was.
    pub fn take(&mut self, index: usize, most: usize) -> bool {
        if !std::mem::take(&mut self.readers[index].rung) {
            return false;
        }
        let now = self.now;
        let (offsets, next) = self.with_queue(index, |queue| {
            let Taken { chunk, next } = queue.take(most, usize::MAX, now);
            let records = chunk.iter().flat_map(|(chunk, _)| chunk.records());
            let checked =
                records.inspect(|it| assert_eq!(it.key.unwrap(), it.offset.to_be_bytes()));
            if next == Next::Overloaded {
                queue.listen();
            }
            (checked.map(|record| record.offset).collect::<Vec<_>>(), next)
        });
        let (reader, log) = (&mut self.readers[index], &self.logs.0[index]);
        reader.rung |= next == Next::More;
        assert!(offsets.len() <= most);
        for offset in offsets {
            let due = reader.wanted.pop_first().or(log.record_from(reader.next));
            assert_eq!(Some(offset), due, "partition {index} skipped or repeated a record");
            reader.next = reader.next.max(offset + 1);
            reader.unacked.insert(offset);
        }
        true
    }

    pub fn ack(&mut self, index: usize, offset: Offset) {
        self.readers[index].unacked.remove(&offset);
        self.readers[index].wanted.remove(&offset);
        self.with_queue(index, |queue| queue.ack(offset..=offset));
    }

    pub fn assert_commits_skip_nothing(&self) {
        for Progress { partition, position, .. } in self.fetcher.progress() {
            let index = partition.partition as usize;
            let (reader, log) = (&self.readers[index], &self.logs.0[index]);
            let open = reader.unacked.first().copied().or(log.record_from(reader.next));
            assert!(
                position.offset <= open.unwrap_or(log.end),
                "{partition} committed past {open:?}"
            );
        }
    }

    /// Runs with no faults until each reader that is not blocked has acked its whole log. Time
    /// passes only when nothing else can happen. Returns how much did.
    pub fn finish(&mut self) -> Duration {
        let started = self.now;
        loop {
            let mut busy = self.finish_job(false);
            for index in 0..self.readers.len() {
                busy |= self.take(index, usize::MAX);
                while let Some(&offset) =
                    self.readers[index].unacked.last().filter(|_| !self.readers[index].blocked)
                {
                    self.ack(index, offset);
                }
            }
            let progress = self.fetcher.progress();
            let done = |it: &Progress| {
                let index = it.partition.partition as usize;
                self.readers[index].blocked || it.position.offset == self.logs.0[index].end
            };
            if progress.len() == self.readers.len() && progress.iter().all(done) && !busy {
                return self.now - started;
            }
            if !busy {
                self.wait(Duration::from_millis(5));
            }
            assert!(self.now - started < Duration::from_secs(120), "stalled at {progress:#?}");
        }
    }
}
