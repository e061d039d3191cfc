//! The assigner of a consumer in a group: it performs what its `Member` decides.

pub mod coordinator;

use std::collections::HashMap;
use std::time::Instant;

use futures_util::future::{BoxFuture, Fuse, FutureExt};
use kafka_core::cluster::NodeId;
use kafka_core::config::GroupConfig;
use kafka_core::consumer::Subscriptions;
use kafka_core::group::{Action, Event, Member, Ticket};
use kafka_core::{Error, Pool, Result};
use tokio::select;

use crate::cluster::{Cluster, Link, Watch};
use crate::consumer::{Assigner, Request};
use crate::{Reply, Tasks, sleep_until};

/// Runs until it is told to stop, or until the group turns us away for good.
pub async fn run(assigner: Assigner, group: GroupConfig) -> Result<()> {
    let (config, interval) = (assigner.config.clone(), assigner.commit_interval);
    let mut task = Task {
        group_id: group.id.clone(),
        member: Member::new(config, group, interval, Instant::now()),
        watch: assigner.cluster.watch(),
        survey: survey(&assigner.cluster, assigner.subscriptions.clone()),
        assigner,
        outcomes: Tasks::default(),
        link: None,
        callers: HashMap::new(),
        ticket: Ticket::default(),
        failure: None,
    };
    loop {
        let Some(event) = task.next_event().await else { continue };
        for action in task.member.handle(Instant::now(), event) {
            if let Some(outcome) = task.perform(action) {
                return task.failure.map_or(outcome, Err);
            }
        }
    }
}

struct Task {
    assigner: Assigner,
    group_id: String,
    member: Member,
    watch: Watch,
    /// Fetches metadata for the newest subscriptions.
    survey: Fuse<BoxFuture<'static, Event>>,
    outcomes: Tasks<Event>,
    /// For membership alone, so that commits do not queue behind a parked join.
    link: Option<(NodeId, Link)>,
    callers: HashMap<Ticket, Reply<()>>,
    ticket: Ticket,
    /// The fetcher's, which becomes ours once we have committed and left.
    failure: Option<Error>,
}

impl Task {
    async fn next_event(&mut self) -> Option<Event> {
        select! {
            event = self.outcomes.next() => {
                if let Event::Answer(Err(_)) = event {
                    // The socket may be stuck on a request that we gave up on.
                    self.link = None;
                }
                Some(event)
            }
            event = &mut self.survey => Some(event),
            view = self.watch.changed() => {
                self.assigner.report_missing(&view.metadata);
                Some(Event::Metadata(view.metadata))
            }
            request = self.assigner.requests.recv() => self.translate(request),
            () = sleep_until(self.member.deadline()) => Some(Event::Tick),
        }
    }

    fn translate(&mut self, request: Request) -> Option<Event> {
        match request {
            Request::Commit(reply) => {
                self.callers.insert(self.ticket.advance(), reply);
                Some(Event::Commit(self.ticket))
            }
            Request::Subscribe(subscriptions, reply) => {
                self.survey = survey(&self.assigner.cluster, subscriptions.clone());
                self.assigner.subscriptions = subscriptions;
                reply(Ok(()));
                None
            }
            Request::Positioned => Some(Event::Positioned),
            Request::Stop => Some(Event::Stop),
            Request::Fail(error) => {
                self.failure = Some(error);
                Some(Event::Stop)
            }
        }
    }

    /// Returns the member's outcome if this was its last action.
    fn perform(&mut self, action: Action) -> Option<Result<()>> {
        let Assigner { cluster, fetcher, .. } = &self.assigner;
        match action {
            Action::FindCoordinator => {
                let (cluster, group) = (cluster.clone(), self.group_id.clone());
                self.start(async move { cluster.coordinator(&group).await }, Event::Coordinator);
            }
            Action::Call(node, call) => {
                self.link.take_if(|(other, _)| *other != node);
                let open = || (node, cluster.own_link(node, Pool::default()));
                let link = self.link.get_or_insert_with(open).1.clone();
                self.start(coordinator::call(link, call), Event::Answer);
            }
            Action::LookUp(node, lookup) => {
                self.start(coordinator::look_up(cluster.link(node), lookup), Event::Offsets);
            }
            Action::Commit(node, commit) => {
                self.start(coordinator::commit(cluster.link(node), commit), Event::Committed);
            }
            Action::Leave(node, identity) => {
                self.start(coordinator::leave(cluster.link(node), identity), Event::Left);
            }
            Action::Watch(interest) => self.watch.set(interest),
            Action::RefreshMetadata => cluster.refresh(),
            Action::Assign(starts) => fetcher.assign(starts),
            Action::Drain(round, partitions, limit) => {
                self.start(fetcher.drain(partitions, limit), move |()| Event::Drained(round));
            }
            Action::ReadProgress => self.start(fetcher.progress(), Event::Progress),
            Action::MarkCommitted(offsets) => fetcher.committed(offsets),
            Action::Unassign(partitions) => fetcher.unassign(partitions),
            Action::Reply(ticket, outcome) => self.callers.remove(&ticket)?(outcome),
            Action::Report(report) => cluster.reporter().report(report),
            Action::Exit(outcome) => return Some(outcome),
        }
        None
    }

    fn start<T>(
        &mut self,
        work: impl Future<Output = T> + Send + 'static,
        event: impl FnOnce(T) -> Event + Send + 'static,
    ) {
        self.outcomes.spawn(work.map(event));
    }
}

fn survey(cluster: &Cluster, subscriptions: Subscriptions) -> Fuse<BoxFuture<'static, Event>> {
    let mut watch = cluster.watch();
    watch.set(subscriptions.interest());
    let survey = async move {
        loop {
            if let Ok(metadata) = watch.fresh().await {
                return Event::Subscribed(subscriptions, metadata);
            }
        }
    };
    survey.boxed().fuse()
}
