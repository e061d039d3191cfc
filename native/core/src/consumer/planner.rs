//! Decides which partitions to look up, check, cut and fetch next.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use super::budget::Allowance;
use super::jobs::Rest;
use super::partition::{Cursor, Partition};
use super::session::Wanted;
use super::{Cut, EpochCheck, Fetch, Fetcher, Lane, Lookup, Output};
use crate::TopicPartition;
use crate::cluster::{NodeId, OffsetQuery};

/// A broker fills one response while we read another, and a third covers the gap between them.
const QUICK_LANES: u8 = 3;

/// Smaller responses cost the broker more for each byte, and larger ones leave the CPU's cache.
const RESPONSE_BYTES: usize = 4 << 20;

/// A distant broker's responses are larger, so that each lane can still carry this much.
const BYTES_PER_MICROSECOND: usize = 400;

/// More would only queue for the runtime's threads, ahead of heartbeats.
const MOST_CUTS: usize = 8;

/// How often the end is looked up of a partition that is too full to fetch, to keep its lag true.
const END_REFRESH: Duration = Duration::from_secs(5);

/// A fetch that has been sent.
#[derive(Debug)]
pub struct Flight {
    pub sent_at: Instant,
    pub max_wait: Duration,
    reserved: usize,
    has_backlog: bool,
    /// It is on a quick lane and has partitions that belong on the parked one.
    has_guests: bool,
}

impl Fetcher {
    /// Looks at each queue that can matter to the plan.
    pub(super) fn look(&mut self) {
        for (name, partition) in &mut self.partitions {
            let waits = partition.request.is_none() || !partition.fetched.is_empty();
            if waits || partition.stale || partition.status.bytes > 0 {
                let below = if waits || self.budget.is_tight() { self.budget.ahead() } else { 0 };
                self.outputs.extend(partition.look(below).then(|| Output::Ring(name.clone())));
            }
        }
    }

    /// Returns when the next back-off ends.
    pub(super) fn plan_jobs(&mut self, now: Instant) -> Option<Instant> {
        let reserved = self.flights.values().map(|flight| flight.reserved).sum();
        let expecting = self.flights.values().any(|flight| flight.has_backlog);
        let mut partitions: Vec<_> = self.partitions.values_mut().collect();
        let mut allowance = self.budget.open(&mut partitions, reserved, expecting, now);
        self.plan_cuts(&mut allowance);
        self.plan_questions(now);
        self.plan_fetches(&mut allowance, now);
        self.budget.close(&allowance, now);
        self.partitions.values().filter_map(|partition| partition.retry.waits_until(now)).min()
    }

    fn plan_cuts(&mut self, allowance: &mut Allowance) {
        let ahead = self.budget.ahead();
        let running = self.partitions.values().filter(|it| it.cutting.is_some()).count();
        let mut due: Vec<_> = (self.partitions.iter_mut())
            .filter(|(_, it)| {
                !it.fetched.is_empty() && it.cutting.is_none() && it.status.bytes < ahead
            })
            .collect();
        due.sort_by_key(|(_, partition)| (partition.status.bytes, partition.served));
        let allowed = due.into_iter().filter(|(_, it)| allowance.allows_cut(it.is_hungry()));
        for (name, partition) in allowed.take(MOST_CUTS.saturating_sub(running)) {
            let Some((reader, fetched_at)) = partition.fetched.pop_front() else { continue };
            let id = self.ids.next();
            partition.cutting = Some((id, reader.bytes()));
            self.outputs.push_back(Output::Cut(Box::new(Cut {
                id,
                partition: name.clone(),
                reader,
                fetched_at,
                pool: self.budget.pool().clone(),
                quota: self.budget.cut_quota(),
                chunks: Vec::new(),
                outcome: Ok(Rest::Some),
            })));
        }
    }

    /// Plans what only a leader can answer, in one request of each kind per leader.
    fn plan_questions(&mut self, now: Instant) {
        let (mut lookups, mut checks) = (BTreeMap::new(), BTreeMap::new());
        let (read_committed, timeout) =
            (self.config.read_committed, self.config.client.request_timeout);
        for (name, partition) in self.partitions.iter_mut().filter(|(_, it)| it.may_ask(now)) {
            let Some(leader) = partition.leader else { continue };
            let node = leader.node;
            let outdated = partition.asked.is_some_and(|asked| asked + END_REFRESH <= now);
            let query = match partition.cursor {
                Cursor::Lookup { query, .. } => query,
                Cursor::At(_) if outdated && partition.buffered() > 0 => OffsetQuery::Latest,
                Cursor::At(_) => continue,
                Cursor::Unchecked(position) if position.epoch.and(leader.epoch).is_none() => {
                    partition.cursor = Cursor::At(position);
                    continue;
                }
                Cursor::Unchecked(position) => {
                    let new = || EpochCheck { node, id: self.ids.next(), positions: Vec::new() };
                    let check = checks.entry(node).or_insert_with(new);
                    check.positions.push((name.clone(), leader.epoch, position));
                    partition.ask(check.id, now);
                    continue;
                }
            };
            let lookup = lookups.entry(node).or_insert_with(|| Lookup {
                node,
                id: self.ids.next(),
                queries: Vec::new(),
                read_committed,
                timeout,
            });
            lookup.queries.push((name.clone(), leader.epoch, query));
            partition.ask(lookup.id, now);
        }
        self.outputs.extend(lookups.into_values().map(Output::Lookup));
        self.outputs.extend(checks.into_values().map(Output::EpochCheck));
    }

    /// The bytes that one partition may get from one fetch of this broker.
    fn share(&self, node: NodeId) -> usize {
        let most = self.budget.share().min(self.response_bytes(node) / 2);
        most.min(self.config.max_partition_fetch_bytes as usize).max(1)
    }

    /// How much to ask of this broker in one fetch of a backlog.
    fn response_bytes(&self, node: NodeId) -> usize {
        let round_trip = self.round_trips.get(&node).map_or(0, |it| it.as_micros() as usize);
        (round_trip * BYTES_PER_MICROSECOND).min(self.budget.limit() / 8).max(RESPONSE_BYTES)
    }

    fn plan_fetches(&mut self, allowance: &mut Allowance, now: Instant) {
        let mut brokers = BTreeMap::<NodeId, Vec<Candidate>>::new();
        for (name, partition) in &self.partitions {
            let open = partition.may_ask(now) && partition.fetched.is_empty();
            if open
                && let (Some(node), Cursor::At(_)) = (partition.source(now), partition.cursor)
                && (partition.is_hungry() || allowance.allows_reading_ahead())
            {
                brokers.entry(node).or_default().push(Candidate::new(
                    name,
                    partition,
                    self.share(node),
                ));
            }
        }
        // A broker fills a response in order, and the budget is spent in order, so the longest
        // unserved must come first in both.
        let mut brokers = Vec::from_iter(brokers);
        brokers.iter_mut().for_each(|(_, all)| all.sort_by_key(|it| (!it.hungry, it.served)));
        brokers.sort_by_key(|(_, all)| (!all[0].hungry, all[0].served));
        for (node, candidates) in brokers {
            self.plan_broker(node, candidates, allowance, now);
        }
    }

    fn plan_broker(
        &mut self,
        node: NodeId,
        all: Vec<Candidate>,
        allowance: &mut Allowance,
        now: Instant,
    ) {
        let (behind, mut guests): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|it| it.expected > 0);
        if !self.flights.contains_key(&(node, Lane::Parked)) {
            let caught_up = std::mem::take(&mut guests);
            // Guests come back within `poll_duration`. Parking without them would strand them.
            if !self.flights.iter().any(|(&(at, _), flight)| at == node && flight.has_guests) {
                self.launch(node, Lane::Parked, caught_up, allowance, now);
            }
        }

        let (mut behind, response_bytes) = (behind.into_iter(), self.response_bytes(node));
        for lane in (0..QUICK_LANES).map(Lane::Quick) {
            if !self.flights.contains_key(&(node, lane)) {
                let (mut chosen, mut expected) = (Vec::new(), 0);
                while let Some(candidate) =
                    (expected < response_bytes).then(|| behind.next()).flatten()
                {
                    expected += candidate.expected;
                    chosen.push(candidate);
                }
                // Until the parked fetch returns, partitions that caught up since are polled here.
                // They may wait for `poll_duration`, so the other lanes stay free of them.
                if lane == Lane::Quick(0) {
                    chosen.append(&mut guests);
                }
                self.launch(node, lane, chosen, allowance, now);
            }
        }
    }

    fn launch(
        &mut self,
        node: NodeId,
        lane: Lane,
        candidates: Vec<Candidate>,
        allowance: &mut Allowance,
        now: Instant,
    ) {
        if candidates.is_empty() {
            return;
        }
        let config = self.config.clone();
        let share = self.share(node);
        let has_backlog = candidates.iter().any(|candidate| candidate.expected > 0);
        let most = match has_backlog {
            true => self.response_bytes(node),
            // Room is held for as long as the fetch waits, so these get little of it.
            false => self.budget.limit() / 16 / self.metadata.brokers.len().max(1),
        };
        let most = most.min(share * candidates.len()).min(config.fetch_max_bytes as usize);
        let hungry = candidates.iter().any(|candidate| candidate.hungry);
        // No reader makes room until all partitions are placed, and that takes just one batch.
        let unplaced = candidates.iter().any(|candidate| candidate.unplaced);
        let Some(max_bytes) = allowance.reserve(most, hungry).or(unplaced.then_some(1)) else {
            return;
        };

        let max_wait = match lane {
            Lane::Parked if self.idle => config.idle_fetch_wait,
            Lane::Parked => config.fetch_max_wait,
            Lane::Quick(_) if unplaced => Duration::ZERO,
            Lane::Quick(_) => self.options.poll_duration.min(config.fetch_max_wait),
        };
        let has_guests = lane != Lane::Parked && candidates.iter().any(|it| it.expected == 0);
        self.flights.insert(
            (node, lane),
            Flight { sent_at: now, max_wait, reserved: max_bytes, has_backlog, has_guests },
        );

        let id = self.ids.next();
        let partitions = candidates.into_iter().filter_map(|Candidate { name, .. }| {
            let partition = self.partitions.get_mut(&name)?;
            partition.ask(id, now);
            let wanted = Wanted {
                topic_id: partition.topic_id,
                offset: partition.position()?.offset,
                leader_epoch: partition.leader?.epoch,
                max_bytes: partition.fetch_size(share) as i32,
            };
            Some((name, wanted))
        });
        let partitions = partitions.collect();
        let session =
            (lane == Lane::Parked).then(|| self.sessions.remove(&node).unwrap_or_default());
        let fetch = Fetch { node, lane, max_wait, id, max_bytes, partitions, session, config };
        self.outputs.push_back(Output::Fetch(fetch));
    }
}

/// A partition that could be fetched now.
struct Candidate {
    name: TopicPartition,
    hungry: bool,
    served: Option<Instant>,
    /// We do not know where its log ends.
    unplaced: bool,
    /// About how many bytes it would bring. 0 if it is caught up.
    expected: usize,
}

impl Candidate {
    fn new(name: &TopicPartition, partition: &Partition, share: usize) -> Self {
        let records = partition.backlog().unwrap_or(1);
        Self {
            name: name.clone(),
            hungry: partition.is_hungry(),
            served: partition.served,
            unplaced: partition.end.is_none(),
            expected: records
                .saturating_mul(partition.record_bytes)
                .min(partition.fetch_size(share)),
        }
    }
}
