//! The fetcher, and the life of a partition in it: assigned, announced, drained and given up.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::budget::Budget;
use super::partition::{Cursor, Goal, Partition, Phase};
use super::planner::Flight;
use super::session::Session;
use super::{JobId, Lane, Limits, Notification, Output, Progress, Start, Stats};
use crate::cluster::{Interest, Metadata, NodeId, OffsetQuery};
use crate::config::{ConsumerConfig, OffsetReset};
use crate::{Error, Level, Pool, Reason, Report, Result, TopicPartition};

/// An assignment is announced once its start positions are known, so that whatever is written
/// after the announcement is read. One partition with no leader holds the others up for this long.
const ANNOUNCE_WITHIN: Duration = Duration::from_secs(2);

/// The Poller's own options, as opposed to Java's keys.
#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub limits: Limits,
    pub max_buffered_bytes: usize,
    pub poll_duration: Duration,
    pub drain: Duration,
    pub stuck_after: Duration,
}

/// Reads the partitions that it is given.
///
/// Make any number of calls, then call [`Fetcher::plan`] and perform each [`Fetcher::poll_output`].
/// Plan again at the time that `plan` returns.
#[derive(Debug)]
pub struct Fetcher {
    pub(super) config: Arc<ConsumerConfig>,
    pub(super) options: Options,
    pub(super) metadata: Arc<Metadata>,
    pub(super) partitions: BTreeMap<TopicPartition, Partition>,
    pub(super) budget: Budget,
    pub(super) flights: HashMap<(NodeId, Lane), Flight>,
    pub(super) sessions: HashMap<NodeId, Session>,
    /// The quickest answer that each broker has given to a fetch.
    pub(super) round_trips: HashMap<NodeId, Duration>,
    pub(super) ids: JobId,
    pub(super) outputs: VecDeque<Output>,
    pub(super) next_upkeep: Instant,
    pub(super) next_sweep: Instant,
    /// No records have come since before the last upkeep.
    pub(super) idle: bool,
    /// Some record was unacked at the last upkeep.
    pub(super) awaits_acks: bool,
    announcements: VecDeque<(Vec<TopicPartition>, Instant)>,
    drains: Vec<(JobId, Vec<TopicPartition>, Instant)>,
    catching_up: bool,
    /// One moment, also as milliseconds since 1970.
    epoch: (Instant, i64),
}

impl Fetcher {
    pub fn new(
        config: Arc<ConsumerConfig>,
        options: Options,
        now: Instant,
        unix_millis: i64,
    ) -> Self {
        let pool = Pool::for_budget(options.max_buffered_bytes);
        Self {
            config,
            options,
            metadata: Arc::default(),
            partitions: BTreeMap::new(),
            budget: Budget::new(options.max_buffered_bytes, pool),
            flights: HashMap::new(),
            sessions: HashMap::new(),
            round_trips: HashMap::new(),
            ids: JobId::default(),
            outputs: VecDeque::new(),
            next_upkeep: now,
            next_sweep: now,
            idle: false,
            awaits_acks: false,
            announcements: VecDeque::new(),
            drains: Vec::new(),
            catching_up: false,
            epoch: (now, unix_millis),
        }
    }

    /// Where responses must be read into, to count against the budget.
    pub fn pool(&self) -> &Pool {
        self.budget.pool()
    }

    /// Decides what to do next. Returns when to plan again, if nothing happens before.
    pub fn plan(&mut self, now: Instant) -> Instant {
        self.upkeep(now);
        self.look();
        self.announce(now, false);
        self.finish_drains(now);
        if self.catching_up && self.announcements.is_empty() {
            self.catching_up = self.partitions.values().any(|partition| partition.goal.is_some());
            self.outputs
                .extend((!self.catching_up).then_some(Output::Notify(Notification::CaughtUp)));
        }
        let retry = self.plan_jobs(now);

        let announcement = self.announcements.front().map(|&(_, deadline)| deadline);
        let drain = self.drains.iter().map(|&(.., deadline)| deadline).min();
        let deadlines = [retry, announcement, drain, self.budget.deadline()];
        deadlines.into_iter().flatten().fold(self.upkeep_deadline(), Instant::min)
    }

    pub fn poll_output(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    pub fn assign(&mut self, starts: Vec<(TopicPartition, Start)>, now: Instant) {
        let mut added = Vec::new();
        for (name, start) in starts {
            if self.partitions.contains_key(&name) {
                continue;
            }
            let cursor = match self.cursor(&name, start, now) {
                Ok(cursor) => cursor,
                Err(error) => return self.outputs.push_back(Output::Failed(error)),
            };
            let mut partition = Partition::new(cursor, self.options.limits);
            if let Start::Committed(position) = start {
                partition.committed = Some(position.offset);
            }
            self.outputs.push_back(Output::Opened(name.clone(), partition.queue.clone()));
            self.partitions.insert(name.clone(), partition);
            added.push(name);
        }
        self.announcements.push_back((added, now + ANNOUNCE_WITHIN));
        self.declare_interest();
        self.handle_metadata(self.metadata.clone(), now);
    }

    /// Announces when all that the present partitions hold is acked.
    pub fn catch_up(&mut self) {
        self.catching_up = true;
        self.partitions.values_mut().for_each(|partition| partition.goal = Some(Goal::End));
    }

    /// Stops delivery, and gives the records that are out at most `limit` to be acked.
    pub fn drain(
        &mut self,
        mut names: Vec<TopicPartition>,
        limit: Duration,
        now: Instant,
    ) -> JobId {
        self.announce(now, true);
        names.retain(|name| self.partitions.contains_key(name));
        self.each(&names, |partition| {
            partition.phase = Phase::Draining { released: false };
            partition.queue.lock().stop();
            partition.reread_from(partition.cursor);
        });
        if !self.options.drain.is_zero() && !names.is_empty() {
            self.outputs.push_back(Output::Notify(Notification::Revoking(names.clone())));
        }
        let id = self.ids.next();
        self.drains.push((id, names, now + limit.min(self.options.drain)));
        id
    }

    /// Ends the wait for these partitions' acks.
    pub fn release(&mut self, names: &[TopicPartition]) {
        self.each(names, |partition| {
            if let Phase::Draining { released } = &mut partition.phase {
                *released = true;
            }
        });
    }

    pub fn unassign(&mut self, mut names: Vec<TopicPartition>, now: Instant) {
        self.announce(now, true);
        names
            .retain(|name| self.partitions.remove(name).map(|it| it.queue.lock().stop()).is_some());
        if !names.is_empty() {
            self.outputs.extend(names.iter().cloned().map(Output::Closed));
            self.outputs.push_back(Output::Notify(Notification::Unassigned(names)));
            self.declare_interest();
        }
    }

    /// Acts on the partitions that we have, and fails if there are others.
    pub fn set_paused(&mut self, names: &[TopicPartition], paused: bool) -> Result<()> {
        self.each(names, |partition| {
            partition.paused = paused;
            partition.queue.lock().set_paused(paused);
        });
        let foreign = names.iter().find(|name| !self.partitions.contains_key(name));
        foreign.map_or(Ok(()), |name| Err(not_assigned(name)))
    }

    pub fn seek(&mut self, name: &TopicPartition, start: Start, now: Instant) -> Result<()> {
        self.partitions
            .get(name)
            .filter(|it| !it.is_draining())
            .ok_or_else(|| not_assigned(name))?;
        self.restart(name, self.cursor(name, start, now)?);
        Ok(())
    }

    /// Notes that a partition's queue has signalled.
    pub fn handle_signal(&mut self, name: &TopicPartition) {
        self.each(std::slice::from_ref(name), |_| ());
    }

    pub fn handle_metadata(&mut self, metadata: Arc<Metadata>, now: Instant) {
        let mut recreated = Vec::new();
        for (name, partition) in &mut self.partitions {
            partition.follow(metadata.leader(name));
            if metadata.has_replaced(&name.topic, partition.topic_id) {
                recreated.push(name.clone());
            }
            let id = metadata.topic(&name.topic).and_then(|topic| topic.id);
            partition.topic_id = id.or(partition.topic_id);
        }
        self.metadata = metadata;
        for name in recreated {
            let error =
                Error::new(Reason::TopicRecreated, "the topic was deleted and created again");
            let outlook = "reading the new one as auto.offset.reset says";
            self.report(Report::trouble(Level::Warning, error.at(&name, None), outlook));
            match self.cursor(&name, Start::Policy, now) {
                Ok(cursor) => self.restart(&name, cursor),
                Err(error) => return self.outputs.push_back(Output::Failed(error)),
            }
            self.each(&[name], |partition| {
                partition.forget_end();
                partition.committed = None;
            });
        }
    }

    pub fn progress(&self) -> Vec<Progress> {
        let progress = self.partitions.iter().filter_map(|(name, partition)| {
            let position = partition.queue.lock().ledger().committable()?;
            let Partition { topic_id, committed, .. } = *partition;
            Some(Progress { partition: name.clone(), topic_id, position, committed })
        });
        progress.collect()
    }

    pub fn committed(&mut self, commits: &[Progress]) {
        for commit in commits {
            let partition = self.partitions.get_mut(&commit.partition);
            if let Some(partition) = partition.filter(|it| it.topic_id == commit.topic_id) {
                partition.committed = Some(commit.position.offset);
            }
        }
    }

    /// Covers the partitions that the owner has been told of.
    pub fn stats(&self) -> Vec<Stats> {
        let announced = self.partitions.iter().filter(|(_, it)| it.phase != Phase::Unannounced);
        let stats = announced.map(|(name, partition)| {
            let queue = partition.queue.lock();
            Stats {
                partition: name.clone(),
                position: queue.ledger().frontier().map(|position| position.offset),
                committed: partition.committed,
                end_offset: partition.end,
                unacked: queue.ledger().unacked_records(),
                paused: queue.is_held(),
            }
        });
        stats.collect()
    }

    pub(super) fn report(&mut self, report: Report) {
        self.outputs.push_back(Output::Report(report));
    }

    pub(super) fn restart(&mut self, name: &TopicPartition, cursor: Cursor) {
        if let Some(partition) = self.partitions.get_mut(name) {
            partition.restart(cursor, self.options.limits);
            self.outputs.push_back(Output::Opened(name.clone(), partition.queue.clone()));
        }
    }

    /// What `auto.offset.reset` says, unless it says `none`.
    pub(super) fn reset_query(&self, now: Instant) -> Option<OffsetQuery> {
        let unix_millis = self.epoch.1 + (now - self.epoch.0).as_millis() as i64;
        match self.config.offset_reset {
            OffsetReset::Earliest => Some(OffsetQuery::Earliest),
            OffsetReset::Latest => Some(OffsetQuery::Latest),
            OffsetReset::ByDuration(age) => {
                Some(OffsetQuery::Timestamp(unix_millis.saturating_sub(age.as_millis() as i64)))
            }
            OffsetReset::None => None,
        }
    }

    fn cursor(&self, name: &TopicPartition, start: Start, now: Instant) -> Result<Cursor> {
        let query = match start {
            Start::Committed(position) => return Ok(Cursor::Unchecked(position)),
            Start::Offset(offset) => return Ok(Cursor::At(crate::Position::at(offset))),
            Start::Query(query) => Some(query),
            Start::Policy => self.reset_query(now),
        };
        let message = "there is no offset to start from, and auto.offset.reset is none";
        let query = query.ok_or_else(|| Error::new(Reason::NoOffset, message).at(name, None))?;
        Ok(Cursor::Lookup { query, lost: None })
    }

    pub(super) fn each(
        &mut self,
        names: &[TopicPartition],
        mut change: impl FnMut(&mut Partition),
    ) {
        for name in names {
            if let Some(partition) = self.partitions.get_mut(name) {
                change(partition);
                partition.stale = true;
            }
        }
    }

    fn declare_interest(&mut self) {
        let topics = self.partitions.keys().map(|name| name.topic.clone());
        self.outputs.push_back(Output::Interest(Interest::named(topics)));
    }

    /// `forced` announces all at once, since news of a partition must not overtake its assignment.
    fn announce(&mut self, now: Instant, forced: bool) {
        while let Some((names, deadline)) = self.announcements.front() {
            let placed = |name| self.partitions.get(name).is_none_or(|it| it.end.is_some());
            if !(forced || *deadline <= now || names.iter().all(placed)) {
                return;
            }
            let Some((names, _)) = self.announcements.pop_front() else { return };
            self.each(&names, |partition| {
                partition.phase = Phase::Flowing;
                partition.queue.lock().listen();
            });
            self.outputs.push_back(Output::Notify(Notification::Assigned(names)));
            self.look();
        }
    }

    fn finish_drains(&mut self, now: Instant) {
        let waiting = |it: &Partition| {
            it.phase == Phase::Draining { released: false } && it.status.unacked > 0
        };
        let finished = self.drains.extract_if(.., |(_, names, deadline)| {
            *deadline <= now
                || !names.iter().filter_map(|name| self.partitions.get(name)).any(waiting)
        });
        self.outputs.extend(finished.map(|(id, ..)| Output::Drained(id)));
    }
}

fn not_assigned(name: &TopicPartition) -> Error {
    Error::new(Reason::NotAssigned, "it is not assigned to this consumer").at(name, None)
}
