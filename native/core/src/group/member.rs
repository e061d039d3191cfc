//! One member of a group, from its first look for the coordinator to its farewell.

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::classic::Classic;
use super::commits::Commits;
use super::context::Context;
use super::failures::{Attempts, explain, recover};
use super::holdings::Holdings;
use super::kip848::{self, Kip848};
use super::protocol::{Farewell, Protocol};
use super::pulse::Pulse;
use super::topics::Topics;
use super::{Action, Answer, Call, Event, Ticket};
use crate::cluster::{Interest, Metadata, NodeId};
use crate::config::{ConsumerConfig, GroupConfig, GroupProtocol};
use crate::{Error, Reason, Result, wire};

/// From the call to stop: until the last commit is given up, and until the farewell is.
const COMMIT_LIMIT: Duration = Duration::from_millis(3000);
const STOP_LIMIT: Duration = Duration::from_millis(3800);

/// A farewell only saves the others some waiting, so it is not worth holding up a stop for long.
const FAREWELL_TRIES: u32 = 3;

/// Pass each event to [`Member::handle`] and perform the actions in order. Send [`Event::Tick`] at
/// [`Member::deadline`]. Nothing happens before the first [`Event::Subscribed`] but the search for
/// the coordinator.
pub struct Member {
    cx: Context,
    protocol: Box<dyn Protocol>,
    holdings: Holdings,
    life: Life,
    interest: Interest,
    searching: bool,
    searches: Attempts,
    call: Option<InFlight>,
    calls: Attempts,
}

#[derive(Clone, Copy)]
enum Life {
    Running,
    Committing { since: Instant, commit: Ticket },
    Leaving { since: Instant, sent: bool },
    Ended,
}

#[derive(Clone, Copy)]
struct InFlight {
    sent: Instant,
    /// The coordinator holds it until the other members have caught up.
    parked: bool,
}

impl Member {
    pub fn new(
        config: Arc<ConsumerConfig>,
        group: GroupConfig,
        commit_interval: Duration,
        now: Instant,
    ) -> Self {
        let (protocol, pulse): (Box<dyn Protocol>, _) = match group.protocol.clone() {
            GroupProtocol::Classic { session_timeout, heartbeat_interval, assignors } => (
                Box::new(Classic::new(assignors)),
                Pulse::new(heartbeat_interval, session_timeout, now),
            ),
            GroupProtocol::Consumer { remote_assignor } => (
                Box::new(Kip848::new(remote_assignor)),
                Pulse::new(kip848::INTERVAL, kip848::SESSION, now),
            ),
        };
        let cx = Context {
            config,
            group,
            now,
            metadata: Arc::default(),
            topics: Topics::default(),
            coordinator: None,
            pulse,
            stopping: false,
            actions: Vec::new(),
            deadline: Some(now),
        };
        Self {
            cx,
            protocol,
            holdings: Holdings::new(Commits::new(commit_interval, now)),
            life: Life::Running,
            interest: Interest::default(),
            searching: false,
            searches: Attempts::default(),
            call: None,
            calls: Attempts::default(),
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.cx.deadline
    }

    pub fn handle(&mut self, now: Instant, event: Event) -> Vec<Action> {
        (self.cx.now, self.cx.deadline) = (now, None);
        if !matches!(self.life, Life::Ended) {
            match self.take_in(event) {
                Ok(()) => self.advance(),
                Err(error) => self.exit(Err(explain(&self.cx, error))),
            }
        }
        mem::take(&mut self.cx.actions)
    }

    fn take_in(&mut self, event: Event) -> Result<()> {
        let Self { cx, holdings, .. } = self;
        match event {
            Event::Tick => {}
            Event::Subscribed(subscriptions, metadata) => {
                cx.topics.subscribe(subscriptions, &metadata, cx.config.exclude_internal_topics);
                self.handle_metadata(metadata);
                self.watch();
            }
            Event::Metadata(metadata) => self.handle_metadata(metadata),
            Event::Commit(call) => holdings.commits.request_for(cx, call),
            Event::Positioned => _ = holdings.commits.request(),
            Event::Stop if cx.stopping => {}
            Event::Stop => {
                cx.stopping = true;
                self.life = Life::Committing { since: cx.now, commit: holdings.commits.request() };
            }
            Event::Coordinator(found) => self.handle_coordinator(found)?,
            Event::Answer(answer) => self.handle_answer(answer)?,
            Event::Offsets(outcomes) => holdings.handle_offsets(cx, outcomes)?,
            Event::Committed(outcomes) => holdings.commits.handle_outcomes(cx, outcomes),
            Event::Left(outcome) => self.handle_left(outcome),
            Event::Progress(offsets) => holdings.commits.handle_progress(offsets),
            Event::Drained(round) => holdings.handle_drained(round),
        }
        Ok(())
    }

    fn handle_metadata(&mut self, metadata: Arc<Metadata>) {
        self.cx.topics.update(&metadata, self.cx.config.exclude_internal_topics);
        self.cx.metadata = metadata;
        self.protocol.metadata_changed();
        self.holdings.ask_for_missing_metadata(&mut self.cx);
    }

    fn handle_coordinator(&mut self, found: Result<NodeId>) -> Result<()> {
        self.searching = false;
        match found {
            Ok(node) => {
                self.cx.coordinator = Some(node);
                self.searches.succeeded();
            }
            Err(error) => {
                if matches!(error.reason, Reason::Broker(_)) {
                    recover(&mut self.cx, &error)?;
                }
                self.searches.failed(&mut self.cx, "find the coordinator", error);
            }
        }
        Ok(())
    }

    fn handle_answer(&mut self, answer: Result<Answer>) -> Result<()> {
        let Some(call) = self.call.take() else { return Ok(()) };
        if let (Life::Leaving { sent: true, .. }, GroupProtocol::Consumer { .. }) =
            (self.life, &self.cx.group.protocol)
        {
            self.handle_left(answer.and_then(|answer| match answer {
                Answer::GroupHeartbeat(response) => Ok(wire::check(response.error_code)?),
                _ => Ok(()),
            }));
            return Ok(());
        }
        let Self { cx, protocol, holdings, .. } = self;
        match answer.and_then(|answer| protocol.handle(cx, holdings, answer)) {
            Ok(()) => self.calls.succeeded(),
            Err(error) => {
                if call.parked && matches!(error.reason, Reason::Disconnected | Reason::Broker(_)) {
                    cx.pulse.excuse(cx.now - call.sent);
                }
                protocol.interrupted();
                recover(cx, &error)?;
                self.calls.failed(cx, "reach the coordinator", error);
            }
        }
        if call.parked {
            self.watch();
        }
        Ok(())
    }

    fn handle_left(&mut self, outcome: Result<()>) {
        let Life::Leaving { sent, .. } = &mut self.life else { return };
        match outcome {
            Err(error) if recover(&mut self.cx, &error).is_ok() => {
                *sent = false;
                self.calls.failed(&mut self.cx, "leave", error);
            }
            _ => self.exit(Ok(())),
        }
    }

    /// Does all that is due. Each step may clear the way for those after it.
    fn advance(&mut self) {
        if matches!(self.life, Life::Running | Life::Committing { .. }) {
            self.check_session();
            let Self { cx, protocol, holdings, .. } = self;
            holdings.send_commit(cx, protocol.identity(cx));
            holdings.finish_revoke(cx);
            protocol.steer(cx, holdings);
            holdings.start(cx);
            holdings.commits.begin(cx);
        }
        if let Life::Committing { since, commit } = self.life {
            self.await_last_commit(since, commit);
        }
        match self.life {
            Life::Running | Life::Committing { .. } => self.call_coordinator(),
            Life::Leaving { since, sent } => self.leave(since, sent),
            Life::Ended => {}
        }
        let wanted = self.cx.coordinator.is_none() && !matches!(self.life, Life::Ended);
        if wanted && !self.searching && self.searches.ready(&mut self.cx) {
            self.searching = true;
            self.cx.act(Action::FindCoordinator);
        }
    }

    /// After a session of silence the group has moved on, whether or not we can hear of it.
    fn check_session(&mut self) {
        let at_stake = self.holdings.owned().next().is_some();
        let parked = self.call.is_some_and(|call| call.parked);
        if at_stake && !parked && self.cx.reached(self.cx.pulse.expiry()) {
            let silence = format!("the coordinator was silent for {:?}", self.cx.pulse.session);
            self.protocol.expired();
            self.holdings.lose(&mut self.cx, Error::new(Reason::Timeout, silence));
        }
    }

    fn call_coordinator(&mut self) {
        let free = self.call.is_none() && self.cx.topics.subscriptions.is_some();
        if let Some(node) = self.cx.coordinator.filter(|_| free && self.calls.ready(&mut self.cx))
            && let Some(call) = self.protocol.next_call(&mut self.cx, &mut self.holdings)
        {
            self.send(node, call);
        }
    }

    fn send(&mut self, node: NodeId, call: Call) {
        let parked = matches!(call, Call::Join(..) | Call::Sync(..));
        self.call = Some(InFlight { sent: self.cx.now, parked });
        self.cx.act(Action::Call(node, call));
    }

    fn watch(&mut self) {
        let subscriptions = self.cx.topics.subscriptions.as_ref();
        let mut interest = subscriptions.map(|it| it.interest()).unwrap_or_default();
        interest.topics.extend(self.protocol.watched());
        if interest != self.interest {
            self.interest = interest.clone();
            self.cx.act(Action::Watch(interest));
        }
    }

    fn await_last_commit(&mut self, since: Instant, commit: Ticket) {
        let commits = &self.holdings.commits;
        if !commits.is_settled(commit) && !self.holdings.running().is_empty() {
            if !self.cx.reached(since + COMMIT_LIMIT) {
                return;
            }
            self.cx.warn(commits.overdue(), "stopping, and the next owner will repeat records");
        }
        self.calls.succeeded();
        self.life = Life::Leaving { since, sent: false };
    }

    fn leave(&mut self, since: Instant, sent: bool) {
        let failures = self.calls.failures() + self.searches.failures();
        if self.cx.reached(since + STOP_LIMIT) || failures >= FAREWELL_TRIES {
            return self.exit(Ok(()));
        }
        let node = self.cx.coordinator.filter(|_| !sent && self.calls.ready(&mut self.cx));
        match (self.protocol.farewell(&self.cx, self.call.is_some()), node) {
            (Farewell::Needless, _) => return self.exit(Ok(())),
            (Farewell::Later, _) | (_, None) => return,
            (Farewell::Leave(identity), Some(node)) => self.cx.act(Action::Leave(node, identity)),
            (Farewell::Call(call), Some(node)) => self.send(node, call),
        }
        self.life = Life::Leaving { since, sent: true };
    }

    fn exit(&mut self, outcome: Result<()>) {
        let commits = &mut self.holdings.commits;
        let unanswered = outcome.clone().err().unwrap_or_else(|| commits.overdue());
        commits.fail_callers(&mut self.cx, &unanswered);
        self.life = Life::Ended;
        self.cx.act(Action::Exit(outcome.map_err(|error| self.cx.blame(error))));
    }
}
