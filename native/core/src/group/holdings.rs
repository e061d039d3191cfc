//! The partitions that a member has, and the steps by which they come and go.
//!
//! One leaves by being drained, committed and unassigned. One comes by having its committed offset
//! looked up. The group is told that a partition is free only after the last of those steps.

use std::collections::BTreeSet;
use std::mem;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;

use super::commits::Commits;
use super::context::Context;
use super::failures::{Attempts, recover};
use super::{Action, Identity, OffsetLookup, Outcomes, Ticket};
use crate::consumer::Start;
use crate::{Error, Level, Position, Reason, Report, Result, TopicPartition, Value, wire};

/// The part of the rebalance timeout that a drain leaves for its commit.
const TIME_TO_COMMIT: Duration = Duration::from_secs(5);

pub struct Holdings {
    pub commits: Commits,
    /// The fetcher has these.
    running: BTreeSet<TopicPartition>,
    /// These are ours, but where they start is not known yet.
    pending: BTreeSet<TopicPartition>,
    revoke: Option<Revoke>,
    rebalance: Option<Rebalance>,
    /// Changes with the holdings, which voids a drain or a lookup from before.
    round: Ticket,
    /// The round of the lookup in flight.
    lookup: Option<Ticket>,
    attempts: Attempts,
}

struct Revoke {
    partitions: Vec<TopicPartition>,
    deadline: Instant,
    /// Asked for once the partitions are drained.
    commit: Option<Ticket>,
}

struct Rebalance {
    began: Instant,
    revoked: Vec<TopicPartition>,
    /// Set once the group has decided.
    generation: Option<i32>,
}

impl Holdings {
    pub fn new(commits: Commits) -> Self {
        Self {
            commits,
            running: BTreeSet::new(),
            pending: BTreeSet::new(),
            revoke: None,
            rebalance: None,
            round: Ticket::default(),
            lookup: None,
            attempts: Attempts::default(),
        }
    }

    pub fn owned(&self) -> impl Iterator<Item = &TopicPartition> {
        self.running.union(&self.pending)
    }

    pub fn running(&self) -> &BTreeSet<TopicPartition> {
        &self.running
    }

    /// While this holds, the holdings take no new target.
    pub fn is_revoking(&self) -> bool {
        self.revoke.is_some()
    }

    /// Starts the clock of the rebalance's report, unless a revoke has.
    pub fn expect_rebalance(&mut self, cx: &Context) {
        self.rebalance(cx);
    }

    /// Gives up partitions ahead of the group's decision.
    pub fn retain(&mut self, cx: &mut Context, keep: impl Fn(&TopicPartition) -> bool) {
        let kept: BTreeSet<_> = self.owned().filter(|it| keep(it)).cloned().collect();
        if kept.len() < self.running.len() + self.pending.len() {
            self.rebalance(cx).generation = None;
            self.move_to(cx, &kept);
        }
    }

    /// Takes on the group's decision.
    pub fn accept(&mut self, cx: &mut Context, target: &BTreeSet<TopicPartition>, generation: i32) {
        self.rebalance(cx).generation = Some(generation);
        self.move_to(cx, target);
        self.ask_for_missing_metadata(cx);
    }

    /// Drops everything with no commit, since it may have other owners already.
    pub fn lose(&mut self, cx: &mut Context, cause: Error) {
        self.round.advance();
        self.pending.clear();
        (self.revoke, self.rebalance) = (None, None);
        let lost = Vec::from_iter(mem::take(&mut self.running));
        if lost.is_empty() {
            return;
        }
        let error = cause.about("this member lost its partitions");
        self.commits.fail_callers(cx, &error);
        let outlook = "joining again, and what was not committed will be repeated";
        let report = Report::trouble(Level::Warning, cx.blame(error), outlook);
        let report = Report { event: "partitions_lost", ..report };
        cx.report(report.with("partitions", Value::Partitions(lost.clone())));
        cx.act(Action::Unassign(lost));
    }

    /// Whoever assigns may know of a new partition long before our metadata is due for a refresh.
    pub fn ask_for_missing_metadata(&self, cx: &mut Context) {
        if self.owned().any(|it| cx.metadata.partition(it).is_none()) {
            cx.act(Action::RefreshMetadata);
        }
    }

    pub fn handle_drained(&mut self, round: Ticket) {
        if let Some(revoke) = self.revoke.as_mut().filter(|_| round == self.round) {
            revoke.commit.get_or_insert_with(|| self.commits.request());
        }
    }

    pub fn send_commit(&mut self, cx: &mut Context, identity: Option<Identity>) {
        self.commits.send(cx, identity, &self.running);
    }

    /// Ends a revoke whose commit is done, or whose time is up.
    pub fn finish_revoke(&mut self, cx: &mut Context) {
        let Some(revoke) = &self.revoke else { return };
        if !revoke.commit.is_some_and(|ticket| self.commits.is_settled(ticket)) {
            if !cx.reached(revoke.deadline) {
                return;
            }
            let error = self.commits.overdue();
            self.commits.fail_callers(cx, &error);
            cx.warn(error, "the revoked partitions' next owner will repeat records");
        }
        let partitions = self.revoke.take().map(|it| it.partitions).unwrap_or_default();
        for partition in &partitions {
            self.running.remove(partition);
        }
        self.rebalance(cx).revoked.extend(partitions.iter().cloned());
        cx.act(Action::Unassign(partitions));
    }

    /// Looks up where the pending partitions start.
    pub fn start(&mut self, cx: &mut Context) {
        if self.is_revoking() || cx.stopping {
            return;
        }
        if self.pending.is_empty() {
            return self.assign(cx, Vec::new());
        }
        // A commit from an earlier spell of owning a partition must end before the next spell.
        let free = self.lookup.is_none() && self.commits.is_idle();
        if let Some(node) = cx.coordinator.filter(|_| free && self.attempts.ready(cx)) {
            let partitions = Some(self.pending.iter().cloned().collect());
            let group = wire::text(&cx.group.id).into();
            self.lookup = Some(self.round);
            cx.act(Action::LookUp(node, OffsetLookup { group, partitions, stable: true }));
        }
    }

    /// A partition whose lookup failed stays pending, and does not hold up the others.
    pub fn handle_offsets(
        &mut self,
        cx: &mut Context,
        outcomes: Result<Outcomes<Option<Position>>>,
    ) -> Result<()> {
        if self.lookup.take() != Some(self.round) || cx.stopping {
            return Ok(());
        }
        let (mut starts, mut failure) = (Vec::new(), outcomes.as_ref().err().cloned());
        for (partition, outcome) in outcomes.unwrap_or_default() {
            match outcome {
                Ok(committed) if self.pending.remove(&partition) => {
                    let uncommitted = || cx.topics.start(&partition, &cx.metadata);
                    let start = committed.map_or_else(uncommitted, Start::Committed);
                    starts.push((partition, start));
                }
                Ok(_) => {}
                Err(code) => failure = Some(Error::from(code).at(&partition, None)),
            }
        }
        if !starts.is_empty() {
            self.assign(cx, starts);
        }
        if self.pending.is_empty() {
            self.attempts.succeeded();
            return Ok(());
        }
        let error = failure.unwrap_or_else(|| ResponseError::UnknownServerError.into());
        if error.reason != Reason::Broker(ResponseError::TopicAuthorizationFailed) {
            recover(cx, &error)?;
        }
        self.attempts.failed(cx, "read the committed offsets", error);
        Ok(())
    }

    fn move_to(&mut self, cx: &mut Context, target: &BTreeSet<TopicPartition>) {
        debug_assert!(!self.is_revoking());
        let round = self.round.advance();
        self.attempts.succeeded();
        self.pending = target - &self.running;
        let partitions: Vec<_> = self.running.difference(target).cloned().collect();
        if partitions.is_empty() {
            return;
        }
        // The coordinator's clock may have started a heartbeat before we heard of the rebalance.
        let timeout = cx.group.max_poll_interval;
        let allowed = timeout - cx.pulse.interval.min(timeout / 2);
        let limit = allowed - TIME_TO_COMMIT.min(allowed / 4);
        cx.act(Action::Drain(round, partitions.clone(), limit));
        self.revoke = Some(Revoke { partitions, deadline: cx.now + allowed, commit: None });
    }

    /// The owner hears of the end of each rebalance, even one that brought nothing.
    fn assign(&mut self, cx: &mut Context, mut starts: Vec<(TopicPartition, Start)>) {
        starts.sort_by(|a, b| a.0.cmp(&b.0));
        let assigned: Vec<_> = starts.iter().map(|(partition, _)| partition.clone()).collect();
        self.running.extend(assigned.iter().cloned());
        match self.rebalance.take_if(|it| it.generation.is_some()) {
            Some(Rebalance { began, revoked, generation }) => cx.report(
                Report::new("rebalance")
                    .measure("duration", cx.now - began)
                    .with("generation", generation.unwrap_or_default())
                    .with("assigned", Value::Partitions(assigned))
                    .with("revoked", Value::Partitions(revoked)),
            ),
            None if starts.is_empty() => return,
            None => {}
        }
        cx.act(Action::Assign(starts));
    }

    fn rebalance(&mut self, cx: &Context) -> &mut Rebalance {
        let began = cx.now;
        self.rebalance.get_or_insert(Rebalance { began, revoked: Vec::new(), generation: None })
    }
}
