//! What the fetcher makes of each job's result.

use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::{FetchResponse, ListOffsetsResponse, OffsetForLeaderEpochResponse};

use super::jobs::{Rest, epoch_ends};
use super::partition::{Cursor, Partition};
use super::{Cut, EpochCheck, Fetch, Fetcher, JobId, Lookup, Output};
use crate::cluster::{Hint, OffsetQuery, listed_offsets};
use crate::config::OffsetReset;
use crate::records::{AbortedTransaction, ReadOptions, Reader};
use crate::wire::{self, Recovery};
use crate::{Backoff, Error, Level, Offset, Position, Reason, Report, Result};
use crate::{TopicPartition, Value};

/// Damage in transit is gone at the next fetch. Damage on disk is not, and may be costly to read.
const UNREADABLE_BACKOFF: Backoff =
    Backoff { first: Duration::from_millis(100), max: Duration::from_secs(30) };

/// How often a leader that is behind our position's epoch is given time to learn that it is one.
const STALE_LEADER_TRIES: u32 = 5;

impl Fetcher {
    pub fn handle_fetch(
        &mut self,
        mut fetch: Fetch,
        response: Result<FetchResponse>,
        now: Instant,
    ) {
        let sent_at = self.flights.remove(&(fetch.node, fetch.lane)).map_or(now, |it| it.sent_at);
        let response = response.and_then(|it| Ok(wire::check(it.error_code).map(|()| it)?));
        if let Some(mut session) = fetch.session.take() {
            session.handle(response.as_ref().map(|it| it.session_id));
            self.sessions.insert(fetch.node, session);
        }
        let names = fetch.partitions.iter().map(|(name, _)| name);
        let response = match response {
            Ok(response) => response,
            Err(error) => return self.fail_job(fetch.id, names, error, now),
        };

        let round_trip = self.round_trips.entry(fetch.node).or_insert(Duration::MAX);
        *round_trip = (now - sent_at).min(*round_trip);

        let endpoints = response.node_endpoints.iter();
        let mut hints: Vec<_> =
            endpoints.filter_map(|it| Hint::broker(it.node_id.0, &it.host, it.port)).collect();
        let throttle = Duration::from_millis(response.throttle_time_ms.max(0) as u64);
        let mut bytes = 0;
        for (name, data) in fetch.answers(response) {
            if self.claim(&name, fetch.id).is_some() {
                bytes += data.records.as_ref().map_or(0, |records| records.len());
                let leader = &data.current_leader;
                let hint = Hint::leader(&name, leader.leader_id.0, leader.leader_epoch);
                hints.extend(hint.filter(|_| data.error_code != 0));
                self.handle_partition_data(name, data, now);
            }
        }
        // A session leaves out the partitions that have no news.
        for name in names {
            if let Some(partition) = self.claim(name, fetch.id) {
                partition.recovered();
            }
        }
        self.outputs.extend((!hints.is_empty()).then_some(Output::Hints(hints)));
        if bytes > 0 || !throttle.is_zero() {
            let report = Report::new("fetch").with("broker", fetch.node).measure("bytes", bytes);
            let report = report.measure("buffered_bytes", self.pool().used());
            self.report(
                report.measure("duration", now - sent_at).measure("throttle_time", throttle),
            );
        }
    }

    pub fn handle_lookup(
        &mut self,
        lookup: Lookup,
        response: Result<ListOffsetsResponse>,
        now: Instant,
    ) {
        for (name, answer) in response.iter().flat_map(listed_offsets) {
            let Some(partition) = self.claim(&name, lookup.id) else { continue };
            match (answer, partition.cursor) {
                (Err(code), _) => self.fail(&name, code.into(), now),
                (Ok(Some(offset)), Cursor::Lookup { lost, .. }) => {
                    self.start_at(name, offset, lost)
                }
                (Ok(Some(end)), _) => partition.learn_end(end),
                // No record is that late, so only new ones qualify.
                (Ok(None), Cursor::Lookup { query: OffsetQuery::Timestamp(_), lost }) => {
                    partition.cursor = Cursor::Lookup { query: OffsetQuery::Latest, lost };
                }
                (Ok(None), _) => self.fail(&name, ResponseError::OffsetNotAvailable.into(), now),
            }
        }
        let names = lookup.queries.iter().map(|(name, ..)| name);
        self.fail_job(lookup.id, names, response.err().unwrap_or_else(unanswered), now);
    }

    pub fn handle_epoch_check(
        &mut self,
        check: EpochCheck,
        response: Result<OffsetForLeaderEpochResponse>,
        now: Instant,
    ) {
        for (name, answer) in response.iter().flat_map(epoch_ends) {
            let Some(partition) = self.claim(&name, check.id) else { continue };
            let Cursor::Unchecked(position) = partition.cursor else { continue };
            let stale = partition.leader.is_some_and(|leader| leader.epoch < position.epoch);
            match answer {
                Err(code) => self.fail(&name, code.into(), now),
                Ok(Some(end)) if end.offset >= position.offset => {
                    partition.cursor = Cursor::At(position)
                }
                Ok(Some(end)) => self.truncated(name, position.offset, end),
                Ok(None) if stale && partition.retry.failures() < STALE_LEADER_TRIES => {
                    self.fail(&name, ResponseError::FencedLeaderEpoch.into(), now);
                }
                Ok(None) => self.out_of_range(name, now),
            }
        }
        let names = check.positions.iter().map(|(name, ..)| name);
        self.fail_job(check.id, names, response.err().unwrap_or_else(unanswered), now);
    }

    pub fn handle_cut(&mut self, cut: Cut, now: Instant) {
        let Cut { id, partition: name, reader, fetched_at, chunks, outcome, .. } = cut;
        let Some(partition) = self.partitions.get_mut(&name) else { return };
        if partition.cutting.take_if(|(running, _)| *running == id).is_none() {
            return;
        }
        partition.stale = true;
        partition.queue.lock().push(chunks, fetched_at);
        let reached = reader.position();
        partition.unreadable.take_if(|offset| *offset < reached.offset);
        match outcome {
            Ok(Rest::None) => {}
            Ok(Rest::Some) => partition.fetched.push_front((reader, fetched_at)),
            Err(error) => {
                partition.reread_from(Cursor::Unchecked(reached));
                partition.retry.failed(&UNREADABLE_BACKOFF, now);
                if partition.unreadable.replace(reached.offset).is_none() {
                    let outlook =
                        "the partition stays here until it can be read or you seek past it";
                    self.report(Report::trouble(Level::Error, error, outlook));
                }
            }
        }
    }

    fn handle_partition_data(&mut self, name: TopicPartition, data: PartitionData, now: Instant) {
        let Some(partition) = self.partitions.get_mut(&name) else { return };
        let Cursor::At(position) = partition.cursor else { return };
        let from_leader = partition.replica.take_if(|_| data.error_code != 0).is_none();
        match wire::check(data.error_code) {
            Ok(()) => {}
            Err(ResponseError::OffsetOutOfRange) if from_leader => {
                return self.out_of_range(name, now);
            }
            // A follower may just be behind.
            Err(ResponseError::OffsetOutOfRange) => {
                return self.fail(&name, ResponseError::ReplicaNotAvailable.into(), now);
            }
            Err(code) => return self.fail(&name, code.into(), now),
        }

        let stable = self.config.read_committed && data.last_stable_offset >= 0;
        partition.learn_end(if stable { data.last_stable_offset } else { data.high_watermark });
        if let replica @ 0.. = data.preferred_read_replica.0 {
            if !self
                .metadata
                .partition(&name)
                .is_some_and(|it| it.online_replicas.contains(&replica))
            {
                return self.fail(&name, ResponseError::ReplicaNotAvailable.into(), now);
            }
            partition.replica = Some((replica, now + self.config.client.metadata_max_age));
            return;
        }

        partition.recovered();
        let Some(records) = data.records.filter(|records| !records.is_empty()) else { return };
        let aborted = data.aborted_transactions.into_iter().flatten().map(|it| {
            AbortedTransaction { producer_id: it.producer_id.0, first_offset: it.first_offset }
        });
        let options = ReadOptions {
            check_crcs: self.config.check_crcs,
            read_committed: self.config.read_committed,
            chunk_records: self.config.max_poll_records,
            chunk_weight: self.budget.chunk_weight(),
        };
        let reader = Reader::new(name, records, position, aborted.collect(), options);
        let offsets = reader.end().offset.saturating_sub(position.offset).max(1);
        partition.record_bytes = (reader.bytes() / offsets as usize).max(1);
        partition.largest_batch = reader.largest_batch();
        partition.cursor = Cursor::At(reader.end());
        partition.fetched.push_back((reader, now));
        partition.served = Some(now);
        partition.attached = true;
        self.idle = false;
    }

    fn start_at(&mut self, name: TopicPartition, offset: Offset, lost: Option<Offset>) {
        let cursor = Cursor::At(Position::at(offset));
        match lost {
            // Offsets that were delivered will now name other records.
            Some(lost) if offset < lost => {
                self.restart(&name, cursor);
                self.each(std::slice::from_ref(&name), Partition::forget_end);
            }
            _ => self.each(std::slice::from_ref(&name), |partition| partition.move_to(cursor)),
        }
        if let Some(lost) = lost {
            let line = format!("{name}: offset {lost} is not in the log; going on from {offset}");
            self.report(reset(&name, lost, offset, "out_of_range").log(Level::Warning, line));
        }
        self.outputs.push_back(Output::Positioned);
    }

    fn out_of_range(&mut self, name: TopicPartition, now: Instant) {
        let policy = self.reset_query(now);
        let Some(partition) = self.partitions.get_mut(&name) else { return };
        let Some(Position { offset, .. }) = partition.position() else { return };
        if partition.buffered() > 0 {
            // What was fetched before the log moved on is still to be delivered.
            return partition.retry.failed(&self.config.client.retry_backoff, now);
        }
        let rereading =
            partition.queue.lock().ledger().frontier().is_some_and(|it| it.offset > offset);
        // Losing what was to be delivered again is no reason to skip what never was.
        match if rereading { Some(OffsetQuery::Earliest) } else { policy } {
            Some(query) => partition.reread_from(Cursor::Lookup { query, lost: Some(offset) }),
            None => {
                let message = "the log does not have it, and auto.offset.reset is none";
                let error = Error::new(Reason::Broker(ResponseError::OffsetOutOfRange), message);
                self.outputs.push_back(Output::Failed(error.at(&name, Some(offset))));
            }
        }
    }

    /// The leader's log agrees with what we fetched only up to `end`.
    fn truncated(&mut self, name: TopicPartition, fetched_to: Offset, end: Position) {
        let message =
            format!("the log was truncated here, after we had read to offset {fetched_to}");
        let error = Error::new(Reason::LogTruncated, message).at(&name, Some(end.offset));
        if self.config.offset_reset == OffsetReset::None {
            return self.outputs.push_back(Output::Failed(error));
        }
        let Some(partition) = self.partitions.get_mut(&name) else { return };
        partition.forget_end();
        let queue = partition.queue.lock();
        let (delivered, acked) = (queue.ledger().frontier(), queue.ledger().committable());
        drop(queue);
        if delivered.is_some_and(|it| it.offset <= end.offset) {
            partition.evict();
        } else {
            // A new queue voids the acks that are still due, so their records must come again.
            self.restart(
                &name,
                Cursor::At(acked.filter(|it| it.offset < end.offset).unwrap_or(end)),
            );
        }
        self.report(Report::trouble(
            Level::Warning,
            error,
            "reading the records that replace them",
        ));
        self.report(reset(&name, fetched_to, end.offset, "truncated"));
        self.outputs.push_back(Output::Positioned);
    }

    /// The partition, if it still waits for this request. It then no longer does.
    fn claim(&mut self, name: &TopicPartition, id: JobId) -> Option<&mut Partition> {
        let partition = self.partitions.get_mut(name).filter(|it| it.request == Some(id))?;
        (partition.request, partition.stale) = (None, true);
        Some(partition)
    }

    /// Fails the partitions that still wait for this request. Only one of them logs it.
    fn fail_job<'a>(
        &mut self,
        id: JobId,
        names: impl Iterator<Item = &'a TopicPartition>,
        error: Error,
        now: Instant,
    ) {
        let waiting: Vec<_> =
            names.filter(|name| self.claim(name, id).is_some()).cloned().collect();
        if let Some((first, rest)) = waiting.split_first() {
            let backoff = self.config.client.retry_backoff;
            self.each(rest, |partition| partition.failed(&backoff, now));
            self.fail(first, error, now);
        }
    }

    /// No error moves a position: the partition backs off and asks again.
    fn fail(&mut self, name: &TopicPartition, error: Error, now: Instant) {
        let Some(partition) = self.partitions.get_mut(name) else { return };
        partition.failed(&self.config.client.retry_backoff, now);
        let recovery = Recovery::from(&error);
        self.outputs.extend((recovery != Recovery::Retry).then_some(Output::RefreshMetadata));

        use ResponseError::*;
        let notable = match error.reason {
            Reason::Broker(
                FetchSessionIdNotFound | InvalidFetchSessionEpoch | FetchSessionTopicIdError,
            ) => false,
            Reason::Broker(CorruptMessage) | Reason::Protocol => true,
            // The link has logged these.
            Reason::Tls | Reason::Authentication => false,
            _ => recovery == Recovery::GiveUp,
        };
        if notable && partition.trouble.replace(error.reason) != Some(error.reason) {
            let error = error.at(name, partition.position().map(|position| position.offset));
            self.report(Report::trouble(Level::Error, error, "still trying"));
        }
    }
}

fn unanswered() -> Error {
    Error::new(Reason::Protocol, "the broker's response leaves it out")
}

fn reset(name: &TopicPartition, from: Offset, to: Offset, reason: &'static str) -> Report {
    let report = Report::new("offset_reset").at(name).with("reason", Value::Atom(reason));
    report.measure("from", from).measure("to", to)
}
