//! Commits, one at a time and each with the newest offsets, so that none overtakes another.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::mem;
use std::time::{Duration, Instant};

use kafka_protocol::ResponseError;

use super::context::Context;
use super::failures::{Attempts, explain, recover};
use super::{Action, Commit, Identity, Outcomes, Ticket};
use crate::cluster::Metadata;
use crate::consumer::Progress;
use crate::{Error, Reason, Report, Result, TopicPartition, Value};

pub struct Commits {
    interval: Duration,
    next: Instant,
    /// A commit covers the tickets that were issued before it read its offsets.
    issued: Ticket,
    covered: Ticket,
    settled: Ticket,
    step: Step,
    attempts: Attempts,
    callers: VecDeque<Caller>,
    /// Why the last try failed, if it did.
    failure: Option<Error>,
}

enum Step {
    Idle,
    Reading,
    /// Waits for a coordinator, or for a rebalance to reach a point where it takes commits.
    Ready(Vec<Progress>),
    Sent(Vec<Progress>, Instant),
}

struct Caller {
    call: Ticket,
    needs: Ticket,
    deadline: Instant,
}

impl Commits {
    pub fn new(interval: Duration, now: Instant) -> Self {
        Self {
            interval,
            next: now + interval,
            issued: Ticket::default(),
            covered: Ticket::default(),
            settled: Ticket::default(),
            step: Step::Idle,
            attempts: Attempts::default(),
            callers: VecDeque::new(),
            failure: None,
        }
    }

    /// Asks for a commit of all that is acked by now.
    pub fn request(&mut self) -> Ticket {
        self.issued.advance()
    }

    pub fn request_for(&mut self, cx: &Context, call: Ticket) {
        let (needs, deadline) = (self.request(), cx.now + cx.config.client.api_timeout);
        self.callers.push_back(Caller { call, needs, deadline });
    }

    /// Whether that commit has succeeded, or failed for good.
    pub fn is_settled(&self, ticket: Ticket) -> bool {
        self.settled >= ticket
    }

    pub fn is_idle(&self) -> bool {
        matches!(self.step, Step::Idle)
    }

    /// The error for a commit that is no longer waited for.
    pub fn overdue(&self) -> Error {
        let cause = self.failure.as_ref().map_or(String::new(), |it| format!(": {it}"));
        Error::new(Reason::Timeout, format!("a commit did not succeed in time{cause}"))
    }

    pub fn fail_callers(&mut self, cx: &mut Context, error: &Error) {
        for caller in self.callers.drain(..) {
            cx.act(Action::Reply(caller.call, Err(cx.blame(error.clone()))));
        }
    }

    /// Starts a commit if one is wanted.
    pub fn begin(&mut self, cx: &mut Context) {
        if cx.reached(self.next) {
            self.request();
            self.next = cx.now + self.interval.max(Duration::from_millis(1));
            cx.reached(self.next);
        }
        while let Some(caller) = self.callers.front().filter(|it| cx.reached(it.deadline)) {
            cx.act(Action::Reply(caller.call, Err(cx.blame(self.overdue()))));
            self.callers.pop_front();
        }
        if self.is_idle() && self.issued > self.settled && self.attempts.ready(cx) {
            (self.step, self.covered) = (Step::Reading, self.issued);
            cx.act(Action::ReadProgress);
        }
    }

    pub fn handle_progress(&mut self, mut offsets: Vec<Progress>) {
        offsets.retain(|it| it.committed != Some(it.position.offset));
        self.step = Step::Ready(offsets);
    }

    /// Sends the offsets that were read, as far as they are still ours to commit.
    pub fn send(
        &mut self,
        cx: &mut Context,
        identity: Option<Identity>,
        owned: &BTreeSet<TopicPartition>,
    ) {
        let Step::Ready(offsets) = &mut self.step else { return };
        offsets.retain(|it| owned.contains(&it.partition) && !is_replaced(it, &cx.metadata));
        if offsets.is_empty() {
            self.settle(cx, Ok(()));
        } else if let Some((node, identity)) = cx.coordinator.zip(identity) {
            cx.act(Action::Commit(node, Commit { identity, offsets: offsets.clone() }));
            self.step = Step::Sent(mem::take(offsets), cx.now);
        }
    }

    pub fn handle_outcomes(&mut self, cx: &mut Context, outcomes: Result<Outcomes<()>>) {
        let Step::Sent(offsets, sent) = mem::replace(&mut self.step, Step::Idle) else { return };
        let mut errors = Vec::from_iter(outcomes.as_ref().err().cloned());
        let mut stored = Vec::new();
        if let Ok(outcomes) = outcomes {
            use ResponseError::*;
            let outcomes: HashMap<_, _> = outcomes.into_iter().collect();
            for progress in offsets {
                match outcomes.get(&progress.partition).unwrap_or(&Err(UnknownServerError)) {
                    Ok(()) => stored.push(progress),
                    Err(UnknownTopicOrPartition | UnknownTopicId)
                        if is_gone(&progress, &cx.metadata) => {}
                    &Err(code) => errors.push(Error::from(code).at(&progress.partition, None)),
                }
            }
        }
        if !stored.is_empty() {
            let partitions = stored.iter().map(|it| it.partition.clone()).collect();
            let report = Report::new("commit").measure("duration", cx.now - sent);
            cx.report(report.with("partitions", Value::Partitions(partitions)));
            cx.act(Action::MarkCommitted(stored));
        }

        errors.dedup_by_key(|error| error.reason);
        let (passing, lasting): (Vec<_>, Vec<_>) =
            errors.into_iter().partition(|error| prepare_retry(cx, error));
        if let Some(error) = passing.into_iter().next() {
            self.failure = Some(error.clone());
            self.attempts.failed(cx, "commit", error);
        } else {
            let error = lasting.into_iter().next();
            self.settle(cx, error.map_or(Ok(()), |it| Err(explain(cx, it).about("cannot commit"))));
        }
    }

    fn settle(&mut self, cx: &mut Context, outcome: Result<()>) {
        let failure = outcome.clone().err();
        if let Some(error) = failure.clone().filter(|_| failure != self.failure) {
            cx.warn(error, "records will be repeated unless a later commit succeeds");
        }
        (self.step, self.settled, self.failure) = (Step::Idle, self.covered, failure);
        self.attempts.succeeded();
        let answered = self.callers.partition_point(|it| it.needs <= self.settled);
        for caller in self.callers.drain(..answered) {
            cx.act(Action::Reply(caller.call, outcome.clone().map_err(|it| cx.blame(it))));
        }
    }
}

/// Returns whether another try can help.
fn prepare_retry(cx: &mut Context, error: &Error) -> bool {
    use ResponseError::*;
    match error.reason {
        // The commit may only have crossed a rebalance. A heartbeat tells if we are really out.
        Reason::Broker(
            RebalanceInProgress | IllegalGeneration | UnknownMemberId | StaleMemberEpoch
            | FencedMemberEpoch | FencedInstanceId | GroupIdNotFound,
        ) => {
            cx.pulse.next = cx.now;
            true
        }
        _ => recover(cx, error).is_ok(),
    }
}

fn is_replaced(progress: &Progress, metadata: &Metadata) -> bool {
    metadata.has_replaced(&progress.partition.topic, progress.topic_id)
}

fn is_gone(progress: &Progress, metadata: &Metadata) -> bool {
    metadata.topic_error(&progress.partition.topic).is_some() || is_replaced(progress, metadata)
}
